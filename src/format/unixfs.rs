//! The UnixFS metadata in a dag-pb node, and the hashing of its sharded directories.

use alloc::{format, string::String, vec::Vec};

use super::dag_pb::{self, Value};
use crate::error::Malformed;

/// What a UnixFS node is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A piece of a file, as old importers wrote leaves.
    Raw = 0,
    /// A directory whose links are its entries.
    Directory = 1,
    /// A file, or a piece of one: its own data, then that of its links.
    File = 2,
    /// A wrapper that no current tool writes.
    Metadata = 3,
    /// A symbolic link whose data is its target.
    Symlink = 4,
    /// One node of a sharded directory.
    HamtShard = 5,
}

/// The `Data` of a UnixFS node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Data<'a> {
    /// What the node is.
    pub kind: Kind,
    /// File content, a symlink's target, or a shard's bitfield.
    pub data: Option<&'a [u8]>,
    /// The bytes of file content under the node.
    pub file_size: Option<u64>,
    /// The bytes of file content under each link.
    pub block_sizes: Vec<u64>,
    /// A shard's hash function.
    pub hash_type: Option<u64>,
    /// A shard's number of slots.
    pub fanout: Option<u64>,
    /// Permission bits.
    pub mode: Option<u32>,
    /// The time of modification: Unix seconds and nanoseconds.
    pub mtime: Option<(i64, u32)>,
}

impl<'a> Data<'a> {
    /// Metadata with no optional field.
    pub fn new(kind: Kind) -> Self {
        Self {
            kind,
            data: None,
            file_size: None,
            block_sizes: Vec::new(),
            hash_type: None,
            fanout: None,
            mode: None,
            mtime: None,
        }
    }

    /// Parses the `Data` of a dag-pb node, skipping unknown fields.
    pub fn decode(mut bytes: &'a [u8]) -> Result<Self, Malformed> {
        use Kind::*;
        let (mut this, mut kind) = (Self::new(Raw), None);
        while !bytes.is_empty() {
            match dag_pb::field(&mut bytes)? {
                (1, Value::Uint(code)) => {
                    let kinds = [Raw, Directory, File, Metadata, Symlink, HamtShard];
                    kind = kinds.into_iter().find(|&kind| kind as u64 == code);
                }
                (2, Value::Bytes(data)) => this.data = Some(data),
                (3, Value::Uint(size)) => this.file_size = Some(size),
                (4, Value::Uint(size)) => this.block_sizes.push(size),
                (4, Value::Bytes(mut packed)) => {
                    while !packed.is_empty() {
                        this.block_sizes.push(dag_pb::uint(&mut packed)?);
                    }
                }
                (5, Value::Uint(code)) => this.hash_type = Some(code),
                (6, Value::Uint(fanout)) => this.fanout = Some(fanout),
                (7, Value::Uint(mode)) => this.mode = Some(mode as u32),
                (8, Value::Bytes(mut time)) => {
                    let (seconds, nanos) = this.mtime.insert((0, 0));
                    while !time.is_empty() {
                        match dag_pb::field(&mut time)? {
                            (1, Value::Uint(value)) => *seconds = value as i64,
                            (2, Value::Fixed32(value)) => *nanos = value,
                            _ => {}
                        }
                    }
                }
                (1..=8, _) => return Err(Malformed("a UnixFS field has the wrong type")),
                _ => {}
            }
        }
        Ok(Self { kind: kind.ok_or(Malformed("a UnixFS node has no known type"))?, ..this })
    }

    /// The encoding, with fields in the order of their numbers.
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        dag_pb::put_uint(&mut out, 1, self.kind as u64);
        self.data.inspect(|data| dag_pb::put_bytes(&mut out, 2, data));
        self.file_size.inspect(|&size| dag_pb::put_uint(&mut out, 3, size));
        self.block_sizes.iter().for_each(|&size| dag_pb::put_uint(&mut out, 4, size));
        self.hash_type.inspect(|&code| dag_pb::put_uint(&mut out, 5, code));
        self.fanout.inspect(|&fanout| dag_pb::put_uint(&mut out, 6, fanout));
        self.mode.inspect(|&mode| dag_pb::put_uint(&mut out, 7, mode.into()));
        if let Some((seconds, nanos)) = self.mtime {
            let mut time = Vec::new();
            dag_pb::put_uint(&mut time, 1, seconds as u64);
            if nanos != 0 {
                time.push(2 << 3 | 5);
                time.extend(nanos.to_le_bytes());
            }
            dag_pb::put_bytes(&mut out, 8, &time);
        }
        out
    }
}

/// How a sharded directory spreads names over its slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hamt {
    bits: u32,
}

impl Hamt {
    /// The multihash code of murmur3-x64-64, the only function that shards use.
    pub const HASH_TYPE: u64 = 0x22;

    /// The layout with 256 slots, which importers write by default.
    pub const STANDARD: Self = Self { bits: 8 };

    /// The layout of the shard that `data` describes.
    pub fn of(data: &Data<'_>) -> Result<Self, Malformed> {
        match (data.kind, data.hash_type, data.fanout) {
            (Kind::HamtShard, Some(Self::HASH_TYPE), Some(n @ 8..=1024)) if n.is_power_of_two() => {
                Ok(Self { bits: n.ilog2() })
            }
            _ => Err(Malformed("a directory shard has an unknown hash function or fanout")),
        }
    }

    /// The hash that places `name`.
    pub fn hash(name: &[u8]) -> u64 {
        mur3::murmurhash3_x64_128(name, 0).0
    }

    /// The number of slots.
    pub fn fanout(&self) -> u64 {
        1 << self.bits
    }

    /// The slot of `hash` in a shard `depth` levels down, or `None` once its bits run out.
    pub fn slot(&self, hash: u64, depth: u32) -> Option<u64> {
        let unused = 64u32.checked_sub(depth.checked_add(1)?.checked_mul(self.bits)?)?;
        Some(hash >> unused & (self.fanout() - 1))
    }

    /// What the name of a link in `slot` starts with. A link to a deeper shard has nothing more.
    pub fn label(&self, slot: u64) -> String {
        format!("{slot:0width$X}", width = self.label_len())
    }

    /// The length of every label.
    pub fn label_len(&self) -> usize {
        self.bits.div_ceil(4) as usize
    }
}
