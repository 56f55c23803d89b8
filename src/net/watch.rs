//! A watch that outlasts its connections.

use std::hash::{BuildHasher, RandomState};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, io, thread};

use super::connection::attend;
use super::{Connection, Timeouts};
use crate::blocking;
use crate::error::Error;
use crate::machine::Stage;
use crate::session::{News, Pull, Report, Session};
use crate::store::Store;

/// Follows a selection for as long as its host likes.
///
/// It waits on one connection if the server can, and otherwise polls. After a failure it connects
/// again, and resumes what was cut. `docs/live.md` has an example.
pub struct Watch {
    /// How long to wait for the server.
    pub timeouts: Timeouts,
    options: Pull,
    news: News,
    /// The pause before the next poll, if the server has asked for that.
    poll: Option<Duration>,
    backoff: Duration,
}

impl Watch {
    const FIRST_RETRY: Duration = Duration::from_millis(100);
    const LAST_RETRY: Duration = Duration::from_secs(10);
    const POLLS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(60)];

    /// Prepares to pull with `options` whenever a name moves.
    pub fn new(options: Pull) -> Self {
        let (timeouts, news, poll) = Default::default();
        Self { timeouts, options, news, poll, backoff: Self::FIRST_RETRY }
    }

    /// Gives `on_event` the first report, each later one that has news, and each failure, until it
    /// breaks. A failure to connect is an [`Error::Cut`].
    pub fn run<C: Connection, B>(
        mut self,
        mut connect: impl FnMut() -> io::Result<C>,
        store: &(impl Store + ?Sized),
        mut on_event: impl FnMut(Result<Report, Error>) -> ControlFlow<B>,
    ) -> B {
        loop {
            let cut = |cause| Error::Cut { stage: Stage::Handshake, cause: Some(Arc::new(cause)) };
            let followed = connect().map_err(cut).and_then(|mut connection| {
                self.follow(&mut connection, store, |report| on_event(Ok(report)))
            });
            match followed.unwrap_or_else(|error| on_event(Err(error))) {
                ControlFlow::Break(value) => return value,
                ControlFlow::Continue(()) => self.pause(),
            }
        }
    }

    /// The part of [`run`](Self::run) that one connection carries. It ends with `Continue` if the
    /// server cannot wait. Keepalives go on while `on_report` runs.
    pub fn follow<B>(
        &mut self,
        connection: &mut (impl Connection + ?Sized),
        store: &(impl Store + ?Sized),
        mut on_report: impl FnMut(Report) -> ControlFlow<B>,
    ) -> Result<ControlFlow<B>, Error> {
        let (start, mut cost, mut pulled) = (Instant::now(), Duration::ZERO, None);
        let mut session = Session::watch(self.options.clone());
        let followed = attend(&mut session, connection, self.timeouts, |session, stream| {
            let go_on = |_: &_| ControlFlow::Continue(());
            while let Some(report) = blocking::next(session, &mut *stream, store, go_on)? {
                (self.options.repair, pulled) = (false, pulled.or(Some(Instant::now())));
                if !self.news.admit(&report) {
                    cost = start.elapsed();
                } else if let ControlFlow::Break(value) = on_report(report) {
                    return Ok(ControlFlow::Break(value));
                }
            }
            Ok(ControlFlow::Continue(()))
        });
        // Polls that find nothing take at most a tenth of the time.
        self.poll = followed.is_ok().then(|| (10 * cost).clamp(Self::POLLS[0], Self::POLLS[1]));
        if followed.is_ok() || pulled.is_some_and(|since| since.elapsed() > Self::POLLS[0]) {
            self.backoff = Self::FIRST_RETRY;
        }
        followed
    }

    /// Sleeps until the next connection is due: a second or more between polls, and after failures
    /// a time that doubles up to 10 seconds.
    pub fn pause(&mut self) {
        thread::sleep(self.poll.take().unwrap_or_else(|| {
            let full = self.backoff;
            self.backoff = Self::LAST_RETRY.min(2 * full);
            // A restart cuts all of a server's watchers at once, and they should not return so.
            full.mul_f64(0.5 + f64::from(RandomState::new().hash_one(()) as u8) / 512.0)
        }));
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").field("options", &self.options).finish_non_exhaustive()
    }
}
