//! Our CBOR, dag-pb and CAR code, compared with independent crates on seeded random input.

mod oracles;

use std::io;

use dagsync::blocking::{self, Duplex};
use dagsync::format::car::{self, Item, Reader};
use dagsync::format::{Link, dag_pb};
use dagsync::job::{self, Export};
use dagsync::wire::Message;
use dagsync::{Bytes, Cid, Codec, HashFn, MemoryStore, Revision};
use fastrand::Rng;
use ipld_core::{ipld, ipld::Ipld};
use ipld_dagpb::{PbLink, PbNode};
use iroh_car::{CarHeader, CarReader, CarWriter};
use oracles::{children, compare_cbor_links, compare_message};

fn seeds() -> impl Iterator<Item = Rng> {
    (0..2000).map(Rng::with_seed)
}

/// Numbers and lengths of every encoded width.
fn number(rng: &mut Rng) -> u64 {
    rng.u64(..) >> rng.u8(..64)
}

fn bytes(rng: &mut Rng) -> Vec<u8> {
    (0..rng.usize(..400) >> rng.u8(..8)).map(|_| rng.u8(..)).collect()
}

fn text(rng: &mut Rng) -> String {
    String::from_utf8_lossy(&bytes(rng)).into()
}

fn cid(rng: &mut Rng) -> Cid {
    let hash = HashFn::SHA2_256.hash(&bytes(rng));
    let codec = [0x55, 0x70, 0x71, 0x0200].get(rng.usize(..5));
    codec.map_or_else(|| Cid::new_v0(hash).unwrap(), |&codec| Cid::new_v1(codec, hash))
}

fn some<T>(rng: &mut Rng, mut make: impl FnMut(&mut Rng) -> T) -> Vec<T> {
    (0..rng.usize(..30) >> rng.u8(..4)).map(|_| make(rng)).collect()
}

fn value(rng: &mut Rng, depth: u8) -> Ipld {
    match rng.u8(..if depth == 0 { 8 } else { 16 }) {
        0 => [Ipld::Null, Ipld::Bool(true), Ipld::Float(rng.f64())][rng.usize(..3)].clone(),
        1 => Ipld::Integer(number(rng).into()),
        2 => Ipld::Integer(!i128::from(number(rng))),
        3 => Ipld::String(text(rng)),
        4 => Ipld::Bytes(bytes(rng)),
        5 => Ipld::Bytes(serde_ipld_dagcbor::to_vec(&cid(rng)).unwrap()),
        6 | 7 => Ipld::Link(cid(rng)),
        8..12 => Ipld::List(some(rng, |rng| value(rng, depth - 1))),
        _ => Ipld::Map(some(rng, |rng| (text(rng), value(rng, depth - 1))).into_iter().collect()),
    }
}

fn mutated(rng: &mut Rng, block: &[u8]) -> Vec<u8> {
    let (mut block, place) = (block.to_vec(), rng.usize(..=block.len()));
    match rng.u8(..3) {
        _ if place == block.len() => block.push(rng.u8(..)),
        0 => block.insert(place, rng.u8(..)),
        1 => _ = block.remove(place),
        _ => block[place] ^= 1 << rng.u8(..8),
    }
    block
}

#[test]
fn dag_cbor_has_the_same_links() {
    for mut rng in seeds() {
        let block = serde_ipld_dagcbor::to_vec(&value(&mut rng, 2)).unwrap();
        assert!(compare_cbor_links(&block));
        assert!(children(Codec::DAG_CBOR, &block[..rng.usize(..block.len())]).is_err());
        compare_cbor_links(&mutated(&mut rng, &block));
    }
}

#[test]
fn a_revision_has_the_same_encoding() {
    for mut rng in seeds() {
        let (root, prev, msg, time) =
            (cid(&mut rng), cid(&mut rng), text(&mut rng), number(&mut rng));
        let mut ours = Revision::new(root, Some(prev));
        (ours.msg, ours.time) = (Some(msg.clone()), Some(time));
        let theirs = ipld!({ "t": "r", "root": root, "prev": prev, "msg": msg, "time": time });
        let block = ours.to_block(HashFn::SHA2_256);
        assert_eq!(*block.data(), serde_ipld_dagcbor::to_vec(&theirs).unwrap());
        assert_eq!(Revision::decode(block.cid(), block.data()), Some(ours));
    }
}

#[test]
fn a_message_that_they_encode_is_one_that_we_take_and_the_reverse() {
    for mut rng in seeds() {
        let links = Ipld::List(some(&mut rng, |rng| cid(rng).into()));
        let name = |rng: &mut Rng| format!("{}é", number(rng));
        let names =
            Ipld::Map(some(&mut rng, |rng| (name(rng), cid(rng).into())).into_iter().collect());
        let proof = ipld!([{ "ref": cid(&mut rng), "proof": [Ipld::Bytes(bytes(&mut rng))] }]);
        let message = match rng.u8(..5) {
            0 => ipld!({ "t": "refs", "refs": names, "mirror": ["a*"] }),
            1 => {
                ipld!({ "t": "want", "roots": links, "names": names, "mode": "add", "force": ["a"] })
            }
            2 => ipld!({ "t": "have", "roots": links, "last": true }),
            3 => ipld!({ "t": "ack", "roots": links, "resolved": proof }),
            _ => ipld!({ "t": "error", "code": text(&mut rng), "message": text(&mut rng) }),
        };
        let body = serde_ipld_dagcbor::to_vec(&message).unwrap();
        assert!(compare_message(&body));
        compare_message(&mutated(&mut rng, &body));
    }
    assert!(compare_message(&Message::Done.encode()));
}

fn assert_same_node(ours: &dag_pb::Node<'_>, theirs: &PbNode) {
    let link = |entry: &dag_pb::Entry<'_>| PbLink {
        cid: entry.link.to_cid().unwrap(),
        name: entry.name.map(|name| String::from_utf8(name.to_vec()).unwrap()),
        size: entry.size,
    };
    assert_eq!(Vec::from_iter(ours.links.iter().map(link)), theirs.links);
    assert_eq!(ours.data, theirs.data.as_deref());
}

#[test]
fn dag_pb_has_the_same_fields_and_encoding() {
    for mut rng in seeds() {
        let mut links = some(&mut rng, |rng| PbLink {
            cid: cid(rng),
            name: rng.bool().then(|| text(rng)),
            size: rng.bool().then(|| number(rng)),
        });
        links.sort_by_key(|link| link.name.clone().unwrap_or_default());
        let theirs = PbNode { links, data: rng.bool().then(|| bytes(&mut rng).into()) };
        let block = theirs.clone().into_bytes();

        let ours = dag_pb::Node::decode(&block).unwrap();
        assert_same_node(&ours, &theirs);
        assert_eq!(ours.encode(), block);
        let found = children(Codec::DAG_PB, &block).unwrap();
        assert!(found.iter().eq(theirs.links.iter().map(|link| &link.cid)));

        // Each is stricter than the other somewhere, but a block that both take means one thing.
        let block = mutated(&mut rng, &block);
        if let Ok(ours) = dag_pb::Node::decode(&block)
            && let Ok(theirs) = PbNode::from_bytes(block.clone().into())
        {
            assert_same_node(&ours, &theirs);
        }
    }
}

#[test]
fn a_car_has_the_same_bytes_and_items() {
    for mut rng in seeds().take(500) {
        let roots = [vec![cid(&mut rng)], some(&mut rng, cid)].concat();
        let sections = some(&mut rng, |rng| (cid(rng), bytes(rng)));
        let theirs = smol::block_on(async {
            let mut writer = CarWriter::new(CarHeader::new_v1(roots.clone()), Vec::new());
            writer.write_header().await?;
            for (cid, data) in &sections {
                writer.write(*cid, data).await?;
            }
            writer.finish().await
        });
        let mut ours = car::header(&roots);
        for (cid, data) in &sections {
            car::put_section_head(&mut ours, Link::from(cid), data.len());
            ours.extend(data);
        }
        assert_eq!(ours, theirs.unwrap());

        let sections = sections.into_iter().map(|(cid, data)| Item::Section(cid, data.into()));
        let items = Vec::from_iter([Item::Roots(roots)].into_iter().chain(sections));
        for mut reader in [Reader::file(usize::MAX), Reader::pack(usize::MAX)] {
            let mut input = Bytes::from(ours.clone());
            assert_eq!(
                Vec::from_iter(std::iter::from_fn(|| reader.next(&mut input).unwrap())),
                items
            );
            reader.finish().unwrap();
        }
    }
}

#[test]
fn they_read_what_we_export() {
    for mut rng in seeds().take(200) {
        let store = MemoryStore::new();
        let leaves = some(&mut rng, |rng| store.add(Codec::RAW, bytes(rng)));
        let root = store.add(Codec::DAG_CBOR, serde_ipld_dagcbor::to_vec(&leaves).unwrap());
        let mut file = Vec::new();
        blocking::run(job::export(Export::new([root])), Duplex(io::empty(), &mut file), &store)
            .unwrap();

        let mut reader = smol::block_on(CarReader::new(&file[..])).unwrap();
        assert_eq!(reader.header().roots(), [root]);
        let read =
            Vec::from_iter(std::iter::from_fn(|| smol::block_on(reader.next_block()).unwrap()));
        assert_eq!((read[0].0, read.len()), (root, store.len()));
        assert!(read.iter().all(|(cid, data)| store.block(cid).unwrap() == *data));
    }
}
