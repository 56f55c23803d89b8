//! Settings that every session and job shares.

use super::{Compression, Spawn};
use crate::format::{Formats, Spread};
use crate::terms::{Capabilities, Limits};

/// Settings that every session and job shares. The defaults suit most hosts.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Config {
    /// The capabilities to offer.
    pub capabilities: Capabilities,
    /// Bounds on input and memory.
    pub limits: Limits,
    /// The codecs and hash functions to understand.
    pub formats: Formats,
    /// Lends the machine threads to hash with, for batches of 1 MiB or more. To get those from a
    /// stream, raise [`Limits::read`] too. Nothing but the speed depends on it.
    pub spread: Option<Spread>,
    /// Whether packs are compressed, and how hard.
    pub compression: Compression,
    /// Lends a source threads to compress on, while it goes on reading and its host writing.
    /// Nothing but the speed depends on it.
    pub spawn: Option<Spawn>,
}
