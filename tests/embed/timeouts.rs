//! What the wait for a greeting covers.

use std::io::{self, Read, Write};
use std::ops::ControlFlow;
use std::time::Duration;

use dagsync::net::{self, Connection, Timeouts};
use dagsync::{Buf, Codec, MemoryStore, Push, Session, blocking, wire::Message};

use crate::common::{messages, name, pair};

/// A silent peer, which notes the timeout of each write and read.
#[derive(Default)]
struct Silent {
    timeout: Option<Duration>,
    writes: Vec<Option<Duration>>,
    reads: Vec<Option<Duration>>,
}

impl Read for Silent {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.reads.push(self.timeout);
        Err(io::ErrorKind::TimedOut.into())
    }
}

impl Write for Silent {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writes.push(self.timeout);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Connection for Silent {
    fn set_timeout(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        self.timeout = timeout;
        Ok(())
    }

    fn close_write(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn only_reading_counts_against_the_wait_for_a_greeting() {
    let (mut peer, timeouts, mut session) =
        (Silent::default(), Timeouts::default(), Session::push(Push::all()));
    let go_on = |_: &_| ControlFlow::Continue(());
    assert!(net::run(&mut session, &mut peer, &MemoryStore::new(), timeouts, go_on).is_err());
    assert!(matches!(peer.reads[..], [Some(wait)] if Some(wait) <= timeouts.handshake));
    assert!(peer.writes.len() >= 2 && peer.writes.iter().all(|&wait| wait == timeouts.idle));
}

#[test]
fn a_push_greets_before_it_waits_for_its_store() {
    let (mut session, store) = (Session::push(Push::all()), MemoryStore::new());
    while let Some(request) = session.next_request() {
        assert_ne!(request.kind(), "begin");
        session.answer(request.serve(&store));
    }
    assert!(session.output().has_remaining());
    while session.output().pop().is_some() {}
    assert_eq!(session.next_request().unwrap().kind(), "begin");
}

#[test]
fn a_long_advertisement_waits_for_the_greeting() {
    let store = MemoryStore::new();
    (0..100).for_each(|i| store.set(&name(&i.to_string()), store.add(Codec::RAW, "target")));
    let wrote = pair::replay(Session::push(Push::all()), &store, &[]).wrote;
    assert!(matches!(messages(&wrote)[..], [Message::Hello(_)]));
}

#[test]
fn a_greeting_is_flushed_before_the_store_is_asked_again() {
    let mut peer = Silent::default();
    let stream = blocking::Duplex(io::empty(), io::BufWriter::new(&mut peer));
    assert!(blocking::run(Session::push(Push::all()), stream, &MemoryStore::new()).is_err());
    assert_eq!(peer.writes.len(), 2);
}
