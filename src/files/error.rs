//! Why a snapshot or a restore failed, and what it has to say when it did not.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use cid::Cid;

use crate::error::{Malformed, StoreError};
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
    /// The writer that was given for a file's content failed.
    #[error("cannot write the output: {0}")]
    Output(io::Error),
    /// A block is damaged or absent.
    #[error("{cause}, which affects {}", Several(paths))]
    BadBlock {
        /// [`Damaged`](crate::Error::Damaged) or [`NotFound`](crate::Error::NotFound).
        cause: Box<crate::Error>,
        /// Those in the tree that reach it, up to 1,000.
        paths: Vec<PathBuf>,
    },
    /// What lies at this path in the tree is no file, but what the text says.
    #[error("{} is {}", Shown(.0), .1)]
    NotAFile(PathBuf, &'static str),
    /// No sharded directory can hold both this file and one of its siblings.
    #[error("the name of {} has the same hash as another in its directory", Shown(.0))]
    Collision(PathBuf),
    /// The directory is a store, or lies in this one or in its cache.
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
    /// The directory, or a mount point in it, had content and is now empty.
    #[error("{} had content that is all gone, as if a disk were not mounted there", Shown(.0))]
    Emptied(PathBuf),
    /// The directory to restore into has something in it, and is not known.
    #[error("{} is not empty, and was never snapshotted to this store or restored from it", Shown(.0))]
    NotEmpty(PathBuf),
    /// There is nothing to compare the directory with.
    #[error("{} was never snapshotted to this store or restored from it", Shown(.0))]
    Unknown(PathBuf),
    /// The directory holds another part of a tree than the one that is asked for.
    #[error("{} holds another part of a tree than this", Shown(.0))]
    OtherPart(PathBuf),
    /// The store no longer has the tree that would tell local edits from the rest.
    #[error("the tree that {} last held is no longer in the store", Shown(.0))]
    Forgotten(PathBuf),
    /// Local changes, or a store, are in the way of an update.
    #[error("{} changed both here and in the tree", Several(paths))]
    Collides {
        /// Where they are.
        paths: Vec<PathBuf>,
        /// The revision that they were made to, if there is one.
        base: Option<Box<Cid>>,
    },
    /// A restore into the directory began and did not finish.
    #[error("a restore into {} has not finished", Shown(.0))]
    HalfRestored(PathBuf),
    /// The machine stopped before these restored files had reached the disk.
    #[error("the machine stopped before a restore of {} had reached the disk", Several(.0))]
    Torn(Vec<PathBuf>),
    /// A node, shown by its CID, is not UnixFS or breaks its rules.
    #[error("{0} is not a valid file or directory: {1}")]
    Invalid(String, Malformed),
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
    /// This could not be read. The tree has what the directory last had there, if anything.
    Unreadable(PathBuf, io::Error),
    /// What an interrupted restore left behind was left out.
    Staging(PathBuf),
    /// Another store was left out.
    Store(PathBuf),
    /// This had been deleted here, and was written again because it has changed in the tree.
    Returned(PathBuf),
    /// The directory was last snapshotted to this other name, which now alone has those edits.
    Switched(Name),
    /// A directory with untracked files was in the way of a forced restore, and got the second name.
    SetAside(PathBuf, PathBuf),
    /// This file was written to while it was read, so its copy may mix two versions.
    Changed(PathBuf),
    /// The cache could not be written, so the next snapshot may be slow, or be refused.
    Cache(PathBuf, io::Error),
    /// All was restored into this directory, but its own mode or time could not be set.
    Unfinished(PathBuf, io::Error),
}

impl Notice {
    pub(super) fn unread(path: PathBuf, cause: io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::NotFound => Self::Vanished(path),
            _ => Self::Unreadable(path, cause),
        }
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Special(path) => write!(f, "skipped {}: a socket, pipe or device", Shown(path)),
            Self::Vanished(path) => write!(f, "skipped {}: deleted meanwhile", Shown(path)),
            Self::Unreadable(path, cause) => write!(f, "cannot read {}: {cause}", Shown(path)),
            Self::Staging(path) => {
                write!(f, "skipped what an interrupted restore left in {}", Shown(path))
            }
            Self::Store(path) => write!(f, "skipped {}: a store", Shown(path)),
            Self::Returned(path) => {
                write!(f, "brought back {}: deleted here, but changed in the tree", Shown(path))
            }
            Self::Switched(name) => {
                write!(f, "the edits that this replaces are stored in \"{name}\"")
            }
            Self::SetAside(path, aside) => {
                write!(f, "moved the untracked files of {} to {}", Shown(path), Shown(aside))
            }
            Self::Changed(path) => write!(f, "{} changed while it was read", Shown(path)),
            Self::Unfinished(path, cause) => {
                write!(f, "cannot set the mode or time of {}: {cause}", Shown(path))
            }
            Self::Cache(path, cause) => write!(f, "cannot write to {}: {cause}", Shown(path)),
        }
    }
}

struct Shown<'a>(&'a Path);

impl fmt::Display for Shown<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", crate::tree::shown(self.0.as_os_str().as_encoded_bytes()))
    }
}

/// Names the first few paths, and counts the rest.
struct Several<'a>(&'a [PathBuf]);

impl fmt::Display for Several<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (first, rest) = self.0.split_at(self.0.len().min(5));
        for (place, path) in first.iter().enumerate() {
            write!(f, "{}{}", if place == 0 { "" } else { ", " }, Shown(path))?;
        }
        match (first.len(), rest.len()) {
            (0, _) => f.write_str("the tree"),
            (_, 0) => Ok(()),
            (_, more) => write!(f, " and {more} more"),
        }
    }
}
