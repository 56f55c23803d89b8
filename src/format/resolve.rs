//! Following a path through dag-cbor and UnixFS, one block at a time.

use cid::Cid;

use super::cbor::{self, Token};
use super::unixfs::{Data, Hamt, Kind};
use super::{Codec, Formats, HashFn, Link, Path, RevisionLinks, dag_pb};

/// Follows a path. The source feeds it from its store, and the sink from the proof.
#[derive(Debug)]
pub struct Resolver {
    hash: HashFn,
    path: Path,
    /// Where the segments that are still to be matched start in `path`.
    offset: usize,
    /// The block that the last step asked for.
    reading: Cid,
    /// Whether `reading` is the root, which may be a revision.
    at_root: bool,
    /// How many levels into a sharded directory `reading` lies.
    shard_depth: u32,
}

/// What a [`Resolver`] needs or found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// It needs this block, verified, to go on.
    Read(Cid),
    /// The path ends on this ref.
    Found(Cid),
    /// The path leads nowhere, or not to a stored block.
    NotFound,
}

impl Resolver {
    /// Starts at `root`, in a store that uses `hash`.
    pub fn new(hash: HashFn, root: Cid, path: Path) -> (Self, Step) {
        let at_root = root.codec() == Codec::DAG_CBOR.code();
        let mut this = Self { hash, path, offset: 1, reading: root, at_root, shard_depth: 0 };
        let step = if at_root { Some(Step::Read(root)) } else { this.follow(Link::from(&root)) };
        (this, step.unwrap_or(Step::NotFound))
    }

    /// Goes on, given the content of the block that [`Step::Read`] named.
    pub fn supply(&mut self, data: &[u8]) -> Step {
        let cid = self.reading;
        let at_root = core::mem::take(&mut self.at_root);
        let next = match RevisionLinks::parse(cid.codec(), data).filter(|_| at_root) {
            Some(revision) => Some(revision.root),
            None if self.segment().is_none() => Some(Link::from(&cid)),
            None => self.select(cid.codec(), data),
        };
        next.and_then(|link| self.follow(link)).unwrap_or(Step::NotFound)
    }

    /// Crosses `link`, and any inline nodes behind it.
    fn follow(&mut self, mut link: Link<'_>) -> Option<Step> {
        while let Some(content) = link.inline() {
            if content.len() > Formats::MAX_INLINE || self.segment().is_none() {
                return None;
            }
            link = self.select(link.codec, content)?;
        }
        self.reading = link.to_cid().filter(|cid| self.hash.owns(cid))?;
        match self.segment() {
            None => Some(Step::Found(self.reading)),
            Some(_) => [Codec::DAG_CBOR.code(), Codec::DAG_PB.code()]
                .contains(&link.codec)
                .then_some(Step::Read(self.reading)),
        }
    }

    /// Matches segments inside one node until they reach a link.
    fn select<'a>(&mut self, codec: u64, data: &'a [u8]) -> Option<Link<'a>> {
        if codec == Codec::DAG_PB.code() {
            self.select_entry(data)
        } else if codec == Codec::DAG_CBOR.code() && self.shard_depth == 0 {
            self.select_value(data)
        } else {
            None
        }
    }

    fn select_value<'a>(&mut self, mut value: &'a [u8]) -> Option<Link<'a>> {
        loop {
            let mut inside = value;
            value = match cbor::token(&mut inside).ok()? {
                Token::Link(cid) => return Link::parse(cid).ok(),
                Token::Map(_) => cbor::field(value, self.segment()?).ok()??,
                Token::Array(len) => {
                    for _ in 0..list_index(self.segment()?).filter(|&index| index < len)? {
                        cbor::item(&mut inside).ok()?;
                    }
                    inside
                }
                _ => return None,
            };
            self.advance();
        }
    }

    fn select_entry<'a>(&mut self, data: &'a [u8]) -> Option<Link<'a>> {
        let node = dag_pb::Node::decode(data).ok()?;
        let unixfs = Data::decode(node.data?).ok()?;
        let name = self.segment()?.as_bytes();
        let link = if unixfs.kind == Kind::Directory && self.shard_depth == 0 {
            node.links.iter().find(|entry| entry.name == Some(name))?.link
        } else {
            let hamt = Hamt::of(&unixfs).ok()?;
            let label = hamt.label(hamt.slot(Hamt::hash(name), self.shard_depth)?);
            let (link, occupant) = node.links.iter().find_map(|entry| {
                Some((entry.link, entry.name?.strip_prefix(label.as_bytes())?))
            })?;
            if occupant.is_empty() {
                self.shard_depth += 1;
                return Some(link);
            }
            (occupant == name).then_some(link)?
        };
        self.advance();
        Some(link)
    }

    fn segment(&self) -> Option<&str> {
        self.path.as_str().get(self.offset..)?.split('/').next().filter(|s| !s.is_empty())
    }

    fn advance(&mut self) {
        self.offset += self.segment().map_or(0, str::len) + 1;
        self.shard_depth = 0;
    }
}

/// A list index is plain decimal, with no sign or leading zero.
fn list_index(segment: &str) -> Option<u64> {
    let plain = segment == "0" || !segment.starts_with(['0', '+']);
    segment.parse().ok().filter(|_| plain)
}
