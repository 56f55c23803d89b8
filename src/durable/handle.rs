//! One handle on a store, which keeps the [`Store`] contract.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use cid::Cid;

use super::backend::File;
use super::catalog::{DISCARD, View, records};
use super::delivery::Receipt;
use super::fault::{Fault, Result};
use super::index::{self, Entry, Index, Location};
use super::revive::revive;
use super::segment::{Reader, block_of};
use super::sessions::{Session, Sessions};
use super::shared::Shared;
use super::writer::Writer;
use crate::error::PeerText;
use crate::format::{Block, HashFn, Multihash, Name, Selection};
use crate::host::lock;
use crate::store::{self, Lease, Mark, Store, StoreResult, Swap, Swapped};

/// Its clones write to the same segment.
#[derive(Clone)]
pub(super) struct Handle {
    pub(super) shared: Arc<Shared>,
    sessions: Arc<Sessions>,
    reader: Arc<Reader>,
    writer: Arc<Mutex<Writer>>,
}

impl Handle {
    pub(super) fn new(shared: &Arc<Shared>) -> Self {
        let sessions = Arc::default();
        let writer = Arc::new(Mutex::new(Writer::new(shared, &sessions)));
        Self { shared: shared.clone(), sessions, reader: Arc::new(shared.reader()), writer }
    }

    /// Runs `read` on the views of the sessions, and again if a commit has replaced a file of theirs.
    fn read<T>(&self, mut read: impl FnMut(&[Arc<View>]) -> Result<T>) -> Result<T> {
        loop {
            let views = self.sessions.views(&self.shared.catalog)?;
            match read(&views) {
                Err(fault) => self.sessions.advance(self.shared.catalog.past(&views[0], fault)?),
                done => return done,
            }
        }
    }

    /// Publishes what it has taken, and closes the segments that it has read.
    pub(super) fn publish(&self) -> Result<()> {
        self.reader.clear();
        lock(&self.writer).publish(true)
    }

    fn refresh(&self) -> Result<Arc<View>> {
        self.shared.catalog.refresh().inspect(|view| self.sessions.advance(view.clone()))
    }

    /// The digests of `keys`. One of another hash function is empty, and so matches nothing.
    fn digests<'a>(&self, keys: &'a [Multihash]) -> Vec<&'a [u8]> {
        let ours = |key: &Multihash| self.shared.hash.matches(key.code(), key.digest());
        keys.iter().map(|key| if ours(key) { key.digest() } else { &[] }).collect()
    }

    /// Where `keys` lie. An unpublished block's location is good only if it is asked `to_read`.
    fn locate(&self, keys: &[Multihash], to_read: bool) -> Result<Vec<Option<Location>>> {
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

    /// The blocks in `indexes` whose entries `accept` takes.
    fn list(
        &self,
        indexes: &[Arc<Index>],
        accept: impl Fn(&Entry<'_>) -> bool,
    ) -> Result<Vec<Multihash>> {
        let mut keys = Vec::new();
        let wrap = |entry: &Entry<'_>| self.shared.hash.wrap(entry.digest);
        index::scan(indexes, accept, |entries| Ok(keys.extend(entries.iter().map(wrap))))?;
        Ok(keys)
    }

    /// Those of `keys` that are stored.
    fn stored(&self, keys: Vec<Multihash>) -> Result<Vec<Multihash>> {
        let found = self.locate(&keys, false)?;
        Ok(keys.into_iter().zip(found).filter_map(|(key, found)| found.map(|_| key)).collect())
    }

    /// Gets ready to receive, and tells a sink now if it cannot.
    fn prepare_sink(&self) -> Result<()> {
        self.shared.backend.check_writable()?;
        if self.shared.adopt(true)? { self.refresh().map(drop) } else { Ok(()) }
    }

    /// Looks for lost segments, once in each session. One that it finds is an error if the caller
    /// `has_relied` on the store's answers.
    fn check_segments(&self, has_relied: bool) -> Result<()> {
        if self.sessions.are_checked() {
            return Ok(());
        }
        if let Some((file, view)) = self.read(|views| self.shared.check_segments(&views[0]))? {
            if has_relied {
                return Err(Fault::LostSegment(self.shared.backend.describe(&file.path())));
            }
            self.sessions.found(view);
        }
        self.sessions.set_checked();
        Ok(())
    }

    fn overtaken(&self) -> Fault {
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

impl Store for Handle {
    fn has(&self, keys: &[Multihash]) -> StoreResult<Vec<bool>> {
        Ok(self.locate(keys, false)?.iter().map(Option::is_some).collect())
    }

    fn get(&self, keys: &[Multihash], budget: usize) -> StoreResult<Vec<Option<Bytes>>> {
        /// Keys past the budget are asked for again, so they are located only a few at a time.
        const FIRST: usize = 64;
        let mut located = 0;
        loop {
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
                return Err(Fault::Collected(self.shared.backend.to_string()).into());
            }
            let blocks = self.reader.read(&locations, block_of)?;
            // What a collection has moved is not lost.
            if blocks.iter().flatten().count() == count || self.refresh()?.head.epoch == epoch {
                return Ok(blocks);
            }
        }
    }

    fn put(&self, blocks: &[Block]) -> StoreResult<()> {
        store::check_hashes(self.shared.hash, blocks)?;
        self.sessions.inform();
        Ok(lock(&self.writer).put(blocks)?)
    }

    fn names(&self) -> StoreResult<Vec<(Name, Cid)>> {
        if !self.sessions.take_fresh() {
            self.refresh()?;
        }
        Ok(self.read(|views| views[0].names())?)
    }

    fn read_name(&self, name: &Name) -> StoreResult<Option<Cid>> {
        self.refresh()?;
        Ok(self.read(|views| views[0].target(name))?)
    }

    fn bind(&self, swaps: &[Swap]) -> StoreResult<Vec<Swapped>> {
        self.shared.backend.check_writable()?;
        let targets = || Vec::from_iter(swaps.iter().filter_map(|swap| swap.new));
        if swaps.iter().any(|swap| swap.new.is_some()) {
            self.check_segments(true)?;
        }
        let (mut writer, session, all) =
            (lock(&self.writer), self.sessions.oldest(), Selection::all());
        let results = writer.commit(false, |_, next| {
            if !self.sessions.know_findings(next) {
                return Ok(None);
            }
            if let Some(session) =
                session.as_ref().filter(|session| session.epoch != next.head.epoch)
            {
                let past = if session.is_pinned() {
                    self.sessions.views(&self.shared.catalog)?
                } else {
                    Vec::new()
                };
                let tools = (&*self.reader, &self.shared.catalog.formats);
                revive(next, &past, tools, targets(), |view, root| {
                    Ok(view.mark(root, &all)?.is_some())
                })?;
            }
            next.swap(swaps).map(Some)
        })?;
        let results = results.ok_or_else(|| self.overtaken())?;
        writer.close_receipts(|| records::done(swaps, &results));
        Ok(results)
    }

    fn hash(&self) -> StoreResult<Option<HashFn>> {
        Ok(Some(self.shared.hash))
    }

    fn begin(&self, hash: HashFn) -> StoreResult<Lease> {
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
            )
            .into()),
        }
    }

    fn end(&self) -> StoreResult<()> {
        let mut writer = lock(&self.writer);
        let published = writer.publish(true);
        writer.intend(&[]);
        Ok(published?)
    }

    fn intend(&self, names: &[Name]) -> StoreResult<()> {
        self.prepare_sink()?;
        lock(&self.writer).intend(names);
        Ok(())
    }

    fn orphans(&self) -> StoreResult<Vec<Multihash>> {
        self.prepare_sink()?;
        let mut keys = Vec::new();
        for places in lock(&self.writer).unpublished() {
            keys.extend(places.iter().map(|(digest, _)| self.shared.hash.wrap(digest)));
        }
        let view = self.read(|views| Ok(views[0].clone()))?;
        let listings: Vec<_> =
            view.head.unbound.iter().flat_map(|unbound| &unbound.orphans).collect();
        for some in listings.chunks(16) {
            let indexes: Vec<_> = some.iter().map(|&&listing| view.open_index(listing)).collect();
            match self.list(&indexes, view.shows()?) {
                // A binding may just have claimed them, and a guess will do.
                Err(fault) if fault.is_damage() => {}
                listed => keys.extend(listed?),
            }
        }
        Ok(keys)
    }

    fn receipt(&self, names: &[Name], keys: &[Multihash]) -> StoreResult<()> {
        Ok(lock(&self.writer).receipt(names, keys)?)
    }

    fn received(&self, scope: &Selection) -> StoreResult<Vec<Multihash>> {
        self.prepare_sink()?;
        lock(&self.writer).publish(true)?;
        let (view, hash, mut keys) =
            (self.read(|views| Ok(views[0].clone()))?, self.shared.hash, Vec::new());
        for unbound in view.head.unbound.iter().filter(|unbound| unbound.may_lie_in(scope)) {
            for &id in &unbound.receipts {
                let receipt = Receipt::read(&*self.shared.backend, id)?;
                let digests =
                    receipt.filter(|((_, names), _)| names.iter().all(|name| scope.matches(name)));
                let digests = digests.map(|(_, digests)| digests).unwrap_or_default();
                keys.extend(
                    digests.chunks_exact(hash.digest_len()).map(|digest| hash.wrap(digest)),
                );
            }
        }
        Ok(if keys.is_empty() { keys } else { self.stored(keys)? })
    }

    fn keys(&self) -> StoreResult<Option<Vec<Multihash>>> {
        lock(&self.writer).publish(false)?;
        Ok(Some(self.read(|views| self.list(&views[0].indexes, views[0].shows()?))?))
    }

    fn block_count(&self) -> StoreResult<Option<u64>> {
        let unpublished: usize = lock(&self.writer).unpublished().map(|places| places.len()).sum();
        let count = |view: &View| view.head.indexes.iter().map(|index| index.entries).sum::<u64>();
        Ok(Some(self.read(|views| Ok(count(&views[0]) + unpublished as u64))?))
    }

    fn history(&self, tip: &Cid, budget: usize) -> StoreResult<Option<Vec<Bytes>>> {
        if !self.shared.backend.is_local() {
            return Ok(None);
        }
        self.sessions.inform();
        let view = self.read(|views| Ok(views[0].clone()))?;
        let get = |key: &Multihash| {
            let is_ours = self.shared.hash.matches(key.code(), key.digest());
            let found = if is_ours { view.find(&[key.digest()])?[0] } else { None };
            Ok(found.map(|found| self.reader.read_one(found.location)).transpose()?.flatten())
        };
        store::follow_prev(tip, budget, get).map(Some)
    }

    fn discard(&self, keys: &[Multihash]) -> StoreResult<()> {
        let (mut digests, session) = (self.digests(keys), self.sessions.oldest());
        digests.retain(|digest| !digest.is_empty());
        lock(&self.writer).publish(false)?;
        let ((), view) = self.shared.catalog.commit(|base, next| {
            if !self.sessions.know_findings(next) {
                return Err(self.overtaken());
            }
            // What it found may be the work of that collection, and not of damage.
            if session.as_ref().is_some_and(|session| session.epoch != next.head.epoch) {
                return Err(Fault::Collected(self.shared.backend.to_string()));
            }
            for index in base.indexes.chunks(1) {
                for (digest, found) in
                    digests.iter().zip(index::find(index, &digests, base.shows()?)?)
                {
                    let Some(found) = found else { continue };
                    let key = [DISCARD, digest].concat();
                    let mut bad: Vec<File> = next.get(&key)?.unwrap_or_default();
                    bad.push(found.location.segment());
                    next.put(key, &bad);
                    next.head.discards = true;
                }
            }
            Ok(next.head.add_finding())
        })?;
        self.sessions.found(view);
        Ok(())
    }

    fn suspects(&self) -> StoreResult<Vec<Name>> {
        let suspects = match self.check_segments(self.sessions.are_informed()) {
            // The loss cannot be recorded, and can still be told.
            Err(Fault::ReadOnly(_) | Fault::Denied { .. }) => self.read(|views| views[0].names()),
            checked => checked.and_then(|()| self.read(|views| views[0].unmarked())),
        };
        Ok(suspects?.into_iter().map(|(name, _)| name).collect())
    }

    fn marks(&self, roots: &[Cid], scope: &Selection) -> StoreResult<Vec<Option<Mark>>> {
        self.sessions.inform();
        Ok(self.read(|views| roots.iter().map(|root| views[0].mark(root, scope)).collect())?)
    }

    fn newer(&self, keys: &[Multihash], Mark(mark): Mark) -> StoreResult<Vec<bool>> {
        let digests = self.digests(keys);
        let newer = self.read(|views| {
            // A discarded block comes back with a later stamp, so a void mark tells nothing.
            let (view, shows) = (&views[0], views[0].shows()?);
            let late =
                view.indexes_where(|index| index.stamp > mark && mark >= view.head.marks_from);
            // Most keys are old, and miss in the few small indexes that could hold a new one.
            let found = index::find(&late, &digests, shows)?;
            let mut newer: Vec<_> =
                found.iter().map(|found| found.is_some_and(|it| it.stamp > mark)).collect();
            let doubtful = digests.iter().zip(&mut newer).filter(|(_, newer)| **newer);
            let (doubtful, slots): (Vec<&[u8]>, Vec<_>) =
                doubtful.map(|(digest, slot)| (*digest, slot)).unzip();
            let early =
                index::find(&view.indexes, &doubtful, |entry| entry.stamp <= mark && shows(entry))?;
            slots.into_iter().zip(early).for_each(|(newer, early)| *newer = early.is_none());
            Ok(newer)
        });
        Ok(newer?)
    }
}

/// What a lease holds.
struct Running {
    shared: Arc<Shared>,
    sessions: Arc<Sessions>,
    reader: Arc<Reader>,
    session: Option<Arc<Session>>,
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
