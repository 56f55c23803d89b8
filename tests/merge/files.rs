//! Directories as plain maps, which tests edit, write out, and merge in the naive way.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use dagsync::files::{self, Restore, Snapshot};
use dagsync::{Cid, MemoryStore};
use fastrand::Rng;
use tempfile::TempDir;

use crate::common::name;
use crate::common::trees::root;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Item {
    File { content: String, executable: bool },
    Symlink(String),
    Directory,
}

/// Every entry by its path, directories included.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Files(pub(crate) BTreeMap<String, Item>);

pub(crate) fn scratch() -> TempDir {
    TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).unwrap()
}

pub(crate) fn file(content: impl ToString) -> Item {
    Item::File { content: content.to_string(), executable: false }
}

pub(crate) fn is_within(path: &str, top: &str) -> bool {
    path.strip_prefix(top).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

impl Files {
    /// From words such as `path=content`, `path*=content`, `path@target` and `path/`.
    pub(crate) fn parse(text: &str) -> Self {
        let mut files = Self::default();
        for word in text.split_whitespace() {
            let (path, item) = match (word.split_once('='), word.split_once('@')) {
                (Some((path, content)), _) => {
                    let executable = path.ends_with('*');
                    (path.trim_end_matches('*'), Item::File { content: content.into(), executable })
                }
                (_, Some((path, target))) => (path, Item::Symlink(target.into())),
                _ => (word.trim_end_matches('/'), Item::Directory),
            };
            files.put(path, item);
        }
        files
    }

    /// Replaces whatever is at `path` or in the way of it.
    pub(crate) fn put(&mut self, path: &str, item: Item) {
        self.remove(path);
        for (end, _) in path.match_indices('/') {
            self.0.insert(path[..end].into(), Item::Directory);
        }
        self.0.insert(path.into(), item);
    }

    fn remove(&mut self, top: &str) {
        self.0.retain(|path, _| !is_within(path, top));
    }

    /// Writes, deletes, changes a mode, or swaps a file with a directory. No content occurs twice.
    pub(crate) fn edit(&mut self, rng: &mut Rng) {
        let path = Vec::from_iter(
            (0..[1, 2, 2, 3, 3, 3][rng.usize(..6)])
                .map(|_| ["a", "b", "c", "d.txt"][rng.usize(..4)]),
        )
        .join("/");
        let known =
            self.0.keys().nth(rng.usize(..self.0.len().max(1))).cloned().unwrap_or(path.clone());
        match (rng.u8(..12), self.0.get_mut(&known)) {
            (0 | 1, _) => self.remove(&known),
            (2 | 3, Some(Item::File { executable, .. })) => *executable ^= true,
            (4..=6, Some(Item::File { content, .. })) => *content = rng.u64(..).to_string(),
            (7, _) => self.put(&path, Item::Symlink(rng.u64(..).to_string())),
            (8, _) => self.put(&path, Item::Directory),
            _ => self.put(&path, file(rng.u64(..))),
        }
    }

    pub(crate) fn edited(&self, rng: &mut Rng, edits: usize) -> Self {
        let mut files = self.clone();
        (0..edits).for_each(|_| files.edit(rng));
        files
    }

    pub(crate) fn without_empty_directories(&self) -> Self {
        let mut files = Self::default();
        let leaves = self.0.iter().filter(|&(_, item)| *item != Item::Directory);
        leaves.for_each(|(path, item)| files.put(path, item.clone()));
        files
    }

    /// Makes `dir`, which holds `old`, hold these. It touches only what differs.
    pub(crate) fn write(&self, dir: &Path, old: &Self) {
        let chmod = |path: &Path, mode| fs::set_permissions(path, Permissions::from_mode(mode));
        for (path, item) in
            old.0.iter().rev().filter(|&(path, item)| self.0.get(path) != Some(item))
        {
            let remove = if *item == Item::Directory { fs::remove_dir } else { fs::remove_file };
            remove(dir.join(path)).unwrap();
        }
        fs::create_dir_all(dir).and_then(|()| chmod(dir, 0o755)).unwrap();
        for (path, item) in self.0.iter().filter(|&(path, item)| old.0.get(path) != Some(item)) {
            let path = dir.join(path);
            match item {
                Item::File { content, executable } => fs::write(&path, content)
                    .and_then(|()| chmod(&path, if *executable { 0o755 } else { 0o644 })),
                Item::Symlink(target) => symlink(target, path),
                Item::Directory => fs::create_dir(&path).and_then(|()| chmod(&path, 0o755)),
            }
            .unwrap();
        }
    }

    pub(crate) fn read(dir: &Path) -> Self {
        let (mut files, mut unread) = (Self::default(), vec![dir.to_owned()]);
        while let Some(next) = unread.pop() {
            for entry in fs::read_dir(next).unwrap().map(Result::unwrap) {
                let (path, meta) = (entry.path(), entry.metadata().unwrap());
                let item = if meta.is_dir() {
                    unread.push(path.clone());
                    Item::Directory
                } else if meta.is_symlink() {
                    Item::Symlink(fs::read_link(&path).unwrap().display().to_string())
                } else {
                    let executable = meta.permissions().mode() & 1 == 1;
                    Item::File { content: fs::read_to_string(&path).unwrap(), executable }
                };
                files.0.insert(path.strip_prefix(dir).unwrap().display().to_string(), item);
            }
        }
        files
    }

    /// The tree that a snapshot of these gives.
    pub(crate) fn tree(&self, store: &MemoryStore) -> Cid {
        let dir = scratch();
        self.write(dir.path(), &Self::default());
        snapshot(store, dir.path())
    }

    pub(crate) fn restored(store: &MemoryStore, target: Cid) -> Self {
        let dir = scratch();
        files::restore(store, &Restore::new(target, dir.path())).unwrap();
        Self::read(dir.path())
    }

    /// Merges path by path. `None` is a conflict.
    pub(crate) fn merge(versions: [&Self; 3]) -> Option<Self> {
        fn pick<T: PartialEq>([base, ours, theirs]: [T; 3]) -> Option<T> {
            if base == ours {
                Some(theirs)
            } else {
                (theirs == base || theirs == ours).then_some(ours)
            }
        }
        let mut merged = Self::default();
        for path in BTreeSet::from_iter(versions.iter().flat_map(|files| files.0.keys())) {
            let items = versions.map(|files| files.0.get(path));
            let leaves = items.map(|item| match item? {
                Item::File { content, executable } => Some((content, Some(*executable))),
                Item::Symlink(target) => Some((target, None)),
                Item::Directory => None,
            });
            let content = pick(leaves.map(|leaf| Some(leaf?.0)))?;
            let is_directory = pick(items.map(|item| item == Some(&Item::Directory)))?;
            let item = match (content, pick(leaves.map(|leaf| Some(leaf?.1)))?) {
                (Some(_), _) if is_directory => return None,
                (Some(content), Some(Some(executable))) => {
                    Item::File { content: content.clone(), executable }
                }
                (Some(target), Some(None)) => Item::Symlink(target.clone()),
                (None, None) if is_directory => Item::Directory,
                (None, None) => continue,
                _ => return None,
            };
            let is_leaf =
                |(end, _)| merged.0.get(&path[..end]).is_some_and(|item| *item != Item::Directory);
            if path.match_indices('/').any(is_leaf) {
                return None;
            }
            merged.put(path, item);
        }
        Some(merged)
    }
}

pub(crate) fn snapshot(store: &MemoryStore, dir: &Path) -> Cid {
    let mut options = Snapshot::new(dir, name("snapshot"));
    (options.force, options.allow_empty) = (true, true);
    root(store, files::snapshot(store, &options).unwrap().change.new.unwrap())
}
