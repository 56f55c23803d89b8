//! A store that follows chains spares requests, and changes no result.

use dagsync::{
    Bytes, Cid, Codec, Config, Error, MemoryStore, Policy, Pull, Request, Revision, Session, Store,
    StoreError, blocking, job,
};

use crate::common::dags::{Tangle, chain, leaf, raw_twin, revision};
use crate::common::probe::Probe;
use crate::common::{export, naive, name, pair};

fn log(store: &impl Store, tip: Cid, max: usize) -> Result<Vec<Cid>, Error> {
    let revisions = blocking::local(job::log(tip.into(), max, Config::default()), store)?;
    Ok(revisions.into_iter().map(|(cid, _)| cid).collect())
}

/// Long chains that fork, end in other nodes, and hold each other as trees. Returns their tips.
fn braid(tangle: &mut Tangle) -> Vec<Cid> {
    let branch = |_| {
        let mut tip = tangle.rng.bool().then(|| tangle.pick());
        for _ in 0..tangle.rng.usize(1..60) {
            let tree = if tangle.rng.u8(..8) == 0 { tangle.grow(2) } else { tangle.nodes[0] };
            tip = Some(revision(&tangle.store, tree, tip));
            tangle.nodes.extend(tip);
        }
        tip.unwrap()
    };
    (0..5).map(branch).collect()
}

#[test]
fn packs_of_tangled_histories_are_canonical() {
    for seed in 0..100 {
        let mut tangle = Tangle::new(seed);
        let (tips, held) = (braid(&mut tangle), tangle.pick());
        let (source, sink) = (tangle.store, MemoryStore::new());
        source.set(&name("held"), held);
        pair::pull(Pull::all(), &source, &sink).client.report();
        for (i, &tip) in tips.iter().enumerate() {
            source.set(&name(&format!("tip{i}")), tip);
        }

        let plain = pair::pull(Pull::all(), &Probe::without_hints(&source), &sink.fork());
        let sync = pair::pull(Pull::all(), &source, &sink);
        assert!(sync.client.report().is_ok());
        assert_eq!(sync.server.wrote, plain.server.wrote, "seed {seed}");
        let mut roots = tips.clone();
        roots.dedup();
        let expected = naive::Source::new(&source, &[held], None).pack(&roots, false);
        assert_eq!(sync.server.packs(&source), [expected], "seed {seed}");
    }
}

#[test]
fn verify_finds_the_same_faults_in_tangled_histories() {
    for seed in 0..100 {
        let mut tangle = Tangle::new(seed);
        for (i, tip) in braid(&mut tangle).into_iter().enumerate() {
            tangle.store.set(&name(&format!("tip{i}")), tip);
        }
        let (damaged, lost) = (tangle.pick(), tangle.pick());
        tangle.store.discard(&[*lost.hash()]).unwrap();
        let [quick, plain] = [Probe::new, Probe::without_hints].map(|probe| {
            let store = probe(&tangle.store.fork());
            store.inner.block(&damaged).inspect(|_| store.damage(&damaged));
            let found = blocking::local(job::verify(Config::default()), &store).unwrap();
            (found.damaged, found.missing, found.affected, found.progress.checked_blocks)
        });
        assert_eq!(quick, plain, "seed {seed}");
    }
}

#[test]
fn every_walk_down_a_long_chain_makes_few_requests() {
    let (source, main) = (Probe::default(), name("main"));
    let old = chain(&source.inner, &main, "old", 1)[0];
    let sink = source.inner.fork();
    let tip = *chain(&source.inner, &main, "new", 20_000).last().unwrap();
    let few_requests = |job: &str| {
        let work = source.work();
        assert!(work.requests < 400 && work.reads < 41_000, "{job}: {work:?}");
    };

    assert_eq!(
        pair::pull(Pull::all(), &Probe::new(&source.inner), &sink).client.report().progress.blocks,
        40_000
    );
    export(&source, &[tip]).unwrap();
    few_requests("export");
    assert!(blocking::local(job::verify(Config::default()), &source).unwrap().is_ok());
    few_requests("verify");
    assert_eq!(log(&source, tip, usize::MAX).unwrap().len(), 20_001);
    few_requests("log");
    source.inner.set(&main, old);
    let bind = job::bind(main, tip.into(), false, Config::default());
    assert_eq!(blocking::local(bind, &source).unwrap().status, dagsync::Status::FastForward);
    few_requests("bind");
}

#[test]
fn a_walk_that_stops_early_reads_little_beyond() {
    let (source, main) = (Probe::default(), name("main"));
    chain(&source.inner, &main, "old", 5000);
    let sink = source.inner.fork();
    let new = chain(&source.inner, &main, "new", 20);
    assert_eq!(pair::pull(Pull::all(), &source, &sink).client.report().progress.blocks, 40);
    assert!(source.work().reads < 100);
    assert_eq!(log(&source, new[19], 3).unwrap(), [new[19], new[18], new[17]]);
    assert!(source.work().reads < 20);
}

#[test]
fn a_fault_deep_in_a_chain_is_named() {
    let store = Probe::default();
    let revisions = chain(&store.inner, &name("main"), "main", 500);
    store.damage(&revisions[100]);
    for error in [export(&store, &[revisions[499]]).err(), log(&store, revisions[499], 500).err()] {
        assert!(matches!(error, Some(Error::Damaged(cid)) if cid == revisions[100]), "{error:?}");
    }
    assert_eq!(log(&store, revisions[499], 399).unwrap().len(), 399);
}

#[test]
fn a_log_ends_at_a_prev_that_is_no_revision_and_passes_trees_that_cannot_be_read() {
    let store = MemoryStore::new();
    let (tree, unknown) =
        (leaf(&store, "tree"), Cid::new_v1(0x30_0001, *leaf(&store, "odd").hash()));
    let mut tip = raw_twin(&revision(&store, tree, None));
    for i in 0..40 {
        let block = Revision::new([tree, unknown][i % 2], Some(tip)).to_block(Default::default());
        tip = store.add(Codec::DAG_CBOR, block.data().clone());
    }
    assert_eq!(log(&store, tip, usize::MAX).unwrap().len(), 40);
}

#[test]
fn a_host_that_fails_the_request_or_answers_it_wrongly_serves_the_same_bytes() {
    let store = MemoryStore::new();
    let revisions = chain(&store, &name("main"), "main", 100);
    let sync = pair::pull(Pull::all(), &store, &MemoryStore::new());
    let other: Bytes = store.block(&revisions[0]).unwrap();
    for answer in
        [Err(StoreError::new("unknown request")), Ok(Some(vec![other; 3])), Ok(Some(vec![]))]
    {
        let (mut session, mut wrote, mut asked) =
            (Session::serve(Policy::default()), Vec::new(), 0);
        session.feed(sync.client.wrote.clone());
        while session.outcome().is_none() {
            let reply = session.next_request().map(|request| match request {
                Request::History(ask) => {
                    asked += 1;
                    ask.reply(answer.clone())
                }
                other => other.serve(&store),
            });
            reply.into_iter().for_each(|reply| session.answer(reply));
            wrote.extend(std::iter::from_fn(|| session.output().pop()).flatten());
        }
        assert_eq!(wrote, sync.server.wrote);
        assert_eq!(asked == 1, answer.is_err(), "asked {asked} times");
    }
}

#[test]
fn a_large_block_that_ends_many_chains_is_not_read_for_each() {
    for hops in 0..3 {
        let store = Probe::default();
        let large = leaf(&store.inner, "x".repeat(200 << 10));
        let nest = |tree, i| {
            let hop = |prev, _| revision(&store.inner, leaf(&store.inner, i), Some(prev));
            revision(&store.inner, tree, Some((0..hops).fold(large, hop)))
        };
        let tip = (0..500).fold(large, nest);
        store.inner.set(&name("main"), tip);

        export(&store, &[tip]).unwrap();
        assert!(store.work().bytes < 2 << 20, "export, with {hops} hops");
        assert!(blocking::local(job::verify(Config::default()), &store).unwrap().is_ok());
        assert!(store.work().bytes < 2 << 20, "verify, with {hops} hops");
    }
}

#[test]
fn names_that_move_to_one_tip_share_its_chain() {
    let (source, sink) = (MemoryStore::new(), Probe::default());
    let revisions = chain(&source, &name("main"), "main", 20_000);
    pair::pull(Pull::all(), &source, &sink).client.report();
    for label in ["a", "b", "c"] {
        sink.inner.set(&name(label), revisions[0]);
        source.set(&name(label), revisions[19_999]);
    }
    assert!(pair::pull(Pull::all(), &source, &sink).client.report().is_ok());
    assert!(sink.work().requests < 400);
}

#[test]
fn marking_reads_few_of_the_leaves_that_end_chains() {
    let store = Probe::default();
    let nest = |tree, i: usize| {
        let large = leaf(&store.inner, i.to_string().repeat(100 << 10));
        revision(&store.inner, tree, Some(revision(&store.inner, large, Some(large))))
    };
    let tip = (0..100).fold(leaf(&store.inner, "tree"), nest);
    blocking::local(job::reachable(vec![tip], vec![], Config::default()), &store).unwrap();
    assert!(store.work().bytes < 1 << 20);
}
