//! One side of a pair in the lockstep walk: the blocks of an object, and the links out of it.

use alloc::{boxed::Box, vec, vec::Vec};

use bytes::Bytes;

use super::listing::{Page, Shard};
use super::{Body, Content, FileName, Meta, Node, Ref, shown};
use crate::dag::Graph;
use crate::error::{Corrupt, Error, Malformed};
use crate::format::cbor::{self, Token};
use crate::format::{Codec, Link, RevisionLinks};

/// What an object is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Shape {
    /// There is none, or its first block cannot be read.
    #[default]
    Absent,
    /// Its links are its entries.
    Directory,
    /// Its links are its chunks.
    File,
    Symlink,
    /// Its only link is its tree.
    Revision,
    /// Any other block, with all its links.
    Data,
}

/// A link, and its place in the object that holds it.
#[derive(Clone, Debug)]
pub(crate) struct Piece {
    pub(crate) link: Ref,
    /// That of an entry, or the key before a link in dag-cbor.
    pub(crate) name: FileName,
    /// The bytes of a file that it covers, the hashes of a shard, or its number among the links.
    pub(crate) start: u64,
    pub(crate) size: u64,
    /// The bytes under it, if the link says.
    pub(crate) weight: Option<u64>,
    /// The block that holds it, as a place in [`Object::blocks`].
    pub(crate) holder: usize,
    /// For a block of the object, how many others lie above it.
    pub(crate) depth: u32,
    shard: Option<Box<Shard>>,
}

#[derive(Default)]
pub(crate) struct Object {
    pub(crate) shape: Shape,
    pub(crate) meta: Meta,
    /// The first reason why a block of it is unreadable, or is not the UnixFS that it should be.
    pub(crate) fault: Option<Box<Error>>,
    /// The blocks that were opened, from the top down.
    pub(crate) blocks: Vec<Piece>,
    /// The links out of those blocks: by name in a directory, and otherwise by position.
    pub(crate) links: Vec<Piece>,
    /// In an old directory, the unchanged entries that sort just before a new one.
    pub(super) neighbours: Vec<Piece>,
    /// The position at which it ends.
    pub(super) size: u64,
    pub(super) unread: Vec<Piece>,
}

impl Piece {
    /// The top of a walk.
    pub(crate) fn root(link: impl Into<Ref>) -> Self {
        let (link, name) = (link.into(), FileName::new());
        Self { link, name, start: 0, size: 0, weight: None, holder: 0, depth: 0, shard: None }
    }

    pub(super) fn end(&self) -> u64 {
        self.start.saturating_add(self.size)
    }
}

impl Object {
    pub(super) fn new(top: Option<Piece>) -> Self {
        let top = top.map(|top| Piece { start: 0, size: 0, depth: 0, ..top });
        Self { unread: Vec::from_iter(top), ..Self::default() }
    }

    /// Takes a file that is one raw block, which is its own only chunk and needs no reading.
    pub(super) fn add_raw(&mut self, top: Piece) {
        (self.shape, self.size) = (Shape::File, top.weight.unwrap_or(1 << 20).max(1));
        self.links = vec![Piece { size: self.size, ..top }];
    }

    /// Takes the block that `piece` links to.
    pub(super) fn add(&mut self, graph: &Graph, piece: Piece, block: Result<Bytes, Error>) {
        let link = piece.link.clone();
        let opened = block.and_then(|block| {
            let unixfs = self.open(piece, Node::decode(link.link().codec(), block.clone()));
            if self.shape == Shape::Absent {
                self.open_data(graph, link.link(), &block)?;
            }
            unixfs.map_err(|cause| link.malformed(cause))
        });
        if let Err(error) = opened {
            self.fault.get_or_insert(Box::new(error));
        }
    }

    fn open(&mut self, mut piece: Piece, node: Result<Node, Malformed>) -> Result<(), Malformed> {
        let (shard, start, depth) = (piece.shard.take(), piece.start, piece.depth);
        self.blocks.push(piece);
        let node = node?;
        if depth == 0 {
            self.meta = node.meta;
        }
        match (shard, node.body) {
            (Some(shard), body) => self.open_page(shard.open(Node { body, ..node })?, depth),
            (None, Body::File(content)) => self.open_file(content, start, depth),
            (None, _) if depth > 0 => return Err(Malformed("it is part of a file, but no file")),
            (None, Body::Directory(listing)) => self.open_page(listing.open()?, depth),
            (None, Body::Symlink(_)) => self.shape = Shape::Symlink,
        }
        Ok(())
    }

    fn open_page(&mut self, page: Page, depth: u32) {
        self.shape = Shape::Directory;
        let holder = self.blocks.len() - 1;
        self.links.extend(page.entries.into_iter().map(|entry| Piece {
            name: entry.name,
            weight: entry.weight,
            holder,
            ..Piece::root(entry.node)
        }));
        self.unread.extend(page.shards.into_iter().map(|shard| {
            let (start, top) = (shard.place.way(), Piece::root(shard.node.clone()));
            Piece { start, size: 1, holder, depth: depth + 1, shard: Some(shard.into()), ..top }
        }));
    }

    fn open_file(&mut self, content: Content, start: u64, depth: u32) {
        // A leaf in dag-pb weighs a few bytes more than its content. Any link weighs more.
        const LINK: u64 = 36;
        if depth == 0 {
            (self.shape, self.size) = (Shape::File, content.size);
        }
        let holder = self.blocks.len() - 1;
        if content.parts.is_empty() {
            let whole = self.blocks[holder].clone();
            return self.links.push(Piece { size: content.size.max(1), depth: 0, ..whole });
        }
        for part in content.parts {
            let inner = !part.node.is_raw()
                && part.weight.is_none_or(|weight| weight >= part.size.saturating_add(LINK));
            let (start, size) = (start.saturating_add(part.offset), part.size);
            let piece = Piece { start, size, holder, ..Piece::root(part.node) };
            match inner {
                true => self.unread.push(Piece { depth: depth + 1, ..piece }),
                false => self.links.push(piece),
            }
        }
    }

    fn open_data(&mut self, graph: &Graph, top: Link<'_>, block: &[u8]) -> Result<(), Error> {
        self.shape = Shape::Data;
        let mut add = |name: &[u8], link: Link<'_>| {
            let piece = Piece { name: name.into(), start: self.size, size: 1, ..Piece::root(link) };
            self.links.push(piece);
            self.size += 1;
        };
        if let Some(revision) = RevisionLinks::parse(top.codec(), block) {
            add(b"root", revision.root);
            self.shape = Shape::Revision;
        } else if top.codec() == Codec::DAG_CBOR.code() {
            let (mut rest, mut key) = (block, &[][..]);
            while !rest.is_empty() {
                match cbor::token(&mut rest)? {
                    Token::Text(text) => key = text,
                    Token::Link(link) => add(core::mem::take(&mut key), Link::parse(link)?),
                    _ => key = &[],
                }
            }
        } else {
            graph.links(top, block, |link| add(&[], link))?;
        }
        Ok(())
    }

    pub(super) fn sort(&mut self) {
        match self.shape {
            Shape::Directory => {
                self.links.sort_by(|a, b| a.name.cmp(&b.name));
                if let Some(pair) = self.links.windows(2).find(|two| two[0].name == two[1].name) {
                    let fault = Corrupt::RepeatedName(shown(&pair[0].name));
                    self.fault.get_or_insert(Box::new(fault.into()));
                }
            }
            _ => self.links.sort_by_key(|link| link.start),
        }
    }
}
