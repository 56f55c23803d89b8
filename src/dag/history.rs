//! Reading a `prev` chain many revisions at a time, from a store that can follow it.
//!
//! It is only a short cut. It stops before anything unusual, which the walk then meets by itself.

use alloc::vec::Vec;

use bytes::Bytes;

use super::graph::Links;
use super::{Dag, Node};
use crate::error::Error;
use crate::format::{Link, RevisionLinks};
use crate::store::request;

/// The bytes to ask for next: twice what was last of use, so that waste is in proportion to work.
#[derive(Clone, Copy)]
pub(super) struct Stride(usize);

impl Stride {
    pub(super) const SHORTEST: Self = Self(1 << 10);
    /// The lookups of so many revisions still fit in the cache.
    const LONGEST: Self = Self(32 << 10);
}

impl Dag {
    /// A descent this long is probably a chain.
    pub(super) const CHAIN: usize = 8;
    /// For at most this many nodes, a request costs more than its blocks.
    pub(super) const NARROW: usize = 32;

    /// Shows `visit` the node `tip` and some of its ancestors, or none, until it returns false.
    /// Each comes with its verified block and its children.
    pub(crate) async fn follow(
        &mut self,
        tip: Node,
        mut visit: impl FnMut(&mut Self, Node, Bytes, &[Node]) -> bool,
    ) -> Result<(), Error> {
        let blocks = self.history(tip).await?;
        let (mut links, mut parsed) = (Links::default(), Vec::with_capacity(blocks.len()));
        let mut next = Some(self.graph.link(tip));
        for block in &blocks {
            let sound = |link: &Link<'_>| self.graph.hash().verifies(link.digest, block);
            let Some(link) = next.filter(sound) else { break };
            let Ok(places) = self.graph.parse(link, block, &mut links) else { break };
            parsed.push(places);
            next = RevisionLinks::parse(link.codec, block).and_then(|revision| revision.prev);
        }
        self.graph.warm_links(&links);

        let mut used = 0;
        for (block, places) in blocks.into_iter().zip(parsed) {
            let nodes = self.graph.number(&mut links, places)?;
            used += block.len();
            if !visit(self, nodes[0], block, &nodes[1..]) {
                break;
            }
        }
        if let Some(Stride(bytes)) = &mut self.stride {
            *bytes = used.saturating_mul(2).clamp(Stride::SHORTEST.0, Stride::LONGEST.0);
        }
        Ok(())
    }

    async fn history(&mut self, tip: Node) -> Result<Vec<Bytes>, Error> {
        let Some(Stride(bytes)) = self.stride.filter(|_| self.graph.may_be_revision(tip)) else {
            return Ok(Vec::new());
        };
        self.port.check()?;
        let (tip, budget) = (self.graph.cid(tip), bytes.min(self.limits.window / 8));
        // A host may not know the request. If the store is at fault, the next `get` will say so.
        let answer = self.port.request(request::History { tip, budget }).await.unwrap_or_default();
        self.stride.take_if(|_| answer.is_none());
        Ok(answer.unwrap_or_default())
    }
}
