//! Only real silence times out.

use std::io::{self, Read, Write};
use std::ops::ControlFlow;
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use dagsync::net::{self, Connection, Timeouts};
use dagsync::wire::KEEPALIVE;
use dagsync::{
    Block, Bytes, Cid, Error, MemoryStore, Multihash, Name, Policy, Pull, Push, Report, Session,
    Store, StoreResult, Swap, Swapped,
};

use crate::common::dags::{Tree, random_leaf};
use crate::common::{name, pair};

const IDLE: Duration = Duration::from_millis(800);

/// A store that outlasts the timeout in the `nth` call of one method.
struct Dozing {
    inner: MemoryStore,
    nap: Mutex<(&'static str, usize)>,
}

impl Dozing {
    fn call(&self, method: &str) -> &MemoryStore {
        let (sleepy, nth) = &mut *self.nap.lock().unwrap();
        if *sleepy == method && std::mem::replace(nth, nth.wrapping_sub(1)) == 1 {
            thread::sleep(2 * IDLE);
        }
        &self.inner
    }
}

impl Store for Dozing {
    fn has(&self, keys: &[Multihash]) -> StoreResult<Vec<bool>> {
        self.call("has").has(keys)
    }

    fn get(&self, keys: &[Multihash], budget: usize) -> StoreResult<Vec<Option<Bytes>>> {
        self.call("get").get(keys, budget)
    }

    fn put(&self, blocks: &[Block]) -> StoreResult<()> {
        self.call("put").put(blocks)
    }

    fn names(&self) -> StoreResult<Vec<(Name, Cid)>> {
        self.call("names").names()
    }

    fn bind(&self, swaps: &[Swap]) -> StoreResult<Vec<Swapped>> {
        self.call("bind").bind(swaps)
    }
}

fn origin() -> MemoryStore {
    let (store, mut rng) = (MemoryStore::new(), fastrand::Rng::with_seed(1));
    let tree = Tree::new(&store, 12, 2, |_| random_leaf(&store, &mut rng, 100_000));
    store.commit(&name("main"), tree.root());
    store
}

fn run(
    mut session: Session,
    connection: &mut impl Connection,
    store: &impl Store,
) -> Result<Report, Error> {
    let mut timeouts = Timeouts::default();
    timeouts.idle = Some(IDLE);
    let outcome =
        net::run(&mut session, connection, store, timeouts, |_| ControlFlow::Continue(()));
    assert!(session.take_rest().is_empty());
    outcome
}

fn sync(push: bool, method: &'static str, nth: usize) {
    let dozing = |inner| Dozing { inner, nap: Mutex::new((method, nth)) };
    let (source, sink) = (dozing(origin()), dozing(MemoryStore::new()));
    let (client, near_store, far_store) = match push {
        true => (Session::push(Push::all()), &source, &sink),
        false => (Session::pull(Pull::all()), &sink, &source),
    };
    let (mut near, mut far) = UnixStream::pair().unwrap();
    thread::scope(|scope| {
        let server = Session::serve(Policy::default().push(true));
        scope.spawn(|| run(server, &mut far, far_store).unwrap());
        run(client, &mut near, near_store).unwrap();
    });
    assert_eq!(sink.inner.target(&name("main")), source.inner.target(&name("main")));
    // No keepalive outlasts the session, so the stream could carry another.
    for mut stream in [&near, &far] {
        stream.set_nonblocking(true).unwrap();
        assert_eq!(stream.read(&mut [0]).unwrap_err().kind(), io::ErrorKind::WouldBlock);
    }
}

#[test]
fn a_peer_that_is_busy_in_its_store_is_not_silent() {
    thread::scope(|scope| {
        for (method, nth) in [("has", 1), ("get", 6), ("put", 2), ("bind", 1)] {
            scope.spawn(move || sync(false, method, nth));
            scope.spawn(move || sync(true, method, nth));
        }
    });
}

#[test]
fn a_push_does_not_time_out_while_its_buffers_drain() {
    let (source, sink, mut rng) =
        (MemoryStore::new(), MemoryStore::new(), fastrand::Rng::with_seed(1));
    source.commit(&name("main"), random_leaf(&source, &mut rng, 100_000));
    let ((mut near, front), (back, mut far)) =
        (UnixStream::pair().unwrap(), UnixStream::pair().unwrap());
    thread::scope(|scope| {
        scope.spawn(|| io::copy(&mut &back, &mut &front));
        scope.spawn(|| {
            let mut piece = [0; 1000];
            while let Ok(count @ 1..) = (&front).read(&mut piece) {
                (&back).write_all(&piece[..count]).unwrap();
                thread::sleep(IDLE / 40);
            }
        });
        let sink = &sink;
        scope.spawn(move || run(Session::serve(Policy::default().push(true)), &mut far, sink));
        let pushed = run(Session::push(Push::all()), &mut near, &source);
        drop(near);
        assert!(pushed.unwrap().is_ok());
    });
}

#[test]
fn a_peer_that_is_gone_still_times_out() {
    let mut listed = Session::serve(Policy::default());
    _ = listed.keepalive();
    let (mut near, mut far) = UnixStream::pair().unwrap();
    far.write_all(&pair::replay(listed, &MemoryStore::new(), &[]).wrote).unwrap();
    let error = run(Session::pull(Pull::all()), &mut near, &MemoryStore::new()).unwrap_err();
    assert!(error.to_string().contains("timed out"), "{error}");
}

#[test]
fn a_host_that_sends_no_keepalives_gets_none() {
    let (mut client, mut server) = (Session::pull(Pull::all()), Session::serve(Policy::default()));
    let (keepalive, store) = (server.keepalive(), origin());
    for session in [&mut client, &mut server] {
        let hash = session.next_request().unwrap();
        session.answer(hash.serve(&store));
    }
    let hello = server.output().pop().unwrap();
    server.feed(client.output().pop().unwrap());
    assert_eq!((server.next_request().unwrap().kind(), keepalive.bytes()), ("begin", None));

    let side = pair::replay(client, &store, &[&hello[..], &KEEPALIVE].concat());
    assert!(matches!(side.error(), Error::Corrupt(_)));
}

/// What macOS makes of a socket whose peer has closed.
struct Closed(io::Cursor<Vec<u8>>);

impl Read for Closed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Closed {
    fn write(&mut self, _: &[u8]) -> io::Result<usize> {
        Err(io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Connection for Closed {
    fn set_timeout(&mut self, _: Option<Duration>) -> io::Result<()> {
        Err(io::ErrorKind::InvalidInput.into())
    }

    fn close_write(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_reply_is_read_although_the_timeout_can_no_longer_be_set() {
    let refusal = dagsync::wire::Message::Error { code: "LIMIT".into(), message: "full".into() };
    let mut connection = Closed(io::Cursor::new(refusal.to_frame()));
    let error = run(Session::pull(Pull::all()), &mut connection, &MemoryStore::new()).unwrap_err();
    assert!(matches!(error, Error::Peer { .. }), "{error}");
}
