//! What a thin pack leaves out, found at a cost in proportion to the change.

use alloc::vec::Vec;
use core::cmp::Reverse;

use cid::Cid;

use super::{Boundary, Dag, Effort, Node, Search};
use crate::error::Error;
use crate::store::Mark;

/// The closures of the roots that the other side holds, explored no further than a pack needs.
#[derive(Default)]
pub(crate) struct Exclusion {
    /// The roots whose closures are complete, each with a time by which all of it was visible.
    roots: Vec<(Node, Option<Mark>)>,
    search: Search,
}

impl Exclusion {
    pub(crate) fn add(&mut self, root: Node, mark: Option<Mark>) {
        self.roots.push((root, mark));
    }

    /// Keeps it from looking behind the holes in `sets`.
    pub(crate) fn fence(&mut self, sets: &[Cid]) {
        self.search.fence(sets.iter().copied());
    }

    /// Whether `node` is under the roots, so that it and its children are left out.
    #[inline]
    pub(crate) fn prunes(&self, node: Node) -> bool {
        self.search.reached().contains(node)
    }

    /// Whether the block of `node` is under the roots, perhaps as a twin with other children.
    #[inline]
    pub(crate) fn holds(&self, node: Node) -> bool {
        self.search.reached().contains_block(node)
    }

    /// Explores until [`Self::prunes`] and [`Self::holds`] are exact for a walk from `wants`.
    pub(crate) async fn prepare(&mut self, dag: &mut Dag, wants: &[Node]) -> Result<(), Error> {
        self.roots.sort_by_key(|&(_, mark)| Reverse(mark));
        self.search.add_roots(self.roots.iter().map(|&(root, _)| root));
        let horizon = match (self.roots.first(), self.roots.last()) {
            (Some(&(_, latest)), Some((_, Some(_)))) => latest,
            (Some(_), _) => None,
            (None, _) => return Ok(()),
        };

        // A block that is newer than every root cannot be under one. The walk passes through
        // those, and only the older blocks at which it stops are in doubt.
        let (mut boundary, mut in_doubt) = (Boundary::default(), Vec::new());
        wants.iter().for_each(|&want| boundary.link(want));
        loop {
            let mut level = boundary.take();
            level.retain(|&node| !self.prunes(node));
            let Some(horizon) = horizon.filter(|_| !level.is_empty()) else {
                in_doubt.extend(level);
                break;
            };
            let (mut newer, older) = dag.newer(&level, horizon).await?;
            in_doubt.extend(older);
            newer.retain(|node| !node.leaf);
            // A node that cannot be read fails the pack when its turn comes.
            dag.children(&newer).await?.into_iter().for_each(|child| boundary.link(child));
        }
        // A hole is not sent either way, and a new one would be sought everywhere.
        if dag.graph.takes_foreign {
            (in_doubt, _) = dag.has(&in_doubt).await?;
        }
        // Either all are found, and the walk stops at them, or the search has seen everything.
        self.search.find(dag, &in_doubt, &boundary, Effort::Exhaustive).await
    }

    /// Explores the rest, for a walk that starts where the wants did not lead.
    pub(crate) async fn finish(&mut self, dag: &mut Dag) -> Result<(), Error> {
        self.search.finish(dag).await
    }
}
