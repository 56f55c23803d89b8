//! Which blocks of a memory store are orphans.

use alloc::{collections::BTreeSet, vec::Vec};
use core::ops::Range;

use crate::format::Name;

/// Runs of consecutive block numbers, each waiting for one of its names to be bound.
#[derive(Clone, Debug, Default)]
pub(super) struct Orphans(Vec<Run>);

#[derive(Clone, Debug)]
struct Run {
    /// Empty for blocks that nobody announced, which any binding claims.
    names: BTreeSet<Name>,
    blocks: Range<u32>,
    /// Whether new blocks still join the run.
    open: bool,
}

impl Orphans {
    pub(super) fn intend(&mut self, names: &[Name], next: u32) {
        self.0.pop_if(|run| run.blocks.is_empty());
        self.0.push(Run { names: names.iter().cloned().collect(), blocks: next..next, open: true });
    }

    pub(super) fn add(&mut self, block: u32) {
        if !self.0.last().is_some_and(|run| run.open && run.blocks.end == block) {
            self.intend(&[], block);
        }
        if let Some(run) = self.0.last_mut() {
            run.blocks.end += 1;
        }
    }

    pub(super) fn end(&mut self) {
        if let Some(run) = self.0.last_mut() {
            run.open = false;
        }
    }

    pub(super) fn bound(&mut self, name: &Name) {
        self.0.retain(|run| !run.names.is_empty() && !run.names.contains(name));
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = u32> {
        self.0.iter().flat_map(|run| run.blocks.clone())
    }
}
