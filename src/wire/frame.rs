//! One direction of a session, cut into messages and the chunks of packs.

use alloc::boxed::Box;

use bytes::Bytes;

use super::{Batch, Capability, Hello, Message};
use crate::error::{Error, Limit, Malformed};
use crate::format::{HashFn, Length, Records};
use crate::terms::Limits;

/// What a busy side writes between two frames or chunks, if [`Capability::Keepalive`] is in effect.
pub const KEEPALIVE: [u8; 2] = [0x80, 0];

/// What a [`Decoder`] finds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Frame {
    /// A whole message.
    Message(Message),
    /// The next bytes of a pack: a chunk, or as much of one as has arrived.
    Chunk(Bytes),
    /// A compressed chunk.
    Batch(Batch),
    /// The terminator of a pack.
    EndOfPack,
}

/// What a pack is made of.
pub(crate) enum Chunk {
    Plain(Bytes),
    Batch(Box<Batch>),
}

/// Decodes what one side of a session writes, from input that is split anywhere.
///
/// It skips keepalives if that side's `hello` lists them.
#[derive(Debug)]
pub struct Decoder {
    hash: HashFn,
    limits: Limits,
    greeted: bool,
    records: Records,
    pack: Option<OpenPack>,
    message_bytes: usize,
}

#[derive(Debug, Default)]
struct OpenPack {
    prefix: Length,
    /// Whether the lowest bit of each length says if the chunk is compressed.
    batches: bool,
    /// What is still to come of a plain chunk.
    left: usize,
}

impl Decoder {
    /// The least that an entry of a list counts for. It may take one byte on the wire, but not
    /// once it is decoded.
    const ITEM_BYTES: usize = 16;

    /// Starts before `hello`, expecting refs of `hash`.
    pub fn new(hash: HashFn, limits: Limits) -> Self {
        let records = Records::default();
        Self { hash, limits, greeted: false, records, pack: None, message_bytes: 0 }
    }

    /// Expects refs of `hash` from now on, for a reader that learns it from `hello`.
    pub fn set_hash(&mut self, hash: HashFn) {
        self.hash = hash;
    }

    /// The next frame, or `None` once all of `input` is consumed.
    pub fn next(&mut self, input: &mut Bytes) -> Result<Option<Frame>, Error> {
        if !self.in_pack() {
            return Ok(self.message(input)?.map(Frame::Message));
        }
        Ok(match self.chunk(input)? {
            Some(Chunk::Plain(chunk)) => Some(Frame::Chunk(chunk)),
            Some(Chunk::Batch(batch)) => Some(Frame::Batch(*batch)),
            None => (!self.in_pack()).then_some(Frame::EndOfPack),
        })
    }

    /// Whether the input so far ends between two messages.
    pub fn is_idle(&self) -> bool {
        !self.in_pack() && self.records.is_idle()
    }

    /// Takes a keepalive for a malformed length, since our own `hello` did not list them.
    pub(crate) fn refuse_keepalives(&mut self) {
        self.records.prefix.skips_keepalives = false;
    }

    pub(crate) fn in_pack(&self) -> bool {
        self.pack.is_some()
    }

    /// Discards `input` up to the end of the pack. Returns whether more of the pack is to come.
    pub(crate) fn skip_pack(&mut self, mut input: Bytes) -> bool {
        loop {
            match self.chunk(&mut input) {
                Ok(Some(_)) => {}
                Ok(None) => return self.in_pack(),
                Err(_) => return false,
            }
        }
    }

    /// The bytes of all messages so far, an unfinished one included.
    pub(crate) fn message_bytes(&self) -> usize {
        self.message_bytes.saturating_add(self.records.partial().len())
    }

    /// Says that the messages so far are no longer held.
    pub(crate) fn forget_messages(&mut self) {
        self.message_bytes = 0;
    }

    pub(crate) fn message(&mut self, input: &mut Bytes) -> Result<Option<Message>, Error> {
        let max = if self.greeted { self.limits.frame } else { self.limits.hello };
        let body = self.records.next(input, max)?;
        // Another protocol's greeting is refused at its second byte, not awaited in full.
        match body.as_deref().unwrap_or(self.records.partial()).first() {
            Some(byte) if byte >> 5 == 5 => {}
            None if body.is_none() => {}
            _ => return Err(Malformed("a message is not a CBOR map").into()),
        }
        let Some(body) = body else { return Ok(None) };
        let (message, items) = Message::decode_counting(&body, self.hash, self.limits.items)?;
        let weight = body.len().max(items.saturating_mul(Self::ITEM_BYTES));
        self.message_bytes = self.message_bytes.saturating_add(weight);
        match &message {
            Message::Hello(Hello { caps, .. }) if !self.greeted => {
                let listed = caps.iter().any(|word| word == Capability::Keepalive.as_str());
                self.records.prefix.skips_keepalives = listed;
            }
            Message::Pack | Message::Batches => {
                let chunks = self.pack.insert(OpenPack::default());
                chunks.batches = message == Message::Batches;
                chunks.prefix.skips_keepalives = self.records.prefix.skips_keepalives;
            }
            _ => {}
        }
        self.greeted = true;
        Ok(Some(message))
    }

    /// The next part of the pack. `None` at the end of `input` or of the pack.
    #[inline]
    pub(crate) fn chunk(&mut self, input: &mut Bytes) -> Result<Option<Chunk>, Error> {
        let Some(chunks) = &mut self.pack else { return Ok(None) };
        if chunks.left == 0 && self.records.is_idle() {
            // A plain run of sections is passed on as it comes, so only each section has a limit.
            let max = if chunks.batches { Length::CEILING } else { self.limits.frame };
            match chunks.prefix.read(input, max)? {
                None => return Ok(None),
                Some(0) => {
                    self.pack = None;
                    return Ok(None);
                }
                Some(len) if !chunks.batches => chunks.left = len,
                Some(len) if len % 2 == 0 => chunks.left = len / 2,
                Some(len) if len / 2 <= Batch::MAX_ENCODED => self.records.expect(len / 2),
                Some(_) => return Err(Error::limit(Limit::Batch, Batch::MAX_ENCODED)),
            }
        }
        if chunks.left == 0 {
            let Some(body) = self.records.next(input, Batch::MAX_ENCODED)? else { return Ok(None) };
            return Ok(Some(Chunk::Batch(Box::new(Batch::decode(body, self.hash)?))));
        }
        let count = chunks.left.min(input.len());
        chunks.left -= count;
        Ok((count > 0).then(|| Chunk::Plain(input.split_to(count))))
    }

    /// The bytes of an unfinished batch.
    pub(crate) fn buffered(&self) -> usize {
        self.records.partial().len()
    }
}
