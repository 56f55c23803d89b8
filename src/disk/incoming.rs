//! A segment from its first block until it is sealed, by its writer or by whoever finds it.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;

use bytes::Buf;

use super::appender::{Appender, start_writeback};
use super::dir::{self, Access, Dir, Lock};
use super::error::{At, Result};
use super::lmdb::{Tx, Writer};
use crate::format::{Block, HashFn};
use crate::host::unix_time;
use crate::machine::Output;
use crate::segment::index::Listing;
use crate::segment::{self, Builder, FileId, Segment};
use crate::store::StoreResult;

/// Dropping it leaves the segment to be adopted.
pub(super) struct Incoming {
    pub(super) builder: Builder,
    /// Encoded, and not yet with the appender.
    pending: Output,
    appender: Appender,
    marker: Marker,
}

/// Says that a segment is not yet published, and for which names it is meant. While it is locked,
/// its writer is alive.
pub(super) struct Marker {
    id: FileId,
    lock: Lock,
    /// One name on each line.
    names: String,
}

/// A segment and its index, durable but not yet in the catalog.
pub(super) struct Sealed {
    marker: Marker,
    len: u64,
    blocks: u64,
}

impl Incoming {
    pub(super) fn create(dir: &Dir, hash: HashFn, names: &str) -> Result<Self> {
        let mut marker = Marker::create(dir)?;
        marker.add(dir, names)?;
        let path = dir.segment(marker.id);
        let file = File::options()
            .read(true)
            .append(true)
            .create_new(true)
            .open(&path)
            .at("create", &path)?;
        let mut pending = Output::default();
        let builder = Builder::new(marker.id, hash, &mut pending);
        Ok(Self { builder, pending, appender: Appender::new(file), marker })
    }

    pub(super) fn intend(&mut self, dir: &Dir, names: &str) -> Result<()> {
        self.marker.add(dir, names)
    }

    #[inline]
    pub(super) fn append(&mut self, block: &Block) -> StoreResult<()> {
        self.builder.append(block, &mut self.pending)
    }

    /// Passes on what was appended.
    pub(super) fn write(&mut self, dir: &Dir) -> Result<()> {
        if !self.pending.has_remaining() {
            return Ok(());
        }
        self.appender
            .append(std::mem::take(&mut self.pending))
            .at("write", &dir.segment(self.marker.id))
    }

    /// Makes what was appended readable from the segment's file.
    pub(super) fn flush(&mut self, dir: &Dir) -> Result<&File> {
        self.write(dir)?;
        self.appender.flush().at("write", &dir.segment(self.marker.id))
    }

    pub(super) fn seal(mut self, dir: &Dir) -> Result<Sealed> {
        // The index overlaps with the last of the writing.
        self.write(dir)?;
        let index = write_index(dir, &self.builder)?;
        let file = self.flush(dir)?;
        start_writeback(file, 0, 0);
        let file = file.try_clone().at("open", &dir.data)?;
        Sealed::new(dir, self.marker, &self.builder, &file, &index)
    }
}

impl Marker {
    fn create(dir: &Dir) -> Result<Self> {
        loop {
            let id = FileId::random();
            let path = dir.marker(id);
            let lock = Lock(File::create_new(&path).at("create", &path)?);
            // Before it is locked, it looks abandoned and may be cleared away.
            lock.0.lock().at("lock", &path)?;
            if lock.0.metadata().at("read", &path)?.nlink() > 0 {
                return Ok(Self { id, lock, names: String::new() });
            }
        }
    }

    /// Takes over the marker of a writer that is gone.
    pub(super) fn claim(dir: &Dir, id: FileId) -> Result<Option<Self>> {
        let path = dir.marker(id);
        let mut lock = match Lock::attempt(&path, Access::Exclusive) {
            Ok(Some(lock)) if lock.0.metadata().at("read", &path)?.nlink() > 0 => lock,
            Err(error) if !error.is_not_found() => return Err(error),
            _ => return Ok(None),
        };
        let mut names = Vec::new();
        lock.0.read_to_end(&mut names).at("read", &path)?;
        Ok(Some(Self { id, lock, names: String::from_utf8_lossy(&names).into() }))
    }

    fn add(&mut self, dir: &Dir, names: &str) -> Result<()> {
        self.names += names;
        self.lock.0.write_all(names.as_bytes()).at("write", &dir.marker(self.id))
    }

    pub(super) fn remove(self, dir: &Dir) {
        dir::retire(&dir.marker(self.id));
    }

    /// Hashes the abandoned segment again, and seals it up to the first section that is not sound.
    pub(super) fn salvage(self, dir: &Dir, hash: HashFn) -> Result<Option<Sealed>> {
        let path = dir.segment(self.id);
        let found = match File::options().read(true).write(true).open(&path).at("open", &path) {
            Err(error) if error.is_not_found() => None,
            file => {
                let file = file?;
                Some((segment::scan(&file, self.id, hash, true).at("read", &path)?, file))
            }
        };
        let Some((builder, file)) = found.filter(|(builder, _)| builder.blocks() > 0) else {
            dir::retire(&path);
            self.remove(dir);
            return Ok(None);
        };
        file.set_len(builder.len()).at("truncate", &path)?;
        Ok(Some(Sealed::new(dir, self, &builder, &file, &write_index(dir, &builder)?)?))
    }
}

impl Sealed {
    /// Both files are on their way before either is waited for, so one journal commit has both.
    fn new(
        dir: &Dir,
        marker: Marker,
        builder: &Builder,
        segment: &File,
        index: &File,
    ) -> Result<Self> {
        segment.sync_data().at("sync", &dir.segment(marker.id))?;
        index.sync_data().at("sync", &dir.index(marker.id))?;
        dir::sync(&dir.data)?;
        Ok(Self { marker, len: builder.len(), blocks: builder.blocks() as u64 })
    }

    pub(super) fn id(&self) -> FileId {
        self.marker.id
    }

    /// Makes the blocks visible to all, as orphans.
    pub(super) fn publish(&self, catalog: &mut Writer<'_>) -> Tx<()> {
        let id = self.id();
        catalog.add_segment(&Segment { id, time: unix_time(), len: self.len })?;
        catalog.add_orphan(id, &self.marker.names)?;
        catalog.tick(|indexes, stamp| indexes.push(Listing { id, entries: self.blocks, stamp }))
    }

    /// Lets go of the marker, once the publication is committed.
    pub(super) fn finish(self, dir: &Dir) {
        self.marker.remove(dir);
    }
}

/// Writes the index of a segment, and sets the disk to work on it.
fn write_index(dir: &Dir, builder: &Builder) -> Result<File> {
    let path = dir.index(builder.id());
    let file = File::create(&path).at("create", &path)?;
    builder.layout().write(builder.entries(), &file).at("write", &path)?;
    start_writeback(&file, 0, 0);
    Ok(file)
}
