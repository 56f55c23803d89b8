//! What crosses the stream: frames, messages, chunks, batches and the Bloom filter.
//!
//! A [`Session`](crate::Session) speaks all of this by itself. The module is for tools that read,
//! write or fuzz the protocol.

mod batch;
mod bloom;
mod decode;
mod encode;
mod frame;
mod message;
mod output;
#[cfg_attr(not(feature = "zstd"), path = "no_zstd.rs")]
mod zstd;

pub use batch::{Base, Batch};
pub use bloom::Bloom;
pub(crate) use encode::{Encode, Have};
pub(crate) use frame::Chunk;
pub use frame::{Decoder, Frame, KEEPALIVE};
pub use message::{Hello, Message, Op, Refs, Resolved, Verdict, Want, Wanted};
pub use output::Output;
pub(crate) use zstd::Encoder;

pub use crate::terms::{Capabilities, Capability, Code};
