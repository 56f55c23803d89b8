//! What is remembered about a directory between runs: its files' nodes, and the trees it came from.
//!
//! Each directory has a folder, named by the hash of its real path, with a file for each of the
//! two. A file ends in its checksum, and one that is absent or damaged reads as empty.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use cid::{Cid, multibase::Base};
use hashbrown::HashMap;
use rustix::fs::Stat;
use sha2::{Digest, Sha256};

use super::Notice;
use crate::format::{HashFn, Link, Name, varint};
use crate::tree::Child;

/// A hash of a file's path and metadata. Any write changes it, through the inode's change time.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Fingerprint([u8; 16]);

impl Fingerprint {
    #[allow(clippy::unnecessary_cast, reason = "the types differ between systems")]
    pub(super) fn new(parent: &Path, name: &[u8], stat: &Stat) -> Self {
        // The device is left out, since its number may change with each mount.
        let times = [
            stat.st_mtime as i64,
            stat.st_mtime_nsec as i64,
            stat.st_ctime as i64,
            stat.st_ctime_nsec as i64,
        ];
        let numbers = [stat.st_ino as u64, stat.st_size as u64, stat.st_mode as u64];
        let digest = Sha256::new()
            .chain_update(times.map(i64::to_le_bytes).as_flattened())
            .chain_update(numbers.map(u64::to_le_bytes).as_flattened())
            .chain_update(parent.as_os_str().as_encoded_bytes())
            .chain_update("/")
            .chain_update(name)
            .finalize();
        Self(std::array::from_fn(|i| digest[i]))
    }

    /// Whether a write after `now` is sure to give the file another change time.
    ///
    /// Within one tick of the filesystem's clock it is not. A time with no fraction suggests ticks
    /// of up to two seconds, and other clocks tick at least every 16 ms.
    pub(super) fn is_settled(stat: &Stat, now: SystemTime) -> bool {
        let changed = Duration::new(stat.st_ctime.max(0) as u64, stat.st_ctime_nsec as u32);
        let tick = Duration::from_millis(if changed.subsec_nanos() == 0 { 2050 } else { 50 });
        now.duration_since(SystemTime::UNIX_EPOCH).is_ok_and(|now| now > changed + tick)
    }
}

/// The nodes of the files that the last snapshot could vouch for.
#[derive(Default)]
pub(super) struct Known {
    /// A revision that reaches them all.
    pub(super) revision: Option<Cid>,
    encoded: Vec<u8>,
    offsets: HashMap<Fingerprint, usize>,
}

impl Known {
    pub(super) fn len(&self) -> usize {
        self.offsets.len()
    }

    pub(super) fn get(&self, fingerprint: &Fingerprint) -> Option<Child> {
        take_child(&mut &self.encoded[*self.offsets.get(fingerprint)?..])
    }

    fn decode(encoded: Vec<u8>) -> Option<Self> {
        let (mut rest, mut offsets) = (&encoded[..], HashMap::with_capacity(encoded.len() / 54));
        let revision = Some(take_cid(&mut rest)?);
        while let Some((fingerprint, after)) = rest.split_first_chunk() {
            offsets.insert(Fingerprint(*fingerprint), encoded.len() - after.len());
            rest = after;
            take_child(&mut rest)?;
        }
        Some(Self { revision, encoded, offsets })
    }
}

/// The trees whose every change the directory has seen.
#[derive(Default, PartialEq)]
pub(super) struct Bases {
    /// What it held when it was last snapshotted or restored.
    pub(super) last: Option<Cid>,
    /// For each name, what it held when it was last snapshotted to that name or restored from it.
    pub(super) names: BTreeMap<Name, Cid>,
}

impl Bases {
    fn decode(mut rest: &[u8]) -> Option<Self> {
        let mut this = Self { last: Some(take_cid(&mut rest)?), ..Self::default() };
        while let Some(&len) = rest.split_off_first() {
            let name = Name::new(str::from_utf8(rest.split_off(..usize::from(len))?).ok()?).ok()?;
            this.names.insert(name, take_cid(&mut rest)?);
        }
        Some(this)
    }

    fn encode(&self) -> Vec<u8> {
        let Some(last) = &self.last else { return Vec::new() };
        let mut out = last.to_bytes();
        for (name, tree) in &self.names {
            out.push(name.as_str().len() as u8);
            out.extend(name.as_str().bytes());
            Link::from(tree).put(&mut out);
        }
        out
    }
}

/// The folder of one directory.
pub(super) struct Cache {
    folder: PathBuf,
    hash: HashFn,
}

impl Cache {
    const FILES: &str = "files";
    const BASES: &str = "bases";
    /// Changes with the encoding, and with the layout of trees.
    const VERSION: &str = "dagsync cache 1";

    pub(super) fn new(cache: &Path, directory: &Path, hash: HashFn) -> io::Result<Self> {
        let digest = Sha256::digest(directory.canonicalize()?.as_os_str().as_encoded_bytes());
        Ok(Self { folder: cache.join(Base::Base32Lower.encode(&digest[..20])), hash })
    }

    pub(super) fn known(&self) -> Known {
        self.read(Self::FILES).and_then(Known::decode).unwrap_or_default()
    }

    pub(super) fn set_known(
        &self,
        revision: &Cid,
        files: impl Iterator<Item = (Fingerprint, Child)>,
    ) -> Result<(), Notice> {
        let mut out = revision.to_bytes();
        for (fingerprint, child) in files {
            out.extend(fingerprint.0);
            varint::put(&mut out, child.weight);
            child.node.link().put(&mut out);
        }
        self.locked(|| self.write(Self::FILES, &out))
    }

    pub(super) fn bases(&self) -> Bases {
        self.read(Self::BASES).and_then(|encoded| Bases::decode(&encoded)).unwrap_or_default()
    }

    pub(super) fn update_bases(&self, update: impl FnOnce(&mut Bases)) -> Result<(), Notice> {
        self.locked(|| {
            let mut bases = self.bases();
            let before = bases.encode();
            update(&mut bases);
            let after = bases.encode();
            if after == before { Ok(()) } else { self.write(Self::BASES, &after) }
        })
    }

    fn locked(&self, work: impl FnOnce() -> io::Result<()>) -> Result<(), Notice> {
        let attempt = || {
            create(&self.folder)?;
            let lock = fs::File::create(self.folder.join("lock"))?;
            lock.lock()?;
            work()
        };
        attempt().map_err(|cause| Notice::Cache(self.folder.clone(), cause))
    }

    fn read(&self, file: &str) -> Option<Vec<u8>> {
        let mut content = fs::read(self.folder.join(file)).ok()?;
        let checksum = content.split_off(content.len().checked_sub(32)?);
        (checksum == self.checksum(&content)).then_some(content)
    }

    fn write(&self, file: &str, content: &[u8]) -> io::Result<()> {
        let draft = self.folder.join("draft");
        let mut out = fs::File::create(&draft)?;
        out.write_all(content)?;
        out.write_all(&self.checksum(content))?;
        fs::rename(draft, self.folder.join(file))
    }

    fn checksum(&self, content: &[u8]) -> [u8; 32] {
        let prefixed = Sha256::new_with_prefix(Self::VERSION).chain_update(self.hash.name());
        prefixed.chain_update(content).finalize().into()
    }
}

/// Makes a folder of the cache, private to its owner.
pub(super) fn create(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

fn take_cid(input: &mut &[u8]) -> Option<Cid> {
    Link::take(input).ok()?.to_cid()
}

fn take_child(input: &mut &[u8]) -> Option<Child> {
    Some(Child { weight: varint::take(input).ok()?, node: Link::take(input).ok()?.into() })
}
