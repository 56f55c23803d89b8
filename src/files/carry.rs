//! Standing in for what cannot be read with what the directory last had there.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use hashbrown::HashMap;

use super::reader::TreeReader;
use super::root::{Root, as_path};
use super::{Error, Notice, Result};
use crate::store::Store;
use crate::tree::{Body, Builder, Child, Named, Node, Ref};

/// How deep in an unreadable directory anything is carried past rules that leave files out.
const MAX_DEPTH: usize = 256;

/// Entries of an earlier tree, by their paths.
pub(super) type Carried = Vec<(PathBuf, Child)>;

/// Finds each path that `notices` call unreadable in the first of `trees` that has it.
pub(super) fn carry(
    reader: &TreeReader<'_, impl Store + ?Sized>,
    root: &Root<'_>,
    trees: &[&Ref],
    notices: &[Notice],
) -> Carried {
    let mut listings = HashMap::<Ref, Vec<Named>>::new();
    let mut find = |tree: &Ref, path: &Path| {
        path.iter().try_fold(Child { node: tree.clone(), weight: 0 }, |Child { node, .. }, name| {
            let entries = listings.entry(node).or_insert_with_key(|node| {
                let Ok(Body::Directory(listing)) = reader.node(node).map(|node| node.body) else {
                    return Vec::new();
                };
                reader.entries(node, listing).unwrap_or_default()
            });
            let place = entries.binary_search_by_key(&name.as_bytes(), |entry| &entry.name).ok()?;
            Some(child(&entries[place]))
        })
    };
    let unreadable = notices.iter().filter_map(|notice| match notice {
        Notice::Unreadable(path, _) => path.strip_prefix(root.path).ok(),
        _ => None,
    });
    let found = |path: &Path| Some((path.into(), trees.iter().find_map(|tree| find(tree, path))?));
    unreadable.filter_map(found).collect()
}

/// The entry at `path`, less what `is_excluded`, given a path and whether it is a directory.
pub(super) fn prune(
    reader: &TreeReader<'_, impl Store + ?Sized>,
    builder: &mut Builder,
    (path, entry): (&Path, Child),
    is_excluded: &dyn Fn(&Path, bool) -> bool,
    depth: usize,
) -> Result<Option<Child>> {
    let node = (!entry.node.is_raw()).then(|| reader.node(&entry.node)).transpose()?;
    let Some(Node { body: Body::Directory(listing), meta }) = node else {
        return Ok((!is_excluded(path, false)).then_some(entry));
    };
    if is_excluded(path, true) || depth == MAX_DEPTH {
        return Ok(None);
    }
    let (all, mut kept) = (reader.entries(&entry.node, listing)?, Vec::new());
    for inner in &all {
        let at = (&*path.join(as_path(&inner.name)), child(inner));
        kept.extend(
            prune(reader, builder, at, is_excluded, depth + 1)?.map(|it| (&inner.name[..], it)),
        );
    }
    builder
        .directory(&kept, meta)
        .map(Some)
        .map_err(|name| Error::Collision(path.join(as_path(name))))
}

fn child(entry: &Named) -> Child {
    Child { node: entry.node.clone(), weight: entry.weight.unwrap_or(0) }
}
