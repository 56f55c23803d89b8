//! Reading whole indexes in order, and writing new ones from them, in bounded memory.

use bytes::{Buf, Bytes};
use hashbrown::HashSet;

use super::Shared;
use super::bucket::{Bucket, Object, Piece, Task};
use super::error::Result;
use super::indexes::Indexes;
use super::state::{Permit, State};
use super::upload::Upload;
use crate::format::Multihash;
use crate::segment::FileId;
use crate::segment::index::{self, Entry, Layout, Listing};

/// One index, read from start to end.
struct Cursor<'a> {
    listing: &'a Listing,
    entries: Bytes,
    /// The read that follows `entries`, and the place where it ends.
    next: Option<Task<Piece>>,
    asked: u64,
}

impl Indexes {
    /// The entries in one round of reads, of all indexes together.
    const ROUND: u64 = 1 << 17;

    /// Shows `visit` the earliest entry for each digest in `indexes`, in order.
    pub(super) fn scan(
        &self,
        indexes: &[Listing],
        mut visit: impl FnMut(Entry<'_>) -> Result<()>,
    ) -> Result<()> {
        let layout = self.layout;
        let step = (Self::ROUND / indexes.len().max(1) as u64).max(Self::SMALL);
        let ask = |cursor: &mut Cursor<'_>| {
            let places = cursor.asked..cursor.asked + step;
            cursor.asked = places.end;
            cursor.next = (places.start < cursor.listing.entries)
                .then(|| self.request(cursor.listing, places));
        };
        let start = |listing| Cursor { listing, entries: Bytes::new(), next: None, asked: 0 };
        let mut cursors: Vec<_> = indexes.iter().map(start).collect();
        cursors.iter_mut().for_each(ask);
        loop {
            for cursor in &mut cursors {
                if let Some(read) = cursor.next.take_if(|_| cursor.entries.is_empty()) {
                    cursor.entries = self.check(cursor.listing, read.wait()?)?;
                    ask(cursor);
                }
            }
            cursors.retain(|cursor| !cursor.entries.is_empty());

            // Up to the least of the last digests, every entry is at hand.
            let runs: Vec<_> =
                cursors.iter().map(|c| layout.entries(&c.entries, c.listing)).collect();
            let Some(bound) = runs.iter().map(|run| run.get(run.len() - 1).digest).min() else {
                return Ok(());
            };
            // Counting from the end empties one run even if damage has upset the order.
            let counts: Vec<_> = (runs.iter())
                .map(|run| {
                    (0..run.len()).rfind(|&at| run.get(at).digest <= bound).map_or(0, |at| at + 1)
                })
                .collect();
            let ready = runs.iter().zip(&counts).map(|(run, &count)| run.iter().take(count));
            index::merge(ready).try_for_each(&mut visit)?;
            for (cursor, count) in cursors.iter_mut().zip(counts) {
                cursor.entries.advance(count * layout.entry_len());
            }
        }
    }

    pub(super) fn keys(&self, indexes: &[Listing]) -> Result<Vec<Multihash>> {
        let mut keys = Vec::new();
        self.scan(indexes, |entry| {
            keys.push(self.hash.wrap(entry.digest));
            Ok(())
        })?;
        Ok(keys)
    }

    /// Writes one index with the entries of `inputs`, each as `revise` leaves it.
    pub(super) fn rewrite(
        &self,
        inputs: &[Listing],
        mut revise: impl FnMut(Entry<'_>) -> Option<Entry<'_>>,
    ) -> Result<Listing> {
        let mut merged = Merged::new(&self.bucket, self.layout, inputs);
        self.scan(inputs, |entry| revise(entry).map_or(Ok(()), |entry| merged.push(entry)))?;
        merged.finish()
    }
}

/// An index on its way to the bucket.
struct Merged {
    listing: Listing,
    buffer: Vec<u8>,
    upload: Upload,
}

impl Merged {
    const BUFFER: usize = 1 << 20;

    fn new(bucket: &Bucket, layout: Layout, inputs: &[Listing]) -> Self {
        let stamp = inputs.iter().map(|input| input.stamp).max().unwrap_or(0);
        let max_len = layout.file_len(inputs.iter().map(|input| input.entries).sum());
        let listing = Listing { id: FileId::random(), entries: 0, stamp };
        let upload = Upload::new(bucket, Object::Index(listing.id), max_len);
        Self { listing, buffer: layout.header().to_vec(), upload }
    }

    fn push(&mut self, entry: Entry<'_>) -> Result<()> {
        entry.put(&mut self.buffer);
        self.listing.entries += 1;
        if self.buffer.len() < Self::BUFFER {
            return Ok(());
        }
        self.upload.write(std::mem::take(&mut self.buffer).into())
    }

    fn finish(mut self) -> Result<Listing> {
        self.upload.write(self.buffer.into())?;
        self.upload.finish().map(|()| self.listing)
    }
}

impl Shared {
    /// Merges the indexes that are due. A lookup pays a request for each large one, so once a
    /// writer is `done`, those are merged however few there are.
    pub(super) fn merge(&self, done: bool) -> Result<()> {
        let state = self.catalog.latest();
        let mut due = index::due_for_merge(&state.head.indexes, index::FEW);
        if due.is_empty() && done {
            let mut large = state.head.indexes.clone();
            large.retain(|index| index.entries > Indexes::SMALL);
            due = index::due_for_merge(&large, 0);
        }
        if due.is_empty() {
            return Ok(());
        }
        let merged = self.indexes.rewrite(&due, |entry| Some(entry))?;
        let permit = Permit { epoch: state.head.epoch, claim: None };
        self.replace(permit, &due, merged, |_| {}).map(drop)
    }

    /// Rewrites the indexes that list any of `keys` without them, and drops all marks.
    pub(super) fn discard(&self, permit: Permit, keys: &[Multihash]) -> Result<()> {
        let digests: HashSet<_> = keys.iter().map(Multihash::digest).collect();
        let distrust = |state: &mut State| {
            state.head.marks_dropped = state.head.clock;
            state.head.orphans.clear();
        };
        self.catalog.refresh()?;
        loop {
            let rewritten = self.catalog.read(|state| {
                let mut holders = Vec::new();
                for &index in &state.head.indexes {
                    let found = self.indexes.find(&[index], keys)?;
                    holders.extend(found.iter().any(Option::is_some).then_some(index));
                }
                if holders.is_empty() {
                    return Ok(None);
                }
                let rest = self.indexes.rewrite(&holders, |entry| {
                    (!digests.contains(entry.digest)).then_some(entry)
                })?;
                Ok(Some((holders, rest)))
            })?;
            let Some((holders, rest)) = rewritten else {
                return self.catalog.commit(permit, distrust);
            };
            if self.replace(permit, &holders, rest, distrust)? {
                return Ok(());
            }
        }
    }

    /// Commits `merged` along with `edit`, unless another writer has replaced one of `inputs`.
    fn replace(
        &self,
        permit: Permit,
        inputs: &[Listing],
        merged: Listing,
        edit: impl Fn(&mut State),
    ) -> Result<bool> {
        let replace =
            |state: &mut State| state.replace_indexes(inputs, merged).then(|| edit(state));
        let replaced = self.catalog.commit(permit, replace)?.is_some();
        if !replaced {
            _ = self.bucket.delete([Object::Index(merged.id)]);
        }
        Ok(replaced)
    }
}
