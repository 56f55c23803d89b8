//! Reading many blocks with few reads, and decoding each frame once.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use bytes::{Buf, Bytes};

use super::ahead::{Extent, Window};
use super::frame::{self, FRAME};
use crate::durable::backend::{Backend, Distance, File, FileId, OpenFile};
use crate::durable::cache::Cache;
use crate::durable::fault::{Fault, Result};
use crate::durable::index::Location;
use crate::format::{Link, varint};
use crate::host::lock;
use crate::terms::Limits;

/// What all the readers of one store keep at hand.
pub(crate) struct Caches {
    sources: Mutex<Cache<File, Arc<dyn OpenFile>>>,
    /// The content of frames, by segment and offset.
    frames: Mutex<Cache<(FileId, u32), Bytes>>,
}

impl Caches {
    const OPEN_SEGMENTS: u64 = 16;
    const FRAME_BYTES: u64 = 16 << 20;

    pub(crate) fn new() -> Self {
        Self {
            sources: Cache::new(Self::OPEN_SEGMENTS).into(),
            frames: Cache::new(Self::FRAME_BYTES).into(),
        }
    }

    pub(crate) fn clear(&self) {
        lock(&self.sources).clear();
        lock(&self.frames).clear();
    }

    fn frame(&self, key: (FileId, u32)) -> Option<Bytes> {
        lock(&self.frames).get(&key).cloned()
    }

    fn keep_frame(&self, key: (FileId, u32), content: &Bytes) {
        if content.len() as u64 <= Self::FRAME_BYTES / 4 {
            lock(&self.frames).insert(key, content.clone(), content.len() as u64 + 128);
        }
    }
}

/// The reading side of one handle.
pub(crate) struct SegmentReader {
    backend: Arc<dyn Backend>,
    caches: Arc<Caches>,
    /// Where the store is not local.
    window: Mutex<Window>,
    /// Where it is: the last stretch that a walk of lone small blocks has read.
    trail: Mutex<Option<(Extent, Bytes)>>,
}

impl SegmentReader {
    /// Blocks keep their whole read alive, so the gaps in it count against memory too.
    const MAX_GAP: u64 = 512;
    /// Above this, a read costs little beside the bytes that it moves.
    const SMALL: u64 = 4 << 10;
    const MAX_TRAIL: u64 = 32 << 10;
    /// The frames that are read before any is decoded.
    const FRAMES_AT_ONCE: usize = 32;

    pub(crate) fn new(backend: &Arc<dyn Backend>, caches: &Arc<Caches>) -> Self {
        let (window, trail) = Default::default();
        Self { backend: backend.clone(), caches: caches.clone(), window, trail }
    }

    /// Closes the segments, in case they have been deleted, and forgets what it has read ahead.
    pub(crate) fn clear(&self) {
        lock(&self.caches.sources).clear();
        *lock(&self.window) = Window::default();
        *lock(&self.trail) = None;
    }

    /// What `part` takes from the section at each location. One whose segment is gone or too short
    /// is absent, and one in a damaged frame is empty.
    pub(crate) fn read(
        &self,
        locations: &[Option<Location>],
        part: impl Fn(Bytes) -> Bytes,
    ) -> Result<Vec<Option<Bytes>>> {
        let found = locations.iter().enumerate().filter_map(|(slot, at)| Some(((*at)?, slot)));
        let (mut wanted, mut parts) = (Vec::from_iter(found), vec![None; locations.len()]);
        let is_public = self.backend.reach() == Distance::Public;
        for (_, slot) in wanted.extract_if(.., |(at, _)| is_public && is_forged(at)) {
            parts[slot] = Some(Bytes::new());
        }
        wanted.sort_unstable_by_key(|(at, _)| (!at.is_plain(), at.id, at.offset));
        let (plain, framed) = wanted.split_at(wanted.partition_point(|(at, _)| at.is_plain()));

        let extents: Vec<_> = plain.iter().map(|(at, _)| Extent::of(at)).collect();
        for (&(_, slot), section) in plain.iter().zip(self.fetch(&extents)?) {
            parts[slot] = section.map(&part);
        }
        self.decode(framed, |members, content| {
            // A slice keeps its whole frame alive, which is fair only if much of that is wanted.
            let dense =
                2 * members.iter().map(|(at, _)| at.size as usize).sum::<usize>() >= content.len();
            for &(Location { within, size, .. }, slot) in members {
                let section =
                    content.get(within as usize..).and_then(|rest| rest.get(..size as usize));
                parts[slot] = Some(part(match section {
                    Some(section) if dense => content.slice_ref(section),
                    section => Bytes::copy_from_slice(section.unwrap_or_default()),
                }));
            }
        })?;
        Ok(parts)
    }

    /// The block at `location`. Where that is at hand, it spares the work of a batch.
    pub(crate) fn read_one(&self, location: Location) -> Result<Option<Bytes>> {
        let Location { id, offset, within, size, .. } = location;
        if location.is_plain() {
            return Ok(self.fetch(&[Extent::of(&location)])?.pop().flatten().map(block_of));
        }
        let copy = |content: Bytes| {
            Some(Bytes::copy_from_slice(content.get(within as usize..)?.get(..size as usize)?))
        };
        match self.caches.frame((id, offset)).and_then(copy) {
            Some(section) => Ok(Some(block_of(section))),
            None => Ok(self.read(&[Some(location)], block_of)?.pop().flatten()),
        }
    }

    /// Shows `fill` the content of each frame that `wanted` lies in, with those that lie there.
    fn decode(
        &self,
        wanted: &[(Location, usize)],
        mut fill: impl FnMut(&[(Location, usize)], &Bytes),
    ) -> Result<()> {
        let key = |members: &[(Location, usize)]| (members[0].0.id, members[0].0.offset);
        let mut misses = Vec::new();
        for members in wanted.chunk_by(|(a, _), (b, _)| (a.id, a.offset) == (b.id, b.offset)) {
            match self.caches.frame(key(members)) {
                Some(content) => fill(members, &content),
                None => misses.push(members),
            }
        }
        for batch in misses.chunks(Self::FRAMES_AT_ONCE) {
            let extents: Vec<_> = batch.iter().map(|members| Extent::of(&members[0].0)).collect();
            let (mut flights, brief) = (VecDeque::new(), batch.len() == 1);
            let mut frames = batch.iter().zip(self.fetch(&extents)?);
            loop {
                if let Some((members, Some(bytes))) = frames.find(|(_, bytes)| bytes.is_some()) {
                    let limit = FRAME.max(members[0].0.size as usize);
                    flights.push_back((
                        members,
                        frame::spawn(brief, move || frame::decode(&bytes, limit)),
                    ));
                    if !brief && flights.len() < frame::depth() {
                        continue;
                    }
                }
                let Some((members, flight)) = flights.pop_front() else { break };
                let content = flight.recv().map_err(|_| Fault::Thread)?;
                content.iter().for_each(|content| self.caches.keep_frame(key(members), content));
                fill(members, &content.unwrap_or_default());
            }
        }
        Ok(())
    }

    /// The bytes of `extents`, which are sorted.
    fn fetch(&self, extents: &[Extent]) -> Result<Vec<Option<Bytes>>> {
        match extents {
            [] => Ok(Vec::new()),
            _ if !self.backend.is_local() => {
                let fetched = Window::fetch(&self.window, &*self.backend, extents);
                fetched.inspect_err(|_| self.clear())
            }
            [lone] if lone.len() <= Self::SMALL => Ok(vec![self.follow(lone)?]),
            _ => {
                let mut fetched = Vec::with_capacity(extents.len());
                for (span, members) in Extent::spans(extents, Self::MAX_GAP) {
                    let bytes = self.read_now(&span)?;
                    let part =
                        |extent: &Extent| Some(bytes.slice(extent.within(&span, bytes.len())?));
                    fetched.extend(members.iter().map(part));
                }
                Ok(fetched)
            }
        }
    }

    /// Reads ahead of a walk that asks for one small block at a time, as along a history. The
    /// stretch doubles while the walk keeps to it.
    fn follow(&self, extent: &Extent) -> Result<Option<Bytes>> {
        let copy = |(stretch, bytes): &(Extent, Bytes)| {
            Some(Bytes::copy_from_slice(&bytes[extent.within(stretch, bytes.len())?]))
        };
        let Range { start, end } = extent.range;
        if let Some(bytes) = lock(&self.trail).as_ref().and_then(copy) {
            return Ok(Some(bytes));
        }
        let end = match &*lock(&self.trail) {
            Some((last, _))
                if last.file == extent.file
                    && (last.range.start..=last.range.end).contains(&start) =>
            {
                end.max(start + Self::MAX_TRAIL.min(2 * last.len()))
            }
            _ => end,
        };
        let stretch = Extent { file: extent.file, range: start..end };
        let bytes = self.read_now(&stretch)?;
        Ok(copy(lock(&self.trail).insert((stretch, bytes))))
    }

    /// As much of `extent` as its segment still has.
    fn read_now(&self, extent: &Extent) -> Result<Bytes> {
        let known = lock(&self.caches.sources).get(&extent.file).cloned();
        let source = match known.clone().map_or_else(|| self.backend.open(extent.file), Ok) {
            Err(Fault::Missing(_)) => return Ok(Bytes::new()),
            opened => opened?,
        };
        if known.is_none() {
            lock(&self.caches.sources).insert(extent.file, source.clone(), 1);
        }
        Ok(source.read(extent.range.clone()).wait()?.bytes)
    }
}

/// Whether reading it would take more memory than any section that a session can carry.
fn is_forged(location: &Location) -> bool {
    let (len, size) = (location.len as usize, location.size as usize);
    match location.is_plain() {
        true => len != size || size > Limits::default().frame,
        false => len > size.clamp(FRAME, frame::MAX_FRAME),
    }
}

/// The data in a section. If its head is damaged, whatever comes out fails the check of its hash.
#[inline]
pub(crate) fn block_of(mut section: Bytes) -> Bytes {
    let mut data = &section[..];
    _ = varint::take(&mut data).and_then(|_| Link::take(&mut data));
    section.advance(section.len() - data.len());
    section
}
