//! The strict decoding of messages.

use alloc::{collections::BTreeMap, vec::Vec};

use bytes::Bytes;
use cid::Cid;
use minicbor::data::Type;

use super::message::{Hello, Message, Op, Refs, Resolved, VERSION, Verdict, Want, Wanted};
use super::{Bloom, Encode};
use crate::error::{Corrupt, Error, Limit, Malformed, PeerText, Unsupported};
use crate::format::cbor::{self, Token};
use crate::format::{HashFn, Holes, Link, Name, Path, Pattern};

impl Message {
    /// Parses the body of a frame, in a session whose stores use `hash`.
    ///
    /// A list or map with more than `max_items` entries is refused, and so is a message with more
    /// than three times as many in all.
    pub fn decode(body: &Bytes, hash: HashFn, max_items: usize) -> Result<Self, Error> {
        Self::decode_counting(body, hash, max_items).map(|(message, _)| message)
    }

    /// Also returns the number of entries in all its lists and maps.
    pub(super) fn decode_counting(
        body: &Bytes,
        hash: HashFn,
        max_items: usize,
    ) -> Result<(Self, usize), Error> {
        let field = |key| cbor::field(body, key)?.map(|mut at| cbor::token(&mut at)).transpose();
        let Some(Token::Text(kind)) = field("t")? else {
            return Err(Corrupt::MissingField("t").into());
        };
        // A later version may have any fields at all, so `v` is judged before the rest.
        if kind == b"hello"
            && let Some(Token::Uint(version)) = field("v")?
            && version != VERSION
        {
            return Err(Unsupported::Version(version).into());
        }

        let mut reader =
            Fields { d: minicbor::Decoder::new(body), body, hash, max_items, items: 0 };
        let message = reader.message(kind)?;
        // The decoder tolerates long forms, repeated keys and trailing bytes. The encoder has none.
        if cbor::encode_about(body.len(), |e| message.write(e)) != *body {
            return Err(Malformed("a message has an unknown field or is not canonical CBOR").into());
        }
        Ok((message, reader.items))
    }
}

/// Reads fields in map order, the only order in which they may come.
struct Fields<'a> {
    d: minicbor::Decoder<'a>,
    body: &'a Bytes,
    hash: HashFn,
    max_items: usize,
    items: usize,
}

impl<'a> Fields<'a> {
    fn message(&mut self, kind: &[u8]) -> Result<Message, Error> {
        typed(self.d.map())?;
        if kind == b"filter" {
            let (k, m) = (self.key("k")?.uint()?, self.key("m")?.uint()?);
            self.key("t")?.text()?;
            return Ok(Message::Filter(Bloom::new(m, k, self.key("bits")?.bytes()?.to_vec())?));
        }
        Ok(match self.key("t")?.text()? {
            "hello" => {
                self.key("v")?.uint()?;
                Message::Hello(Hello {
                    op: self.optional("op", |r| r.word(Op::from_word).map(Some))?,
                    caps: self.key("caps")?.list(|r| r.text().map(Into::into))?,
                    hash: self.key("hash")?.text()?.into(),
                })
            }
            "refs" => Message::Refs(Refs {
                refs: self.key("refs")?.bindings()?,
                force: self.optional("force", |r| r.list(Self::name))?,
                holes: self.optional("holes", |r| r.by_name(Self::holes))?,
                mirror: self.optional("mirror", |r| r.list(Self::pattern))?,
                repair: self.optional("repair", |r| typed(r.d.bool()))?,
                partial: self.optional("partial", |r| typed(r.d.bool()))?,
            }),
            "want" => Message::Want(Want {
                mirror: self
                    .key("mode")?
                    .word(|mode| ["add", "mirror"].contains(&mode).then_some(mode == "mirror"))?,
                depth: self
                    .optional("depth", |r| Ok(Some(r.uint()?).filter(|&depth| depth > 0)))?,
                force: self.optional("force", |r| r.list(Self::name))?,
                holes: self.optional("holes", |r| typed(r.d.bool()))?,
                names: self.key("names")?.bindings()?,
                roots: self.key("roots")?.list(Self::wanted)?,
            }),
            "have" => Message::Have {
                last: self.optional("last", |r| typed(r.d.bool()))?,
                roots: self.key("roots")?.list(Self::link)?,
            },
            "ack" => Message::Ack {
                roots: self.key("roots")?.list(Self::link)?,
                resolved: self.optional("resolved", |r| r.list(Self::resolved))?,
            },
            "pack" => Message::Pack,
            "batches" => Message::Batches,
            "again" => Message::Again { sections: self.key("sections")?.uint()? },
            "missing" => match self.key("refs")?.list(Self::link)? {
                refs if refs.is_empty() => return Err(Malformed("`missing` lists nothing").into()),
                refs => Message::Missing(refs),
            },
            "holes" => Message::Holes(self.key("names")?.by_name(|r| r.list(Self::link))?),
            "done" => Message::Done,
            "wait" => Message::Wait,
            "ref-status" => Message::RefStatus {
                old: self.optional("old", |r| r.link().map(Some))?,
                name: self.key("name")?.name()?,
                reason: self
                    .optional("reason", |r| Ok(Some(r.text()?).filter(|text| !text.is_empty())))?
                    .map(Into::into),
                status: self.key("status")?.word(Verdict::from_word)?,
            },
            "mirrored" => Message::Mirrored {
                kept: self.key("kept")?.list(Self::name)?,
                deleted: self.key("deleted")?.list(Self::name)?,
                refused: self.optional("refused", |r| r.by_name(|r| r.text().map(Into::into)))?,
            },
            "error" => Message::Error {
                code: self.key("code")?.text()?.into(),
                message: self.key("message")?.text()?.into(),
            },
            unknown => return Err(Corrupt::MessageType(PeerText::new(unknown)).into()),
        })
    }

    fn wanted(&mut self) -> Result<Wanted, Error> {
        if typed(self.d.datatype())? != Type::Map {
            return Ok(Wanted { root: self.link()?, path: None });
        }
        typed(self.d.map())?;
        let path =
            Path::new(self.key("path")?.text()?).map_err(|_| Malformed("a path is invalid"))?;
        Ok(Wanted { root: self.key("root")?.link()?, path: Some(path) })
    }

    fn resolved(&mut self) -> Result<Resolved, Error> {
        typed(self.d.map())?;
        Ok(Resolved {
            target: self.key("ref")?.link()?,
            proof: self.key("proof")?.list(|r| Ok(r.body.slice_ref(r.bytes()?)))?,
        })
    }

    fn key(&mut self, key: &'static str) -> Result<&mut Self, Error> {
        match self.d.str() {
            Ok(found) if found == key => Ok(self),
            _ => Err(Corrupt::MissingField(key).into()),
        }
    }

    fn optional<T: Default>(
        &mut self,
        key: &'static str,
        read: impl FnOnce(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        match self.d.probe().str() {
            Ok(found) if found == key => read(self.key(key)?),
            _ => Ok(T::default()),
        }
    }

    fn list<T>(&mut self, read: impl Fn(&mut Self) -> Result<T, Error>) -> Result<Vec<T>, Error> {
        let len = typed(self.d.array())?;
        self.entries(len, read)
    }

    fn bindings(&mut self) -> Result<BTreeMap<Name, Cid>, Error> {
        self.by_name(Self::link)
    }

    fn by_name<T>(
        &mut self,
        read: impl Fn(&mut Self) -> Result<T, Error>,
    ) -> Result<BTreeMap<Name, T>, Error> {
        let len = typed(self.d.map())?;
        Ok(self.entries(len, |r| Ok((r.name()?, read(r)?)))?.into_iter().collect())
    }

    fn holes(&mut self) -> Result<Holes, Error> {
        // The next name may be spelled like a field, so only so many are looked for.
        let mut left = typed(self.d.map())?.unwrap_or(0);
        let mut has = |reader: &mut Self, key| {
            let found = left > 0 && reader.d.probe().str().is_ok_and(|found| found == key);
            left -= u64::from(found);
            found
        };
        let mut holes = Holes::default();
        if has(self, "kept") {
            holes.kept = self.key("kept")?.list(Self::link)?;
        }
        if has(self, "thin") {
            holes.thin = self.key("thin")?.list(Self::link)?;
        }
        if has(self, "count") {
            holes.count = self.key("count")?.uint()?;
            holes.missing = Some(self.key("missing")?.link()?);
        }
        if holes.is_whole() { Err(Malformed("a name's holes are empty").into()) } else { Ok(holes) }
    }

    fn entries<T>(
        &mut self,
        len: Option<u64>,
        read: impl Fn(&mut Self) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        let len = self.count(len)?;
        // Only as many as there are bytes for are taken on trust.
        let likely = len.min((self.body.len() - self.d.position()) / cbor::LINK_LEN);
        let mut entries = Vec::with_capacity(likely);
        for _ in 0..len {
            entries.push(read(self)?);
        }
        Ok(entries)
    }

    fn count(&mut self, len: Option<u64>) -> Result<usize, Error> {
        let len = len.ok_or(Malformed("a list has no definite length"))?;
        let left = self.body.len() - self.d.position();
        let len = usize::try_from(len).ok().filter(|&len| len <= left);
        let len = len.ok_or(Malformed("a list is longer than its message"))?;
        // A `want` has three full lists at most. Proofs nest, and would square the limit.
        self.items = self.items.saturating_add(len);
        if len > self.max_items || self.items > self.max_items.saturating_mul(3) {
            return Err(Error::limit(Limit::Items, self.max_items));
        }
        Ok(len)
    }

    fn link(&mut self) -> Result<Cid, Error> {
        if typed(self.d.tag())?.as_u64() != cbor::LINK_TAG {
            return Err(Malformed("a CBOR tag is not 42").into());
        }
        let cid = Link::parse(cbor::link_content(self.bytes()?)?)?.to_cid();
        Ok(cid.filter(|cid| self.hash.owns(cid)).ok_or(Corrupt::ForeignRef(self.hash.name()))?)
    }

    fn name(&mut self) -> Result<Name, Error> {
        Ok(Name::new(self.text()?).map_err(|_| Malformed("a name is invalid"))?)
    }

    fn pattern(&mut self) -> Result<Pattern, Error> {
        Ok(Pattern::new(self.text()?).map_err(|_| Malformed("a pattern is invalid"))?)
    }

    fn word<T>(&mut self, parse: impl FnOnce(&str) -> Option<T>) -> Result<T, Error> {
        Ok(parse(self.text()?).ok_or(Malformed("a field has an unknown value"))?)
    }

    fn text(&mut self) -> Result<&'a str, Error> {
        typed(self.d.str())
    }

    fn bytes(&mut self) -> Result<&'a [u8], Error> {
        typed(self.d.bytes())
    }

    fn uint(&mut self) -> Result<u64, Error> {
        typed(self.d.u64())
    }
}

fn typed<T>(result: Result<T, minicbor::decode::Error>) -> Result<T, Error> {
    Ok(result.map_err(|_| Malformed("a field is cut short or has the wrong type"))?)
}
