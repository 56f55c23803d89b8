//! Garbage collection: claim the catalog, mark, copy what stays, commit, and sweep.
//!
//! The commit starts a new epoch, in which no earlier session can commit. So whatever was in the
//! bucket before it, and is not named by it, will never be needed.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use bytes::{Buf, Bytes};
use hashbrown::{HashMap, HashSet};

use super::bucket::{Bucket, Listed, Object};
use super::error::{Result, S3Error};
use super::names::Move;
use super::reader::Reader;
use super::state::{Claim, Permit, State};
use super::upload::Upload;
use super::{S3Store, Shared, writer};
use crate::durable::{Collected, Gc, Moved};
use crate::error::{Error, Malformed};
use crate::host::unix_time;
use crate::job::Reachable;
use crate::machine::Output;
use crate::segment::index::{Entry, Layout, Listing};
use crate::segment::{self, Census, FileId, Location, Segment, Segments};
use crate::store::StoreResult;

/// How long a claim outlives a collection that has died.
const CLAIM: Duration = Duration::from_secs(120);

pub(super) fn collect(shared: &Arc<Shared>, options: &Gc) -> Result<Collected, Error> {
    let id = FileId::random();
    let claim = |state: &mut State| {
        state.head.claim = Some(Claim { id, expires: unix_time() + CLAIM.as_secs() });
        Permit { epoch: state.head.epoch, claim: Some(id) }
    };
    // Taking over from another collection is safe, since that one then cannot commit.
    let permit = shared.catalog.commit_unchecked(|state| Ok(claim(state)))?;
    let committed = thread::scope(|scope| {
        let (_running, stopped) = mpsc::channel::<()>();
        scope.spawn(move || {
            while stopped.recv_timeout(CLAIM / 4) == Err(RecvTimeoutError::Timeout) {
                _ = shared.catalog.commit(permit, claim);
            }
        });
        mark_and_compact(shared, permit, options)
    });
    let (collected, garbage) = committed.map_err(|error| {
        match shared.catalog.commit(permit, |state| state.head.claim = None) {
            // Whoever took over may have deleted what this one was reading.
            Err(S3Error::Superseded) if !is_unconfirmed(&error) => S3Error::Superseded.into(),
            _ => error,
        }
    })?;
    shared.bucket.delete(garbage)?;
    Ok(collected)
}

fn is_unconfirmed(error: &Error) -> bool {
    matches!(error, Error::Store(error) if matches!(error.downcast_ref(), Some(S3Error::Unconfirmed(_))))
}

/// Returns what it did, and the objects that are now garbage.
fn mark_and_compact(
    shared: &Arc<Shared>,
    permit: Permit,
    options: &Gc,
) -> Result<(Collected, Vec<Object>), Error> {
    let (state, spares) = (shared.catalog.latest(), options.spares());
    let mut log = shared.catalog.log(&state)?;
    let marking = options.marking(state.names().all(), log.iter().cloned().map(Moved::from));
    let live = crate::blocking::local(marking, &S3Store::new(shared.clone(), permit.claim))?;
    log.retain(|step| spares(step.time));
    compact(shared, permit, &live, log, spares)
}

fn compact(
    shared: &Shared,
    permit: Permit,
    live: &Reachable,
    log: Vec<Move>,
    spares: impl Fn(u64) -> bool + Copy,
) -> Result<(Collected, Vec<Object>), Error> {
    // Marking may have discarded blocks. From here on, only the claim changes.
    let mut next = State::clone(&shared.catalog.latest());
    let listed = shared.bucket.list()?;
    let segments: HashMap<_, _> = listed.iter().filter_map(segment).map(|s| (s.id, s)).collect();
    let is_live = |entry: &Entry<'_>| live.has_block(&shared.hash.wrap(entry.digest));

    let mut census = Census::new(&segments.values().copied().collect::<Vec<_>>(), spares);
    let (mut collected, mut stays, mut in_use) = (Collected::default(), Vec::new(), HashSet::new());
    shared.indexes.scan(&next.head.indexes, |entry| {
        let Location { segment, .. } = entry.location;
        let stored = segments.get(&segment).is_some_and(|s| entry.location.end() <= s.len);
        let live = is_live(&entry);
        if live && !stored {
            return Err(unsound(shared, segment));
        }
        let keeps = stored && census.keeps(&entry, live);
        stays.push(keeps);
        in_use.extend(keeps.then_some(segment));
        Ok(())
    })?;
    collected.kept_blocks = stays.iter().filter(|&&stays| stays).count() as u64;
    collected.removed_blocks = stays.len() as u64 - collected.kept_blocks;

    let mut retired = census.retired();
    retired.retain(|segment| in_use.remove(&segment.id));
    let (moved, written) = relocate(shared, &next.head.indexes, &stays, &retired)?;

    let mut stays = stays.into_iter();
    let index = shared.indexes.rewrite(&next.head.indexes, |entry| {
        let location = moved.get(&entry.location).copied().unwrap_or(entry.location);
        stays.next()?.then_some(Entry { location, ..entry })
    })?;
    next.head.indexes = vec![index];
    next.retain_orphans(|id| in_use.contains(&id) && spares(segments[&id].time));
    next.head.logs.clear();
    shared.catalog.fold(&mut next, log, |root| live.has_node(root))?;

    // The marks go in the very commit that makes the blocks under them disappear.
    shared.catalog.commit(permit, |state| state.finish_collection(&next))?;

    let mut needed = next.head.objects();
    needed.extend(in_use.iter().copied().map(Object::Segment));
    let freed = segments.values().filter(|s| !in_use.contains(&s.id)).map(|s| s.len).sum::<u64>();
    collected.freed_bytes = freed.saturating_sub(written);
    let garbage = listed.into_iter().map(|listed| listed.object);
    Ok((collected, garbage.filter(|object| !needed.contains(object)).collect()))
}

fn segment(listed: &Listed) -> Option<Segment> {
    let Listed { object: Object::Segment(id), time, len } = *listed else { return None };
    Some(Segment { id, time, len })
}

/// Copies the blocks that stay out of `retired`. Returns where each went, and the bytes written.
fn relocate(
    shared: &Shared,
    indexes: &[Listing],
    stays: &[bool],
    retired: &[Segment],
) -> Result<(HashMap<Location, Location>, u64), Error> {
    if retired.is_empty() {
        return Ok((HashMap::new(), 0));
    }
    let (ids, layout): (HashSet<_>, _) =
        (retired.iter().map(|s| s.id).collect(), Layout::of(shared.hash));
    let (mut moving, mut stays) = (layout.header().to_vec(), stays.iter());
    shared.indexes.scan(indexes, |entry| {
        if stays.next() == Some(&true) && ids.contains(&entry.location.segment) {
            entry.put(&mut moving);
        }
        Ok(())
    })?;

    let before = layout.unlisted(&moving);
    let mut after: Vec<_> = before.iter().collect();
    let copier = Copier(&shared.bucket, Reader::new(shared.bucket.clone()));
    let written = segment::relocate(&copier, shared.hash, retired, &mut after)?;
    let moved = before.iter().zip(after).map(|(old, new)| (old.location, new.location));
    Ok((moved.collect(), written.iter().map(|segment| segment.len).sum()))
}

struct Copier<'a>(&'a Bucket, Reader);

impl Segments for Copier<'_> {
    type Open = Upload;
    const FULL: u64 = writer::MAX_SEGMENT;

    fn read(&self, locations: &[Option<Location>]) -> StoreResult<Vec<Option<Bytes>>> {
        Ok(self.1.read(locations)?)
    }

    fn create(&self, id: FileId) -> StoreResult<Upload> {
        Ok(Upload::new(self.0, Object::Segment(id), u32::MAX.into()))
    }

    fn append(&self, upload: &mut Upload, mut bytes: Output) -> StoreResult<()> {
        // A section would keep alive the whole page that it was read with.
        Ok(upload.write(bytes.copy_to_bytes(bytes.remaining()))?)
    }

    fn finish(&self, upload: Upload) -> StoreResult<()> {
        Ok(upload.finish()?)
    }
}

fn unsound(shared: &Shared, segment: FileId) -> S3Error {
    let fault = Malformed("it lacks a block that its index lists; run verify");
    S3Error::Damaged(shared.bucket.describe(Object::Segment(segment)), fault)
}
