//! A slow store is kept busy, within bounds.

use dagsync::wire::Bloom;
use dagsync::{Filter, MemoryStore, Policy, Pull, Request, Session};

use crate::common::dags::{Tree, leaf, list, random_leaf};
use crate::common::{name, pair};

/// The most requests that `session` has in flight, if the store answers only when it must.
fn most_in_flight(mut session: Session, store: &MemoryStore, input: Vec<u8>) -> usize {
    let (mut most, mut pending) = (0, Vec::<Request>::new());
    session.feed(input);
    while session.outcome().is_none() {
        if let Some(request) = session.next_request() {
            pending.push(request);
            most = most.max(pending.len());
        } else if session.output().pop().is_none() {
            pending.drain(..).for_each(|request| session.answer(request.serve(store)));
        }
    }
    most
}

#[test]
fn a_source_keeps_up_to_eight_reads_in_flight() {
    let store = MemoryStore::new();
    store.set(&name("main"), Tree::new(&store, 256, 2, |i| leaf(&store, i)).root());
    let sync = pair::pull(Pull::all(), &store, &MemoryStore::new());
    let most = most_in_flight(Session::serve(Policy::default()), &store, sync.client.wrote);
    assert!((4..=8).contains(&most), "{most}");
}

#[test]
fn a_sink_keeps_half_a_window_of_writes_in_flight() {
    let (store, mut rng) = (MemoryStore::new(), fastrand::Rng::with_seed(0));
    let tree = Tree::new(&store, 12, 1, |_| random_leaf(&store, &mut rng, 1 << 20));
    store.set(&name("main"), tree.root());
    let sync = pair::pull(Pull::all(), &store, &MemoryStore::new());
    let pull = Session::pull(Pull::all());
    assert_eq!(most_in_flight(pull, &MemoryStore::new(), sync.server.wrote), 8);
}

#[test]
fn a_sink_writes_small_blocks_together() {
    let store = MemoryStore::new();
    store.set(&name("main"), Tree::new(&store, 30, 2, |i| leaf(&store, i)).root());
    let sync = pair::pull(Pull::all(), &store, &MemoryStore::new());
    let pull = Session::pull(Pull::all());
    assert_eq!(most_in_flight(pull, &MemoryStore::new(), sync.server.wrote), 1);
}

#[test]
fn a_repair_pack_is_read_after_a_pack_that_ended_with_a_full_output() {
    let (store, mut rng) = (MemoryStore::new(), fastrand::Rng::with_seed(0));
    let tree = Tree::new(&store, 20, 1, |_| random_leaf(&store, &mut rng, 1 << 20));
    store.set(&name("main"), tree.root());
    let mut false_hit = Bloom::with_capacity(1);
    false_hit.insert(tree.level(0)[0].hash().digest());
    let pull = Pull::all().filter(Filter::Custom(false_hit));
    let sync = pair::pull(pull, &store, &MemoryStore::new());
    assert_eq!(sync.client.report().progress.repair_rounds, 1);

    assert_served_by_a_slow_store(&store, sync.client.wrote);
}

#[test]
fn a_block_is_read_after_more_repeats_than_a_scan_may_pass() {
    let (store, mut rng) = (MemoryStore::new(), fastrand::Rng::with_seed(0));
    let mut links = vec![random_leaf(&store, &mut rng, 4 << 20); 300_000];
    links.push(leaf(&store, "last"));
    store.set(&name("main"), list(&store, &links));
    let sync = pair::pull(Pull::all(), &store, &MemoryStore::new());
    assert_served_by_a_slow_store(&store, sync.client.wrote);
}

#[track_caller]
fn assert_served_by_a_slow_store(store: &MemoryStore, input: Vec<u8>) {
    let (mut session, mut pending) = (Session::serve(Policy::default()), Vec::new());
    session.feed(input);
    while session.outcome().is_none() {
        if let Some(request) = session.next_request() {
            pending.push(request);
        } else if session.output().pop().is_none() {
            assert!(!pending.is_empty(), "the source waits for nothing");
            pending.drain(..).for_each(|request| session.answer(request.serve(store)));
        }
    }
    assert!(session.outcome().unwrap().is_ok());
}
