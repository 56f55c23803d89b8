//! A slow store is kept busy, within bounds.

use dagsync::{MemoryStore, Policy, Pull, Request, Session};

use crate::common::dags::{Tree, leaf, random_leaf};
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
