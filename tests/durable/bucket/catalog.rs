//! The head under races, lost answers and servers that get conditions wrong.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use dagsync::durable::{Durable, Gc};
use dagsync::s3::{S3Error, S3Store};
use dagsync::{HashFn, MemoryStore, Pull, Push, Store, Swapped, testing};

use super::mock::{Fate, Mock};
use crate::common::{name, pair};
use crate::site::cause;
use crate::workloads::{block, create, names, push, swap, tree, verify};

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
    let (store, before) = (careless(&mock).process(), mock.read(&"store/head".into()));
    assert!(pair::pull(Pull::all(), &store, &MemoryStore::new()).client.report().is_ok());
    let refusals = [
        cause(pair::push(Push::all(), &tree(2, 0).0, &store).server.error().clone()),
        cause(store.bind(&[swap("old", Some(target), None)]).unwrap_err()),
        cause(store.gc(&Default::default()).unwrap_err()),
    ];
    assert!(refusals.iter().all(|error| matches!(error, S3Error::Unconditional(_))));
    assert_eq!(mock.read(&"store/head".into()), before);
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
    let writes = mock.take_calls().into_iter().filter(|call| !["get", "list"].contains(&call.verb));
    assert_eq!(writes.filter(|call| !call.path.ends_with("probe")).count(), 0);
}

#[test]
fn a_server_that_refuses_true_conditions_is_named_before_any_transfer() {
    let mock = Mock::default();
    create(&mock.process(), "old");
    let sync = pair::push(Push::all(), &tree(2, 0).0, &mock.meddled(|_| Fate::Picky).process());
    assert!(matches!(cause(sync.server.error().clone()), S3Error::RefusesConditions(_)));
    assert_eq!(mock.objects(".car").len(), 1);
}

#[test]
fn one_name_of_a_hundred_thousand_takes_a_few_small_reads() {
    let mock = Mock::default();
    let target = Some(create(&mock.process(), "main"));
    let many: Vec<_> = (0..100_000).map(|i| swap(&format!("n/{i}"), None, target)).collect();
    mock.process().bind(&many).unwrap();
    mock.take_calls();
    assert_eq!(mock.process().read_name(&name("n/54321")).unwrap(), target);
    let calls = mock.take_calls();
    assert!(calls.len() <= 4 && calls.iter().map(|call| call.len).sum::<u64>() < 400_000);
}

#[test]
fn an_upload_that_gc_took_for_a_stray_is_never_committed() {
    let mock = Mock::default();
    let collector = Mutex::new(Some(mock.a_day_later().process()));
    let slow = mock.meddled(move |call| {
        let collector = collector.lock().unwrap().take_if(|_| call.is_commit());
        collector.into_iter().for_each(|store| _ = store.gc(&Gc::now()).unwrap());
        Fate::Served
    });
    let store = slow.process();
    store.put(&[block("slow")]).unwrap();
    let bound = store.bind(&[swap("slow", None, Some(*block("slow").cid()))]);
    assert!(matches!(cause(bound.unwrap_err()), S3Error::Collected(_)));
    assert!(names(&store).is_empty() && mock.objects(".car").is_empty());
}

#[test]
fn of_two_collections_the_one_that_is_overtaken_starts_again() {
    let mock = Mock::default();
    create(&mock.process(), "old");
    let rival = Mutex::new(Some(mock.process()));
    let overtaken = mock.meddled(move |call| {
        if let Some(rival) = rival.lock().unwrap().take_if(|_| call.is_commit()) {
            rival.gc(&Gc::now()).unwrap();
            create(&rival, "new");
        }
        Fate::Served
    });
    assert_eq!(overtaken.process().gc(&Gc::now()).unwrap().kept_blocks, 2);
    assert!(verify(&mock.process()).is_ok());
}
