//! What crosses the stream: frames, messages, chunks and the Bloom filter.
//!
//! A [`Session`](crate::Session) speaks all of this by itself. The module is for tools that read,
//! write or fuzz the protocol.

mod bloom;
mod decode;
mod encode;
mod frame;
mod message;
mod output;

pub use bloom::Bloom;
pub(crate) use encode::{Encode, Have};
pub use frame::{Decoder, Frame, KEEPALIVE};
pub use message::{Hello, Message, Op, Refs, Resolved, Verdict, Want, Wanted};
pub use output::Output;

pub use crate::terms::{Capabilities, Capability, Code};
