//! Segments: the files that hold blocks, as a CAR or as a CAR in zstd frames.

mod ahead;
mod draft;
mod frame;
mod read;
mod scan;

pub(super) use draft::{OpenSegments, Sealed};
pub(super) use read::{Caches, SegmentReader, block_of};
pub(super) use scan::{hash_in, scan};

use super::encoding::fields;

/// What the catalog records of a segment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Segment {
    /// When it was published, in Unix seconds.
    pub(super) time: u64,
    /// The length of the file.
    pub(super) len: u64,
    /// The length of all its sections, uncompressed.
    pub(super) size: u64,
}
fields!(Segment { time, len, size });

impl Segment {
    /// The length of a CAR with no roots and no sections.
    const HEADER: u64 = 18;

    pub(super) fn plain(time: u64, len: u64) -> Self {
        Self { time, len, size: len.saturating_sub(Self::HEADER) }
    }
}
