//! One handle on a store: its sessions, and finding blocks in what they see.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use bytes::Bytes;

use super::catalog::{Catalog, View};
use super::fault::{Fault, Result};
use super::index::{self, Entry, Index, Location};
use super::segment::{SegmentReader, block_of};
use super::sessions::{SessionState, Sessions};
use super::shared::Shared;
use super::writer::Writer;
use crate::error::PeerText;
use crate::format::{HashFn, Multihash};
use crate::host::lock;
use crate::store::Lease;

/// Its clones write to the same segment.
#[derive(Clone)]
pub(super) struct Handle {
    pub(super) shared: Arc<Shared>,
    pub(super) sessions: Arc<Sessions>,
    pub(super) reader: Arc<SegmentReader>,
    pub(super) writer: Arc<Mutex<Writer>>,
}

impl Handle {
    pub(super) fn new(shared: &Arc<Shared>) -> Self {
        let sessions = Arc::default();
        let writer = Arc::new(Mutex::new(Writer::new(shared, &sessions)));
        Self { shared: shared.clone(), sessions, reader: Arc::new(shared.reader()), writer }
    }

    /// Runs `read` on the views of the sessions, and again if a commit has replaced a file of theirs.
    pub(super) fn read<T>(&self, mut read: impl FnMut(&[Arc<View>]) -> Result<T>) -> Result<T> {
        for _ in 0..Catalog::MAX_REREADS {
            let views = self.sessions.views(&self.shared.catalog)?;
            match read(&views) {
                Err(fault) => self.sessions.advance(self.shared.catalog.past(&views[0], fault)?),
                done => return done,
            }
        }
        Err(self.shared.catalog.contended())
    }

    pub(super) fn start_session(&self, hash: HashFn) -> Result<Lease> {
        let mut writer = lock(&self.writer);
        if self.sessions.oldest().is_none() {
            // No session remembers the puts that a failure lost, and each sees the files for itself.
            writer.failure = None;
            self.reader.clear();
            self.shared.rest();
        }
        let session = self.sessions.begin(&self.shared.catalog)?;
        self.shared.running.fetch_add(1, SeqCst);
        let (sessions, reader) = (self.sessions.clone(), self.reader.clone());
        let running =
            Running { shared: self.shared.clone(), sessions, reader, session: Some(session) };
        drop(writer);
        match self.read(|views| Ok(views[0].hash))? {
            ours if ours == hash && ours == self.shared.hash => Ok(Lease::new(running)),
            ours => Err(Fault::WrongHash(
                self.shared.backend.to_string(),
                PeerText::new(ours.name()),
                hash,
            )),
        }
    }

    /// Publishes what it has taken, and closes the segments that it has read.
    pub(super) fn publish(&self) -> Result<()> {
        self.reader.clear();
        lock(&self.writer).publish(true)
    }

    pub(super) fn refresh(&self) -> Result<Arc<View>> {
        self.shared.catalog.refresh().inspect(|view| self.sessions.advance(view.clone()))
    }

    /// The digests of `keys`. One of another hash function is empty, and so matches nothing.
    pub(super) fn digests<'a>(&self, keys: &'a [Multihash]) -> Vec<&'a [u8]> {
        let ours = |key: &Multihash| self.shared.hash.matches(key.code(), key.digest());
        keys.iter().map(|key| if ours(key) { key.digest() } else { &[] }).collect()
    }

    /// Where `keys` lie. An unpublished block's location is good only if it is asked `to_read`.
    pub(super) fn locate(
        &self,
        keys: &[Multihash],
        to_read: bool,
    ) -> Result<Vec<Option<Location>>> {
        self.sessions.inform();
        let digests = self.digests(keys);
        // A block is published before its writer forgets it, so looking there first misses none.
        let mut writer = lock(&self.writer);
        let unpublished = |writer: &Writer| {
            let find = |digest: &&[u8]| writer.unpublished().find_map(|places| places.find(digest));
            Vec::from_iter(digests.iter().map(find))
        };
        let mut found = unpublished(&writer);
        if to_read && found.iter().any(Option::is_some) {
            writer.expose()?;
            found = unpublished(&writer);
        }
        drop(writer);
        self.read(|views| views.iter().try_for_each(|view| fill(view, &digests, &mut found)))?;
        Ok(found)
    }

    /// The blocks for the first of `keys`, up to `budget` bytes.
    pub(super) fn fetch(&self, keys: &[Multihash], budget: usize) -> Result<Vec<Option<Bytes>>> {
        /// Keys past the budget are asked for again, so they are located only a few at a time.
        const FIRST: usize = 64;
        let mut located = 0;
        for _ in 0..Catalog::MAX_REREADS {
            let epoch = self
                .sessions
                .epoch()
                .map_or_else(|| self.read(|views| Ok(views[0].head.epoch)), Ok)?;
            let (mut locations, mut bytes) = (Vec::new(), 0);
            while locations.len() < keys.len() && (bytes < budget || locations.is_empty()) {
                let rest = &keys[locations.len()..];
                let step = if self.shared.backend.is_local() {
                    FIRST.max(4 * locations.len())
                } else {
                    rest.len()
                };
                for location in self.locate(&rest[..step.min(rest.len())], true)? {
                    if bytes < budget || locations.is_empty() {
                        bytes += location.map_or(0, |location| location.size as usize);
                        locations.push(location);
                    }
                }
            }
            let count = locations.iter().flatten().count();
            if std::mem::replace(&mut located, count) > count {
                return Err(Fault::Collected(self.shared.backend.to_string()));
            }
            let blocks = self.reader.read(&locations, block_of)?;
            let mut read = locations.iter().zip(&blocks);
            let Some(lost) = read.find_map(|(at, block)| at.filter(|_| block.is_none())) else {
                return Ok(blocks);
            };
            // What a collection has moved is not lost.
            if self.refresh()?.head.epoch == epoch {
                let backend = &self.shared.backend;
                return backend
                    .confirm_loss(&backend.describe(&lost.segment().path()))
                    .map(|()| blocks);
            }
        }
        Err(self.shared.catalog.contended())
    }

    /// The blocks in `indexes` whose entries `accept` takes.
    pub(super) fn list(
        &self,
        indexes: &[Arc<Index>],
        accept: impl Fn(&Entry<'_>) -> bool,
    ) -> Result<Vec<Multihash>> {
        let mut keys = Vec::new();
        let wrap = |entry: &Entry<'_>| self.shared.hash.wrap(entry.digest);
        index::scan(indexes, accept, |entries| {
            keys.extend(entries.iter().map(wrap));
            Ok(())
        })?;
        Ok(keys)
    }

    /// Those of `keys` that are stored.
    pub(super) fn stored(&self, keys: Vec<Multihash>) -> Result<Vec<Multihash>> {
        let found = self.locate(&keys, false)?;
        Ok(keys.into_iter().zip(found).filter_map(|(key, found)| found.map(|_| key)).collect())
    }

    /// Gets ready to receive, and tells a sink now if it cannot.
    pub(super) fn prepare_sink(&self) -> Result<()> {
        self.shared.backend.check_writable()?;
        if self.shared.take_over(true)? { self.refresh().map(drop) } else { Ok(()) }
    }

    /// Looks for lost segments, once in each session. One that it finds is an error if the caller
    /// `has_relied` on the store's answers.
    pub(super) fn check_segments(&self, has_relied: bool) -> Result<()> {
        if self.sessions.are_checked() {
            return Ok(());
        }
        // An upgrade finds out more, so until then no look is final.
        let is_old = self.read(|views| Ok(views[0].is_format1()))? && self.refresh()?.is_format1();
        if let Some((file, view)) = self.read(|views| self.shared.check_segments(&views[0]))? {
            if has_relied {
                return Err(Fault::LostSegment(self.shared.backend.describe(&file.path())));
            }
            self.sessions.found(view);
        }
        if !is_old {
            self.sessions.set_checked();
        }
        Ok(())
    }

    pub(super) fn overtaken(&self) -> Fault {
        Fault::Overtaken(self.shared.backend.to_string())
    }
}

/// Looks up those of `digests` that are not yet `found`.
fn fill(view: &View, digests: &[&[u8]], found: &mut [Option<Location>]) -> Result<()> {
    let open =
        digests.iter().zip(found).filter(|(digest, found)| found.is_none() && !digest.is_empty());
    let (digests, slots): (Vec<&[u8]>, Vec<_>) = open.map(|(digest, slot)| (*digest, slot)).unzip();
    if !digests.is_empty() {
        slots
            .into_iter()
            .zip(view.find(&digests)?)
            .for_each(|(slot, it)| *slot = it.map(|it| it.location));
    }
    Ok(())
}

/// What a lease holds.
struct Running {
    shared: Arc<Shared>,
    sessions: Arc<Sessions>,
    reader: Arc<SegmentReader>,
    session: Option<Arc<SessionState>>,
}

impl Drop for Running {
    fn drop(&mut self) {
        let Some(session) = self.session.take() else { return };
        if self.sessions.end(&session) {
            self.reader.clear();
        }
        // It may be the last one for whose sake a collection has left files behind.
        let (epoch, was_pinned) = (session.epoch, session.is_pinned());
        drop(session);
        if was_pinned && self.shared.catalog.refresh().is_ok_and(|view| view.head.epoch != epoch) {
            _ = self.shared.sweep();
        }
        self.shared.running.fetch_sub(1, SeqCst);
        self.shared.rest();
    }
}
