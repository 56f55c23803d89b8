//! Reading the packs of a session, plain or in batches.

use alloc::vec::Vec;

use bytes::Bytes;

use super::prefix::Prefix;
use crate::dag::{Dag, Intake, Node};
use crate::error::{Corrupt, Error, Limit, Malformed, Violation};
use crate::format::Link;
use crate::format::car::{Item, Reader};
use crate::wire::{Base, Batch, Chunk, Decoder};

/// Reads the packs of one session.
#[derive(Default)]
pub(crate) struct Unpacker {
    wants_nothing: bool,
    /// The acked roots, for as long as a batch may have bases: in the first pack, under `delta`.
    acked: Option<Vec<Node>>,
    prefix: Prefix,
    sections: u64,
    /// The bytes of packs so far, once decoded, and of their bases.
    pack_bytes: u64,
}

/// The bases of a batch were of no use, so the pack was skipped from there on.
pub(crate) struct Refusal {
    /// The sections before that batch.
    pub(crate) sections: u64,
    /// The bases that were looked for, one of which may be damaged.
    pub(crate) bases: Vec<Node>,
}

/// One pack, on its way from the decoder to the store.
struct Pack<'a> {
    dag: &'a mut Dag,
    intake: &'a mut Intake,
    roots: &'a [Node],
    reader: Reader,
}

impl Unpacker {
    /// For the pack that follows an empty `want`, which may hold no section.
    pub(crate) fn for_nothing() -> Self {
        Self { wants_nothing: true, ..Self::default() }
    }

    /// Lets the next pack name as bases what lies under `acked`, and what `intake` receives.
    pub(crate) fn take_bases(&mut self, acked: Vec<Node>, intake: &mut Intake) {
        (self.acked, intake.sections) = (Some(acked), Some(Vec::new()));
    }

    /// Stores the pack that `decoder` has entered. Whatever goes wrong, verified blocks are kept.
    pub(crate) async fn read(
        &mut self,
        dag: &mut Dag,
        decoder: &mut Decoder,
        intake: &mut Intake,
        roots: &[Node],
    ) -> Result<Option<Refusal>, Error> {
        let (mut piece, reader) = (Bytes::new(), Reader::pack(dag.limits.frame));
        let read = self.chunks(Pack { dag, intake, roots, reader }, decoder, &mut piece).await;
        (self.acked, self.prefix, intake.sections) = (None, Prefix::default(), None);
        dag.port.hold_batches(0);
        dag.port.unread(piece);
        intake.finish(dag).await.and(read)
    }

    async fn chunks(
        &mut self,
        mut pack: Pack<'_>,
        decoder: &mut Decoder,
        piece: &mut Bytes,
    ) -> Result<Option<Refusal>, Error> {
        let mut refusal = None;
        loop {
            while let Some(chunk) = decoder.chunk(piece)? {
                match chunk {
                    Chunk::Plain(bytes) if refusal.is_some() => {
                        self.count(pack.dag, bytes.len())?
                    }
                    Chunk::Batch(batch) if refusal.is_some() => self.count(pack.dag, batch.size)?,
                    Chunk::Plain(bytes) => self.plain(&mut pack, bytes).await?,
                    Chunk::Batch(batch) => refusal = self.batch(&mut pack, &batch).await?,
                }
            }
            if !decoder.in_pack() {
                return Ok(pack.reader.finish().map(|()| refusal)?);
            }
            let held = pack.reader.buffered() + decoder.buffered();
            *piece = pack.intake.read(pack.dag, held).await?.ok_or_else(|| pack.dag.port.cut())?;
        }
    }

    #[inline]
    async fn plain(&mut self, pack: &mut Pack<'_>, mut bytes: Bytes) -> Result<(), Error> {
        let Pack { dag, intake, roots, reader } = pack;
        // The quota cuts in at the same byte however the input was split.
        let allowed = usize::try_from(dag.limits.transfer - self.pack_bytes).unwrap_or(usize::MAX);
        let counted = self.count(dag, bytes.len());
        bytes.truncate(allowed);
        while let Some(item) = reader.next(&mut bytes)? {
            match item {
                Item::Section(cid, data) if !self.wants_nothing && dag.graph.hash().owns(&cid) => {
                    self.sections += 1;
                    intake.accept(cid, data);
                }
                other => Self::other(dag, &other, roots)?,
            }
            if intake.is_full(dag) {
                intake.flush(dag).await?;
            }
        }
        counted
    }

    async fn batch(
        &mut self,
        pack: &mut Pack<'_>,
        batch: &Batch,
    ) -> Result<Option<Refusal>, Error> {
        const MISPLACED: Malformed = Malformed("a batch does not hold whole sections");
        if !pack.reader.is_between_sections() {
            return Err(MISPLACED.into());
        }
        self.count(pack.dag, batch.prefix_size)?;
        let acked = match &self.acked {
            _ if batch.bases.is_empty() => &[][..],
            Some(acked) => acked,
            None => return Err(Violation::Contradiction("it names bases where it may not").into()),
        };
        if batch.bases.iter().any(|base| matches!(base, Base::Section(_))) {
            // They are read back from the store.
            pack.intake.finish(pack.dag).await?;
        }
        let sections = pack.intake.sections.as_deref().unwrap_or_default();
        let first = |base| match base {
            Base::Have(number) => acked.get(number as usize).copied(),
            Base::Section(number) => sections.get(number as usize).copied(),
            Base::Child { .. } => None,
        };
        let Some(prefix) = self.prefix.resolve(pack.dag, batch, first).await? else {
            let bases = core::mem::take(&mut self.prefix.nodes);
            return Ok(Some(Refusal { sections: self.sections, bases }));
        };
        let sections = batch.sections(prefix)?;
        pack.dag.port.hold_batches(self.prefix.weight() + sections.len());
        self.plain(pack, sections).await?;
        pack.dag.port.hold_batches(self.prefix.weight());
        if pack.reader.is_between_sections() { Ok(None) } else { Err(MISPLACED.into()) }
    }

    #[inline]
    fn count(&mut self, dag: &Dag, bytes: usize) -> Result<(), Error> {
        let max = dag.limits.transfer;
        self.pack_bytes = self.pack_bytes.saturating_add(bytes as u64);
        if self.pack_bytes > max {
            Err(Error::Limit { limit: Limit::Transfer, max })
        } else {
            Ok(())
        }
    }

    /// Judges a header, or a section that is not acceptable.
    fn other(dag: &Dag, item: &Item, roots: &[Node]) -> Result<(), Error> {
        let hash = dag.graph.hash();
        let asked = roots.iter().map(|&root| dag.graph.link(root));
        let foreign = Corrupt::ForeignRef(hash.name());
        match item {
            Item::Section(cid, _) if !hash.owns(cid) => Err(foreign.into()),
            Item::Section(..) => {
                Err(Violation::Contradiction("it sent a block when nothing was wanted").into())
            }
            Item::Roots(listed) if listed.iter().map(Link::from).eq(asked) => Ok(()),
            Item::Roots(listed) if !listed.iter().all(|root| hash.owns(root)) => {
                Err(foreign.into())
            }
            Item::Roots(_) => {
                Err(Violation::Contradiction("its pack has other roots than were asked for").into())
            }
        }
    }
}
