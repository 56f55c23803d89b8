//! The revisions that have been read under some tips, laid out so that one pass visits each after
//! all its descendants.

use alloc::{vec, vec::Vec};
use core::mem;

use super::{Ancestry, Node};

/// A bit for each of the tips that reach a revision.
pub(super) type Colors = u128;

pub(super) struct Chart {
    /// Parents come before their children. One that is unread, or no revision, has no parents.
    pub(super) nodes: Vec<Node>,
    /// By block, one more than its place.
    places: Vec<u32>,
    /// The places of all parents, and where those of each node start.
    parents: Vec<u32>,
    starts: Vec<usize>,
    colors: Vec<Colors>,
}

impl Chart {
    /// Each of `tips` must have the codec of revisions.
    pub(super) fn new(
        ancestry: &Ancestry,
        blocks: usize,
        tips: impl IntoIterator<Item = Node>,
    ) -> Self {
        let (mut nodes, mut places) = (Vec::new(), vec![0; blocks]);
        let (mut parents, mut starts) = (Vec::new(), vec![0]);
        let mut stack = Vec::from_iter(tips.into_iter().map(|tip| (tip, false)));
        while let Some((node, parents_placed)) = stack.pop() {
            if parents_placed {
                parents.extend(ancestry.parents(node).map(|up| places[up.block as usize] - 1));
                starts.push(parents.len());
                nodes.push(node);
                places[node.block as usize] = nodes.len() as u32;
            } else if places[node.block as usize] == 0 {
                stack.push((node, true));
                stack.extend(ancestry.parents(node).map(|parent| (parent, false)));
            }
        }
        Self { colors: vec![0; nodes.len()], nodes, places, parents, starts }
    }

    /// The place of a node that is on the chart.
    pub(super) fn place(&self, node: Node) -> usize {
        self.places[node.block as usize] as usize - 1
    }

    pub(super) fn parents(&self, place: usize) -> impl Iterator<Item = usize> {
        self.parents[self.starts[place]..self.starts[place + 1]].iter().map(|&up| up as usize)
    }

    /// Colors each of `seeds`, and shows `visit` all that they reach, children first. A node has the
    /// colors that `visit` returned for its children.
    pub(super) fn paint(
        &mut self,
        seeds: impl IntoIterator<Item = (Node, Colors)>,
        mut visit: impl FnMut(Node, Colors) -> Colors,
    ) {
        let (mut all, mut lowest, mut next) = (mem::take(&mut self.colors), usize::MAX, 0);
        for (node, colors) in seeds {
            let place = self.place(node);
            all[place] |= colors;
            (lowest, next) = (lowest.min(place), next.max(place + 1));
        }
        while next > lowest {
            next -= 1;
            let colors = mem::take(&mut all[next]);
            if colors != 0 {
                let colors = visit(self.nodes[next], colors);
                for parent in self.parents(next) {
                    all[parent] |= colors;
                    lowest = lowest.min(parent);
                }
            }
        }
        self.colors = all;
    }
}
