//! A compact set of digests that numbers them in the order they are added.

use alloc::{vec, vec::Vec};
use core::hash::{BuildHasher, Hasher};
use core::hint::black_box;

use foldhash::fast::RandomState;

/// Digests of one length, packed end to end and indexed by a seeded hash of each whole digest.
///
/// With small blocks, a sync spends most of its time on the cache misses of this table. So it is
/// a plain array with linear probing, which takes one miss for each lookup where a general map
/// takes two, and lets a batch take them all at once through [`Self::warm`].
#[derive(Clone, Debug)]
pub(crate) struct Digests {
    width: usize,
    packed: Vec<u8>,
    len: usize,
    /// Each is zero, or a hash above one more than a number. At least a quarter are zero.
    slots: Vec<u64>,
    seed: RandomState,
}

impl Digests {
    pub(crate) const CAPACITY: usize = 3 << 30;
    /// So few slots stay in the cache by themselves.
    const CACHED: usize = 1 << 14;

    pub(crate) fn new(width: usize) -> Self {
        Self { width, packed: Vec::new(), len: 0, slots: vec![0; 16], seed: RandomState::default() }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(crate) fn get(&self, id: u32) -> &[u8] {
        &self.packed[id as usize * self.width..][..self.width]
    }

    /// Brings the slots of `digests` into the cache. The loads are independent, so they overlap.
    #[inline]
    pub(crate) fn warm<'a>(&self, digests: impl Iterator<Item = &'a [u8]>) {
        if self.slots.len() > Self::CACHED {
            black_box(digests.fold(0, |sum, digest| sum ^ self.touch(self.hash(digest))));
        }
    }

    /// Like [`Self::warm`], for digests that are probably in the set: it also loads their copies.
    pub(crate) fn warm_known<'a>(&self, digests: impl Iterator<Item = &'a [u8]>) {
        if self.slots.len() > Self::CACHED {
            let hashes: Vec<_> = digests.map(|digest| self.hash(digest)).collect();
            black_box(hashes.iter().fold(0, |sum, &hash| sum ^ self.touch(hash)));
            let first = |&hash: &u32| self.probe(hash, |_| true).ok();
            let ids: Vec<_> = hashes.iter().filter_map(first).collect();
            let ends = |id| self.get(id)[0] ^ self.get(id)[self.width - 1];
            black_box(ids.into_iter().fold(0, |sum, id| sum ^ ends(id)));
        }
    }

    #[inline]
    pub(crate) fn find(&self, digest: &[u8]) -> Option<u32> {
        self.probe(self.hash(digest), |id| same(self.get(id), digest)).ok()
    }

    /// The number of `digest`, which is the next one if it is new. `None` if the set is full.
    #[inline]
    pub(crate) fn insert(&mut self, digest: &[u8]) -> Option<u32> {
        debug_assert_eq!(digest.len(), self.width);
        let hash = self.hash(digest);
        let vacant = match self.probe(hash, |id| same(self.get(id), digest)) {
            Ok(id) => return Some(id),
            Err(_) if self.len == Self::CAPACITY => return None,
            Err(vacant) => vacant,
        };
        // Doubling would leave up to half of the largest allocation in a session unused.
        if self.packed.capacity() - self.packed.len() < self.width {
            self.packed.reserve_exact(self.packed.len() / 2 + 64 * self.width);
        }
        self.packed.extend_from_slice(digest);
        self.len += 1;
        self.slots[vacant] = u64::from(hash) << 32 | self.len as u64;
        if self.len > self.slots.len() / 4 * 3 {
            self.grow();
        }
        Some(self.len as u32 - 1)
    }

    /// The first number under `hash` that `matches` accepts, or else the slot where one belongs.
    #[inline(always)]
    fn probe(&self, hash: u32, matches: impl Fn(u32) -> bool) -> Result<u32, usize> {
        let mut place = self.home(hash);
        loop {
            match self.slots[place] {
                0 => return Err(place),
                slot if (slot >> 32) as u32 == hash && matches(slot as u32 - 1) => {
                    return Ok(slot as u32 - 1);
                }
                _ => place = self.after(place),
            }
        }
    }

    /// Slots are in the order of their hashes, so this reads and writes memory in sequence.
    #[cold]
    fn grow(&mut self) {
        let doubled = vec![0; 2 * self.slots.len()];
        for slot in
            core::mem::replace(&mut self.slots, doubled).into_iter().filter(|&slot| slot != 0)
        {
            let mut place = self.home((slot >> 32) as u32);
            while self.slots[place] != 0 {
                place = self.after(place);
            }
            self.slots[place] = slot;
        }
    }

    /// Loads the slots that a probe is likely to read, which may lie in two cache lines.
    #[inline]
    fn touch(&self, hash: u32) -> u64 {
        let home = self.home(hash);
        self.slots[home] ^ self.slots[self.after(home + 5)]
    }

    #[inline]
    fn home(&self, hash: u32) -> usize {
        ((u64::from(hash) * self.slots.len() as u64) >> 32) as usize
    }

    #[inline]
    fn after(&self, place: usize) -> usize {
        (place + 1) & (self.slots.len() - 1)
    }

    #[inline]
    fn hash(&self, digest: &[u8]) -> u32 {
        let mut hasher = self.seed.build_hasher();
        // The hasher has a short path for pieces of this size.
        let (pieces, rest) = digest.as_chunks();
        pieces.iter().for_each(|&piece| hasher.write_u128(u128::from_le_bytes(piece)));
        if !rest.is_empty() {
            hasher.write(rest);
        }
        (hasher.finish() >> 32) as u32
    }
}

/// Nearly every digest has 32 bytes, and comparing those as numbers spares a call.
#[inline]
pub(crate) fn same(a: &[u8], b: &[u8]) -> bool {
    match (a.as_chunks(), b.as_chunks()) {
        ((&[a0, a1], []), (&[b0, b1], [])) => {
            let [a0, a1, b0, b1] = [a0, a1, b0, b1].map(u128::from_ne_bytes);
            (a0 ^ b0) | (a1 ^ b1) == 0
        }
        _ => a == b,
    }
}
