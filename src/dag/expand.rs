//! Reading nodes together with their children.

use alloc::{boxed::Box, vec::Vec};

use bytes::Bytes;

use super::graph::Links;
use super::{Dag, Graph, Node};
use crate::error::Error;

/// A block, and its stored children in order.
pub(crate) struct Expanded<'a> {
    pub(crate) data: Bytes,
    pub(crate) children: Result<&'a [Node], Box<Error>>,
}

impl Dag {
    /// Like [`Self::read`], with the children of each block.
    pub(crate) async fn expand(
        &mut self,
        nodes: &[Node],
        mut visit: impl FnMut(&mut Self, Node, Option<Expanded<'_>>),
    ) -> Result<(), Error> {
        self.read_batches(nodes, |dag, nodes, blocks| dag.expand_batch(nodes, blocks, &mut visit))
            .await
    }

    /// The children of those of `nodes` that can be read.
    pub(crate) async fn children(&mut self, nodes: &[Node]) -> Result<Vec<Node>, Error> {
        let mut all = Vec::new();
        self.expand(nodes, |_, _, block| {
            all.extend(block.and_then(|block| block.children.ok()).unwrap_or_default())
        })
        .await?;
        Ok(all)
    }

    /// Parses a run of blocks before it numbers their children, so that those lookups overlap.
    #[inline]
    pub(crate) fn expand_batch(
        &mut self,
        nodes: &[Node],
        blocks: Vec<Option<Bytes>>,
        mut visit: impl FnMut(&mut Self, Node, Option<Expanded<'_>>),
    ) {
        let (mut links, mut run) = (Links::default(), Vec::new());
        for (place, (&node, block)) in nodes.iter().zip(blocks).enumerate() {
            if node.leaf && run.is_empty() {
                visit(self, node, block.map(|data| Expanded { data, children: Ok(&[]) }));
                continue;
            }
            let parse = |data: Bytes| (self.graph.parse_children(node, &data, &mut links), data);
            run.push((node, block.map(parse)));
            if links.len() < Graph::WARM && place + 1 < nodes.len() {
                continue;
            }
            self.graph.warm_links(&links);
            for (node, parsed) in run.drain(..) {
                let expanded = parsed.map(|(places, data)| {
                    let children = places.and_then(|at| Ok(self.graph.number(&mut links, at)?));
                    Expanded { data, children }
                });
                visit(self, node, expanded);
            }
            links.clear();
        }
    }
}
