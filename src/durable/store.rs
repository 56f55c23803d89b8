//! The public face of a durable store, wherever it lies.

use std::fmt;
use std::sync::Arc;

use super::catalog::Place;
use super::catalog::records::Moved;
use super::fault::Result;
use super::gc::{self, Collected, Gc};
use super::handle::Handle;
use super::recover;
use super::shared::Shared;
use crate::error::Error;
use crate::format::{Formats, HashFn, Name};
use crate::store::{Store, StoreResult};

/// A store that outlives its process, and that many processes can use at once.
pub trait Durable: Store + Send + Sync {
    /// A handle on the same store for one more session, with its own segments and its own view.
    ///
    /// Sessions may share a handle, but with one each, none waits for another's blocks to become
    /// durable, or suffers from another's failure.
    fn writer(&self) -> Box<dyn Durable>;

    /// Where `name`, or every name, has pointed, newest first.
    fn reflog(&self, name: Option<&Name>) -> StoreResult<Vec<Moved>>;

    /// Deletes the blocks that no name reaches and that are past their grace period. Sessions go on
    /// meanwhile.
    ///
    /// If a block under a name is missing, or the catalog, an index, a node or a block that it would
    /// move is damaged, it deletes nothing.
    fn gc(&self, options: &Gc) -> Result<Collected, Error>;

    /// Checks the files of the catalog and the indexes, which [`job::verify`](crate::job::verify)
    /// reads only in part. Returns those that it has mended from their other copy.
    fn audit(&self) -> StoreResult<Vec<String>>;

    /// The zstd level of new segments, or `None` if they are plain.
    fn compression(&self) -> StoreResult<Option<u8>>;

    /// Sets that level, for every process. The default is 2, and zstd's highest is 22.
    fn set_compression(&self, level: Option<u8>) -> StoreResult<()>;
}

/// A handle on a store in a directory or a bucket. Its clones write to the same segment.
///
/// Its methods block. In a session it sees what other processes have committed as of its last
/// `begin`, `names` or `bind`. Outside one, a handle on a directory sees every commit.
#[derive(Clone)]
pub struct DurableStore<P> {
    handle: Handle,
    pub(super) place: P,
}

impl<P: Clone> DurableStore<P> {
    #[allow(private_bounds)]
    pub(super) fn at(place: P, formats: &Formats, create: Option<HashFn>) -> Result<Self>
    where
        P: Place + 'static,
    {
        let shared = Shared::open(Arc::new(place.clone()), formats, create)?;
        Ok(Self { handle: Handle::new(&shared), place })
    }

    /// The store's hash function.
    pub fn hash_fn(&self) -> HashFn {
        self.handle.shared.hash
    }

    /// Like [`Durable::writer`], and keeps the type.
    #[must_use]
    pub fn session(&self) -> Self {
        Self { handle: Handle::new(&self.handle.shared), place: self.place.clone() }
    }

    pub(super) fn formats(&self) -> &Formats {
        &self.handle.shared.catalog.formats
    }

    /// Runs `work` apart from any session, and leaves no file open.
    fn apart<T>(&self, work: impl FnOnce(&Arc<Shared>) -> T) -> T {
        let value = work(&self.handle.shared);
        self.handle.shared.rest();
        value
    }
}

impl<P> crate::store::Wrapper for DurableStore<P> {
    type Inner = dyn Store;

    fn inner(&self) -> &(dyn Store + 'static) {
        &self.handle
    }
}

impl<P: Clone + Send + Sync + 'static> Durable for DurableStore<P> {
    fn writer(&self) -> Box<dyn Durable> {
        Box::new(self.session())
    }

    fn reflog(&self, name: Option<&Name>) -> StoreResult<Vec<Moved>> {
        let log = self.apart(|shared| shared.catalog.read(|view| view.log(0)))?.into_iter().rev();
        Ok(log.filter(|moved| name.is_none_or(|name| moved.name == *name)).collect())
    }

    fn gc(&self, options: &Gc) -> Result<Collected, Error> {
        // What a failed writer has left is abandoned, and so is dealt with too.
        _ = self.handle.publish();
        self.apart(|shared| gc::collect(shared, options))
    }

    fn audit(&self) -> StoreResult<Vec<String>> {
        Ok(self.apart(|shared| recover::audit(&shared.catalog))?)
    }

    fn compression(&self) -> StoreResult<Option<u8>> {
        let level = self.apart(|shared| shared.catalog.refresh())?.head.level();
        Ok(level.map(|level| level as u8))
    }

    fn set_compression(&self, level: Option<u8>) -> StoreResult<()> {
        let level = level.map_or(0, u64::from);
        self.apart(|shared| {
            shared
                .catalog
                .commit(|_, next| {
                    next.head.level = level;
                    Ok(())
                })
                .map(drop)
        })?;
        Ok(())
    }
}

/// Each request runs on a pool of threads, so the executor never waits for the store.
#[cfg(feature = "async")]
impl<P: Clone + Send + Sync + 'static> crate::future::Serve for DurableStore<P> {
    fn serve(&self, request: crate::Request) -> impl Future<Output = crate::Reply> {
        crate::future::unblock(self.clone(), request)
    }
}

impl<P: fmt::Debug> fmt::Debug for DurableStore<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("DurableStore").field(&self.place).finish()
    }
}
