//! The messages of the protocol.

use alloc::{collections::BTreeMap, string::String, vec::Vec};

use bytes::Bytes;
use cid::Cid;

use super::{Bloom, Capability};
use crate::format::{Holes, Name, Path, Pattern};
use crate::terms::words;

/// The version that `hello` carries.
pub(super) const VERSION: u64 = 1;

/// One message. Each has exactly one encoding.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    /// Each side's first message.
    Hello(Hello),
    /// The source's advertisement.
    Refs(Refs),
    /// What the sink asks for.
    Want(Want),
    /// Blocks that the sink probably holds.
    Filter(Bloom),
    /// Roots whose whole closure the sink holds.
    Have {
        /// The roots.
        roots: Vec<Cid>,
        /// Whether negotiation ends with this round.
        last: bool,
    },
    /// The source's answer to a `have`.
    Ack {
        /// The offered roots whose whole closure the source holds too.
        roots: Vec<Cid>,
        /// In the first `ack`, where each wanted path leads.
        resolved: Vec<Resolved>,
    },
    /// Chunks follow.
    Pack,
    /// Chunks follow, each of which is plain or a [`Batch`](super::Batch).
    Batches,
    /// The sink could not use the bases of a batch, and kept only the sections before it.
    Again {
        /// How many those are.
        sections: u64,
    },
    /// Refs that the sink still lacks.
    Missing(Vec<Cid>),
    /// For each partial name, those of the refs in `missing` that are its holes.
    Holes(BTreeMap<Name, Vec<Cid>>),
    /// The sink needs nothing more.
    Done,
    /// A watcher is ready for the next `refs`.
    Wait,
    /// What a push server did with one advertised name.
    RefStatus {
        /// The name.
        name: Name,
        /// The result.
        status: Verdict,
        /// The name's target before, if the server wanted the name and it had one.
        old: Option<Cid>,
        /// Why the name stayed. For a conflict it is `ahead`, `diverged` or `unordered`.
        reason: Option<String>,
    },
    /// What a push server did with a request to mirror.
    Mirrored {
        /// Names that it deleted.
        deleted: Vec<Name>,
        /// Names that should have gone, but stayed.
        kept: Vec<Name>,
        /// Those of them whose deletion its host refused, each with the reason.
        refused: BTreeMap<Name, String>,
    },
    /// The sender ends the session.
    Error {
        /// A [`Code`](super::Code), or one from a later version.
        code: String,
        /// Text for people.
        message: String,
    },
}

impl Message {
    /// The value of the field `t`.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Hello(_) => "hello",
            Self::Refs(_) => "refs",
            Self::Want(_) => "want",
            Self::Filter(_) => "filter",
            Self::Have { .. } => "have",
            Self::Ack { .. } => "ack",
            Self::Pack => "pack",
            Self::Batches => "batches",
            Self::Again { .. } => "again",
            Self::Missing(_) => "missing",
            Self::Holes(_) => "holes",
            Self::Done => "done",
            Self::Wait => "wait",
            Self::RefStatus { .. } => "ref-status",
            Self::Mirrored { .. } => "mirrored",
            Self::Error { .. } => "error",
        }
    }

    /// The capabilities that must be in effect for this message to be sent.
    pub(crate) fn needs(&self) -> impl Iterator<Item = Capability> + use<> {
        use Capability::*;
        let needs = match self {
            Self::Refs(Refs { force, mirror, repair, .. }) => [
                (!force.is_empty() || !mirror.is_empty()).then_some(PushIntent),
                (!mirror.is_empty()).then_some(Mirror),
                repair.then_some(Repair),
            ],
            Self::Want(Want { roots, mirror, .. }) => [
                roots.iter().any(|root| root.path.is_some()).then_some(PathWant),
                mirror.then_some(Mirror),
                None,
            ],
            Self::Batches => [Some(Zstd), None, None],
            Self::Again { .. } => [Some(Delta), None, None],
            Self::Filter(_) => [Some(Filter), None, None],
            Self::Have { last, .. } => [last.then_some(Ancestry), None, None],
            Self::Ack { resolved, .. } => [(!resolved.is_empty()).then_some(PathWant), None, None],
            Self::RefStatus { status, old, reason, .. } => [
                (*status == Verdict::Incomplete).then_some(Repair),
                (old.is_some() || reason.is_some()).then_some(StatusDetail),
                None,
            ],
            Self::Mirrored { refused, .. } => {
                [Some(PushIntent), (!refused.is_empty()).then_some(StatusDetail), None]
            }
            Self::Wait => [Some(Watch), None, None],
            _ => [None; 3],
        };
        let holes = match self {
            Self::Refs(refs) => !refs.holes.is_empty() || refs.partial,
            Self::Want(want) => want.holes || want.depth.is_some(),
            other => matches!(other, Self::Holes(_)),
        };
        needs.into_iter().flatten().chain(holes.then_some(Holes))
    }
}

/// The fields of `hello`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hello {
    /// The name of the store's hash function.
    pub hash: String,
    /// Capabilities, known or not.
    pub caps: Vec<String>,
    /// The direction, which only the client gives.
    pub op: Option<Op>,
}

/// The fields of `refs`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Refs {
    /// The names on offer.
    pub refs: BTreeMap<Name, Cid>,
    /// Names that a push client asks to have forced.
    pub force: Vec<Name>,
    /// The selection that a push client asks to have mirrored.
    pub mirror: Vec<Pattern>,
    /// Whether a push client asks the server to hash all that these targets reach there.
    pub repair: bool,
    /// What the closures of some of the names lack. Their `ends` are not sent.
    pub holes: BTreeMap<Name, Holes>,
    /// Whether a push client asks the server to take partial names.
    pub partial: bool,
}

/// The fields of `want`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Want {
    /// The closures to send.
    pub roots: Vec<Wanted>,
    /// The advertised bindings that the sink means to adopt.
    pub names: BTreeMap<Name, Cid>,
    /// Whether `mode` is `"mirror"` rather than `"add"`.
    pub mirror: bool,
    /// Those of `names` that it will force.
    pub force: Vec<Name>,
    /// Whether the closures, and those of the haves, may have holes.
    pub holes: bool,
    /// How many levels of each history are to have their trees.
    pub depth: Option<u64>,
}

/// One of `want.roots`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Wanted {
    /// The ref, or where the path starts.
    pub root: Cid,
    /// A path under it.
    pub path: Option<Path>,
}

/// Where a wanted path leads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resolved {
    /// The field `ref`.
    pub target: Cid,
    /// Each stored block read on the way, once, in order.
    pub proof: Vec<Bytes>,
}

words! {
    /// The direction of a session.
    Op {
        /// The client is the sink.
        Pull = "pull",
        /// The client is the source.
        Push = "push",
    }
}

words! {
    /// The `status` in `ref-status`.
    Verdict {
        /// The name is at the advertised target.
        Ok = "ok",
        /// The move is not a fast-forward.
        Conflict = "conflict",
        /// The server's policy refuses it.
        Denied = "denied",
        /// The target reaches a block that neither side could supply.
        Incomplete = "incomplete",
    }
}
