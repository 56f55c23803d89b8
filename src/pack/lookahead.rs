//! Makes the reads that the planner asks for, and brings it their answers.

use alloc::vec::Vec;

use bytes::Bytes;

use super::Rules;
use super::plan::{Fetched, Planner, Read};
use crate::dag::{Dag, Expanded, Node};
use crate::error::Error;
use crate::store::request::{Get, Ticket};

pub(super) struct Lookahead {
    pub(super) planner: Planner,
    flights: Vec<(Read, Ticket<Vec<Option<Bytes>>>)>,
    verify: bool,
}

impl Lookahead {
    pub(super) fn new(window: usize, verify: bool) -> Self {
        Self { planner: Planner::new(window), flights: Vec::new(), verify }
    }

    /// Makes the read that [`Planner::next_read`] gives.
    ///
    /// It makes one at a time, and only once the host has taken the last. So a host with a fast
    /// store never holds more than one answer, and one with a slow store fills the window.
    pub(super) fn request(
        &mut self,
        dag: &Dag,
        upcoming: impl Iterator<Item = (Node, bool)>,
        needs: impl Fn(Node) -> bool,
        speculate: bool,
    ) {
        if dag.port.requests_taken()
            && let Some(read) = self.planner.next_read(upcoming, needs, speculate)
        {
            let ticket = dag.port.request(Get { keys: dag.keys(&read.nodes), budget: read.budget });
            self.flights.push((read, ticket));
        }
    }

    /// Files the answers that have come.
    pub(super) fn collect(&mut self, dag: &mut Dag, rules: &Rules) {
        let Self { planner, flights, verify } = self;
        flights.retain(|(read, ticket)| {
            let Some(answer) = ticket.try_take() else { return true };
            planner.answered(read, answer.as_ref().map_or(read.nodes.len(), Vec::len));
            match answer {
                Ok(blocks) => {
                    dag.expand_batch(&read.nodes[..blocks.len()], blocks, |dag, node, block| {
                        let fetched = open(dag, node, block, *verify);
                        planner.file(node, fetched.map(|it| rules.trim(dag, node, it)));
                    });
                }
                Err(error) => {
                    read.nodes
                        .iter()
                        .for_each(|&node| planner.file(node, Err(error.clone().into())));
                }
            }
            false
        });
        dag.port.hold_blocks(planner.bytes());
    }

    /// Fetches a stretch of the chain from `tip`, as far as the walk needs it.
    pub(super) async fn follow(
        &mut self,
        dag: &mut Dag,
        tip: Node,
        rules: &Rules,
    ) -> Result<(), Error> {
        if tip.leaf || self.planner.knows(tip) || !self.planner.has_room() {
            return Ok(());
        }
        dag.follow(tip, |dag, node, data, children| {
            let fetched = rules.trim(dag, node, Fetched { data, children: children.to_vec() });
            rules.enters(node) && self.planner.offer(node, fetched)
        })
        .await
    }
}

/// A source does not hash what it sends, since the sink will. It does when a node will not parse,
/// to tell its own damage from other people's data.
#[inline]
fn open(
    dag: &Dag,
    node: Node,
    block: Option<Expanded<'_>>,
    verify: bool,
) -> Result<Fetched, Error> {
    let Expanded { data, children } = block.ok_or_else(|| dag.unavailable(node))?;
    if (verify || children.is_err()) && !dag.graph.verifies(node, &data) {
        return Err(Error::Damaged(dag.graph.cid(node)));
    }
    children.map(|children| Fetched { data, children: children.to_vec() }).map_err(|error| *error)
}
