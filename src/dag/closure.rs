//! The closure walk: is everything under these nodes stored?

use alloc::vec::Vec;
use core::{cmp::Reverse, mem};

use cid::Cid;
use hashbrown::{HashMap, HashSet};

use super::expand::Expanded;
use super::{BlockSet, Boundary, Dag, Effort, Node, NodeSet, Search};
use crate::error::Error;
use crate::format::{Holes, Name, Selection};

/// Walks level by level, and never looks at a node twice.
#[derive(Default)]
pub(crate) struct Closure {
    /// Nodes that are to be checked, or have been.
    pub(crate) boundary: Boundary,
    /// Nodes that are stored, and whose children are in `boundary` or need no check.
    settled: NodeSet,
    /// Nodes that were absent, damaged or withheld when their turn came.
    absent: HashSet<Node>,
    opaque: Vec<(Node, Error)>,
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

/// What names may point at. Only [`Closure::prove`] and a [`Claim`](super::Claim) add to one, and
/// no name moves without it.
#[derive(Default)]
pub(crate) struct Proof {
    /// Nodes whose whole closure is stored.
    whole: NodeSet,
    /// For a name, a node whose closure is stored but for holes: those that it has, and is to have.
    holed: HashMap<Name, (Node, [Holes; 2])>,
}

impl Proof {
    /// Whether the whole closure of `root` is stored.
    pub(crate) fn covers(&self, root: Node) -> bool {
        self.whole.contains(root)
    }

    /// The holes of `name` now and at `root`, if it is to have any.
    pub(crate) fn holes(&self, name: &Name, root: Node) -> Option<&[Holes; 2]> {
        self.holed.get(name).filter(|(tip, _)| *tip == root).map(|(_, holes)| holes)
    }

    pub(super) fn add(&mut self, name: &Name, root: Node, holes: [Holes; 2]) {
        match holes[1].is_whole() {
            true => _ = self.whole.insert(root),
            false => _ = self.holed.insert(name.clone(), (root, holes)),
        }
    }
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

    /// Fails unless there is no gap.
    pub(crate) fn require_none(self, dag: &Dag) -> Result<(), Error> {
        let absent = self.into_absent()?;
        match absent.iter().find(|&&node| dag.damaged.contains(node)) {
            Some(&damaged) => Err(dag.unavailable(damaged)),
            None if absent.is_empty() => Ok(()),
            None => Err(Error::Incomplete { missing: dag.graph.sorted_cids(&absent) }),
        }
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

    /// Also stops it at what is found under `roots`, whose closures are stored but for the `missing`.
    pub(super) fn trust(&mut self, roots: Vec<Node>, missing: Option<Cid>) {
        if let Some(Anchors { search, .. }) = &mut self.anchors {
            search.fence(missing);
            search.add_roots(roots);
        }
    }

    /// Settles what has been `received` under the boundary, so that its links steer the searches.
    pub(crate) async fn pass(&mut self, dag: &mut Dag, received: &BlockSet) -> Result<(), Error> {
        let mut rest = Vec::new();
        loop {
            let mut level = self.take_level();
            rest.extend(level.extract_if(.., |node| node.leaf || !received.contains(*node)));
            if level.is_empty() {
                self.retry(&rest);
                return Ok(());
            }
            dag.expand(&level, |_, node, block| match block.map(|block| block.children) {
                Some(Ok(children)) => self.settle(node, children),
                _ => rest.push(node),
            })
            .await?;
        }
    }

    /// A walk that does not look at `settled`.
    pub(crate) fn beyond(settled: NodeSet) -> Self {
        Self { settled, ..Self::default() }
    }

    /// The absent or withheld nodes that some link has led to.
    pub(super) fn unsettled(&self) -> Vec<Node> {
        let absent = self.absent.iter().copied();
        absent.filter(|&node| self.boundary.lists(node) && !self.settled.contains(node)).collect()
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

    /// Counts `nodes` as absent whatever the store holds, so that no walk enters them.
    pub(crate) fn withhold(&mut self, nodes: &[Node]) {
        self.absent.extend(nodes);
    }

    /// Has the next walk look at `nodes`, even if they were absent before.
    pub(crate) fn retry(&mut self, nodes: &[Node]) {
        for &node in nodes {
            self.absent.remove(&node);
            self.boundary.relist(node);
        }
    }

    /// Takes the nodes in the boundary that still need a check.
    pub(crate) fn take_level(&mut self) -> Vec<Node> {
        let mut level = self.boundary.take();
        level.retain(|&node| !self.is_settled(node) && !self.absent.contains(&node));
        level
    }

    #[inline]
    fn is_settled(&self, node: Node) -> bool {
        // A leaf asks for nothing but its bytes, so any twin will do.
        if node.leaf { self.settled.contains_block(node) } else { self.settled.contains(node) }
    }

    /// Checks `roots`, and all else in the boundary. Returns the gaps that no earlier walk met.
    pub(crate) async fn walk(&mut self, dag: &mut Dag, roots: &[Node]) -> Result<Gaps, Error> {
        roots.iter().for_each(|&root| self.boundary.link(root));
        let gaps = self.walk_edges(dag, |_, _| {}).await?;
        self.absent.extend(&gaps.absent);
        self.opaque.extend(gaps.opaque.iter().cloned());
        Ok(gaps)
    }

    /// Finds which of `roots` are complete, and the gaps under the others.
    pub(crate) async fn prove(
        &mut self,
        dag: &mut Dag,
        roots: &[Node],
    ) -> Result<(Proof, Gaps), Error> {
        if !roots.is_empty() {
            self.walk(dag, roots).await?;
        }
        let absent = self.absent.iter().copied().filter(|&node| !self.is_settled(node));
        let mut gaps = Gaps { absent: absent.collect(), opaque: self.opaque.clone() };
        gaps.absent.sort_by_cached_key(|&node| dag.graph.cid(node));

        let mut broken = NodeSet::default();
        if gaps.nodes().next().is_some() {
            let parents = Self::parents(dag, roots).await?;
            gaps.absent.retain(|node| parents.contains_key(node));
            gaps.opaque.retain(|(node, _)| parents.contains_key(node));
            broken = rise(parents, gaps.nodes().collect());
        }
        let mut complete = NodeSet::default();
        roots.iter().for_each(|&root| _ = !broken.contains(root) && complete.insert(root));
        Ok((Proof { whole: complete, ..Proof::default() }, gaps))
    }

    /// Fails unless the closures of `roots` are complete.
    pub(crate) async fn require(&mut self, dag: &mut Dag, roots: &[Node]) -> Result<Proof, Error> {
        let (proof, gaps) = self.prove(dag, roots).await?;
        gaps.require_none(dag).map(|()| proof)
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
            gaps.absent.extend(level.extract_if(.., |node| node.is_foreign()));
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
            let fresh = !self.settled.contains(node) && !self.absent.contains(&node);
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
    pub(crate) async fn above(
        dag: &mut Dag,
        roots: &[Node],
        gaps: &[Node],
    ) -> Result<NodeSet, Error> {
        match gaps {
            [] => Ok(NodeSet::default()),
            _ => Ok(rise(Self::parents(dag, roots).await?, gaps.to_vec())),
        }
    }

    /// Each node under `roots`, with those that link to it.
    ///
    /// This is a second walk, since keeping edges would burden the first, which is nearly always
    /// clean.
    async fn parents(dag: &mut Dag, roots: &[Node]) -> Result<HashMap<Node, Vec<Node>>, Error> {
        let mut parents: HashMap<_, Vec<_>> =
            roots.iter().map(|&root| (root, Vec::new())).collect();
        let mut closure = Self::default();
        roots.iter().for_each(|&root| closure.boundary.link(root));
        let record = |parent, children: &[Node]| {
            children.iter().for_each(|&child| parents.entry(child).or_default().push(parent));
        };
        closure.walk_edges(dag, record).await?;
        Ok(parents)
    }

    /// Splits `nodes` into those under the anchors and the rest. Unless it is `thorough`, it gives up
    /// on those that a short search does not find.
    pub(crate) async fn split_anchored(
        &mut self,
        dag: &mut Dag,
        nodes: Vec<Node>,
        thorough: bool,
    ) -> Result<(Vec<Node>, Vec<Node>), Error> {
        let Some(anchors) = &mut self.anchors else { return Ok((Vec::new(), nodes)) };
        match thorough {
            true => anchors.search.find(dag, &nodes, &self.boundary, Effort::Exhaustive).await?,
            false => anchors.seek(dag, &nodes, &self.boundary).await?,
        }
        Ok(nodes.into_iter().partition(|&node| anchors.search.reached().contains(node)))
    }
}

/// `nodes` and all their ancestors.
fn rise(mut parents: HashMap<Node, Vec<Node>>, mut nodes: Vec<Node>) -> NodeSet {
    let mut above = NodeSet::default();
    while let Some(node) = nodes.pop() {
        if above.insert(node) {
            nodes.extend(parents.remove(&node).unwrap_or_default());
        }
    }
    above
}

impl Anchors {
    /// Searching may cost about as much as the checks that it could save, and no more.
    async fn seek(
        &mut self,
        dag: &mut Dag,
        nodes: &[Node],
        boundary: &Boundary,
    ) -> Result<(), Error> {
        let inner = nodes.iter().filter(|node| !node.leaf).count();
        self.allowance += 2 * inner + nodes.len() / 16;
        self.search.find(dag, nodes, boundary, Effort::Within(&mut self.allowance)).await?;
        // A hole stays one, even if another name has brought its block.
        let open = nodes.iter().copied().filter(|&node| !self.search.reached().contains(node));
        self.search.reach_fenced(dag, &Vec::from_iter(open)).await
    }

    /// The part of `level` that is not found to be complete.
    async fn unvouched(
        &mut self,
        dag: &mut Dag,
        mut level: Vec<Node>,
        boundary: &Boundary,
    ) -> Result<Vec<Node>, Error> {
        level.retain(|&node| !self.search.reached().contains(node));
        self.seek(dag, &level, boundary).await?;
        level.retain(|&node| !self.search.reached().contains(node));

        let (mut leaves, inner): (Vec<_>, Vec<_>) = level.into_iter().partition(|node| node.leaf);
        let (_, unmarked) = dag.marks(&inner, &Selection::all()).await?;
        leaves.extend(unmarked);
        Ok(leaves)
    }
}
