//! Reading and checking all the directories of a tree, before a restore writes any of it.

use std::sync::atomic::{AtomicU64, Ordering};

use hashbrown::{HashMap, HashSet};
use rayon::prelude::*;

use super::error::text;
use super::reader::{BATCH, Reader};
use super::{Error, Result};
use crate::store::Store;
use crate::tree::{Body, Meta, Named, Node, Ref};

/// The directories of a tree, each once however often it is linked. All else is a file or symlink.
pub(super) struct Plan(HashMap<Ref, Directory>);

pub(super) struct Directory {
    /// Each has a name of its own, which is one component of a path.
    pub(super) entries: Vec<Named>,
    pub(super) meta: Meta,
}

impl Directory {
    pub(super) fn new(entries: Vec<Named>, meta: Meta) -> Result<Self> {
        if let Some(entry) = entries.iter().find(|entry| !entry.is_safe()) {
            return Err(Error::UnsafeName(text(&entry.name)));
        }
        match entries.windows(2).find(|pair| pair[0].name == pair[1].name) {
            Some(pair) => Err(Error::Duplicate(text(&pair[0].name))),
            None => Ok(Self { entries, meta }),
        }
    }
}

impl Plan {
    /// Reads what lies under `root`, and fails if that comes to more than `max` entries.
    pub(super) fn new(
        reader: &Reader<'_, impl Store + Sync + ?Sized>,
        root: &Ref,
        max: u64,
    ) -> Result<Self> {
        let (mut plan, mut level) = (Self(HashMap::new()), vec![root.clone()]);
        // Directories may share their shards, so even the distinct ones can dwarf their blocks.
        let held = AtomicU64::new(0);
        while !level.is_empty() {
            let read = |batch: &[Ref]| {
                let mut directories = Vec::new();
                for (node, decoded) in batch.iter().zip(reader.nodes(batch)) {
                    if let Node { body: Body::Directory(listing), meta } = decoded? {
                        let directory = Directory::new(reader.entries(node, listing)?, meta)?;
                        let len = directory.entries.len() as u64;
                        if held.fetch_add(len, Ordering::Relaxed) + len > max {
                            return Err(Error::TooManyEntries(max));
                        }
                        directories.push((node.clone(), directory));
                    }
                }
                Ok(directories)
            };
            let batches: Vec<_> = level.par_chunks(BATCH).map(read).collect::<Result<_>>()?;
            plan.0.extend(batches.into_iter().flatten());

            let found = level.iter().filter_map(|node| plan.0.get(node));
            let mut seen = HashSet::new();
            level = (found.flat_map(|directory| &directory.entries).map(|entry| &entry.node))
                .filter(|&node| !node.is_raw() && !plan.0.contains_key(node) && seen.insert(node))
                .cloned()
                .collect();
        }
        if plan.count(root) > max { Err(Error::TooManyEntries(max)) } else { Ok(plan) }
    }

    pub(super) fn directory(&self, node: &Ref) -> Option<&Directory> {
        if node.is_raw() { None } else { self.0.get(node) }
    }

    /// The entries that `root` expands to. A few blocks that link each other twice hold billions.
    fn count(&self, root: &Ref) -> u64 {
        let (mut counts, mut stack) = (HashMap::<&Ref, u64>::new(), vec![(root, false)]);
        while let Some((node, children_counted)) = stack.pop() {
            let Some(directory) = self.directory(node) else { continue };
            let inner = directory.entries.iter().map(|entry| &entry.node).filter(|n| !n.is_raw());
            if children_counted {
                let below = inner.filter_map(|child| counts.get(child).copied());
                counts
                    .insert(node, below.fold(directory.entries.len() as u64, u64::saturating_add));
            } else if !counts.contains_key(node) {
                stack.push((node, true));
                stack.extend(inner.map(|child| (child, false)));
            }
        }
        counts.get(root).copied().unwrap_or(1)
    }
}
