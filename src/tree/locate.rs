//! Finding the tree of a revision, and the entry at a path in it.

use alloc::vec::Vec;

use bytes::Bytes;
use cid::Cid;

use super::{Body, Node, Ref};
use crate::dag::Dag;
use crate::error::{Corrupt, Error, Malformed};
use crate::format::{Codec, Path, RevisionLinks};

impl Dag {
    /// The root of `target` if it is a revision, and otherwise `target` itself.
    pub(crate) async fn tree(&mut self, target: Cid) -> Result<Ref, Error> {
        let (cid, target) = (target, Ref::from(&target));
        if target.link().codec() != Codec::DAG_CBOR.code() {
            return Ok(target);
        }
        let block = self.block(&target).await?;
        let Some(revision) = RevisionLinks::parse(Codec::DAG_CBOR.code(), &block) else {
            return Ok(target);
        };
        self.refuse_thin(&cid, revision.root).await?;
        Ok(revision.root.into())
    }

    /// The entry at `path` under the UnixFS node `at`, if there is one.
    pub(crate) async fn entry(&mut self, mut at: Ref, path: &Path) -> Result<Option<Ref>, Error> {
        for name in path.segments().map(str::as_bytes) {
            let Body::Directory(listing) = self.unixfs(&at).await?.body else { return Ok(None) };
            let mut page = listing.open().map_err(|cause| at.malformed(cause))?;
            while let Some(shard) = page.shards.iter().find(|shard| shard.place.holds(name)) {
                let node = self.unixfs(&shard.node).await?;
                page = shard.open(node).map_err(|cause| at.malformed(cause))?;
            }
            let found = page.entries.into_iter().find(|entry| *entry.name == *name);
            let Some(entry) = found else { return Ok(None) };
            at = entry.node;
        }
        Ok(Some(at))
    }

    pub(super) async fn unixfs(&mut self, node: &Ref) -> Result<Node, Error> {
        let block = self.block(node).await?;
        Node::decode(node.link().codec(), block).map_err(|cause| node.malformed(cause))
    }

    pub(super) async fn block(&mut self, node: &Ref) -> Result<Bytes, Error> {
        Ok(self.blocks(&[node]).await?.remove(0))
    }

    /// The block of each of `refs`, which are inline or must be stored.
    pub(super) async fn blocks(&mut self, refs: &[&Ref]) -> Result<Vec<Bytes>, Error> {
        let stored = refs.iter().map(|node| node.link()).filter(|link| link.inline().is_none());
        let nodes: Vec<_> =
            stored.map(|link| self.graph.node_of(link)).collect::<Result<_, _>>()?;
        let mut read = Vec::with_capacity(nodes.len());
        self.read(&nodes, |dag, node, block| read.push(block.ok_or_else(|| dag.unavailable(node))))
            .await?;
        let mut read = read.into_iter();
        let block = |node: &&Ref| match node.link().inline() {
            Some(content) => Some(Ok(Bytes::copy_from_slice(content))),
            None => read.next(),
        };
        refs.iter().filter_map(block).collect()
    }
}

impl Ref {
    /// The error for a block that is not the UnixFS that it should be.
    pub(super) fn malformed(&self, cause: Malformed) -> Error {
        match self.link().to_cid() {
            Some(cid) => Corrupt::Block(cid.into(), cause).into(),
            None => cause.into(),
        }
    }
}
