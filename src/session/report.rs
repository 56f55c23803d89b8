//! What a finished session did.

use alloc::{collections::BTreeMap, vec::Vec};

use cid::Cid;

use crate::dag::{Change, Status};
use crate::format::{Holes, Name};
use crate::machine::Progress;
use crate::wire::{Capabilities, Op};

/// What a finished session did.
///
/// A name that could not move does not fail the session, so check [`is_ok`](Self::is_ok).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// The direction on the wire. A dry run is always a pull.
    pub op: Op,
    /// The capabilities that both sides listed.
    pub capabilities: Capabilities,
    /// Blocks and bytes moved, and rounds taken.
    pub progress: Progress,
    /// What happened to each name, in the order of names. A pull server never learns it.
    pub changes: Vec<Change>,
    /// The names that the source advertised. In a pull, it may leave out those that were not asked for.
    pub advertised: BTreeMap<Name, Cid>,
    /// The holes that it declared for them.
    pub holes: BTreeMap<Name, Holes>,
    /// At a sink, the refs that it needed and did not get. At a source, those that it could not read.
    pub missing: Vec<Cid>,
}

impl Report {
    pub(super) fn new(op: Op, advertised: BTreeMap<Name, Cid>, mut changes: Vec<Change>) -> Self {
        changes.sort_by(|a, b| a.name.cmp(&b.name));
        let (capabilities, progress) = (Capabilities::NONE, Progress::default());
        Self {
            op,
            capabilities,
            progress,
            changes,
            advertised,
            holes: BTreeMap::new(),
            missing: Vec::new(),
        }
    }

    /// Whether every name is as it was asked to be.
    pub fn is_ok(&self) -> bool {
        self.changes.iter().all(|change| change.status.is_ok())
    }

    /// What happened to `name`.
    pub fn status(&self, name: &str) -> Option<Status> {
        self.changes.iter().find(|change| change.name.as_str() == name).map(|change| change.status)
    }
}
