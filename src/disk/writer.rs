//! The writing side of one handle.

use std::cell::LazyCell;
use std::collections::HashSet;
use std::sync::Arc;

use super::dir;
use super::error::DiskError;
use super::incoming::{Incoming, Sealed};
use super::shared::Shared;
use crate::error::StoreError;
use crate::format::{Block, Multihash, Name};
use crate::host::unix_time;
use crate::segment::index::{self, Listing};
use crate::segment::{FileId, Leases, Location};
use crate::store::{StoreResult, Swap, Swapped};

pub(super) struct Writer {
    shared: Arc<Shared>,
    incoming: Option<Incoming>,
    /// Some of the names that the blocks are meant for, one on each line.
    intent: String,
    /// Segments that this writer has published and no binding has claimed.
    unclaimed: Vec<FileId>,
    /// The catalog's clock before the first of these segments filled up, if one has.
    overflowed_at: Option<u64>,
    leases: Leases,
    /// A failed write loses puts that were answered, so it fails all who might rely on them.
    failure: Option<StoreError>,
}

impl Writer {
    /// Orphans are a guess, and any one of the names settles it.
    const INTENT_NAMES: usize = 64;
    /// A block this small is not looked up in the writer's own earlier segments. Over a long
    /// transfer that would cost more than storing it twice, which gc undoes.
    const SMALL_BLOCK: usize = 4 << 10;
    /// The live indexes that are tolerated while a long transfer goes on.
    const MANY_INDEXES: usize = 32;

    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            incoming: None,
            intent: String::new(),
            unclaimed: Vec::new(),
            overflowed_at: None,
            leases: Leases::default(),
            failure: None,
        }
    }

    /// Starts a session, which lasts as long as the returned value.
    pub(super) fn begin(&mut self) -> StoreResult<impl Send + Sync + use<>> {
        // A failure is forgotten once no session remembers the puts that it lost.
        self.failure.take_if(|_| self.leases.is_empty());
        Ok(self.leases.begin(self.shared.catalog.read(|catalog| catalog.findings())?))
    }

    pub(super) fn discard(&mut self, keys: &[Multihash]) -> StoreResult<()> {
        self.publish()?;
        let view = self.shared.view()?;
        let findings = self.shared.catalog.write(|catalog| {
            if !self.leases.are_current(catalog.reader().findings()?) {
                return Ok(None);
            }
            for digest in keys.iter().map(Multihash::digest) {
                catalog.discard(
                    digest,
                    view.copies(digest, |_| true).map(|entry| entry.location.segment),
                )?;
            }
            catalog.add_finding().map(Some)
        })?;
        self.leases.found(findings.ok_or_else(|| self.overtaken())?);
        Ok(())
    }

    fn overtaken(&self) -> StoreError {
        DiskError::Overtaken(self.shared.dir.root.clone()).into()
    }

    pub(super) fn intend(&mut self, names: &[Name]) -> StoreResult<()> {
        self.intent =
            names.iter().take(Self::INTENT_NAMES).map(|name| format!("{name}\n")).collect();
        self.guarded(|this| match &mut this.incoming {
            Some(incoming) => Ok(incoming.intend(&this.shared.dir, &this.intent)?),
            None => Ok(()),
        })
    }

    pub(super) fn put(&mut self, blocks: &[Block]) -> StoreResult<()> {
        self.shared.catalog.check_writable()?;
        let (view, shared) = (self.shared.view()?, self.shared.clone());
        self.guarded(|this| {
            this.incoming.iter().for_each(|incoming| incoming.builder.warm(blocks));
            for block in view.warming(blocks, |block| block.key().digest()) {
                let horizon = this.overflowed_at.filter(|_| block.data().len() < Self::SMALL_BLOCK);
                let searched =
                    |listing: &Listing| horizon.is_none_or(|clock| listing.stamp <= clock);
                if view.copies(block.key().digest(), searched).next().is_some() {
                    continue;
                }
                let incoming = match &mut this.incoming {
                    Some(incoming) => incoming,
                    vacant => {
                        vacant.insert(Incoming::create(&shared.dir, shared.hash, &this.intent)?)
                    }
                };
                incoming.append(block)?;
                if incoming.builder.is_full() {
                    this.overflowed_at.get_or_insert(view.clock);
                    this.publish()?;
                    shared.tidy(Self::MANY_INDEXES);
                }
            }
            Ok(this.incoming.iter_mut().try_for_each(|incoming| incoming.write(&shared.dir))?)
        })
    }

    /// Where those of `keys` lie that are not yet published. Empty if none can be.
    pub(super) fn find(&self, keys: &[Multihash]) -> Vec<Option<Location>> {
        let find = |incoming: &Incoming| {
            keys.iter().map(|key| incoming.builder.find(key.digest())).collect()
        };
        self.incoming.as_ref().map(find).unwrap_or_default()
    }

    pub(super) fn unpublished(&self) -> impl Iterator<Item = Multihash> {
        self.incoming.iter().flat_map(|incoming| incoming.builder.keys())
    }

    /// Makes the unpublished blocks readable from their file.
    pub(super) fn flush(&mut self) -> StoreResult<()> {
        self.guarded(|this| {
            Ok(this.incoming.iter_mut().try_for_each(|i| i.flush(&this.shared.dir).map(|_| ()))?)
        })
    }

    /// Makes the unpublished blocks durable and visible, as orphans.
    pub(super) fn publish(&mut self) -> StoreResult<()> {
        if self.incoming.is_none() {
            return Ok(());
        }
        self.guarded(|this| {
            let sealed = this.seal()?;
            Ok(this.shared.commit(sealed, |_| Ok(()))?)
        })
    }

    /// Publishes, and leaves the orphans to wait for their names.
    pub(super) fn end(&mut self) -> StoreResult<()> {
        let wrote = self.incoming.is_some();
        let published = self.publish();
        self.tidy(wrote);
        self.intent.clear();
        self.unclaimed.clear();
        published.and(self.failure.clone().map_or(Ok(()), Err))
    }

    pub(super) fn bind(&mut self, swaps: &[Swap]) -> StoreResult<Vec<Swapped>> {
        self.shared.catalog.check_writable()?;
        let results = self.guarded(|this| {
            let sealed = this.seal()?;
            let wrote = sealed.is_some();
            let (results, unused) = this.shared.commit(sealed, |catalog| {
                if !this.leases.are_current(catalog.reader().findings()?) {
                    return Ok((None, Vec::new()));
                }
                let results = catalog.swap(swaps, unix_time())?;
                let done = swaps
                    .iter()
                    .zip(&results)
                    .filter(|(swap, result)| **result == Swapped::Done && swap.new.is_some());
                let any_bound = done.clone().next().is_some();
                let bound = LazyCell::new(|| {
                    HashSet::<_>::from_iter(done.map(|(swap, _)| swap.name.as_str()))
                });
                let claimed = catalog.claim_orphans(|id, names| {
                    any_bound && this.unclaimed.contains(&id)
                        || names.lines().any(|name| bound.contains(name))
                })?;
                this.unclaimed.retain(|id| !claimed.contains(id));
                Ok((Some(results), catalog.reader().unused(claimed)?))
            })?;
            unused.into_iter().for_each(|id| dir::retire(&this.shared.dir.index(id)));
            this.tidy(wrote);
            Ok(results)
        })?;
        results.ok_or_else(|| self.overtaken())
    }

    /// Leaves readers few indexes to search.
    fn tidy(&mut self, wrote: bool) {
        if self.overflowed_at.take().is_some() || wrote {
            self.shared.tidy(index::FEW);
        }
    }

    fn seal(&mut self) -> StoreResult<Option<Sealed>> {
        let sealed =
            self.incoming.take().map(|incoming| incoming.seal(&self.shared.dir)).transpose()?;
        self.unclaimed.extend(sealed.as_ref().map(Sealed::id));
        Ok(sealed)
    }

    fn guarded<T>(&mut self, work: impl FnOnce(&mut Self) -> StoreResult<T>) -> StoreResult<T> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        work(self)
            .inspect_err(|failure| (self.incoming, self.failure) = (None, Some(failure.clone())))
    }
}
