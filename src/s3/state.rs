//! What the catalog says, and the changes that can be made to it. Nothing here makes a request.

use std::sync::Arc;

use hashbrown::{HashMap, HashSet};

use super::bucket::Object;
use super::encoding::fields;
use super::error::{Result, S3Error};
use super::names::{Move, Names, Table};
use crate::format::Name;
use crate::host::unix_time;
use crate::segment::FileId;
use crate::segment::index::Listing;
use crate::store::{Swap, Swapped};

/// The content of the catalog. It stays small, since every commit rewrites it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Head {
    /// The name of the hash function.
    pub(super) hash: String,
    /// The number of commits. Stamps and marks are readings of it.
    pub(super) clock: u64,
    /// A random id for each of the latest commits, by which a writer knows its own.
    pub(super) commits: Vec<FileId>,
    /// The number of finished collections.
    pub(super) epoch: u64,
    pub(super) claim: Option<Claim>,
    pub(super) marks_dropped: u64,
    pub(super) indexes: Vec<Listing>,
    pub(super) orphans: Vec<Orphans>,
    /// The table of names, the log up to it, and the moves since.
    pub(super) table: Option<FileId>,
    pub(super) logs: Vec<FileId>,
    pub(super) moves: Vec<Move>,
}
fields!(Head {
    hash,
    clock,
    commits,
    epoch,
    claim,
    marks_dropped,
    indexes,
    orphans,
    table,
    logs,
    moves
});

/// A running collection, which keeps writers out. Clocks decide only who waits: a writer that
/// finds the claim expired removes it, and the collection then cannot commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Claim {
    pub(super) id: FileId,
    /// In Unix seconds.
    pub(super) expires: u64,
}
fields!(Claim { id, expires });

/// The indexes of segments that wait for one of these names, or for any if there is none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Orphans {
    names: Vec<Name>,
    indexes: Vec<Listing>,
}
fields!(Orphans { names, indexes });

/// What a change assumes about collections.
#[derive(Clone, Copy, Debug)]
pub(super) struct Permit {
    /// None has finished since this epoch.
    pub(super) epoch: u64,
    /// None is running but this one.
    pub(super) claim: Option<FileId>,
}

/// The catalog at one commit.
#[derive(Clone, Debug, Default)]
pub(super) struct State {
    pub(super) head: Head,
    pub(super) table: Arc<Table>,
}

impl State {
    const MAX_ORPHAN_GROUPS: usize = 64;
    const MAX_ORPHAN_NAMES: usize = 16;

    pub(super) fn names(&self) -> Names<'_> {
        let Head { moves, marks_dropped, .. } = &self.head;
        Names { table: &self.table, moves, marks_dropped: *marks_dropped }
    }

    /// Makes the blocks of a sealed segment visible, as orphans that are meant for `names`.
    pub(super) fn publish(&mut self, id: FileId, entries: u64, names: &[Name]) {
        let Head { indexes, orphans, clock, .. } = &mut self.head;
        let listing = Listing { id, entries, stamp: *clock };
        indexes.push(listing);
        let names = &names[..names.len().min(Self::MAX_ORPHAN_NAMES)];
        match orphans.iter_mut().find(|group| group.names == names) {
            Some(group) => group.indexes.push(listing),
            None => orphans.push(Orphans { names: names.to_vec(), indexes: vec![listing] }),
        }
    }

    pub(super) fn swap(&mut self, swaps: &[Swap]) -> Vec<Swapped> {
        let (names, clock, time) = (self.names(), self.head.clock, unix_time());
        let (mut moves, mut targets, mut bound) = (Vec::new(), HashMap::new(), HashSet::new());
        let apply = |swap| {
            let &Swap { ref name, old, new } = swap;
            let target = targets.entry(name).or_insert_with(|| names.target(name));
            if *target != old {
                return Swapped::Lost(*target);
            }
            *target = new;
            bound.extend(new.map(|_| name));
            if old != new || new.is_some_and(|root| !names.is_marked(name, &root)) {
                moves.push(Move { clock, time, name: name.clone(), old, new });
            }
            Swapped::Done
        };
        let results = swaps.iter().map(apply).collect();
        self.head.moves.extend(moves);
        if !bound.is_empty() {
            let waits =
                |names: &[Name]| !names.is_empty() && !names.iter().any(|n| bound.contains(n));
            self.head.orphans.retain(|group| waits(&group.names));
        }
        results
    }

    /// Puts `merged` in the place of `inputs`, unless one of those has been replaced already.
    pub(super) fn replace_indexes(&mut self, inputs: &[Listing], merged: Listing) -> bool {
        let indexes = &mut self.head.indexes;
        let live = inputs.iter().all(|input| indexes.contains(input));
        if live {
            indexes.retain(|index| !inputs.contains(index));
            indexes.push(merged);
        }
        live
    }

    /// Keeps the orphans in the segments that `keep` accepts.
    pub(super) fn retain_orphans(&mut self, keep: impl Fn(FileId) -> bool) {
        self.head.orphans.retain_mut(|group| {
            group.indexes.retain(|index| keep(index.id));
            !group.indexes.is_empty()
        });
    }

    /// Takes the content of `collected`, and starts a new epoch.
    pub(super) fn finish_collection(&mut self, collected: &Self) {
        let Head { clock, commits, epoch, .. } = std::mem::take(&mut self.head);
        self.head =
            Head { clock, commits, epoch: epoch + 1, claim: None, ..collected.head.clone() };
        self.table = collected.table.clone();
    }

    /// Forgets the oldest orphans beyond the limit. They cost a resumed sync some bytes, no more.
    pub(super) fn trim(&mut self) {
        let orphans = &mut self.head.orphans;
        orphans.drain(..orphans.len().saturating_sub(Self::MAX_ORPHAN_GROUPS));
    }
}

impl Head {
    /// Fails unless a change under `permit` may be made now.
    pub(super) fn check(&self, permit: Permit) -> Result<()> {
        match (permit.claim, self.claim) {
            (Some(ours), claim) if claim.is_none_or(|claim| claim.id != ours) => {
                Err(S3Error::Superseded)
            }
            (None, Some(claim)) if unix_time() < claim.expires => Err(S3Error::Collecting),
            _ if permit.epoch != self.epoch => Err(S3Error::Collected),
            _ => Ok(()),
        }
    }

    /// Like [`check`](Self::check), and ends a collection whose claim has expired.
    pub(super) fn admit(&mut self, permit: Permit) -> Result<()> {
        self.check(permit)?;
        self.claim.take_if(|_| permit.claim.is_none());
        Ok(())
    }

    /// The indexes that list the orphans.
    pub(super) fn orphaned(&self) -> impl Iterator<Item = Listing> {
        self.orphans.iter().flat_map(|group| group.indexes.iter().copied())
    }

    /// The objects that it names. Segments are named only by the indexes.
    pub(super) fn objects(&self) -> HashSet<Object> {
        let indexes = self
            .indexes
            .iter()
            .copied()
            .chain(self.orphaned())
            .map(|index| Object::Index(index.id));
        let logs = self.logs.iter().copied().map(Object::Log);
        indexes.chain(logs).chain(self.table.map(Object::Names)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_writer_ends_an_expired_collection_which_then_cannot_commit() {
        let id = FileId(7);
        let (writer, collector) =
            (Permit { epoch: 0, claim: None }, Permit { epoch: 0, claim: Some(id) });
        let claimed = |expires| Head { claim: Some(Claim { id, expires }), ..Head::default() };
        assert!(matches!(claimed(u64::MAX).admit(writer), Err(S3Error::Collecting)));

        let mut head = claimed(unix_time() - 1);
        head.admit(collector).unwrap();
        head.admit(writer).unwrap();
        assert!(matches!(head.admit(collector), Err(S3Error::Superseded)));
    }
}
