//! The bytes of the catalog and of the objects beside it. `docs/s3.md` describes them.

use bytes::Bytes;
use cid::Cid;

use super::bucket::{Bucket, Object};
use super::error::{Result, S3Error};
use crate::error::{Malformed, PeerText};
use crate::format::{HashFn, Name, varint};
use crate::segment::FileId;
use crate::segment::index::Listing;

const MAGIC: &[u8] = b"dagsync bucket";
const VERSION: u8 = 1;
const CHECKSUM: HashFn = HashFn::SHA2_256;

/// A value that can be part of an object.
pub(super) trait Field: Sized {
    fn put(&self, out: &mut Vec<u8>);
    fn take(input: &mut &[u8]) -> Option<Self>;
}

pub(super) fn encode(value: &impl Field) -> Bytes {
    let mut out = [MAGIC, &[VERSION]].concat();
    value.put(&mut out);
    let checksum = CHECKSUM.hash(&out);
    out.extend(checksum.digest());
    out.into()
}

/// Reads `bytes`, which are the content of `object`.
pub(super) fn decode<T: Field>(bucket: &Bucket, object: Object, bytes: &[u8]) -> Result<T> {
    let damaged = |cause| S3Error::Damaged(bucket.describe(object), Malformed(cause));
    let (content, checksum) = bytes.split_at(bytes.len().saturating_sub(CHECKSUM.digest_len()));
    let Some((&version, mut body)) = content.strip_prefix(MAGIC).and_then(<[u8]>::split_first)
    else {
        return Err(damaged("it has the wrong header"));
    };
    if version != VERSION {
        let format = PeerText::new(&format!("format {version}"));
        return Err(S3Error::Unsupported(bucket.to_string(), format));
    }
    if !CHECKSUM.verifies(checksum, content) {
        return Err(damaged("it fails its checksum"));
    }
    T::take(&mut body).filter(|_| body.is_empty()).ok_or_else(|| damaged("it does not parse"))
}

/// Encodes a struct as its fields in the given order.
macro_rules! fields {
    ($type:ty { $($field:tt),* }) => {
        impl $crate::s3::encoding::Field for $type {
            fn put(&self, out: &mut Vec<u8>) {
                $($crate::s3::encoding::Field::put(&self.$field, out);)*
            }

            fn take(input: &mut &[u8]) -> Option<Self> {
                Some(Self { $($field: $crate::s3::encoding::Field::take(input)?),* })
            }
        }
    };
}
pub(super) use fields;

fields!(Listing { id, entries, stamp });

impl Field for u64 {
    fn put(&self, out: &mut Vec<u8>) {
        varint::put(out, *self);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        varint::take(input).ok()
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

impl Field for String {
    fn put(&self, out: &mut Vec<u8>) {
        put_bytes(self.as_bytes(), out);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        Some(str::from_utf8(take_bytes(input)?).ok()?.to_owned())
    }
}

impl Field for Name {
    fn put(&self, out: &mut Vec<u8>) {
        put_bytes(self.as_str().as_bytes(), out);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        Self::new(str::from_utf8(take_bytes(input)?).ok()?).ok()
    }
}

impl Field for Cid {
    fn put(&self, out: &mut Vec<u8>) {
        put_bytes(&self.to_bytes(), out);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        Self::try_from(take_bytes(input)?).ok()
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

impl<T: Field> Field for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        u64::from(self.is_some()).put(out);
        self.iter().for_each(|item| item.put(out));
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        match u64::take(input)? {
            0 => Some(None),
            1 => T::take(input).map(Some),
            _ => None,
        }
    }
}

fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    (bytes.len() as u64).put(out);
    out.extend(bytes);
}

fn take_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = usize::try_from(u64::take(input)?).ok()?;
    input.split_off(..len)
}
