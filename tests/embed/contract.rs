//! The contract check passes sound stores, and names the rule that each flawed one breaks.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Barrier, Mutex};

use dagsync::future::Unblock;
use dagsync::store::Mark;
use dagsync::testing::{self, Rule};
use dagsync::{
    AsyncStore, Block, Bytes, Cid, Codec, HashFn, MemoryStore, Multihash, Name, Selection, Store,
    StoreError, StoreResult, Swap, Swapped,
};

#[test]
fn the_memory_store_passes_with_any_hash() {
    for hash in [None, Some(HashFn::SHA2_256), Some(HashFn::SHA2_512)] {
        testing::check(&MemoryStore::with_hash(hash)).unwrap();
    }
    let store = MemoryStore::new();
    testing::check_races(|| store.clone()).unwrap();
}

#[tokio::test]
async fn a_store_on_a_thread_pool_passes_in_a_spawned_task() {
    let store = Unblock::new(MemoryStore::new());
    tokio::spawn(async move { testing::check_async(&store).await }).await.unwrap().unwrap();
}

#[test]
fn a_store_in_use_is_refused_untouched() {
    let store = MemoryStore::new();
    store.commit(&"main".parse().unwrap(), store.add(Codec::RAW, "precious"));
    assert_eq!(testing::check(&store).unwrap_err().rule, Rule::Setup);
    assert_eq!(testing::check_races(|| store.clone()).unwrap_err().rule, Rule::Setup);
    assert_eq!((store.len(), store.names().unwrap().len()), (2, 1));
}

#[test]
fn each_flaw_breaks_its_rule() {
    use Flaw::*;
    testing::check(&Flawed::new(Sound)).unwrap();
    for (rule, flaws) in [
        (Rule::Blocks, &[EmptyIsAbsent, SkipsAbsent, StrictBudget, RefusesRepeats, FewKeys][..]),
        (Rule::Names, &[FoldsCase, UpgradesCids]),
        (Rule::Swap, &[Overwrites, HidesTheWinner, StopsAtALoss]),
        (Rule::Tombstone, &[NeverDeletes, DeletesBlindly]),
        (Rule::Hints, &[MarksAnyBlock, IgnoresScope, MarksEarly, RestampsOnPut, OldestFirst]),
        (Rule::Discard, &[KeepsDiscarded]),
    ] {
        for &flaw in flaws {
            let breach = testing::check(&Flawed::new(flaw)).expect_err(&format!("{flaw:?}"));
            assert_eq!(breach.rule, rule, "{flaw:?}: {breach}");
        }
    }
}

#[test]
fn a_swap_that_threads_can_split_is_caught() {
    let store = Flawed::new(Flaw::SplitsTheSwap);
    assert_eq!(testing::check_races(|| &store).unwrap_err().rule, Rule::Race);
}

#[tokio::test]
async fn only_an_async_store_that_awaits_inside_its_swap_is_caught() {
    testing::check_async(&Minimal { store: MemoryStore::new(), atomic: true }).await.unwrap();
    let racy = Minimal { store: MemoryStore::new(), atomic: false };
    assert_eq!(testing::check_async(&racy).await.unwrap_err().rule, Rule::Race);
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Flaw {
    Sound,
    EmptyIsAbsent,
    SkipsAbsent,
    StrictBudget,
    RefusesRepeats,
    FewKeys,
    FoldsCase,
    UpgradesCids,
    Overwrites,
    HidesTheWinner,
    StopsAtALoss,
    NeverDeletes,
    DeletesBlindly,
    SplitsTheSwap,
    MarksAnyBlock,
    IgnoresScope,
    MarksEarly,
    RestampsOnPut,
    OldestFirst,
    KeepsDiscarded,
}

struct Flawed {
    store: MemoryStore,
    flaw: Flaw,
    put_again: Mutex<Vec<Multihash>>,
    binds: AtomicUsize,
    two_binds: Barrier,
}

impl Flawed {
    fn new(flaw: Flaw) -> Self {
        let (put_again, binds) = Default::default();
        Self { store: MemoryStore::new(), flaw, put_again, binds, two_binds: Barrier::new(2) }
    }

    fn swap(&self, mut swap: Swap) -> Swapped {
        let current = self.store.target(&swap.name);
        match self.flaw {
            Flaw::FoldsCase => swap.name = swap.name.as_str().to_lowercase().parse().unwrap(),
            Flaw::UpgradesCids => swap.new = swap.new.map(|cid| cid.into_v1().unwrap()),
            Flaw::Overwrites => swap.old = current,
            Flaw::NeverDeletes => swap.new = swap.new.or(current),
            Flaw::DeletesBlindly if swap.new.is_none() => swap.old = current,
            Flaw::SplitsTheSwap if self.binds.fetch_add(1, Ordering::Relaxed) < 2 => {
                self.two_binds.wait();
                self.store.set(&swap.name, swap.new.unwrap());
                return Swapped::Done;
            }
            _ => {}
        }
        match self.store.bind(&[swap]).unwrap()[0] {
            Swapped::Lost(_) if self.flaw == Flaw::HidesTheWinner => Swapped::Lost(None),
            swapped => swapped,
        }
    }
}

impl Store for Flawed {
    fn has(&self, keys: &[Multihash]) -> StoreResult<Vec<bool>> {
        self.store.has(keys)
    }

    fn get(&self, keys: &[Multihash], budget: usize) -> StoreResult<Vec<Option<Bytes>>> {
        let mut blocks = self.store.get(keys, budget)?;
        match self.flaw {
            Flaw::EmptyIsAbsent => blocks.iter_mut().for_each(|b| _ = b.take_if(|b| b.is_empty())),
            Flaw::SkipsAbsent => blocks.retain(Option::is_some),
            Flaw::StrictBudget => blocks.retain(|b| b.as_ref().is_none_or(|b| b.len() <= budget)),
            _ => {}
        }
        Ok(blocks)
    }

    fn put(&self, blocks: &[Block]) -> StoreResult<()> {
        for block in blocks.iter().filter(|block| self.store.block(block.cid()).is_some()) {
            match self.flaw {
                Flaw::RefusesRepeats => return Err(StoreError::new("UNIQUE constraint failed")),
                Flaw::RestampsOnPut => self.put_again.lock().unwrap().push(*block.key()),
                _ => {}
            }
        }
        self.store.put(blocks)
    }

    fn names(&self) -> StoreResult<Vec<(Name, Cid)>> {
        self.store.names()
    }

    fn bind(&self, swaps: &[Swap]) -> StoreResult<Vec<Swapped>> {
        let mut answers = Vec::new();
        for swap in swaps {
            answers.push(match answers.last() {
                Some(&lost @ Swapped::Lost(_)) if self.flaw == Flaw::StopsAtALoss => lost,
                _ => self.swap(swap.clone()),
            });
        }
        Ok(answers)
    }

    fn keys(&self) -> StoreResult<Option<Vec<Multihash>>> {
        let page = if self.flaw == Flaw::FewKeys { 1000 } else { usize::MAX };
        Ok(self.store.keys()?.map(|keys| keys.into_iter().take(page).collect()))
    }

    fn history(&self, tip: &Cid, budget: usize) -> StoreResult<Option<Vec<Bytes>>> {
        let mut blocks = self.store.history(tip, budget)?;
        blocks
            .iter_mut()
            .filter(|_| self.flaw == Flaw::OldestFirst)
            .for_each(|blocks| blocks.reverse());
        Ok(blocks)
    }

    fn discard(&self, keys: &[Multihash]) -> StoreResult<()> {
        self.store.discard(if self.flaw == Flaw::KeepsDiscarded { &[] } else { keys })
    }

    fn marks(&self, roots: &[Cid], scope: &Selection) -> StoreResult<Vec<Option<Mark>>> {
        let marks = self.store.marks(roots, scope)?.into_iter();
        let now = Mark(self.store.len() as u64);
        Ok(match self.flaw {
            Flaw::MarksAnyBlock => roots.iter().map(|r| self.store.block(r).map(|_| now)).collect(),
            Flaw::IgnoresScope => self.store.marks(roots, &Selection::all())?,
            Flaw::MarksEarly => marks.map(|mark| mark.map(|mark| Mark(mark.0 - 1))).collect(),
            _ => marks.collect(),
        })
    }

    fn newer(&self, keys: &[Multihash], mark: Mark) -> StoreResult<Vec<bool>> {
        let (newer, again) = (self.store.newer(keys, mark)?, self.put_again.lock().unwrap());
        Ok(keys.iter().zip(newer).map(|(key, newer)| newer || again.contains(key)).collect())
    }
}

/// Has only the required methods.
struct Minimal {
    store: MemoryStore,
    atomic: bool,
}

impl AsyncStore for Minimal {
    async fn has(&self, keys: &[Multihash]) -> StoreResult<Vec<bool>> {
        self.store.has(keys)
    }

    async fn get(&self, keys: &[Multihash], budget: usize) -> StoreResult<Vec<Option<Bytes>>> {
        self.store.get(keys, budget)
    }

    async fn put(&self, blocks: &[Block]) -> StoreResult<()> {
        self.store.put(blocks)
    }

    async fn names(&self) -> StoreResult<Vec<(Name, Cid)>> {
        self.store.names()
    }

    async fn bind(&self, swaps: &[Swap]) -> StoreResult<Vec<Swapped>> {
        let before = self.store.fork();
        tokio::task::yield_now().await;
        let mut swaps = swaps.to_vec();
        for swap in swaps.iter_mut().filter(|s| !self.atomic && before.target(&s.name) == s.old) {
            swap.old = self.store.target(&swap.name);
        }
        self.store.bind(&swaps)
    }
}
