//! A collection's copying: out of retired segments into new ones, under one new index.

use std::sync::Arc;

use cid::Cid;
use hashbrown::HashMap;

use super::backend::File;
use super::catalog::View;
use super::census::Census;
use super::index::{self, Entry, IndexRecord, IndexWriter, Places};
use super::segment::{OpenSegments, Segment, block_of};
use super::shared::Shared;
use super::stage::Staging;
use crate::error::Error;
use crate::format::{Codec, Link, varint};

/// Files that are durable, and that no head names yet.
#[derive(Default)]
pub(super) struct Rewritten {
    pub(super) index: IndexRecord,
    pub(super) segments: Vec<(File, Segment)>,
    pub(super) stages: Vec<Arc<Staging>>,
}

/// Writes the index of the entries of `view` that `stays` picks, with copies of those in `retired`.
pub(super) fn rewrite(
    shared: &Shared,
    view: &View,
    stays: &[bool],
    retired: &[File],
    census: &Census,
) -> Result<Rewritten, Error> {
    let ranks: HashMap<File, usize> = retired.iter().copied().zip(0..).collect();
    let moves =
        |entry: &Entry<'_>| !ranks.is_empty() && ranks.contains_key(&entry.location.segment());
    let each_kept = |visit: &mut dyn FnMut(&Entry<'_>) -> _| {
        let mut stays = stays.iter();
        index::scan(&view.indexes, view.shows()?, |entries| {
            entries
                .iter()
                .zip(&mut stays)
                .filter(|(_, stays)| **stays)
                .try_for_each(|(entry, _)| visit(entry))
        })
    };
    let (mut moving, mut rewritten) = (Places::new(view.hash.digest_len()), Rewritten::default());
    if !retired.iter().all(|file| census.is_empty(file)) {
        each_kept(&mut |entry| {
            Ok(_ = moves(entry).then(|| moving.add(entry.digest, entry.location)))
        })?;
    }
    let mut order = Vec::from_iter(0..moving.len());
    order.sort_by_cached_key(|&number| {
        let at = moving.locations[number];
        (ranks[&at.segment()], at.offset, at.within)
    });
    let mut rest = &order[..];
    while !rest.is_empty() {
        copy(shared, view, census, (&mut moving, &mut rest), &mut rewritten)?;
    }

    let stage = Staging::new(&view.backend, view.head.epoch, None)?;
    let (mut index, mut moved) =
        (IndexWriter::new(&stage, view.hash.digest_len())?, moving.locations.iter());
    each_kept(&mut |entry| {
        let copy = moves(entry).then(|| moved.next()).flatten();
        index.push(&Entry { location: copy.copied().unwrap_or(entry.location), ..*entry })
    })?;
    let (listing, file) = index.end()?;
    stage.finish(vec![file])?;
    rewritten.index = listing;
    rewritten.stages.push(stage);
    Ok(rewritten)
}

/// Fills one draft with the first of the blocks whose numbers are in `rest`, and points `moving` at
/// the copies. The new segments are as old as the youngest of their sources.
fn copy(
    shared: &Shared,
    view: &View,
    census: &Census,
    (moving, rest): (&mut Places, &mut &[usize]),
    rewritten: &mut Rewritten,
) -> Result<(), Error> {
    const BATCH: u64 = 4 << 20;
    let (hash, reader, numbers) = (view.hash, shared.reader(), *rest);
    let stage = Staging::new(&view.backend, view.head.epoch, None)?;
    let (mut draft, mut time) = (OpenSegments::new(stage, hash.digest_len(), view.head.level()), 0);
    while !rest.is_empty() && !draft.is_full(view.backend.is_local()) {
        let mut bytes = 0;
        let mut from = Vec::new();
        for &number in rest.iter() {
            from.push(Some(moving.locations[number]));
            bytes += u64::from(moving.locations[number].size);
            if bytes >= BATCH {
                break;
            }
        }
        let batch = rest.split_off(..from.len()).unwrap_or_default();
        for (&number, section) in batch.iter().zip(reader.read(&from, |section| section)?) {
            let (digest, section) =
                (moving.digests.get(number as u32), section.unwrap_or_default());
            let raw = Link { v0: false, codec: Codec::RAW.code(), hash: hash.code(), digest };
            // The source is about to be deleted, so each block is hashed to be sure of having it.
            let (mut head, data) = (&section[..], block_of(section.clone()));
            if !hash.verifies(digest, &data) {
                return Err(Error::Damaged(Cid::new_v1(raw.codec, hash.wrap(digest))));
            }
            let link = varint::take(&mut head).and_then(|_| Link::take(&mut head)).ok();
            draft.append(
                link.filter(|link| link.is_ref(&hash) && link.digest == digest).unwrap_or(raw),
                &data,
            )?;
            time = census.0[&moving.locations[number].segment()].segment.time.max(time);
        }
        draft.write()?;
    }
    let sealed = draft.seal()?;
    numbers
        .iter()
        .zip(&sealed.places.locations)
        .for_each(|(&number, &copy)| moving.locations[number] = copy);
    sealed.stage.finish(sealed.sinks)?;
    rewritten
        .segments
        .extend(sealed.segments.iter().map(|&(file, it)| (file, Segment { time, ..it })));
    rewritten.stages.push(sealed.stage);
    Ok(())
}
