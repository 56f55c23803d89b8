//! Renaming what was staged into place, and clearing up after a restore that did not get so far.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Stat, fstat, renameat, unlinkat};
use rustix::io::Errno;

use super::Restored;
use super::plan::{Action, Entry, RestorePlan, Visit, is_directory};
use super::stage::{finish, finish_new};
use crate::files::record::RawPath;
use crate::files::root::{self, Root, STAGING, as_path};
use crate::files::{Notice, Result};
use crate::tree::{MODE_BITS, Meta};

/// Takes the steps, from the deepest directory up. Returns the paths that it left alone, because
/// they have changed since the plan was made.
pub(super) fn apply(
    root: &Root<'_>,
    plan: &RestorePlan<'_>,
    done: &mut Restored,
) -> Result<Vec<PathBuf>> {
    let (mut opener, mut late) = (root.opener(), Vec::new());
    // A directory that is to be closed to others is, before anything new appears under it.
    for Visit { path, had, meta, .. } in &plan.visits {
        if let Some((had, mode)) = had.zip(meta.mode).filter(|(had, mode)| had & !mode & 0o77 != 0)
        {
            _ = opener.at(path).and_then(|at| root::set_mode(at, had & (mode | !0o77) | 0o700));
        }
    }
    for visit in plan.visits.iter().rev() {
        let path = &visit.path;
        let at = match opener.at(path) {
            _ if visit.had.is_some() && visit.is_idle() => continue,
            // It was deleted here, and nothing under it had to come back.
            Err(_) if visit.had.is_none() && visit.steps.is_empty() => continue,
            at => at.map_err(root.writing(path))?,
        };
        let staging = visit.puts().then(|| root::enter(at, STAGING)).transpose();
        let staging = staging.map_err(root.writing(path))?;
        for step in &visit.steps {
            let path = path.join(as_path(step.name));
            let is_staged = |staging: &&OwnedFd| {
                done.failed.is_empty()
                    || matches!(root::look(staging, as_path(step.name)), Ok(Some(_)))
            };
            let staging = staging.as_ref().filter(is_staged);
            let full = || root.full(&path);
            if (step.put.is_none() || staging.is_some())
                && !take(step, at, staging, done, full).map_err(root.writing(&path))?
            {
                late.push(path);
            }
        }
        // Whatever was left in it is swept away later.
        _ = staging.map(|_| unlinkat(at, STAGING, AtFlags::REMOVEDIR));

        let had = visit.had.unwrap_or(0);
        let mode = visit.meta.mode.or((visit.lacks() != 0).then_some(had & MODE_BITS));
        // A directory that anyone may write to, such as a mounted volume, may be somebody else's.
        let finished = finish(at, Meta { mode, ..visit.meta }, had);
        done.notices.extend(finished.err().map(|cause| Notice::Unfinished(root.full(path), cause)));
    }
    Ok(late)
}

/// Takes one step in the directory `at`, unless the entry is no longer what the plan found.
fn take(
    step: &Action<'_>,
    at: &OwnedFd,
    staging: Option<&OwnedFd>,
    done: &mut Restored,
    full: impl Fn() -> PathBuf,
) -> io::Result<bool> {
    let (name, new) = (as_path(step.name), step.put.and_then(Entry::side));
    match (root::look(at, name)?, step.found.as_deref()) {
        (None, _) => {}
        (Some(now), found) if !found.is_some_and(|found| is_same(&now, found)) => return Ok(false),
        (Some(_), _) if step.aside => {
            let aside = free_name(at, name)?;
            renameat(at, name, at, &aside)?;
            done.notices.push(Notice::SetAside(full(), full().with_file_name(aside)));
        }
        (Some(now), _) if root::kind(&now).is_dir() => match unlinkat(at, name, AtFlags::REMOVEDIR)
        {
            // Something has appeared in it, or is mounted on it.
            Err(Errno::NOTEMPTY | Errno::EXIST | Errno::BUSY) => return Ok(new.is_none()),
            removed => removed?,
        },
        (Some(_), _) if new.is_none_or(is_directory) => {
            unlinkat(at, name, AtFlags::empty())?;
            done.removed += 1;
        }
        (Some(_), _) => {}
    }
    if let Some((new, staging)) = new.zip(staging) {
        renameat(staging, name, at, name)?;
        if is_directory(new) {
            finish_new(&root::enter(at, name)?, new.meta)?;
        }
    }
    Ok(true)
}

/// The change time is no guide, since replacing another link to the same file moves it.
fn is_same(now: &Stat, found: &Stat) -> bool {
    let version = |stat: &Stat| (stat.st_mode, stat.st_size, root::mtime(stat));
    let both_directories = root::kind(now).is_dir() && root::kind(found).is_dir();
    now.st_ino == found.st_ino && (both_directories || version(now) == version(found))
}

fn free_name(at: &OwnedFd, name: &Path) -> io::Result<PathBuf> {
    let mut aside = name.as_os_str().to_owned();
    while root::look(at, &aside)?.is_some() {
        aside.push(".kept");
    }
    Ok(aside.into())
}

/// Removes what was staged in the `touched` directories, and takes back the bits that they were lent.
pub(super) fn sweep(root: &Root<'_>, touched: &[(RawPath, u32)]) -> Result<()> {
    let mut opener = root.opener();
    for (path, lent) in touched.iter().rev().map(|(path, lent)| (path.get(), *lent)) {
        let Ok(at) = opener.at(path) else { continue };
        let sweep = || {
            if root::look(at, STAGING)?.is_some_and(|stat| root::kind(&stat).is_dir()) {
                root.remove_all(path.join(STAGING))?;
            }
            if lent != 0 {
                _ = root::set_mode(at, root::mode(&fstat(at)?) & !lent);
            }
            io::Result::Ok(())
        };
        sweep().map_err(root.writing(path))?;
    }
    Ok(())
}
