//! The set of a name's missing refs, as a trie of blocks, so that a change costs a few of them.
//!
//! A page is a dag-cbor list: of binary CIDs, sorted, or of 16 links or nulls. Each level takes the
//! next four bits of the hash of a CID. One set has one trie, so its root tells sets apart.

use alloc::{boxed::Box, sync::Arc, vec, vec::Vec};

use cid::Cid;
use hashbrown::HashMap;
use minicbor::data::Type;

use super::{Dag, Node};
use crate::error::Error;
use crate::format::{Block, Codec, HashFn, Link, Multihash, cbor};
use crate::store::request::Put;

const FANOUT: usize = 16;
const MAX_REFS: usize = 64;

/// The pages that have been read. One that is lost holds nothing, so its holes count as damage.
#[derive(Default)]
pub(super) struct Pages(HashMap<Cid, Arc<Page>>);

enum Page {
    Refs(Vec<Vec<u8>>),
    Branches(Box<[Option<Cid>; FANOUT]>),
}

/// A binary CID, with its hash.
type Entry = (Vec<u8>, Multihash);

impl Dag {
    /// Those of `nodes` that are in any of the `sets`.
    pub(crate) async fn recorded(
        &mut self,
        sets: &[Cid],
        nodes: &[Node],
    ) -> Result<Vec<Node>, Error> {
        if sets.is_empty() {
            return Ok(Vec::new());
        }
        let (entries, mut found) = (self.entries(nodes), vec![false; nodes.len()]);
        let mut level = Vec::from_iter(sets.iter().map(|&set| (set, (0..nodes.len()).collect())));
        for depth in 0.. {
            level.retain(|(_, places): &(Cid, Vec<usize>)| !places.is_empty());
            if level.is_empty() {
                break;
            }
            self.load_pages(level.iter().map(|&(cid, _)| cid).collect()).await?;
            for (cid, places) in core::mem::take(&mut level) {
                match &*self.pages.0[&cid] {
                    Page::Refs(refs) => (places.into_iter())
                        .for_each(|at| found[at] |= refs.binary_search(&entries[at].0).is_ok()),
                    Page::Branches(branches) => {
                        let parts = split(places, |&at| branch(&entries[at], depth));
                        level.extend(branches.iter().zip(parts).flat_map(|(b, p)| b.zip(Some(p))));
                    }
                }
            }
        }
        Ok(nodes.iter().zip(found).filter_map(|(&node, found)| found.then_some(node)).collect())
    }

    /// All that `set` holds.
    pub(crate) async fn all_recorded(&mut self, set: Option<Cid>) -> Result<Vec<Cid>, Error> {
        let (mut level, mut all) = (Vec::from_iter(set), Vec::new());
        while !level.is_empty() {
            self.load_pages(level.clone()).await?;
            for cid in core::mem::take(&mut level) {
                match &*self.pages.0[&cid] {
                    Page::Refs(refs) => {
                        all.extend(refs.iter().filter_map(|cid| Link::parse(cid).ok()?.to_cid()))
                    }
                    Page::Branches(branches) => level.extend(branches.iter().flatten()),
                }
            }
        }
        Ok(all)
    }

    /// Stores the union of `set` and `nodes`. Returns its root, and how many of them were new.
    pub(super) async fn record(
        &mut self,
        set: Option<Cid>,
        nodes: &[Node],
    ) -> Result<(Option<Cid>, u64), Error> {
        let held = self.recorded(set.as_slice(), nodes).await?.len();
        if held == nodes.len() {
            return Ok((set, 0));
        }
        let mut blocks = Vec::new();
        let root = self.pages.insert(self.graph.hash(), set, self.entries(nodes), 0, &mut blocks);
        self.port.ask(Put { blocks }).await?;
        Ok((root, (nodes.len() - held) as u64))
    }

    fn entries(&self, nodes: &[Node]) -> Vec<Entry> {
        let entry = |&node| entry(self.graph.hash(), self.graph.link(node).to_bytes());
        nodes.iter().map(entry).collect()
    }

    async fn load_pages(&mut self, mut cids: Vec<Cid>) -> Result<(), Error> {
        cids.retain(|cid| !self.pages.0.contains_key(cid));
        let nodes = self.graph.nodes(&cids)?;
        self.read(&nodes, |dag, node, block| {
            let page = block.and_then(|block| Page::decode(&block));
            dag.pages.0.insert(dag.graph.cid(node), page.unwrap_or(Page::Refs(Vec::new())).into());
        })
        .await
    }
}

impl Pages {
    /// The pages on the way to each of `entries` must have been read.
    fn insert(
        &mut self,
        hash: HashFn,
        root: Option<Cid>,
        mut entries: Vec<Entry>,
        depth: usize,
        blocks: &mut Vec<Block>,
    ) -> Option<Cid> {
        if entries.is_empty() {
            return root;
        }
        let mut branches = None;
        match root.map(|root| &*self.0[&root]) {
            Some(Page::Branches(old)) => branches = Some(**old),
            Some(Page::Refs(old)) => entries.extend(old.iter().map(|cid| entry(hash, cid.clone()))),
            None => {}
        }
        entries.sort_unstable();
        entries.dedup();
        let page = if branches.is_none() && entries.len() <= MAX_REFS {
            Page::Refs(entries.into_iter().map(|(cid, _)| cid).collect())
        } else {
            let mut branches = branches.unwrap_or_default();
            for (cid, part) in branches.iter_mut().zip(split(entries, |it| branch(it, depth))) {
                *cid = self.insert(hash, *cid, part, depth + 1, blocks);
            }
            Page::Branches(branches.into())
        };
        let block = Block::new(hash, Codec::DAG_CBOR, page.encode());
        let cid = *block.cid();
        blocks.push(block);
        self.0.insert(cid, page.into());
        Some(cid)
    }
}

impl Page {
    fn encode(&self) -> Vec<u8> {
        cbor::encode(|e| match self {
            Self::Refs(refs) => cbor::write_list(e, refs, |e, cid| e.bytes(cid)?.ok()),
            Self::Branches(branches) => {
                cbor::write_list(e, &branches[..], |e, branch| match branch {
                    Some(cid) => cbor::write_link(e, cid),
                    None => e.null()?.ok(),
                })
            }
        })
    }

    fn decode(block: &[u8]) -> Option<Self> {
        let mut d = minicbor::Decoder::new(block);
        let len = d.array().ok()??;
        if d.datatype().ok()? == Type::Bytes {
            let refs = (0..len).map(|_| d.bytes().ok().map(Vec::from));
            return refs.collect::<Option<_>>().map(Self::Refs);
        }
        let (mut rest, mut branches) = (&block[d.position()..], [None; FANOUT]);
        for branch in &mut branches {
            if let cbor::Token::Link(link) = cbor::token(&mut rest).ok()? {
                *branch = Link::parse(link).ok()?.to_cid();
            }
        }
        Some(Self::Branches(branches.into()))
    }
}

fn entry(hash: HashFn, cid: Vec<u8>) -> Entry {
    let key = hash.hash(&cid);
    (cid, key)
}

fn branch((_, key): &Entry, depth: usize) -> usize {
    usize::from(key.digest().get(depth / 2).map_or(0, |byte| byte >> (4 - depth % 2 * 4) & 15))
}

fn split<T>(items: Vec<T>, branch: impl Fn(&T) -> usize) -> [Vec<T>; FANOUT] {
    let mut parts: [Vec<T>; FANOUT] = Default::default();
    items.into_iter().for_each(|item| parts[branch(&item)].push(item));
    parts
}
