//! The contract, and names under races, lost answers and long histories.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use dagsync::durable::Durable;
use dagsync::s3::{S3Error, S3Store};
use dagsync::{HashFn, MemoryStore, Pull, Push, Selection, Store, Swapped, testing};

use crate::common::dags::Tangle;
use crate::common::{name, pair, select};
use crate::mock::{Fate, Mock, cause};
use crate::workloads::{block, create, names, push, swap, tree, verify};

#[test]
fn keeps_the_contract() {
    testing::check(&Mock::default().process()).unwrap();
    let mock = Mock::default();
    testing::check_races(|| mock.process()).unwrap();
    let wide = S3Store::open_or_create(Mock::default().bucket(), HashFn::SHA2_512).unwrap();
    testing::check(&wide).unwrap();
}

#[tokio::test]
async fn opens_serves_and_drops_inside_another_runtime() {
    testing::check_async(&Mock::default().process()).await.unwrap();
}

#[test]
fn a_commit_that_landed_unheard_is_no_conflict_even_after_later_ones() {
    for fate in [Fate::TimedOut, Fate::Retried] {
        let mock = Mock::default();
        let (rival, unheard) = (mock.process(), AtomicBool::new(false));
        let (ours, theirs) = (*block("ours").cid(), create(&rival, "theirs"));
        let store = mock.meddled(move |call| {
            if unheard.swap(call.is_commit(), SeqCst) {
                let moved = rival.bind(&[swap("ours", Some(ours), Some(theirs))]).unwrap();
                assert_eq!(moved, [Swapped::Done]);
            }
            if call.is_commit() { fate } else { Fate::Served }
        });
        create(&store.process(), "ours");
        let log = mock.process().reflog(Some(&name("ours"))).unwrap();
        assert_eq!(log.iter().map(|step| step.new).collect::<Vec<_>>(), [Some(theirs), Some(ours)]);
    }
}

#[test]
fn a_commit_that_failed_while_a_rival_made_the_same_swap_has_lost() {
    let mock = Mock::default();
    let rival = Mutex::new(Some(mock.process()));
    let store =
        mock.meddled(move |call| match rival.lock().unwrap().take_if(|_| call.is_commit()) {
            Some(rival) => {
                create(&rival, "main");
                Fate::Failed
            }
            None => Fate::Served,
        });
    let target = Some(*block("main").cid());
    let swapped = store.process().bind(&[swap("main", None, target)]).unwrap();
    assert_eq!(swapped, [Swapped::Lost(target)]);
}

#[test]
fn a_server_that_ignores_conditions_is_read_and_never_written() {
    let careless = |mock: &Mock| mock.meddled(|_| Fate::Unconditional);
    let created = S3Store::open_or_create(careless(&Mock::default()).bucket(), HashFn::SHA2_256);
    assert!(matches!(created, Err(S3Error::Unconditional(_))));

    let mock = Mock::default();
    let target = create(&mock.process(), "old");
    let (store, before) = (careless(&mock).process(), mock.read(&"store/catalog".into()));
    assert!(pair::pull(Pull::all(), &store, &MemoryStore::new()).client.report().is_ok());
    let refusals = [
        cause(pair::push(Push::all(), &tree(2, 0).0, &store).server.error().clone()),
        cause(store.bind(&[swap("old", Some(target), None)]).unwrap_err()),
        cause(store.gc(&Default::default()).unwrap_err()),
    ];
    assert!(refusals.iter().all(|error| matches!(error, S3Error::Unconditional(_))));
    assert_eq!(mock.read(&"store/catalog".into()), before);
}

#[test]
fn a_dropped_connection_does_not_fail_the_probe_or_fool_it() {
    for (fate, is_sound) in [(Fate::Served, true), (Fate::Unconditional, false)] {
        let dropped = AtomicBool::new(false);
        let flaky = Mock::default().meddled(move |call| {
            let drops = call.verb == "put" && !dropped.fetch_xor(true, SeqCst);
            if drops { Fate::Failed } else { fate }
        });
        match S3Store::open_or_create(flaky.bucket(), HashFn::SHA2_256) {
            Ok(_) => assert!(is_sound),
            Err(error) => assert!(!is_sound && matches!(error, S3Error::Unconditional(_))),
        }
    }
}

#[test]
fn a_pull_writes_nothing_and_neither_does_a_push_that_changes_nothing() {
    let (mock, (origin, _)) = (Mock::default(), tree(3, 0));
    push(&origin, &mock.process());
    mock.take_calls();
    crate::workloads::pull(&mock.process(), &MemoryStore::new());
    push(&origin, &mock.process());
    let writes = mock.take_calls().into_iter().filter(|call| call.verb != "get");
    assert_eq!(writes.filter(|call| !call.path.ends_with("probe")).count(), 0);
}

#[test]
fn a_commit_stays_small_among_many_names_and_commits() {
    let mock = Mock::default();
    let store = mock.process();
    let first = create(&store, "main");
    let many: Vec<_> = (0..100_000).map(|i| swap(&format!("n/{i}"), None, Some(first))).collect();
    store.bind(&many).unwrap();

    let (early, mut target) = (mock.process(), first);
    for i in 0..2000 {
        let next = block(i);
        store.put(std::slice::from_ref(&next)).unwrap();
        store.bind(&[swap("main", Some(target), Some(*next.cid()))]).unwrap();
        target = *next.cid();
        assert!(mock.read(&"store/catalog".into()).len() < 40_000);
    }
    let tables = |calls: Vec<crate::mock::Call>| {
        calls.iter().filter(|call| call.path.ends_with(".names")).count()
    };
    assert!(tables(mock.take_calls()) <= 10);
    assert_eq!(mock.objects(".names").len(), 1);
    assert!(mock.objects(".idx").len() <= 8);

    // What `early` knew of has long been replaced.
    assert_eq!(early.has(&[*first.hash()]).unwrap(), [true]);
    let fresh = mock.process();
    assert_eq!(names(&fresh).len(), 100_001);
    assert_eq!(names(&fresh)[..1], [(name("n/0"), first)]);
    assert_eq!(fresh.reflog(Some(&name("main"))).unwrap().len(), 2001);
    let former = [*block(3).cid()];
    assert!(fresh.marks(&former, &Selection::all()).unwrap()[0].is_some());
    assert!(fresh.marks(&former, &select(&["n/*"])).unwrap()[0].is_none());
}

#[test]
fn the_hints_give_the_packs_that_memory_gives() {
    for seed in 0..12 {
        let (mut tangle, mock, main) = (Tangle::new(seed), Mock::default(), name("main"));
        let (mut root, mut copies) = (tangle.grow(4), vec![MemoryStore::new()]);
        for _ in 0..14 {
            root = tangle.edit(root);
            tangle.store.commit(&main, root);
            push(&tangle.store, &mock.process());
            let behind = copies[tangle.rng.usize(..copies.len())].clone();
            let (copy, twin) = (behind.fork(), behind.fork());
            let expected =
                pair::pull(Pull::all(), &tangle.store, &twin).server.packs(&tangle.store);
            assert_eq!(
                pair::pull(Pull::all(), &mock.process(), &copy).server.packs(&tangle.store),
                expected
            );
            copies.push(copy);
        }
        assert!(verify(&mock.process()).is_ok());
    }
}

#[test]
fn a_second_copy_does_not_make_a_block_newer() {
    let store = Mock::default().process();
    let old = create(&store, "old");
    let mark = store.marks(&[old], &Selection::all()).unwrap()[0].unwrap();
    for round in 0..12 {
        store.put(&[block("old")]).unwrap();
        let new = create(&store, &format!("new {round}"));
        assert_eq!(store.newer(&[*old.hash(), *new.hash()], mark).unwrap(), [false, true]);
    }
}
