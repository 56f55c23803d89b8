//! Reaching what lies under a directory, through no symlink and whatever the length of its path.
//!
//! A directory may be swapped for a symlink at any time. A path would then lead out of the tree, so
//! each is opened one component at a time.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use minicbor::{Decode, Encode};
use rustix::fs::{
    AtFlags, Dir, DirEntry, FileType, Mode, OFlags, Stat, chmodat, fchmod, fstat, open, openat,
    stat, statat, unlinkat,
};
use rustix::io::Errno;

use super::{Error, Result};

/// How many directories may lie in one another. The work of reaching one grows with its depth.
pub(super) const MAX_DEPTH: usize = 2048;
/// The directory in which a restore keeps what is not whole yet. It is never part of a tree.
pub(super) const STAGING: &str = ".dagsync-partial.e1f0a7c2";

const READ: OFlags = OFlags::RDONLY.union(OFlags::CLOEXEC);
const DIRECTORY: OFlags = READ.union(OFlags::DIRECTORY);

/// The top of a snapshot or a restore.
pub(super) struct Root<'a> {
    pub(super) path: &'a Path,
    pub(super) top: File,
    /// The directories of the store and the cache, which no spelling of a path can hide.
    own: Vec<Stat>,
}

impl<'a> Root<'a> {
    pub(super) fn open(path: &'a Path, own: [&Option<PathBuf>; 2]) -> Result<Self> {
        let reading = |cause| Error::Read(path.into(), cause);
        let top = open(path, DIRECTORY, Mode::empty()).map_err(|cause| reading(cause.into()))?;
        let own = own.into_iter().flatten().flat_map(stat).collect();
        let (this, real) = (Self { path, top: top.into(), own }, path.canonicalize());
        let is_store = |above: &Path| stat(above).is_ok_and(|it| this.is_own(&it));
        let real = real.map_err(reading)?;
        match real.ancestors().any(is_store) || crate::host::is_store(&real) {
            true => Err(Error::InsideStore(path.into())),
            false => Ok(this),
        }
    }

    pub(super) fn is_own(&self, directory: &Stat) -> bool {
        self.own.iter().any(|own| (own.st_dev, own.st_ino) == (directory.st_dev, directory.st_ino))
    }

    /// Whether the directory at `path` is this store, its cache, or any other store.
    pub(super) fn is_store(&self, path: &Path, directory: &Stat) -> bool {
        self.is_own(directory) || crate::host::is_store(&self.full(path))
    }

    /// How the user would spell `path`, which starts from the top.
    pub(super) fn full(&self, path: &Path) -> PathBuf {
        let mut full = self.path.to_owned();
        full.extend(path.iter().filter(|&name| name != STAGING));
        full
    }

    pub(super) fn reading<E: Into<io::Error>>(&self, path: &Path) -> impl FnOnce(E) -> Error {
        move |cause| Error::Read(self.full(path), cause.into())
    }

    pub(super) fn writing<E: Into<io::Error>>(&self, path: &Path) -> impl FnOnce(E) -> Error {
        move |cause| Error::Write(self.full(path), cause.into())
    }

    pub(super) fn opener(&self) -> Opener<'_> {
        Opener { top: &self.top, open: Vec::new() }
    }

    /// Whether the top holds nothing but stores, what a restore left, and an empty `lost+found`.
    pub(super) fn is_empty(&self) -> io::Result<bool> {
        for entry in entries(&self.top)? {
            let entry = entry?;
            let name = Path::new(name_of(&entry));
            let Some(stat) = look(&self.top, name)? else { continue };
            // Only root may look into a volume's `lost+found`.
            let is_unused = || match enter(&self.top, name).and_then(entries) {
                Ok(mut entries) => entries.next().is_none(),
                Err(cause) => cause.kind() == io::ErrorKind::PermissionDenied,
            };
            let is_nothing = kind(&stat).is_dir()
                && (name == STAGING
                    || name == "lost+found" && is_unused()
                    || self.is_store(name, &stat));
            if !is_nothing {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Removes the directory at `path` with all that it holds, whatever their modes.
    pub(super) fn remove_all(&self, path: PathBuf) -> io::Result<()> {
        let (mut opener, mut stack) = (self.opener(), vec![(path, false)]);
        while let Some((path, emptied)) = stack.pop() {
            let (parent, name) = split(&path);
            if emptied {
                unlinkat(opener.at(parent)?, name, AtFlags::REMOVEDIR)?;
                continue;
            }
            let at = opener.at(parent)?;
            // Below the top, only the owner can have put a symlink in its place.
            if !stack.is_empty()
                && look(at, name)?
                    .is_some_and(|it| kind(&it).is_dir() && mode(&it) & 0o700 != 0o700)
            {
                chmodat(at, name, Mode::RWXU, AtFlags::empty())?;
            }
            let at = opener.at(&path)?;
            stack.push((path.clone(), true));
            for entry in entries(at)?.collect::<io::Result<Vec<_>>>()? {
                match look(at, name_of(&entry))? {
                    Some(it) if kind(&it).is_dir() => {
                        stack.push((path.join(name_of(&entry)), false));
                    }
                    _ => unlinkat(at, name_of(&entry), AtFlags::empty())?,
                }
            }
        }
        Ok(())
    }
}

/// What tells a directory from another at the same path.
#[derive(Clone, Copy, Default, PartialEq, Encode, Decode)]
pub(super) struct Identity {
    #[n(0)]
    pub(super) inode: u64,
    /// `None` where the filesystem does not say.
    #[n(1)]
    pub(super) born: Option<Duration>,
    /// Whether it is the top of a mount.
    #[n(2)]
    pub(super) is_mounted: bool,
}

impl Identity {
    pub(super) fn of(directory: impl AsFd) -> io::Result<Self> {
        let meta = File::from(directory.as_fd().try_clone_to_owned()?).metadata()?;
        let born = meta.created().ok().and_then(|born| born.duration_since(UNIX_EPOCH).ok());
        Ok(Self { inode: meta.ino(), born: born.filter(|it| !it.is_zero()), is_mounted: false })
    }
}

/// Whether this is a mount that its device may not give away, as a bind mount's does not.
#[cfg(target_os = "linux")]
pub(super) fn is_mount_root(directory: impl AsFd) -> bool {
    use rustix::fs::{StatxAttributes, StatxFlags, statx};
    statx(directory, "", AtFlags::EMPTY_PATH, StatxFlags::empty())
        .is_ok_and(|it| it.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

#[cfg(not(target_os = "linux"))]
pub(super) fn is_mount_root(_: impl AsFd) -> bool {
    false
}

/// Opens directories, and keeps the last one open for what lies in it.
pub(super) struct Opener<'a> {
    top: &'a File,
    /// The last one, after a few of those above it if it lies very deep.
    open: Vec<(PathBuf, OwnedFd)>,
}

impl Opener<'_> {
    /// The directory at `path`, which starts from the top.
    pub(super) fn at(&mut self, path: &Path) -> io::Result<&OwnedFd> {
        const STRIDE: usize = 64;
        let bytes = path.as_os_str().as_bytes();
        let rest = loop {
            let Some((last, _)) = self.open.last() else {
                self.open.push((PathBuf::new(), self.top.try_clone()?.into()));
                break bytes;
            };
            match bytes.strip_prefix(last.as_os_str().as_bytes()) {
                Some(rest @ [] | [b'/', rest @ ..]) => break rest,
                Some(rest) if self.open.len() == 1 => break rest,
                _ => drop(self.open.pop()),
            }
        };
        let depth =
            |path: &Path| path.as_os_str().as_bytes().iter().filter(|&&it| it == b'/').count() + 1;
        for name in as_path(rest) {
            let (last, at) = &self.open[self.open.len() - 1];
            let (is_kept, next) = (
                self.open.len() == 1 || depth(last) % STRIDE == 0,
                (last.join(name), enter(at, name)?),
            );
            self.open.truncate(self.open.len() - usize::from(!is_kept));
            self.open.push(next);
        }
        Ok(&self.open[self.open.len() - 1].1)
    }
}

pub(super) fn enter(at: impl AsFd, name: impl AsRef<OsStr>) -> io::Result<OwnedFd> {
    Ok(openat(at, name.as_ref(), DIRECTORY | OFlags::NOFOLLOW, Mode::empty())?)
}

/// Opens a regular file to read.
pub(super) fn open_file(at: impl AsFd, name: impl AsRef<OsStr>) -> io::Result<(File, Stat)> {
    // A pipe or a symlink may have taken the file's place.
    let flags = READ | OFlags::NOFOLLOW | OFlags::NONBLOCK;
    let file = File::from(openat(at, name.as_ref(), flags, Mode::empty())?);
    match fstat(&file)? {
        stat if kind(&stat).is_file() => Ok((file, stat)),
        _ => Err(io::Error::other("it is no longer a regular file")),
    }
}

/// What has this name, if anything does.
pub(super) fn look(at: impl AsFd, name: impl AsRef<OsStr>) -> io::Result<Option<Stat>> {
    match statat(at, name.as_ref(), AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT) => Ok(None),
        found => Ok(Some(found?)),
    }
}

pub(super) fn entries<D: AsFd>(
    at: D,
) -> io::Result<impl Iterator<Item = io::Result<DirEntry>> + use<D>> {
    let is_dots = |entry: &DirEntry| matches!(entry.file_name().to_bytes(), b"." | b"..");
    let listing = Dir::new(enter(at, ".")?)?;
    Ok(listing.filter(move |entry| !entry.as_ref().is_ok_and(is_dots)).map(|entry| Ok(entry?)))
}

pub(super) fn name_of(entry: &DirEntry) -> &OsStr {
    OsStr::from_bytes(entry.file_name().to_bytes())
}

/// A name or a path from a tree.
pub(super) fn as_path(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}

/// The directory that `path` lies in, and its name there.
pub(super) fn split(path: &Path) -> (&Path, &OsStr) {
    (path.parent().unwrap_or(path), path.file_name().unwrap_or_default())
}

pub(super) fn kind(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

/// All twelve bits of the mode.
#[allow(clippy::unnecessary_cast, reason = "the type differs between systems")]
pub(super) fn mode(stat: &Stat) -> u32 {
    stat.st_mode as u32 & 0o7777
}

pub(super) fn set_mode(file: impl AsFd, mode: u32) -> io::Result<()> {
    Ok(fchmod(file, Mode::from_raw_mode(mode as _))?)
}

#[allow(clippy::unnecessary_cast, reason = "the types differ between systems")]
pub(super) fn mtime(stat: &Stat) -> (i64, u32) {
    (stat.st_mtime as i64, stat.st_mtime_nsec as u32)
}

pub(super) fn too_deep() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidFilename, "it lies over 2,048 directories deep")
}
