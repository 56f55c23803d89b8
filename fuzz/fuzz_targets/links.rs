//! One block, read under every codec, and as a CID, a revision and UnixFS data.

#![no_main]

#[allow(dead_code)]
#[path = "../../tests/differential/oracles.rs"]
mod oracles;

use dagsync::format::{Link, dag_pb, unixfs};
use dagsync::{Cid, Codec, HashFn, Revision};
use oracles::children;

libfuzzer_sys::fuzz_target!(|block: &[u8]| {
    oracles::compare_cbor_links(block);
    let hash = HashFn::SHA2_256;

    if let Ok(link) = Link::parse(block) {
        assert_eq!(link.to_bytes(), block);
        assert_eq!(link.to_cid(), Cid::try_from(block).ok());
    }

    // A name must never fast-forward along a link that a closure walk does not follow.
    if let Some(revision) = Revision::decode(&Cid::new_v1(0x71, hash.hash(block)), block)
        && let Ok(children) = children(Codec::DAG_CBOR, block)
    {
        let root = Some(revision.root).filter(|root| hash.owns(root));
        assert!(root.into_iter().chain(revision.parents()).all(|link| children.contains(&link)));
        let encoded = revision.to_block(hash);
        assert_eq!(Revision::decode(encoded.cid(), encoded.data()), Some(revision));
    }

    match (dag_pb::Node::decode(block), children(Codec::DAG_PB, block)) {
        (Ok(node), children) => {
            assert_eq!(dag_pb::Node::decode(&node.encode()).as_ref(), Ok(&node));
            if node.links.iter().all(|entry| entry.link.is_ref(&hash)) {
                assert!(
                    children.unwrap().iter().map(Link::from).eq(node.links.iter().map(|e| e.link))
                );
            }
        }
        (Err(_), children) => assert!(children.is_err()),
    }
    if let Ok(data) = unixfs::Data::decode(block) {
        assert_eq!(unixfs::Data::decode(&data.encode()), Ok(data));
    }

    // Space around a value changes no link.
    let padded = [b" \n", block, b"\t"].concat();
    assert_eq!(children(Codec::DAG_JSON, block).ok(), children(Codec::DAG_JSON, &padded).ok());
});
