//! Progress, cancellation, dropped futures and failing streams.

use std::io::{self, Read};
use std::ops::ControlFlow::{Break, Continue};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use dagsync::blocking::{self, Duplex};
use dagsync::future::{self, Serve};
use dagsync::store::Lease;
use dagsync::{
    Code, Config, Error, MemoryStore, Policy, Progress, Push, Reply, Request, Session, Stage, Store,
};
use smol::io::AsyncWriteExt;

use crate::common::{name, pair};
use crate::support::remote::{LATENCY, Remote};
use crate::support::{client, pipe, pull, server, tree, unless_stuck};

fn origin() -> MemoryStore {
    tree(10, 2, |_| 50_000)
}

/// All that a server writes in a cold pull of `origin`.
fn recording(origin: &MemoryStore) -> Vec<u8> {
    pair::run(client(), &MemoryStore::new(), server(), origin).server.wrote
}

fn cancel_at(blocks: u64) -> impl FnMut(&Progress) -> std::ops::ControlFlow<()> {
    move |progress| if progress.blocks < blocks { Continue(()) } else { Break(()) }
}

#[tokio::test]
async fn progress_only_grows_and_ends_at_the_report() {
    let (origin, copy, (near, far)) = (origin(), MemoryStore::new(), pipe::wide());
    let (mut session, mut seen) = (client(), Vec::new());
    let watch = |progress: &Progress| {
        seen.push(*progress);
        Continue(())
    };
    let pulling = future::run_with(&mut session, near, &copy, watch);
    let (report, _) = tokio::try_join!(pulling, future::run(server(), far, &origin)).unwrap();
    assert!(seen.is_sorted_by_key(|progress| progress.bytes));
    assert!(seen.iter().filter(|progress| progress.stage == Stage::Transferring).count() > 10);
    assert_eq!(seen.last().unwrap().bytes, report.progress.bytes);
}

#[tokio::test]
async fn a_cancelled_pull_keeps_its_blocks_and_the_next_one_fetches_the_rest() {
    let origin = origin();
    for blocks in [true, false] {
        let (copy, mut session, (near, far)) = (MemoryStore::new(), client(), pipe::wide());
        let served = origin.clone();
        let serving = thread::spawn(move || blocking::run(server(), far, &served));
        let outcome = match blocks {
            true => blocking::run_with(&mut session, near, &copy, cancel_at(20)),
            false => future::run_with(&mut session, near, &copy, cancel_at(20)).await,
        };
        assert!(matches!(outcome, Err(Error::Cancelled)), "{outcome:?}");
        let told = serving.join().unwrap();
        assert!(matches!(told, Err(Error::Peer { code: Code::Internal, .. })), "{told:?}");
        assert_eq!(
            (copy.len() as u64, copy.target(&name("main"))),
            (session.progress().blocks, None)
        );

        let rest = (origin.len() - copy.len()) as u64;
        assert_eq!(pull(&origin, &copy).await.progress.blocks, rest);
    }
}

/// The peer falls silent in the middle of a block, so the last read gives the store no work.
#[tokio::test(start_paused = true)]
async fn cancelling_does_not_wait_for_a_silent_peer() {
    struct Silence;
    impl Read for Silence {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            panic!("this read would never return")
        }
    }
    let (input, copy) = (&recording(&origin())[..2000], MemoryStore::new());
    let cancel = |progress: &Progress| if progress.read < 2000 { Continue(()) } else { Break(()) };

    let stream = Duplex(input[..1900].chain(&input[1900..]).chain(Silence), io::sink());
    let outcome = blocking::run_with(&mut client(), stream, &copy.fork(), cancel);
    assert!(matches!(outcome, Err(Error::Cancelled)), "{outcome:?}");

    let (near, mut far) = pipe::pair(1, 4096);
    far.write_all(input).await.unwrap();
    let outcome = unless_stuck(future::run_with(&mut client(), near, &copy, cancel)).await;
    assert!(matches!(outcome, Some(Err(Error::Cancelled))), "{outcome:?}");
}

#[tokio::test(start_paused = true)]
async fn a_pull_dropped_at_any_moment_binds_nothing_incomplete_and_resumes() {
    let (origin, mut partial) = (origin(), 0);
    for trips in 0.. {
        let copy = MemoryStore::new();
        let (from, into) = (Remote::new(&origin), Remote::new(&copy));
        if tokio::time::timeout(trips * LATENCY, pull(&from, &into)).await.is_ok() {
            break;
        }
        let rest = (origin.len() - copy.len()) as u64;
        assert!(rest == 0 || copy.names().unwrap().is_empty());
        partial += usize::from(rest > 0 && !copy.is_empty());
        assert_eq!(pull(&origin, &copy).await.progress.blocks, rest);
        assert_eq!(copy.names().unwrap(), origin.names().unwrap());
    }
    assert!(partial > 0);
}

/// Otherwise gc could take the blocks that a `bind` on another thread is about to name.
#[tokio::test(start_paused = true)]
async fn the_lease_outlives_a_request_that_a_dropped_future_left_running() {
    struct Detaching {
        store: MemoryStore,
        lease: Arc<()>,
        running: Mutex<Option<Request>>,
    }
    impl Serve for Detaching {
        async fn serve(&self, request: Request) -> Reply {
            match request {
                Request::Begin(ask) => ask.reply(Ok(Lease::new(self.lease.clone()))),
                Request::Bind(_) => {
                    *self.running.lock().unwrap() = Some(request);
                    std::future::pending().await
                }
                request => request.serve(&self.store),
            }
        }
    }
    let sink = Detaching { store: MemoryStore::new(), lease: Arc::new(()), running: None.into() };
    assert!(unless_stuck(pull(&origin(), &sink)).await.is_none());
    assert_eq!(Arc::strong_count(&sink.lease), 2);
    drop(sink.running.lock().unwrap().take().unwrap().serve(&sink.store));
    assert_eq!(Arc::strong_count(&sink.lease), 1);
}

/// Closing a socket with input unread resets it, and the peer may never see the `error`.
#[tokio::test(start_paused = true)]
async fn a_server_that_refuses_a_pack_reads_on_until_the_client_can_listen() {
    let (origin, sink) = (tree(3, 2, |_| 50_000), MemoryStore::new());
    let pushed = pair::push(Push::all(), &origin, &sink.fork()).client.wrote;
    let mut config = Config::default();
    config.limits.transfer = 1000;
    let session = Session::serve(Policy::default().push(true).config(config));

    let (mut near, far) = pipe::pair(usize::MAX, 4096);
    let (wrote, served) = tokio::join!(
        near.write_all(&pushed[..pushed.len() - 100]),
        unless_stuck(future::run(session, far, &sink))
    );
    wrote.unwrap();
    assert!(served.is_none());
}

#[tokio::test]
async fn a_stream_that_fails_gives_the_cut_its_cause() {
    let (origin, (near, far)) = (origin(), pipe::wide());
    let served = async {
        let mut near = near;
        let said = pair::run(client(), &MemoryStore::new(), server(), &origin).client;
        let done = dagsync::wire::Message::Done.encode().len() + 1;
        near.write_all(&said.wrote[..said.wrote.len() - done]).await.unwrap();
        smol::io::AsyncReadExt::read_exact(&mut near, &mut [0; 10_000]).await.unwrap();
    };
    let error = tokio::join!(future::run(server(), far, &origin), served).0.unwrap_err();
    assert_eq!(error.to_string(), "the stream was cut while transferring blocks: broken pipe");
}

#[tokio::test]
async fn input_after_the_session_is_kept_for_the_host() {
    let input = [&recording(&tree(2, 1, |_| 9))[..], b"next"].concat();
    let (mut session, stream) = (client(), Duplex(&input[..], smol::io::sink()));
    future::run_with(&mut session, stream, &MemoryStore::new(), |_| Continue(())).await.unwrap();
    assert_eq!(session.take_rest(), "next");
}

#[test]
fn a_session_that_never_has_to_wait_still_lets_other_tasks_run() {
    let (input, copy) = (recording(&tree(16, 2, |_| 100_000)), MemoryStore::new());
    let (bytes, (report, reports)) = (AtomicUsize::new(0), mpsc::channel());
    let watch = |progress: &Progress| {
        bytes.store(progress.bytes as usize, Relaxed);
        Continue(())
    };
    let neighbour = async {
        loop {
            report.send(bytes.load(Relaxed)).unwrap();
            smol::future::yield_now().await;
        }
    };
    let (mut session, stream) = (client(), Duplex(&input[..], smol::io::sink()));
    let pulling = future::run_with(&mut session, stream, &copy, watch);
    smol::block_on(smol::future::or(pulling, neighbour)).unwrap();
    let turns: Vec<_> = reports.try_iter().chain([input.len()]).collect();
    assert!(turns.len() > 2 && turns.windows(2).all(|t| t[1] - t[0] <= 8 << 20), "{turns:?}");
}
