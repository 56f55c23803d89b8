//! The plain values that every layer speaks of, errors included. They import nothing else.

mod capability;
mod code;
mod limits;
mod name;
mod path;
mod stage;
mod text;

pub use capability::{Capabilities, Capability};
pub use code::Code;
pub use limits::Limits;
pub use name::{InvalidName, Name, Pattern, Selection};
pub use path::{InvalidPath, Path};
pub use stage::Stage;
pub use text::{Escaped, PeerText};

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
pub(crate) use words;
