//! Keeps a push from linking to blocks that its client may not see.

use alloc::{collections::BTreeMap, vec::Vec};

use cid::Cid;

use super::negotiate::Terms;
use crate::dag::{Dag, Effort, Intake, Node, Search};
use crate::error::Error;
use crate::format::Name;

/// Lets through only blocks that this session received or that an exposed name reaches.
pub(super) struct Gate(Search);

impl Gate {
    pub(super) fn new(dag: &mut Dag, terms: &Terms, exposed: &BTreeMap<Name, Cid>) -> Self {
        let mut search = Search::default();
        search.add_roots(terms.ancestors.iter().chain(&terms.targets).copied());
        search.add_roots(dag.graph.known(exposed.values()));
        Self(search)
    }

    /// Takes the hidden nodes out of the boundary and returns them, to be asked for as if absent.
    pub(super) async fn screen(
        &mut self,
        dag: &mut Dag,
        intake: &mut Intake,
    ) -> Result<Vec<Node>, Error> {
        let (mut hidden, mut passed) = (Vec::new(), Vec::new());
        loop {
            let level = intake.closure.take_level();
            if level.is_empty() {
                break;
            }
            let (mut twins, sought): (Vec<_>, Vec<_>) =
                level.into_iter().partition(|&node| intake.received.contains(node));
            self.0.find(dag, &sought, &intake.closure.boundary, Effort::Exhaustive).await?;
            for node in sought {
                match self.0.reached() {
                    reached if reached.contains(node) => passed.push(node),
                    reached if reached.contains_block(node) => twins.push(node),
                    _ => hidden.push(node),
                }
            }
            // The client knows the bytes of a twin, but that gives it no right to their children.
            let mut fault = None;
            dag.expand(&twins, |_, node, block| match block.map(|block| block.children) {
                None => passed.push(node),
                Some(Ok(children)) => intake.closure.settle(node, children),
                Some(Err(error)) => _ = fault.get_or_insert(*error),
            })
            .await?;
            fault.map_or(Ok(()), Err)?;
        }
        passed.into_iter().for_each(|node| intake.closure.boundary.relist(node));
        Ok(hidden)
    }
}
