//! Getting the entries of a directory out of its node and its shards, and checking their names.

use alloc::{string::String, vec::Vec};
use core::ops::RangeInclusive;

use super::{Body, Listing, Named, Node, Ref};
use crate::error::{Malformed, PeerText};
use crate::format::unixfs::Hamt;

pub(super) const MISPLACED: Malformed =
    Malformed("its shards do not follow the hashes of its names");

/// What one block of a directory holds.
#[derive(Default)]
pub(crate) struct Page {
    /// In the order of their links, which in a shard is that of their hashes.
    pub(crate) entries: Vec<Named>,
    /// The blocks that hold the rest. Open them depth first: a shard that is linked twice then
    /// fails at its first entry, and the work is in proportion to the blocks.
    pub(crate) shards: Vec<Shard>,
}

/// A link to a deeper block of a sharded directory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Shard {
    pub(crate) node: Ref,
    pub(super) weight: Option<u64>,
    pub(crate) place: Place,
}

/// Where in a sharded directory a block lies. Equal places hold the same range of names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    hamt: Hamt,
    pub(super) depth: u32,
    /// The slots that lead there, as the digits of one number.
    way: u64,
}

impl Listing {
    /// Opens the top block of a directory.
    pub(crate) fn open(self) -> Result<Page, Malformed> {
        match self.hamt {
            Some(hamt) => Place { hamt, depth: 0, way: 0 }.open(self.links),
            None => Ok(Page { entries: self.links, shards: Vec::new() }),
        }
    }
}

impl Shard {
    /// Opens the block that this links to.
    pub(crate) fn open(&self, node: Node) -> Result<Page, Malformed> {
        match node.body {
            Body::Directory(Listing { links, hamt })
                if hamt == Some(self.place.hamt) && !links.is_empty() =>
            {
                self.place.open(links)
            }
            _ => Err(MISPLACED),
        }
    }
}

impl Place {
    /// Its number among the places of its depth.
    pub(super) fn way(&self) -> u64 {
        self.way
    }

    /// The hashes of the names that belong under it.
    pub(super) fn hashes(&self) -> RangeInclusive<u64> {
        let used = self.depth * self.hamt.fanout().ilog2();
        let first = self.way.checked_shl(64 - used).unwrap_or(0);
        first..=first | u64::MAX.checked_shr(used).unwrap_or(0)
    }

    /// Whether an entry called `name` belongs under this place.
    pub(crate) fn holds(&self, name: &[u8]) -> bool {
        self.hashes().contains(&Hamt::hash(name))
    }

    fn open(self, links: Vec<Named>) -> Result<Page, Malformed> {
        let Self { hamt, depth, way } = self;
        hamt.slot(0, depth).ok_or(MISPLACED)?;
        let (mut page, mut last) = (Page::default(), None);
        for link in links {
            let (label, name) = link.name.split_at_checked(hamt.label_len()).ok_or(MISPLACED)?;
            let slot = str::from_utf8(label).ok().and_then(|hex| u64::from_str_radix(hex, 16).ok());
            let in_order = |&slot: &u64| slot < hamt.fanout() && last.replace(slot) < Some(slot);
            let way = way * hamt.fanout() + slot.filter(in_order).ok_or(MISPLACED)?;
            let place = Self { hamt, depth: depth + 1, way };
            if name.is_empty() {
                page.shards.push(Shard { node: link.node, weight: link.weight, place });
            } else if place.holds(name) {
                page.entries.push(Named { name: name.into(), ..link });
            } else {
                return Err(MISPLACED);
            }
        }
        Ok(page)
    }
}

/// Whether `name` is one component of a path, as `..` and `a/b` are not.
pub(crate) fn is_safe(name: &[u8]) -> bool {
    !matches!(name, b"" | b"." | b"..") && !name.iter().any(|byte| matches!(byte, b'/' | 0))
}

/// The name or path of an entry, for a message.
pub(crate) fn shown(name: &[u8]) -> PeerText {
    PeerText::new(&String::from_utf8_lossy(name))
}
