//! Blocks on their way into segments: a compressed one, and a plain one for what does not shrink.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::mem;
use std::sync::Arc;
use std::sync::mpsc::Receiver;

use bytes::{Buf, Bytes};

use super::Segment;
use super::frame::{self, FRAME};
use crate::durable::backend::{File, Kind, Sink, Written};
use crate::durable::fault::{Fault, Result};
use crate::durable::index::{IndexRecord, Location, Places};
use crate::durable::stage::Staging;
use crate::format::{Codec, Link, car};
use crate::host::unix_time;
use crate::wire::Output;

/// The segments of one id, while they are being written.
pub(crate) struct OpenSegments {
    /// A block's location is right only once its batch has landed. Until then, its offset is that
    /// in the batch.
    pub(crate) places: Places,
    level: Option<i32>,
    /// The length of all the sections.
    size: u64,
    /// Raw blocks and the others fill frames apart, so that a walk of the links decodes few.
    batches: [Sections; 2],
    flights: VecDeque<(Vec<u32>, Receiver<Tried>)>,
    /// The plain segment and the compressed one.
    parts: [Option<Part>; 2],
    stage: Arc<Staging>,
}

/// Sections that are to lie side by side, and the numbers of their blocks.
#[derive(Default)]
struct Sections {
    sections: Output,
    members: Vec<u32>,
}

/// The sections of a batch, and their frame if compressing was tried.
type Tried = (Vec<Bytes>, Option<Bytes>);

struct Part {
    sink: Box<dyn Sink>,
    unwritten: Vec<Bytes>,
    segment: Segment,
}

/// Segments whose bytes are all with their sinks.
pub(crate) struct Sealed {
    pub(crate) segments: Vec<(File, Segment)>,
    pub(crate) sinks: Vec<Written>,
    pub(crate) places: Arc<Places>,
    pub(crate) stage: Arc<Staging>,
}

impl OpenSegments {
    /// A compressed segment is not begun to save less than a block of a filesystem.
    const MIN_SAVING: usize = 4096;
    const MAX_BLOCKS: usize = 1 << 19;

    pub(crate) fn new(stage: Arc<Staging>, digest_len: usize, level: Option<i32>) -> Self {
        let (batches, flights, parts) = Default::default();
        Self { places: Places::new(digest_len), level, size: 0, batches, flights, parts, stage }
    }

    /// Whether it is time to seal it. That bounds a writer's memory and, where the store is not
    /// local, what a killed writer loses.
    pub(crate) fn is_full(&self, local: bool) -> bool {
        self.size >= if local { 1 << 30 } else { 64 << 20 } || self.places.len() >= Self::MAX_BLOCKS
    }

    /// Adds a section for `data`, which the caller has hashed, unless it has the block already.
    #[inline]
    pub(crate) fn append(&mut self, cid: Link<'_>, data: &Bytes) -> Result<()> {
        let size = car::section_len(cid, data.len());
        if self.size + (size + FRAME) as u64 > u64::from(u32::MAX) {
            return Err(Fault::TooLarge(data.len()));
        }
        let location = Location::plain(self.stage.id, 0, size as u32);
        let Some(number) = self.places.add(cid.digest, location) else { return Ok(()) };
        let class = usize::from(self.level.is_some() && cid.codec != Codec::RAW.code());
        if self.batches[class].sections.remaining() + size > FRAME {
            self.dispatch(class, false)?;
        }
        let Sections { sections, members } = &mut self.batches[class];
        self.places.locations[number as usize].offset = sections.remaining() as u32;
        sections.push(|out| car::put_section_head(out, cid, data.len()), data.clone());
        members.push(number);
        self.size += size as u64;
        if size >= FRAME { self.dispatch(class, false) } else { Ok(()) }
    }

    /// The section for `digest`, if it is still in an open batch.
    pub(crate) fn held(&self, digest: &[u8]) -> Option<Bytes> {
        let number = self.places.digests.find(digest)?;
        let batch =
            self.batches.iter().find(|batch| batch.members.binary_search(&number).is_ok())?;
        let Location { offset, size, .. } = self.places.locations[number as usize];
        let (mut runs, mut skip) = ([IoSlice::new(&[]); 64], offset as usize);
        let count = batch.sections.chunks_vectored(&mut runs);
        let mut section = Vec::with_capacity(size as usize);
        for run in &runs[..count] {
            let rest = run.get(skip..).unwrap_or_default();
            section.extend(&rest[..rest.len().min(size as usize - section.len())]);
            skip = skip.saturating_sub(run.len());
        }
        (section.len() == size as usize).then(|| section.into())
    }

    /// Passes on what is ready, and waits for no compression.
    pub(crate) fn write(&mut self) -> Result<()> {
        while let Some(done) = self.flights.front().and_then(|(_, flight)| flight.try_recv().ok()) {
            let members = self.flights.pop_front().map(|(members, _)| members).unwrap_or_default();
            self.land(&members, done)?;
        }
        let mut parts = self.parts.iter_mut().flatten().filter(|part| !part.unwritten.is_empty());
        parts.try_for_each(|part| part.sink.write(mem::take(&mut part.unwritten)))
    }

    /// Gives every block its place, and in a local store makes it readable there.
    pub(crate) fn flush(&mut self) -> Result<()> {
        self.drain()?;
        self.parts.iter_mut().flatten().try_for_each(|part| part.sink.flush())
    }

    pub(crate) fn seal(mut self) -> Result<Sealed> {
        self.drain()?;
        let Self { places, parts, stage, .. } = self;
        let (mut segments, mut sinks) = (Vec::new(), Vec::new());
        for (kind, part) in [Kind::Plain, Kind::Compressed].into_iter().zip(parts) {
            let Some(Part { sink, segment, .. }) = part else { continue };
            segments.push((stage.id.file(kind), Segment { time: unix_time(), ..segment }));
            sinks.push((kind, sink));
        }
        Ok(Sealed { segments, sinks, places: Arc::new(places), stage })
    }

    fn drain(&mut self) -> Result<()> {
        // A small commit makes one batch, and so one file.
        let [raw, nodes] = &mut self.batches;
        if raw.sections.remaining() + nodes.sections.remaining() <= FRAME {
            std::iter::from_fn(|| raw.sections.pop())
                .for_each(|run| nodes.sections.push(|_| {}, run));
            nodes.members.append(&mut raw.members);
        }
        self.dispatch(0, false)?;
        self.dispatch(1, true)?;
        self.await_flights(0)?;
        self.write()
    }

    /// Sends a batch to be compressed, or straight to the plain segment. The `last` one is
    /// compressed on this thread, which has nothing else to do.
    fn dispatch(&mut self, class: usize, last: bool) -> Result<()> {
        let Sections { mut sections, members } = mem::take(&mut self.batches[class]);
        let is_slight = sections.remaining() <= Self::MIN_SAVING && self.parts[1].is_none();
        let is_vast = sections.remaining() > frame::MAX_FRAME;
        let pieces: Vec<_> = std::iter::from_fn(|| sections.pop()).collect();
        match self.level.filter(|_| !is_slight && !is_vast && !frame::is_noise(&pieces)) {
            _ if members.is_empty() => Ok(()),
            None => self.land(&members, (pieces, None)),
            Some(level) => {
                let work = move || {
                    let frame = frame::compress(&pieces, level);
                    (pieces, frame)
                };
                self.flights.push_back((members, frame::spawn(last, work)));
                if last { Ok(()) } else { self.await_flights(frame::depth()) }
            }
        }
    }

    fn await_flights(&mut self, most: usize) -> Result<()> {
        while self.flights.len() > most
            && let Some((members, flight)) = self.flights.pop_front()
        {
            self.land(&members, flight.recv().map_err(|_| Fault::Thread)?)?;
        }
        Ok(())
    }

    /// Appends a batch to a segment: as its frame, if it has one that saves enough.
    fn land(&mut self, members: &[u32], (pieces, frame): Tried) -> Result<()> {
        let size: usize = pieces.iter().map(Bytes::len).sum();
        let least = (size / 16).max(if self.parts[1].is_none() { Self::MIN_SAVING } else { 0 });
        let frame = frame.filter(|frame| frame.len() + least <= size);
        let part = match &mut self.parts[usize::from(frame.is_some())] {
            Some(part) => part,
            vacant => vacant.insert(Part::new(&self.stage, frame.is_some())?),
        };
        let (start, mut within) = (part.segment.len as u32, 0);
        for &number in members {
            let location = &mut self.places.locations[number as usize];
            *location = match &frame {
                Some(frame) => {
                    Location { offset: start, len: frame.len() as u32, within, ..*location }
                }
                None => Location { offset: start + within, ..*location },
            };
            within += location.size;
        }
        part.segment.size += size as u64;
        part.segment.len += frame.as_ref().map_or(size, Bytes::len) as u64;
        part.unwritten.extend(frame.map_or(pieces, |frame| vec![frame]));
        Ok(())
    }
}

impl Part {
    fn new(stage: &Staging, compressed: bool) -> Result<Self> {
        let (kind, header) = match (compressed, Bytes::from(car::header(&[]))) {
            (true, header) => {
                (Kind::Compressed, frame::compress(&[header], 1).ok_or(Fault::Thread)?)
            }
            (false, header) => (Kind::Plain, header),
        };
        let segment = Segment { len: header.len() as u64, ..Segment::default() };
        Ok(Self { sink: stage.create(kind)?, unwritten: vec![header], segment })
    }
}

impl Sealed {
    /// Makes the segments durable along with an index, whose stamp is that of its commit.
    pub(crate) fn finish(&mut self) -> Result<IndexRecord> {
        let (listing, index) = self.places.write(&self.stage, |_| u64::MAX)?;
        self.sinks.insert(0, index);
        self.stage.finish(mem::take(&mut self.sinks)).map(|()| listing)
    }
}
