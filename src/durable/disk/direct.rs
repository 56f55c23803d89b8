//! Bulk writes that go past the page cache.
//!
//! The bytes must reach the disk before a name moves in any case, and finding and filling cache
//! pages for them can cost more than hashing them does.

use std::fs::File;
use std::io::{self, Write};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use bytes::{Buf, Bytes};
use memmap2::MmapMut;

/// Direct writes start and end on multiples of this, in memory and in the file.
const ALIGN: usize = 4096;
/// The size of a huge page. A buffer in one reaches the disk as one piece of memory rather than 512,
/// which can double the speed of a virtual disk.
const BUFFER: usize = 2 << 20;
/// How long bytes may wait for the buffer to fill. A killed writer loses them.
const PATIENCE: Duration = Duration::from_millis(20);

/// Appends `batches` to `file`, which is `len` bytes long, until their sender hangs up.
pub(super) fn append(file: &File, len: u64, batches: &Receiver<Vec<Bytes>>) -> io::Result<()> {
    let mut memory = MmapMut::map_anon(2 * BUFFER)?;
    #[cfg(target_os = "linux")]
    let _ = memory.advise(memmap2::Advice::HugePage);
    let skip = memory.as_ptr().align_offset(BUFFER);
    // A byte's place in the buffer has the same alignment as its place in the file.
    let start = (len % ALIGN as u64) as usize;
    let mut buffer = Buffer { file, bytes: &mut memory[skip..][..BUFFER], start, end: start };
    loop {
        match batches.recv_timeout(PATIENCE) {
            Ok(batch) => buffer.push(batch)?,
            Err(RecvTimeoutError::Disconnected) => return buffer.write(),
            Err(RecvTimeoutError::Timeout) => {
                buffer.write()?;
                batches.recv().map_or(Ok(()), |batch| buffer.push(batch))?;
            }
        }
    }
}

struct Buffer<'a> {
    file: &'a File,
    bytes: &'a mut [u8],
    start: usize,
    end: usize,
}

impl Buffer<'_> {
    fn push(&mut self, batch: Vec<Bytes>) -> io::Result<()> {
        for mut piece in batch {
            while piece.has_remaining() {
                let count = piece.remaining().min(BUFFER - self.end);
                piece.copy_to_slice(&mut self.bytes[self.end..][..count]);
                self.end += count;
                if self.end == BUFFER {
                    self.write()?;
                }
            }
        }
        Ok(())
    }

    /// Writes the whole pages directly, and the ragged ends through the cache.
    fn write(&mut self) -> io::Result<()> {
        let first = self.start.next_multiple_of(ALIGN).min(self.end);
        let last = (self.end - self.end % ALIGN).max(first);
        self.file.write_all(&self.bytes[self.start..first])?;
        let direct = write_direct(self.file, &self.bytes[first..last])?;
        self.file.write_all(&self.bytes[first + direct..self.end])?;
        self.end %= ALIGN;
        self.start = self.end;
        Ok(())
    }
}

/// Returns how much it wrote, which is nothing on a filesystem that has no direct writes.
#[cfg(target_os = "linux")]
fn write_direct(mut file: &File, pages: &[u8]) -> io::Result<usize> {
    use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
    let flags = fcntl_getfl(file)?;
    let written = fcntl_setfl(file, flags | OFlags::DIRECT)
        .map_err(io::Error::from)
        .and_then(|()| file.write(pages));
    fcntl_setfl(file, flags)?;
    written.or_else(|error| match error.kind() {
        io::ErrorKind::InvalidInput | io::ErrorKind::Interrupted => Ok(0),
        _ => Err(error),
    })
}

#[cfg(not(target_os = "linux"))]
fn write_direct(_: &File, _: &[u8]) -> io::Result<usize> {
    Ok(0)
}
