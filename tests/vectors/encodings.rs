//! The vectors in `vectors/encodings/`.

use dagsync::conformance::{Detail, Transcript};
use dagsync::format::car::{self, Item, Reader};
use dagsync::format::{Link, varint};
use dagsync::wire::{Bloom, Message};
use dagsync::{Block, Bytes, Cid, Code, Error, Formats, HashFn, Revision};
use serde_json::{Value, json};

pub(crate) const FILES: [&str; 6] =
    ["varints", "messages", "streams", "filters", "packs", "blocks"];
const HASH: HashFn = HashFn::SHA2_256;

pub(crate) fn vectors(file: &str) -> Vec<Value> {
    let json = std::fs::read(crate::path(&format!("vectors/encodings/{file}.json")));
    serde_json::from_slice(&json.unwrap()).unwrap()
}

fn bytes(text: &Value) -> Bytes {
    hex::decode(text.as_str().unwrap()).unwrap().into()
}

/// `decode` gives the fields that a vector expects, or the code of its `error`.
fn check(file: &str, decode: impl Fn(&Value, Bytes) -> Result<Value, Error>) {
    for vector in vectors(file) {
        let found = decode(&vector, bytes(&vector["bytes"]))
            .unwrap_or_else(|error| json!({ "error": error.code().map(Code::as_str) }));
        for (field, value) in found.as_object().unwrap() {
            assert_eq!(Some(value), vector.get(field), "{field} of {}", vector["about"]);
        }
    }
}

#[test]
fn varints() {
    check("varints", |_, bytes| {
        let (value, mut encoded) = (varint::take(&mut &bytes[..])?, Vec::new());
        varint::put(&mut encoded, value);
        assert_eq!(varint::len(value), bytes.len());
        Ok(json!({ "value": value.to_string(), "bytes": hex::encode(encoded) }))
    });
}

#[test]
fn messages() {
    check("messages", |_, bytes| {
        let message = Message::decode(&bytes, HASH, 1 << 24)?;
        let (fields, encoded) = (Detail::Bytes.fields(&message), message.encode());
        Ok(json!({ "message": fields, "bytes": hex::encode(encoded) }))
    });
}

#[test]
fn streams_whole_and_a_byte_at_a_time() {
    for stride in [usize::MAX, 1] {
        check("streams", |_, bytes| {
            let mut transcript = Transcript::new(Detail::Sizes);
            bytes.chunks(stride).try_for_each(|piece| transcript.read(bytes.slice_ref(piece)))?;
            let types: Value = transcript.messages.iter().map(|m| m["t"].clone()).collect();
            Ok(if transcript.is_whole() {
                json!({ "types": types })
            } else {
                json!({ "error": "cut" })
            })
        });
    }
}

#[test]
fn filters() {
    check("filters", |vector, bits| {
        let [m, k] = ["m", "k"].map(|field| vector[field].as_u64().unwrap());
        let empty = Bloom::new(m, k, vec![0; bits.len()])?;
        let mut filter = empty.clone();
        for entry in vector["digests"].as_array().unwrap() {
            let digest = bytes(&entry["digest"]);
            filter.insert(&digest);
            assert!(filter.contains(&digest) && !empty.contains(&digest));
            // A hit needs every one of the probes.
            for probe in entry["probes"].as_array().unwrap().iter().map(|p| p.as_u64().unwrap()) {
                let mut others = vec![0xff; bits.len()];
                others[probe as usize / 8] ^= 1 << (probe % 8);
                assert!(!Bloom::new(m, k, others)?.contains(&digest));
            }
        }
        Ok(json!({ "bytes": hex::encode(filter.bits()) }))
    });
}

#[test]
fn packs() {
    check("packs", |_, mut bytes| {
        let (mut reader, mut encoded) = (Reader::pack(usize::MAX), Vec::new());
        let (mut roots, mut sections, mut sound) = (Vec::new(), Vec::new(), true);
        while let Some(item) = reader.next(&mut bytes)? {
            match item {
                Item::Roots(listed) => {
                    sound &= listed.iter().all(|root| HASH.owns(root));
                    encoded = car::header(&listed);
                    roots = listed.iter().map(Cid::to_string).collect();
                }
                Item::Section(cid, data) => {
                    car::put_section_head(&mut encoded, Link::from(&cid), data.len());
                    encoded.extend(&data);
                    sections.push(json!({ "cid": cid.to_string(), "bytes": hex::encode(&data) }));
                    sound &= Block::verify(HASH, cid, data).is_some();
                }
            }
        }
        reader.finish()?;
        Ok(match sound {
            true => json!({ "roots": roots, "sections": sections, "bytes": hex::encode(encoded) }),
            false => json!({ "error": "CORRUPT" }),
        })
    });
}

#[test]
fn blocks() {
    check("blocks", |vector, bytes| {
        let cid = Cid::new_v1(vector["codec"].as_u64().unwrap(), HASH.hash(&bytes));
        let mut children = Vec::new();
        Formats::default().children(HASH, Link::from(&cid), &bytes, &mut |child| {
            children.push(child.to_string());
            Ok(())
        })?;
        let revision =
            Revision::decode(&cid, &bytes).map(|Revision { root, prev, merged, .. }| {
                let mut links =
                    json!({ "root": root.to_string(), "prev": prev.map(|prev| prev.to_string()) });
                if !merged.is_empty() {
                    links["merged"] = merged.iter().map(Cid::to_string).collect();
                }
                links
            });
        Ok(json!({ "children": children, "revision": revision }))
    });
}
