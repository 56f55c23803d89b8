//! Choosing the ancestors that a sink offers, when the source lacks its latest revisions.

use alloc::vec::Vec;
use core::mem;

use hashbrown::HashSet;

use super::{Dag, Node, NodeSet};
use crate::error::Error;

/// A walk back from some tips, which picks each of their nearest ancestors, then ever sparser ones,
/// and the oldest.
pub(crate) struct Sample {
    /// Each walker knows whether it has left the `prev` chain of its tip.
    level: Vec<(Node, bool)>,
    seen: NodeSet,
    offered: HashSet<Node>,
    /// The distance up to which it picks every ancestor.
    dense: u64,
    distance: u64,
    next_picked: u64,
}

impl Sample {
    /// It leaves out what was `offered` already.
    pub(crate) fn new(tips: &[Node], offered: &[Node], dense: u64) -> Self {
        let level = tips.iter().map(|&tip| (tip, false)).collect();
        let (seen, offered) = (NodeSet::default(), offered.iter().copied().collect());
        Self { level, seen, offered, dense, distance: 0, next_picked: 1 }
    }

    /// The revisions from which the walk would go on. There are none once it has ended or given up.
    pub(crate) fn edge(&self) -> Vec<Node> {
        self.level.iter().map(|&(node, _)| node).collect()
    }

    /// Up to `max` more ancestors that are nearer than `depth`, nearest first.
    pub(crate) async fn take(
        &mut self,
        dag: &mut Dag,
        depth: u64,
        max: usize,
    ) -> Result<Vec<Node>, Error> {
        let mut nodes = Vec::new();
        dag.load_ancestry(self.edge()).await?;
        while !self.level.is_empty() && nodes.len() < max && self.distance < depth {
            let parents = self.level.iter().flat_map(|&(node, _)| dag.ancestry.parents(node));
            dag.load_ancestry(parents.collect()).await?;

            let (ancestry, distance, mut joined) = (&dag.ancestry, self.distance, HashSet::new());
            for (node, aside) in mem::take(&mut self.level) {
                let is_revision = |&parent: &Node| ancestry.is_revision(parent);
                let mut parents = ancestry.parents(node).filter(is_revision).peekable();
                if distance == self.next_picked || (distance > 0 && parents.peek().is_none()) {
                    nodes.extend(self.offered.insert(node).then_some(node));
                }
                for parent in parents {
                    let aside = aside || ancestry.prev(node) != Some(parent);
                    // A line that was merged ends where it forked.
                    if (self.seen.insert(parent) || !aside) && joined.insert(parent) {
                        self.level.push((parent, aside));
                    }
                }
            }
            if distance == self.next_picked {
                self.next_picked += if distance < self.dense { 1 } else { distance / 8 };
            }
            // Many tips on one chain would each walk all of it, and find only each other.
            if distance >= self.dense {
                self.level.truncate(max);
            }
            self.distance += 1;
        }
        if nodes.len() >= max {
            self.level.clear();
        }
        nodes.truncate(max);
        Ok(nodes)
    }
}
