//! The counters of a machine.

use crate::terms::Stage;

/// What a machine has done so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// Where it stands.
    pub stage: Stage,
    /// Blocks sent or received.
    pub blocks: u64,
    /// The bytes in those blocks.
    pub bytes: u64,
    /// Stored blocks that a repair or an audit hashed and found sound.
    pub checked_blocks: u64,
    /// The bytes in those blocks.
    pub checked_bytes: u64,
    /// All bytes of output.
    pub written: u64,
    /// All bytes of input that were consumed.
    pub read: u64,
    /// Rounds of `have` and `ack`.
    pub rounds: u32,
    /// Rounds of `missing` and `pack`.
    pub repair_rounds: u32,
    /// An estimate of the bytes held in buffers and decoded messages.
    pub buffered: usize,
}

impl Progress {
    pub(crate) fn at(stage: Stage) -> Self {
        Self { stage, ..Self::default() }
    }

    #[inline]
    pub(crate) fn add_block(&mut self, len: usize) {
        self.blocks += 1;
        self.bytes += len as u64;
    }
}
