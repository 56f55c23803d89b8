//! The record of what a name's closure lacks.

use alloc::vec::Vec;

use cid::Cid;

use super::{Codec, Link, varint};

/// What the closure of one name may lack. The default is nothing: the name is **whole**.
///
/// A name is **thin** if some revisions in its history have only their own block, and **partial** if
/// some links lead out of it. The record stays small however many of either there are.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Holes {
    /// Where ranges of thin revisions begin. A revision keeps its tree if the way to it along
    /// parents, from the target or from one of `kept`, enters none of these.
    pub thin: Vec<Cid>,
    /// Where ranges of revisions with trees begin again, below thin ones.
    pub kept: Vec<Cid>,
    /// Those of the missing refs at which the history itself breaks off.
    pub ends: Vec<Cid>,
    /// The root of the stored set of missing refs, which [`job::missing`](crate::job::missing) lists.
    pub missing: Option<Cid>,
    /// How many those are.
    pub count: u64,
}

impl Holes {
    /// Whether nothing is lacking.
    pub fn is_whole(&self) -> bool {
        !self.is_thin() && !self.is_partial()
    }

    /// Whether some revisions lack their trees.
    pub fn is_thin(&self) -> bool {
        !self.thin.is_empty()
    }

    /// Whether some links lead out of the DAG.
    pub fn is_partial(&self) -> bool {
        self.missing.is_some()
    }

    /// The root that a store marks when it binds `target` with these holes, if there is any.
    ///
    /// A mark vouches for a whole closure. So with holes it goes to the target's block, read as raw.
    pub fn marked(&self, target: &Cid) -> Option<Cid> {
        let block = Cid::new_v1(Codec::RAW.code(), *target.hash());
        (!self.ends.contains(target)).then_some(if self.is_whole() { *target } else { block })
    }

    /// Appends an encoding, for a store to keep.
    pub fn put(&self, out: &mut Vec<u8>) {
        for cids in [&self.thin[..], &self.kept, &self.ends, self.missing.as_slice()] {
            varint::put(out, cids.len() as u64);
            cids.iter().for_each(|cid| Link::from(cid).put(out));
        }
        varint::put(out, self.count);
    }

    /// Takes what [`put`](Self::put) wrote from the front of `input`.
    pub fn take(input: &mut &[u8]) -> Option<Self> {
        let mut cids = || -> Option<Vec<Cid>> {
            (0..varint::take(input).ok()?).map(|_| Link::take(input).ok()?.to_cid()).collect()
        };
        let (thin, kept, ends, missing) = (cids()?, cids()?, cids()?, cids()?.pop());
        Some(Self { thin, kept, ends, missing, count: varint::take(input).ok()? })
    }
}
