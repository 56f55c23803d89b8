//! Reading many blocks with few reads.

use std::ops::Range;

use bytes::{Buf, Bytes};

use super::{FileId, Location};
use crate::format::{Link, varint};

/// One read, and the slots of a `get` that it fills.
pub(crate) struct Span {
    pub(crate) segment: FileId,
    pub(crate) range: Range<u64>,
    pub(crate) slots: Vec<(usize, Location)>,
}

/// The first of `locations` that fit the budget of a `get`.
pub(crate) fn within_budget(
    locations: impl Iterator<Item = Option<Location>>,
    budget: usize,
) -> Vec<Option<Location>> {
    let (mut taken, mut bytes) = (Vec::new(), 0);
    for location in locations {
        bytes += location.map_or(0, |location| location.len as usize);
        taken.push(location);
        if bytes >= budget {
            break;
        }
    }
    taken
}

/// Joins the sections that lie at most `max_gap` bytes apart.
pub(crate) fn spans(locations: &[Option<Location>], max_gap: u64) -> Vec<Span> {
    let found =
        locations.iter().enumerate().filter_map(|(slot, location)| Some((slot, (*location)?)));
    let mut slots: Vec<_> = found.collect();
    slots.sort_unstable_by_key(|&(_, location)| location);
    let near = |(_, a): &(usize, Location), (_, b): &(usize, Location)| {
        a.segment == b.segment && u64::from(b.offset) <= a.end() + max_gap
    };
    let span = |slots: &[(usize, Location)]| {
        let (first, end) = (slots[0].1, slots.iter().map(|(_, location)| location.end()).max());
        Span {
            segment: first.segment,
            range: first.offset.into()..end.unwrap_or(0),
            slots: slots.to_vec(),
        }
    };
    slots.chunk_by(near).map(span).collect()
}

impl Span {
    /// Fills its slots with what `part` takes from each section. One that the file is too short for
    /// is absent.
    pub(crate) fn fill(
        &self,
        read: &Bytes,
        blocks: &mut [Option<Bytes>],
        part: impl Fn(Bytes) -> Bytes,
    ) {
        for &(slot, location) in &self.slots {
            let start = (u64::from(location.offset) - self.range.start) as usize;
            let section = start..start + location.len as usize;
            blocks[slot] = (section.end <= read.len()).then(|| part(read.slice(section)));
        }
    }
}

/// The data in a section. If its head is damaged, whatever comes out fails the check of its hash.
#[inline]
pub(crate) fn block_of(mut section: Bytes) -> Bytes {
    let mut data = &section[..];
    _ = varint::take(&mut data).and_then(|_| Link::take(&mut data));
    section.advance(section.len() - data.len());
    section
}
