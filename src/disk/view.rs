//! The published blocks at one moment: the live indexes, mapped into memory.

use std::fs::File;
use std::sync::Arc;

use super::catalog::{Discards, State};
use super::dir::Dir;
use super::error::{At, Result};
use super::mapped::Mapped;
use crate::segment::index::{self, Entry, Layout, Listing};
use crate::segment::{FileId, Location};

pub(super) struct View {
    pub(super) clock: u64,
    pub(super) discards: Discards,
    layout: Layout,
    /// Largest first, since that is where a block most likely is.
    indexes: Vec<Arc<Mapped>>,
}

impl View {
    pub(super) fn empty(layout: Layout) -> Self {
        Self { clock: 0, discards: Discards::new(), layout, indexes: Vec::new() }
    }

    /// The view of a later state. It maps only the indexes that are new.
    pub(super) fn advance(&self, dir: &Dir, state: State, discards: Discards) -> Result<Self> {
        let mut indexes = Vec::new();
        for listing in state.indexes {
            indexes.push(match self.indexes.iter().find(|known| known.listing == listing) {
                Some(mapped) => mapped.clone(),
                None => Arc::new(Mapped::open(&dir.index(listing.id), self.layout, listing)?),
            });
        }
        indexes.sort_by_key(|index| std::cmp::Reverse(index.listing.entries));
        Ok(Self { clock: state.clock, discards, layout: self.layout, indexes })
    }

    pub(super) fn listings(&self) -> Vec<Listing> {
        self.indexes.iter().map(|index| index.listing).collect()
    }

    #[inline]
    pub(super) fn find(&self, digest: &[u8]) -> Option<Location> {
        self.copies(digest, |_| true).next().map(|entry| entry.location)
    }

    /// Makes the coming lookups of `digests` cheaper.
    pub(super) fn warm(&self, mut digests: Vec<&[u8]>) {
        self.indexes.iter().for_each(|index| index.warm(&mut digests));
    }

    /// Yields `items`, and warms the lookups of their digests a batch at a time.
    pub(super) fn warming<'a, T>(
        &self,
        items: &'a [T],
        digest: impl Fn(&T) -> &[u8],
    ) -> impl Iterator<Item = &'a T> {
        items.chunks(128).flat_map(move |batch| {
            if batch.len() > 1 {
                self.warm(batch.iter().map(&digest).collect());
            }
            batch
        })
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
        self.runs(within).filter_map(|index| self.judge(index.find(digest)?))
    }

    /// The sound entries of the indexes that `within` picks, in order and one for each digest.
    pub(super) fn merged(
        &self,
        within: impl Fn(&Listing) -> bool,
    ) -> impl Iterator<Item = Entry<'_>> {
        index::merge(
            self.runs(within)
                .map(|index| index.entries().iter().filter_map(|entry| self.judge(entry))),
        )
    }

    #[inline]
    fn runs(&self, within: impl Fn(&Listing) -> bool) -> impl Iterator<Item = &Mapped> {
        self.indexes.iter().map(Arc::as_ref).filter(move |index| within(&index.listing))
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

/// Writes `entries`, which are sorted, as a new and durable index.
pub(super) fn write_index<'a>(
    dir: &Dir,
    layout: Layout,
    entries: impl Iterator<Item = Entry<'a>>,
) -> Result<Listing> {
    let mut listing = Listing { id: FileId::random(), entries: 0, stamp: 0 };
    let path = dir.index(listing.id);
    let entries = entries.inspect(|entry| {
        (listing.entries, listing.stamp) = (listing.entries + 1, listing.stamp.max(entry.stamp));
    });
    let write = |file: File| layout.write(entries, &file).and_then(|()| file.sync_data());
    let written = File::create_new(&path).and_then(write).at("write", &path);
    let written = written.and_then(|()| super::dir::sync(&dir.data));
    written.map(|()| listing).inspect_err(|_| super::dir::retire(&path))
}
