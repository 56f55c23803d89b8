//! Garbage collection: mark, copy what stays out of wasteful segments, commit, and sweep.
//!
//! It waits for nobody. Its commit starts a new epoch, and takes in the names that were bound
//! meanwhile. The files that it condemns are deleted once no session of an earlier epoch runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use cid::Cid;
use hashbrown::{HashMap, HashSet};

use super::backend::{File, Listed};
use super::catalog::records::{CONDEMNED, LOG, LOGGED_HOLES, MARK, Moved, SEGMENT, file_key};
use super::catalog::{DISCARD, NextView, View};
use super::census::Census;
use super::delivery::list_segments;
use super::encoding::Field;
use super::fault::{Fault, Result};
use super::handle::Handle;
use super::index::{self, Entry, IndexRecord};
use super::revive::revive;
use super::rewrite::{Rewritten, rewrite};
use super::segment::{self, block_of};
use super::shared::Shared;
use crate::error::Error;
use crate::format::{Link, Multihash, Selection};
use crate::host::unix_time;
use crate::job::{self, Reachable};
use crate::machine::Config;
use crate::store::{StoreResult, Wrapper};

/// The options of [`Durable::gc`](super::Durable::gc).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Gc {
    /// How long orphans, former targets and their log entries stay. The default is 14 days.
    pub grace: Duration,
    /// Limits and formats.
    pub config: Config,
}

impl Gc {
    /// Keeps only what names reach.
    pub fn now() -> Self {
        Self { grace: Duration::ZERO, ..Self::default() }
    }
}

impl Default for Gc {
    fn default() -> Self {
        Self { grace: Duration::from_secs(14 * 24 * 60 * 60), config: Config::default() }
    }
}

/// What [`Durable::gc`](super::Durable::gc) did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Collected {
    /// The blocks that are left.
    pub kept_blocks: u64,
    /// The blocks that are gone.
    pub removed_blocks: u64,
    /// How much smaller the segments are.
    pub freed_bytes: u64,
    /// The length of the segments that go once the sessions that are running have ended.
    pub deferred_bytes: u64,
    /// The garbage that stays, because the disk has no room for the live blocks beside it.
    pub stranded_bytes: u64,
}

/// Goes round again while each round makes room for more copying.
pub(super) fn collect(shared: &Arc<Shared>, options: &Gc) -> Result<Collected, Error> {
    /// Each segment of copies holds a file open until the commit.
    const MAX_COPIES: u64 = 256 << 30;
    const MAX_RETRIES: usize = 32;
    shared.backend.check_writable()?;
    let size = || {
        Ok::<u64, Fault>(
            shared
                .backend
                .list()?
                .iter()
                .filter(|it| it.file.kind.is_segment())
                .map(|it| it.len)
                .sum(),
        )
    };
    let before = if shared.backend.is_local() { size()? } else { 0 };
    shared.take_over(!options.grace.is_zero())?;
    let abandoned = if shared.backend.is_local() { before.saturating_sub(size()?) } else { 0 };
    // Only now, since an upgrade needs room.
    shared.catalog.prepare_writing()?;
    shared.catalog.place.close_format1()?;
    shared.catalog.read(|view| shared.check_segments(view).map(drop))?;

    let (mut total, mut limit, mut retries) = (Collected::default(), MAX_COPIES, 0..MAX_RETRIES);
    let (mut deleted, mut written) = (abandoned, 0);
    loop {
        let mut round =
            Round { shared, options, start: shared.catalog.refresh()?, now: unix_time(), needs: 0 };
        let outcome = round.run(shared.backend.room().min(limit));
        let Round { start, needs, .. } = round;
        let is_stale = |fault: Option<&Fault>| {
            let fresh = shared.catalog.refresh().map(|view| (view.head.epoch, view.head.files()));
            fresh.is_ok_and(|(epoch, files)| match fault {
                Some(Fault::Unconfirmed(_)) => false,
                Some(Fault::Missing(_)) => files != start.head.files(),
                _ => epoch != start.head.epoch,
            })
        };
        match outcome {
            Ok(done) => {
                // An open file would keep its space.
                drop(start);
                shared.reader().clear();
                total.deferred_bytes = shared.sweep()?;
                let freed = done.condemned.saturating_sub(total.deferred_bytes);
                (deleted, written, limit) = (deleted + freed, written + done.written, MAX_COPIES);
                total.removed_blocks += done.removed;
                (total.kept_blocks, total.stranded_bytes) = (done.kept, done.stranded);
                if !done.was_cramped || freed <= done.written {
                    return Ok(Collected { freed_bytes: deleted.saturating_sub(written), ..total });
                }
            }
            Err(Error::Store(error)) if error.is_full() && needs > 0 => limit = needs / 2,
            Err(error) => {
                let fault =
                    if let Error::Store(error) = &error { error.downcast_ref() } else { None };
                if !is_stale(fault) || retries.next().is_none() {
                    return Err(error);
                }
            }
        }
    }
}

struct Round<'a> {
    shared: &'a Arc<Shared>,
    options: &'a Gc,
    /// The view whose names it marks.
    start: Arc<View>,
    now: u64,
    /// The room that it has planned to use.
    needs: u64,
}

struct Done {
    kept: u64,
    removed: u64,
    /// The length of the segments that are now to be deleted, and of the new ones.
    condemned: u64,
    written: u64,
    stranded: u64,
    /// Whether more room would have let it do more.
    was_cramped: bool,
}

/// All that a round is about to commit.
struct Harvest {
    live: Reachable,
    /// Whether a former target has lost a part, so that no mark may go on vouching for it.
    voids_marks: bool,
    inputs: Vec<IndexRecord>,
    retired: Vec<File>,
    /// `None` if there is no room for a new index, so that it can only drop whole segments.
    rewritten: Option<Rewritten>,
    /// The files that were there, each with whether it is old enough to go if nothing names it.
    listed: HashMap<File, (u64, bool)>,
}

impl Round<'_> {
    /// The most files that the spare room in a head can condemn.
    const CRAMPED_FILES: usize = 200;
    /// With no claims, an unnamed file this young may be a writer's.
    const UPLOAD_TIME: u64 = 60 * 60;

    /// Whether something that happened at `time`, in Unix seconds, is still in its grace period.
    fn spares(&self, time: u64) -> bool {
        let grace = self.options.grace;
        !grace.is_zero() && self.now.saturating_sub(time) <= grace.as_secs()
    }

    fn run(&mut self, room: u64) -> Result<Done, Error> {
        let (live, voids_marks) = self.mark()?;
        let (listed, view) = (self.list()?, self.shared.catalog.refresh()?);
        // Writers soon merge the small indexes away.
        index::take_whole(&view.indexes, 64)?;
        let known = self.start.segments()?;
        let mut census = Census::new(view.segments()?, |file, it| {
            self.spares(it.time) || !known.contains_key(&file)
        });
        let mut stays = Vec::new();
        index::scan(&view.indexes, view.shows()?, |entries| {
            for (entry, live) in
                entries.iter().zip(live.has_digests(entries.iter().map(|it| it.digest)))
            {
                // An entry that points nowhere would make the real place of its block look like garbage.
                let unknown = || {
                    view.backend.damaged(
                        entry.location.segment(),
                        "an index lists it, and the catalog does not",
                    )
                };
                stays.push(
                    census.keeps(entry, live).or((!live).then_some(false)).ok_or_else(unknown)?,
                );
            }
            Ok(())
        })?;

        let tables: u64 = view.head.tables.iter().map(|table| 2 * table.len).sum();
        let upkeep = view.indexes.iter().map(|index| index.len()).sum::<u64>() * 8 / 7
            + tables
            + (128 << 10);
        let (mut retired, copied, stranded) = census.retired(room.saturating_sub(upkeep) / 16 * 15);
        let (blocks, mut kept) =
            (stays.len() as u64, stays.iter().filter(|&&stays| stays).count() as u64);
        let rewritten = if room >= upkeep {
            self.needs = upkeep + copied;
            Some(rewrite(self.shared, &view, &stays, &retired, &census)?)
        } else {
            retired.retain(|file| census.is_empty(file));
            retired.sort_by_key(|file| std::cmp::Reverse(census.0[file].segment.len));
            retired.truncate(Self::CRAMPED_FILES);
            kept = blocks - retired.iter().map(|file| census.0[file].blocks).sum::<u64>();
            None
        };

        self.check_survivors(&view, &census, &retired, rewritten.as_ref(), &listed)?;
        let written =
            rewritten.iter().flat_map(|it| &it.segments).map(|(_, segment)| segment.len).sum();
        let was_cramped = rewritten.is_none() || stranded > 0;
        let plan = Harvest {
            live,
            voids_marks,
            inputs: view.head.indexes.clone(),
            retired,
            rewritten,
            listed,
        };
        self.shared.backend.prepare_pin(view.head.epoch + 1);
        let (condemned, _) =
            self.shared.catalog.commit(|base, next| self.commit(&plan, base, next))?;
        let condemned = condemned.ok_or_else(|| Fault::Contended(view.backend.to_string()))?;
        Ok(Done { kept, removed: blocks - kept, condemned, written, stranded, was_cramped })
    }

    /// Of a block that is stored twice, the copy that stays must be sound before the other goes.
    fn check_survivors(
        &self,
        view: &View,
        census: &Census,
        retired: &[File],
        rewritten: Option<&Rewritten>,
        listed: &HashMap<File, (u64, bool)>,
    ) -> Result<()> {
        let (reader, shows, gone) =
            (self.shared.reader(), view.shows()?, HashSet::<_>::from_iter(retired));
        let indexes =
            rewritten.map_or_else(|| view.indexes.clone(), |it| vec![view.open_index(it.index)]);
        // What this round has copied, it has hashed.
        let stays = |entry: &Entry<'_>| {
            let file = entry.location.segment();
            shows(entry) && census.0.contains_key(&file) && !gone.contains(&file)
        };
        for &file in retired.iter().filter(|&file| census.0[file].may_have_copies()) {
            let Some(&(len, _)) = listed.get(&file) else { continue };
            let (mut digests, listed) = (Vec::new(), Listed { file, len, time: 0 });
            segment::scan(&*view.backend, listed, view.hash, |link, _, _| {
                digests.extend(link.digest)
            })?;
            for batch in Vec::from_iter(digests.chunks(view.hash.digest_len())).chunks(64) {
                let found = index::find(&indexes, batch, stays)?.into_iter();
                let places: Vec<_> = found.map(|found| Some(found?.location)).collect();
                for ((digest, place), block) in
                    batch.iter().zip(&places).zip(reader.read(&places, block_of)?)
                {
                    if let Some(place) =
                        place.filter(|_| !view.hash.verifies(digest, &block.unwrap_or_default()))
                    {
                        return Err(view.backend.damaged(
                            place.segment(),
                            "a block in it is sound only in another segment",
                        ));
                    }
                }
            }
        }
        Ok(())
    }

    /// What the names reach, and the former targets that are still in grace.
    fn mark(&self) -> Result<(Reachable, bool), Error> {
        let log = if self.options.grace.is_zero() { Vec::new() } else { self.start.bindings(0)? };
        let recent = log.into_iter().filter(|&(time, _)| self.spares(time));
        let former = recent.flat_map(|(_, bindings)| bindings).flatten().collect();
        let (names, mut holes) = (self.start.names()?.into_iter(), self.start.all_holes()?);
        let roots = names.map(|(name, target)| (target, holes.remove(&name).unwrap_or_default()));
        let marking = Marking(Handle::new(self.shared), AtomicBool::new(false));
        let live = crate::blocking::local(
            job::reachable_with(roots.collect(), former, self.options.config.clone()),
            &marking,
        )?;
        Ok((live, marking.1.into_inner()))
    }

    fn list(&self) -> Result<HashMap<File, (u64, bool)>> {
        let backend = &self.shared.backend;
        // A file gets its claim first and loses it last, so in this order none is missed.
        let (listed, claimed) = (backend.list()?, HashSet::<_>::from_iter(backend.claimed()?));
        let judge = |Listed { file, len, time }| {
            // A segment that the catalog does not know may be all that is left of a newer catalog's data.
            let is_spared = claimed.contains(&file.id)
                || file.kind.is_segment() && self.spares(time)
                || !backend.is_local() && self.now < time + Self::UPLOAD_TIME;
            (file, (len, !is_spared))
        };
        Ok(listed.into_iter().map(judge).collect())
    }

    /// Returns the length of the segments that are condemned, or `None` if another collection won.
    fn commit(&self, plan: &Harvest, base: &Arc<View>, next: &mut NextView) -> Result<Option<u64>> {
        let (start, Harvest { live, .. }) = (&self.start.head, plan);
        if next.head.epoch != start.epoch {
            return Ok(None);
        } else if next.head.findings != start.findings {
            return Err(Fault::Overtaken(next.backend.to_string()));
        }
        let late = next.bindings(start.log_len)?.into_iter().filter_map(|(_, [_, new])| new);
        let late = Vec::from_iter(late);
        let mut has_stale_entries = true;
        if let Some(Rewritten { index, segments, stages }) = &plan.rewritten {
            next.take_in(stages)?;
            list_segments(next, segments);
            let index = IndexRecord { seen: start.clock, ..*index };
            // A writer may have merged some of the inputs, with their entries for the retired segments.
            has_stale_entries = !next.head.replace_indexes(&plan.inputs, index);
        }
        next.head.epoch += 1;
        self.condemn(plan, base, next, has_stale_entries)?;
        let tools = (&self.shared.reader(), &self.options.config.formats);
        if !late.is_empty() {
            revive(next, std::slice::from_ref(base), tools, &late, |_, node| {
                Ok(live.has_node(node))
            })?;
        }

        // The marks go in the very commit that makes the blocks under them disappear.
        if plan.voids_marks || plan.rewritten.is_none() && !plan.retired.is_empty() {
            next.head.void_marks();
        }
        if plan.rewritten.is_some() {
            let late = late.iter().filter_map(|(target, holes)| holes.marked(target));
            self.trim_records(next, &late.collect(), live)?;
        }
        let condemned = next.condemned()?.into_keys().filter(|file| file.kind.is_segment());
        let len = |file| plan.listed.get(&file).map_or(0, |&(len, _)| len);
        Ok(Some(condemned.map(len).sum()))
    }

    /// Condemns the retired segments, and the files that nothing names.
    fn condemn(&self, plan: &Harvest, base: &View, next: &mut NextView, hide: bool) -> Result<()> {
        let (mut known, condemned) = (base.head.files(), base.condemned()?);
        known.extend(base.segments()?.into_keys().chain(condemned.keys().copied()));
        let is_stray =
            |(file, (_, is_old)): &(&File, &(u64, bool))| *is_old && !known.contains(*file);
        let most = if plan.rewritten.is_some() { usize::MAX } else { Self::CRAMPED_FILES };
        let strays = plan.listed.iter().filter(is_stray).map(|(file, _)| file).take(most);
        let epoch = next.head.epoch;
        plan.retired
            .iter()
            .chain(strays)
            .for_each(|&file| next.put(file_key(CONDEMNED, file), &epoch));
        for &file in &plan.retired {
            next.delete(file_key(SEGMENT, file));
            if hide {
                next.head.cut(file, 0);
            }
        }
        let deleted = condemned.into_keys().filter(|file| !plan.listed.contains_key(file));
        deleted.take(most).for_each(|file| next.delete(file_key(CONDEMNED, file)));
        next.head
            .unbound
            .retain(|it| self.spares(it.time) || !self.start.head.unbound.contains(it));
        Ok(())
    }

    fn trim_records(
        &self,
        next: &mut NextView,
        late: &HashSet<Cid>,
        live: &Reachable,
    ) -> Result<()> {
        let (marks_from, log_len, all) =
            (next.head.marks_from, self.start.head.log_len, Selection::all());
        next.retain(MARK, |mut key, clock| {
            let root = Link::take(&mut key).ok()?.to_cid()?;
            Some(u64::take(clock)? >= marks_from && (live.has_node(&root) || late.contains(&root)))
        })?;
        next.retain(LOG, |number, moved| {
            Some(
                u64::from_be_bytes(number.try_into().ok()?) >= log_len
                    || self.spares(Moved::take(moved)?.time),
            )
        })?;
        let logged = |number: &[u8]| Ok(next.get::<Moved>(&[LOG, number].concat())?.is_some());
        let numbers: Vec<Vec<u8>> = next.all(LOGGED_HOLES, |number, _| Some(number.to_vec()))?;
        let stays = numbers.iter().map(|number| logged(number)).collect::<Result<Vec<_>>>()?;
        for (number, _) in numbers.iter().zip(stays).filter(|(_, stays)| !stays) {
            next.delete([LOGGED_HOLES, number].concat());
        }
        next.retain(DISCARD, |_, _| Some(false))?;
        // Every name has just been seen to lack only its holes.
        for (name, target) in next.unmarked()? {
            let root = next.holes(&name)?.marked(&target);
            root.iter().try_for_each(|root| next.add_mark(root, &name, &all))?;
        }
        (next.head.unmarked, next.head.discards, next.compact) = (false, false, true);
        Ok(())
    }
}

/// The handle for marking. It notes a discard and makes none, since that would fail the sessions.
struct Marking(Handle, AtomicBool);

impl Wrapper for Marking {
    type Inner = Handle;

    fn inner(&self) -> &Handle {
        &self.0
    }

    fn discard(&self, _: &[Multihash]) -> StoreResult<()> {
        self.1.store(true, Ordering::Relaxed);
        Ok(())
    }
}
