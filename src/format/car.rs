//! CAR headers and sections, for files and for a session's packs alike.

use alloc::vec::Vec;

use bytes::{Buf, BufMut, Bytes};
use cid::Cid;

use super::cbor::{self, Token};
use super::{Codec, Link, Records, varint};
use crate::error::{Error, Malformed, Unsupported};

/// The canonical header of a CARv1 with these roots, with its length before it.
pub fn header(roots: &[Cid]) -> Vec<u8> {
    header_of(roots.iter().map(Link::from))
}

pub(crate) fn header_of<'a>(roots: impl ExactSizeIterator<Item = Link<'a>>) -> Vec<u8> {
    let (mut record, mut prefix) = (header_body(roots), Vec::new());
    varint::put(&mut prefix, record.len() as u64);
    record.splice(..0, prefix);
    record
}

fn header_body<'a>(roots: impl ExactSizeIterator<Item = Link<'a>>) -> Vec<u8> {
    cbor::encode_about(32 + roots.len() * cbor::LINK_LEN, |e| {
        cbor::write_list(e.map(2)?.str("roots")?, roots, cbor::write_link)?;
        e.str("version")?.u8(1)?.ok()
    })
}

/// Appends all of a section but its data: the length and the CID.
#[inline]
pub fn put_section_head(out: &mut impl BufMut, cid: Link<'_>, data_len: usize) {
    varint::put(out, (cid.encoded_len() + data_len) as u64);
    cid.put(out);
}

/// The size of a whole section.
#[inline]
pub fn section_len(cid: Link<'_>, data_len: usize) -> usize {
    let body = cid.encoded_len() + data_len;
    varint::len(body as u64) + body
}

/// What a [`Reader`] finds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Item {
    /// The header's roots. It comes first, and once.
    Roots(Vec<Cid>),
    /// A CID and bytes that are not yet verified.
    Section(Cid, Bytes),
}

/// Reads a CAR from input that is split anywhere.
#[derive(Debug)]
pub struct Reader {
    /// Whether this is a session's pack, which has exactly one form.
    strict: bool,
    max_section: usize,
    state: State,
    records: Records,
    position: u64,
    item_start: u64,
    /// Where the payload of a CARv2 ends.
    end: Option<u64>,
    inline_roots: Vec<InlineRoot>,
}

/// A root of a file that carries its own content.
#[derive(Debug)]
pub(crate) struct InlineRoot {
    /// Its place among all the roots.
    pub(crate) place: usize,
    pub(crate) codec: u64,
    pub(crate) data: Bytes,
}

#[derive(Debug)]
enum State {
    Header,
    /// Collecting the fixed-size header of a CARv2.
    V2Header(Vec<u8>),
    /// Skipping to the payload of a CARv2, which starts here.
    V2Gap(u64),
    Sections,
    /// After a zero length, where only more zeros may follow.
    Padding,
}

impl Reader {
    const V2_HEADER_LEN: usize = 40;

    /// Reads a file as real tools write them: version 1 or 2, padded or not.
    ///
    /// Identity roots and sections name no stored block, so they are left out.
    pub fn file(max_section: usize) -> Self {
        Self {
            strict: false,
            max_section,
            state: State::Header,
            records: Records::default(),
            position: 0,
            item_start: 0,
            end: None,
            inline_roots: Vec::new(),
        }
    }

    /// Reads a session's pack: a CARv1 with a canonical header and no padding.
    pub fn pack(max_section: usize) -> Self {
        Self { strict: true, ..Self::file(max_section) }
    }

    /// The next item, or `None` once all of `input` is consumed.
    #[inline]
    pub fn next(&mut self, input: &mut Bytes) -> Result<Option<Item>, Error> {
        loop {
            // What follows the payload of a CARv2 is an index, which reading in order does not need.
            if let Some(end) = self.end {
                input.truncate(usize::try_from(end - self.position).unwrap_or(usize::MAX));
            }
            if input.is_empty() {
                return Ok(None);
            }
            if self.records.is_idle() && matches!(self.state, State::Header | State::Sections) {
                self.item_start = self.position;
            }
            let before = input.len();
            let item = self.step(input)?;
            self.position += (before - input.len()) as u64;
            if item.is_some() {
                return Ok(item);
            }
        }
    }

    /// Checks that the input may end here.
    pub fn finish(&self) -> Result<(), Malformed> {
        let whole = self.records.is_idle() && self.end.is_none_or(|end| end == self.position);
        match self.state {
            State::Sections | State::Padding if whole => Ok(()),
            State::Sections | State::Padding => Err(Malformed("the CAR ends inside a section")),
            _ => Err(Malformed("the CAR ends before its header does")),
        }
    }

    /// Where the item that was read last, or is being read, starts.
    pub fn offset(&self) -> u64 {
        self.item_start
    }

    /// Takes the roots that [`Item::Roots`] left out.
    pub(crate) fn take_inline_roots(&mut self) -> Vec<InlineRoot> {
        core::mem::take(&mut self.inline_roots)
    }

    /// Whether the input so far ends after the header or a section.
    pub(crate) fn is_between_sections(&self) -> bool {
        matches!(self.state, State::Sections) && self.records.is_idle()
    }

    pub(crate) fn buffered(&self) -> usize {
        self.records.partial().len()
    }

    #[inline]
    fn step(&mut self, input: &mut Bytes) -> Result<Option<Item>, Error> {
        match &mut self.state {
            State::Sections => {
                // A source hands over a large block as a piece of its own, right after its CID.
                if !self.records.partial().is_empty()
                    && let Ok(link) = Link::parse(self.records.partial())
                    && let Some(cid) = link.to_cid().filter(|_| link.inline().is_none())
                    && let Some(data) = self.records.take_rest(input)
                {
                    return Ok(Some(Item::Section(cid, data)));
                }
                if let Some(body) = self.records.next(input, self.max_section)? {
                    return self.section(body);
                }
            }
            State::Header => match self.records.next(input, self.max_section)? {
                Some(body) => return self.header(&body),
                None if self.records.partial().first().is_none_or(|byte| byte >> 5 == 5) => {}
                None => return Err(NOT_A_HEADER.into()),
            },
            State::V2Header(fixed) => {
                let count = input.len().min(Self::V2_HEADER_LEN - fixed.len());
                fixed.extend(input.split_to(count));
                if fixed.len() == Self::V2_HEADER_LEN {
                    let mut fields = &fixed[16..];
                    let (start, len) = (fields.get_u64_le(), fields.get_u64_le());
                    let end =
                        start.checked_add(len).filter(|_| start >= self.position + count as u64);
                    self.end = Some(end.ok_or(Malformed("the CARv2 payload is out of place"))?);
                    self.state = State::V2Gap(start);
                }
            }
            State::V2Gap(start) => match (*start - self.position).min(input.len() as u64) {
                0 => self.state = State::Header,
                gap => input.advance(gap as usize),
            },
            State::Padding if input.iter().all(|&byte| byte == 0) => input.clear(),
            State::Padding => return Err(Malformed("data follows a section of length zero").into()),
        }
        Ok(None)
    }

    fn header(&mut self, body: &[u8]) -> Result<Option<Item>, Error> {
        cbor::links(body, &mut |_| {}).map_err(|_| NOT_A_HEADER)?;
        match cbor::token(&mut cbor::field(body, "version")?.ok_or(NOT_A_HEADER)?)? {
            Token::Uint(1) => {}
            _ if self.strict => return Err(Malformed("a pack is not a CARv1").into()),
            Token::Uint(2) if self.end.is_none() => {
                self.state = State::V2Header(Vec::new());
                return Ok(None);
            }
            Token::Uint(2) => return Err(Malformed("a CARv2 holds another").into()),
            Token::Uint(version) => return Err(Unsupported::CarVersion(version).into()),
            _ => return Err(NOT_A_HEADER.into()),
        }

        let mut list = cbor::field(body, "roots")?.ok_or(NOT_A_HEADER)?;
        let count = match cbor::token(&mut list)? {
            Token::Array(count) => count,
            Token::Null => 0,
            _ => return Err(NOT_A_HEADER.into()),
        };
        let mut roots = Vec::with_capacity(list.len() / cbor::LINK_LEN);
        for _ in 0..count {
            let Token::Link(cid) = cbor::token(&mut list)? else { return Err(NOT_A_HEADER.into()) };
            let link = Link::parse(cid)?;
            match link.inline().filter(|_| !self.strict) {
                None => roots.push(link.to_cid().ok_or(LONG_DIGEST)?),
                // By convention, the empty raw block stands for no root at all.
                Some([]) if link.codec() == Codec::RAW.code() => {}
                Some(content) => self.inline_roots.push(InlineRoot {
                    place: roots.len() + self.inline_roots.len(),
                    codec: link.codec(),
                    data: Bytes::copy_from_slice(content),
                }),
            }
        }
        if self.strict && header_body(roots.iter().map(Link::from)) != body {
            return Err(Malformed("a pack's header is not canonical").into());
        }
        self.state = State::Sections;
        Ok(Some(Item::Roots(roots)))
    }

    #[inline]
    fn section(&mut self, mut body: Bytes) -> Result<Option<Item>, Error> {
        if body.is_empty() && !self.strict {
            self.state = State::Padding;
            return Ok(None);
        }
        let mut data = &body[..];
        let link = Link::take(&mut data)?;
        match link.inline().filter(|_| !self.strict) {
            Some(content) if content == data => Ok(None),
            Some(_) => Err(Malformed("an identity section differs from its CID").into()),
            None => {
                let cid = link.to_cid().ok_or(LONG_DIGEST)?;
                body.advance(body.len() - data.len());
                Ok(Some(Item::Section(cid, body)))
            }
        }
    }
}

const NOT_A_HEADER: Malformed = Malformed("this is not a CAR header");
const LONG_DIGEST: Malformed = Malformed("a digest is longer than 64 bytes");
