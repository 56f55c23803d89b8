//! What the blocks so far suggest about those to come, whose sizes are unknown until they arrive.

use crate::dag::Node;

pub(super) struct Guess {
    leaf: Mean,
    inner: Mean,
    /// For each inner node, in sixteenths, its children of either kind.
    leaf_children: Mean,
    inner_children: Mean,
    /// The weight of the heaviest block, fading with each reply.
    largest: usize,
    /// The blocks seen that have no children. Most of a DAG's bytes are in those.
    ends: usize,
}

impl Guess {
    pub(super) fn new() -> Self {
        Self {
            leaf: Mean::new(16 << 10),
            inner: Mean::new(4 << 10),
            leaf_children: Mean::new(0),
            inner_children: Mean::new(0),
            largest: 0,
            ends: 0,
        }
    }

    pub(super) fn next_reply(&mut self) {
        self.largest -= self.largest / 8;
    }

    #[inline]
    pub(super) fn learn(&mut self, node: Node, weight: usize, children: &[Node]) {
        self.largest = self.largest.max(weight);
        self.ends = self.ends.saturating_add(children.is_empty().into());
        if node.leaf {
            return self.leaf.add(weight);
        }
        let children = &children[..children.len().min(1 << 12)];
        let leaves = children.iter().filter(|child| child.leaf).count();
        self.inner.add(weight);
        self.leaf_children.add(16 * leaves);
        self.inner_children.add(16 * (children.len() - leaves));
    }

    pub(super) fn leaf(&self) -> usize {
        self.leaf.get()
    }

    pub(super) fn inner(&self) -> usize {
        self.inner.get()
    }

    /// The weight of the children of an inner node.
    pub(super) fn brood(&self) -> usize {
        let leaves = self.leaf_children.get().saturating_mul(self.leaf());
        leaves.saturating_add(self.inner_children.get().saturating_mul(self.inner())) / 16
    }

    pub(super) fn largest(&self) -> usize {
        self.largest
    }

    /// How many requests to stake on these guesses at once: one, until a real size is known.
    pub(super) fn confidence(&self) -> usize {
        self.ends.saturating_mul(4).max(1)
    }
}

/// A mean over enough samples that a rare large block neither goes unseen nor takes over.
struct Mean {
    total: usize,
    count: usize,
}

impl Mean {
    fn new(prior: usize) -> Self {
        Self { total: prior, count: 1 }
    }

    #[inline]
    fn add(&mut self, sample: usize) {
        if self.count >= 1024 || (self.total >= 4 << 20 && self.count.is_multiple_of(2)) {
            (self.total, self.count) = (self.total / 2, self.count / 2);
        }
        (self.total, self.count) = (self.total.saturating_add(sample), self.count + 1);
    }

    fn get(&self) -> usize {
        self.total / self.count
    }
}
