//! Checking the files of the catalog, and rebuilding a store from its segments.

use std::sync::Arc;

use cid::Cid;
use hashbrown::{HashMap, HashSet};

use super::backend::{File, HeadCopy, Listed};
use super::catalog::records::{HOLES, MARK, Moved, NAME, SEGMENT, file_key};
use super::catalog::{Catalog, DISCARD, Head, NextView, Place, View};
use super::fault::{Fault, Result};
use super::index::{self, IndexRecord, Places};
use super::segment::{self, Caches, Segment, SegmentReader, block_of};
use super::stage::{Fate, Staging};
use crate::error::Malformed;
use crate::format::{Digests, Formats, Link, Name};
use crate::host::unix_time;

/// What a recovery found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Recovered {
    /// The blocks that match their hash.
    pub blocks: u64,
    /// The names that it has bound under `recovered/`.
    pub names: Vec<(Name, Cid)>,
}

/// Reads every file of the catalog, and every index. Returns those that it has mended from their
/// other copy.
pub(super) fn audit(catalog: &Catalog) -> Result<Vec<String>> {
    let backend = &catalog.backend;
    let tables = catalog.read(|view| {
        view.indexes.chunks(1).try_for_each(|index| index::scan(index, |_| false, |_| Ok(())))?;
        view.damaged_tables()
            .map(|files| Vec::from_iter(files.into_iter().filter(|_| !view.is_format1())))
    })?;
    // A commit may have replaced a table meanwhile.
    let (turn, view) = (backend.take_turn()?, catalog.refresh()?);
    let mut damaged: Vec<_> =
        (&view.head.files() & &HashSet::from_iter(tables)).iter().map(|it| it.path()).collect();
    for copy in [HeadCopy::Main, HeadCopy::Spare].into_iter().filter(|_| !view.is_format1()) {
        if backend.read_copy(copy)?.is_none_or(|bytes| catalog.decode(&bytes).is_err()) {
            damaged.push(copy.path().into());
        }
    }
    drop(turn);
    let damaged: Vec<_> = damaged.iter().map(|path| backend.describe(path)).collect();
    match damaged.first().map(|first| {
        (
            first,
            catalog.commit(|_, next| {
                next.compact = true;
                Ok(())
            }),
        )
    }) {
        Some((first, Err(Fault::ReadOnly(_) | Fault::Denied { .. }))) => Err(Fault::Damaged(
            first.clone(),
            Malformed("its other copy is sound, but the store is read-only"),
        )),
        Some((_, Err(fault))) => Err(fault),
        _ => Ok(damaged),
    }
}

/// Replaces the indexes with one made by hashing every segment, and keeps all of the catalog that
/// can be read. It changes nothing until its one commit.
pub(super) fn recover(place: Arc<dyn Place>, formats: &Formats) -> Result<Recovered> {
    let mut catalog = Catalog::new(place, formats.clone());
    let backend = catalog.backend.clone();
    if let Err(fault) = catalog.refresh() {
        catalog.stand_in = Some(
            fault.is_damage().then(|| stand_in(&catalog)).transpose()?.flatten().ok_or(fault)?,
        );
    }
    catalog.prepare_writing()?;
    // What is under a claim is its writer's to publish, or the next one's to adopt. That takes a
    // catalog which knows whether it was published already.
    let (mut unclaimed, mut abandoned) = (backend.list()?, Vec::new());
    for id in backend.claimed()? {
        let stage =
            catalog.stand_in.as_ref().map(|_| Staging::take_over(&backend, 0, id)).transpose()?;
        let stage = stage.flatten().map(|(stage, _)| stage);
        let claim = stage.as_ref().and_then(|stage| stage.claim());
        unclaimed.retain(|it| {
            it.file.id != id || claim.is_some_and(|claim| claim.make_durable(it.file).is_ok())
        });
        abandoned.extend(stage);
    }
    let unclaimed: HashSet<_> = unclaimed.into_iter().map(|listed| listed.file).collect();

    let start = catalog.refresh()?;
    let mut salvaged = View::clone(&start);
    salvaged.salvage_tables()?;
    let (known, condemned, mut listed) =
        (salvaged.segments()?, salvaged.condemned()?, backend.list()?);
    let is_stray = |file: &File| unclaimed.contains(file) && !condemned.contains_key(file);
    listed.retain(|it| {
        it.file.kind.is_segment() && (known.contains_key(&it.file) || is_stray(&it.file))
    });
    listed.sort_by_key(|it| (!known.contains_key(&it.file), it.time, it.file));

    let mut found = Found::scan(&start, formats, &listed, &known)?;
    found.keep_sound_entries(&start)?;
    let stage = Staging::new(&backend, start.head.epoch, None)?;
    // When each block arrived is lost with its index, and 0 is the stamp that is always safe.
    let (index, file) = found.places.write(&stage, |_| 0)?;
    stage.finish(vec![file])?;

    catalog.place.close_format1()?;
    let (names, _) = catalog.commit(|base, next| {
        next.take_in([&stage])?;
        let index = IndexRecord { seen: next.head.clock, ..index };
        if base.head.epoch != start.head.epoch
            || !next.head.replace_indexes(&start.head.indexes, index)
        {
            return Err(Fault::Contended(backend.to_string()));
        }
        known.keys().for_each(|&file| next.delete(file_key(SEGMENT, file)));
        found
            .segments
            .iter()
            .for_each(|(file, segment)| next.put(file_key(SEGMENT, *file), segment));
        rebuild_records(next, &found.heads())
    })?;
    abandoned.iter().for_each(|stage| _ = stage.set_fate(Fate::Keep));
    Ok(Recovered { blocks: index.entries, names })
}

/// The spare of a head that cannot be read, or else an empty one for the hash of the segments.
fn stand_in(catalog: &Catalog) -> Result<Option<Head>> {
    let backend = &*catalog.backend;
    if let Some(head) =
        backend.read_copy(HeadCopy::Spare)?.and_then(|bytes| catalog.decode(&bytes).ok())
    {
        return Ok(Some(head));
    }
    let mut listed = backend.list()?;
    listed.sort_by_key(|listed| listed.len);
    for listed in listed.into_iter().filter(|listed| listed.file.kind.is_segment()) {
        if let Some(hash) = segment::hash_in(backend, listed, &catalog.formats)? {
            // No session that is still running may take this for the catalog that it knew.
            let clock = unix_time() << 16;
            return Ok(Some(Head { clock, findings: clock, ..Head::new(hash) }));
        }
    }
    Ok(None)
}

/// Keeps what can be read of the names and their log, and binds the `heads` that neither knows.
fn rebuild_records(next: &mut NextView, heads: &[Cid]) -> Result<Vec<(Name, Cid)>> {
    let are_certain =
        next.names().map(|_| true).or_else(|f| if f.is_damage() { Ok(false) } else { Err(f) })?;
    next.salvage_tables()?;
    let (names, log) = (next.names()?, next.log(0)?);
    // With a page gone, any name that is left may have moved since, or been deleted.
    let mut unsure = Vec::new();
    if !are_certain {
        unsure.extend(names.iter().map(|(name, target)| (name.to_string(), *target)));
        [NAME, HOLES].into_iter().try_for_each(|kind| next.retain(kind, |_, _| Some(false)))?;
    }
    let logged =
        log.iter().flat_map(|moved| [moved.old, moved.new]).flatten().filter(|_| are_certain);
    let known: HashSet<_> =
        names.iter().map(|&(_, target)| target).chain(logged).map(|cid| *cid.hash()).collect();
    unsure.extend(
        heads
            .iter()
            .filter(|head| !known.contains(head.hash()))
            .map(|head| (head.to_string(), *head)),
    );

    let mut bound = Vec::new();
    for (text, target) in unsure {
        let name = Name::new(&format!("recovered/{text}"))
            .or_else(|_| Name::new(&format!("recovered/{target}")));
        let name = name.map_err(|_| next.bad_record())?;
        let old = next.target(&name)?;
        next.apply(&Moved { time: unix_time(), name: name.clone(), old, new: Some(target) });
        bound.push((name, target));
    }
    [MARK, DISCARD].into_iter().try_for_each(|kind| next.retain(kind, |_, _| Some(false)))?;
    next.head.add_finding();
    next.head.cuts.clear();
    (next.head.discards, next.compact) = (false, true);
    Ok(bound)
}

/// What the segments hold.
struct Found {
    places: Places,
    segments: Vec<(File, Segment)>,
    /// The blocks that only unlisted segments have, by number, with the form of their CIDs.
    adopted: Vec<(u32, bool, u64)>,
    linked: Digests,
    hash: crate::format::HashFn,
}

impl Found {
    fn scan(
        view: &View,
        formats: &Formats,
        listed: &[Listed],
        known: &HashMap<File, Segment>,
    ) -> Result<Self> {
        let (hash, len) = (view.hash, view.hash.digest_len());
        let (mut places, mut linked) = (Places::new(len), Digests::new(len));
        let (mut segments, mut adopted) = (Vec::new(), Vec::new());
        // With a part of the names gone, any block may be a head.
        let lacks_names = view.names().is_err();
        let is_unlisted = |file| lacks_names || !known.contains_key(file);
        let seeks_heads = listed.iter().any(|listed| is_unlisted(&listed.file));
        for it in listed {
            let is_unlisted = is_unlisted(&it.file);
            let scanned = segment::scan(&*view.backend, *it, hash, |link, data, location| {
                let number = places.add(link.digest, location).filter(|_| is_unlisted);
                adopted.extend(number.map(|number| (number, link.v0, link.codec)));
                if seeks_heads {
                    _ = formats.children(hash, link, data, &mut |child| {
                        Ok(_ = linked.insert(child.digest))
                    });
                }
            })?;
            // Damaged stretches count as garbage.
            let before = known.get(&it.file).copied().unwrap_or(scanned);
            segments.push((
                it.file,
                Segment { len: it.len, size: scanned.size.max(before.size), ..before },
            ));
        }
        Ok(Self { places, segments, adopted, linked, hash })
    }

    /// Damage to the head of a section hides it from a scan, but an index may still lead to it.
    fn keep_sound_entries(&mut self, view: &View) -> Result<()> {
        let reader = SegmentReader::new(&view.backend, &Arc::new(Caches::new()));
        let files: HashSet<_> = self.segments.iter().map(|&(file, _)| file).collect();
        for index in view.indexes.chunks(1) {
            let kept = index::scan(
                index,
                |entry| files.contains(&entry.location.segment()),
                |entries| {
                    for entry in entries {
                        if self.places.find(entry.digest).is_none()
                            && let [Some(block)] =
                                &reader.read(&[Some(entry.location)], block_of)?[..]
                            && self.hash.verifies(entry.digest, block)
                        {
                            self.places.add(entry.digest, entry.location);
                        }
                    }
                    Ok(())
                },
            );
            kept.or_else(|fault| if fault.is_damage() { Ok(()) } else { Err(fault) })?;
        }
        Ok(())
    }

    /// The adopted blocks that no block links to.
    fn heads(&self) -> Vec<Cid> {
        let link = |&(number, v0, codec): &(u32, bool, u64)| Link {
            v0,
            codec,
            hash: self.hash.code(),
            digest: self.places.digests.get(number),
        };
        let heads =
            self.adopted.iter().map(link).filter(|link| self.linked.find(link.digest).is_none());
        heads.filter_map(|link| link.to_cid()).collect()
    }
}
