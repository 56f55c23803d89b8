//! How a store tells waiting sessions that a name may have moved.

use alloc::{collections::BTreeMap, sync::Arc, vec::Vec};
use core::fmt;
use core::task::{Poll, Waker};

use super::Lock;

/// Wakes the sessions that wait for a store's names to move. Its clones are one bell.
///
/// A store returns it from [`Store::bell`](super::Store::bell), and rings it after each move.
#[derive(Clone, Default)]
pub struct Bell(Arc<Lock<State>>);

#[derive(Default)]
struct State {
    /// Each listener, with whether it has missed a ring, and whom to wake.
    listeners: BTreeMap<u64, (bool, Option<Waker>)>,
    next: u64,
}

impl Bell {
    /// Has each waiting session look at its names again. To ring in vain does no harm.
    pub fn ring(&self) {
        let mut wakers = Vec::new();
        for (rung, waker) in self.0.write().listeners.values_mut() {
            *rung = true;
            wakers.extend(waker.take());
        }
        wakers.into_iter().for_each(Waker::wake);
    }

    /// Whether it has another clone. If not, a store need not look out for other processes.
    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// Starts to listen, unless `max` sessions do already.
    pub(crate) fn listen(self, max: usize) -> Option<Subscription> {
        let mut state = self.0.write();
        let id = (state.listeners.len() < max).then_some(state.next)?;
        state.next += 1;
        // A name may have moved since the session read it.
        state.listeners.insert(id, (true, None));
        drop(state);
        Some(Subscription { bell: self, id })
    }
}

impl fmt::Debug for Bell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bell").field("listeners", &self.0.read().listeners.len()).finish()
    }
}

/// One session's place at a [`Bell`].
pub(crate) struct Subscription {
    bell: Bell,
    id: u64,
}

impl Subscription {
    /// Ready if the bell has rung since this was last ready.
    pub(crate) fn poll_ring(&self, waker: &Waker) -> Poll<()> {
        let mut state = self.bell.0.write();
        let (rung, slot) = state.listeners.entry(self.id).or_default();
        if core::mem::take(rung) {
            return Poll::Ready(());
        }
        *slot = Some(waker.clone());
        Poll::Pending
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.bell.0.write().listeners.remove(&self.id);
    }
}
