//! Counters, and where a machine stands.

use core::fmt;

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
    #[inline]
    pub(crate) fn add_block(&mut self, len: usize) {
        self.blocks += 1;
        self.bytes += len as u64;
    }
}

/// The part of its work that a machine is in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// Exchanging `hello`.
    #[default]
    Handshake,
    /// Exchanging `refs` and `want`.
    Advertising,
    /// Exchanging `have` and `ack`.
    Negotiating,
    /// Sending or receiving a pack.
    Transferring,
    /// Checking that closures are complete, or waiting for the sink to.
    Checking,
    /// Moving names, or waiting to hear how they moved.
    Binding,
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Handshake => "greeting the peer",
            Self::Advertising => "exchanging names",
            Self::Negotiating => "negotiating",
            Self::Transferring => "transferring blocks",
            Self::Checking => "checking the result",
            Self::Binding => "binding names",
        })
    }
}
