//! Fetches blocks before the preorder walk needs them, in walk order and within a window.

use alloc::{boxed::Box, vec::Vec};
use core::cell::Cell;

use bytes::Bytes;
use hashbrown::hash_map::{Entry, HashMap};

use super::{Dag, Node};
use crate::error::Error;
use crate::store::request::{Get, Ticket};

/// A block that has arrived, with its children.
pub(super) struct Fetched {
    pub(super) data: Bytes,
    pub(super) children: Vec<Node>,
}

/// Replies only fill this table, failures too. The walk takes them out in its own order.
pub(super) struct Lookahead {
    slots: HashMap<Node, Slot>,
    flights: Vec<Flight>,
    /// The weight of the ready slots, and the budgets of the flights.
    bytes: usize,
    guess: Guess,
    /// Steps that scans may still take. Blocks earn them, which keeps scanning linear overall.
    credit: usize,
    scans: u32,
    /// Whether the last scan found nothing, and nothing has changed since.
    exhausted: bool,
    verify: bool,
}

enum Slot {
    Asked,
    Ready { fetched: Fetched, scanned: Cell<u32> },
    Failed(Box<Error>),
}

struct Flight {
    nodes: Vec<Node>,
    budget: usize,
    ticket: Ticket<Vec<Option<Bytes>>>,
}

/// Running averages, since sizes are unknown until the store answers.
struct Guess {
    leaf: usize,
    inner: usize,
    fanout: usize,
}

impl Lookahead {
    const MAX_BUDGET: usize = 512 << 10;
    const MAX_SLOTS: usize = 1024;
    const MAX_CREDIT: usize = 1 << 18;
    /// What a slot weighs beyond its block.
    const OVERHEAD: usize = 128;

    pub(super) fn new(verify: bool) -> Self {
        Self {
            slots: HashMap::new(),
            flights: Vec::new(),
            bytes: 0,
            guess: Guess { leaf: 16 << 10, inner: 4 << 10, fanout: 16 },
            credit: Self::MAX_CREDIT,
            scans: 0,
            exhausted: false,
            verify,
        }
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
                Some(Ok(fetched))
            }
            Slot::Failed(error) => Some(Err(*error)),
            Slot::Asked => None,
        }
    }

    /// Drops `node`, which the walk turned out not to need.
    #[inline]
    pub(super) fn forget(&mut self, node: Node) {
        if let Some(Slot::Ready { fetched, .. }) = self.slots.remove(&node) {
            self.bytes -= fetched.weight();
        }
    }

    /// Files the replies that have come.
    pub(super) fn collect(&mut self, dag: &mut Dag) {
        let mut i = 0;
        while let Some(flight) = self.flights.get(i) {
            let Some(answer) = flight.ticket.try_take() else {
                i += 1;
                continue;
            };
            let Flight { nodes, budget, .. } = self.flights.swap_remove(i);
            self.bytes -= budget;
            self.exhausted = false;
            match answer {
                Ok(blocks) => self.file(dag, &nodes, blocks),
                Err(error) => nodes.iter().for_each(|node| {
                    if let Some(slot @ Slot::Asked) = self.slots.get_mut(node) {
                        *slot = Slot::Failed(Error::from(error.clone()).into());
                    }
                }),
            }
        }
        dag.port.hold_blocks(self.bytes);
    }

    fn file(&mut self, dag: &mut Dag, nodes: &[Node], blocks: Vec<Option<Bytes>>) {
        let (answered, deferred) = nodes.split_at(blocks.len());
        self.credit = (self.credit + 64 * answered.len()).min(Self::MAX_CREDIT);
        for (&node, block) in answered.iter().zip(blocks) {
            let Some(slot @ Slot::Asked) = self.slots.get_mut(&node) else { continue };
            *slot = match open(dag, node, block, self.verify) {
                Ok(fetched) => {
                    self.bytes += fetched.weight();
                    self.guess.learn(node, &fetched);
                    Slot::Ready { fetched, scanned: Cell::new(0) }
                }
                Err(error) => Slot::Failed(error.into()),
            };
        }
        deferred.iter().for_each(|&node| self.forget(node));
    }

    /// Asks for the next batch. `upcoming` starts with the node that the walk is waiting for, and
    /// says of each whether its block is needed, as `needs` does for their descendants.
    ///
    /// It makes one request at a time, and only once the host has taken the last. So a host with
    /// a fast store never holds more than a batch, and one with a slow store fills the window.
    pub(super) fn request(
        &mut self,
        dag: &Dag,
        upcoming: impl Iterator<Item = (Node, bool)>,
        needs: impl Fn(Node) -> bool,
        speculate: bool,
    ) {
        if self.exhausted || !dag.port.requests_taken() {
            return;
        }
        let window = dag.limits.window;
        let max_budget = Self::MAX_BUDGET.min(window / 4);
        let reach = if speculate && self.bytes + max_budget <= window { window } else { 0 };
        let (mut nodes, expected) = self.scan(upcoming, needs, max_budget / 2, reach);
        nodes.retain(|&node| self.slots.insert(node, Slot::Asked).is_none());
        self.exhausted = nodes.is_empty();
        if !self.exhausted {
            let budget = (2 * expected).min(max_budget).max(1);
            let ticket = dag.port.request(Get { keys: dag.keys(&nodes), budget });
            self.flights.push(Flight { nodes, budget, ticket });
            self.bytes += budget;
        }
    }

    /// Runs ahead of the walk through what has arrived, and lists about `batch` bytes of what has
    /// not been asked for. Past the first inner node, it goes no further than `reach` bytes.
    fn scan(
        &mut self,
        mut upcoming: impl Iterator<Item = (Node, bool)>,
        needs: impl Fn(Node) -> bool,
        batch: usize,
        reach: usize,
    ) -> (Vec<Node>, usize) {
        self.scans = self.scans.wrapping_add(1);
        let (mut nodes, mut expected, mut distance, mut steps) = (Vec::new(), 0, 0, 0);
        let mut inside: Vec<core::slice::Iter<'_, Node>> = Vec::new();
        while steps <= self.credit && nodes.len() < Self::MAX_SLOTS {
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
            let size = if node.leaf { self.guess.leaf } else { self.guess.inner };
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
            distance += size + if node.leaf { 0 } else { self.guess.fanout * self.guess.leaf };
            if expected >= batch || (distance > reach && (reach > 0 || !node.leaf)) {
                break;
            }
        }
        self.credit = self.credit.saturating_sub(steps);
        (nodes, expected)
    }
}

/// A source does not hash what it sends, since the sink will. It does when a node will not parse,
/// to tell its own damage from other people's data.
#[inline]
fn open(dag: &mut Dag, node: Node, block: Option<Bytes>, verify: bool) -> Result<Fetched, Error> {
    let data = block.ok_or_else(|| dag.unavailable(node))?;
    let mut children = Vec::new();
    let parsed = if node.leaf { Ok(()) } else { dag.graph.children(node, &data, &mut children) };
    if (verify || parsed.is_err()) && !dag.graph.verifies(node, &data) {
        return Err(Error::Damaged(dag.graph.cid(node)));
    }
    parsed.map(|()| Fetched { data, children })
}

impl Fetched {
    #[inline]
    fn weight(&self) -> usize {
        self.data.len() + size_of_val(&self.children[..]) + Lookahead::OVERHEAD
    }
}

impl Guess {
    #[inline]
    fn learn(&mut self, node: Node, fetched: &Fetched) {
        let blend =
            |average: &mut usize, sample: usize| *average = (*average * 7 + sample).div_ceil(8);
        if node.leaf {
            blend(&mut self.leaf, fetched.weight());
        } else {
            blend(&mut self.inner, fetched.weight());
            blend(&mut self.fanout, fetched.children.len().min(1 << 12));
        }
    }
}
