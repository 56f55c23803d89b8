//! The durable store in a directory.
//!
//! ```
//! use dagsync::disk::DiskStore;
//! use dagsync::{HashFn, Store};
//!
//! # let parent = tempfile::tempdir()?;
//! let store = DiskStore::open_or_create(parent.path().join("store"), HashFn::SHA2_256)?;
//! assert!(store.names()?.is_empty());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod appender;
mod direct;
mod directory;
mod format1;
mod heads;
mod lmdb;
mod locks;
mod paths;

use std::path::Path;
use std::sync::Arc;

pub use paths::Directory;

use super::fault::Fault;
use super::recover::{Recovered, recover};
use super::store::DurableStore;
use crate::format::{Formats, HashFn};
use crate::store::StoreResult;

/// A handle on a store in a directory, which must be on a local filesystem.
pub type DiskStore = DurableStore<Directory>;

/// Why a [`DiskStore`] failed.
pub type DiskError = Fault;

impl DiskStore {
    /// Opens the store at `path`. One that cannot be written to can still be read.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Fault> {
        Self::open_with(path, &Formats::default())
    }

    /// Opens a store whose hash function or codecs the host has added to `formats`.
    pub fn open_with(path: impl AsRef<Path>, formats: &Formats) -> Result<Self, Fault> {
        Self::at(Directory::new(path.as_ref())?, formats, None)
    }

    /// Opens the store at `path`, or creates one that uses `hash`. A directory that it makes is
    /// private to its owner.
    pub fn open_or_create(path: impl AsRef<Path>, hash: HashFn) -> Result<Self, Fault> {
        Self::at(Directory::new(path.as_ref())?, &Formats::default(), Some(hash))
    }

    /// Rebuilds the store at `path` from its segments, even if it no longer opens.
    pub fn recover(path: impl AsRef<Path>, formats: &Formats) -> Result<Recovered, Fault> {
        recover(Arc::new(Directory::new(path.as_ref())?), formats)
    }

    /// [Recovers](Self::recover) this store, and returns its size in blocks.
    pub fn reindex(&self) -> StoreResult<u64> {
        Ok(Self::recover(self.path(), self.formats())?.blocks)
    }

    /// The store's directory.
    pub fn path(&self) -> &Path {
        &self.place.root
    }
}
