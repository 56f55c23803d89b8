//! What all the handles of one process on one store have in common.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use bytes::Bytes;

use super::catalog::VERSION;
use super::dir::{self, Access, Dir, Lock};
use super::error::{At, DiskError, Result};
use super::incoming::{Marker, Sealed};
use super::lmdb::{Lmdb, Tx, Writer};
use super::view::{self, View};
use crate::error::PeerText;
use crate::format::{Formats, HashFn};
use crate::host::lock;
use crate::segment::index::{self, Layout, Listing};
use crate::segment::{self, FileId, Location};
use crate::store::StoreResult;

pub(super) struct Shared {
    pub(super) dir: Dir,
    pub(super) hash: HashFn,
    pub(super) catalog: Lmdb,
    view: Mutex<Arc<View>>,
    segments: Mutex<HashMap<FileId, Arc<File>>>,
}

/// LMDB must not be opened twice in one process.
static OPEN: Mutex<Vec<(PathBuf, Weak<Shared>)>> = Mutex::new(Vec::new());

impl Shared {
    const OPEN_SEGMENTS: usize = 32;

    /// Opens the store at `path`. If there is none, it creates one only if given its hash function.
    pub(super) fn open(
        path: &Path,
        create: Option<HashFn>,
        formats: &Formats,
    ) -> Result<Arc<Self>> {
        let dir = Dir::new(&std::path::absolute(path).at("find", path)?);
        match (std::fs::metadata(dir.catalog.join("data.mdb")), create) {
            (Err(error), _) if error.kind() == io::ErrorKind::PermissionDenied => {
                return Err(error).at("open", path);
            }
            (Err(_), _) if dir.has_segments() && !dir.has_catalog() => {
                return Err(DiskError::LostCatalog(path.into()));
            }
            (Err(_), Some(_)) => dir.create()?,
            (Err(_), None) => return Err(DiskError::NotAStore(path.into())),
            (Ok(_), _) => {}
        }

        let key = dir.catalog.canonicalize().at("open", &dir.catalog)?;
        let mut open = lock(&OPEN);
        open.retain(|(_, shared)| shared.strong_count() > 0);
        if let Some(shared) =
            open.iter().find(|(known, _)| *known == key).and_then(|(_, weak)| weak.upgrade())
        {
            return Ok(shared);
        }
        // Another thread may be dropping the last handle right now.
        heed::env_closing_event(&key).inspect(|closing| closing.wait());

        let catalog = Lmdb::open(&dir)?;
        // Segments come only after the first records, so they are looked for before those.
        let has_segments =
            catalog.read(|catalog| catalog.format())?.is_none() && dir.has_segments();
        let hash = match (catalog.read(|catalog| catalog.format())?, create) {
            (Some(format), _) => format,
            (None, _) if has_segments => return Err(DiskError::LostCatalog(path.into())),
            (None, Some(hash)) => initialize(&dir, &catalog, hash)?,
            (None, None) => return Err(DiskError::NotAStore(path.into())),
        };
        let hash = match hash {
            (VERSION, name) => create
                .filter(|hash| hash.name() == name)
                .or(formats.hash(&name))
                .ok_or_else(|| DiskError::UnknownHash(path.into(), PeerText::new(&name)))?,
            (version, _) => return Err(DiskError::NewerFormat(path.into(), version)),
        };
        let view = Mutex::new(Arc::new(View::empty(Layout::of(hash))));
        let shared = Arc::new(Self { dir, hash, catalog, view, segments: Mutex::default() });
        open.push((key, Arc::downgrade(&shared)));
        Ok(shared)
    }

    /// All that any process has published so far.
    pub(super) fn view(&self) -> Result<Arc<View>> {
        let mut view = lock(&self.view);
        let mut failed_at = None;
        while self.catalog.read(|catalog| catalog.clock())? != view.clock {
            let (state, discards) =
                self.catalog.read(|catalog| Ok((catalog.state()?, catalog.discards()?)))?;
            let clock = state.clock;
            match view.advance(&self.dir, state, discards) {
                // A merge may delete an index between our reading of its name and opening it.
                Err(DiskError::BadIndex(..)) if failed_at.replace(clock) != Some(clock) => {}
                advanced => {
                    *view = Arc::new(advanced?);
                    // An open file would hold on to the space of a segment that gc has deleted.
                    lock(&self.segments).clear();
                    break;
                }
            }
        }
        Ok(view.clone())
    }

    /// What `part` takes from the section at each location, reading over gaps up to `max_gap`.
    pub(super) fn read_all(
        &self,
        locations: &[Option<Location>],
        max_gap: u64,
        part: impl Fn(Bytes) -> Bytes,
    ) -> Result<Vec<Option<Bytes>>> {
        let mut parts = vec![None; locations.len()];
        for span in segment::spans(locations, max_gap) {
            span.fill(&self.read_range(span.segment, span.range.clone())?, &mut parts, &part);
        }
        Ok(parts)
    }

    /// The bytes in `range`, or as many as the segment still has.
    pub(super) fn read_range(&self, segment: FileId, range: Range<u64>) -> Result<Bytes> {
        let file = match self.segment(segment) {
            Err(error) if error.is_not_found() => return Ok(Bytes::new()),
            opened => opened?,
        };
        let len = (range.end - range.start) as usize;
        // A damaged index could ask for gigabytes, so the file bounds a large read.
        let file_len = || file.metadata().map(|metadata| metadata.len() as usize);
        let len = if len > 1 << 24 { len.min(file_len().at("read", &self.dir.data)?) } else { len };
        let mut bytes = Vec::with_capacity(len);
        while bytes.len() < len {
            let offset = range.start + bytes.len() as u64;
            match rustix::io::pread(&*file, rustix::buffer::spare_capacity(&mut bytes), offset) {
                Ok(0) => break,
                Ok(_) | Err(rustix::io::Errno::INTR) => {}
                Err(error) => return Err(error).at("read", &self.dir.segment(segment)),
            }
        }
        Ok(bytes.into())
    }

    fn segment(&self, id: FileId) -> Result<Arc<File>> {
        if let Some(file) = lock(&self.segments).get(&id) {
            return Ok(file.clone());
        }
        let path = self.dir.segment(id);
        let file = Arc::new(File::open(&path).at("open", &path)?);
        let mut open = lock(&self.segments);
        if open.len() >= Self::OPEN_SEGMENTS {
            open.extract_if(|_, _| true).next();
        }
        open.insert(id, file.clone());
        Ok(file)
    }

    /// Takes the store alone, or fails if a session is running.
    pub(super) fn exclude_sessions(&self) -> Result<Lock> {
        self.catalog.check_writable()?;
        Lock::attempt(&self.dir.data, Access::Exclusive)?
            .ok_or_else(|| DiskError::Busy(self.dir.root.clone()))
    }

    /// Publishes `sealed`, if there is one, in the same transaction as `work`.
    pub(super) fn commit<T>(
        &self,
        sealed: Option<Sealed>,
        work: impl FnOnce(&mut Writer<'_>) -> Tx<T>,
    ) -> Result<T> {
        let value = self.catalog.write(|catalog| {
            sealed.iter().try_for_each(|sealed| sealed.publish(catalog))?;
            work(catalog)
        })?;
        sealed.into_iter().for_each(|sealed| sealed.finish(&self.dir));
        Ok(value)
    }

    /// Merges indexes if there are more than `few`. If that fails, the next writer tries again.
    pub(super) fn tidy(&self, few: usize) {
        _ = self.merge(few);
    }

    fn merge(&self, few: usize) -> Result<()> {
        if index::due_for_merge(&self.catalog.read(|catalog| catalog.state())?.indexes, few)
            .is_empty()
        {
            return Ok(());
        }
        let Some(_no_gc) = Lock::attempt(&self.dir.data, Access::Shared)? else { return Ok(()) };
        let Some(_alone) = Lock::attempt(&self.dir.incoming, Access::Exclusive)? else {
            return Ok(());
        };
        let view = self.view()?;
        let due = index::due_for_merge(&view.listings(), few);
        let merged = view::write_index(
            &self.dir,
            Layout::of(self.hash),
            view.merged(|listing| due.contains(listing)),
        )?;
        self.replace_indexes(&due, merged, |_| Ok(()))
    }

    /// Swaps `old` for `new` in the same transaction as `work`, and deletes what is then unused.
    pub(super) fn replace_indexes(
        &self,
        old: &[Listing],
        new: Listing,
        work: impl FnOnce(&mut Writer<'_>) -> Tx<()>,
    ) -> Result<()> {
        let unused = self.catalog.write(|catalog| {
            work(catalog)?;
            catalog.tick(|indexes, _| {
                indexes.retain(|listing| !old.contains(listing));
                indexes.push(new);
            })?;
            catalog.reader().unused(old.iter().map(|listing| listing.id).collect())
        })?;
        unused.into_iter().for_each(|id| dir::retire(&self.dir.index(id)));
        Ok(())
    }

    /// Publishes, as orphans, the segments of writers that died. Unless it is to `keep` them, it
    /// deletes them instead, which works on a full disk.
    pub(super) fn adopt(&self, keep: bool) -> StoreResult<()> {
        for (id, _) in dir::list(&self.dir.incoming)? {
            let Some(marker) = Marker::claim(&self.dir, id)? else { continue };
            if self.catalog.read(|catalog| catalog.has_segment(id))? {
                marker.remove(&self.dir);
            } else if !keep {
                [self.dir.segment(id), self.dir.index(id)]
                    .iter()
                    .for_each(|path| dir::retire(path));
                marker.remove(&self.dir);
            } else if let Some(sealed) = marker.salvage(&self.dir, self.hash)? {
                self.commit(Some(sealed), |_| Ok(()))?;
                self.tidy(index::FEW);
            }
        }
        Ok(())
    }
}

/// Writes the first records, unless another process is quicker, and returns the format.
fn initialize(dir: &Dir, catalog: &Lmdb, hash: HashFn) -> Result<(u32, String)> {
    [&dir.catalog, &dir.root, &dir.root.join("..")]
        .into_iter()
        .try_for_each(|path| dir::sync(path))?;
    catalog.write(|catalog| match catalog.reader().format()? {
        Some(format) => Ok(format),
        None => catalog.initialize(hash).map(|()| (VERSION, hash.name().into())),
    })
}
