//! Indexes: finding where blocks lie.
//!
//! A lookup reads a few pages. Once lookups have cost as much as the whole index would, it is
//! taken whole, and searched through a guide.

mod guide;
mod layout;
mod merge;
mod places;

use std::hint::black_box;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use bytes::Bytes;
use hashbrown::HashMap;

pub(super) use layout::{Entry, IndexRecord, Location, prefix};
pub(super) use merge::{IndexWriter, due_for_merge, scan};
pub(super) use places::Places;

use super::backend::{Backend, OpenFile, Pending, in_flight};
use super::cache::Cache;
use super::fault::Result;
use crate::format::digests::same;
use crate::host::lock;
use guide::Guide;
use layout::{Layout, Probe};

/// An entry, apart from its digest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Found {
    pub(super) stamp: u64,
    pub(super) location: Location,
}

/// One index, and what has been read of it.
pub(super) struct Index {
    pub(super) listing: IndexRecord,
    layout: Layout,
    backend: Arc<dyn Backend>,
    /// A store with a lost index still has its names.
    source: Result<Arc<dyn OpenFile>>,
    pages: Mutex<Cache<u64, Bytes>>,
    reads: AtomicU64,
    /// `None` if it cannot be had whole, and is read by pages for good.
    whole: OnceLock<Option<(Bytes, Guide)>>,
}

/// For each of `digests`, an entry that `accept` takes. Earlier `indexes` are tried first.
pub(super) fn find(
    indexes: &[Arc<Index>],
    digests: &[&[u8]],
    accept: impl Fn(&Entry<'_>) -> bool,
) -> Result<Vec<Option<Found>>> {
    if digests.is_empty() {
        return Ok(Vec::new());
    }
    take_whole(indexes, digests.len() as u64)?;
    let (mut found, mut open) = (vec![None; digests.len()], Vec::from_iter(0..digests.len()));
    for index in indexes {
        let see = |slot: usize, entry: Entry<'_>| {
            let Entry { stamp, location, .. } = entry;
            found[slot] = accept(&entry).then_some(Found { stamp, location });
        };
        match index.whole.get() {
            Some(Some((pages, guide))) => index.search_whole(pages, guide, digests, &open, see),
            _ => index.search_pages(digests, &open, see)?,
        }
        open.retain(|&slot| found[slot].is_none());
        if open.is_empty() {
            break;
        }
    }
    Ok(found)
}

/// Reads, all at once, the indexes for which that is cheaper than this many more lookups.
pub(super) fn take_whole(indexes: &[Arc<Index>], lookups: u64) -> Result<()> {
    let mut started = Vec::new();
    for index in indexes.iter().filter(|index| index.whole.get().is_none()) {
        let reads = index.reads.load(Ordering::Relaxed) + lookups;
        if reads.saturating_mul(index.backend.read_cost()) >= index.len() {
            // Other threads wait for this one's read. All take the indexes in one order.
            let alone = lock(&index.pages);
            started.extend(index.whole.get().is_none().then(|| (index, index.read_whole(), alone)));
        }
    }
    for (index, read, mut pages) in started {
        let guided = |bytes: Bytes| {
            let guide = Guide::new(index.layout.entries(&bytes, 0));
            pages.clear();
            (bytes, guide)
        };
        _ = index.whole.set(read.wait()?.map(guided));
    }
    Ok(())
}

impl Index {
    /// The most memory for the pages of one index, and for a whole one that cannot be mapped.
    const PAGES: u64 = 256 << 20;
    const WHOLE: u64 = 1 << 30;
    /// The entries in the longest read.
    const MAX_READ: u64 = 1 << 16;

    pub(super) fn open(
        backend: &Arc<dyn Backend>,
        digest_len: usize,
        listing: IndexRecord,
    ) -> Self {
        Self {
            listing,
            layout: Layout::new(digest_len, listing.old),
            backend: backend.clone(),
            source: backend.open(listing.file()),
            pages: Mutex::new(Cache::new(Self::PAGES)),
            reads: AtomicU64::new(0),
            whole: OnceLock::new(),
        }
    }

    pub(super) fn is_open(&self) -> bool {
        self.source.is_ok()
    }

    /// The length of the file.
    pub(super) fn len(&self) -> u64 {
        self.layout.file_len(self.listing.entries)
    }

    /// The sound pages for the entries at `places`, which start a page.
    fn read(&self, places: Range<u64>) -> Pending<Bytes> {
        let (layout, file, len) = (self.layout, self.listing.file(), self.len());
        let range = layout.file_len(places.start)..len.min(layout.file_len(places.end));
        if let Some(Some((pages, _))) = self.whole.get() {
            let [start, end] = [range.start, range.end].map(|at| at as usize - Layout::HEADER_LEN);
            return Pending::ready(Ok(pages.slice(start..end)));
        }
        let read = self.source.clone().map(|source| source.read(range.clone()));
        let backend = self.backend.clone();
        Pending::new(move || {
            let piece = read?.wait()?;
            if piece.file_len != len || piece.bytes.len() as u64 != range.end - range.start {
                Err(backend.damaged(file, "it has the wrong length"))
            } else if !layout.is_sound(file.id, range.start, &piece.bytes) {
                Err(backend.damaged(file, "it fails its checksum"))
            } else {
                Ok(piece.bytes)
            }
        })
    }

    /// All the pages, unless some are damaged or they would take too much memory.
    fn read_whole(&self) -> Pending<Option<Bytes>> {
        let (IndexRecord { id, entries, .. }, len) = (self.listing, self.len());
        if entries >= u32::MAX.into() || len > Self::WHOLE && !self.backend.is_local() {
            return Pending::ready(Ok(None));
        }
        if self.backend.is_local() && len > 64 << 10 {
            let map = self.source.as_ref().ok().and_then(|source| source.map());
            let pages = map
                .filter(|map| map.len() as u64 == len)
                .map(|map| map.slice(Layout::HEADER_LEN..));
            let is_sound =
                |pages: &Bytes| self.layout.is_sound(id, Layout::HEADER_LEN as u64, pages);
            return Pending::ready(Ok(pages.filter(is_sound)));
        }
        let starts = (0..entries).step_by(2 * Self::MAX_READ as usize);
        let reads: Vec<_> = starts.map(|at| self.read(at..at + 2 * Self::MAX_READ)).collect();
        Pending::new(move || {
            let mut pages = Vec::new();
            match reads
                .into_iter()
                .try_for_each(|read| read.wait().map(|run| pages.extend(&run[..])))
            {
                Err(super::fault::Fault::Damaged(..)) => Ok(None),
                read => read.map(|()| Some(pages.into())),
            }
        })
    }

    /// Within each batch the loads of one step are independent, so their cache misses overlap.
    fn search_whole(
        &self,
        pages: &[u8],
        guide: &Guide,
        digests: &[&[u8]],
        slots: &[usize],
        mut see: impl FnMut(usize, Entry<'_>),
    ) {
        let entries = self.layout.entries(pages, self.listing.stamp);
        for batch in slots.chunks(128) {
            if batch.len() > 1 && pages.len() > 1 << 20 {
                let buckets: Vec<_> =
                    batch.iter().map(|&slot| guide.bucket(digests[slot])).collect();
                let first =
                    buckets.iter().zip(batch).map(|(b, &slot)| b.places(digests[slot]).next());
                let places: Vec<_> = first.flatten().collect();
                black_box(places.into_iter().fold(0, |sum, place| sum ^ entries.touch(place)));
            }
            for &slot in batch {
                let (digest, bucket) = (digests[slot], guide.bucket(digests[slot]));
                let mut tagged = bucket.places(digest).map(|place| entries.get(place));
                let found = tagged.find(|entry| same(entry.digest, digest));
                if let Some(entry) =
                    found.or_else(|| bucket.is_full().then(|| entries.find(digest))?)
                {
                    see(slot, entry);
                }
            }
        }
    }

    /// Takes all the searches a step at a time, so that one round trip serves them all.
    fn search_pages(
        &self,
        digests: &[&[u8]],
        slots: &[usize],
        mut see: impl FnMut(usize, Entry<'_>),
    ) -> Result<()> {
        let start = |&slot: &usize| (slot, Probe::new(digests[slot], self.listing.entries));
        let mut searches: Vec<_> = slots.iter().map(start).collect();
        // The cache may drop a page at once, and each round must still get further.
        let mut fresh = HashMap::new();
        while !searches.is_empty() {
            let (mut cache, mut misses) = (lock(&self.pages), Vec::new());
            searches.retain_mut(|(slot, probe)| {
                while let Some(place) = probe.guess() {
                    let number = place / Layout::PAGE;
                    let Some(page) = cache.get(&number).or_else(|| fresh.get(&number)) else {
                        misses.push(number);
                        return true;
                    };
                    let entries = self.layout.entries(page, self.listing.stamp);
                    let entry = entries.get((place % Layout::PAGE) as usize);
                    if probe.see(place, entry.digest) {
                        see(*slot, entry);
                        break;
                    }
                }
                false
            });
            drop(cache);
            fresh = self.load(misses)?;
        }
        Ok(())
    }

    fn load(&self, mut misses: Vec<u64>) -> Result<HashMap<u64, Bytes>> {
        // Up to some millions of entries, this many pages around a guess mostly hold the digest.
        let margin = if self.backend.is_local() { 0 } else { 8 };
        let mut runs: Vec<Range<u64>> = Vec::new();
        misses.sort_unstable();
        for miss in misses {
            let run =
                miss.saturating_sub(margin) * Layout::PAGE..(miss + margin + 1) * Layout::PAGE;
            match runs.last_mut() {
                Some(last) if run.start <= last.end && run.end - last.start <= Self::MAX_READ => {
                    last.end = run.end;
                }
                _ => runs.push(run),
            }
        }
        self.reads.fetch_add(runs.len() as u64, Ordering::Relaxed);
        let mut pages = HashMap::new();
        for (run, read) in runs.iter().zip(in_flight(runs.iter().map(|run| self.read(run.clone()))))
        {
            // Copies, so that one page does not keep a whole answer in memory.
            let read = read?;
            let copies = read.chunks(self.layout.page_len()).map(Bytes::copy_from_slice);
            pages.extend((run.start / Layout::PAGE..).zip(copies));
        }
        let mut cache = lock(&self.pages);
        pages
            .iter()
            .for_each(|(&number, page)| cache.insert(number, page.clone(), page.len() as u64));
        Ok(pages)
    }
}
