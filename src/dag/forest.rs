//! Answers "is this an ancestor of that?" in constant time, for chains that share their past.

use alloc::{vec, vec::Vec};
use core::ops::Range;

use hashbrown::HashMap;

use super::Node;

/// Gives each node a span of numbers that holds the spans of all its descendants.
pub(super) struct Forest {
    places: HashMap<Node, usize>,
    spans: Vec<Range<usize>>,
}

impl Forest {
    pub(super) fn new(tips: &[Node], parent: impl Fn(Node) -> Option<Node>) -> Self {
        // Every node is placed after its parent. Place 0 is the parent of all first revisions.
        let (mut places, mut parents) = (HashMap::new(), vec![0]);
        for &tip in tips {
            let chain = core::iter::successors(Some(tip), |&node| parent(node));
            let unplaced: Vec<_> = chain.take_while(|node| !places.contains_key(node)).collect();
            for &node in unplaced.iter().rev() {
                parents.push(parent(node).map_or(0, |parent| places[&parent]));
                places.insert(node, parents.len() - 1);
            }
        }

        let mut sizes = vec![1; parents.len()];
        for place in (1..parents.len()).rev() {
            sizes[parents[place]] += sizes[place];
        }
        let (mut spans, mut free) = (vec![0..0; parents.len()], vec![0; parents.len()]);
        for place in 1..parents.len() {
            let start = free[parents[place]];
            spans[place] = start..start + sizes[place];
            free[parents[place]] = spans[place].end;
            free[place] = start + 1;
        }
        Self { places, spans }
    }

    pub(super) fn is_ancestor(&self, ancestor: Node, node: Node) -> bool {
        let span = |node| Some(&self.spans[*self.places.get(&node)?]);
        span(ancestor).zip(span(node)).is_some_and(|(outer, inner)| outer.contains(&inner.start))
    }
}
