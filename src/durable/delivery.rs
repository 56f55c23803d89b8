//! What a writer hands to a commit: segments with their index, and receipts.

use std::sync::Arc;

use hashbrown::HashSet;

use super::backend::{Backend, File, FileId, Kind, Sink};
use super::catalog::records::{SEGMENT, file_key};
use super::catalog::{NextView, View};
use super::encoding::{Field, seal, unseal};
use super::fault::Result;
use super::index::IndexRecord;
use super::segment::{Sealed, Segment};
use super::stage::Staging;
use crate::format::{Multihash, Name};

/// New files that are durable, or are about to be.
#[derive(Default)]
pub(super) struct Delivery {
    pub(super) blocks: Option<Sealed>,
    /// Some of the names that the blocks are meant for.
    pub(super) intent: Vec<Name>,
    pub(super) receipts: Vec<Receipt>,
    index: IndexRecord,
}

/// The list of what a push has delivered. Its file is a run of sealed values: first `since` and
/// `names`, and then digests. So whatever a killed writer leaves of it can be read.
pub(super) struct Receipt {
    pub(super) names: Vec<Name>,
    /// The length of the log when the push began.
    since: u64,
    sink: Option<Box<dyn Sink>>,
    pub(super) stage: Arc<Staging>,
}

impl Delivery {
    pub(super) fn new(blocks: Option<Sealed>, intent: Vec<Name>, receipts: Vec<Receipt>) -> Self {
        Self { blocks, intent, receipts, index: IndexRecord::default() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.blocks.is_none() && self.receipts.is_empty()
    }

    /// Makes the files durable.
    pub(super) fn finish(&mut self) -> Result<()> {
        self.index = self.blocks.as_mut().map(Sealed::finish).transpose()?.unwrap_or_default();
        self.receipts.iter_mut().try_for_each(|Receipt { sink, stage, .. }| {
            stage.finish(Vec::from_iter(sink.take().map(|sink| (Kind::Receipt, sink))))
        })
    }

    /// Makes the blocks visible to all, as orphans, and the receipts too.
    pub(super) fn publish(&self, next: &mut NextView) -> Result<()> {
        if let Some(Sealed { segments, stage, .. }) = &self.blocks {
            next.take_in([stage])?;
            list_segments(next, segments);
            let listing =
                IndexRecord { stamp: next.head.clock, seen: next.head.clock, ..self.index };
            next.head.indexes.push(listing);
            next.head.unbound_for(&self.intent, false).orphans.push(listing);
        }
        for Receipt { names, since, stage, .. } in &self.receipts {
            let log = next.log(*since)?;
            let moved: HashSet<_> = log.iter().map(|moved| &moved.name).collect();
            if !names.iter().any(|name| moved.contains(name)) {
                next.take_in([stage])?;
                next.head.unbound_for(names, true).receipts.push(stage.id);
            } else {
                stage.set_fate(super::stage::Fate::Delete);
            }
        }
        Ok(())
    }
}

pub(super) fn list_segments(next: &mut View, segments: &[(File, Segment)]) {
    segments.iter().for_each(|(file, segment)| next.put(file_key(SEGMENT, *file), segment));
}

impl Receipt {
    pub(super) fn new(view: &View, names: &[Name]) -> Result<Self> {
        let stage = Staging::new(&view.backend, view.head.epoch, Some(""))?;
        let (mut sink, start) = (stage.create(Kind::Receipt)?, (view.head.log_len, names.to_vec()));
        sink.write(vec![seal(&start)])?;
        Ok(Self { names: start.1, since: start.0, sink: Some(sink), stage })
    }

    /// The receipt that the writer of `stage` left behind, if any of it can be read.
    pub(super) fn take_over(backend: &dyn Backend, stage: Arc<Staging>) -> Result<Option<Self>> {
        let take_over =
            |((since, names), _)| Self { names, since, sink: None, stage: stage.clone() };
        Ok(Self::read(backend, stage.id)?.map(take_over))
    }

    pub(super) fn add(&mut self, keys: &[Multihash]) -> Result<()> {
        let mut digests = Vec::with_capacity(32 * keys.len());
        keys.iter().for_each(|key| digests.extend_from_slice(key.digest()));
        self.sink.iter_mut().try_for_each(|sink| sink.write(vec![seal(&digests)]))
    }

    /// The start of a receipt, and its digests up to any damage.
    #[allow(clippy::type_complexity)]
    pub(super) fn read(
        backend: &dyn Backend,
        id: FileId,
    ) -> Result<Option<((u64, Vec<Name>), Vec<u8>)>> {
        let read =
            backend.open(id.file(Kind::Receipt)).and_then(|file| file.read(0..1 << 40).wait());
        let bytes = match read {
            Err(fault) if fault.is_damage() => return Ok(None),
            read => read?.bytes,
        };
        let mut rest = &bytes[..];
        let start = unseal(&mut rest).and_then(|(_, mut body)| Field::take(&mut body));
        let runs = std::iter::from_fn(|| Vec::<u8>::take(&mut unseal(&mut rest)?.1));
        Ok(start.map(|start| (start, runs.flatten().collect())))
    }
}
