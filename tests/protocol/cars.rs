//! CAR files as real tools write them.

use dagsync::error::{Corrupt, Unsupported};
use dagsync::format::car::{Item, Reader};
use dagsync::format::{Link, dag_pb};
use dagsync::job::{self, Import};
use dagsync::{Bytes, Cid, Error, Formats, HashFn, MemoryStore, Pull, Push, Store};
use sha2::{Digest, Sha256};

use crate::common::dags::{leaf, list};
use crate::common::{export, import, name, pair, shared};

fn sections(car: &[u8]) -> Vec<(Cid, Bytes)> {
    let (mut reader, mut input) = (Reader::file(usize::MAX), Bytes::copy_from_slice(car));
    let section = |item| if let Item::Section(cid, data) = item { Some((cid, data)) } else { None };
    std::iter::from_fn(|| reader.next(&mut input).unwrap()).filter_map(section).collect()
}

#[test]
#[ignore = "needs the shared fixtures"]
fn public_car_files_give_their_expected_results() {
    let table = std::fs::read_to_string(shared("cars/expected.tsv")).unwrap();
    assert_eq!(table.lines().count(), 23);
    for line in table.lines().skip(1) {
        let [file, hash, outcome, roots, blocks, digest, _] =
            line.split('\t').collect::<Vec<_>>()[..]
        else {
            panic!("{line}");
        };
        let store = MemoryStore::with_hash(None);
        let result = import(&store, "car", &std::fs::read(shared("cars").join(file)).unwrap());
        let text = result.as_ref().err().map(Error::to_string).unwrap_or_default();
        match (outcome.split_once(':').map_or(outcome, |(word, _)| word), result) {
            ("ok", Ok(imported)) => {
                let roots: Vec<Cid> = roots.split(',').map(|root| root.parse().unwrap()).collect();
                assert_eq!(imported.roots, roots, "{file}");
                assert_eq!(store.names().unwrap().len(), roots.len(), "{file}");
                assert_eq!(store.hash().unwrap().unwrap().name(), hash, "{file}");

                let pulled = MemoryStore::with_hash(None);
                let pushed = MemoryStore::with_hash(store.hash().unwrap());
                assert!(pair::pull(Pull::all(), &store, &pulled).client.report().is_ok(), "{file}");
                assert!(pair::push(Push::all(), &store, &pushed).client.report().is_ok(), "{file}");
                for store in [store, pulled, pushed] {
                    let car = export(&store, &roots).unwrap();
                    assert_eq!(hex::encode(Sha256::digest(&car)), digest, "{file}");
                    assert_eq!(sections(&car).len().to_string(), blocks, "{file}");
                }
            }
            ("no-roots", Ok(_)) => {
                assert_eq!(
                    (store.len().to_string(), store.names().unwrap()),
                    (blocks.into(), vec![]),
                    "{file}"
                );
            }
            ("incomplete", Err(Error::Incomplete { missing })) => {
                assert_eq!(format!("incomplete:{}", missing.len()), outcome, "{file}");
                assert!(text.contains(&format!("{} blocks", missing.len())), "{text}");
                assert!(text.contains(&missing[0].to_string()), "{text}");
                assert_eq!(
                    (store.len().to_string(), store.names().unwrap()),
                    (blocks.into(), vec![]),
                    "{file}"
                );
            }
            ("mixed-hashes", Err(Error::Car { cause, .. })) => {
                let Error::Unsupported(Unsupported::ForeignHash { cid, .. }) = *cause else {
                    panic!("{text}")
                };
                assert!(hash.split(',').chain([&*cid]).all(|word| text.contains(word)), "{text}");
            }
            ("malformed", Err(Error::Car { offset, .. })) => {
                assert!(text.contains(&format!("byte {offset}")))
            }
            (_, result) => panic!("{file} should be {outcome}, and gave {result:?}"),
        }
    }
}

#[test]
#[ignore = "needs the shared fixtures"]
fn invalid_dag_pb_is_refused() {
    let cases = std::fs::read(shared("cars/dag-pb-invalid.json")).unwrap();
    let cases: Vec<serde_json::Value> = serde_json::from_slice(&cases).unwrap();
    assert_eq!(cases.len(), 9);
    for case in cases {
        let block = hex::decode(case["hex"].as_str().unwrap()).unwrap();
        assert!(dag_pb::Node::decode(&block).is_err(), "{}", case["name"]);
    }
}

/// The fixtures hold each value as dag-cbor and as dag-json, whose key orders differ.
#[test]
#[ignore = "needs the shared fixtures"]
fn every_codec_finds_the_same_links_in_the_same_values() {
    let (mut in_cbor, mut in_json) = (Vec::new(), Vec::new());
    for (cid, data) in sections(&std::fs::read(shared("cars/codec-fixtures.car")).unwrap()) {
        let mut links = Vec::new();
        let listed =
            Formats::default().children(HashFn::SHA2_256, Link::from(&cid), &data, &mut |link| {
                links.push(link.to_string());
                Ok(())
            });
        assert!(matches!(listed, Ok(()) | Err(Error::Unsupported(_))), "{cid}: {listed:?}");
        links.sort();
        match cid.codec() {
            0x71 => in_cbor.push(listed.ok().map(|()| links)),
            0x0129 => in_json.push(listed.ok().map(|()| links)),
            _ => assert_eq!(dag_pb::Node::decode(&data).unwrap().encode(), data),
        }
    }
    in_cbor.sort();
    in_json.sort();
    assert_eq!(in_cbor, in_json);
    assert!(in_cbor.iter().flatten().any(|links| links.len() > 1));
}

fn small_car() -> (Cid, Vec<u8>) {
    let store = MemoryStore::new();
    let root = list(&store, &[leaf(&store, "a"), leaf(&store, "b")]);
    (root, export(&store, &[root]).unwrap())
}

#[test]
fn a_version_2_file_reads_the_same_one_byte_at_a_time() {
    let (root, payload) = small_car();
    let mut car = b"\x0a\xa1\x67version\x02".to_vec();
    car.extend(
        [0; 16].into_iter().chain([60, payload.len() as u64, 0].map(u64::to_le_bytes).concat()),
    );
    car.extend([0; 9].iter().chain(&payload).chain(b"an index"));

    let (store, mut machine) = (MemoryStore::new(), job::import(Import::new(name("car"))));
    car.iter().for_each(|&byte| machine.feed(vec![byte]));
    machine.feed_eof();
    while let Some(request) = machine.next_request() {
        machine.answer(request.serve(&store));
    }
    assert_eq!(machine.outcome().unwrap().unwrap().progress.blocks, 3);
    assert_eq!(store.target(&name("car")), Some(root));
}

#[test]
fn a_file_cut_anywhere_binds_nothing() {
    let (_, car) = small_car();
    for len in 0..car.len() {
        let store = MemoryStore::new();
        let error = import(&store, "car", &car[..len]).unwrap_err();
        assert!(matches!(error, Error::Car { .. } | Error::Incomplete { .. }), "{len}: {error}");
        assert_eq!(store.names().unwrap(), []);
    }
}

#[test]
fn a_flipped_bit_is_located_and_never_stored() {
    let (_, mut car) = small_car();
    *car.last_mut().unwrap() ^= 1;
    let store = MemoryStore::new();
    let Err(Error::Car { offset, cause }) = import(&store, "car", &car) else { panic!() };
    assert!(matches!(*cause, Error::Corrupt(Corrupt::HashMismatch(_))));
    assert_eq!((offset as usize, store.len()), (car.len() - 38, 2));
}

#[test]
fn only_zeros_may_follow_padding() {
    let (_, car) = small_car();
    assert!(import(&MemoryStore::new(), "car", &[&car[..], &[0; 100]].concat()).is_ok());
    assert!(import(&MemoryStore::new(), "car", &[&car[..], &[0, 0, 1]].concat()).is_err());
}

#[test]
fn the_complete_roots_of_an_incomplete_file_are_bound() {
    let source = MemoryStore::new();
    let (whole, lost) = (leaf(&source, "whole"), leaf(&source, "lost"));
    let car = export(&source, &[whole, list(&source, &[whole, lost])]).unwrap();

    let store = MemoryStore::new();
    let error = import(&store, "car", &car[..car.len() - 41]).unwrap_err();
    assert!(matches!(error, Error::Incomplete { missing } if missing == [lost]));
    assert_eq!(store.names().unwrap(), [(name("car/0"), whole)]);
}
