//! What a user points at: a name or a CID.

use alloc::collections::BTreeMap;
use core::{fmt, str::FromStr};

use cid::Cid;

use super::{InvalidName, Link, Name};
use crate::error::{Error, NotFound};

/// A name or a CID.
///
/// Where no name is spelled so, a name that ends in `~N` stands for the revision that lies N steps
/// along the `prev` chain of the name or CID before the `~`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// Wherever the name points.
    Name(Name),
    /// The CID itself.
    Cid(Cid),
}

impl Target {
    /// The CID from which the target counts back, and by how many revisions.
    pub(crate) fn start(&self, names: &BTreeMap<Name, Cid>) -> Result<(Cid, u64), Error> {
        let name = match self {
            Self::Cid(cid) => return Ok((*cid, 0)),
            Self::Name(name) if names.contains_key(name) => return Ok((names[name], 0)),
            Self::Name(name) => name,
        };
        let (start, steps) = Self::counted(name).ok_or_else(|| NotFound::Name(name.clone()))?;
        start.start(names).map(|(cid, more)| (cid, steps.saturating_add(more)))
    }

    /// The target, and each one that it may count back from.
    pub(crate) fn starts(&self) -> impl Iterator<Item = Self> + use<> {
        core::iter::successors(Some(self.clone()), |target| Some(Self::counted(target.name()?)?.0))
    }

    pub(crate) fn name(&self) -> Option<&Name> {
        if let Self::Name(name) = self { Some(name) } else { None }
    }

    /// The two parts of a name that ends in `~N`.
    fn counted(name: &Name) -> Option<(Self, u64)> {
        let (start, steps) = name.as_str().rsplit_once('~')?;
        let steps = steps.parse().ok().filter(|_| !steps.starts_with('+'))?;
        Some((start.parse().ok()?, steps))
    }
}

impl From<Name> for Target {
    fn from(name: Name) -> Self {
        Self::Name(name)
    }
}

impl From<Cid> for Target {
    fn from(cid: Cid) -> Self {
        Self::Cid(cid)
    }
}

/// Text that is exactly a CID with a real digest is that CID. All else is a name.
impl FromStr for Target {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        let bytes = match text.starts_with("Qm") {
            _ if text.len() > 255 => None,
            true => cid::multibase::Base::Base58Btc.decode(text).ok(),
            false => cid::multibase::decode(text).ok().map(|(_, bytes)| bytes),
        };
        match bytes.and_then(|bytes| Link::parse(&bytes).ok()?.to_cid()) {
            Some(cid) if cid.hash().size() >= 20 => Ok(Self::Cid(cid)),
            _ => text.parse().map(Self::Name),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Cid(cid) => cid.fmt(f),
        }
    }
}
