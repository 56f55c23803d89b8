//! The catalog: a small head over immutable tables. Every change to a store is one swap of the head.

mod edit;
mod head;
pub(super) mod records;
mod table;
mod view;

use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;

pub(super) use edit::NextView;
pub(super) use head::Head;
pub(super) use view::{DISCARD, View};

use super::backend::{Backend, Distance, FileId, Guard, HeadCopy, Version};
use super::encoding::{Field, VERSION, unseal};
use super::fault::{Fault, Result};
use super::stage::Fate;
use crate::error::{Malformed, PeerText};
use crate::format::{Formats, HashFn};
use crate::host::lock;
use crate::store::Bell;
use view::ReadFrom;

/// A backend, and how a store comes to be in it: afresh, or from format 1.
///
/// The defaults are for a place where neither happens.
pub(super) trait Place: Backend {
    /// Makes it ready for a first head. `false` if a store of format 1 has just appeared.
    fn prepare(&self) -> Result<bool> {
        self.check_writable().map(|()| true)
    }

    /// Bytes that change whenever the catalog of format 1 does, if there is one.
    fn format1_token(&self) -> Result<Option<Bytes>> {
        Ok(None)
    }

    /// That catalog as a head, unless it is only a stub.
    fn read_format1(&self, _token: &Bytes) -> Result<Option<Head>> {
        Ok(None)
    }

    /// Shuts older programs out of that catalog for good, and has `install` write the first head.
    fn upgrade(&self, _install: &mut dyn FnMut(Head) -> Result<()>) -> Result<()> {
        Ok(())
    }

    /// Leaves only a stub of that catalog, which cannot pass for the current one.
    fn close_format1(&self) -> Result<()> {
        Ok(())
    }
}

pub(super) struct Catalog {
    pub(super) place: Arc<dyn Place>,
    pub(super) backend: Arc<dyn Backend>,
    pub(super) formats: Formats,
    /// During a recovery, what is taken for a head that cannot be read.
    pub(super) stand_in: Option<Head>,
    /// It rings when the log of names is seen to have changed.
    pub(super) bell: Bell,
    known: Mutex<Known>,
    /// Threads of one process take turns, so that only processes race.
    turn: Mutex<()>,
}

/// What this process has seen of the catalog.
#[derive(Default)]
struct Known {
    latest: Option<Arc<View>>,
    /// When that was last known to be the newest.
    seen: Option<Instant>,
    /// The length of its log, with its findings, since a recovery starts the log again.
    moves: (u64, u64),
    /// The pin that sessions share, with its epoch.
    pin: Option<(u64, Weak<Guard>)>,
}

impl Catalog {
    /// How often a read starts again because commits have replaced its files.
    pub(super) const MAX_REREADS: u32 = 100;
    /// Each loss is another writer's success.
    const MAX_LOSSES: u32 = 500;
    const MAX_PUTS: u32 = 4;
    /// In this time there are far fewer commits than a head remembers.
    const RECENT: Duration = Duration::from_secs(1);

    pub(super) fn new(place: Arc<dyn Place>, formats: Formats) -> Self {
        let (bell, known, turn) = Default::default();
        Self { backend: place.clone(), place, formats, stand_in: None, bell, known, turn }
    }

    /// Writes a first head, unless another process is quicker.
    pub(super) fn create(&self, hash: HashFn) -> Result<Arc<View>> {
        if self.place.prepare()? {
            let turn = self.backend.take_turn()?;
            if turn.is_none() || matches!(self.refresh(), Err(Fault::NoStore(_))) {
                self.install(Head::new(hash))?;
                self.place.close_format1()?;
            }
        }
        self.latest()
    }

    /// The newest view that this process has seen.
    pub(super) fn latest(&self) -> Result<Arc<View>> {
        let latest = lock(&self.known).latest.clone();
        latest.map_or_else(|| self.refresh(), Ok)
    }

    /// Lets go of the files that it has open.
    pub(super) fn forget(&self) {
        lock(&self.known).latest = None;
    }

    pub(super) fn refresh(&self) -> Result<Arc<View>> {
        let known = lock(&self.known).latest.clone();
        let mut view = self.fetch(known.as_ref())?;
        // A commit may delete a file between our reading of its name and opening it.
        while !view.is_open() {
            let earlier = std::mem::replace(&mut view, self.fetch(known.as_ref())?);
            if earlier.head.files() == view.head.files() {
                break;
            }
        }
        self.remember(known.as_ref(), &view);
        Ok(view)
    }

    /// A fresh view, and what keeps its files from collections if this place can.
    pub(super) fn pinned(&self) -> Result<(Arc<View>, Option<Arc<Guard>>)> {
        let mut view = self.refresh()?;
        loop {
            let (epoch, held) = (view.head.epoch, lock(&self.known).pin.clone());
            if let Some(pin) = held.filter(|it| it.0 == epoch).and_then(|it| it.1.upgrade()) {
                return Ok((view, Some(pin)));
            }
            let Some(pin) = self.backend.pin(epoch)?.map(Arc::new) else { return Ok((view, None)) };
            // A pin counts only if it was taken before the next collection.
            view = self.refresh()?;
            if view.head.epoch == epoch {
                lock(&self.known).pin = Some((epoch, Arc::downgrade(&pin)));
                return Ok((view, Some(pin)));
            }
        }
    }

    /// Runs `read` on a fresh view, and again whenever a commit has replaced a file under it.
    pub(super) fn read<T>(&self, read: impl Fn(&View) -> Result<T>) -> Result<T> {
        let mut view = self.refresh()?;
        for _ in 0..Self::MAX_REREADS {
            match read(&view) {
                Err(fault) => view = self.past(&view, fault)?,
                done => return done,
            }
        }
        Err(self.contended())
    }

    pub(super) fn contended(&self) -> Fault {
        Fault::Contended(self.backend.to_string())
    }

    /// The view in which to try again, if `fault` only means that `view` is out of date.
    pub(super) fn past(&self, view: &View, fault: Fault) -> Result<Arc<View>> {
        let Fault::Missing(file) = &fault else { return Err(fault) };
        match self.refresh()? {
            fresh if fresh.head.files() != view.head.files() => Ok(fresh),
            _ => self.backend.confirm_loss(file).and(Err(fault)),
        }
    }

    /// Keeps `view`, which was asked for when `known` was the latest, unless it has been overtaken.
    fn remember(&self, known: Option<&Arc<View>>, view: &Arc<View>) {
        let mut state = lock(&self.known);
        let stays = |latest: &Arc<View>| {
            !known.is_some_and(|known| Arc::ptr_eq(known, latest))
                && latest.head.clock > view.head.clock
        };
        if !state.latest.as_ref().is_some_and(stays) {
            (state.latest, state.seen) = (Some(view.clone()), Some(Instant::now()));
            let moves = (view.head.log_len, view.head.findings);
            if std::mem::replace(&mut state.moves, moves) != moves {
                drop(state);
                self.bell.ring();
            }
        }
    }

    fn fetch(&self, known: Option<&Arc<View>>) -> Result<Arc<View>> {
        let mut version = self.backend.read_head()?;
        let unchanged = |is_same: &dyn Fn(&ReadFrom) -> bool| {
            known.filter(|k| k.is_open() && is_same(&k.origin))
        };
        let mut absence = Fault::NoStore(self.backend.to_string());
        if version.is_none() {
            // With a spare, it has been upgraded.
            if let Some(token) = self.place.format1_token()?
                && self.backend.read_copy(HeadCopy::Spare)?.is_none()
            {
                if let Some(view) =
                    unchanged(&|it| matches!(it, ReadFrom::Format1(old) if *old == token))
                {
                    return Ok(view.clone());
                }
                match self.place.read_format1(&token) {
                    Ok(Some(head)) => return self.open(head, ReadFrom::Format1(token), known),
                    Ok(None) => {}
                    Err(fault) => absence = fault,
                }
            }
            // A new head over old segments would have the next collection delete them.
            if matches!(absence, Fault::NoStore(_)) && !self.backend.list()?.is_empty() {
                absence = Fault::LostCatalog(self.backend.to_string());
            }
            // Another process may have created or upgraded the store meanwhile.
            version = self.backend.read_head()?;
        }
        let bytes = version.as_ref().map(|version| &version.bytes);
        if let Some(view) =
            unchanged(&|it| matches!(it, ReadFrom::Head(Some(old)) if Some(&old.bytes) == bytes))
        {
            return Ok(view.clone());
        }
        let head = match (bytes.map_or(Err(absence), |bytes| self.decode(bytes)), &self.stand_in) {
            (Err(fault), Some(stand_in)) if fault.is_damage() => stand_in.clone(),
            (head, _) => head?,
        };
        self.open(head, ReadFrom::Head(version), known)
    }

    pub(super) fn decode(&self, mut bytes: &[u8]) -> Result<Head> {
        let damaged =
            |how| Fault::Damaged(self.backend.describe(HeadCopy::Main.path()), Malformed(how));
        match unseal(&mut bytes).ok_or_else(|| damaged("it fails its checksum"))? {
            (VERSION, mut body) => {
                let head = Head::take(&mut body).ok_or_else(|| damaged("it does not parse"))?;
                let is_fit = self.backend.reach() != Distance::Public || head.is_modest();
                let unfit = "it lists more indexes or tables than are read from a web server";
                if is_fit {
                    Ok(head)
                } else {
                    Err(Fault::NotStatic(self.backend.describe("head"), unfit))
                }
            }
            (version, _) => Err(Fault::NewerFormat(self.backend.to_string(), version.into())),
        }
    }

    fn open(&self, head: Head, origin: ReadFrom, known: Option<&Arc<View>>) -> Result<Arc<View>> {
        let unknown = || Fault::UnknownHash(self.backend.to_string(), PeerText::new(&head.hash));
        let hash = self.formats.hash(&head.hash).ok_or_else(unknown)?;
        Ok(Arc::new(View::open(&self.backend, hash, (head, origin), known.map(Arc::as_ref))))
    }

    /// Fails if writing is bound to, and upgrades a store of format 1.
    pub(super) fn prepare_writing(&self) -> Result<()> {
        self.backend.check_writable()?;
        if self.latest()?.is_format1() {
            let _turns = (lock(&self.turn), self.backend.take_turn()?);
            if self.refresh()?.is_format1() {
                self.upgrade()?;
            }
        }
        Ok(())
    }

    fn upgrade(&self) -> Result<Arc<View>> {
        self.place.upgrade(&mut |head| self.install(head))?;
        self.refresh()
    }

    /// Makes `head` the first one, unless there is one already.
    fn install(&self, head: Head) -> Result<()> {
        let base = self.open(head, ReadFrom::Head(None), None)?;
        let mut next = NextView::new(&base);
        if !self.backend.is_local() {
            next.expect_indexed_lengths()?;
        }
        let bytes = next.seal()?;
        self.swap(&base, next, &bytes).map(drop)
    }

    /// Applies `edit` atomically, and returns the view that results. It is given the view that it
    /// builds on, and runs again if another writer gets in first. If it changes nothing, nothing is
    /// written.
    pub(super) fn commit<T>(
        &self,
        mut edit: impl FnMut(&Arc<View>, &mut NextView) -> Result<T>,
    ) -> Result<(T, Arc<View>)> {
        let (_alone, turn) = (lock(&self.turn), self.backend.take_turn()?);
        // With no lock, a recent view saves a request, and the swap shows whether it still holds.
        let mut is_fresh =
            turn.is_some() || lock(&self.known).seen.is_none_or(|at| at.elapsed() > Self::RECENT);
        let mut base = if is_fresh { self.refresh()? } else { self.latest()? };
        for losses in 0..Self::MAX_LOSSES {
            let mut next = NextView::new(&base);
            let edited = edit(&base, &mut next).and_then(|outcome| {
                let changes = next.changes(&base);
                changes.then(|| self.backend.check_writable()).transpose()?;
                Ok((
                    outcome,
                    changes,
                    (changes && !base.is_format1()).then(|| next.seal()).transpose()?,
                ))
            });
            base = match edited {
                Ok((outcome, _, Some(bytes))) => match self.swap(&base, next, &bytes)? {
                    Ok(view) => return Ok((outcome, view)),
                    Err(rival) if losses < 2 => rival,
                    Err(_) => {
                        let pause = FileId::random().0 % (5 << losses.min(7));
                        std::thread::sleep(Duration::from_millis(pause));
                        self.refresh()?
                    }
                },
                Ok((_, true, None)) => self.upgrade()?,
                Ok((outcome, ..)) if is_fresh => return Ok((outcome, base)),
                Err(fault @ Fault::Collected(_)) if is_fresh => Some(self.refresh()?)
                    .filter(|view| view.head.epoch != base.head.epoch)
                    .ok_or(fault)?,
                Err(fault) if is_fresh => self.past(&base, fault)?,
                _ => self.refresh()?,
            };
            is_fresh = true;
        }
        Err(self.contended())
    }

    /// Replaces the head of `base`. Returns the new view, or that of the writer who was quicker.
    fn swap(
        &self,
        base: &Arc<View>,
        next: NextView,
        bytes: &Bytes,
    ) -> Result<Result<Arc<View>, Arc<View>>> {
        let fates: Vec<_> = next.stages.iter().map(|stage| stage.set_fate(Fate::Keep)).collect();
        let version = match self.race(base, &next.head, bytes)? {
            Ok(version) => version,
            Err(rival) => {
                next.stages
                    .iter()
                    .zip(fates)
                    .rev()
                    .for_each(|(stage, fate)| _ = stage.set_fate(fate));
                return Ok(Err(rival));
            }
        };
        let clock = next.head.clock;
        let is_later = |spare: &[u8]| self.decode(spare).is_ok_and(|spare| spare.clock >= clock);
        if self.backend.follow_head(bytes, &is_later).is_ok() {
            // What this fails to delete, gc finds.
            let kept = next.head.files();
            let staged = next.stages.iter().flat_map(|stage| stage.files());
            let unnamed =
                base.head.files().into_iter().chain(staged.filter(|file| !file.kind.is_segment()));
            _ = self.backend.delete(&Vec::from_iter(unnamed.filter(|file| !kept.contains(file))));
        }
        let View { head, hash, .. } = next.into_view();
        let view =
            Arc::new(View::open(&self.backend, hash, (head, ReadFrom::Head(version)), Some(base)));
        self.remember(None, &view);
        Ok(Ok(view))
    }

    /// No answer of a server but success is taken at its word: the head itself tells who won.
    fn race(
        &self,
        base: &View,
        head: &Head,
        bytes: &Bytes,
    ) -> Result<Result<Option<Version>, Arc<View>>> {
        let over = if let ReadFrom::Head(version) = &base.origin { version.as_ref() } else { None };
        let unconfirmed = |cause| Fault::Unconfirmed(Box::new(cause));
        let mut failure = self.contended();
        for _ in 0..Self::MAX_PUTS {
            match self.backend.swap_head(over, bytes.clone()) {
                Ok(Some(version)) => return Ok(Ok(Some(version))),
                Ok(None) => {}
                Err(fault) if self.backend.is_local() => return Err(fault),
                Err(denied @ Fault::Denied { .. }) => failure = denied,
                Err(fault) => failure = unconfirmed(fault),
            }
            let current = match self.refresh() {
                Err(Fault::NoStore(_)) => continue,
                current => current.map_err(unconfirmed)?,
            };
            // While nobody has won, a put may still be on its way. The same bytes do no harm.
            let Some(since) = current.head.clock.checked_sub(head.clock) else { continue };
            return match (current.head.commits.iter().nth_back(since as usize), &current.origin) {
                (None, _) => Err(unconfirmed(self.contended())),
                (winner, _) if winner != head.commits.last() => Ok(Err(current)),
                (_, ReadFrom::Head(version)) if since == 0 => Ok(Ok(version.clone())),
                // A later head is the latest, so nothing builds on this one.
                _ => Ok(Ok(None)),
            };
        }
        Err(failure)
    }
}
