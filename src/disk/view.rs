//! The published blocks at one moment: the live indexes, mapped into memory.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::sync::Arc;

use memmap2::Mmap;

use super::catalog::{Discards, State};
use super::dir::Dir;
use super::error::{At, DiskError, Result};
use crate::error::Malformed;
use crate::segment::index::{self, Entries, Entry, Layout, Listing};
use crate::segment::{FileId, Location};

pub(super) struct View {
    pub(super) clock: u64,
    pub(super) discards: Discards,
    layout: Layout,
    /// Largest first, since that is where a block most likely is.
    indexes: Vec<(Listing, Arc<Mmap>)>,
}

impl View {
    pub(super) fn empty(layout: Layout) -> Self {
        Self { clock: 0, discards: Discards::new(), layout, indexes: Vec::new() }
    }

    /// The view of a later state. It maps only the indexes that are new.
    pub(super) fn advance(&self, dir: &Dir, state: State, discards: Discards) -> Result<Self> {
        let mut indexes = Vec::new();
        for listing in state.indexes {
            indexes.push(match self.indexes.iter().find(|(known, _)| *known == listing) {
                Some(mapped) => mapped.clone(),
                None => (listing, Arc::new(map(&dir.index(listing.id), self.layout, &listing)?)),
            });
        }
        indexes.sort_by_key(|(listing, _)| std::cmp::Reverse(listing.entries));
        Ok(Self { clock: state.clock, discards, layout: self.layout, indexes })
    }

    pub(super) fn listings(&self) -> Vec<Listing> {
        self.indexes.iter().map(|&(listing, _)| listing).collect()
    }

    #[inline]
    pub(super) fn find(&self, digest: &[u8]) -> Option<Location> {
        self.copies(digest, |_| true).next().map(|entry| entry.location)
    }

    /// Whether the block is stored, and every copy of it was published after `mark`.
    pub(super) fn is_newer(&self, digest: &[u8], mark: u64) -> bool {
        // Most keys are old, and miss in the few small indexes that could hold a new one.
        self.copies(digest, |listing| listing.stamp > mark).next().is_some()
            && self.copies(digest, |_| true).all(|entry| entry.stamp > mark)
    }

    /// The sound entries for `digest` in the indexes that `within` picks.
    #[inline]
    pub(super) fn copies(
        &self,
        digest: &[u8],
        within: impl Fn(&Listing) -> bool,
    ) -> impl Iterator<Item = Entry<'_>> {
        self.runs(within).filter_map(|entries| self.judge(entries.find(digest)?))
    }

    /// The sound entries of the indexes that `within` picks, in order and one for each digest.
    pub(super) fn merged(
        &self,
        within: impl Fn(&Listing) -> bool,
    ) -> impl Iterator<Item = Entry<'_>> {
        index::merge(
            self.runs(within).map(|entries| entries.iter().filter_map(|entry| self.judge(entry))),
        )
    }

    #[inline]
    fn runs(&self, within: impl Fn(&Listing) -> bool) -> impl Iterator<Item = Entries<'_>> {
        let picked = self.indexes.iter().filter(move |(listing, _)| within(listing));
        picked.map(|(listing, map)| {
            self.layout.entries(&map[self.layout.file_len(0) as usize..], listing)
        })
    }

    /// Hides a discarded copy. One that replaces it may lie under any root, so its stamp is 0.
    #[inline]
    fn judge<'a>(&self, entry: Entry<'a>) -> Option<Entry<'a>> {
        match self.discards.get(entry.digest) {
            None => Some(entry),
            Some(bad) if bad.contains(&entry.location.segment) => None,
            Some(_) => Some(Entry { stamp: 0, ..entry }),
        }
    }
}

fn map(path: &Path, layout: Layout, listing: &Listing) -> Result<Mmap> {
    let file = match File::open(path).at("open", path) {
        Err(error) if error.is_not_found() => {
            Err(DiskError::BadIndex(path.into(), Malformed("it is missing")))
        }
        opened => opened,
    }?;
    #[allow(unsafe_code)]
    // SAFETY: an index is complete before the catalog lists it, and is never written again.
    // Deleting it leaves the map valid.
    let map = unsafe { Mmap::map(&file) }.at("map", path)?;
    layout.open(&map, listing).map_err(|cause| DiskError::BadIndex(path.into(), cause))?;
    Ok(map)
}

/// Writes `entries`, which are sorted, as a new and durable index.
pub(super) fn write_index<'a>(
    dir: &Dir,
    layout: Layout,
    entries: impl Iterator<Item = Entry<'a>>,
) -> Result<Listing> {
    let mut listing = Listing { id: FileId::random(), entries: 0, stamp: 0 };
    let path = dir.index(listing.id);
    let write = || {
        let mut file = BufWriter::with_capacity(1 << 18, File::create_new(&path)?);
        file.write_all(&layout.header())?;
        let mut encoded = Vec::new();
        for entry in entries {
            encoded.clear();
            entry.put(&mut encoded);
            file.write_all(&encoded)?;
            (listing.entries, listing.stamp) =
                (listing.entries + 1, listing.stamp.max(entry.stamp));
        }
        file.into_inner()?.sync_data()
    };
    let written = { write }().at("write", &path).and_then(|()| super::dir::sync(&dir.data));
    written.map(|()| listing).inspect_err(|_| super::dir::retire(&path))
}
