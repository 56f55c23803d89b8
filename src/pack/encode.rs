//! Compressing one batch, on a thread of the host's if it lends one.

use alloc::{boxed::Box, sync::Arc, vec::Vec};

use bytes::Bytes;
use spin::mutex::SpinMutex;

use crate::format::HashFn;
use crate::machine::{Job, Spawn};
use crate::wire::{Base, Batch, Encoder};

/// What one batch is made in. It serves one after another, which spares mapping its memory again.
#[derive(Default)]
pub(super) struct Workspace {
    /// The tag of the proof, then the prefix, then the sections.
    pub(super) buffer: Vec<u8>,
    pub(super) bases: Vec<Base>,
    /// Where the sections start.
    pub(super) start: usize,
    encoder: Encoder,
}

/// What became of a batch.
pub(super) enum Encoded {
    Batch(Batch),
    /// Compressing it saved next to nothing.
    Plain(Bytes),
}

/// A batch that is being compressed. The result does not depend on who does it, or when.
pub(super) struct Encoding {
    state: Arc<SpinMutex<State>>,
    join: Option<Job>,
}

struct State {
    workspace: Workspace,
    hash: HashFn,
    level: u8,
    encoded: Option<Encoded>,
}

impl Encoding {
    pub(super) fn start(
        workspace: Workspace,
        hash: HashFn,
        level: u8,
        spawn: Option<Spawn>,
    ) -> Self {
        // Waking a thread takes as long as compressing this much.
        const MIN_SPAWN: usize = 64 << 10;
        let spawn = spawn.filter(|_| workspace.buffer.len() >= MIN_SPAWN);
        let state = Arc::new(SpinMutex::new(State { workspace, hash, level, encoded: None }));
        let shared = state.clone();
        let work = move || {
            let mut state = shared.lock();
            if !state.workspace.buffer.is_empty() {
                state.encoded = Some(state.encode());
            }
        };
        Self { state, join: spawn.map(|spawn| spawn(Box::new(work))) }
    }

    /// Whether the host's thread has done the work.
    pub(super) fn is_finished(&self) -> bool {
        self.state.try_lock().is_some_and(|state| state.encoded.is_some())
    }

    /// Waits for the host's thread, or does the work that no thread has done.
    pub(super) fn finish(self) -> (Encoded, Workspace) {
        self.join.into_iter().for_each(|join| join());
        let mut state = self.state.lock();
        let encoded = state.encoded.take().unwrap_or_else(|| state.encode());
        (encoded, core::mem::take(&mut state.workspace))
    }
}

impl State {
    fn encode(&mut self) -> Encoded {
        let Workspace { buffer, bases, start, encoder } = &mut self.workspace;
        let (proven, sections) = buffer.split_at(*start);
        let prefix = &proven[Batch::TAG.len()..];
        let overhead =
            if bases.is_empty() { 4 } else { 8 + self.hash.digest_len() + 3 * bases.len() };
        let max = (sections.len() - sections.len() / 64).saturating_sub(overhead);
        let Some(frame) = encoder.encode(prefix, sections, self.level, max) else {
            return Encoded::Plain(Bytes::copy_from_slice(sections));
        };
        let proof = match bases.is_empty() {
            true => Bytes::new(),
            false => Bytes::copy_from_slice(self.hash.hash(proven).digest()),
        };
        let (size, prefix_size, bases) = (sections.len(), prefix.len(), core::mem::take(bases));
        Encoded::Batch(Batch { size, bases, prefix_size, proof, frame: frame.into() })
    }
}
