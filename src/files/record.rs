//! What is remembered of a directory, and of a path: the trees that they held.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use minicbor::encode::{self, Encoder, Write};
use minicbor::{Decode, Decoder, Encode, decode};

use super::guard::Watched;
use super::root::as_path;
use crate::format::{Link, Target};
use crate::tree::Ref;

/// What follows one directory wherever it is moved.
#[derive(Clone, Default, PartialEq, Encode, Decode)]
pub(super) struct Record {
    #[n(0)]
    pub(super) bases: SeenTrees,
    /// Where it last lay.
    #[n(1)]
    pub(super) path: RawPath,
    #[n(2)]
    pub(super) device: u64,
    /// The revision whose tree is the last base, if it has one.
    #[n(3)]
    pub(super) revision: Option<Ref>,
    /// What part of a tree was restored into it, unless that was the whole.
    #[n(4)]
    pub(super) part: Option<String>,
    /// Whether a restore has ever written to it, and so it may hold the work of others.
    #[n(5)]
    pub(super) restored: bool,
    /// Whether the last base has mtimes.
    #[n(6)]
    pub(super) times: bool,
    /// What its last snapshot was told to leave out.
    #[n(7)]
    pub(super) exclude: [Vec<String>; 2],
    #[n(8)]
    pub(super) update: Option<UnfinishedRestores>,
    #[n(9)]
    pub(super) unflushed: Option<Unflushed>,
    /// Whether it has proved too large for a restore to list its local changes.
    #[n(10)]
    pub(super) is_large: bool,
    /// The name that it was snapshotted to, unless it has been restored into since.
    #[n(11)]
    pub(super) saved_as: Option<String>,
}

/// The trees whose every change a directory has seen.
#[derive(Clone, Default, PartialEq, Encode, Decode)]
pub(super) struct SeenTrees {
    /// What it held when it was last snapshotted or restored.
    #[n(0)]
    pub(super) last: Option<Ref>,
    /// For each name, what it held when it was last snapshotted to that name or restored from it.
    #[n(1)]
    pub(super) names: BTreeMap<String, Ref>,
    /// What a snapshot was about to bind. It may have died just before, or just after.
    #[n(2)]
    pub(super) offered: Option<Ref>,
}

impl SeenTrees {
    pub(super) fn of(&self, target: &Target) -> Option<&Ref> {
        match target {
            Target::Name(name) => self.names.get(name.as_str()),
            Target::Cid(_) => None,
        }
    }
}

/// Restores that began and did not finish.
#[derive(Clone, Default, PartialEq, Encode, Decode)]
pub(super) struct UnfinishedRestores {
    /// Any entry may be as one of these has it, or as the last base does.
    #[n(0)]
    pub(super) trees: Vec<Ref>,
    /// The directories that were to be written to, and the bits of their modes that were added.
    #[n(1)]
    pub(super) touched: Vec<(RawPath, u32)>,
    /// Whether a restore made the top, and so may give it any mode.
    #[n(2)]
    pub(super) created: bool,
    /// Whether the last one wrote all that it could.
    #[n(3)]
    pub(super) ended: bool,
}

/// A restore into an empty directory, which did not wait for the disk.
#[derive(Clone, PartialEq, Encode, Decode)]
pub(super) struct Unflushed {
    #[n(0)]
    pub(super) ended: Duration,
    #[n(1)]
    boot: Option<String>,
}

impl Unflushed {
    pub(super) fn now() -> Self {
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok();
        Self { ended: now(), boot }
    }

    /// Whether the machine may have stopped since.
    pub(super) fn is_in_doubt(&self) -> bool {
        self.boot.is_none() || self.boot != Self::now().boot
    }
}

/// What stays with one path, whatever directory lies there.
#[derive(Clone, Default, PartialEq, Encode, Decode)]
pub(super) struct PathRecord {
    /// The folder of the directory that was last seen there.
    #[n(0)]
    pub(super) holder: String,
    /// The directories there that had content.
    #[n(1)]
    pub(super) watched: Vec<Watched>,
    /// The bases of a directory that is made there later, as a build makes its output afresh.
    #[n(2)]
    pub(super) bequest: SeenTrees,
    /// When they were left. An older directory lay elsewhere then, and may have missed changes.
    #[n(3)]
    pub(super) since: Duration,
}

impl PathRecord {
    /// Reads version 1 of the cache, which knew a directory only by its path.
    pub(super) fn from_version_1(mut rest: &[u8]) -> Option<Self> {
        let take = |rest: &mut &[u8]| Link::take(rest).ok().map(Ref::from);
        let mut bequest = SeenTrees { last: Some(take(&mut rest)?), ..SeenTrees::default() };
        while let Some(&len) = rest.split_off_first() {
            let name = str::from_utf8(rest.split_off(..usize::from(len))?).ok()?;
            bequest.names.insert(name.into(), take(&mut rest)?);
        }
        Some(Self { bequest, watched: vec![Watched::default()], ..Self::default() })
    }
}

/// The time since 1970.
pub(super) fn now() -> Duration {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// A path that need not be text.
#[derive(Clone, Default, PartialEq, Encode, Decode)]
#[cbor(transparent)]
pub(super) struct RawPath(#[cbor(n(0), with = "minicbor::bytes")] Vec<u8>);

impl RawPath {
    pub(super) fn get(&self) -> &Path {
        as_path(&self.0)
    }
}

impl From<&PathBuf> for RawPath {
    fn from(path: &PathBuf) -> Self {
        Self(path.as_os_str().as_encoded_bytes().into())
    }
}

impl<C> Encode<C> for Ref {
    fn encode<W: Write>(
        &self,
        to: &mut Encoder<W>,
        _: &mut C,
    ) -> Result<(), encode::Error<W::Error>> {
        to.bytes(&self.link().to_bytes())?.ok()
    }
}

impl<C> Decode<'_, C> for Ref {
    fn decode(from: &mut Decoder<'_>, _: &mut C) -> Result<Self, decode::Error> {
        Link::parse(from.bytes()?).map(Self::from).map_err(decode::Error::message)
    }
}
