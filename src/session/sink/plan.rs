//! What a sink means to do, decided from the advertisement and its own names.

use alloc::{collections::BTreeMap, vec::Vec};

use cid::Cid;
use hashbrown::HashSet;

use super::derive::Derived;
use super::holes::Tolerance;
use crate::dag::{BlockSet, Change, Force, Status, Update, without_repeats};
use crate::format::{Holes, Name, Path};
use crate::session::Filter;
use crate::wire::{Want, Wanted};

/// The most targets in the first `have` beyond those that bear directly on the wants. It also sets
/// how many ancestors follow.
pub(super) const MAX_HAVES: usize = 256;

#[derive(Default)]
pub(in crate::session) struct Plan {
    /// The root of each update.
    pub(super) roots: Vec<Wanted>,
    /// The updates, by place, that adopt an advertised binding.
    pub(super) adopted: Vec<usize>,
    pub(super) mirror: bool,
    /// The sink's own names, as far as the peer may know of them.
    pub(super) local: BTreeMap<Name, Cid>,
    /// Names to bind once their closures are complete.
    pub(super) updates: Vec<Update>,
    /// The updates, by place, whose `new` is only the root of a path so far.
    pub(super) paths: Vec<(usize, Path)>,
    /// The updates that bind something made from their `new`, in order.
    pub(super) derived: Vec<Derived>,
    /// The trees of local revisions, which the source may know although it lacks those.
    pub(super) trees: Vec<Cid>,
    /// Names that need no transfer, or get none.
    pub(super) decided: Vec<Change>,
    /// Names that a mirror deletes, with the targets that they had before `want`.
    pub(super) doomed: Vec<(Name, Cid)>,
    pub(super) may_delete: bool,
    pub(super) filter: Filter,
    /// Whether to count as present only the blocks that it has just hashed.
    pub(super) repair: bool,
    /// Names that may have lost a block, and so are checked even if they do not move.
    pub(super) suspects: HashSet<Name>,
    /// In a push, what earlier cut pushes delivered. It may link to little else: see `Gate`.
    pub(super) delivered: Option<BlockSet>,
    /// Whether the source is a push client, which acks every root that it holds and awaits reports.
    pub(super) is_push: bool,
    pub(super) tolerance: Tolerance,
    /// The holes of the sink's names, and of the advertised ones.
    pub(super) holed: BTreeMap<Name, Holes>,
    pub(super) offered: BTreeMap<Name, Holes>,
    /// For the name of an update, the advertised name with holes that it comes from.
    pub(super) offers: BTreeMap<Name, (Name, Holes)>,
    /// Whether the closures and the haves of this session may have holes.
    pub(super) has_holes: bool,
}

impl Plan {
    /// Adopts an advertised binding.
    pub(super) fn adopt(&mut self, name: &Name, new: Cid, force: Force) {
        let update = Update { name: name.clone(), old: self.local.get(name).copied(), new, force };
        let (own, offered) = (self.holed.get(name), self.offered.get(name));
        let set = offered.and_then(|holes| holes.missing);
        let takes = set.is_none() || self.tolerance.partial;
        let gains = own.is_some_and(|own| {
            own.is_thin() && self.tolerance.depth.is_some()
                || own.is_partial() && own.missing != set
        });
        let needs_check = takes && (gains || self.repair || self.suspects.contains(name));
        if update.old == Some(new) && !needs_check {
            let holes = own.map(|own| own.clone().into());
            return self.decided.push(Change { holes, ..update.into_change(Status::Unchanged) });
        } else if !takes {
            return self.decided.push(update.into_change(Status::Holed));
        }
        self.offers.extend(offered.map(|holes| (name.clone(), (name.clone(), holes.clone()))));
        self.adopted.push(self.updates.len());
        self.roots.push(Wanted { root: new, path: None });
        self.updates.push(update);
    }

    /// Wants a ref or path under a name that the source does not learn.
    pub(super) fn fetch(&mut self, name: Name, wanted: Wanted, force: Force) {
        self.paths.extend(wanted.path.clone().map(|path| (self.updates.len(), path)));
        self.updates.push(Update {
            old: self.local.get(&name).copied(),
            name,
            new: wanted.root,
            force,
        });
        self.roots.push(wanted);
    }

    /// Decides whether the session has holes. If not, no name that has any is offered as a have.
    pub(super) fn face_holes(&mut self, can: bool) {
        let is_holed = |update: &Update| self.holed.contains_key(&update.name);
        let has_depth = self.tolerance.depth.is_some() && !self.updates.is_empty();
        self.has_holes =
            can && (has_depth || !self.offers.is_empty() || self.updates.iter().any(is_holed));
    }

    /// Whether the target of `name` may be offered as a have.
    pub(super) fn vouches(&self, name: &Name) -> bool {
        self.has_holes || !self.holed.contains_key(name)
    }

    /// The `want`, which takes the roots.
    pub(super) fn want(&mut self) -> Want {
        let adopted = || self.adopted.iter().map(|&place| &self.updates[place]);
        let forced = adopted().filter(|update| update.force == Force::Granted);
        Want {
            names: adopted().map(|update| (update.name.clone(), update.new)).collect(),
            force: forced.map(|update| update.name.clone()).collect(),
            roots: without_repeats(core::mem::take(&mut self.roots)),
            mirror: self.mirror,
            holes: self.has_holes,
            depth: self.tolerance.depth.filter(|&depth| self.has_holes && depth < u64::MAX),
        }
    }

    /// The first `have`: the targets most likely to share blocks with what is wanted.
    pub(super) fn first_haves(&self) -> Vec<Cid> {
        if self.updates.is_empty() {
            return Vec::new();
        }
        let mut moving: Vec<_> =
            self.updates.iter().filter_map(|u| Some((&u.name, u.old.as_ref()?))).collect();
        moving.sort_by_key(|&(name, _)| name);
        let all_move = moving.len() == self.updates.len();
        moving.retain(|(name, _)| self.vouches(name));
        let local = || self.local.iter().filter(|it| self.vouches(it.0)).map(|(_, target)| target);
        let wanted: HashSet<_> = self.updates.iter().map(|update| &update.new).collect();
        let held = local().filter(|target| wanted.contains(target));
        let mut haves =
            without_repeats(moving.iter().map(|&(_, old)| old).chain(held).chain(&self.trees));

        // A name that moves is best served by its own past. One that is new has none.
        let only_moves = all_move && self.updates.len() == self.adopted.len();
        let mut others: Vec<_> = match only_moves {
            true => self
                .decided
                .iter()
                .filter(|it| self.vouches(&it.name))
                .filter_map(|change| change.old.as_ref())
                .collect(),
            false => local().collect(),
        };
        if !others.is_empty() {
            let offered: HashSet<_> = haves.iter().collect();
            others.retain(|target| !offered.contains(target));
        }
        let others = without_repeats(others);
        haves.extend(&others[others.len().saturating_sub(MAX_HAVES)..]);
        haves.into_iter().copied().collect()
    }
}
