//! Verifies arriving blocks, notes their links, and hands them to the store in batches.

use alloc::{collections::VecDeque, vec::Vec};
use core::{future::poll_fn, mem, task::Poll};

use bytes::Bytes;
use cid::Cid;

use super::{BlockSet, Closure, Dag, Node};
use crate::error::{Corrupt, Error};
use crate::format::{Block, Link};
use crate::store::request::{Put, Ticket};

#[derive(Default)]
pub(crate) struct Intake {
    pub(crate) received: BlockSet,
    /// Knows the links of all that arrived, so that nothing is read back to check a closure.
    pub(crate) closure: Closure,
    /// Whether a stored copy of an arriving block may be damaged, and must make way for it.
    distrust: bool,
    children: Vec<Node>,
    batch: Vec<Block>,
    batch_weight: usize,
    flights: VecDeque<(Ticket<()>, usize)>,
    flights_weight: usize,
}

impl Intake {
    const BATCH: usize = 512 << 10;
    /// What a block weighs beyond its bytes, and a request beyond its blocks.
    const BLOCK_OVERHEAD: usize = 256;
    const REQUEST_OVERHEAD: usize = 4 << 10;

    pub(crate) fn distrusting() -> Self {
        Self { distrust: true, ..Self::default() }
    }

    /// Takes one section. It is stored only if it matches its hash and its links can be read.
    #[inline]
    pub(crate) fn accept(&mut self, dag: &mut Dag, cid: Cid, data: Bytes) -> Result<(), Error> {
        let block = verify(dag, cid, data)?;
        let node = self.note(dag, &block)?;
        self.queue(node, block);
        Ok(())
    }

    /// Takes one section of a file, where a block that no root needs may be of any kind.
    #[inline]
    pub(crate) fn accept_any(&mut self, dag: &mut Dag, cid: Cid, data: Bytes) -> Result<(), Error> {
        let block = verify(dag, cid, data)?;
        let node = self.note(dag, &block).or_else(|_| dag.graph.raw(block.key()))?;
        self.queue(node, block);
        Ok(())
    }

    #[inline]
    fn note(&mut self, dag: &mut Dag, block: &Block) -> Result<Node, Error> {
        let node = dag.graph.node(block.cid())?;
        self.children.clear();
        if !node.leaf {
            dag.graph.children(node, block.data(), &mut self.children)?;
            dag.lineage.overhear(&mut dag.graph, node, block.data());
        }
        self.closure.settle(node, &self.children);
        Ok(node)
    }

    #[inline]
    fn queue(&mut self, node: Node, block: Block) {
        // A repeat counts too: the blocks beside it keep alive the buffer that it came in.
        self.batch_weight += block.data().len() + Self::BLOCK_OVERHEAD;
        if self.received.insert(node) {
            self.batch.push(block);
        }
    }

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.batch_weight >= Self::BATCH
    }

    /// Hands over the batch, and waits while the store is a whole window behind.
    pub(crate) async fn flush(&mut self, dag: &mut Dag) -> Result<(), Error> {
        self.submit(dag).await?;
        self.wait(dag.limits.window / 2).await
    }

    /// Waits until all that was accepted is stored.
    pub(crate) async fn finish(&mut self, dag: &mut Dag) -> Result<(), Error> {
        let submitted = self.submit(dag).await;
        let mut result = Ok(());
        // Even after a failure, no put may be left in flight when the session ends.
        while !self.flights.is_empty() {
            result = result.and(self.wait(0).await);
        }
        dag.port.hold_blocks(0);
        result.and(submitted)
    }

    /// The next piece of input, or `None` at its end. `partial` is what the reader holds.
    pub(crate) async fn read(
        &mut self,
        dag: &mut Dag,
        partial: usize,
    ) -> Result<Option<Bytes>, Error> {
        loop {
            let piece = poll_fn(|_| {
                if let Err(error) = self.reap() {
                    return Poll::Ready(Some(Err(error)));
                }
                // The stream may stall here, so no verified block waits for the next one. It does
                // wait for the puts in flight, or each short read would become a request.
                if self.flights.is_empty() && !self.batch.is_empty() && !dag.port.has_input() {
                    return Poll::Ready(None);
                }
                dag.port.hold_blocks(partial + self.batch_weight + self.flights_weight);
                dag.port.poll_read().map(Some)
            });
            match piece.await {
                Some(piece) => return piece,
                None => self.submit(dag).await?,
            }
        }
    }

    async fn submit(&mut self, dag: &mut Dag) -> Result<(), Error> {
        let weight = mem::take(&mut self.batch_weight) + Self::REQUEST_OVERHEAD;
        if self.batch.is_empty() {
            return Ok(());
        }
        let capacity = self.batch.len();
        let blocks = mem::replace(&mut self.batch, Vec::with_capacity(capacity));
        dag.port.count(|progress| {
            blocks.iter().for_each(|block| progress.add_block(block.data().len()))
        });
        if self.distrust {
            let mut nodes = dag.graph.nodes(blocks.iter().map(Block::cid))?;
            dag.read(&nodes, |_, _, _| Ok(())).await?;
            nodes.retain(|&node| dag.damaged.contains(node));
            dag.discard(&nodes).await?;
        }
        self.flights.push_back((dag.port.request(Put { blocks }), weight));
        self.flights_weight += weight;
        Ok(())
    }

    async fn wait(&mut self, max_weight: usize) -> Result<(), Error> {
        poll_fn(|_| {
            self.reap()?;
            if self.flights_weight <= max_weight { Poll::Ready(Ok(())) } else { Poll::Pending }
        })
        .await
    }

    /// Retires answered puts, oldest first, so that the first failure is the one reported.
    fn reap(&mut self) -> Result<(), Error> {
        while let Some(answer) = self.flights.front().and_then(|(ticket, _)| ticket.try_take()) {
            self.flights_weight -= self.flights.pop_front().map_or(0, |(_, weight)| weight);
            answer?;
        }
        Ok(())
    }
}

#[inline]
fn verify(dag: &Dag, cid: Cid, data: Bytes) -> Result<Block, Error> {
    dag.graph.check(Link::from(&cid))?;
    Ok(Block::verify(dag.graph.hash(), cid, data).ok_or(Corrupt::HashMismatch(cid))?)
}
