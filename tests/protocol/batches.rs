//! Packs in batches: what is compressed, that nothing else changes, and bad frames.

use dagsync::error::Limit;
use dagsync::format::{Link, car, varint};
use dagsync::wire::{Base, Batch, Hello, Message, Op, Refs};
use dagsync::{
    Bytes, Cid, Code, Codec, Compression, Config, Error, HashFn, Job, MemoryStore, Policy, Pull,
    Push, Session, Store,
};
use fastrand::Rng;

use crate::common::dags::{Tree, leaf, random_leaf};
use crate::common::{batches, export, name, pair};

/// About `len` bytes of words, which shrink to less than half.
pub(crate) fn prose(rng: &mut Rng, len: usize) -> Vec<u8> {
    let word = |n: u64| format!("{:x} ", n.wrapping_mul(0x9e37_79b9) % 0xfff_ffff).into_bytes();
    (0..len / 8).flat_map(|_| word(rng.u64(..500))).collect()
}

fn library(leaves: usize, len: usize) -> MemoryStore {
    let (store, mut rng) = (MemoryStore::new(), Rng::with_seed(1));
    let tree = Tree::new(&store, leaves, 1, |_| store.add(Codec::RAW, prose(&mut rng, len)));
    store.commit(&name("main"), tree.root());
    store
}

fn with(compression: Compression) -> Config {
    let mut config = Config::default();
    config.compression = compression;
    config
}

#[test]
fn text_shrinks_in_both_directions_and_decodes_to_the_canonical_pack() {
    let origin = library(100, 30_000);
    let canonical = export(&origin, &[origin.target(&name("main")).unwrap()]).unwrap();
    let pulled = pair::pull(Pull::all(), &origin, &MemoryStore::new());
    let pushed = pair::push(Push::all(), &origin, &MemoryStore::new());
    assert_eq!(pulled.round_trips, 2);
    for (source, sink) in [(&pulled.server, &pulled.client), (&pushed.client, &pushed.server)] {
        assert!(source.packs(&origin) == [&canonical[..]]);
        let progress = sink.report().progress;
        assert!(sink.report().is_ok() && progress.read < progress.bytes / 2, "{progress:?}");
    }
}

#[test]
fn either_side_can_turn_it_off() {
    let origin = library(10, 30_000);
    for (client, server) in
        [(Compression::Off, Compression::Auto), (Compression::Level(5), Compression::Off)]
    {
        let (pull, policy) =
            (Pull::all().config(with(client)), Policy::default().config(with(server)));
        let sync =
            pair::run(Session::pull(pull), &MemoryStore::new(), Session::serve(policy), &origin);
        assert!(sync.client.report().is_ok() && batches(&sync.server.wrote).is_empty());
    }
}

#[test]
fn a_sink_gets_the_level_that_it_wishes_for_up_to_nine() {
    let origin = library(4, 100_000);
    let frames = |client, server| {
        let (pull, policy) =
            (Pull::all().config(with(client)), Policy::default().config(with(server)));
        let sync =
            pair::run(Session::pull(pull), &MemoryStore::new(), Session::serve(policy), &origin);
        batches(&sync.server.wrote)
    };
    let (auto, level) = (Compression::Auto, Compression::Level);
    assert!(frames(auto, auto) == frames(auto, level(3)));
    assert!(frames(level(1), auto) == frames(auto, level(1)));
    assert!(frames(level(19), auto) == frames(auto, level(9)));
    assert!(frames(level(1), level(9)) == frames(auto, level(9)));
    assert!(frames(auto, level(1)) != frames(auto, level(9)));
}

#[test]
fn the_host_can_change_the_level_in_the_middle_of_a_pack() {
    let (origin, copy) = (library(200, 60_000), MemoryStore::new());
    let said = pair::pull(Pull::all(), &origin, &copy).client.wrote;
    let (mut server, mut wrote) = (Session::serve(Policy::default()), Vec::new());
    server.feed(said);
    while server.outcome().is_none() {
        wrote.extend(server.output().pop().unwrap_or_default());
        server.next_request().into_iter().for_each(|request| server.answer(request.serve(&origin)));
        server.dial().set(if wrote.len() < 20_000 { 3 } else { 0 });
    }
    let compressed: usize = batches(&wrote).iter().map(|batch| batch.size).sum();
    assert!((1..6_000_000).contains(&compressed), "{compressed}");
    assert!(pair::replay(Session::pull(Pull::all()), &MemoryStore::new(), &wrote).report().is_ok());
}

#[test]
fn noise_goes_plain_in_the_very_buffers_of_the_store() {
    let (origin, mut rng) = (MemoryStore::new(), Rng::with_seed(2));
    let tree = Tree::new(&origin, 30, 1, |_| random_leaf(&origin, &mut rng, 200_000));
    origin.commit(&name("main"), tree.root());
    let copy = MemoryStore::new();
    let sync = pair::pull(Pull::all(), &origin, &copy);
    assert!(batches(&sync.server.wrote).is_empty());
    let address = |store: &MemoryStore, cid| store.block(cid).unwrap().as_ptr();
    assert!(tree.level(0).iter().all(|cid| address(&origin, cid) == address(&copy, cid)));
}

#[test]
fn a_block_larger_than_a_batch_goes_plain_and_the_rest_is_compressed() {
    let (origin, mut rng) = (MemoryStore::new(), Rng::with_seed(3));
    let len = |i| if i == 0 { Batch::MAX_SIZE + 100_000 } else { 300_000 };
    let tree =
        Tree::new(&origin, 3, 1, |i| origin.add(Codec::RAW, prose(&mut rng, len(i) * 9 / 8)));
    origin.commit(&name("main"), tree.root());
    let sync = pair::pull(Pull::all(), &origin, &MemoryStore::new());
    assert!(sync.client.report().is_ok() && !batches(&sync.server.wrote).is_empty());
}

#[test]
fn the_bytes_depend_on_neither_threads_nor_timing() {
    fn on_a_thread(job: Job) -> Job {
        let thread = std::thread::spawn(job);
        Box::new(|| thread.join().unwrap())
    }
    let (origin, mut rng) = (library(100, 30_000), Rng::with_seed(4));
    let copy = origin.fork();
    for _ in 0..3 {
        let tree = Tree::new(&origin, 100, 1, |_| origin.add(Codec::RAW, prose(&mut rng, 10_000)));
        origin.commit(&name("main"), tree.root());
    }
    let sync = pair::pull(Pull::all(), &origin, &copy);
    assert!(batches(&sync.server.wrote).iter().filter(|batch| !batch.bases.is_empty()).count() > 2);
    let hosts: [fn(Job) -> Job; 3] = [on_a_thread, |job| job, |_| Box::new(|| {})];
    for (spawn, seed) in hosts.into_iter().zip(0..) {
        let mut policy = Policy::default();
        policy.config.spawn = Some(spawn);
        let played =
            pair::replay_scrambled(Session::serve(policy), &origin, &sync.client.wrote, seed);
        assert!(played.wrote == sync.server.wrote, "host {seed}");
    }
}

#[test]
fn a_link_that_dies_after_each_mebibyte_still_converges() {
    let (origin, copy, mut rng) = (MemoryStore::new(), MemoryStore::new(), Rng::with_seed(5));
    for version in 0..2 {
        // It barely compresses, which makes batches as large on the wire as they get.
        let mut text =
            |_| origin.add(Codec::RAW, Vec::from_iter((0..250_000).map(|_| rng.u8(..64))));
        origin.commit(&name("main"), Tree::new(&origin, 40, 1, &mut text).root());
        let run = |_: &_| {
            let (client, server) = (Session::pull(Pull::all()), Session::serve(Policy::default()));
            pair::run_cut(client, &copy, server, &origin, 1 << 20).client.outcome.is_ok()
        };
        assert!((0..20).find(run).is_some(), "version {version}");
        assert_eq!(copy.target(&name("main")), origin.target(&name("main")));
    }
}

/// What a source says up to the header of a pack of `root` in batches.
pub(crate) fn opening(op: Op, root: Cid, acked: &[Cid]) -> Vec<u8> {
    let caps = ["delta", "zstd"].map(String::from).into();
    let hello = Hello { hash: "sha2-256".into(), caps, op: (op == Op::Push).then_some(op) };
    let messages = [
        Message::Hello(hello),
        Message::Refs(Refs { refs: [(name("main"), root)].into(), ..Refs::default() }),
        Message::Ack { roots: acked.into(), resolved: Vec::new() },
    ];
    [messages.iter().flat_map(Message::to_frame).collect(), pack_of(root)].concat()
}

pub(crate) fn pack_of(root: Cid) -> Vec<u8> {
    [Message::Batches.to_frame(), plain(&car::header(&[root]))].concat()
}

pub(crate) fn plain(bytes: &[u8]) -> Vec<u8> {
    let mut chunk = Vec::new();
    varint::put(&mut chunk, 2 * bytes.len() as u64);
    [&chunk, bytes].concat()
}

pub(crate) fn section(store: &MemoryStore, cid: &Cid) -> Vec<u8> {
    let (mut head, data) = (Vec::new(), store.block(cid).unwrap());
    car::put_section_head(&mut head, Link::from(cid), data.len());
    [&head[..], &data].concat()
}

/// A sound batch of `sections`, if `prefix` is the blocks of `bases`.
pub(crate) fn batch(sections: &[u8], bases: &[Base], prefix: &[u8]) -> Batch {
    let mut frame = Vec::with_capacity(zstd_safe::compress_bound(sections.len()));
    zstd_safe::CCtx::create().compress_with_prefix(&mut frame, sections, prefix).unwrap();
    let proof = HashFn::SHA2_256.hash(&[Batch::TAG, prefix].concat());
    let proof = Bytes::copy_from_slice(if bases.is_empty() { &[] } else { proof.digest() });
    Batch {
        size: sections.len(),
        bases: bases.into(),
        prefix_size: prefix.len(),
        proof,
        frame: frame.into(),
    }
}

pub(crate) fn chunk(batch: &Batch) -> Vec<u8> {
    let mut head = Vec::new();
    batch.put_head(&mut head);
    [&head[..], &batch.frame].concat()
}

#[test]
fn a_bad_batch_ends_in_its_code_and_stores_nothing() {
    let origin = MemoryStore::new();
    let root = leaf(&origin, "text ".repeat(1000));
    let (whole, sound) = (section(&origin, &root), batch(&section(&origin, &root), &[], &[]));
    let framed = |frame: &[u8]| Batch { frame: frame.to_vec().into(), ..sound.clone() };
    let mut flipped = sound.frame.to_vec();
    flipped[12] ^= 0xff;
    // The magic number, no flags, a window of 2⁴⁰ or 2²⁵ bytes, and one raw block of one byte.
    let wide = |log: u8| framed(&[0x28, 0xb5, 0x2f, 0xfd, 0, (log - 10) << 3, 9, 0, 0, 0]);
    let many = vec![Base::Have(0); Batch::MAX_BASES + 1];
    let under_section = [Base::Section(0), Base::Child { parent: 0, index: 0 }];

    let (corrupt, limit) = (Code::Corrupt, Code::Limit);
    for (what, batch, code) in [
        ("cut", framed(&sound.frame[..sound.frame.len() - 1]), corrupt),
        ("no frame", framed(&[]), corrupt),
        ("two frames", framed(&sound.frame.repeat(2)), corrupt),
        ("skippable", framed(&[0x50, 0x2a, 0x4d, 0x18, 0, 0, 0, 0]), corrupt),
        ("flipped", framed(&flipped), corrupt),
        ("larger than it says", Batch { size: sound.size - 1, ..sound.clone() }, corrupt),
        ("smaller than it says", Batch { size: sound.size + 1, ..sound.clone() }, corrupt),
        ("empty", batch(&[], &[], &[]), corrupt),
        ("half a section", batch(&whole[..100], &[], &[]), corrupt),
        ("child of a section", batch(&whole, &under_section, &[]), corrupt),
        ("enormous window", wide(40), limit),
        ("wide window", wide(25), limit),
        ("huge", Batch { size: Batch::MAX_SIZE + 1, ..sound.clone() }, limit),
        ("too many bases", batch(&whole, &many, &[]), limit),
        (
            "huge bases",
            Batch { prefix_size: Batch::MAX_SIZE + 1, ..batch(&whole, &many[..1], &[]) },
            limit,
        ),
    ] {
        let (copy, input) =
            (MemoryStore::new(), [opening(Op::Pull, root, &[]), chunk(&batch), vec![0]].concat());
        let sink = pair::replay(Session::pull(Pull::all()), &copy, &input);
        assert_eq!(sink.error().code(), Some(code), "{what}: {}", sink.error());
        assert!(copy.is_empty() && copy.names().unwrap().is_empty(), "{what}");
    }
    let input = [opening(Op::Pull, root, &[]), chunk(&sound), vec![0]].concat();
    assert!(pair::replay(Session::pull(Pull::all()), &MemoryStore::new(), &input).report().is_ok());
}

#[test]
fn a_quota_counts_decoded_bytes_and_bases() {
    let origin = MemoryStore::new();
    let root = origin.add(Codec::RAW, vec![0; 100_000]);
    let (first, zeros) = (section(&origin, &root), origin.block(&root).unwrap());
    let tiny = section(&origin, &leaf(&origin, "tiny"));
    for more in [batch(&first, &[], &[]), batch(&tiny, &[Base::Section(0)], &zeros)] {
        let input = [
            opening(Op::Push, root, &[]),
            chunk(&batch(&first, &[], &[])),
            chunk(&more).repeat(10),
        ];
        let mut policy = Policy::default().push(true);
        policy.config.limits.transfer = 1_000_000;
        let sink = pair::replay(Session::serve(policy), &MemoryStore::new(), &input.concat());
        assert!(
            matches!(sink.error(), Error::Limit { limit: Limit::Transfer, .. }),
            "{}",
            sink.error()
        );
    }
}
