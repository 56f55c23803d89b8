//! Garbage collection's copying: out of retired segments, into new ones.

use std::collections::HashMap;

use bytes::Bytes;
use cid::Cid;

use super::index::Entry;
use super::{FileId, Location, Segment, block_of, within_budget};
use crate::error::Error;
use crate::format::{Codec, HashFn, car};
use crate::machine::Output;
use crate::store::StoreResult;

/// A store's segments, as the copying needs them.
pub(crate) trait Segments {
    /// A segment that is being written.
    type Open;
    /// A segment this long takes no more.
    const FULL: u64;

    /// The whole sections at `locations`.
    fn read(&self, locations: &[Option<Location>]) -> StoreResult<Vec<Option<Bytes>>>;
    fn create(&self, id: FileId) -> StoreResult<Self::Open>;
    fn append(&self, segment: &mut Self::Open, bytes: Output) -> StoreResult<()>;
    /// Makes the segment durable.
    fn finish(&self, segment: Self::Open) -> StoreResult<()>;
}

/// Copies the blocks of the `entries` that lie in `retired`, in their old order, and points the
/// entries at the copies. Each new segment is as old as the youngest of its sources.
pub(crate) fn relocate<S: Segments>(
    store: &S,
    hash: HashFn,
    retired: &[Segment],
    entries: &mut [Entry<'_>],
) -> Result<Vec<Segment>, Error> {
    let ranks: HashMap<_, _> = retired.iter().zip(0usize..).map(|(s, rank)| (s.id, rank)).collect();
    let mut moving: Vec<_> =
        entries.iter_mut().filter(|entry| ranks.contains_key(&entry.location.segment)).collect();
    moving.sort_by_cached_key(|entry| (ranks[&entry.location.segment], entry.location.offset));

    let (mut written, mut rest) = (Vec::new(), &mut moving[..]);
    while !rest.is_empty() {
        let header = Bytes::from(car::header(&[]));
        let mut copy = Segment { id: FileId::random(), time: 0, len: header.len() as u64 };
        let (mut open, mut out) = (store.create(copy.id)?, Output::default());
        out.push(|_| {}, header);
        while !rest.is_empty() && copy.len < S::FULL {
            let from = within_budget(rest.iter().map(|entry| Some(entry.location)), 4 << 20);
            let (batch, later) = rest.split_at_mut(from.len());
            for (entry, section) in batch.iter_mut().zip(store.read(&from)?) {
                // The source is about to be deleted, so each block is hashed to be sure of having it.
                let is_sound =
                    |section: &Bytes| hash.verifies(entry.digest, &block_of(section.clone()));
                let damaged =
                    || Error::Damaged(Cid::new_v1(Codec::RAW.code(), hash.wrap(entry.digest)));
                out.push(|_| {}, section.filter(is_sound).ok_or_else(damaged)?);

                let Location { segment, len, .. } = entry.location;
                entry.location = Location { segment: copy.id, offset: copy.len as u32, len };
                copy.time = copy.time.max(retired[ranks[&segment]].time);
                copy.len += u64::from(len);
            }
            store.append(&mut open, std::mem::take(&mut out))?;
            rest = later;
        }
        store.finish(open)?;
        written.push(copy);
    }
    Ok(written)
}
