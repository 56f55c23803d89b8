//! One index, mapped into memory.

use std::fs::File;
use std::hint::black_box;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::Mmap;

use super::error::{At, DiskError, Result};
use super::guide::{Bucket, Guide};
use crate::error::Malformed;
use crate::format::digests::same;
use crate::segment::index::{Entries, Entry, Layout, Listing};

pub(super) struct Mapped {
    pub(super) listing: Listing,
    layout: Layout,
    map: Mmap,
    /// Searches so far. Once they have cost as much as reading the whole index, it gets a guide.
    searches: AtomicU64,
    guide: OnceLock<Guide>,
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
        let bucket = guide.bucket(digest);
        let mut tagged = bucket.places(digest).map(|place| entries.get(place));
        let found = tagged.find(|entry| same(entry.digest, digest));
        found.or_else(|| bucket.is_full().then(|| entries.find(digest))?)
    }

    /// Brings the entries for `digests` into the cache. The loads in each step are independent,
    /// so their misses overlap. It leaves the digests that another index may hold.
    pub(super) fn warm(&self, digests: &mut Vec<&[u8]>) {
        let Some(guide) = self.guide.get().filter(|_| self.map.len() > 1 << 20) else { return };
        let buckets: Vec<_> = digests.iter().map(|digest| guide.bucket(digest)).collect();
        let first = |(bucket, digest): (Bucket, &&[u8])| bucket.places(digest).next();
        let places: Vec<_> = buckets.into_iter().zip(&*digests).map(first).collect();
        let entries = self.entries();
        black_box(places.iter().flatten().fold(0, |sum, &place| sum ^ entries.touch(place)));
        let mut held = places.into_iter().map(|place| Some(entries.get(place?).digest));
        digests.retain(|digest| !held.next().flatten().is_some_and(|held| same(held, digest)));
    }
}
