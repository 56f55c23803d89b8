//! Appends to a file behind the caller's back, so that hashing and writing overlap.

use std::fs::File;
use std::io::{self, IoSlice, Write};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::{self, JoinHandle};

use bytes::Buf;

use crate::machine::Output;

pub(super) struct Appender {
    file: File,
    len: u64,
    /// Absent until there is enough to write that a thread pays.
    behind: Option<(SyncSender<Output>, JoinHandle<io::Result<()>>)>,
}

impl Appender {
    const INLINE: u64 = 1 << 20;
    /// This much goes through the page cache, so that a modest change is at hand for the next sync.
    const CACHED: u64 = 8 << 20;
    /// Batches that may wait for the thread.
    const QUEUE: usize = 4;
    /// The disk is set to work on each stretch this long, so that little is left for the sync.
    const WRITEBACK: u64 = 4 << 20;

    pub(super) fn new(file: File) -> Self {
        Self { file, len: 0, behind: None }
    }

    /// A failure may surface only in a later call.
    pub(super) fn append(&mut self, bytes: Output) -> io::Result<()> {
        let start = self.len;
        self.len += bytes.remaining() as u64;
        if self.len <= Self::INLINE {
            return write_all(&self.file, bytes);
        }
        let (queue, _) = match &mut self.behind {
            Some(behind) => behind,
            vacant => {
                let (file, (queue, batches)) =
                    (self.file.try_clone()?, mpsc::sync_channel(Self::QUEUE));
                let work = move || write_behind(&file, start, &batches);
                vacant.insert((
                    queue,
                    thread::Builder::new().name("dagsync-write".into()).spawn(work)?,
                ))
            }
        };
        // The thread hangs up only when it has failed.
        queue.send(bytes).or_else(|_| self.flush().map(|_| ()))
    }

    /// Waits until the file holds all that was appended.
    pub(super) fn flush(&mut self) -> io::Result<&File> {
        if let Some((queue, thread)) = self.behind.take() {
            drop(queue);
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        }
        Ok(&self.file)
    }
}

/// Whoever adopts the file next must find nobody still writing to it.
impl Drop for Appender {
    fn drop(&mut self) {
        _ = self.flush();
    }
}

fn write_behind(file: &File, mut len: u64, batches: &Receiver<Output>) -> io::Result<()> {
    let mut started = len - len % Appender::WRITEBACK;
    while len < Appender::CACHED {
        let Ok(batch) = batches.recv() else { return Ok(()) };
        len += batch.remaining() as u64;
        write_all(file, batch)?;
        let whole = len - len % Appender::WRITEBACK;
        if whole > started {
            start_writeback(file, started, whole - started);
            started = whole;
        }
    }
    start_writeback(file, started, 0);
    super::direct::append(file, len, batches)
}

fn write_all(mut file: &File, mut bytes: Output) -> io::Result<()> {
    while bytes.has_remaining() {
        let mut slices = [IoSlice::new(&[]); 64];
        let count = bytes.chunks_vectored(&mut slices);
        match file.write_vectored(&slices[..count]) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(written) => bytes.advance(written),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Linux answers this advice by starting to write dirty pages, which it then keeps in its cache.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub(super) fn start_writeback(file: &File, offset: u64, len: u64) {
    #[cfg(target_os = "linux")]
    let _ = rustix::fs::fadvise(
        file,
        offset,
        std::num::NonZero::new(len),
        rustix::fs::Advice::DontNeed,
    );
}
