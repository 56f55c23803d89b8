//! The bytes of an index: entries of one size, sorted by digest, in pages with checksums.

use std::ops::Range;

use bytes::{Buf, BufMut};

use crate::durable::backend::{File, FileId, Kind};
use crate::durable::encoding::{CHECKSUM_LEN, VERSION, check_page, fields};

/// What the catalog records of an index.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct IndexRecord {
    pub(crate) id: FileId,
    pub(crate) entries: u64,
    /// No entry is newer.
    pub(crate) stamp: u64,
    /// It has no entry that was hidden at this clock.
    pub(crate) seen: u64,
    /// Whether it is in format 1, which has no checksums and no frames.
    pub(crate) old: bool,
}
fields!(IndexRecord { id, entries, stamp, seen, old });

impl IndexRecord {
    pub(crate) fn file(&self) -> File {
        self.id.file(Kind::Index)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Entry<'a> {
    pub(crate) digest: &'a [u8],
    /// The catalog's clock when the block was first published.
    pub(crate) stamp: u64,
    pub(crate) location: Location,
}

/// Where a block's section lies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Location {
    pub(crate) id: FileId,
    /// The stretch of the segment that holds it: the section itself, or a compressed frame.
    pub(crate) offset: u32,
    pub(crate) len: u32,
    /// Where the section starts in the frame's content, or [`Self::PLAIN`].
    pub(crate) within: u32,
    /// The length of the section.
    pub(crate) size: u32,
}

impl Location {
    pub(crate) const PLAIN: u32 = u32::MAX;

    pub(crate) fn plain(id: FileId, offset: u32, len: u32) -> Self {
        Self { id, offset, len, within: Self::PLAIN, size: len }
    }

    #[inline]
    pub(crate) fn is_plain(&self) -> bool {
        self.within == Self::PLAIN
    }

    #[inline]
    pub(crate) fn segment(&self) -> File {
        self.id.file(if self.is_plain() { Kind::Plain } else { Kind::Compressed })
    }

    #[inline]
    pub(crate) fn range(&self) -> Range<u64> {
        self.offset.into()..u64::from(self.offset) + u64::from(self.len)
    }
}

impl Entry<'_> {
    #[inline]
    pub(super) fn put(&self, out: &mut Vec<u8>) {
        let Location { id, offset, len, within, size } = self.location;
        let mut fields = [0; 32];
        let mut rest = &mut fields[..];
        rest.put_u64(id.0);
        rest.put_u32(offset);
        rest.put_u32(len);
        rest.put_u64(self.stamp);
        rest.put_u32(within);
        rest.put_u32(size);
        out.extend_from_slice(self.digest);
        out.extend_from_slice(&fields);
    }
}

/// The sizes in one index.
#[derive(Clone, Copy, Debug)]
pub(super) struct Layout {
    digest_len: usize,
    entry_len: usize,
    checksum_len: usize,
}

impl Layout {
    /// The entries in a page.
    pub(super) const PAGE: u64 = 64;
    pub(super) const HEADER_LEN: usize = 16;

    pub(super) fn new(digest_len: usize, old: bool) -> Self {
        let (fields, checksum_len) = if old { (24, 0) } else { (32, CHECKSUM_LEN) };
        Self { digest_len, entry_len: digest_len + fields, checksum_len }
    }

    pub(super) fn header(self) -> Vec<u8> {
        [&b"dagsync index"[..], &[VERSION, 0, self.digest_len as u8]].concat()
    }

    pub(super) fn page_len(self) -> usize {
        Self::PAGE as usize * self.entry_len + self.checksum_len
    }

    /// The length of an index with this many entries. After whole pages, the next starts there.
    pub(super) fn file_len(self, entries: u64) -> u64 {
        let checksums = entries.div_ceil(Self::PAGE) * self.checksum_len as u64;
        let entries = entries.saturating_mul(self.entry_len as u64);
        entries.saturating_add(checksums + Self::HEADER_LEN as u64)
    }

    /// Whether the pages that start at `offset` in the index `id` are sound.
    pub(super) fn is_sound(self, id: FileId, offset: u64, pages: &[u8]) -> bool {
        let mut pages = pages.chunks(self.page_len()).zip((offset..).step_by(self.page_len()));
        self.checksum_len == 0 || pages.all(|(page, at)| check_page(id, at, page).is_some())
    }

    /// The entries in some consecutive pages, with no stamp above `stamp`.
    #[inline]
    pub(super) fn entries(self, pages: &[u8], stamp: u64) -> Entries<'_> {
        Entries { layout: self, pages, stamp }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Entries<'a> {
    layout: Layout,
    pages: &'a [u8],
    stamp: u64,
}

impl<'a> Entries<'a> {
    pub(super) fn len(&self) -> usize {
        let checksums =
            self.pages.len().div_ceil(self.layout.page_len()) * self.layout.checksum_len;
        (self.pages.len() - checksums) / self.layout.entry_len
    }

    #[inline]
    fn bytes(&self, place: usize) -> &'a [u8] {
        let Layout { entry_len, checksum_len, .. } = self.layout;
        &self.pages[place * entry_len + place / Layout::PAGE as usize * checksum_len..][..entry_len]
    }

    #[inline]
    pub(super) fn get(&self, place: usize) -> Entry<'a> {
        let (digest, mut rest) = self.bytes(place).split_at(self.layout.digest_len);
        let mut location = Location::plain(FileId(rest.get_u64()), rest.get_u32(), rest.get_u32());
        let stamp = rest.get_u64().min(self.stamp);
        if !rest.is_empty() {
            (location.within, location.size) = (rest.get_u32(), rest.get_u32());
        }
        Entry { digest, stamp, location }
    }

    /// Loads both ends of an entry, which may lie in two cache lines.
    #[inline]
    pub(super) fn touch(&self, place: usize) -> u8 {
        let bytes = self.bytes(place);
        bytes[0] ^ bytes[bytes.len() - 1]
    }

    pub(super) fn iter(self) -> impl Iterator<Item = Entry<'a>> {
        (0..self.len()).map(move |place| self.get(place))
    }

    pub(super) fn find(&self, digest: &[u8]) -> Option<Entry<'a>> {
        let mut probe = Probe::new(digest, self.len() as u64);
        while let Some(place) = probe.guess() {
            let entry = self.get(place as usize);
            if probe.see(place, entry.digest) {
                return Some(entry);
            }
        }
        None
    }
}

/// An interpolation search. Digests are uniform, so it takes a handful of looks at any size.
#[derive(Clone, Debug)]
pub(super) struct Probe<'a> {
    digest: &'a [u8],
    key: u64,
    /// Where the digest can still be, and the prefixes at the two ends of that.
    places: Range<u64>,
    keys: Range<u64>,
    looks: u32,
}

impl<'a> Probe<'a> {
    #[inline]
    pub(super) fn new(digest: &'a [u8], entries: u64) -> Self {
        Self { digest, key: prefix(digest), places: 0..entries, keys: 0..u64::MAX, looks: 0 }
    }

    /// The best place to look next, or `None` if the digest is absent.
    #[inline]
    pub(super) fn guess(&self) -> Option<u64> {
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
    pub(super) fn see(&mut self, place: u64, digest: &[u8]) -> bool {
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
