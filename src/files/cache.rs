//! Where a directory is remembered between runs.
//!
//! Each directory has a folder, named by its inode and the time of its birth. So has each real path.
//! A file in one ends in its checksum, and reads as empty if it is absent or damaged.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use cid::multibase::Base;
use sha2::{Digest, Sha256};

use super::known::Known;
use super::record::{PathRecord, RawPath, Record};
use super::root::{Identity, Root};
use super::{Error, Notice, Result};
use crate::format::HashFn;
use crate::host;

const FILES: &str = "files";
const RECORD: &str = "record";
const PLACE: &str = "place";
/// Changes with the encodings, and with the layout of trees.
const VERSION: &str = "dagsync cache 2";

/// The folders of one directory and of its path.
pub(super) struct Cache {
    base: PathBuf,
    hash: HashFn,
    /// The names of the folders.
    pub(super) own: String,
    of_path: String,
    /// That of the path as it was given, whose symlinks may vanish with their disk.
    of_spelling: String,
    path: RawPath,
    device: u64,
    /// `None` where the filesystem does not say.
    pub(super) born: Option<Duration>,
    lock: Option<File>,
}

impl Cache {
    pub(super) fn new(base: &Path, root: &Root<'_>, hash: HashFn) -> Result<Self> {
        let look = || io::Result::Ok((root.path.canonicalize()?, root.top.metadata()?));
        let (path, meta) = look().map_err(|cause| Error::Read(root.path.into(), cause))?;
        let born = Identity::of(&root.top).map_err(root.reading("".as_ref()))?.born;
        let folder =
            |parts: &[&[u8]]| Base::Base32Lower.encode(&Sha256::digest(parts.concat())[..20]);
        let (spelled, inode) = (path.as_os_str().as_encoded_bytes(), meta.ino().to_le_bytes());
        // Inodes are reused, so one that has no time of birth counts only where it was seen.
        let own = match born {
            Some(born) => folder(&[b"\0", &inode, &born.as_nanos().to_le_bytes()]),
            None => folder(&[b"\0", &inode, spelled]),
        };
        let given: PathBuf =
            std::path::absolute(root.path).unwrap_or_default().components().collect();
        let of_spelling = folder(&[given.as_os_str().as_encoded_bytes()]);
        let (of_path, path, device) = (folder(&[spelled]), (&path).into(), meta.dev());
        Ok(Self {
            base: base.into(),
            hash,
            own,
            of_path,
            of_spelling,
            path,
            device,
            born,
            lock: None,
        })
    }

    /// Keeps other snapshots and restores from the directory, unless one has it now. If the lock
    /// cannot be made, nothing else can be written either, and that is reported.
    pub(super) fn try_lock(&mut self) -> bool {
        self.lock = self.create(&self.own, "lock").ok();
        !matches!(self.lock.as_ref().map(File::try_lock), Some(Err(TryLockError::WouldBlock)))
    }

    /// Waits for the lock, for as long as `go_on` succeeds.
    pub(super) fn lock(mut self, mut go_on: impl FnMut() -> Result<()>) -> Result<Self> {
        while !self.try_lock() {
            go_on()?;
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(self)
    }

    pub(super) fn known(&self) -> Known {
        self.read(&self.own, FILES, VERSION).and_then(Known::decode).unwrap_or_default()
    }

    pub(super) fn set_known(&self, encoded: &[u8]) -> Result<(), Notice> {
        self.write(&self.own, FILES, encoded, false)
    }

    /// The record of this very directory.
    pub(super) fn record(&self) -> Option<Record> {
        let record: Record = minicbor::decode(&self.read(&self.own, RECORD, VERSION)?).ok()?;
        // A move keeps the device, and a new mount the path. A clone of the filesystem has neither.
        (record.path == self.path || record.device == self.device).then_some(record)
    }

    pub(super) fn set_record(&self, record: &Record, durably: bool) -> Result<(), Notice> {
        let record = Record { path: self.path.clone(), device: self.device, ..record.clone() };
        match !durably && self.record().as_ref() == Some(&record) {
            true => Ok(()),
            false => self.write(&self.own, RECORD, &encode(&record), durably),
        }
    }

    /// Forgets a directory that is being removed.
    pub(super) fn forget(&self) {
        _ = fs::remove_dir_all(self.base.join(&self.own));
    }

    pub(super) fn place(&self) -> PathRecord {
        let mut place = self.place_in(&self.of_path);
        if place.watched.is_empty() {
            place.watched = self.place_in(&self.of_spelling).watched;
        }
        place
    }

    fn place_in(&self, folder: &str) -> PathRecord {
        let place = self.read(folder, PLACE, VERSION);
        let first =
            || PathRecord::from_version_1(&self.read(folder, "bases", "dagsync cache 1")?);
        place.map_or_else(first, |place| minicbor::decode(&place).ok()).unwrap_or_default()
    }

    /// Notes that this directory now lies at its path.
    pub(super) fn set_place(&self, place: PathRecord) -> Result<(), Notice> {
        if self.of_spelling != self.of_path
            && self.place_in(&self.of_spelling).watched != place.watched
        {
            let watched = PathRecord { watched: place.watched.clone(), ..PathRecord::default() };
            self.write(&self.of_spelling, PLACE, &encode(watched), false)?;
        }
        let (before, place) =
            (self.place_in(&self.of_path), PathRecord { holder: self.own.clone(), ..place });
        if before.holder != self.own {
            // It is most likely gone, and this is the bulk of what was kept for it.
            let former = if before.holder.is_empty() { &self.of_path } else { &before.holder };
            _ = fs::remove_file(self.base.join(former).join(FILES));
        }
        if before == place {
            Ok(())
        } else {
            self.write(&self.of_path, PLACE, &encode(&place), false)
        }
    }

    fn read(&self, folder: &str, file: &str, version: &str) -> Option<Vec<u8>> {
        let mut content = fs::read(self.base.join(folder).join(file)).ok()?;
        let checksum = content.split_off(content.len().checked_sub(32)?);
        (checksum == self.checksum(version, &content)).then_some(content)
    }

    fn write(&self, folder: &str, file: &str, content: &[u8], durably: bool) -> Result<(), Notice> {
        let path = self.base.join(folder);
        let attempt = || {
            let mut out = self.create(folder, "draft")?;
            out.write_all(content)?;
            out.write_all(&self.checksum(VERSION, content))?;
            if durably {
                out.sync_data()?;
            }
            fs::rename(path.join("draft"), path.join(file))?;
            if durably { File::open(&path)?.sync_all() } else { Ok(()) }
        };
        attempt().map_err(|cause| Notice::Cache(path.clone(), cause))
    }

    fn create(&self, folder: &str, file: &str) -> io::Result<File> {
        let folder = self.base.join(folder);
        create(&folder)?;
        let file = File::create(folder.join(file))?;
        // In a store, they are shared as its other files are.
        if let Some(store) = self.base.parent().filter(|parent| host::is_store(parent)) {
            let model = fs::metadata(store)?;
            for made in [&File::open(&self.base)?, &File::open(folder)?, &file] {
                host::inherit(made, &model);
            }
        }
        Ok(file)
    }

    fn checksum(&self, version: &str, content: &[u8]) -> [u8; 32] {
        let prefixed = Sha256::new_with_prefix(version).chain_update(self.hash.name());
        prefixed.chain_update(content).finalize().into()
    }
}

/// Makes a folder of the cache, private to its owner.
pub(super) fn create(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

fn encode(value: impl minicbor::Encode<()>) -> Vec<u8> {
    minicbor::to_vec(value).expect("a vector takes any bytes")
}
