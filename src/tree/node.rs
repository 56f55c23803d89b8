//! Decoding one block of UnixFS. No node is taken at its word.

use alloc::{boxed::Box, vec::Vec};
use core::fmt;

use bytes::Bytes;
use smallvec::SmallVec;

use super::MODE_BITS;
use crate::error::Malformed;
use crate::format::unixfs::{Data, Hamt, Kind};
use crate::format::{Codec, Link, dag_pb};

/// A binary CID. Unlike a [`Cid`], it is small and can hold any inline block.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Ref(SmallVec<[u8; 40]>);

impl Ref {
    pub(crate) fn link(&self) -> Link<'_> {
        Link::parse(&self.0).expect("a ref is made from a link")
    }

    pub(crate) fn is_raw(&self) -> bool {
        self.link().codec() == Codec::RAW.code()
    }
}

impl<'a, L: Into<Link<'a>>> From<L> for Ref {
    fn from(link: L) -> Self {
        let link = link.into();
        let mut bytes = SmallVec::from_elem(0, link.encoded_len());
        link.put(&mut &mut bytes[..]);
        Self(bytes)
    }
}

impl fmt::Display for Ref {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.link().fmt(f)
    }
}

/// A decoded block.
pub(crate) struct Node {
    pub(crate) body: Body,
    pub(crate) meta: Meta,
}

/// What a node says of itself besides its content.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Meta {
    pub(crate) mode: Option<u32>,
    pub(crate) mtime: Option<(i64, u32)>,
}

impl Meta {
    /// The same, but silent about a mode that is `implied`.
    pub(crate) fn beyond(self, implied: u32) -> Self {
        Self { mode: self.mode.filter(|&mode| mode != implied), ..self }
    }

    pub(super) fn data<'a>(self, kind: Kind) -> Data<'a> {
        Data { mode: self.mode, mtime: self.mtime, ..Data::new(kind) }
    }
}

pub(crate) enum Body {
    File(Content),
    Symlink(Box<[u8]>),
    Directory(Listing),
}

/// A file or a stretch of one: some bytes, and then those of its parts.
pub(crate) struct Content {
    pub(crate) data: Bytes,
    pub(crate) parts: Vec<Part>,
    pub(crate) size: u64,
}

/// A link that is said to hold `size` bytes, starting `offset` bytes into its parent.
pub(crate) struct Part {
    pub(crate) node: Ref,
    pub(crate) offset: u64,
    pub(crate) size: u64,
    pub(super) weight: Option<u64>,
}

/// The links of a directory, or of one of its shards.
pub(crate) struct Listing {
    pub(super) links: Vec<Named>,
    pub(super) hamt: Option<Hamt>,
}

/// Held in place if it is short, so that a huge directory is read without chasing pointers.
pub(crate) type FileName = SmallVec<[u8; 24]>;

/// An entry of a directory. Its name may be any bytes.
#[derive(Clone, Debug)]
pub(crate) struct Named {
    pub(crate) name: FileName,
    pub(crate) node: Ref,
    pub(crate) weight: Option<u64>,
}

impl Node {
    pub(crate) fn decode(codec: u64, block: Bytes) -> Result<Self, Malformed> {
        if codec == Codec::RAW.code() {
            let content = Content { size: block.len() as u64, data: block, parts: Vec::new() };
            return Ok(Self { body: Body::File(content), meta: Meta::default() });
        } else if codec != Codec::DAG_PB.code() {
            return Err(Malformed("it is not UnixFS"));
        }
        let node = dag_pb::Node::decode(&block)?;
        let unixfs = Data::decode(node.data.ok_or(Malformed("it is not UnixFS"))?)?;
        let data = unixfs.data.unwrap_or_default();
        let listing = |hamt| {
            let named = |entry: &dag_pb::Entry<'_>| Named {
                name: entry.name.unwrap_or_default().into(),
                node: entry.link.into(),
                weight: entry.size,
            };
            Body::Directory(Listing { links: node.links.iter().map(named).collect(), hamt })
        };
        let body = match unixfs.kind {
            Kind::File | Kind::Raw => {
                Body::File(Content::new(block.slice_ref(data), &node, &unixfs)?)
            }
            Kind::Symlink => Body::Symlink(data.into()),
            Kind::Directory => listing(None),
            Kind::HamtShard => listing(Some(Hamt::of(&unixfs)?)),
            Kind::Metadata => return Err(Malformed("it is a metadata node")),
        };
        if unixfs.mtime.is_some_and(|(_, nanos)| nanos >= 1_000_000_000) {
            return Err(Malformed("its time has more than a second of nanoseconds"));
        }
        let meta = Meta { mode: unixfs.mode.map(|mode| mode & MODE_BITS), mtime: unixfs.mtime };
        Ok(Self { body, meta })
    }
}

impl Content {
    fn new(data: Bytes, node: &dag_pb::Node<'_>, unixfs: &Data<'_>) -> Result<Self, Malformed> {
        const SIZES: Malformed = Malformed("its sizes do not add up");
        let (mut parts, mut offset) = (Vec::new(), data.len() as u64);
        for (entry, &size) in node.links.iter().zip(&unixfs.block_sizes) {
            // Empty parts add nothing, and a few blocks could hold endless numbers of them.
            parts.extend((size > 0).then(|| Part {
                node: entry.link.into(),
                offset,
                size,
                weight: entry.size,
            }));
            offset = offset.checked_add(size).ok_or(SIZES)?;
        }
        let agree = node.links.len() == unixfs.block_sizes.len()
            && unixfs.file_size.is_none_or(|size| size == offset);
        if agree { Ok(Self { data, parts, size: offset }) } else { Err(SIZES) }
    }
}
