//! Listing a tree, and reading one file of it.

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use cid::Cid;

use super::reader::{TreeReader, lone_name};
use super::root::{MAX_DEPTH, too_deep};
use super::{Error, Result};
use crate::format::Path;
use crate::format::Target;
use crate::store::Store;
use crate::tree::{Body, DIRECTORY_MODE, FILE_MODE, FileName, Meta, Named, Node, Ref};

/// One entry of a directory.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// Its name, or from [`list_all`] its path. It comes from the tree unchecked, so it may be `..` or hold any byte.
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
        let reader = TreeReader::new(store, hash);
        let node = reader.locate(reader.resolve(target)?, path)?;
        let entries = describe(&reader, &node, || lone_name(target, path, &node))?;
        Ok(entries.into_iter().map(|(entry, _)| entry).collect())
    })
}

/// Like [`list`], with each directory followed by all that lies under it. It refuses a tree that a
/// restore would, and one of more than [`Limits::items`](crate::Limits::items) entries.
pub fn list_all(
    store: &(impl Store + ?Sized),
    target: &Target,
    path: Option<&Path>,
) -> Result<Vec<Entry>> {
    super::leased(store, |hash| {
        let reader = TreeReader::new(store, hash);
        let node = reader.locate(reader.resolve(target)?, path)?;
        if let Some(fault) = reader.diff(None, &node, crate::Limits::default().items)?.fault() {
            return Err(fault.clone().into());
        }
        let top = describe(&reader, &node, || lone_name(target, path, &node))?;
        let (mut all, mut stack) = (Vec::new(), vec![(PathBuf::new(), top.into_iter())]);
        while let Some((parent, entries)) = stack.last_mut() {
            let Some((entry, node)) = entries.next() else {
                stack.pop();
                continue;
            };
            let path = parent.join(&entry.name);
            if entry.kind == EntryKind::Directory && stack.len() > MAX_DEPTH {
                return Err(Error::Read(path, too_deep()));
            } else if entry.kind == EntryKind::Directory {
                stack.push((path.clone(), describe(&reader, &node, FileName::new)?.into_iter()));
            }
            all.push(Entry { name: path.into(), ..entry });
        }
        Ok(all)
    })
}

/// Writes the content of the file at `path` in `target`. A bad block stops it before its own bytes.
pub fn read(
    store: &(impl Store + ?Sized),
    target: &Target,
    path: Option<&Path>,
    mut out: impl Write,
) -> Result<()> {
    super::leased(store, |hash| {
        let reader = TreeReader::new(store, hash);
        let not_a_file = |what| Error::NotAFile(path.map_or("/", Path::as_str).into(), what);
        match reader.node(&reader.locate(reader.resolve(target)?, path)?)?.body {
            Body::File(content) => reader.copy(&content, 0, &mut out),
            Body::Directory(_) => Err(not_a_file("a directory")),
            Body::Symlink(_) => Err(not_a_file("a symlink")),
        }
    })
}

/// The entries of the directory `node`, with their nodes. Anything else is its own only entry.
fn describe(
    reader: &TreeReader<'_, impl Store + ?Sized>,
    node: &Ref,
    name: impl FnOnce() -> FileName,
) -> Result<Vec<(Entry, Ref)>> {
    let entries = match reader.node(node)?.body {
        Body::Directory(listing) => reader.entries(node, listing)?,
        _ => vec![Named { name: name(), node: node.clone(), weight: None }],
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
        Ok((Entry { name, kind, mode, mtime: meta.mtime, cid }, entry.node.clone()))
    };
    entries.iter().map(describe).collect()
}

fn kind(node: Node) -> (EntryKind, Meta) {
    let kind = match node.body {
        Body::File(content) => EntryKind::File { size: content.size },
        Body::Directory(_) => EntryKind::Directory,
        Body::Symlink(to) => EntryKind::Symlink { target: OsString::from_vec(to.into()).into() },
    };
    (kind, node.meta)
}
