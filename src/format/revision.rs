//! Revisions: the nodes that give a name its history.

use alloc::string::String;

use cid::Cid;

use super::cbor::{self, Token};
use super::{Block, Codec, HashFn, Link};

/// One version of a tree, linked to the version before it.
///
/// A name moves without force only to a revision whose `prev` chain holds its current target.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Revision {
    /// The tree.
    pub root: Cid,
    /// The revision before, unless this is the first.
    pub prev: Option<Cid>,
    /// A description.
    pub msg: Option<String>,
    /// When it was made, in Unix seconds.
    pub time: Option<u64>,
}

impl Revision {
    /// A revision with no message or time.
    pub fn new(root: Cid, prev: Option<Cid>) -> Self {
        Self { root, prev, msg: None, time: None }
    }

    /// Encodes the revision as dag-cbor, and hashes it.
    pub fn to_block(&self, hash: HashFn) -> Block {
        let optional = [self.msg.is_some(), self.prev.is_some(), self.time.is_some()];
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
            Ok(())
        });
        Block::new(hash, Codec::DAG_CBOR, data)
    }

    /// Reads the node `cid`, if it is a revision whose `root` fits a [`Cid`].
    ///
    /// An inline `prev` ends the chain, so it reads as `None`.
    pub fn decode(cid: &Cid, data: &[u8]) -> Option<Self> {
        let links = RevisionLinks::parse(cid.codec(), data)?;
        let field = |key| cbor::token(&mut cbor::field(data, key).ok()??).ok();
        Some(Self {
            root: links.root.to_cid()?,
            prev: links.prev.and_then(|prev| prev.to_cid()),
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
}

impl<'a> RevisionLinks<'a> {
    pub(crate) fn parse(codec: u64, mut data: &'a [u8]) -> Option<Self> {
        if codec != Codec::DAG_CBOR.code() {
            return None;
        }
        let Token::Map(len) = cbor::token(&mut data).ok()? else { return None };
        let (mut kind, mut root, mut prev) = (None, None, None);
        for _ in 0..len {
            let (key, value) = (cbor::item(&mut data).ok()?, cbor::item(&mut data).ok()?);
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
        Some(Self { root: Link::parse(root).ok()?, prev: prev.filter(|p| p.inline().is_none()) })
    }
}
