//! The JSON of a session vector, and of a program's result.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::{fmt, fs};

use serde::{Deserialize, Serialize};

use super::VectorError;

/// One whole session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Vector {
    /// What it shows.
    pub about: String,
    /// Which implementation wrote the bytes: `dagsync` or `second`.
    pub origin: String,
    /// The numbers of the protocol's rules that it holds.
    pub rules: Vec<String>,
    /// The messages, for people to read.
    #[serde(default)]
    pub dialogue: Vec<String>,
    /// The side that opens the session.
    pub client: Side,
    /// The other side.
    pub server: Side,
}

impl Vector {
    /// Reads a file.
    pub fn open(path: &Path) -> Result<Self, VectorError> {
        let json = fs::read(path).map_err(|error| VectorError::Io(path.into(), error))?;
        let vector: Self =
            serde_json::from_slice(&json).map_err(|error| VectorError::Json(path.into(), error))?;
        // An ending that does not parse reads as none.
        let is_unfit = |&role: &Role| {
            let (side, _) = vector.sides(role);
            side.before.is_none() || side.ending.is_none()
        };
        let unfit = vector.roles().find(is_unfit);
        unfit.map_or(Ok(vector), |role| {
            let cause = serde::de::Error::custom(format_args!(
                "its {role} has no valid `before`, `outcome` or `after`"
            ));
            Err(VectorError::Json(path.into(), cause))
        })
    }

    /// The side that has `role`, and its peer.
    pub fn sides(&self, role: Role) -> (&Side, &Side) {
        match role {
            Role::Client => (&self.client, &self.server),
            Role::Server => (&self.server, &self.client),
        }
    }

    /// The roles that are not scripted, and so can be played.
    pub fn roles(&self) -> impl Iterator<Item = Role> {
        [Role::Client, Role::Server].into_iter().filter(|&role| !self.sides(role).0.scripted)
    }

    pub(super) fn is_sink(&self, role: Role) -> bool {
        (self.client.options.op.as_deref() == Some("push")) == (role == Role::Server)
    }
}

/// A side's name in a vector, and on the command line of the program under test.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// `client`.
    Client,
    /// `server`.
    Server,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::Client { "client" } else { "server" })
    }
}

/// One side of a [`Vector`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Side {
    /// Whether it is only bytes, which no sound implementation need be able to write.
    #[serde(skip_serializing_if = "is_default")]
    pub scripted: bool,
    /// What it asks for or allows.
    #[serde(skip_serializing_if = "is_default")]
    pub options: Options,
    /// Its store at the start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<State>,
    /// How it ends. A scripted side has none.
    #[serde(flatten)]
    pub ending: Option<Ending>,
    /// Every byte that it writes.
    #[serde(with = "hex")]
    pub sends: Vec<u8>,
}

/// How a side ends. It is also the whole of the file that a program under test writes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ending {
    /// `ok`, `cut`, `sent CODE` or `received CODE`. A program may also say `skipped`.
    pub outcome: String,
    /// `ok`, `conflict`, `denied` or `incomplete` for each name to be bound, if the side learns that.
    #[serde(default)]
    pub statuses: Option<BTreeMap<String, String>>,
    /// The store.
    #[serde(default)]
    pub after: State,
}

/// The content of a store.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    /// Each name, with its target.
    pub refs: BTreeMap<String, String>,
    /// Each block, in lower-case hex.
    pub blocks: BTreeSet<String>,
}

/// What a side asks for or allows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// A client's direction.
    #[serde(skip_serializing_if = "is_default")]
    pub op: Option<String>,
    /// The store's hash function, unless that is sha2-256.
    #[serde(skip_serializing_if = "is_default")]
    pub hash: Option<String>,
    /// The capabilities to list.
    pub caps: Vec<String>,
    /// The patterns that a client selects or a server exposes, unless that is all names.
    #[serde(skip_serializing_if = "is_default")]
    pub select: Option<Vec<String>>,
    /// The names that a client forces.
    #[serde(skip_serializing_if = "is_default")]
    pub force: Vec<String>,
    /// Whether a client mirrors.
    #[serde(skip_serializing_if = "is_default")]
    pub mirror: bool,
    /// Whether a client asks for a repair.
    #[serde(skip_serializing_if = "is_default")]
    pub repair: bool,
    /// How many trees each name keeps at the start, unless that is all.
    #[serde(skip_serializing_if = "is_default")]
    pub keep: Option<u64>,
    /// The names of a cut push that delivered a server's orphans. If empty, no push did.
    #[serde(skip_serializing_if = "is_default")]
    pub cut_push: Vec<String>,
    /// More for a pull to want: a local name, a root, and perhaps a path.
    #[serde(skip_serializing_if = "is_default")]
    pub extras: Vec<(String, String, Option<String>)>,
    /// A filter to send in place of the default one.
    #[serde(skip_serializing_if = "is_default")]
    pub sieve: Option<Sieve>,
    /// Whether a server refuses pushes.
    #[serde(skip_serializing_if = "is_default")]
    pub read_only: bool,
    /// What a server permits beyond fast-forwards: `force` and `delete`.
    #[serde(skip_serializing_if = "is_default")]
    pub allow: Vec<String>,
    /// Bindings that another writer makes just before the sink's first compare-and-swap.
    #[serde(skip_serializing_if = "is_default")]
    pub race: BTreeMap<String, String>,
    /// Whether a pull client watches.
    #[serde(skip_serializing_if = "is_default")]
    pub watch: bool,
    /// Bindings that another writer makes while a server waits. With none, it cannot wait.
    #[serde(skip_serializing_if = "is_default")]
    pub later: BTreeMap<String, String>,
    /// The names whose moves the sink's host refuses, each with its reason.
    #[serde(skip_serializing_if = "is_default")]
    pub refuse: BTreeMap<String, String>,
    /// Whether every read of a block's content fails.
    #[serde(skip_serializing_if = "is_default")]
    pub failing: bool,
}

/// The fields of a `filter` message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sieve {
    /// The number of bits.
    pub m: u64,
    /// The number of probes.
    pub k: u64,
    /// The bits.
    #[serde(with = "hex")]
    pub bits: Vec<u8>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
