//! The durable store in an S3 bucket.
//!
//! It has the same files as one in a directory, and its head changes only by conditional put. Any
//! number of processes, on any number of machines, may use one store at once.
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
mod client;
mod format1;
mod retry;
mod settings;
mod upload;

use std::sync::Arc;

pub use client::Bucket;
pub use object_store;

use super::fault::Fault;
use super::recover::{Recovered, recover};
use super::store::DurableStore;
use crate::format::{Formats, HashFn};

/// A handle on a store in a bucket.
pub type S3Store = DurableStore<Bucket>;

/// Why an [`S3Store`] failed.
pub type S3Error = Fault;

impl S3Store {
    /// Opens the store in `bucket`. Reading it takes no right to write.
    pub fn open(bucket: Bucket) -> Result<Self, Fault> {
        Self::open_with(bucket, &Formats::default())
    }

    /// Opens a store whose hash function or codecs the host has added to `formats`.
    pub fn open_with(bucket: Bucket, formats: &Formats) -> Result<Self, Fault> {
        Self::at(bucket, formats, None)
    }

    /// Opens the store in `bucket`, or creates one that uses `hash`. The bucket itself must exist.
    pub fn open_or_create(bucket: Bucket, hash: HashFn) -> Result<Self, Fault> {
        Self::at(bucket, &Formats::default(), Some(hash))
    }

    /// Rebuilds the store in `bucket` from its segments, even if it no longer opens.
    pub fn recover(bucket: Bucket, formats: &Formats) -> Result<Recovered, Fault> {
        recover(Arc::new(bucket), formats)
    }
}
