//! A compact set of digests that numbers them in the order they are added.

use alloc::vec::Vec;
use core::hash::{BuildHasher, Hasher};

use foldhash::fast::RandomState;
use hashbrown::hash_table::{Entry, HashTable};

/// Digests of one length, packed end to end and indexed by a seeded hash of each whole digest.
#[derive(Clone, Debug)]
pub(crate) struct Digests {
    width: usize,
    packed: Vec<u8>,
    table: HashTable<Slot>,
    seed: RandomState,
}

/// Holds the hash beside the number, so that growing the table never visits the digests.
#[derive(Clone, Copy, Debug)]
struct Slot {
    hash: u32,
    id: u32,
}

impl Digests {
    pub(crate) const CAPACITY: usize = u32::MAX as usize;

    pub(crate) fn new(width: usize) -> Self {
        Self { width, packed: Vec::new(), table: HashTable::new(), seed: RandomState::default() }
    }

    pub(crate) fn len(&self) -> usize {
        self.table.len()
    }

    #[inline]
    pub(crate) fn get(&self, id: u32) -> &[u8] {
        &self.packed[id as usize * self.width..][..self.width]
    }

    #[inline]
    pub(crate) fn find(&self, digest: &[u8]) -> Option<u32> {
        let hash = self.hash(digest);
        let same = |slot: &Slot| slot.hash == hash && self.get(slot.id) == digest;
        self.table.find(spread(hash), same).map(|slot| slot.id)
    }

    /// The number of `digest`, which is [`Self::len`] if it is new. `None` if the set is full.
    #[inline]
    pub(crate) fn insert(&mut self, digest: &[u8]) -> Option<u32> {
        debug_assert_eq!(digest.len(), self.width);
        let (hash, id) = (self.hash(digest), self.len());
        let Self { width, packed, table, .. } = self;
        let same = |slot: &Slot| {
            slot.hash == hash && packed[slot.id as usize * *width..][..*width] == *digest
        };
        match table.entry(spread(hash), same, |slot| spread(slot.hash)) {
            Entry::Occupied(entry) => Some(entry.get().id),
            Entry::Vacant(_) if id == Self::CAPACITY => None,
            Entry::Vacant(entry) => {
                entry.insert(Slot { hash, id: id as u32 });
                // Doubling would leave up to half of the largest allocation in a session unused.
                if packed.capacity() - packed.len() < *width {
                    packed.reserve_exact(packed.len() / 4 + 64 * *width);
                }
                packed.extend_from_slice(digest);
                Some(id as u32)
            }
        }
    }

    #[inline]
    fn hash(&self, digest: &[u8]) -> u32 {
        let mut hasher = self.seed.build_hasher();
        hasher.write(digest);
        hasher.finish() as u32
    }
}

/// The table takes its bucket from the low bits of a hash and its tag from the high ones.
#[inline]
fn spread(hash: u32) -> u64 {
    u64::from(hash).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}
