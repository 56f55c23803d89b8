//! The sans-IO shell around every session and job.
//!
//! The logic inside is written as `async fn`s, so it reads in the protocol's order and the
//! compiler derives its states. There is no executor or waker: the logic can wait only on its
//! [`Port`], and each call from the host runs it until it must wait again. Since it reads its
//! input and its replies in program order, what it writes cannot depend on their timing.

mod compression;
mod config;
mod keepalive;
mod outbox;
mod port;
mod progress;

use alloc::boxed::Box;
use core::task::{Context, Poll, Waker};
use core::{fmt, mem, pin::Pin};

use bytes::{Buf, Bytes};

pub use compression::{Compression, Dial, Job, Spawn};
pub use config::Config;
pub use keepalive::Keepalive;
pub(crate) use outbox::Outbox;
pub(crate) use port::Port;
pub use progress::Progress;

pub use crate::terms::{Limits, Stage};

use crate::error::Error;
use crate::store::{Reply, Request};
pub(crate) use crate::wire::Output;

/// A state machine that ends in a `T`: bytes and store replies in, bytes and store requests out.
///
/// A [`Session`](crate::Session) is one, and so is each [`job`](crate::job). Most hosts hand it to
/// a driver. To run it by hand, call its methods in any order until it has an outcome:
///
/// ```
/// use dagsync::{Codec, MemoryStore, Policy, Pull, Session};
///
/// /// Serves the store requests of `this`, and carries its output to `peer`.
/// fn step(this: &mut Session, store: &MemoryStore, peer: &mut Session) {
///     while let Some(request) = this.next_request() {
///         this.answer(request.serve(store));
///     }
///     while let Some(bytes) = this.output().pop() {
///         peer.feed(bytes);
///     }
/// }
///
/// let (origin, copy) = (MemoryStore::new(), MemoryStore::new());
/// origin.commit(&"main".parse()?, origin.add(Codec::RAW, "hello"));
///
/// let mut server = Session::serve(Policy::default());
/// let mut client = Session::pull(Pull::all());
/// let report = loop {
///     step(&mut client, &copy, &mut server);
///     step(&mut server, &origin, &mut client);
///     if let Some(outcome) = client.outcome() {
///         break outcome?;
///     }
/// };
/// assert_eq!(report.progress.blocks, 2);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Machine<T> {
    port: Port,
    output: Output,
    state: State<T>,
}

enum State<T> {
    Running(Pin<Box<dyn Future<Output = Result<T, Error>> + Send>>, Option<Outbox<T>>),
    Finished(Result<T, Error>),
}

/// How much a machine wants input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Demand {
    /// It is waiting for input.
    Need,
    /// It is busy with something else, but has room.
    Take,
    /// It has enough buffered, or will read no more. Input is kept, but should not be fetched.
    Full,
    /// It has failed while the peer is still writing a pack. Closing a socket now could reset the
    /// `error` frame away, so feed it a little longer. The outcome is ready all the same.
    Drain,
}

impl<T> Machine<T> {
    pub(crate) fn new<F>(limits: Limits, logic: impl FnOnce(Port) -> F) -> Self
    where
        F: Future<Output = Result<T, Error>> + Send + 'static,
        T: Send,
    {
        let port = Port::new(limits);
        let (logic, closing) = (logic(port.clone()), port.clone());
        let run = async move {
            let outcome = logic.await;
            let ended = closing.end().await;
            outcome.and_then(|value| ended.map(|()| value))
        };
        Self { port, output: Output::default(), state: State::Running(Box::pin(run), None) }
    }

    /// A machine that hands out results on its way.
    pub(crate) fn with_outbox<F>(limits: Limits, logic: impl FnOnce(Port, Outbox<T>) -> F) -> Self
    where
        F: Future<Output = Result<T, Error>> + Send + 'static,
        T: Send,
    {
        let (ours, its) = Outbox::pair();
        let mut machine = Self::new(limits, |port| logic(port, its));
        if let State::Running(_, outbox) = &mut machine.state {
            *outbox = Some(ours);
        }
        machine
    }

    /// Takes input, split anywhere.
    pub fn feed(&mut self, bytes: impl Into<Bytes>) {
        self.port.shared().feed(bytes.into());
    }

    /// Says that no more input will come.
    pub fn feed_eof(&mut self) {
        self.port.shared().input_closed = true;
    }

    /// Says that input has failed. Unlike its end, that is a cut even between two sections of a file.
    pub fn fail_input(&mut self) {
        let mut shared = self.port.shared();
        (shared.input_closed, shared.input_failed) = (true, true);
    }

    /// Says that nothing more can be written. The machine then looks in its input for the reason.
    pub fn close_output(&mut self) {
        self.port.shared().output_closed = true;
    }

    /// Stops the machine with `error`, such as [`Error::Cancelled`].
    ///
    /// Go on running it: it still stores the blocks that it has verified and tells the peer. If it
    /// is already binding names, it may finish instead.
    pub fn abort(&mut self, error: Error) {
        self.port.shared().abort.get_or_insert(error);
    }

    /// The bytes to write. While much is left in it, the machine reads no more blocks.
    pub fn output(&mut self) -> &mut Output {
        self.advance();
        &mut self.output
    }

    /// The next store request. Several may be taken before any is answered.
    pub fn next_request(&mut self) -> Option<Request> {
        self.advance();
        self.port.shared().requests.pop_front()
    }

    /// Takes the reply to a request. Replies may come in any order.
    pub fn answer(&mut self, reply: Reply) {
        reply.deliver();
    }

    /// Whether the machine needs, would take, or has no use for more input.
    pub fn demand(&mut self) -> Demand {
        self.advance();
        self.port.shared().demand(matches!(self.state, State::Running(..)))
    }

    /// Lets a server keep a watcher waiting. When the store's [`Bell`](crate::Bell) rings, `waker`
    /// is woken, and the host must run the machine again. Otherwise watchers are left to poll.
    pub fn wake_with(&mut self, waker: &Waker) {
        self.port.shared().waker.get_or_insert_with(|| waker.clone()).clone_from(waker);
    }

    /// The counters so far.
    pub fn progress(&self) -> Progress {
        let mut progress = self.port.shared().progress();
        progress.buffered += self.output.remaining();
        progress
    }

    /// The level of compression, for a host that watches its link and adapts to it.
    pub fn dial(&self) -> Dial {
        self.port.dial()
    }

    /// The result, once the machine has finished and all its output has been taken.
    pub fn outcome(&mut self) -> Option<Result<T, Error>>
    where
        T: Clone,
    {
        self.finished().cloned()
    }

    /// Takes the input that came after the end of the session, so that the stream can be reused.
    pub fn take_rest(&mut self) -> Bytes {
        match self.finished() {
            Some(_) => self.port.shared().take_input(),
            None => Bytes::new(),
        }
    }

    pub(crate) fn offer_keepalives(&mut self) -> Keepalive {
        self.port.pulse(|pulse| pulse.offered = true);
        Keepalive(self.port.clone())
    }

    /// Takes the result that the logic waits to hand out, if there is one.
    pub(crate) fn take_interim(&mut self) -> Option<T> {
        self.advance();
        self.outbox()?.take()
    }

    fn outbox(&self) -> Option<&Outbox<T>> {
        match &self.state {
            State::Running(_, outbox) => outbox.as_ref(),
            State::Finished(_) => None,
        }
    }

    #[cfg(feature = "std")]
    pub(crate) fn has_interim(&self) -> bool {
        self.outbox().is_some_and(Outbox::is_full)
    }

    /// Adds a keepalive to the output, if one is due and nothing else is on its way. Returns
    /// whether the peer sends them too.
    #[cfg(feature = "std")]
    pub(crate) fn queue_keepalive(&mut self) -> bool {
        if !self.output().has_remaining() && self.port.shared().pulse.is_due() {
            self.output.push(|_| {}, Bytes::from_static(&crate::wire::KEEPALIVE));
        }
        self.port.shared().pulse.negotiated
    }

    #[cfg(feature = "std")]
    pub(crate) fn port(&self) -> Port {
        self.port.clone()
    }

    pub(crate) fn finished(&mut self) -> Option<&Result<T, Error>> {
        self.advance();
        match &self.state {
            State::Finished(outcome) if !self.output.has_remaining() => Some(outcome),
            _ => None,
        }
    }

    /// Like [`Self::outcome`], without the copy.
    #[cfg(feature = "std")]
    pub(crate) fn into_outcome(self) -> Result<T, Error> {
        match self.state {
            State::Finished(outcome) => outcome,
            State::Running(..) => Err(Error::Cancelled),
        }
    }

    /// The length of the output, without running the logic.
    #[cfg(feature = "std")]
    pub(crate) fn unsent(&self) -> usize {
        self.output.remaining()
    }

    /// The most that a driver should read at once.
    #[cfg(feature = "std")]
    pub(crate) fn max_read(&self) -> usize {
        self.port.shared().limits.read
    }

    /// Whether the output is the product, so that failing to write any of it is a failure.
    #[cfg(feature = "std")]
    pub(crate) fn needs_delivery(&self) -> bool {
        self.port.shared().needs_delivery
    }

    fn advance(&mut self) {
        if let State::Running(logic, _) = &mut self.state {
            self.port.shared().resume(mem::take(&mut self.output));
            let poll = logic.as_mut().poll(&mut Context::from_waker(Waker::noop()));
            self.output = mem::take(&mut self.port.shared().output);
            if let Poll::Ready(outcome) = poll {
                self.state = State::Finished(outcome);
                self.port.shared().finish();
            }
        }
        if self.port.shared().output_closed {
            self.output = Output::default();
        }
        self.port.shared().pulse.unsent = self.output.has_remaining();
    }
}

impl<T> fmt::Debug for Machine<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Machine").field("progress", &self.progress()).finish_non_exhaustive()
    }
}
