//! Decides which blocks to read before the preorder walk needs them. It asks the store nothing.

use alloc::{boxed::Box, vec::Vec};
use core::cell::Cell;

use bytes::Bytes;
use hashbrown::hash_map::{Entry, HashMap};

use super::guess::Guess;
use crate::dag::Node;
use crate::error::Error;

/// A block that has arrived, with its children.
pub(super) struct Fetched {
    pub(super) data: Bytes,
    pub(super) children: Vec<Node>,
}

/// One request to make.
pub(super) struct Read {
    pub(super) nodes: Vec<Node>,
    pub(super) budget: usize,
    /// What the answer may weigh.
    charge: usize,
}

/// What has been asked for and what has come, failures too. The walk takes it out in its own order.
pub(super) struct Planner {
    window: usize,
    slots: HashMap<Node, Slot>,
    reads: usize,
    /// The weight of the ready slots, and the charges of the reads in flight.
    bytes: usize,
    guess: Guess,
    /// Steps that scans may still take. Blocks earn them, which keeps scanning linear overall.
    credit: usize,
    scans: u32,
    /// Whether the last scan found nothing, and nothing has come or gone since.
    exhausted: bool,
    /// The weight taken since a scan last found nothing.
    taken: usize,
    /// Whether the store has left a read unanswered while the walk went on.
    slow: bool,
}

enum Slot {
    Asked,
    Ready { fetched: Fetched, scanned: Cell<u32> },
    Failed(Box<Error>),
}

impl Planner {
    /// A store that answers at once is asked for no more than stays in the cache.
    const PROMPT_BUDGET: usize = 512 << 10;
    /// Each read may pass its budget by one block, of any size.
    const MAX_READS: usize = 8;
    const MAX_NODES: usize = 4096;
    const MAX_CREDIT: usize = 1 << 18;
    /// What a slot weighs beyond its block.
    const OVERHEAD: usize = 128;

    pub(super) fn new(window: usize) -> Self {
        Self {
            window,
            slots: HashMap::new(),
            reads: 0,
            bytes: 0,
            guess: Guess::new(),
            credit: Self::MAX_CREDIT,
            scans: 0,
            exhausted: false,
            taken: 0,
            slow: false,
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether `node` has come, or is on its way.
    pub(super) fn knows(&self, node: Node) -> bool {
        self.slots.contains_key(&node)
    }

    /// Takes `node` out, if it has arrived.
    #[inline]
    pub(super) fn take(&mut self, node: Node) -> Option<Result<Fetched, Error>> {
        let Entry::Occupied(entry) = self.slots.entry(node) else {
            return None;
        };
        if matches!(entry.get(), Slot::Asked) {
            return None;
        }
        self.exhausted = false;
        match entry.remove() {
            Slot::Ready { fetched, .. } => {
                self.bytes -= fetched.weight();
                self.taken = self.taken.saturating_add(fetched.weight());
                Some(Ok(fetched))
            }
            Slot::Failed(error) => Some(Err(*error)),
            Slot::Asked => None,
        }
    }

    /// Drops `node`, which the walk turned out not to need, or the store did not get to.
    #[inline]
    pub(super) fn forget(&mut self, node: Node) {
        if let Some(Slot::Ready { fetched, .. }) = self.slots.remove(&node) {
            self.bytes -= fetched.weight();
        }
    }

    /// The store has answered `read` for its first `count` nodes, which are to be filed next.
    pub(super) fn answered(&mut self, read: &Read, count: usize) {
        self.reads -= 1;
        self.bytes -= read.charge;
        self.exhausted = false;
        self.credit = (self.credit + 64 * count).min(Self::MAX_CREDIT);
        self.guess.next_reply();
        read.nodes[count..].iter().for_each(|&node| self.forget(node));
    }

    /// Keeps the answer for `node`, if it is still awaited.
    #[inline]
    pub(super) fn file(&mut self, node: Node, answer: Result<Fetched, Error>) {
        let Some(slot @ Slot::Asked) = self.slots.get_mut(&node) else { return };
        *slot = match answer {
            Ok(fetched) => {
                self.bytes += fetched.weight();
                self.guess.learn(node, fetched.weight(), &fetched.children);
                Slot::Ready { fetched, scanned: Cell::new(0) }
            }
            Err(error) => Slot::Failed(error.into()),
        };
    }

    /// Keeps a block that came unasked, unless it is known already.
    pub(super) fn offer(&mut self, node: Node, fetched: Fetched) -> bool {
        let Entry::Vacant(slot) = self.slots.entry(node) else { return false };
        self.bytes += fetched.weight();
        slot.insert(Slot::Ready { fetched, scanned: Cell::new(0) });
        true
    }

    /// Whether to ask for more before the walk runs dry, so that a slow store works while the
    /// host writes.
    pub(super) fn runs_low(&self) -> bool {
        self.slow && self.taken >= self.window / 16 && self.has_room()
    }

    /// Whether the window admits a read that the walk is not yet waiting for.
    pub(super) fn has_room(&self) -> bool {
        let charge = self.max_budget().max(self.guess.largest());
        self.bytes.saturating_add(charge) <= self.window
            && self.reads < Self::MAX_READS.min(self.guess.confidence())
    }

    fn max_budget(&self) -> usize {
        let share = self.window / Self::MAX_READS;
        if self.slow { share } else { share.min(Self::PROMPT_BUDGET) }
    }

    /// The next read, if one is due. `upcoming` starts with the walk's next node, and says of each
    /// whether its block is needed, as `needs` does for their descendants.
    ///
    /// If that next node is needed and not yet asked for, the read starts with it, whatever the
    /// window and the credit say: the walk cannot go on without it.
    pub(super) fn next_read(
        &mut self,
        upcoming: impl Iterator<Item = (Node, bool)>,
        needs: impl Fn(Node) -> bool,
        speculate: bool,
    ) -> Option<Read> {
        let mut upcoming = upcoming.peekable();
        let blocked = upcoming.peek().is_some_and(|&(next, needed)| needed && !self.knows(next));
        if self.exhausted && !blocked {
            return None;
        }
        self.slow |= self.reads > 0;
        let max_budget = self.max_budget();
        // The rest of the window is for the gaps that answers leave when they stop short.
        let reach = if speculate && self.has_room() { self.window / 8 * 5 } else { 0 };
        let (mut nodes, expected) = self.scan(upcoming, needs, max_budget / 8 * 5, reach);
        nodes.retain(|&node| self.slots.insert(node, Slot::Asked).is_none());
        self.exhausted = nodes.is_empty();
        if self.exhausted {
            self.taken = 0;
            return None;
        }
        let budget = (2 * expected).max(max_budget / 8).min(max_budget).max(1);
        let charge = budget.max(self.guess.largest());
        self.reads += 1;
        self.bytes += charge;
        Some(Read { nodes, budget, charge })
    }

    /// Runs ahead of the walk through what has arrived, and lists about `batch` bytes of what has
    /// not been asked for. It lists leaves within `reach` bytes, and inner nodes within twice that,
    /// since their children take another round trip. With no reach it stops at the first inner node.
    /// Its first step takes no credit.
    fn scan(
        &mut self,
        mut upcoming: impl Iterator<Item = (Node, bool)>,
        needs: impl Fn(Node) -> bool,
        batch: usize,
        reach: usize,
    ) -> (Vec<Node>, usize) {
        let (leaf, inner, brood) = (self.guess.leaf(), self.guess.inner(), self.guess.brood());
        self.scans = self.scans.wrapping_add(1);
        let (mut nodes, mut expected, mut distance, mut steps) = (Vec::new(), 0, 0, 0);
        let mut inside: Vec<core::slice::Iter<'_, Node>> = Vec::new();
        while steps <= self.credit && nodes.len() < Self::MAX_NODES {
            let next = match inside.last_mut() {
                Some(children) => children.next().map(|&child| (child, needs(child))),
                None => upcoming.next(),
            };
            let Some((node, needed)) = next else {
                if inside.pop().is_some() { continue } else { break }
            };
            steps += 1;
            if !needed {
                continue;
            }
            let size = if node.leaf { leaf } else { inner };
            if node.leaf && reach > 0 && distance > reach {
                distance += size;
                if distance > 2 * reach { break } else { continue }
            }
            match self.slots.get(&node) {
                Some(_) if reach == 0 => break,
                Some(Slot::Ready { fetched, scanned }) => {
                    if scanned.replace(self.scans) != self.scans {
                        distance += fetched.weight();
                        inside.push(fetched.children.iter());
                    }
                    continue;
                }
                Some(_) => {}
                None => {
                    nodes.push(node);
                    expected += size;
                }
            }
            // The children of an inner node come before all that follows it.
            distance += size + if node.leaf { 0 } else { brood };
            if expected >= batch || (distance > 2 * reach && (reach > 0 || !node.leaf)) {
                break;
            }
        }
        self.credit = self.credit.saturating_sub(steps);
        (nodes, expected)
    }
}

impl Fetched {
    #[inline]
    fn weight(&self) -> usize {
        self.data.len() + size_of_val(&self.children[..]) + Planner::OVERHEAD
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec;

    use super::*;
    use crate::dag::Graph;
    use crate::format::{Formats, HashFn};

    const WINDOW: usize = 1 << 20;

    fn leaves(count: u32) -> Vec<Node> {
        let (hash, mut graph) =
            (HashFn::SHA2_256, Graph::new(HashFn::SHA2_256, Formats::default()));
        (0..count).map(|i| graph.raw(&hash.hash(&i.to_le_bytes())).unwrap()).collect()
    }

    fn plan(planner: &mut Planner, nodes: &[Node]) -> Option<Read> {
        planner.next_read(nodes.iter().map(|&node| (node, true)), |_| true, true)
    }

    fn answer(planner: &mut Planner, read: &Read, count: usize, size: usize) {
        planner.answered(read, count);
        for &node in &read.nodes[..count] {
            planner.file(node, Ok(Fetched { data: vec![0; size].into(), children: vec![] }));
        }
    }

    #[test]
    fn the_next_block_is_read_after_a_scan_that_found_nothing() {
        let (nodes, mut planner) = (leaves(1), Planner::new(WINDOW));
        assert!(plan(&mut planner, &[]).is_none());
        assert_eq!(plan(&mut planner, &nodes).unwrap().nodes, nodes);
    }

    #[test]
    fn the_next_block_is_read_without_credit() {
        let (nodes, mut planner) = (leaves(1), Planner::new(WINDOW));
        let unneeded = core::iter::repeat_n((nodes[0], false), 2 * Planner::MAX_CREDIT);
        assert!(planner.next_read(unneeded, |_| true, true).is_none());
        assert_eq!(planner.credit, 0);
        assert_eq!(plan(&mut planner, &nodes).unwrap().nodes, nodes);
    }

    #[test]
    fn a_full_window_admits_only_what_the_walk_waits_for() {
        let (nodes, mut planner) = (leaves(100), Planner::new(WINDOW));
        let read = plan(&mut planner, &nodes[1..]).unwrap();
        answer(&mut planner, &read, 1, WINDOW);
        assert!(plan(&mut planner, &nodes[1..]).is_none());
        assert_eq!(plan(&mut planner, &nodes).unwrap().nodes, [nodes[0]]);
    }

    #[test]
    fn what_an_answer_leaves_out_is_read_again() {
        let (nodes, mut planner) = (leaves(3), Planner::new(WINDOW));
        let read = plan(&mut planner, &nodes).unwrap();
        answer(&mut planner, &read, 1, 10);
        assert!(planner.take(nodes[0]).is_some());
        assert_eq!(plan(&mut planner, &nodes[1..]).unwrap().nodes, nodes[1..]);
    }

    #[test]
    fn no_order_of_answers_stalls_a_walk_or_reads_a_block_twice() {
        for seed in 0..200 {
            let (mut rng, nodes) = (fastrand::Rng::with_seed(seed), leaves(300));
            let (mut planner, mut reads, mut filed) = (Planner::new(WINDOW), Vec::new(), 0);
            for at in 0..nodes.len() {
                while planner.take(nodes[at]).is_none() {
                    reads.extend(plan(&mut planner, &nodes[at..]));
                    assert!(!reads.is_empty(), "seed {seed} waits for nothing");
                    if rng.bool() {
                        let read = reads.swap_remove(rng.usize(..reads.len()));
                        let count = rng.usize(1..=read.nodes.len());
                        answer(&mut planner, &read, count, rng.usize(..50_000));
                        filed += count;
                    }
                }
            }
            assert_eq!((filed, planner.bytes()), (nodes.len(), 0), "seed {seed}");
        }
    }
}
