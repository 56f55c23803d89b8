//! What the wait for a greeting covers.

use std::io::{self, Read, Write};
use std::ops::ControlFlow;
use std::time::Duration;

use dagsync::net::{self, Connection, Timeouts};
use dagsync::{Buf, MemoryStore, Push, Session};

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
fn an_advertisement_may_take_longer_to_write_than_a_greeting_to_arrive() {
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
