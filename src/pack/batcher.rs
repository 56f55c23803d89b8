//! Cuts the sections of a pack into batches, and sends each plain or compressed.
//!
//! Every choice depends only on the sections, the bases and the level. While the walk gathers one
//! batch, up to two before it are being compressed, and the host writes the one before those. A
//! batch may be sent as soon as it is ready, but what came of it counts only once it is the oldest
//! of three, so that no choice depends on timing.

use alloc::{collections::VecDeque, vec::Vec};
use core::mem;

use bytes::{Buf, Bytes, BytesMut};

use super::bases::{Bases, HeldBase};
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
    Sent(Lesson),
}

/// What a batch tells of those to come.
enum Lesson {
    Nothing,
    Shrank {
        matched: bool,
    },
    /// It went plain after all. `trial` is its size, if it was noise that had bases.
    Failed {
        trial: Option<usize>,
    },
}

impl Batcher {
    /// A cut loses the batch in flight, so the first is small.
    const FIRST: usize = 128 << 10;
    const LARGEST: usize = 4 << 20;
    /// An update loses nothing by shorter batches, and its two ends then work side by side sooner.
    const LARGEST_UPDATE: usize = 1 << 20;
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
            self.retire(dag).await;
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
            self.send_ready(dag).await;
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
            if chosen.iter().any(|(_, origin)| matches!(origin, HeldBase::Have(_))) {
                self.target = self.target.min(Self::LARGEST_UPDATE);
            }
        }
        self.send_ready(dag).await;
        self.account(dag);
        outcome
    }

    /// Sends all that is sealed.
    pub(super) async fn flush(&mut self, dag: &Dag) {
        while !self.queue.is_empty() {
            self.retire(dag).await;
        }
        self.spare.clear();
        self.account(dag);
    }

    /// Sends those of the oldest batches that need no more work.
    pub(super) async fn send_ready(&mut self, dag: &Dag) {
        for place in 0..self.queue.len() {
            match &self.queue[place].0 {
                Sealed::Encoding { encoding, .. } if !encoding.is_finished() => break,
                _ => self.send(dag, place).await,
            }
        }
        while let Some((Sealed::Sent(Lesson::Nothing), _)) = self.queue.front() {
            self.queue.pop_front();
        }
    }

    /// Sends the oldest batch if that is still to do, and learns from it.
    async fn retire(&mut self, dag: &Dag) {
        self.send(dag, 0).await;
        match self.queue.pop_front() {
            Some((Sealed::Sent(Lesson::Shrank { matched }), _)) => {
                (self.matched, self.fruitless, self.rest) = (matched, 0, 0);
            }
            Some((Sealed::Sent(Lesson::Failed { trial }), _)) => {
                self.matched = false;
                if let Some(size) = trial {
                    self.fruitless += size;
                    self.rest = self.fruitless;
                }
            }
            _ => {}
        }
    }

    async fn send(&mut self, dag: &Dag, place: usize) {
        let mut out = Output::default();
        let lesson = match mem::replace(&mut self.queue[place].0, Sealed::Sent(Lesson::Nothing)) {
            Sealed::Sent(lesson) => lesson,
            Sealed::Plain(sections) => {
                out.push(|out| varint::put(out, 2 * sections.remaining() as u64), Bytes::new());
                out.append(sections);
                dag.port.write_all(out);
                Lesson::Nothing
            }
            Sealed::Encoding { encoding, on_trial } => {
                // The link has work to do while this waits.
                dag.port.drained().await;
                let (encoded, workspace) = encoding.finish();
                self.spare.push(workspace);
                let lesson = match encoded {
                    Encoded::Batch(batch) => {
                        out.push(|out| batch.put_head(out), batch.frame.clone());
                        Lesson::Shrank { matched: batch.frame.len() < batch.size / 64 }
                    }
                    Encoded::Plain(sections) => {
                        let size = sections.len();
                        out.push(|out| varint::put(out, 2 * size as u64), sections);
                        Lesson::Failed { trial: on_trial.then_some(size) }
                    }
                };
                dag.port.write_all(out);
                // A host holds back short output to join it with more, but this is much work for the sink.
                dag.port.drained().await;
                lesson
            }
        };
        self.queue[place] = (Sealed::Sent(lesson), 0);
    }

    fn account(&self, dag: &Dag) {
        let spare = self.spare.iter().map(|workspace| workspace.buffer.capacity());
        dag.port.hold_batches(self.queue.iter().map(|(_, held)| *held).chain(spare).sum());
    }
}
