//! Changing some entries of a directory, without reading the shards that hold only others.

use alloc::{collections::BTreeMap, vec::Vec};
use core::mem;

use bytes::Bytes;
use hashbrown::HashSet;

use super::build::{MAX_UNSHARDED, Slot};
use super::listing::{MISPLACED, Page, Shard};
use super::{Body, Builder, Child, FileName, Meta, Node, Ref, is_safe, shown};
use crate::dag::Dag;
use crate::error::{Corrupt, Error, Unsupported};
use crate::format::unixfs::Hamt;

/// A directory, as far as it has been read.
#[derive(Default)]
pub(super) struct Editor {
    entries: BTreeMap<FileName, Child>,
    closed: Vec<Shard>,
    opened: HashSet<Ref>,
    /// The bytes of names and CIDs that edits have added, less those they have taken away.
    growth: isize,
    /// Whether its top holds only shards, as that of a directory which is rightly sharded does.
    is_large: bool,
}

impl Editor {
    /// Opens `top`, which is a directory, or starts a new one.
    pub(super) async fn open(dag: &mut Dag, top: Option<&Ref>) -> Result<Self, Error> {
        let mut this = Self::default();
        let Some(top) = top else { return Ok(this) };
        if let Body::Directory(listing) = dag.unixfs(top).await?.body {
            let is_foreign = listing.hamt.is_some_and(|hamt| hamt != Hamt::STANDARD);
            this.add(listing.open().map_err(|cause| top.malformed(cause))?)?;
            this.is_large = this.closed.len() as u64 == Hamt::STANDARD.fanout();
            this.read(dag, |_| is_foreign).await?;
        }
        Ok(this)
    }

    /// Reads where `names` are, or would be. Only those may then be asked for or set.
    pub(super) async fn reach(
        &mut self,
        dag: &mut Dag,
        names: Vec<&FileName>,
    ) -> Result<(), Error> {
        let mut hashes = Vec::from_iter(names.into_iter().map(|name| Hamt::hash(name)));
        hashes.sort_unstable();
        let is_needed = |shard: &Shard| {
            let (first, last) = shard.place.hashes().into_inner();
            hashes.get(hashes.partition_point(|&hash| hash < first)).is_some_and(|&h| h <= last)
        };
        self.read(dag, is_needed).await
    }

    pub(super) fn get(&self, name: &FileName) -> Option<&Child> {
        self.entries.get(name)
    }

    pub(super) fn set(&mut self, name: &FileName, child: Option<Child>) {
        let len = |child: &Child| child.listed_len(name) as isize;
        self.growth += child.as_ref().map_or(0, len);
        let old = match child {
            Some(child) => self.entries.insert(name.clone(), child),
            None => self.entries.remove(name),
        };
        self.growth -= old.as_ref().map_or(0, len);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.closed.is_empty()
    }

    /// Builds the directory as a snapshot would.
    pub(super) async fn finish(
        mut self,
        dag: &mut Dag,
        builder: &mut Builder,
        meta: Meta,
    ) -> Result<Child, Error> {
        // Whether it stays sharded depends on its size, of which at most the threshold is read.
        while !self.closed.is_empty() && (self.growth < 0 || !self.is_large) {
            let read: usize = self.entries.iter().map(|(name, child)| child.listed_len(name)).sum();
            // A shard holds at least two entries, each with a digest.
            if read + self.closed.len() * 2 * dag.graph.hash().digest_len() > MAX_UNSHARDED {
                break;
            }
            let mut few = 0..8 + self.opened.len();
            self.read_once(dag, |_| few.next().is_some()).await?;
        }
        let built = match self.closed.is_empty() {
            true => {
                let entries = self.entries.iter().map(|(name, child)| (&name[..], child.clone()));
                builder.directory(&Vec::from_iter(entries), meta)
            }
            false => {
                let entries = self.entries.iter().map(|(name, child)| Slot::entry(name, child));
                builder.sharded(entries.chain(self.closed.iter().map(Slot::shard)).collect(), meta)
            }
        };
        built.map_err(|name| Unsupported::NameHash(shown(name)).into())
    }

    async fn read(
        &mut self,
        dag: &mut Dag,
        is_needed: impl Fn(&Shard) -> bool,
    ) -> Result<(), Error> {
        while self.read_once(dag, &is_needed).await? {}
        Ok(())
    }

    /// Opens the shards that `is_needed` picks, and returns whether there were any.
    async fn read_once(
        &mut self,
        dag: &mut Dag,
        is_needed: impl FnMut(&Shard) -> bool,
    ) -> Result<bool, Error> {
        let needed: Vec<_>;
        (needed, self.closed) = mem::take(&mut self.closed).into_iter().partition(is_needed);
        let blocks = dag.blocks(&Vec::from_iter(needed.iter().map(|shard| &shard.node))).await?;
        for (shard, block) in needed.iter().zip(blocks) {
            self.open_shard(shard, block)?;
        }
        Ok(!needed.is_empty())
    }

    fn open_shard(&mut self, shard: &Shard, block: Bytes) -> Result<(), Error> {
        let page = match self.opened.insert(shard.node.clone()) {
            true => Node::decode(shard.node.link().codec(), block).and_then(|n| shard.open(n)),
            false => Err(MISPLACED),
        };
        self.add(page.map_err(|cause| shard.node.malformed(cause))?)
    }

    fn add(&mut self, page: Page) -> Result<(), Error> {
        self.closed.extend(page.shards);
        for entry in page.entries {
            let child = Child { node: entry.node, weight: entry.weight.unwrap_or(0) };
            if !is_safe(&entry.name) {
                return Err(Corrupt::UnsafeName(shown(&entry.name)).into());
            } else if self.entries.insert(entry.name.clone(), child).is_some() {
                return Err(Corrupt::RepeatedName(shown(&entry.name)).into());
            }
        }
        Ok(())
    }
}
