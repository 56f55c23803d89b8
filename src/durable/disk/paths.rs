//! The directory of a store, and making files in it that belong to whoever it belongs to.

use std::fs::{self, DirBuilder, File};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use bytes::Bytes;

use crate::durable::fault::{Fault, Result};
use crate::host::inherit;

/// Where a [`DiskStore`](super::DiskStore) lies.
#[derive(Clone, Debug)]
pub struct Directory {
    pub(super) root: PathBuf,
    /// The path as it was given.
    label: PathBuf,
}

impl Directory {
    pub(super) fn new(path: &Path) -> Result<Self> {
        Ok(Self { root: std::path::absolute(path).at("find", path)?, label: path.into() })
    }

    /// Creates a file, and its folder if a copy has left that out.
    pub(super) fn create_file(&self, path: &Path) -> Result<File> {
        let create = || File::options().append(true).create_new(true).mode(0o600).open(path);
        let created = match (create(), path.parent()) {
            (Err(error), Some(folder)) if error.kind() == io::ErrorKind::NotFound => {
                self.create_folder(folder).map(|()| create())?
            }
            (created, _) => created,
        };
        let file = created.at("create", path)?;
        inherit(&file, &self.root.metadata().at("read", &self.root)?);
        Ok(file)
    }

    pub(super) fn create_folder(&self, path: &Path) -> Result<()> {
        match DirBuilder::new().mode(0o700).create(path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Ok(()),
            created => created.at("create", path)?,
        }
        inherit(&open_unless_link(path, false)?, &self.root.metadata().at("read", &self.root)?);
        Ok(())
    }
}

impl fmt::Display for Directory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.label, f)
    }
}

/// Opens a file that is to be changed. Root must not be led by a link to another one.
pub(super) fn open_unless_link(path: &Path, write: bool) -> Result<File> {
    let no_link = rustix::fs::OFlags::NOFOLLOW.bits() as i32;
    File::options().read(true).write(write).custom_flags(no_link).open(path).at("open", path)
}

/// The entries of a folder that have UTF-8 names. One that is not there has none.
pub(super) fn entries(folder: &Path) -> Result<Vec<(String, fs::DirEntry)>> {
    let Some(entries) = optional(fs::read_dir(folder).at("list", folder))? else {
        return Ok(Vec::new());
    };
    let entries = entries.collect::<io::Result<Vec<_>>>().at("list", folder)?.into_iter();
    Ok(entries.filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry))).collect())
}

/// The bytes in `range`, or as many of them as the file has.
pub(super) fn read_range(file: &File, range: Range<u64>) -> io::Result<Bytes> {
    // Damage could ask for gigabytes, so the file bounds a large read.
    let is_large = range.end.saturating_sub(range.start) > 1 << 24;
    let end = if is_large { range.end.min(file.metadata()?.len()) } else { range.end };
    let (len, mut bytes) = (end.saturating_sub(range.start) as usize, Vec::new());
    bytes.try_reserve_exact(len)?;
    while bytes.len() < len {
        let offset = range.start + bytes.len() as u64;
        match rustix::io::pread(file, rustix::buffer::spare_capacity(&mut bytes), offset) {
            Ok(0) => break,
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(bytes.into())
}

/// Makes the entries of a folder durable.
pub(super) fn sync(folder: &Path) -> Result<()> {
    File::open(folder).and_then(|folder| folder.sync_all()).at("sync", folder)
}

/// `None` if the file is not there.
pub(super) fn optional<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(fault)
            if matches!(
                fault.io_kind(),
                Some(io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
            ) =>
        {
            Ok(None)
        }
        result => result.map(Some),
    }
}

/// Says which file an I/O error is about.
pub(super) trait At<T> {
    fn at(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> At<T> for Result<T, E> {
    fn at(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| Fault::Io { action, path: path.into(), cause: Arc::new(cause.into()) })
    }
}
