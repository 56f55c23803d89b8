//! The directories of a store, and the locks on them.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::error::{At, DiskError, Result};
use crate::segment::FileId;

#[derive(Clone, Debug)]
pub(super) struct Dir {
    pub(super) root: PathBuf,
    /// LMDB's files. Its lock keeps writers away from readers that cannot use LMDB's own.
    pub(super) catalog: PathBuf,
    /// Segments and indexes. Sessions share its lock, and gc takes it alone.
    pub(super) data: PathBuf,
    /// A marker for each segment that is being written. Its lock is held while indexes merge.
    pub(super) incoming: PathBuf,
}

impl Dir {
    pub(super) fn new(root: &Path) -> Self {
        let [catalog, data, incoming] = ["catalog", "data", "incoming"].map(|name| root.join(name));
        Self { root: root.into(), catalog, data, incoming }
    }

    /// Makes the directories, private to their owner. It may race with itself, or finish the work
    /// of a process that was killed.
    pub(super) fn create(&self) -> Result<()> {
        let make =
            |path| DirBuilder::new().recursive(true).mode(0o700).create(path).at("create", path);
        make(&self.root)?;
        let ours = [&self.catalog, &self.data, &self.incoming];
        for entry in fs::read_dir(&self.root).at("list", &self.root)? {
            let entry = entry.at("list", &self.root)?;
            let expected = ours.contains(&&entry.path()) || entry.file_name() == "lost+found";
            if !expected && !self.has_catalog() {
                return Err(DiskError::NotEmpty(self.root.clone()));
            }
        }
        // gc deletes from `data`, so a directory of that name must not be somebody's own.
        let occupied =
            |path: &Path| fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_some());
        if (occupied(&self.data) || occupied(&self.incoming)) && !self.has_catalog() {
            return Err(DiskError::NotEmpty(self.root.clone()));
        }
        ours.into_iter().try_for_each(|path| make(path))
    }

    pub(super) fn has_catalog(&self) -> bool {
        self.catalog.join("data.mdb").exists()
    }

    pub(super) fn has_segments(&self) -> bool {
        list(&self.data)
            .is_ok_and(|files| files.iter().any(|(id, path)| *path == self.segment(*id)))
    }

    pub(super) fn segment(&self, id: FileId) -> PathBuf {
        self.data.join(id.segment_name())
    }

    pub(super) fn index(&self, id: FileId) -> PathBuf {
        self.data.join(id.index_name())
    }

    pub(super) fn marker(&self, id: FileId) -> PathBuf {
        self.incoming.join(id.to_string())
    }
}

/// The files in `dir` that are named after an id.
pub(super) fn list(dir: &Path) -> Result<Vec<(FileId, PathBuf)>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir).at("list", dir)? {
        let entry = entry.at("list", dir)?;
        files.extend(entry.file_name().to_str().and_then(FileId::of).map(|id| (id, entry.path())));
    }
    Ok(files)
}

/// Makes the entries of a directory durable.
pub(super) fn sync(dir: &Path) -> Result<()> {
    File::open(dir).and_then(|dir| dir.sync_all()).at("sync", dir)
}

/// Deletes a file that nothing refers to any more. If that fails, the next gc tries again.
pub(super) fn retire(path: &Path) {
    _ = fs::remove_file(path);
}

/// An advisory lock, which the kernel drops if the process dies.
#[derive(Debug)]
pub(super) struct Lock(pub(super) File);

#[derive(Clone, Copy)]
pub(super) enum Access {
    Shared,
    Exclusive,
}

impl Lock {
    pub(super) fn wait(path: &Path, access: Access) -> Result<Self> {
        let file = File::open(path).at("open", path)?;
        loop {
            let locked = match access {
                Access::Shared => file.lock_shared(),
                Access::Exclusive => file.lock(),
            };
            if !locked.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::Interrupted) {
                return locked.map(|()| Self(file)).at("lock", path);
            }
        }
    }

    /// `None` if somebody else holds it.
    pub(super) fn attempt(path: &Path, access: Access) -> Result<Option<Self>> {
        let file = File::open(path).at("open", path)?;
        let locked = match access {
            Access::Shared => file.try_lock_shared(),
            Access::Exclusive => file.try_lock(),
        };
        match locked {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).at("lock", path),
        }
    }
}

/// Closing is not enough: a child between `fork` and `exec` holds the file open too.
impl Drop for Lock {
    fn drop(&mut self) {
        _ = self.0.unlock();
    }
}
