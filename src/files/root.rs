//! Opening what lies under the top of a snapshot, through no symlink.
//!
//! A directory may be swapped for a symlink after it was listed. A path would then lead out of the
//! tree, so each is opened one component at a time.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{Mode, OFlags, open, openat};

const READ: OFlags = OFlags::RDONLY.union(OFlags::CLOEXEC);
const DIRECTORY: OFlags = READ.union(OFlags::DIRECTORY);

pub(super) struct Root<'a> {
    pub(super) path: &'a Path,
    top: OwnedFd,
}

impl<'a> Root<'a> {
    pub(super) fn open(path: &'a Path) -> io::Result<Self> {
        Ok(Self { path, top: open(path, DIRECTORY, Mode::empty())? })
    }

    /// The directory at `path`, which starts from the top.
    pub(super) fn directory(&self, path: &Path) -> io::Result<OwnedFd> {
        let enter =
            |at: &OwnedFd, name| openat(at, name, DIRECTORY | OFlags::NOFOLLOW, Mode::empty());
        let mut names = path.iter();
        let first = enter(&self.top, names.next().unwrap_or(".".as_ref()))?;
        Ok(names.try_fold(first, |at, name| enter(&at, name))?)
    }
}

/// Opens files, and keeps the last one's directory open for its siblings.
pub(super) struct Opener<'a> {
    root: &'a Root<'a>,
    last: Option<(&'a Path, OwnedFd)>,
}

impl<'a> Opener<'a> {
    pub(super) fn new(root: &'a Root<'a>) -> Self {
        Self { root, last: None }
    }

    pub(super) fn file(&mut self, parent: &'a Path, name: &str) -> io::Result<File> {
        let (_, directory) = match &mut self.last {
            Some(last) if last.0.as_os_str() == parent.as_os_str() => last,
            other => other.insert((parent, self.root.directory(parent)?)),
        };
        // A pipe or a symlink may have taken the file's place.
        let flags = READ | OFlags::NOFOLLOW | OFlags::NONBLOCK;
        Ok(openat(directory, name, flags, Mode::empty())?.into())
    }
}
