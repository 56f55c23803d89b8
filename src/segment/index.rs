//! Index files: fixed-size entries, sorted by digest, with no digest twice.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::io::{self, Write};
use std::ops::Range;

use bytes::{Buf, BufMut};

use super::{FileId, Location};
use crate::error::Malformed;
use crate::format::HashFn;

/// What a catalog records of a live index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Listing {
    pub(crate) id: FileId,
    pub(crate) entries: u64,
    /// No entry is newer. A sealed segment's entries all have this stamp.
    pub(crate) stamp: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Entry<'a> {
    pub(crate) digest: &'a [u8],
    /// The catalog's clock when the block was first published.
    pub(crate) stamp: u64,
    pub(crate) location: Location,
}

impl Entry<'_> {
    #[inline]
    pub(crate) fn put(&self, out: &mut impl BufMut) {
        out.put_slice(self.digest);
        out.put_u64(self.location.segment.0);
        out.put_u32(self.location.offset);
        out.put_u32(self.location.len);
        out.put_u64(self.stamp);
    }
}

/// The sizes in the indexes of one store, which follow from the length of its digests.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    digest_len: usize,
}

impl Layout {
    const HEADER_LEN: usize = 16;

    pub(crate) fn of(hash: HashFn) -> Self {
        Self { digest_len: hash.digest_len() }
    }

    pub(crate) fn header(self) -> [u8; Self::HEADER_LEN] {
        let mut header = *b"dagsync index\x01\x00\x00";
        header[15] = self.digest_len as u8;
        header
    }

    #[inline]
    pub(crate) fn entry_len(self) -> usize {
        self.digest_len + 24
    }

    /// The length of an index with this many entries, which is also where the next would start.
    pub(crate) fn file_len(self, entries: u64) -> u64 {
        entries.saturating_mul(self.entry_len() as u64).saturating_add(Self::HEADER_LEN as u64)
    }

    /// The index of `entries`, which are sorted.
    pub(crate) fn encode<'a>(self, entries: impl Iterator<Item = Entry<'a>>) -> Vec<u8> {
        let mut file = Vec::with_capacity(self.file_len(entries.size_hint().0 as u64) as usize);
        file.extend(self.header());
        entries.for_each(|entry| entry.put(&mut file));
        file
    }

    /// Like [`Self::encode`], a piece at a time.
    pub(crate) fn write<'a>(
        self,
        entries: impl Iterator<Item = Entry<'a>>,
        mut file: impl Write,
    ) -> io::Result<()> {
        let mut piece = self.header().to_vec();
        for entry in entries {
            entry.put(&mut piece);
            if piece.len() >= 256 << 10 {
                file.write_all(&piece)?;
                piece.clear();
            }
        }
        file.write_all(&piece)
    }

    /// All the entries of `file`, if it is the index that `listing` describes.
    pub(crate) fn open<'a>(
        self,
        file: &'a [u8],
        listing: &Listing,
    ) -> Result<Entries<'a>, Malformed> {
        match file.strip_prefix(&self.header()) {
            None => Err(Malformed("it has the wrong header")),
            Some(_) if file.len() as u64 != self.file_len(listing.entries) => {
                Err(Malformed("it has the wrong length"))
            }
            Some(bytes) => Ok(self.entries(bytes, listing)),
        }
    }

    /// The entries of an index that is read apart from any catalog, each with the stamp 0.
    pub(crate) fn unlisted(self, file: &[u8]) -> Entries<'_> {
        Entries { layout: self, bytes: file.get(Self::HEADER_LEN..).unwrap_or_default(), stamp: 0 }
    }

    /// Some consecutive entries of the index that `listing` describes.
    #[inline]
    pub(crate) fn entries<'a>(self, bytes: &'a [u8], listing: &Listing) -> Entries<'a> {
        Entries { layout: self, bytes, stamp: listing.stamp }
    }
}

/// A run of entries. Damage may make a lookup miss, and can do nothing worse.
#[derive(Clone, Copy)]
pub(crate) struct Entries<'a> {
    layout: Layout,
    bytes: &'a [u8],
    stamp: u64,
}

impl<'a> Entries<'a> {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.bytes.len() / self.layout.entry_len()
    }

    #[inline]
    pub(crate) fn get(&self, place: usize) -> Entry<'a> {
        let (digest, mut rest) =
            self.bytes[place * self.layout.entry_len()..].split_at(self.layout.digest_len);
        let location = Location {
            segment: FileId(rest.get_u64()),
            offset: rest.get_u32(),
            len: rest.get_u32(),
        };
        Entry { digest, location, stamp: rest.get_u64().min(self.stamp) }
    }

    /// Loads both ends of an entry, which may lie in two cache lines.
    #[inline]
    pub(crate) fn touch(&self, place: usize) -> u8 {
        let (start, len) = (place * self.layout.entry_len(), self.layout.entry_len());
        self.bytes[start] ^ self.bytes[start + len - 1]
    }

    pub(crate) fn iter(self) -> impl Iterator<Item = Entry<'a>> {
        (0..self.len()).map(move |place| self.get(place))
    }

    #[inline]
    pub(crate) fn find(&self, digest: &[u8]) -> Option<Entry<'a>> {
        let mut probe = Probe::new(digest, self.len() as u64);
        while let Some(place) = probe.guess() {
            let found =
                &self.bytes[place as usize * self.layout.entry_len()..][..self.layout.digest_len];
            if probe.see(place, found) {
                return Some(self.get(place as usize));
            }
        }
        None
    }
}

/// An interpolation search. Digests are uniform, so it takes a handful of looks at any size.
#[derive(Clone, Debug)]
pub(crate) struct Probe<'a> {
    digest: &'a [u8],
    key: u64,
    /// Where the digest can still be, and the prefixes at the two ends of that.
    places: Range<u64>,
    keys: Range<u64>,
    looks: u32,
}

impl<'a> Probe<'a> {
    #[inline]
    pub(crate) fn new(digest: &'a [u8], entries: u64) -> Self {
        Self { digest, key: prefix(digest), places: 0..entries, keys: 0..u64::MAX, looks: 0 }
    }

    /// The best place to look next, or `None` if the digest is absent.
    #[inline]
    pub(crate) fn guess(&self) -> Option<u64> {
        let count = self.places.end.checked_sub(self.places.start).filter(|&count| count > 0)?;
        // Somebody may have ground out digests that bunch together, and halving bounds that.
        let share = match self.looks {
            ..12 => {
                self.key.saturating_sub(self.keys.start) as f64
                    / self.keys.end.saturating_sub(self.keys.start) as f64
            }
            _ => 0.5,
        };
        Some(self.places.start + ((share * count as f64) as u64).min(count - 1))
    }

    /// Learns the digest at `place`, and returns whether it is the one.
    #[inline]
    pub(crate) fn see(&mut self, place: u64, digest: &[u8]) -> bool {
        self.looks += 1;
        let key = prefix(digest);
        match key.cmp(&self.key).then_with(|| digest.cmp(self.digest)) {
            std::cmp::Ordering::Equal => return true,
            std::cmp::Ordering::Less if place >= self.places.start => {
                (self.places.start, self.keys.start) = (place + 1, key)
            }
            std::cmp::Ordering::Greater if place < self.places.end => {
                (self.places.end, self.keys.end) = (place, key)
            }
            _ => {}
        }
        false
    }
}

#[inline]
pub(crate) fn prefix(digest: &[u8]) -> u64 {
    digest.first_chunk().map_or(0, |bytes| u64::from_be_bytes(*bytes))
}

/// The entries of all `runs` in order. Of several for one digest it keeps the earliest, so that a
/// stamp never rises.
pub(crate) fn merge<'a>(
    runs: impl IntoIterator<Item = impl Iterator<Item = Entry<'a>>>,
) -> impl Iterator<Item = Entry<'a>> {
    let mut runs: Vec<_> = runs.into_iter().collect();
    let head = |run: usize, entry: Entry<'a>| Reverse((prefix(entry.digest), entry, run));
    let firsts =
        runs.iter_mut().enumerate().filter_map(|(run, entries)| Some(head(run, entries.next()?)));
    let mut heads: BinaryHeap<_> = firsts.collect();
    let mut last = None;
    std::iter::from_fn(move || {
        let mut least = heads.peek_mut()?;
        let Reverse((_, entry, run)) = *least;
        match runs[run].next() {
            Some(next) => *least = head(run, next),
            None => _ = PeekMut::pop(least),
        }
        Some(entry)
    })
    .filter(move |entry| last.replace(entry.digest) != Some(entry.digest))
}

/// How many live indexes a store usually tolerates.
pub(crate) const FEW: usize = 8;

/// The indexes that are due to be merged into one. None are while there are at most `few`, and
/// then the small ones, so that each that stays is larger than all the smaller ones together.
pub(crate) fn due_for_merge(live: &[Listing], few: usize) -> Vec<Listing> {
    let mut by_size = live.to_vec();
    by_size.sort_by_key(|listing| listing.entries);
    let (mut smaller, mut due) = (0u64, 0);
    for (place, listing) in by_size.iter().enumerate() {
        if listing.entries < smaller.saturating_mul(2) {
            due = place + 1;
        }
        smaller = smaller.saturating_add(listing.entries);
    }
    by_size.truncate(if live.len() > few { due } else { 0 });
    by_size
}
