//! The one loop that runs a machine, behind a blocking face and an async one.

#[cfg(feature = "async")]
mod alive;
pub mod blocking;
#[cfg(feature = "async")]
pub mod future;
#[cfg(feature = "async")]
mod messages;
mod trace;

use core::ops::ControlFlow;
use core::task::{Context, Poll, ready};
use std::io::{self, IoSlice};
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BytesMut};

use crate::error::Error;
use crate::machine::{Demand, Keepalive, Machine, Progress, Stage};
use crate::store::{Reply, Request};
use trace::Trace;

/// A byte stream, as the loop sees it.
trait Transport {
    /// Whether calls wait instead of returning `Pending`, so that a needless read could hang.
    const BLOCKS: bool;

    fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>>;
    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>>;
    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>>;

    /// Ready once in each interval between keepalives, if the stream has a clock.
    fn poll_tick(&mut self, _: &mut Context<'_>) -> Poll<()> {
        Poll::Pending
    }
}

/// A store with its requests in flight, as the loop sees it.
trait Requests {
    fn start(&mut self, request: Request);
    /// A reply, if one is ready. Otherwise `cx` is woken when one is.
    fn poll_reply(&mut self, cx: &mut Context<'_>) -> Option<Reply>;
}

struct Driver<'a, T, W, B, F> {
    machine: &'a mut Machine<T>,
    transport: W,
    backend: B,
    on_progress: F,
    reported: Progress,
    cancelled: bool,
    input: ReadBuffer,
    /// Replies since the last write.
    deferrals: usize,
    unflushed: bool,
    /// Whether anything has been written.
    greeted: bool,
    read_error: Option<io::Error>,
    write_error: Option<io::Error>,
    /// How long input has been needed in vain, by the stream's own clock.
    silence: Duration,
    trace: Trace,
}

impl<'a, T, W, B, F> Driver<'a, T, W, B, F>
where
    W: Transport,
    B: Requests,
    F: FnMut(&Progress) -> ControlFlow<()>,
{
    /// Output waits for more to join it, but only for this many bytes or store replies.
    const FLIGHT: usize = 256 << 10;
    const MAX_DEFERRALS: usize = 128;
    /// Steps before the loop lets other tasks run.
    const TURN: usize = 16;

    fn new(machine: &'a mut Machine<T>, transport: W, backend: B, on_progress: F) -> Self {
        Self {
            input: ReadBuffer::new(machine.max_read()),
            machine,
            transport,
            backend,
            on_progress,
            reported: Progress::default(),
            cancelled: false,
            deferrals: 0,
            unflushed: false,
            greeted: false,
            read_error: None,
            write_error: None,
            silence: Duration::ZERO,
            trace: Trace::new(),
        }
    }

    /// Runs until the machine has an outcome, and returns how the transport fared.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Faults> {
        loop {
            if let Pause::End(faults) = ready!(self.poll_step(cx)) {
                return Poll::Ready(faults);
            }
        }
    }

    /// Like [`Self::poll`], and also stops at each report of a watch.
    fn poll_step(&mut self, cx: &mut Context<'_>) -> Poll<Pause<T>> {
        let _entered = self.trace.enter();
        if !W::BLOCKS {
            self.machine.wake_with(cx.waker());
        }
        if self.transport.poll_tick(cx).is_ready() {
            self.tick();
            cx.waker().wake_by_ref();
        }
        for _ in 0..Self::TURN {
            // A store request may block for long, so a greeting must be out before it, and no frame
            // half written, which would leave no place for a keepalive.
            let overdue = self.unflushed && (W::BLOCKS || self.reported.stage == Stage::Handshake)
                || !self.greeted && self.machine.unsent() > 0
                || self.machine.unsent() >= Self::FLIGHT
                || self.deferrals >= Self::MAX_DEFERRALS;
            let moved = (overdue && self.write(cx)) || self.serve(cx) || self.write(cx);
            // The host hears of progress, and may cancel, before a read that could wait for ever.
            if self.report() || moved {
                continue;
            }
            if self.machine.has_interim()
                && !self.unflushed
                && self.machine.unsent() == 0
                && let Some(report) = self.machine.take_interim()
            {
                return Poll::Ready(Pause::Report(report));
            }
            if self.read(cx) {
                continue;
            }
            if self.unflushed || self.machine.demand() == Demand::Drain {
                return Poll::Pending;
            }
            let Some(outcome) = self.machine.finished() else { return Poll::Pending };
            self.trace.finish(outcome.as_ref().err(), &self.reported);
            let write = self.write_error.take();
            let undelivered = write.is_some() && self.machine.needs_delivery();
            return Poll::Ready(Pause::End(Faults {
                read: self.read_error.take(),
                write,
                undelivered,
            }));
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    /// Sends a keepalive, and gives up on a peer whose own have stopped.
    fn tick(&mut self) {
        let is_owed = self.machine.queue_keepalive() && self.machine.demand() == Demand::Need;
        self.silence = if is_owed { self.silence + Keepalive::INTERVAL } else { Duration::ZERO };
        let is_waiting = self.reported.stage == Stage::Waiting;
        if self.silence > if is_waiting { Keepalive::PATIENCE } else { IDLE } {
            self.machine.fail_input();
            self.machine.close_output();
            (self.read_error, self.unflushed) = (Some(io::ErrorKind::TimedOut.into()), false);
        }
    }

    fn serve(&mut self, cx: &mut Context<'_>) -> bool {
        let mut reply = self.backend.poll_reply(cx);
        if reply.is_none() {
            let Some(request) = self.machine.next_request() else { return false };
            self.trace.request(&request, self.machine);
            self.backend.start(request);
            reply = self.backend.poll_reply(cx);
        }
        if let Some(reply) = reply {
            self.machine.answer(reply);
            self.deferrals += 1;
        }
        true
    }

    fn write(&mut self, cx: &mut Context<'_>) -> bool {
        self.deferrals = 0;
        match self.poll_write(cx) {
            Poll::Pending => false,
            Poll::Ready(Ok(wrote)) => wrote,
            Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::Interrupted => true,
            Poll::Ready(Err(error)) => {
                // The peer may have said why it left. One that timed out has nothing to say.
                if is_timeout(&error) {
                    self.machine.feed_eof();
                }
                self.machine.close_output();
                (self.write_error, self.unflushed) = (Some(error), false);
                true
            }
        }
    }

    fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<bool>> {
        let output = self.machine.output();
        if output.has_remaining() {
            let mut slices = [IoSlice::new(&[]); 64];
            let count = output.chunks_vectored(&mut slices);
            match ready!(self.transport.poll_write(cx, &slices[..count]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => output.advance(written),
            }
            (self.unflushed, self.greeted) = (true, true);
        } else if self.unflushed {
            ready!(self.transport.poll_flush(cx))?;
            self.unflushed = false;
        } else {
            return Poll::Ready(Ok(false));
        }
        Poll::Ready(Ok(true))
    }

    fn read(&mut self, cx: &mut Context<'_>) -> bool {
        match self.machine.demand() {
            Demand::Need | Demand::Drain => {}
            Demand::Take if !W::BLOCKS => {}
            Demand::Take | Demand::Full => return false,
        }
        if self.reported.stage == Stage::Waiting {
            self.input.shrink();
        }
        match self.transport.poll_read(cx, self.input.space()) {
            Poll::Pending => return false,
            Poll::Ready(Ok(0)) => self.machine.feed_eof(),
            Poll::Ready(Ok(count)) => {
                self.machine.feed(self.input.take(count));
                self.silence = Duration::ZERO;
            }
            Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::Interrupted => {}
            Poll::Ready(Err(error)) => {
                self.machine.fail_input();
                self.read_error = Some(error);
            }
        }
        true
    }

    /// Tells the host of any progress. Returns whether it chose to cancel just now.
    fn report(&mut self) -> bool {
        let progress = self.machine.progress();
        if progress == self.reported {
            return false;
        }
        self.reported = progress;
        self.trace.stage(self.machine);
        // A second abort would interrupt the cleaning up after the first.
        let cancel = (self.on_progress)(&progress).is_break() && !self.cancelled;
        if cancel {
            self.cancelled = true;
            self.machine.abort(Error::Cancelled);
        }
        cancel
    }
}

/// How long a peer may be silent by default.
pub(crate) const IDLE: Duration = Duration::from_secs(600);

/// Where the loop has stopped.
enum Pause<T> {
    Report(T),
    End(Faults),
}

impl<T: Clone> Pause<T> {
    /// The report, or else how the watch ended: `None` if it was only that the server cannot wait.
    fn into_next(self, machine: &mut Machine<T>) -> Result<Option<T>, Error> {
        match self {
            Self::Report(report) => Ok(Some(report)),
            Self::End(faults) => faults.outcome(machine).map(|_| None),
        }
    }
}

/// What went wrong with the transport.
struct Faults {
    read: Option<io::Error>,
    write: Option<io::Error>,
    /// Whether the machine's product was lost.
    undelivered: bool,
}

impl Faults {
    fn outcome<T: Clone>(self, machine: &mut Machine<T>) -> Result<T, Error> {
        self.explain(machine.outcome().unwrap_or(Err(Error::Cancelled)))
    }

    /// Gives a cut its cause. A sync that finished stands, even if its last words were lost.
    fn explain<T>(self, outcome: Result<T, Error>) -> Result<T, Error> {
        let stage = match outcome {
            Err(Error::Cut { stage, cause: None }) => stage,
            Ok(_) if self.undelivered => Stage::Transferring,
            outcome => return outcome,
        };
        let cause = self.write.or(self.read).map(|error| match is_timeout(&error) {
            // A socket's timeout has the text of `EAGAIN`, which would explain nothing.
            true => io::ErrorKind::TimedOut.into(),
            false => error,
        });
        Err(Error::Cut { stage, cause: cause.map(|error| Arc::new(error) as _) })
    }
}

/// The bytes that a transport of messages is given at once.
#[cfg(any(feature = "async", feature = "websocket"))]
pub(crate) const MESSAGE: usize = 128 << 10;

/// The start of `slices`, as one message of at most `max` bytes.
#[cfg(any(feature = "async", feature = "websocket"))]
pub(crate) fn gather(slices: &[IoSlice<'_>], max: usize) -> bytes::Bytes {
    let count = slices.iter().map(|slice| slice.len()).sum::<usize>().min(max);
    let mut message = Vec::with_capacity(count);
    for slice in slices {
        message.extend_from_slice(&slice[..slice.len().min(count - message.len())]);
    }
    message.into()
}

pub(crate) fn is_timeout(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::TimedOut | io::ErrorKind::WouldBlock)
}

/// Memory to read into. Blocks keep pointing into it, so it grows only as input proves plentiful.
struct ReadBuffer {
    max: usize,
    spare: BytesMut,
    size: usize,
}

impl ReadBuffer {
    const MIN: usize = 4 << 10;

    fn new(max: usize) -> Self {
        Self { max, spare: BytesMut::new(), size: 0 }
    }

    fn space(&mut self) -> &mut [u8] {
        if self.spare.len() < Self::MIN / 4 {
            self.size = (2 * self.size).min(self.max).max(Self::MIN);
            self.spare.clear();
            self.spare.resize(self.size, 0);
        }
        &mut self.spare
    }

    fn shrink(&mut self) {
        if self.size > Self::MIN {
            *self = Self::new(self.max);
        }
    }

    fn take(&mut self, count: usize) -> BytesMut {
        self.spare.split_to(count)
    }
}
