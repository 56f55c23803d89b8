//! A segment that is being written.

use bytes::Bytes;

use super::index::{Entry, Layout};
use super::{FileId, Location};
use crate::error::StoreError;
use crate::format::{Block, Digests, HashFn, Link, Multihash, car};
use crate::machine::Output;
use crate::store::StoreResult;

/// Encodes a segment, which is a CARv1 with no roots, and remembers where its blocks are.
pub(crate) struct Builder {
    id: FileId,
    hash: HashFn,
    digests: Digests,
    /// The offset and length of each section, by the number of its digest.
    places: Vec<(u32, u32)>,
    len: u64,
}

impl Builder {
    /// A segment is sealed once it has this many bytes or blocks, which bounds a writer's memory.
    pub(crate) const MAX_LEN: u64 = 1 << 30;
    const MAX_BLOCKS: usize = 1 << 19;

    /// Starts a segment, and writes its header to `out`.
    pub(crate) fn new(id: FileId, hash: HashFn, out: &mut Output) -> Self {
        let header = Bytes::from(car::header(&[]));
        let len = header.len() as u64;
        out.push(|_| {}, header);
        Self { id, hash, digests: Digests::new(hash.digest_len()), places: Vec::new(), len }
    }

    /// Makes the coming appends of `blocks` cheaper.
    pub(crate) fn warm(&self, blocks: &[Block]) {
        self.digests.warm(blocks.iter().map(|block| block.key().digest()));
    }

    /// Writes the section for `block` to `out`, unless the segment has the block already. The caller
    /// has checked its hash function.
    #[inline]
    pub(crate) fn append(&mut self, block: &Block, out: &mut Output) -> StoreResult<()> {
        let (cid, data) = (Link::from(block.cid()), block.data());
        let len = car::section_len(cid, data.len()) as u64;
        if self.len + len > u64::from(u32::MAX) {
            return Err(StoreError::new(format!("the block {cid} is too large to store")));
        }
        if self.digests.insert(cid.digest) == Some(self.places.len() as u32) {
            self.places.push((self.len as u32, len as u32));
            self.len += len;
            out.push(|out| car::put_section_head(out, cid, data.len()), data.clone());
        }
        Ok(())
    }

    pub(crate) fn id(&self) -> FileId {
        self.id
    }

    /// Notes a section that the file already has at `offset`. Returns whether it could.
    #[cfg(feature = "disk")]
    pub(super) fn adopt(&mut self, block: &Block, offset: u64) -> bool {
        self.len = offset;
        self.append(block, &mut Output::default()).is_ok()
    }

    /// The bytes written so far.
    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    pub(crate) fn blocks(&self) -> usize {
        self.places.len()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.len >= Self::MAX_LEN || self.blocks() >= Self::MAX_BLOCKS
    }

    #[inline]
    pub(crate) fn find(&self, digest: &[u8]) -> Option<Location> {
        self.digests.find(digest).map(|number| self.location(number))
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = Multihash> {
        (0..self.blocks() as u32).map(|number| self.hash.wrap(self.digests.get(number)))
    }

    /// The entries of the segment's index. They take their stamp from the catalog.
    pub(crate) fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let keyed = |number| (super::index::prefix(self.digests.get(number)), number);
        let mut order: Vec<_> = (0..self.blocks() as u32).map(keyed).collect();
        order.sort_unstable_by(|a, b| {
            a.0.cmp(&b.0).then_with(|| self.digests.get(a.1).cmp(self.digests.get(b.1)))
        });
        order.into_iter().map(|(_, number)| Entry {
            digest: self.digests.get(number),
            location: self.location(number),
            stamp: u64::MAX,
        })
    }

    pub(crate) fn layout(&self) -> Layout {
        Layout::of(self.hash)
    }

    /// The whole index, in memory.
    pub(crate) fn index(&self) -> Vec<u8> {
        self.layout().encode(self.entries())
    }

    fn location(&self, number: u32) -> Location {
        let (offset, len) = self.places[number as usize];
        Location { segment: self.id, offset, len }
    }
}
