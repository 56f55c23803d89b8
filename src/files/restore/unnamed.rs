//! Files that have no name until they are whole, which only Linux has, on most of its filesystems.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, linkat, unlinkat};

use crate::files::root::STAGING;

/// Whether one can be made and named in the empty directory `at`.
pub(super) fn work_in(at: &File) -> bool {
    create(at, 0o600).and_then(|file| link(&file, at, STAGING.as_ref())).is_ok()
        && unlinkat(at, STAGING, AtFlags::empty()).is_ok()
}

#[cfg(target_os = "linux")]
pub(super) fn create(at: impl AsFd, mode: u32) -> io::Result<File> {
    use rustix::fs::{Mode, OFlags, openat};
    let flags = OFlags::WRONLY | OFlags::TMPFILE | OFlags::CLOEXEC;
    Ok(openat(at, ".", flags, Mode::from_raw_mode(mode))?.into())
}

#[cfg(not(target_os = "linux"))]
pub(super) fn create(_: impl AsFd, _: u32) -> io::Result<File> {
    Err(io::ErrorKind::Unsupported.into())
}

/// It fails if the name is taken.
pub(super) fn link(file: &File, at: impl AsFd, name: &Path) -> io::Result<()> {
    let own = format!("/proc/self/fd/{}", file.as_raw_fd());
    Ok(linkat(CWD, own, at, name, AtFlags::SYMLINK_FOLLOW)?)
}
