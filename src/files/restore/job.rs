//! One restore into an open directory, and what is recorded of it on the way.

use std::path::PathBuf;

use rustix::fs::{AtFlags, unlinkat};

use super::plan::{self, RestorePlanner};
use super::{OnProgress, Original, Restore, Restored, apply, checked, limit, stage};
use crate::files::cache::Cache;
use crate::files::guard::Watched;
use crate::files::reader::TreeReader;
use crate::files::record::{PathRecord, Record, SeenTrees, UnfinishedRestores, Unflushed};
use crate::files::root::{Identity, Root, as_path, split};
use crate::files::status::{self, Comparison, Overlay};
use crate::files::{Error, Notice, Result, flush};
use crate::format::Target;
use crate::job::Difference;
use crate::store::Store;
use crate::tree::{Differences, Ref};

/// The most entries, and bytes to read, of a directory whose local edits a restore lists. For a
/// larger one, that would cost more than the update.
const SURVEYED: (usize, u64) = (10_000, 64 << 20);

pub(super) struct Restorer<'a, 's, S: ?Sized> {
    pub(super) reader: &'a TreeReader<'a, Overlay<'s, S>>,
    pub(super) options: &'a Restore,
    pub(super) source: &'a Original,
    pub(super) root: &'a Root<'a>,
    pub(super) cache: Option<&'a Cache>,
    pub(super) record: Record,
    pub(super) is_empty: bool,
    pub(super) created: bool,
}

impl<S: Store + Sync + ?Sized> Restorer<'_, '_, S> {
    pub(super) fn run(mut self, on_progress: OnProgress<'_>) -> Result<Restored> {
        let Self { reader, options, source, root, is_empty, .. } = self;
        let olds = self.olds()?;
        let resumed = self.record.update.clone().unwrap_or_default();
        if !options.dry_run {
            apply::sweep(root, &resumed.touched)?;
        }
        let differences = self.differences(&olds)?;
        let recovering = !resumed.trees.is_empty();
        let planner = RestorePlanner {
            reader,
            root,
            force: options.force,
            recovering,
            is_new: self.created && is_empty,
        };
        let created = self.created || resumed.created;
        let mut plan = planner.plan(&differences, source.meta, created)?;
        if !plan.collisions.is_empty() {
            return Err(self.collision(plan.collisions));
        } else if options.dry_run {
            return Ok(Restored { planned: plan.differences(), ..Restored::default() });
        }

        let (before, mut done) = (self.record.clone(), Restored::default());
        let durably = !is_empty && (!plan.is_idle() || recovering);
        let touched = plan.touched();
        let faulty = differences.iter().filter(|it| it.fault().is_some());
        let faults: Vec<_> = faulty.flat_map(|it| faults(root, it)).collect();
        if !plan.is_idle() || is_empty || !faults.is_empty() {
            let mut trees = resumed.trees;
            trees.retain(|tree| *tree != source.tree && olds.contains(&Some(tree.clone())));
            trees.push(source.tree.clone());
            self.record.bases.last.take_if(|last| !olds.contains(&Some(last.clone())));
            self.record.part = source.part.clone();
            self.record.update =
                Some(UnfinishedRestores { trees, touched: touched.clone(), created, ended: false });
            match self.save(true) {
                Err(Notice::Cache(path, cause)) if durably => {
                    return Err(Error::Write(path, cause));
                }
                _ => {}
            }
        }
        let staged = stage::stage(reader, root, &plan, options.keep_going, durably, on_progress);
        (done.written, done.failed) = staged.inspect_err(|_| {
            if apply::sweep(root, &touched).is_ok() {
                for visit in plan.visits.iter().rev().filter(|visit| visit.had.is_none()) {
                    let (parent, name) = split(&visit.path);
                    _ = root.opener().at(parent).map(|at| unlinkat(at, name, AtFlags::REMOVEDIR));
                }
                self.record = before;
                _ = self.save(false);
            }
        })?;
        done.failed.extend(faults);
        done.failed.sort_by(|a, b| a.0.cmp(&b.0));
        done.failed.dedup_by(|a, b| a.0 == b.0);
        done.notices = std::mem::take(&mut plan.notices);
        done.notices.extend(self.switch().filter(|_| !plan.is_idle()));
        let late = apply::apply(root, &plan, &mut done);
        if !late.as_ref().is_ok_and(|late| late.is_empty() && done.failed.is_empty()) {
            _ = apply::sweep(root, &touched);
        }
        match late? {
            late if late.is_empty() => {}
            late => return Err(self.collision(late)),
        }
        if durably {
            // A rerun cannot tell what the run before it left unflushed.
            let whole = recovering || self.record.unflushed.take().is_some();
            let visited = plan.visits.iter().filter(|visit| whole || !visit.is_idle());
            let paths: Vec<_> = visited.map(|visit| visit.path.as_path()).collect();
            flush::directories(root, paths.into_iter(), whole)?;
        }
        if is_empty {
            self.record.is_large =
                done.written.files > SURVEYED.0 as u64 || done.written.bytes > SURVEYED.1;
        }
        done.notices.extend(self.remember(done.failed.is_empty(), durably).err());
        done.kept = if is_empty {
            Some(Vec::new())
        } else {
            self.kept().filter(|_| done.failed.is_empty())
        };
        Ok(done)
    }

    /// The trees that the directory's entries may come from. `None` has no entry, so with it every
    /// entry of the new tree is looked at.
    fn olds(&self) -> Result<Vec<Option<Ref>>> {
        let Record { bases, part, update, .. } = &self.record;
        let Restore { target, force, directory, .. } = self.options;
        let named = bases.of(target).is_some();
        // Another part of a tree is no new version of this one: all else would be deleted.
        let alike = *part == self.source.part || named && self.source.part.is_none();
        let known = bases.last.is_some() || update.is_some();
        if self.is_empty || *force && !(known && alike) {
            return Ok(vec![None]);
        } else if !known {
            return Err(Error::NotEmpty(directory.clone()));
        } else if !alike {
            return Err(Error::OtherPart(directory.clone()));
        } else if !force && self.holds_the_only_copy()? {
            return Err(Error::Forgotten(directory.clone()));
        } else if !force {
            status::check_untorn(self.reader.store, self.reader.hash, self.root, &self.record)?;
        }
        let mut olds = vec![bases.last.clone()];
        olds.extend(update.iter().flat_map(|update| &update.trees).cloned().map(Some));
        olds.extend((*force && bases.last.is_some()).then_some(None));
        Ok(olds)
    }

    /// Whether the name that its files were snapshotted to is gone, and they are about to change.
    fn holds_the_only_copy(&self) -> Result<bool> {
        let Record { saved_as: Some(name), bases, .. } = &self.record else { return Ok(false) };
        Ok(bases.last.as_ref() != Some(&self.source.tree)
            && !self.reader.store.names()?.iter().any(|(it, _)| it.as_str() == name))
    }

    fn differences(&self, olds: &[Option<Ref>]) -> Result<Vec<Differences>> {
        let (mut all, mut surveyed) = (Vec::new(), false);
        for old in olds {
            let diff = || self.reader.diff(old.as_ref(), &self.source.tree, limit(self.options));
            let mut differences = diff()?;
            let lacks = |differences: &_| old.is_some() && status::lacks_old(differences);
            if lacks(&differences) && !std::mem::replace(&mut surveyed, true) {
                // What gc has taken from the store, the directory itself may still have.
                Comparison::new(self.root, self.reader.hash, &self.record)
                    .tree(self.reader.store)?;
                differences = diff()?;
            }
            match lacks(&differences) {
                false => all.push(checked(differences, self.options)?),
                true if self.options.force => {}
                true => return Err(Error::Forgotten(self.root.path.into())),
            }
        }
        Ok(all)
    }

    /// Edits that were snapshotted to another name count as part of that one, and are not kept.
    fn switch(&self) -> Option<Notice> {
        let name = self.record.saved_as.as_ref()?;
        let own = matches!(&self.options.target, Target::Name(it) if it.as_str() == name);
        (!own).then_some(Notice::Switched(name.parse().ok()?))
    }

    fn collision(&self, mut paths: Vec<PathBuf>) -> Error {
        paths.sort();
        // A plain snapshot onto the base would take in what its own snapshots leave out.
        let plain = !self.record.times && self.record.exclude.iter().all(Vec::is_empty);
        let base = self.record.revision.as_ref().filter(|_| plain && self.record.update.is_none());
        let base = base.and_then(|revision| revision.link().to_cid()).map(Box::new);
        Error::Collides { paths: paths.iter().map(|path| self.root.full(path)).collect(), base }
    }

    fn save(&self, durably: bool) -> Result<(), Notice> {
        self.cache.map_or(Ok(()), |cache| cache.set_record(&self.record, durably))
    }

    /// Notes that the directory holds the tree, or unless it is `whole`, all of it that it can.
    fn remember(&mut self, whole: bool, durably: bool) -> Result<(), Notice> {
        let Self { record, source, options, .. } = self;
        if !whole {
            record.update.iter_mut().for_each(|it| (it.ended, it.touched) = (true, Vec::new()));
        } else {
            // A directory that only follows its name has lost nothing that its other names hold.
            let follows = record
                .bases
                .of(&options.target)
                .is_some_and(|it| Some(it) == record.bases.last.as_ref());
            if !follows && record.bases.last.as_ref() != Some(&source.tree) {
                record.bases = SeenTrees::default();
            }
            record.bases.last = Some(source.tree.clone());
            if let (Target::Name(name), Some(_)) = (&options.target, source.whole) {
                record.bases.names.insert(name.as_str().into(), source.tree.clone());
            }
            record.revision = source.whole.as_ref().map(Ref::from).filter(|it| *it != source.tree);
            (record.update, record.saved_as) = (None, None);
        }
        if self.is_empty || options.force {
            record.unflushed = (self.is_empty && whole).then(Unflushed::now);
        }
        (record.part, record.restored) = (source.part.clone(), true);
        record.times = source.meta.is_some_and(|meta| meta.mtime.is_some());
        self.save(durably)?;

        let Some(cache) = self.cache else { return Ok(()) };
        let mut watched = cache.place().watched;
        watched.retain(|it| it.identity.is_mounted);
        if matches!(self.root.is_empty(), Ok(false)) {
            let identity = Identity::of(&self.root.top).unwrap_or_default();
            watched.push(Watched { identity, ..Watched::default() });
        }
        cache.set_place(PathRecord { watched, ..PathRecord::default() })
    }

    fn kept(&mut self) -> Option<Vec<Difference>> {
        if self.record.is_large {
            return None;
        }
        let mut survey = Comparison::new(self.root, self.reader.hash, &self.record);
        (survey.cache, survey.bound) = (self.cache, SURVEYED);
        let edits = survey.edits(self.reader.store).ok()?;
        self.record.is_large = edits.is_none();
        _ = self.save(false);
        Some(edits?.differences)
    }
}

/// The entries that are unusable, or are directories that have lost some of their own.
fn faults(root: &Root<'_>, differences: &Differences) -> Vec<(PathBuf, Error)> {
    let (mut walk, mut faults) = (differences.walk(), Vec::new());
    while let Some((_, pair)) = walk.next() {
        if let Some(fault) = pair.fault() {
            // The path is only shown, so an unsafe name in it does no harm.
            faults.push((root.full(as_path(walk.path())), fault.clone().into()));
        }
        if !plan::is_usable(pair) {
            walk.skip_inner();
        }
    }
    faults
}
