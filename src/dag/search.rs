//! A best-first search for given nodes under a set of roots.
//!
//! After an edit, the new nodes link to many old ones, and those sit right under the old nodes
//! that the edit replaced. So the search looks there first. The order only changes how soon it
//! can stop: what it has reached is always under the roots, and left to run it reaches all of it.

use alloc::{borrow::ToOwned, collections::BinaryHeap, vec::Vec};
use core::cmp::Ordering;

use cid::Cid;
use hashbrown::HashSet;

use super::expand::Expanded;
use super::{Boundary, Dag, Node, NodeSet};
use crate::error::Error;

#[derive(Default)]
pub(crate) struct Search {
    reached: NodeSet,
    /// Roots that are not yet in the frontier, the most promising first.
    roots: Vec<Node>,
    frontier: BinaryHeap<Candidate>,
    pushed: u64,
    reads: usize,
    /// Sets of missing refs, which it reaches and does not look behind.
    fences: Vec<Cid>,
}

/// How hard to look.
pub(crate) enum Effort<'a> {
    /// Until all is found or nothing is left.
    Exhaustive,
    /// While it pays: at most this many reads, and no long shots just to save a presence check.
    Within(&'a mut usize),
}

/// A node that is reached but not yet read.
struct Candidate {
    /// A guess at the number of reads that one more find will take by this way.
    cost: u64,
    order: u64,
    node: Node,
}

impl Search {
    /// How much less likely a find is under a node that is still in use, or in an older revision.
    const DETOUR: u64 = 8;

    pub(crate) fn add_roots(&mut self, roots: impl IntoIterator<Item = Node>) {
        let fresh = roots.into_iter().filter(|&root| self.reached.insert(root) && !root.leaf);
        self.roots.extend(fresh);
    }

    pub(crate) fn fence(&mut self, sets: impl IntoIterator<Item = Cid>) {
        self.fences.extend(sets);
    }

    /// Counts as reached those of `nodes` that are behind its fences.
    pub(super) async fn reach_fenced(
        &mut self,
        dag: &mut Dag,
        nodes: &[Node],
    ) -> Result<(), Error> {
        let holes = dag.recorded(&self.fences, nodes).await?;
        holes.into_iter().for_each(|hole| _ = self.reached.insert(hole));
        Ok(())
    }

    /// The nodes that are known to lie under the roots.
    pub(crate) fn reached(&self) -> &NodeSet {
        &self.reached
    }

    /// Searches until it has reached all of `targets`, which `boundary` has counted.
    pub(crate) async fn find(
        &mut self,
        dag: &mut Dag,
        targets: &[Node],
        boundary: &Boundary,
        mut effort: Effort<'_>,
    ) -> Result<(), Error> {
        if self.roots.is_empty() && self.frontier.is_empty() {
            return Ok(());
        }
        self.seed(boundary);
        let open = targets.iter().copied().filter(|&node| !self.reached.contains(node));
        let mut open = Open::new(open);
        while !open.nodes.is_empty() {
            let batch = match &mut effort {
                Effort::Exhaustive => self.batch(usize::MAX, u64::MAX),
                Effort::Within(reads) => {
                    let max_cost = if open.inner > 0 { u64::MAX } else { Self::DETOUR };
                    let batch = self.batch(**reads, max_cost);
                    **reads -= batch.len();
                    batch
                }
            };
            if batch.is_empty() {
                break;
            }
            self.expand(dag, batch, &mut open, boundary).await?;
        }
        Ok(())
    }

    /// Reaches the whole closure of the roots.
    pub(crate) async fn finish(&mut self, dag: &mut Dag) -> Result<(), Error> {
        let (mut open, boundary) = (Open::default(), Boundary::default());
        self.seed(&boundary);
        while !self.frontier.is_empty() {
            let batch = self.batch(usize::MAX, u64::MAX);
            self.expand(dag, batch, &mut open, &boundary).await?;
        }
        Ok(())
    }

    /// A root that new content links to is most likely the version that it was made from.
    fn seed(&mut self, boundary: &Boundary) {
        for (root, rank) in core::mem::take(&mut self.roots).into_iter().zip(0..) {
            self.push(root, if boundary.links(root) > 0 { 1 } else { 2 + rank });
        }
    }

    /// Takes the best candidates. Batches grow as the search goes on, to spare a slow store.
    fn batch(&mut self, max_len: usize, max_cost: u64) -> Vec<Candidate> {
        let best = self.frontier.peek().map_or(0, |best| best.cost);
        let max_cost = max_cost.min(best.saturating_mul(2));
        let max_len = max_len.min(4 + self.reads / 2).min(4096);
        let mut batch = Vec::new();
        while batch.len() < max_len && self.frontier.peek().is_some_and(|c| c.cost <= max_cost) {
            batch.extend(self.frontier.pop());
        }
        self.reads += batch.len();
        batch
    }

    async fn expand(
        &mut self,
        dag: &mut Dag,
        mut batch: Vec<Candidate>,
        open: &mut Open,
        boundary: &Boundary,
    ) -> Result<(), Error> {
        let mut nodes: Vec<_> = batch.iter().map(|candidate| candidate.node).collect();
        let holes = HashSet::<_>::from_iter(dag.recorded(&self.fences, &nodes).await?);
        batch.retain(|candidate| !holes.contains(&candidate.node));
        nodes.retain(|node| !holes.contains(node));
        let mut costs = batch.into_iter().map(|candidate| candidate.cost);
        let mut children = Vec::new();
        dag.expand(&nodes, |dag, node, block| {
            let cost = costs.next().unwrap_or(1);
            // A node that cannot be read hides its children, and not finding is always safe.
            if let Some(Expanded { data, children: Ok(all) }) = block {
                all.clone_into(&mut children);
                let prev = dag.graph.prev(node, &data).flatten();
                self.reach(&mut children, prev, cost, open, boundary);
            }
        })
        .await
    }

    fn reach(
        &mut self,
        children: &mut Vec<Node>,
        prev: Option<Node>,
        cost: u64,
        open: &mut Open,
        boundary: &Boundary,
    ) {
        // A child that new content links to less often than its siblings was replaced on the way.
        let most = children.iter().map(|&child| boundary.links(child)).max().unwrap_or(0);
        let kept = |child: Node| most > 0 && boundary.links(child) == most;

        children.retain(|&child| self.reached.insert(child));
        let found = children.iter().filter(|&&child| open.close(child)).count();
        let cost = if found > 0 { 1 } else { cost.saturating_add(1) };

        children.retain(|child| !child.leaf);
        let siblings = children.iter().filter(|&&child| Some(child) != prev);
        let kept_count = siblings.clone().filter(|&&child| kept(child)).count() as u64;
        let replaced_count = siblings.count() as u64 - kept_count;
        for &child in children.iter() {
            let cost = match child {
                _ if Some(child) == prev => cost.saturating_add(Self::DETOUR),
                _ if kept(child) => cost.saturating_mul(Self::DETOUR * kept_count),
                _ => cost.saturating_mul(replaced_count),
            };
            self.push(child, cost);
        }
    }

    fn push(&mut self, node: Node, cost: u64) {
        self.pushed += 1;
        self.frontier.push(Candidate { cost, order: self.pushed, node });
    }
}

/// The targets that are not yet reached.
#[derive(Default)]
struct Open {
    nodes: HashSet<Node>,
    /// How many of them are not leaves.
    inner: usize,
}

impl Open {
    fn new(nodes: impl Iterator<Item = Node>) -> Self {
        let nodes: HashSet<_> = nodes.collect();
        Self { inner: nodes.iter().filter(|node| !node.leaf).count(), nodes }
    }

    fn close(&mut self, node: Node) -> bool {
        let found = self.nodes.remove(&node);
        self.inner -= usize::from(found && !node.leaf);
        found
    }
}

/// The cheapest candidate is the greatest, so that the heap yields it first.
impl Ord for Candidate {
    fn cmp(&self, other: &Self) -> Ordering {
        (other.cost, other.order).cmp(&(self.cost, self.order))
    }
}

impl PartialOrd for Candidate {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Candidate {
    fn eq(&self, other: &Self) -> bool {
        self.order == other.order
    }
}

impl Eq for Candidate {}
