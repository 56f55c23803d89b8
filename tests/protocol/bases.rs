//! Bases: that they are found, that they give nothing away, and that a bad one costs little.

use dagsync::wire::{Base, Message, Op};
use dagsync::{
    Cid, Codec, Config, MemoryStore, Policy, Pull, Push, Selection, Session, Store, blocking, job,
};
use fastrand::Rng;

use crate::batches::{batch, chunk, opening, pack_of, plain, section};
use crate::common::dags::{Tangle, Tree, leaf, list, map, random_leaf, revision};
use crate::common::probe::Probe;
use crate::common::{batches, naive, name, pair, select};

/// `old` with a few bytes put into it. Only a delta can send that in few bytes.
fn edited(store: &MemoryStore, rng: &mut Rng, old: &Cid) -> Cid {
    let mut bytes = store.block(old).unwrap().to_vec();
    let at = rng.usize(..=bytes.len());
    bytes.splice(at..at, rng.u64(..).to_le_bytes());
    store.add(Codec::RAW, bytes)
}

/// Pulls, and returns the bytes on the wire as a part of those in the blocks.
#[track_caller]
fn share(pull: Pull, origin: &dyn Store, copy: &dyn Store) -> f64 {
    let sync = pair::pull(pull, origin, copy);
    let progress = sync.client.report().progress;
    assert!(sync.client.report().is_ok() && progress.repair_rounds == 0);
    progress.read as f64 / progress.bytes as f64
}

#[test]
fn dag_cbor_is_matched_by_key_and_by_position() {
    let (origin, mut rng) = (MemoryStore::new(), Rng::with_seed(1));
    let mut items: Vec<_> = (0..100).map(|_| random_leaf(&origin, &mut rng, 20_000)).collect();
    let (a, b) = (items.remove(0), items.remove(0));
    origin.commit(
        &name("main"),
        map(&origin, &[("b", a), ("c", b), ("list", list(&origin, &items))]),
    );
    let copy = origin.fork();

    for place in [3, 50, 51, 97] {
        items[place] = edited(&origin, &mut rng, &items[place]);
    }
    items.splice(10..20, [leaf(&origin, "in place of ten")]);
    let [a, b] = [a, b].map(|old| edited(&origin, &mut rng, &old));
    let entries =
        [("a", leaf(&origin, "new")), ("b", a), ("c", b), ("list", list(&origin, &items))];
    origin.commit(&name("main"), map(&origin, &entries));
    assert!(share(Pull::all(), &origin, &copy) < 0.02);
}

#[test]
fn each_revision_of_a_long_history_is_a_delta_of_the_one_before() {
    let (origin, mut rng) = (MemoryStore::new(), Rng::with_seed(2));
    let mut tree = Tree::new(&origin, 4, 2, |_| random_leaf(&origin, &mut rng, 50_000));
    origin.commit(&name("main"), tree.root());
    let behind = origin.fork();
    for i in 0..400 {
        // Some leaves change for the first time long after the first batch.
        let place = rng.usize(..1 + i / 26);
        let new = edited(&origin, &mut rng, &tree.level(0)[place]);
        origin.commit(&name("main"), tree.edit(&origin, place, new));
    }
    let (update, cold) =
        (share(Pull::all(), &origin, &behind), share(Pull::all(), &origin, &MemoryStore::new()));
    assert!(update < 0.008 && cold < 0.05, "{update}, {cold}");
}

#[test]
fn a_root_with_no_past_takes_bases_from_the_name_before_it_or_from_its_path() {
    let (origin, copy, mut rng) = (MemoryStore::new(), MemoryStore::new(), Rng::with_seed(3));
    let subtree = || {
        Pull::nothing().fetch(name("part"), name("main"), "/1".parse().ok()).force(Selection::all())
    };
    let (mut tree, part) =
        (Tree::new(&origin, 3, 2, |_| random_leaf(&origin, &mut rng, 50_000)), MemoryStore::new());
    for night in 0..3 {
        let new = edited(&origin, &mut rng, &tree.level(0)[4]);
        origin.commit(&name(&format!("night/{night}")), tree.edit(&origin, 4, new));
        origin.commit(&name("main"), tree.root());
        let shares = [
            share(Pull::names(select(&["night/*"])), &origin, &copy),
            share(subtree(), &origin, &part),
        ];
        assert!(night == 0 || shares.iter().all(|&share| share < 0.05), "{shares:?}");
    }
}

#[test]
fn bases_that_do_not_help_noise_are_soon_given_up() {
    let (origin, mut rng) = (MemoryStore::new(), Rng::with_seed(4));
    let mut noise =
        || Tree::new(&origin, 300, 1, |_| random_leaf(&origin, &mut rng, 200_000)).root();
    origin.commit(&name("main"), noise());
    let (copy, source) = (origin.fork(), Probe::new(&origin));
    origin.commit(&name("main"), noise());
    assert!(share(Pull::all(), &source, &copy) < 1.001);
    let read = source.work().bytes;
    assert!(read < 300 * 200_000 / 100 * 115, "{read}");
}

#[test]
fn decoded_packs_of_seeded_histories_equal_the_naive_walk() {
    let mut with_bases = 0;
    for seed in 0..3000 {
        let (mut tangle, copy) = (Tangle::new(seed), MemoryStore::new());
        let big =
            (0..4).map(|_| random_leaf(&tangle.store, &mut tangle.rng, 300)).collect::<Vec<_>>();
        tangle.nodes.extend(&big);
        let (mut root, mut policy) =
            (list(&tangle.store, &[big[0], big[1], tangle.nodes[0]]), Policy::default());
        policy.config.limits.window = tangle.rng.choice([1 << 10, 8 << 10, 16 << 20]).unwrap();
        for _ in 0..3 {
            for _ in 0..tangle.rng.usize(1..6) {
                root = tangle.edit(root);
                tangle.store.commit(&name("main"), root);
            }
            let (had, tip) = (
                Vec::from_iter(copy.target(&name("main"))),
                tangle.store.target(&name("main")).unwrap(),
            );
            if had == [tip] {
                continue;
            }
            let sync = pair::run(
                Session::pull(Pull::all()),
                &copy,
                Session::serve(policy.clone()),
                &tangle.store,
            );
            let expected = naive::Source::new(&tangle.store, &had, None).pack(&[tip], false);
            assert!(sync.server.packs(&tangle.store) == [expected], "seed {seed}");
            assert_eq!(copy.target(&name("main")), Some(tip), "seed {seed}");
            with_bases +=
                batches(&sync.server.wrote).iter().filter(|batch| !batch.bases.is_empty()).count();
        }
    }
    assert!(with_bases > 3000, "{with_bases}");
}

/// The blocks that the batches in `stream` name as bases.
fn bases_in(stream: &[u8], source: &MemoryStore, acked: &[Cid]) -> Vec<u8> {
    let sent = crate::common::sections(&crate::common::packs(stream, source)[0]);
    let prefix =
        |batch: dagsync::wire::Batch| batch.prefix(acked, &sent, |cid| source.block(cid)).unwrap();
    batches(stream).into_iter().flat_map(prefix).collect()
}

#[test]
fn a_puller_gets_no_delta_against_what_it_may_not_read() {
    let (origin, mut rng) = (MemoryStore::new(), Rng::with_seed(5));
    let secret = random_leaf(&origin, &mut rng, 10_000);
    let withdrawn = origin.commit(&name("main"), list(&origin, &[secret]));
    // It claims to hold the former target, which the server acks.
    let copy = origin.fork();
    let redacted = list(&origin, &[edited(&origin, &mut rng, &secret)]);
    origin.set(&name("main"), revision(&origin, redacted, None));
    origin.set(&name("private"), withdrawn);

    let pull = || Session::pull(Pull::names(select(&["main"])).force(Selection::all()));
    let from = |exposed| Session::serve(Policy::default().expose(select(&[exposed])));
    let hidden = pair::run(pull(), &copy.fork(), from("main"), &origin).server;
    assert!(hidden.messages().contains(&Message::Ack { roots: vec![withdrawn], resolved: vec![] }));
    assert!(bases_in(&hidden.wrote, &origin, &[withdrawn]).is_empty());
    let shown = pair::run(pull(), &copy.fork(), from("*"), &origin).server;
    assert!(bases_in(&shown.wrote, &origin, &[withdrawn]).len() > 10_000);
}

#[test]
fn a_source_that_acks_what_it_does_not_hold_learns_nothing_of_it() {
    let theirs = MemoryStore::new();
    let root = leaf(&theirs, "what the source sends");
    let answer = |secret: &str, index, guess: &str| {
        let copy = MemoryStore::new();
        let have = list(&copy, &[leaf(&copy, secret)]);
        copy.set(&name("main"), have);
        // It knows the have's block, which it could have guessed, and names a child that it lacks.
        let prefix = [&copy.block(&have).unwrap()[..], guess.as_bytes()].concat();
        let bases = [Base::Have(0), Base::Child { parent: 0, index }];
        let batch = batch(&section(&theirs, &root), &bases, &prefix);
        let input = [opening(Op::Pull, root, &[have]), chunk(&batch), vec![0]].concat();
        let sink = pair::replay(Session::pull(Pull::all().force(Selection::all())), &copy, &input);
        (sink.messages().pop().unwrap(), copy.block(&root).is_some())
    };
    let refusal = (Message::Again { sections: 0 }, false);
    assert_eq!(answer("secret", 0, "wrong!"), refusal);
    assert_eq!(answer("secret", 0, "of another length"), refusal);
    assert_eq!(answer("secret", 1, "secret"), refusal);
    assert_eq!(answer("secret", 0, "secret"), (Message::Done, true));
}

#[test]
fn a_pusher_cannot_name_a_hidden_block_as_a_base_even_if_it_knows_it() {
    let theirs = MemoryStore::new();
    let secret = leaf(&theirs, "a secret that it has guessed");
    let (bait, root) = (list(&theirs, &[secret]), leaf(&theirs, "a copy of the secret"));
    let prefix = theirs.block(&secret).unwrap();
    let from_bait = [Base::Section(0), Base::Child { parent: 0, index: 0 }];
    for bases in [&[Base::Have(0)][..], &[Base::Section(1)], &from_bait] {
        let said = |holds_it: bool| {
            let hub = MemoryStore::new();
            hub.set(
                &name("private"),
                leaf(&hub, if holds_it { "a secret that it has guessed" } else { "other" }),
            );
            let batch = batch(&section(&theirs, &root), bases, &prefix);
            let input = [
                opening(Op::Push, root, &[]),
                plain(&section(&theirs, &bait)),
                chunk(&batch),
                vec![0],
            ];
            let policy = Policy::default().push(true).expose(select(&["main"]));
            let server = pair::replay(Session::serve(policy), &hub, &input.concat());
            assert!(hub.block(&root).is_none());
            server.wrote
        };
        assert_eq!(said(true), said(false), "{bases:?}");
    }
}

#[test]
fn a_damaged_base_at_either_end_costs_one_more_pack_and_the_sink_is_mended() {
    for (pushes, at_sink) in [(false, true), (true, true), (false, false), (true, false)] {
        let (origin, mut rng) = (MemoryStore::new(), Rng::with_seed(6));
        let mut tree = Tree::new(&origin, 30, 1, |_| random_leaf(&origin, &mut rng, 50_000));
        origin.commit(&name("main"), tree.root());
        let (source, sink, base) =
            (Probe::new(&origin), Probe::new(&origin.fork()), tree.level(0)[20]);
        for place in 0..30 {
            let new = edited(&origin, &mut rng, &tree.level(0)[place]);
            tree.edit(&origin, place, new);
        }
        origin.commit(&name("main"), tree.root());
        if at_sink { &sink } else { &source }.damage(&base);

        let sync = match pushes {
            true => pair::push(Push::all(), &source, &sink),
            false => pair::pull(Pull::all(), &source, &sink),
        };
        assert!(sync.client.report().is_ok());
        let said = if pushes { sync.server.messages() } else { sync.client.messages() };
        let again =
            said.iter().filter(|message| matches!(message, Message::Again { sections: 1.. }));
        assert_eq!(again.count(), 1);
        assert_eq!(sink.inner.target(&name("main")), origin.target(&name("main")));
        assert!(blocking::local(job::verify(Config::default()), &sink).unwrap().is_ok());
    }
}

#[test]
fn a_refused_batch_costs_no_more_reads_than_it_declares() {
    let (theirs, mut rng, sink) = (MemoryStore::new(), Rng::with_seed(7), Probe::default());
    let root = random_leaf(&theirs, &mut rng, 100_000);
    let greedy = batch(&section(&theirs, &leaf(&theirs, "x")), &[Base::Section(0); 5000], b"x");
    let input =
        [opening(Op::Pull, root, &[]), plain(&section(&theirs, &root)), chunk(&greedy), vec![0]];
    let said = pair::replay(Session::pull(Pull::all()), &sink, &input.concat()).messages();
    assert_eq!(said.last(), Some(&Message::Again { sections: 1 }));
    assert!(sink.work().bytes < 4 << 20);
}

#[test]
fn an_edit_that_was_undone_is_still_a_delta() {
    let (origin, mut rng) = (MemoryStore::new(), Rng::with_seed(8));
    let file = random_leaf(&origin, &mut rng, 50_000);
    let commit =
        |file, other| origin.commit(&name("main"), list(&origin, &[file, leaf(&origin, other)]));
    commit(file, "a");
    let copy = origin.fork();
    _ = (commit(edited(&origin, &mut rng, &file), "a"), commit(file, "b"), commit(file, "c"));
    assert!(share(Pull::all(), &origin, &copy) < 0.05);
}

#[test]
fn many_versions_of_one_deep_past_are_searched_in_linear_time() {
    let origin = MemoryStore::new();
    let past = (0..300).fold(leaf(&origin, "tree"), |tree, _| revision(&origin, tree, None));
    let heirs: Vec<_> = (0..300).map(|i| revision(&origin, leaf(&origin, i), Some(past))).collect();
    origin.set(&name("main"), list(&origin, &heirs));
    let source = Probe::new(&origin);
    pair::pull(Pull::all(), &source, &MemoryStore::new()).client.report();
    let reads = source.work().reads;
    assert!(reads < 10 * origin.len(), "{reads}");
}

#[test]
fn only_the_first_pack_may_have_bases() {
    let theirs = MemoryStore::new();
    let root = leaf(&theirs, "text");
    let useless =
        [chunk(&batch(&section(&theirs, &root), &[Base::Have(0)], b"x")), vec![0]].concat();
    let input = [opening(Op::Pull, root, &[]), useless.clone(), pack_of(root), useless].concat();
    let sink = pair::replay(Session::pull(Pull::all()), &MemoryStore::new(), &input);
    assert_eq!(sink.code_sent().as_deref(), Some("PROTOCOL"));
}
