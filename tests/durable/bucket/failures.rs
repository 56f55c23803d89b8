//! Requests that fail, at every point of a push, a pull and a collection.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use dagsync::durable::{Durable, Gc};
use dagsync::s3::S3Store;
use dagsync::{MemoryStore, Push, Store};

use super::mock::{Fate, Mock};
use crate::common::dags::leaf;
use crate::common::{name, pair};
use crate::site::Site;
use crate::workloads::{block, create, files, names, pull, push, swap, tree, verify};

/// Runs `work` on copies of `mock`, with each request failing in turn: alone, alone after taking
/// effect, and with all that follow, as if the process had died. Then `check` gets the copy and
/// whether the work succeeded.
fn at_every_request(mock: &Mock, work: impl Fn(&S3Store) -> bool, check: impl Fn(&Mock, bool)) {
    for (fate, lasting) in [(Fate::Failed, false), (Fate::TimedOut, false), (Fate::Failed, true)] {
        for nth in 0.. {
            let (copy, count) = (mock.fork(), Arc::new(AtomicUsize::new(0)));
            let seen = count.clone();
            let faulty = copy.meddled(move |_| match seen.fetch_add(1, SeqCst) {
                at if at == nth || lasting && at > nth => fate,
                _ => Fate::Served,
            });
            check(&copy, S3Store::open(faulty.bucket()).is_ok_and(|store| work(&store)));
            if count.load(SeqCst) <= nth {
                assert!(nth > 5);
                break;
            }
        }
    }
}

/// A store whose next commit merges its indexes and rewrites its table of names.
fn on_the_brink(origin: &MemoryStore) -> Mock {
    let mock = Mock::default();
    let store = mock.process();
    push(origin, &store);
    let targets: Vec<_> = (0..7).map(|i| create(&store, &format!("small {i}"))).collect();
    // A head takes 24 KiB of records.
    for i in 0.. {
        let before = mock.fork();
        store.bind(&[swap(&format!("alias {i}"), None, Some(targets[0]))]).unwrap();
        if !mock.objects(".table").is_empty() {
            assert_eq!(before.objects(".idx").len(), 8);
            return before;
        }
    }
    mock
}

#[test]
fn a_failed_push_leaves_every_name_complete_and_can_be_run_again() {
    let (origin, mut tree) = tree(4, 0);
    let (mock, main) = (on_the_brink(&origin), name("main"));
    let old = origin.target(&main).unwrap();
    let new = origin.commit(&main, tree.edit(&origin, 5, leaf(&origin, "new")));
    let work = |store: &S3Store| pair::push(Push::all(), &origin, store).client.outcome.is_ok();
    at_every_request(&mock, work, |mock, succeeded| {
        let store = mock.process();
        let points_at = |target| names(&store).contains(&(main.clone(), target));
        assert!(points_at(new) || !succeeded && points_at(old));
        assert!(verify(&store).is_ok());
        push(&origin, &store);
        assert!(points_at(new) && verify(&store).is_ok());
        assert_eq!(store.reflog(Some(&main)).unwrap().len(), 2);
    });
}

#[test]
fn a_failed_read_is_never_taken_for_a_lost_block() {
    let (origin, _) = tree(4, 0);
    let mock = on_the_brink(&origin);
    let work = |store: &S3Store| {
        let verified = dagsync::blocking::local(dagsync::job::verify(Default::default()), store);
        verified.inspect(|verified| assert!(verified.is_ok())).is_ok()
    };
    at_every_request(&mock, work, |mock, _| pull(&mock.process(), &MemoryStore::new()));
}

#[test]
fn a_failed_collection_loses_nothing_and_can_be_run_again() {
    let (origin, _) = tree(4, 0);
    let mock = on_the_brink(&origin);
    let store = mock.process();
    store.put(&[block("garbage that shares a segment".repeat(100))]).unwrap();
    create(&store, "kept");
    let before = names(&store);
    at_every_request(
        &mock,
        |store| store.gc(&Gc::now()).is_ok(),
        |mock, _| {
            let store = mock.a_day_later().process();
            assert!(verify(&store).is_ok());
            assert_eq!(store.gc(&Gc::now()).unwrap().kept_blocks, origin.len() as u64 + 8);
            assert_eq!(names(&store), before);
            assert_eq!(mock.objects(".idx").len(), 1);
            create(&store, "after");
            assert!(verify(&store).is_ok());
        },
    );
}

#[test]
fn a_push_that_dies_resumes_from_its_published_segments() {
    let (mock, origin, parts) = (Mock::default(), files(10), AtomicUsize::new(0));
    let dying = mock.meddled(move |call| {
        let second_segment = call.verb == "part" && parts.fetch_add(1, SeqCst) >= 6;
        if second_segment { Fate::Failed } else { Fate::Served }
    });
    assert!(pair::push(Push::all(), &origin, &dying.process()).client.outcome.is_err());
    assert!(mock.take_calls().iter().any(|call| call.verb == "abort"));

    let store = mock.process();
    assert!(names(&store).is_empty());
    assert!(push(&origin, &store) < 100 << 20);
    assert!(verify(&store).is_ok() && store.orphans().unwrap().is_empty());
}

#[test]
fn a_failed_upgrade_loses_nothing_and_is_taken_up_again() {
    let mock = Mock::fixture("bucket-1");
    let (before, new) = (names(&mock.process()), block("new"));
    let work = |store: &S3Store| {
        let bind = |()| store.bind(&[swap("new", None, Some(*new.cid()))]);
        store.put(std::slice::from_ref(&new)).and_then(bind).is_ok()
    };
    at_every_request(&mock, work, |mock, succeeded| {
        let mut after = names(&mock.process());
        assert!(
            after.extract_if(.., |(name, _)| name.as_str() == "new").count() == 1 || !succeeded
        );
        assert_eq!(after, before);
        create(&mock.process(), "later");
        assert!(verify(&mock.process()).is_ok());
        assert_eq!(mock.load("catalog")[14], 2, "an older program finds version 2");
    });
}

#[test]
fn nothing_is_bound_once_an_answered_put_is_lost() {
    let (mock, uploads) = (Mock::default(), AtomicUsize::new(0));
    let flaky = mock.meddled(move |call| {
        let first = call.path.ends_with(".car") && uploads.fetch_add(1, SeqCst) == 0;
        if first { Fate::Failed } else { Fate::Served }
    });
    let (store, lost) = (flaky.process(), block("lost"));
    store.put(std::slice::from_ref(&lost)).unwrap();
    for _ in 0..2 {
        assert!(store.bind(&[swap("main", None, Some(*lost.cid()))]).is_err());
    }
    assert!(names(&store).is_empty());
    push(&tree(2, 0).0, &store);
}
