//! A memory store that counts its work, and can withhold hints or damage blocks.

use std::collections::HashSet;
use std::sync::Mutex;

use dagsync::store::{Lease, Mark, follow_prev};
use dagsync::{
    Block, Bytes, Cid, HashFn, MemoryStore, Multihash, Name, Selection, Store, StoreResult, Swap,
    Swapped,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Work {
    /// Blocks read.
    pub reads: usize,
    /// The bytes in them.
    pub bytes: usize,
    /// Keys looked up by `has`, `newer` and `marks`.
    pub checks: usize,
    pub requests: usize,
}

#[derive(Default)]
pub struct Probe {
    pub inner: MemoryStore,
    pub no_hints: bool,
    work: Mutex<Work>,
    damaged: Mutex<HashSet<Multihash>>,
}

impl Probe {
    pub fn new(inner: &MemoryStore) -> Self {
        Self { inner: inner.clone(), ..Self::default() }
    }

    pub fn without_hints(inner: &MemoryStore) -> Self {
        Self { no_hints: true, ..Self::new(inner) }
    }

    /// The work since the last call.
    pub fn work(&self) -> Work {
        std::mem::take(&mut self.work.lock().unwrap())
    }

    /// Flips a bit of the block, until it is discarded.
    pub fn damage(&self, cid: &Cid) {
        self.damaged.lock().unwrap().insert(*cid.hash());
    }

    fn spoil(&self, key: &Multihash, block: &mut Option<Bytes>) {
        if self.damaged.lock().unwrap().contains(key) {
            let mut bytes = block.take().unwrap().to_vec();
            *bytes.last_mut().unwrap() ^= 1;
            *block = Some(bytes.into());
        }
    }

    fn count(&self, reads: &[Option<Bytes>], checks: usize) {
        let mut work = self.work.lock().unwrap();
        *work = Work {
            reads: work.reads + reads.len(),
            bytes: work.bytes
                + reads.iter().map(|block| block.as_ref().map_or(0, Bytes::len)).sum::<usize>(),
            checks: work.checks + checks,
            requests: work.requests + 1,
        };
    }
}

impl Store for Probe {
    fn has(&self, keys: &[Multihash]) -> StoreResult<Vec<bool>> {
        self.count(&[], keys.len());
        self.inner.has(keys)
    }

    fn get(&self, keys: &[Multihash], budget: usize) -> StoreResult<Vec<Option<Bytes>>> {
        let mut blocks = self.inner.get(keys, budget)?;
        self.count(&blocks, 0);
        keys.iter().zip(&mut blocks).for_each(|(key, block)| self.spoil(key, block));
        Ok(blocks)
    }

    fn history(&self, tip: &Cid, budget: usize) -> StoreResult<Option<Vec<Bytes>>> {
        if self.no_hints {
            return Ok(None);
        }
        let blocks = follow_prev(tip, budget, |key| {
            let mut block = self.inner.get(&[*key], 1)?.remove(0);
            self.spoil(key, &mut block);
            Ok(block)
        })?;
        self.count(&Vec::from_iter(blocks.iter().cloned().map(Some)), 0);
        Ok(Some(blocks))
    }

    fn put(&self, blocks: &[Block]) -> StoreResult<()> {
        self.inner.put(blocks)
    }

    fn names(&self) -> StoreResult<Vec<(Name, Cid)>> {
        self.inner.names()
    }

    fn bind(&self, swaps: &[Swap]) -> StoreResult<Vec<Swapped>> {
        self.inner.bind(swaps)
    }

    fn holed(&self) -> StoreResult<Option<Vec<(Name, Cid, dagsync::Holes)>>> {
        if self.no_hints { Ok(None) } else { self.inner.holed() }
    }

    fn rebind(&self, rebinds: &[dagsync::Rebind]) -> StoreResult<Vec<Swapped>> {
        self.inner.rebind(rebinds)
    }

    fn hash(&self) -> StoreResult<Option<HashFn>> {
        self.inner.hash()
    }

    fn begin(&self, hash: HashFn) -> StoreResult<Lease> {
        self.inner.begin(hash)
    }

    fn end(&self) -> StoreResult<()> {
        self.inner.end()
    }

    fn intend(&self, names: &[Name]) -> StoreResult<()> {
        self.inner.intend(names)
    }

    fn orphans(&self) -> StoreResult<Vec<Multihash>> {
        self.inner.orphans()
    }

    fn receipt(&self, names: &[Name], keys: &[Multihash]) -> StoreResult<()> {
        self.inner.receipt(names, keys)
    }

    fn received(&self, scope: &Selection) -> StoreResult<Vec<Multihash>> {
        self.inner.received(scope)
    }

    fn suspects(&self) -> StoreResult<Vec<Name>> {
        self.inner.suspects()
    }

    fn keys(&self) -> StoreResult<Option<Vec<Multihash>>> {
        self.inner.keys()
    }

    fn discard(&self, keys: &[Multihash]) -> StoreResult<()> {
        self.damaged.lock().unwrap().retain(|key| !keys.contains(key));
        self.inner.discard(keys)
    }

    fn marks(&self, roots: &[Cid], scope: &Selection) -> StoreResult<Vec<Option<Mark>>> {
        if self.no_hints {
            return Ok(vec![None; roots.len()]);
        }
        self.count(&[], roots.len());
        self.inner.marks(roots, scope)
    }

    fn newer(&self, keys: &[Multihash], mark: Mark) -> StoreResult<Vec<bool>> {
        assert!(!self.no_hints, "a mark came from nowhere");
        self.count(&[], keys.len());
        self.inner.newer(keys, mark)
    }
}
