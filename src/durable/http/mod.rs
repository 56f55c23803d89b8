//! The durable store behind a static web server, to read.
//!
//! The server needs only to honour ranges. It is trusted no more than a peer: it chooses where the
//! names point, and every block is checked against its hash by whoever receives it.
//!
//! ```no_run
//! use dagsync::http::HttpStore;
//! use dagsync::{MemoryStore, Policy, Pull, Session, blocking};
//!
//! let (site, copy) = (HttpStore::open("https://example.org/store")?, MemoryStore::new());
//! let (near, far) = std::os::unix::net::UnixStream::pair()?;
//! std::thread::spawn(move || blocking::run(Session::serve(Policy::default()), far, &site));
//! blocking::run(Session::pull(Pull::all()), near, &copy)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod client;
mod website;

pub use website::Website;

use super::fault::Fault;
use super::store::DurableStore;
use crate::format::Formats;

/// A handle on a store whose files a web server publishes. Every write is [`Fault::ReadOnly`].
pub type HttpStore = DurableStore<Website>;

impl HttpStore {
    /// Opens the store whose directory is at `url`, an `http://` or `https://` address.
    pub fn open(url: &str) -> Result<Self, Fault> {
        Self::open_with(url, &Formats::default())
    }

    /// Opens a store whose hash function or codecs the host has added to `formats`.
    pub fn open_with(url: &str, formats: &Formats) -> Result<Self, Fault> {
        Self::at(Website::new(url)?, formats, None)
    }
}
