//! The sessions of a server, and the one buffer budget that they share.
//!
//! While the total is over the budget, a session that wants more waits for others to drain. Those
//! that hold their bytes without getting anywhere are cut off, the worst first.

use std::collections::HashMap;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::Interrupt;
use crate::machine::Progress;

pub(super) struct Budget {
    limit: usize,
    ledger: Mutex<Ledger>,
    released: Condvar,
}

#[derive(Default)]
struct Ledger {
    sessions: HashMap<u64, Account>,
    next_id: u64,
    total: usize,
    stopping: bool,
}

struct Account {
    held: usize,
    /// Blocks moved or checked, and when that last changed.
    headway: (u64, Instant),
    cut: Interrupt,
    evicted: bool,
}

impl Budget {
    /// A session that has moved no block for this long is not about to drain.
    const STALLED: Duration = Duration::from_millis(500);
    /// A session may hold this much without ever waiting: a batch of small blocks.
    const FREE: usize = 64 << 10;

    pub(super) fn new(limit: usize) -> Self {
        Self { limit, ledger: Mutex::default(), released: Condvar::new() }
    }

    /// Admits a session that `cut` can interrupt, unless there are `max` already.
    pub(super) fn admit(&self, max: usize, cut: Interrupt) -> Option<Share<'_>> {
        let mut ledger = self.ledger();
        if ledger.sessions.len() >= max {
            return None;
        }
        ledger.next_id += 1;
        let id = ledger.next_id;
        ledger
            .sessions
            .insert(id, Account { held: 0, headway: (0, Instant::now()), cut, evicted: false });
        Some(Share { budget: self, id })
    }

    /// Interrupts every session.
    pub(super) fn stop(&self) {
        let mut ledger = self.ledger();
        ledger.stopping = true;
        ledger.sessions.values().for_each(|account| (account.cut)());
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        crate::host::lock(&self.ledger)
    }
}

impl Ledger {
    /// Cuts off stalled sessions until what the others hold fits `limit`.
    fn evict(&mut self, limit: usize) {
        let mut staying: Vec<_> =
            self.sessions.values_mut().filter(|account| !account.evicted).collect();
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
            worst.evicted = true;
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
            if ledger.stopping || ledger.sessions[&self.id].evicted {
                return false;
            } else if !growing || !must_wait(&ledger) {
                return true;
            }
            ledger.evict(limit);
            let waited = self.budget.released.wait_timeout(ledger, Budget::STALLED / 5);
            ledger = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    pub(super) fn is_evicted(&self) -> bool {
        self.budget.ledger().sessions[&self.id].evicted
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.budget.ledger().stopping
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        let mut ledger = self.budget.ledger();
        ledger.total -= ledger.sessions.remove(&self.id).map_or(0, |account| account.held);
        self.budget.released.notify_all();
    }
}
