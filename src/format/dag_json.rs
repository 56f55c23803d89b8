//! Links in dag-json blocks.

use alloc::string::String;

use cid::multibase::{self, Base};
use serde::de::IgnoredAny;

use crate::error::Malformed;

/// Checks a dag-json block and lists its links: the objects of the form `{"/": "<cid>"}`.
pub(super) fn links(block: &[u8], on_link: &mut dyn FnMut(&[u8])) -> Result<(), Malformed> {
    // Ignoring a value is the one thing that serde_json does at any depth.
    serde_json::from_slice::<IgnoredAny>(block).map_err(|_| Malformed("it is not JSON"))?;

    let mut rest = block;
    while let Some(next) = token(&mut rest) {
        if next == b"{"
            && let Some(text) = link(rest)
        {
            on_link(&decode_cid(&text).ok_or(Malformed("a dag-json link is not a CID"))?);
        }
    }
    Ok(())
}

/// The text of the link whose opening brace comes just before `rest`.
fn link(mut rest: &[u8]) -> Option<String> {
    let text = |token: &[u8]| serde_json::from_slice::<String>(token).ok();
    token(&mut rest)
        .filter(|key| key.len() <= br#""\u002f""#.len())
        .and_then(text)
        .filter(|key| key == "/")?;
    let (_colon, value, end) = (token(&mut rest)?, token(&mut rest)?, token(&mut rest)?);
    if end == b"}" { text(value) } else { None }
}

/// Takes a whole string, or else one byte, from valid JSON.
fn token<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    *input = input.trim_ascii_start();
    let mut len = 1;
    if *input.first()? == b'"' {
        while *input.get(len)? != b'"' {
            len += if input[len] == b'\\' { 2 } else { 1 };
        }
        len += 1;
    }
    input.split_off(..len)
}

fn decode_cid(text: &str) -> Option<alloc::vec::Vec<u8>> {
    match text.len() {
        46 if text.starts_with("Qm") => Base::Base58Btc.decode(text).ok(),
        // Some bases take quadratic time to decode, and no usable CID is this long.
        2048.. => None,
        _ => multibase::decode(text).ok().map(|(_, bytes)| bytes),
    }
}
