//! How long a client has kept its session waiting.

use std::io::{self, IoSlice, Read, Write};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::Connection;
use crate::host::lock;

/// The time for which a session has done nothing but wait for a few bytes to move.
#[derive(Clone, Default)]
pub(super) struct Stall(Arc<Mutex<Option<Instant>>>);

impl Stall {
    /// It is zero while the server itself is at work.
    pub(super) fn duration(&self) -> Duration {
        lock(&self.0).map_or(Duration::ZERO, |since| since.elapsed())
    }
}

/// A connection that keeps its [`Stall`] up to date.
pub(super) struct Watched<C> {
    connection: C,
    stall: Stall,
    /// The bytes that have moved since the stall began, and the time spent waiting for them.
    moved: usize,
    waited: Duration,
}

impl<C> Watched<C> {
    /// What ends a stall. Keepalives alone take minutes to add up to it.
    const HEADWAY: usize = 1 << 10;

    pub(super) fn new(connection: C, stall: Stall) -> Self {
        Self { connection, stall, moved: 0, waited: Duration::ZERO }
    }

    /// Counts the time that `call` takes as time spent waiting for the client.
    pub(super) fn wait<T>(&mut self, call: impl FnOnce(&mut C) -> T) -> T {
        let start = Instant::now();
        *lock(&self.stall.0) = start.checked_sub(self.waited);
        let result = call(&mut self.connection);
        *lock(&self.stall.0) = None;
        self.waited += start.elapsed();
        result
    }

    fn watch(&mut self, call: impl FnOnce(&mut C) -> io::Result<usize>) -> io::Result<usize> {
        let result = self.wait(call);
        self.moved += result.as_ref().unwrap_or(&0);
        if self.moved >= Self::HEADWAY {
            (self.moved, self.waited) = (0, Duration::ZERO);
        }
        result
    }
}

impl<C: Read> Read for Watched<C> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.watch(|connection| connection.read(buffer))
    }
}

impl<C: Write> Write for Watched<C> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.watch(|connection| connection.write(bytes))
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.watch(|connection| connection.write_vectored(slices))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.wait(C::flush)
    }
}

impl<C: Connection> Connection for Watched<C> {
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
