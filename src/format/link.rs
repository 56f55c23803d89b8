//! Binary CIDs, parsed strictly and in place.

use alloc::{format, string::String, vec::Vec};
use core::fmt;

use bytes::BufMut;
use cid::{Cid, multibase::Base};

use super::{Codec, HashFn, Multihash, varint};
use crate::error::Malformed;

/// A CID borrowed from the bytes that hold it.
///
/// Unlike a [`Cid`], it is cheap to make and can hold inline content of any length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link<'a> {
    pub(crate) v0: bool,
    pub(crate) codec: u64,
    pub(crate) hash: u64,
    pub(crate) digest: &'a [u8],
}

impl<'a> Link<'a> {
    const IDENTITY: u64 = 0;

    /// Parses exactly one binary CID.
    #[inline]
    pub fn parse(mut bytes: &'a [u8]) -> Result<Self, Malformed> {
        let link = Self::take(&mut bytes)?;
        if bytes.is_empty() { Ok(link) } else { Err(Malformed("bytes follow a CID")) }
    }

    /// Takes one binary CID from the front of `input`.
    #[inline]
    pub fn take(input: &mut &'a [u8]) -> Result<Self, Malformed> {
        // Nearly every link has one byte for each field.
        if let [1, codec @ ..0x80, hash @ ..0x80, len @ ..0x80, ref rest @ ..] = **input
            && let Some((digest, rest)) = rest.split_at_checked(len.into())
        {
            *input = rest;
            return Ok(Self { v0: false, codec: codec.into(), hash: hash.into(), digest });
        }
        Self::take_any(input)
    }

    fn take_any(input: &mut &'a [u8]) -> Result<Self, Malformed> {
        let v0 = input.starts_with(&[0x12, 0x20]);
        let codec = match v0 {
            true => Codec::DAG_PB.code(),
            false if varint::take(input)? == 1 => varint::take(input)?,
            false => return Err(Malformed("a CID has an unknown version")),
        };
        let hash = varint::take(input)?;
        let len = usize::try_from(varint::take(input)?).unwrap_or(usize::MAX);
        let digest = input.split_off(..len).ok_or(Malformed("a CID is cut short"))?;
        Ok(Self { v0, codec, hash, digest })
    }

    /// The multicodec of the node.
    pub fn codec(&self) -> u64 {
        self.codec
    }

    /// The node's content, if the link carries it under the identity hash.
    pub fn inline(&self) -> Option<&'a [u8]> {
        (self.hash == Self::IDENTITY).then_some(self.digest)
    }

    /// Whether the link holds a full-length digest of `hash`.
    #[inline]
    pub fn is_ref(&self, hash: &HashFn) -> bool {
        hash.matches(self.hash, self.digest)
    }

    /// The owned form, unless the digest or inline content is longer than 64 bytes.
    #[inline]
    pub fn to_cid(&self) -> Option<Cid> {
        let hash = Multihash::wrap(self.hash, self.digest).ok()?;
        if self.v0 { Cid::new_v0(hash).ok() } else { Some(Cid::new_v1(self.codec, hash)) }
    }

    /// The binary form.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.encoded_len());
        self.put(&mut bytes);
        bytes
    }

    #[inline]
    pub(crate) fn encoded_len(&self) -> usize {
        let prefix = if self.v0 { 0 } else { 1 + varint::len(self.codec) };
        prefix + varint::len(self.hash) + varint::len(self.digest.len() as u64) + self.digest.len()
    }

    #[inline]
    pub(crate) fn put(&self, out: &mut impl BufMut) {
        if !self.v0 {
            out.put_u8(1);
            varint::put(out, self.codec);
        }
        varint::put(out, self.hash);
        varint::put(out, self.digest.len() as u64);
        out.put_slice(self.digest);
    }

    /// Describes a hash function that nobody registered.
    pub(crate) fn describe_hash(&self) -> String {
        format!("multihash {:#x} with {} bytes", self.hash, self.digest.len())
    }
}

impl<'a> From<&'a Cid> for Link<'a> {
    #[inline]
    fn from(cid: &'a Cid) -> Self {
        Self {
            v0: cid.version() == cid::Version::V0,
            codec: cid.codec(),
            hash: cid.hash().code(),
            digest: cid.hash().digest(),
        }
    }
}

impl fmt::Display for Link<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.to_cid() {
            Some(cid) => cid.fmt(f),
            None => {
                let start = Self { digest: &self.digest[..64], ..*self }.to_bytes();
                write!(f, "b{}…", Base::Base32Lower.encode(start))
            }
        }
    }
}

/// Sorts by binary form, which is not the order of `Cid` itself.
pub(crate) fn sort_cids(cids: &mut [Cid]) {
    cids.sort_by_cached_key(|cid| Link::from(cid).to_bytes());
}
