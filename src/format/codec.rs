//! Codecs, and the registry of the codecs and hash functions that a host understands.

use alloc::{boxed::Box, string::ToString, vec, vec::Vec};

use super::{HashFn, Link, cbor, dag_pb};
use crate::error::{Corrupt, Error, Limit, Malformed, Unsupported};

/// Checks a block, and passes each of its links, as a binary CID and in encoded order, to the
/// callback.
pub type LinksFn = fn(&[u8], &mut dyn FnMut(&[u8])) -> Result<(), Malformed>;

/// A way to find the children of a node.
#[derive(Clone, Copy, Debug)]
pub struct Codec {
    code: u64,
    links: Option<LinksFn>,
}

impl Codec {
    /// Opaque bytes.
    pub const RAW: Self = Self::leaf(0x55);
    /// Plain JSON, which has no links.
    pub const JSON: Self = Self::leaf(0x0200);
    /// Plain CBOR, which has no links.
    pub const CBOR: Self = Self::leaf(0x51);
    /// dag-cbor.
    pub const DAG_CBOR: Self = Self::new(0x71, cbor::links);
    /// dag-pb, the codec of UnixFS and of every CIDv0.
    pub const DAG_PB: Self = Self::new(0x70, dag_pb::links);
    /// dag-jose, whose signed payload is a link.
    pub const DAG_JOSE: Self = Self::new(0x85, super::dag_jose::links);
    /// A public key of libp2p, which has no links.
    pub const LIBP2P_KEY: Self = Self::leaf(0x72);
    /// dag-json.
    #[cfg(feature = "dag-json")]
    pub const DAG_JSON: Self = Self::new(0x0129, super::dag_json::links);

    /// A codec whose blocks may hold links.
    pub const fn new(code: u64, links: LinksFn) -> Self {
        Self { code, links: Some(links) }
    }

    /// A codec whose blocks never hold links, and so are never parsed.
    pub const fn leaf(code: u64) -> Self {
        Self { code, links: None }
    }

    /// The multicodec code.
    pub const fn code(&self) -> u64 {
        self.code
    }

    pub(crate) fn is_leaf(&self) -> bool {
        self.links.is_none()
    }
}

/// The codecs and hash functions that a host understands.
///
/// The default has every constant of [`Codec`] and [`HashFn`] that the crate's features enable.
///
/// ```
/// use dagsync::{Codec, Formats};
///
/// let formats = Formats::default().with_codec(Codec::leaf(0x78)); // git-raw, as opaque bytes
/// assert!(formats.codec(0x78).is_some());
/// ```
#[derive(Clone, Debug)]
pub struct Formats {
    codecs: Vec<Codec>,
    hashes: Vec<HashFn>,
}

impl Formats {
    /// The most content that an identity link may hold.
    pub const MAX_INLINE: usize = 128;

    /// Adds a codec, replacing any with the same code.
    #[must_use]
    pub fn with_codec(mut self, codec: Codec) -> Self {
        self.codecs.retain(|known| known.code != codec.code);
        self.codecs.push(codec);
        self
    }

    /// Adds a hash function that a new store may adopt from a peer or a CAR file.
    #[must_use]
    pub fn with_hash(mut self, hash: HashFn) -> Self {
        self.hashes.retain(|known| *known != hash);
        self.hashes.push(hash);
        self
    }

    /// The codec with this code.
    pub fn codec(&self, code: u64) -> Option<Codec> {
        self.codecs.iter().find(|codec| codec.code == code).copied()
    }

    /// The hash function with this name.
    pub fn hash(&self, name: &str) -> Option<HashFn> {
        self.hashes.iter().find(|hash| hash.name() == name).copied()
    }

    /// The hash function that made `link`.
    pub fn hash_of(&self, link: Link<'_>) -> Option<HashFn> {
        self.hashes.iter().find(|hash| link.is_ref(hash)).copied()
    }

    /// Shows `on_child` each stored child of `node`, whose content is `data`, in encoded order.
    ///
    /// An inline child is never stored or sent, so its own children appear in its place.
    pub fn children(
        &self,
        hash: HashFn,
        node: Link<'_>,
        data: &[u8],
        on_child: &mut impl FnMut(Link<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.links(Some(hash), node, data, on_child)
    }

    /// Like [`Self::children`]. With no `hash`, it also shows the links that cannot be followed.
    pub(crate) fn links(
        &self,
        hash: Option<HashFn>,
        node: Link<'_>,
        data: &[u8],
        on_child: &mut impl FnMut(Link<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.flatten(hash, node.codec, data, usize::MAX, on_child).map_err(|error| {
            match (error, node.to_cid()) {
                (Error::Corrupt(Corrupt::Bytes(cause)), Some(cid)) => {
                    Corrupt::Block(Box::new(cid), cause).into()
                }
                (error, _) => error,
            }
        })
    }

    fn flatten(
        &self,
        hash: Option<HashFn>,
        codec: u64,
        data: &[u8],
        parent_len: usize,
        on_child: &mut impl FnMut(Link<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let codec = self.codec(codec).ok_or(Unsupported::Codec(codec))?;
        let Some(links) = codec.links else { return Ok(()) };
        // Inline content shrinks at each level, which bounds the recursion under any codec.
        if data.len() >= parent_len {
            return Err(Malformed("an inline block is as large as its parent").into());
        }
        let mut visit = |cid: &[u8]| {
            let link = Link::parse(cid)?;
            match link.inline() {
                None => match hash.filter(|hash| !link.is_ref(hash)) {
                    None => on_child(link),
                    Some(hash) => Err(self.foreign(hash, link).into()),
                },
                Some(_) if hash.is_none() && self.codec(link.codec).is_none() => on_child(link),
                Some(content) if content.len() > Self::MAX_INLINE => {
                    Err(Error::limit(Limit::Inline, Self::MAX_INLINE))
                }
                Some(content) => self.flatten(hash, link.codec, content, data.len(), on_child),
            }
        };
        let mut failure = None;
        links(data, &mut |cid| {
            if failure.is_none()
                && let Err(error) = visit(cid)
            {
                failure = Some(error);
            }
        })?;
        failure.map_or(Ok(()), Err)
    }

    /// The error for a link that can never resolve in a store that uses `ours`.
    pub(crate) fn foreign(&self, ours: HashFn, link: Link<'_>) -> Unsupported {
        let theirs = self.hash_of(link).map_or_else(|| link.describe_hash(), |h| h.to_string());
        Unsupported::ForeignHash { cid: link.to_string(), ours: ours.name(), theirs }
    }

    pub(crate) fn codecs(&self) -> &[Codec] {
        &self.codecs
    }
}

impl Default for Formats {
    fn default() -> Self {
        Self {
            codecs: vec![
                Codec::RAW,
                Codec::DAG_CBOR,
                Codec::DAG_PB,
                Codec::JSON,
                Codec::CBOR,
                Codec::DAG_JOSE,
                Codec::LIBP2P_KEY,
                #[cfg(feature = "dag-json")]
                Codec::DAG_JSON,
            ],
            hashes: vec![
                HashFn::SHA2_256,
                HashFn::SHA2_512,
                #[cfg(feature = "blake3")]
                HashFn::BLAKE3,
                #[cfg(feature = "blake2b")]
                HashFn::BLAKE2B_256,
            ],
        }
    }
}
