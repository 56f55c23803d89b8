//! Where a machine stands.

use core::fmt;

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
    /// In a watch, between two pulls.
    Waiting,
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
            Self::Waiting => "waiting for a name to move",
        })
    }
}
