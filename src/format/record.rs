//! Length-prefixed records, read from input that is split anywhere.

use alloc::vec::Vec;
use core::mem;

use bytes::{Buf, Bytes};

use super::varint::Partial;
use crate::error::{Error, Limit};

/// Reads the length that opens a frame, chunk or section.
#[derive(Debug, Default)]
pub(crate) struct Length {
    varint: Partial,
    /// Whether to skip a zero in two bytes, which is no length, but a keepalive.
    pub(crate) skips_keepalives: bool,
}

impl Length {
    /// No host may accept more than this.
    pub(crate) const CEILING: usize = 1 << 30;

    #[inline]
    pub(crate) fn read(&mut self, input: &mut Bytes, max: usize) -> Result<Option<usize>, Error> {
        let max = max.min(Self::CEILING);
        while input.has_remaining() {
            let byte = input.get_u8();
            if byte == 0 && self.skips_keepalives && self.varint.is_long_zero() {
                self.varint = Partial::default();
                continue;
            }
            match self.varint.push(byte)? {
                Some(len) if len > max as u64 => return Err(Error::limit(Limit::Frame, max)),
                Some(len) => return Ok(Some(len as usize)),
                None => {}
            }
        }
        Ok(None)
    }
}

/// Reads whole records. One that arrives in a single piece is not copied.
#[derive(Debug, Default)]
pub(crate) struct Records {
    pub(crate) prefix: Length,
    len: Option<usize>,
    body: Vec<u8>,
}

impl Records {
    /// The next record, or `None` once all of `input` is consumed.
    #[inline]
    pub(crate) fn next(&mut self, input: &mut Bytes, max: usize) -> Result<Option<Bytes>, Error> {
        if self.len.is_none() {
            self.len = self.prefix.read(input, max)?;
        }
        let Some(len) = self.len else { return Ok(None) };
        if self.body.is_empty() && input.len() >= len {
            self.len = None;
            return Ok(Some(input.split_to(len)));
        }

        // Capacity follows the bytes received: the declared length only caps it.
        let count = input.len().min(len - self.body.len());
        let filled = self.body.len() + count;
        if filled > self.body.capacity() {
            self.body.reserve_exact(len.min(filled.saturating_mul(4)) - self.body.len());
        }
        self.body.extend_from_slice(&input[..count]);
        input.advance(count);
        if filled < len {
            return Ok(None);
        }
        self.len = None;
        Ok(Some(mem::take(&mut self.body).into()))
    }

    /// Takes the next record to be of `len` bytes, with no length before it.
    pub(crate) fn expect(&mut self, len: usize) {
        self.len = Some(len);
    }

    /// Finishes a record without joining it: takes the rest, if `input` holds all of that.
    pub(crate) fn take_rest(&mut self, input: &mut Bytes) -> Option<Bytes> {
        let rest = self.len?.checked_sub(self.body.len()).filter(|&rest| rest <= input.len())?;
        (self.len, self.body) = (None, Vec::new());
        Some(input.split_to(rest))
    }

    /// What has arrived of an unfinished record.
    pub(crate) fn partial(&self) -> &[u8] {
        &self.body
    }

    /// Whether the input so far ends between two records.
    pub(crate) fn is_idle(&self) -> bool {
        self.len.is_none() && self.prefix.varint.is_empty()
    }
}
