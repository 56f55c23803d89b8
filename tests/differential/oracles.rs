//! Comparisons with independent CBOR code, which the tests and the fuzzer share.

use dagsync::format::Link;
use dagsync::wire::Message;
use dagsync::{Bytes, Cid, Codec, Error, Formats, HashFn};
use ipld_core::ipld::Ipld;

/// The stored children that we find in a block.
pub(crate) fn children(codec: Codec, block: &[u8]) -> Result<Vec<Cid>, Error> {
    let (hash, mut children) = (HashFn::SHA2_256, Vec::new());
    let node = Cid::new_v1(codec.code(), hash.hash(block));
    Formats::default().children(hash, Link::from(&node), block, &mut |link| {
        children.push(link.to_cid().unwrap());
        Ok(())
    })?;
    Ok(children)
}

/// If `block` is canonical dag-cbor to the other decoder, we find the same links in it, or refuse
/// a link that can never resolve. Returns whether there was anything to compare.
pub(crate) fn compare_cbor_links(block: &[u8]) -> bool {
    let Some(value) = canonical(block) else { return false };
    let mut theirs = Vec::new();
    value.references(&mut theirs);
    if theirs.iter().any(|cid| cid.hash().code() == 0) {
        return false;
    }
    let ours = children(Codec::DAG_CBOR, block);
    if theirs.iter().all(|cid| HashFn::SHA2_256.owns(cid)) {
        // Their maps are not kept in encoded order.
        let mut ours = ours.unwrap();
        ours.sort();
        theirs.sort();
        assert_eq!(ours, theirs);
    } else {
        assert!(matches!(ours, Err(Error::Unsupported(_))), "{ours:?}");
    }
    true
}

/// If we take `body` for a message, it has no other encoding, for us or for the other encoder.
/// Returns whether we take it.
pub(crate) fn compare_message(body: &[u8]) -> bool {
    let Ok(message) = Message::decode(&Bytes::copy_from_slice(body), HashFn::SHA2_256, 1 << 16)
    else {
        return false;
    };
    assert_eq!(message.encode(), body);
    let value = canonical(body).expect("a message is canonical dag-cbor");
    assert_eq!(value.get("t").unwrap(), Some(&Ipld::from(message.kind())));
    true
}

fn canonical(block: &[u8]) -> Option<Ipld> {
    let value: Ipld = serde_ipld_dagcbor::from_slice(block).ok()?;
    (serde_ipld_dagcbor::to_vec(&value).ok()? == block).then_some(value)
}
