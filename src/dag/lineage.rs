//! `prev` chains. Many are walked in step, so that one request serves them all.

use alloc::{vec, vec::Vec};

use hashbrown::HashSet;

use super::forest::Forest;
use super::{Dag, Graph, Node, NodeSet, without_repeats};
use crate::error::Error;

/// What is known of which nodes are revisions.
#[derive(Default)]
pub(crate) struct Lineage {
    loaded: NodeSet,
    revisions: NodeSet,
    /// By block, since only one of a set of twins can be a revision.
    prevs: Vec<Option<Node>>,
    count: usize,
    /// How many loads in a row have read only a few blocks.
    narrow_loads: usize,
    /// Whether arriving revisions are worth remembering, to spare reading them back.
    pub(crate) listening: bool,
}

impl Lineage {
    #[inline]
    pub(super) fn overhear(&mut self, graph: &mut Graph, node: Node, data: &[u8]) {
        if self.listening && !node.leaf {
            self.learn(graph, node, data);
        }
    }

    /// Returns whether `node` is news.
    fn learn(&mut self, graph: &mut Graph, node: Node, data: &[u8]) -> bool {
        let fresh = self.loaded.insert(node);
        if fresh && let Some(prev) = graph.prev(node, data) {
            let block = node.block as usize;
            self.prevs.resize(self.prevs.len().max(block + 1), None);
            self.prevs[block] = prev;
            self.revisions.insert(node);
            self.count += 1;
        }
        fresh
    }

    /// Whether `node`, which must have been loaded, is a revision.
    pub(crate) fn is_revision(&self, node: Node) -> bool {
        self.revisions.contains(node)
    }

    fn prev(&self, node: Node) -> Option<Node> {
        self.is_revision(node).then(|| self.prevs[node.block as usize])?
    }
}

impl Dag {
    /// Learns which of `nodes` are revisions. An absent one is not, until it arrives.
    pub(crate) async fn load_lineage(&mut self, mut nodes: Vec<Node>) -> Result<(), Error> {
        nodes.retain(|&node| {
            self.graph.may_be_revision(node) && !self.lineage.loaded.contains(node)
        });
        if nodes.is_empty() {
            return Ok(());
        }
        let narrow_loads = &mut self.lineage.narrow_loads;
        *narrow_loads = if nodes.len() <= Self::NARROW { *narrow_loads + 1 } else { 0 };
        if *narrow_loads > Self::CHAIN {
            for &tip in &nodes {
                if self.lineage.loaded.contains(tip) {
                    continue;
                }
                self.follow(tip, |dag, node, block, _| {
                    dag.lineage.learn(&mut dag.graph, node, &block)
                })
                .await?;
            }
            nodes.retain(|&node| !self.lineage.loaded.contains(node));
        }
        self.read(&without_repeats(nodes), |dag, node, block| {
            block.inspect(|block| _ = dag.lineage.learn(&mut dag.graph, node, block));
        })
        .await
    }

    /// For each pair of distinct nodes, whether the second is on the `prev` chain of the first.
    pub(crate) async fn descends(&mut self, pairs: &[(Node, Node)]) -> Result<Vec<bool>, Error> {
        self.load_lineage(pairs.iter().map(|&(_, ancestor)| ancestor).collect()).await?;
        let mut answers = vec![false; pairs.len()];
        let hopeful = pairs.iter().enumerate().filter(|(_, pair)| self.lineage.is_revision(pair.1));
        let mut walkers: Vec<_> = hopeful.map(|(i, &(node, _))| (i, node)).collect();

        // Each pair walks by itself and stops at its goal, unless many tread the same long chain.
        let mut hops = 0;
        while !walkers.is_empty() && hops <= 4 * (self.lineage.count + pairs.len()) {
            self.load_lineage(walkers.iter().map(|&(_, at)| at).collect()).await?;
            hops += walkers.len();
            walkers.retain_mut(|(i, at)| {
                let Some(prev) = self.lineage.prev(*at) else { return false };
                (*at, answers[*i]) = (prev, prev == pairs[*i].1);
                !answers[*i]
            });
        }

        let tips: Vec<_> = walkers.iter().map(|&(_, at)| at).collect();
        self.climb(&tips, |_| true).await?;
        let forest = Forest::new(&tips, |node| self.lineage.prev(node));
        for (i, at) in walkers {
            answers[i] = forest.is_ancestor(pairs[i].1, at);
        }
        Ok(answers)
    }

    /// Those of `targets` that are on the `prev` chains of `tips`.
    pub(crate) async fn on_chains(
        &mut self,
        tips: &[Node],
        targets: &[Node],
    ) -> Result<HashSet<Node>, Error> {
        let mut found = HashSet::new();
        if tips.is_empty() {
            return Ok(found);
        }
        self.load_lineage(targets.to_vec()).await?;
        let revisions = targets.iter().copied().filter(|&node| self.lineage.is_revision(node));
        let mut open: HashSet<_> = revisions.collect();
        let note = |level: &[Node]| {
            found.extend(level.iter().copied().filter(|node| open.remove(node)));
            !open.is_empty()
        };
        self.climb(tips, note).await?;
        Ok(found)
    }

    /// Loads the chains of `tips`, each node once, for as long as `go_on` accepts each level.
    async fn climb(
        &mut self,
        tips: &[Node],
        mut go_on: impl FnMut(&[Node]) -> bool,
    ) -> Result<(), Error> {
        let (mut seen, mut level) = (NodeSet::default(), tips.to_vec());
        while !level.is_empty() && go_on(&level) {
            self.load_lineage(level.clone()).await?;
            let parents = level.iter().filter_map(|&node| self.lineage.prev(node));
            level = parents.filter(|&node| seen.insert(node)).collect();
        }
        Ok(())
    }

    /// Up to `max` ancestors of `tips` that are not in `offered`, nearest first: each of the first
    /// 32, then ever sparser ones, and the oldest. Past those 32 it follows at most `max` chains.
    pub(crate) async fn sample_ancestors(
        &mut self,
        tips: &[Node],
        offered: &[Node],
        max: usize,
    ) -> Result<Vec<Node>, Error> {
        let mut offered: HashSet<_> = offered.iter().copied().collect();
        let (mut sample, mut level) = (Vec::new(), tips.to_vec());
        let (mut distance, mut next_sampled) = (0u64, 1);
        self.load_lineage(level.clone()).await?;
        while !level.is_empty() && sample.len() < max {
            self.load_lineage(level.iter().filter_map(|&node| self.lineage.prev(node)).collect())
                .await?;
            let parent =
                |node| self.lineage.prev(node).filter(|&prev| self.lineage.is_revision(prev));
            let due =
                |&node: &Node| distance == next_sampled || (distance > 0 && parent(node).is_none());
            sample.extend(level.iter().copied().filter(due).filter(|&node| offered.insert(node)));
            if distance == next_sampled {
                next_sampled += if distance < 32 { 1 } else { distance / 8 };
            }
            let mut merged = HashSet::new();
            level =
                level.into_iter().filter_map(parent).filter(|&node| merged.insert(node)).collect();
            // Many tips on one chain would each walk all of it, and find only each other.
            if distance >= 32 {
                level.truncate(max);
            }
            distance += 1;
        }
        sample.truncate(max);
        Ok(sample)
    }
}
