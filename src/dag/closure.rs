//! The closure walk: is everything under these nodes stored?

use alloc::vec::Vec;
use core::{cmp::Reverse, mem};

use hashbrown::HashMap;

use super::expand::Expanded;
use super::{Boundary, Dag, Effort, Node, NodeSet, Search};
use crate::error::Error;
use crate::format::Selection;

/// Walks level by level, and never looks at a node twice.
#[derive(Default)]
pub(crate) struct Closure {
    /// Nodes that are to be checked, or have been.
    pub(crate) boundary: Boundary,
    /// Nodes that are stored, and whose children are in `boundary` or need no check.
    settled: NodeSet,
    /// Whether leaves are read and hashed, rather than only looked up.
    deep: bool,
    anchors: Option<Anchors>,
}

/// Roots whose closures the store vouches for.
struct Anchors {
    search: Search,
    /// The reads that searching may still spend.
    allowance: usize,
}

/// What a walk could not get past.
#[derive(Default)]
pub(crate) struct Gaps {
    /// Absent or damaged.
    pub(crate) absent: Vec<Node>,
    /// Stored, but with children that cannot be listed.
    pub(crate) opaque: Vec<(Node, Error)>,
}

impl Gaps {
    pub(crate) fn nodes(&self) -> impl Iterator<Item = Node> {
        self.absent.iter().copied().chain(self.opaque.iter().map(|&(node, _)| node))
    }

    /// The absent nodes, unless some node is opaque.
    pub(crate) fn into_absent(self) -> Result<Vec<Node>, Error> {
        self.opaque.into_iter().next().map_or(Ok(self.absent), |(_, error)| Err(error))
    }
}

impl Closure {
    /// A walk that trusts nothing: it reads and hashes every block, and counts them as progress.
    pub(crate) fn deep() -> Self {
        Self { deep: true, ..Self::default() }
    }

    /// Stops the walk at whatever a short search finds under the marked ones among `roots`.
    ///
    /// If all are marked, it also trusts `beneath`, which must lie under them.
    pub(crate) async fn anchor(
        &mut self,
        dag: &Dag,
        roots: &[Node],
        beneath: &[Node],
    ) -> Result<(), Error> {
        let (mut marked, unmarked) = dag.marks(roots, &Selection::all()).await?;
        marked.sort_by_key(|&(_, mark)| Reverse(mark));
        let mut search = Search::default();
        if unmarked.is_empty() {
            search.add_roots(beneath.iter().copied());
        }
        search.add_roots(marked.into_iter().map(|(root, _)| root));
        self.anchors = Some(Anchors { search, allowance: 32 });
        Ok(())
    }

    /// Records that `node` is stored and has these children, so that it need not be read.
    #[inline]
    pub(crate) fn settle(&mut self, node: Node, children: &[Node]) {
        if self.settled.insert(node) {
            children.iter().for_each(|&child| self.boundary.link(child));
        }
    }

    pub(crate) fn settled(&self) -> &NodeSet {
        &self.settled
    }

    /// Takes the nodes in the boundary that still need a check.
    pub(crate) fn take_level(&mut self) -> Vec<Node> {
        let mut level = self.boundary.take();
        // A leaf asks for nothing but its bytes, so any twin will do.
        level.retain(|&node| match node.leaf {
            true => !self.settled.contains_block(node),
            false => !self.settled.contains(node),
        });
        level
    }

    /// Checks `roots`, and all else in the boundary.
    pub(crate) async fn walk(&mut self, dag: &mut Dag, roots: &[Node]) -> Result<Gaps, Error> {
        roots.iter().for_each(|&root| self.boundary.link(root));
        self.walk_edges(dag, |_, _| {}).await
    }

    /// Fails unless the closures of `roots` are complete.
    pub(crate) async fn require(&mut self, dag: &mut Dag, roots: &[Node]) -> Result<(), Error> {
        let absent = self.walk(dag, roots).await?.into_absent()?;
        match absent.iter().find(|&&node| dag.damaged.contains(node)) {
            Some(&damaged) => Err(dag.unavailable(damaged)),
            None if absent.is_empty() => Ok(()),
            None => Err(Error::Incomplete { missing: dag.graph.sorted_cids(&absent) }),
        }
    }

    async fn walk_edges(
        &mut self,
        dag: &mut Dag,
        mut on_edges: impl FnMut(Node, &[Node]),
    ) -> Result<Gaps, Error> {
        let (mut gaps, mut leaves) = (Gaps::default(), Vec::new());
        for depth in 0.. {
            let mut level = self.take_level();
            if level.is_empty() && leaves.is_empty() {
                break;
            }
            if let Some(anchors) = &mut self.anchors {
                level = anchors.unvouched(dag, level, &self.boundary).await?;
            }

            // Nothing waits on a leaf, so those beside a long chain gather into full batches.
            leaves.extend(level.extract_if(.., |node| node.leaf));
            // An anchor may end a chain at any revision, and a wide level is a batch already.
            let chains =
                self.anchors.is_none() && depth >= Dag::CHAIN && level.len() <= Dag::NARROW;
            if level.is_empty() || leaves.len() >= Dag::BATCH {
                if self.deep {
                    level.append(&mut leaves);
                }
                let (present, absent) = dag.has(&mem::take(&mut leaves)).await?;
                present.into_iter().for_each(|leaf| self.settle(leaf, &[]));
                gaps.absent.extend(absent);
            }

            let mut tips = Vec::new();
            dag.expand(&level, |dag, node, block| {
                let Some(Expanded { data, children }) = block else {
                    return gaps.absent.push(node);
                };
                self.count(dag, node, &data);
                match children {
                    Ok(children) => {
                        on_edges(node, children);
                        self.settle(node, children);
                        tips.extend(chains.then(|| dag.graph.prev(node, &data)?).flatten());
                    }
                    Err(error) => gaps.opaque.push((node, *error)),
                }
            })
            .await?;
            for tip in tips {
                self.follow(dag, tip, &mut on_edges).await?;
            }
        }
        Ok(gaps)
    }

    /// Settles a stretch of the chain from `tip`, so that its trees are read side by side.
    async fn follow(
        &mut self,
        dag: &mut Dag,
        tip: Node,
        mut on_edges: impl FnMut(Node, &[Node]),
    ) -> Result<(), Error> {
        if self.settled.contains(tip) {
            return Ok(());
        }
        dag.follow(tip, |dag, node, block, children| {
            let fresh = !self.settled.contains(node);
            if fresh {
                self.count(dag, node, &block);
                on_edges(node, children);
                self.settle(node, children);
            }
            fresh
        })
        .await
    }

    #[inline]
    fn count(&self, dag: &Dag, node: Node, block: &[u8]) {
        if self.deep && !self.settled.contains_block(node) {
            dag.port.count(|progress| {
                progress.checked_blocks += 1;
                progress.checked_bytes += block.len() as u64;
            });
        }
    }

    /// The nodes under `roots`, themselves included, that have one of `gaps` in their closure.
    ///
    /// This is a second walk, since keeping edges would burden the first, which is nearly always
    /// clean.
    pub(crate) async fn above(
        dag: &mut Dag,
        roots: &[Node],
        gaps: &[Node],
    ) -> Result<NodeSet, Error> {
        let mut above = NodeSet::default();
        if gaps.is_empty() {
            return Ok(above);
        }
        let mut parents: HashMap<Node, Vec<Node>> = HashMap::new();
        let mut closure = Self::default();
        roots.iter().for_each(|&root| closure.boundary.link(root));
        let record = |parent, children: &[Node]| {
            children.iter().for_each(|&child| parents.entry(child).or_default().push(parent));
        };
        closure.walk_edges(dag, record).await?;

        let mut rising = gaps.to_vec();
        while let Some(node) = rising.pop() {
            if above.insert(node) {
                rising.extend(parents.remove(&node).unwrap_or_default());
            }
        }
        Ok(above)
    }
}

impl Anchors {
    /// The part of `level` that is not found to be complete.
    async fn unvouched(
        &mut self,
        dag: &mut Dag,
        mut level: Vec<Node>,
        boundary: &Boundary,
    ) -> Result<Vec<Node>, Error> {
        // Searching may cost about as much as the checks that it could save, and no more.
        level.retain(|&node| !self.search.reached().contains(node));
        let inner = level.iter().filter(|node| !node.leaf).count();
        self.allowance += 2 * inner + level.len() / 16;
        self.search.find(dag, &level, boundary, Effort::Within(&mut self.allowance)).await?;
        level.retain(|&node| !self.search.reached().contains(node));

        let (mut leaves, inner): (Vec<_>, Vec<_>) = level.into_iter().partition(|node| node.leaf);
        let (_, unmarked) = dag.marks(&inner, &Selection::all()).await?;
        leaves.extend(unmarked);
        Ok(leaves)
    }
}
