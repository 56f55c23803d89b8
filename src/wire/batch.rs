//! A compressed stretch of a pack, and the blocks that it is compressed against.

use alloc::{vec, vec::Vec};

use bytes::{Buf, BufMut, Bytes};
use cid::Cid;

use super::zstd;
use crate::error::{Error, Limit, Malformed};
use crate::format::{Formats, HashFn, Link, varint};

/// Whole sections of a pack, as one zstd frame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch {
    /// The bytes of the sections.
    pub size: usize,
    /// The blocks that, joined, are the frame's prefix.
    pub bases: Vec<Base>,
    /// The bytes in those blocks.
    pub prefix_size: usize,
    /// The hash of [`Self::TAG`] and then the prefix, which shows that the source knows it.
    /// It is empty if there are no bases.
    pub proof: Bytes,
    /// The zstd frame.
    pub frame: Bytes,
}

/// A block that the sink holds, named by how the source knows that it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    /// The root with this number among all that were acked.
    Have(u32),
    /// The block with this number among all that the session has carried.
    Section(u32),
    /// A child of an earlier base that is not a `Section`.
    Child {
        /// The place of that base in the batch.
        parent: u32,
        /// The place of the child among its stored children.
        index: u32,
    },
}

impl Batch {
    /// The most bytes of sections, and the most of bases.
    pub const MAX_SIZE: usize = 8 << 20;
    /// The most bases.
    pub const MAX_BASES: usize = 1 << 16;
    /// What the proof hashes before the prefix.
    pub const TAG: &[u8; 16] = b"dagsync bases 1\n";
    /// The most bytes on the wire.
    pub(crate) const MAX_ENCODED: usize = 9 << 20;

    /// Parses a compressed chunk, in a session whose stores use `hash`.
    pub fn decode(body: Bytes, hash: HashFn) -> Result<Self, Error> {
        let rest = &mut &body[..];
        let size = bounded(rest, Limit::Batch, Self::MAX_SIZE)?;
        if size == 0 {
            return Err(Malformed("a batch is empty").into());
        }
        let mut bases = Vec::new();
        for _ in 0..bounded(rest, Limit::Bases, Self::MAX_BASES)? {
            bases.push(Base::take(rest, &bases)?);
        }
        let (mut prefix_size, mut proof) = (0, &[][..]);
        if !bases.is_empty() {
            prefix_size = bounded(rest, Limit::Batch, Self::MAX_SIZE)?;
            proof = rest.split_off(..hash.digest_len()).ok_or(Malformed("a batch is cut short"))?;
        }
        let (proof, frame) = (body.slice_ref(proof), body.slice(body.len() - rest.remaining()..));
        Ok(Self { size, bases, prefix_size, proof, frame })
    }

    /// Appends all of its chunk but the frame, which comes last.
    pub fn put_head(&self, out: &mut impl BufMut) {
        let mut head = vec![];
        varint::put(&mut head, self.size as u64);
        varint::put(&mut head, self.bases.len() as u64);
        for (&base, place) in self.bases.iter().zip(0..) {
            let (kind, number) = match base {
                Base::Have(number) => (0, number),
                Base::Section(number) => (1, number),
                Base::Child { parent, index } => (1 + place - u64::from(parent), index),
            };
            varint::put(&mut head, kind);
            varint::put(&mut head, number.into());
        }
        if !self.bases.is_empty() {
            varint::put(&mut head, self.prefix_size as u64);
            head.extend(&self.proof);
        }
        varint::put(out, 2 * (head.len() + self.frame.len()) as u64 + 1);
        out.put_slice(&head);
    }

    /// The blocks of the bases, joined, for a tool that has them at hand. A sink does not use it.
    ///
    /// `acked` and `sections` are the CIDs that the source has acked and sent so far.
    pub fn prefix(
        &self,
        acked: &[Cid],
        sections: &[Cid],
        block: impl Fn(&Cid) -> Option<Bytes>,
    ) -> Option<Vec<u8>> {
        let (formats, mut found) = (Formats::default(), Vec::<(Cid, Bytes)>::new());
        for &base in &self.bases {
            let cid = match base {
                Base::Have(number) => *acked.get(number as usize)?,
                Base::Section(number) => *sections.get(number as usize)?,
                Base::Child { parent, index } => {
                    let ((cid, data), mut children) = (found.get(parent as usize)?, Vec::new());
                    let mut note = |link: Link<'_>| {
                        children.push(link.to_cid());
                        Ok(())
                    };
                    formats
                        .children(formats.hash_of(cid.into())?, cid.into(), data, &mut note)
                        .ok()?;
                    (*children.get(index as usize)?)?
                }
            };
            found.push((cid, block(&cid)?));
        }
        Some(found.into_iter().flat_map(|(_, data)| data).collect())
    }

    /// The sections, given the blocks of the bases, joined. It does not check the proof.
    pub fn sections(&self, prefix: &[u8]) -> Result<Bytes, Error> {
        zstd::decode(&self.frame, prefix, self.size).map(Bytes::from)
    }
}

impl Base {
    fn take(input: &mut &[u8], earlier: &[Self]) -> Result<Self, Malformed> {
        const NO_PARENT: Malformed = Malformed("a base is the child of no base under a have");
        let kind = varint::take(input)?;
        let number = u32::try_from(varint::take(input)?)
            .map_err(|_| Malformed("the number of a base is too large"))?;
        Ok(match kind {
            0 => Self::Have(number),
            1 => Self::Section(number),
            _ => {
                let parent = (earlier.len() as u64).checked_sub(kind - 1).ok_or(NO_PARENT)?;
                // A peer chooses the links in what it sends, so those give it no right to anything.
                if matches!(earlier[parent as usize], Self::Section(_)) {
                    return Err(NO_PARENT);
                }
                Self::Child { parent: parent as u32, index: number }
            }
        })
    }
}

fn bounded(input: &mut &[u8], limit: Limit, max: usize) -> Result<usize, Error> {
    let value = usize::try_from(varint::take(input)?).ok();
    value.filter(|&value| value <= max).ok_or_else(|| Error::limit(limit, max))
}
