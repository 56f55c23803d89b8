//! Choosing the ancestors that a sink offers, when the source lacks its latest revisions.

use alloc::vec::Vec;

use hashbrown::HashSet;

use super::{Dag, Node, NodeSet};
use crate::error::Error;

/// Ancestors to offer, nearest first.
pub(crate) struct Sample {
    pub(crate) nodes: Vec<Node>,
    /// Whether the history goes on past where it was sampled.
    pub(crate) is_partial: bool,
}

/// What a sample leaves out, and how large it is.
pub(crate) struct Sampling<'a> {
    pub(crate) tips: &'a [Node],
    pub(crate) offered: &'a [Node],
    /// The source holds these, and so their ancestors.
    pub(crate) acked: &'a [Node],
    /// The greatest distance from a tip.
    pub(crate) reach: u64,
    pub(crate) max: usize,
}

impl Dag {
    /// Each of the first 32 ancestors, then ever sparser ones, and the oldest. Room that is left goes
    /// to those just above what was acked, among which is the last that both sides have.
    pub(crate) async fn sample(&mut self, sampling: Sampling<'_>) -> Result<Sample, Error> {
        const DENSE: u64 = 32;
        let Sampling { tips, offered, acked, reach, max } = sampling;
        let mut offered: HashSet<_> = offered.iter().copied().collect();
        let (mut shared, mut seen) = (NodeSet::default(), NodeSet::default());
        self.chart(acked.iter().copied()).nodes.into_iter().for_each(|n| _ = shared.insert(n));

        // Each walker knows whether it has left the `prev` chain of its tip.
        let mut level = Vec::from_iter(tips.iter().map(|&tip| (tip, false)));
        let (mut nodes, mut passed) = (Vec::new(), Vec::new());
        let (mut distance, mut next_sampled) = (0u64, 1);
        self.load_ancestry(tips.to_vec()).await?;
        while !level.is_empty() && nodes.len() < max && distance <= reach {
            let parents = level.iter().flat_map(|&(node, _)| self.ancestry.parents(node));
            self.load_ancestry(parents.filter(|&parent| !shared.contains(parent)).collect())
                .await?;

            let (ancestry, mut next, mut joined) = (&self.ancestry, Vec::new(), HashSet::new());
            for (node, aside) in level {
                let is_revision = |&parent: &Node| ancestry.is_revision(parent);
                let mut parents = ancestry.parents(node).filter(is_revision).peekable();
                if distance == next_sampled || (distance > 0 && parents.peek().is_none()) {
                    nodes.extend(offered.insert(node).then_some(node));
                } else if !acked.is_empty() {
                    passed.push(node);
                }
                for parent in parents.filter(|&parent| !shared.contains(parent)) {
                    let aside = aside || ancestry.prev(node) != Some(parent);
                    // A line that was merged ends where it forked.
                    if (seen.insert(parent) || !aside) && joined.insert(parent) {
                        next.push((parent, aside));
                    }
                }
            }
            if distance == next_sampled {
                next_sampled += if distance < DENSE { 1 } else { distance / 8 };
            }
            // Many tips on one chain would each walk all of it, and find only each other.
            if distance >= DENSE {
                next.truncate(max);
            }
            (level, distance) = (next, distance + 1);
        }
        let is_partial = !level.is_empty() && nodes.len() < max;
        nodes.truncate(max);
        let farthest = passed.into_iter().rev().filter(|&node| offered.insert(node));
        let farthest = Vec::from_iter(farthest.take(max - nodes.len()));
        nodes.extend(farthest.into_iter().rev());
        Ok(Sample { nodes, is_partial })
    }
}
