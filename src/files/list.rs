//! Listing one directory of a tree.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use cid::Cid;

use super::Result;
use super::reader::{Reader, lone_name};
use crate::format::Path;
use crate::format::Target;
use crate::store::Store;
use crate::tree::{Body, DIRECTORY_MODE, FILE_MODE, Meta, Named, Node};

/// One entry of a directory.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// Its name. It comes from the tree unchecked, so it may be `..` or hold any byte.
    pub name: OsString,
    /// What it is.
    pub kind: EntryKind,
    /// The permission bits that a restore gives it.
    pub mode: u32,
    /// When it was modified, if the tree says: Unix seconds and nanoseconds.
    pub mtime: Option<(i64, u32)>,
    /// Its node, unless that is an inline block too long for a [`Cid`].
    pub cid: Option<Cid>,
}

/// What an [`Entry`] is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EntryKind {
    /// A regular file.
    File {
        /// Its length, as the tree declares it.
        size: u64,
    },
    /// A directory.
    Directory,
    /// A symbolic link.
    Symlink {
        /// Where it points.
        target: PathBuf,
    },
}

/// The entries of the directory at `path` in `target`, sorted by name. A file lists as itself.
pub fn list(
    store: &(impl Store + ?Sized),
    target: &Target,
    path: Option<&Path>,
) -> Result<Vec<Entry>> {
    super::leased(store, |hash| {
        let reader = Reader::new(store, hash);
        let node = reader.locate(target, path)?;
        let entries = match reader.node(&node)?.body {
            Body::Directory(listing) => reader.entries(&node, listing)?,
            _ => vec![Named { name: lone_name(target, path, &node), node, weight: None }],
        };

        // The link to a raw leaf tells all that there is to know of it.
        let leaf_size = |entry: &Named| entry.weight.filter(|_| entry.node.is_raw());
        let unknown = entries.iter().filter(|entry| leaf_size(entry).is_none());
        let mut nodes = reader.nodes(unknown.map(|entry| &entry.node));
        let describe = |entry: &Named| {
            let (kind, meta) = match leaf_size(entry) {
                Some(size) => (EntryKind::File { size }, Meta::default()),
                None => kind(nodes.next().expect("each ref has its node")?),
            };
            let mode = match kind {
                EntryKind::File { .. } => meta.mode.unwrap_or(FILE_MODE),
                EntryKind::Directory => meta.mode.unwrap_or(DIRECTORY_MODE),
                EntryKind::Symlink { .. } => 0o777,
            };
            let (name, cid) = (OsString::from_vec(entry.name.to_vec()), entry.node.link().to_cid());
            Ok(Entry { name, kind, mode, mtime: meta.mtime, cid })
        };
        entries.iter().map(describe).collect()
    })
}

fn kind(node: Node) -> (EntryKind, Meta) {
    let kind = match node.body {
        Body::File(content) => EntryKind::File { size: content.size },
        Body::Directory(_) => EntryKind::Directory,
        Body::Symlink(to) => EntryKind::Symlink { target: OsString::from_vec(to.into()).into() },
    };
    (kind, node.meta)
}
