//! Packs are the same with hints, without hints, and from the naive rules.

use dagsync::wire::{Bloom, Message};
use dagsync::{Cid, Filter, MemoryStore, Policy, Pull, Selection, Session};

use crate::common::dags::{Tangle, revision};
use crate::common::pair::{self, Sync};
use crate::common::probe::Probe;
use crate::common::{naive, name, select};

/// The packs that the naive source writes for the messages of `sync`.
fn expected_packs(store: &MemoryStore, sync: &Sync) -> Vec<Vec<u8>> {
    let acks = sync.server.messages().into_iter().filter_map(|message| match message {
        Message::Ack { roots, .. } => Some(roots),
        _ => None,
    });
    let (mut filter, mut requests) = (None, Vec::<Vec<Cid>>::new());
    for message in sync.client.messages() {
        match message {
            Message::Want(want) => {
                requests.push(want.roots.iter().map(|wanted| wanted.root).collect())
            }
            Message::Missing(refs) => requests.push(refs),
            Message::Filter(bloom) => filter = Some(bloom),
            _ => {}
        }
    }
    let mut source = naive::Source::new(store, &acks.flatten().collect::<Vec<_>>(), filter);
    requests.iter().enumerate().map(|(round, roots)| source.pack(roots, round > 0)).collect()
}

/// Pulls with and without hints, checks both against the naive rules, and returns repair rounds.
fn check_pull(seed: u64, options: Pull, source: &MemoryStore, sink: &MemoryStore) -> u32 {
    let plain_sink = Probe::without_hints(&sink.fork());
    let plain = pair::pull(options.clone(), &Probe::without_hints(source), &plain_sink);
    let hinted = pair::pull(options, source, sink);
    assert_eq!(hinted.server.packs(source), expected_packs(source, &hinted), "seed {seed}");
    assert_eq!(hinted.server.wrote, plain.server.wrote, "seed {seed}");
    assert_eq!(hinted.client.wrote, plain.client.wrote, "seed {seed}");

    // The naive walk panics on a block that is absent.
    let bound: Vec<_> =
        hinted.client.report().changes.iter().filter_map(|c| sink.target(&c.name)).collect();
    naive::closure(sink, &bound);
    hinted.client.report().progress.repair_rounds
}

#[test]
fn packs_of_random_dags_follow_the_naive_rules() {
    let mut repair_rounds = 0;
    for seed in 0..1500 {
        let (mut tangle, sink) = (Tangle::new(seed), MemoryStore::new());
        for round in ["a", "b", "c"] {
            let root = tangle.grow(4);
            tangle.store.set(&name(round), root);
            let mut options = Pull::all();
            if tangle.rng.bool() {
                let bits = vec![tangle.rng.u8(..), tangle.rng.u8(..)];
                options.filter = Filter::Custom(Bloom::new(16, 1, bits).unwrap());
            }
            repair_rounds += check_pull(seed, options, &tangle.store, &sink);
        }
    }
    assert!(repair_rounds > 1000, "the filters hid too little: {repair_rounds}");
}

#[test]
fn packs_of_tangled_histories_follow_the_naive_rules() {
    const NAMES: [&str; 3] = ["a", "b", "c"];
    for seed in 0..2000 {
        let (mut tangle, sink) = (Tangle::new(seed), MemoryStore::new());
        let first = tangle.grow(4);
        let mut history = vec![(revision(&tangle.store, first, None), first)];
        let mut heads = [0; 3];
        for _ in 0..12 {
            let branch = tangle.rng.usize(..3);
            for _ in 0..tangle.rng.usize(1..3) {
                let past = tangle.rng.usize(..history.len());
                let parent = if tangle.rng.u8(..6) == 0 { past } else { heads[branch] };
                let tree = if tangle.rng.u8(..6) == 0 {
                    history[past].1
                } else {
                    tangle.edit(history[parent].1)
                };
                history.push((revision(&tangle.store, tree, Some(history[parent].0)), tree));
                heads[branch] = history.len() - 1;
            }
            tangle.store.set(&name(NAMES[branch]), history[heads[branch]].0);

            // Fetching an old revision gives the sink a have that the source never marked.
            let options = match tangle.rng.u8(..5) {
                0 => Pull::all(),
                1 => Pull::names(select(&[NAMES[branch]])),
                2 => Pull::nothing().fetch(name("old"), history[heads[branch] - 1].0, None),
                _ => continue,
            };
            let reached =
                |cid| naive::closure(&tangle.store, &[history[heads[branch]].0]).contains(cid);
            if options.fetch.is_empty() || reached(&history[heads[branch] - 1].0) {
                check_pull(seed, options.force(Selection::all()), &tangle.store, &sink);
            }
        }
    }
}

#[test]
fn a_source_writes_the_same_packs_however_small_its_window_and_late_its_replies() {
    for seed in 0..200 {
        let mut tangle = Tangle::new(seed);
        let root = tangle.grow(6);
        tangle.store.set(&name("main"), root);
        let sync = pair::pull(Pull::all(), &tangle.store, &MemoryStore::new());

        let mut policy = Policy::default();
        policy.config.limits.window = [0, 1000, 100_000][seed as usize % 3];
        let (server, input) = (|| Session::serve(policy.clone()), &sync.client.wrote);
        let scrambled = pair::replay_scrambled(server(), &tangle.store, input, seed);
        assert_eq!(
            scrambled.wrote,
            pair::replay(server(), &tangle.store, input).wrote,
            "seed {seed}"
        );
        assert_eq!(scrambled.packs(&tangle.store), sync.server.packs(&tangle.store), "seed {seed}");
    }
}
