//! The nodes of a directory's files, remembered by their metadata so that they need not be read.

use std::ops::Range;

use cid::Cid;
use hashbrown::HashMap;
use rayon::prelude::*;
use rustix::fs::Stat;
use sha2::{Digest, Sha256};

use super::scan::{Directory, Item, Scan};
use crate::format::{Link, varint};
use crate::tree::Child;

/// A hash of a file's metadata. Any write changes it, through the inode's change time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Fingerprint([u8; 16]);

impl Fingerprint {
    /// `times` says whether the node holds the mtime.
    #[allow(clippy::unnecessary_cast, reason = "the types differ between systems")]
    pub(super) fn new(stat: &Stat, times: bool) -> Self {
        // The device is left out, since its number may change with each mount.
        let numbers = [
            stat.st_mtime as u64,
            stat.st_ctime as u64,
            (stat.st_mtime_nsec as u64) << 32 | stat.st_ctime_nsec as u64,
            stat.st_ino as u64,
            stat.st_size as u64,
            (stat.st_mode as u64) << 1 | u64::from(times),
        ];
        let digest = Sha256::digest(numbers.map(u64::to_le_bytes).as_flattened());
        Self(std::array::from_fn(|i| digest[i]))
    }
}

/// The nodes of the files whose metadata could vouch for them when they were read.
///
/// They are grouped by directory and sorted by name, as a scan is, so recalling them is one pass.
#[derive(Default)]
pub(super) struct Known {
    /// A revision that reaches those that count as stored.
    pub(super) revision: Option<Cid>,
    encoded: Vec<u8>,
    /// For the path of each directory, where its entries lie.
    directories: HashMap<Box<[u8]>, Range<usize>>,
}

struct Entry<'a> {
    name: &'a [u8],
    fingerprint: Fingerprint,
    stored: bool,
    weight: u64,
    link: Link<'a>,
}

impl Known {
    /// Gives its node to each file that has not changed, and counts those.
    pub(super) fn recall(&self, scan: &mut Scan) -> usize {
        let recall = |Directory { path, entries, .. }: &mut Directory| {
            let range = self.directories.get(path.as_os_str().as_encoded_bytes());
            let mut rest = range.map_or(&[][..], |range| &self.encoded[range.clone()]);
            let (mut known, mut count) =
                (std::iter::from_fn(|| Entry::take(&mut rest)).peekable(), 0);
            for (name, item) in entries {
                while known.next_if(|entry| entry.name < &name[..]).is_some() {}
                if let Item::File(file) = item
                    && let Some(entry) = known.next_if(|entry| entry.name == &name[..])
                    && file.fingerprint == Some(entry.fingerprint)
                {
                    file.node = Some(Child { node: entry.link.into(), weight: entry.weight });
                    (file.stored, count) = (entry.stored, count + 1);
                }
            }
            count
        };
        scan.0.par_iter_mut().map(|directory| directory.as_mut().map_or(0, recall)).sum()
    }

    pub(super) fn decode(encoded: Vec<u8>) -> Option<Self> {
        let (mut rest, mut directories) = (&encoded[..], HashMap::new());
        let revision = Link::parse(take_bytes(&mut rest)?).ok().and_then(|link| link.to_cid());
        while !rest.is_empty() {
            let (path, entries) = (take_bytes(&mut rest)?, take_bytes(&mut rest)?);
            let end = encoded.len() - rest.len();
            directories.insert(path.into(), end - entries.len()..end);
        }
        Some(Self { revision, encoded, directories })
    }

    /// What there is to remember of `scan`. With `all_stored`, `revision` reaches every file.
    pub(super) fn encode(scan: &Scan, revision: Option<Cid>, all_stored: bool) -> Vec<u8> {
        let (mut out, mut entries) = (Vec::new(), Vec::new());
        put_bytes(&mut out, &revision.map(|revision| revision.to_bytes()).unwrap_or_default());
        for directory in scan.directories() {
            entries.clear();
            for (name, item) in &directory.entries {
                if let Item::File(file) = item
                    && let (Some(fingerprint), Some(child)) = (file.fingerprint, &file.node)
                {
                    put_bytes(&mut entries, name);
                    entries.extend_from_slice(&fingerprint.0);
                    entries.push((all_stored || file.stored).into());
                    varint::put(&mut entries, child.weight.min(i64::MAX as u64));
                    child.node.link().put(&mut entries);
                }
            }
            put_bytes(&mut out, directory.path.as_os_str().as_encoded_bytes());
            put_bytes(&mut out, &entries);
        }
        out
    }
}

impl<'a> Entry<'a> {
    fn take(input: &mut &'a [u8]) -> Option<Self> {
        Some(Self {
            name: take_bytes(input)?,
            fingerprint: Fingerprint(input.split_off(..16)?.try_into().ok()?),
            stored: *input.split_off_first()? == 1,
            weight: varint::take(input).ok()?,
            link: Link::take(input).ok()?,
        })
    }
}

fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    varint::put(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

fn take_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = varint::take(input).ok()?.try_into().ok()?;
    input.split_off(..len)
}
