//! How a store comes to be in a directory: afresh, or from the LMDB catalog of format 1.

use std::fs::{self, DirBuilder};
use std::io::{Read, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::PathBuf;

use bytes::{Buf, Bytes};
use rustix::fs::{FlockOperation, fcntl_lock};

use super::heads::{is_shared, replace};
use super::lmdb::{self, Pair};
use super::locks::Lock;
use super::paths::{At, Directory, entries, open_unless_link, optional, sync};
use crate::durable::backend::{Backend, File, FileId, Kind};
use crate::durable::catalog::records::{Moved, SEGMENT, file_key};
use crate::durable::catalog::{Head, Place};
use crate::durable::encoding::{Field, VERSION, parse_name};
use crate::durable::fault::{Fault, Result};
use crate::durable::index::IndexRecord;
use crate::durable::segment::Segment;
use crate::error::Malformed;
use crate::format::Link;

/// The record `F` holds the version and then the name of the hash function. An upgrade raises the
/// version before it writes the first head, and afterwards starts the name with this.
const SUPERSEDED: u8 = b'#';

impl Directory {
    fn old_folder(&self) -> PathBuf {
        self.root.join("catalog")
    }

    fn old_catalog(&self) -> PathBuf {
        self.old_folder().join("data.mdb")
    }

    /// An older program opens the catalog under this lock, and then holds one on LMDB's own file.
    fn exclude_older(&self) -> Result<Lock> {
        let alone = Lock::wait(&self.old_folder(), false)?;
        let in_use = |file| fcntl_lock(file, FlockOperation::NonBlockingLockExclusive).is_err();
        match optional(open_unless_link(&self.old_folder().join("lock.mdb"), true))?
            .is_some_and(in_use)
        {
            true => Err(Fault::OlderInUse(self.to_string())),
            false => Ok(alone),
        }
    }

    fn patch(&self, at: u64, byte: u8) -> Result<()> {
        let (path, file) = (self.old_catalog(), open_unless_link(&self.old_catalog(), true)?);
        if is_shared(&file) {
            replace(self, &path, &fs::read(&path).at("read", &path)?, 0)?;
            return sync(&self.old_folder()).and_then(|()| self.patch(at, byte));
        }
        file.write_all_at(&[byte], at).and_then(|()| file.sync_data()).at("write", &path)
    }

    /// The old catalog as a head, and where its record `F` lies. The caller keeps writers away.
    fn read_old(&self) -> Result<Option<(Head, u64)>> {
        let (path, bytes) = (self.old_catalog(), fs::read(self.old_catalog()));
        let file = bytes.at("read", &path)?;
        let damaged = || Fault::Damaged(format!("{path:?}"), Malformed("it does not parse"));
        let records =
            if file.is_empty() { Vec::new() } else { lmdb::records(&file).ok_or_else(damaged)? };
        let Some(&(_, format)) = records.iter().find(|(key, _)| *key == b"F") else {
            return Ok(None);
        };
        match (format.first_chunk().map(|&version| u32::from_be_bytes(version)), format.get(4)) {
            (Some(2), Some(&SUPERSEDED)) => Ok(None),
            (Some(version @ 3..), _) => Err(Fault::NewerFormat(self.to_string(), version)),
            _ => {
                let at = format.as_ptr().addr() - file.as_ptr().addr();
                Ok(Some((self.convert(&records).ok_or_else(damaged)?, at as u64)))
            }
        }
    }

    fn convert(&self, records: &[Pair<'_>]) -> Option<Head> {
        let (mut head, mut recent) = (Head { level: Head::LEVEL, ..Head::default() }, Vec::new());
        let cid = |input: &mut &[u8]| Link::take(input).ok()?.to_cid();
        let number =
            |input: &mut &[u8]| input.try_get_u64().ok().filter(|&number| number < 1 << 62);
        let mut take = |(whole_key, mut value): Pair<'_>| {
            let (kind, mut key) = whole_key.split_first()?;
            let mut keep = |value: Vec<u8>| recent.push((whole_key.to_vec(), Some(value)));
            match kind {
                b'F' => head.hash = String::from_utf8_lossy(value.get(4..)?).into(),
                b'D' => (head.findings, head.unmarked) = (number(&mut value)?, true),
                b'S' => {
                    (head.clock, head.log_len) = (number(&mut value)?, number(&mut value)?);
                    while let Some(id) = FileId::take(&mut value) {
                        let (entries, stamp) = (number(&mut value)?, number(&mut value)?);
                        head.indexes.push(IndexRecord { id, entries, stamp, seen: 0, old: true });
                    }
                }
                b'n' => keep(parse_name(key).and(cid(&mut value))?.to_vec()),
                b'm' => keep(cid(&mut key).and(number(&mut value))?.to_vec()),
                b'l' => {
                    let time = number(&mut value)?;
                    let mut target = || {
                        if bool::take(&mut value)? { cid(&mut value).map(Some) } else { Some(None) }
                    };
                    let (old, new) = (target()?, target()?);
                    keep(Moved { time, name: parse_name(value)?, old, new }.to_vec());
                }
                b'd' => {
                    head.discards = true;
                    let bad =
                        std::iter::from_fn(|| Some(FileId::take(&mut value)?.file(Kind::Plain)));
                    keep(Field::to_vec(&Vec::from_iter(bad)));
                }
                b's' => {
                    let segment = Segment::plain(number(&mut value)?, number(&mut value)?);
                    recent.push((
                        file_key(SEGMENT, FileId::take(&mut key)?.file(Kind::Plain)),
                        Some(segment.to_vec()),
                    ));
                }
                b'o' => {
                    let names: Vec<_> =
                        value.split(|&byte| byte == b'\n').filter_map(parse_name).collect();
                    let listing = self.old_orphans(FileId::take(&mut key)?);
                    listing
                        .into_iter()
                        .for_each(|listing| head.unbound_for(&names, false).orphans.push(listing));
                }
                _ => return None,
            }
            Some(())
        };
        // Format 1 could be read without an entry of the log, a mark or a list of orphans.
        let is_spare = |key: &[u8]| key.first().is_some_and(|kind| b"lmo".contains(kind));
        records.iter().all(|&record| take(record).is_some() || is_spare(record.0)).then_some(())?;
        head.recent = recent.into_iter().collect();
        records.iter().any(|(key, _)| *key == b"S").then_some(head)
    }

    /// Format 1 did not record how many entries an index of orphans has.
    fn old_orphans(&self, id: FileId) -> Option<IndexRecord> {
        let header = self.open(id.file(Kind::Index)).ok()?.read(0..16).wait().ok()?;
        let entries = header.file_len.checked_sub(16)? / (u64::from(*header.bytes.get(15)?) + 24);
        Some(IndexRecord { id, entries, old: true, ..IndexRecord::default() })
    }
}

impl Place for Directory {
    /// It may race with itself, or finish the work of a process that was killed.
    fn prepare(&self) -> Result<bool> {
        const OURS: [&str; 8] =
            ["head", "spare", "head.new", "spare.new", "catalog", "data", "incoming", "lost+found"];
        let root = &self.root;
        DirBuilder::new().recursive(true).mode(0o700).create(root).at("create", root)?;
        // gc deletes from `data`, so a folder of that name must not be somebody's own.
        let folders = [File::FOLDER, "incoming"].map(|name| root.join(name));
        let mut names =
            fs::read_dir(root).at("list", root)?.flatten().map(|entry| entry.file_name());
        let is_foreign = names.any(|name| !OURS.iter().any(|ours| name == *ours))
            || folders
                .iter()
                .any(|folder| entries(folder).is_ok_and(|entries| !entries.is_empty()));
        if is_foreign && self.read_head()?.is_none() {
            return Err(Fault::NotEmpty(self.to_string()));
        }
        folders.iter().try_for_each(|folder| self.create_folder(folder))?;
        // A parent that may not be read cannot be synced either.
        _ = sync(&root.join(".."));
        Ok(true)
    }

    fn format1_token(&self) -> Result<Option<Bytes>> {
        let (path, mut token) = (self.old_catalog(), Vec::new());
        let read = fs::File::open(&path)
            .and_then(|file| file.take(lmdb::META_LEN).read_to_end(&mut token));
        Ok(optional(read.at("open", &path))?.map(|_| token.into()))
    }

    fn read_format1(&self, _: &Bytes) -> Result<Option<Head>> {
        let _no_writer = Lock::wait(&self.old_folder(), true)?;
        Ok(self.read_old()?.map(|(head, _)| head))
    }

    fn upgrade(&self, install: &mut dyn FnMut(Head) -> Result<()>) -> Result<()> {
        let _alone = self.exclude_older()?;
        let Some((head, format)) = self.read_old()? else { return Ok(()) };
        self.patch(format + 3, VERSION)?;
        if let Err(fault) = install(head) {
            // On a full disk, the older program can still make room.
            if self.read_head()?.is_none() {
                self.patch(format + 3, 1)?;
            }
            return Err(fault);
        }
        self.patch(format + 4, SUPERSEDED)
    }

    fn close_format1(&self) -> Result<()> {
        if self.format1_token()?.is_none() {
            // It only lets an older program name the version that it cannot read.
            let stub = lmdb::with_record(b"F", &[0, 0, 0, VERSION, SUPERSEDED]);
            _ = self.create_file(&self.old_catalog()).map(|mut file| file.write_all(&stub));
            return Ok(());
        } else if matches!(self.read_old(), Ok(None)) {
            return Ok(());
        }
        let (_alone, path) = (self.exclude_older()?, self.old_catalog());
        match self.read_old() {
            Err(fault) if fault.is_damage() => {
                fs::rename(&path, path.with_extension("damaged")).at("move", &path)
            }
            old => old?.map_or(Ok(()), |(_, at)| {
                self.patch(at + 3, VERSION).and_then(|()| self.patch(at + 4, SUPERSEDED))
            }),
        }
    }
}
