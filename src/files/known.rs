//! The nodes of a directory's files, remembered by their metadata so that they need not be read.

use std::path::Path;

use cid::Cid;
use hashbrown::HashMap;
use rayon::prelude::*;
use rustix::fs::Stat;
use sha2::{Digest, Sha256};

use super::scan::{Located, Scan};
use crate::format::{Link, varint};
use crate::tree::Child;

/// A hash of a file's path and metadata. Any write changes it, through the inode's change time.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Fingerprint([u8; 16]);

impl Fingerprint {
    /// `times` says whether the node holds the mtime.
    #[allow(clippy::unnecessary_cast, reason = "the types differ between systems")]
    pub(super) fn new(parent: &Path, name: &[u8], stat: &Stat, times: bool) -> Self {
        // The device is left out, since its number may change with each mount.
        let numbers = [
            stat.st_mtime as u64,
            stat.st_ctime as u64,
            (stat.st_mtime_nsec as u64) << 32 | stat.st_ctime_nsec as u64,
            stat.st_ino as u64,
            stat.st_size as u64,
            (stat.st_mode as u64) << 1 | u64::from(times),
        ];
        let digest = Sha256::new()
            .chain_update(numbers.map(u64::to_le_bytes).as_flattened())
            .chain_update(parent.as_os_str().as_encoded_bytes())
            .chain_update("/")
            .chain_update(name)
            .finalize();
        Self(std::array::from_fn(|i| digest[i]))
    }
}

/// The nodes of the files whose metadata could vouch for them when they were read.
#[derive(Default)]
pub(super) struct Known {
    /// A revision that reaches those that count as stored.
    pub(super) revision: Option<Cid>,
    encoded: Vec<u8>,
    offsets: HashMap<Fingerprint, usize>,
}

impl Known {
    pub(super) fn len(&self) -> usize {
        self.offsets.len()
    }

    /// Gives its node to each file that has not changed.
    pub(super) fn recall(&self, files: &mut [Located<'_>]) {
        files.par_iter_mut().with_min_len(1024).for_each(|Located { file, .. }| {
            let offset = file.fingerprint.and_then(|fingerprint| self.offsets.get(&fingerprint));
            let found = offset.and_then(|&offset| take_entry(&mut &self.encoded[offset..]));
            if let Some((stored, weight, link)) = found {
                (file.stored, file.node) = (stored, Some(Child { node: link.into(), weight }));
            }
        });
    }

    pub(super) fn decode(encoded: Vec<u8>) -> Option<Self> {
        let (mut rest, mut offsets) = (&encoded[..], HashMap::with_capacity(encoded.len() / 55));
        let revision = match rest.split_off_first()? {
            0 => None,
            _ => Link::take(&mut rest).ok()?.to_cid(),
        };
        while let Some((fingerprint, after)) = rest.split_first_chunk() {
            offsets.insert(Fingerprint(*fingerprint), encoded.len() - after.len());
            rest = after;
            take_entry(&mut rest)?;
        }
        Some(Self { revision, encoded, offsets })
    }

    /// What there is to remember of `scan`. With `all_stored`, `revision` reaches every file.
    pub(super) fn encode(scan: &Scan, revision: Option<Cid>, all_stored: bool) -> Vec<u8> {
        let mut out = vec![revision.is_some().into()];
        revision.inspect(|revision| Link::from(revision).put(&mut out));
        for (file, child) in scan.hashed() {
            if let Some(fingerprint) = file.fingerprint {
                out.extend(fingerprint.0);
                out.push((all_stored || file.stored).into());
                varint::put(&mut out, child.weight.min(i64::MAX as u64));
                child.node.link().put(&mut out);
            }
        }
        out
    }
}

fn take_entry<'a>(input: &mut &'a [u8]) -> Option<(bool, u64, Link<'a>)> {
    Some((*input.split_off_first()? == 1, varint::take(input).ok()?, Link::take(input).ok()?))
}
