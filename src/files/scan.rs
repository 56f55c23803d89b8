//! Listing a directory tree on all cores, without opening its files.

use std::fs::{self, DirEntry, Metadata};
use std::io;
use std::os::unix::{ffi::OsStringExt, fs::MetadataExt};
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::cache::Fingerprint;
use super::layout::Child;
use super::{Error, Exclude, MODE_BITS, Notice, Result};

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
    root: &'a Path,
    exclude: &'a Exclude,
    /// The device and inode of each directory to leave out, which no spelling of a path can hide.
    stores: Vec<(u64, u64)>,
}

impl<'a> Scanner<'a> {
    pub(super) fn new(
        root: &'a Path,
        exclude: &'a Exclude,
        stores: impl Iterator<Item = &'a PathBuf>,
    ) -> Result<Self> {
        let identify = |path: &Path| fs::metadata(path).ok().map(|meta| (meta.dev(), meta.ino()));
        let stores: Vec<_> = stores.filter_map(|path| identify(path)).collect();
        let real = root.canonicalize().map_err(|cause| Error::Read(root.into(), cause))?;
        if real.ancestors().filter_map(identify).any(|id| stores.contains(&id)) {
            return Err(Error::InsideStore(root.into()));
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
        let full = if is_root { self.root.into() } else { self.root.join(&path) };
        let open = || io::Result::Ok((fs::metadata(&full)?, fs::read_dir(&full)?));
        let (meta, mut listing) = match open() {
            Ok(opened) => opened,
            Err(cause) if is_root => return Err(Error::Read(full, cause)),
            Err(cause) => return Ok((None, vec![vanished(full, cause)?])),
        };

        let (mut entries, mut notices) = (Vec::new(), Vec::new());
        loop {
            let batch: io::Result<Vec<_>> = listing.by_ref().take(4096).collect();
            let batch = batch.map_err(|cause| Error::Read(full.clone(), cause))?;
            if batch.is_empty() {
                break;
            }
            let examine = |entry| self.examine(&path, entry);
            let found: Vec<_> = batch.par_iter().with_min_len(256).map(examine).collect();
            for (entry, found) in batch.iter().zip(found) {
                match found {
                    Ok(Found::Item(item)) => match entry.file_name().into_string() {
                        Ok(name) => entries.push((name.into_boxed_str(), item)),
                        Err(_) => return Err(Error::NotUtf8(entry.path())),
                    },
                    Ok(Found::Excluded) => {}
                    Ok(Found::Special) => notices.push(Notice::Special(entry.path())),
                    Err(cause) => notices.push(vanished(entry.path(), cause)?),
                }
            }
        }
        entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        // A name that is replaced during the listing may be listed twice.
        entries.dedup_by(|a, b| a.0 == b.0);
        entries.shrink_to_fit();
        Ok((Some(Directory { path, mode: mode(&meta), entries }), notices))
    }

    fn examine(&self, parent: &Path, entry: &DirEntry) -> io::Result<Found> {
        let name = entry.file_name();
        if self.exclude.matches(parent, name.as_ref(), entry.file_type()?.is_dir()) {
            return Ok(Found::Excluded);
        }
        let meta = entry.metadata()?;
        Ok(Found::Item(if meta.is_file() {
            let fingerprint = Some(Fingerprint::new(parent, name.as_encoded_bytes(), &meta));
            Item::File(File { size: meta.len(), fingerprint, node: None })
        } else if meta.is_symlink() {
            Item::Symlink(fs::read_link(entry.path())?.into_os_string().into_vec().into())
        } else if !meta.is_dir() {
            return Ok(Found::Special);
        } else if self.stores.contains(&(meta.dev(), meta.ino())) {
            return Ok(Found::Excluded);
        } else {
            Item::Directory(0)
        }))
    }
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

pub(super) fn mode(meta: &Metadata) -> u32 {
    meta.mode() & MODE_BITS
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
