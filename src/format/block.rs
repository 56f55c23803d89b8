//! Blocks that are known to match their hash.

use bytes::Bytes;
use cid::Cid;

use super::{Codec, HashFn, Multihash};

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
