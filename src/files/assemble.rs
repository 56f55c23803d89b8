//! Making the tree of a scan, once its files have their nodes.

use std::os::unix::ffi::OsStrExt;

use hashbrown::HashMap;
use rayon::prelude::*;

use super::carry::Carried;
use super::root::{self, Root};
use super::scan::{Directory, Item, Scan};
use super::{Error, Result};
use crate::format::{Block, HashFn};
use crate::tree::{Builder, Child, Ref};

/// Makes the directories and symlinks, and returns the top. They go to `put` side by side, since a
/// walk reads them ahead of the files.
pub(super) fn assemble(
    scan: &Scan,
    carried: &Carried,
    (root, hash): (&Root<'_>, HashFn),
    mut put: impl FnMut(Vec<Block>) -> Result<()>,
) -> Result<Ref> {
    let mut extra = HashMap::<_, Vec<_>>::new();
    for (path, child) in carried {
        let (parent, name) = root::split(path);
        extra.entry(parent).or_default().push((name.as_bytes(), child.clone()));
    }
    let (mut nodes, mut end) = (vec![None::<Child>; scan.0.len()], scan.0.len());
    let build = |directory: &Directory, nodes: &[Option<Child>]| {
        let Directory { path, meta, entries, .. } = directory;
        let mut builder = Builder::new(hash);
        builder.spread = Some(|count, work| (0..count).into_par_iter().for_each(work));
        let mut entries: Vec<_> = (entries.iter())
            .filter_map(|(name, item)| match item {
                Item::File(file) => Some((&name[..], file.node.clone()?)),
                Item::Directory(place) => Some((name, nodes[*place].clone()?)),
                Item::Symlink(target, meta) => Some((name, builder.symlink(target, meta.mtime))),
            })
            .collect();
        if let Some(extra) = extra.get(path.as_path()) {
            entries.extend_from_slice(extra);
            entries.sort_unstable_by_key(|&(name, _)| name);
        }
        let collision = |name| Error::Collision(root.full(&path.join(root::as_path(name))));
        Ok((builder.directory(&entries, *meta).map_err(collision)?, builder.blocks))
    };

    let mut blocks = Vec::new();
    while end > 0 {
        // Directories whose own directories are all made do not wait for each other.
        let is_ready = |directory: &&Option<Directory>| {
            let entries = directory.iter().flat_map(|directory| &directory.entries);
            entries.into_iter().all(|(_, item)| !matches!(item, Item::Directory(it) if *it < end))
        };
        let start = end - scan.0[..end].iter().rev().take(256).take_while(is_ready).count();
        let batch = scan.0[start..end].par_iter();
        let built: Vec<Option<Result<_>>> =
            batch.map(|it| Some(build(it.as_ref()?, &nodes))).collect();
        for (node, built) in nodes[start..end].iter_mut().zip(built).rev() {
            if let Some((child, made)) = built.transpose()? {
                *node = Some(child);
                blocks.extend(made);
            }
        }
        end = start;
        if end == 0 || blocks.len() >= 256 {
            put(std::mem::take(&mut blocks))?;
        }
    }
    Ok(nodes[0].take().ok_or_else(|| Error::InsideStore(root.path.into()))?.node)
}
