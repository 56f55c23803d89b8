//! One index, mapped into memory.

use std::fs::File;
use std::hint::black_box;
use std::ops::Range;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::Mmap;

use super::error::{At, DiskError, Result};
use crate::error::Malformed;
use crate::segment::index::{Entries, Entry, Layout, Listing, prefix};

pub(super) struct Mapped {
    pub(super) listing: Listing,
    layout: Layout,
    map: Mmap,
    /// Searches so far. Once they have cost as much as reading the whole index, it gets a guide.
    searches: AtomicU64,
    guide: OnceLock<Guide>,
}

/// Three bytes for each entry, which find it without the five or six cache misses of a search.
struct Guide {
    /// Where the entries for each range of prefixes start, and where the last end.
    starts: Vec<u32>,
    /// Sixteen more bits of each entry's prefix.
    tags: Vec<u16>,
}

impl Mapped {
    pub(super) fn open(path: &Path, layout: Layout, listing: Listing) -> Result<Self> {
        let file = match File::open(path).at("open", path) {
            Err(error) if error.is_not_found() => {
                Err(DiskError::BadIndex(path.into(), Malformed("it is missing")))
            }
            opened => opened,
        }?;
        #[allow(unsafe_code)]
        // SAFETY: an index is complete before the catalog lists it, and is never written again.
        // Deleting it leaves the map valid.
        let map = unsafe { Mmap::map(&file) }.at("map", path)?;
        layout.open(&map, &listing).map_err(|cause| DiskError::BadIndex(path.into(), cause))?;
        Ok(Self { listing, layout, map, searches: AtomicU64::new(0), guide: OnceLock::new() })
    }

    #[inline]
    pub(super) fn entries(&self) -> Entries<'_> {
        self.layout.entries(&self.map[self.layout.file_len(0) as usize..], &self.listing)
    }

    #[inline]
    pub(super) fn find(&self, digest: &[u8]) -> Option<Entry<'_>> {
        let entries = self.entries();
        let Some(guide) = self.guide.get() else {
            let due = 256 + self.listing.entries / 128;
            if self.searches.fetch_add(1, Ordering::Relaxed) == due
                && self.listing.entries < u32::MAX.into()
            {
                self.guide.get_or_init(|| Guide::new(entries));
            }
            return entries.find(digest);
        };
        let places = guide.places(digest);
        if places.len() > Guide::CROWDED {
            return entries.find(digest);
        }
        let mut candidates = guide.tagged(places, digest).map(|place| entries.get(place));
        candidates.find(|entry| entry.digest == digest)
    }

    /// Brings the entries for `digests` into the cache. The loads in each step are independent,
    /// so their misses overlap. It leaves the digests that another index may hold.
    pub(super) fn warm(&self, digests: &mut Vec<&[u8]>) {
        let Some(guide) = self.guide.get().filter(|_| self.map.len() > 1 << 20) else { return };
        let buckets: Vec<_> = digests.iter().map(|digest| guide.places(digest)).collect();
        black_box(buckets.iter().filter_map(|places| guide.tags.get(places.start)).max());
        let (mut buckets, mut places) = (buckets.into_iter(), Vec::with_capacity(digests.len()));
        digests.retain(|digest| {
            let place = buckets.next().and_then(|bucket| guide.tagged(bucket, digest).next());
            places.extend(place);
            place.is_none()
        });
        let entries = self.entries();
        black_box(places.iter().fold(0, |sum, &place| sum ^ entries.touch(place)));
    }
}

impl Guide {
    /// Only digests that somebody has ground out fill a bucket this far.
    const CROWDED: usize = 64;

    fn new(entries: Entries<'_>) -> Self {
        let buckets = entries.len() / 4 + 1;
        let (mut starts, mut tags) = (vec![0; buckets + 1], Vec::with_capacity(entries.len()));
        for key in entries.iter().map(|entry| prefix(entry.digest)) {
            starts[bucket(key, buckets) + 1] += 1;
            tags.push(key as u16);
        }
        (1..=buckets).for_each(|bucket| starts[bucket] += starts[bucket - 1]);
        Self { starts, tags }
    }

    /// The bucket of `digest`.
    #[inline]
    fn places(&self, digest: &[u8]) -> Range<usize> {
        let bucket = bucket(prefix(digest), self.starts.len() - 1);
        self.starts[bucket] as usize..self.starts[bucket + 1] as usize
    }

    #[inline]
    fn tagged(&self, places: Range<usize>, digest: &[u8]) -> impl Iterator<Item = usize> {
        let tag = prefix(digest) as u16;
        places.take(Self::CROWDED).filter(move |&place| self.tags[place] == tag)
    }
}

#[inline]
fn bucket(key: u64, buckets: usize) -> usize {
    ((u128::from(key) * buckets as u128) >> 64) as usize
}
