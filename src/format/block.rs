//! Blocks that are known to match their hash.

use alloc::vec::Vec;

use bytes::Bytes;
use cid::Cid;

use super::{Codec, HashFn, Multihash, Spread};

/// Bytes, and a CID that they hash to. There is no way to make one without hashing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Block {
    cid: Cid,
    data: Bytes,
}

impl Block {
    /// Hashes `data` and names it with a CIDv1.
    pub fn new(hash: HashFn, codec: Codec, data: impl Into<Bytes>) -> Self {
        let data = data.into();
        Self { cid: Cid::new_v1(codec.code(), hash.hash(&data)), data }
    }

    /// Pairs `data` with `cid`, if that is its hash.
    #[inline]
    pub fn verify(hash: HashFn, cid: Cid, data: Bytes) -> Option<Self> {
        (hash.owns(&cid) && hash.verifies(cid.hash().digest(), &data)).then_some(Self { cid, data })
    }

    /// The CID under which the block was made or received.
    pub fn cid(&self) -> &Cid {
        &self.cid
    }

    /// What a store files the block under. Several CIDs may share it.
    pub fn key(&self) -> &Multihash {
        self.cid.hash()
    }

    /// The content.
    pub fn data(&self) -> &Bytes {
        &self.data
    }
}

/// CIDs with the bytes that are claimed for them.
#[derive(Default)]
pub(crate) struct Unverified(Vec<Block>);

impl Unverified {
    #[inline]
    pub(crate) fn push(&mut self, cid: Cid, data: Bytes) {
        self.0.push(Block { cid, data });
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// Empties itself. Returns the blocks that match their CIDs, and the CIDs of the others.
    pub(crate) fn sift(&mut self, hash: HashFn, spread: Option<Spread>) -> (Vec<Block>, Vec<Cid>) {
        let capacity = self.len();
        let mut blocks = core::mem::replace(&mut self.0, Vec::with_capacity(capacity));
        let claims: Vec<_> = blocks.iter().map(|b| (b.key().digest(), &b.data[..])).collect();
        let mut places = hash.mismatches(&claims, spread).into_iter().peekable();
        let mut count = 0..;
        let is_false = |block: &mut Block| {
            let place = count.next();
            places.next_if(|&next| Some(next) == place).is_some() || !hash.owns(&block.cid)
        };
        let refused = blocks.extract_if(.., is_false).map(|block| block.cid).collect();
        (blocks, refused)
    }

    /// Empties itself. Returns the blocks before the first false claim, and the CID of that.
    pub(crate) fn verify(
        &mut self,
        hash: HashFn,
        spread: Option<Spread>,
    ) -> (Vec<Block>, Option<Cid>) {
        let capacity = self.len();
        let mut blocks = core::mem::replace(&mut self.0, Vec::with_capacity(capacity));
        let owned = blocks.iter().take_while(|block| hash.owns(&block.cid));
        let claims: Vec<_> = owned.map(|block| (block.key().digest(), &block.data[..])).collect();
        let sound = hash.mismatches(&claims, spread).first().copied().unwrap_or(claims.len());
        let refused = blocks.drain(sound..).next().map(|block| block.cid);
        (blocks, refused)
    }
}
