//! Why a session or job failed, and the code that tells the peer.

use alloc::{boxed::Box, string::String, sync::Arc, vec::Vec};
use core::fmt::{self, Write};

use cid::Cid;

use crate::terms::{Capability, Code, Name, Path, Stage};
pub use crate::terms::{Escaped, PeerText};

/// Why a session or job failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Input did not parse or did not match its hash.
    #[error(transparent)]
    Corrupt(#[from] Corrupt),
    /// The peer sent a well-formed message that it had no right to send.
    #[error("the peer broke the protocol: {0}")]
    Protocol(#[from] Violation),
    /// The work needs something that this side or the peer does not implement.
    #[error(transparent)]
    Unsupported(#[from] Unsupported),
    /// Something asked for is absent, or is not exposed.
    #[error(transparent)]
    NotFound(#[from] NotFound),
    /// Blocks that the roots reach are absent, so the roots were not bound.
    #[error("the DAG is incomplete: {}", Sample(missing))]
    Incomplete {
        /// The absent refs, sorted by their bytes.
        missing: Vec<Cid>,
    },
    /// This side's policy or options refuse the operation.
    #[error(transparent)]
    Denied(#[from] Denied),
    /// Input went past a limit.
    #[error("{limit} exceeds the limit of {max}")]
    Limit {
        /// What was counted.
        limit: Limit,
        /// The most that is allowed.
        max: u64,
    },
    /// A CAR file is at fault.
    #[error("at byte {offset} of the CAR file: {cause}")]
    Car {
        /// Where the header or section at fault starts.
        offset: u64,
        /// What is wrong with it.
        cause: Box<Error>,
    },
    /// The local store failed.
    #[error("{0}")]
    Store(#[from] StoreError),
    /// A block in the local store no longer matches its hash.
    #[error("the stored block {0} is damaged")]
    Damaged(Cid),
    /// A commit would build on a history that has lost a block. Mend it with a repairing pull, or
    /// start a new one: commit to another name, or remove this one first.
    #[error("no revision can follow \"{name}\" until its history is mended: {cause}")]
    DamagedHistory {
        /// The name, which has not moved.
        name: Name,
        /// What is missing or damaged.
        cause: Box<Error>,
    },
    /// The peer ended the session with an `error` message.
    #[error("the peer reported {code}: {message}")]
    Peer {
        /// The peer's code.
        code: Code,
        /// The peer's text, capped and escaped.
        message: PeerText,
    },
    /// The stream ended or failed early. Running the session again resumes it.
    #[error("the stream was cut while {stage}{}", Because(cause))]
    Cut {
        /// Where the session stood.
        stage: Stage,
        /// The transport's error, if there was one.
        cause: Option<Cause>,
    },
    /// The host stopped the machine.
    #[error("the operation was cancelled")]
    Cancelled,
}

impl Error {
    /// The code that this side sends for the error, or `None` if it sends nothing.
    pub fn code(&self) -> Option<Code> {
        Some(match self {
            Self::Corrupt(_) => Code::Corrupt,
            Self::Protocol(_) => Code::Protocol,
            Self::Unsupported(_) => Code::Unsupported,
            Self::NotFound(_) => Code::NotFound,
            Self::Incomplete { .. } | Self::DamagedHistory { .. } => Code::Incomplete,
            Self::Denied(_) => Code::Denied,
            Self::Limit { .. } => Code::Limit,
            Self::Car { cause, .. } => return cause.code(),
            Self::Store(_) | Self::Damaged(_) | Self::Cancelled => Code::Internal,
            Self::Peer { .. } | Self::Cut { .. } => return None,
        })
    }

    /// Whether the same session may succeed if it is run again as it is.
    pub fn is_retryable(&self) -> bool {
        matches!(self, Self::Cut { .. })
    }

    pub(crate) fn limit(limit: Limit, max: usize) -> Self {
        Self::Limit { limit, max: max as u64 }
    }
}

impl From<Malformed> for Error {
    fn from(cause: Malformed) -> Self {
        Corrupt::Bytes(cause).into()
    }
}

/// Why some bytes do not parse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub &'static str);

/// The cause of [`Error::Corrupt`].
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Corrupt {
    /// A frame, message or section does not parse.
    #[error("malformed input: {0}")]
    Bytes(Malformed),
    /// The peer's first bytes, shown here, are not a dagsync `hello`.
    #[error("the peer does not speak dagsync: it began with \"{0}\"")]
    Greeting(PeerText),
    /// A message has a type that does not exist.
    #[error("unknown message type \"{0}\"")]
    MessageType(PeerText),
    /// A message lacks a field, or has it out of order.
    #[error("a message lacks the field \"{0}\", or has an unknown field in its place")]
    MissingField(&'static str),
    /// A CID in a message or pack is not a ref of the store's hash function.
    #[error("a CID does not use the store's hash function, {0}")]
    ForeignRef(&'static str),
    /// A block's bytes do not hash to its CID.
    #[error("the block {0} does not match its hash")]
    HashMismatch(Cid),
    /// A block matches its hash but does not parse under its codec.
    #[error("the block {0} is malformed: {1}")]
    Block(Box<Cid>, Malformed),
    /// A proof does not lead from its root to the ref that the source named.
    #[error("the proof for the path {0} is false")]
    Proof(Path),
    /// The name of an entry in a directory is empty, `.` or `..`, or holds `/` or a zero byte.
    #[error("the tree has an entry with the unsafe name \"{0}\"")]
    UnsafeName(PeerText),
    /// A directory has two entries of this name.
    #[error("the tree has two entries named \"{0}\" in one directory")]
    RepeatedName(PeerText),
}

/// The cause of [`Error::Protocol`].
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Violation {
    /// A message came out of turn.
    #[error("it sent `{got}` in place of `{expected}`")]
    OutOfTurn {
        /// The type that was due.
        expected: &'static str,
        /// The type that came.
        got: &'static str,
    },
    /// A message uses a capability that is not in effect.
    #[error("it used `{0}`, which was not negotiated")]
    Capability(Capability),
    /// A message contradicts an earlier one, or the sender's role.
    #[error("{0}")]
    Contradiction(&'static str),
    /// `missing` asks for a block that a pack has carried.
    #[error("it asked again for {0}")]
    AlreadySent(Cid),
}

/// The cause of [`Error::Unsupported`].
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Unsupported {
    /// The peer speaks another version of the protocol.
    #[error("protocol version {0} is not supported")]
    Version(u64),
    /// The two stores use different hash functions.
    #[error("the stores use different hash functions, {ours} and {theirs}")]
    Hash {
        /// The local store's function.
        ours: &'static str,
        /// The peer's.
        theirs: PeerText,
    },
    /// A hash function is not in [`Formats`](crate::Formats).
    #[error("the hash function {0} is not supported")]
    UnknownHash(PeerText),
    /// A link or section uses a hash function other than the store's.
    #[error("{cid} uses {theirs}, but the store uses {ours}")]
    ForeignHash {
        /// The CID, as text.
        cid: String,
        /// The local store's function.
        ours: &'static str,
        /// The CID's.
        theirs: String,
    },
    /// A node's codec is not in [`Formats`](crate::Formats), so its closure cannot be checked.
    #[error("the codec {0:#x} is not supported")]
    Codec(u64),
    /// The request needs a capability that is not in effect.
    #[error("the request needs the capability `{0}` on both sides")]
    Capability(Capability),
    /// A merge would put this name in a sharded directory that has another of the same hash.
    #[error("the name \"{0}\" has the same hash as another in its directory")]
    NameHash(PeerText),
    /// A dry run fetches no block, so it cannot tell what would be made of this name's target.
    #[error("a dry run cannot tell where \"{0}\" would move")]
    DryRun(Name),
    /// The store does not record holes.
    #[error("the store cannot record holes, so a name in it must have its whole closure")]
    Holes,
    /// The peer wants this name, and does not know what to make of its holes.
    #[error("\"{0}\" is thin or partial, which needs the capability `holes` on both sides")]
    Holed(Name),
    /// A CAR file has a version other than 1 or 2.
    #[error("CAR version {0} is not supported")]
    CarVersion(u64),
}

/// The cause of [`Error::NotFound`].
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum NotFound {
    /// No such block.
    #[error("{0} was not found")]
    Ref(Cid),
    /// The tree of this revision was given up, or never fetched.
    #[error("the revision {0} is thin: its tree was given up, or never fetched")]
    Thin(Cid),
    /// No such name.
    #[error("the name \"{0}\" was not found")]
    Name(Name),
    /// `TARGET~N` lies before the first revision.
    #[error("there is no revision {steps} back, in a history of {revisions}")]
    Ancestor {
        /// N.
        steps: u64,
        /// The revisions on the `prev` chain, of which a bare tree has none.
        revisions: u64,
    },
    /// The path does not end on a link to a stored block.
    #[error("the path {0} was not found")]
    Path(Path),
}

/// The cause of [`Error::Denied`].
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Denied {
    /// The server is read-only.
    #[error("this server does not accept pushes")]
    Push,
    /// The server lets nobody in without a token.
    #[error("this server needs a token")]
    NoToken,
    /// The server does not list the client's token.
    #[error("this server does not know the token")]
    Token,
    /// The client presented a token to a server that lists none.
    #[error("this server takes no tokens")]
    NeedlessToken,
    /// The server does not admit the pages of this origin.
    #[error("pages from \"{0}\" are not admitted")]
    Origin(PeerText),
    /// A mirror's wildcard, shown here, matches nothing at the source.
    #[error("\"{0}\" matches nothing at the source, so a mirror would delete all that it matches")]
    EmptyMirror(String),
    /// The two patterns, shown here, do not give each remote name a local one.
    #[error(
        "\"{0}\" cannot be fetched as \"{1}\": both or neither must end in *, and each name must fit in 255 bytes"
    )]
    Renaming(String, String),
    /// An export would lack some of what this name reaches.
    #[error("\"{0}\" is thin or partial")]
    Holed(String),
    /// The options ask for two things under one name.
    #[error("the name \"{0}\" is asked for twice")]
    Ambiguous(Name),
}

/// What [`Error::Limit`] counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Limit {
    /// Bytes in a message, chunk or section.
    #[error("the size of a message or block")]
    Frame,
    /// Entries in one list of a message.
    #[error("the length of a list in a message")]
    Items,
    /// Paths in one `want`.
    #[error("the number of paths")]
    Paths,
    /// Bytes of content in an identity link.
    #[error("the size of an inline block")]
    Inline,
    /// Bytes of sections in a batch, or of its bases, or of its chunk.
    #[error("the size of a batch")]
    Batch,
    /// Bases of one batch.
    #[error("the number of bases")]
    Bases,
    /// The window that a zstd frame asks for.
    #[error("the window of a zstd frame")]
    Window,
    /// Rounds of `have` and `ack`.
    #[error("the number of negotiation rounds")]
    Rounds,
    /// Bytes of blocks received in one session.
    #[error("the size of the transfer")]
    Transfer,
    /// Distinct blocks met in one session.
    #[error("the number of blocks")]
    Blocks,
    /// Entries of directories that differ, each as often as a path leads to it.
    #[error("the number of entries that differ")]
    Entries,
    /// Common ancestors of two revisions, of which none descends from another.
    #[error("the number of merge bases")]
    MergeBases,
    /// Sessions on one server.
    #[error("the number of connections")]
    Connections,
    /// Clients that wait for one store's names to move.
    #[error("the number of watchers")]
    Watchers,
    /// Bytes buffered by all the sessions of a server.
    #[error("the server's buffered data")]
    Buffer,
}

/// An error from the host's side, such as an I/O error.
pub type Cause = Arc<dyn core::error::Error + Send + Sync>;

/// A store's failure. Its text stays local: the peer learns only whether the store is full.
#[derive(Clone, Debug)]
pub struct StoreError {
    cause: Cause,
    full: bool,
}

impl StoreError {
    /// Wraps any error, or a message.
    ///
    /// It counts as [`full`](Self::full) if the error or one of its sources is an I/O error of the
    /// kind `StorageFull` or `QuotaExceeded`.
    pub fn new(cause: impl Into<Box<dyn core::error::Error + Send + Sync>>) -> Self {
        let cause: Cause = cause.into().into();
        let first: &dyn core::error::Error = &*cause;
        let full = core::iter::successors(Some(first), |cause| cause.source()).any(means_full);
        Self { cause, full }
    }

    /// Wraps an error that means that the store has no room left.
    pub fn full(cause: impl Into<Box<dyn core::error::Error + Send + Sync>>) -> Self {
        Self { full: true, ..Self::new(cause) }
    }

    /// Whether the store has no room left.
    pub fn is_full(&self) -> bool {
        self.full
    }

    /// The wrapped error, if it is an `E`.
    pub fn downcast_ref<E: core::error::Error + 'static>(&self) -> Option<&E> {
        self.cause.downcast_ref()
    }
}

fn means_full(cause: &(dyn core::error::Error + 'static)) -> bool {
    #[cfg(feature = "std")]
    if let Some(cause) = cause.downcast_ref::<std::io::Error>() {
        use std::io::ErrorKind::{QuotaExceeded, StorageFull};
        return matches!(cause.kind(), StorageFull | QuotaExceeded);
    }
    cause.downcast_ref().is_some_and(StoreError::is_full)
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cause.fmt(f)
    }
}

impl core::error::Error for StoreError {
    fn source(&self) -> Option<&(dyn core::error::Error + 'static)> {
        self.cause.source()
    }
}

impl From<Box<dyn core::error::Error + Send + Sync>> for StoreError {
    fn from(cause: Box<dyn core::error::Error + Send + Sync>) -> Self {
        Self::new(cause)
    }
}

#[cfg(feature = "std")]
impl From<std::io::Error> for StoreError {
    fn from(cause: std::io::Error) -> Self {
        Self::new(cause)
    }
}

/// Counts absent refs and names the first few.
struct Sample<'a>(&'a [Cid]);

impl fmt::Display for Sample<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 3;
        match self.0.len() {
            1 => f.write_str("1 block is missing (")?,
            n => write!(f, "{n} blocks are missing (")?,
        }
        for (i, cid) in self.0.iter().take(SHOWN).enumerate() {
            write!(f, "{}{cid}", if i == 0 { "" } else { ", " })?;
        }
        if self.0.len() > SHOWN {
            f.write_str(", …")?;
        }
        f.write_char(')')
    }
}

struct Because<'a>(&'a Option<Cause>);

impl fmt::Display for Because<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.as_ref().map_or(Ok(()), |cause| write!(f, ": {cause}"))
    }
}
