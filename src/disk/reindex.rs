//! Rebuilding the indexes from the segments.

use std::collections::HashSet;
use std::fs::File;

use super::error::{At, Result};
use super::mapped::Mapped;
use super::shared::Shared;
use super::view;
use crate::segment::index::{self, Entry, Layout, Listing};
use crate::segment::{self, FileId};

pub(super) fn reindex(shared: &Shared) -> Result<u64> {
    let _alone = shared.exclude_sessions()?;
    let (old, segments, discards) = shared
        .catalog
        .read(|catalog| Ok((catalog.state()?.indexes, catalog.segments()?, catalog.discards()?)))?;

    let (mut runs, mut broken) = (Vec::new(), HashSet::new());
    for segment in segments {
        let path = shared.dir.segment(segment.id);
        let file = match File::open(&path).at("open", &path) {
            Err(error) if error.is_not_found() => continue,
            opened => opened?,
        };
        let found = segment::scan(file, segment.id, shared.hash, false).at("read", &path)?;
        broken.extend((found.len() != segment.len).then_some(segment.id));
        runs.push(found.index());
    }
    if !broken.is_empty() {
        runs.extend(still_sound(shared, &old, &broken)?);
    }

    // When each block arrived is lost with the index, and 0 is the stamp that is always safe.
    let layout = Layout::of(shared.hash);
    let entries = runs.iter().map(|run| layout.unlisted(run).iter());
    let new = view::write_index(&shared.dir, layout, index::merge(entries))?;
    shared.replace_indexes(&old, new, |catalog| {
        // Every entry has just been hashed, but some segment may have lost blocks.
        catalog.clear_discards(&discards)?;
        catalog.retain_marks(|_| false)
    })?;
    Ok(new.entries)
}

/// A scan cannot get past a damaged length, but an old index may still know what lies behind it.
fn still_sound(shared: &Shared, old: &[Listing], broken: &HashSet<FileId>) -> Result<Vec<Vec<u8>>> {
    let (layout, mut runs) = (Layout::of(shared.hash), Vec::new());
    for index in
        old.iter().flat_map(|&listing| Mapped::open(&shared.dir.index(listing.id), layout, listing))
    {
        let mut sound: Vec<Entry<'_>> = Vec::new();
        for entry in index.entries().iter().filter(|entry| broken.contains(&entry.location.segment))
        {
            let block = shared.read_all(&[Some(entry.location)], 0, segment::block_of)?.remove(0);
            sound.extend(
                block.filter(|block| shared.hash.verifies(entry.digest, block)).map(|_| entry),
            );
        }
        runs.push(layout.encode(sound.into_iter()));
    }
    Ok(runs)
}
