//! Waiting for the disk: to make a restore last, and to make the times of a file tell the truth.
//!
//! A write through a mapping moves a file's times only if its page was clean. So they vouch for
//! what is read only if no page has been dirty since before the last change that they show.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use rustix::fs::{Stat, fstat, fsync};

use super::Result;
use super::root::Root;
use crate::host::lock;

/// The most files that are flushed one by one. For more, it is quicker to flush their filesystem.
pub(super) const FEW: usize = 64;

/// Cleans the pages of files that are about to be read.
pub(super) struct Cleaner {
    few: bool,
    /// For each filesystem, when its flush began, unless its pages are never cleaned.
    devices: Mutex<Vec<(u64, Option<SystemTime>)>>,
}

impl Cleaner {
    pub(super) fn new(files: usize) -> Self {
        Self { few: files <= FEW || !cfg!(target_os = "linux"), devices: Mutex::default() }
    }

    /// Whether any write from now on is sure to give `file` other times than it has in `stat`.
    pub(super) fn clean(&self, file: &File, stat: &Stat) -> bool {
        let now = SystemTime::now();
        if !is_settled(stat, now) {
            return false;
        } else if self.few {
            return has_a_disk(file) && is_flushed(fsync(file).map_err(Into::into));
        }
        let mut devices = lock(&self.devices);
        let known = devices.iter().find(|(known, _)| *known == device(stat)).copied();
        let (_, flushed) = known.unwrap_or_else(|| {
            let flushed = has_a_disk(file) && is_flushed(filesystem(file));
            devices.push((device(stat), flushed.then_some(now)));
            devices[devices.len() - 1]
        });
        flushed.is_some_and(|began| is_settled(stat, began))
    }
}

/// A filesystem that cannot be written, such as squashfs, may have no flush either.
fn is_flushed(outcome: io::Result<()>) -> bool {
    use io::ErrorKind::{InvalidInput, ReadOnlyFilesystem};
    outcome.err().is_none_or(|cause| matches!(cause.kind(), InvalidInput | ReadOnlyFilesystem))
}

/// Whether a write after `time` is sure to give the file another change time.
///
/// Within one tick of the filesystem's clock it is not. A time with no fraction suggests ticks of
/// up to two seconds, and other clocks tick at least every 16 ms.
fn is_settled(stat: &Stat, time: SystemTime) -> bool {
    let changed = ctime(stat);
    let tick = Duration::from_millis(if changed.subsec_nanos() == 0 { 2050 } else { 50 });
    time.duration_since(SystemTime::UNIX_EPOCH).is_ok_and(|time| time > changed + tick)
}

pub(super) fn ctime(stat: &Stat) -> Duration {
    Duration::new(stat.st_ctime.max(0) as u64, stat.st_ctime_nsec as u32)
}

#[allow(clippy::unnecessary_cast, reason = "the type differs between systems")]
pub(super) fn device(stat: &Stat) -> u64 {
    stat.st_dev as u64
}

/// Makes the directories at `paths` durable. With `whole`, so is all else on their filesystems.
pub(super) fn directories<'a>(
    root: &Root<'_>,
    paths: impl ExactSizeIterator<Item = &'a Path>,
    whole: bool,
) -> Result<()> {
    let (whole, mut opener, mut devices) = (whole || paths.len() > FEW, root.opener(), Vec::new());
    for path in paths {
        // It is gone, or has been given a mode that shuts its owner out.
        let Ok(at) = opener.at(path) else { continue };
        let device = device(&fstat(at).map_err(root.writing(path))?);
        if !whole {
            fsync(at).map_err(root.writing(path))?;
        } else if !devices.contains(&device) {
            filesystem(at).map_err(root.writing(path))?;
            devices.push(device);
        }
    }
    Ok(())
}

#[cfg(target_os = "linux")]
fn filesystem(file: impl AsFd) -> io::Result<()> {
    Ok(rustix::fs::syncfs(file)?)
}

#[cfg(not(target_os = "linux"))]
fn filesystem(_: impl AsFd) -> io::Result<()> {
    rustix::fs::sync();
    Ok(())
}

/// On tmpfs, ramfs and hugetlbfs, a mapping may write at any time and leave no trace.
#[cfg(target_os = "linux")]
fn has_a_disk(file: &File) -> bool {
    let in_memory = [0x0102_1994, 0x8584_58f6, 0x9584_58f6];
    rustix::fs::fstatfs(file).is_ok_and(|it| !in_memory.contains(&(it.f_type as u32)))
}

#[cfg(not(target_os = "linux"))]
fn has_a_disk(_: &File) -> bool {
    true
}
