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

/// Keeps what is read in vain in proportion to what is of use, whatever the DAG and the store.
pub(super) struct Pace {
    /// The bytes to ask for next.
    stride: usize,
    /// The bytes that may yet be wasted.
    credit: usize,
}

impl Pace {
    pub(super) const START: Self = Self { stride: Self::SHORTEST, credit: 256 << 10 };
    const SHORTEST: usize = 1 << 10;
    /// The lookups of so many revisions still fit in the cache.
    const LONGEST: usize = 32 << 10;
    /// An answer with fewer useful bytes was not worth its request.
    const REQUEST: usize = 512;

    /// `None` once following no longer pays.
    fn after(self, used: usize, wasted: usize) -> Option<Self> {
        let credit = self.credit.saturating_add(used).checked_sub(wasted + Self::REQUEST)?;
        Some(Self { stride: used.saturating_mul(2).clamp(Self::SHORTEST, Self::LONGEST), credit })
    }
}

impl Dag {
    /// A descent this long is probably a chain.
    pub(crate) const CHAIN: usize = 8;
    /// For at most this many nodes, a request costs more than its blocks.
    pub(super) const NARROW: usize = 32;

    /// Shows `visit` the node `tip` and some of its ancestors, or none, until it refuses one.
    /// Each comes with its verified block and its children.
    pub(crate) async fn follow(
        &mut self,
        tip: Node,
        mut visit: impl FnMut(&mut Self, Node, Bytes, &[Node]) -> bool,
    ) -> Result<(), Error> {
        let Some(blocks) = self.history(tip).await? else { return Ok(()) };
        let (mut links, mut parsed) = (Links::default(), Vec::with_capacity(blocks.len()));
        let mut next = Some(self.graph.link(tip));
        for block in &blocks {
            let sound = |link: &Link<'_>| self.graph.hash().verifies(link.digest, block);
            let Some(link) = next.filter(sound) else { break };
            let Ok(places) = self.graph.parse(link, block, &mut links) else { break };
            parsed.push(places);
            // A `prev` under another codec is no revision, and the walk may not need its bytes.
            let prev = RevisionLinks::parse(link.codec, block).and_then(|revision| revision.prev);
            next = prev.filter(|prev| prev.codec == link.codec);
        }
        self.graph.warm_links(&links);

        let (answered, mut used) = (blocks.iter().map(Bytes::len).sum::<usize>(), 0);
        for (block, places) in blocks.into_iter().zip(parsed) {
            let (nodes, len) = (self.graph.number(&mut links, places)?, block.len());
            if !visit(self, nodes[0], block, &nodes[1..]) {
                break;
            }
            used += len;
        }
        self.pace = self.pace.take().and_then(|pace| pace.after(used, answered - used));
        Ok(())
    }

    async fn history(&mut self, tip: Node) -> Result<Option<Vec<Bytes>>, Error> {
        let Some(pace) = self.pace.as_ref().filter(|_| self.graph.may_be_revision(tip)) else {
            return Ok(None);
        };
        self.port.check()?;
        let (tip, budget) = (self.graph.cid(tip), pace.stride.min(self.limits.window / 8));
        // A host may not know the request. If the store is at fault, the next `get` will say so.
        let answer = self.port.request(request::History { tip, budget }).await.unwrap_or_default();
        self.pace.take_if(|_| answer.is_none());
        Ok(answer)
    }
}
