//! The durable store: one format and one policy, in a directory, in a bucket or on the web.
//!
//! Blocks lie in segments, and are found through sorted indexes. Names, and the list of live files,
//! are in a catalog whose head is the only file that changes. Any number of processes may use one
//! store at once, also while it is collected. `docs/store.md` describes the files.

// From the bottom up: each module uses only those above it here.
mod fault;

mod backend;
mod cache;
mod pool;

mod encoding;
mod stage;

mod index;

mod segment;

mod catalog;

mod census;
mod delivery;
mod revive;
mod sessions;

mod shared;

mod lookout;

mod rewrite;
mod writer;

mod handle;

mod contract;

mod gc;
mod recover;

mod store;

#[cfg(feature = "disk")]
pub mod disk;
#[cfg(feature = "http")]
pub mod http;
#[cfg(feature = "s3")]
pub mod s3;

pub use catalog::records::Moved;
pub use fault::Fault;
pub use gc::{Collected, Gc};
pub use recover::Recovered;
pub use store::{Durable, DurableStore};
