//! Cuts the sections of a pack into batches, and sends each plain or compressed.
//!
//! Every choice depends only on the sections, the bases and the level. While the walk gathers one
//! batch, up to two before it are being compressed, and the host writes the one before those.

use alloc::{collections::VecDeque, vec::Vec};
use core::mem;

use bytes::{Buf, Bytes, BytesMut};

use super::bases::Bases;
use super::encode::{Encoded, Encoding, Workspace};
use super::{noise, prefix};
use crate::dag::{Dag, Exclusion, Node};
use crate::error::Error;
use crate::format::{car, varint};
use crate::machine::{Compression, Spawn};
use crate::wire::{Batch, Output};

pub(crate) struct Batcher {
    /// `None` unless the sink takes bases.
    pub(super) bases: Option<Bases>,
    spawn: Option<Spawn>,
    open: Open,
    /// The size at which the open batch is sealed, and the most that it grows to.
    target: usize,
    max_target: usize,
    /// Sealed batches, oldest first, each with the bytes that it holds.
    queue: VecDeque<(Sealed, usize)>,
    spare: Vec<Workspace>,
    /// The bytes of noise that bases have failed to shrink since they last did, and how many more
    /// go without. Giving up for twice as long each time at most doubles what is sent.
    fruitless: usize,
    rest: usize,
    /// Whether the latest batch was nearly all in its bases.
    matched: bool,
}

#[derive(Default)]
struct Open {
    sections: Output,
    nodes: Vec<Node>,
    block_bytes: usize,
    /// The bytes of blocks that may hold links, which repeat where no sample can see it.
    inner_bytes: usize,
}

enum Sealed {
    Plain(Output),
    Encoding { encoding: Encoding, on_trial: bool },
}

impl Batcher {
    /// A cut loses the batch in flight, so the first is small.
    const FIRST: usize = 128 << 10;
    const LARGEST: usize = 4 << 20;
    /// Noise is sent while it is still in the cache.
    const PLAIN: usize = 256 << 10;
    const DEPTH: usize = 2;

    pub(crate) fn new(dag: &Dag, bases: Option<Bases>, spawn: Option<Spawn>) -> Self {
        let max_target = (dag.limits.window / 4).min(Self::LARGEST);
        Self {
            bases,
            spawn,
            open: Open::default(),
            target: Self::FIRST.min(max_target),
            max_target,
            queue: VecDeque::new(),
            spare: Vec::new(),
            fruitless: 0,
            rest: 0,
            matched: false,
        }
    }

    /// Adds a section. Returns whether the batch has room for more.
    #[inline]
    pub(super) fn push(&mut self, dag: &Dag, node: Node, data: Bytes) -> bool {
        let (open, cid, len) = (&mut self.open, dag.graph.link(node), data.len());
        open.sections.push(|out: &mut BytesMut| car::put_section_head(out, cid, len), data);
        open.nodes.push(node);
        open.block_bytes += len;
        open.inner_bytes += if node.leaf { 0 } else { len };
        open.sections.remaining() < self.target
    }

    /// Ends the open batch. Without an `exclusion` it gets no bases, and the store is not asked.
    pub(super) async fn seal(
        &mut self,
        dag: &mut Dag,
        exclusion: Option<&Exclusion>,
    ) -> Result<(), Error> {
        let Open { sections, nodes, block_bytes, inner_bytes } = mem::take(&mut self.open);
        let size = sections.remaining();
        if size == 0 {
            return Ok(());
        }
        while self.queue.len() >= Self::DEPTH {
            self.send_oldest(dag).await;
        }
        dag.port.count(|progress| {
            progress.blocks += nodes.len() as u64;
            progress.bytes += block_bytes as u64;
        });

        let dial = dag.port.dial();
        let level = dial.get();
        let compress = level > 0 && size <= Batch::MAX_SIZE;
        let insists = dial.is_fixed() && level > Compression::USUAL;
        let noise =
            !compress || (!insists && inner_bytes < size / 8 && noise::is_noise(sections.pieces()));
        let resting = noise && self.rest > 0;
        if resting {
            self.rest = self.rest.saturating_sub(size);
            self.fruitless += size;
        }

        let (mut chosen, mut outcome) = (Vec::new(), Ok(()));
        if let Some(bases) = &mut self.bases {
            if let Some(exclusion) = exclusion.filter(|_| level > 0) {
                outcome = bases.search(dag, exclusion, &nodes).await;
            }
            let usable = exclusion.is_some() && compress && !resting && outcome.is_ok();
            chosen = bases.ship(&nodes, usable);
        }

        if noise && chosen.is_empty() {
            self.target = Self::PLAIN.min(self.max_target);
            self.queue.push_back((Sealed::Plain(sections), size));
        } else {
            let mut workspace = self.spare.pop().unwrap_or_default();
            let max_prefix = self.max_target + self.max_target / 2 + (512 << 10);
            outcome = outcome.and(prefix::gather(dag, &chosen, max_prefix, &mut workspace).await);
            workspace.buffer.reserve_exact(size);
            sections.pieces().for_each(|piece| workspace.buffer.extend_from_slice(piece));
            let held = workspace.buffer.capacity();
            let level = match self.matched {
                _ if chosen.is_empty() || insists => level,
                // All that is left to do is to find long matches, which this does as well.
                true => level.min(2),
                // A higher level spends its time on the bases.
                false => level.min(Compression::USUAL),
            };
            // The next batch is to have room for as many bases to the byte as this one took.
            let fits = (max_prefix as u64 * size as u64 / (workspace.start as u64 * 5 / 4))
                .min(1 << 30) as usize;
            let encoding = Encoding::start(workspace, dag.graph.hash(), level, self.spawn);
            self.queue.push_back((Sealed::Encoding { encoding, on_trial: noise }, held));
            // A trial that may well fail stays small.
            if !noise || self.fruitless == 0 {
                self.target = (4 * self.target).min(fits.max(Self::PLAIN)).min(self.max_target);
            }
        }
        while matches!(self.queue.front(), Some((Sealed::Plain(_), _))) {
            self.send_oldest(dag).await;
        }
        self.account(dag);
        outcome
    }

    /// Sends all that is sealed.
    pub(super) async fn flush(&mut self, dag: &Dag) {
        while !self.queue.is_empty() {
            self.send_oldest(dag).await;
        }
        self.spare.clear();
        self.account(dag);
    }

    async fn send_oldest(&mut self, dag: &Dag) {
        let (mut out, mut waited) = (Output::default(), false);
        match self.queue.pop_front() {
            None => {}
            Some((Sealed::Plain(sections), size)) => {
                out.push(|out| varint::put(out, 2 * size as u64), Bytes::new());
                out.append(sections);
            }
            Some((Sealed::Encoding { encoding, on_trial }, _)) => {
                // The link has work to do while this waits.
                dag.port.drained().await;
                waited = true;
                let (encoded, workspace) = encoding.finish();
                self.spare.push(workspace);
                self.matched = matches!(&encoded, Encoded::Batch(batch) if batch.frame.len() < batch.size / 64);
                match encoded {
                    Encoded::Batch(batch) => {
                        (self.fruitless, self.rest) = (0, 0);
                        out.push(|out| batch.put_head(out), batch.frame.clone());
                    }
                    Encoded::Plain(sections) => {
                        let size = sections.len();
                        if on_trial {
                            self.fruitless += size;
                            self.rest = self.fruitless;
                        }
                        out.push(|out| varint::put(out, 2 * size as u64), sections);
                    }
                }
            }
        }
        dag.port.write_all(out);
        // A host holds back short output to join it with more, but this is much work for the sink.
        if waited {
            dag.port.drained().await;
        }
    }

    fn account(&self, dag: &Dag) {
        let spare = self.spare.iter().map(|workspace| workspace.buffer.capacity());
        dag.port.hold_batches(self.queue.iter().map(|(_, held)| *held).chain(spare).sum());
    }
}
