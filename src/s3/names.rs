//! Names and marks: a large table that is rarely rewritten, under the moves since then.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use cid::Cid;
use hashbrown::HashMap;

use super::encoding::fields;
use crate::durable::Moved;
use crate::format::{Name, Selection};
use crate::store::Mark;

/// One swap that was applied. If `old` is `new`, it only marked the target afresh.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Move {
    pub(super) clock: u64,
    pub(super) time: u64,
    pub(super) name: Name,
    pub(super) old: Option<Cid>,
    pub(super) new: Option<Cid>,
}
fields!(Move { clock, time, name, old, new });

impl From<Move> for Moved {
    fn from(Move { time, name, old, new, .. }: Move) -> Self {
        Self { time, name, old, new }
    }
}

/// A name was bound to a root at this clock.
#[derive(Clone, Debug)]
struct Binding {
    name: Name,
    root: Cid,
    clock: u64,
}
fields!(Binding { name, root, clock });

/// The content of a `.names` object.
#[derive(Debug, Default)]
pub(super) struct Bindings {
    /// Sorted by name.
    current: Vec<Binding>,
    /// Kept for their marks alone.
    former: Vec<Binding>,
}
fields!(Bindings { current, former });

#[derive(Debug, Default)]
pub(super) struct Table {
    pub(super) bindings: Bindings,
    by_root: OnceLock<HashMap<Cid, Vec<(Name, u64)>>>,
}

impl From<Bindings> for Table {
    fn from(bindings: Bindings) -> Self {
        Self { bindings, by_root: OnceLock::new() }
    }
}

/// The names at one moment.
#[derive(Clone, Copy)]
pub(super) struct Names<'a> {
    pub(super) table: &'a Table,
    pub(super) moves: &'a [Move],
    /// A binding up to this clock is no mark.
    pub(super) marks_dropped: u64,
}

impl<'a> Names<'a> {
    /// Every process downloads the table, so old marks go. A sync without one only walks further.
    const MAX_FORMER: usize = 16_384;

    pub(super) fn all(self) -> Vec<(Name, Cid)> {
        let moved: HashMap<_, _> = self.moves.iter().map(|step| (&step.name, step.new)).collect();
        let still = self.table.bindings.current.iter().filter(|b| !moved.contains_key(&b.name));
        let mut all: Vec<_> = still.map(|binding| (binding.name.clone(), binding.root)).collect();
        all.extend(moved.into_iter().filter_map(|(name, new)| Some((name.clone(), new?))));
        all
    }

    pub(super) fn target(self, name: &Name) -> Option<Cid> {
        let current = &self.table.bindings.current;
        match self.moves.iter().rfind(|step| step.name == *name) {
            Some(step) => step.new,
            None => Some(current[current.binary_search_by(|b| b.name.cmp(name)).ok()?].root),
        }
    }

    pub(super) fn mark(self, root: &Cid, scope: &Selection) -> Option<Mark> {
        let in_scope = self.marks(root).any(|(name, _)| scope.matches(name));
        self.marks(root).map(|(_, clock)| Mark(clock)).min().filter(|_| in_scope)
    }

    /// Whether `root` has a mark that `name`, which points at it, gave it.
    pub(super) fn is_marked(self, name: &Name, root: &Cid) -> bool {
        let current = &self.table.bindings.current;
        let clock = match self.moves.iter().rfind(|step| step.name == *name) {
            Some(step) => Some(step.clock),
            None => {
                let place = current.binary_search_by(|binding| binding.name.cmp(name));
                place.ok().map(|at| &current[at]).filter(|b| b.root == *root).map(|b| b.clock)
            }
        };
        clock.is_some_and(|clock| clock > self.marks_dropped)
    }

    fn marks(self, root: &'a Cid) -> impl Iterator<Item = (&'a Name, u64)> {
        let by_root = self.table.by_root.get_or_init(|| {
            let mut by_root: HashMap<_, Vec<_>> = HashMap::new();
            for Binding { name, root, clock } in self.table.bindings.iter() {
                let marks = by_root.entry(*root).or_insert_with(|| Vec::with_capacity(1));
                marks.push((name.clone(), *clock));
            }
            by_root
        });
        let old = by_root.get(root).into_iter().flatten().map(|(name, clock)| (name, *clock));
        let new = self.moves.iter().filter(move |step| step.new.as_ref() == Some(root));
        let all = old.chain(new.map(|step| (&step.name, step.clock)));
        all.filter(move |&(_, clock)| clock > self.marks_dropped)
    }

    /// The table with the moves applied, and with the marks of only such former targets as `keep`.
    pub(super) fn fold(self, keep: impl Fn(&Cid) -> bool) -> Table {
        let Bindings { current, former } = &self.table.bindings;
        let mut current: BTreeMap<_, _> = current.iter().map(|b| (&b.name, b.clone())).collect();
        let mut former = former.clone();
        for Move { name, new, clock, .. } in self.moves {
            former.extend(match *new {
                Some(root) => {
                    current.insert(name, Binding { name: name.clone(), root, clock: *clock })
                }
                None => current.remove(name),
            });
        }
        former.retain(|binding| binding.clock > self.marks_dropped && keep(&binding.root));
        // The latest to be replaced are the likeliest to be somebody's have.
        former.drain(..former.len().saturating_sub(Self::MAX_FORMER));
        Bindings { current: current.into_values().collect(), former }.into()
    }
}

impl Bindings {
    fn iter(&self) -> impl Iterator<Item = &Binding> {
        self.current.iter().chain(&self.former)
    }
}
