//! New files, from their creation until a commit takes them in.

use std::sync::{Arc, Mutex};

use super::backend::{Backend, File, FileId, Kind, Pending, Sink, Tenure, Written};
use super::fault::Result;
use crate::host::lock;

/// The files of one id that no head names yet.
pub(super) struct Staging {
    pub(super) id: FileId,
    /// The files are no older than this epoch.
    pub(super) epoch: u64,
    backend: Arc<dyn Backend>,
    claim: Option<Box<dyn Tenure>>,
    files: Mutex<Vec<File>>,
    fate: Mutex<Fate>,
}

/// What dropping a stage does to its files.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Delete,
    /// They stay under their claim, for the next writer to adopt.
    Abandon,
    /// A head names them, or may.
    Keep,
}

impl Staging {
    /// With a `note`, the files are worth adopting if their writer fails or is killed.
    pub(super) fn new(
        backend: &Arc<dyn Backend>,
        epoch: u64,
        note: Option<&str>,
    ) -> Result<Arc<Self>> {
        let id = FileId::random();
        let claim = backend.claim(id, note)?;
        let fate = if note.is_some() && claim.is_some() { Fate::Abandon } else { Fate::Delete };
        let (backend, files) = (backend.clone(), Mutex::default());
        Ok(Arc::new(Self { id, epoch, backend, claim, files, fate: fate.into() }))
    }

    /// The stage of a writer that is gone, with its note.
    pub(super) fn take_over(
        backend: &Arc<dyn Backend>,
        epoch: u64,
        id: FileId,
    ) -> Result<Option<(Arc<Self>, Option<String>)>> {
        Ok(backend.take_over(id)?.map(|(claim, note)| {
            let files = Mutex::new(Kind::ALL.map(|(kind, _)| id.file(kind)).into());
            let (backend, fate) = (backend.clone(), Fate::Abandon.into());
            (Arc::new(Self { id, epoch, backend, claim: Some(claim), files, fate }), note)
        }))
    }

    pub(super) fn claim(&self) -> Option<&dyn Tenure> {
        self.claim.as_deref()
    }

    pub(super) fn create(&self, kind: Kind) -> Result<Box<dyn Sink>> {
        // Elsewhere a file appears only when it is finished.
        lock(&self.files).extend(self.backend.is_local().then_some(self.id.file(kind)));
        self.backend.create(self.id.file(kind))
    }

    /// Makes the files durable. All are on their way before any is waited for, so that one round
    /// trip, or one commit of a journal, serves them all.
    pub(super) fn finish(&self, mut sinks: Vec<Written>) -> Result<()> {
        sinks.iter_mut().try_for_each(|(_, sink)| sink.flush())?;
        if !self.backend.is_local() {
            lock(&self.files).extend(sinks.iter().map(|&(kind, _)| self.id.file(kind)));
        }
        let started: Vec<_> = sinks.into_iter().map(|(_, sink)| sink.finish()).collect();
        let finished: Vec<_> = started.into_iter().map(Pending::wait).collect();
        let synced =
            finished.into_iter().collect::<Result<()>>().and_then(|()| self.backend.sync());
        // After a failed sync the cache may show bytes that the disk will never hold.
        synced.inspect_err(|_| _ = self.set_fate(Fate::Delete))
    }

    pub(super) fn files(&self) -> Vec<File> {
        lock(&self.files).clone()
    }

    /// Returns the fate that it had.
    pub(super) fn set_fate(&self, fate: Fate) -> Fate {
        std::mem::replace(&mut lock(&self.fate), fate)
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        let fate = *lock(&self.fate);
        if fate == Fate::Delete {
            // What this fails to delete, gc finds.
            _ = self.backend.delete(&self.files());
        }
        self.claim.take().filter(|_| fate != Fate::Abandon).into_iter().for_each(Tenure::release);
    }
}
