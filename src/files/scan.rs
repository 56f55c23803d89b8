//! Listing a directory tree on all cores, without opening its files.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;
use rustix::fs::{AtFlags, DirEntry, FileType, Stat, fstat, readlinkat, statat};

use super::exclude::{IGNORE_FILE, Ignores};
use super::known::Fingerprint;
use super::root::{self, Identity, MAX_DEPTH, Opener, Root, STAGING, kind, name_of};
use super::{Error, Exclude, Notice, Result, flush};
use crate::tree::{Child, FileName, MODE_BITS, Meta};

/// Every directory, each after its parent. `None` is one that was left out, as the top never is.
pub(super) struct Scan(pub(super) Vec<Option<Directory>>);

/// A directory as it was listed.
pub(super) struct Directory {
    /// From the top of the snapshot.
    pub(super) path: PathBuf,
    pub(super) meta: Meta,
    /// Its inode and birth are asked for only in the top and directly under it.
    pub(super) identity: Identity,
    /// The rules that hold in it.
    pub(super) ignores: Option<Arc<Ignores>>,
    /// Sorted by name.
    pub(super) entries: Vec<(FileName, Item)>,
}

pub(super) enum Item {
    File(File),
    Symlink(Box<[u8]>, Meta),
    /// Its place in the scan.
    Directory(usize),
}

/// A regular file, as the scan saw it and then as it was read.
pub(super) struct File {
    pub(super) size: u64,
    /// `None` if the metadata cannot vouch for the content.
    pub(super) fingerprint: Option<Fingerprint>,
    /// `None` until it is known, and for good if the file cannot be read.
    pub(super) node: Option<Child>,
    /// Whether the last snapshot reaches that node.
    pub(super) stored: bool,
}

pub(super) struct Scanner<'a> {
    pub(super) root: &'a Root<'a>,
    pub(super) exclude: &'a Exclude,
    /// Whether mtimes are kept.
    pub(super) times: bool,
    /// How many more entries may be looked at.
    pub(super) budget: AtomicUsize,
}

/// A directory that is yet to be listed, with what it takes from its parent.
#[derive(Default)]
struct Waiting {
    path: PathBuf,
    ignores: Option<Arc<Ignores>>,
    device: Option<u64>,
}

impl Scanner<'_> {
    /// Lists level by level. It gives `None` if the budget runs out.
    pub(super) fn scan(&self, notices: &mut Vec<Notice>) -> Result<Option<Scan>> {
        let (mut directories, mut level) = (Vec::new(), vec![Waiting::default()]);
        for depth in 0.. {
            let next_level = directories.len() + level.len();
            let list = |opener: &mut Opener<'_>, mut waiting: Waiting| {
                let mut notices = Vec::new();
                let listed = match depth {
                    ..=MAX_DEPTH => self.list(opener, &mut waiting, &mut notices),
                    _ => Err(root::too_deep()),
                };
                (waiting, listed, notices)
            };
            let listings: Vec<_> =
                level.par_drain(..).map_init(|| self.root.opener(), list).collect();
            if self.budget.load(Ordering::Relaxed) == 0 {
                return Ok(None);
            }
            for (Waiting { path, ignores, device }, listed, noticed) in listings {
                notices.extend(noticed);
                let mut directory = match listed {
                    Err(cause) if depth == 0 => {
                        return Err(Error::Read(self.root.path.into(), cause));
                    }
                    listed => listed.unwrap_or_else(|cause| {
                        notices.push(Notice::unread(self.root.full(&path), cause));
                        None
                    }),
                };
                for (name, item) in directory.iter_mut().flat_map(|it| &mut it.entries) {
                    if let Item::Directory(place) = item {
                        *place = next_level + level.len();
                        let path = path.join(root::as_path(name));
                        level.push(Waiting { path, ignores: ignores.clone(), device });
                    }
                }
                directories.push(directory);
            }
            if level.is_empty() {
                break;
            }
        }
        Ok(Some(Scan(directories)))
    }

    /// Lists a directory, and leaves in `waiting` what its own take from it.
    fn list(
        &self,
        opener: &mut Opener<'_>,
        waiting: &mut Waiting,
        notices: &mut Vec<Notice>,
    ) -> io::Result<Option<Directory>> {
        let Waiting { path, ignores, device } = waiting;
        let at = opener.at(path)?;
        let (stat, budget) = (fstat(at)?, self.budget.load(Ordering::Relaxed));
        let mut listing = root::entries(at)?.take(budget).collect::<io::Result<Vec<_>>>()?;
        let spend = |left: usize| Some(left.saturating_sub(listing.len()));
        if self.budget.fetch_update(Ordering::Relaxed, Ordering::Relaxed, spend)
            <= Ok(listing.len())
        {
            return Ok(None);
        }
        listing.par_sort_unstable_by(|a, b| name_of(a).cmp(name_of(b)));
        // A name that is replaced during the listing may be listed twice.
        listing.dedup_by(|a, b| a.file_name() == b.file_name());

        let has = |name: &str| listing.binary_search_by_key(&OsStr::new(name), name_of).is_ok();
        if ["catalog", "head", "spare"].into_iter().any(has) && self.root.is_store(path, &stat) {
            notices.push(Notice::Store(self.root.full(path)));
            return Ok(None);
        }
        // Without its rules, there is no telling what in the directory is meant to stay private.
        if has(IGNORE_FILE) && root::look(at, IGNORE_FILE)?.is_some_and(|it| kind(&it).is_file()) {
            let about = |cause: io::Error| io::Error::other(format!("its {IGNORE_FILE}: {cause}"));
            *ignores = Some(read_ignores(at, path, ignores.take()).map_err(about)?);
        }

        let mut entries = Vec::with_capacity(listing.len());
        for batch in listing.chunks(4096) {
            let examine = |entry| self.examine(at, path, ignores.as_deref(), entry);
            let found: Vec<_> = batch.par_iter().with_min_len(256).map(examine).collect();
            for (name, found) in batch.iter().map(name_of).zip(found) {
                let full = || self.root.full(&path.join(name));
                match found {
                    Ok(Found::Item(item)) => entries.push((name.as_bytes().into(), item)),
                    Ok(Found::Excluded) => {}
                    Ok(Found::Staging) => notices.push(Notice::Staging(full())),
                    Ok(Found::Special) => notices.push(Notice::Special(full())),
                    Err(cause) => notices.push(Notice::unread(full(), cause)),
                }
            }
        }
        let own = flush::device(&stat);
        let is_mounted =
            device.replace(own).is_some_and(|parent| parent != own) || root::is_mount_root(at);
        let identity =
            if path.iter().nth(1).is_none() { Identity::of(at)? } else { Identity::default() };
        Ok(Some(Directory {
            path: path.clone(),
            meta: meta(&stat, self.times),
            identity: Identity { is_mounted, ..identity },
            ignores: ignores.clone(),
            entries,
        }))
    }

    /// Looks at an entry of the directory `at`, which is at `parent`.
    fn examine(
        &self,
        at: &OwnedFd,
        parent: &Path,
        ignores: Option<&Ignores>,
        entry: &DirEntry,
    ) -> io::Result<Found> {
        let (name, look) =
            (name_of(entry), || statat(at, entry.file_name(), AtFlags::SYMLINK_NOFOLLOW));
        // What is excluded may be unreadable, so it is looked at only if the listing says too little.
        let listed = match entry.file_type() {
            FileType::Unknown => kind(&look()?),
            listed => listed,
        };
        if name == STAGING {
            return Ok(Found::Staging);
        } else if self.exclude.matches(ignores, parent, name.as_ref(), listed.is_dir()) {
            return Ok(Found::Excluded);
        }
        let stat = look()?;
        Ok(Found::Item(match kind(&stat) {
            FileType::RegularFile => {
                let fingerprint = Some(Fingerprint::new(&stat, self.times));
                Item::File(File {
                    size: stat.st_size as u64,
                    fingerprint,
                    node: None,
                    stored: false,
                })
            }
            FileType::Symlink => Item::Symlink(
                readlinkat(at, name, [])?.into_bytes().into(),
                meta(&stat, self.times),
            ),
            FileType::Directory if self.root.is_own(&stat) => return Ok(Found::Excluded),
            FileType::Directory
                if parent == Path::new("") && name == "lost+found" && is_unused(at, name) =>
            {
                return Ok(Found::Excluded);
            }
            FileType::Directory => Item::Directory(0),
            _ => return Ok(Found::Special),
        }))
    }
}

enum Found {
    Item(Item),
    Excluded,
    Special,
    Staging,
}

/// Whether the directory that a filesystem keeps for its own repairs is empty, or not ours to see.
fn is_unused(at: &OwnedFd, name: &std::ffi::OsStr) -> bool {
    match root::enter(at, name).and_then(root::entries) {
        Ok(mut entries) => entries.next().is_none(),
        Err(cause) => cause.kind() == io::ErrorKind::PermissionDenied,
    }
}

fn read_ignores(
    at: &OwnedFd,
    path: &Path,
    above: Option<Arc<Ignores>>,
) -> io::Result<Arc<Ignores>> {
    const MAX: usize = 1 << 20;
    let mut content = Vec::new();
    if root::open_file(at, IGNORE_FILE)?.0.take(MAX as u64 + 1).read_to_end(&mut content)? > MAX {
        return Err(io::Error::other("it is longer than 1 MiB"));
    }
    Ignores::new(path, &content, above).map_err(io::Error::other)
}

/// What a tree keeps of `stat`.
pub(super) fn meta(stat: &Stat, times: bool) -> Meta {
    Meta { mode: Some(root::mode(stat) & MODE_BITS), mtime: times.then(|| root::mtime(stat)) }
}

/// A file, and where it lies.
pub(super) struct Located<'a> {
    pub(super) parent: &'a Path,
    pub(super) name: &'a [u8],
    pub(super) file: &'a mut File,
}

impl Scan {
    pub(super) fn directories(&self) -> impl Iterator<Item = &Directory> {
        self.0.iter().flatten()
    }

    /// The files that are `wanted`, in the order in which a walk of the tree meets them.
    pub(super) fn files(&mut self, wanted: impl Fn(&File) -> bool) -> Vec<Located<'_>> {
        let mut unvisited: Vec<_> = (self.0.iter_mut())
            .map(|directory| directory.as_mut().map(|d| (d.path.as_path(), d.entries.iter_mut())))
            .collect();
        let (mut files, mut stack) = (Vec::new(), Vec::from_iter(unvisited[0].take()));
        while let Some((parent, entries)) = stack.last_mut() {
            match entries.next() {
                Some((name, Item::File(file))) => {
                    files.extend(wanted(file).then_some(Located { parent, name, file }))
                }
                Some((_, Item::Directory(place))) => stack.extend(unvisited[*place].take()),
                Some((_, Item::Symlink(..))) => {}
                None => drop(stack.pop()),
            }
        }
        files
    }

    /// The files whose nodes are known, in any order.
    pub(super) fn hashed(&self) -> impl Iterator<Item = (&File, &Child)> {
        self.directories().flat_map(|directory| &directory.entries).filter_map(|(_, item)| {
            match item {
                Item::File(file) => Some((file, file.node.as_ref()?)),
                _ => None,
            }
        })
    }
}
