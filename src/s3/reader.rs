//! Reading blocks from segments: little for a small change, and far ahead for a large one.
//!
//! Reads that were needed earn credit, and only credit buys bytes that may not be. So in whatever
//! order blocks are asked for, the waste stays in proportion to the work.

use std::ops::Range;
use std::sync::{Arc, LazyLock, Mutex};

use bytes::Bytes;

use super::bucket::{Bucket, Object, Piece};
use super::cache::Cache;
use super::error::{Result, S3Error};
use crate::host::lock;
use crate::segment::{FileId, Location, Span, spans};

pub(super) struct Reader {
    bucket: Bucket,
    window: Mutex<Window>,
}

/// What has been asked for, by segment and page.
struct Window {
    pages: Cache<(FileId, u64), Vec<Extent>>,
    credit: u64,
}

/// One read, within one page. Whoever needs it first waits for it.
#[derive(Clone)]
struct Extent {
    range: Range<u64>,
    piece: Arc<Awaited<Result<Piece>>>,
}

type Awaited<T> = LazyLock<T, Box<dyn FnOnce() -> T + Send>>;

const PAGE: u64 = 4 << 20;

impl Reader {
    /// Blocks that lie this close share a read.
    const MAX_GAP: u64 = 128 << 10;
    /// The most spans that are asked for before the first is waited for.
    const MAX_SPANS: usize = 64;

    pub(super) fn new(bucket: Bucket) -> Self {
        Self { bucket, window: Mutex::new(Window::new()) }
    }

    /// The sections at `locations`. One whose segment is gone or too short is absent.
    pub(super) fn read(&self, locations: &[Option<Location>]) -> Result<Vec<Option<Bytes>>> {
        let mut sections = vec![None; locations.len()];
        for batch in spans(locations, Self::MAX_GAP).chunks(Self::MAX_SPANS) {
            let mut window = lock(&self.window);
            let asked: Vec<_> = batch.iter().map(|span| window.cover(&self.bucket, span)).collect();
            drop(window);
            for (span, extents) in batch.iter().zip(asked) {
                match self.fill(span, &extents, &mut sections) {
                    Ok(()) | Err(S3Error::Missing(_)) => {}
                    Err(error) => {
                        self.clear();
                        return Err(error);
                    }
                }
            }
        }
        Ok(sections)
    }

    pub(super) fn clear(&self) {
        *lock(&self.window) = Window::new();
    }

    fn fill(&self, span: &Span, extents: &[Extent], sections: &mut [Option<Bytes>]) -> Result<()> {
        let pieces = extents.iter().map(|extent| Result::clone(&extent.piece));
        let pieces = pieces.collect::<Result<Vec<_>>>()?;
        let (first, len) = (span.range.start / PAGE, span.range.end - span.range.start);
        // A slice keeps its whole page alive, which is fair only if much of the page is wanted.
        let dense = len >= Self::MAX_GAP && 2 * wanted(span) >= len;
        for &(slot, location) in &span.slots {
            let mut parts = by_page(location.offset.into()..location.end()).map(|(page, part)| {
                let at = (page - first) as usize;
                let (bytes, base) = (&pieces[at].bytes, extents[at].range.start);
                let part = (part.start - base) as usize..(part.end - base) as usize;
                (part.end <= bytes.len()).then(|| bytes.slice(part))
            });
            let section =
                match dense && u64::from(location.offset) / PAGE == (location.end() - 1) / PAGE {
                    true => parts.next().flatten(),
                    false => parts.collect::<Option<Vec<_>>>().map(|parts| parts.concat().into()),
                };
            sections[slot] = section;
        }
        if let (Some(extent), Some(piece)) = (extents.last(), pieces.last())
            && (extent.is_whole() || wanted(span) >= Self::MAX_GAP)
        {
            let next = extent.range.start..piece.object_len;
            lock(&self.window).read_ahead(&self.bucket, span.segment, next);
        }
        Ok(())
    }
}

impl Window {
    const CACHE: u64 = 64 << 20;
    const PAGES_AHEAD: usize = 10;
    /// Reads are widened to multiples of this, which takes in all of a small commit's segment.
    const GRAIN: u64 = 32 << 10;
    /// The bytes that could have moved in the time that a request costs.
    const REQUEST: u64 = 128 << 10;
    const MAX_CREDIT: u64 = 16 * PAGE;

    fn new() -> Self {
        Self { pages: Cache::new(Self::CACHE), credit: 0 }
    }

    /// One extent for each page of `span`.
    fn cover(&mut self, bucket: &Bucket, span: &Span) -> Vec<Extent> {
        self.earn(2 * wanted(span));
        let cover = |(page, part): (u64, Range<u64>)| {
            let known = self.pages.get(&(span.segment, page));
            let holds = |e: &&Extent| e.range.start <= part.start && part.end <= e.range.end;
            if let Some(extent) = known.and_then(|extents| extents.iter().find(holds)) {
                return extent.clone();
            }
            // A second miss in one page is likely to be followed by a third.
            if known.is_some() && self.credit >= PAGE {
                return self.buy(bucket, span.segment, page);
            }
            self.earn(Self::REQUEST);
            let range =
                part.start / Self::GRAIN * Self::GRAIN..part.end.next_multiple_of(Self::GRAIN);
            self.ask(bucket, span.segment, range)
        };
        by_page(span.range.clone()).map(cover).collect()
    }

    fn read_ahead(&mut self, bucket: &Bucket, segment: FileId, range: Range<u64>) {
        for (page, _) in by_page(range).take(Self::PAGES_AHEAD) {
            let known = self.pages.get(&(segment, page));
            // The last page's worth of credit is kept for a page that is needed now.
            if !known.is_some_and(|extents| extents[0].is_whole()) && self.credit >= 2 * PAGE {
                self.buy(bucket, segment, page);
            }
        }
    }

    fn earn(&mut self, bytes: u64) {
        self.credit = Self::MAX_CREDIT.min(self.credit + bytes);
    }

    fn buy(&mut self, bucket: &Bucket, segment: FileId, page: u64) -> Extent {
        self.credit -= PAGE;
        self.ask(bucket, segment, page * PAGE..(page + 1) * PAGE)
    }

    fn ask(&mut self, bucket: &Bucket, segment: FileId, range: Range<u64>) -> Extent {
        let (key, task) = (
            (segment, range.start / PAGE),
            bucket.get_range(Object::Segment(segment), range.clone()),
        );
        let extent = Extent { range, piece: Arc::new(LazyLock::new(Box::new(|| task.wait()))) };
        let mut extents =
            self.pages.remove(&key).filter(|_| !extent.is_whole()).unwrap_or_default();
        extents.push(extent.clone());
        let weight = extents.iter().map(|extent| extent.range.end - extent.range.start).sum();
        self.pages.insert(key, extents, weight);
        extent
    }
}

impl Extent {
    fn is_whole(&self) -> bool {
        self.range.end - self.range.start == PAGE
    }
}

/// The bytes of `span` that are not gaps.
fn wanted(span: &Span) -> u64 {
    span.slots.iter().map(|(_, location)| u64::from(location.len)).sum()
}

/// Cuts `range` where pages end.
fn by_page(range: Range<u64>) -> impl Iterator<Item = (u64, Range<u64>)> {
    let pages = range.start / PAGE..range.end.div_ceil(PAGE);
    let part = move |page| (page, range.start.max(page * PAGE)..range.end.min((page + 1) * PAGE));
    pages.map(part).filter(|(_, part)| !part.is_empty())
}
