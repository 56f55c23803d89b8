//! One direction of a session, as JSON that people can read and programs can compare.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::format::car::{Item, Reader};
use crate::wire::{Batch, Decoder, Frame, Hello, Message, Refs, Resolved, Want, Wanted};
use crate::{Bytes, Cid, Error, Formats, HashFn, Limits, MemoryStore, Name};

/// How a [`Transcript`] shows a byte string.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// As its length.
    Sizes,
    /// In hex.
    Bytes,
}

/// Decodes what one side wrote, under the hash function in its `hello`.
#[derive(Debug)]
pub struct Transcript {
    /// Each message so far, as its fields. A pack also gets its `roots` and `sections`, and the
    /// sizes of its compressed `batches`. Those whose bases are not at hand list no sections.
    pub messages: Vec<Value>,
    detail: Detail,
    decoder: Decoder,
    pack: Reader,
    /// The blocks of the source, and the CIDs by which a batch names them as bases.
    blocks: Option<MemoryStore>,
    acked: Vec<Cid>,
    sections: Vec<Cid>,
}

impl Transcript {
    /// Starts before `hello`.
    pub fn new(detail: Detail) -> Self {
        let decoder = Decoder::new(HashFn::default(), Limits::default());
        Self {
            messages: Vec::new(),
            detail,
            decoder,
            pack: Reader::pack(usize::MAX),
            blocks: None,
            acked: Vec::new(),
            sections: Vec::new(),
        }
    }

    /// Decodes batches that have bases too, given the blocks of their source.
    #[must_use]
    pub fn with_blocks(self, blocks: MemoryStore) -> Self {
        Self { blocks: Some(blocks), ..self }
    }

    /// Takes the next bytes, split anywhere.
    pub fn read(&mut self, mut piece: Bytes) -> Result<(), Error> {
        while let Some(frame) = self.decoder.next(&mut piece)? {
            match frame {
                Frame::Message(message) => {
                    if let Message::Hello(hello) = &message {
                        let hash = Formats::default().hash(&hello.hash);
                        self.decoder.set_hash(hash.unwrap_or_default());
                    }
                    if let Message::Ack { roots, .. } = &message {
                        self.acked.extend(roots);
                    }
                    self.messages.push(self.detail.fields(&message));
                }
                Frame::Chunk(chunk) => self.chunk(chunk)?,
                Frame::Batch(batch) => self.batch(&batch)?,
                Frame::EndOfPack => {
                    std::mem::replace(&mut self.pack, Reader::pack(usize::MAX)).finish()?;
                }
            }
        }
        Ok(())
    }

    /// Whether the bytes so far end between two messages.
    pub fn is_whole(&self) -> bool {
        self.decoder.is_idle()
    }

    fn batch(&mut self, batch: &Batch) -> Result<(), Error> {
        let Batch { size, bases, prefix_size, frame, .. } = batch;
        let sizes = json!({ "bytes": size, "compressed": frame.len(), "bases": bases.len(), "base_bytes": prefix_size });
        if let Some(Value::Array(batches)) =
            self.messages.last_mut().map(|pack| &mut pack["batches"])
        {
            batches.push(sizes);
        }
        let block = |cid: &Cid| self.blocks.as_ref()?.block(cid);
        match batch.prefix(&self.acked, &self.sections, block) {
            Some(prefix) => self.chunk(batch.sections(&prefix)?),
            None => Ok(()),
        }
    }

    fn chunk(&mut self, mut chunk: Bytes) -> Result<(), Error> {
        while let (Some(item), Some(pack)) = (self.pack.next(&mut chunk)?, self.messages.last_mut())
        {
            match (item, &mut pack["sections"]) {
                (Item::Section(cid, data), Value::Array(sections)) => {
                    self.sections.extend(self.blocks.is_some().then_some(cid));
                    let bytes = self.detail.show(&data);
                    sections.push(json!({ "cid": cid.to_string(), "bytes": bytes }));
                }
                (Item::Section(..), _) => {}
                (Item::Roots(roots), _) => pack["roots"] = texts(&roots),
            }
        }
        Ok(())
    }
}

impl Detail {
    /// The fields of `message`, with links as text.
    pub fn fields(self, message: &Message) -> Value {
        let mut fields = match message {
            Message::Hello(Hello { hash, caps, op }) => {
                json!({ "v": 1, "hash": hash, "caps": caps, "op": op.map(|op| op.as_str()) })
            }
            Message::Refs(Refs { refs, force, mirror, repair, holes, partial }) => json!({
                "holes": (!holes.is_empty()).then(|| by_name(holes, record)),
                "partial": partial.then_some(true),
                "refs": bindings(refs),
                "force": optional(texts(force)),
                "mirror": optional(texts(mirror)),
                "repair": repair.then_some(true),
            }),
            Message::Want(Want { roots, names, mirror, force, holes, depth }) => json!({
                "holes": holes.then_some(true),
                "depth": depth,
                "roots": roots.iter().map(wanted).collect::<Value>(),
                "names": bindings(names),
                "mode": if *mirror { "mirror" } else { "add" },
                "force": optional(texts(force)),
            }),
            Message::Filter(filter) => {
                json!({ "m": filter.m(), "k": filter.k(), "bits": self.show(filter.bits()) })
            }
            Message::Have { roots, last } => {
                json!({ "roots": texts(roots), "last": last.then_some(true) })
            }
            Message::Ack { roots, resolved } => {
                let resolved = resolved.iter().map(|entry| self.resolved(entry)).collect();
                json!({ "roots": texts(roots), "resolved": optional(resolved) })
            }
            Message::Pack => json!({ "sections": [] }),
            Message::Batches => json!({ "sections": [], "batches": [] }),
            Message::Again { sections } => json!({ "sections": sections }),
            Message::Missing(refs) => json!({ "refs": texts(refs) }),
            Message::Holes(names) => json!({ "names": by_name(names, |refs| texts(refs)) }),
            Message::Done | Message::Wait => json!({}),
            Message::RefStatus { name, status, old, reason } => json!({
                "name": name.as_str(),
                "status": status.as_str(),
                "old": old.map(|old| old.to_string()),
                "reason": reason,
            }),
            Message::Mirrored { deleted, kept, refused } => {
                let refused = (!refused.is_empty()).then(|| by_name(refused, |why| json!(why)));
                json!({ "deleted": texts(deleted), "kept": texts(kept), "refused": refused })
            }
            Message::Error { code, message } => json!({ "code": code, "message": message }),
        };
        fields["t"] = message.kind().into();
        if let Value::Object(fields) = &mut fields {
            fields.retain(|_, value| !value.is_null());
        }
        fields
    }

    fn resolved(self, Resolved { target, proof }: &Resolved) -> Value {
        let proof: Value = proof.iter().map(|block| self.show(block)).collect();
        json!({ "ref": target.to_string(), "proof": proof })
    }

    fn show(self, bytes: &[u8]) -> Value {
        if self == Self::Sizes { bytes.len().into() } else { hex::encode(bytes).into() }
    }
}

fn wanted(Wanted { root, path }: &Wanted) -> Value {
    match path {
        Some(path) => json!({ "root": root.to_string(), "path": path.as_str() }),
        None => root.to_string().into(),
    }
}

fn bindings(names: &BTreeMap<Name, Cid>) -> Value {
    names.iter().map(|(name, cid)| (name.to_string(), cid.to_string())).collect()
}

fn texts(items: &[impl ToString]) -> Value {
    items.iter().map(ToString::to_string).collect()
}

fn optional(list: Value) -> Option<Value> {
    Some(list).filter(|list| *list != json!([]))
}

fn by_name<T>(map: &BTreeMap<Name, T>, show: impl Fn(&T) -> Value) -> Value {
    map.iter().map(|(name, value)| (name.to_string(), show(value))).collect()
}

fn record(holes: &crate::Holes) -> Value {
    let set = holes.missing.map(|set| set.to_string());
    let (thin, kept) = (optional(texts(&holes.thin)), optional(texts(&holes.kept)));
    let mut record = json!({ "thin": thin, "kept": kept, "count": set.as_ref().map(|_| holes.count), "missing": set });
    record
        .as_object_mut()
        .into_iter()
        .for_each(|fields| fields.retain(|_, value| !value.is_null()));
    record
}
