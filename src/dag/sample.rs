//! Choosing the ancestors that a sink offers, when the source lacks its latest revisions.

use alloc::vec::Vec;

use hashbrown::HashSet;

use super::{Dag, Node, NodeSet};
use crate::error::Error;

impl Dag {
    /// Up to `max` ancestors of `tips` that are not in `offered`, nearest first: each of the first
    /// 32, then ever sparser ones, and the oldest.
    pub(crate) async fn sample(
        &mut self,
        tips: &[Node],
        offered: &[Node],
        max: usize,
    ) -> Result<Vec<Node>, Error> {
        const DENSE: u64 = 32;
        let mut offered: HashSet<_> = offered.iter().copied().collect();
        // Each walker knows whether it has left the `prev` chain of its tip.
        let mut level = Vec::from_iter(tips.iter().map(|&tip| (tip, false)));
        let (mut nodes, mut seen) = (Vec::new(), NodeSet::default());
        let (mut distance, mut next_sampled) = (0u64, 1);
        self.load_ancestry(tips.to_vec()).await?;
        while !level.is_empty() && nodes.len() < max {
            let parents = level.iter().flat_map(|&(node, _)| self.ancestry.parents(node));
            self.load_ancestry(parents.collect()).await?;

            let (ancestry, mut next, mut joined) = (&self.ancestry, Vec::new(), HashSet::new());
            for (node, aside) in level {
                let is_revision = |&parent: &Node| ancestry.is_revision(parent);
                let mut parents = ancestry.parents(node).filter(is_revision).peekable();
                if distance == next_sampled || (distance > 0 && parents.peek().is_none()) {
                    nodes.extend(offered.insert(node).then_some(node));
                }
                for parent in parents {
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
        nodes.truncate(max);
        Ok(nodes)
    }
}
