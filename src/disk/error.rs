//! What can go wrong with a store on disk.

use std::io;
use std::path::{Path, PathBuf};

use crate::error::{Error, Malformed, PeerText, StoreError};
use crate::format::HashFn;

/// Why a [`DiskStore`](super::DiskStore) failed. A [`StoreError`] from one downcasts to this.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DiskError {
    /// There is no store at the path.
    #[error("there is no store at {0:?}")]
    NotAStore(PathBuf),
    /// A store is not created among other files.
    #[error("{0:?} holds other files, so a store cannot be created there")]
    NotEmpty(PathBuf),
    /// Segments are there, but the catalog that names their blocks is gone.
    #[error("the store at {0:?} has lost its catalog, and with it its names")]
    LostCatalog(PathBuf),
    /// Another session found damage, so what this one checked may no longer hold.
    #[error("damage was found in the store at {0:?} while this was running")]
    Overtaken(PathBuf),
    /// A later dagsync wrote the store.
    #[error("the store at {0:?} has format version {1}, and this dagsync reads only version 1")]
    NewerFormat(PathBuf, u32),
    /// The store's hash function is not in [`Formats`](crate::Formats).
    #[error("the store at {0:?} uses the hash function {1}, which is not supported")]
    UnknownHash(PathBuf, PeerText),
    /// The store was asked to take blocks of another hash function.
    #[error("the store at {0:?} uses {1}, not {2}")]
    WrongHash(PathBuf, HashFn, HashFn),
    /// This process cannot write to the store.
    #[error("the store at {0:?} is read-only")]
    ReadOnly(PathBuf),
    /// Garbage collection needs the store to itself.
    #[error("the store at {0:?} is in use by a session or another gc")]
    Busy(PathBuf),
    /// An index is lost or does not parse. [`reindex`](super::DiskStore::reindex) mends that.
    #[error("an index is damaged, at {0:?}: {1}")]
    BadIndex(PathBuf, Malformed),
    /// A segment or the catalog does not parse.
    #[error("{0:?} is damaged: {1}")]
    Damaged(PathBuf, Malformed),
    /// A system call failed.
    #[error("cannot {action} {path:?}: {cause}")]
    Io {
        /// What was being done.
        action: &'static str,
        /// To which file.
        path: PathBuf,
        /// The system's error.
        cause: io::Error,
    },
}

impl From<DiskError> for StoreError {
    fn from(error: DiskError) -> Self {
        Self::new(error)
    }
}

impl From<DiskError> for Error {
    fn from(error: DiskError) -> Self {
        Self::Store(error.into())
    }
}

pub(super) type Result<T, E = DiskError> = std::result::Result<T, E>;

/// Says which file an I/O error is about.
pub(super) trait At<T> {
    fn at(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> At<T> for Result<T, E> {
    fn at(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| DiskError::Io { action, path: path.into(), cause: cause.into() })
    }
}

impl DiskError {
    pub(super) fn is_not_found(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.kind() == io::ErrorKind::NotFound)
    }
}
