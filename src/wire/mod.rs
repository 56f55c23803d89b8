//! What crosses the stream: frames, messages, chunks and the Bloom filter.
//!
//! A [`Session`](crate::Session) speaks all of this by itself. The module is for tools that read,
//! write or fuzz the protocol.

mod bloom;
mod capability;
mod decode;
mod encode;
mod frame;
mod message;

pub use bloom::Bloom;
pub use capability::{Capabilities, Capability};
pub(crate) use encode::{Encode, Have};
pub use frame::{Decoder, Frame};
pub use message::{Code, Hello, Message, Op, Refs, Resolved, Verdict, Want, Wanted};

/// Declares an enum whose variants each stand for one word on the wire.
macro_rules! words {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name { $($(#[$doc])* $variant,)* }

        impl $name {
            /// Every value.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The word on the wire.
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $word,)* }
            }

            /// The value that `word` stands for.
            pub fn from_word(word: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|value| value.as_str() == word)
            }
        }

        impl core::fmt::Display for $name {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}
use words;
