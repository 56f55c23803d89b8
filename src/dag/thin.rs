//! Which revisions of a history keep their trees.

use alloc::{vec, vec::Vec};

use cid::Cid;

use super::{Dag, Node, NodeSet};
use crate::error::{Error, NotFound};
use crate::format::{Holes, Link};

/// A stretch of history.
#[derive(Default)]
pub(crate) struct Line {
    pub(crate) revisions: Vec<Node>,
    /// The tips and parents that are absent or no revision. They are held as data is.
    pub(crate) ends: Vec<Node>,
}

impl Dag {
    /// Follows parents from `tips`, for at most `depth` levels, through what it `enters`.
    pub(crate) async fn line(
        &mut self,
        tips: &[Node],
        depth: u64,
        mut enters: impl FnMut(Node) -> bool,
    ) -> Result<Line, Error> {
        let (mut line, mut seen, mut level) = (Line::default(), NodeSet::default(), tips.to_vec());
        for _ in 0..depth {
            level.retain(|&node| seen.insert(node) && enters(node));
            if level.is_empty() {
                break;
            }
            self.load_ancestry(level.clone()).await?;
            line.ends.extend(level.extract_if(.., |node| !self.ancestry.is_revision(*node)));
            line.revisions.extend(&level);
            level = level.iter().flat_map(|&node| self.ancestry.parents(node)).collect();
        }
        Ok(line)
    }

    /// The history of `tips`, as far as a name with `holes` holds it.
    pub(crate) async fn held_history(
        &mut self,
        tips: &[Node],
        holes: &Holes,
    ) -> Result<Line, Error> {
        let ends = self.set_of(&holes.ends);
        self.line(tips, u64::MAX, |node| !ends.contains(node)).await
    }

    /// The revisions whose trees a name with `holes` holds, of those that it `enters`.
    pub(crate) async fn kept(
        &mut self,
        tips: &[Node],
        holes: &Holes,
        mut enters: impl FnMut(Node) -> bool,
    ) -> Result<Vec<Node>, Error> {
        let stops = self.set_of(holes.thin.iter().chain(&holes.ends));
        let starts = [tips, &self.graph.known(&holes.kept)].concat();
        let line = self.line(&starts, u64::MAX, |node| !stops.contains(node) && enters(node));
        Ok(line.await?.revisions)
    }

    /// The revisions whose trees are to be fetched from a name with `holes`: those within `depth`
    /// of `tips`, or with no depth those that are `fresh`.
    pub(crate) async fn offered(
        &mut self,
        tips: &[Node],
        holes: &Holes,
        depth: Option<u64>,
        fresh: &NodeSet,
    ) -> Result<Vec<Node>, Error> {
        let near = match depth {
            Some(depth) => Some(self.line(tips, depth, |_| true).await?.revisions),
            None => None,
        };
        let near = near.map(NodeSet::from_iter);
        self.kept(tips, holes, |node| near.as_ref().unwrap_or(fresh).contains(node)).await
    }

    /// All that `revisions` link to, but for their parents.
    pub(crate) async fn trees(&mut self, revisions: &[Node]) -> Result<Vec<Node>, Error> {
        let (mut trees, mut fault) = (Vec::new(), None);
        self.expand(revisions, |dag, node, block| match block.map(|block| block.children) {
            Some(Ok(children)) => {
                let mut children = children.to_vec();
                // A link that repeats a parent is data.
                for parent in dag.ancestry.parents(node) {
                    let place = children.iter().position(|&child| child == parent);
                    place.into_iter().for_each(|place| _ = children.remove(place));
                }
                trees.extend(children);
            }
            Some(Err(error)) => _ = fault.get_or_insert(*error),
            // Whoever walks from it finds it absent.
            None => trees.push(node),
        })
        .await?;
        fault.map_or(Ok(trees), Err)
    }

    /// What a name at `tip` always holds beside its history.
    pub(crate) async fn tip_trees(&mut self, tip: Node) -> Result<Vec<Node>, Error> {
        self.load_ancestry(vec![tip]).await?;
        if self.ancestry.is_revision(tip) { self.trees(&[tip]).await } else { Ok(vec![tip]) }
    }

    /// The record of a history from `tip` in which just `kept` have trees, and which has these `ends`.
    pub(super) async fn ranges(
        &mut self,
        tip: Node,
        kept: &[Node],
        ends: &NodeSet,
    ) -> Result<Holes, Error> {
        let mut parents = Vec::from_iter(kept.iter().flat_map(|&node| self.ancestry.parents(node)));
        let [is_kept, is_parent] = [kept, &parents].map(|all| NodeSet::from_iter(all.to_vec()));
        parents.retain(|&node| !is_kept.contains(node) && !ends.contains(node));
        self.load_ancestry(parents.clone()).await?;
        parents.retain(|&node| self.ancestry.is_revision(node));
        let starts = kept.iter().copied().filter(|&node| node != tip && !is_parent.contains(node));
        let kept = self.graph.sorted_cids(&Vec::from_iter(starts));
        Ok(Holes { thin: self.graph.sorted_cids(&parents), kept, ..Holes::default() })
    }

    /// What `target`, which lies under a name at `tip`, may lack if that name has `holes`.
    pub(crate) async fn under(
        &mut self,
        target: Node,
        tip: Node,
        holes: &Holes,
    ) -> Result<Holes, Error> {
        let mut holes = holes.clone();
        if target != tip
            && holes.is_thin()
            && !self.kept(&[tip], &holes, |_| true).await?.contains(&target)
        {
            let trees = self.tip_trees(target).await?;
            if !self.has(&trees).await?.1.is_empty() {
                return Err(NotFound::Thin(self.graph.cid(target)).into());
            }
            holes.thin.extend(self.ancestry.parents(target).map(|node| self.graph.cid(node)));
        }
        Ok(holes)
    }

    /// Fails if `tree`, which is that of `revision`, is absent because a name is thin there.
    pub(crate) async fn refuse_thin(
        &mut self,
        revision: &Cid,
        tree: Link<'_>,
    ) -> Result<(), Error> {
        if self.holed.is_none() {
            self.load_holes().await;
        }
        let thin = self.holed.iter().flatten().map(|(_, it)| it).filter(|it| it.1.is_thin());
        let thin = Vec::from_iter(thin.cloned());
        let (Ok(node), Ok(tree)) = (self.graph.node(revision), self.graph.node_of(tree)) else {
            return Ok(());
        };
        if thin.is_empty() || self.has(&[tree]).await?.1.is_empty() {
            return Ok(());
        }
        for (target, holes) in thin {
            let tip = self.graph.node(&target)?;
            if !self.kept(&[tip], &holes, |_| true).await?.contains(&node)
                && self.descends(&[(tip, node)]).await? == [true]
            {
                return Err(NotFound::Thin(*revision).into());
            }
        }
        Ok(())
    }

    pub(crate) fn set_of<'a>(&mut self, cids: impl IntoIterator<Item = &'a Cid>) -> NodeSet {
        self.graph.known(cids).into_iter().collect()
    }

    /// The history of `olds`, read far enough that a walk from `tips` stops at it.
    ///
    /// That costs what the two sides have changed. It may miss a very old revision that a new one
    /// merges, which then passes for new.
    pub(crate) async fn shared(&mut self, tips: &[Node], olds: &[Node]) -> Result<NodeSet, Error> {
        const NEW: u128 = 1;
        const OLD: u128 = 2;
        let seeds = tips.iter().map(|&tip| (tip, NEW)).chain(olds.iter().map(|&old| (old, OLD)));
        let seeds = Vec::from_iter(seeds.filter(|&(node, _)| self.graph.may_be_revision(node)));
        if seeds.iter().all(|&(_, color)| color == NEW) {
            return Ok(NodeSet::default());
        }
        self.ancestry.forget_absences();
        let mut levels = 1;
        loop {
            let (mut shared, mut unread, mut in_doubt) = (NodeSet::default(), Vec::new(), false);
            let mut chart = self.chart(seeds.iter().map(|&(node, _)| node));
            chart.paint(seeds.iter().copied(), |node, colors| {
                let is_unread = self.ancestry.is_unread(node);
                if colors & OLD != 0 {
                    shared.insert(node);
                }
                // A new line that has run out may have passed an old one that is not yet read.
                in_doubt |= colors == NEW && self.ancestry.parents(node).next().is_none();
                unread.extend((is_unread && colors != NEW | OLD).then_some(node));
                colors
            });
            if !in_doubt || unread.is_empty() {
                return Ok(shared);
            }
            self.line(&unread, levels, |_| true).await?;
            levels = levels.saturating_mul(2);
        }
    }
}
