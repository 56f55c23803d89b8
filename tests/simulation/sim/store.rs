//! A store that does the least that the contract allows, and checks itself at every change.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use dagsync::store::{Mark, follow_prev, get_each};
use dagsync::{Block, Bytes, Cid, Multihash, Name, Selection, Store, StoreResult, Swap, Swapped};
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
    /// Every binding so far, with the clock at the time.
    marks: Vec<(Cid, Name, u64)>,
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

    /// Does what a local writer might: commits, moves or deletes a name, or leaves orphans.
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
        self.assert_names_complete();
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
            let State { blocks, names, marks, clock, .. } = &mut *self.state.borrow_mut();
            blocks.values_mut().for_each(|block| block.durable = true);
            names.remove(name);
            names.extend(target.map(|target| (name.clone(), target)));
            marks.extend(target.map(|target| (target, name.clone(), *clock)));
        }
        self.assert_names_complete();
    }

    fn assert_names_complete(&self) {
        for (name, target) in &self.state.borrow().names {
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
        get_each(keys, budget, |key| Ok(self.find(key, |block| block.data.clone())))
    }

    fn history(&self, tip: &Cid, budget: usize) -> StoreResult<Option<Vec<Bytes>>> {
        let mut blocks = follow_prev(tip, budget, |key| Ok(self.find(key, |b| b.data.clone())))?;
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
        self.state.borrow().blocks.get(&id(key)).filter(|block| block.key == *key).map(read)
    }
}
