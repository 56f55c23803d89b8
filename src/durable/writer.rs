//! The writing side of one handle: blocks and receipts, until they are published.

use std::mem;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use bytes::Bytes;
use hashbrown::HashSet;

use super::catalog::{Head, NextView, View};
use super::delivery::{Delivery, Receipt};
use super::fault::{Fault, Result};
use super::index::{self, Places};
use super::segment::{OpenSegments, block_of};
use super::sessions::Sessions;
use super::shared::Shared;
use super::stage::{Fate, Staging};
use crate::format::{Block, Link, Multihash, Name};

type Publishing = JoinHandle<Result<Arc<View>>>;

pub(super) struct Writer {
    shared: Arc<Shared>,
    sessions: Arc<Sessions>,
    /// Some of the names that the blocks are meant for.
    intent: Vec<Name>,
    draft: Option<(OpenSegments, Instant)>,
    receipts: Vec<Receipt>,
    /// A full draft, which a thread publishes while the next one fills.
    sealing: Option<(Arc<Places>, Publishing)>,
    /// The clock before the first draft of this transfer filled up, if one has.
    overflowed_at: Option<u64>,
    /// A failed write loses puts that were answered, so it fails all who might rely on them.
    pub(super) failure: Option<Fault>,
}

impl Writer {
    /// An unfinished upload cannot be read, so a slow sync publishes this often to be resumable.
    const MAX_AGE: Duration = Duration::from_secs(60);
    /// Blocks this small are not looked up in the writer's own earlier segments. Over a long
    /// transfer that would cost more than storing one twice, which gc undoes.
    const SMALL_BLOCK: usize = 4 << 10;

    pub(super) fn new(shared: &Arc<Shared>, sessions: &Arc<Sessions>) -> Self {
        let (intent, draft, receipts, sealing, overflowed_at, failure) = Default::default();
        let (shared, sessions) = (shared.clone(), sessions.clone());
        Self { shared, sessions, intent, draft, receipts, sealing, overflowed_at, failure }
    }

    pub(super) fn intend(&mut self, names: &[Name]) {
        self.intent = names.iter().take(Head::UNBOUND_NAMES).cloned().collect();
    }

    /// The blocks that it has taken and not yet published.
    pub(super) fn unpublished(&self) -> impl Iterator<Item = &Places> {
        let sealing = self.sealing.iter().map(|(places, _)| &**places);
        self.draft.iter().map(|(draft, _)| &draft.places).chain(sealing)
    }

    /// Those of `digests` that are still in memory, which spares making them readable. It is empty
    /// if none can be.
    pub(super) fn held(&self, digests: &[&[u8]]) -> Vec<Option<Bytes>> {
        let held = |(draft, _): &(OpenSegments, _)| {
            digests.iter().map(|it| draft.held(it).map(block_of)).collect()
        };
        self.draft.as_ref().map(held).unwrap_or_default()
    }

    pub(super) fn put(&mut self, blocks: &[Block]) -> Result<()> {
        if self.draft.is_none() {
            self.shared.catalog.prepare_writing()?;
        }
        let local = self.shared.backend.is_local();
        self.guarded(|this| {
            let view = this.sessions.views(&this.shared.catalog)?.swap_remove(0);
            let digests: Vec<_> = blocks.iter().map(|block| block.key().digest()).collect();
            // Where a lookup costs a round trip, a block is rather stored twice.
            let is_small = blocks.iter().map(|block| block.data().len()).sum::<usize>()
                < Self::SMALL_BLOCK * blocks.len();
            let horizon = this.overflowed_at.filter(|_| is_small).unwrap_or(u64::MAX);
            let held = index::find(
                &view.indexes_where(|it| local && it.stamp <= horizon),
                &digests,
                view.shows()?,
            )?;
            this.draft
                .iter()
                .for_each(|(draft, _)| draft.places.digests.warm(digests.iter().copied()));
            for (block, _) in blocks.iter().zip(held).filter(|(_, held)| held.is_none()) {
                let is_sealing =
                    |(places, _): &(Arc<Places>, _)| places.find(block.key().digest()).is_some();
                if !is_small && this.sealing.as_ref().is_some_and(is_sealing) {
                    continue;
                }
                let (draft, _) = match &mut this.draft {
                    Some(draft) => draft,
                    vacant => {
                        let note: String =
                            this.intent.iter().map(|name| format!("{name}\n")).collect();
                        let stage = Staging::new(&view.backend, view.head.epoch, Some(&note))?;
                        vacant.insert((
                            OpenSegments::new(stage, view.hash.digest_len(), view.head.level()),
                            Instant::now(),
                        ))
                    }
                };
                draft.append(Link::from(block.cid()), block.data())?;
                if draft.is_full(local) {
                    this.overflowed_at.get_or_insert(view.head.clock);
                    this.rotate()?;
                }
            }
            match &mut this.draft {
                Some((_, started)) if !local && started.elapsed() > Self::MAX_AGE => this.rotate(),
                Some((draft, _)) => draft.write(),
                None => Ok(()),
            }
        })
    }

    pub(super) fn receipt(&mut self, names: &[Name], keys: &[Multihash]) -> Result<()> {
        self.guarded(|this| {
            let known = this.receipts.iter().position(|receipt| receipt.names == names);
            if known.is_none() {
                this.shared.catalog.prepare_writing()?;
                this.receipts
                    .push(Receipt::new(&this.sessions.views(&this.shared.catalog)?[0], names)?);
            }
            let place = known.unwrap_or(this.receipts.len() - 1);
            this.receipts[place].add(keys)
        })
    }

    /// Drops the receipts that have one of the names that have `moved`.
    pub(super) fn close_receipts<'a>(&mut self, moved: impl FnOnce() -> HashSet<&'a Name>) {
        if !self.receipts.is_empty() {
            let moved = moved();
            let closed =
                self.receipts.extract_if(.., |it| it.names.iter().any(|name| moved.contains(name)));
            closed.for_each(|receipt| _ = receipt.stage.set_fate(Fate::Delete));
        }
    }

    /// Makes the unpublished blocks readable: where they lie, or else by publishing them.
    pub(super) fn expose(&mut self) -> Result<()> {
        if !self.shared.backend.is_local() {
            return self.publish(false);
        }
        self.guarded(|this| {
            this.join().and_then(|()| this.draft.iter_mut().try_for_each(|(d, _)| d.flush()))
        })
    }

    /// Makes all that was put durable and visible, as orphans, and the `receipts` too if asked.
    pub(super) fn publish(&mut self, receipts: bool) -> Result<()> {
        if self.draft.is_none() && (!receipts || self.receipts.is_empty()) {
            return self.guarded(Self::join);
        }
        self.commit(receipts, |_, _| Ok(()))
    }

    /// Publishes, in the same commit as `edit`.
    pub(super) fn commit<T>(
        &mut self,
        receipts: bool,
        mut edit: impl FnMut(&Arc<View>, &mut NextView) -> Result<T>,
    ) -> Result<T> {
        let delivery = self.guarded(|this| {
            let mut delivery = this.take_delivery(receipts)?;
            delivery.finish()?;
            this.join().map(|()| delivery)
        })?;
        let committed = self.shared.catalog.commit(|base, next| {
            delivery.publish(next)?;
            edit(base, next)
        });
        let wrote = delivery.blocks.is_some();
        let (outcome, view) = if wrote { self.guarded(|_| committed) } else { committed }?;
        drop(delivery);
        self.sessions.advance(view);
        if self.overflowed_at.take().is_some() || wrote {
            self.shared.tidy(true);
        }
        Ok(outcome)
    }

    fn take_delivery(&mut self, receipts: bool) -> Result<Delivery> {
        let blocks = self.draft.take().map(|(draft, _)| draft.seal()).transpose()?;
        let receipts = if receipts { mem::take(&mut self.receipts) } else { Vec::new() };
        Ok(Delivery::new(blocks, self.intent.clone(), receipts))
    }

    fn rotate(&mut self) -> Result<()> {
        self.join()?;
        // A local receipt outlives its writer where it is.
        let (mut delivery, shared) =
            (self.take_delivery(!self.shared.backend.is_local())?, self.shared.clone());
        let Some(places) = delivery.blocks.as_ref().map(|sealed| sealed.places.clone()) else {
            return Ok(());
        };
        let thread = thread::Builder::new().name("dagsync-seal".into()).spawn(move || {
            delivery.finish()?;
            let ((), view) = shared.catalog.commit(|_, next| delivery.publish(next))?;
            drop(delivery);
            shared.tidy(false);
            Ok(view)
        });
        self.sealing = Some((places, thread.map_err(|_| Fault::Thread)?));
        Ok(())
    }

    fn join(&mut self) -> Result<()> {
        if let Some((_, thread)) = self.sealing.take() {
            self.sessions.advance(thread.join().unwrap_or(Err(Fault::Thread))?);
        }
        Ok(())
    }

    /// Runs `write`, whose failure loses the draft and so fails every later write.
    fn guarded<T>(&mut self, write: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        write(self).inspect_err(|failure| {
            (self.failure, self.draft, self.receipts) = (Some(failure.clone()), None, Vec::new());
            _ = self.join();
        })
    }
}

/// Leaves all that was put to be adopted.
impl Drop for Writer {
    fn drop(&mut self) {
        _ = self.join();
        if let Some((draft, _)) = self.draft.as_mut().filter(|_| self.shared.backend.is_local()) {
            _ = draft.flush();
        }
    }
}
