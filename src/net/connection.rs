//! One session over one connection, with timeouts and a clean close.

use std::cell::Cell;
use std::io::{self, IoSlice, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use crate::blocking;
use crate::error::Error;
use crate::machine::{Progress, Stage};
use crate::session::{Report, Session};
use crate::store::Store;

/// A stream whose calls can time out.
pub trait Connection: Read + Write {
    /// Makes each later read or write fail with `TimedOut` or `WouldBlock` after `timeout`.
    fn set_timeout(&mut self, timeout: Option<Duration>) -> io::Result<()>;

    /// Tells the peer that nothing more will be written.
    fn close_write(&mut self) -> io::Result<()>;
}

impl Connection for TcpStream {
    fn set_timeout(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        self.set_read_timeout(timeout).and(self.set_write_timeout(timeout))
    }

    fn close_write(&mut self) -> io::Result<()> {
        self.shutdown(Shutdown::Write)
    }
}

#[cfg(unix)]
impl Connection for std::os::unix::net::UnixStream {
    fn set_timeout(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        self.set_read_timeout(timeout).and(self.set_write_timeout(timeout))
    }

    fn close_write(&mut self) -> io::Result<()> {
        self.shutdown(Shutdown::Write)
    }
}

/// How long to wait for a peer. Nothing limits the time that a session takes in all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Timeouts {
    /// For the whole of the peer's `hello`. The default is 10 seconds.
    pub handshake: Option<Duration>,
    /// For any write, and any read after that. The default is 10 minutes, because a peer is silent
    /// while it walks its store.
    pub idle: Option<Duration>,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self { handshake: Some(Duration::from_secs(10)), idle: Some(Duration::from_secs(600)) }
    }
}

/// Runs `session` like [`blocking::run_with`], within `timeouts`.
///
/// After sending an `error` it half-closes the connection and drains it for a moment, so that the
/// peer gets to read it.
pub fn run(
    session: &mut Session,
    connection: &mut (impl Connection + ?Sized),
    store: &(impl Store + ?Sized),
    timeouts: Timeouts,
    mut on_progress: impl FnMut(&Progress) -> ControlFlow<()>,
) -> Result<Report, Error> {
    let greeted = Cell::new(false);
    let stream = Timed::new(connection, &greeted, timeouts);
    let outcome = blocking::run_with(session, stream, store, |progress| {
        greeted.set(progress.stage != Stage::Handshake);
        on_progress(progress)
    });
    // Whoever cancels wants the connection gone now.
    if outcome
        .as_ref()
        .is_err_and(|error| error.code().is_some() && !matches!(error, Error::Cancelled))
    {
        _ = linger(connection);
    }
    outcome
}

fn linger(connection: &mut (impl Connection + ?Sized)) -> io::Result<()> {
    const LINGER: Duration = Duration::from_millis(500);
    connection.close_write()?;
    let greeted = Cell::new(false);
    let stream = Timed::new(connection, &greeted, Timeouts { handshake: Some(LINGER), idle: None });
    io::copy(&mut stream.take(1 << 20), &mut io::sink()).map(|_| ())
}

struct Timed<'a, C: ?Sized> {
    connection: &'a mut C,
    greeted: &'a Cell<bool>,
    timeouts: Timeouts,
    /// When the wait for the greeting began. A push client writes its advertisement before that.
    first_read: Option<Instant>,
    /// What the connection is set to, once it is.
    armed: Option<Option<Duration>>,
}

impl<'a, C: Connection + ?Sized> Timed<'a, C> {
    fn new(connection: &'a mut C, greeted: &'a Cell<bool>, timeouts: Timeouts) -> Self {
        Self { connection, greeted, timeouts, first_read: None, armed: None }
    }

    fn arm(&mut self, timeout: Option<Duration>) -> io::Result<&mut C> {
        if self.armed != Some(timeout) {
            self.connection.set_timeout(timeout)?;
            self.armed = Some(timeout);
        }
        Ok(self.connection)
    }
}

impl<C: Connection + ?Sized> Read for Timed<'_, C> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.greeted.get() {
            return self.arm(self.timeouts.idle)?.read(buffer);
        }
        let waited = self.first_read.get_or_insert_with(Instant::now).elapsed();
        match self.timeouts.handshake.map(|timeout| timeout.saturating_sub(waited)) {
            Some(Duration::ZERO) => Err(io::ErrorKind::TimedOut.into()),
            left => self.arm(left)?.read(buffer),
        }
    }
}

impl<C: Connection + ?Sized> Write for Timed<'_, C> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.arm(self.timeouts.idle)?.write(bytes)
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.arm(self.timeouts.idle)?.write_vectored(slices)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.connection.flush()
    }
}
