//! Reading, building, comparing and merging trees, with no filesystem. The names of entries are any bytes.

// Only `files` uses some of it.
#![cfg_attr(not(feature = "files"), allow(dead_code, unused_imports))]

mod align;
mod build;
mod diff;
mod edit;
mod kin;
mod listing;
mod locate;
mod lockstep;
mod merge;
mod node;
mod object;
mod trio;
mod walk;

pub(crate) use build::{Builder, Child, Spine};
pub(crate) use diff::{Differences, Pair, Side, diff};
pub(crate) use kin::{Seeker, find_kin};
pub(crate) use listing::{Page, is_safe, shown};
pub(crate) use lockstep::{Compared, Lockstep, Version};
pub(crate) use merge::merge;
pub use merge::{Clash, ClashKind, OnConflict};
pub(crate) use node::{Body, Content, FileName, Listing, Meta, Named, Node, Part, Ref};
pub(crate) use object::{Object, Piece, Shape};

/// The modes that UnixFS implies where a node has none.
pub(crate) const FILE_MODE: u32 = 0o644;
pub(crate) const DIRECTORY_MODE: u32 = 0o755;
/// The bits of a mode that are stored and restored: all but setuid and setgid.
pub(crate) const MODE_BITS: u32 = 0o1777;
