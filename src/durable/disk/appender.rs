//! Appends to a file behind the caller's back, so that hashing and writing overlap.

use std::fs::File;
use std::io::{self, IoSlice, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::{self, JoinHandle};

use bytes::Bytes;

use super::paths::At;
use crate::durable::backend::{Pending, Sink};
use crate::durable::fault::Result;

/// A thread that writes, and its queue.
type Behind = (SyncSender<Vec<Bytes>>, JoinHandle<io::Result<()>>);

pub(super) struct Appender {
    file: Arc<File>,
    path: PathBuf,
    len: u64,
    /// Whether it is a segment. Other files are about to be read, and so stay in the page cache.
    is_bulk: bool,
    /// Absent until there is enough to write that a thread pays.
    behind: Option<Behind>,
}

impl Appender {
    const INLINE: u64 = 1 << 20;
    /// This much goes through the page cache, so that a modest change is at hand for the next sync.
    const CACHED: u64 = 8 << 20;
    /// Batches that may wait for the thread.
    const QUEUE: usize = 4;
    /// The disk is set to work on each stretch this long, so that little is left for the sync.
    const WRITEBACK: u64 = 4 << 20;

    pub(super) fn new(file: File, path: PathBuf, is_bulk: bool) -> Self {
        Self { file: Arc::new(file), path, len: 0, is_bulk, behind: None }
    }

    fn append(&mut self, batch: Vec<Bytes>) -> io::Result<()> {
        let start = self.len;
        self.len += len_of(&batch);
        if self.len <= Self::INLINE || !self.is_bulk {
            return write_all(&self.file, &batch);
        }
        let (queue, _) = match &mut self.behind {
            Some(behind) => behind,
            vacant => {
                let (file, (queue, batches)) = (self.file.clone(), mpsc::sync_channel(Self::QUEUE));
                let work = move || write_behind(&file, start, &batches);
                vacant.insert((
                    queue,
                    thread::Builder::new().name("dagsync-write".into()).spawn(work)?,
                ))
            }
        };
        // The thread hangs up only when it has failed.
        queue.send(batch).or_else(|_| self.join())
    }

    fn join(&mut self) -> io::Result<()> {
        let Some((queue, thread)) = self.behind.take() else { return Ok(()) };
        drop(queue);
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl Sink for Appender {
    fn write(&mut self, pieces: Vec<Bytes>) -> Result<()> {
        self.append(pieces).at("write", &self.path)
    }

    fn flush(&mut self) -> Result<()> {
        self.join().at("write", &self.path)
    }

    fn finish(mut self: Box<Self>) -> Pending<()> {
        let flushed = self.flush();
        drop_cached(&self.file, 0, 0);
        Pending::new(move || flushed.and_then(|()| self.file.sync_data().at("sync", &self.path)))
    }
}

/// Whoever adopts the file next must find nobody still writing to it.
impl Drop for Appender {
    fn drop(&mut self) {
        _ = self.join();
    }
}

fn len_of(batch: &[Bytes]) -> u64 {
    batch.iter().map(|piece| piece.len() as u64).sum()
}

fn write_behind(file: &File, mut len: u64, batches: &Receiver<Vec<Bytes>>) -> io::Result<()> {
    let mut started = len - len % Appender::WRITEBACK;
    while len < Appender::CACHED {
        let Ok(batch) = batches.recv() else { return Ok(()) };
        len += len_of(&batch);
        write_all(file, &batch)?;
        let whole = len - len % Appender::WRITEBACK;
        if whole > started {
            drop_cached(file, started, whole - started);
            started = whole;
        }
    }
    drop_cached(file, started, 0);
    super::direct::append(file, len, batches)
}

fn write_all(mut file: &File, batch: &[Bytes]) -> io::Result<()> {
    let mut slices: Vec<_> =
        batch.iter().filter(|piece| !piece.is_empty()).map(|it| IoSlice::new(it)).collect();
    let mut rest = &mut slices[..];
    while !rest.is_empty() {
        match file.write_vectored(rest) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(written) => IoSlice::advance_slices(&mut rest, written),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Linux answers this advice by dropping the clean pages, and by starting to write the dirty ones,
/// which it then keeps in its cache.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub(super) fn drop_cached(file: &File, offset: u64, len: u64) {
    #[cfg(target_os = "linux")]
    let _ = rustix::fs::fadvise(
        file,
        offset,
        std::num::NonZero::new(len),
        rustix::fs::Advice::DontNeed,
    );
}
