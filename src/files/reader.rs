//! Reading UnixFS from a store. Every block is verified.

use std::sync::Mutex;

use bytes::Bytes;
use cid::Cid;
use hashbrown::HashMap;

use super::{Error, Result};
use crate::dag::Dag;
use crate::error::{Malformed, NotFound, StoreError};
use crate::format::Target;
use crate::format::{Codec, HashFn, Link, Path, Resolver, Revision, Step};
use crate::machine::{Config, Machine};
use crate::store::Store;
use crate::tree::{self, Body, Differences, FileName, Listing, Named, Node, Page, Ref};
use crate::{blocking, job};

/// The bytes that one `get` asks for. Each core holds about this much.
const BUDGET: usize = 1 << 20;
/// The most keys in one `get`.
pub(super) const BATCH: usize = 256;

impl Ref {
    pub(super) fn invalid(&self, cause: Malformed) -> Error {
        Error::Invalid(self.to_string(), cause)
    }
}

pub(super) struct TreeReader<'a, S: ?Sized> {
    pub(super) store: &'a S,
    pub(super) hash: HashFn,
    /// The parts of files that have been seen to hold only zeros, and their sizes.
    pub(super) holes: Mutex<HashMap<Ref, u64>>,
}

impl<'a, S: Store + ?Sized> TreeReader<'a, S> {
    pub(super) fn new(store: &'a S, hash: HashFn) -> Self {
        Self { store, hash, holes: Mutex::default() }
    }

    pub(super) fn resolve(&self, target: &Target) -> Result<Cid> {
        let resolve = |target: Target, path| {
            blocking::local(job::resolve(target, path, Config::default()), self.store)
        };
        let cid = match target {
            Target::Name(name) if !name.as_str().contains('~') => {
                return Ok(resolve(target.clone(), None)?);
            }
            Target::Name(_) => resolve(target.clone(), None)?,
            Target::Cid(cid) => *cid,
        };
        // Any other failure is met again, with the path that it affects.
        match resolve(cid.into(), "/".parse().ok()) {
            Err(thin @ crate::Error::NotFound(NotFound::Thin(_))) => Err(thin.into()),
            _ => Ok(cid),
        }
    }

    pub(super) fn revision(&self, target: Cid) -> Result<Option<Revision>> {
        match target.codec() == Codec::DAG_CBOR.code() {
            true => Ok(Revision::decode(&target, &self.block(&target)?)),
            false => Ok(None),
        }
    }

    /// The root of `target` if it is a revision, and otherwise `target` itself.
    pub(super) fn tree(&self, target: Cid) -> Result<Cid> {
        Ok(self.revision(target)?.map_or(target, |revision| revision.root))
    }

    /// What differs between two trees, unless that is more than `max` entries.
    pub(super) fn diff(&self, old: Option<&Ref>, new: &Ref, max: usize) -> Result<Differences> {
        let (old, new, config) = (old.cloned(), Some(new.clone()), Config::default());
        let machine = Machine::new(config.limits, |port| async move {
            tree::diff(&mut Dag::open(&port, &config).await?, old, new, max).await
        });
        let differences = blocking::local(machine, self.store)?;
        if differences.fault().is_some() {
            let damaged = differences.walk().filter_map(|(_, pair)| match pair.fault()? {
                crate::Error::Damaged(cid) => Some(*cid),
                _ => None,
            });
            self.discard(damaged.collect());
        }
        Ok(differences)
    }

    /// Has the store forget damaged blocks, if it can, so that the next snapshot or sync mends it.
    fn discard(&self, damaged: Vec<Cid>) {
        let config = Config::default();
        let machine = Machine::new(config.limits, |port| async move {
            let mut dag = Dag::open(&port, &config).await?;
            let nodes = dag.graph.nodes(&damaged)?;
            dag.discard(&nodes).await
        });
        _ = blocking::local(machine, self.store);
    }

    /// The node that `path` leads to in the tree of `target`.
    pub(super) fn locate(&self, target: Cid, path: Option<&Path>) -> Result<Ref> {
        let root = self.tree(target)?;
        let Some(path) = path else { return Ok(Ref::from(&root)) };
        let (mut resolver, mut step) = Resolver::new(self.hash, root, path.clone());
        while let Step::Read(cid) = step {
            step = resolver.supply(&self.block(&cid)?);
        }
        if let Step::Found(cid) = step {
            return Ok(Ref::from(&cid));
        }
        // The resolver finds only stored blocks, and the path may end on an inline one.
        path.segments().try_fold(Ref::from(&root), |node, segment| {
            let entries = match self.node(&node)?.body {
                Body::Directory(listing) => self.entries(&node, listing)?,
                _ => Vec::new(),
            };
            let entry = entries.into_iter().find(|entry| *entry.name == *segment.as_bytes());
            Ok(entry.ok_or_else(|| crate::Error::from(NotFound::Path(path.clone())))?.node)
        })
    }

    pub(super) fn node(&self, node: &Ref) -> Result<Node> {
        self.nodes([node]).next().expect("each ref has its node")
    }

    /// The node of each of `refs`, read in batches.
    pub(super) fn nodes<'r>(
        &self,
        refs: impl IntoIterator<Item = &'r Ref>,
    ) -> impl Iterator<Item = Result<Node>> {
        let refs: Vec<_> = refs.into_iter().collect();
        let mut fetched = Vec::new().into_iter();
        (0..refs.len()).map(move |place| {
            let (node, link) = (refs[place], refs[place].link());
            let block = match link.inline() {
                Some(content) => Bytes::copy_from_slice(content),
                None => {
                    let foreign = || node.invalid(Malformed("it does not use the store's hash"));
                    let cid =
                        link.to_cid().filter(|cid| self.hash.owns(cid)).ok_or_else(foreign)?;
                    if fetched.as_slice().is_empty() {
                        let ahead = refs[place..].iter().take(BATCH).map(|node| node.link());
                        let stored = ahead.filter(|link| link.is_ref(&self.hash));
                        let keys: Vec<_> = stored.map(|link| self.hash.wrap(link.digest)).collect();
                        // A failure may be that of a later block.
                        let alone = |_| self.store.get(&keys[..1], BUDGET);
                        fetched = self.store.get(&keys, BUDGET).or_else(alone)?.into_iter();
                    }
                    self.verify(&cid, fetched.next())?
                }
            };
            Node::decode(link.codec(), block).map_err(|cause| node.invalid(cause))
        })
    }

    fn block(&self, cid: &Cid) -> Result<Bytes> {
        match Link::from(cid).inline() {
            Some(content) => Ok(Bytes::copy_from_slice(content)),
            None => self.verify(cid, self.store.get(&[*cid.hash()], BUDGET)?.pop()),
        }
    }

    fn verify(&self, cid: &Cid, answer: Option<Option<Bytes>>) -> Result<Bytes> {
        match answer.ok_or_else(|| StoreError::new("the store answered a get with nothing"))? {
            Some(block) if self.hash.verifies(cid.hash().digest(), &block) => Ok(block),
            Some(_) => {
                self.discard(vec![*cid]);
                Err(crate::Error::Damaged(*cid).into())
            }
            None => Err(crate::Error::from(NotFound::Ref(*cid)).into()),
        }
    }

    /// All the entries of the directory `node`, sorted by name.
    pub(super) fn entries(&self, node: &Ref, listing: Listing) -> Result<Vec<Named>> {
        let invalid = |cause| node.invalid(cause);
        let Page { mut entries, mut shards } = listing.open().map_err(invalid)?;
        while !shards.is_empty() {
            let batch = shards.split_off(shards.len().saturating_sub(BATCH));
            for (shard, node) in batch.iter().zip(self.nodes(batch.iter().map(|shard| &shard.node)))
            {
                let page = shard.open(node?).map_err(invalid)?;
                entries.extend(page.entries);
                shards.extend(page.shards);
            }
        }
        entries.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }
}

/// What to call a file or symlink that is asked for by itself.
pub(super) fn lone_name<'a>(target: &'a Target, path: Option<&'a Path>, node: &Ref) -> FileName {
    let from_name = match target {
        Target::Name(name) => name.as_str().rsplit('/').next(),
        Target::Cid(_) => None,
    };
    match path.and_then(|path| path.segments().last()).or(from_name) {
        Some(name) if !matches!(name, "" | "." | "..") => name.as_bytes().into(),
        _ => node.to_string().as_bytes().into(),
    }
}
