//! Garbage collection: mark, copy what stays out of wasteful segments, swap, and sweep.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use bytes::Bytes;
use hashbrown::HashSet;

use super::DiskStore;
use super::appender::Appender;
use super::dir;
use super::error::{At, DiskError, Result};
use super::shared::Shared;
use super::view::{self, View};
use crate::dag::Graph;
use crate::durable::{Collected, Gc};
use crate::error::{Error, Malformed};
use crate::host::lock;
use crate::job::Reachable;
use crate::machine::Output;
use crate::segment::index::{Entry, Layout, Listing};
use crate::segment::{self, Builder, Census, FileId, Location, Segment, Segments};
use crate::store::StoreResult;

pub(super) fn collect(store: &DiskStore, options: &Gc) -> Result<Collected, Error> {
    let shared = &store.shared;
    let _alone = shared.exclude_sessions()?;
    lock(&store.handle.writer).publish()?;
    shared.adopt(!options.grace.is_zero())?;

    let spares = options.spares();
    let (names, log) = shared.catalog.read(|catalog| Ok((catalog.names()?, catalog.log()?)))?;
    let marking = options.marking(names, log);
    let live = crate::blocking::local(marking, &DiskStore::new(shared.clone(), true))?;

    // A segment that the catalog does not know may be all that is left of a newer catalog's data.
    let written = |path: &Path| {
        Some(path.metadata().ok()?.modified().ok()?.duration_since(UNIX_EPOCH).ok()?.as_secs())
    };
    let mut strays = unknown_files(shared)?;
    strays.retain(|path| written(path).is_some_and(spares));

    // Sweeping also clears away the copies of a compaction that failed, perhaps on a full disk.
    let collected = compact(shared, &live, spares);
    unknown_files(shared)?.difference(&strays).for_each(|path| dir::retire(path));
    // This process's own open files and maps would keep the space taken.
    shared.view()?;
    collected
}

fn compact(
    shared: &Shared,
    live: &Reachable,
    spares: impl Fn(u64) -> bool + Copy,
) -> Result<Collected, Error> {
    // Listing the segments first means that every entry of a listed segment is in the view.
    let segments = shared.catalog.read(|catalog| catalog.segments())?;
    let view = shared.view()?;
    let mut census = Census::new(&segments, spares);
    let (mut stays, mut in_use) = (Vec::new(), HashSet::new());
    let mut entries = view.merged(|_| true).peekable();
    while entries.peek().is_some() {
        let batch: Vec<_> = entries.by_ref().take(Graph::WARM).collect();
        for (entry, live) in batch.iter().zip(live.has_digests(batch.iter().map(|e| e.digest))) {
            let keeps = census.keeps(entry, live);
            in_use.extend(keeps.then_some(entry.location.segment));
            stays.push(keeps);
        }
    }
    // An entry that points nowhere would make the real place of its block look like garbage.
    shared
        .catalog
        .read(|catalog| catalog.segments())?
        .iter()
        .for_each(|s| _ = in_use.remove(&s.id));
    if !in_use.is_empty() {
        return Err(DiskError::BadIndex(
            shared.dir.data.clone(),
            Malformed("it names an unknown segment"),
        )
        .into());
    }

    let retired = census.retired();
    let (index, written) = rewrite(shared, &view, &stays, &retired)?;
    let expired: HashSet<_> =
        segments.iter().filter(|s| !spares(s.time)).chain(&retired).map(|s| s.id).collect();
    // The marks go in the very transaction that makes the blocks under them disappear.
    shared.replace_indexes(&view.listings(), index, |catalog| {
        catalog.retain_marks(|root| live.has_node(root))?;
        catalog.retain_log(|moved| spares(moved.time))?;
        catalog.clear_discards(&view.discards)?;
        catalog.claim_orphans(|id, _| expired.contains(&id))?;
        retired.iter().try_for_each(|segment| catalog.remove_segment(segment.id))?;
        written.iter().try_for_each(|segment| catalog.add_segment(segment))
    })?;

    let total = |segments: &[Segment]| segments.iter().map(|segment| segment.len).sum::<u64>();
    Ok(Collected {
        kept_blocks: index.entries,
        removed_blocks: stays.len() as u64 - index.entries,
        freed_bytes: total(&retired).saturating_sub(total(&written)),
    })
}

/// Copies the blocks that stay out of `retired`. Returns the index of all that stay, and the copies.
fn rewrite(
    shared: &Shared,
    view: &View,
    stays: &[bool],
    retired: &[Segment],
) -> Result<(Listing, Vec<Segment>), Error> {
    let ids: HashSet<_> = retired.iter().map(|segment| segment.id).collect();
    let moves = |entry: &Entry<'_>| ids.contains(&entry.location.segment);
    let kept =
        || view.merged(|_| true).zip(stays).filter_map(|(entry, stays)| stays.then_some(entry));
    let mut moved: Vec<_> =
        if ids.is_empty() { Vec::new() } else { kept().filter(moves).collect() };
    let written = segment::relocate(shared, shared.hash, retired, &mut moved)?;
    let mut moved = moved.into_iter();
    let entries = kept().filter_map(|entry| if moves(&entry) { moved.next() } else { Some(entry) });
    Ok((view::write_index(&shared.dir, Layout::of(shared.hash), entries)?, written))
}

impl Segments for Shared {
    type Open = (Appender, PathBuf);
    const FULL: u64 = Builder::MAX_LEN;

    fn read(&self, locations: &[Option<Location>]) -> StoreResult<Vec<Option<Bytes>>> {
        Ok(self.read_all(locations, 4 << 10, |section| section)?)
    }

    fn create(&self, id: FileId) -> StoreResult<Self::Open> {
        let path = self.dir.segment(id);
        Ok((Appender::new(File::create_new(&path).at("create", &path)?), path))
    }

    fn append(&self, (appender, path): &mut Self::Open, bytes: Output) -> StoreResult<()> {
        Ok(appender.append(bytes).at("write", path)?)
    }

    fn finish(&self, (mut appender, path): Self::Open) -> StoreResult<()> {
        Ok(appender.flush().and_then(File::sync_data).at("write", &path)?)
    }
}

/// The files that neither the catalog nor a writer knows.
fn unknown_files(shared: &Shared) -> Result<HashSet<PathBuf>> {
    // A file gets its marker first and loses it last, so in this order none is missed.
    let files = dir::list(&shared.dir.data)?;
    let marked: HashSet<_> =
        dir::list(&shared.dir.incoming)?.into_iter().map(|(id, _)| id).collect();
    let (segments, unused_indexes) = shared.catalog.read(|catalog| {
        Ok((catalog.segments()?, catalog.unused(files.iter().map(|&(id, _)| id).collect())?))
    })?;
    let segments: HashSet<_> = segments.into_iter().map(|segment| segment.id).collect();
    let unused_indexes: HashSet<_> = unused_indexes.into_iter().collect();
    let unknown = |(id, path): &(FileId, PathBuf)| {
        let segment = *path == shared.dir.segment(*id) && !segments.contains(id);
        !marked.contains(id)
            && (segment || *path == shared.dir.index(*id) && unused_indexes.contains(id))
    };
    Ok(files.into_iter().filter(unknown).map(|(_, path)| path).collect())
}
