//! Keeps a push from linking to blocks that its client may not see.

use alloc::vec::Vec;

use super::negotiate::Terms;
use super::plan::Plan;
use crate::dag::{BlockSet, Boundary, Closure, Dag, Node, NodeSet, Reach};
use crate::error::Error;

/// Lets through only what this push delivered, what cut pushes to exposed names delivered, and what
/// exposed names reach.
pub(super) struct Gate<'a> {
    delivered: &'a BlockSet,
    terms: &'a Terms,
    plan: &'a Plan,
    /// Started when first needed. Nearly all that a push links to lies under the closure's anchors.
    reach: Option<Reach>,
}

impl<'a> Gate<'a> {
    pub(super) fn new(delivered: &'a BlockSet, terms: &'a Terms, plan: &'a Plan) -> Self {
        Self { delivered, terms, plan, reach: None }
    }

    /// Takes the absent and hidden nodes out of the boundary and returns them, as if all were absent.
    pub(super) async fn screen(
        &mut self,
        dag: &mut Dag,
        received: &BlockSet,
        closure: &mut Closure,
    ) -> Result<Vec<Node>, Error> {
        let (mut barred, mut passed) = (Vec::new(), Vec::new());
        loop {
            let level = closure.take_level();
            if level.is_empty() {
                break;
            }
            // Looking each of these up would cost a bucket more than finding them does.
            let (anchored, level) = closure.split_anchored(dag, level, false).await?;
            passed.extend(anchored);
            // A search for an absent block would read all that is exposed.
            let (present, absent) = dag.has(&level).await?;
            barred.extend(absent);
            let (mut known, sought): (Vec<_>, Vec<_>) = (present.into_iter())
                .partition(|&node| received.contains(node) || self.delivered.contains(node));
            let (anchored, sought) = closure.split_anchored(dag, sought, true).await?;
            passed.extend(anchored);
            if !sought.is_empty() {
                let reach = self.reach(dag);
                reach.seek(dag, &sought, &closure.boundary).await?;
                for node in sought {
                    match node {
                        _ if reach.covers(node) => passed.push(node),
                        _ if reach.holds_block(node) => known.push(node),
                        _ => barred.push(node),
                    }
                }
            }

            // The client knows these bytes, but that gives it no right to what they link to.
            passed.extend(known.extract_if(.., |node| node.leaf));
            let mut fault = None;
            dag.expand(&known, |_, node, block| match block.map(|block| block.children) {
                None => barred.push(node),
                Some(Ok(children)) => closure.settle(node, children),
                Some(Err(error)) => _ = fault.get_or_insert(*error),
            })
            .await?;
            fault.map_or(Ok(()), Err)?;
        }
        closure.retry(&passed);
        Ok(barred)
    }

    /// Those of the stored `revisions` that the client has no right to.
    pub(super) async fn hidden(
        &mut self,
        dag: &mut Dag,
        received: &BlockSet,
        mut revisions: Vec<Node>,
    ) -> Result<NodeSet, Error> {
        revisions.retain(|&node| !received.contains(node) && !self.delivered.contains(node));
        if revisions.is_empty() {
            return Ok(NodeSet::default());
        }
        let reach = self.reach(dag);
        reach.seek(dag, &revisions, &Boundary::default()).await?;
        Ok(revisions.into_iter().filter(|&node| !reach.holds_block(node)).collect())
    }

    fn reach(&mut self, dag: &mut Dag) -> &mut Reach {
        self.reach.get_or_insert_with(|| {
            // With holes, a have says nothing of all that is under it.
            let Terms { ancestors, targets, .. } = self.terms;
            let haves = ancestors.iter().chain(targets).copied().filter(|_| !self.plan.has_holes);
            Reach::new(dag, &Vec::from_iter(haves), &self.plan.local)
        })
    }
}
