//! DAGs to test with.

use dagsync::{Cid, Codec, MemoryStore, Multihash, Name, Revision};
use fastrand::Rng;

/// A dag-cbor link.
pub fn link(cid: &Cid) -> Vec<u8> {
    let bytes = cid.to_bytes();
    [&[0xd8, 42, 0x58, bytes.len() as u8 + 1, 0], &bytes[..]].concat()
}

/// A dag-cbor list of links.
pub fn list_bytes(children: &[Cid]) -> Vec<u8> {
    let mut bytes = vec![0x9a];
    bytes.extend((children.len() as u32).to_be_bytes());
    bytes.extend(children.iter().flat_map(link));
    bytes
}

pub fn list(store: &MemoryStore, children: &[Cid]) -> Cid {
    store.add(Codec::DAG_CBOR, list_bytes(children))
}

/// A dag-cbor map of links, under keys of less than 24 bytes.
pub fn map(store: &MemoryStore, entries: &[(&str, Cid)]) -> Cid {
    let mut bytes = vec![0xa0 + entries.len() as u8];
    for (key, cid) in entries {
        bytes.push(0x60 + key.len() as u8);
        bytes.extend(key.bytes().chain(link(cid)));
    }
    store.add(Codec::DAG_CBOR, bytes)
}

pub fn leaf(store: &MemoryStore, text: impl ToString) -> Cid {
    store.add(Codec::RAW, text.to_string())
}

pub fn random_leaf(store: &MemoryStore, rng: &mut Rng, len: usize) -> Cid {
    let mut bytes = vec![0; len];
    rng.fill(&mut bytes);
    store.add(Codec::RAW, bytes)
}

/// A revision that no name points at.
pub fn revision(store: &MemoryStore, root: Cid, prev: Option<Cid>) -> Cid {
    store
        .add(Codec::DAG_CBOR, Revision::new(root, prev).to_block(Default::default()).data().clone())
}

/// The same block, read as raw bytes.
pub fn raw_twin(cid: &Cid) -> Cid {
    Cid::new_v1(Codec::RAW.code(), *cid.hash())
}

pub fn inline(codec: Codec, content: &[u8]) -> Cid {
    Cid::new_v1(codec.code(), Multihash::wrap(0, content).unwrap())
}

/// Commits `count` revisions of one leaf each, and returns them, oldest first.
pub fn chain(store: &MemoryStore, name: &Name, label: &str, count: usize) -> Vec<Cid> {
    let commit = |i| {
        let tip = revision(store, leaf(store, format!("{label} {i}")), store.target(name));
        store.set(name, tip);
        tip
    };
    (0..count).map(commit).collect()
}

/// A full tree whose leaves can be replaced.
#[derive(Clone)]
pub struct Tree {
    fanout: usize,
    /// From the leaves up to the root.
    levels: Vec<Vec<Cid>>,
}

impl Tree {
    pub fn new(
        store: &MemoryStore,
        fanout: usize,
        depth: u32,
        mut leaf: impl FnMut(usize) -> Cid,
    ) -> Self {
        let mut levels = vec![(0..fanout.pow(depth)).map(&mut leaf).collect::<Vec<_>>()];
        for _ in 0..depth {
            levels.push(
                levels.last().unwrap().chunks(fanout).map(|group| list(store, group)).collect(),
            );
        }
        Self { fanout, levels }
    }

    pub fn root(&self) -> Cid {
        self.levels.last().unwrap()[0]
    }

    pub fn level(&self, height: usize) -> &[Cid] {
        &self.levels[height]
    }

    /// Replaces one leaf, and returns the new root.
    pub fn edit(&mut self, store: &MemoryStore, mut index: usize, mut new: Cid) -> Cid {
        for level in &mut self.levels {
            level[index] = new;
            if level.len() > 1 {
                index /= self.fanout;
                new = list(store, &level[index * self.fanout..][..self.fanout]);
            }
        }
        new
    }
}

/// Grows random DAGs out of each other, with shared subtrees, twins and inline nodes.
pub struct Tangle {
    pub rng: Rng,
    pub store: MemoryStore,
    /// Every node so far. Each has a complete closure.
    pub nodes: Vec<Cid>,
}

impl Tangle {
    pub fn new(seed: u64) -> Self {
        let store = MemoryStore::new();
        Self { rng: Rng::with_seed(seed), nodes: vec![leaf(&store, "first")], store }
    }

    pub fn pick(&mut self) -> Cid {
        self.nodes[self.rng.usize(..self.nodes.len())]
    }

    /// A node of at most `depth` new levels.
    pub fn grow(&mut self, depth: usize) -> Cid {
        let cid = match self.rng.u8(..if depth == 0 { 4 } else { 12 }) {
            0 => self.pick(),
            1 => raw_twin(&self.pick()),
            2 | 3 => leaf(&self.store, self.rng.u8(..40)),
            4 => {
                let wrapped = inline(Codec::DAG_CBOR, &link(&self.grow(depth - 1)));
                list(&self.store, &[wrapped, inline(Codec::RAW, b"inline")])
            }
            5 => {
                let child = self.grow(depth - 1).to_bytes();
                let node =
                    [&[0x12, child.len() as u8 + 2, 0x0a, child.len() as u8], &child[..]].concat();
                let v1 = self.store.add(Codec::DAG_PB, node);
                self.nodes.push(v1);
                Cid::new_v0(*v1.hash()).unwrap()
            }
            _ => {
                let children: Vec<_> =
                    (0..self.rng.usize(..5)).map(|_| self.grow(depth - 1)).collect();
                list(&self.store, &children)
            }
        };
        self.nodes.push(cid);
        cid
    }

    /// `root` with one node on a random path replaced: by new content, or by a move or revert.
    pub fn edit(&mut self, root: Cid) -> Cid {
        let mut children = super::naive::children(&self.store, &root);
        if root.codec() != Codec::DAG_CBOR.code() || children.is_empty() || self.rng.u8(..5) == 0 {
            let new = self.grow(2);
            return if self.rng.bool() { new } else { list(&self.store, &[root, new]) };
        }
        let place = self.rng.usize(..children.len());
        children[place] = self.edit(children[place]);
        let edited = list(&self.store, &children);
        self.nodes.push(edited);
        edited
    }
}
