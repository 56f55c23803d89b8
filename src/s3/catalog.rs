//! Reading the catalog, and changing it by conditional put.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use cid::Cid;
use object_store::{PutMode, UpdateVersion};

use super::bucket::{Bucket, Object, in_flight, insist};
use super::encoding::{decode, encode};
use super::error::{Result, S3Error};
use super::names::{Bindings, Move, Table};
use super::state::{Head, Permit, State};
use crate::error::Malformed;
use crate::format::HashFn;
use crate::host::lock;
use crate::segment::FileId;

pub(super) struct Catalog {
    pub(super) bucket: Bucket,
    latest: Mutex<Arc<State>>,
    /// Threads of one process take turns, so that only processes race.
    turn: Mutex<()>,
    probed: AtomicBool,
}

/// A state as the bucket held it.
type Fetched = (Arc<State>, UpdateVersion);

/// How a conditional put of the catalog ended.
enum Race {
    Won,
    Lost(Fetched),
}

impl Catalog {
    /// More moves than this go into the table and the log.
    const MAX_MOVES: usize = 256;
    /// How many later commits a writer can look past to find its own.
    const REMEMBERED: usize = 512;
    /// Each loss is another writer's success.
    const MAX_LOSSES: u32 = 500;
    const MAX_PUTS: u32 = 4;

    pub(super) fn open(bucket: Bucket) -> Result<Self> {
        let catalog = Self::unread(bucket);
        catalog.refresh()?;
        Ok(catalog)
    }

    pub(super) fn open_or_create(bucket: Bucket, hash: HashFn) -> Result<Self> {
        let catalog = Self::unread(bucket);
        if let Err(error) = catalog.refresh() {
            let S3Error::NoStore(_) = error else { return Err(error) };
            catalog.create(hash)?;
        }
        Ok(catalog)
    }

    fn unread(bucket: Bucket) -> Self {
        Self { bucket, latest: Mutex::default(), turn: Mutex::new(()), probed: false.into() }
    }

    fn create(&self, hash: HashFn) -> Result<()> {
        // A new catalog over old segments would have the next collection delete them.
        if self.bucket.list()?.is_empty() {
            self.probe()?;
            let head = Head { hash: hash.name().to_owned(), ..Head::default() };
            insist(|| self.bucket.put_if(Object::Catalog, encode(&head), PutMode::Create))?;
        }
        self.refresh().map(drop).map_err(|error| match error {
            S3Error::NoStore(store) => {
                S3Error::Damaged(store, Malformed("it has data but no catalog"))
            }
            error => error,
        })
    }

    /// The newest state that this process has seen.
    pub(super) fn latest(&self) -> Arc<State> {
        lock(&self.latest).clone()
    }

    pub(super) fn refresh(&self) -> Result<Arc<State>> {
        Ok(self.fetch()?.0)
    }

    /// Runs `read` on the latest state, and again on a newer one if an object of it is gone.
    pub(super) fn read<T>(&self, mut read: impl FnMut(&State) -> Result<T>) -> Result<T> {
        loop {
            let state = self.latest();
            match read(&state) {
                Err(S3Error::Missing(_))
                    if self.refresh()?.head.objects() != state.head.objects() => {}
                result => return result,
            }
        }
    }

    fn fetch(&self) -> Result<Fetched> {
        let mut lost_table = None;
        loop {
            let known = self.latest();
            let (bytes, version) = self.bucket.get_catalog().map_err(|error| match error {
                S3Error::Missing(_) => S3Error::NoStore(self.bucket.to_string()),
                error => error,
            })?;
            let head: Head = decode(&self.bucket, Object::Catalog, &bytes)?;
            let table = match self.table(head.table, &known) {
                // A commit since then may have replaced it.
                Err(S3Error::Missing(_)) if lost_table != head.table => {
                    lost_table = head.table;
                    continue;
                }
                table => table?,
            };
            let state = Arc::new(State { head, table });
            self.adopt(&known, &state);
            return Ok((state, version));
        }
    }

    fn table(&self, id: Option<FileId>, known: &State) -> Result<Arc<Table>> {
        let object = match id {
            None => return Ok(Arc::default()),
            Some(_) if id == known.head.table => return Ok(known.table.clone()),
            Some(id) => Object::Names(id),
        };
        let bindings: Bindings = decode(&self.bucket, object, &self.bucket.get(object).wait()?)?;
        Ok(Arc::new(bindings.into()))
    }

    /// Takes `state`, which was asked for when `known` was the latest, unless it has been overtaken.
    fn adopt(&self, known: &Arc<State>, state: &Arc<State>) {
        let mut latest = lock(&self.latest);
        if Arc::ptr_eq(&latest, known) || latest.head.clock < state.head.clock {
            *latest = state.clone();
        }
    }

    /// Fails unless the server refuses a put whose condition is false. It asks once.
    pub(super) fn probe(&self) -> Result<()> {
        if self.probed.load(Ordering::Relaxed) {
            return Ok(());
        }
        let content = Bytes::from_static(b"dagsync tests conditional puts on this object.\n");
        let lands = |mode: PutMode| {
            insist(|| self.bucket.put_if(Object::Probe, content.clone(), mode.clone()))
                .map(|version| version.is_some())
        };
        let stale = UpdateVersion { e_tag: Some(format!("\"{:032}\"", 0)), version: None };
        // Only the first put that a store ever sees may create the object.
        if lands(PutMode::Create)? && lands(PutMode::Create)? || lands(PutMode::Update(stale))? {
            return Err(S3Error::Unconditional(self.bucket.to_string()));
        }
        self.probed.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Like [`commit_unchecked`](Self::commit_unchecked), unless a collection rules it out.
    pub(super) fn commit<T>(
        &self,
        permit: Permit,
        mut edit: impl FnMut(&mut State) -> T,
    ) -> Result<T> {
        self.commit_unchecked(|state| state.head.admit(permit).map(|()| edit(state)))
    }

    /// Applies `edit` atomically. It sees the clock of its own commit, and runs again if another
    /// writer gets in first. If it changes nothing, nothing is written.
    pub(super) fn commit_unchecked<T>(
        &self,
        mut edit: impl FnMut(&mut State) -> Result<T>,
    ) -> Result<T> {
        let _turn = lock(&self.turn);
        let (mut base, mut version) = self.fetch()?;
        for losses in 0..Self::MAX_LOSSES {
            let mut next = State::clone(&base);
            next.head.clock += 1;
            let unchanged = next.head.clone();
            let outcome = edit(&mut next)?;
            if next.head == unchanged {
                return Ok(outcome);
            }
            self.probe()?;
            let folded = self.prepare(&mut next)?;
            let next = Arc::new(next);
            if let Race::Lost(current) = self.put(&next.head, version)? {
                _ = self.bucket.delete(folded);
                (base, version) = current;
                if losses > 0 {
                    let limit = 10 << losses.min(6);
                    std::thread::sleep(Duration::from_millis(fastrand::u64(..limit)));
                    (base, version) = self.fetch()?;
                }
                continue;
            }
            self.adopt(&base, &next);
            // What this fails to delete, the next collection finds.
            _ = self.bucket.delete(&base.head.objects() - &next.head.objects());
            return Ok(outcome);
        }
        Err(S3Error::Contended(self.bucket.to_string()))
    }

    /// Signs the commit and keeps the catalog small. Returns the objects that this took.
    fn prepare(&self, next: &mut State) -> Result<Vec<Object>> {
        let commits = &mut next.head.commits;
        commits.push(FileId::random());
        commits.drain(..commits.len().saturating_sub(Self::REMEMBERED));
        next.trim();
        if next.head.moves.len() <= Self::MAX_MOVES {
            return Ok(Vec::new());
        }
        let log = next.head.moves.clone();
        self.fold(next, log, |_| true)
    }

    /// Takes the moves of `state` into a new table, which has the marks of the former targets to
    /// `keep`, and appends `log` to the log. Returns the objects that it wrote.
    pub(super) fn fold(
        &self,
        state: &mut State,
        log: Vec<Move>,
        keep: impl Fn(&Cid) -> bool,
    ) -> Result<Vec<Object>> {
        let (id, table) = (FileId::random(), state.names().fold(keep));
        let puts = [
            self.bucket.put(Object::Names(id), encode(&table.bindings)),
            self.bucket.put(Object::Log(id), encode(&log)),
        ];
        in_flight(puts).collect::<Result<()>>()?;
        state.head.moves.clear();
        state.head.logs.push(id);
        (state.head.table, state.table) = (Some(id), Arc::new(table));
        Ok(vec![Object::Names(id), Object::Log(id)])
    }

    /// No answer but success is taken at its word: the catalog itself tells who won.
    fn put(&self, head: &Head, over: UpdateVersion) -> Result<Race> {
        let bytes = encode(head);
        let contended = || S3Error::Contended(self.bucket.to_string());
        let unconfirmed = |cause| S3Error::Unconfirmed(Box::new(cause));
        let mut failure = contended();
        for _ in 0..Self::MAX_PUTS {
            match self.bucket.put_if(Object::Catalog, bytes.clone(), PutMode::Update(over.clone()))
            {
                Ok(Some(_)) => return Ok(Race::Won),
                Ok(None) => {}
                Err(denied @ S3Error::Denied { .. }) => failure = denied,
                Err(error) => failure = unconfirmed(error),
            }
            let current = self.fetch().map_err(unconfirmed)?;
            // While nobody has won, a put may still be on its way. The same bytes do no harm.
            let Some(since) = current.0.head.clock.checked_sub(head.clock) else { continue };
            return match current.0.head.commits.iter().nth_back(since as usize) {
                None => Err(unconfirmed(contended())),
                winner if winner == head.commits.last() => Ok(Race::Won),
                Some(_) => Ok(Race::Lost(current)),
            };
        }
        Err(failure)
    }

    /// Every move that changed a name, oldest first.
    pub(super) fn log(&self, state: &State) -> Result<Vec<Move>> {
        let objects = state.head.logs.iter().map(|&id| Object::Log(id));
        let fetched = in_flight(objects.clone().map(|object| self.bucket.get(object)));
        let mut log = Vec::new();
        for (object, bytes) in objects.zip(fetched) {
            log.extend(decode::<Vec<Move>>(&self.bucket, object, &bytes?)?);
        }
        log.extend_from_slice(&state.head.moves);
        log.retain(|step| step.old != step.new);
        Ok(log)
    }
}
