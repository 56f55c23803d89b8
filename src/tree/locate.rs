//! Finding the tree of a revision, and the entry at a path in it.

use bytes::Bytes;
use cid::Cid;

use super::{Body, Node, Ref};
use crate::dag::Dag;
use crate::error::{Corrupt, Error, Malformed};
use crate::format::{Codec, Path, RevisionLinks};

impl Dag {
    /// The root of `target` if it is a revision, and otherwise `target` itself.
    pub(crate) async fn tree(&mut self, target: Cid) -> Result<Ref, Error> {
        let target = Ref::from(&target);
        if target.link().codec() != Codec::DAG_CBOR.code() {
            return Ok(target);
        }
        let block = self.block(&target).await?;
        Ok(RevisionLinks::parse(Codec::DAG_CBOR.code(), &block).map_or(target, |r| r.root.into()))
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
        match node.link().inline() {
            Some(content) => Ok(Bytes::copy_from_slice(content)),
            None => {
                let node = self.graph.node_of(node.link())?;
                self.read_one(node).await
            }
        }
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
