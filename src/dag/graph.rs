//! Small numbers for the blocks and nodes that a machine meets.

use alloc::{boxed::Box, vec::Vec};
use core::ops::Range;

use cid::Cid;
use hashbrown::HashMap;

use crate::error::{Error, Limit, Unsupported};
use crate::format::{Codec, Digests, Formats, HashFn, Link, Multihash, RevisionLinks, sort_cids};

/// A full CID, in eight bytes. Twins, which read one block in different ways, share `block`.
///
/// Numbers follow the order in which replies arrive, so nothing observable may depend on them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Node {
    pub(super) block: u32,
    /// Zero for a CIDv0, or else one more than the codec's place in [`Formats`].
    pub(super) kind: u16,
    /// Whether the codec rules out children, so that the block need not be read.
    pub(crate) leaf: bool,
}

impl Node {
    const FOREIGN: u16 = u16::MAX;

    /// Whether its hash function or codec keeps it out of the store, so that it is always absent.
    #[inline]
    pub(crate) fn is_foreign(self) -> bool {
        self.kind == Self::FOREIGN
    }

    /// Its place in a [`NodeSet`](super::NodeSet). No other node has the block of a foreign one.
    #[inline]
    pub(super) fn row(self) -> usize {
        if self.is_foreign() { 0 } else { self.kind.into() }
    }

    /// The same CID, for a walk that wants its bytes and not its children.
    pub(crate) fn as_leaf(self) -> Self {
        Self { leaf: true, ..self }
    }
}

/// Turns CIDs into [`Node`]s and back. Each link costs one lookup, and then every set is a bitmap.
pub(crate) struct Graph {
    hash: HashFn,
    formats: Formats,
    digests: Digests,
    /// Whether a link that cannot be followed is a foreign child, and not an error.
    pub(crate) takes_foreign: bool,
    foreign: HashMap<u32, Cid>,
}

/// Links that are parsed. Numbering comes second, so that the lookups of many overlap.
#[derive(Default)]
pub(super) struct Links {
    nodes: Vec<Node>,
    digests: Vec<u8>,
    foreign: Vec<(usize, Cid)>,
}

impl Graph {
    /// How many lookups to warm at once.
    pub(crate) const WARM: usize = 128;

    pub(crate) fn new(hash: HashFn, formats: Formats) -> Self {
        let (digests, foreign) = (Digests::new(hash.digest_len()), HashMap::new());
        Self { hash, formats, digests, takes_foreign: false, foreign }
    }

    pub(crate) fn hash(&self) -> HashFn {
        self.hash
    }

    /// The number of distinct blocks met so far.
    pub(crate) fn blocks(&self) -> usize {
        self.digests.len()
    }

    /// Fails if the CID has a foreign hash or an unknown codec.
    #[inline]
    pub(crate) fn node(&mut self, cid: &Cid) -> Result<Node, Error> {
        self.node_of(Link::from(cid))
    }

    #[inline]
    pub(crate) fn node_of(&mut self, link: Link<'_>) -> Result<Node, Error> {
        self.check(link)?;
        intern(&self.formats, &mut self.digests, link)
    }

    /// Shows `visit` the stored children of `node`, whose block is `data`, without numbering them.
    pub(crate) fn links(
        &self,
        node: Link<'_>,
        data: &[u8],
        mut visit: impl FnMut(Link<'_>),
    ) -> Result<(), Error> {
        self.formats.children(self.hash, node, data, &mut |link| {
            visit(link);
            Ok(())
        })
    }

    pub(crate) fn nodes<'a>(
        &mut self,
        cids: impl IntoIterator<Item = &'a Cid>,
    ) -> Result<Vec<Node>, Error> {
        self.each_node(cids).collect()
    }

    /// Like [`Self::nodes`], with a foreign node for each CID that cannot be traversed.
    pub(crate) fn any_nodes(&mut self, cids: &[Cid]) -> Result<Vec<Node>, Error> {
        let mut links = Links::default();
        cids.iter().try_for_each(|cid| self.push_any(cid.into(), &mut links))?;
        Ok(self.number(&mut links, 0..cids.len())?.to_vec())
    }

    /// Leaves out the CIDs that cannot be traversed.
    pub(crate) fn known<'a>(&mut self, cids: impl IntoIterator<Item = &'a Cid>) -> Vec<Node> {
        self.each_node(cids).flatten().collect()
    }

    fn each_node<'a>(
        &mut self,
        cids: impl IntoIterator<Item = &'a Cid>,
    ) -> impl Iterator<Item = Result<Node, Error>> {
        let cids: Vec<_> = cids.into_iter().collect();
        (0..cids.len()).map(move |place| {
            if place % Self::WARM == 0 {
                self.warm(cids[place..].iter().take(Self::WARM).map(|cid| cid.hash().digest()));
            }
            self.node(cids[place])
        })
    }

    /// Makes the coming lookups of `digests` cheaper.
    pub(crate) fn warm<'a>(&self, digests: impl Iterator<Item = &'a [u8]>) {
        self.digests.warm_known(digests);
    }

    /// A block, read as raw bytes.
    pub(crate) fn raw(&mut self, key: &Multihash) -> Result<Node, Error> {
        self.node(&Cid::new_v1(Codec::RAW.code(), *key))
    }

    /// The twin of `node` that reads its block as raw bytes.
    pub(crate) fn block_of(&mut self, node: Node) -> Node {
        self.raw(&self.key(node)).unwrap_or(node)
    }

    /// The node, if it has been met.
    pub(crate) fn find(&self, cid: &Cid) -> Option<Node> {
        let (kind, leaf) = kind(&self.formats, Link::from(cid)).ok()?;
        let block = self.digests.find(cid.hash().digest()).filter(|_| self.hash.owns(cid))?;
        Some(Node { block, kind, leaf })
    }

    /// The block with this digest, read as raw bytes, if it has been met.
    #[inline]
    pub(crate) fn find_block(&self, digest: &[u8]) -> Option<Node> {
        Some(Node { block: self.digests.find(digest)?, kind: 0, leaf: true })
    }

    /// Fails unless `link` uses the store's hash function.
    #[inline]
    pub(crate) fn check(&self, link: Link<'_>) -> Result<(), Error> {
        match link.is_ref(&self.hash) {
            true => Ok(()),
            false => Err(self.formats.foreign(self.hash, link).into()),
        }
    }

    /// Adds the stored children of `node`, whose block is `data`, to `links`. Returns their places.
    #[inline]
    pub(super) fn parse_children(
        &self,
        node: Node,
        data: &[u8],
        links: &mut Links,
    ) -> Result<Range<usize>, Box<Error>> {
        let start = links.len();
        if !node.leaf {
            self.push_children(self.link(node), data, links)?;
        }
        Ok(start..links.len())
    }

    /// Adds `link` to `links`, and then its stored children. Returns their places.
    #[inline]
    pub(super) fn parse(
        &self,
        link: Link<'_>,
        data: &[u8],
        links: &mut Links,
    ) -> Result<Range<usize>, Box<Error>> {
        let start = links.len();
        links.push(&self.formats, link)?;
        if !links.nodes[start].leaf {
            self.push_children(link, data, links)?;
        }
        Ok(start..links.len())
    }

    fn push_children(&self, node: Link<'_>, data: &[u8], links: &mut Links) -> Result<(), Error> {
        if self.takes_foreign {
            return self.formats.links(None, node, data, &mut |link| self.push_any(link, links));
        }
        self.formats.children(self.hash, node, data, &mut |link| links.push(&self.formats, link))
    }

    fn push_any(&self, link: Link<'_>, links: &mut Links) -> Result<(), Error> {
        let Err(error) = self.check(link).and_then(|()| links.push(&self.formats, link)) else {
            return Ok(());
        };
        links.foreign.push((links.len(), link.to_cid().ok_or(error)?));
        links.nodes.push(Node { block: 0, kind: Node::FOREIGN, leaf: true });
        // Nobody can find a block with this digest.
        links.digests.extend(self.hash.hash(&link.to_bytes()).digest().iter().map(|byte| !byte));
        Ok(())
    }

    /// Makes numbering `links` cheaper.
    #[inline]
    pub(super) fn warm_links(&self, links: &Links) {
        self.digests.warm(links.digests.chunks_exact(self.hash.digest_len()));
    }

    /// The nodes at these places of `links`.
    #[inline]
    pub(super) fn number<'a>(
        &mut self,
        links: &'a mut Links,
        places: Range<usize>,
    ) -> Result<&'a [Node], Error> {
        let width = self.hash.digest_len();
        let digests = links.digests[places.start * width..].chunks_exact(width);
        for (node, digest) in links.nodes[places.clone()].iter_mut().zip(digests) {
            node.block = number(&mut self.digests, digest)?;
        }
        let foreign = &links.foreign[links.foreign.partition_point(|it| it.0 < places.start)..];
        for &(place, cid) in foreign.iter().take_while(|it| it.0 < places.end) {
            self.foreign.insert(links.nodes[place].block, cid);
        }
        Ok(&links.nodes[places])
    }

    /// Whether the codec of `node` is that of revisions.
    #[inline]
    pub(super) fn may_be_revision(&self, node: Node) -> bool {
        !node.is_foreign() && self.link(node).codec == Codec::DAG_CBOR.code()
    }

    /// `None` if `node` is not a revision, and otherwise its `prev`.
    pub(crate) fn prev(&mut self, node: Node, data: &[u8]) -> Option<Option<Node>> {
        let prev = RevisionLinks::parse(self.link(node).codec, data)?.prev;
        let prev = prev.filter(|link| link.is_ref(&self.hash));
        Some(prev.and_then(|link| intern(&self.formats, &mut self.digests, link).ok()))
    }

    #[inline]
    pub(crate) fn link(&self, node: Node) -> Link<'_> {
        if node.is_foreign() {
            return Link::from(&self.foreign[&node.block]);
        }
        let place = usize::from(node.kind).checked_sub(1);
        let codec = place.map_or(Codec::DAG_PB, |place| self.formats.codecs()[place]);
        Link {
            v0: place.is_none(),
            codec: codec.code(),
            hash: self.hash.code(),
            digest: self.digest(node),
        }
    }

    pub(crate) fn cid(&self, node: Node) -> Cid {
        self.link(node).to_cid().expect("a node was made from a valid ref")
    }

    pub(crate) fn cids(&self, nodes: &[Node]) -> Vec<Cid> {
        nodes.iter().map(|&node| self.cid(node)).collect()
    }

    /// The CIDs without repeats, sorted by their bytes.
    pub(crate) fn sorted_cids(&self, nodes: &[Node]) -> Vec<Cid> {
        let mut cids = self.cids(nodes);
        sort_cids(&mut cids);
        cids.dedup();
        cids
    }

    #[inline]
    pub(crate) fn key(&self, node: Node) -> Multihash {
        self.hash.wrap(self.digest(node))
    }

    #[inline]
    pub(crate) fn digest(&self, node: Node) -> &[u8] {
        self.digests.get(node.block)
    }

    pub(crate) fn verifies(&self, node: Node, data: &[u8]) -> bool {
        self.hash.verifies(self.digest(node), data)
    }
}

impl Links {
    pub(super) fn len(&self) -> usize {
        self.nodes.len()
    }

    pub(super) fn clear(&mut self) {
        self.nodes.clear();
        self.digests.clear();
        self.foreign.clear();
    }

    #[inline]
    fn push(&mut self, formats: &Formats, link: Link<'_>) -> Result<(), Error> {
        let (kind, leaf) = kind(formats, link)?;
        self.nodes.push(Node { block: 0, kind, leaf });
        self.digests.extend_from_slice(link.digest);
        Ok(())
    }
}

#[inline]
fn intern(formats: &Formats, digests: &mut Digests, link: Link<'_>) -> Result<Node, Error> {
    let (kind, leaf) = kind(formats, link)?;
    Ok(Node { block: number(digests, link.digest)?, kind, leaf })
}

#[inline]
fn number(digests: &mut Digests, digest: &[u8]) -> Result<u32, Error> {
    digests.insert(digest).ok_or_else(|| Error::limit(Limit::Blocks, Digests::CAPACITY))
}

#[inline]
fn kind(formats: &Formats, link: Link<'_>) -> Result<(u16, bool), Unsupported> {
    if link.v0 {
        return Ok((0, false));
    }
    let found =
        formats.codecs().iter().zip(1..u16::MAX).find(|(codec, _)| codec.code() == link.codec);
    found.map(|(codec, kind)| (kind, codec.is_leaf())).ok_or(Unsupported::Codec(link.codec))
}
