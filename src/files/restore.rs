//! Writing a tree out as files.
//!
//! Nothing can land outside the target: each name is one component, each parent is a directory
//! that this restore made, and each entry is created only where nothing exists.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::ops::ControlFlow;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};

use cid::Cid;
use rayon::prelude::*;
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_OMIT};

use super::cache::{Bases, Cache};
use super::plan::{Directory, Plan};
use super::reader::{BATCH, Reader, lone_name};
use super::{Error, Notice, Result, Tally};
use crate::error::Malformed;
use crate::format::HashFn;
use crate::format::Target;
use crate::host::lock;
use crate::store::Store;
use crate::tree::{Body, Content, DIRECTORY_MODE, FILE_MODE, MODE_BITS, Meta, Named, Node, Part};

/// How deep the tree of one file may be. Importers stay under ten.
const MAX_DEPTH: u32 = 32;
/// The bytes of a file that one core writes in a row.
const RUN: u64 = 8 << 20;
/// The length above which a file is worth another core's while.
const LONG: u64 = 1 << 20;
/// The shortest block of zeros that becomes a hole.
const MIN_HOLE: usize = 64 << 10;

/// The options of [`restore`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Restore {
    /// A revision, or a UnixFS node.
    pub target: Target,
    /// The part of its tree to write. A lone file goes into the directory under its own name.
    pub path: Option<crate::Path>,
    /// Where to write. It must be empty or absent.
    pub directory: PathBuf,
    /// The [`Snapshot::cache`](super::Snapshot::cache) in which to note where the directory came
    /// from.
    pub cache: Option<PathBuf>,
    /// The most entries that the tree may have. The default is 100 million.
    pub max_entries: u64,
}

impl Restore {
    /// Writes all of `target` into `directory`.
    pub fn new(target: impl Into<Target>, directory: impl Into<PathBuf>) -> Self {
        let (target, directory) = (target.into(), directory.into());
        Self { target, path: None, directory, cache: None, max_entries: 100_000_000 }
    }
}

/// What [`restore`] did.
#[derive(Debug)]
#[non_exhaustive]
pub struct Restored {
    /// The node that was written, unless it is an inline block too long for a [`Cid`].
    pub tree: Option<Cid>,
    /// The files in it.
    pub written: Tally,
    /// What else the user should know.
    pub notices: Vec<Notice>,
}

/// Writes a tree into an empty directory. If it fails, it removes what it wrote.
pub fn restore(store: &(impl Store + Sync + ?Sized), options: &Restore) -> Result<Restored> {
    restore_with(store, options, |_| ControlFlow::Continue(()))
}

/// Like [`restore`], and calls `on_progress` with what has been written. To cancel, return `Break`.
pub fn restore_with(
    store: &(impl Store + Sync + ?Sized),
    options: &Restore,
    mut on_progress: impl FnMut(Tally) -> ControlFlow<()> + Send,
) -> Result<Restored> {
    super::leased(store, |hash| run(store, hash, options, &mut on_progress))
}

type OnProgress<'a> = &'a mut (dyn FnMut(Tally) -> ControlFlow<()> + Send);

fn run(
    store: &(impl Store + Sync + ?Sized),
    hash: HashFn,
    options: &Restore,
    on_progress: OnProgress<'_>,
) -> Result<Restored> {
    let Restore { target, path, directory: root, .. } = options;
    let existing = existing_mode(root)?;
    let reader = Reader::new(store, hash);
    let node = reader.locate(target, path.as_ref())?;
    let plan = Plan::new(&reader, &node, options.max_entries)?;
    let name = lone_name(target, path.as_ref(), &node);
    let lone;
    let top = match plan.directory(&node) {
        Some(directory) => directory,
        None => {
            let entry = Named { name, node: node.clone(), weight: None };
            lone = Directory::new(vec![entry], Meta::default())?;
            &lone
        }
    };

    if existing.is_none() {
        let create = || {
            root.parent().map(fs::create_dir_all).transpose()?;
            create_directory(root)
        };
        create().map_err(writing(root))?;
    }
    // Until it is whole, the directory stands for no tree, whatever once lay at its path.
    let cache = options.cache.as_ref().and_then(|cache| Cache::new(cache, root, hash).ok());
    _ = cache.as_ref().map(|cache| cache.update_bases(|bases| *bases = Bases::default()));

    let progress = Mutex::new((Tally::default(), on_progress));
    let writer = Writer { reader, root, progress, created: Mutex::default(), unmasked: 0.into() };
    if let Err(error) = writer.write_tree(&plan, top) {
        writer.undo();
        _ = existing.is_none().then(|| fs::remove_dir(root));
        return Err(error);
    }
    let mode = top.meta.mode.unwrap_or(DIRECTORY_MODE);
    let mode = match existing {
        None => Some(mode),
        // A tree may close the user's own directory to others, but never open it.
        Some(had) => {
            plan.directory(&node).map(|_| had & (mode | 0o7000)).filter(|&mode| mode != had)
        }
    };
    // A directory that anyone may write to, such as a mounted volume, may be somebody else's.
    let mut notices = Vec::from_iter(
        finish_directory(root, &top.meta, mode)
            .err()
            .map(|cause| Notice::Unfinished(root.clone(), cause)),
    );

    let tree = node.link().to_cid();
    let noted = cache.map(|cache| {
        cache.update_bases(|bases| {
            bases.last = tree;
            if let (Target::Name(name), Some(tree)) = (target, tree)
                && path.as_ref().is_none_or(|path| path.segments().next().is_none())
            {
                bases.names.insert(name.clone(), tree);
            }
        })
    });
    let written = lock(&writer.progress).0;
    notices.extend(noted.and_then(Result::err));
    Ok(Restored { tree, written, notices })
}

/// The mode of `directory`, which must be empty, or `None` if it is absent.
fn existing_mode(directory: &Path) -> Result<Option<u32>> {
    let look = || io::Result::Ok((fs::read_dir(directory)?.next(), fs::metadata(directory)?));
    match look() {
        Ok((None, meta)) => Ok(Some(meta.permissions().mode() & 0o7777)),
        Ok(_) => Err(Error::NotEmpty(directory.into())),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(Error::Write(directory.into(), cause)),
    }
}

struct Writer<'a, 'p, S: ?Sized> {
    reader: Reader<'a, S>,
    root: &'a Path,
    progress: Mutex<(Tally, OnProgress<'p>)>,
    /// What has been made directly in the root.
    created: Mutex<Vec<PathBuf>>,
    /// The bits of a mode that new files have been seen to keep.
    unmasked: AtomicU32,
}

impl<S: Store + Sync + ?Sized> Writer<'_, '_, S> {
    fn write_tree(&self, plan: &Plan, top: &Directory) -> Result<()> {
        let (mut directories, mut leaves) = (vec![(self.root.to_owned(), top.meta)], Vec::new());
        let mut stack = vec![(0, top.entries.iter())];
        while let Some((parent, entries)) = stack.last_mut() {
            match entries.next().map(|entry| (entry, plan.directory(&entry.node))) {
                Some((entry, Some(directory))) => {
                    let (path, ()) =
                        self.create(&directories[*parent].0, entry, create_directory)?;
                    stack.push((directories.len(), directory.entries.iter()));
                    directories.push((path, directory.meta));
                    self.advance(Tally::default())?;
                }
                Some((entry, None)) => leaves.push((*parent, entry)),
                None => drop(stack.pop()),
            }
        }

        leaves.par_chunks(BATCH).try_for_each(|batch| {
            let (mut long, mut written) = (Vec::new(), Tally::default());
            let nodes = self.reader.nodes(batch.iter().map(|(_, entry)| &entry.node));
            for (&(parent, entry), node) in batch.iter().zip(nodes) {
                let (parent, node) = (&directories[parent].0, node?);
                match &node.body {
                    Body::File(content) if content.size > LONG && content.data.is_empty() => {
                        long.push((parent, entry));
                    }
                    _ => written += self.write_leaf(parent, entry, node)?,
                }
            }
            self.advance(written)?;
            // Cores that write one file contend for it, so they take a file each while they can.
            long.into_par_iter().try_for_each(|(parent, entry)| {
                self.advance(self.write_leaf(parent, entry, self.reader.node(&entry.node)?)?)
            })
        })?;

        // A directory gets its mode last, since that may forbid writing to it or passing through.
        directories[1..].iter().rev().try_for_each(|(path, meta)| {
            finish_directory(path, meta, meta.mode.or(Some(DIRECTORY_MODE))).map_err(writing(path))
        })
    }

    /// Writes a file or a symlink, and returns what it has not counted yet.
    fn write_leaf(&self, parent: &Path, entry: &Named, Node { body, meta }: Node) -> Result<Tally> {
        let (path, written) = match body {
            Body::File(content) => {
                let mode = meta.mode.unwrap_or(FILE_MODE);
                let open = |path: &Path| {
                    File::options().write(true).create_new(true).mode(mode).open(path)
                };
                let (path, file) = self.create(parent, entry, open)?;
                self.unmask(&file, mode).map_err(writing(&path))?;
                if !content.parts.is_empty() || is_hole(&content.data) {
                    file.set_len(content.size).map_err(writing(&path))?;
                }
                let bytes = self.write_content(&file, &path, &content, 0, 0)?;
                (path, Tally { files: 1, bytes })
            }
            Body::Symlink(target) => {
                let link = |path: &Path| symlink(OsStr::from_bytes(&target), path);
                (self.create(parent, entry, link)?.0, Tally::default())
            }
            Body::Directory(_) => unreachable!("the plan holds every directory"),
        };
        set_mtime(&path, &meta).map_err(writing(&path))?;
        Ok(written)
    }

    /// Writes `content` at `start`, and returns the number of bytes that it has not counted yet.
    fn write_content(
        &self,
        file: &File,
        path: &Path,
        content: &Content,
        start: u64,
        depth: u32,
    ) -> Result<u64> {
        if !is_hole(&content.data) {
            file.write_all_at(&content.data, start).map_err(writing(path))?;
        }
        let write_run = |run: &[Part]| {
            let mut bytes = 0;
            for (part, node) in run.iter().zip(self.reader.nodes(run.iter().map(|part| &part.node)))
            {
                let invalid = |cause| Err(part.node.invalid(Malformed(cause)));
                match node?.body {
                    _ if depth == MAX_DEPTH => return invalid("it lies too deep in its file"),
                    Body::File(inner) if inner.size == part.size => {
                        bytes +=
                            self.write_content(file, path, &inner, start + part.offset, depth + 1)?;
                    }
                    _ => return invalid("it is not the piece of a file that its parent describes"),
                }
            }
            self.advance(Tally { files: 0, bytes })
        };
        if !content.parts.is_empty() {
            content
                .parts
                .par_chunk_by(|a, b| a.offset / RUN == b.offset / RUN)
                .try_for_each(write_run)?;
        }
        Ok(content.data.len() as u64)
    }

    /// Gives a file that was created with `mode` any bits that the umask took.
    fn unmask(&self, file: &File, mode: u32) -> io::Result<()> {
        if mode & !self.unmasked.load(Ordering::Relaxed) == 0 {
            return Ok(());
        }
        let actual = file.metadata()?.permissions().mode() & MODE_BITS;
        self.unmasked.fetch_or(actual & mode, Ordering::Relaxed);
        if actual == mode { Ok(()) } else { file.set_permissions(Permissions::from_mode(mode)) }
    }

    fn create<T>(
        &self,
        parent: &Path,
        entry: &Named,
        make: impl FnOnce(&Path) -> io::Result<T>,
    ) -> Result<(PathBuf, T)> {
        let path = parent.join(OsStr::from_bytes(&entry.name));
        let made = make(&path).map_err(writing(&path))?;
        if parent.as_os_str() == self.root.as_os_str() {
            lock(&self.created).push(path.clone());
        }
        Ok((path, made))
    }

    fn advance(&self, more: Tally) -> Result<()> {
        let (written, on_progress) = &mut *lock(&self.progress);
        *written += more;
        match on_progress(*written) {
            ControlFlow::Continue(()) => Ok(()),
            ControlFlow::Break(()) => Err(crate::Error::Cancelled.into()),
        }
    }

    /// Removes what this restore made, and nothing that has appeared beside it.
    fn undo(&self) {
        for path in lock(&self.created).iter() {
            _ = fs::remove_file(path).or_else(|_| fs::remove_dir_all(path));
        }
    }
}

/// Makes a directory that nobody else can read, or plant a symlink in, until it is finished.
fn create_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new().mode(0o700).create(path)
}

fn finish_directory(path: &Path, meta: &Meta, mode: Option<u32>) -> io::Result<()> {
    let timed = set_mtime(path, meta);
    mode.map_or(Ok(()), |mode| fs::set_permissions(path, Permissions::from_mode(mode))).and(timed)
}

fn set_mtime(path: &Path, meta: &Meta) -> io::Result<()> {
    let Some((seconds, nanos)) = meta.mtime else { return Ok(()) };
    let times = Timestamps {
        last_access: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
        last_modification: Timespec { tv_sec: seconds, tv_nsec: nanos as _ },
    };
    Ok(rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}

fn is_hole(data: &[u8]) -> bool {
    static ZEROS: [u8; 4096] = [0; 4096];
    data.len() >= MIN_HOLE && data.chunks(ZEROS.len()).all(|page| *page == ZEROS[..page.len()])
}

fn writing(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Write(path.into(), cause)
}
