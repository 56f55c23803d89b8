//! The durable store on a local filesystem.
//!
//! Blocks lie in segments and are found through sorted indexes. Names, and the list of live files,
//! are in an LMDB catalog. Any number of processes may use one store at once.
//!
//! ```
//! use dagsync::disk::DiskStore;
//! use dagsync::{HashFn, Store};
//!
//! # let parent = tempfile::tempdir()?;
//! let store = DiskStore::open_or_create(parent.path().join("store"), HashFn::SHA2_256)?;
//! assert!(store.names()?.is_empty());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod appender;
mod catalog;
mod dir;
mod direct;
mod error;
mod gc;
mod guide;
mod incoming;
mod lmdb;
mod mapped;
mod reindex;
mod shared;
mod trail;
mod view;
mod writer;

use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use cid::Cid;

pub use error::DiskError;

use crate::durable::{Collected, Durable, Gc, Moved};
use crate::error::Error;
use crate::format::{Block, Formats, HashFn, Multihash, Name, Selection};
use crate::host::lock;
use crate::segment::index::Layout;
use crate::segment::{self, Location};
use crate::store::{self, Lease, Mark, Store, StoreResult, Swap, Swapped};
use dir::{Access, Lock};
use error::At;
use shared::Shared;
use trail::Trail;
use writer::Writer;

/// A handle on a store in a directory. Its clones write to the same segment.
///
/// The directory must be on a local filesystem.
#[derive(Clone)]
pub struct DiskStore {
    shared: Arc<Shared>,
    handle: Arc<Handle>,
}

struct Handle {
    writer: Mutex<Writer>,
    trail: Mutex<Trail>,
    /// Whether this is the handle through which gc marks, under the lock that it already holds.
    collecting: bool,
}

impl DiskStore {
    /// Opens the store at `path`. One that cannot be written to can still be read.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, DiskError> {
        Self::open_with(path, &Formats::default())
    }

    /// Opens a store whose hash function the host has added to `formats`.
    pub fn open_with(path: impl AsRef<Path>, formats: &Formats) -> Result<Self, DiskError> {
        Ok(Self::new(Shared::open(path.as_ref(), None, formats)?, false))
    }

    /// Opens the store at `path`, or creates one that uses `hash` and is private to its owner.
    pub fn open_or_create(path: impl AsRef<Path>, hash: HashFn) -> Result<Self, DiskError> {
        Ok(Self::new(Shared::open(path.as_ref(), Some(hash), &Formats::default())?, false))
    }

    /// The store's directory.
    pub fn path(&self) -> &Path {
        &self.shared.dir.root
    }

    /// The store's hash function.
    pub fn hash_fn(&self) -> HashFn {
        self.shared.hash
    }

    /// Replaces the indexes with one made by hashing every segment, and returns its size in blocks.
    ///
    /// Like gc, it needs the store to itself.
    pub fn reindex(&self) -> StoreResult<u64> {
        Ok(reindex::reindex(&self.shared)?)
    }

    fn new(shared: Arc<Shared>, collecting: bool) -> Self {
        let writer = Mutex::new(Writer::new(shared.clone()));
        Self { shared, handle: Arc::new(Handle { writer, trail: Mutex::default(), collecting }) }
    }

    /// Where the first of `keys` lie, up to `budget` bytes.
    fn locate(
        &self,
        keys: &[Multihash],
        budget: usize,
        to_read: bool,
    ) -> StoreResult<Vec<Option<Location>>> {
        // A block is published before its writer forgets it, so looking there first misses none.
        let unpublished = {
            let mut writer = lock(&self.handle.writer);
            let found = writer.find(keys);
            if to_read && found.iter().any(Option::is_some) {
                writer.flush()?;
            }
            found
        };
        let view = self.shared.view()?;
        let locate = |(slot, key): (usize, &Multihash)| {
            let found =
                unpublished.get(slot).copied().flatten().or_else(|| view.find(key.digest()));
            found.filter(|_| key.code() == self.shared.hash.code())
        };
        let keys = view.warming(keys, Multihash::digest);
        Ok(segment::within_budget(keys.enumerate().map(locate), budget))
    }

    /// Lends the trail, taken out so that other threads do not wait for this one's disk.
    fn on_trail<T>(&self, read: impl FnOnce(&mut Trail) -> T) -> T {
        let mut trail = std::mem::take(&mut *lock(&self.handle.trail));
        let value = read(&mut trail);
        *lock(&self.handle.trail) = trail;
        value
    }
}

impl Store for DiskStore {
    fn has(&self, keys: &[Multihash]) -> StoreResult<Vec<bool>> {
        Ok(self.locate(keys, usize::MAX, false)?.iter().map(Option::is_some).collect())
    }

    fn get(&self, keys: &[Multihash], budget: usize) -> StoreResult<Vec<Option<Bytes>>> {
        match self.locate(keys, budget, true)?[..] {
            [Some(lone)] => Ok(vec![self.on_trail(|trail| trail.read(&self.shared, lone))?]),
            // Blocks keep their whole read alive, so the gaps in it count against memory too.
            ref locations => Ok(self.shared.read_all(locations, 512, segment::block_of)?),
        }
    }

    fn put(&self, blocks: &[Block]) -> StoreResult<()> {
        store::check_hashes(self.shared.hash, blocks)?;
        lock(&self.handle.writer).put(blocks)
    }

    fn names(&self) -> StoreResult<Vec<(Name, Cid)>> {
        Ok(self.shared.catalog.read(|catalog| catalog.names())?)
    }

    fn bind(&self, swaps: &[Swap]) -> StoreResult<Vec<Swapped>> {
        lock(&self.handle.writer).bind(swaps)
    }

    fn hash(&self) -> StoreResult<Option<HashFn>> {
        Ok(Some(self.shared.hash))
    }

    fn begin(&self, hash: HashFn) -> StoreResult<Lease> {
        if hash != self.shared.hash {
            return Err(DiskError::WrongHash(self.path().into(), self.shared.hash, hash).into());
        }
        // Each session sees for itself what the disk holds.
        *lock(&self.handle.trail) = Trail::default();
        let no_gc =
            (!self.handle.collecting).then(|| Lock::wait(&self.shared.dir.data, Access::Shared));
        Ok(Lease::new((no_gc.transpose()?, lock(&self.handle.writer).begin()?)))
    }

    fn end(&self) -> StoreResult<()> {
        lock(&self.handle.writer).end()
    }

    fn intend(&self, names: &[Name]) -> StoreResult<()> {
        self.shared.catalog.check_writable()?;
        self.shared.adopt(true)?;
        lock(&self.handle.writer).intend(names)
    }

    fn orphans(&self) -> StoreResult<Vec<Multihash>> {
        // Only a sink asks, and it is better told now than after the transfer.
        self.shared.catalog.check_writable()?;
        self.shared.adopt(true)?;
        let mut keys: Vec<_> = lock(&self.handle.writer).unpublished().collect();
        let (layout, view) = (Layout::of(self.shared.hash), self.shared.view()?);
        for id in self.shared.catalog.read(|catalog| catalog.orphans())? {
            let path = self.shared.dir.index(id);
            let index = match std::fs::read(&path).at("read", &path) {
                // A binding has just claimed it.
                Err(error) if error.is_not_found() => continue,
                read => read?,
            };
            let entries = layout.unlisted(&index).iter();
            let sound = entries.filter(|entry| !view.discards.contains_key(entry.digest));
            keys.extend(sound.map(|entry| self.shared.hash.wrap(entry.digest)));
        }
        Ok(keys)
    }

    fn keys(&self) -> StoreResult<Option<Vec<Multihash>>> {
        let mut keys: Vec<_> = lock(&self.handle.writer).unpublished().collect();
        let view = self.shared.view()?;
        keys.retain(|key| view.find(key.digest()).is_none());
        keys.extend(view.merged(|_| true).map(|entry| self.shared.hash.wrap(entry.digest)));
        Ok(Some(keys))
    }

    fn block_count(&self) -> StoreResult<Option<u64>> {
        let unpublished = lock(&self.handle.writer).unpublished().count() as u64;
        let listings = self.shared.view()?.listings();
        Ok(Some(listings.iter().fold(unpublished, |sum, listing| sum + listing.entries)))
    }

    fn history(&self, tip: &Cid, budget: usize) -> StoreResult<Option<Vec<Bytes>>> {
        let view = self.shared.view()?;
        let get = |trail: &mut Trail, key: &Multihash| match view
            .find(key.digest())
            .filter(|_| key.code() == self.shared.hash.code())
        {
            Some(location) => Ok(trail.read(&self.shared, location)?),
            None => Ok(None),
        };
        self.on_trail(|trail| store::follow_prev(tip, budget, |key| get(trail, key))).map(Some)
    }

    fn discard(&self, keys: &[Multihash]) -> StoreResult<()> {
        lock(&self.handle.writer).discard(keys)
    }

    fn marks(&self, roots: &[Cid], scope: &Selection) -> StoreResult<Vec<Option<Mark>>> {
        Ok(self.shared.catalog.read(|catalog| catalog.marks(roots, scope))?)
    }

    fn newer(&self, keys: &[Multihash], mark: Mark) -> StoreResult<Vec<bool>> {
        let view = self.shared.view()?;
        let keys = view.warming(keys, Multihash::digest);
        Ok(keys.map(|key| view.is_newer(key.digest(), mark.0)).collect())
    }
}

impl Durable for DiskStore {
    fn writer(&self) -> Box<dyn Durable> {
        Box::new(Self::new(self.shared.clone(), false))
    }

    fn reflog(&self, name: Option<&Name>) -> StoreResult<Vec<Moved>> {
        let log = self.shared.catalog.read(|catalog| catalog.log())?.into_iter().rev();
        Ok(log.filter(|moved| name.is_none_or(|name| moved.name == *name)).collect())
    }

    /// Fails with [`DiskError::Busy`] while any session runs, and makes new ones wait.
    fn gc(&self, options: &Gc) -> Result<Collected, Error> {
        gc::collect(self, options)
    }
}

/// Each request runs on a pool of threads, so the executor never waits for the disk.
#[cfg(feature = "async")]
impl crate::future::Serve for DiskStore {
    fn serve(&self, request: crate::Request) -> impl Future<Output = crate::Reply> {
        crate::future::unblock(self.clone(), request)
    }
}

impl fmt::Debug for DiskStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("DiskStore").field(&self.path()).finish()
    }
}
