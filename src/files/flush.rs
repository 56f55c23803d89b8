//! Waiting for the disk: to make a restore last, and to make the times of a file tell the truth.
//!
//! A write through a mapping moves a file's times only if its page was clean. So they vouch for
//! what is read only if no page has been dirty since before the last change that they show.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

use rustix::fs::{Stat, fstat, fsync};

use super::Result;
use super::root::Root;
use crate::host::lock;

/// The most files that are flushed one by one. For more, it is quicker to flush their filesystem.
pub(super) const FEW: usize = 64;

/// Cleans the pages of files that are about to be read.
pub(super) struct Cleaner {
    few: bool,
    /// When the scan had seen them all.
    scanned: Instant,
    devices: Mutex<Vec<Device>>,
}

struct Device {
    number: u64,
    kind: Kind,
    /// Once the whole of it has been flushed: when that began, if it succeeded.
    flushed: Option<Option<SystemTime>>,
}

#[derive(Clone, Copy)]
enum Kind {
    /// A mapping may write at any time, and leave no trace.
    Memory,
    /// Its times come from this machine's clock.
    Local,
    /// They may come from another's.
    Other,
}

impl Cleaner {
    pub(super) fn new(files: usize) -> Self {
        Self { few: files <= FEW, scanned: Instant::now(), devices: Mutex::default() }
    }

    /// Whether any write from now on is sure to give `file` other times than it has in `stat`.
    /// `as_scanned` says whether the scan saw the same.
    pub(super) fn clean(&self, file: &File, stat: &Stat, as_scanned: impl Fn() -> bool) -> bool {
        let (now, number, mut devices) = (SystemTime::now(), device(stat), lock(&self.devices));
        let place = devices.iter().position(|it| it.number == number).unwrap_or_else(|| {
            devices.push(Device { number, kind: kind(file), flushed: None });
            devices.len() - 1
        });
        let Device { kind, flushed, .. } = &mut devices[place];
        let (kind, flush) = (*kind, || is_flushed(fsync(file).map_err(Into::into)));
        if matches!(kind, Kind::Local) && !self.few && is_past_tick(stat, now) {
            let began = flushed.get_or_insert_with(|| is_flushed(filesystem(file)).then_some(now));
            return began.is_some_and(|began| is_past_tick(stat, began));
        }
        drop(devices);
        match kind {
            Kind::Memory => false,
            Kind::Local => is_past_tick(stat, now) && flush(),
            // Whatever that clock says, it has ticked once a tick has passed since the scan.
            Kind::Other => {
                std::thread::sleep(tick(stat).saturating_sub(self.scanned.elapsed()));
                as_scanned() && flush()
            }
        }
    }
}

/// A filesystem that cannot be written, such as squashfs, may have no flush either.
fn is_flushed(outcome: io::Result<()>) -> bool {
    use io::ErrorKind::{InvalidInput, ReadOnlyFilesystem};
    outcome.err().is_none_or(|cause| matches!(cause.kind(), InvalidInput | ReadOnlyFilesystem))
}

/// Whether a write after `time` is sure to give the file another change time. Within one tick of
/// the filesystem's clock it is not.
fn is_past_tick(stat: &Stat, time: SystemTime) -> bool {
    time.duration_since(SystemTime::UNIX_EPOCH).is_ok_and(|time| time > ctime(stat) + tick(stat))
}

/// A time with no fraction suggests ticks of up to two seconds, and other clocks tick at least
/// every 16 ms.
fn tick(stat: &Stat) -> Duration {
    Duration::from_millis(if stat.st_ctime_nsec == 0 { 2050 } else { 50 })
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

#[cfg(target_os = "linux")]
fn kind(file: &File) -> Kind {
    match rustix::fs::fstatfs(file).map(|it| it.f_type as u32) {
        // tmpfs, ramfs and hugetlbfs.
        Ok(0x0102_1994 | 0x8584_58f6 | 0x9584_58f6) | Err(_) => Kind::Memory,
        // ext4, XFS, Btrfs, F2FS and overlayfs.
        Ok(0xef53 | 0x5846_5342 | 0x9123_683e | 0xf2f5_2010 | 0x794c_7630) => Kind::Local,
        Ok(_) => Kind::Other,
    }
}

#[cfg(not(target_os = "linux"))]
fn kind(_: &File) -> Kind {
    Kind::Other
}
