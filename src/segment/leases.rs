//! The sessions that are running on one handle of a durable store.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

/// For each session, what the catalog said of damage when it began: a number that each finding raises.
///
/// A session that began before a finding may have trusted the marks that it dropped, so it must
/// neither bind a name nor discard a copy that has been mended since.
#[derive(Default)]
pub(crate) struct Leases(Vec<Weak<AtomicU64>>);

impl Leases {
    /// The session lasts as long as the returned value.
    pub(crate) fn begin(&mut self, findings: u64) -> Arc<AtomicU64> {
        let lease = Arc::new(AtomicU64::new(findings));
        self.0.retain(|lease| lease.strong_count() > 0);
        self.0.push(Arc::downgrade(&lease));
        lease
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.running().next().is_none()
    }

    /// Whether every session knows of all `findings`.
    pub(crate) fn are_current(&self, findings: u64) -> bool {
        self.running().all(|lease| lease.load(Ordering::Relaxed) == findings)
    }

    /// Notes a finding of this handle's own. With one session, that is the one which made it.
    pub(crate) fn found(&self, findings: u64) {
        if let [only] = &self.running().collect::<Vec<_>>()[..] {
            only.store(findings, Ordering::Relaxed);
        }
    }

    fn running(&self) -> impl Iterator<Item = Arc<AtomicU64>> {
        self.0.iter().filter_map(Weak::upgrade)
    }
}
