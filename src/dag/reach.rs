//! What some names hold. A block behind a hole is not theirs, even if it is stored for another.

use alloc::{collections::BTreeMap, vec::Vec};

use cid::Cid;

use super::{Boundary, Dag, Effort, Node, NodeSet, Search};
use crate::error::Error;
use crate::format::{Holes, Name};

/// Searches no further than its questions need.
pub(crate) struct Reach {
    /// Under the whole names, and the trees of the thin ones.
    whole: Search,
    /// The names with holes, until they are needed.
    holed: Vec<(Node, Holes)>,
    partial: Vec<(Cid, Search)>,
    /// Nodes that are held, perhaps without all that they link to.
    held: NodeSet,
}

impl Reach {
    /// What `names` hold, and all that is under `roots`.
    pub(crate) fn new(dag: &mut Dag, roots: &[Node], names: &BTreeMap<Name, Cid>) -> Self {
        let (mut whole, mut holed, mut held) = (Search::default(), Vec::new(), NodeSet::default());
        whole.add_roots(roots.iter().copied());
        let mut targets = Vec::new();
        for (name, target) in names {
            match dag.holes_at(name, target) {
                holes if holes.is_whole() => targets.push(target),
                holes => {
                    let Ok(tip) = dag.graph.node(target) else { continue };
                    _ = holes.marked(target).is_some() && held.insert(tip);
                    holed.push((tip, holes));
                }
            }
        }
        whole.add_roots(dag.graph.known(targets));
        Self { whole, holed, partial: Vec::new(), held }
    }

    /// Whether all of the closure of `node`, which has been sought, is held.
    pub(crate) fn covers(&self, node: Node) -> bool {
        self.whole.reached().contains(node)
    }

    pub(crate) fn holds(&self, node: Node) -> bool {
        self.covers(node) || self.held.contains(node)
    }

    /// Whether `node` or a twin of it is held.
    pub(crate) fn holds_block(&self, node: Node) -> bool {
        self.whole.reached().contains_block(node) || self.held.contains_block(node)
    }

    /// Searches until it can tell of each of `nodes`.
    pub(crate) async fn seek(
        &mut self,
        dag: &mut Dag,
        nodes: &[Node],
        boundary: &Boundary,
    ) -> Result<(), Error> {
        let strict = dag.graph.takes_foreign;
        dag.graph.takes_foreign |= !self.holed.is_empty() || !self.partial.is_empty();
        let sought = self.search(dag, nodes.to_vec(), boundary).await;
        dag.graph.takes_foreign = strict;
        sought
    }

    async fn search(
        &mut self,
        dag: &mut Dag,
        mut open: Vec<Node>,
        boundary: &Boundary,
    ) -> Result<(), Error> {
        open.retain(|&node| !self.holds(node));
        if open.is_empty() {
            return Ok(());
        }
        if !self.holed.is_empty() {
            self.open_trees(dag).await?;
            self.seek_revisions(dag, &open).await?;
            open.retain(|&node| !self.holds(node));
        }
        for place in 0..self.partial.len() {
            let (set, search) = &mut self.partial[place];
            let holes = NodeSet::from_iter(dag.recorded(&[*set], &open).await?);
            let sought = Vec::from_iter(open.iter().copied().filter(|&node| !holes.contains(node)));
            search.find(dag, &sought, boundary, Effort::Exhaustive).await?;
            let found = sought.into_iter().filter(|&node| search.reached().contains(node));
            found.for_each(|node| _ = self.held.insert(node));
            open.retain(|&node| !self.holds(node));
        }
        self.whole.find(dag, &open, boundary, Effort::Exhaustive).await
    }

    /// Lets the searches start from the trees of the names with holes.
    async fn open_trees(&mut self, dag: &mut Dag) -> Result<(), Error> {
        for (tip, holes) in &mut self.holed {
            // With no ranges left, a name stands for its history alone.
            if holes.is_whole() {
                continue;
            }
            let kept = dag.kept(&[*tip], holes, |_| true).await?;
            let mut trees = if kept.is_empty() { [*tip].into() } else { dag.trees(&kept).await? };
            let ends = dag.set_of(&holes.ends);
            let parents = kept.iter().flat_map(|&node| dag.ancestry.parents(node));
            trees
                .extend(parents.filter(|&node| dag.ancestry.is_data(node) && !ends.contains(node)));
            match holes.missing {
                None => self.whole.add_roots(trees),
                Some(set) => {
                    let mut search = Search::default();
                    search.fence([set]);
                    search.add_roots(trees);
                    self.partial.push((set, search));
                }
            }
            *holes = Holes { ends: core::mem::take(&mut holes.ends), ..Holes::default() };
        }
        Ok(())
    }

    async fn seek_revisions(&mut self, dag: &mut Dag, nodes: &[Node]) -> Result<(), Error> {
        dag.load_ancestry(nodes.to_vec()).await?;
        let revisions = nodes.iter().copied().filter(|&node| dag.ancestry.is_revision(node));
        let mut open = hashbrown::HashSet::<_>::from_iter(revisions);
        for (tip, holes) in &self.holed {
            let ends = dag.set_of(&holes.ends);
            let enters = |node| {
                let goes_on = !open.is_empty() && !ends.contains(node);
                _ = goes_on && open.remove(&node);
                goes_on
            };
            let line = dag.line(&[*tip], u64::MAX, enters).await?;
            line.revisions.into_iter().for_each(|node| _ = self.held.insert(node));
        }
        Ok(())
    }
}
