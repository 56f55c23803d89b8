//! A store in memory, with every optional part of the contract.

use alloc::{collections::BTreeMap, collections::BTreeSet, format, sync::Arc, vec::Vec};
use core::fmt;

use bytes::Bytes;
use cid::Cid;
use hashbrown::{HashMap, HashSet};

use super::orphans::Orphans;
use super::receipts::Receipts;
use super::{
    Bell, Lease, Lock, Mark, Rebind, Store, StoreResult, Swap, Swapped, check_hashes, follow_prev,
    get_each,
};
use crate::error::StoreError;
use crate::format::{Block, Codec, Digests, HashFn, Holes, Multihash, Name, Selection};

/// A store in memory. Its clones share one content.
///
/// ```
/// use dagsync::{Codec, MemoryStore};
///
/// let store = MemoryStore::new();
/// let greeting = store.add(Codec::RAW, "hello");
/// let revision = store.commit(&"main".parse()?, greeting);
/// assert_eq!(store.target(&"main".parse()?), Some(revision));
/// # Ok::<(), dagsync::InvalidName>(())
/// ```
#[derive(Clone)]
pub struct MemoryStore(Arc<Lock<Tables>>, Bell);

#[derive(Clone)]
struct Tables {
    hash: Option<HashFn>,
    /// A block's number is its stamp, and the number of blocks is the clock.
    digests: Digests,
    blocks: Vec<Option<Bytes>>,
    /// Blocks that were discarded once. They may lie under any root, whatever their number.
    mended: HashSet<u32>,
    names: BTreeMap<Name, Cid>,
    holes: BTreeMap<Name, Holes>,
    marks: HashMap<Cid, (Mark, BTreeSet<Name>)>,
    orphans: Orphans,
    receipts: Receipts,
}

impl MemoryStore {
    /// An empty store that uses sha2-256.
    pub fn new() -> Self {
        Self::with_hash(Some(HashFn::SHA2_256))
    }

    /// An empty store that uses `hash`. With `None`, it takes the function of its first data.
    pub fn with_hash(hash: impl Into<Option<HashFn>>) -> Self {
        let hash = hash.into();
        Self(
            Arc::new(Lock::new(Tables {
                hash,
                digests: Digests::new(hash.map_or(0, |hash| hash.digest_len())),
                blocks: Vec::new(),
                mended: HashSet::new(),
                names: BTreeMap::new(),
                holes: BTreeMap::new(),
                marks: HashMap::new(),
                orphans: Orphans::default(),
                receipts: Receipts::default(),
            })),
            Bell::default(),
        )
    }

    /// A separate store that starts with the same content.
    #[must_use]
    pub fn fork(&self) -> Self {
        Self(Arc::new(Lock::new(self.0.read().clone())), Bell::default())
    }

    /// Hashes and stores `data`, and returns its CIDv1.
    pub fn add(&self, codec: Codec, data: impl Into<Bytes>) -> Cid {
        let mut content = self.0.write();
        let block = Block::new(content.fix_hash(HashFn::SHA2_256), codec, data);
        content.insert(&block);
        *block.cid()
    }

    /// Points `name` at `target`, whose whole closure the caller has stored.
    pub fn set(&self, name: &Name, target: Cid) {
        self.0.write().set(name, Some(target), &Holes::default());
        self.1.ring();
    }

    /// Where `name` points.
    pub fn target(&self, name: &Name) -> Option<Cid> {
        self.0.read().names.get(name).copied()
    }

    /// The content of the block that `cid` names.
    pub fn block(&self, cid: &Cid) -> Option<Bytes> {
        self.0.read().get(cid.hash()).cloned()
    }

    /// The number of blocks.
    pub fn len(&self) -> usize {
        let content = self.0.read();
        let discarded = content.mended.iter().filter(|&&id| content.blocks[id as usize].is_none());
        content.blocks.len() - discarded.count()
    }

    /// Whether there are no blocks.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl Tables {
    /// The store's hash function, which becomes `offered` if it has none yet.
    fn fix_hash(&mut self, offered: HashFn) -> HashFn {
        *self.hash.get_or_insert_with(|| {
            self.digests = Digests::new(offered.digest_len());
            offered
        })
    }

    #[inline]
    fn find(&self, key: &Multihash) -> Option<u32> {
        self.digests
            .find(key.digest())
            .filter(|_| self.hash.is_some_and(|h| h.code() == key.code()))
    }

    #[inline]
    fn get(&self, key: &Multihash) -> Option<&Bytes> {
        self.blocks[self.find(key)? as usize].as_ref()
    }

    #[inline]
    fn insert(&mut self, block: &Block) {
        let id = self.digests.insert(block.key().digest()).expect("memory runs out before numbers");
        match self.blocks.get_mut(id as usize) {
            Some(stored) => drop(stored.get_or_insert_with(|| block.data().clone())),
            None => {
                self.blocks.push(Some(block.data().clone()));
                self.orphans.add(id);
            }
        }
    }

    fn set(&mut self, name: &Name, target: Option<Cid>, holes: &Holes) {
        match holes.is_whole() {
            true => self.holes.remove(name),
            false => self.holes.insert(name.clone(), holes.clone()),
        };
        let Some(target) = target else {
            self.names.remove(name);
            return;
        };
        self.names.insert(name.clone(), target);
        let now = Mark(self.blocks.len() as u64);
        if let Some(root) = holes.marked(&target) {
            self.marks.entry(root).or_insert((now, BTreeSet::new())).1.insert(name.clone());
        }
        self.orphans.bound(name);
    }

    /// Applies each swap whose name has the old holes beside it, if any are given.
    fn swap<'a>(
        &mut self,
        swaps: impl Iterator<Item = (&'a Swap, Option<&'a Holes>, &'a Holes)>,
    ) -> Vec<Swapped> {
        let (mut results, mut moved, whole) = (Vec::new(), HashSet::new(), Holes::default());
        for (Swap { name, old, new }, old_holes, holes) in swaps {
            let current = self.names.get(name).copied();
            let is_stale =
                old_holes.is_some_and(|old| old != self.holes.get(name).unwrap_or(&whole));
            if current != *old || is_stale {
                results.push(Swapped::Lost(current));
                continue;
            }
            self.set(name, *new, holes);
            moved.insert(name);
            results.push(Swapped::Done);
        }
        self.receipts.close(|name| moved.contains(name));
        results
    }

    fn keys(&self, ids: impl Iterator<Item = u32>) -> Vec<Multihash> {
        let stored = ids.filter(|&id| self.blocks[id as usize].is_some());
        stored.filter_map(|id| Some(self.hash?.wrap(self.digests.get(id)))).collect()
    }
}

impl Store for MemoryStore {
    fn has(&self, keys: &[Multihash]) -> StoreResult<Vec<bool>> {
        let content = self.0.read();
        content.digests.warm(keys.iter().map(Multihash::digest));
        Ok(keys.iter().map(|key| content.get(key).is_some()).collect())
    }

    fn get(&self, keys: &[Multihash], budget: usize) -> StoreResult<Vec<Option<Bytes>>> {
        let content = self.0.read();
        content.digests.warm(keys.iter().map(Multihash::digest));
        get_each(keys, budget, |key| Ok(content.get(key).cloned()))
    }

    fn put(&self, blocks: &[Block]) -> StoreResult<()> {
        let mut content = self.0.write();
        check_hashes(content.fix_hash(HashFn::SHA2_256), blocks)?;
        content.digests.warm(blocks.iter().map(|block| block.key().digest()));
        blocks.iter().for_each(|block| content.insert(block));
        Ok(())
    }

    fn names(&self) -> StoreResult<Vec<(Name, Cid)>> {
        Ok(self.0.read().names.iter().map(|(name, &target)| (name.clone(), target)).collect())
    }

    fn bind(&self, swaps: &[Swap]) -> StoreResult<Vec<Swapped>> {
        let whole = Holes::default();
        let swapped = self.0.write().swap(swaps.iter().map(|swap| (swap, None, &whole)));
        self.1.ring();
        Ok(swapped)
    }

    fn names_in(&self, selection: &Selection) -> StoreResult<Option<Vec<(Name, Cid)>>> {
        let content = self.0.read();
        let entry = |(name, &target): (&Name, &Cid)| (name.clone(), target);
        let exact = selection.names().filter_map(|name| content.names.get_key_value(name));
        Ok(Some(match selection.prefixes().next() {
            None => exact.map(entry).collect(),
            // Names are sorted by length first, so those of one prefix lie apart.
            Some(_) => {
                content.names.iter().filter(|it| selection.matches(it.0)).map(entry).collect()
            }
        }))
    }

    fn bell(&self) -> StoreResult<Option<Bell>> {
        Ok(Some(self.1.clone()))
    }

    fn holed(&self) -> StoreResult<Option<Vec<(Name, Cid, Holes)>>> {
        let content = self.0.read();
        let entry = |(name, holes): (&Name, &Holes)| {
            Some((name.clone(), *content.names.get(name)?, holes.clone()))
        };
        Ok(Some(content.holes.iter().filter_map(entry).collect()))
    }

    fn rebind(&self, rebinds: &[Rebind]) -> StoreResult<Vec<Swapped>> {
        let swapped =
            self.0.write().swap(rebinds.iter().map(|it| (&it.swap, Some(&it.old), &it.new)));
        self.1.ring();
        Ok(swapped)
    }

    fn hash(&self) -> StoreResult<Option<HashFn>> {
        Ok(self.0.read().hash)
    }

    fn begin(&self, hash: HashFn) -> StoreResult<Lease> {
        match self.0.write().fix_hash(hash) {
            ours if ours == hash => Ok(Lease::none()),
            ours => Err(StoreError::new(format!("the store uses {ours}, not {hash}"))),
        }
    }

    fn end(&self) -> StoreResult<()> {
        self.0.write().orphans.end();
        Ok(())
    }

    fn intend(&self, names: &[Name]) -> StoreResult<()> {
        let mut content = self.0.write();
        let next = content.blocks.len() as u32;
        content.orphans.intend(names, next);
        Ok(())
    }

    fn orphans(&self) -> StoreResult<Vec<Multihash>> {
        let content = self.0.read();
        Ok(content.keys(content.orphans.iter()))
    }

    fn receipt(&self, names: &[Name], keys: &[Multihash]) -> StoreResult<()> {
        self.0.write().receipts.add(names, keys);
        Ok(())
    }

    fn received(&self, scope: &Selection) -> StoreResult<Vec<Multihash>> {
        let content = self.0.read();
        let stored = content.receipts.within(scope).filter(|key| content.get(key).is_some());
        Ok(stored.copied().collect())
    }

    fn keys(&self) -> StoreResult<Option<Vec<Multihash>>> {
        let content = self.0.read();
        Ok(Some(content.keys(0..content.blocks.len() as u32)))
    }

    fn history(&self, tip: &Cid, budget: usize) -> StoreResult<Option<Vec<Bytes>>> {
        let content = self.0.read();
        follow_prev(tip, budget, |key| Ok(content.get(key).cloned())).map(Some)
    }

    fn discard(&self, keys: &[Multihash]) -> StoreResult<()> {
        let mut content = self.0.write();
        content.marks.clear();
        for key in keys {
            if let Some(id) = content.find(key) {
                content.blocks[id as usize] = None;
                content.mended.insert(id);
            }
        }
        Ok(())
    }

    fn suspects(&self) -> StoreResult<Vec<Name>> {
        let content = self.0.read();
        let is_marked = |name: &Name, root: &Cid| match content.holes.get(name) {
            None => content.marks.contains_key(root),
            Some(holes) => (holes.marked(root).and_then(|root| content.marks.get(&root)))
                .is_some_and(|(_, names)| names.contains(name)),
        };
        let unmarked = content.names.iter().filter(|(name, root)| !is_marked(name, root));
        Ok(unmarked.map(|(name, _)| name.clone()).collect())
    }

    fn marks(&self, roots: &[Cid], scope: &Selection) -> StoreResult<Vec<Option<Mark>>> {
        let content = self.0.read();
        let mark = |root| {
            let (mark, names) = content.marks.get(root)?;
            names.iter().any(|name| scope.matches(name)).then_some(*mark)
        };
        Ok(roots.iter().map(mark).collect())
    }

    fn newer(&self, keys: &[Multihash], mark: Mark) -> StoreResult<Vec<bool>> {
        let content = self.0.read();
        let newer = |id: u32| u64::from(id) >= mark.0 && !content.mended.contains(&id);
        Ok(keys.iter().map(|key| content.find(key).is_some_and(newer)).collect())
    }
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let content = self.0.read();
        f.debug_struct("MemoryStore")
            .field("hash", &content.hash)
            .field("blocks", &content.blocks.len())
            .field("names", &content.names)
            .finish()
    }
}
