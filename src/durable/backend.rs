//! What a store asks of the place where its files lie. All policy is above this.

use std::any::Any;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::Receiver;

use bytes::Bytes;

use super::fault::{Fault, Result};
use crate::error::Malformed;

/// A directory, a bucket or a web server. It shows as the store's address.
///
/// The methods with defaults are for a place that has locks.
pub(super) trait Backend: fmt::Display + Send + Sync {
    fn reach(&self) -> Distance;

    /// The address of a file, given its path in the store.
    fn describe(&self, path: &str) -> String {
        format!("{self}/{path}")
    }

    /// Fails if writing is bound to, so that a sink learns it before the transfer.
    fn check_writable(&self) -> Result<()>;

    /// The newest head, or `None` if there is none.
    fn read_head(&self) -> Result<Option<Version>>;

    /// One copy of the head, whatever state it is in.
    fn read_copy(&self, copy: HeadCopy) -> Result<Option<Bytes>>;

    /// Durably replaces the head if it is still `over`. A refusal is `None`, and may follow an
    /// earlier try of the same write that landed.
    fn swap_head(&self, over: Option<&Version>, head: Bytes) -> Result<Option<Version>>;

    /// Brings the spare up to `head`, unless the swap has, or the spare `is_later`.
    fn follow_head(&self, _head: &Bytes, _is_later: &dyn Fn(&[u8]) -> bool) -> Result<()> {
        Ok(())
    }

    /// An absent file is [`Fault::Missing`], here or when it is read.
    fn open(&self, file: File) -> Result<Arc<dyn OpenFile>>;

    fn create(&self, file: File) -> Result<Box<dyn Sink>>;

    /// Makes the names of the finished files durable.
    fn sync(&self) -> Result<()> {
        Ok(())
    }

    /// The files that are written once. Whatever else lies there is left out.
    fn list(&self) -> Result<Vec<Listed>>;

    fn delete(&self, files: &[File]) -> Result<()>;

    /// The free bytes.
    fn room(&self) -> u64 {
        u64::MAX
    }

    /// Keeps other commits away, so that a swap cannot lose.
    fn take_turn(&self) -> Result<Option<Guard>> {
        Ok(None)
    }

    /// Says that the files of `id` are being written. With a `note`, they are worth adopting.
    fn claim(&self, _id: FileId, _note: Option<&str>) -> Result<Option<Box<dyn Tenure>>> {
        Ok(None)
    }

    /// The ids under a claim, whether or not its writer is alive.
    fn claimed(&self) -> Result<Vec<FileId>> {
        Ok(Vec::new())
    }

    /// Takes over the claim on `id`, with its note, if its writer is gone.
    fn take_over(&self, _id: FileId) -> Result<Option<Abandoned>> {
        Ok(None)
    }

    /// Keeps the files that later epochs condemn. `None` if this place cannot.
    fn pin(&self, _epoch: u64) -> Result<Option<Guard>> {
        Ok(None)
    }

    /// Lets sessions pin `epoch` apart from earlier ones.
    fn prepare_pin(&self, _epoch: u64) {}

    /// The earliest epoch that is pinned, or `current` if none before it is.
    fn oldest_pin(&self, current: u64) -> Result<u64> {
        Ok(current)
    }
}

/// How far away the files are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Distance {
    /// A read costs microseconds.
    Local,
    /// A read costs a round trip.
    Remote,
    /// Besides, a stranger may have forged them, and a cache may give an old head.
    Public,
}

impl dyn Backend {
    pub(super) fn is_local(&self) -> bool {
        self.reach() == Distance::Local
    }

    /// Fails if `file`, which the newest head names, may be absent without being lost.
    pub(super) fn confirm_loss(&self, file: &str) -> Result<()> {
        if self.reach() == Distance::Public { Err(Fault::Unpublished(file.into())) } else { Ok(()) }
    }

    pub(super) fn damaged(&self, file: File, how: &'static str) -> Fault {
        Fault::Damaged(self.describe(&file.path()), Malformed(how))
    }

    /// The bytes that could have been read in the time that one more read costs.
    pub(super) fn read_cost(&self) -> u64 {
        if self.is_local() { 16 << 10 } else { 256 << 10 }
    }
}

/// A lock, which lasts until it is dropped.
pub(super) type Guard = Box<dyn Any + Send + Sync>;

/// The claim of a writer that is gone, with its note.
pub(super) type Abandoned = (Box<dyn Tenure>, Option<String>);

/// Dropping it leaves the files to whoever takes it over.
pub(super) trait Tenure: Send + Sync {
    /// Makes an abandoned file durable, so that reads give what the medium holds. Returns its length.
    fn make_durable(&self, file: File) -> Result<u64>;

    /// Cuts an unfinished tail off an abandoned file, if it can.
    fn shorten(&self, file: File, len: u64);

    fn release(self: Box<Self>);
}

/// A file that is open for reading.
pub(super) trait OpenFile: Send + Sync {
    /// The bytes in `range`, or as many of them as the file has.
    fn read(&self, range: Range<u64>) -> Pending<Piece>;

    /// The whole file, if it can be had without taking memory.
    fn map(&self) -> Option<Bytes> {
        None
    }
}

/// A new file. A failure may surface only in a later call.
pub(super) trait Sink: Send {
    fn write(&mut self, pieces: Vec<Bytes>) -> Result<()>;

    /// Waits for the writes. In a local store they can then be read.
    fn flush(&mut self) -> Result<()>;

    /// Starts to make the content durable.
    fn finish(self: Box<Self>) -> Pending<()>;
}

/// A file that is written, and waits to be made durable with the others of its id.
pub(super) type Written = (Kind, Box<dyn Sink>);

/// The answer to something that has been started.
#[must_use]
pub(super) struct Pending<T>(Box<dyn FnOnce() -> Result<T> + Send>);

impl<T: Send + 'static> Pending<T> {
    pub(super) fn new(wait: impl FnOnce() -> Result<T> + Send + 'static) -> Self {
        Self(Box::new(wait))
    }

    pub(super) fn ready(answer: Result<T>) -> Self {
        Self::new(|| answer)
    }

    pub(super) fn wait(self) -> Result<T> {
        (self.0)()
    }
}

impl<T: Send + 'static> From<Receiver<Result<T>>> for Pending<T> {
    fn from(answer: Receiver<Result<T>>) -> Self {
        Self::new(move || answer.recv().unwrap_or(Err(Fault::Thread)))
    }
}

/// The answers to `requests` in order, which it starts only as room in flight allows.
pub(super) fn in_flight<T: Send + 'static>(
    requests: impl IntoIterator<Item = Pending<T>>,
) -> impl Iterator<Item = Result<T>> {
    const ROOM: usize = 32;
    let (mut requests, mut flights) = (requests.into_iter(), std::collections::VecDeque::new());
    std::iter::from_fn(move || {
        flights.extend(requests.by_ref().take(ROOM - flights.len()));
        flights.pop_front().map(Pending::wait)
    })
}

/// Some bytes of a file.
#[derive(Clone)]
pub(super) struct Piece {
    pub(super) bytes: Bytes,
    pub(super) file_len: u64,
}

/// A head as it was read, with what a server calls that version.
#[derive(Clone, Debug, Default)]
pub(super) struct Version {
    pub(super) bytes: Bytes,
    pub(super) tags: [Option<String>; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum HeadCopy {
    Main,
    Spare,
}

impl HeadCopy {
    pub(super) fn path(self) -> &'static str {
        match self {
            Self::Main => "head",
            Self::Spare => "spare",
        }
    }
}

/// A file, as a listing shows it.
#[derive(Clone, Copy)]
pub(super) struct Listed {
    pub(super) file: File,
    pub(super) len: u64,
    /// When it was written, in Unix seconds.
    pub(super) time: u64,
}

/// A file that is written once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct File {
    pub(super) id: FileId,
    pub(super) kind: Kind,
}

/// The catalog stores a kind as its place in this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Kind {
    Plain,
    Compressed,
    Index,
    Table,
    /// The second copy of a table.
    Twin,
    Receipt,
    /// The names and the log of a bucket in format 1.
    OldNames,
    OldLog,
}

impl Kind {
    pub(super) const ALL: [(Self, &str); 8] = [
        (Self::Plain, "car"),
        (Self::Compressed, "car.zst"),
        (Self::Index, "idx"),
        (Self::Table, "table"),
        (Self::Twin, "twin"),
        (Self::Receipt, "receipt"),
        (Self::OldNames, "names"),
        (Self::OldLog, "log"),
    ];

    pub(super) fn is_segment(self) -> bool {
        matches!(self, Self::Plain | Self::Compressed)
    }
}

impl File {
    pub(super) const FOLDER: &str = "data";

    pub(super) fn path(self) -> String {
        format!("{}/{}.{}", Self::FOLDER, self.id, Kind::ALL[self.kind as usize].1)
    }

    pub(super) fn named(name: &str) -> Option<Self> {
        let (id, ending) = name.split_once('.')?;
        Some(FileId::parse(id)?.file(Kind::ALL.iter().find(|kind| kind.1 == ending)?.0))
    }
}

/// Names the files that are written together, such as a segment and its index.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct FileId(pub(super) u64);

impl FileId {
    /// Writers pick ids without asking each other.
    pub(super) fn random() -> Self {
        use std::hash::{BuildHasher, RandomState};
        Self(RandomState::new().hash_one((std::process::id(), std::time::SystemTime::now())))
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        let is_hex = text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        u64::from_str_radix(text, 16).ok().filter(|_| is_hex && text.len() == 16).map(Self)
    }

    pub(super) fn file(self, kind: Kind) -> File {
        File { id: self, kind }
    }
}

impl fmt::Display for FileId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}
