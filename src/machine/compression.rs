//! How hard a source compresses, and the threads that it may do that on.

use alloc::{boxed::Box, sync::Arc};
use core::sync::atomic::{AtomicU8, Ordering};
use core::{fmt, str::FromStr};

use crate::error::Malformed;

/// Whether packs are compressed, and sent as deltas against what the sink holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// They are, if the peer agrees. The level is the one that the sink wishes for, or else it
    /// starts at 3 and the host may turn the [`Dial`].
    #[default]
    Auto,
    /// They are not, in either direction.
    Off,
    /// They are, at this zstd level from 1 to 19. A sink can only wish for it, and gets at most 9.
    Level(u8),
}

impl Compression {
    pub(crate) const USUAL: u8 = 3;
    /// The most that a peer can make a source spend.
    pub(crate) const MAX_WISH: u8 = 9;
    pub(crate) const MAX: u8 = 19;
}

/// Reads `auto`, `off` or a level.
impl FromStr for Compression {
    type Err = Malformed;

    fn from_str(text: &str) -> Result<Self, Malformed> {
        match (text, text.parse()) {
            ("auto", _) => Ok(Self::Auto),
            ("off", _) => Ok(Self::Off),
            (_, Ok(level @ 1..=Self::MAX)) => Ok(Self::Level(level)),
            _ => Err(Malformed("expected auto, off, or a level from 1 to 19")),
        }
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Off => f.write_str("off"),
            Self::Level(level) => level.fmt(f),
        }
    }
}

/// The zstd level of a session's next batch, which its host may change as it runs.
///
/// At 0 batches go plain. It moves only under [`Compression::Auto`], and unless the sink has
/// wished for a level.
#[derive(Clone, Debug)]
pub struct Dial(Arc<AtomicU8>);

impl Dial {
    const FIXED: u8 = 0x80;

    /// The level.
    pub fn get(&self) -> u8 {
        self.0.load(Ordering::Relaxed) & !Self::FIXED
    }

    /// Changes the level, to at most 19.
    pub fn set(&self, level: u8) {
        let change = |old| (old & Self::FIXED == 0).then_some(level.min(Compression::MAX));
        _ = self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, change);
    }

    pub(crate) fn is_fixed(&self) -> bool {
        self.0.load(Ordering::Relaxed) & Self::FIXED != 0
    }

    pub(crate) fn fix(&self, level: u8) {
        self.0.store(level.min(Compression::MAX) | Self::FIXED, Ordering::Relaxed);
    }
}

impl Default for Dial {
    fn default() -> Self {
        Self(Arc::new(AtomicU8::new(Compression::USUAL)))
    }
}

/// Work that runs once, on any thread.
pub type Job = Box<dyn FnOnce() + Send>;

/// Starts a job on another thread, and returns one that waits for it to end.
///
/// A job that is dropped unstarted is no loss: the machine then does the work itself.
pub type Spawn = fn(Job) -> Job;
