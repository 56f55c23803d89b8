//! How a handle keeps the [`Store`] contract.

use bytes::Bytes;
use cid::Cid;

use super::backend::File;
use super::catalog::records::Move;
use super::catalog::{DISCARD, View, records};
use super::delivery::Receipt;
use super::fault::Fault;
use super::handle::Handle;
use super::index;
use super::revive::revive;
use crate::format::{Block, HashFn, Holes, Multihash, Name, Selection};
use crate::host::lock;
use crate::store::{self, Bell, Lease, Mark, Rebind, Store, StoreResult, Swap, Swapped};

impl Handle {
    fn select(&self, selection: &Selection) -> Result<Vec<(Name, Cid)>, Fault> {
        // Outside a session, a directory is read afresh anyway, and a lookout keeps up with a bucket.
        let is_idle = self.sessions.oldest().is_none();
        let is_fresh = match is_idle {
            true => self.shared.backend.is_local() || *lock(&self.shared.is_watched),
            false => self.sessions.take_fresh(),
        };
        if !is_fresh {
            self.refresh()?;
        }
        let names = self.read(|views| views[0].names_in(selection));
        self.shared.rest();
        names
    }

    fn swap(&self, swaps: &[Move<'_>]) -> StoreResult<Vec<Swapped>> {
        self.shared.backend.check_writable()?;
        let target = |&(swap, _, holes): &Move<'_>| Some((swap.new?, holes.clone()));
        if swaps.iter().any(|(swap, ..)| swap.new.is_some()) {
            self.check_segments(true)?;
        }
        let (mut writer, session, all) =
            (lock(&self.writer), self.sessions.oldest(), Selection::all());
        let results = writer.commit(false, |_, next| {
            if !self.sessions.know_findings(next) {
                return Ok(None);
            }
            if let Some(session) =
                session.as_ref().filter(|session| session.epoch != next.head.epoch)
            {
                let past = if session.is_pinned() {
                    self.sessions.views(&self.shared.catalog)?
                } else {
                    Vec::new()
                };
                let tools = (&*self.reader, &self.shared.catalog.formats);
                revive(
                    next,
                    &past,
                    tools,
                    &Vec::from_iter(swaps.iter().filter_map(target)),
                    |view, root| Ok(view.mark(root, &all)?.is_some()),
                )?;
            }
            next.swap(swaps).map(Some)
        })?;
        let results = results.ok_or_else(|| self.overtaken())?;
        writer.close_receipts(|| records::done(swaps, &results));
        Ok(results)
    }
}

impl Store for Handle {
    fn has(&self, keys: &[Multihash]) -> StoreResult<Vec<bool>> {
        Ok(self.locate(keys, false)?.iter().map(Option::is_some).collect())
    }

    fn get(&self, keys: &[Multihash], budget: usize) -> StoreResult<Vec<Option<Bytes>>> {
        let mut held = lock(&self.writer).held(&self.digests(keys));
        if held.iter().all(Option::is_none) {
            return Ok(self.fetch(keys, budget)?);
        }
        let others =
            keys.iter().zip(&held).filter_map(|(key, held)| held.is_none().then_some(*key));
        let mut fetched = self.fetch(&Vec::from_iter(others), budget)?.into_iter();
        let answer = |held: &mut Option<Bytes>| held.take().map(Some).or_else(|| fetched.next());
        Ok(held.iter_mut().map_while(answer).collect())
    }

    fn put(&self, blocks: &[Block]) -> StoreResult<()> {
        store::check_hashes(self.shared.hash, blocks)?;
        self.sessions.inform();
        Ok(lock(&self.writer).put(blocks)?)
    }

    fn names(&self) -> StoreResult<Vec<(Name, Cid)>> {
        Ok(self.select(&Selection::all())?)
    }

    fn names_in(&self, selection: &Selection) -> StoreResult<Option<Vec<(Name, Cid)>>> {
        Ok(Some(self.select(selection)?))
    }

    fn read_name(&self, name: &Name) -> StoreResult<Option<Cid>> {
        self.refresh()?;
        Ok(self.read(|views| views[0].target(name))?)
    }

    fn bell(&self) -> StoreResult<Option<Bell>> {
        Ok(self.shared.bell()?)
    }

    fn bind(&self, swaps: &[Swap]) -> StoreResult<Vec<Swapped>> {
        let whole = Holes::default();
        self.swap(&Vec::from_iter(swaps.iter().map(|swap| (swap, None, &whole))))
    }

    fn holed(&self) -> StoreResult<Option<Vec<(Name, Cid, Holes)>>> {
        Ok(Some(self.read(|views| {
            let mut holed = Vec::new();
            for (name, holes) in views[0].all_holes()? {
                holed.extend(views[0].target(&name)?.map(|target| (name, target, holes)));
            }
            Ok(holed)
        })?))
    }

    fn rebind(&self, rebinds: &[Rebind]) -> StoreResult<Vec<Swapped>> {
        self.swap(&Vec::from_iter(rebinds.iter().map(|it| (&it.swap, Some(&it.old), &it.new))))
    }

    fn hash(&self) -> StoreResult<Option<HashFn>> {
        Ok(Some(self.shared.hash))
    }

    fn begin(&self, hash: HashFn) -> StoreResult<Lease> {
        Ok(self.start_session(hash)?)
    }

    fn end(&self) -> StoreResult<()> {
        let mut writer = lock(&self.writer);
        let published = writer.publish(true);
        writer.intend(&[]);
        Ok(published?)
    }

    fn intend(&self, names: &[Name]) -> StoreResult<()> {
        self.prepare_sink()?;
        lock(&self.writer).intend(names);
        Ok(())
    }

    fn orphans(&self) -> StoreResult<Vec<Multihash>> {
        self.prepare_sink()?;
        let mut keys = Vec::new();
        for places in lock(&self.writer).unpublished() {
            keys.extend(places.iter().map(|(digest, _)| self.shared.hash.wrap(digest)));
        }
        let view = self.read(|views| Ok(views[0].clone()))?;
        let listings: Vec<_> =
            view.head.unbound.iter().flat_map(|unbound| &unbound.orphans).collect();
        for some in listings.chunks(16) {
            let indexes: Vec<_> = some.iter().map(|&&listing| view.open_index(listing)).collect();
            match self.list(&indexes, view.shows()?) {
                // A binding may just have claimed them, and a guess will do.
                Err(fault) if fault.is_damage() => {}
                listed => keys.extend(listed?),
            }
        }
        Ok(keys)
    }

    fn receipt(&self, names: &[Name], keys: &[Multihash]) -> StoreResult<()> {
        Ok(lock(&self.writer).receipt(names, keys)?)
    }

    fn received(&self, scope: &Selection) -> StoreResult<Vec<Multihash>> {
        self.prepare_sink()?;
        lock(&self.writer).publish(true)?;
        let (view, hash, mut keys) =
            (self.read(|views| Ok(views[0].clone()))?, self.shared.hash, Vec::new());
        for unbound in view.head.unbound.iter().filter(|unbound| unbound.may_lie_in(scope)) {
            for &id in &unbound.receipts {
                let receipt = Receipt::read(&*self.shared.backend, id)?;
                let digests =
                    receipt.filter(|((_, names), _)| names.iter().all(|name| scope.matches(name)));
                let digests = digests.map(|(_, digests)| digests).unwrap_or_default();
                keys.extend(
                    digests.chunks_exact(hash.digest_len()).map(|digest| hash.wrap(digest)),
                );
            }
        }
        Ok(if keys.is_empty() { keys } else { self.stored(keys)? })
    }

    fn keys(&self) -> StoreResult<Option<Vec<Multihash>>> {
        lock(&self.writer).publish(false)?;
        Ok(Some(self.read(|views| self.list(&views[0].indexes, views[0].shows()?))?))
    }

    fn block_count(&self) -> StoreResult<Option<u64>> {
        let unpublished: usize = lock(&self.writer).unpublished().map(|places| places.len()).sum();
        let count = |view: &View| view.head.indexes.iter().map(|index| index.entries).sum::<u64>();
        Ok(Some(self.read(|views| Ok(count(&views[0]) + unpublished as u64))?))
    }

    fn history(&self, tip: &Cid, budget: usize) -> StoreResult<Option<Vec<Bytes>>> {
        if !self.shared.backend.is_local() {
            return Ok(None);
        }
        self.sessions.inform();
        let view = self.read(|views| Ok(views[0].clone()))?;
        let get = |key: &Multihash| {
            let is_ours = self.shared.hash.matches(key.code(), key.digest());
            let found = if is_ours { view.find(&[key.digest()])?[0] } else { None };
            Ok(found.map(|found| self.reader.read_one(found.location)).transpose()?.flatten())
        };
        store::follow_prev(tip, budget, get).map(Some)
    }

    fn discard(&self, keys: &[Multihash]) -> StoreResult<()> {
        let (mut digests, session) = (self.digests(keys), self.sessions.oldest());
        digests.retain(|digest| !digest.is_empty());
        lock(&self.writer).publish(false)?;
        let ((), view) = self.shared.catalog.commit(|base, next| {
            if !self.sessions.know_findings(next) {
                return Err(self.overtaken());
            }
            // What it found may be the work of that collection, and not of damage.
            if session.as_ref().is_some_and(|session| session.epoch != next.head.epoch) {
                return Err(Fault::Collected(self.shared.backend.to_string()));
            }
            for index in base.indexes.chunks(1) {
                for (digest, found) in
                    digests.iter().zip(index::find(index, &digests, base.shows()?)?)
                {
                    let Some(found) = found else { continue };
                    let key = [DISCARD, digest].concat();
                    let mut bad: Vec<File> = next.get(&key)?.unwrap_or_default();
                    bad.push(found.location.segment());
                    next.put(key, &bad);
                    next.head.discards = true;
                }
            }
            next.head.add_finding();
            Ok(())
        })?;
        self.sessions.found(view);
        Ok(())
    }

    fn suspects(&self) -> StoreResult<Vec<Name>> {
        let suspects = match self.check_segments(self.sessions.are_informed()) {
            // The loss cannot be recorded, and can still be told.
            Err(Fault::ReadOnly(_) | Fault::Denied { .. }) => self.read(|views| views[0].names()),
            checked => checked.and_then(|()| self.read(|views| views[0].unmarked())),
        };
        Ok(suspects?.into_iter().map(|(name, _)| name).collect())
    }

    fn marks(&self, roots: &[Cid], scope: &Selection) -> StoreResult<Vec<Option<Mark>>> {
        self.sessions.inform();
        Ok(self.read(|views| views[0].marks(roots, scope))?)
    }

    fn newer(&self, keys: &[Multihash], Mark(mark): Mark) -> StoreResult<Vec<bool>> {
        let digests = self.digests(keys);
        let newer = self.read(|views| {
            // A discarded block comes back with a later stamp, so a void mark tells nothing.
            let (view, shows) = (&views[0], views[0].shows()?);
            let late =
                view.indexes_where(|index| index.stamp > mark && mark >= view.head.marks_from);
            // Most keys are old, and miss in the few small indexes that could hold a new one.
            let found = index::find(&late, &digests, shows)?;
            let mut newer: Vec<_> =
                found.iter().map(|found| found.is_some_and(|it| it.stamp > mark)).collect();
            let doubtful = digests.iter().zip(&mut newer).filter(|(_, newer)| **newer);
            let (doubtful, slots): (Vec<&[u8]>, Vec<_>) =
                doubtful.map(|(digest, slot)| (*digest, slot)).unzip();
            let early =
                index::find(&view.indexes, &doubtful, |entry| entry.stamp <= mark && shows(entry))?;
            slots.into_iter().zip(early).for_each(|(newer, early)| *newer = early.is_none());
            Ok(newer)
        });
        Ok(newer?)
    }
}
