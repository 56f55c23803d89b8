//! A check that a store keeps the contract, to run in your own tests.
//!
//! ```
//! use dagsync::{MemoryStore, testing};
//!
//! testing::check(&MemoryStore::new())?;
//!
//! let shared = MemoryStore::new();
//! testing::check_races(|| shared.clone())?;
//! # Ok::<(), testing::Breach>(())
//! ```
//!
//! The checks write a few megabytes of blocks and some names, so they refuse a store that already
//! has a name. An optional method passes if it keeps its default. No check can see whether `bind`
//! makes blocks durable, since that takes a power cut.

mod blocks;
mod hints;
mod holes;
mod names;
mod receipts;
mod subject;
mod sync;

use core::pin::pin;
use core::task::{Context, Poll, Waker};
use std::{fmt, panic, thread};

use crate::future::Serve;
use crate::store::{Immediate, Store};
use subject::{Checked, Subject};

/// Checks every rule against an empty [`Store`], one call at a time.
pub fn check(store: &(impl Store + ?Sized)) -> Result<(), Breach> {
    now(check_async(&Immediate(store)))
}

/// Checks every rule against an empty [`AsyncStore`](crate::AsyncStore), or whatever else the async
/// driver accepts. Some calls overlap, as they do under that driver.
pub async fn check_async(store: &impl Serve) -> Result<(), Breach> {
    let subject = &Rule::Setup.require(Subject::empty(store).await)?;
    Rule::Blocks.require(subject.session(blocks::check(subject)).await)?;
    Rule::Names.require(subject.session(names::check_listing(subject)).await)?;
    Rule::Swap.require(subject.session(names::check_swaps(subject)).await)?;
    Rule::Tombstone.require(subject.session(names::check_tombstones(subject)).await)?;
    Rule::Race.require(subject.session(names::check_overlap(subject)).await)?;
    Rule::Hints.require(hints::check(subject).await)?;
    Rule::Receipts.require(receipts::check(subject).await)?;
    Rule::Holes.require(subject.session(holes::check(subject)).await)?;
    Rule::Sync.require(sync::check(subject).await)?;
    Rule::Discard.require(subject.session(hints::check_discard(subject)).await)
}

/// Checks that swaps from several threads never both win.
///
/// Each thread calls `open` for its own handle on one and the same empty store.
pub fn check_races<S: Store>(open: impl Fn() -> S + Sync) -> Result<(), Breach> {
    let store = Immediate(open());
    let subject = Rule::Setup.require(now(Subject::empty(&store)))?;
    let hash = subject.hash;
    let compete = &|racer| {
        let subject = Subject { store: &Immediate(open()), hash };
        now(subject.session(names::compete(&subject, racer)))
    };
    let wins: Checked<Vec<_>> = thread::scope(|scope| {
        let racers: Vec<_> =
            (0..names::RACERS).map(|racer| scope.spawn(move || compete(racer))).collect();
        let joined = racers.into_iter().map(|racer| racer.join());
        joined.map(|wins| wins.unwrap_or_else(|cause| panic::resume_unwind(cause))).collect()
    });
    Rule::Race
        .require(wins.and_then(|wins| now(subject.session(names::check_wins(&subject, wins)))))
}

fn now<T>(future: impl Future<Output = T>) -> T {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(value) => value,
        Poll::Pending => unreachable!("an immediate store never waits"),
    }
}

/// The first rule that a store broke. It prints as a sentence, even from `unwrap`.
#[derive(Clone, thiserror::Error)]
#[error("the store breaks the rule that {rule}: {detail}")]
#[non_exhaustive]
pub struct Breach {
    /// The rule.
    pub rule: Rule,
    /// What the store was asked, and what it answered.
    pub detail: String,
}

impl fmt::Debug for Breach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A part of the store contract.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rule {
    /// The store under test answers `hash` and `names`, and has no names.
    Setup,
    /// `has`, `get` and `keys` see exactly what was `put`, by whole multihash.
    Blocks,
    /// `names` and `names_in` return each bound name once, byte for byte, with its exact CID.
    Names,
    /// `bind` compares and swaps each name on its own, and rings the bell.
    Swap,
    /// A deleted name behaves as one that never existed.
    Tombstone,
    /// Of overlapping swaps from one target, only one wins.
    Race,
    /// `marks`, `newer` and `history` never claim more than is true.
    Hints,
    /// `received` lists only what is on an open receipt within the scope.
    Receipts,
    /// `rebind` swaps a name together with its holes, `holed` lists them, and they get no mark.
    Holes,
    /// Real sessions fill the store and read it back.
    Sync,
    /// `discard` forgets the blocks and every mark, or fails.
    Discard,
}

impl Rule {
    fn require<T>(self, verdict: Checked<T>) -> Result<T, Breach> {
        verdict.map_err(|detail| Breach { rule: self, detail })
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Setup => "a check starts from a working store with no names",
            Self::Blocks => "blocks read back as they were put",
            Self::Names => "names read back as they were bound",
            Self::Swap => "`bind` is a compare-and-swap of each name",
            Self::Tombstone => "a deleted name is an absent name",
            Self::Race => "only one of several racing swaps wins",
            Self::Hints => "hints never claim more than is true",
            Self::Receipts => "`received` lists only what pushes within the scope delivered",
            Self::Holes => "holes are swapped with their name",
            Self::Sync => "a sync moves every block and name",
            Self::Discard => "`discard` forgets the blocks and all marks",
        })
    }
}
