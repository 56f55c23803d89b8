//! Cutting a file into chunks. The sizes here decide CIDs.

use std::io::{self, Read};

use bytes::Bytes;
use fastcdc::v2020::{FastCDC, Normalization};

/// Past the minimum, a cut comes every `MIN_CHUNK` bytes on average, so chunks average twice that.
const MIN_CHUNK: usize = 128 << 10;
const MAX_CHUNK: usize = 512 << 10;

/// Cuts a stream where its content says, so that an insertion moves no other cut.
pub(super) struct Chunks<R> {
    source: R,
    /// What has been read past the last cut.
    rest: Bytes,
    /// How much more the source is expected to hold, unless it has ended.
    expected: Option<u64>,
}

impl<R: Read> Chunks<R> {
    /// Chunks share the buffer of a read, and only what is left at its end is copied to the next.
    const READ: u64 = 4 * MAX_CHUNK as u64;

    /// `size` is how much the source is expected to hold.
    pub(super) fn new(source: R, size: u64) -> Self {
        Self { source, rest: Bytes::new(), expected: Some(size) }
    }

    pub(super) fn source(&self) -> &R {
        &self.source
    }

    pub(super) fn next(&mut self) -> io::Result<Option<Bytes>> {
        if let Some(expected) = self.expected.filter(|_| self.rest.len() < MAX_CHUNK) {
            // One spare byte lets the read find the end without growing the buffer.
            let room = expected.saturating_add(1).min(Self::READ) as usize;
            let mut buffer = Vec::with_capacity(self.rest.len() + room);
            buffer.extend_from_slice(&self.rest);
            let read = (&mut self.source).take(Self::READ).read_to_end(&mut buffer)? as u64;
            self.expected = (read == Self::READ).then(|| expected.saturating_sub(read));
            self.rest = buffer.into();
        }
        let level = Normalization::Level0;
        let cut = FastCDC::with_level(&self.rest, MIN_CHUNK, MIN_CHUNK, MAX_CHUNK, level).next();
        Ok(cut.map(|cut| self.rest.split_to(cut.length)))
    }
}
