//! One session over one connection, with timeouts and a clean close.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::ops::ControlFlow;
use std::task::Waker;
use std::thread;
use std::time::Duration;

use super::alarm::Alarm;
use super::beacon::Beacon;
use super::pace::Paced;
use super::timed::Timed;
use crate::blocking;
use crate::error::Error;
use crate::machine::Progress;
use crate::session::{Report, Session};
use crate::store::Store;

/// A stream whose calls can time out.
pub trait Connection: Read + Write {
    /// Makes each later read or write fail with `TimedOut` or `WouldBlock` after `timeout`.
    fn set_timeout(&mut self, timeout: Option<Duration>) -> io::Result<()>;

    /// Tells the peer that nothing more will be written.
    fn close_write(&mut self) -> io::Result<()>;

    /// A second way to write, under the same timeout, by which another thread sends keepalives.
    ///
    /// Without one, a session neither sends nor gets any, and a busy peer counts as silent.
    fn writer(&self) -> Option<Box<dyn Write + Send>> {
        None
    }
}

impl Connection for TcpStream {
    fn set_timeout(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        self.set_read_timeout(timeout).and(self.set_write_timeout(timeout))
    }

    fn close_write(&mut self) -> io::Result<()> {
        self.shutdown(Shutdown::Write)
    }

    fn writer(&self) -> Option<Box<dyn Write + Send>> {
        Some(Box::new(self.try_clone().ok()?))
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

    fn writer(&self) -> Option<Box<dyn Write + Send>> {
        Some(Box::new(self.try_clone().ok()?))
    }
}

/// How long to wait for a peer. Nothing limits the time that a session takes in all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Timeouts {
    /// For the whole of the peer's `hello`. The default is 10 seconds.
    pub handshake: Option<Duration>,
    /// For a peer that neither sends nor takes a byte. The default is 10 minutes, because one that
    /// sends no keepalives is silent while it walks its store. Others send one each second.
    pub idle: Option<Duration>,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self { handshake: Some(Duration::from_secs(10)), idle: Some(crate::drive::IDLE) }
    }
}

/// Runs `session` like [`blocking::run_with`], within `timeouts`.
///
/// If the connection has a second [`writer`](Connection::writer), a thread sends keepalives.
/// The session's [`Dial`](crate::Dial) follows the speed of the link, and a server keeps a watcher
/// waiting on this thread.
///
/// After sending an `error` it half-closes the connection and drains it for a moment, so that the
/// peer gets to read it.
pub fn run(
    session: &mut Session,
    connection: &mut (impl Connection + ?Sized),
    store: &(impl Store + ?Sized),
    timeouts: Timeouts,
    on_progress: impl FnMut(&Progress) -> ControlFlow<()>,
) -> Result<Report, Error> {
    attend(session, connection, timeouts, |session, stream| {
        blocking::run_with(session, stream, store, on_progress)
    })
}

/// Has `drive` run `session`, and sees to all that needs a clock.
pub(super) fn attend<T, C: Connection + ?Sized>(
    session: &mut Session,
    connection: &mut C,
    timeouts: Timeouts,
    drive: impl FnOnce(&mut Session, &mut Paced<Timed<'_, C>>) -> Result<T, Error>,
) -> Result<T, Error> {
    let (port, alarm) = (session.port(), Alarm::new());
    session.wake_with(&Waker::from(alarm.clone()));
    let beacon =
        connection.writer().map(|writer| Beacon::new(writer, session.keepalive(), timeouts));
    let outcome = thread::scope(|scope| {
        let _shining = beacon.as_ref().map(|beacon| beacon.start(scope));
        let stream = Timed::new(connection, Some((&port, &alarm)), timeouts, beacon.as_ref());
        drive(session, &mut Paced::new(stream, port.clone()))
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

pub(super) fn linger(connection: &mut (impl Connection + ?Sized)) -> io::Result<()> {
    const LINGER: Duration = Duration::from_millis(500);
    connection.close_write()?;
    let timeouts = Timeouts { handshake: Some(LINGER), idle: None };
    let stream = Timed::new(connection, None, timeouts, None);
    io::copy(&mut stream.take(1 << 20), &mut io::sink()).map(|_| ())
}
