//! Whatever runs a session, and however its stream is split, it writes the same bytes.

use std::rc::Rc;
use std::sync::Arc;
use std::thread;

use dagsync::future::{self, Duplex, Unblock};
use dagsync::job::{self, Export, Import};
use dagsync::store::Immediate;
use dagsync::{
    Error, MemoryStore, Mirror, Policy, Pull, Push, Report, Selection, Session, Store, blocking,
};

use crate::common::dags::{Tangle, chain, leaf};
use crate::common::{export, name, pair};
use crate::support::pipe::{self, End, TokioEnd};
use crate::support::remote::Remote;
use crate::support::{client, pull, server, tree};

/// The client and then the server.
type Both<T> = [T; 2];
type Host = (Session, End, MemoryStore);
type Runner = fn(Both<Host>) -> Both<Result<Report, Error>>;

struct Scenario {
    title: &'static str,
    client: fn() -> Session,
    stores: Both<MemoryStore>,
}

fn scenarios() -> Vec<Scenario> {
    let (main, empty) = (name("main"), MemoryStore::new);
    let old = tree(6, 2, |i| if i == 7 { 40_000 } else { 10 * i });
    let [new, diverged, many, half] = [old.fork(), old.fork(), old.fork(), empty()];
    chain(&new, &main, "new", 5);
    chain(&diverged, &main, "diverged", 40);
    (0..200).for_each(|i| many.set(&name(&format!("tags/{i}")), leaf(&many, i)));
    let plain = Session::pull(Pull::all().config(crate::common::uncompressed()));
    pair::run_cut(plain, &half, server(), &old, 42_000);
    assert!(!half.orphans().unwrap().is_empty());
    let mut tangle = Tangle::new(5);
    for _ in 0..20 {
        let root = tangle.grow(4);
        tangle.store.commit(&main, root);
    }

    let force = || Session::pull(Pull::all().force(Selection::all()));
    let push = || Session::push(Push::all());
    let mirror = || Session::push(Push::all().mirror(Mirror::On));
    let tip = || Session::pull(Pull::nothing().fetch(name("tip"), name("main"), "/".parse().ok()));
    let absent =
        || Session::pull(Pull::nothing().fetch(name("x"), leaf(&MemoryStore::new(), 0), None));
    let scenario = |title, client, near: &MemoryStore, far: &MemoryStore| Scenario {
        title,
        client,
        stores: [near.fork(), far.fork()],
    };
    vec![
        scenario("a cold pull", client as fn() -> Session, &empty(), &old),
        scenario("an incremental pull", client, &old, &new),
        scenario("a pull with nothing to do", client, &new, &new),
        scenario("a forced pull", force, &diverged, &new),
        scenario("a resumed pull", client, &half, &old),
        scenario("a pull of twins and inline nodes", client, &empty(), &tangle.store),
        scenario("a pull of a path", tip, &empty(), &new),
        scenario("a pull of an absent ref", absent, &empty(), &old),
        scenario("a push of many names", push, &many, &empty()),
        scenario("a push that conflicts", push, &diverged, &new),
        scenario("a mirror that may not delete", mirror, &new, &many),
    ]
}

fn assert_same_as_by_hand(run: Runner) {
    let brief = |outcome: &Result<Report, Error>| match outcome {
        Ok(report) => Ok((report.changes.clone(), report.progress.blocks)),
        Err(error) => Err(error.to_string()),
    };
    for Scenario { title, client, stores } in scenarios() {
        let after = stores.each_ref().map(MemoryStore::fork);
        let by_hand = pair::run(client(), &after[0], server(), &after[1]);
        for (near, far) in [pipe::wide(), pipe::narrow()] {
            let logs = [near.record(), far.record()];
            let stores = stores.each_ref().map(MemoryStore::fork);
            let outcomes =
                run([(client(), near, stores[0].clone()), (server(), far, stores[1].clone())]);
            let wrote = logs.map(|log| log());
            for (i, expected) in [&by_hand.client, &by_hand.server].into_iter().enumerate() {
                assert_eq!(brief(&outcomes[i]), brief(&expected.outcome), "{title}, end {i}");
                assert!(wrote[i] == expected.wrote, "{title}, end {i}: the bytes differ");
                assert_eq!(stores[i].names().unwrap(), after[i].names().unwrap(), "{title}");
            }
        }
    }
}

#[test]
fn the_blocking_driver_writes_what_the_hand_loop_does() {
    assert_same_as_by_hand(|hosts| {
        let spawn = |(session, end, store): Host| {
            thread::spawn(move || blocking::run(session, end, &store))
        };
        hosts.map(spawn).map(|thread| thread.join().unwrap())
    });
}

#[test]
fn tokio_writes_what_the_hand_loop_does() {
    assert_same_as_by_hand(|hosts| {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        let runtime = runtime.unwrap();
        let spawn = |(session, end, store): Host| {
            // Nothing leaves this buffer until it is full or flushed.
            let stream = tokio::io::BufWriter::new(TokioEnd(end));
            runtime.spawn(async move { future::run(session, stream, &Remote::new(&store)).await })
        };
        hosts.map(spawn).map(|task| runtime.block_on(task).unwrap())
    });
}

#[test]
fn smol_writes_what_the_hand_loop_does() {
    assert_same_as_by_hand(|hosts| {
        let spawn = |(session, end, store): Host| {
            smol::spawn(async move { future::run(session, end, &Unblock::new(store)).await })
        };
        hosts.map(spawn).map(smol::block_on)
    });
}

#[test]
fn the_hand_loop_writes_the_same_when_fed_a_byte_at_a_time() {
    for Scenario { title, client, stores: [near, far] } in scenarios() {
        let whole = pair::run(client(), &near.fork(), server(), &far.fork());
        let client = pair::replay_scrambled(client(), &near, &whole.server.wrote, 1);
        let server = pair::replay_scrambled(server(), &far, &whole.client.wrote, 2);
        assert!(
            client.wrote == whole.client.wrote && server.wrote == whole.server.wrote,
            "{title}"
        );
    }
}

#[tokio::test]
async fn neither_the_store_nor_the_callback_need_be_send() {
    let (origin, copy) = (tree(3, 2, |_| 100), Rc::new(MemoryStore::new()));
    let ((near, far), mut session, store) = (pipe::wide(), client(), Immediate(&*copy));
    let watcher = copy.clone();
    let watch = move |progress: &dagsync::Progress| {
        assert!(watcher.len() as u64 <= progress.blocks);
        std::ops::ControlFlow::Continue(())
    };
    let store = Rc::new(store);
    let pulling = future::run_with(&mut session, near, &store, watch);
    tokio::try_join!(pulling, future::run(Session::serve(Policy::default()), far, &origin))
        .unwrap();
    assert_eq!(copy.len(), origin.len());
}

#[tokio::test]
async fn a_shared_async_store_goes_to_a_spawned_task_as_it_is() {
    let origin = tree(3, 2, |_| 100);
    let copy = Arc::new(Immediate(MemoryStore::new()));
    let (from, into) = (origin.clone(), copy.clone());
    tokio::spawn(async move { pull(&from, &into).await }).await.unwrap();
    assert_eq!(copy.0.len(), origin.len());
}

#[test]
fn jobs_run_under_the_async_driver() {
    let (origin, copy) = (Unblock::new(tree(5, 2, |_| 30_000)), MemoryStore::new());
    let root = origin.0.target(&name("main")).unwrap();
    smol::block_on(async {
        let mut car = Vec::new();
        let stream = Duplex(smol::io::empty(), &mut car);
        future::run(job::export(Export::new([root])), stream, &origin).await.unwrap();
        assert!(car == export(&origin.0, &[root]).unwrap());

        let stream = Duplex(&car[..], smol::io::sink());
        future::run(job::import(Import::new(name("main"))), stream, &copy).await.unwrap();
        assert!(future::local(job::verify(Default::default()), &copy).await.unwrap().is_ok());
    });
    assert_eq!(copy.target(&name("main")), Some(root));
}
