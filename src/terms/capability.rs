//! The optional parts of the protocol.

use core::fmt;

super::words! {
    /// An optional part of the protocol. It is in effect when both sides list it.
    #[non_exhaustive]
    Capability {
        /// Further `have` rounds find shared history after a divergence.
        Ancestry = "ancestry",
        /// A batch may be compressed against blocks that the sink holds. It needs `zstd`.
        Delta = "delta",
        /// A Bloom filter keeps blocks that the sink already holds out of the pack.
        Filter = "filter",
        /// A name may be thin or partial. It needs `repair`.
        Holes = "holes",
        /// A side that is busy says so. It is listed only for a host that takes a
        /// [`Keepalive`](crate::Keepalive).
        Keepalive = "keepalive",
        /// The sink deletes selected names that the source lacks.
        Mirror = "mirror",
        /// The sink may want a path under a root.
        PathWant = "path-want",
        /// A push client may ask for force and mirror.
        PushIntent = "push-intent",
        /// A lost block stops only the names above it, and a push client may ask for a repair.
        Repair = "repair",
        /// A pull client says which names it wants advertised.
        Select = "select",
        /// A push server says what each name pointed at, and why it stayed.
        StatusDetail = "status-detail",
        /// A pull is followed by another whenever a name moves. A client lists it only to watch.
        Watch = "watch",
        /// A pack may come as batches, plain or compressed. It needs the feature `zstd`.
        Zstd = "zstd",
    }
}

/// A set of capabilities. The default is all of them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Capabilities(u32);

impl Capabilities {
    /// The core protocol alone.
    pub const NONE: Self = Self(0);

    /// Whether the set holds `capability`.
    pub fn contains(self, capability: Capability) -> bool {
        self.0 & 1 << capability as u8 != 0
    }

    /// The set without `capability`.
    #[must_use]
    pub fn without(self, capability: Capability) -> Self {
        Self(self.0 & !(1 << capability as u8))
    }

    /// The members, sorted by name.
    pub fn iter(self) -> impl Iterator<Item = Capability> {
        Capability::ALL.iter().copied().filter(move |&capability| self.contains(capability))
    }
}

impl Default for Capabilities {
    fn default() -> Self {
        Capability::ALL.iter().copied().collect()
    }
}

impl FromIterator<Capability> for Capabilities {
    fn from_iter<I: IntoIterator<Item = Capability>>(members: I) -> Self {
        Self(members.into_iter().fold(0, |set, capability| set | 1 << capability as u8))
    }
}

impl fmt::Debug for Capabilities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter()).finish()
    }
}
