//! Revisions: the nodes that give a name its history.

use alloc::{string::String, vec::Vec};

use cid::Cid;

use super::cbor::{self, Token};
use super::{Block, Codec, HashFn, Link};

/// One version of a tree, linked to the versions that it was made from.
///
/// A name moves without force only to a revision that descends from its current target.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Revision {
    /// The tree.
    pub root: Cid,
    /// The revision before, unless this is the first.
    pub prev: Option<Cid>,
    /// The other parents, if this is a merge.
    pub merged: Vec<Cid>,
    /// A description.
    pub msg: Option<String>,
    /// When it was made, in Unix seconds.
    pub time: Option<u64>,
}

impl Revision {
    /// A revision with no message or time.
    pub fn new(root: Cid, prev: Option<Cid>) -> Self {
        Self { root, prev, merged: Vec::new(), msg: None, time: None }
    }

    /// Its `prev`, and then what it merged.
    pub fn parents(&self) -> impl Iterator<Item = Cid> {
        self.prev.iter().chain(&self.merged).copied()
    }

    /// Encodes the revision as dag-cbor, and hashes it.
    pub fn to_block(&self, hash: HashFn) -> Block {
        let merges = !self.merged.is_empty();
        let optional = [self.msg.is_some(), self.prev.is_some(), self.time.is_some(), merges];
        let data = cbor::encode(|e| {
            e.map(2 + optional.into_iter().map(u64::from).sum::<u64>())?.str("t")?.str("r")?;
            if let Some(msg) = &self.msg {
                e.str("msg")?.str(msg)?;
            }
            if let Some(prev) = &self.prev {
                cbor::write_link(e.str("prev")?, prev)?;
            }
            cbor::write_link(e.str("root")?, &self.root)?;
            if let Some(time) = self.time {
                e.str("time")?.u64(time)?;
            }
            if merges {
                cbor::write_list(e.str("merged")?, &self.merged, |e, cid| {
                    cbor::write_link(e, cid)
                })?;
            }
            Ok(())
        });
        Block::new(hash, Codec::DAG_CBOR, data)
    }

    /// Reads the node `cid`, if it is a revision whose `root` fits a [`Cid`].
    ///
    /// An inline link is no parent, so it is left out.
    pub fn decode(cid: &Cid, data: &[u8]) -> Option<Self> {
        let links = RevisionLinks::parse(cid.codec(), data)?;
        let field = |key| cbor::token(&mut cbor::field(data, key).ok()??).ok();
        Some(Self {
            root: links.root.to_cid()?,
            prev: links.prev.and_then(|prev| prev.to_cid()),
            merged: links.merged().filter_map(|link| link.to_cid()).collect(),
            msg: match field("msg") {
                Some(Token::Text(text)) => Some(String::from_utf8_lossy(text).into_owned()),
                _ => None,
            },
            time: match field("time") {
                Some(Token::Uint(time)) => Some(time),
                _ => None,
            },
        })
    }
}

/// The part of a revision that the protocol reads.
pub(crate) struct RevisionLinks<'a> {
    pub(crate) root: Link<'a>,
    /// Never inline.
    pub(crate) prev: Option<Link<'a>>,
    /// The block from the value of the first `merged` onwards.
    merged: Option<&'a [u8]>,
}

impl<'a> RevisionLinks<'a> {
    pub(crate) fn parse(codec: u64, mut data: &'a [u8]) -> Option<Self> {
        if codec != Codec::DAG_CBOR.code() {
            return None;
        }
        let Token::Map(len) = cbor::token(&mut data).ok()? else { return None };
        let (mut kind, mut root, mut prev, mut merged) = (None, None, None, None);
        for _ in 0..len {
            let key = cbor::item(&mut data).ok()?;
            merged = merged.or((key == Token::Text(b"merged")).then_some(data));
            let value = cbor::item(&mut data).ok()?;
            let field = match key {
                Token::Text(b"t") => &mut kind,
                Token::Text(b"root") => &mut root,
                Token::Text(b"prev") => &mut prev,
                _ => continue,
            };
            if field.replace(value).is_some() {
                return None;
            }
        }
        let (Token::Text(b"r"), Token::Link(root), []) = (kind?, root?, data) else { return None };
        let prev = match prev {
            None | Some(Token::Null) => None,
            Some(Token::Link(prev)) => Some(Link::parse(prev).ok()?),
            Some(_) => return None,
        };
        let prev = prev.filter(|prev| prev.inline().is_none());
        Some(Self { root: Link::parse(root).ok()?, prev, merged })
    }

    /// The links in the list `merged` that are not inline. Whatever else it holds, the block is a
    /// revision, as it is to a peer that knows no merges.
    pub(crate) fn merged(&self) -> impl Iterator<Item = Link<'a>> + use<'a> {
        let mut rest = self.merged.unwrap_or_default();
        let len = if let Ok(Token::Array(len)) = cbor::token(&mut rest) { len } else { 0 };
        (0..len).map_while(move |_| cbor::item(&mut rest).ok()).filter_map(|item| match item {
            Token::Link(link) => Link::parse(link).ok().filter(|link| link.inline().is_none()),
            _ => None,
        })
    }
}
