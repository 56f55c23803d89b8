//! The files that the durable stores share: segments of blocks, and sorted indexes over them.
//!
//! Both are written once and never change, so they serve on a disk and in a bucket alike.
//! `docs/store.md` describes their bytes.

mod builder;
#[cfg(fuzzing)]
pub(crate) mod check;
mod collect;
pub(crate) mod index;
mod leases;
mod read;
mod relocate;
#[cfg(feature = "disk")]
mod scan;

pub(crate) use builder::Builder;
pub(crate) use collect::{Census, Segment};
pub(crate) use leases::Leases;
pub(crate) use read::{Span, block_of, spans, within_budget};
pub(crate) use relocate::{Segments, relocate};
#[cfg(feature = "disk")]
pub(crate) use scan::scan;

/// Names a segment, or an index. The index that sealing a segment writes has the segment's id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct FileId(pub(crate) u64);

impl FileId {
    /// Writers pick ids without asking each other.
    pub(crate) fn random() -> Self {
        use std::hash::{BuildHasher, RandomState};
        Self(RandomState::new().hash_one((std::process::id(), std::time::SystemTime::now())))
    }

    pub(crate) fn segment_name(self) -> String {
        format!("{self}.car")
    }

    pub(crate) fn index_name(self) -> String {
        format!("{self}.idx")
    }

    /// The id in the name of a file.
    pub(crate) fn of(file_name: &str) -> Option<Self> {
        let stem = file_name.split('.').next().filter(|stem| stem.len() == 16)?;
        u64::from_str_radix(stem, 16).ok().map(Self)
    }
}

impl std::fmt::Display for FileId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// Where a block's whole section lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Location {
    pub(crate) segment: FileId,
    pub(crate) offset: u32,
    pub(crate) len: u32,
}

impl Location {
    pub(crate) fn end(&self) -> u64 {
        u64::from(self.offset) + u64::from(self.len)
    }
}
