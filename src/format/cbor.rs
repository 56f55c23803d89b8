//! CBOR as it occurs in blocks: scanned in place, at any depth, without judging its style.

use alloc::vec::Vec;
use core::convert::Infallible;

use minicbor::{Encoder, data::Tag};

use super::Link;
use crate::error::Malformed;

pub(crate) const LINK_TAG: u64 = 42;
/// The usual size of a link, with its tag.
pub(crate) const LINK_LEN: usize = 41;
const SHORT: Malformed = Malformed("a CBOR item is cut short");

/// A scalar, or the head of an array or map.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Token<'a> {
    Uint(u64),
    /// Not checked for UTF-8: real blocks hold invalid text.
    Text(&'a [u8]),
    Array(u64),
    Map(u64),
    /// A binary CID, not yet parsed.
    Link(&'a [u8]),
    Null,
    Other,
}

/// Takes one token from the front of `input`.
#[inline]
pub(crate) fn token<'a>(input: &mut &'a [u8]) -> Result<Token<'a>, Malformed> {
    Ok(match head(input)? {
        (0, _, value) => Token::Uint(value),
        (2, _, len) => string(input, len).map(|_| Token::Other)?,
        (3, _, len) => Token::Text(string(input, len)?),
        (4, _, len) => Token::Array(len),
        (5, _, len) => Token::Map(len),
        (6, _, LINK_TAG) => match head(input)? {
            (2, _, len) => Token::Link(link_content(string(input, len)?)?),
            _ => return Err(Malformed("tag 42 does not hold a byte string")),
        },
        (6, ..) => return Err(Malformed("a CBOR tag is not 42")),
        (7, 22, _) => Token::Null,
        (7, 24, ..32) => return Err(Malformed("a CBOR simple value is ill-formed")),
        _ => Token::Other,
    })
}

/// Takes one whole item from the front of `input`, showing each link in it to `on_link`.
#[inline]
fn walk<'a>(input: &mut &'a [u8], mut on_link: impl FnMut(&'a [u8])) -> Result<(), Malformed> {
    // With definite lengths only, a count of the items still owed stands in for a stack.
    let mut owed: u64 = 1;
    while owed > 0 {
        owed -= 1;
        match token(input)? {
            Token::Array(len) => owed = owed.saturating_add(len),
            Token::Map(len) => owed = owed.saturating_add(len.saturating_mul(2)),
            Token::Link(cid) => on_link(cid),
            _ => {}
        }
    }
    Ok(())
}

/// Takes one whole item from the front of `input`, and returns its first token.
#[inline]
pub(crate) fn item<'a>(input: &mut &'a [u8]) -> Result<Token<'a>, Malformed> {
    let start = *input;
    let first = token(input)?;
    if matches!(first, Token::Array(_) | Token::Map(_)) {
        *input = start;
        walk(input, |_| {})?;
    }
    Ok(first)
}

/// The input from the value of `key` onwards, if `input` starts with a map that has it.
pub(crate) fn field<'a>(mut input: &'a [u8], key: &str) -> Result<Option<&'a [u8]>, Malformed> {
    let Token::Map(len) = token(&mut input)? else { return Ok(None) };
    for _ in 0..len {
        if item(&mut input)? == Token::Text(key.as_bytes()) {
            return Ok(Some(input));
        }
        item(&mut input)?;
    }
    Ok(None)
}

/// Checks a dag-cbor block and lists its links.
pub(crate) fn links(mut block: &[u8], on_link: &mut dyn FnMut(&[u8])) -> Result<(), Malformed> {
    walk(&mut block, on_link)?;
    if block.is_empty() { Ok(()) } else { Err(Malformed("bytes follow the CBOR item")) }
}

/// The binary CID in the byte string under tag 42.
#[inline]
pub(crate) fn link_content(bytes: &[u8]) -> Result<&[u8], Malformed> {
    bytes.strip_prefix(&[0]).ok_or(Malformed("a link does not start with a zero byte"))
}

/// The major type, additional information and argument of an item.
#[inline]
fn head(input: &mut &[u8]) -> Result<(u8, u8, u64), Malformed> {
    let first = input.split_off_first().ok_or(SHORT)?;
    let (major, info) = (first >> 5, first & 0x1f);
    let argument = match info {
        ..24 => u64::from(info),
        24..28 => {
            let bytes = input.split_off(..1 << (info - 24)).ok_or(SHORT)?;
            bytes.iter().fold(0, |value, &byte| value << 8 | u64::from(byte))
        }
        31 => return Err(Malformed("a CBOR item has no definite length")),
        _ => return Err(Malformed("a CBOR item has a reserved head")),
    };
    Ok((major, info, argument))
}

#[inline]
fn string<'a>(input: &mut &'a [u8], len: u64) -> Result<&'a [u8], Malformed> {
    usize::try_from(len).ok().and_then(|len| input.split_off(..len)).ok_or(SHORT)
}

pub(crate) type CborWriter = Encoder<Vec<u8>>;
pub(crate) type Written = Result<(), minicbor::encode::Error<Infallible>>;

/// Runs an encoder into a vector.
pub(crate) fn encode(write: impl FnOnce(&mut CborWriter) -> Written) -> Vec<u8> {
    encode_about(0, write)
}

/// Like [`encode`], for an item that takes about `len` bytes.
pub(crate) fn encode_about(len: usize, write: impl FnOnce(&mut CborWriter) -> Written) -> Vec<u8> {
    let mut encoder = Encoder::new(Vec::with_capacity(len));
    write(&mut encoder).expect("writing to a vector cannot fail");
    encoder.into_writer()
}

pub(crate) fn write_link<'a>(e: &mut CborWriter, link: impl Into<Link<'a>>) -> Written {
    let link = link.into();
    e.tag(Tag::new(LINK_TAG))?.bytes_len(1 + link.encoded_len() as u64)?;
    e.writer_mut().push(0);
    link.put(e.writer_mut());
    Ok(())
}

pub(crate) fn write_list<T>(
    e: &mut CborWriter,
    items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
    write: impl Fn(&mut CborWriter, T) -> Written,
) -> Written {
    let mut items = items.into_iter();
    e.array(items.len() as u64)?;
    items.try_for_each(|item| write(e, item))
}
