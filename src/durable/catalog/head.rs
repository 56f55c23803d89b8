//! The head: the one file of a store that changes. It stays small, since every commit rewrites it.

use std::collections::BTreeMap;

use hashbrown::HashSet;

use super::table::TableListing;
use crate::durable::backend::{File, FileId, Kind};
use crate::durable::encoding::fields;
use crate::durable::index::IndexRecord;
use crate::format::{HashFn, Name, Selection};
use crate::host::unix_time;

/// Records by key. `None` deletes one that a table holds.
pub(crate) type Changes = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Head {
    /// It rises with each commit. Stamps and marks are readings of it.
    pub(crate) clock: u64,
    /// A random id for each of the latest commits, by which a writer knows its own.
    pub(crate) commits: Vec<FileId>,
    /// The name of the hash function.
    pub(crate) hash: String,
    /// The zstd level for new segments, or 0 for none.
    pub(crate) level: u64,
    /// The number of collections.
    pub(crate) epoch: u64,
    /// It rises whenever damage is found.
    pub(crate) findings: u64,
    /// An earlier mark is void.
    pub(crate) marks_from: u64,
    /// Whether some name may have no mark.
    pub(crate) unmarked: bool,
    /// Whether there are records of discarded blocks.
    pub(crate) discards: bool,
    /// The number of the next entry in the log of names.
    pub(crate) log_len: u64,
    pub(crate) indexes: Vec<IndexRecord>,
    pub(crate) cuts: BTreeMap<File, Cut>,
    pub(crate) unbound: Vec<Unbound>,
    /// Oldest first.
    pub(crate) tables: Vec<TableListing>,
    /// What has changed since the last table was written.
    pub(crate) recent: Changes,
}
fields!(Head {
    clock,
    commits,
    hash,
    level,
    epoch,
    findings,
    marks_from,
    unmarked,
    discards,
    log_len,
    indexes,
    cuts,
    unbound,
    tables,
    recent
});

/// Hides the entries that lie past `len` in a segment, until no index has them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cut {
    pub(crate) len: u64,
    pub(crate) clock: u64,
}
fields!(Cut { len, clock });

/// What unfinished transfers have left, until one of the names that they were meant for moves.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Unbound {
    /// If there are none, any name will do.
    names: Vec<Name>,
    /// So will a name that starts with this.
    prefix: Option<String>,
    /// When it last grew, in Unix seconds.
    pub(crate) time: u64,
    /// The indexes of the orphans. Each stays, even once it is merged.
    pub(crate) orphans: Vec<IndexRecord>,
    pub(crate) receipts: Vec<FileId>,
}
fields!(Unbound { names, prefix, time, orphans, receipts });

impl Unbound {
    /// Whether `scope` has all the names that it lists.
    pub(crate) fn may_lie_in(&self, scope: &Selection) -> bool {
        self.names.iter().all(|name| scope.matches(name))
    }
}

impl Head {
    pub(crate) const LEVEL: u64 = 2;
    pub(crate) const UNBOUND_NAMES: usize = 16;
    const MAX_UNBOUND: usize = 64;
    /// How many later commits a writer can look past to find its own.
    const REMEMBERED: usize = 512;

    pub(crate) fn new(hash: HashFn) -> Self {
        Self { hash: hash.name().into(), level: Self::LEVEL, ..Self::default() }
    }

    pub(crate) fn level(&self) -> Option<i32> {
        (self.level > 0).then_some(self.level as i32)
    }

    /// Whether a reader may keep all its indexes and tables in memory, whoever wrote it.
    pub(super) fn is_modest(&self) -> bool {
        let entries = self.indexes.iter().fold(0, |sum, it| it.entries.saturating_add(sum));
        let records = self.tables.iter().fold(0, |sum, it| it.len.saturating_add(sum));
        self.indexes.len() + self.tables.len() <= 256 && entries <= 1 << 24 && records <= 1 << 29
    }

    /// The files that it names. Segments are named by records.
    pub(crate) fn files(&self) -> HashSet<File> {
        let orphans = self.unbound.iter().flat_map(|unbound| &unbound.orphans);
        let receipts = self.unbound.iter().flat_map(|unbound| &unbound.receipts);
        let tables = self.tables.iter().flat_map(|table| table.files());
        let indexes = self.indexes.iter().chain(orphans).map(IndexRecord::file);
        indexes.chain(tables).chain(receipts.map(|id| id.file(Kind::Receipt))).collect()
    }

    pub(crate) fn void_marks(&mut self) {
        (self.marks_from, self.unmarked) = (self.clock, true);
    }

    /// Records that blocks were found damaged or lost, so that nothing known before is trusted.
    pub(crate) fn add_finding(&mut self) {
        self.findings += 1;
        self.void_marks();
    }

    pub(crate) fn cut(&mut self, segment: File, len: u64) {
        self.cuts.insert(segment, Cut { len, clock: self.clock });
    }

    /// Puts `merged` in the place of `inputs`. Returns whether all those were still there.
    pub(crate) fn replace_indexes(&mut self, inputs: &[IndexRecord], merged: IndexRecord) -> bool {
        let before = self.indexes.len();
        self.indexes.retain(|index| !inputs.contains(index));
        self.indexes.push(merged);
        self.indexes.len() + inputs.len() == before + 1
    }

    /// The record of what waits for `names`. It lists only a few of them, which does for orphans.
    /// A receipt must not outlast `any` of them, and so it waits for all that start as they do.
    pub(crate) fn unbound_for(&mut self, names: &[Name], any: bool) -> &mut Unbound {
        let few = &names[..names.len().min(Self::UNBOUND_NAMES)];
        let prefix = (any && few.len() < names.len()).then(|| {
            let mut prefix = String::from(names[0].as_str());
            for name in names {
                while !name.as_str().starts_with(&prefix) {
                    prefix.pop();
                }
            }
            prefix
        });
        let known = self.unbound.extract_if(.., |it| it.names == few && it.prefix == prefix).next();
        let unbound =
            known.unwrap_or_else(|| Unbound { names: few.into(), prefix, ..Unbound::default() });
        self.unbound.push(Unbound { time: unix_time(), ..unbound });
        self.unbound.last_mut().expect("it was just pushed")
    }

    /// Forgets what waited for one of the names that have `moved`.
    pub(crate) fn claim_unbound(&mut self, moved: &HashSet<&Name>) {
        self.unbound.retain(|Unbound { names, prefix, .. }| match prefix {
            Some(prefix) => !moved.iter().any(|name| name.as_str().starts_with(prefix)),
            None if names.is_empty() => moved.is_empty(),
            None => !names.iter().any(|name| moved.contains(name)),
        });
    }

    /// Signs a commit, and drops what the head need not or cannot afford to remember.
    pub(super) fn sign(&mut self) {
        self.commits.push(FileId::random());
        self.commits.drain(..self.commits.len().saturating_sub(Self::REMEMBERED));
        self.unbound.drain(..self.unbound.len().saturating_sub(Self::MAX_UNBOUND));
        self.cuts.retain(|_, cut| self.indexes.iter().any(|index| index.seen < cut.clock));
    }
}
