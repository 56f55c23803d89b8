//! Fetch and push for Merkle DAGs.
//!
//! dagsync moves IPLD data between content-addressed stores. After a short negotiation it sends
//! only the blocks that the other side lacks, verifies them, and then moves named refs.
//!
//! ```
//! use std::net::{TcpListener, TcpStream};
//! use dagsync::{Codec, MemoryStore, Name, Policy, Pull, Session, blocking};
//!
//! // A store with one name, which points at a revision of one block.
//! let main: Name = "main".parse()?;
//! let origin = MemoryStore::new();
//! let revision = origin.commit(&main, origin.add(Codec::RAW, "hello"));
//!
//! // A read-only server.
//! let listener = TcpListener::bind("127.0.0.1:0")?;
//! let address = listener.local_addr()?;
//! std::thread::spawn(move || {
//!     for stream in listener.incoming().flatten() {
//!         _ = blocking::run(Session::serve(Policy::default()), stream, &origin);
//!     }
//! });
//!
//! // A client that pulls every name.
//! let copy = MemoryStore::new();
//! let report = blocking::run(Session::pull(Pull::all()), TcpStream::connect(address)?, &copy)?;
//! assert!(report.is_ok());
//! assert_eq!(copy.target(&main), Some(revision));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A sync has three parts, and you can bring your own of each:
//!
//! - A [`Session`] is one side of the protocol. It is a sans-IO [`Machine`], with no runtime, clock
//!   or I/O. So is each [`job`], such as importing or exporting a CAR file.
//! - A [`Store`] or [`AsyncStore`] holds blocks and names. It has five required methods.
//! - A driver, [`blocking`] or `future`, runs a machine over a stream and a store.
//!
//! # Features
//!
//! | feature | adds |
//! |---|---|
//! | `std` (default) | the [`blocking`] driver and the threaded server in `net`; without it the crate is `no_std` |
//! | `dag-json`, `blake3`, `blake2b` (default) | that [`Codec`] and those [`HashFn`]s |
//! | `zstd` (default) | [`Compression`] and deltas on the wire |
//! | `async`, `tokio` | the `future` driver, over `futures-io` streams and tokio's |
//! | `websocket` | WebSocket connections in `net`, with TLS for clients |
//! | `tracing` | spans and events from both drivers |
//! | `testing` | a check that your store keeps the contract |
//! | `disk`, `s3` | durable stores, on a filesystem and in a bucket |
//! | `http` | reading such a store from a static web server |
//! | `files` | snapshots of directories |
//! | `conformance` | the session vectors, and a judge of other implementations |
//! | `cli` | the `dagsync` command |

#![cfg_attr(not(feature = "std"), no_std)]
#![cfg_attr(not(feature = "disk"), forbid(unsafe_code))]
#![deny(unsafe_code)]
// The core's docs point to the blocking driver, which is absent without `std`.
#![cfg_attr(not(feature = "std"), allow(rustdoc::broken_intra_doc_links))]

extern crate alloc;

#[forbid(unsafe_code)]
mod dag;
#[forbid(unsafe_code)]
pub mod error;
#[forbid(unsafe_code)]
pub mod format;
#[forbid(unsafe_code)]
pub mod job;
#[forbid(unsafe_code)]
mod machine;
#[forbid(unsafe_code)]
mod pack;
#[forbid(unsafe_code)]
mod session;
#[forbid(unsafe_code)]
pub mod store;
#[forbid(unsafe_code)]
mod terms;
#[forbid(unsafe_code)]
mod tree;
#[forbid(unsafe_code)]
pub mod wire;

#[cfg(feature = "conformance")]
pub mod conformance;
#[cfg(feature = "std")]
mod drive;
#[cfg(any(feature = "disk", feature = "http", feature = "s3"))]
// Each backend uses a part of it.
#[cfg_attr(not(all(feature = "disk", feature = "http", feature = "s3")), allow(dead_code))]
pub mod durable;
#[cfg(feature = "files")]
pub mod files;
#[cfg(feature = "std")]
mod host;
#[cfg(feature = "std")]
pub mod net;
#[cfg(feature = "testing")]
pub mod testing;

pub use bytes::{Buf, Bytes};
pub use cid::Cid;

pub use dag::{Change, Conflict, Status};
#[cfg(feature = "std")]
pub use drive::blocking;
#[cfg(feature = "async")]
pub use drive::future;
#[cfg(feature = "disk")]
#[doc(inline)]
pub use durable::disk;
#[cfg(feature = "http")]
#[doc(inline)]
pub use durable::http;
#[cfg(feature = "s3")]
#[doc(inline)]
pub use durable::s3;
pub use error::{Error, StoreError};
pub use format::{
    Block, Codec, Formats, HashFn, Holes, InvalidName, InvalidPath, Multihash, Name, Path, Pattern,
    Revision, Selection, Target,
};
pub use machine::{
    Compression, Config, Demand, Dial, Job, Keepalive, Limits, Machine, Progress, Spawn, Stage,
};
pub use session::{Fetch, Filter, Mirror, Policy, Pull, Push, Report, Session};
pub use store::{
    AsyncStore, Bell, MemoryStore, Rebind, Reply, Request, Store, StoreResult, Swap, Swapped,
};
pub use wire::{Capabilities, Capability, Code, Output};

#[cfg(all(doctest, feature = "testing", feature = "tokio"))]
#[doc = include_str!("../docs/embedding.md")]
mod embedding_guide {}

#[cfg(all(doctest, feature = "std"))]
#[doc = include_str!("../docs/compression.md")]
mod compression_guide {}

#[cfg(all(doctest, feature = "std", unix))]
#[doc = include_str!("../docs/live.md")]
mod live_guide {}
