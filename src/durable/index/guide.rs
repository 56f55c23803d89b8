//! A table that finds an entry of an index in one cache miss, where a search takes five or six.

use super::layout::{Entries, prefix};

/// Four bytes for each entry.
pub(super) struct Guide(Vec<Bucket>);

/// The entries for one range of prefixes: a tag for each of the first twelve, and above those the
/// place of the first.
#[derive(Clone, Copy)]
pub(super) struct Bucket(u128);

impl Guide {
    /// So that only one bucket in a thousand is full.
    const ENTRIES_PER_BUCKET: usize = 4;

    /// `entries` must number fewer than 2³².
    pub(super) fn new(entries: Entries<'_>) -> Self {
        let mut guide = Self(vec![Bucket(0); entries.len() / Self::ENTRIES_PER_BUCKET + 1]);
        for (place, entry) in entries.iter().enumerate() {
            let home = guide.home(entry.digest);
            guide.0[home].add(place, entry.digest);
        }
        guide
    }

    #[inline]
    pub(super) fn bucket(&self, digest: &[u8]) -> Bucket {
        self.0[self.home(digest)]
    }

    #[inline]
    fn home(&self, digest: &[u8]) -> usize {
        ((u128::from(prefix(digest)) * self.0.len() as u128) >> 64) as usize
    }
}

impl Bucket {
    const TAGS: usize = 12;
    /// The lowest bit of each tag.
    const ONES: u128 = u128::from_le_bytes([1; 16]) >> 32;

    #[inline]
    fn add(&mut self, place: usize, digest: &[u8]) {
        if self.0 == 0 {
            self.0 = (place as u128) << (8 * Self::TAGS);
        }
        let slot = place - self.start();
        if slot < Self::TAGS {
            self.0 |= u128::from(tag(digest)) << (8 * slot);
        }
    }

    /// The places of the tagged entries that may be for `digest`.
    #[inline]
    pub(super) fn places(self, digest: &[u8]) -> impl Iterator<Item = usize> + use<> {
        // This marks each byte that is zero, and perhaps one after it that is 1.
        let differences = self.0 ^ (Self::ONES * u128::from(tag(digest)));
        let mut marks = differences.wrapping_sub(Self::ONES) & !differences & (Self::ONES << 7);
        std::iter::from_fn(move || {
            let slot = (marks != 0).then(|| marks.trailing_zeros() as usize / 8)?;
            marks &= marks - 1;
            Some(self.start() + slot)
        })
    }

    /// Whether there may be entries that have no tag.
    #[inline]
    pub(super) fn is_full(self) -> bool {
        self.0.to_le_bytes()[Self::TAGS - 1] != 0
    }

    #[inline]
    fn start(self) -> usize {
        (self.0 >> (8 * Self::TAGS)) as usize
    }
}

/// Above 1, so that it is never taken for a vacant slot.
#[inline]
fn tag(digest: &[u8]) -> u8 {
    (prefix(digest) as u8).max(2)
}
