//! Where a store is, and opening or creating it.

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use dagsync::disk::DiskStore;
use dagsync::durable::{Durable, Fault, Recovered};
use dagsync::http::HttpStore;
#[cfg(feature = "s3")]
use dagsync::s3::{Bucket, S3Store};
use dagsync::store::Lease;
use dagsync::{
    Block, Formats, HashFn, MemoryStore, Multihash, Name, Store, StoreError, StoreResult, Swap,
    Swapped,
};

/// A store that this process opens itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Location {
    Disk(PathBuf),
    /// `s3://BUCKET/PREFIX`.
    #[cfg(feature = "s3")]
    S3(String),
    /// `http[s]://HOST/PATH`, which can only be read.
    Web(String),
}

impl Location {
    pub(crate) fn parse(text: OsString) -> Result<Self, String> {
        match text.to_string_lossy().split_once("://") {
            _ if text.is_empty() => Err("a store's path cannot be empty".into()),
            #[cfg(feature = "s3")]
            Some(("s3", _)) => {
                let url = text.into_string().map_err(|_| "an s3:// address must be UTF-8")?;
                Ok(Self::S3(url))
            }
            #[cfg(not(feature = "s3"))]
            Some(("s3", _)) => {
                Err("this build has no S3 support; install dagsync with `--features cli,s3`".into())
            }
            Some(("http" | "https", _)) => {
                Ok(Self::Web(text.into_string().map_err(|_| "a web address must be UTF-8")?))
            }
            Some((scheme, _)) if !scheme.contains('/') => {
                Err(format!("{scheme:?} is not a known kind of store"))
            }
            _ => Ok(Self::Disk(text.into())),
        }
    }

    pub(crate) fn open(&self) -> StoreResult<Box<dyn Durable>> {
        match self {
            Self::Disk(path) => Ok(Box::new(DiskStore::open(path)?)),
            Self::Web(url) => Ok(Box::new(HttpStore::open(url)?)),
            #[cfg(feature = "s3")]
            Self::S3(url) => Ok(Box::new(S3Store::open(Bucket::from_env(url)?)?)),
        }
    }

    /// A spelling that holds in any working directory.
    pub(crate) fn absolute(&self) -> OsString {
        match self {
            Self::Disk(path) => std::path::absolute(path).unwrap_or_else(|_| path.clone()).into(),
            #[allow(unreachable_patterns)]
            other => other.to_string().into(),
        }
    }

    /// `None` if there is no store there.
    pub(crate) fn find(&self) -> StoreResult<Option<Box<dyn Durable>>> {
        match self.open() {
            Err(error) if is_absent(&error) => Ok(None),
            opened => opened.map(Some),
        }
    }

    /// A new store uses `hash`.
    pub(crate) fn open_or_create(&self, hash: HashFn) -> StoreResult<Box<dyn Durable>> {
        match self {
            Self::Disk(path) => Ok(Box::new(DiskStore::open_or_create(path, hash)?)),
            Self::Web(url) => Err(Fault::ReadOnly(url.clone()).into()),
            #[cfg(feature = "s3")]
            Self::S3(url) => Ok(Box::new(S3Store::open_or_create(Bucket::from_env(url)?, hash)?)),
        }
    }

    /// Rebuilds the store from its segments.
    pub(crate) fn recover(&self) -> Result<Recovered, Fault> {
        match self {
            Self::Disk(path) => DiskStore::recover(path, &Formats::default()),
            Self::Web(url) => Err(Fault::ReadOnly(url.clone())),
            #[cfg(feature = "s3")]
            Self::S3(url) => S3Store::recover(Bucket::from_env(url)?, &Formats::default()),
        }
    }

    /// The store, for a command that creates it if need be: with `hash`, or that of its data.
    pub(crate) fn open_or_defer(&self, hash: Option<HashFn>) -> StoreResult<Deferred> {
        if let Self::Web(url) = self {
            return Err(Fault::ReadOnly(url.clone()).into());
        }
        let store = self.find()?.map_or_else(OnceLock::new, OnceLock::from);
        Ok(Deferred {
            location: self.clone(),
            store,
            lease: Mutex::default(),
            stand_in: MemoryStore::with_hash(hash),
        })
    }
}

/// Whether opening a store failed because there is none.
pub(crate) fn is_absent(error: &StoreError) -> bool {
    matches!(error.downcast_ref(), Some(Fault::NoStore(_)))
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Disk(path) => path.display().fmt(f),
            Self::Web(url) => url.fmt(f),
            #[cfg(feature = "s3")]
            Self::S3(url) => url.fmt(f),
        }
    }
}

/// A store that is created only when something is about to be written. So it takes the hash
/// function of its data, and a command that fails early leaves nothing behind.
pub(crate) struct Deferred {
    location: Location,
    store: OnceLock<Box<dyn Durable>>,
    /// That of the session in which the store was created.
    lease: Mutex<Option<Lease>>,
    stand_in: MemoryStore,
}

impl Deferred {
    pub(crate) fn created(&self) -> StoreResult<&dyn Store> {
        if self.store.get().is_none() {
            let hash = self.stand_in.hash()?.unwrap_or_default();
            let store = self.location.open_or_create(hash)?;
            *self.lease() = Some(store.begin(hash)?);
            _ = self.store.set(store);
        }
        Ok(dagsync::store::Wrapper::inner(self))
    }

    fn lease(&self) -> MutexGuard<'_, Option<Lease>> {
        self.lease.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl dagsync::store::Wrapper for Deferred {
    type Inner = dyn Store;

    fn inner(&self) -> &(dyn Store + 'static) {
        self.store.get().map_or(&self.stand_in, |store| store)
    }

    fn end(&self) -> StoreResult<()> {
        let _lease = self.lease().take();
        self.inner().end()
    }

    fn intend(&self, names: &[Name]) -> StoreResult<()> {
        self.created()?.intend(names)
    }

    fn receipt(&self, names: &[Name], keys: &[Multihash]) -> StoreResult<()> {
        self.created()?.receipt(names, keys)
    }

    fn put(&self, blocks: &[Block]) -> StoreResult<()> {
        self.created()?.put(blocks)
    }

    fn bind(&self, swaps: &[Swap]) -> StoreResult<Vec<Swapped>> {
        self.created()?.bind(swaps)
    }
}
