//! Runs a machine on the calling thread, over any `Read + Write`.

use core::ops::ControlFlow;
use core::task::{Context, Poll, Waker};
use std::io::{self, IoSlice, Read, Write};

use super::{Driver, Faults, Requests, Transport};
use crate::error::Error;
use crate::machine::{Machine, Progress};
use crate::session::{Pull, Report, Session};
use crate::store::{Reply, Request, Store};

/// Runs `machine` to its end.
///
/// On a `TcpStream`, set `nodelay`. A read or write timeout ends the run in [`Error::Cut`].
pub fn run<T>(
    mut machine: Machine<T>,
    stream: impl Read + Write,
    store: &(impl Store + ?Sized),
) -> Result<T, Error> {
    drive(&mut machine, stream, store, |_| ControlFlow::Continue(()))
        .explain(machine.into_outcome())
}

/// Like [`run`], and calls `on_progress` whenever the counters change.
///
/// To cancel, return `Break`. The blocks received so far are kept, and the peer is told.
/// Afterwards [`Machine::take_rest`] has whatever was read past the end of the session.
pub fn run_with<T: Clone>(
    machine: &mut Machine<T>,
    stream: impl Read + Write,
    store: &(impl Store + ?Sized),
    on_progress: impl FnMut(&Progress) -> ControlFlow<()>,
) -> Result<T, Error> {
    drive(machine, stream, store, on_progress).outcome(machine)
}

/// Pulls, and pulls again whenever a selected name moves, as [`Session::watch`] describes.
///
/// It ends after an error, or after the first report if the server cannot wait. For keepalives,
/// polling and reconnecting there is [`net::Watch`](crate::net::Watch).
pub fn watch(
    options: Pull,
    mut stream: impl Read + Write,
    store: &(impl Store + ?Sized),
) -> impl Iterator<Item = Result<Report, Error>> {
    let mut session = Some(Session::watch(options));
    core::iter::from_fn(move || {
        let next = next(session.as_mut()?, &mut stream, store, |_| ControlFlow::Continue(()));
        session.take_if(|_| !matches!(next, Ok(Some(_))));
        next.transpose()
    })
}

/// Runs a watch until its next report, or its end.
pub(crate) fn next(
    session: &mut Session,
    stream: impl Read + Write,
    store: &(impl Store + ?Sized),
    on_progress: impl FnMut(&Progress) -> ControlFlow<()>,
) -> Result<Option<Report>, Error> {
    let backend = Inline { store, reply: None };
    let mut driver = Driver::new(session, Blocking(stream), backend, on_progress);
    finish(|cx| driver.poll_step(cx)).into_next(session)
}

/// Runs a [`job`](crate::job) that needs no stream.
pub fn local<T>(machine: Machine<T>, store: &(impl Store + ?Sized)) -> Result<T, Error> {
    run(machine, io::empty(), store)
}

/// A reader and a writer, joined into one stream.
///
/// Use it for a child's pipes, or with [`io::empty`] for a job that only reads or only writes.
/// The async driver takes one of `futures-io` halves. For tokio's there is `tokio::io::join`.
#[derive(Debug)]
pub struct Duplex<R, W>(pub R, pub W);

impl<R: Read, W> Read for Duplex<R, W> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl<R, W: Write> Write for Duplex<R, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1.write(bytes)
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.1.write_vectored(slices)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.1.flush()
    }
}

fn drive<T>(
    machine: &mut Machine<T>,
    stream: impl Read + Write,
    store: &(impl Store + ?Sized),
    on_progress: impl FnMut(&Progress) -> ControlFlow<()>,
) -> Faults {
    let mut driver =
        Driver::new(machine, Blocking(stream), Inline { store, reply: None }, on_progress);
    finish(|cx| driver.poll(cx))
}

fn finish<T>(mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>) -> T {
    loop {
        // Nothing here waits without blocking, so `Pending` only marks the end of a turn.
        if let Poll::Ready(value) = poll(&mut Context::from_waker(Waker::noop())) {
            return value;
        }
    }
}

struct Blocking<S>(S);

impl<S: Read + Write> Transport for Blocking<S> {
    const BLOCKS: bool = true;

    fn poll_read(&mut self, _: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        Poll::Ready(self.0.read(buffer))
    }

    fn poll_write(
        &mut self,
        _: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Poll::Ready(self.0.write_vectored(slices))
    }

    fn poll_flush(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.0.flush())
    }
}

struct Inline<'a, S: ?Sized> {
    store: &'a S,
    reply: Option<Reply>,
}

impl<S: Store + ?Sized> Requests for Inline<'_, S> {
    fn start(&mut self, request: Request) {
        self.reply = Some(request.serve(self.store));
    }

    fn poll_reply(&mut self, _: &mut Context<'_>) -> Option<Reply> {
        self.reply.take()
    }
}
