//! The links of dag-jose: dag-cbor, in which the bytes of a signed `payload` are a CID.

use super::{Link, cbor};
use crate::error::Malformed;

/// Passes on every tag 42, which a header may hold, and the payload of a signature.
///
/// Ciphertext has no links that a store could see. Nor has a payload that is no CID, such as JSON.
pub(super) fn links(block: &[u8], on_link: &mut dyn FnMut(&[u8])) -> Result<(), Malformed> {
    cbor::links(block, &mut |_| {})?;
    let payload = cbor::field(block, "payload")?;
    if payload.is_none() && cbor::field(block, "ciphertext")?.is_none() {
        return Err(Malformed("a JOSE object has neither a payload nor ciphertext"));
    }
    let bytes = payload.map(|value| minicbor::Decoder::new(value).bytes()).transpose();
    let bytes = bytes.map_err(|_| Malformed("the payload of a JOSE object is not bytes"))?;
    bytes.into_iter().filter(|bytes| Link::parse(bytes).is_ok()).for_each(&mut *on_link);
    cbor::links(block, on_link)
}
