//! Making a directory hold a tree, in three steps.
//!
//! The [plan](plan) changes nothing. [Staging](stage) writes all that is new into private
//! directories, and can be undone. Only then is each entry [renamed into place](apply). The
//! directory's record names the tree from before the second step until after the third, so that a
//! later restore can tell what an interrupted one did from what a person did.

mod apply;
mod job;
mod plan;
mod stage;

use std::fs::{self, DirBuilder};
use std::io;
use std::ops::ControlFlow;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use cid::Cid;

use self::job::Restorer;
use super::cache::{self, Cache};
use super::damage::Tracer;
use super::reader::{TreeReader, lone_name};
use super::root::Root;
use super::status::Overlay;
use super::{Error, Notice, Result, Tally};
use crate::error::NotFound;
use crate::format::{Codec, Link, Target};
use crate::job::{Diff, Difference};
use crate::store::Store;
use crate::tree::{Body, Builder, Child, Differences, Meta, Ref};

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
        let reader = TreeReader::new(&overlay, hash);
        let target = reader.resolve(&options.target)?;
        let node = reader.locate(target, options.path.as_ref())?;
        let outcome = Original::new(&reader, options, target, &node)
            .and_then(|source| run(&reader, options, &source, &mut on_progress));
        match outcome {
            Ok(restored) => Ok(Restored { tree: node.link().to_cid(), ..restored }),
            Err(error) => Err(with_paths(error, &reader, options, &node)),
        }
    })
}

type OnProgress<'a> = &'a mut (dyn FnMut(Tally) -> ControlFlow<()> + Send);

/// What is to be written.
struct Original {
    /// A directory. For a lone file, it is an inline one that holds only that.
    tree: Ref,
    /// `None` for a lone file, which says nothing about the directory that it goes into.
    meta: Option<Meta>,
    /// The path in the target's tree, unless all of that is written.
    part: Option<String>,
    /// The target, if all of its tree is written.
    whole: Option<Cid>,
}

impl Original {
    fn new(
        reader: &TreeReader<'_, impl Store + ?Sized>,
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
    reader: &TreeReader<'_, Overlay<'_, S>>,
    options: &Restore,
    source: &Original,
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
        Restorer { reader, options, source, root, cache, record, is_empty, created }
            .run(on_progress)
    });
    if outcome.is_err() && created && fs::remove_dir(path).is_ok() {
        cache.inspect(Cache::forget);
    }
    outcome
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

/// Adds to the error of a bad block the paths that it affects.
fn with_paths(
    error: Error,
    reader: &TreeReader<'_, impl Store + ?Sized>,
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
