//! Listing the files that differ between two trees.

use alloc::vec::Vec;
use core::{fmt, iter};

use cid::Cid;

use crate::dag::Dag;
use crate::error::NotFound;
use crate::format::{Path, Target};
use crate::machine::{Config, Machine};
use crate::tree::{self, Differences, Pair, Shape, Side};

/// Compares the UnixFS trees of two targets, or what they have at `path`.
///
/// It reads only the directories that differ, and no file's content. So two files differ if their
/// CIDs do, as when two tools have cut the same bytes into other chunks. It refuses more changes
/// than [`Limits::items`](crate::Limits::items).
pub fn diff(old: Target, new: Target, path: Option<Path>, config: Config) -> Machine<Diff> {
    Machine::new(config.limits, |port| async move {
        let mut dag = Dag::open(&port, &config).await?;
        let mut tops = [None, None];
        for (top, target) in tops.iter_mut().zip(super::look_up(&mut dag, [old, new]).await?) {
            let tree = dag.tree(target).await?;
            *top = match &path {
                Some(path) => dag.entry(tree, path).await?,
                None => Some(tree),
            };
        }
        let [old, new] = tops;
        if let (None, None, Some(path)) = (&old, &new, &path) {
            return Err(NotFound::Path(path.clone()).into());
        }
        let differences = tree::diff(&mut dag, old, new, config.limits.items).await?;
        match differences.fault() {
            Some(fault) => Err(fault.clone()),
            None => Ok(Diff { path, ..Diff::new(differences) }),
        }
    })
}

/// What differs between two trees.
pub struct Diff {
    differences: Differences,
    path: Option<Path>,
}

/// A file, symlink or directory that differs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Difference {
    /// Its names from the top of the tree, with `/` between them. They need not be text.
    pub path: Vec<u8>,
    /// What happened to it.
    pub edit: Edit,
    /// Whether it is a directory: an empty one that came or went, or one whose mode changed.
    pub is_directory: bool,
    /// Its node before, unless it had none or that is an inline block too long for a [`Cid`].
    pub old: Option<Cid>,
    /// Its node after, likewise.
    pub new: Option<Cid>,
}

/// What happened to an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edit {
    /// Only the new tree has it.
    Added,
    /// Both trees have it, with another content, mode or time.
    Modified,
    /// Only the old tree has it.
    Deleted,
}

impl Diff {
    pub(crate) fn new(differences: Differences) -> Self {
        Self { differences, path: None }
    }

    /// The differences, depth first and by name. A file that became a directory is deleted, and what
    /// the directory holds is added.
    pub fn iter(&self) -> impl Iterator<Item = Difference> {
        let top = self.path.as_ref().map_or("", |path| &path.as_str()[1..]).as_bytes();
        let mut walk = self.differences.walk();
        let each_pair = iter::from_fn(move || {
            let (_, pair) = walk.next()?;
            Some(shown(pair).map(|sides| {
                let (edit, side) = match sides {
                    [None, None] => return None,
                    [None, Some(new)] => (Edit::Added, new),
                    [Some(old), None] => (Edit::Deleted, old),
                    [Some(_), Some(new)] => (Edit::Modified, new),
                };
                let slash: &[u8] = if top.is_empty() || walk.depth() == 0 { b"" } else { b"/" };
                let [old, new] = sides.map(|side| side?.node.link().to_cid());
                let path = [top, slash, walk.path()].concat();
                Some(Difference { path, edit, is_directory: is_directory(side), old, new })
            }))
        });
        each_pair.flatten().flatten()
    }
}

/// The versions that each of a pair's differences shows.
fn shown(pair: &Pair) -> [[Option<&Side>; 2]; 2] {
    let (old, new) = (pair.old.as_ref(), pair.new.as_ref());
    match old.zip(new).map(|(old, new)| (is_directory(old), is_directory(new))) {
        Some((false, false)) => [[old, new], [None; 2]],
        Some((true, true)) => {
            let mode = |side: Option<&Side>| side?.meta.beyond(tree::DIRECTORY_MODE).mode;
            [if mode(old) == mode(new) { [None; 2] } else { [old, new] }, [None; 2]]
        }
        _ => {
            let is_leaf = |side: &&Side| !is_directory(side) || !pair.has_inner();
            [[old.filter(is_leaf), None], [None, new.filter(is_leaf)]]
        }
    }
}

fn is_directory(side: &Side) -> bool {
    side.shape == Shape::Directory
}

impl fmt::Debug for Diff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
