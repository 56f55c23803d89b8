//! Verifies arriving blocks, notes their links, and hands them to the store in batches.

use alloc::{boxed::Box, collections::VecDeque, sync::Arc, vec, vec::Vec};
use core::{future::poll_fn, mem, ops::Range, task::Poll};

use bytes::Bytes;
use cid::Cid;

use super::graph::Links;
use super::{BlockSet, Closure, Dag, Leeway, Node};
use crate::error::{Corrupt, Error, Limit};
use crate::format::{Block, Link, Name, Unverified};
use crate::store::request::{Put, Receipt, Ticket};

/// Sections are checked a run at a time, so that their hashing and their lookups overlap. The
/// result is that of checking each as it comes: all before the first fault are kept.
#[derive(Default)]
pub(crate) struct Intake {
    pub(crate) received: BlockSet,
    /// The same in the order of their coming, if a batch may name them as bases.
    pub(crate) sections: Option<Vec<Node>>,
    /// Knows the links of all that arrived, so that nothing is read back to check a closure.
    pub(crate) closure: Closure,
    /// Whether a stored copy of an arriving block may be damaged, and must make way for it.
    distrust: bool,
    /// The blocks whose sections did not match their hash. If it is `None`, one is an error.
    pub(crate) spoiled: Option<BlockSet>,
    /// The names of a push, for which the store gets a receipt of each block.
    pub(crate) receipt_for: Option<Arc<[Name]>>,
    /// Whether to leave its blocks out of the progress, which in a session counts those received.
    pub(crate) uncounted: bool,
    /// What a commit through it may lack.
    pub(crate) leeway: Leeway,
    /// The blocks that were first met here, as a section or a link, and the most that may be.
    met: usize,
    max_met: Option<usize>,
    run: Unverified,
    run_weight: usize,
    /// Where each section of the run starts, if they come from a file.
    offsets: Vec<u64>,
    links: Links,
    batch: Vec<Block>,
    batch_weight: usize,
    flights: VecDeque<Flight>,
    flights_weight: usize,
}

struct Flight {
    ticket: Ticket<()>,
    weight: usize,
    /// Whether it is a receipt, without which a cut push only has to start again.
    may_fail: bool,
}

impl Intake {
    const BATCH: usize = 512 << 10;
    /// The most sections in a run, whose lookups should all fit in the cache.
    const RUN: usize = 512;
    /// What a block weighs beyond its bytes, and a request beyond its blocks.
    const BLOCK_OVERHEAD: usize = 256;
    const REQUEST_OVERHEAD: usize = 4 << 10;

    /// For what a peer sends.
    pub(crate) fn for_packs(dag: &Dag, distrust: bool) -> Self {
        Self { distrust, max_met: Some(dag.limits.blocks), ..Self::default() }
    }

    /// Takes the host's own blocks, which need no second hashing.
    pub(crate) async fn add(&mut self, dag: &mut Dag, blocks: Vec<Block>) -> Result<(), Error> {
        for block in blocks {
            dag.graph.check(Link::from(block.cid()))?;
            self.batch_weight += block.data().len() + Self::BLOCK_OVERHEAD;
            self.note(dag, vec![block], &[])?;
            self.flush(dag).await?;
        }
        Ok(())
    }

    /// Takes one section. It is stored only if it matches its hash and its links can be read.
    #[inline]
    pub(crate) fn accept(&mut self, cid: Cid, data: Bytes) {
        self.run_weight += data.len() + Self::BLOCK_OVERHEAD;
        self.run.push(cid, data);
    }

    /// Takes one section of a file, where a block that no root needs may be of any kind.
    #[inline]
    pub(crate) fn accept_at(&mut self, offset: u64, cid: Cid, data: Bytes) {
        self.offsets.push(offset);
        self.accept(cid, data);
    }

    #[inline]
    pub(crate) fn is_full(&self, dag: &Dag) -> bool {
        self.run.len() >= Self::RUN || self.run_weight >= dag.limits.read
    }

    /// Checks the run, hands over a full batch, and waits while the store is far behind.
    pub(crate) async fn flush(&mut self, dag: &mut Dag) -> Result<(), Error> {
        self.check(dag)?;
        if self.batch_weight >= Self::BATCH {
            self.submit(dag).await?;
            self.wait(dag.limits.window / 2).await?;
        }
        Ok(())
    }

    /// Waits until all that was accepted is stored, up to the first fault.
    pub(crate) async fn finish(&mut self, dag: &mut Dag) -> Result<(), Error> {
        let checked = self.check(dag);
        let submitted = self.submit(dag).await;
        let mut result = Ok(());
        // Even after a failure, no put may be left in flight when the session ends.
        while !self.flights.is_empty() {
            result = result.and(self.wait(0).await);
        }
        dag.port.hold_blocks(0);
        result.and(submitted).and(checked)
    }

    /// The next piece of input, or `None` at its end. `partial` is what the reader holds.
    pub(crate) async fn read(
        &mut self,
        dag: &mut Dag,
        partial: usize,
    ) -> Result<Option<Bytes>, Error> {
        if !dag.port.has_input() {
            self.flush(dag).await?;
        }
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
                let held = self.run_weight + self.batch_weight + self.flights_weight;
                dag.port.hold_blocks(partial + held);
                dag.port.poll_read().map(Some)
            });
            match piece.await {
                Some(piece) => return piece,
                None => self.submit(dag).await?,
            }
        }
    }

    /// Moves the run into the batch, as far as it is sound.
    fn check(&mut self, dag: &mut Dag) -> Result<(), Error> {
        // A repeat counts too: the blocks beside it keep alive the buffer that it came in.
        self.batch_weight += mem::take(&mut self.run_weight);
        if let Some(spoiled) = &mut self.spoiled {
            let (blocks, refused) = self.run.sift(dag.graph.hash(), dag.spread);
            for cid in refused {
                self.met += usize::from(spoiled.insert(dag.graph.raw(cid.hash())?));
            }
            return self.note(dag, blocks, &[]).and_then(|()| self.check_count());
        }
        let offsets = mem::take(&mut self.offsets);
        let (blocks, refused) = self.run.verify(dag.graph.hash(), dag.spread);
        let offset = offsets.get(blocks.len()).copied();
        self.note(dag, blocks, &offsets)?;
        refused.map_or(Ok(()), |cid| {
            let foreign = dag.graph.check(Link::from(&cid)).err();
            Err(locate(offset, foreign.unwrap_or(Corrupt::HashMismatch(cid).into())))
        })
    }

    /// Numbers `blocks` and their links, and adds those that are new to the batch.
    fn note(
        &mut self,
        dag: &mut Dag,
        mut blocks: Vec<Block>,
        offsets: &[u64],
    ) -> Result<(), Error> {
        self.links.clear();
        let parse =
            |block: &Block| dag.graph.parse(block.cid().into(), block.data(), &mut self.links);
        let parsed: Vec<_> = blocks.iter().map(parse).collect();
        dag.graph.warm_links(&self.links);

        let (mut offsets, mut fresh) = (offsets.iter().copied(), Vec::with_capacity(blocks.len()));
        let noted = blocks.iter().zip(parsed).try_for_each(|(block, parsed)| {
            let (offset, known) = (offsets.next(), dag.graph.blocks());
            let node = match parsed.and_then(|places| self.settle(dag, block, places)) {
                Ok(node) => node,
                Err(_) if offset.is_some() => {
                    dag.graph.raw(block.key()).map_err(|error| locate(offset, error))?
                }
                Err(error) => return Err(error),
            };
            let is_fresh = self.received.insert(node);
            fresh.push(is_fresh);
            self.sections.iter_mut().filter(|_| is_fresh).for_each(|sections| sections.push(node));
            self.met += dag.graph.blocks() - known;
            Ok(self.check_count()?)
        });
        let mut fresh = fresh.into_iter();
        blocks.retain(|_| fresh.next() == Some(true));
        self.batch.append(&mut blocks);
        noted.map_err(|error: Box<Error>| *error)
    }

    #[inline]
    fn check_count(&self) -> Result<(), Error> {
        match self.max_met {
            Some(max) if self.met > max => Err(Error::limit(Limit::Blocks, max)),
            _ => Ok(()),
        }
    }

    #[inline]
    fn settle(
        &mut self,
        dag: &mut Dag,
        block: &Block,
        places: Range<usize>,
    ) -> Result<Node, Box<Error>> {
        let nodes = dag.graph.number(&mut self.links, places)?;
        dag.ancestry.overhear(&mut dag.graph, nodes[0], block.data());
        self.closure.settle(nodes[0], &nodes[1..]);
        Ok(nodes[0])
    }

    async fn submit(&mut self, dag: &mut Dag) -> Result<(), Error> {
        let weight = mem::take(&mut self.batch_weight) + Self::REQUEST_OVERHEAD;
        if self.batch.is_empty() {
            return Ok(());
        }
        let capacity = self.batch.len();
        let blocks = mem::replace(&mut self.batch, Vec::with_capacity(capacity));
        if !self.uncounted {
            dag.port.count(|progress| {
                blocks.iter().for_each(|block| progress.add_block(block.data().len()))
            });
        }
        if self.distrust {
            let mut nodes = dag.graph.nodes(blocks.iter().map(Block::cid))?;
            dag.read(&nodes, |_, _, _| {}).await?;
            nodes.retain(|&node| dag.damaged.contains(node));
            dag.discard(&nodes).await?;
        }
        let receipt = (self.receipt_for.clone()).map(|names| Receipt {
            names,
            keys: blocks.iter().map(|block| *block.key()).collect(),
        });
        let ticket = dag.port.request(Put { blocks });
        self.flights.push_back(Flight { ticket, weight, may_fail: false });
        if let Some(ticket) = receipt.map(|receipt| dag.port.request(receipt)) {
            self.flights.push_back(Flight { ticket, weight: 0, may_fail: true });
        }
        self.flights_weight += weight;
        Ok(())
    }

    async fn wait(&mut self, max_weight: usize) -> Result<(), Error> {
        poll_fn(|_| {
            self.reap()?;
            let few =
                self.flights.is_empty() || max_weight > 0 && self.flights_weight <= max_weight;
            if few { Poll::Ready(Ok(())) } else { Poll::Pending }
        })
        .await
    }

    /// Retires answered puts, oldest first, so that the first failure is the one reported.
    fn reap(&mut self) -> Result<(), Error> {
        while let Some(answer) = self.flights.front().and_then(|flight| flight.ticket.try_take())
            && let Some(Flight { weight, may_fail, .. }) = self.flights.pop_front()
        {
            self.flights_weight -= weight;
            if !may_fail {
                answer?;
            }
        }
        Ok(())
    }
}

fn locate(offset: Option<u64>, cause: Error) -> Error {
    match offset {
        Some(offset) => Error::Car { offset, cause: Box::new(cause) },
        None => cause,
    }
}
