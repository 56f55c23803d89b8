//! Reading a distant store: little for a small change, and far ahead for a large one.
//!
//! Reads that were needed earn credit, and only credit buys bytes that may not be. So in whatever
//! order blocks are asked for, the waste stays in proportion to the work.

use std::ops::Range;
use std::sync::{Arc, LazyLock, Mutex};

use bytes::Bytes;

use crate::durable::backend::{Backend, File, Piece};
use crate::durable::cache::Cache;
use crate::durable::fault::{Fault, Result};
use crate::durable::index::Location;
use crate::host::lock;

const PAGE: u64 = 4 << 20;

/// A stretch of a segment.
#[derive(Clone)]
pub(super) struct Extent {
    pub(super) file: File,
    pub(super) range: Range<u64>,
}

impl Extent {
    #[inline]
    pub(super) fn of(location: &Location) -> Self {
        Self { file: location.segment(), range: location.range() }
    }

    #[inline]
    pub(super) fn len(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// Where it lies in the `len` bytes that a read of `outer` gave, if it does.
    #[inline]
    pub(super) fn within(&self, outer: &Self, len: usize) -> Option<Range<usize>> {
        let start = self.range.start.checked_sub(outer.range.start)?;
        let fits = self.file == outer.file && start + self.len() <= len as u64;
        fits.then(|| start as usize..(start + self.len()) as usize)
    }

    /// Joins the sorted `extents` that lie at most `max_gap` bytes apart.
    pub(super) fn spans(extents: &[Self], max_gap: u64) -> impl Iterator<Item = (Self, &[Self])> {
        let near =
            move |a: &Self, b: &Self| a.file == b.file && b.range.start <= a.range.end + max_gap;
        extents.chunk_by(near).map(|members| {
            let end = members.iter().fold(0, |end, member| member.range.end.max(end));
            (Self { file: members[0].file, range: members[0].range.start..end }, members)
        })
    }

    /// Cuts it where pages end.
    fn by_page(&self) -> impl Iterator<Item = (u64, Self)> + use<> {
        let (file, Range { start, end }) = (self.file, self.range.clone());
        let part =
            move |page| Self { file, range: start.max(page * PAGE)..end.min((page + 1) * PAGE) };
        let parts = (start / PAGE..end.div_ceil(PAGE)).map(move |page| (page, part(page)));
        parts.filter(|(_, part)| !part.range.is_empty())
    }
}

/// What has been asked for, by segment and page.
pub(super) struct Window {
    pages: Cache<(File, u64), Vec<Read>>,
    credit: u64,
}

/// One read, within one page. Whoever needs it first waits for it.
#[derive(Clone)]
struct Read {
    extent: Extent,
    piece: Arc<Awaited<Result<Piece>>>,
}

type Awaited<T> = LazyLock<T, Box<dyn FnOnce() -> T + Send>>;

impl Default for Window {
    fn default() -> Self {
        Self { pages: Cache::new(Self::CACHE), credit: 0 }
    }
}

impl Window {
    const CACHE: u64 = 64 << 20;
    const PAGES_AHEAD: usize = 10;
    /// Reads are widened to multiples of this, which takes in all of a small commit's segment.
    const GRAIN: u64 = 32 << 10;
    /// The credit for a request, and the widest gap that a read spans.
    const REQUEST: u64 = 128 << 10;
    const MAX_CREDIT: u64 = 16 * PAGE;
    /// The most spans that are asked for before the first is waited for.
    const MAX_SPANS: usize = 64;

    /// The bytes of `extents`, which are sorted. Those past the end of their segment are absent.
    pub(super) fn fetch(
        window: &Mutex<Self>,
        backend: &dyn Backend,
        extents: &[Extent],
    ) -> Result<Vec<Option<Bytes>>> {
        let mut fetched = Vec::with_capacity(extents.len());
        let wanted = |members: &[Extent]| members.iter().map(Extent::len).sum::<u64>();
        for batch in Vec::from_iter(Extent::spans(extents, Self::REQUEST)).chunks(Self::MAX_SPANS) {
            let cover =
                |(span, members): &(_, &[_])| lock(window).cover(backend, span, wanted(members));
            let asked: Vec<_> = batch.iter().map(cover).collect();
            for ((span, members), reads) in batch.iter().zip(asked) {
                let pieces = reads.iter().map(|read| Result::clone(&read.piece));
                let pieces = match pieces.collect::<Result<Vec<_>>>() {
                    Err(Fault::Missing(_)) => Vec::new(),
                    pieces => pieces?,
                };
                // A slice keeps its whole page alive, which is fair only if much of it is wanted.
                let dense = span.len() >= Self::REQUEST && 2 * wanted(members) >= span.len();
                fetched.extend(members.iter().map(|member| {
                    let mut parts = member.by_page().map(|(page, part)| {
                        let at = (page - span.range.start / PAGE) as usize;
                        let bytes = &pieces.get(at)?.bytes;
                        Some(bytes.slice(part.within(&reads[at].extent, bytes.len())?))
                    });
                    match dense && member.by_page().count() == 1 {
                        true => parts.next()?,
                        false => Some(parts.collect::<Option<Vec<_>>>()?.concat().into()),
                    }
                }));
                if let (Some(Read { extent, .. }), Some(piece)) = (reads.last(), pieces.last())
                    && (extent.len() == PAGE || wanted(members) >= Self::REQUEST)
                {
                    let rest =
                        Extent { file: span.file, range: extent.range.start..piece.file_len };
                    lock(window).read_ahead(backend, &rest);
                }
            }
        }
        Ok(fetched)
    }

    /// One read for each page of `span`.
    fn cover(&mut self, backend: &dyn Backend, span: &Extent, wanted: u64) -> Vec<Read> {
        self.earn(2 * wanted);
        let cover = |(page, part): (u64, Extent)| {
            let known = self.pages.get(&(span.file, page));
            let holds =
                |read: &&Read| part.within(&read.extent, read.extent.len() as usize).is_some();
            if let Some(read) = known.and_then(|reads| reads.iter().find(holds)) {
                return read.clone();
            }
            // A second miss in one page is likely to be followed by a third.
            if known.is_some() && self.credit >= PAGE {
                return self.buy(backend, span.file, page);
            }
            self.earn(Self::REQUEST);
            let Range { start, end } = part.range;
            let range = start / Self::GRAIN * Self::GRAIN..end.next_multiple_of(Self::GRAIN);
            self.ask(backend, Extent { range, ..part })
        };
        span.by_page().map(cover).collect()
    }

    fn read_ahead(&mut self, backend: &dyn Backend, rest: &Extent) {
        for (page, _) in rest.by_page().take(Self::PAGES_AHEAD) {
            let known = self.pages.get(&(rest.file, page));
            // The last page's worth of credit is kept for a page that is needed now.
            if known.is_none_or(|reads| reads[0].extent.len() < PAGE) && self.credit >= 2 * PAGE {
                self.buy(backend, rest.file, page);
            }
        }
    }

    fn earn(&mut self, bytes: u64) {
        self.credit = Self::MAX_CREDIT.min(self.credit + bytes);
    }

    fn buy(&mut self, backend: &dyn Backend, file: File, page: u64) -> Read {
        self.credit -= PAGE;
        self.ask(backend, Extent { file, range: page * PAGE..(page + 1) * PAGE })
    }

    fn ask(&mut self, backend: &dyn Backend, extent: Extent) -> Read {
        let key = (extent.file, extent.range.start / PAGE);
        let pending = backend.open(extent.file).map(|source| source.read(extent.range.clone()));
        let mut reads = self.pages.remove(&key).filter(|_| extent.len() < PAGE).unwrap_or_default();
        let read = Read { extent, piece: Arc::new(LazyLock::new(Box::new(|| pending?.wait()))) };
        reads.push(read.clone());
        let weight = reads.iter().map(|read| read.extent.len()).sum();
        self.pages.insert(key, reads, weight);
        read
    }
}
