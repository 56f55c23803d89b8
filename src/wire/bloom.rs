//! The Bloom filter with which a sink hints at blocks that no name covers.

use alloc::{vec, vec::Vec};
use core::fmt;

use crate::error::Malformed;

/// A Bloom filter over digests.
#[derive(Clone, PartialEq, Eq)]
pub struct Bloom {
    m: u64,
    k: u8,
    bits: Vec<u8>,
}

impl Bloom {
    /// A filter of `m` bits and `k` probes, as it stands in a message.
    pub fn new(m: u64, k: u64, bits: Vec<u8>) -> Result<Self, Malformed> {
        if !m.is_power_of_two() || m > 1 << 32 {
            Err(Malformed("a filter's size is not a power of two up to 2^32"))
        } else if !(1..=16).contains(&k) {
            Err(Malformed("a filter does not have 1 to 16 probes"))
        } else if bits.len() as u64 != m.div_ceil(8) {
            Err(Malformed("a filter's bits do not match its size"))
        } else {
            Ok(Self { m, k: k as u8, bits })
        }
    }

    /// An empty filter that gives at most 1% false hits once it holds `count` digests.
    pub fn with_capacity(count: usize) -> Self {
        let m = (count as u64).saturating_mul(10).clamp(4096, 1 << 32).next_power_of_two();
        Self { m, k: 7, bits: vec![0; (m / 8) as usize] }
    }

    /// Adds `digest`.
    pub fn insert(&mut self, digest: &[u8]) {
        for (byte, mask) in self.probes(digest) {
            self.bits[byte] |= mask;
        }
    }

    /// Whether `digest` may have been added.
    pub fn contains(&self, digest: &[u8]) -> bool {
        self.probes(digest).all(|(byte, mask)| self.bits[byte] & mask != 0)
    }

    /// The number of bits.
    pub fn m(&self) -> u64 {
        self.m
    }

    /// The number of probes.
    pub fn k(&self) -> u8 {
        self.k
    }

    /// The bits.
    pub fn bits(&self) -> &[u8] {
        &self.bits
    }

    fn probes(&self, digest: &[u8]) -> impl Iterator<Item = (usize, u8)> + use<> {
        let front = digest.first_chunk().map_or(0, |bytes| u128::from_be_bytes(*bytes));
        let (h1, h2, m) = ((front >> 64) as u64, front as u64 | 1, self.m);
        (0..u64::from(self.k)).map(move |i| {
            let bit = h1.wrapping_add(i.wrapping_mul(h2)) & (m - 1);
            ((bit >> 3) as usize, 1 << (bit & 7))
        })
    }
}

impl fmt::Debug for Bloom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bloom").field("m", &self.m).field("k", &self.k).finish_non_exhaustive()
    }
}
