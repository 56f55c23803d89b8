//! Reading UnixFS from a store. Every block is verified, and no node is taken at its word.

use std::fmt;

use bytes::Bytes;
use cid::Cid;
use smallvec::SmallVec;

use super::{Error, MODE_BITS, Result};
use crate::error::{Malformed, NotFound, StoreError};
use crate::format::Target;
use crate::format::unixfs::{Data, Hamt, Kind};
use crate::format::{Codec, HashFn, Link, Path, Resolver, Revision, Step, dag_pb};
use crate::store::Store;

/// The bytes that one `get` asks for. Each core holds about this much.
const BUDGET: usize = 1 << 20;
/// The most keys in one `get`.
pub(super) const BATCH: usize = 256;

/// A binary CID. Unlike a [`Cid`], it is small and can hold any inline block.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Ref(SmallVec<[u8; 40]>);

impl Ref {
    pub(super) fn link(&self) -> Link<'_> {
        Link::parse(&self.0).expect("a ref is made from a link")
    }

    pub(super) fn is_raw(&self) -> bool {
        self.link().codec() == Codec::RAW.code()
    }

    pub(super) fn invalid(&self, cause: Malformed) -> Error {
        Error::Invalid(self.to_string(), cause)
    }
}

impl<'a, L: Into<Link<'a>>> From<L> for Ref {
    fn from(link: L) -> Self {
        Self(link.into().to_bytes()[..].into())
    }
}

impl fmt::Display for Ref {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.link().fmt(f)
    }
}

/// A decoded block.
pub(super) struct Node {
    pub(super) body: Body,
    pub(super) meta: Meta,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Meta {
    pub(super) mode: Option<u32>,
    pub(super) mtime: Option<(i64, u32)>,
}

pub(super) enum Body {
    File(Content),
    Symlink(Box<[u8]>),
    Directory(Listing),
}

/// A file or a stretch of one: some bytes, and then those of its parts.
pub(super) struct Content {
    pub(super) data: Bytes,
    pub(super) parts: Vec<Part>,
    pub(super) size: u64,
}

/// A link that is said to hold `size` bytes, starting `offset` bytes into its parent.
pub(super) struct Part {
    pub(super) node: Ref,
    pub(super) offset: u64,
    pub(super) size: u64,
}

/// The links of a directory, or of one of its shards.
pub(super) struct Listing {
    links: Vec<Named>,
    hamt: Option<Hamt>,
}

/// Held in place if it is short, so that a huge directory is read without chasing pointers.
pub(super) type FileName = SmallVec<[u8; 24]>;

/// An entry of a directory. Its name may be any bytes.
pub(super) struct Named {
    pub(super) name: FileName,
    pub(super) node: Ref,
    pub(super) weight: Option<u64>,
}

impl Node {
    fn decode(codec: u64, block: Bytes) -> Result<Self, Malformed> {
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
            parts.extend((size > 0).then(|| Part { node: entry.link.into(), offset, size }));
            offset = offset.checked_add(size).ok_or(SIZES)?;
        }
        let agree = node.links.len() == unixfs.block_sizes.len()
            && unixfs.file_size.is_none_or(|size| size == offset);
        if agree { Ok(Self { data, parts, size: offset }) } else { Err(SIZES) }
    }
}

pub(super) struct Reader<'a, S: ?Sized> {
    store: &'a S,
    hash: HashFn,
}

impl<'a, S: Store + ?Sized> Reader<'a, S> {
    pub(super) fn new(store: &'a S, hash: HashFn) -> Self {
        Self { store, hash }
    }

    /// The root of `target` if it is a revision, and otherwise `target` itself.
    pub(super) fn tree(&self, target: Cid) -> Result<Cid> {
        if target.codec() != Codec::DAG_CBOR.code() {
            return Ok(target);
        }
        Ok(Revision::decode(&target, &self.block(&target)?).map_or(target, |r| r.root))
    }

    /// The node that `path` leads to in the tree of `target`.
    pub(super) fn locate(&self, target: &Target, path: Option<&Path>) -> Result<Ref> {
        let root = self.tree(target.resolve(&self.store.names()?.into_iter().collect())?)?;
        let Some(path) = path else { return Ok(Ref::from(&root)) };
        let (mut resolver, mut step) = Resolver::new(self.hash, root, path.clone());
        while let Step::Read(cid) = step {
            step = resolver.supply(&self.block(&cid)?);
        }
        if let Step::Found(cid) = step {
            return Ok(Ref::from(&cid));
        }
        // The resolver finds only stored blocks, and the path may end on an inline one.
        path.segments().try_fold(Ref::from(&root), |node, segment| {
            let entries = match self.node(&node)?.body {
                Body::Directory(listing) => self.entries(&node, listing)?,
                _ => Vec::new(),
            };
            let entry = entries.into_iter().find(|entry| *entry.name == *segment.as_bytes());
            Ok(entry.ok_or_else(|| crate::Error::from(NotFound::Path(path.clone())))?.node)
        })
    }

    pub(super) fn node(&self, node: &Ref) -> Result<Node> {
        self.nodes([node]).next().expect("each ref has its node")
    }

    /// The node of each of `refs`, read in batches.
    pub(super) fn nodes<'r>(
        &self,
        refs: impl IntoIterator<Item = &'r Ref>,
    ) -> impl Iterator<Item = Result<Node>> {
        let refs: Vec<_> = refs.into_iter().collect();
        let mut fetched = Vec::new().into_iter();
        (0..refs.len()).map(move |place| {
            let (node, link) = (refs[place], refs[place].link());
            let block = match link.inline() {
                Some(content) => Bytes::copy_from_slice(content),
                None => {
                    let foreign = || node.invalid(Malformed("it does not use the store's hash"));
                    let cid =
                        link.to_cid().filter(|cid| self.hash.owns(cid)).ok_or_else(foreign)?;
                    if fetched.as_slice().is_empty() {
                        let ahead = refs[place..].iter().take(BATCH).map(|node| node.link());
                        let stored = ahead.filter(|link| link.is_ref(&self.hash));
                        let keys: Vec<_> = stored.map(|link| self.hash.wrap(link.digest)).collect();
                        fetched = self.store.get(&keys, BUDGET)?.into_iter();
                    }
                    self.verify(&cid, fetched.next())?
                }
            };
            Node::decode(link.codec(), block).map_err(|cause| node.invalid(cause))
        })
    }

    fn block(&self, cid: &Cid) -> Result<Bytes> {
        match Link::from(cid).inline() {
            Some(content) => Ok(Bytes::copy_from_slice(content)),
            None => self.verify(cid, self.store.get(&[*cid.hash()], BUDGET)?.pop()),
        }
    }

    fn verify(&self, cid: &Cid, answer: Option<Option<Bytes>>) -> Result<Bytes> {
        match answer.ok_or_else(|| StoreError::new("the store answered a get with nothing"))? {
            Some(block) if self.hash.verifies(cid.hash().digest(), &block) => Ok(block),
            Some(_) => Err(crate::Error::Damaged(*cid).into()),
            None => Err(crate::Error::from(NotFound::Ref(*cid)).into()),
        }
    }

    /// All the entries of the directory `node`, sorted by name.
    pub(super) fn entries(&self, node: &Ref, listing: Listing) -> Result<Vec<Named>> {
        let mut entries = Vec::new();
        match listing.hamt {
            Some(hamt) => self.unshard(node, listing.links, hamt, &mut Vec::new(), &mut entries)?,
            None => entries = listing.links,
        }
        entries.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }

    /// Collects the entries under the shard that `slots` lead to.
    ///
    /// Each must lie where its hash says. So a shard that is linked twice fails at its first entry,
    /// and the work is in proportion to the blocks.
    fn unshard(
        &self,
        node: &Ref,
        links: Vec<Named>,
        hamt: Hamt,
        slots: &mut Vec<u64>,
        entries: &mut Vec<Named>,
    ) -> Result<()> {
        let misplaced =
            || node.invalid(Malformed("its shards do not follow the hashes of its names"));
        if hamt.slot(0, slots.len() as u32).is_none() || links.is_empty() && !slots.is_empty() {
            return Err(misplaced());
        }
        let (mut shards, mut last) = (Vec::new(), None);
        for link in links {
            let (label, name) =
                link.name.split_at_checked(hamt.label_len()).ok_or_else(misplaced)?;
            let slot = str::from_utf8(label).ok().and_then(|hex| u64::from_str_radix(hex, 16).ok());
            let slot =
                slot.filter(|&slot| last.replace(slot) < Some(slot)).ok_or_else(misplaced)?;
            let hash = Hamt::hash(name);
            let mut way = slots.iter().chain([&slot]).zip(0..);
            if name.is_empty() {
                shards.push((slot, link.node));
            } else if way.all(|(&slot, depth)| hamt.slot(hash, depth) == Some(slot)) {
                entries.push(Named { name: name.into(), ..link });
            } else {
                return Err(misplaced());
            }
        }
        for ((slot, _), shard) in shards.iter().zip(self.nodes(shards.iter().map(|(_, node)| node)))
        {
            match shard?.body {
                Body::Directory(shard) if shard.hamt == Some(hamt) => {
                    slots.push(*slot);
                    self.unshard(node, shard.links, hamt, slots, entries)?;
                    slots.pop();
                }
                _ => return Err(misplaced()),
            }
        }
        Ok(())
    }
}

/// What to call a file or symlink that is asked for by itself.
pub(super) fn lone_name<'a>(target: &'a Target, path: Option<&'a Path>, node: &Ref) -> FileName {
    let from_name = match target {
        Target::Name(name) => name.as_str().rsplit('/').next(),
        Target::Cid(_) => None,
    };
    match path.and_then(|path| path.segments().last()).or(from_name) {
        Some(name) if !matches!(name, "" | "." | "..") => name.as_bytes().into(),
        _ => node.to_string().as_bytes().into(),
    }
}
