//! Looking digests up in indexes that stay in the bucket, a few pages at a time.

use std::ops::Range;
use std::sync::Mutex;

use bytes::Bytes;
use hashbrown::HashMap;

use super::bucket::{Bucket, Object, Piece, Task, in_flight};
use super::cache::Cache;
use super::error::{Result, S3Error};
use crate::error::Malformed;
use crate::format::{HashFn, Multihash};
use crate::host::lock;
use crate::segment::index::{Layout, Listing, Probe};
use crate::segment::{FileId, Location};

/// The pages of indexes that this process has read. All its handles share them.
pub(super) struct Indexes {
    pub(super) bucket: Bucket,
    pub(super) hash: HashFn,
    pub(super) layout: Layout,
    pages: Mutex<Cache<(FileId, u64), Bytes>>,
}

/// The earliest entry for a digest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Found {
    pub(super) stamp: u64,
    pub(super) location: Location,
}

/// The search for one key in one index.
struct Search<'a> {
    slot: usize,
    index: usize,
    probe: Probe<'a>,
}

impl Indexes {
    const CACHE: u64 = 1 << 30;
    /// The entries in a page.
    const PAGE: u64 = 256;
    /// The pages read on each side of a guess. Up to some millions of entries, that mostly holds
    /// the digest.
    const MARGIN: u64 = 2;
    /// An index with no more entries than this is read whole.
    pub(super) const SMALL: u64 = 16 * Self::PAGE;
    /// This many misses in one index foretell more, so their reads take in the pages between.
    const CROWD: usize = 24;
    const MAX_GAP: u64 = 64;
    const MAX_READ: u64 = 256;

    pub(super) fn new(bucket: Bucket, hash: HashFn) -> Self {
        Self { bucket, hash, layout: Layout::of(hash), pages: Mutex::new(Cache::new(Self::CACHE)) }
    }

    /// Searches all of `indexes` for all of `keys` at once, so that a round trip serves them all.
    pub(super) fn find(
        &self,
        indexes: &[Listing],
        keys: &[Multihash],
    ) -> Result<Vec<Option<Found>>> {
        let Self { hash, layout, .. } = *self;
        let mut searches = Vec::with_capacity(indexes.len() * keys.len());
        for (index, listing) in indexes.iter().enumerate() {
            let ours = keys.iter().enumerate().filter(|(_, k)| hash.matches(k.code(), k.digest()));
            searches.extend(ours.map(|(slot, key)| Search {
                slot,
                index,
                probe: Probe::new(key.digest(), listing.entries),
            }));
        }
        let total = indexes.iter().map(|index| layout.file_len(index.entries)).sum::<u64>();

        let mut found: Vec<Option<Found>> = vec![None; keys.len()];
        // The cache may drop a page at once, and each round must still get further.
        let mut fresh = HashMap::new();
        loop {
            let mut misses = vec![Vec::new(); indexes.len()];
            let mut cache = lock(&self.pages);
            searches.retain_mut(|Search { slot, index, probe }| {
                let listing = &indexes[*index];
                while let Some(place) = probe.guess() {
                    let key = (listing.id, place / Self::PAGE);
                    let Some(page) = cache.get(&key).or_else(|| fresh.get(&key)) else {
                        misses[*index].push(key.1);
                        return true;
                    };
                    let entry = layout.entries(page, listing).get((place % Self::PAGE) as usize);
                    if probe.see(place, entry.digest) {
                        let this = Found { stamp: entry.stamp, location: entry.location };
                        found[*slot] = Some(found[*slot].map_or(this, |other| other.min(this)));
                        break;
                    }
                }
                false
            });
            drop(cache);
            if searches.is_empty() {
                return Ok(found);
            }
            let plan = |(listing, misses)| {
                runs(listing, misses, total <= Self::CACHE)
                    .into_iter()
                    .map(move |run| (listing, run))
            };
            fresh = self.load(indexes.iter().zip(misses).flat_map(plan).collect())?;
        }
    }

    fn load(&self, runs: Vec<(&Listing, Range<u64>)>) -> Result<HashMap<(FileId, u64), Bytes>> {
        let request = |(listing, run): &(&Listing, Range<u64>)| {
            self.request(listing, run.start * Self::PAGE..run.end * Self::PAGE)
        };
        let mut pages = HashMap::new();
        for ((listing, run), piece) in runs.iter().zip(in_flight(runs.iter().map(request))) {
            let entries = self.check(listing, piece?)?;
            let chunks = entries.chunks(Self::PAGE as usize * self.layout.entry_len());
            // Copies, so that one page does not keep a whole answer in memory.
            let keys = run.clone().map(|page| (listing.id, page));
            pages.extend(keys.zip(chunks.map(Bytes::copy_from_slice)));
        }
        let mut cache = lock(&self.pages);
        pages.iter().for_each(|(&key, page)| cache.insert(key, page.clone(), page.len() as u64));
        Ok(pages)
    }

    /// Asks for the entries at `places`, or those of them that the index has.
    pub(super) fn request(&self, index: &Listing, places: Range<u64>) -> Task<Piece> {
        let bytes =
            self.layout.file_len(places.start)..self.layout.file_len(places.end.min(index.entries));
        self.bucket.get_range(Object::Index(index.id), bytes)
    }

    /// The entries in the answer to a [`request`](Self::request).
    pub(super) fn check(&self, index: &Listing, piece: Piece) -> Result<Bytes> {
        if piece.object_len != self.layout.file_len(index.entries) {
            let object = self.bucket.describe(Object::Index(index.id));
            return Err(S3Error::Damaged(object, Malformed("it has the wrong length")));
        }
        Ok(piece.bytes)
    }

    /// Frees the pages of all indexes but `live`.
    pub(super) fn retain(&self, live: &[Listing]) {
        lock(&self.pages).retain(|(id, _)| live.iter().any(|index| index.id == *id));
    }
}

/// The runs of pages to read for `misses`. Reading between them pays only if the cache has `room`.
fn runs(index: &Listing, mut misses: Vec<u64>, room: bool) -> Vec<Range<u64>> {
    let pages = index.entries.div_ceil(Indexes::PAGE);
    let margin = if index.entries <= Indexes::SMALL { pages } else { Indexes::MARGIN };
    let gap = if room && misses.len() >= Indexes::CROWD { Indexes::MAX_GAP } else { 0 };
    misses.sort_unstable();
    let mut runs: Vec<Range<u64>> = Vec::new();
    for miss in misses {
        let run = miss.saturating_sub(margin)..pages.min(miss + margin + 1);
        match runs.last_mut() {
            Some(last)
                if run.start <= last.end + gap && run.end - last.start <= Indexes::MAX_READ =>
            {
                last.end = run.end;
            }
            _ => runs.push(run),
        }
    }
    runs
}
