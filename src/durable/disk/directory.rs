//! A directory as a backend.

use std::fs;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use rustix::fs::Access;

use super::appender::Appender;
use super::heads;
use super::locks::{Lock, Marker, Pins};
use super::paths::{self, At, Directory, entries, optional, read_range};
use crate::durable::backend::{
    Abandoned, Backend, Distance, File, FileId, Guard, HeadCopy, Listed, OpenFile, Pending, Piece,
    Sink, Tenure, Version,
};
use crate::durable::fault::{Fault, Result};

impl Backend for Directory {
    fn reach(&self) -> Distance {
        Distance::Local
    }

    fn describe(&self, path: &str) -> String {
        format!("{:?}", self.root.join(path))
    }

    fn check_writable(&self) -> Result<()> {
        let is_refused = |path| {
            rustix::fs::access(path, Access::WRITE_OK).is_err_and(|e| e != rustix::io::Errno::NOENT)
        };
        match is_refused(self.root.clone()) || is_refused(self.root.join(File::FOLDER)) {
            true => Err(Fault::ReadOnly(self.to_string())),
            false => Ok(()),
        }
    }

    fn read_head(&self) -> Result<Option<Version>> {
        Ok(heads::read(self)?.map(|bytes| Version { bytes, ..Version::default() }))
    }

    fn read_copy(&self, copy: HeadCopy) -> Result<Option<Bytes>> {
        heads::read_copy(self, copy)
    }

    fn swap_head(&self, over: Option<&Version>, bytes: Bytes) -> Result<Option<Version>> {
        heads::write(self, over.map(|over| &over.bytes), &bytes)?;
        Ok(Some(Version { bytes, ..Version::default() }))
    }

    fn open(&self, file: File) -> Result<Arc<dyn OpenFile>> {
        let path = self.root.join(file.path());
        let missing = || Fault::Missing(self.describe(&file.path()));
        let file = optional(fs::File::open(&path).at("open", &path))?.ok_or_else(missing)?;
        Ok(Arc::new(Opened { len: file.metadata().at("read", &path)?.len(), file, path }))
    }

    fn create(&self, file: File) -> Result<Box<dyn Sink>> {
        let path = self.root.join(file.path());
        Ok(Box::new(Appender::new(self.create_file(&path)?, path, file.kind.is_segment())))
    }

    fn sync(&self) -> Result<()> {
        paths::sync(&self.root.join(File::FOLDER))
    }

    fn list(&self) -> Result<Vec<Listed>> {
        let mut listed = Vec::new();
        for (name, entry) in entries(&self.root.join(File::FOLDER))? {
            let Some(file) = File::named(&name) else { continue };
            // A segment may have been moved to another disk, and a link left in its place.
            let follow = |found: fs::Metadata| {
                if found.is_symlink() { entry.path().metadata() } else { Ok(found) }
            };
            let metadata = optional(
                entry.metadata().and_then(follow).or_else(|e| Err(e).at("read", &entry.path())),
            )?;
            listed.extend(metadata.map(|it| Listed {
                file,
                len: it.len(),
                time: it.mtime().max(0) as u64,
            }));
        }
        Ok(listed)
    }

    fn delete(&self, files: &[File]) -> Result<()> {
        let mut paths = files.iter().map(|file| self.root.join(file.path()));
        paths.try_for_each(|path| optional(fs::remove_file(&path).at("delete", &path)).map(drop))
    }

    fn room(&self) -> u64 {
        let Ok(disk) = rustix::fs::statvfs(&self.root) else { return u64::MAX };
        // Some filesystems have no size to report.
        if disk.f_blocks == 0 { u64::MAX } else { disk.f_bavail.saturating_mul(disk.f_frsize) }
    }

    fn take_turn(&self) -> Result<Option<Guard>> {
        Ok(Some(Box::new(Lock::wait(&self.root, false)?)))
    }

    fn claim(&self, id: FileId, note: Option<&str>) -> Result<Option<Box<dyn Tenure>>> {
        Ok(Some(Box::new(Marker::create(self, id, note)?)))
    }

    fn claimed(&self) -> Result<Vec<FileId>> {
        Marker::list(self)
    }

    fn take_over(&self, id: FileId) -> Result<Option<Abandoned>> {
        Ok(Marker::take_over(self, id)?.map(|(marker, note)| (Box::new(marker) as _, note)))
    }

    fn pin(&self, epoch: u64) -> Result<Option<Guard>> {
        Ok(Pins(self).pin(epoch)?.map(|lock| Box::new(lock) as _))
    }

    fn prepare_pin(&self, epoch: u64) {
        Pins(self).prepare(epoch);
    }

    fn oldest_pin(&self, current: u64) -> Result<u64> {
        Pins(self).oldest(current)
    }
}

struct Opened {
    file: fs::File,
    path: PathBuf,
    /// Its length when it was opened.
    len: u64,
}

impl OpenFile for Opened {
    fn read(&self, range: Range<u64>) -> Pending<Piece> {
        let piece = read_range(&self.file, range).map(|bytes| Piece { bytes, file_len: self.len });
        Pending::ready(piece.at("read", &self.path))
    }

    fn map(&self) -> Option<Bytes> {
        #[allow(unsafe_code)]
        // SAFETY: a file is complete before a head names it, and is never written again. Deleting it
        // leaves the map valid.
        let map = unsafe { memmap2::Mmap::map(&self.file) }.ok()?;
        // This reports a page that the disk cannot read, where touching it would raise a signal.
        #[cfg(target_os = "linux")]
        if let Err(error) = map.advise(memmap2::Advice::PopulateRead)
            && error.kind() != std::io::ErrorKind::InvalidInput
        {
            return None;
        }
        Some(Bytes::from_owner(map))
    }
}
