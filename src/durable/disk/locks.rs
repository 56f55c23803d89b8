//! Locks, which the kernel drops if their process dies: on commits, on new files, and on epochs.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::appender::drop_cached;
use super::paths::{At, Directory, entries, open_unless_link, optional};
use crate::durable::backend::{self, FileId, Tenure};
use crate::durable::fault::Result;

pub(super) struct Lock(File);

impl Lock {
    pub(super) fn wait(path: &Path, shared: bool) -> Result<Self> {
        Self::wait_on(File::open(path).at("open", path)?, shared).at("lock", path)
    }

    fn wait_on(file: File, shared: bool) -> io::Result<Self> {
        loop {
            match if shared { file.lock_shared() } else { file.lock() } {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                locked => return locked.map(|()| Self(file)),
            }
        }
    }

    /// `None` if somebody else holds it.
    fn attempt(path: &Path) -> Result<Option<Self>> {
        let file = File::open(path).at("open", path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).at("lock", path),
        }
    }

    fn is_linked(&self) -> bool {
        self.0.metadata().is_ok_and(|metadata| metadata.nlink() > 0)
    }
}

/// Closing is not enough: a child between `fork` and `exec` holds the file open too.
impl Drop for Lock {
    fn drop(&mut self) {
        _ = self.0.unlock();
    }
}

/// A file in `incoming/`, which holds the note of a claim. While it is locked, its writer is alive.
pub(super) struct Marker {
    root: PathBuf,
    path: PathBuf,
    _lock: Lock,
}

impl Marker {
    const FOLDER: &str = "incoming";
    const NO_NOTE: &str = ".tmp";

    fn path(dir: &Directory, id: FileId, has_note: bool) -> PathBuf {
        dir.root
            .join(Self::FOLDER)
            .join(format!("{id}{}", if has_note { "" } else { Self::NO_NOTE }))
    }

    pub(super) fn create(dir: &Directory, id: FileId, note: Option<&str>) -> Result<Self> {
        let path = Self::path(dir, id, note.is_some());
        loop {
            // Before it is locked, it looks abandoned and may be cleared away.
            let mut lock = Lock::wait_on(dir.create_file(&path)?, false).at("lock", &path)?;
            if lock.is_linked() {
                lock.0.write_all(note.unwrap_or_default().as_bytes()).at("write", &path)?;
                return Ok(Self { root: dir.root.clone(), path, _lock: lock });
            }
        }
    }

    pub(super) fn list(dir: &Directory) -> Result<Vec<FileId>> {
        let names = entries(&dir.root.join(Self::FOLDER))?.into_iter();
        Ok(names
            .filter_map(|(name, _)| FileId::parse(name.trim_end_matches(Self::NO_NOTE)))
            .collect())
    }

    pub(super) fn take_over(dir: &Directory, id: FileId) -> Result<Option<(Self, Option<String>)>> {
        for has_note in [true, false] {
            let path = Self::path(dir, id, has_note);
            if let Some(mut lock) =
                optional(Lock::attempt(&path))?.flatten().filter(Lock::is_linked)
            {
                let mut note = Vec::new();
                lock.0.read_to_end(&mut note).at("read", &path)?;
                let note = has_note.then(|| String::from_utf8_lossy(&note).into());
                return Ok(Some((Self { root: dir.root.clone(), path, _lock: lock }, note)));
            }
        }
        Ok(None)
    }
}

impl Tenure for Marker {
    fn make_durable(&self, file: backend::File) -> Result<u64> {
        let path = self.root.join(file.path());
        let file = File::open(&path).at("open", &path)?;
        file.sync_data().at("sync", &path)?;
        // An earlier sync may have failed, and left pages that look clean and are not on the disk.
        drop_cached(&file, 0, 0);
        Ok(file.metadata().at("read", &path)?.len())
    }

    fn shorten(&self, file: backend::File, len: u64) {
        _ = open_unless_link(&self.root.join(file.path()), true).map(|file| file.set_len(len));
    }

    fn release(self: Box<Self>) {
        _ = fs::remove_file(&self.path);
    }
}

/// A session shares the lock on the file for its epoch. The folder of the segments stands for epoch
/// 0, as it does in format 1, and for any epoch whose file is missing.
pub(super) struct Pins<'a>(pub(super) &'a Directory);

impl Pins<'_> {
    fn folder(&self) -> PathBuf {
        self.0.root.join("pins")
    }

    fn first(&self) -> PathBuf {
        self.0.root.join(backend::File::FOLDER)
    }

    pub(super) fn prepare(&self, epoch: u64) {
        _ = self.0.create_file(&self.folder().join(epoch.to_string()));
    }

    pub(super) fn pin(&self, epoch: u64) -> Result<Option<Lock>> {
        let pin = |path: &Path| optional(Lock::wait(path, true));
        let own = if epoch > 0 { pin(&self.folder().join(epoch.to_string()))? } else { None };
        match own.map_or_else(|| pin(&self.first()), |own| Ok(Some(own)))? {
            None if self.0.create_folder(&self.first()).is_ok() => pin(&self.first()),
            pinned => Ok(pinned),
        }
    }

    /// It also deletes the files of the epochs that have ended.
    pub(super) fn oldest(&self, current: u64) -> Result<u64> {
        let is_held = |path: &Path| Ok(matches!(optional(Lock::attempt(path))?, Some(None)));
        let mut oldest = if is_held(&self.first())? { 0 } else { current };
        for (name, entry) in entries(&self.folder())? {
            match name.parse().ok().filter(|&epoch| epoch < current) {
                Some(epoch) if is_held(&entry.path())? => oldest = oldest.min(epoch),
                Some(_) => _ = fs::remove_file(entry.path()),
                None => {}
            }
        }
        Result::<_>::Ok(oldest)
    }
}
