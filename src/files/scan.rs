//! Listing a directory tree on all cores, without opening its files.

use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use rustix::fs::{AtFlags, Dir, DirEntry, FileType, Stat, fstat, readlinkat, stat, statat};

use super::cache::Fingerprint;
use super::root::Root;
use super::{Error, Exclude, Notice, Result};
use crate::tree::{Child, MODE_BITS};

/// A directory as it was listed.
pub(super) struct Directory {
    /// From the top of the snapshot.
    pub(super) path: PathBuf,
    pub(super) mode: u32,
    /// Sorted by name.
    pub(super) entries: Vec<(Box<str>, Item)>,
}

pub(super) enum Item {
    File(File),
    Symlink(Box<[u8]>),
    /// Its place in the scan, which is after its parent's.
    Directory(usize),
}

/// A regular file, as the scan saw it and then as it was read.
pub(super) struct File {
    pub(super) size: u64,
    /// `None` if the metadata cannot vouch for the content.
    pub(super) fingerprint: Option<Fingerprint>,
    /// `None` until it is stored, and for good if it vanishes first.
    pub(super) node: Option<Child>,
}

pub(super) struct Scanner<'a> {
    root: &'a Root<'a>,
    exclude: &'a Exclude,
    /// The directories to leave out, which no spelling of a path can hide.
    stores: Vec<Stat>,
}

impl<'a> Scanner<'a> {
    pub(super) fn new(
        root: &'a Root<'a>,
        exclude: &'a Exclude,
        stores: impl Iterator<Item = &'a PathBuf>,
    ) -> Result<Self> {
        let stores: Vec<_> = stores.flat_map(stat).collect();
        let real =
            root.path.canonicalize().map_err(|cause| Error::Read(root.path.into(), cause))?;
        if real.ancestors().flat_map(stat).any(|above| is_among(&above, &stores)) {
            return Err(Error::InsideStore(root.path.into()));
        }
        Ok(Self { root, exclude, stores })
    }

    /// Every directory, level by level. `None` is one that vanished, which the first never is.
    pub(super) fn scan(&self, notices: &mut Vec<Notice>) -> Result<Vec<Option<Directory>>> {
        let (mut directories, mut level) = (Vec::new(), vec![PathBuf::new()]);
        while !level.is_empty() {
            let next_level = directories.len() + level.len();
            let listings: Vec<_> = level.par_drain(..).map(|path| self.list(path)).collect();
            for listing in listings {
                let (mut directory, noticed) = listing?;
                notices.extend(noticed);
                if let Some(Directory { path, entries, .. }) = &mut directory {
                    for (name, item) in entries {
                        if let Item::Directory(place) = item {
                            *place = next_level + level.len();
                            level.push(path.join(&**name));
                        }
                    }
                }
                directories.push(directory);
            }
        }
        Ok(directories)
    }

    fn list(&self, path: PathBuf) -> Result<(Option<Directory>, Vec<Notice>)> {
        let is_root = path.as_os_str().is_empty();
        let full = if is_root { self.root.path.into() } else { self.root.path.join(&path) };
        let open = |at: OwnedFd| Ok((fstat(&at)?, Dir::new(at.try_clone()?)?, at));
        let (stat, listing, at) = match self.root.directory(&path).and_then(open) {
            Ok(opened) => opened,
            Err(cause) if is_root => return Err(Error::Read(full, cause)),
            Err(cause) => return Ok((None, vec![vanished(full, cause)?])),
        };
        let is_dots = |entry: &DirEntry| matches!(entry.file_name().to_bytes(), b"." | b"..");
        let listing = listing.filter(|entry| !entry.as_ref().is_ok_and(is_dots));
        let listing: Result<Vec<_>, _> = listing.collect();
        let mut listing = listing.map_err(|cause| Error::Read(full.clone(), cause.into()))?;
        listing.par_sort_unstable_by(|a, b| name_of(a).cmp(name_of(b)));
        // A name that is replaced during the listing may be listed twice.
        listing.dedup_by(|a, b| a.file_name() == b.file_name());

        let (mut entries, mut notices) = (Vec::with_capacity(listing.len()), Vec::new());
        for batch in listing.chunks(4096) {
            let examine = |entry| self.examine(&at, &path, entry);
            let found: Vec<_> = batch.par_iter().with_min_len(256).map(examine).collect();
            for (name, found) in batch.iter().map(name_of).zip(found) {
                match found {
                    Ok(Found::Item(item)) => match name.to_str() {
                        Some(name) => entries.push((name.into(), item)),
                        None => return Err(Error::NotUtf8(full.join(name))),
                    },
                    Ok(Found::Excluded) => {}
                    Ok(Found::Special) => notices.push(Notice::Special(full.join(name))),
                    Err(cause) => notices.push(vanished(full.join(name), cause)?),
                }
            }
        }
        Ok((Some(Directory { path, mode: mode(&stat), entries }), notices))
    }

    /// Looks at an entry of the directory `at`, which is at `parent`.
    fn examine(&self, at: &OwnedFd, parent: &Path, entry: &DirEntry) -> io::Result<Found> {
        let (name, look) =
            (name_of(entry), || statat(at, entry.file_name(), AtFlags::SYMLINK_NOFOLLOW));
        // What is excluded may be unreadable, so it is looked at only if the listing says too little.
        let listed = match entry.file_type() {
            FileType::Unknown => FileType::from_raw_mode(look()?.st_mode),
            listed => listed,
        };
        if self.exclude.matches(parent, name.as_ref(), listed.is_dir()) {
            return Ok(Found::Excluded);
        }
        // A restore could not write it.
        if parent.as_os_str().len() + name.len() + self.root.path.as_os_str().len() + 2 >= MAX_PATH
        {
            return Err(rustix::io::Errno::NAMETOOLONG.into());
        }
        let stat = look()?;
        Ok(Found::Item(match FileType::from_raw_mode(stat.st_mode) {
            FileType::RegularFile => {
                let fingerprint = Some(Fingerprint::new(parent, name.as_bytes(), &stat));
                Item::File(File { size: stat.st_size as u64, fingerprint, node: None })
            }
            FileType::Symlink => Item::Symlink(readlinkat(at, name, [])?.into_bytes().into()),
            FileType::Directory if is_among(&stat, &self.stores) => return Ok(Found::Excluded),
            FileType::Directory => Item::Directory(0),
            _ => return Ok(Found::Special),
        }))
    }
}

const MAX_PATH: usize = if cfg!(target_os = "linux") { 4096 } else { 1024 };

fn name_of(entry: &DirEntry) -> &OsStr {
    OsStr::from_bytes(entry.file_name().to_bytes())
}

fn is_among(file: &Stat, others: &[Stat]) -> bool {
    others.iter().any(|other| (other.st_dev, other.st_ino) == (file.st_dev, file.st_ino))
}

enum Found {
    Item(Item),
    Excluded,
    Special,
}

/// The notice for a path that is gone. Any other failure to read it is an error.
pub(super) fn vanished(path: PathBuf, cause: io::Error) -> Result<Notice> {
    match cause.kind() {
        io::ErrorKind::NotFound => Ok(Notice::Vanished(path)),
        _ => Err(Error::Read(path, cause)),
    }
}

#[allow(clippy::unnecessary_cast, reason = "the type differs between systems")]
pub(super) fn mode(stat: &Stat) -> u32 {
    stat.st_mode as u32 & MODE_BITS
}

/// A file, and where it lies.
pub(super) struct Located<'a> {
    pub(super) parent: &'a Path,
    pub(super) name: &'a str,
    pub(super) file: &'a mut File,
}

/// The files of a scan, in the order in which a walk of the tree meets them.
pub(super) fn files(directories: &mut [Option<Directory>]) -> Vec<Located<'_>> {
    let mut unvisited: Vec<_> = (directories.iter_mut())
        .map(|directory| directory.as_mut().map(|d| (d.path.as_path(), d.entries.iter_mut())))
        .collect();
    let (mut files, mut stack) = (Vec::new(), Vec::from_iter(unvisited[0].take()));
    while let Some((parent, entries)) = stack.last_mut() {
        match entries.next() {
            Some((name, Item::File(file))) => files.push(Located { parent, name, file }),
            Some((_, Item::Directory(place))) => stack.extend(unvisited[*place].take()),
            Some((_, Item::Symlink(_))) => {}
            None => drop(stack.pop()),
        }
    }
    files
}
