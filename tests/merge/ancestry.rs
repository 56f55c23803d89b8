//! Fast-forwards, merge bases, negotiation and `log`, over histories that fork and join.

use std::collections::BTreeSet;

use dagsync::job::{self, Commit};
use dagsync::{
    Cid, Config, Conflict, Error, MemoryStore, Policy, Pull, Push, Selection, Session, Status,
    Store, Target, blocking,
};
use fastrand::Rng;

use crate::common::dags::{Tree, chain, leaf, map, revision};
use crate::common::probe::Probe;
use crate::common::trees::{merge_of, root};
use crate::common::{naive, name, pair};

/// Revisions from the oldest on, each with all that it reaches, itself included.
struct History {
    store: MemoryStore,
    revisions: Vec<(Cid, BTreeSet<usize>)>,
}

impl History {
    /// Its clock often stands still. No tree is stored, unless `trees` is set.
    fn random(rng: &mut Rng, trees: bool) -> Self {
        let (store, mut revisions) = (MemoryStore::new(), Vec::<(Cid, BTreeSet<_>)>::new());
        let (span, tick) = (rng.usize(1..12), rng.usize(1..30));
        for place in 0..rng.usize(2..120) {
            let count = [0, 1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 3][rng.usize(..12)].min(place);
            let pick = |_| {
                let span = if rng.u8(..10) == 0 { place } else { span };
                rng.usize(place.saturating_sub(span)..place)
            };
            let parents = Vec::from_iter((0..count).map(pick));
            let reached = parents.iter().flat_map(|&parent| revisions[parent].1.clone());
            let reached = reached.chain([place]).collect();
            let tree = if trees { leaf(&store, place) } else { leaf(&MemoryStore::new(), place) };
            let parents = Vec::from_iter(parents.iter().map(|&parent| revisions[parent].0));
            revisions
                .push((merge_of(&store, tree, &parents, Some((place / tick) as u64)), reached));
        }
        Self { store, revisions }
    }

    fn pick(&self, rng: &mut Rng) -> usize {
        rng.usize(..self.revisions.len())
    }

    fn reaches(&self, tip: usize, ancestor: usize) -> bool {
        self.revisions[tip].1.contains(&ancestor)
    }
}

fn bases(store: &impl Store, a: Cid, b: Cid) -> Result<Vec<Cid>, Error> {
    blocking::local(job::merge_bases(a.into(), b.into(), Config::default()), store)
}

fn resolve(store: &impl Store, target: &str) -> Result<Cid, Error> {
    blocking::local(job::resolve(target.parse().unwrap(), None, Config::default()), store)
}

#[test]
fn merge_bases_are_the_latest_common_ancestors_and_need_no_tree() {
    let (mut rng, mut criss_crosses) = (Rng::with_seed(1), 0);
    for round in 0..150 {
        let history = History::random(&mut rng, false);
        let store = [Probe::new, Probe::without_hints][round % 2](&history.store);
        for _ in 0..10 {
            let [a, b] = [(); 2].map(|()| &history.revisions[history.pick(&mut rng)]);
            let common = Vec::from_iter(a.1.intersection(&b.1).copied());
            let latest = |&&c: &&usize| !common.iter().any(|&d| d != c && history.reaches(d, c));
            let mut expected: Vec<_> =
                common.iter().filter(latest).map(|&c| history.revisions[c].0).collect();
            expected.sort();
            assert_eq!(bases(&store, a.0, b.0).unwrap(), expected, "round {round}");
            criss_crosses += usize::from(expected.len() > 1);
        }
    }
    assert!(criss_crosses > 50, "{criss_crosses}");
}

#[test]
fn a_name_fast_forwards_along_any_parent_and_gets_the_canonical_pack() {
    let mut rng = Rng::with_seed(2);
    for round in 0..60 {
        let history = History::random(&mut rng, true);
        let (source, sink) = (history.store.fork(), MemoryStore::new());
        let moves = (0..[1, 3, 150][round % 3])
            .map(|i| (name(&format!("n{i}")), [(); 2].map(|()| history.pick(&mut rng))));
        let moves = Vec::from_iter(moves);
        moves
            .iter()
            .for_each(|(name, [old, _])| history.store.set(name, history.revisions[*old].0));
        pair::pull(Pull::all(), &history.store, &sink).client.report();
        moves.iter().for_each(|(name, [_, new])| source.set(name, history.revisions[*new].0));

        let sync = pair::pull(Pull::all(), &source, &sink);
        for (name, [old, new]) in &moves {
            let expected = match (history.reaches(*new, *old), history.reaches(*old, *new)) {
                (true, true) => Status::Unchanged,
                (true, false) => Status::FastForward,
                (false, true) => Status::Conflict(Conflict::Ahead),
                (false, false) => Status::Conflict(Conflict::Diverged),
            };
            assert_eq!(sync.client.report().status(name.as_str()), Some(expected), "round {round}");
        }
        if let [(_, [old, new])] = moves[..]
            && old != new
        {
            let [old, new] = [old, new].map(|place| history.revisions[place].0);
            let expected = naive::Source::new(&source, &[old], None).pack(&[new], false);
            assert_eq!(sync.server.packs(&source), [expected], "round {round}");
        }
    }
}

#[test]
fn a_log_lists_every_ancestor_once_and_before_its_parents() {
    let mut rng = Rng::with_seed(3);
    for round in 0..200 {
        let history = History::random(&mut rng, false);
        let (tip, reached) = history.revisions.last().unwrap();
        let log = |max| {
            blocking::local(job::log((*tip).into(), max, Config::default()), &history.store)
                .unwrap()
        };
        let whole = log(usize::MAX);
        let place =
            |(cid, _): &(Cid, _)| history.revisions.iter().position(|(c, _)| c == cid).unwrap();
        let places = Vec::from_iter(whole.iter().map(place));
        assert_eq!((&BTreeSet::from_iter(places.clone()), places.len()), (reached, reached.len()));
        for (i, &earlier) in places.iter().enumerate() {
            assert!(
                !places[i + 1..].iter().any(|&later| history.reaches(later, earlier)),
                "round {round}"
            );
        }
        assert!(whole.is_sorted_by(|(_, a), (_, b)| a.time >= b.time));
        assert_eq!(log(5), whole[..whole.len().min(5)]);
    }
}

#[test]
fn a_log_of_many_merges_reads_each_revision_about_once() {
    let store = Probe::default();
    let (memory, tree) = (&store.inner, leaf(&store.inner, "tree"));
    let tip = (0..2000).fold(revision(memory, tree, None), |fork, time| {
        let sides = [0, 1].map(|side| merge_of(memory, tree, &[fork], Some(3 * time + side)));
        merge_of(memory, tree, &sides, Some(3 * time + 2))
    });
    let log = blocking::local(job::log(tip.into(), usize::MAX, Config::default()), &store).unwrap();
    let reads = store.work().reads;
    assert!(log.len() == 6001 && reads < 2 * log.len(), "{reads}");
}

#[test]
fn negotiation_finds_what_is_shared_behind_a_merged_line() {
    let (source, main) = (MemoryStore::new(), name("main"));
    let shared = chain(&source, &main, "shared", 50)[49];
    let sink = source.fork();
    let own = chain(&sink, &name("own"), "own", 3)[2];
    sink.set(&main, merge_of(&sink, leaf(&sink, "merged"), &[own, shared], None));
    chain(&source, &main, "new", 2);
    assert_eq!(pair::pull(Pull::all(), &source, &sink).client.report().progress.blocks, 4);
}

#[test]
fn a_diverged_history_takes_three_round_trips_and_both_ends_read_what_changed() {
    let reads = [3_000, 12_000].map(|shared| {
        let (origin, main) = (MemoryStore::new(), name("main"));
        let edit = |store: &MemoryStore, tree: &mut Tree, label: &str, tip, count| {
            (0..count).fold(tip, |prev, i| {
                let root = tree.edit(store, i * 7 % 16, leaf(store, format!("{label} {i}")));
                Some(revision(store, root, prev))
            })
        };
        // The shared revisions came in one sync, so only the last of them has ever been a target.
        let mut tree = Tree::new(&origin, 4, 2, |i| leaf(&origin, i));
        let base = edit(&origin, &mut tree, "shared", None, shared);
        origin.set(&main, base.unwrap());
        let [(source, theirs), (sink, ours)] = ["theirs", "ours"].map(|side| {
            let store = origin.fork();
            let tip = edit(&store, &mut tree.clone(), side, base, 100).unwrap();
            store.set(&main, tip);
            (store, tip)
        });

        let [pulled, pushed] = [false, true].map(|push| {
            let [source, sink] = [&source, &sink].map(|store| Probe::new(&store.fork()));
            let sync = match push {
                false => pair::pull(Pull::all().force(Selection::all()), &source, &sink),
                true => {
                    let server = Session::serve(Policy::default().push(true).force(true));
                    let client = Session::push(Push::all().force(Selection::all()));
                    pair::run(client, &source, server, &sink)
                }
            };
            assert_eq!(sync.client.report().status("main"), Some(Status::Forced));
            assert_eq!(sync.client.report().progress.blocks, 4 * 100);
            assert!(push || sync.round_trips == 3);
            let reads = [source.work().reads, sink.work().reads];
            assert_eq!(bases(&sink, ours, theirs).unwrap(), [base.unwrap()]);
            assert!(sink.work().reads < 1000);
            reads
        });
        [pulled, pushed].concat()
    });
    assert!(reads[0] == reads[1] && reads[0].iter().all(|&it| it < 3000), "{reads:?}");
}

#[test]
fn a_fork_beyond_the_first_ancestors_takes_one_more_round_trip() {
    for (own, round_trips) in [(1024, 3), (1025, 4)] {
        let (source, main) = (MemoryStore::new(), name("main"));
        chain(&source, &main, "shared", 2000);
        let sink = source.fork();
        chain(&sink, &main, "ours", own);
        chain(&source, &main, "theirs", 1);
        let sync = pair::pull(Pull::all(), &source, &sink);
        assert_eq!(sync.round_trips, round_trips);
        assert!(sync.client.report().progress.blocks <= 2 * (1 + 1024 / 8));
    }
}

#[test]
fn a_tip_that_the_source_gains_during_negotiation_stays_unacked() {
    let (source, main) = (MemoryStore::new(), name("main"));
    chain(&source, &main, "shared", 2000);
    let sink = source.fork();
    chain(&sink, &main, "ours", 1);
    chain(&source, &main, "theirs", 1);
    let said = pair::pull(Pull::all(), &source, &sink.fork()).client.wrote;

    let mut server = Session::serve(Policy::default());
    server.feed(said);
    while server.outcome().is_none() {
        if server.progress().rounds == 1 {
            pair::pull(Pull::nothing().fetch(name("ours"), main.clone(), None), &sink, &source);
        }
        if server.output().pop().is_none() {
            let request = server.next_request().unwrap();
            server.answer(request.serve(&source));
        }
    }
    assert_eq!(source.target(&name("ours")), sink.target(&main));
    assert_eq!(server.outcome().unwrap().unwrap().progress.rounds, 3);
}

#[test]
fn a_distant_fork_is_found() {
    let (hub, main) = (MemoryStore::new(), name("main"));
    chain(&hub, &main, "shared", 3000);
    let device = hub.fork();
    chain(&hub, &main, "hub", 5000);
    chain(&device, &main, "device", 1);
    let push = Push::all().force("*".parse().unwrap());
    let server = dagsync::Session::serve(dagsync::Policy::default().push(true).force(true));
    let sync = pair::run(dagsync::Session::push(push), &device, server, &hub);
    assert!(sync.client.report().is_ok() && sync.client.report().progress.blocks < 1500);
}

#[test]
fn a_lost_revision_fails_a_merge_base_only_if_it_matters() {
    let (store, main) = (Probe::default(), name("main"));
    let shared = chain(&store.inner, &main, "shared", 20);
    let side = revision(&store.inner, leaf(&store.inner, "side"), Some(shared[9]));
    store.damage(&shared[7]);
    assert_eq!(bases(&store, shared[19], side).unwrap(), [shared[9]]);
    store.damage(&shared[15]);
    assert!(matches!(bases(&store, shared[19], side), Err(Error::Damaged(_))));
}

#[test]
fn a_target_counts_back_along_prev_unless_a_name_is_spelled_so() {
    let (store, main) = (MemoryStore::new(), name("main"));
    let revisions = chain(&store, &main, "main", 30);
    let side = revision(&store, leaf(&store, "side"), None);
    let tip = merge_of(&store, leaf(&store, "merge"), &[revisions[29], side], None);
    store.set(&main, tip);
    for (target, expected) in [
        ("main~0", tip),
        ("main~1", revisions[29]),
        ("main~30", revisions[0]),
        ("main~2~3", revisions[25]),
        (&format!("{tip}~2"), revisions[28]),
    ] {
        assert_eq!(resolve(&store, target).unwrap(), expected, "{target}");
    }
    assert_eq!(
        resolve(&store, "main~31").unwrap_err().to_string(),
        "there is no revision 31 back, in a history of 31"
    );
    for target in ["main~", "main~+1", "main~-1", "~1", "main~99999999999999999999"] {
        assert!(matches!(resolve(&store, target), Err(Error::NotFound(_))), "{target}");
    }
    let copy = MemoryStore::new();
    let pull = Pull::nothing().fetch(name("old"), "main~3".parse::<Target>().unwrap(), None);
    assert!(pair::pull(pull, &store, &copy).client.report().is_ok());
    assert_eq!(copy.target(&name("old")), Some(revisions[27]));

    store.set(&name("main~1"), side);
    assert_eq!(resolve(&store, "main~1").unwrap(), side);
}

#[test]
fn a_name_follows_part_of_a_tree_and_is_sent_only_its_changes() {
    let (source, sink, main) = (MemoryStore::new(), MemoryStore::new(), name("main"));
    let publish = |text: &str| {
        let part =
            map(&source, &[("same", leaf(&source, "same")), ("edited", leaf(&source, text))]);
        source.commit(&main, map(&source, &[("part", part)]));
        part
    };
    let follow = || {
        let pull = Pull::nothing().follow(
            name("part"),
            main.clone(),
            "/part".parse().unwrap(),
            Commit::default(),
        );
        let report = pair::pull(pull, &source, &sink).client.outcome.unwrap();
        let tree = root(&sink, sink.target(&name("part")).unwrap());
        (report.status("part").unwrap(), report.progress.blocks, tree)
    };
    let first = publish("one");
    assert_eq!(follow(), (Status::Created, 3, first));
    assert_eq!(follow(), (Status::Unchanged, 0, first));
    let second = publish("two");
    assert_eq!(follow(), (Status::FastForward, 2, second));
}

#[test]
fn names_are_fetched_under_other_names_by_pattern() {
    let (source, sink) = (MemoryStore::new(), MemoryStore::new());
    _ = ["notes/a", "notes/b", "other"].map(|text| source.commit(&name(text), leaf(&source, text)));
    let pull = |remote: &str, local: &str| {
        let pull = Pull::nothing().rename(remote.parse().unwrap(), local.parse().unwrap());
        pair::pull(pull, &source, &sink).client.outcome
    };
    assert!(pull("notes/*", "phone/*").unwrap().is_ok());
    assert_eq!(sink.names().unwrap().len(), 2);
    assert_eq!(sink.target(&name("phone/b")), source.target(&name("notes/b")));
    for (remote, local) in
        [("notes/*", "one"), ("other", "many/*"), ("*", &("x".repeat(255) + "*"))]
    {
        assert!(matches!(pull(remote, local), Err(Error::Denied(_))), "{remote} as {local}");
    }
}
