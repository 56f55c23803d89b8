//! Packs: the one writer, for sessions and files alike, and the one reader.

mod guess;
mod lookahead;
mod plan;
mod read;
mod write;

pub(crate) use read::Unpacker;
pub(crate) use write::{Framing, Packer, Rules};
