//! Text from elsewhere, made safe to show.

use alloc::string::String;
use core::fmt::{self, Write};

/// Shows text with all that a terminal could act on escaped, as in `\n` or `\u{1b}`.
#[derive(Clone, Copy, Debug)]
pub struct Escaped<'a>(pub &'a str);

impl Escaped<'_> {
    /// Whether `c` is a control character, breaks the line, or reorders the text around it.
    pub fn escapes(c: char) -> bool {
        c.is_control()
            || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    }
}

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.split_inclusive(Self::escapes).try_for_each(|piece| {
            let (plain, last) = piece.split_at(piece.trim_end_matches(Self::escapes).len());
            write!(f, "{plain}{}", last.escape_debug())
        })
    }
}

/// Text from a peer, cut to about 512 bytes and [`Escaped`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PeerText(String);

impl PeerText {
    const MAX: usize = 512;

    /// Caps and escapes `text`.
    pub fn new(text: &str) -> Self {
        let mut safe = String::new();
        for c in text.chars() {
            if safe.len() >= Self::MAX {
                safe.push('…');
                break;
            }
            _ = write!(safe, "{}", Escaped(c.encode_utf8(&mut [0; 4])));
        }
        Self(safe)
    }

    /// The escaped text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for PeerText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
