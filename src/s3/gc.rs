//! Garbage collection: claim the catalog, mark, copy what stays, commit, and sweep.
//!
//! The commit starts a new epoch, in which no earlier session can commit. So whatever was in the
//! bucket before it, and is not named by it, will never be needed.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use bytes::Bytes;
use hashbrown::{HashMap, HashSet};

use super::bucket::{Listed, Object};
use super::error::{Result, S3Error};
use super::names::Move;
use super::reader::Reader;
use super::state::{Claim, Permit, State};
use super::upload::Upload;
use super::{S3Store, Shared, writer};
use crate::durable::{Collected, Gc, Moved, unix_time};
use crate::error::{Error, Malformed};
use crate::format::car;
use crate::job::Reachable;
use crate::segment::index::Entry;
use crate::segment::{self, Census, FileId, Location, Segment};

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
    Ok(compact(shared, permit, &live, log, spares)?)
}

fn compact(
    shared: &Shared,
    permit: Permit,
    live: &Reachable,
    log: Vec<Move>,
    spares: impl Fn(u64) -> bool + Copy,
) -> Result<(Collected, Vec<Object>)> {
    // Marking may have discarded blocks. From here on, only the claim changes.
    let mut next = State::clone(&shared.catalog.latest());
    let listed = shared.bucket.list()?;
    let segments: HashMap<_, _> = listed.iter().filter_map(segment).map(|s| (s.id, s)).collect();
    let is_live = |entry: &Entry<'_>| live.has_block(&shared.hash.wrap(entry.digest));

    let mut census = Census::new(&segments.values().copied().collect::<Vec<_>>(), spares);
    let (mut collected, mut stays, mut kept) = (Collected::default(), Vec::new(), Vec::new());
    shared.indexes.scan(&next.head.indexes, |entry| {
        let Location { segment, .. } = entry.location;
        let stored = segments.get(&segment).is_some_and(|s| entry.location.end() <= s.len);
        let live = is_live(&entry);
        if live && !stored {
            return Err(unsound(shared, segment));
        }
        let keeps = stored && census.keeps(&entry, live);
        stays.push(keeps);
        kept.extend(keeps.then_some(entry.location));
        Ok(())
    })?;
    collected.kept_blocks = kept.len() as u64;
    collected.removed_blocks = (stays.len() - kept.len()) as u64;

    let retired = census.retired();
    let ranks: HashMap<_, _> = retired.iter().zip(0usize..).map(|(s, rank)| (s.id, rank)).collect();
    let unmoved = kept.extract_if(.., |location| !ranks.contains_key(&location.segment));
    let in_use: HashSet<_> = unmoved.map(|location| location.segment).collect();
    kept.sort_by_cached_key(|location| (ranks[&location.segment], location.offset));
    let (moved, written) = relocate(shared, &kept)?;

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

/// Copies `sections` to new segments. Returns where each went, and the bytes written.
fn relocate(
    shared: &Shared,
    mut sections: &[Location],
) -> Result<(HashMap<Location, Location>, u64)> {
    let reader = Reader::new(shared.bucket.clone());
    let (mut moved, mut written) = (HashMap::with_capacity(sections.len()), 0);
    while !sections.is_empty() {
        let (id, header) = (FileId::random(), Bytes::from(car::header(&[])));
        let mut upload = Upload::new(&shared.bucket, Object::Segment(id), u32::MAX.into());
        let mut len = header.len() as u64;
        upload.write(header)?;
        while !sections.is_empty() && len < writer::MAX_SEGMENT {
            let batch = segment::within_budget(sections.iter().copied().map(Some), 4 << 20);
            let mut run = Vec::new();
            for (&from, section) in sections.iter().zip(reader.read(&batch)?) {
                // The source is about to be deleted, so each block is hashed to be sure of having it.
                let section = section.filter(|section| segment::is_sound(shared.hash, section));
                run.extend_from_slice(&section.ok_or_else(|| unsound(shared, from.segment))?);
                moved.insert(from, Location { segment: id, offset: len as u32, len: from.len });
                len += u64::from(from.len);
            }
            upload.write(run.into())?;
            sections = &sections[batch.len()..];
        }
        upload.finish()?;
        written += len;
    }
    Ok((moved, written))
}

fn unsound(shared: &Shared, segment: FileId) -> S3Error {
    let fault = Malformed("it lacks a block that its index lists; run verify");
    S3Error::Damaged(shared.bucket.describe(Object::Segment(segment)), fault)
}
