//! Writing all that is new, on all cores, into a private directory beside where each entry belongs.
//!
//! Nothing can land outside: each name is one component, each parent is reached through no symlink,
//! and each entry is created only where nothing exists.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};

use rayon::prelude::*;
use rustix::fs::{
    AtFlags, Mode, OFlags, Timespec, Timestamps, UTIME_OMIT, fstat, futimens, mkdirat, openat,
    symlinkat, unlinkat, utimensat,
};
use rustix::io::Errno;

use super::OnProgress;
use super::plan::{Entry, RestorePlan, Visit, is_directory, is_usable, mode_of};
use crate::error::Malformed;
use crate::files::content::{MIN_HOLE, is_zeros};
use crate::files::reader::{BATCH, TreeReader};
use crate::files::root::{self, MAX_DEPTH, Opener, Root, STAGING, as_path};
use crate::files::{Error, Result, Tally, flush};
use crate::host::lock;
use crate::store::Store;
use crate::tree::{Body, Content, FILE_MODE, MODE_BITS, Meta, Node, Part, Ref};

/// The bytes of a file that one core writes in a row.
const RUN: u64 = 8 << 20;
/// The length above which a file is worth another core's while.
const LONG: u64 = 1 << 20;

/// Returns what was written, and with `keep_going` what could not be.
pub(super) fn stage<S: Store + Sync + ?Sized>(
    reader: &TreeReader<'_, S>,
    root: &Root<'_>,
    plan: &RestorePlan<'_>,
    keep_going: bool,
    durably: bool,
    on_progress: OnProgress<'_>,
) -> Result<(Tally, Vec<(PathBuf, Error)>)> {
    let (progress, failed) =
        (Mutex::new((Tally::default(), on_progress)), keep_going.then(Mutex::default));
    let mut writer = Stager {
        reader,
        root,
        progress,
        failed,
        unmasked: 0.into(),
        drafts: 0.into(),
        flushes: false,
    };
    let (mut directories, mut leaves, mut opener) = (Vec::new(), Vec::new(), root.opener());
    for visit in plan.visits.iter().filter(|visit| !visit.steps.is_empty()) {
        writer.prepare(&mut opener, visit).map_err(root.writing(&visit.path))?;
        if visit.puts() {
            writer.make_directories(&mut opener, visit, &mut directories, &mut leaves)?;
        }
    }
    let few = directories.len() + leaves.len() <= flush::FEW;
    writer.flushes = durably && few;
    leaves.par_chunks(BATCH).try_for_each(|batch| writer.write_leaves(&directories, batch))?;

    // A directory gets its mode last, since that may forbid writing to it or passing through.
    for (path, meta) in directories.iter().rev().filter_map(|(path, meta)| Some((path, (*meta)?))) {
        opener.at(path).and_then(|at| finish_new(at, meta)).map_err(root.writing(path))?;
    }
    if durably {
        flush::directories(root, directories.iter().map(|(path, _)| path.as_path()), !few)?;
    }
    writer.advance(Tally::default())?;
    let failed = writer.failed.iter().flat_map(|it| std::mem::take(&mut *lock(it))).collect();
    Ok((lock(&writer.progress).0, failed))
}

/// A staged directory, and its mode and time. One that is to be renamed gets them only after that.
type Directory = (PathBuf, Option<Meta>);

/// A file or a symlink: the place of its directory, its name and its node.
type Leaf<'a> = (usize, &'a [u8], &'a Ref);

struct Stager<'a, 'p, S: ?Sized> {
    reader: &'a TreeReader<'a, S>,
    root: &'a Root<'a>,
    progress: Mutex<(Tally, OnProgress<'p>)>,
    /// `None` if the first failure ends it all.
    failed: Option<Mutex<Vec<(PathBuf, Error)>>>,
    /// The bits of a mode that new files have been seen to keep.
    unmasked: AtomicU32,
    /// How many files have been given a passing name.
    drafts: AtomicU32,
    /// Whether each file waits for the disk.
    flushes: bool,
}

impl<S: Store + Sync + ?Sized> Stager<'_, '_, S> {
    /// Makes the directory of `visit` writable, and gives it its private one.
    fn prepare(&self, opener: &mut Opener<'_>, visit: &Visit<'_>) -> io::Result<()> {
        if let Some(had) = visit.had.filter(|_| visit.lacks() != 0) {
            // If it is somebody else's, its other bits may do.
            _ = root::set_mode(opener.at(&visit.path)?, had | visit.lacks());
        } else if visit.had.is_none() {
            let mut path = PathBuf::new();
            for name in &visit.path {
                match mkdirat(opener.at(&path)?, name, Mode::RWXU) {
                    Ok(()) | Err(Errno::EXIST) => path.push(name),
                    Err(cause) => return Err(cause.into()),
                }
            }
        }
        if root::look(opener.at(&visit.path)?, STAGING)?.is_some() {
            self.root.remove_all(visit.path.join(STAGING))?;
        }
        if visit.puts() {
            mkdirat(opener.at(&visit.path)?, STAGING, Mode::RWXU)?;
        }
        Ok(())
    }

    /// Makes the new directories of `visit`, and lists what goes into them.
    fn make_directories<'a>(
        &self,
        opener: &mut Opener<'_>,
        visit: &Visit<'a>,
        directories: &mut Vec<Directory>,
        leaves: &mut Vec<Leaf<'a>>,
    ) -> Result<()> {
        let puts = visit.steps.iter().filter_map(|step| Some((step.name, step.put?)));
        let mut stack = vec![(directories.len(), puts.collect::<Vec<_>>().into_iter())];
        directories.push((visit.path.join(STAGING), None));
        let room = MAX_DEPTH.saturating_sub(visit.path.iter().count());
        while let Some((parent, entries)) = stack.last_mut() {
            let (parent, Some((name, entry))) = (*parent, entries.next()) else {
                stack.pop();
                continue;
            };
            let (Some(side), at) = (entry.side(), &directories[parent].0) else { continue };
            // The first is what another restore left half written.
            if name == STAGING.as_bytes() || !is_usable(entry.pair) {
                continue;
            } else if !is_directory(side) {
                leaves.push((parent, name, &side.node));
                continue;
            }
            let path = at.join(as_path(name));
            let made = match stack.len() > room {
                true => Err(root::too_deep()),
                false => opener.at(at).and_then(|at| Ok(mkdirat(at, as_path(name), Mode::RWXU)?)),
            };
            match made {
                Err(cause) => self.fail(&path, self.root.writing(&path)(cause))?,
                Ok(()) => {
                    directories.push((path, (stack.len() > 1).then_some(side.meta)));
                    let entries: Vec<(_, Entry<'a>)> = entry.inner().collect();
                    stack.push((directories.len() - 1, entries.into_iter()));
                    self.advance(Tally::default())?;
                }
            }
        }
        Ok(())
    }

    fn write_leaves(&self, directories: &[Directory], batch: &[Leaf<'_>]) -> Result<()> {
        let (mut long, mut written, mut opener) =
            (Vec::new(), Tally::default(), self.root.opener());
        let nodes = self.reader.nodes(batch.iter().map(|&(.., node)| node));
        for (leaf @ &(parent, name, _), node) in batch.iter().zip(nodes) {
            match &node {
                Ok(Node { body: Body::File(it), .. }) if it.size > LONG && it.data.is_empty() => {
                    long.push(leaf)
                }
                _ => written += self.write_leaf(&mut opener, &directories[parent].0, name, node)?,
            }
        }
        drop(opener);
        self.advance(written)?;
        // Cores that write one file contend for it, so they take a file each while they can.
        long.into_par_iter().try_for_each(|&(parent, name, node)| {
            let (opener, node) = (&mut self.root.opener(), self.reader.node(node));
            self.advance(self.write_leaf(opener, &directories[parent].0, name, node)?)
        })
    }

    /// Writes a file or a symlink, and returns what it has not counted yet.
    fn write_leaf(
        &self,
        opener: &mut Opener<'_>,
        parent: &Path,
        name: &[u8],
        node: Result<Node>,
    ) -> Result<Tally> {
        let (name, at) = (as_path(name), opener.at(parent).map_err(self.root.writing(parent))?);
        let writing = |cause: io::Error| Error::Write(self.root.full(&parent.join(name)), cause);
        let written = node.and_then(|Node { body, meta }| match body {
            Body::File(content) => {
                let mode = meta.mode.unwrap_or(FILE_MODE);
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                // A file that takes several writes has its full length long before its content.
                let draft = (!content.parts.is_empty()).then(|| {
                    PathBuf::from(format!(
                        "{STAGING}.{}",
                        self.drafts.fetch_add(1, Ordering::Relaxed)
                    ))
                });
                let first = draft.as_deref().unwrap_or(name);
                let file = openat(at, first, flags, Mode::from_raw_mode(mode as _));
                let file = File::from(file.map_err(|cause| writing(cause.into()))?);
                let filled =
                    self.fill(&file, &content, Meta { mode: Some(mode), ..meta }, &writing);
                let named = filled.and_then(|written| {
                    draft
                        .as_ref()
                        .map_or(Ok(()), |draft| give_name(at, draft, name))
                        .map_err(writing)?;
                    Ok(written)
                });
                named.inspect_err(|_| _ = unlinkat(at, first, AtFlags::empty()))
            }
            Body::Symlink(target) => {
                let timed = |times| utimensat(at, name, &times, AtFlags::SYMLINK_NOFOLLOW);
                let made = symlinkat(as_path(&target), at, name);
                made.and_then(|()| times(meta).map_or(Ok(()), timed))
                    .map_err(|it| writing(it.into()))?;
                Ok(Tally::default())
            }
            Body::Directory(_) => {
                Err(crate::Error::from(Malformed("a file is a directory")).into())
            }
        });
        written.or_else(|error| self.fail(&parent.join(name), error).map(|()| Tally::default()))
    }

    fn fill(
        &self,
        file: &File,
        content: &Content,
        meta: Meta,
        writing: Writing<'_>,
    ) -> Result<Tally> {
        self.unmask(file, meta.mode.unwrap_or(FILE_MODE)).map_err(writing)?;
        if !content.parts.is_empty() || content.size >= MIN_HOLE && is_zeros(&content.data) {
            file.set_len(content.size).map_err(writing)?;
        }
        self.write_content(file, content, 0, 0, writing)?;
        finish(file, Meta { mode: None, ..meta }, 0).map_err(writing)?;
        if self.flushes {
            file.sync_all().map_err(writing)?;
        }
        let rest = if content.parts.is_empty() { content.size } else { content.data.len() as u64 };
        Ok(Tally { files: 1, bytes: rest })
    }

    /// Writes `content` at `start`, and says whether it is only zeros. It counts what its parts hold.
    fn write_content(
        &self,
        file: &File,
        content: &Content,
        start: u64,
        depth: u32,
        writing: Writing<'_>,
    ) -> Result<bool> {
        let zeros = is_zeros(&content.data);
        if !zeros || (content.data.len() as u64) < MIN_HOLE {
            file.write_all_at(&content.data, start).map_err(writing)?;
        }
        let write_run = |run: &[Part]| {
            let (holes, run): (Vec<_>, Vec<_>) = run.iter().partition(|it| self.reader.is_hole(it));
            let (mut bytes, mut zeros) = (holes.iter().map(|hole| hole.size).sum::<u64>(), true);
            for (part, node) in run.iter().zip(self.reader.nodes(run.iter().map(|it| &it.node))) {
                let inner = part.content(node?, depth)?;
                match self.write_content(file, &inner, start + part.offset, depth + 1, writing)? {
                    true => self.reader.note_hole(part),
                    false => zeros = false,
                }
                bytes += inner.data.len() as u64;
            }
            self.advance(Tally { files: 0, bytes }).map(|()| zeros)
        };
        if content.parts.is_empty() {
            return Ok(zeros);
        }
        let runs = content.parts.par_chunk_by(|a, b| a.offset / RUN == b.offset / RUN);
        Ok(runs.map(write_run).try_reduce(|| true, |a, b| Ok(a && b))? && zeros)
    }

    /// Gives a file that was created with `mode` any bits that the umask took.
    fn unmask(&self, file: &File, mode: u32) -> io::Result<()> {
        if mode & !self.unmasked.load(Ordering::Relaxed) == 0 {
            return Ok(());
        }
        let actual = root::mode(&fstat(file)?) & MODE_BITS;
        self.unmasked.fetch_or(actual & mode, Ordering::Relaxed);
        if actual == mode { Ok(()) } else { root::set_mode(file, mode) }
    }

    /// Notes that `path` could not be written, if the rest is wanted all the same.
    fn fail(&self, path: &Path, error: Error) -> Result<()> {
        match &self.failed {
            Some(failed) if !matches!(error, Error::Dag(crate::Error::Cancelled)) => {
                lock(failed).push((self.root.full(path), error));
                Ok(())
            }
            _ => Err(error),
        }
    }

    fn advance(&self, more: Tally) -> Result<()> {
        let (written, on_progress) = &mut *lock(&self.progress);
        *written += more;
        crate::files::go_on(on_progress(*written))
    }
}

/// Where case does not count, another entry may have the name already.
fn give_name(at: &OwnedFd, draft: &Path, name: &Path) -> io::Result<()> {
    match root::look(at, name)? {
        None => Ok(rustix::fs::renameat(at, draft, at, name)?),
        Some(_) => Err(Errno::EXIST.into()),
    }
}

/// Says which file a failed write was to.
type Writing<'a> = &'a (dyn Fn(io::Error) -> Error + Sync);

/// Gives a directory that a restore has made its mode and time.
pub(super) fn finish_new(at: &OwnedFd, meta: Meta) -> io::Result<()> {
    finish(at, Meta { mode: Some(mode_of(meta)), ..meta }, 0)
}

/// Sets what `meta` has. Of the mode that it `had`, the bits that no tree holds stay.
pub(super) fn finish(file: impl AsFd, meta: Meta, had: u32) -> io::Result<()> {
    let timed = times(meta).map_or(Ok(()), |times| futimens(&file, &times));
    meta.mode.map_or(Ok(()), |mode| root::set_mode(file, mode | had & !MODE_BITS))?;
    Ok(timed?)
}

fn times(meta: Meta) -> Option<Timestamps> {
    meta.mtime.map(|(seconds, nanos)| Timestamps {
        last_access: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
        last_modification: Timespec { tv_sec: seconds, tv_nsec: nanos as _ },
    })
}
