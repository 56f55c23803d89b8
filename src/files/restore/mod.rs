//! Making a directory hold a tree, in three steps.
//!
//! The [plan](plan) changes nothing. [Staging](stage) writes all that is new into private
//! directories, and can be undone. Only then is each entry [renamed into place](apply). The
//! directory's record names the tree from before the second step until after the third, so that a
//! later restore can tell what an interrupted one did from what a person did.

mod apply;
mod plan;
mod stage;

use std::fs::{self, DirBuilder};
use std::io;
use std::ops::ControlFlow;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use cid::Cid;

use self::plan::Planner;
use super::cache::{self, Cache};
use super::damage::Tracer;
use super::reader::{Reader, lone_name};
use super::record::{Bases, Place, RawPath, Record, Unflushed, Update};
use super::root::{Root, as_path};
use super::status::{self, Overlay, Survey};
use super::{Error, Notice, Result, Tally, flush};
use crate::error::NotFound;
use crate::format::{Codec, Link, Target};
use crate::job::{Diff, Difference};
use crate::store::Store;
use crate::tree::{Body, Builder, Child, Differences, Meta, Ref};

/// The most entries, and bytes to read, of a directory whose local edits a restore lists. For a
/// larger one, that would cost more than the update.
const SURVEYED: (usize, u64) = (10_000, 64 << 20);

/// The options of [`restore`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Restore {
    /// A revision, or a UnixFS node.
    pub target: Target,
    /// The part of its tree to write. A lone file goes into the directory under its own name.
    pub path: Option<crate::Path>,
    /// Where to write. It must be absent, empty, or known to the cache.
    pub directory: PathBuf,
    /// The [`Snapshot::cache`](super::Snapshot::cache), which remembers what the directory holds.
    pub cache: Option<PathBuf>,
    /// Where the store keeps its files, so that they are left alone.
    pub store_directory: Option<PathBuf>,
    /// Put back every file of the tree, whatever was done to it, and take over an unknown directory.
    pub force: bool,
    /// Change nothing, and list in [`Restored::planned`] what would change.
    pub dry_run: bool,
    /// Write what can be written, and list the rest in [`Restored::failed`].
    pub keep_going: bool,
    /// The most entries that may differ. The default is 100 million.
    pub max_entries: u64,
}

impl Restore {
    /// Writes all of `target` into `directory`.
    pub fn new(target: impl Into<Target>, directory: impl Into<PathBuf>) -> Self {
        Self {
            target: target.into(),
            path: None,
            directory: directory.into(),
            cache: None,
            store_directory: None,
            force: false,
            dry_run: false,
            keep_going: false,
            max_entries: 100_000_000,
        }
    }
}

/// What [`restore`] did.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Restored {
    /// The node that was written, unless it is an inline block too long for a [`Cid`].
    pub tree: Option<Cid>,
    /// The files that had to be written.
    pub written: Tally,
    /// How many files and symlinks were removed.
    pub removed: u64,
    /// In a dry run, what would be written and removed.
    pub planned: Vec<Difference>,
    /// The local edits and untracked files that stay. It is `None` if nobody looked: in a dry run,
    /// and where that would take over 10,000 entries or 64 MiB. [`status`](super::status) lists them.
    pub kept: Option<Vec<Difference>>,
    /// With [`Restore::keep_going`], what could not be written, and why.
    pub failed: Vec<(PathBuf, Error)>,
    /// What else the user should know.
    pub notices: Vec<Notice>,
}

/// Writes a tree into an empty directory, or updates in place one that the cache knows.
///
/// An update touches only what differs, and keeps local edits. If one is in its way, or a block is
/// bad, it fails before it changes anything. If it is interrupted, run it again.
pub fn restore(store: &(impl Store + Sync + ?Sized), options: &Restore) -> Result<Restored> {
    restore_with(store, options, |_| ControlFlow::Continue(()))
}

/// Like [`restore`], and calls `on_progress` with what has been written. To cancel, return `Break`.
pub fn restore_with(
    store: &(impl Store + Sync + ?Sized),
    options: &Restore,
    mut on_progress: impl FnMut(Tally) -> ControlFlow<()> + Send,
) -> Result<Restored> {
    super::leased(store, |hash| {
        let overlay = Overlay::new(store);
        let reader = Reader::new(&overlay, hash);
        let target = reader.resolve(&options.target)?;
        let node = reader.locate(target, options.path.as_ref())?;
        let outcome = Source::new(&reader, options, target, &node)
            .and_then(|source| run(&reader, options, &source, &mut on_progress));
        match outcome {
            Ok(restored) => Ok(Restored { tree: node.link().to_cid(), ..restored }),
            Err(error) => Err(with_paths(error, &reader, options, &node)),
        }
    })
}

type OnProgress<'a> = &'a mut (dyn FnMut(Tally) -> ControlFlow<()> + Send);

/// What is to be written.
struct Source {
    /// A directory. For a lone file, it is an inline one that holds only that.
    tree: Ref,
    /// `None` for a lone file, which says nothing about the directory that it goes into.
    meta: Option<Meta>,
    /// The path in the target's tree, unless all of that is written.
    part: Option<String>,
    /// The target, if all of its tree is written.
    whole: Option<Cid>,
}

impl Source {
    fn new(
        reader: &Reader<'_, impl Store + ?Sized>,
        options: &Restore,
        target: Cid,
        node: &Ref,
    ) -> Result<Self> {
        let path = options.path.as_ref().filter(|path| path.segments().next().is_some());
        let part = path.map(|path| path.as_str().into());
        if !node.is_raw()
            && let top = reader.node(node)?
            && let Body::Directory(_) = top.body
        {
            let whole = path.is_none().then_some(target);
            return Ok(Self { tree: node.clone(), meta: Some(top.meta), part, whole });
        }
        let name = lone_name(&options.target, path, node);
        let (mut builder, child) =
            (Builder::new(reader.hash), Child { node: node.clone(), weight: 0 });
        _ = builder.directory(&[(&name, child)], Meta::default());
        let digest = &builder.blocks.last().expect("a directory has a block").data()[..];
        let tree = Link { v0: false, codec: Codec::DAG_PB.code(), hash: 0, digest }.into();
        Ok(Self { tree, meta: None, part: Some(part.unwrap_or_default()), whole: None })
    }
}

/// Opens the directory, making it if need be, and removes it again if nothing comes of that.
fn run<S: Store + Sync + ?Sized>(
    reader: &Reader<'_, Overlay<'_, S>>,
    options: &Restore,
    source: &Source,
    on_progress: OnProgress<'_>,
) -> Result<Restored> {
    let (path, hash) = (&options.directory, reader.hash);
    let writing = |cause| Error::Write(path.clone(), cause);
    let created = match fs::metadata(path) {
        Ok(meta) if meta.is_dir() => false,
        Ok(_) => return Err(writing(io::ErrorKind::NotADirectory.into())),
        Err(cause) if cause.kind() != io::ErrorKind::NotFound => return Err(writing(cause)),
        Err(_) if options.dry_run => {
            let all = checked(reader.diff(None, &source.tree, limit(options))?, options)?;
            let planned = Diff::new(all).iter().filter(|it| !it.path.is_empty()).collect();
            return Ok(Restored { planned, ..Restored::default() });
        }
        Err(_) => {
            path.parent().map(fs::create_dir_all).transpose().map_err(writing)?;
            // Nobody else can read it, or plant a symlink in it, until it is finished.
            DirBuilder::new().mode(0o700).create(path).map_err(writing)?;
            true
        }
    };
    // The cache must exist to be known. If it cannot, writing to it will say so.
    _ = options.cache.as_deref().map(cache::create);
    let mut cache = None;
    let outcome = Root::open(path, [&options.store_directory, &options.cache]).and_then(|root| {
        let go_on = || super::go_on(on_progress(Tally::default()));
        let locked = options.cache.as_ref().map(|base| Cache::new(base, &root, hash)?.lock(go_on));
        cache = locked.transpose()?;
        let record = cache.as_ref().and_then(Cache::record).unwrap_or_default();
        let is_empty = root.is_empty().map_err(root.reading(Path::new("")))?;
        let (root, cache) = (&root, cache.as_ref());
        Job { reader, options, source, root, cache, record, is_empty, created }.run(on_progress)
    });
    if outcome.is_err() && created && fs::remove_dir(path).is_ok() {
        cache.inspect(Cache::forget);
    }
    outcome
}

struct Job<'a, 's, S: ?Sized> {
    reader: &'a Reader<'a, Overlay<'s, S>>,
    options: &'a Restore,
    source: &'a Source,
    root: &'a Root<'a>,
    cache: Option<&'a Cache>,
    record: Record,
    is_empty: bool,
    created: bool,
}

impl<S: Store + Sync + ?Sized> Job<'_, '_, S> {
    fn run(mut self, on_progress: OnProgress<'_>) -> Result<Restored> {
        let Self { reader, options, source, root, is_empty, .. } = self;
        let olds = self.olds()?;
        let resumed = self.record.update.clone().unwrap_or_default();
        if !options.dry_run {
            apply::sweep(root, &resumed.touched)?;
        }
        let differences = self.differences(&olds)?;
        let recovering = !resumed.trees.is_empty();
        let planner = Planner {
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
                Some(Update { trees, touched: touched.clone(), created, ended: false });
            match self.save(durably) {
                Err(Notice::Cache(path, cause)) if durably => {
                    return Err(Error::Write(path, cause));
                }
                _ => {}
            }
        }
        let staged = stage::stage(reader, root, &plan, options.keep_going, durably, on_progress);
        (done.written, done.failed) = staged.inspect_err(|_| {
            if apply::sweep(root, &touched).is_ok() {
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
        } else if !force {
            status::check_untorn(self.reader.store, self.reader.hash, self.root, &self.record)?;
        }
        let mut olds = vec![bases.last.clone()];
        olds.extend(update.iter().flat_map(|update| &update.trees).cloned().map(Some));
        olds.extend((*force && bases.last.is_some()).then_some(None));
        Ok(olds)
    }

    fn differences(&self, olds: &[Option<Ref>]) -> Result<Vec<Differences>> {
        let (mut all, mut surveyed) = (Vec::new(), false);
        for old in olds {
            let diff = || self.reader.diff(old.as_ref(), &self.source.tree, limit(self.options));
            let mut differences = diff()?;
            let lacks = |differences: &_| old.is_some() && status::lacks_old(differences);
            if lacks(&differences) && !std::mem::replace(&mut surveyed, true) {
                // What gc has taken from the store, the directory itself may still have.
                Survey::new(self.root, self.reader.hash, &self.record).tree(self.reader.store)?;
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
        let bases = &self.record.bases;
        let last = bases
            .last
            .as_ref()
            .filter(|&last| bases.of(&self.options.target).is_some_and(|it| it != last))?;
        let (name, _) = bases.names.iter().rfind(|&(_, tree)| tree == last)?;
        Some(Notice::Switched(name.parse().ok()?))
    }

    fn collision(&self, mut paths: Vec<PathBuf>) -> Error {
        paths.sort();
        let base = self.record.revision.as_ref().filter(|_| self.record.update.is_none());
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
                record.bases = Bases::default();
            }
            record.bases.last = Some(source.tree.clone());
            if let (Target::Name(name), Some(_)) = (&options.target, source.whole) {
                record.bases.names.insert(name.as_str().into(), source.tree.clone());
            }
            record.revision = source.whole.as_ref().map(Ref::from).filter(|it| *it != source.tree);
            record.update = None;
        }
        if self.is_empty || options.force {
            record.unflushed = (self.is_empty && whole).then(Unflushed::now);
        }
        (record.part, record.restored) = (source.part.clone(), true);
        record.times = source.meta.is_some_and(|meta| meta.mtime.is_some());
        self.save(durably)?;

        let Some(cache) = self.cache else { return Ok(()) };
        let mut filled = cache.place().filled;
        filled.retain(|path| *path != RawPath::default());
        filled.extend(matches!(self.root.is_empty(), Ok(false)).then(RawPath::default));
        cache.set_place(Place { filled, ..Place::default() })
    }

    fn kept(&mut self) -> Option<Vec<Difference>> {
        if self.record.is_large {
            return None;
        }
        let mut survey = Survey::new(self.root, self.reader.hash, &self.record);
        (survey.cache, survey.bound) = (self.cache, SURVEYED);
        let edits = survey.edits(self.reader.store).ok()?;
        self.record.is_large = edits.is_none();
        _ = self.save(false);
        Some(edits?.differences)
    }
}

fn limit(options: &Restore) -> usize {
    options.max_entries.try_into().unwrap_or(usize::MAX)
}

/// Fails if a directory of the new tree is unusable, unless the rest is wanted all the same.
fn checked(differences: Differences, options: &Restore) -> Result<Differences> {
    let top = || differences.top().filter(|top| !plan::is_usable(top))?.fault();
    match if options.keep_going { top() } else { differences.fault() } {
        Some(fault) => Err(fault.clone().into()),
        None => Ok(differences),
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

/// Adds to the error of a bad block the paths that it affects.
fn with_paths(
    error: Error,
    reader: &Reader<'_, impl Store + ?Sized>,
    options: &Restore,
    node: &Ref,
) -> Error {
    use crate::Error::{Damaged, NotFound as Absent};
    let Error::Dag(cause @ (Damaged(cid) | Absent(NotFound::Ref(cid)))) = &error else {
        return error;
    };
    let top = options.path.as_ref().map_or("/", |path| path.as_str());
    let in_tree = |path: PathBuf| Path::new(top).iter().chain(&path).collect();
    let paths = Tracer::new(reader, &[*cid]).paths(node).into_iter().map(in_tree).collect();
    Error::BadBlock { cause: Box::new(cause.clone()), paths }
}
