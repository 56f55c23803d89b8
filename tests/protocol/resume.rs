//! Cut transfers, filters and repair.

use dagsync::wire::{Bloom, Message};
use dagsync::{
    Config, Error, Filter, MemoryStore, Policy, Pull, Session, Status, Store, blocking, job,
};
use fastrand::Rng;

use crate::common::dags::{Tree, chain, leaf, list, random_leaf, revision};
use crate::common::pair::{self, Sync};
use crate::common::probe::Probe;
use crate::common::{naive, name};

fn random_tree(fanout: usize, leaf_len: usize) -> (MemoryStore, Tree) {
    let (store, mut rng) = (MemoryStore::new(), Rng::with_seed(7));
    let tree = Tree::new(&store, fanout, 2, |_| random_leaf(&store, &mut rng, leaf_len));
    store.commit(&name("main"), tree.root());
    (store, tree)
}

fn pull_cut(source: &MemoryStore, sink: &MemoryStore, lifetime: usize) -> Sync {
    pair::run_cut(
        Session::pull(Pull::all()),
        sink,
        Session::serve(Policy::default()),
        source,
        lifetime,
    )
}

#[test]
fn a_transfer_cut_at_nine_tenths_moves_only_the_rest() {
    let ((source, _), sink) = (random_tree(50, 2000), MemoryStore::new());
    let whole = pull_cut(&source, &MemoryStore::new(), usize::MAX).server.wrote.len();
    assert!(pull_cut(&source, &sink, whole / 10 * 9).client.error().is_retryable());

    let sync = pull_cut(&source, &sink, usize::MAX);
    assert_eq!(sync.client.report().status("main"), Some(Status::Created));
    assert!(sync.server.wrote.len() + sync.client.wrote.len() <= whole / 100 * 12);
    assert!(sink.orphans().unwrap().is_empty());
}

#[test]
fn twenty_mebibytes_converge_over_a_link_that_dies_after_each_one() {
    let ((source, _), sink) = (random_tree(72, 4096), MemoryStore::new());
    let attempts = (1..=25).find(|_| pull_cut(&source, &sink, 1 << 20).client.outcome.is_ok());
    assert!(attempts >= Some(21), "{attempts:?}");
    assert_eq!(sink.len(), source.len());
}

#[test]
fn a_sink_cut_off_at_any_byte_keeps_its_names_and_then_completes() {
    let (source, base, main) = (MemoryStore::new(), MemoryStore::new(), name("main"));
    let old = chain(&source, &main, "old", 2)[1];
    pair::pull(Pull::all(), &source, &base).client.report();
    let new = chain(&source, &main, "new", 3)[2];

    for lifetime in 0..pull_cut(&source, &base.fork(), usize::MAX).server.wrote.len() {
        let sink = base.fork();
        let cut = pull_cut(&source, &sink, lifetime);
        assert!(
            matches!(cut.client.error(), Error::Cut { .. }),
            "{lifetime}: {:?}",
            cut.client.outcome
        );
        assert_eq!(sink.target(&main), Some(old));

        let kept = sink.len() - base.len();
        assert_eq!(
            pull_cut(&source, &sink, usize::MAX).client.report().progress.blocks as usize,
            6 - kept
        );
        assert_eq!(sink.target(&main), Some(new));
    }
}

#[test]
fn stale_orphans_add_few_repair_rounds_to_a_long_history() {
    let source = MemoryStore::new();
    chain(&source, &name("main"), "main", 10_000);
    let mut rounds = Vec::new();
    for orphans in [200, 300, 400, 409] {
        let sink = MemoryStore::new();
        (0..orphans).for_each(|i| _ = leaf(&sink, format!("stale {i}")));
        rounds.push(pair::pull(Pull::all(), &source, &sink).client.report().progress.repair_rounds);
    }
    assert!((1..=3).contains(rounds.iter().max().unwrap()), "{rounds:?}");
}

#[test]
fn a_saturated_filter_on_a_deep_chain_takes_linear_work() {
    let (source, sink) = (Probe::default(), Probe::default());
    let tree = leaf(&source.inner, "tree");
    let tip = (0..10_000).fold(None, |prev, _| Some(revision(&source.inner, tree, prev)));
    source.inner.set(&name("main"), tip.unwrap());

    let saturated = Filter::Custom(Bloom::new(8, 1, vec![0xff]).unwrap());
    let sync = pair::pull(Pull::all().filter(saturated), &source, &sink);
    assert_eq!(sync.client.report().progress.repair_rounds, 10_000);
    for work in [source.work(), sink.work()] {
        assert!(work.reads + work.checks <= 30_000, "{work:?}");
    }
}

#[test]
fn the_filter_covers_orphans_by_default_or_all_blocks_or_none() {
    let (source, tree) = random_tree(3, 10);
    let sink = source.fork();
    sink.bind(&[dagsync::Swap { name: name("main"), old: sink.target(&name("main")), new: None }])
        .unwrap();
    let extra = leaf(&sink, "orphan");
    source.commit(&name("main"), list(&source, &[tree.root(), leaf(&source, "orphan")]));

    let moved = |filter| pair::pull(Pull::all().filter(filter), &source, &sink.fork());
    let blocks = |filter| moved(filter).client.report().progress.blocks as usize;
    assert_eq!(
        [Filter::None, Filter::Orphans, Filter::All].map(blocks),
        [source.len(), source.len() - 1, 2]
    );
    let is_filter =
        |m: &Message| matches!(m, Message::Filter(f) if f.contains(extra.hash().digest()));
    assert!(moved(Filter::Orphans).client.messages().iter().any(is_filter));
}

#[test]
fn repair_fetches_only_what_is_damaged_or_absent() {
    let (source, tree) = random_tree(5, 100);
    let sink = Probe::new(&source.fork());
    sink.damage(&tree.level(0)[0]);
    sink.damage(&tree.level(1)[0]);
    assert_eq!(pair::pull(Pull::all(), &source, &sink).client.report().progress.blocks, 0);
    sink.inner.discard(&[*tree.level(0)[24].hash()]).unwrap();

    let sync = pair::pull(Pull::all().repair(true), &source, &sink);
    assert_eq!(sync.client.report().progress.blocks, 3);
    assert_eq!(sync.client.report().status("main"), Some(Status::Unchanged));
    assert!(blocking::local(job::verify(Config::default()), &sink).unwrap().is_ok());
}

#[test]
fn repair_replaces_a_damaged_copy_of_a_block_that_arrives_anyway() {
    let ((source, tree), sink) = (random_tree(2, 100), Probe::default());
    sink.inner.add(dagsync::Codec::RAW, source.block(&tree.level(0)[0]).unwrap());
    sink.damage(&tree.level(0)[0]);
    pair::pull(Pull::all().repair(true).filter(Filter::None), &source, &sink).client.report();
    assert!(blocking::local(job::verify(Config::default()), &sink).unwrap().is_ok());
}

#[test]
fn once_damage_is_known_an_ordinary_pull_binds_only_a_mended_closure() {
    let (source, mut tree) = random_tree(5, 100);
    let sink = Probe::new(&source.fork());
    sink.damage(&tree.level(0)[24]);
    assert!(!blocking::local(job::verify(Config::default()), &sink).unwrap().is_ok());

    let new = source.commit(&name("main"), tree.edit(&source, 0, leaf(&source, "edit")));
    assert_eq!(pair::pull(Pull::all(), &source, &sink).client.report().progress.blocks, 5);
    assert_eq!(naive::closure(&sink.inner, &[new]).len(), source.len());
}
