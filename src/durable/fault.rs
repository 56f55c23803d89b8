//! What can go wrong with a durable store, in words that hold no secret.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use crate::error::{Error, Malformed, PeerText, StoreError};
use crate::format::HashFn;

pub(super) type Result<T, E = Fault> = std::result::Result<T, E>;

/// Why a durable store failed. Reach it with [`StoreError::downcast_ref`].
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    /// There is no store at this place.
    #[error("there is no store at {0}")]
    NoStore(String),
    /// A store is not created among other files.
    #[error("{0} holds other files, so a store cannot be created there")]
    NotEmpty(String),
    /// The store has files, but the head of its catalog is gone.
    #[error("the store at {0} has lost its catalog")]
    LostCatalog(String),
    /// A file of the catalog, or an index, is gone.
    #[error("{0} is missing")]
    Missing(String),
    /// A file is not as it was written.
    #[error("{0} is damaged: {1}")]
    Damaged(String, Malformed),
    /// A segment turned out to be gone or cut short, after the session had counted on its blocks.
    #[error("{0} is lost or cut short, so nothing was bound")]
    LostSegment(String),
    /// A later dagsync wrote the store.
    #[error("the store at {0} has format version {1}, and this dagsync reads only 1 and 2")]
    NewerFormat(String, u32),
    /// The store's hash function is not in [`Formats`](crate::Formats).
    #[error("the store at {0} uses the hash function {1}, which is not supported")]
    UnknownHash(String, PeerText),
    /// The store was asked to take blocks of another hash function.
    #[error("the store at {0} uses {1}, not {2}")]
    WrongHash(String, PeerText, HashFn),
    /// This process cannot write to the store.
    #[error("the store at {0} is read-only")]
    ReadOnly(String),
    /// Writing would upgrade a store that an older dagsync is using.
    #[error("an older dagsync has the store at {0} open, so it cannot be upgraded to format 2")]
    OlderInUse(String),
    /// A block does not fit in a segment.
    #[error("a block of {0} bytes is too large to store")]
    TooLarge(usize),
    /// Another session found damage, so what this one checked may no longer hold.
    #[error("damage was found in the store at {0} while this was running")]
    Overtaken(String),
    /// A collection took data that the session had counted on. A directory rules that out.
    #[error("a gc of the store at {0} removed data that this counted on, so nothing was changed")]
    Collected(String),
    /// Other writers won every race for the catalog.
    #[error("other writers keep changing the catalog of {0}")]
    Contended(String),
    /// A commit may or may not have landed.
    #[error("cannot tell whether the last change was saved; check the names and try again: {0}")]
    Unconfirmed(Box<Fault>),
    /// A system call failed.
    #[error("cannot {action} {path:?}: {cause}")]
    Io {
        /// What was being done.
        action: &'static str,
        /// To which file.
        path: PathBuf,
        /// The system's error.
        cause: Arc<io::Error>,
    },
    /// A thread of the store could not start, or died.
    #[error("a thread of the store failed")]
    Thread,
    /// The text is not of the form `s3://BUCKET/PREFIX`.
    #[error("this is not an s3://BUCKET/PREFIX address: {0}")]
    Address(&'static str),
    /// The text is not of the form `http[s]://HOST[:PORT]/PATH`.
    #[error("this is not an http[s]://HOST[:PORT]/PATH address: {0}")]
    Url(&'static str),
    /// A web server does not answer with the bytes of a store's file.
    #[error("{0} is not served as a file of a store: {1}")]
    NotStatic(String, &'static str),
    /// A web server lacks a file that its head names, or has only a part of it.
    #[error(
        "{0} is missing or cut short: an upload may be under way, or a cache may hold an old `head`"
    )]
    Unpublished(String),
    /// An `AWS_*` setting cannot be used.
    #[error("the AWS_* settings are unusable: {0}")]
    Settings(PeerText),
    /// The bucket does not exist.
    #[error("the bucket of {0} does not exist")]
    NoBucket(String),
    /// The server does not accept the credentials, or they do not allow the request.
    #[error("access to {object} was denied ({code}); check the AWS_* credentials and their rights")]
    Denied {
        /// What was asked for.
        object: String,
        /// The server's error code.
        code: PeerText,
    },
    /// An object lies in a storage class that cannot be read.
    #[error("{0} is archived; restore it, and keep lifecycle rules from archiving the store")]
    Archived(String),
    /// A request failed, and so did its retries.
    #[error("the request for {object} failed: {cause}")]
    Request {
        /// What was asked for.
        object: String,
        /// The server's error code, or the fault of the connection.
        cause: PeerText,
    },
    /// The server carries out a put whose condition is false.
    #[error("the server of {0} ignores conditional puts, so writing to it could lose updates")]
    Unconditional(String),
    /// The server refuses a put whose condition is true.
    #[error("the server of {0} refuses a conditional put whose ETag matches, so it cannot commit")]
    RefusesConditions(String),
}

impl Fault {
    pub(super) fn io_kind(&self) -> Option<io::ErrorKind> {
        match self {
            Self::Io { cause, .. } => Some(cause.kind()),
            _ => None,
        }
    }

    pub(super) fn is_full(&self) -> bool {
        matches!(self.io_kind(), Some(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded))
    }

    /// Whether a file is gone or wrong, as opposed to out of reach for now.
    pub(super) fn is_damage(&self) -> bool {
        const EIO: Option<i32> = Some(5);
        match self {
            Self::Io { cause, .. } => cause.raw_os_error() == EIO,
            other => matches!(other, Self::Missing(_) | Self::Damaged(..) | Self::LostCatalog(_)),
        }
    }
}

impl From<Fault> for StoreError {
    fn from(fault: Fault) -> Self {
        if fault.is_full() { Self::full(fault) } else { Self::new(fault) }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::Store(fault.into())
    }
}
