//! Why a snapshot or a restore failed, and what it has to say when it did not.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use crate::error::{Malformed, PeerText, StoreError};
use crate::format::Name;

/// Why a snapshot, a restore or a listing failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The store failed, or lacks what was asked for.
    #[error(transparent)]
    Dag(#[from] crate::Error),
    /// A file or directory could not be read.
    #[error("cannot read {}: {}", Shown(.0), .1)]
    Read(PathBuf, io::Error),
    /// A file or directory could not be written.
    #[error("cannot write {}: {}", Shown(.0), .1)]
    Write(PathBuf, io::Error),
    /// UnixFS has no way to hold the name of this file.
    #[error("the name of {} is not UTF-8", Shown(.0))]
    NotUtf8(PathBuf),
    /// No sharded directory can hold both this file and one of its siblings.
    #[error("the name of {} has the same hash as another in its directory", Shown(.0))]
    Collision(PathBuf),
    /// The directory to snapshot is the store or the cache, or lies in one.
    #[error("{} is part of the store", Shown(.0))]
    InsideStore(PathBuf),
    /// The name holds changes that the directory has not seen.
    #[error(
        "\"{0}\" has moved since this directory was last snapshotted to it or restored from it"
    )]
    Moved(Name),
    /// The name holds a tree that the directory is not known to come from.
    #[error("\"{0}\" exists, and this directory was never snapshotted to it or restored from it")]
    Unrelated(Name),
    /// The directory to restore into has something in it.
    #[error("{} is not empty", Shown(.0))]
    NotEmpty(PathBuf),
    /// A node, shown by its CID, is not UnixFS or breaks its rules.
    #[error("{0} is not a valid file or directory: {1}")]
    Invalid(String, Malformed),
    /// A directory has an entry that no filesystem could, such as `..` or `a/b`.
    #[error("the tree has an entry with the unsafe name \"{0}\"")]
    UnsafeName(PeerText),
    /// A directory has two entries of this name.
    #[error("the tree has a directory with two entries named \"{0}\"")]
    Duplicate(PeerText),
    /// The tree would expand to more entries than this.
    #[error("the tree has more than {0} entries")]
    TooManyEntries(u64),
}

impl From<StoreError> for Error {
    fn from(cause: StoreError) -> Self {
        Self::Dag(cause.into())
    }
}

/// Something that the user should know about work that succeeded.
#[derive(Debug)]
#[non_exhaustive]
pub enum Notice {
    /// A socket, pipe or device was left out.
    Special(PathBuf),
    /// This was deleted between being listed and being read, and so was left out.
    Vanished(PathBuf),
    /// This file was written to while it was read, so its copy may mix two versions.
    Changed(PathBuf),
    /// The cache could not be written, so the next snapshot may be slow, or be refused.
    Cache(PathBuf, io::Error),
    /// All was restored into this directory, but its own mode or time could not be set.
    Unfinished(PathBuf, io::Error),
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Special(path) => write!(f, "skipped {}: a socket, pipe or device", Shown(path)),
            Self::Vanished(path) => write!(f, "skipped {}: deleted meanwhile", Shown(path)),
            Self::Changed(path) => write!(f, "{} changed while it was read", Shown(path)),
            Self::Unfinished(path, cause) => {
                write!(f, "cannot set the mode or time of {}: {cause}", Shown(path))
            }
            Self::Cache(path, cause) => write!(f, "cannot write to {}: {cause}", Shown(path)),
        }
    }
}

/// A name from a tree or a filesystem, made safe to print.
pub(super) fn text(name: &[u8]) -> PeerText {
    let mut text = String::new();
    for chunk in name.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    PeerText::new(&text)
}

struct Shown<'a>(&'a Path);

impl fmt::Display for Shown<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", text(self.0.as_os_str().as_encoded_bytes()))
    }
}
