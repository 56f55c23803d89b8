//! The bytes of the catalog's values, and the checksums around them. `docs/store.md` describes them.

use std::collections::BTreeMap;

use bytes::Bytes;
use cid::Cid;

use super::backend::{File, FileId, Kind};
use crate::format::{Link, Name, varint};

pub(super) const VERSION: u8 = 2;
const MAGIC: &[u8] = b"dagsync";
/// The magic, the version and the length of the body.
const PREAMBLE: usize = 12;
pub(super) const CHECKSUM_LEN: usize = 4;
/// A fuzzer must reach what lies behind the checksums, as whoever forges a file can.
const UNCHECKED: bool = cfg!(fuzzing);

/// A value that can be part of a file.
pub(super) trait Field: Sized {
    fn put(&self, out: &mut Vec<u8>);
    fn take(input: &mut &[u8]) -> Option<Self>;

    fn to_vec(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(48);
        self.put(&mut out);
        out
    }
}

/// Wraps `value` so that it can be checked and told from what follows it.
pub(super) fn seal(value: &impl Field) -> Bytes {
    let mut out = [MAGIC, &[VERSION, 0, 0, 0, 0]].concat();
    value.put(&mut out);
    let len = (out.len() - PREAMBLE) as u32;
    out[PREAMBLE - 4..PREAMBLE].copy_from_slice(&len.to_be_bytes());
    out.extend(crc32fast::hash(&out).to_be_bytes());
    out.into()
}

/// The length that the sealed value at the start of `bytes` claims.
pub(super) fn sealed_len(bytes: &[u8]) -> Option<usize> {
    let len = u32::from_be_bytes(*bytes.strip_prefix(MAGIC)?.get(1..)?.first_chunk()?);
    usize::try_from(len).ok()?.checked_add(PREAMBLE + CHECKSUM_LEN)
}

/// Takes one sealed value, if it is sound, and returns its format version and its body.
pub(super) fn unseal<'a>(input: &mut &'a [u8]) -> Option<(u8, &'a [u8])> {
    let (content, checksum) = input.split_off(..sealed_len(input)?)?.split_last_chunk()?;
    let is_sound = UNCHECKED || crc32fast::hash(content) == u32::from_be_bytes(*checksum);
    is_sound.then(|| (content[MAGIC.len()], &content[PREAMBLE..]))
}

/// The checksum of a page. It covers where the page belongs, so a misplaced one fails too.
pub(super) fn page_checksum(id: FileId, offset: u64, page: &[u8]) -> [u8; CHECKSUM_LEN] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update([id.0, offset].map(u64::to_be_bytes).as_flattened());
    hasher.update(page);
    hasher.finalize().to_be_bytes()
}

/// The content of a page that ends in its checksum, if it is sound.
pub(super) fn check_page(id: FileId, offset: u64, page: &[u8]) -> Option<&[u8]> {
    let (content, checksum) = page.split_last_chunk()?;
    (UNCHECKED || page_checksum(id, offset, content) == *checksum).then_some(content)
}

/// Encodes a struct as its fields in the given order.
macro_rules! fields {
    ($type:ty { $($field:tt),* }) => {
        impl $crate::durable::encoding::Field for $type {
            fn put(&self, out: &mut Vec<u8>) {
                $($crate::durable::encoding::Field::put(&self.$field, out);)*
            }

            fn take(input: &mut &[u8]) -> Option<Self> {
                Some(Self { $($field: $crate::durable::encoding::Field::take(input)?),* })
            }
        }
    };
}
pub(super) use fields;

fields!(File { id, kind });

impl Field for u64 {
    fn put(&self, out: &mut Vec<u8>) {
        varint::put(out, *self);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        varint::take(input).ok()
    }
}

impl Field for bool {
    fn put(&self, out: &mut Vec<u8>) {
        out.push(u8::from(*self));
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        input.split_off_first().filter(|&&byte| byte < 2).map(|&byte| byte == 1)
    }
}

impl Field for Kind {
    fn put(&self, out: &mut Vec<u8>) {
        out.push(*self as u8);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        Some(Self::ALL.get(usize::from(*input.split_off_first()?))?.0)
    }
}

impl Field for FileId {
    fn put(&self, out: &mut Vec<u8>) {
        out.extend(self.0.to_be_bytes());
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        Some(Self(u64::from_be_bytes(input.split_off(..8)?.try_into().ok()?)))
    }
}

impl Field for Vec<u8> {
    fn put(&self, out: &mut Vec<u8>) {
        put_bytes(self, out);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        take_bytes(input).map(Self::from)
    }
}

impl Field for String {
    fn put(&self, out: &mut Vec<u8>) {
        put_bytes(self.as_bytes(), out);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        Self::from_utf8(Field::take(input)?).ok()
    }
}

impl Field for Name {
    fn put(&self, out: &mut Vec<u8>) {
        put_bytes(self.as_str().as_bytes(), out);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        parse_name(take_bytes(input)?)
    }
}

impl Field for Cid {
    fn put(&self, out: &mut Vec<u8>) {
        let link = Link::from(self);
        (link.encoded_len() as u64).put(out);
        link.put(out);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        Link::parse(take_bytes(input)?).ok()?.to_cid()
    }
}

impl<T: Field> Field for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u64).put(out);
        self.iter().for_each(|item| item.put(out));
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        (0..u64::take(input)?).map(|_| T::take(input)).collect()
    }
}

impl<K: Field + Ord, V: Field> Field for BTreeMap<K, V> {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u64).put(out);
        for (key, value) in self {
            key.put(out);
            value.put(out);
        }
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        (0..u64::take(input)?).map(|_| Field::take(input)).collect()
    }
}

impl<A: Field, B: Field> Field for (A, B) {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
        self.1.put(out);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        Some((A::take(input)?, B::take(input)?))
    }
}

impl<T: Field> Field for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.is_some().put(out);
        self.iter().for_each(|item| item.put(out));
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        if bool::take(input)? { T::take(input).map(Some) } else { Some(None) }
    }
}

pub(super) fn parse_name(bytes: &[u8]) -> Option<Name> {
    Name::new(str::from_utf8(bytes).ok()?).ok()
}

pub(super) fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    (bytes.len() as u64).put(out);
    out.extend_from_slice(bytes);
}

pub(super) fn take_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = usize::try_from(u64::take(input)?).ok()?;
    input.split_off(..len)
}
