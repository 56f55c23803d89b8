//! Cutting a file into chunks. The sizes here decide CIDs.

use std::fs::File;
use std::io::{self, Read, Seek};

use bytes::Bytes;
use fastcdc::v2020::{FastCDC, Normalization};

use super::content::{is_zeros, next_data};

/// Past the minimum, a cut comes every `MIN_CHUNK` bytes on average, so chunks average twice that.
const MIN_CHUNK: usize = 128 << 10;
const MAX_CHUNK: usize = 512 << 10;
/// Chunks share the buffer of a read, and only what is left at its end is copied to the next.
const READ: u64 = 4 * MAX_CHUNK as u64;

/// Cuts a file where its content says, so that an insertion moves no other cut.
pub(super) struct Chunks {
    pub(super) file: File,
    /// Where the last cut lies.
    offset: u64,
    /// What has been read past it.
    rest: Bytes,
    /// How long the file is expected to be, unless its end has been read.
    expected: Option<u64>,
}

impl Chunks {
    pub(super) fn new(file: File, size: u64) -> Self {
        Self { file, offset: 0, rest: Bytes::new(), expected: Some(size) }
    }

    /// The next chunk, and how many times in a row the file has it. That is more than once only in
    /// a hole, which is cut as written zeros are, but is not read.
    pub(super) fn next(&mut self) -> io::Result<Option<(Bytes, u64)>> {
        if let Some(size) = self.expected.filter(|_| self.rest.len() < MAX_CHUNK) {
            // One spare byte lets the read find the end without growing the buffer.
            let unread = size.saturating_sub(self.offset + self.rest.len() as u64);
            let room = unread.saturating_add(1).min(READ) as usize;
            let mut buffer = Vec::with_capacity(self.rest.len() + room);
            buffer.extend_from_slice(&self.rest);
            let read = (&self.file).take(READ).read_to_end(&mut buffer)? as u64;
            self.expected = (read == READ).then_some(size);
            self.rest = buffer.into();
        }
        let level = Normalization::Level0;
        let cut = FastCDC::with_level(&self.rest, MIN_CHUNK, MIN_CHUNK, MAX_CHUNK, level).next();
        let Some(chunk) = cut.map(|cut| self.rest.split_to(cut.length)) else { return Ok(None) };
        self.offset += chunk.len() as u64;
        let in_hole = self.expected.is_some() && chunk.len() == MAX_CHUNK && is_zeros(&chunk);
        Ok(Some((chunk, 1 + if in_hole { self.skip_hole()? } else { 0 })))
    }

    /// Passes over the whole chunks that are in a hole, and counts them.
    fn skip_hole(&mut self) -> io::Result<u64> {
        let count = (next_data(&self.file, self.offset) - self.offset) / MAX_CHUNK as u64;
        if count > 0 {
            (self.offset, self.rest) = (self.offset + count * MAX_CHUNK as u64, Bytes::new());
        }
        self.file.seek(io::SeekFrom::Start(self.offset + self.rest.len() as u64))?;
        Ok(count)
    }
}
