//! Reading whole indexes in order, and writing new ones, in bounded memory.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::sync::Arc;

use bytes::Bytes;

use super::Index;
use super::layout::{Entry, IndexRecord, Layout, prefix};
use crate::durable::backend::{Kind, Pending, Sink, Written};
use crate::durable::encoding::page_checksum;
use crate::durable::fault::Result;
use crate::durable::stage::Staging;

/// One index, read from start to end.
struct Cursor<'a> {
    index: &'a Index,
    pages: Bytes,
    /// The places in `pages` that are still to come.
    rest: std::ops::Range<usize>,
    /// The read that follows `pages`, and the place where it ends.
    next: Option<Pending<Bytes>>,
    asked: u64,
}

/// Shows `visit` the entries of `indexes` that `accept` takes, in order and a batch at a time.
///
/// Several for one digest become one: the latest copy, with the earliest stamp.
pub(crate) fn scan(
    indexes: &[Arc<Index>],
    accept: impl Fn(&Entry<'_>) -> bool,
    mut visit: impl FnMut(&[Entry<'_>]) -> Result<()>,
) -> Result<()> {
    let Some(first) = indexes.first() else { return Ok(()) };
    // The entries in one round of reads, of all the indexes together.
    let round: u64 = if first.backend.is_local() { 1 << 13 } else { 1 << 18 };
    let step = (round / indexes.len() as u64).next_multiple_of(Layout::PAGE).max(1024);
    let ask = |cursor: &mut Cursor<'_>| {
        let places = cursor.asked..cursor.asked + step;
        cursor.asked = places.end;
        cursor.next =
            (places.start < cursor.index.listing.entries).then(|| cursor.index.read(places));
    };
    let start = |index| Cursor { index, pages: Bytes::new(), rest: 0..0, next: None, asked: 0 };
    let mut cursors: Vec<_> = indexes.iter().map(Arc::as_ref).map(start).collect();
    cursors.iter_mut().for_each(ask);
    loop {
        for cursor in &mut cursors {
            if let Some(read) = cursor.next.take_if(|_| cursor.rest.is_empty()) {
                cursor.pages = read.wait()?;
                cursor.rest = 0..cursor.index.layout.entries(&cursor.pages, 0).len();
                ask(cursor);
            }
        }
        cursors.retain(|cursor| !cursor.rest.is_empty());

        // Up to the least of the last digests, every entry is at hand.
        let run = |c| {
            let &Cursor { index, ref pages, ref rest, .. } = c;
            (index.layout.entries(pages, index.listing.stamp), rest.clone())
        };
        let runs: Vec<_> = cursors.iter().map(run).collect();
        let Some(bound) = runs.iter().map(|(run, rest)| run.get(rest.end - 1).digest).min() else {
            return Ok(());
        };
        // Looking from the end empties one run even if damage in format 1 has upset the order.
        let ends: Vec<_> = (runs.iter())
            .map(|(run, rest)| {
                rest.clone()
                    .rfind(|&at| run.get(at).digest <= bound)
                    .map_or(rest.start, |at| at + 1)
            })
            .collect();
        let ready = runs.iter().zip(&ends).map(|((run, rest), &end)| {
            (rest.start..end).map(|place| run.get(place)).filter(|entry| accept(entry))
        });
        merge(ready.collect(), &mut visit)?;
        cursors.iter_mut().zip(ends).for_each(|(cursor, end)| cursor.rest.start = end);
    }
}

fn merge<'a>(
    mut runs: Vec<impl Iterator<Item = Entry<'a>>>,
    visit: &mut impl FnMut(&[Entry<'_>]) -> Result<()>,
) -> Result<()> {
    const BATCH: usize = 128;
    let head = |run: usize, entry: Entry<'a>| Reverse((prefix(entry.digest), entry, run));
    let firsts =
        runs.iter_mut().enumerate().filter_map(|(run, rest)| Some(head(run, rest.next()?)));
    let mut heads: BinaryHeap<_> = firsts.collect();
    let (mut batch, mut last_prefix) = (Vec::<Entry<'a>>::with_capacity(BATCH), 0);
    while let Some(mut least) = heads.peek_mut() {
        let Reverse((prefix, entry, run)) = *least;
        match runs[run].next() {
            Some(next) => *least = head(run, next),
            None => _ = PeekMut::pop(least),
        }
        let is_close = std::mem::replace(&mut last_prefix, prefix) == prefix;
        if let Some(last) = batch.last_mut().filter(|last| is_close && last.digest == entry.digest)
        {
            last.location = entry.location;
            continue;
        }
        if batch.len() == BATCH {
            visit(&batch)?;
            batch.clear();
        }
        batch.push(entry);
    }
    visit(&batch)
}

/// A new index, which takes its entries in order.
pub(crate) struct IndexWriter {
    listing: IndexRecord,
    layout: Layout,
    sink: Box<dyn Sink>,
    buffer: Vec<u8>,
    /// Where the unfinished page starts in `buffer`.
    page: usize,
}

impl IndexWriter {
    const BUFFER: usize = 256 << 10;

    pub(crate) fn new(stage: &Staging, digest_len: usize) -> Result<Self> {
        let (layout, sink) = (Layout::new(digest_len, false), stage.create(Kind::Index)?);
        let listing = IndexRecord { id: stage.id, ..IndexRecord::default() };
        Ok(Self { listing, layout, sink, buffer: layout.header(), page: Layout::HEADER_LEN })
    }

    #[inline]
    pub(crate) fn push(&mut self, entry: &Entry<'_>) -> Result<()> {
        entry.put(&mut self.buffer);
        self.listing.entries += 1;
        self.listing.stamp = self.listing.stamp.max(entry.stamp);
        if self.listing.entries.is_multiple_of(Layout::PAGE) { self.end_page() } else { Ok(()) }
    }

    fn end_page(&mut self) -> Result<()> {
        let offset = self.layout.file_len((self.listing.entries - 1) / Layout::PAGE * Layout::PAGE);
        self.buffer.extend(page_checksum(self.listing.id, offset, &self.buffer[self.page..]));
        if self.buffer.len() >= Self::BUFFER {
            let next = Vec::with_capacity(Self::BUFFER + self.layout.page_len());
            self.sink.write(vec![std::mem::replace(&mut self.buffer, next).into()])?;
        }
        self.page = self.buffer.len();
        Ok(())
    }

    /// Returns its listing, and the file for its stage to finish.
    pub(crate) fn end(mut self) -> Result<(IndexRecord, Written)> {
        if self.page < self.buffer.len() {
            self.end_page()?;
        }
        self.sink.write(vec![self.buffer.into()])?;
        Ok((self.listing, (Kind::Index, self.sink)))
    }
}

/// The indexes that are due to be merged into one. None are while there are at most `few`, and
/// then the small ones, so that each that stays is twice as large as all the smaller ones together.
pub(crate) fn due_for_merge(mut live: Vec<IndexRecord>, few: usize) -> Vec<IndexRecord> {
    live.sort_by_key(|listing| listing.entries);
    let (mut smaller, mut due) = (0u64, 0);
    for (place, listing) in live.iter().enumerate() {
        if listing.entries < smaller.saturating_mul(2) {
            due = place + 1;
        }
        smaller = smaller.saturating_add(listing.entries);
    }
    live.truncate(if live.len() > few { due } else { 0 });
    live
}
