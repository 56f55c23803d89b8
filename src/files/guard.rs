//! Telling a source whose disk is not mounted from one whose files were deleted.
//!
//! A bare mount point is another directory than the one that was seen at its path, and has none of
//! that one's files.

use std::path::Path;
use std::time::Duration;

use hashbrown::HashMap;
use minicbor::{Decode, Encode};

use super::record::RawPath;
use super::root::{self, Identity, Root, as_path};
use super::scan::{Directory, Item, Scan};
use super::{Error, Exclude, Result};

/// How many of a directory's files are remembered.
const SAMPLE: usize = 16;

/// A directory that had content: the top, one directly in it, or a mount point at any depth.
#[derive(Clone, Default, PartialEq, Encode, Decode)]
pub(super) struct Watched {
    #[n(0)]
    pub(super) path: RawPath,
    #[n(1)]
    pub(super) identity: Identity,
    /// Some of the files under the top or a mount point.
    #[n(2)]
    pub(super) sample: Vec<RawPath>,
}

pub(super) struct Guard<'a> {
    pub(super) root: &'a Root<'a>,
    pub(super) scan: &'a Scan,
    pub(super) exclude: &'a Exclude,
    /// When the path was last snapshotted, unless the directory there now is known in its own right.
    pub(super) since: Option<Duration>,
    pub(super) allow_empty: bool,
}

impl Guard<'_> {
    /// Fails if one of `watched` looks unmounted. Returns the directories to watch from now on.
    pub(super) fn check(&self, watched: &[Watched]) -> Result<Vec<Watched>> {
        let present: HashMap<_, _> = self.scan.directories().map(|it| (&*it.path, it)).collect();
        let mut next = Vec::new();
        for old in watched {
            let path = old.path.get();
            let emptied = match present.get(path) {
                Some(now) => self.is_emptied(old, now),
                None if !old.identity.is_mounted => false,
                // Left out this time, it may matter again the next.
                None if self.exists(path) || self.exclude.covers(path) => {
                    next.push(old.clone());
                    false
                }
                None => true,
            };
            if emptied && !self.allow_empty {
                return Err(Error::Emptied(self.root.full(path)));
            }
        }
        for now in self.scan.directories().filter(|it| !self.is_bare(it)) {
            let is_top = now.path == Path::new("");
            let sample =
                if is_top || now.identity.is_mounted { self.sample(now) } else { Vec::new() };
            let identity =
                Identity { is_mounted: now.identity.is_mounted && !is_top, ..now.identity };
            if is_top || now.path.parent() == Some(Path::new("")) || !sample.is_empty() {
                next.push(Watched { path: (&now.path).into(), identity, sample });
            }
        }
        Ok(next)
    }

    fn is_emptied(&self, old: &Watched, now: &Directory) -> bool {
        let (before, after) = (old.identity, now.identity);
        let is_other = (before.inode, before.born) != (after.inode, after.born);
        let lacks_files = || !old.sample.iter().any(|path| self.exists(path.get()));
        if now.path != Path::new("") {
            return match before.is_mounted {
                true => !after.is_mounted && lacks_files(),
                false => is_other && self.is_bare(now),
            };
        }
        // What is built afresh may have new names throughout, but it is new, and has real content.
        let is_older =
            || !old.sample.is_empty() && after.born.zip(self.since).is_some_and(|(a, b)| a < b);
        self.is_bare(now) || is_other && lacks_files() && (is_older() || self.has_only_strays())
    }

    /// Whether it has nothing but stores and an empty `lost+found`.
    pub(super) fn is_bare(&self, directory: &Directory) -> bool {
        directory.entries.iter().all(|(name, item)| {
            let Item::Directory(place) = item else { return false };
            let path = || self.root.full(&directory.path.join(as_path(name)));
            match &self.scan.0[*place] {
                inner if &name[..] == b"lost+found" => inner.iter().all(|it| it.entries.is_empty()),
                inner => inner.is_none() && crate::host::is_store(&path()),
            }
        })
    }

    /// Whether the only files are empty or hidden ones, such as a desktop leaves anywhere.
    fn has_only_strays(&self) -> bool {
        self.scan.directories().flat_map(|it| &it.entries).all(|(name, item)| match item {
            Item::File(file) => file.size == 0 || name.starts_with(b"."),
            Item::Symlink(..) => false,
            Item::Directory(_) => true,
        })
    }

    /// What cannot be looked at may well be there.
    fn exists(&self, path: &Path) -> bool {
        let (parent, name) = root::split(path);
        match self.root.opener().at(parent).and_then(|at| root::look(at, name)) {
            Ok(found) => found.is_some(),
            Err(cause) => cause.kind() == std::io::ErrorKind::PermissionDenied,
        }
    }

    /// The files nearest to the top of `directory`, leaving out hidden ones.
    fn sample(&self, directory: &Directory) -> Vec<RawPath> {
        let (mut sample, mut queue) = (Vec::new(), std::collections::VecDeque::from([directory]));
        while let Some(Directory { path, entries, .. }) = queue.pop_front() {
            for (name, item) in entries.iter().filter(|(name, _)| !name.starts_with(b".")) {
                match item {
                    _ if sample.len() == SAMPLE => return sample,
                    Item::Directory(place) => queue.extend(&self.scan.0[*place]),
                    _ => sample.push((&path.join(as_path(name))).into()),
                }
            }
        }
        sample
    }
}
