//! Unsigned LEB128, in its shortest form and at most nine bytes long.

use bytes::BufMut;

use crate::error::Malformed;

/// Takes one varint from the front of `input`.
#[inline]
pub fn take(input: &mut &[u8]) -> Result<u64, Malformed> {
    let mut partial = Partial::default();
    loop {
        let byte = input.split_off_first().ok_or(Malformed("a varint is cut short"))?;
        if let Some(value) = partial.push(*byte)? {
            return Ok(value);
        }
    }
}

/// Appends `value`. Only values below 2⁶³ can be read back.
#[inline]
pub fn put(out: &mut impl BufMut, mut value: u64) {
    while value >= 0x80 {
        out.put_u8(value as u8 | 0x80);
        value >>= 7;
    }
    out.put_u8(value as u8);
}

/// The number of bytes that [`put`] writes.
#[inline]
pub fn len(value: u64) -> usize {
    (value | 1).ilog2() as usize / 7 + 1
}

/// The bytes of a varint that have arrived so far.
#[derive(Debug, Default)]
pub(super) struct Partial {
    value: u64,
    shift: u32,
}

impl Partial {
    #[inline]
    pub(super) fn push(&mut self, byte: u8) -> Result<Option<u64>, Malformed> {
        self.value |= u64::from(byte & 0x7f) << self.shift;
        match byte {
            0 if self.shift > 0 => Err(Malformed("a varint is not in its shortest form")),
            ..0x80 => Ok(Some(core::mem::take(self).value)),
            _ if self.shift == 56 => Err(Malformed("a varint is longer than nine bytes")),
            _ => {
                self.shift += 7;
                Ok(None)
            }
        }
    }

    /// Whether the bytes so far are `0x80`.
    pub(super) fn is_long_zero(&self) -> bool {
        (self.value, self.shift) == (0, 7)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.shift == 0
    }
}
