//! What the durable stores offer beyond the [`Store`] contract.

use std::time::Duration;

use cid::Cid;

use crate::error::Error;
use crate::format::Name;
use crate::host::unix_time;
use crate::job::{self, Reachable};
use crate::machine::{Config, Machine};
use crate::store::{Store, StoreResult};

/// A store that outlives its process, and that many processes can use at once.
pub trait Durable: Store + Send + Sync {
    /// A handle on the same store that writes to segments of its own.
    ///
    /// Sessions may share a handle, but with one each, none waits for another's blocks to become
    /// durable, suffers from another's failed write, or fails because a `gc` overtook another.
    fn writer(&self) -> Box<dyn Durable>;

    /// Where `name`, or every name, has pointed, newest first.
    fn reflog(&self, name: Option<&Name>) -> StoreResult<Vec<Moved>>;

    /// Deletes the blocks that no name reaches and that are past their grace period.
    ///
    /// If a block under a name is missing, or a node or a block that it would move is damaged, it
    /// deletes nothing.
    fn gc(&self, options: &Gc) -> Result<Collected, Error>;
}

/// One entry in the log of names.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Moved {
    /// When it moved, in Unix seconds.
    pub time: u64,
    /// The name.
    pub name: Name,
    /// Its target before, unless it was created.
    pub old: Option<Cid>,
    /// Its target after, unless it was deleted.
    pub new: Option<Cid>,
}

/// The options of [`Durable::gc`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Gc {
    /// How long orphans, former targets and their log entries stay. The default is 14 days.
    pub grace: Duration,
    /// Limits and formats.
    pub config: Config,
}

impl Gc {
    /// Keeps only what names reach.
    pub fn now() -> Self {
        Self { grace: Duration::ZERO, ..Self::default() }
    }

    /// The job that finds what `names` reach, and the former targets that are still in grace.
    pub(crate) fn marking(
        &self,
        names: Vec<(Name, Cid)>,
        log: impl IntoIterator<Item = Moved>,
    ) -> Machine<Reachable> {
        let spares = self.spares();
        let recent = log.into_iter().filter(|moved| spares(moved.time));
        let former = recent.flat_map(|moved| moved.old.into_iter().chain(moved.new)).collect();
        let roots = names.into_iter().map(|(_, target)| target).collect();
        job::reachable(roots, former, self.config.clone())
    }

    /// Whether something that happened at `time`, in Unix seconds, is still in its grace period.
    pub(crate) fn spares(&self) -> impl Fn(u64) -> bool + Copy + use<> {
        let (grace, now) = (self.grace, unix_time());
        move |time| !grace.is_zero() && now.saturating_sub(time) <= grace.as_secs()
    }
}

impl Default for Gc {
    fn default() -> Self {
        Self { grace: Duration::from_secs(14 * 24 * 60 * 60), config: Config::default() }
    }
}

/// What [`Durable::gc`] did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Collected {
    /// The blocks that are left.
    pub kept_blocks: u64,
    /// The blocks that are gone.
    pub removed_blocks: u64,
    /// How much smaller the segments are.
    pub freed_bytes: u64,
}
