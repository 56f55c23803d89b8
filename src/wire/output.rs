//! Bytes on their way out.

use alloc::collections::VecDeque;

use bytes::{Buf, Bytes, BytesMut};

/// The bytes that a machine has to write, as a [`Buf`].
///
/// Large blocks stay the very buffers that the store gave. Small ones are packed together.
#[derive(Debug, Default)]
pub struct Output {
    pieces: VecDeque<Bytes>,
    pieces_len: usize,
    /// Comes after all the pieces.
    tail: BytesMut,
}

impl Output {
    /// Below this, a copy costs less than another entry in a vectored write.
    const COPY_BELOW: usize = 16 << 10;
    const TAIL: usize = 128 << 10;

    /// Takes the next run of contiguous bytes.
    pub fn pop(&mut self) -> Option<Bytes> {
        if self.pieces.is_empty() {
            self.seal();
        }
        self.pieces.pop_front().inspect(|piece| self.pieces_len -= piece.len())
    }

    /// Appends what `head` writes, which is short, and then `data`.
    #[inline]
    pub(crate) fn push(&mut self, head: impl FnOnce(&mut BytesMut), data: Bytes) {
        let copied = if data.len() < Self::COPY_BELOW { data.len() } else { 0 };
        if self.tail.capacity() - self.tail.len() < copied + 128 {
            // Growing in place would copy the tail again, so a long one is left as it is.
            let next = (2 * self.tail.len() + copied).min(Self::TAIL) + 1024;
            self.seal();
            self.tail.reserve(next);
        }
        head(&mut self.tail);
        if copied == data.len() {
            self.tail.extend_from_slice(&data);
        } else {
            self.seal();
            self.pieces_len += data.len();
            self.pieces.push_back(data);
        }
    }

    pub(crate) fn append(&mut self, mut other: Self) {
        self.seal();
        other.seal();
        self.pieces_len += other.pieces_len;
        self.pieces.append(&mut other.pieces);
    }

    pub(crate) fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        let tail = Some(&self.tail[..]).filter(|tail| !tail.is_empty());
        self.pieces.iter().map(|piece| &piece[..]).chain(tail)
    }

    fn seal(&mut self) {
        if !self.tail.is_empty() {
            self.pieces_len += self.tail.len();
            self.pieces.push_back(self.tail.split().freeze());
        }
    }
}

impl Buf for Output {
    #[inline]
    fn remaining(&self) -> usize {
        self.pieces_len + self.tail.len()
    }

    fn chunk(&self) -> &[u8] {
        self.pieces.front().map_or(&self.tail, |piece| piece)
    }

    #[cfg(feature = "std")]
    fn chunks_vectored<'a>(&'a self, slices: &mut [std::io::IoSlice<'a>]) -> usize {
        slices
            .iter_mut()
            .zip(self.pieces())
            .map(|(slot, chunk)| *slot = std::io::IoSlice::new(chunk))
            .count()
    }

    /// Advancing past the end empties the buffer.
    fn advance(&mut self, mut count: usize) {
        while let Some(piece) = self.pieces.front_mut() {
            let step = count.min(piece.len());
            piece.advance(step);
            self.pieces_len -= step;
            count -= step;
            if !piece.is_empty() {
                return;
            }
            self.pieces.pop_front();
        }
        self.tail.advance(count.min(self.tail.len()));
    }
}
