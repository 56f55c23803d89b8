//! Any two sets of capabilities, hash functions and codecs either work or say `UNSUPPORTED`.

use dagsync::error::Malformed;
use dagsync::{
    Capabilities, Capability, Cid, Code, Codec, Config, Error, HashFn, MemoryStore, Mirror, Policy,
};
use dagsync::{Pull, Push, Selection, Session, Store};
use sha2::Digest;

use crate::common::dags::{chain, leaf, list, map};
use crate::common::pair::{self, Side};
use crate::common::{name, with_caps};

fn subset(bits: usize) -> Capabilities {
    Capability::ALL
        .iter()
        .enumerate()
        .filter(|(i, _)| bits >> i & 1 == 1)
        .map(|(_, &cap)| cap)
        .collect()
}

fn is_unsupported(side: &Side) -> bool {
    matches!(side.outcome, Err(Error::Unsupported(_) | Error::Peer { code: Code::Unsupported, .. }))
}

#[test]
fn every_pair_of_subsets_gives_the_right_result_or_unsupported() {
    use Capability::{PathWant, PushIntent};
    let (source, main) = (MemoryStore::new(), name("main"));
    chain(&source, &main, "shared", 3);
    let base = source.fork();
    chain(&base, &main, "ours", 2);
    chain(&base, &name("gone"), "gone", 1);
    let file = leaf(&source, "file");
    let tip = source.commit(&main, map(&source, &[("file", file)]));
    source.set(&name("new"), tip);
    leaf(&base, "file");

    for (ours, theirs) in (0..32 * 32).map(|bits| (bits / 32, bits % 32)) {
        let config = || with_caps(subset(ours));
        let check = |client: Session,
                     pushes,
                     needs: &[Capability],
                     expected: &[(&str, Option<Cid>)]| {
            let sink = base.fork();
            let policy = Policy::default()
                .push(true)
                .force(true)
                .delete(true)
                .config(with_caps(subset(theirs)));
            let (near, far) = if pushes { (&source, &sink) } else { (&sink, &source) };
            let sync = pair::run(client, near, Session::serve(policy), far);
            if needs.iter().all(|&cap| subset(ours & theirs).contains(cap)) {
                assert!(sync.client.report().is_ok() && sync.server.outcome.is_ok());
                expected
                    .iter()
                    .for_each(|&(key, target)| assert_eq!(sink.target(&name(key)), target));
            } else {
                assert!(is_unsupported(&sync.client) && is_unsupported(&sync.server), "{sync:?}");
                assert_eq!(sink.names().unwrap(), base.names().unwrap());
            }
        };
        let pull = Pull::all().force(Selection::all()).config(config());
        let push = Push::all().force(Selection::all()).config(config());
        let (moved, mirrored) = ([("main", Some(tip))], [("main", Some(tip)), ("gone", None)]);
        let path = pull.clone().fetch(name("f"), tip, "/file".parse().ok());
        let plain = Push::names("new".parse().unwrap()).config(config());

        check(Session::pull(pull.clone()), false, &[], &moved);
        check(Session::pull(pull.mirror(Mirror::On)), false, &[Capability::Mirror], &mirrored);
        check(Session::pull(path), false, &[PathWant], &[("f", Some(file))]);
        check(Session::push(plain), true, &[], &[("new", Some(tip))]);
        check(Session::push(push.clone()), true, &[PushIntent], &moved);
        check(
            Session::push(push.mirror(Mirror::On)),
            true,
            &[PushIntent, Capability::Mirror],
            &mirrored,
        );
    }
}

const SHA2_224: HashFn = HashFn::new::<28>("sha2-224", 0x1013, |data, out| {
    out.copy_from_slice(&sha2::Sha224::digest(data))
});

#[test]
fn a_new_store_adopts_any_hash_function_that_its_host_knows() {
    let mut config = Config::default();
    config.formats = config.formats.with_hash(SHA2_224);
    for hash in [HashFn::SHA2_512, HashFn::BLAKE3, HashFn::BLAKE2B_256, SHA2_224] {
        let (source, sink) = (MemoryStore::with_hash(hash), MemoryStore::with_hash(None));
        let tip = chain(&source, &name("main"), "main", 2)[1];
        pair::pull(Pull::all().config(config.clone()), &source, &sink).client.report();
        assert_eq!((sink.hash().unwrap(), sink.target(&name("main"))), (Some(hash), Some(tip)));

        let other = pair::pull(Pull::all(), &source, &MemoryStore::new());
        assert!(is_unsupported(&other.client) && is_unsupported(&other.server));
    }
    let unknown =
        pair::pull(Pull::all(), &MemoryStore::with_hash(SHA2_224), &MemoryStore::with_hash(None));
    assert!(is_unsupported(&unknown.client) && is_unsupported(&unknown.server));
}

#[test]
fn a_codec_is_traversed_only_by_hosts_that_register_it() {
    let packed = Codec::new(0x30_0001, |block, on_link| {
        block.chunks(36).for_each(on_link);
        if block.len() % 36 == 0 { Ok(()) } else { Err(Malformed("it ends inside a CID")) }
    });
    let source = MemoryStore::new();
    let node =
        source.add(packed, [leaf(&source, "a").to_bytes(), leaf(&source, "b").to_bytes()].concat());
    source.set(&name("main"), list(&source, &[node]));

    let mut knowing = Config::default();
    knowing.formats = knowing.formats.with_codec(packed);
    let sync = |client: &Config, server: &Config| {
        let server = Session::serve(Policy::default().config(server.clone()));
        pair::run(
            Session::pull(Pull::all().config(client.clone())),
            &MemoryStore::new(),
            server,
            &source,
        )
    };
    assert_eq!(sync(&knowing, &knowing).client.report().progress.blocks, 4);
    assert!(is_unsupported(&sync(&knowing, &Config::default()).client));
    assert!(is_unsupported(&sync(&Config::default(), &knowing).client));
}

#[test]
fn a_capability_can_be_taken_out_of_a_set() {
    for &taken in Capability::ALL {
        let rest = Capabilities::default().without(taken);
        assert!(rest.iter().eq(Capability::ALL.iter().copied().filter(|&other| other != taken)));
        assert_eq!(rest.without(taken), rest);
    }
}
