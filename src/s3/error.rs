//! What can go wrong with a bucket, in words that hold no secret.

use crate::error::{Malformed, PeerText, StoreError};
use crate::format::HashFn;

pub(super) type Result<T, E = S3Error> = std::result::Result<T, E>;

/// The failure of an [`S3Store`](super::S3Store). Reach it with [`StoreError::downcast_ref`].
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum S3Error {
    /// The text is not of the form `s3://BUCKET/PREFIX`.
    #[error("this is not an s3://BUCKET/PREFIX address: {0}")]
    Address(&'static str),
    /// An `AWS_*` setting cannot be used.
    #[error("the AWS_* settings are unusable: {0}")]
    Settings(PeerText),
    /// The bucket does not exist.
    #[error("the bucket of {0} does not exist")]
    NoBucket(String),
    /// The bucket has no store under the prefix.
    #[error("there is no store at {0}")]
    NoStore(String),
    /// The server does not accept the credentials, or they do not allow the request.
    #[error("access to {object} was denied ({code}); check the AWS_* credentials and their rights")]
    Denied {
        /// What was asked for.
        object: String,
        /// The server's error code.
        code: PeerText,
    },
    /// A request failed, and so did its retries.
    #[error("the request for {object} failed: {cause}")]
    Request {
        /// What was asked for.
        object: String,
        /// The server's error code, or the fault of the connection.
        cause: PeerText,
    },
    /// An object of the store is gone.
    #[error("{0} is missing")]
    Missing(String),
    /// An object of the store is not as it was written.
    #[error("{0} is damaged: {1}")]
    Damaged(String, Malformed),
    /// The store was written by a build that knows a format or hash function that this one lacks.
    #[error("{0} needs a build of dagsync that knows {1}")]
    Unsupported(String, PeerText),
    /// The data uses another hash function than the store.
    #[error("the store uses {0}, not {1}")]
    WrongHash(PeerText, HashFn),
    /// The server carries out a put whose condition is false.
    #[error("the server of {0} ignores conditional puts, so writing to it could lose updates")]
    Unconditional(String),
    /// Other writers won every race for the catalog.
    #[error("other writers keep changing the catalog of {0}; try again")]
    Contended(String),
    /// Another session found damage, so what this one checked may no longer hold.
    #[error("damage was found in the store while this was running; run it again")]
    Overtaken,
    /// A commit may or may not have landed.
    #[error("cannot tell whether the last change was saved; check the names and try again: {0}")]
    Unconfirmed(Box<S3Error>),
    /// A collection is running, or its process died less than two minutes ago.
    #[error("a gc is running on this store; try again when it has finished")]
    Collecting,
    /// A collection overlapped the session.
    #[error("a gc ran on this store in the meantime, so nothing was changed; try again")]
    Collected,
    /// The collection lost its claim on the store.
    #[error("another gc or a writer took over the store, so this gc deleted nothing; try again")]
    Superseded,
    /// A thread of the store could not start, or died.
    #[error("a thread of the S3 client failed")]
    Thread,
}

impl S3Error {
    /// Keeps only the code of a server's answer. The rest may echo the request with its token.
    pub(super) fn of(object: String, error: &object_store::Error) -> Self {
        use object_store::Error::{NotFound, PermissionDenied, Unauthenticated};

        let mut root: &dyn std::error::Error = error;
        while let Some(source) = root.source() {
            root = source;
        }
        let text = root.to_string();
        let between = |open, close| Some(text.split_once(open)?.1.split_once(close)?.0);
        let code = between("<Code>", "</Code>").or_else(|| between("status code: ", ":"));
        let cause = PeerText::new(code.unwrap_or(&text));
        match error {
            _ if code == Some("NoSuchBucket") => Self::NoBucket(object),
            NotFound { .. } => Self::Missing(object),
            PermissionDenied { .. } | Unauthenticated { .. } => {
                Self::Denied { object, code: cause }
            }
            _ => Self::Request { object, cause },
        }
    }
}

impl From<S3Error> for StoreError {
    fn from(error: S3Error) -> Self {
        Self::new(error)
    }
}

impl From<S3Error> for crate::Error {
    fn from(error: S3Error) -> Self {
        StoreError::from(error).into()
    }
}
