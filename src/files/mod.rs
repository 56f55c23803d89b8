//! Snapshots of directories: a [`Revision`](crate::Revision) whose root is standard UnixFS.
//!
//! ```
//! use dagsync::files::{self, Restore, Snapshot};
//! use dagsync::{MemoryStore, Name};
//!
//! # let temp = tempfile::tempdir()?;
//! # let (notes, copy) = (temp.path().join("notes"), temp.path().join("copy"));
//! # std::fs::create_dir(&notes)?;
//! std::fs::write(notes.join("todo.txt"), "water the plants")?;
//!
//! let (store, name) = (MemoryStore::new(), "notes".parse::<Name>()?);
//! assert!(files::snapshot(&store, &Snapshot::new(&notes, name.clone()))?.is_ok());
//! files::restore(&store, &Restore::new(name, &copy))?;
//! assert_eq!(std::fs::read(copy.join("todo.txt"))?, b"water the plants");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The work runs on the current [`rayon`] pool, and needs a Unix system.

mod assemble;
mod cache;
mod carry;
mod chunks;
mod content;
mod damage;
mod error;
mod exclude;
mod flush;
mod guard;
mod ingest;
mod known;
mod list;
mod reader;
mod recheck;
mod record;
mod restore;
mod root;
mod scan;
mod snapshot;
mod status;

use std::ops::ControlFlow;

pub use damage::{Damage, damage};
pub use error::{Error, Notice};
pub use exclude::{Exclude, InvalidGlob};
pub use list::{Entry, EntryKind, list, list_all, read};
pub use restore::{Restore, Restored, restore, restore_with};
pub use snapshot::{Snapshot, Snapshotted, snapshot, snapshot_with};
pub use status::{Edits, Status, status};

use crate::format::HashFn;
use crate::store::Store;

type Result<T, E = Error> = std::result::Result<T, E>;

/// An amount of file content.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tally {
    /// Regular files.
    pub files: u64,
    /// The bytes in them.
    pub bytes: u64,
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.files += other.files;
        self.bytes = self.bytes.saturating_add(other.bytes);
    }
}

/// Fails if a progress callback has answered that the work is to stop.
fn go_on(answer: ControlFlow<()>) -> Result<()> {
    answer.continue_value().ok_or(crate::Error::Cancelled.into())
}

/// Runs `work` between the store's `begin` and `end`, so that no block is collected under it.
fn leased<T>(store: &(impl Store + ?Sized), work: impl FnOnce(HashFn) -> Result<T>) -> Result<T> {
    let hash = store.hash()?.unwrap_or_default();
    let _lease = store.begin(hash)?;
    let (outcome, ended) = (work(hash), store.end());
    let value = outcome?;
    ended?;
    Ok(value)
}
