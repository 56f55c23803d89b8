//! Watching under the drivers.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::ops::ControlFlow;
use std::pin::pin;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use dagsync::future::{self, Alive};
use dagsync::net::{self, Served, Server, ServerLimits, Stopper};
use dagsync::{Error, MemoryStore, Policy, Pull, Session, Stage, Status, Store, blocking};
use smol::stream::StreamExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};
use tokio::time::{sleep, timeout};

use crate::common::dags::leaf;
use crate::common::name;

fn commit(store: &MemoryStore, content: u32) {
    store.commit(&name("main"), leaf(store, content));
}

fn hub() -> MemoryStore {
    let hub = MemoryStore::new();
    commit(&hub, 0);
    hub
}

fn listen(hub: &MemoryStore, limits: ServerLimits) -> (String, Stopper, mpsc::Receiver<Served>) {
    let (listener, hub) = (TcpListener::bind("127.0.0.1:0").unwrap(), hub.clone());
    let address = listener.local_addr().unwrap().to_string();
    let server = Server::new(listener, Policy::default(), limits).unwrap();
    let (stopper, (log, logged)) = (server.stopper(), mpsc::channel());
    thread::spawn(move || server.run(|| hub.clone(), |served| _ = log.send(served)));
    (address, stopper, logged)
}

#[test]
fn the_blocking_driver_yields_a_report_for_each_move_and_then_the_cut() {
    let (hub, copy) = (hub(), MemoryStore::new());
    let (address, stopper, logged) = listen(&hub, ServerLimits::default());
    let mut reports = blocking::watch(Pull::all(), net::connect(&address, None).unwrap(), &copy);
    for round in 1..=20 {
        assert_eq!(reports.next().unwrap().unwrap().progress.blocks, 2);
        assert_eq!(copy.target(&name("main")), hub.target(&name("main")));
        (round < 20).then(|| commit(&hub, round));
    }
    stopper.stop();
    assert!(reports.next().unwrap().unwrap_err().is_retryable() && reports.next().is_none());
    assert_eq!(logged.iter().map(|served| served.progress.blocks).collect::<Vec<_>>(), [40]);
}

#[test]
fn a_server_with_no_clock_leaves_its_watcher_to_poll_and_is_free_again() {
    let (hub, copy, listener) =
        (hub(), MemoryStore::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (address, origin) = (listener.local_addr().unwrap(), hub.clone());
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            blocking::run(Session::serve(Policy::default()), stream, &origin).unwrap();
        }
    });
    let last = net::Watch::new(Pull::all()).run(
        || TcpStream::connect(address),
        &copy,
        |event| match event.unwrap().status("main").unwrap() {
            Status::Created => {
                commit(&hub, 1);
                ControlFlow::Continue(())
            }
            other => ControlFlow::Break(other),
        },
    );
    assert_eq!(last, Status::FastForward);
}

#[test]
fn a_server_drops_a_watcher_whose_keepalives_have_stopped() {
    let (hub, copy, mut limits) = (hub(), MemoryStore::new(), ServerLimits::default());
    limits.timeouts.idle = Some(Duration::from_secs(2));
    let (address, stopper, logged) = listen(&hub, limits);
    let (mut session, mut stream) =
        (Session::watch(Pull::all()), TcpStream::connect(address).unwrap());
    // It promises keepalives, and sends none.
    session.keepalive();
    let (mut buffer, mut reports) = ([0; 4096], 0);
    let error = loop {
        if let Some(request) = session.next_request() {
            session.answer(request.serve(&copy));
        } else if let Some(bytes) = session.output().pop() {
            stream.write_all(&bytes).unwrap();
        } else if session.next_report().is_some() {
            reports += 1;
        } else if let Some(outcome) = session.outcome() {
            break outcome.unwrap_err();
        } else {
            match stream.read(&mut buffer).unwrap_or(0) {
                0 => session.feed_eof(),
                count => session.feed(buffer[..count].to_vec()),
            }
        }
    };
    assert!(reports == 1 && matches!(error, Error::Cut { stage: Stage::Waiting, .. }), "{error}");
    assert_eq!(logged.recv().unwrap().progress.blocks, 2);
    stopper.stop();
}

#[tokio::test(start_paused = true)]
async fn keepalives_carry_an_async_watch_through_a_proxy_that_closes_quiet_connections() {
    let (hub, copy) = (hub(), MemoryStore::new());
    let ((near, front), (back, far)) = (duplex(1 << 16), duplex(1 << 16));
    let ((front_in, front_out), (back_in, back_out)) =
        (tokio::io::split(front), tokio::io::split(back));
    for (mut from, mut to) in [(front_in, back_out), (back_in, front_out)] {
        tokio::spawn(async move {
            let mut buffer = [0; 4096];
            while let Ok(Ok(count @ 1..)) =
                timeout(Duration::from_secs(5), from.read(&mut buffer)).await
            {
                _ = to.write_all(&buffer[..count]).await;
            }
            to.shutdown().await
        });
    }
    let origin = hub.clone();
    let server = Session::serve(Policy::default());
    let server =
        tokio::spawn(async move { future::run(server, Alive::new(far, sleep), &origin).await });

    let mut reports = Box::pin(future::watch(Pull::all(), Alive::new(near, sleep), &copy));
    for round in 1..=3 {
        assert_eq!(reports.next().await.unwrap().unwrap().progress.blocks, 2);
        assert!(timeout(Duration::from_secs(3600), reports.next()).await.is_err());
        (round < 3).then(|| commit(&hub, round));
    }
    drop(reports);
    assert_eq!(server.await.unwrap().unwrap().progress.blocks, 6);
}

#[tokio::test(start_paused = true)]
async fn an_async_watcher_finds_a_dead_server() {
    let (hub, copy, (near, mut far)) = (hub(), MemoryStore::new(), duplex(1 << 16));
    let mut reports = pin!(future::watch(Pull::all(), Alive::new(near, sleep), &copy));
    let server = future::run(Session::serve(Policy::default()), Alive::new(&mut far, sleep), &hub);
    let (server, first) = tokio::join!(timeout(Duration::from_secs(5), server), reports.next());
    assert!(server.is_err() && first.unwrap().is_ok());

    let error =
        timeout(Duration::from_secs(60), reports.next()).await.unwrap().unwrap().unwrap_err();
    assert_eq!(error.to_string(), "the stream was cut while waiting for a name to move: timed out");
}

#[test]
fn a_watcher_that_has_left_is_dropped_however_busy_the_hub() {
    let (hub, copy) = (hub(), MemoryStore::new());
    let (address, stopper, logged) = listen(&hub, ServerLimits::default());
    let mut stream = net::connect(&address, None).unwrap();
    // The reply to its `wait` never comes, so it leaves in the middle of the wait.
    stream.set_read_timeout(Some(Duration::from_millis(500))).unwrap();
    blocking::watch(Pull::all(), &mut stream, &copy).for_each(drop);
    drop(stream);
    let is_dropped = (0..6000).any(|_| {
        hub.bell().unwrap().unwrap().ring();
        logged.recv_timeout(Duration::from_millis(10)).is_ok()
    });
    assert!(is_dropped);
    stopper.stop();
}
