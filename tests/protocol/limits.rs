//! A peer cannot make a side hold or do much more than it sends.

use dagsync::error::Limit;
use dagsync::wire::{Bloom, Message, Resolved, Want, Wanted};
use dagsync::{Bytes, Demand, Error, Filter, HashFn, MemoryStore, Name, Policy, Pull, Session};

use crate::common::dags::{Tree, chain, leaf, list};
use crate::common::probe::Probe;
use crate::common::{name, pair};
use crate::hostile::Script;

#[test]
fn nested_lists_do_not_multiply_the_limit_on_entries() {
    let target = leaf(&MemoryStore::new(), "target");
    let decode = |paths: usize, blocks: usize| {
        let resolved = vec![Resolved { target, proof: vec![Bytes::new(); blocks] }; paths];
        let body = Message::Ack { roots: Vec::new(), resolved }.encode();
        Message::decode(&body.into(), HashFn::SHA2_256, 100)
    };
    assert!(decode(1, 100).is_ok() && decode(100, 2).is_ok());
    for refused in [decode(1, 101), decode(101, 0), decode(100, 3)] {
        assert!(matches!(refused, Err(Error::Limit { limit: Limit::Items, .. })));
    }
}

#[test]
fn short_entries_count_for_the_memory_that_they_take() {
    let store = MemoryStore::new();
    let tip = chain(&store, &name("a"), "a", 1)[0];
    let (names, force) = ([(name("a"), tip)].into(), vec![name("a"); 10_000]);
    let mut session = Session::serve(Policy::default());
    session.feed(
        Script::client("pull").send(Message::Want(Want { names, force, ..Want::default() })).0,
    );
    while let Some(request) = session.next_request() {
        session.answer(request.serve(&store));
    }
    assert_eq!(session.demand(), Demand::Need);
    // A name is a pointer and a length, and an allocation with two counts.
    assert!(session.progress().buffered >= 10_000 * (size_of::<Name>() + 24));
}

/// Following every name to the end of the chain would take a billion steps.
#[test]
fn a_name_on_every_revision_of_a_chain_costs_linear_work_to_offer() {
    let (source, sink) = (MemoryStore::new(), MemoryStore::new());
    let unrelated = leaf(&source, "unrelated");
    for (i, revision) in chain(&sink, &name("main"), "main", 50_000).into_iter().enumerate() {
        sink.set(&name(&i.to_string()), revision);
        source.set(&name(&i.to_string()), unrelated);
    }
    let sync = pair::pull(Pull::all().force(dagsync::Selection::all()), &source, &sink);
    assert_eq!(sync.client.report().progress.rounds, 2);
}

#[test]
fn a_want_may_have_as_many_paths_as_the_limit_and_no_more() {
    let store = MemoryStore::new();
    let root = leaf(&store, "root");
    store.set(&name("main"), root);
    let answer = |count| {
        let roots = vec![Wanted { root, path: "/".parse().ok() }; count];
        let want = Message::Want(Want { roots, ..Want::default() });
        let sink = Script::client("pull").send(want).have(&[], false).send(Message::Done);
        pair::replay(Session::serve(Policy::default()), &store, &sink.0).code_sent()
    };
    assert_eq!((answer(4096), answer(4097)), (None, Some("LIMIT".into())));
}

#[test]
fn the_proofs_of_one_want_together_must_fit_a_frame() {
    let store = MemoryStore::new();
    let root = list(&store, &[leaf(&store, "file"); 10]);
    store.set(&name("main"), root);
    let answer = |frame| {
        let roots = vec![Wanted { root, path: "/0".parse().ok() }; 3];
        let want = Message::Want(Want { roots, ..Want::default() });
        let sink = Script::client("pull").send(want).have(&[], false).send(Message::Done);
        let mut policy = Policy::default();
        policy.config.limits.frame = frame;
        pair::replay(Session::serve(policy), &store, &sink.0).code_sent()
    };
    let proofs = 3 * store.block(&root).unwrap().len();
    assert_eq!((answer(proofs), answer(proofs - 1)), (None, Some("LIMIT".into())));
}

#[test]
fn a_false_hit_is_repaired_with_no_second_walk() {
    let store = Probe::default();
    let tree = Tree::new(&store.inner, 4, 3, |i| leaf(&store.inner, i));
    store.inner.set(&name("main"), tree.root());
    let mut filter = Bloom::with_capacity(1);
    filter.insert(tree.level(0)[63].hash().digest());
    let sync = pair::pull(Pull::all().filter(Filter::Custom(filter)), &store, &MemoryStore::new());
    assert_eq!(sync.client.report().progress.repair_rounds, 1);
    assert_eq!(store.work().reads, store.inner.len());
}

#[test]
fn a_client_has_a_servers_limit_on_blocks() {
    let server = dagsync::net::ServerLimits::default().session.blocks;
    assert_eq!((dagsync::Pull::all().config.limits.blocks, server), (1 << 25, 1 << 25));
}
