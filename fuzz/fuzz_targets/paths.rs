//! Paths through random trees, compared with a plain lookup, and then proofs that are tampered with.

#![no_main]

use std::collections::BTreeMap;

use arbitrary::Arbitrary;
use dagsync::format::unixfs::{Data, Hamt, Kind};
use dagsync::format::{Link, Resolver, Step, dag_pb};
use dagsync::wire::{Decoder, Frame, Message};
use dagsync::{
    Bytes, Cid, Codec, HashFn, Limits, MemoryStore, Multihash, Name, Path, Policy, Pull, Session,
};
use ipld_core::ipld::Ipld;

#[derive(Arbitrary, Debug)]
enum Tree {
    Raw(u8),
    /// A block of its own, or an inline one if that is asked for and fits.
    Block {
        value: Box<Value>,
        inline: bool,
    },
    Directory {
        entries: Vec<(u8, Tree)>,
        sharded: bool,
    },
}

#[derive(Arbitrary, Debug)]
enum Value {
    Number(u8),
    Link(Tree),
    List(Vec<Value>),
    Map(Vec<(u8, Value)>),
}

#[derive(Arbitrary, Debug)]
enum Lie {
    Target,
    DropBlock(u8),
    RepeatBlock(u8),
    FlipBit(u8, u8),
}

#[derive(Arbitrary, Debug)]
struct Input {
    path: Vec<u8>,
    revision: bool,
    lie: Option<Lie>,
    /// Given to a resolver as if it were each block that it asks for.
    junk: Vec<u8>,
    tree: Tree,
}

/// Every path under a node, with the link that it ends on.
type Ends = BTreeMap<String, Cid>;

libfuzzer_sys::fuzz_target!(|input: Input| {
    let (store, main) = (MemoryStore::new(), Name::new("main").unwrap());
    let (mut root, mut ends) = build(&store, &input.tree);
    ends.insert(String::new(), root);
    if input.revision || is_inline(&root) {
        root = store.commit(&main, root);
    }
    store.set(&main, root);
    let text: String = input.path.iter().map(|&segment| format!("/{}", key(segment))).collect();
    let path = Path::new(if text.is_empty() { "/" } else { &text }).unwrap();

    let (bound, lied) = fetch(&store, root, path.clone(), input.lie.as_ref());
    assert_eq!(bound, ends.get(&text).copied().filter(|end| !is_inline(end) && !lied));

    let (mut resolver, mut step) = Resolver::new(HashFn::SHA2_256, root, path);
    for _ in 0..4 {
        match step {
            Step::Read(_) => step = resolver.supply(&input.junk),
            Step::Found(cid) => assert!(HashFn::SHA2_256.owns(&cid)),
            Step::NotFound => break,
        }
    }
});

fn key(byte: u8) -> String {
    (byte % 24).to_string()
}

fn is_inline(cid: &Cid) -> bool {
    cid.hash().code() == 0
}

fn build(store: &MemoryStore, tree: &Tree) -> (Cid, Ends) {
    match tree {
        Tree::Raw(byte) => (store.add(Codec::RAW, vec![*byte]), Ends::new()),
        Tree::Block { value, inline } => {
            let (value, mut ends) = encode(store, value);
            // With no segment left, a path ends on the link to a block, whatever that holds.
            ends.remove("");
            let data = serde_ipld_dagcbor::to_vec(&value).unwrap();
            match Multihash::wrap(0, &data) {
                Ok(content) if *inline => (Cid::new_v1(Codec::DAG_CBOR.code(), content), ends),
                _ => (store.add(Codec::DAG_CBOR, data), ends),
            }
        }
        Tree::Directory { entries, sharded } => {
            let (mut links, mut ends) = (Vec::new(), Ends::new());
            for (name, tree) in BTreeMap::from_iter(entries.iter().map(|(k, v)| (key(*k), v))) {
                let (cid, below) = build(store, tree);
                nest(&mut ends, &name, below.into_iter().chain([(String::new(), cid)]));
                links.push((name, cid));
            }
            match sharded {
                true => (shard(store, links, 0), ends),
                false => (directory(store, &Data::new(Kind::Directory), &links), ends),
            }
        }
    }
}

fn encode(store: &MemoryStore, value: &Value) -> (Ipld, Ends) {
    let mut ends = Ends::new();
    let mut member = |name: &str, value| {
        let (value, below) = encode(store, value);
        nest(&mut ends, name, below);
        value
    };
    let value = match value {
        Value::Number(number) => Ipld::from(*number),
        Value::Link(tree) => {
            let (cid, mut ends) = build(store, tree);
            ends.insert(String::new(), cid);
            return (Ipld::Link(cid), ends);
        }
        Value::List(items) => {
            Ipld::List(items.iter().zip(0..).map(|(v, i)| member(&format!("{i}"), v)).collect())
        }
        Value::Map(entries) => {
            let entries = BTreeMap::from_iter(entries.iter().map(|(k, v)| (key(*k), v)));
            Ipld::Map(entries.into_iter().map(|(k, v)| (k.clone(), member(&k, v))).collect())
        }
    };
    (value, ends)
}

fn nest(ends: &mut Ends, name: &str, below: impl IntoIterator<Item = (String, Cid)>) {
    ends.extend(below.into_iter().map(|(path, cid)| (format!("/{name}{path}"), cid)));
}

/// Shards have eight slots, so that a few names make several levels.
fn shard(store: &MemoryStore, links: Vec<(String, Cid)>, depth: u32) -> Cid {
    let data = Data { hash_type: Some(0x22), fanout: Some(8), ..Data::new(Kind::HamtShard) };
    let mut slots: BTreeMap<u64, Vec<_>> = BTreeMap::new();
    for link in links {
        let slot = Hamt::hash(link.0.as_bytes()) << (3 * depth) >> 61;
        slots.entry(slot).or_default().push(link);
    }
    let entry = |(slot, links): (u64, Vec<(String, Cid)>)| match &links[..] {
        [(name, cid)] => (format!("{slot}{name}"), *cid),
        _ => (slot.to_string(), shard(store, links, depth + 1)),
    };
    directory(store, &data, &Vec::from_iter(slots.into_iter().map(entry)))
}

fn directory<'a>(store: &MemoryStore, data: &Data<'_>, links: &'a [(String, Cid)]) -> Cid {
    let entry = |(name, cid): &'a (String, Cid)| dag_pb::Entry {
        link: Link::from(cid),
        name: Some(name.as_bytes()),
        size: None,
    };
    let (links, data) = (links.iter().map(entry).collect(), data.encode());
    store.add(Codec::DAG_PB, dag_pb::Node { links, data: Some(&data) }.encode())
}

/// What a pull of `path` binds, and whether its `ack` was changed on the way.
fn fetch(source: &MemoryStore, root: Cid, path: Path, lie: Option<&Lie>) -> (Option<Cid>, bool) {
    let (sink, name) = (MemoryStore::new(), Name::new("copy").unwrap());
    let mut client = Session::pull(Pull::nothing().fetch(name.clone(), root, Some(path)));
    let mut policy = Policy::default();
    policy.config.compression = dagsync::Compression::Off;
    let mut server = Session::serve(policy);
    let (mut decoder, mut lied) = (Decoder::new(HashFn::SHA2_256, Limits::default()), false);
    while client.outcome().is_none() {
        client.next_request().into_iter().for_each(|request| client.answer(request.serve(&sink)));
        server.next_request().into_iter().for_each(|request| server.answer(request.serve(source)));
        client.output().pop().into_iter().for_each(|bytes| server.feed(bytes));
        let mut bytes = server.output().pop().unwrap_or_default();
        while let Some(frame) = decoder.next(&mut bytes).unwrap() {
            match frame {
                Frame::Message(mut message) => {
                    let honest = message.clone();
                    lie.inspect(|lie| falsify(&mut message, lie));
                    lied |= message != honest;
                    client.feed(message.to_frame());
                }
                Frame::Chunk(chunk) => chunk.iter().for_each(|&byte| client.feed(vec![1, byte])),
                Frame::Batch(_) => unreachable!("compression is off"),
                Frame::EndOfPack => client.feed(vec![0]),
            }
        }
    }
    if lied {
        assert_eq!(client.outcome().unwrap().unwrap_err().code(), Some(dagsync::Code::Corrupt));
    }
    dagsync_fuzz::assert_sound(&sink);
    (sink.target(&name), lied)
}

fn falsify(message: &mut Message, lie: &Lie) {
    let Message::Ack { resolved, .. } = message else { return };
    let Some(entry) = resolved.first_mut() else { return };
    let (proof, codec) = (&mut entry.proof, entry.target.codec());
    let place = |place: &u8, proof: &[Bytes]| usize::from(*place) % proof.len();
    match lie {
        Lie::Target => entry.target = Cid::new_v1(codec ^ 1, *entry.target.hash()),
        _ if proof.is_empty() => proof.push(Bytes::new()),
        Lie::DropBlock(at) => _ = proof.remove(place(at, proof)),
        Lie::RepeatBlock(at) => proof.push(proof[place(at, proof)].clone()),
        Lie::FlipBit(at, byte) => {
            let at = place(at, proof);
            let mut block = proof[at].to_vec();
            block[usize::from(*byte) % proof[at].len()] ^= 1;
            proof[at] = block.into();
        }
    }
}
