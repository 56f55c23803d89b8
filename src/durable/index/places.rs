//! An index in memory, which takes its entries in any order.

use super::layout::{Entry, IndexRecord, Location, prefix};
use super::merge::IndexWriter;
use crate::durable::backend::Written;
use crate::durable::fault::Result;
use crate::durable::stage::Staging;
use crate::format::Digests;

pub(crate) struct Places {
    pub(crate) digests: Digests,
    /// By the number of the digest.
    pub(crate) locations: Vec<Location>,
    digest_len: usize,
}

impl Places {
    pub(crate) fn new(digest_len: usize) -> Self {
        Self { digests: Digests::new(digest_len), locations: Vec::new(), digest_len }
    }

    /// Adds a block and returns its number, unless it has the block already.
    #[inline]
    pub(crate) fn add(&mut self, digest: &[u8], location: Location) -> Option<u32> {
        let number = self.digests.insert(digest).filter(|&n| n as usize == self.locations.len())?;
        self.locations.push(location);
        Some(number)
    }

    #[inline]
    pub(crate) fn find(&self, digest: &[u8]) -> Option<Location> {
        self.digests.find(digest).map(|number| self.locations[number as usize])
    }

    pub(crate) fn len(&self) -> usize {
        self.locations.len()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&[u8], Location)> {
        (0..).zip(&self.locations).map(|(number, &location)| (self.digests.get(number), location))
    }

    /// Writes the index of `stage`, given the stamp for each number.
    pub(crate) fn write(
        &self,
        stage: &Staging,
        stamp: impl Fn(usize) -> u64,
    ) -> Result<(IndexRecord, Written)> {
        let digest = |number| self.digests.get(number);
        let mut order: Vec<_> = (0..self.len() as u32).map(|n| (prefix(digest(n)), n)).collect();
        order.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| digest(a.1).cmp(digest(b.1))));
        let mut index = IndexWriter::new(stage, self.digest_len)?;
        for (_, number) in order {
            let (stamp, location) = (stamp(number as usize), self.locations[number as usize]);
            index.push(&Entry { digest: digest(number), stamp, location })?;
        }
        index.end()
    }
}
