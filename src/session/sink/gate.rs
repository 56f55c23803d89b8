//! Keeps a push from linking to blocks that its client may not see.

use alloc::{collections::BTreeMap, vec::Vec};

use cid::Cid;

use super::negotiate::Terms;
use crate::dag::{BlockSet, Dag, Effort, Intake, Node, Search};
use crate::error::Error;
use crate::format::Name;

/// Lets through only what this push delivered, what cut pushes to exposed names delivered, and what
/// exposed names reach.
pub(super) struct Gate<'a> {
    delivered: &'a BlockSet,
    terms: &'a Terms,
    exposed: &'a BTreeMap<Name, Cid>,
    /// Started when first needed. Nearly all that a push links to lies under the closure's anchors.
    search: Option<Search>,
}

impl<'a> Gate<'a> {
    pub(super) fn new(
        delivered: &'a BlockSet,
        terms: &'a Terms,
        exposed: &'a BTreeMap<Name, Cid>,
    ) -> Self {
        Self { delivered, terms, exposed, search: None }
    }

    /// Takes the absent and hidden nodes out of the boundary and returns them, as if all were absent.
    pub(super) async fn screen(
        &mut self,
        dag: &mut Dag,
        intake: &mut Intake,
    ) -> Result<Vec<Node>, Error> {
        let (mut barred, mut passed) = (Vec::new(), Vec::new());
        loop {
            let level = intake.closure.take_level();
            if level.is_empty() {
                break;
            }
            // Looking each of these up would cost a bucket more than finding them does.
            let (anchored, level) = intake.closure.split_anchored(dag, level, false).await?;
            passed.extend(anchored);
            // A search for an absent block would read all that is exposed.
            let (present, absent) = dag.has(&level).await?;
            barred.extend(absent);
            let (mut known, sought): (Vec<_>, Vec<_>) = (present.into_iter())
                .partition(|&node| intake.received.contains(node) || self.delivered.contains(node));
            let (anchored, sought) = intake.closure.split_anchored(dag, sought, true).await?;
            passed.extend(anchored);
            if !sought.is_empty() {
                let search = self.search(dag);
                search.find(dag, &sought, &intake.closure.boundary, Effort::Exhaustive).await?;
                for node in sought {
                    match search.reached() {
                        reached if reached.contains(node) => passed.push(node),
                        reached if reached.contains_block(node) => known.push(node),
                        _ => barred.push(node),
                    }
                }
            }

            // The client knows these bytes, but that gives it no right to what they link to.
            passed.extend(known.extract_if(.., |node| node.leaf));
            let mut fault = None;
            dag.expand(&known, |_, node, block| match block.map(|block| block.children) {
                None => barred.push(node),
                Some(Ok(children)) => intake.closure.settle(node, children),
                Some(Err(error)) => _ = fault.get_or_insert(*error),
            })
            .await?;
            fault.map_or(Ok(()), Err)?;
        }
        intake.closure.retry(&passed);
        Ok(barred)
    }

    fn search(&mut self, dag: &mut Dag) -> &mut Search {
        self.search.get_or_insert_with(|| {
            let mut search = Search::default();
            search.add_roots(self.terms.ancestors.iter().chain(&self.terms.targets).copied());
            search.add_roots(dag.graph.known(self.exposed.values()));
            search
        })
    }
}
