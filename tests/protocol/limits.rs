//! A peer cannot make a side hold or do much more than it sends.

use dagsync::error::Limit;
use dagsync::wire::{Message, Resolved, Want};
use dagsync::{Bytes, Demand, Error, HashFn, MemoryStore, Name, Policy, Pull, Session};

use crate::common::dags::{chain, leaf};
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
