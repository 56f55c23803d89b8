//! dag-pb nodes, and the protobuf fields that they and UnixFS are made of.

use alloc::vec::Vec;

use super::{Link, varint};
use crate::error::Malformed;

/// A dag-pb node, borrowed from its block.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node<'a> {
    /// The `Links`, in encoded order.
    pub links: Vec<Entry<'a>>,
    /// The `Data`.
    pub data: Option<&'a [u8]>,
}

/// One of a node's `Links`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    /// The `Hash`.
    pub link: Link<'a>,
    /// The `Name`, which need not be UTF-8.
    pub name: Option<&'a [u8]>,
    /// The `Tsize`.
    pub size: Option<u64>,
}

impl<'a> Node<'a> {
    /// Parses a block under the strict rules of the dag-pb specification.
    pub fn decode(block: &'a [u8]) -> Result<Self, Malformed> {
        let mut links = Vec::new();
        let data = scan(block, |cid, name, size| {
            links.push(Entry { link: Link::parse(cid)?, name, size });
            Ok(())
        })?;
        Ok(Self { links, data })
    }

    /// The canonical encoding, which has `Links` before `Data`.
    pub fn encode(&self) -> Vec<u8> {
        let mut block = Vec::with_capacity(64 * self.links.len());
        let (mut entry, mut hash) = (Vec::new(), Vec::new());
        for Entry { link, name, size } in &self.links {
            entry.clear();
            hash.clear();
            link.put(&mut hash);
            put_bytes(&mut entry, 1, &hash);
            name.inspect(|name| put_bytes(&mut entry, 2, name));
            size.inspect(|&size| put_uint(&mut entry, 3, size));
            put_bytes(&mut block, 2, &entry);
        }
        self.data.inspect(|data| put_bytes(&mut block, 1, data));
        block
    }
}

/// Checks a dag-pb block and lists its links.
pub(super) fn links(block: &[u8], on_link: &mut dyn FnMut(&[u8])) -> Result<(), Malformed> {
    scan(block, |cid, _, _| {
        on_link(cid);
        Ok(())
    })?;
    Ok(())
}

/// Shows each link's hash, name and size to `on_entry`, and returns the data.
fn scan<'a>(
    mut block: &'a [u8],
    mut on_entry: impl FnMut(&'a [u8], Option<&'a [u8]>, Option<u64>) -> Result<(), Malformed>,
) -> Result<Option<&'a [u8]>, Malformed> {
    let (mut data, mut has_links, mut links_ended) = (None, false, false);
    while !block.is_empty() {
        match field(&mut block)? {
            (1, Value::Bytes(bytes)) if data.is_none() => {
                data = Some(bytes);
                links_ended = has_links;
            }
            (2, Value::Bytes(mut entry)) if !links_ended => {
                has_links = true;
                let (mut cid, mut name, mut size, mut last) = (None, None, None, 0);
                while !entry.is_empty() {
                    let (number, value) = field(&mut entry)?;
                    match (number, value) {
                        _ if number <= last => return Err(DISORDER),
                        (1, Value::Bytes(bytes)) => cid = Some(bytes),
                        (2, Value::Bytes(bytes)) => name = Some(bytes),
                        (3, Value::Uint(value)) => size = Some(value),
                        _ => return Err(DISORDER),
                    }
                    last = number;
                }
                on_entry(cid.ok_or(Malformed("a dag-pb link has no hash"))?, name, size)?;
            }
            _ => return Err(DISORDER),
        }
    }
    Ok(data)
}

const DISORDER: Malformed = Malformed("a dag-pb field is unknown, repeated or out of order");
const SHORT: Malformed = Malformed("a protobuf field is cut short");

#[derive(Clone, Copy)]
pub(super) enum Value<'a> {
    Uint(u64),
    Bytes(&'a [u8]),
    Fixed32(u32),
    Fixed64,
}

/// Takes one field, with its number, from the front of `input`.
#[inline(always)]
pub(super) fn field<'a>(input: &mut &'a [u8]) -> Result<(u64, Value<'a>), Malformed> {
    let key = uint(input)?;
    let value = match key & 7 {
        0 => Value::Uint(uint(input)?),
        1 => input.split_off(..8).map(|_| Value::Fixed64).ok_or(SHORT)?,
        2 => {
            let len = usize::try_from(uint(input)?).map_err(|_| SHORT)?;
            Value::Bytes(input.split_off(..len).ok_or(SHORT)?)
        }
        5 => {
            let (bytes, rest) = input.split_first_chunk().ok_or(SHORT)?;
            *input = rest;
            Value::Fixed32(u32::from_le_bytes(*bytes))
        }
        _ => return Err(Malformed("a protobuf field has an unknown wire type")),
    };
    Ok((key >> 3, value))
}

/// Protobuf's varint, which may be padded and may use all 64 bits.
#[inline]
pub(super) fn uint(input: &mut &[u8]) -> Result<u64, Malformed> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = *input.split_off_first().ok_or(SHORT)?;
        if shift == 63 && byte > 1 {
            break;
        }
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(Malformed("a protobuf integer overflows"))
}

pub(super) fn put_uint(out: &mut Vec<u8>, number: u64, value: u64) {
    varint::put(out, number << 3);
    varint::put(out, value);
}

pub(super) fn put_bytes(out: &mut Vec<u8>, number: u64, bytes: &[u8]) {
    varint::put(out, number << 3 | 2);
    varint::put(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}
