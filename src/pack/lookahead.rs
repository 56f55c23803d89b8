//! Fetches blocks before the preorder walk needs them, in walk order and within a window.

use alloc::{boxed::Box, vec::Vec};
use core::cell::Cell;

use bytes::Bytes;
use hashbrown::hash_map::{Entry, HashMap};

use super::guess::Guess;
use crate::dag::{Dag, Expanded, Node};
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
    /// The weight of the ready slots, and the charges of the flights.
    bytes: usize,
    guess: Guess,
    /// Steps that scans may still take. Blocks earn them, which keeps scanning linear overall.
    credit: usize,
    scans: u32,
    /// Whether the last scan found nothing, and nothing has changed since.
    exhausted: bool,
    /// The weight taken since a scan last found nothing.
    taken: usize,
    /// Whether the store has left a request unanswered while the walk went on.
    slow: bool,
    verify: bool,
}

enum Slot {
    Asked,
    Ready { fetched: Fetched, scanned: Cell<u32> },
    Failed(Box<Error>),
}

struct Flight {
    nodes: Vec<Node>,
    /// What the answer may weigh.
    charge: usize,
    ticket: Ticket<Vec<Option<Bytes>>>,
}

impl Lookahead {
    /// A store that answers at once is asked for no more than stays in the cache.
    const PROMPT_BUDGET: usize = 512 << 10;
    /// Each flight may pass its budget by one block, of any size.
    const MAX_FLIGHTS: usize = 8;
    const MAX_SLOTS: usize = 4096;
    const MAX_CREDIT: usize = 1 << 18;
    /// What a slot weighs beyond its block.
    const OVERHEAD: usize = 128;

    pub(super) fn new(verify: bool) -> Self {
        Self {
            slots: HashMap::new(),
            flights: Vec::new(),
            bytes: 0,
            guess: Guess::new(),
            credit: Self::MAX_CREDIT,
            scans: 0,
            exhausted: false,
            taken: 0,
            slow: false,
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
                self.taken = self.taken.saturating_add(fetched.weight());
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
            let Flight { nodes, charge, .. } = self.flights.swap_remove(i);
            self.bytes -= charge;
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
        self.guess.next_reply();
        dag.expand_batch(answered, blocks, |dag, node, block| {
            let Some(slot @ Slot::Asked) = self.slots.get_mut(&node) else { return };
            *slot = match open(dag, node, block, self.verify) {
                Ok(fetched) => {
                    self.bytes += fetched.weight();
                    self.guess.learn(node, fetched.weight(), &fetched.children);
                    Slot::Ready { fetched, scanned: Cell::new(0) }
                }
                Err(error) => Slot::Failed(error.into()),
            };
        });
        deferred.iter().for_each(|&node| self.forget(node));
    }

    /// Fetches a stretch of the chain from `tip`, as far as the walk `needs` it.
    pub(super) async fn follow(
        &mut self,
        dag: &mut Dag,
        tip: Node,
        needs: impl Fn(Node) -> bool,
    ) -> Result<(), Error> {
        if tip.leaf || self.slots.contains_key(&tip) || !self.has_room(dag) {
            return Ok(());
        }
        dag.follow(tip, |_, node, data, children| match self.slots.entry(node) {
            Entry::Vacant(slot) if needs(node) => {
                let fetched = Fetched { data, children: children.to_vec() };
                self.bytes += fetched.weight();
                slot.insert(Slot::Ready { fetched, scanned: Cell::new(0) });
                true
            }
            _ => false,
        })
        .await
    }

    /// Whether to ask for more before the walk runs dry, so that a slow store works while the
    /// host writes.
    pub(super) fn runs_low(&self, dag: &Dag) -> bool {
        self.slow && self.taken >= dag.limits.window / 16 && self.has_room(dag)
    }

    /// Whether the window admits a flight that the walk is not yet waiting for.
    fn has_room(&self, dag: &Dag) -> bool {
        let charge = self.max_budget(dag).max(self.guess.largest());
        self.bytes.saturating_add(charge) <= dag.limits.window
            && self.flights.len() < Self::MAX_FLIGHTS.min(self.guess.confidence())
    }

    fn max_budget(&self, dag: &Dag) -> usize {
        let share = dag.limits.window / Self::MAX_FLIGHTS;
        if self.slow { share } else { share.min(Self::PROMPT_BUDGET) }
    }

    /// Asks for the next batch. `upcoming` starts with the node that the walk needs next, and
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
        self.slow |= !self.flights.is_empty();
        let max_budget = self.max_budget(dag);
        // The rest of the window is for the gaps that answers leave when they stop short.
        let reach = if speculate && self.has_room(dag) { dag.limits.window / 8 * 5 } else { 0 };
        let (mut nodes, expected) = self.scan(upcoming, needs, max_budget / 8 * 5, reach);
        nodes.retain(|&node| self.slots.insert(node, Slot::Asked).is_none());
        self.exhausted = nodes.is_empty();
        if self.exhausted {
            self.taken = 0;
            return;
        }
        let budget = (2 * expected).max(max_budget / 8).min(max_budget).max(1);
        let ticket = dag.port.request(Get { keys: dag.keys(&nodes), budget });
        let charge = budget.max(self.guess.largest());
        self.flights.push(Flight { nodes, charge, ticket });
        self.bytes += charge;
    }

    /// Runs ahead of the walk through what has arrived, and lists about `batch` bytes of what has
    /// not been asked for. It lists leaves within `reach` bytes, and inner nodes within twice that,
    /// since their children take another round trip. With no reach it stops at the first inner node.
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

/// A source does not hash what it sends, since the sink will. It does when a node will not parse,
/// to tell its own damage from other people's data.
#[inline]
fn open(
    dag: &Dag,
    node: Node,
    block: Option<Expanded<'_>>,
    verify: bool,
) -> Result<Fetched, Error> {
    let Expanded { data, children } = block.ok_or_else(|| dag.unavailable(node))?;
    if (verify || children.is_err()) && !dag.graph.verifies(node, &data) {
        return Err(Error::Damaged(dag.graph.cid(node)));
    }
    children.map(|children| Fetched { data, children: children.to_vec() }).map_err(|error| *error)
}

impl Fetched {
    #[inline]
    fn weight(&self) -> usize {
        self.data.len() + size_of_val(&self.children[..]) + Lookahead::OVERHEAD
    }
}
