//! Finding the blocks of a segment that has no index, past any damage.

use std::sync::Arc;

use bytes::Bytes;

use super::Segment;
use super::frame::{self, MAGIC};
use crate::durable::backend::{Backend, Kind, Listed, OpenFile};
use crate::durable::fault::Result;
use crate::durable::index::Location;
use crate::format::{Formats, HashFn, Link, varint};

/// Shows `found` each section of a segment that matches its hash. Returns the record of the
/// segment, up to the last of them.
pub(crate) fn scan(
    backend: &dyn Backend,
    listed: Listed,
    hash: HashFn,
    mut found: impl FnMut(Link<'_>, &[u8], Location),
) -> Result<Segment> {
    let mut segment = Segment { time: listed.time, ..Segment::default() };
    search(
        backend,
        listed,
        &|link| link.is_ref(&hash).then_some(hash),
        &mut |link, data, location| {
            segment.len = location.range().end;
            segment.size += u64::from(location.size);
            found(link, data, location);
        },
    )?;
    Ok(segment)
}

/// The hash function of the first sound block in a segment.
pub(crate) fn hash_in(
    backend: &dyn Backend,
    listed: Listed,
    formats: &Formats,
) -> Result<Option<HashFn>> {
    let mut hash = None;
    let hash_of = |link: Link<'_>| formats.hash_of(link);
    search(backend, listed, &hash_of, &mut |link, _, _| hash = hash.or(hash_of(link)))?;
    Ok(hash)
}

type HashOf<'a> = &'a dyn Fn(Link<'_>) -> Option<HashFn>;
type OnSection<'a> = &'a mut dyn FnMut(Link<'_>, &[u8], Location);

fn search(
    backend: &dyn Backend,
    listed: Listed,
    hash_of: HashOf<'_>,
    found: OnSection<'_>,
) -> Result<()> {
    let (id, len) = (listed.file.id, listed.len.min(u32::MAX.into()) as usize);
    let source = Some(backend.open(listed.file)?);
    let mut tape = Tape { source, len, start: 0, held: Bytes::new() };
    if listed.file.kind == Kind::Plain {
        return tape
            .sections(hash_of, &mut |link, data, at| found(link, data, Location { id, ..at }));
    }
    let mut offset = 0;
    while offset < len {
        let Some((len, content)) = tape.frame(offset)? else {
            offset += 1;
            continue;
        };
        let frame = Location::plain(id, offset as u32, len as u32);
        let mut inner = Tape { source: None, len: content.len(), start: 0, held: content };
        inner.sections(hash_of, &mut |link, data, at| {
            found(link, data, Location { within: at.offset, size: at.size, ..frame });
        })?;
        offset += len;
    }
    Ok(())
}

/// Bytes that are read forwards, a long stretch at a time.
struct Tape {
    /// `None` if it holds them all.
    source: Option<Arc<dyn OpenFile>>,
    len: usize,
    start: usize,
    held: Bytes,
}

impl Tape {
    const STRETCH: usize = 8 << 20;
    /// What is given up around a sector that the disk cannot read.
    const SECTOR: usize = 4 << 10;
    /// Enough for the head of any section or frame.
    const HEAD: usize = 128;

    /// The bytes from `offset` on: at least `need` of them, unless they end first.
    fn at(&mut self, offset: usize, need: usize) -> Result<&[u8]> {
        let ends_short = self.start + self.held.len() < self.len.min(offset.saturating_add(need));
        if let Some(source) = self.source.as_ref().filter(|_| ends_short) {
            let end = self.len.min(offset.saturating_add(need.max(Self::STRETCH)));
            let read = |from: usize, to: usize| match source.read(from as u64..to as u64).wait() {
                Err(fault) if fault.io_kind().is_some() && fault.is_damage() => Ok(None),
                read => read.map(|piece| Some(piece.bytes)),
            };
            let sector = |from: usize| {
                let to = end.min(from + Self::SECTOR);
                Ok(read(from, to)?.unwrap_or_else(|| vec![0; to - from].into()))
            };
            let by_sector =
                || (offset..end).step_by(Self::SECTOR).map(sector).collect::<Result<Vec<_>>>();
            self.held =
                read(offset, end)?.map_or_else(|| Ok(by_sector()?.concat().into()), Result::Ok)?;
            self.start = offset;
            // The file may be shorter than it was listed.
            self.len =
                if offset + self.held.len() < end { offset + self.held.len() } else { self.len };
        }
        Ok(self.held.get(offset - self.start..).unwrap_or_default())
    }

    /// Damage may hide where the next section starts, so after it every offset is tried.
    fn sections(&mut self, hash_of: HashOf<'_>, found: OnSection<'_>) -> Result<()> {
        let mut offset = 0;
        while offset < self.len {
            let left = self.len - offset;
            let claimed =
                claimed_len(self.at(offset, Self::HEAD)?, hash_of).filter(|&len| len <= left);
            let mut step = 1;
            if let Some(len) = claimed
                && let Some(mut data) = self.at(offset, len)?.get(..len)
                && let Ok(link) = varint::take(&mut data).and_then(|_| Link::take(&mut data))
                && hash_of(link).is_some_and(|hash| hash.verifies(link.digest, data))
            {
                found(link, data, Location::plain(Default::default(), offset as u32, len as u32));
                step = len;
            }
            offset += step;
        }
        Ok(())
    }

    /// The length and the content of the frame at `offset`, if a sound one starts there.
    fn frame(&mut self, offset: usize) -> Result<Option<(usize, Bytes)>> {
        let head = self.at(offset, Self::HEAD)?;
        let size =
            head.starts_with(&MAGIC).then(|| zstd_safe::get_frame_content_size(head).ok()?);
        let Some(size) = size.flatten().and_then(|size| u32::try_from(size).ok()) else {
            return Ok(None);
        };
        // A frame is kept only if it is shorter than its content, but for the header's.
        let bytes = self.at(offset, (size as usize).saturating_add(Self::HEAD))?;
        let Ok(len) = zstd_safe::find_frame_compressed_size(bytes) else { return Ok(None) };
        Ok(frame::decode(&bytes[..len], size as usize).map(|content| (len, content)))
    }
}

/// The length of the section that `bytes` seem to start.
fn claimed_len(bytes: &[u8], hash_of: HashOf<'_>) -> Option<usize> {
    let mut rest = bytes;
    let body = usize::try_from(varint::take(&mut rest).ok()?).ok()?;
    let len = body.checked_add(bytes.len() - rest.len())?;
    hash_of(Link::take(&mut rest).ok()?).map(|_| len)
}
