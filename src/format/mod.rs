//! The byte formats of IPLD data: varints, CIDs, codecs, revisions, CAR files and UnixFS nodes.

mod block;
pub mod car;
pub(crate) mod cbor;
mod codec;
mod dag_jose;
#[cfg(feature = "dag-json")]
mod dag_json;
pub mod dag_pb;
pub(crate) mod digests;
mod hash;
mod holes;
mod link;
mod record;
mod resolve;
mod revision;
mod spread;
mod target;
pub mod unixfs;
pub mod varint;

pub use block::Block;
pub(crate) use block::Unverified;
pub use codec::{Codec, Formats, LinksFn};
pub(crate) use digests::Digests;
pub use hash::{HashFn, Multihash};
pub use holes::Holes;
pub use link::Link;
pub(crate) use link::sort_cids;
pub(crate) use record::{Length, Records};
pub use resolve::{Resolver, Step};
pub use revision::Revision;
pub(crate) use revision::RevisionLinks;
pub use spread::Spread;
pub use target::Target;

pub use crate::terms::{InvalidName, InvalidPath, Name, Path, Pattern, Selection};
