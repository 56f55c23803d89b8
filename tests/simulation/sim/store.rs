//! A store that does the least that the contract allows, and checks itself at every change.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use dagsync::job::{self, Commit};
use dagsync::store::{Mark, follow_prev, get_each};
use dagsync::{
    Block, Bytes, Cid, Config, Error, HashFn, Multihash, Name, Selection, Store, StoreResult, Swap,
    Swapped, blocking,
};
use fastrand::Rng;

use super::world::{Id, World, id};

pub struct SimStore<'a> {
    pub world: &'a World,
    pub hints: bool,
    rng: RefCell<Rng>,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    blocks: BTreeMap<Id, Stored>,
    names: BTreeMap<Name, Cid>,
    /// Every binding since the last loss, with the clock at the time.
    marks: Vec<(Cid, Name, u64)>,
    receipts: Vec<(Vec<Name>, Vec<Multihash>)>,
    /// A block that, unknown to the store, reads as absent or else with a bit flipped.
    rot: Option<(Id, bool)>,
    clock: u64,
    journal: Journal,
}

struct Stored {
    key: Multihash,
    data: Bytes,
    stamp: u64,
    durable: bool,
}

/// What sessions did to a store.
#[derive(Default)]
pub struct Journal {
    pub puts: BTreeSet<Id>,
    pub swaps: Vec<Swap>,
    pub lost_races: usize,
}

impl<'a> SimStore<'a> {
    pub fn new(world: &'a World, mut rng: Rng) -> Self {
        Self { world, hints: rng.u8(..4) > 0, rng: rng.into(), state: RefCell::default() }
    }

    pub fn targets(&self) -> BTreeMap<Name, Cid> {
        self.state.borrow().names.clone()
    }

    pub fn holds(&self, cid: &Cid) -> bool {
        self.state.borrow().blocks.contains_key(&id(cid.hash()))
    }

    pub fn holds_closure(&self, root: &Cid) -> bool {
        self.holds(root) && self.world.closure(root).iter().all(|cid| self.holds(cid))
    }

    pub fn take_journal(&self) -> Journal {
        std::mem::take(&mut self.state.borrow_mut().journal)
    }

    /// Whether some name lacks a block.
    pub fn is_damaged(&self) -> bool {
        self.state.borrow().rot.is_some() || !self.targets().values().all(|t| self.holds_closure(t))
    }

    /// Loses a block under a name, and knows it, as after an audit.
    pub fn lose_block(&self) {
        if let Some(cid) = self.named_block() {
            let state = &mut *self.state.borrow_mut();
            state.blocks.remove(&id(cid.hash()));
            state.marks.clear();
        }
    }

    /// Spoils a block under a name until [`Self::cure`], and does not know it.
    pub fn rot(&self) {
        let rot = self.named_block().map(|cid| (id(cid.hash()), self.rng.borrow_mut().bool()));
        self.state.borrow_mut().rot = rot;
    }

    pub fn cure(&self) {
        self.state.borrow_mut().rot = None;
    }

    /// Whether all that `root` reaches is stored and reads well.
    pub fn serves_closure(&self, root: &Cid) -> bool {
        let rotten =
            |cid: &Cid| self.state.borrow().rot.is_some_and(|(bad, _)| bad == id(cid.hash()));
        self.holds_closure(root) && !self.world.closure(root).iter().any(rotten)
    }

    fn named_block(&self) -> Option<Cid> {
        let mut rng = self.rng.borrow_mut();
        let target = rng.choice(self.targets().into_values())?;
        rng.choice(self.world.closure(&target).iter().copied())
    }

    /// Commits an edit of a name as a host would. Returns whether its history allowed that.
    pub fn commit(&self) -> bool {
        let world = self.world;
        let name = self.rng.borrow_mut().choice(&world.names).unwrap();
        let base = self.targets().get(name).copied();
        let base = base.filter(|base| world.is_revision(base));
        let (before, tip) = (self.targets().get(name).copied(), world.revise(base));
        let root = world.tree(tip);
        let block = |cid: &Cid| Block::verify(HashFn::SHA2_256, *cid, world.data(cid)).unwrap();
        let blocks = world.closure(&root).iter().map(block).collect();
        let job =
            job::commit_on(name.clone(), base, root, blocks, Commit::default(), Config::default());
        let committed = blocking::local(job, self);
        self.take_journal();

        let sound = base.is_none_or(|base| self.holds_closure(&base));
        let moves = sound && before == base && base.is_none_or(|base| world.tree(base) != root);
        match committed {
            Ok(change) => assert!(sound && change.status.is_ok() == (before == base)),
            Err(error) => {
                assert!(!sound && matches!(error, Error::DamagedHistory { .. }), "{error}")
            }
        }
        assert_eq!(self.targets().get(name).copied(), if moves { Some(tip) } else { before });
        sound
    }

    /// Does what a local writer might: adds a revision, moves or deletes a name, or leaves orphans.
    pub fn meddle(&self) {
        let (world, mut rng) = (self.world, self.rng.borrow_mut().fork());
        let name = rng.choice(&world.names).unwrap();
        let old = self.state.borrow().names.get(name).copied();
        let target = match rng.u8(..12) {
            0 => return self.set(name, None),
            1 | 2 => {
                let nodes = world.closure(&world.pick());
                return nodes.iter().filter(|_| rng.bool()).for_each(|cid| self.add(cid));
            }
            3 => world.pick(),
            4 => world.grow(),
            5 => world.revise(Some(world.pick())),
            6 => world.revise(Some(world.revise(old))),
            7 if rng.u8(..4) == 0 => {
                (0..12).fold(world.revise(old), |tip, _| world.revise(Some(tip)))
            }
            _ => world.revise(old),
        };
        world.closure(&target).iter().for_each(|cid| self.add(cid));
        self.set(name, Some(target));
    }

    /// Drops some of what no `bind` has made durable.
    pub fn lose_power(&self) {
        let mut rng = self.rng.borrow_mut();
        self.state.borrow_mut().blocks.retain(|_, block| block.durable || rng.bool());
        self.assert_marks_true();
    }

    fn add(&self, cid: &Cid) {
        let State { blocks, clock, .. } = &mut *self.state.borrow_mut();
        blocks.entry(id(cid.hash())).or_insert_with(|| {
            *clock += 1;
            Stored { key: *cid.hash(), data: self.world.data(cid), stamp: *clock, durable: false }
        });
    }

    fn set(&self, name: &Name, target: Option<Cid>) {
        {
            let State { blocks, names, marks, receipts, clock, .. } = &mut *self.state.borrow_mut();
            receipts.retain(|(names, _)| !names.contains(name));
            blocks.values_mut().for_each(|block| block.durable = true);
            names.remove(name);
            names.extend(target.map(|target| (name.clone(), target)));
            marks.extend(target.map(|target| (target, name.clone(), *clock)));
        }
        self.assert_marks_true();
    }

    /// Each binding leaves a mark, so this covers every name that no loss has touched.
    fn assert_marks_true(&self) {
        let state = self.state.borrow();
        let current = |(target, name, _): &&(Cid, Name, u64)| state.names.get(name) == Some(target);
        for (target, name, _) in state.marks.iter().filter(current) {
            assert!(self.holds_closure(target), "{name} has an incomplete closure");
        }
    }
}

impl Store for SimStore<'_> {
    fn has(&self, keys: &[Multihash]) -> StoreResult<Vec<bool>> {
        Ok(keys.iter().map(|key| self.find(key, |_| ()).is_some()).collect())
    }

    fn get(&self, keys: &[Multihash], budget: usize) -> StoreResult<Vec<Option<Bytes>>> {
        let budget = if self.rng.borrow_mut().bool() { budget } else { usize::MAX };
        get_each(keys, budget, |key| Ok(self.read(key)))
    }

    fn history(&self, tip: &Cid, budget: usize) -> StoreResult<Option<Vec<Bytes>>> {
        let mut blocks = follow_prev(tip, budget, |key| Ok(self.read(key)))?;
        blocks.truncate(self.rng.borrow_mut().usize(..8));
        Ok(self.hints.then_some(blocks))
    }

    fn put(&self, blocks: &[Block]) -> StoreResult<()> {
        for block in blocks {
            assert_eq!(*block.data(), self.world.data(block.cid()), "a block mismatches its hash");
            self.add(block.cid());
            self.state.borrow_mut().journal.puts.insert(id(block.key()));
        }
        Ok(())
    }

    fn names(&self) -> StoreResult<Vec<(Name, Cid)>> {
        Ok(self.targets().into_iter().rev().collect())
    }

    fn bind(&self, swaps: &[Swap]) -> StoreResult<Vec<Swapped>> {
        let apply = |swap: &Swap| {
            let current = self.state.borrow().names.get(&swap.name).copied();
            if current != swap.old {
                self.state.borrow_mut().journal.lost_races += 1;
                return Swapped::Lost(current);
            }
            self.set(&swap.name, swap.new);
            self.state.borrow_mut().journal.swaps.push(swap.clone());
            Swapped::Done
        };
        Ok(swaps.iter().map(apply).collect())
    }

    fn orphans(&self) -> StoreResult<Vec<Multihash>> {
        let state = self.state.borrow();
        let since = state.marks.last().map_or(0, |&(.., clock)| clock);
        Ok(state.blocks.values().filter(|b| b.stamp > since).map(|block| block.key).collect())
    }

    fn receipt(&self, names: &[Name], keys: &[Multihash]) -> StoreResult<()> {
        self.state.borrow_mut().receipts.push((names.to_vec(), keys.to_vec()));
        Ok(())
    }

    fn received(&self, scope: &Selection) -> StoreResult<Vec<Multihash>> {
        let receipts = &self.state.borrow().receipts;
        let within = receipts.iter().filter(|(names, _)| names.iter().all(|n| scope.matches(n)));
        Ok(within.flat_map(|(_, keys)| keys).copied().collect())
    }

    fn suspects(&self) -> StoreResult<Vec<Name>> {
        let State { names, marks, .. } = &*self.state.borrow();
        let unmarked = names.iter().filter(|(_, target)| !marks.iter().any(|m| m.0 == **target));
        Ok(unmarked.map(|(name, _)| name.clone()).collect())
    }

    fn keys(&self) -> StoreResult<Option<Vec<Multihash>>> {
        Ok(Some(self.state.borrow().blocks.values().map(|block| block.key).collect()))
    }

    fn discard(&self, keys: &[Multihash]) -> StoreResult<()> {
        assert!(!self.has(keys)?.contains(&true), "a sound block is discarded");
        self.state.borrow_mut().marks.clear();
        Ok(())
    }

    fn marks(&self, roots: &[Cid], scope: &Selection) -> StoreResult<Vec<Option<Mark>>> {
        let marks = &self.state.borrow().marks;
        let mark = |root| {
            let first = marks.iter().find(|(cid, name, _)| cid == root && scope.matches(name));
            first.filter(|_| self.hints).map(|&(.., clock)| Mark(clock))
        };
        Ok(roots.iter().map(mark).collect())
    }

    fn newer(&self, keys: &[Multihash], mark: Mark) -> StoreResult<Vec<bool>> {
        Ok(keys.iter().map(|key| self.find(key, |b| b.stamp > mark.0) == Some(true)).collect())
    }
}

impl SimStore<'_> {
    fn find<T>(&self, key: &Multihash, read: impl FnOnce(&Stored) -> T) -> Option<T> {
        let state = self.state.borrow();
        let is_seen = |block: &&Stored| block.key == *key && state.rot != Some((id(key), true));
        state.blocks.get(&id(key)).filter(is_seen).map(read)
    }

    fn read(&self, key: &Multihash) -> Option<Bytes> {
        let data = self.find(key, |block| block.data.clone())?;
        match data.split_last().filter(|_| self.state.borrow().rot == Some((id(key), false))) {
            Some((last, rest)) => Some([rest, &[last ^ 1]].concat().into()),
            None => Some(data),
        }
    }
}
