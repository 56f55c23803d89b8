//! The canonical encoding of messages. Fields are written in map order.

use alloc::{collections::BTreeMap, vec::Vec};

use cid::Cid;

use super::message::{Hello, Message, Refs, Resolved, VERSION, Want, Wanted};
use crate::format::cbor::{self, CborWriter, Written, write_link, write_list};
use crate::format::{Holes, Name, varint};

impl Message {
    /// The message as canonical CBOR.
    pub fn encode(&self) -> Vec<u8> {
        self.to_cbor()
    }

    /// The message as it crosses the stream, with its length before it.
    pub fn to_frame(&self) -> Vec<u8> {
        let body = self.encode();
        let mut frame = Vec::with_capacity(body.len() + 5);
        varint::put(&mut frame, body.len() as u64);
        frame.extend(body);
        frame
    }
}

/// A message, or the content of one, which is then sent without being given up.
pub(crate) trait Encode {
    fn write(&self, e: &mut CborWriter) -> Written;

    fn to_cbor(&self) -> Vec<u8> {
        cbor::encode(|e| self.write(e))
    }
}

/// A [`Message::Have`] that borrows its roots.
pub(crate) struct Have<'a> {
    pub(crate) roots: &'a [Cid],
    pub(crate) last: bool,
}

impl Encode for Message {
    fn write(&self, e: &mut CborWriter) -> Written {
        let open = |e: &mut CborWriter, required, optional: &[bool]| {
            open(e, self.kind(), required, optional)
        };
        match self {
            Self::Hello(Hello { hash, caps, op }) => {
                open(e, 3, &[op.is_some()])?;
                e.str("v")?.u64(VERSION)?;
                if let Some(op) = op {
                    e.str("op")?.str(op.as_str())?;
                }
                write_list(e.str("caps")?, caps, |e, cap| e.str(cap)?.ok())?;
                e.str("hash")?.str(hash)?.ok()
            }
            Self::Refs(refs) => refs.write(e),
            Self::Want(want) => want.write(e),
            Self::Filter(filter) => {
                e.map(4)?.str("k")?.u8(filter.k())?.str("m")?.u64(filter.m())?;
                e.str("t")?.str(self.kind())?.str("bits")?.bytes(filter.bits())?.ok()
            }
            Self::Have { roots, last } => Have { roots, last: *last }.write(e),
            Self::Ack { roots, resolved } => {
                open(e, 1, &[!resolved.is_empty()])?;
                write_list(e.str("roots")?, roots, write_link)?;
                write_optional(e, "resolved", resolved, write_resolved)
            }
            Self::Pack | Self::Batches | Self::Done | Self::Wait => open(e, 0, &[]),
            Self::Again { sections } => {
                open(e, 1, &[])?;
                e.str("sections")?.u64(*sections)?.ok()
            }
            Self::Missing(refs) => {
                open(e, 1, &[])?;
                write_list(e.str("refs")?, refs, write_link)
            }
            Self::Holes(names) => {
                open(e, 1, &[])?;
                write_map(e.str("names")?, names, |e, refs| write_list(e, refs, write_link))
            }
            Self::RefStatus { name, status, old, reason } => {
                open(e, 2, &[old.is_some(), reason.is_some()])?;
                if let Some(old) = old {
                    write_link(e.str("old")?, old)?;
                }
                e.str("name")?.str(name.as_str())?;
                if let Some(reason) = reason {
                    e.str("reason")?.str(reason)?;
                }
                e.str("status")?.str(status.as_str())?.ok()
            }
            Self::Mirrored { deleted, kept, refused } => {
                open(e, 2, &[!refused.is_empty()])?;
                write_list(e.str("kept")?, kept, write_name)?;
                write_list(e.str("deleted")?, deleted, write_name)?;
                match refused.is_empty() {
                    true => Ok(()),
                    false => write_map(e.str("refused")?, refused, |e, why| e.str(why)?.ok()),
                }
            }
            Self::Error { code, message } => {
                open(e, 2, &[])?;
                e.str("code")?.str(code)?.str("message")?.str(message)?.ok()
            }
        }
    }
}

impl Encode for Refs {
    fn write(&self, e: &mut CborWriter) -> Written {
        let Self { refs, force, mirror, repair, holes, partial } = self;
        let lists = [force.is_empty(), holes.is_empty(), mirror.is_empty()].map(|empty| !empty);
        open(e, "refs", 1, &[lists[0], lists[1], lists[2], *repair, *partial])?;
        write_bindings(e.str("refs")?, refs)?;
        write_optional(e, "force", force, write_name)?;
        if !holes.is_empty() {
            write_map(e.str("holes")?, holes, write_holes)?;
        }
        write_optional(e, "mirror", mirror, |e, pattern| e.str(pattern.as_str())?.ok())?;
        write_flag(e, "repair", *repair)?;
        write_flag(e, "partial", *partial)
    }
}

impl Encode for Want {
    fn write(&self, e: &mut CborWriter) -> Written {
        let Self { roots, names, mirror, force, holes, depth } = self;
        open(e, "want", 3, &[depth.is_some(), !force.is_empty(), *holes])?;
        e.str("mode")?.str(if *mirror { "mirror" } else { "add" })?;
        if let Some(depth) = depth {
            e.str("depth")?.u64(*depth)?;
        }
        write_optional(e, "force", force, write_name)?;
        write_flag(e, "holes", *holes)?;
        write_bindings(e.str("names")?, names)?;
        write_list(e.str("roots")?, roots, write_wanted)
    }
}

impl Encode for Have<'_> {
    fn write(&self, e: &mut CborWriter) -> Written {
        open(e, "have", 1, &[self.last])?;
        write_flag(e, "last", self.last)?;
        write_list(e.str("roots")?, self.roots, write_link)
    }
}

fn open(e: &mut CborWriter, kind: &str, required: u64, optional: &[bool]) -> Written {
    let present = optional.iter().filter(|&&present| present).count() as u64;
    e.map(1 + required + present)?.str("t")?.str(kind)?.ok()
}

fn write_optional<T>(
    e: &mut CborWriter,
    key: &str,
    items: &[T],
    write: impl Fn(&mut CborWriter, &T) -> Written,
) -> Written {
    if items.is_empty() { Ok(()) } else { write_list(e.str(key)?, items, write) }
}

fn write_name(e: &mut CborWriter, name: &Name) -> Written {
    e.str(name.as_str())?.ok()
}

fn write_bindings(e: &mut CborWriter, bindings: &BTreeMap<Name, Cid>) -> Written {
    write_map(e, bindings, |e, cid| write_link(e, cid))
}

fn write_map<T>(
    e: &mut CborWriter,
    map: &BTreeMap<Name, T>,
    write: impl Fn(&mut CborWriter, &T) -> Written,
) -> Written {
    e.map(map.len() as u64)?;
    map.iter().try_for_each(|(name, value)| write(e.str(name.as_str())?, value))
}

fn write_flag(e: &mut CborWriter, key: &str, is_set: bool) -> Written {
    if is_set { e.str(key)?.bool(true)?.ok() } else { Ok(()) }
}

fn write_holes(e: &mut CborWriter, Holes { thin, kept, missing, count, .. }: &Holes) -> Written {
    let lists = u64::from(!kept.is_empty()) + u64::from(!thin.is_empty());
    e.map(lists + 2 * u64::from(missing.is_some()))?;
    write_optional(e, "kept", kept, |e, cid| write_link(e, cid))?;
    write_optional(e, "thin", thin, |e, cid| write_link(e, cid))?;
    missing.iter().try_for_each(|set| write_link(e.str("count")?.u64(*count)?.str("missing")?, set))
}

fn write_wanted(e: &mut CborWriter, Wanted { root, path }: &Wanted) -> Written {
    if let Some(path) = path {
        e.map(2)?.str("path")?.str(path.as_str())?.str("root")?;
    }
    write_link(e, root)
}

fn write_resolved(e: &mut CborWriter, Resolved { target, proof }: &Resolved) -> Written {
    write_link(e.map(2)?.str("ref")?, target)?;
    write_list(e.str("proof")?, proof, |e, block| e.bytes(block)?.ok())
}
