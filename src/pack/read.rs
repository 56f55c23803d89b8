//! Reading the packs of a session.

use bytes::Bytes;

use crate::dag::{Dag, Intake, Node};
use crate::error::{Corrupt, Error, Limit, Violation};
use crate::format::Link;
use crate::format::car::{self, Item};
use crate::wire::Decoder;

/// Reads the packs of one session.
#[derive(Default)]
pub(crate) struct Unpacker {
    wants_nothing: bool,
    pack_bytes: u64,
}

impl Unpacker {
    /// For the pack that follows an empty `want`, which may hold no section.
    pub(crate) fn for_nothing() -> Self {
        Self { wants_nothing: true, ..Self::default() }
    }

    /// Stores the pack that `decoder` has entered. Whatever goes wrong, verified blocks are kept.
    pub(crate) async fn read(
        &mut self,
        dag: &mut Dag,
        decoder: &mut Decoder,
        intake: &mut Intake,
        roots: &[Node],
    ) -> Result<(), Error> {
        let mut piece = Bytes::new();
        let read = self.chunks(dag, decoder, intake, &mut piece, roots).await;
        dag.port.unread(piece);
        intake.finish(dag).await.and(read)
    }

    async fn chunks(
        &mut self,
        dag: &mut Dag,
        decoder: &mut Decoder,
        intake: &mut Intake,
        piece: &mut Bytes,
        roots: &[Node],
    ) -> Result<(), Error> {
        let (mut reader, hash) = (car::Reader::pack(dag.limits.frame), dag.graph.hash());
        loop {
            while let Some(mut chunk) = decoder.chunk(piece)? {
                // The quota cuts in at the same byte however the input was split.
                let allowed = usize::try_from(dag.limits.transfer - self.pack_bytes);
                let excess = chunk.len().saturating_sub(allowed.unwrap_or(usize::MAX));
                chunk.truncate(chunk.len() - excess);
                self.pack_bytes += chunk.len() as u64;
                while let Some(item) = reader.next(&mut chunk)? {
                    match item {
                        Item::Section(cid, data) if !self.wants_nothing && hash.owns(&cid) => {
                            intake.accept(cid, data)
                        }
                        other => Self::other(dag, &other, roots)?,
                    }
                    if intake.is_full(dag) {
                        intake.flush(dag).await?;
                    }
                }
                if excess > 0 {
                    return Err(Error::Limit { limit: Limit::Transfer, max: dag.limits.transfer });
                }
            }
            if !decoder.in_pack() {
                return Ok(reader.finish()?);
            }
            let next = intake.read(dag, reader.buffered()).await?;
            *piece = next.ok_or_else(|| dag.port.cut())?;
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
