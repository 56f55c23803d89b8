//! The sessions of a server, and the places and the one buffer budget that they share.
//!
//! While the total is over the budget, a session that wants more waits for others to drain. Those
//! that hold their bytes without getting anywhere are cut off, the worst first.

use std::collections::HashMap;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::Interrupt;
use super::stall::Stall;
use crate::error::Limit;
use crate::machine::Progress;

pub(super) struct Budget {
    limit: usize,
    ledger: Mutex<Ledger>,
    released: Condvar,
    vacated: Condvar,
}

#[derive(Default)]
struct Ledger {
    sessions: HashMap<u64, Account>,
    /// Those of them that wait for a name to move, and so take no place.
    resting: usize,
    next_id: u64,
    total: usize,
    stopping: bool,
}

struct Account {
    held: usize,
    /// Blocks moved or checked, and when that last changed.
    headway: (u64, Instant),
    cut: Interrupt,
    stall: Stall,
    /// The limit for whose sake it was cut off.
    evicted: Option<Limit>,
    /// Its thread, while it waits for a name to move.
    resting: Option<Thread>,
}

impl Budget {
    /// A session that has moved no block for this long is not about to drain.
    const STALLED: Duration = Duration::from_millis(500);
    /// A session may hold this much without ever waiting: a batch of small blocks.
    const FREE: usize = 64 << 10;

    pub(super) fn new(limit: usize) -> Self {
        Self { limit, ledger: Mutex::default(), released: Condvar::new(), vacated: Condvar::new() }
    }

    /// Waits until there are fewer than `max` sessions at work, or `gives_up`. Returns whether there
    /// are. `max` is told how many more are resting.
    ///
    /// It cuts off the longest-stalled session once that has stalled for `patience`.
    pub(super) fn make_room(
        &self,
        max: impl Fn(usize) -> usize,
        patience: Duration,
        gives_up: impl Fn() -> bool,
    ) -> bool {
        self.with_room(max, patience, gives_up).is_some()
    }

    fn with_room(
        &self,
        max: impl Fn(usize) -> usize,
        patience: Duration,
        gives_up: impl Fn() -> bool,
    ) -> Option<MutexGuard<'_, Ledger>> {
        let mut ledger = self.ledger();
        while ledger.sessions.len() - ledger.resting >= max(ledger.resting) {
            if ledger.sessions.values().all(|account| account.evicted.is_none()) {
                let stopping = ledger.stopping;
                let accounts = ledger.sessions.values_mut().filter(|it| it.resting.is_none());
                let stalls = accounts.map(|account| (account.stall.duration(), account));
                match stalls.max_by_key(|&(stall, _)| stall) {
                    Some((stall, worst)) if stall >= patience => {
                        worst.evicted = Some(Limit::Connections);
                        (worst.cut)();
                    }
                    _ if stopping || gives_up() => return None,
                    _ => {}
                }
            }
            ledger = Self::wait(&self.vacated, ledger);
        }
        Some(ledger)
    }

    /// Admits a session that `cut` can interrupt.
    pub(super) fn admit(&self, cut: Interrupt) -> Share<'_> {
        let mut ledger = self.ledger();
        ledger.next_id += 1;
        let (id, headway, stall) = (ledger.next_id, (0, Instant::now()), Stall::default());
        ledger
            .sessions
            .insert(id, Account { held: 0, headway, cut, stall, evicted: None, resting: None });
        Share { budget: self, id }
    }

    /// Waits a moment, or until a session lets go of something.
    fn wait<'a>(event: &Condvar, ledger: MutexGuard<'a, Ledger>) -> MutexGuard<'a, Ledger> {
        let waited = event.wait_timeout(ledger, Self::STALLED / 5);
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    /// Interrupts every session.
    pub(super) fn stop(&self) {
        let mut ledger = self.ledger();
        ledger.stopping = true;
        for account in ledger.sessions.values() {
            (account.cut)();
            account.resting.iter().for_each(Thread::unpark);
        }
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        crate::host::lock(&self.ledger)
    }
}

impl Ledger {
    /// Cuts off stalled sessions until what the others hold fits `limit`.
    fn evict(&mut self, limit: usize) {
        let mut staying: Vec<_> =
            self.sessions.values_mut().filter(|account| account.evicted.is_none()).collect();
        let mut held: usize = staying.iter().map(|account| account.held).sum();
        let now = Instant::now();
        staying.retain(|account| {
            account.held > Budget::FREE && now - account.headway.1 >= Budget::STALLED
        });
        staying.sort_by_key(|account| account.held as u128 * (now - account.headway.1).as_millis());
        while held > limit
            && let Some(worst) = staying.pop()
        {
            held -= worst.held;
            worst.evicted = Some(Limit::Buffer);
            (worst.cut)();
        }
    }
}

/// One session's place in the budget.
pub(super) struct Share<'a> {
    budget: &'a Budget,
    id: u64,
}

impl Share<'_> {
    /// Gives up the session's place, unless `max` others have.
    pub(super) fn rest(&self, max: usize) -> bool {
        let ledger = &mut *self.budget.ledger();
        let account = ledger.sessions.get_mut(&self.id).filter(|_| ledger.resting < max);
        let Some(account) = account else { return false };
        account.resting = Some(thread::current());
        ledger.resting += 1;
        self.budget.vacated.notify_one();
        true
    }

    /// Takes a place again, as [`Budget::make_room`] finds one.
    pub(super) fn resume(&self, max: impl Fn(usize) -> usize, patience: Duration) {
        let room = self.budget.with_room(max, patience, || false);
        let ledger = &mut *room.unwrap_or_else(|| self.budget.ledger());
        if let Some(account) = ledger.sessions.get_mut(&self.id) {
            account.resting = None;
            account.stall.end();
            ledger.resting -= 1;
        }
    }

    /// Records what the session holds, and waits if that is too much. Returns whether it may go on.
    pub(super) fn update(&self, progress: &Progress) -> bool {
        let (mut ledger, limit) = (self.budget.ledger(), self.budget.limit);
        let Some(account) = ledger.sessions.get_mut(&self.id) else { return false };
        let before = std::mem::replace(&mut account.held, progress.buffered);
        let blocks = progress.blocks + progress.checked_blocks;
        if blocks != account.headway.0 || before <= Budget::FREE {
            account.headway = (blocks, Instant::now());
        }
        let was_over = ledger.total > limit;
        ledger.total = ledger.total - before + progress.buffered;
        if was_over && ledger.total <= limit {
            self.budget.released.notify_all();
        }

        // A session that holds nearly all there is has nobody to wait for, and its own limits.
        let must_wait =
            |ledger: &Ledger| ledger.total > limit && ledger.total - progress.buffered > limit / 8;
        let growing = progress.buffered > before.max(Budget::FREE);
        loop {
            if ledger.stopping || ledger.sessions[&self.id].evicted.is_some() {
                return false;
            } else if !growing || !must_wait(&ledger) {
                return true;
            }
            ledger.evict(limit);
            ledger = Budget::wait(&self.budget.released, ledger);
        }
    }

    pub(super) fn evicted(&self) -> Option<Limit> {
        self.budget.ledger().sessions[&self.id].evicted
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.budget.ledger().stopping
    }

    pub(super) fn stall(&self) -> Stall {
        self.budget.ledger().sessions[&self.id].stall.clone()
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        let mut ledger = self.budget.ledger();
        if let Some(account) = ledger.sessions.remove(&self.id) {
            ledger.total -= account.held;
            ledger.resting -= usize::from(account.resting.is_some());
        }
        self.budget.vacated.notify_one();
        self.budget.released.notify_all();
    }
}
