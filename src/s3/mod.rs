//! The durable store in an S3 bucket.
//!
//! Blocks lie in the same segments and indexes as on a disk. Names, and the list of live indexes,
//! are in a catalog that changes only by conditional put. Any number of processes, on any number of
//! machines, may use one store at once.
//!
//! ```
//! use std::sync::Arc;
//! use dagsync::s3::object_store::memory::InMemory;
//! use dagsync::s3::{Bucket, S3Store};
//! use dagsync::{HashFn, Store};
//!
//! // For a real one, `Bucket::from_env("s3://BUCKET/PREFIX")`.
//! let bucket = Bucket::new(Arc::new(InMemory::new()), "backups".into())?;
//! let store = S3Store::open_or_create(bucket, HashFn::SHA2_256)?;
//! assert!(store.names()?.is_empty());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod bucket;
mod cache;
mod catalog;
mod encoding;
mod error;
mod gc;
mod indexes;
mod merge;
mod names;
mod reader;
mod settings;
mod state;
mod upload;
mod writer;

use std::fmt;
use std::sync::{Arc, Mutex, Weak};

use bytes::Bytes;
use cid::Cid;

pub use bucket::Bucket;
pub use error::S3Error;
pub use object_store;

use crate::durable::{Collected, Durable, Gc, Moved};
use crate::error::{Error, PeerText};
use crate::format::{Block, Formats, HashFn, Multihash, Name, Selection};
use crate::host::lock;
use crate::segment::{self, FileId, Leases};
use crate::store::{self, Lease, Mark, Store, StoreResult, Swap, Swapped};
use catalog::Catalog;
use error::Result;
use indexes::{Found, Indexes};
use reader::Reader;
use state::{Permit, State};
use writer::Writer;

/// A handle on a store in a bucket. Its clones write to the same segment.
///
/// Its methods block. It sees what other processes have committed as of its last `begin`, `names`
/// or `bind`.
#[derive(Clone)]
pub struct S3Store {
    shared: Arc<Shared>,
    handle: Arc<Handle>,
}

/// What all the handles of a process have in common.
struct Shared {
    bucket: Bucket,
    hash: HashFn,
    catalog: Catalog,
    indexes: Indexes,
}

struct Handle {
    reader: Reader,
    writer: Mutex<Writer>,
    /// The epoch in which the running sessions began. Their leases keep it alive.
    sessions: Mutex<Weak<u64>>,
    leases: Mutex<Leases>,
    /// The claim of the collection that marks through this handle.
    claim: Option<FileId>,
}

impl S3Store {
    /// Opens the store in `bucket`. Reading it takes no right to write.
    pub fn open(bucket: Bucket) -> Result<Self> {
        Self::open_with(bucket, &Formats::default())
    }

    /// Opens a store whose hash function the host has added to `formats`.
    pub fn open_with(bucket: Bucket, formats: &Formats) -> Result<Self> {
        Self::over(Catalog::open(bucket)?, formats)
    }

    /// Opens the store in `bucket`, or creates one that uses `hash`. The bucket itself must exist.
    pub fn open_or_create(bucket: Bucket, hash: HashFn) -> Result<Self> {
        Self::over(Catalog::open_or_create(bucket, hash)?, &Formats::default().with_hash(hash))
    }

    fn over(catalog: Catalog, formats: &Formats) -> Result<Self> {
        let (bucket, name) = (catalog.bucket.clone(), &catalog.latest().head.hash);
        let unknown = || S3Error::Unsupported(bucket.to_string(), PeerText::new(name));
        let hash = formats.hash(name).ok_or_else(unknown)?;
        let indexes = Indexes::new(bucket.clone(), hash);
        Ok(Self::new(Arc::new(Shared { bucket, hash, catalog, indexes }), None))
    }

    fn new(shared: Arc<Shared>, claim: Option<FileId>) -> Self {
        let reader = Reader::new(shared.bucket.clone());
        let (writer, sessions, leases) = Default::default();
        let handle = Handle { reader, writer, sessions, leases, claim };
        Self { shared, handle: Arc::new(handle) }
    }

    /// Outside a session, a call assumes no more than what it finds in `state`.
    fn permit(&self, state: &State) -> Permit {
        let began = lock(&self.handle.sessions).upgrade();
        Permit { epoch: began.map_or(state.head.epoch, |epoch| *epoch), claim: self.handle.claim }
    }

    /// Whether the running sessions began after the last finding of damage.
    fn is_current(&self, state: &State) -> bool {
        lock(&self.handle.leases).are_current(state.head.marks_dropped)
    }

    /// Fails if writing is bound to, so that a sink learns it before the transfer.
    fn permit_writing(&self) -> Result<Permit> {
        let state = self.shared.catalog.latest();
        let permit = self.permit(&state);
        state.head.check(permit)?;
        self.shared.catalog.probe().map(|()| permit)
    }

    /// Reads the catalog, unless a collection may have taken blocks that the session counts on.
    fn read<T>(&self, mut read: impl FnMut(&State) -> Result<T>) -> Result<T> {
        self.shared.catalog.read(|state| match self.permit(state).epoch == state.head.epoch {
            true => read(state),
            false => Err(S3Error::Collected),
        })
    }

    fn find(&self, keys: &[Multihash]) -> Result<Vec<Option<Found>>> {
        self.read(|state| self.shared.indexes.find(&state.head.indexes, keys))
    }

    /// A block is published before its writer forgets it, so looking here first misses none.
    fn unpublished(&self, keys: &[Multihash]) -> Vec<bool> {
        let writer = lock(&self.handle.writer);
        keys.iter().map(|key| key.code() == self.shared.hash.code() && writer.holds(key)).collect()
    }

    /// Publishes all that was put, and then applies `edit`.
    fn commit<T>(&self, edit: impl FnMut(&mut State) -> T) -> StoreResult<T> {
        let permit = self.permit(&self.shared.catalog.latest());
        let mut writer = lock(&self.handle.writer);
        let wrote = !writer.is_idle();
        let outcome = writer.flush(&self.shared, permit, edit)?;
        drop(writer);
        if wrote {
            // The commit stands, and the next one finds the same indexes due.
            _ = self.shared.merge(true);
        }
        Ok(outcome)
    }

    fn publish(&self) -> StoreResult<()> {
        let idle = lock(&self.handle.writer).is_idle();
        if idle { Ok(()) } else { self.commit(|_| ()) }
    }
}

impl Store for S3Store {
    fn has(&self, keys: &[Multihash]) -> StoreResult<Vec<bool>> {
        let mut has = self.unpublished(keys);
        let rest = select(keys, &has, false);
        let answers = has.iter_mut().filter(|has| !**has).zip(self.find(&rest)?);
        answers.for_each(|(has, found)| *has = found.is_some());
        Ok(has)
    }

    fn get(&self, keys: &[Multihash], budget: usize) -> StoreResult<Vec<Option<Bytes>>> {
        // An upload cannot be read until it is finished.
        if self.unpublished(keys).contains(&true) {
            self.publish()?;
        }
        loop {
            let epoch = self.shared.catalog.latest().head.epoch;
            let found = self.find(keys)?.into_iter().map(|found| Some(found?.location));
            let locations = segment::within_budget(found, budget);
            let sections = self.handle.reader.read(&locations)?;
            let lost = sections.iter().flatten().count() < locations.iter().flatten().count();
            // What a collection has moved is not lost.
            if !lost || self.shared.catalog.refresh()?.head.epoch == epoch {
                return Ok(sections.into_iter().map(|s| s.map(segment::block_of)).collect());
            }
        }
    }

    fn put(&self, blocks: &[Block]) -> StoreResult<()> {
        store::check_hashes(self.shared.hash, blocks)?;
        // A writer with a stale permit fails where its blocks are lost, and stays failed.
        self.shared.catalog.probe()?;
        let permit = self.permit(&self.shared.catalog.latest());
        lock(&self.handle.writer).put(&self.shared, permit, blocks)
    }

    fn names(&self) -> StoreResult<Vec<(Name, Cid)>> {
        Ok(self.shared.catalog.refresh()?.names().all())
    }

    fn bind(&self, swaps: &[Swap]) -> StoreResult<Vec<Swapped>> {
        let results = self.commit(|state| self.is_current(state).then(|| state.swap(swaps)))?;
        Ok(results.ok_or(S3Error::Overtaken)?)
    }

    fn hash(&self) -> StoreResult<Option<HashFn>> {
        Ok(Some(self.shared.hash))
    }

    fn begin(&self, hash: HashFn) -> StoreResult<Lease> {
        let state = self.shared.catalog.refresh()?;
        if hash != self.shared.hash || state.head.hash != hash.name() {
            return Err(S3Error::WrongHash(PeerText::new(&state.head.hash), hash).into());
        }
        self.shared.indexes.retain(&state.head.indexes);
        let mut writer = lock(&self.handle.writer);
        let mut sessions = lock(&self.handle.sessions);
        let epoch = sessions.upgrade().unwrap_or_else(|| {
            writer.recover();
            Arc::new(state.head.epoch)
        });
        *sessions = Arc::downgrade(&epoch);
        Ok(Lease::new((epoch, lock(&self.handle.leases).begin(state.head.marks_dropped))))
    }

    fn end(&self) -> StoreResult<()> {
        self.handle.reader.clear();
        self.publish()
    }

    fn intend(&self, names: &[Name]) -> StoreResult<()> {
        self.permit_writing()?;
        lock(&self.handle.writer).names = names.to_vec();
        Ok(())
    }

    fn orphans(&self) -> StoreResult<Vec<Multihash>> {
        // Only a sink asks, and it is better told now than once the source has begun to send.
        self.permit_writing()?;
        Ok(self.read(|state| {
            // These indexes are never merged, and reading each takes a connection.
            let orphaned: Vec<_> = state.head.orphaned().collect();
            let keys = orphaned.chunks(16).map(|some| self.shared.indexes.keys(some));
            Ok(keys.collect::<Result<Vec<_>>>()?.concat())
        })?)
    }

    fn keys(&self) -> StoreResult<Option<Vec<Multihash>>> {
        self.publish()?;
        Ok(Some(self.read(|state| self.shared.indexes.keys(&state.head.indexes))?))
    }

    fn discard(&self, keys: &[Multihash]) -> StoreResult<()> {
        self.publish()?;
        if !self.is_current(&*self.shared.catalog.refresh()?) {
            return Err(S3Error::Overtaken.into());
        }
        self.shared.discard(self.permit_writing()?, keys)?;
        lock(&self.handle.leases).found(self.shared.catalog.latest().head.marks_dropped);
        Ok(())
    }

    fn marks(&self, roots: &[Cid], scope: &Selection) -> StoreResult<Vec<Option<Mark>>> {
        Ok(self
            .read(|state| Ok(roots.iter().map(|root| state.names().mark(root, scope)).collect()))?)
    }

    fn newer(&self, keys: &[Multihash], mark: Mark) -> StoreResult<Vec<bool>> {
        let unpublished = self.unpublished(keys);
        let newer = self.read(|state| {
            // A discarded block comes back with a later stamp, so older marks tell nothing.
            if mark.0 <= state.head.marks_dropped {
                return Ok(vec![false; keys.len()]);
            }
            let (late, early): (Vec<_>, Vec<_>) =
                state.head.indexes.iter().partition(|index| index.stamp > mark.0);
            let found = self.shared.indexes.find(&late, keys)?.into_iter().zip(&unpublished);
            let is_late =
                |(found, &held): (Option<Found>, _)| found.map_or(held, |f| f.stamp > mark.0);
            let mut newer: Vec<_> = found.map(is_late).collect();

            // Writers do not look before they put, so an early index may hold a copy.
            let copies = self.shared.indexes.find(&early, &select(keys, &newer, true))?;
            let doubtful = newer.iter_mut().filter(|newer| **newer).zip(copies);
            doubtful.for_each(|(newer, copy)| *newer = copy.is_none());
            Ok(newer)
        });
        Ok(newer?)
    }
}

/// The keys whose flag is `wanted`.
fn select(keys: &[Multihash], flags: &[bool], wanted: bool) -> Vec<Multihash> {
    keys.iter().zip(flags).filter(|(_, flag)| **flag == wanted).map(|(key, _)| *key).collect()
}

impl Durable for S3Store {
    fn writer(&self) -> Box<dyn Durable> {
        Box::new(Self::new(self.shared.clone(), None))
    }

    fn reflog(&self, name: Option<&Name>) -> StoreResult<Vec<Moved>> {
        let catalog = &self.shared.catalog;
        catalog.refresh()?;
        let log = catalog.read(|state| catalog.log(state))?.into_iter().rev();
        Ok(log.filter(|step| name.is_none_or(|name| step.name == *name)).map(Moved::from).collect())
    }

    /// A session that overlaps it binds nothing, and fails with [`S3Error::Collecting`] or
    /// [`S3Error::Collected`].
    fn gc(&self, options: &Gc) -> Result<Collected, Error> {
        self.publish()?;
        gc::collect(&self.shared, options)
    }
}

/// Each request runs on a pool of threads, so the executor never waits for the bucket.
#[cfg(feature = "async")]
impl crate::future::Serve for S3Store {
    fn serve(&self, request: crate::Request) -> impl Future<Output = crate::Reply> {
        crate::future::unblock(self.clone(), request)
    }
}

impl fmt::Debug for S3Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("S3Store").field(&self.shared.bucket).finish()
    }
}
