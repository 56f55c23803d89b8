//! The sessions that are running on one handle, and the views that they see.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::backend::Guard;
use super::catalog::{Catalog, View};
use super::fault::Result;
use crate::host::lock;

#[derive(Default)]
pub(super) struct Sessions(Mutex<State>);

#[derive(Default)]
struct State {
    /// Absent while no session runs.
    view: Option<Arc<View>>,
    /// Oldest first.
    running: Vec<Arc<SessionState>>,
    began: Option<Instant>,
}

pub(super) struct SessionState {
    /// The epoch in which it began.
    pub(super) epoch: u64,
    /// Keeps the files that later epochs condemn.
    pin: Option<Arc<Guard>>,
    /// The last view of each earlier epoch, so that no block vanishes under it. Empty with no pin.
    past: Mutex<Vec<Arc<View>>>,
    /// The findings of damage that it knows of. After another, it may have trusted the marks that
    /// were dropped, so it must neither bind a name nor discard a copy that has been mended since.
    findings: AtomicU64,
    /// Whether it has been told of any block or mark.
    informed: AtomicBool,
    /// Whether the segments have been looked for since it began.
    checked: AtomicBool,
}

impl SessionState {
    pub(super) fn is_pinned(&self) -> bool {
        self.pin.is_some()
    }

    pub(super) fn past(&self) -> Vec<Arc<View>> {
        lock(&self.past).clone()
    }
}

impl Sessions {
    pub(super) fn begin(&self, catalog: &Catalog) -> Result<Arc<SessionState>> {
        let (view, pin) = catalog.pinned()?;
        let (epoch, findings) = (view.head.epoch, view.head.findings.into());
        let (past, informed, checked) = Default::default();
        let session = Arc::new(SessionState { epoch, pin, past, findings, informed, checked });
        let mut state = lock(&self.0);
        let place = state.running.partition_point(|other| other.epoch <= epoch);
        state.running.insert(place, session.clone());
        state.advance(view);
        state.began = (!catalog.backend.is_local()).then(Instant::now);
        Ok(session)
    }

    /// Returns whether it was the last.
    pub(super) fn end(&self, session: &Arc<SessionState>) -> bool {
        let mut state = lock(&self.0);
        state.running.retain(|other| !Arc::ptr_eq(other, session));
        let is_last = state.running.is_empty();
        state.view.take_if(|_| is_last);
        state.began = None;
        is_last
    }

    /// The epoch that the sessions have come to see.
    pub(super) fn epoch(&self) -> Option<u64> {
        lock(&self.0).view.as_ref().map(|view| view.head.epoch)
    }

    /// Whether the view was read a moment ago, when a session began. It says so once.
    pub(super) fn take_fresh(&self) -> bool {
        lock(&self.0).began.take().is_some_and(|began| began.elapsed() < Duration::from_millis(50))
    }

    pub(super) fn oldest(&self) -> Option<Arc<SessionState>> {
        lock(&self.0).running.first().cloned()
    }

    /// Where to look for a block, in order. Outside a session that is only the newest view.
    pub(super) fn views(&self, catalog: &Catalog) -> Result<Vec<Arc<View>>> {
        let state = lock(&self.0);
        if let (Some(view), Some(oldest)) = (&state.view, state.running.first()) {
            return Ok([view.clone()].into_iter().chain(oldest.past()).collect());
        }
        drop(state);
        Ok(vec![if catalog.backend.is_local() { catalog.refresh()? } else { catalog.latest()? }])
    }

    /// Lets the sessions see what `view` has.
    pub(super) fn advance(&self, view: Arc<View>) {
        lock(&self.0).advance(view);
    }

    pub(super) fn inform(&self) {
        lock(&self.0).running.iter().for_each(|session| session.informed.store(true, SeqCst));
    }

    pub(super) fn are_informed(&self) -> bool {
        lock(&self.0).running.iter().any(|session| session.informed.load(SeqCst))
    }

    pub(super) fn are_checked(&self) -> bool {
        let running = &lock(&self.0).running;
        !running.is_empty() && running.iter().all(|session| session.checked.load(SeqCst))
    }

    pub(super) fn set_checked(&self) {
        lock(&self.0).running.iter().for_each(|session| session.checked.store(true, SeqCst));
    }

    /// Whether every session knows of all the findings in `view`.
    pub(super) fn know_findings(&self, view: &View) -> bool {
        lock(&self.0)
            .running
            .iter()
            .all(|session| session.findings.load(SeqCst) == view.head.findings)
    }

    /// Notes a finding of this handle's own. With one session, that is the one which made it.
    pub(super) fn found(&self, view: Arc<View>) {
        let mut state = lock(&self.0);
        if let [only] = &state.running[..] {
            only.findings.store(view.head.findings, SeqCst);
            lock(&only.past).clear();
        }
        state.advance(view);
    }
}

impl State {
    fn advance(&mut self, view: Arc<View>) {
        if self.running.is_empty() {
            return;
        }
        let older = match &mut self.view {
            Some(current) if current.head.clock > view.head.clock => view,
            Some(current) => std::mem::replace(current, view),
            vacant => return *vacant = Some(view),
        };
        if self.view.as_ref().is_some_and(|current| current.head.epoch != older.head.epoch) {
            let keeps = |session: &&Arc<SessionState>| {
                session.is_pinned() && session.epoch <= older.head.epoch
            };
            self.running
                .iter()
                .filter(keeps)
                .for_each(|session| lock(&session.past).push(older.clone()));
        }
    }
}
