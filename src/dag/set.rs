//! The two kinds of set in every walk: blocks, by multihash, and nodes, by full CID.

use alloc::vec::Vec;
use core::{hash::Hash, mem};

use hashbrown::HashSet;

use super::Node;

/// A set of blocks. Twins are one member.
#[derive(Clone, Default)]
pub(crate) struct BlockSet(Vec<u64>);

impl BlockSet {
    #[inline]
    pub(crate) fn contains(&self, node: Node) -> bool {
        let (word, bit) = place(node);
        self.0.get(word).is_some_and(|word| word & bit != 0)
    }

    /// Returns whether the block is new to the set.
    #[inline]
    pub(crate) fn insert(&mut self, node: Node) -> bool {
        let (word, bit) = place(node);
        if word >= self.0.len() {
            self.0.resize(word + 1, 0);
        }
        let before = self.0[word];
        self.0[word] |= bit;
        before & bit == 0
    }
}

#[inline]
fn place(node: Node) -> (usize, u64) {
    (node.block as usize / 64, 1 << (node.block % 64))
}

/// A set of nodes. Twins are distinct members.
#[derive(Clone, Default)]
pub(crate) struct NodeSet(Vec<BlockSet>);

impl NodeSet {
    #[inline]
    pub(crate) fn contains(&self, node: Node) -> bool {
        self.0.get(node.row()).is_some_and(|blocks| blocks.contains(node))
    }

    /// Whether the set holds `node` or a twin of it.
    #[inline]
    pub(crate) fn contains_block(&self, node: Node) -> bool {
        self.0.iter().any(|blocks| blocks.contains(node))
    }

    /// Returns whether the node is new to the set.
    #[inline]
    pub(crate) fn insert(&mut self, node: Node) -> bool {
        let kind = node.row();
        if kind >= self.0.len() {
            self.0.resize_with(kind + 1, BlockSet::default);
        }
        self.0[kind].insert(node)
    }
}

impl NodeSet {
    pub(crate) fn add_all(&mut self, other: &Self) {
        self.0.resize_with(self.0.len().max(other.0.len()), BlockSet::default);
        for (BlockSet(ours), BlockSet(theirs)) in self.0.iter_mut().zip(&other.0) {
            ours.resize(ours.len().max(theirs.len()), 0);
            ours.iter_mut().zip(theirs).for_each(|(ours, theirs)| *ours |= theirs);
        }
    }

    /// The members, none of which may be foreign, as nodes whose children are of no interest.
    pub(crate) fn members(&self) -> Vec<Node> {
        let mut members = Vec::new();
        for (BlockSet(words), kind) in self.0.iter().zip(0..) {
            for (word, first) in words.iter().zip((0..).step_by(64)).filter(|it| *it.0 != 0) {
                let blocks = (0..64).filter(|bit| word >> bit & 1 == 1).map(|bit| first + bit);
                members.extend(blocks.map(|block| Node { block, kind, leaf: true }));
            }
        }
        members
    }
}

impl FromIterator<Node> for NodeSet {
    fn from_iter<I: IntoIterator<Item = Node>>(nodes: I) -> Self {
        let mut set = Self::default();
        nodes.into_iter().for_each(|node| _ = set.insert(node));
        set
    }
}

/// The blocks that a session has sent, numbered in that order.
#[derive(Default)]
pub(crate) struct Sections {
    /// By block, one more than its number.
    numbers: Vec<u32>,
    count: u32,
}

impl Sections {
    #[inline]
    pub(crate) fn push(&mut self, node: Node) {
        let block = node.block as usize;
        if block >= self.numbers.len() {
            self.numbers.resize(block + 1, 0);
        }
        self.count += 1;
        self.numbers[block] = self.count;
    }

    #[inline]
    pub(crate) fn number(&self, node: Node) -> Option<u32> {
        self.numbers.get(node.block as usize)?.checked_sub(1)
    }

    /// The first `count` blocks, unless there are fewer.
    pub(crate) fn first(&self, count: u64) -> Option<BlockSet> {
        let mut set = BlockSet::default();
        for (&number, block) in self.numbers.iter().zip(0..) {
            if (1..=count).contains(&number.into()) {
                set.insert(Node { block, kind: 0, leaf: true });
            }
        }
        (count <= self.count.into()).then_some(set)
    }
}

/// The nodes that new content links to, and how often: the counts steer a
/// [`Search`](super::Search).
#[derive(Default)]
pub(crate) struct Boundary {
    fresh: Vec<Node>,
    listed: NodeSet,
    links: Vec<u16>,
}

impl Boundary {
    #[inline]
    pub(crate) fn link(&mut self, node: Node) {
        let block = node.block as usize;
        if block >= self.links.len() {
            self.links.resize(block + 1, 0);
        }
        self.links[block] = self.links[block].saturating_add(1);
        if self.listed.insert(node) {
            self.fresh.push(node);
        }
    }

    pub(super) fn lists(&self, node: Node) -> bool {
        self.listed.contains(node)
    }

    /// Lists `node` once more, to be looked at again.
    pub(crate) fn relist(&mut self, node: Node) {
        self.listed.insert(node);
        self.fresh.push(node);
    }

    /// The nodes that were listed since the last call, in order.
    pub(crate) fn take(&mut self) -> Vec<Node> {
        mem::take(&mut self.fresh)
    }

    /// How many links lead to the block of `node`.
    pub(super) fn links(&self, node: Node) -> u16 {
        self.links.get(node.block as usize).copied().unwrap_or(0)
    }
}

/// Keeps the first occurrence of each item.
pub(crate) fn without_repeats<T: Eq + Hash>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    let mut seen = HashSet::with_capacity(items.len());
    let mut firsts = Vec::from_iter(items.iter().map(|item| seen.insert(item))).into_iter();
    drop(seen);
    items.retain(|_| firsts.next() == Some(true));
    items
}
