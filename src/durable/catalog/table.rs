//! Tables: records sorted by key, in pages that are read as they are needed. Each has a twin file,
//! which stands in for whatever is damaged.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;

use crate::durable::backend::{Backend, File, FileId, Kind, OpenFile};
use crate::durable::encoding::{Field, check_page, fields, page_checksum, put_bytes, take_bytes};
use crate::durable::fault::Result;

/// No page of records is shorter, but for the last.
const PAGE: usize = 16 << 10;

/// A key, and its value unless it is deleted.
pub(crate) type Record<'a> = (&'a [u8], Option<&'a [u8]>);

/// What the head records of a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TableListing {
    id: FileId,
    pub(crate) len: u64,
    /// Where the last page starts, which holds the first key and the offset of each other one.
    contents: u64,
}
fields!(TableListing { id, len, contents });

impl TableListing {
    pub(super) fn files(&self) -> [File; 2] {
        [self.id.file(Kind::Table), self.id.file(Kind::Twin)]
    }
}

pub(crate) struct Table {
    pub(super) listing: TableListing,
    backend: Arc<dyn Backend>,
    copies: [Result<Arc<dyn OpenFile>>; 2],
    slots: OnceLock<Vec<Slot>>,
    misses: AtomicU64,
}

struct Slot {
    first: Vec<u8>,
    range: Range<u64>,
    page: OnceLock<Page>,
}

struct Page {
    bytes: Bytes,
    /// Where the key and the value of each start and end. An absent value starts past its end.
    records: Vec<[u32; 4]>,
}

/// The file for `records`, which are sorted.
pub(super) fn encode<'a>(
    id: FileId,
    records: impl Iterator<Item = Record<'a>>,
) -> (TableListing, Bytes) {
    let end_page = |out: &mut Vec<u8>, start: usize| {
        out.extend(page_checksum(id, start as u64, &out[start..]))
    };
    let (mut out, mut contents, mut records) = (Vec::new(), Vec::new(), records.peekable());
    while let Some(&(first, _)) = records.peek() {
        let start = out.len();
        contents.push((first.to_vec(), start as u64));
        while let Some((key, value)) = records.next_if(|_| out.len() - start < PAGE) {
            put_bytes(key, &mut out);
            value.is_some().put(&mut out);
            value.into_iter().for_each(|value| put_bytes(value, &mut out));
        }
        end_page(&mut out, start);
    }
    let start = out.len();
    contents.put(&mut out);
    end_page(&mut out, start);
    (TableListing { id, len: out.len() as u64, contents: start as u64 }, out.into())
}

impl Table {
    pub(super) fn open(backend: &Arc<dyn Backend>, listing: TableListing) -> Self {
        let (copies, (slots, misses)) =
            (listing.files().map(|file| backend.open(file)), Default::default());
        Self { listing, backend: backend.clone(), copies, slots, misses }
    }

    pub(super) fn is_open(&self) -> bool {
        self.copies.iter().all(Result::is_ok)
    }

    /// The records from the key `from` on, as long as their keys start with `prefix`.
    pub(super) fn scan<'a>(
        &'a self,
        from: &[u8],
        prefix: &'a [u8],
    ) -> Result<impl Iterator<Item = Record<'a>> + use<'a>> {
        let slots = self.slots()?;
        let after = slots.partition_point(|slot| !is_less(from, &slot.first));
        let within = slots[after..].iter().take_while(|slot| slot.first.starts_with(prefix));
        let places = after.saturating_sub(1)..after + within.count();
        self.load(slots, places.clone())?;
        let mut pages = slots[places].iter().filter_map(|slot| slot.page.get()).peekable();
        let skip = pages.peek().map_or(0, |page| page.rank(from));
        let records = pages
            .enumerate()
            .flat_map(move |(place, page)| page.records(if place == 0 { skip } else { 0 }));
        Ok(records.take_while(move |(key, _)| key.starts_with(prefix)))
    }

    /// The records in every page that one copy or the other still has.
    pub(super) fn salvage(&self) -> Result<Vec<Record<'_>>> {
        let slots = match self.slots() {
            Err(fault) if fault.is_damage() => &[],
            slots => slots?,
        };
        for place in 0..slots.len() {
            self.load(slots, place..place + 1)
                .or_else(|f| if f.is_damage() { Ok(()) } else { Err(f) })?;
        }
        Ok(slots
            .iter()
            .filter_map(|slot| slot.page.get())
            .flat_map(|page| page.records(0))
            .collect())
    }

    /// The copies that are not as they were written.
    pub(super) fn damaged_copies(&self) -> Result<Vec<File>> {
        let (slots, TableListing { id, len, contents }) = (self.slots()?, self.listing);
        let pages =
            || slots.iter().map(|slot| slot.range.clone()).chain(std::iter::once(contents..len));
        let mut damaged = Vec::new();
        for (copy, file) in self.listing.files().into_iter().enumerate() {
            let is_sound = match self.read(copy, 0..len) {
                Err(fault) if fault.is_damage() => false,
                read => {
                    read.map(|all| pages().all(|page| sound_page(id, &all, 0, page).is_some()))?
                }
            };
            damaged.extend((!is_sound).then_some(file));
        }
        Ok(damaged)
    }

    fn slots(&self) -> Result<&[Slot]> {
        if let Some(slots) = self.slots.get() {
            return Ok(slots);
        }
        // A small table comes whole with this one read.
        let TableListing { id, len, contents } = self.listing;
        let start = contents.min(len.saturating_sub(1)).saturating_sub(self.backend.read_cost());
        let slots = self.read_either(start..len, |bytes| {
            let page = sound_page(id, bytes, start, contents..len)?;
            u64::take(&mut &page[..]).filter(|&count| count <= contents.div_ceil(PAGE as u64))?;
            let pages = Vec::<(Vec<u8>, u64)>::take(&mut &page[..])?;
            let ends: Vec<_> =
                pages.iter().skip(1).map(|&(_, offset)| offset).chain([contents]).collect();
            let slot =
                |((first, offset), end)| Slot { first, range: offset..end, page: OnceLock::new() };
            let slots: Vec<_> = pages.into_iter().zip(ends).map(slot).collect();
            slots.iter().all(|slot| !slot.range.is_empty()).then_some(())?;
            self.fill(&slots, bytes, start);
            Some(slots)
        })?;
        Ok(self.slots.get_or_init(|| slots))
    }

    /// Each miss reads further around itself, so that many lookups take few reads.
    fn load(&self, slots: &[Slot], places: Range<usize>) -> Result<()> {
        let absent = || slots[places.clone()].iter().filter(|slot| slot.page.get().is_none());
        let (Some(first), Some(last)) = (absent().next(), absent().next_back()) else {
            return Ok(());
        };
        let misses = self.misses.fetch_add(1, Ordering::Relaxed).min(64);
        let margin = misses * self.backend.read_cost() / 4;
        let start = first.range.start.saturating_sub(margin);
        self.read_either(start..self.listing.len.min(last.range.end + margin), |bytes| {
            let near = slots.partition_point(|slot| slot.range.start < start);
            self.fill(&slots[near..], bytes, start);
            absent().next().is_none().then_some(())
        })
    }

    /// Keeps the sound pages of `slots` in `bytes`, which were read at `start`.
    fn fill(&self, slots: &[Slot], bytes: &Bytes, start: u64) {
        let held = slots.iter().take_while(|slot| slot.range.end <= start + bytes.len() as u64);
        for slot in held.filter(|slot| slot.page.get().is_none()) {
            if let Some(page) =
                sound_page(self.listing.id, bytes, start, slot.range.clone()).and_then(Page::parse)
            {
                _ = slot.page.set(page);
            }
        }
    }

    fn read_either<T>(&self, range: Range<u64>, parse: impl Fn(&Bytes) -> Option<T>) -> Result<T> {
        let damaged = || self.backend.damaged(self.listing.files()[0], "it fails its checksum");
        let read = |copy| parse(&self.read(copy, range.clone())?).ok_or_else(damaged);
        read(0).or_else(|fault| match fault.is_damage() {
            true => read(1).map_err(|other| if other.is_damage() { fault } else { other }),
            false => Err(fault),
        })
    }

    fn read(&self, copy: usize, range: Range<u64>) -> Result<Bytes> {
        Ok(self.copies[copy].clone()?.read(range).wait()?.bytes)
    }
}

/// The content of the page at `range`, if `bytes`, which were read at `start`, hold it undamaged.
fn sound_page(id: FileId, bytes: &Bytes, start: u64, range: Range<u64>) -> Option<Bytes> {
    let page = bytes
        .get(range.start.checked_sub(start)? as usize..range.end.checked_sub(start)? as usize)?;
    check_page(id, range.start, page).map(|content| bytes.slice_ref(content))
}

impl Page {
    fn parse(bytes: Bytes) -> Option<Self> {
        let (mut rest, mut records) = (&bytes[..], Vec::new());
        while !rest.is_empty() {
            let key = take_bytes(&mut rest)?;
            let key_end = bytes.len() - rest.len();
            let value = if bool::take(&mut rest)? { Some(take_bytes(&mut rest)?) } else { None };
            let end = bytes.len() - rest.len();
            let value_start = value.map_or(usize::MAX, |value| end - value.len());
            records.push([key_end - key.len(), key_end, value_start, end].map(|at| at as u32));
        }
        Some(Self { bytes, records })
    }

    /// How many of its keys come before `key`.
    #[inline]
    fn rank(&self, key: &[u8]) -> usize {
        self.records.partition_point(|at| is_less(&self.bytes[at[0] as usize..at[1] as usize], key))
    }

    fn records(&self, skip: usize) -> impl Iterator<Item = Record<'_>> {
        self.records[skip..].iter().map(|at| {
            let [key, key_end, value, end] = at.map(|at| at as usize);
            (&self.bytes[key..key_end], self.bytes.get(value..end))
        })
    }
}

/// Most keys differ in their first 16 bytes, and comparing those as a number spares a call.
#[inline]
fn is_less(a: &[u8], b: &[u8]) -> bool {
    match (a.first_chunk(), b.first_chunk()) {
        (Some(&a), Some(&b)) if a != b => u128::from_be_bytes(a) < u128::from_be_bytes(b),
        _ => a < b,
    }
}
