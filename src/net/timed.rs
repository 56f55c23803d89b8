//! A connection that fails once its peer has been silent for too long.

use std::collections::VecDeque;
use std::io::{self, IoSlice, Read, Write};
use std::time::{Duration, Instant};

use super::alarm::Alarm;
use super::beacon::Beacon;
use super::{Connection, Timeouts};
use crate::drive::is_timeout;
use crate::machine::{Keepalive, Port, Stage};

pub(super) struct Timed<'a, C: ?Sized> {
    connection: &'a mut C,
    /// With none, all is timed as a handshake is.
    session: Option<(&'a Port, &'a Alarm)>,
    timeouts: Timeouts,
    beacon: Option<&'a Beacon>,
    /// When the wait for the greeting began. A push client writes its advertisement before that.
    first_read: Option<Instant>,
    /// What the connection is set to, once it is.
    armed: Option<Option<Duration>>,
    /// What the peer sent while we wrote, which is keepalives or else an `error`.
    overheard: VecDeque<u8>,
    last_read: Instant,
    /// When a read last ended, even in vain.
    last_look: Instant,
}

impl<'a, C: Connection + ?Sized> Timed<'a, C> {
    /// Enough for the keepalives of a pack that takes a day and a half.
    const MAX_OVERHEARD: usize = 256 << 10;

    pub(super) fn new(
        connection: &'a mut C,
        session: Option<(&'a Port, &'a Alarm)>,
        timeouts: Timeouts,
        beacon: Option<&'a Beacon>,
    ) -> Self {
        let (overheard, last_read) = (VecDeque::new(), Instant::now());
        Self {
            connection,
            session,
            timeouts,
            beacon,
            first_read: None,
            armed: None,
            overheard,
            last_read,
            last_look: last_read,
        }
    }

    /// The beacon shares the timeout, so with one no call may wait for longer than its interval.
    fn arm(&mut self, timeout: Option<Duration>) -> io::Result<&mut C> {
        let timeout = self.beacon.map(|beacon| beacon.interval).into_iter().chain(timeout).min();
        if self.armed != Some(timeout) {
            match self.connection.set_timeout(timeout) {
                // macOS refuses once the peer has closed. Then no call waits, and its reply is due.
                Err(error)
                    if error.kind() == io::ErrorKind::InvalidInput
                        && timeout != Some(Duration::ZERO) => {}
                set => set?,
            }
            self.armed = Some(timeout);
        }
        Ok(self.connection)
    }

    /// Whether `result` is only the end of an interval, in a silence that began at `since`.
    fn goes_on<T>(&self, result: &io::Result<T>, since: Instant, limit: Option<Duration>) -> bool {
        self.beacon.is_some()
            && result.as_ref().is_err_and(is_timeout)
            && limit.is_none_or(|limit| since.elapsed() < limit)
    }

    /// Takes in what the peer has sent, if that has not been done for an interval. Returns whether
    /// there was anything.
    fn overhear(&mut self) -> bool {
        let due = self.beacon.is_some_and(|beacon| self.last_read.elapsed() >= beacon.interval);
        if !due || self.overheard.len() >= Self::MAX_OVERHEARD {
            return false;
        }
        let mut buffer = [0; 4096];
        let read = self.arm(Some(Duration::from_millis(1))).and_then(|c| c.read(&mut buffer));
        // The end of input, or a failure, will show again.
        let count = read.unwrap_or(0);
        self.overheard.extend(&buffer[..count]);
        self.last_read = Instant::now();
        count > 0
    }

    /// How long the peer may be silent between two pulls of a watch, if it sends keepalives.
    fn patience(&self, port: &Port) -> Option<Option<Duration>> {
        let patience = self.timeouts.idle.map(|idle| idle.min(Keepalive::PATIENCE));
        port.pulse(|pulse| pulse.negotiated).then_some(patience)
    }

    /// Sleeps until `alarm` rings, and looks in on the peer now and then.
    fn doze(&mut self, port: &Port, alarm: &Alarm, buffer: &mut [u8]) -> io::Result<usize> {
        // A watcher that sends no keepalives is silent by right.
        let limit = self.patience(port).flatten();
        let interval = self.beacon.map_or(Keepalive::INTERVAL, |beacon| beacon.interval);
        // However often it rings, the peer gets its turn.
        while self.last_look.elapsed() >= interval || !alarm.wait(interval) {
            let read = self.arm(Some(Duration::from_millis(1)))?.read(buffer);
            let is_overdue = limit.is_some_and(|limit| self.last_read.elapsed() >= limit);
            self.last_look = Instant::now();
            if is_overdue || !read.as_ref().is_err_and(is_timeout) {
                self.last_read = self.last_look;
                return read;
            }
        }
        Err(io::ErrorKind::Interrupted.into())
    }

    fn send(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.persist(|connection| connection.write_vectored(slices))
    }

    /// Repeats a call that writes, for as long as the peer shows signs of life.
    fn persist<T>(&mut self, mut call: impl FnMut(&mut C) -> io::Result<T>) -> io::Result<T> {
        let mut since = Instant::now();
        loop {
            if self.overhear() {
                since = Instant::now();
            }
            let written = call(self.arm(self.timeouts.idle)?);
            if !self.goes_on(&written, since, self.timeouts.idle) {
                return written;
            }
        }
    }
}

impl<C: Connection + ?Sized> Read for Timed<'_, C> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !self.overheard.is_empty() {
            return self.overheard.read(buffer);
        }
        let stage = self.session.map_or(Stage::Handshake, |(port, _)| port.progress().stage);
        let (since, limit) = match (stage, self.session) {
            (Stage::Handshake, _) => {
                (*self.first_read.get_or_insert_with(Instant::now), self.timeouts.handshake)
            }
            (_, Some((port, alarm))) if port.is_listening() => {
                return self.doze(port, alarm, buffer);
            }
            (Stage::Waiting, Some((port, _))) => {
                (Instant::now(), self.patience(port).unwrap_or(self.timeouts.idle))
            }
            _ => (Instant::now(), self.timeouts.idle),
        };
        loop {
            let timeout = match limit {
                Some(limit) if stage == Stage::Handshake => {
                    Some(limit.saturating_sub(since.elapsed()))
                }
                limit => limit,
            };
            if timeout == Some(Duration::ZERO) {
                return Err(io::ErrorKind::TimedOut.into());
            }
            let read = self.arm(timeout)?.read(buffer);
            if !self.goes_on(&read, since, limit) {
                (self.last_read, self.last_look) = (Instant::now(), Instant::now());
                return read;
            }
        }
    }
}

impl<C: Connection + ?Sized> Write for Timed<'_, C> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let mut owed = self.beacon.map_or(&[][..], Beacon::hold);
        while !owed.is_empty() {
            match self.send(&[IoSlice::new(owed)]) {
                Ok(count @ 1..) => owed = &owed[count..],
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                other => return other,
            }
        }
        self.send(slices)
    }

    /// A driver flushes only when it has written all its output, which ends with a frame.
    fn flush(&mut self) -> io::Result<()> {
        self.persist(|connection| connection.flush())?;
        self.beacon.into_iter().for_each(Beacon::release);
        Ok(())
    }
}
