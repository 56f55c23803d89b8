//! Extreme DAGs take linear work and no stack.

use dagsync::{Cid, Codec, MemoryStore, Pull, Status};

use crate::common::dags::{chain, leaf, link, list, revision};
use crate::common::probe::Probe;
use crate::common::{name, pair};

fn on_a_small_stack(test: impl FnOnce() + Send + 'static) {
    std::thread::Builder::new().stack_size(256 << 10).spawn(test).unwrap().join().unwrap();
}

/// A cold pull reads each block once at the source, and none at the sink, but for the few bases of its batches.
fn pull_cold(store: &MemoryStore, root: Cid) -> MemoryStore {
    store.set(&name("main"), root);
    let (source, sink) = (Probe::new(store), Probe::default());
    let sync = pair::pull(Pull::all(), &source, &sink);
    assert_eq!(sync.client.report().progress.blocks as usize, store.len());
    assert_eq!(sink.inner.target(&name("main")), Some(root));
    let again = source.work().reads - store.len() + sink.work().reads;
    assert!(again <= store.len() / 1000, "{again}");
    sink.inner
}

#[test]
fn a_chain_of_a_million_revisions() {
    on_a_small_stack(|| {
        let store = MemoryStore::new();
        let tree = leaf(&store, "tree");
        let tip = (0..1_000_000).fold(None, |prev, _| Some(revision(&store, tree, prev)));
        pull_cold(&store, tip.unwrap());
    });
}

#[test]
fn sixty_four_stacked_diamonds() {
    on_a_small_stack(|| {
        let store = MemoryStore::new();
        let diamond =
            |below, _| list(&store, &[list(&store, &[below]), list(&store, &[below, below])]);
        pull_cold(&store, (0..64).fold(leaf(&store, "bottom"), diamond));
    });
}

#[test]
fn one_node_with_a_hundred_thousand_links() {
    on_a_small_stack(|| {
        let store = MemoryStore::new();
        let leaves: Vec<_> = (0..100_000).map(|i| leaf(&store, i)).collect();
        pull_cold(&store, list(&store, &leaves));
    });
}

#[test]
fn one_block_nested_a_million_deep() {
    on_a_small_stack(|| {
        let store = MemoryStore::new();
        let bottom = leaf(&store, "bottom");
        let cbor = store.add(Codec::DAG_CBOR, [vec![0x81; 1_000_000], link(&bottom)].concat());
        let json = format!(r#"{}{{"/":"{cbor}"}}{}"#, "[".repeat(1_000_000), "]".repeat(1_000_000));
        pull_cold(&store, store.add(Codec::DAG_JSON, json));
    });
}

#[test]
fn many_names_on_one_long_chain_are_each_judged_rightly() {
    let (source, sink) = (MemoryStore::new(), MemoryStore::new());
    let revisions = chain(&source, &name("main"), "main", 20_000);
    pair::pull(Pull::all(), &source, &sink).client.report();
    let pairs = (0..2000).map(|i| (format!("n{i}"), i * 10, (i * 7919 + 3) % 20_000));
    for (label, old, new) in pairs.clone() {
        sink.set(&name(&label), revisions[old]);
        source.set(&name(&label), revisions[new]);
    }

    let sink = Probe::new(&sink);
    let sync = pair::pull(Pull::all(), &source, &sink);
    for (label, old, new) in pairs {
        let ahead = Status::Conflict(dagsync::Conflict::Ahead);
        let expected =
            [Status::FastForward, Status::Unchanged, ahead][(old.cmp(&new) as i8 + 1) as usize];
        assert_eq!(sync.client.report().status(&label), Some(expected), "{old} to {new}");
    }
    assert!(sink.work().reads <= 2 * revisions.len());
}
