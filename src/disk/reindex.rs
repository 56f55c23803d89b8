//! Rebuilding the indexes from the segments.

use std::fs::File;

use super::dir::{Access, Lock};
use super::error::{At, DiskError};
use super::shared::Shared;
use super::view;
use crate::segment::index::{self, Layout, Listing};
use crate::segment::{self, FileId};
use crate::store::StoreResult;

pub(super) fn reindex(shared: &Shared) -> StoreResult<u64> {
    shared.catalog.check_writable()?;
    let _alone = Lock::attempt(&shared.dir.data, Access::Exclusive)?;
    let _alone = _alone.ok_or_else(|| DiskError::Busy(shared.dir.root.clone()))?;
    let (old, segments) =
        shared.catalog.read(|catalog| Ok((catalog.state()?.indexes, catalog.segments()?)))?;

    let mut runs = Vec::new();
    for id in segments.into_iter().map(|segment| segment.id) {
        let path = shared.dir.segment(id);
        match File::open(&path).at("open", &path) {
            Err(error) if error.is_not_found() => {}
            file => {
                runs.push(segment::scan(file?, id, shared.hash, false).at("read", &path)?.index())
            }
        }
    }
    // When each block arrived is lost with the index, and 0 is the stamp that is always safe.
    let (layout, listing) =
        (Layout::of(shared.hash), Listing { id: FileId(0), entries: 0, stamp: 0 });
    let entries =
        runs.iter().map(|run| layout.entries(&run[layout.file_len(0) as usize..], &listing).iter());
    let new = view::write_index(&shared.dir, layout, index::merge(entries))?;
    // Some segment may have lost blocks, so no mark can be trusted.
    shared.replace_indexes(&old, new, |catalog| catalog.retain_marks(|_| false))?;
    Ok(new.entries)
}
