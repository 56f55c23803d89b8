//! How long a client has kept its session waiting.

use std::io::{self, IoSlice, Read, Write};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::Connection;
use crate::host::lock;

/// The time for which a session has done nothing but wait for a few bytes to move.
#[derive(Clone, Default)]
pub(super) struct Stall(Arc<Mutex<Tally>>);

#[derive(Default)]
struct Tally {
    /// When the call began that the session is in.
    call: Option<Instant>,
    /// The bytes that have moved since the stall began, and the time spent waiting for them.
    moved: usize,
    waited: Duration,
}

impl Stall {
    /// It is zero while the server itself is at work.
    pub(super) fn duration(&self) -> Duration {
        let tally = lock(&self.0);
        tally.call.map_or(Duration::ZERO, |since| tally.waited + since.elapsed())
    }

    pub(super) fn end(&self) {
        *lock(&self.0) = Tally::default();
    }
}

/// A connection that keeps its [`Stall`] up to date.
pub(super) struct Metered<C> {
    connection: C,
    stall: Stall,
}

impl<C> Metered<C> {
    /// What ends a stall. Keepalives alone take minutes to add up to it.
    const HEADWAY: usize = 1 << 10;

    pub(super) fn new(connection: C, stall: Stall) -> Self {
        Self { connection, stall }
    }

    /// Counts the time that `call` takes as time spent waiting for the client.
    pub(super) fn wait<T>(&mut self, call: impl FnOnce(&mut C) -> T) -> T {
        let start = Instant::now();
        lock(&self.stall.0).call = Some(start);
        let result = call(&mut self.connection);
        let mut tally = lock(&self.stall.0);
        (tally.call, tally.waited) = (None, tally.waited + start.elapsed());
        result
    }

    fn meter(&mut self, call: impl FnOnce(&mut C) -> io::Result<usize>) -> io::Result<usize> {
        let result = self.wait(call);
        let mut tally = lock(&self.stall.0);
        tally.moved += result.as_ref().unwrap_or(&0);
        if tally.moved >= Self::HEADWAY {
            *tally = Tally::default();
        }
        result
    }
}

impl<C: Read> Read for Metered<C> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.meter(|connection| connection.read(buffer))
    }
}

impl<C: Write> Write for Metered<C> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.meter(|connection| connection.write(bytes))
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.meter(|connection| connection.write_vectored(slices))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.wait(C::flush)
    }
}

impl<C: Connection> Connection for Metered<C> {
    fn set_timeout(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        self.connection.set_timeout(timeout)
    }

    fn close_write(&mut self) -> io::Result<()> {
        self.connection.close_write()
    }

    fn writer(&self) -> Option<Box<dyn Write + Send>> {
        self.connection.writer()
    }
}
