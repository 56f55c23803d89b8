//! What all the handles of one process on one store have in common, and the upkeep that they share.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use hashbrown::HashMap;

use super::backend::{Backend, File, Kind, Listed};
use super::catalog::records::{SEGMENT, file_key};
use super::catalog::{Catalog, Place, View};
use super::delivery::{Delivery, Receipt};
use super::fault::{Fault, Result};
use super::index::{self, IndexRecord, IndexWriter, Places};
use super::segment::{self, Caches, Sealed, Segment, SegmentReader};
use super::stage::{Fate, Staging};
use crate::format::{Formats, HashFn, Name};
use crate::host::{lock, unix_time};

pub(super) struct Shared {
    pub(super) backend: Arc<dyn Backend>,
    pub(super) catalog: Catalog,
    pub(super) hash: HashFn,
    /// The sessions that are running.
    pub(super) running: AtomicUsize,
    /// Whether a thread looks out for moves. It counts as a session.
    pub(super) is_watched: Mutex<bool>,
    caches: Arc<Caches>,
    /// Until when the last look at very many segments stands.
    checked_until: Mutex<Option<Instant>>,
}

impl Shared {
    /// How many indexes a store usually tolerates, and a local one while a long transfer goes on.
    const FEW_INDEXES: usize = 8;
    const MANY_INDEXES: usize = 32;

    /// Opens the store at `place`. If there is none, it creates one only if given its hash function.
    pub(super) fn open(
        place: Arc<dyn Place>,
        formats: &Formats,
        create: Option<HashFn>,
    ) -> Result<Arc<Self>> {
        let catalog =
            Catalog::new(place, create.into_iter().fold(formats.clone(), Formats::with_hash));
        let view = match (catalog.refresh(), create) {
            (Err(Fault::NoStore(_)), Some(hash)) => catalog.create(hash),
            (view, _) => view,
        };
        let (backend, caches, hash) =
            (catalog.backend.clone(), Arc::new(Caches::new()), view?.hash);
        let (running, is_watched, checked_until) = Default::default();
        let shared = Self { backend, catalog, hash, running, is_watched, caches, checked_until };
        shared.rest();
        Ok(Arc::new(shared))
    }

    pub(super) fn reader(&self) -> SegmentReader {
        SegmentReader::new(&self.backend, &self.caches)
    }

    /// With no session running, holds no file open, so that deleting one frees its space.
    pub(super) fn rest(&self) {
        if self.running.load(Ordering::SeqCst) == 0 {
            self.caches.clear();
            if self.backend.is_local() {
                self.catalog.forget();
            }
        }
    }

    /// Leaves readers few indexes to search. If that fails, the next writer tries again.
    pub(super) fn tidy(&self, done: bool) {
        _ = self.catalog.latest().and_then(|view| self.merge(&view, self.due(&view, done)));
    }

    fn due(&self, view: &View, done: bool) -> Vec<IndexRecord> {
        let (local, mut live) = (self.backend.is_local(), view.head.indexes.clone());
        if live.iter().any(|index| index.old) {
            return live;
        }
        let few = if local && !done { Self::MANY_INDEXES } else { Self::FEW_INDEXES };
        let due = index::due_for_merge(live.clone(), few);
        if local || !done || !due.is_empty() {
            return due;
        }
        // A lookup pays a round trip for each large index, however few there are.
        live.retain(|index| index.entries > 4096);
        index::due_for_merge(live, 0)
    }

    fn merge(&self, view: &View, due: Vec<IndexRecord>) -> Result<()> {
        if due.is_empty() {
            return Ok(());
        }
        let stage = Staging::new(&self.backend, view.head.epoch, None)?;
        let mut merged = IndexWriter::new(&stage, self.hash.digest_len())?;
        index::scan(&view.indexes_where(|index| due.contains(index)), view.shows()?, |entries| {
            entries.iter().try_for_each(|entry| merged.push(entry))
        })?;
        let (listing, file) = merged.end()?;
        stage.finish(vec![file])?;
        let committed = self.catalog.commit(|_, next| {
            if next.head.findings == view.head.findings
                && due.iter().all(|it| next.head.indexes.contains(it))
            {
                next.take_in([&stage])?;
                next.head.replace_indexes(&due, IndexRecord { seen: view.head.clock, ..listing });
            }
            Ok(())
        });
        committed.map(drop)
    }

    /// Publishes, as orphans, what writers that died have left. Unless it is to `keep` that, it
    /// deletes it instead. Returns whether it published anything.
    pub(super) fn take_over(&self, keep: bool) -> Result<bool> {
        let mut adopted = false;
        for id in self.backend.claimed()? {
            let Some((stage, note)) = Staging::take_over(&self.backend, 0, id)? else { continue };
            let view = self.catalog.refresh()?;
            let mut is_published = view.head.files().iter().any(|file| file.id == id);
            for file in [Kind::Plain, Kind::Compressed].map(|kind| id.file(kind)) {
                is_published |= view.segment(file)?.is_some() || view.is_condemned(file)?;
            }
            match note.filter(|_| keep && !is_published).map(|note| self.salvage(&stage, &note)) {
                Some(Ok(true)) => adopted = true,
                // There may be room another time.
                Some(Err(fault)) if fault.is_full() => {}
                Some(Err(fault)) => return Err(fault),
                _ => _ = stage.set_fate(if is_published { Fate::Keep } else { Fate::Delete }),
            }
        }
        if adopted {
            self.tidy(true);
        }
        Ok(adopted)
    }

    /// Hashes abandoned segments again, and publishes what is sound. Returns whether any was.
    fn salvage(&self, stage: &Arc<Staging>, note: &str) -> Result<bool> {
        let Some(claim) = stage.claim() else { return Ok(false) };
        self.catalog.prepare_writing()?;
        self.backend.delete(&[stage.id.file(Kind::Index)])?;
        let (mut places, mut segments) = (Places::new(self.hash.digest_len()), Vec::new());
        for file in [Kind::Plain, Kind::Compressed].map(|kind| stage.id.file(kind)) {
            // A file that cannot be synced is not to be trusted.
            let listed =
                claim.make_durable(file).map(|len| Listed { file, len, time: unix_time() });
            let scan = |listed| {
                segment::scan(&*self.backend, listed, self.hash, |link, _, at| {
                    _ = places.add(link.digest, at)
                })
            };
            match listed.ok().map(scan).transpose()?.filter(|segment| segment.size > 0) {
                Some(segment) => {
                    claim.shorten(file, segment.len);
                    segments.push((file, segment));
                }
                None => self.backend.delete(&[file])?,
            }
        }
        let sealed =
            Sealed { segments, sinks: Vec::new(), places: Arc::new(places), stage: stage.clone() };
        let mut delivery = Delivery::new(
            Some(sealed).filter(|sealed| !sealed.segments.is_empty()),
            note.lines().filter_map(|name| Name::new(name).ok()).collect(),
            Vec::from_iter(Receipt::take_over(&*self.backend, stage.clone())?),
        );
        if !delivery.is_empty() {
            delivery.finish()?;
            self.catalog.commit(|_, next| delivery.publish(next))?;
        }
        Ok(!delivery.is_empty())
    }

    /// Looks for segments of `view` that are gone or cut short, and hides their blocks. If it finds
    /// any, it returns one of them and the view that knows.
    pub(super) fn check_segments(&self, view: &View) -> Result<Option<(File, Arc<View>)>> {
        const MANY: usize = 1000;
        let start = Instant::now();
        if lock(&self.checked_until).is_some_and(|until| start < until) {
            return Ok(None);
        }
        let mut short = view.segments()?;
        let count = short.len();
        let listed = if count == 0 { Vec::new() } else { self.backend.list()? };
        let lens: HashMap<_, _> =
            listed.into_iter().map(|listed| (listed.file, listed.len)).collect();
        short.retain(|file, segment| lens.get(file).is_none_or(|&len| len < segment.len));
        if short.is_empty() {
            // A busy server spends no more than a twentieth of its time on this.
            *lock(&self.checked_until) = (count > MANY).then(|| start + 20 * start.elapsed());
            return Ok(None);
        }
        let (lost, view) = self.catalog.commit(|_, next| {
            let mut lost = None;
            for (&file, &segment) in &short {
                // A collection may have deleted it since.
                if next.segment(file)? == Some(segment) {
                    match lens.get(&file) {
                        Some(&len) => {
                            next.put(file_key(SEGMENT, file), &Segment { len, ..segment })
                        }
                        None => next.delete(file_key(SEGMENT, file)),
                    }
                    next.head.cut(file, lens.get(&file).copied().unwrap_or(0));
                    lost = Some(file);
                }
            }
            lost.iter().for_each(|_| next.head.add_finding());
            Ok(lost)
        })?;
        Ok(lost.map(|file| (file, view)))
    }

    /// Deletes the condemned files that no session can need. Returns the length of the others.
    pub(super) fn sweep(&self) -> Result<u64> {
        // A session that brings a file back holds its pin until it has, so the pins are read first.
        let oldest = self.backend.oldest_pin(self.catalog.refresh()?.head.epoch)?;
        // A commit that is under way may yet be taken back.
        let condemned =
            self.backend.take_turn().and_then(|_turn| self.catalog.read(View::condemned))?;
        let listed = if condemned.is_empty() { Vec::new() } else { self.backend.list()? };
        let listed = listed.into_iter().filter(|listed| condemned.contains_key(&listed.file));
        let (free, pinned): (Vec<_>, Vec<_>) =
            listed.partition(|listed| condemned[&listed.file] <= oldest);
        self.backend.delete(&Vec::from_iter(free.iter().map(|listed| listed.file)))?;
        Ok(pinned
            .iter()
            .filter(|listed| listed.file.kind.is_segment())
            .map(|listed| listed.len)
            .sum())
    }
}
