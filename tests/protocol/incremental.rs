//! A sync costs what changed, however large the store is.

use dagsync::{MemoryStore, Policy, Pull, Push, Session};
use fastrand::Rng;

use crate::common::dags::{Tree, chain, leaf};
use crate::common::pair::{self, Sync};
use crate::common::probe::Probe;
use crate::common::{name, select};

struct World {
    rng: Rng,
    source: Probe,
    sink: Probe,
}

impl World {
    /// Two stores that hold the same tree, with `revisions` behind it.
    fn new(fanout: usize, depth: u32, revisions: usize) -> (Self, Tree) {
        let store = MemoryStore::new();
        let mut tree = Tree::new(&store, fanout, depth, |i| leaf(&store, i));
        let mut world =
            Self { rng: Rng::with_seed(1), source: Probe::new(&store), sink: Probe::default() };
        world.commit("main", &mut tree, revisions);
        world.sink = Probe::new(&store.fork());
        (world, tree)
    }

    fn commit(&mut self, to: &str, tree: &mut Tree, revisions: usize) {
        let store = &self.source.inner;
        for _ in 0..revisions {
            let (place, new) =
                (self.rng.usize(..tree.level(0).len()), leaf(store, self.rng.u128(..)));
            store.commit(&name(to), tree.edit(store, place, new));
        }
    }

    #[track_caller]
    fn assert_cost(&self, sync: Sync, blocks: u64, max_reads: usize, max_checks: usize) {
        assert!(sync.client.report().is_ok());
        assert_eq!(sync.client.report().progress.blocks, blocks);
        for work in [self.source.work(), self.sink.work()] {
            assert!(work.reads <= max_reads && work.checks <= max_checks, "{work:?}");
        }
    }
}

#[test]
fn edits_to_a_million_leaves_cost_only_their_paths() {
    let (mut world, mut tree) = World::new(100, 3, 1000);
    world.assert_cost(pair::pull(Pull::all(), &world.source, &world.sink), 0, 0, 0);
    world.assert_cost(pair::push(Push::all(), &world.source, &world.sink), 0, 0, 0);

    world.commit("main", &mut tree, 1);
    world.assert_cost(pair::pull(Pull::all(), &world.source, &world.sink), 5, 50, 1000);
    world.commit("main", &mut tree, 1);
    world.assert_cost(pair::push(Push::all(), &world.source, &world.sink), 5, 50, 1000);
    world.commit("main", &mut tree, 50);
    world.assert_cost(pair::pull(Pull::all(), &world.source, &world.sink), 250, 1500, 20_000);

    // A server that hides some names pays no more.
    let narrow = || Session::serve(Policy::default().expose(select(&["main"])).push(true));
    world.commit("main", &mut tree, 1);
    world.assert_cost(
        pair::run(Session::pull(Pull::all()), &world.sink, narrow(), &world.source),
        5,
        50,
        1000,
    );
    world.commit("main", &mut tree, 1);
    world.assert_cost(
        pair::run(Session::push(Push::all()), &world.source, narrow(), &world.sink),
        5,
        50,
        1000,
    );

    // Two names advance in turn, and each is pulled by itself, the later one first.
    let mut other = tree.clone();
    world.source.inner.set(&name("other"), world.source.inner.target(&name("main")).unwrap());
    world.assert_cost(pair::pull(Pull::all(), &world.source, &world.sink), 0, 50, 1000);
    for _ in 0..3 {
        world.commit("main", &mut tree, 1);
        world.commit("other", &mut other, 1);
        for one in ["other", "main"] {
            world.assert_cost(
                pair::pull(Pull::names(select(&[one])), &world.source, &world.sink),
                5,
                50,
                1000,
            );
        }
    }
}

#[test]
fn edits_to_a_deep_narrow_tree_cost_only_their_paths() {
    let (mut world, mut tree) = World::new(3, 10, 20);
    world.commit("main", &mut tree, 1);
    world.assert_cost(pair::pull(Pull::all(), &world.source, &world.sink), 12, 80, 100);
    world.commit("main", &mut tree, 50);
    world.assert_cost(pair::pull(Pull::all(), &world.source, &world.sink), 600, 4000, 2500);
}

#[test]
fn a_new_name_costs_only_its_difference_from_the_latest_one() {
    let (mut world, mut tree) = World::new(40, 3, 1);
    for day in 0..40 {
        world.commit(&format!("day/{day:02}"), &mut tree, 1);
        let max_reads = if day == 0 { 50 } else { 60 };
        world.assert_cost(pair::push(Push::all(), &world.source, &world.sink), 5, max_reads, 1000);
    }
}

#[test]
fn a_name_that_takes_over_the_tree_of_an_unchanged_one_costs_one_revision() {
    let (source, sink) = (MemoryStore::new(), MemoryStore::new());
    let tree = Tree::new(&source, 10, 2, |i| leaf(&source, i));
    source.commit(&name("draft"), tree.root());
    chain(&source, &name("main"), "earlier", 1);
    let other_sink = sink.fork();
    pair::pull(Pull::all(), &source, &sink).client.report();
    pair::push(Push::all(), &source, &other_sink).client.report();

    source.commit(&name("main"), tree.root());
    assert_eq!(pair::pull(Pull::all(), &source, &sink).client.report().progress.blocks, 1);
    assert_eq!(pair::push(Push::all(), &source, &other_sink).client.report().progress.blocks, 1);
}

#[test]
fn a_divergence_costs_no_walk_of_the_tree() {
    let (mut world, tree) = World::new(40, 3, 30);
    // The sink marks only the revision that it binds, and the source's haves borrow that mark.
    world.sink = Probe::default();
    pair::pull(Pull::all(), &world.source, &world.sink).client.report();
    world.commit("main", &mut tree.clone(), 2);
    std::mem::swap(&mut world.source, &mut world.sink);
    world.commit("main", &mut tree.clone(), 1);
    _ = (world.source.work(), world.sink.work());

    let sync = pair::pull(Pull::all().force(select(&["main"])), &world.source, &world.sink);
    world.assert_cost(sync, 5, 100, 1000);
}

#[test]
fn a_pull_takes_two_round_trips_or_three_after_a_divergence() {
    let (source, sink, main) = (MemoryStore::new(), MemoryStore::new(), name("main"));
    chain(&source, &main, "shared", 50);
    assert_eq!(pair::pull(Pull::all(), &source, &sink).round_trips, 2);
    chain(&source, &main, "more", 50);
    assert_eq!(pair::pull(Pull::all(), &source, &sink).round_trips, 2);

    chain(&source, &main, "theirs", 3);
    chain(&sink, &main, "ours", 20);
    let sync = pair::pull(Pull::all().force(select(&["main"])), &source, &sink);
    assert_eq!((sync.round_trips, sync.client.report().progress.blocks), (3, 6));
}
