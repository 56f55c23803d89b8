//! The thread that sends keepalives while a session's own thread is busy or waits.

use std::io::Write;
use std::sync::Mutex;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, Scope};
use std::time::Duration;

use super::Timeouts;
use crate::host::lock;
use crate::machine::Keepalive;

pub(super) struct Beacon {
    pub(super) interval: Duration,
    keepalive: Keepalive,
    line: Mutex<Outlet>,
}

struct Outlet {
    writer: Box<dyn Write + Send>,
    /// Whether the stream stands between two frames, and the session is not writing.
    clear: bool,
    /// The rest of a keepalive that the stream took only in part.
    owed: &'static [u8],
}

impl Beacon {
    pub(super) fn new(
        writer: Box<dyn Write + Send>,
        keepalive: Keepalive,
        timeouts: Timeouts,
    ) -> Self {
        // A peer that is set up like us may be as impatient.
        let interval = timeouts.idle.map_or(Keepalive::INTERVAL, |idle| idle / 4);
        let interval = interval.clamp(Duration::from_millis(1), Keepalive::INTERVAL);
        Self { interval, keepalive, line: Mutex::new(Outlet { writer, clear: false, owed: &[] }) }
    }

    /// Sends keepalives until the result is dropped.
    pub(super) fn start<'a>(&'a self, scope: &'a Scope<'a, '_>) -> Sender<()> {
        let (running, stopped) = mpsc::channel();
        let shine = move || {
            while stopped.recv_timeout(self.interval) == Err(RecvTimeoutError::Timeout) {
                self.flash();
            }
        };
        // With no thread to be had, the session goes on, and only seems silent while it is busy.
        _ = thread::Builder::new().name("dagsync-beacon".into()).spawn_scoped(scope, shine);
        running
    }

    fn flash(&self) {
        let line = &mut *lock(&self.line);
        let due = if line.owed.is_empty() { self.keepalive.bytes() } else { Some(line.owed) };
        // A stream too full to take it holds enough to read, and a broken one fails the session.
        if let Some(bytes) = due.filter(|_| line.clear)
            && let Ok(count @ 1..) = line.writer.write(bytes)
        {
            line.owed = &bytes[count..];
        }
    }

    /// Keeps off the stream until [`Self::release`]. Returns what must be written first.
    pub(super) fn hold(&self) -> &'static [u8] {
        let mut line = lock(&self.line);
        line.clear = false;
        std::mem::take(&mut line.owed)
    }

    /// Says that all the session's output so far is written.
    pub(super) fn release(&self) {
        lock(&self.line).clear = true;
    }
}
