//! Packs, plain or in batches: the one writer, for sessions and files alike, and the one reader.

mod bases;
mod batcher;
mod cut;
mod encode;
mod guess;
mod lookahead;
mod noise;
mod plan;
mod prefix;
mod read;
mod write;

pub(crate) use bases::Bases;
pub(crate) use batcher::Batcher;
pub(crate) use read::{Refusal, Unpacker};
pub(crate) use write::{Framing, Packer, Rules};
