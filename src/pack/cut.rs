//! What a pack leaves out for the holes of its roots, and for a depth.

use alloc::vec::Vec;

use cid::Cid;

use super::Rules;
use crate::dag::{Dag, Node, NodeSet};
use crate::error::Error;
use crate::format::Holes;

impl Rules {
    /// Leaves out the history of `acked`, and the trees that are thin or beyond `depth`. A root with
    /// no record gets no tree at all. Returns the roots of the data, and whether any was left out.
    pub(crate) async fn cut_history(
        &mut self,
        dag: &mut Dag,
        roots: &[(Node, Option<Holes>)],
        acked: &[Node],
        depth: Option<u64>,
    ) -> Result<(Vec<Node>, bool), Error> {
        let tips = Vec::from_iter(roots.iter().map(|&(tip, _)| tip));
        let shared = dag.shared(&tips, acked).await?;
        let enters = |node| match shared.contains(node) {
            true => {
                self.skipped.insert(node);
                false
            }
            false => !self.skipped.contains(&node),
        };
        let line = dag.line(&tips, u64::MAX, enters).await?;
        let fresh = NodeSet::from_iter(line.revisions.iter().copied());

        let (mut whole, mut kept) = (Vec::new(), Vec::new());
        for (tip, holes) in roots {
            match holes {
                Some(holes) if holes.is_thin() => {
                    kept.extend(dag.offered(&[*tip], holes, depth, &fresh).await?)
                }
                Some(_) => whole.push(*tip),
                None => {}
            }
        }
        kept.extend(dag.offered(&whole, &Holes::default(), depth, &fresh).await?);
        let kept = NodeSet::from_iter(kept);
        let (kept, bare): (Vec<_>, Vec<_>) =
            line.revisions.into_iter().partition(|&node| kept.contains(node));
        bare.iter().for_each(|&node| _ = self.bare.insert(node));
        Ok(([dag.trees(&kept).await?, line.ends].concat(), !bare.is_empty()))
    }

    /// Leaves out what any of `sets` holds, among all that the pack would reach from `level`.
    pub(crate) async fn cut_missing(
        &mut self,
        dag: &mut Dag,
        sets: &[Cid],
        mut level: Vec<Node>,
    ) -> Result<(), Error> {
        let mut seen = NodeSet::default();
        while !sets.is_empty() && !level.is_empty() {
            level.retain(|&node| self.enters(node) && seen.insert(node));
            self.skipped.extend(dag.recorded(sets, &level).await?);
            level.retain(|&node| !node.leaf && self.enters(node));
            level = dag.children(&level).await?;
        }
        Ok(())
    }
}
