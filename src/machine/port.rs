//! The one place where a machine's logic meets its host.

use alloc::{boxed::Box, collections::BTreeMap, collections::VecDeque, sync::Arc, vec::Vec};
use core::future::poll_fn;
use core::task::{Poll, Waker};

use bytes::{Buf, Bytes, BytesMut};
use cid::Cid;
use spin::mutex::{SpinMutex, SpinMutexGuard};

use super::keepalive::Pulse;
use super::{Demand, Dial, Limits, Progress, Stage};
use crate::error::Error;
use crate::format::{HashFn, Name, Selection};
use crate::store::request::{self, Ask, Query, Ticket};
use crate::store::{Lease, Request, Subscription};
use crate::wire::Output;

/// The logic's handle on its input, output and store.
///
/// The logic runs only inside calls that borrow the machine mutably, so only a
/// [`Keepalive`](super::Keepalive) ever contends for the lock. It is what makes the machine `Send` without `unsafe`.
#[derive(Clone)]
pub(crate) struct Port(Arc<SpinMutex<Shared>>);

/// Takes a piece of input, and says whether more is to come.
type Discard = Box<dyn FnMut(Bytes) -> bool + Send>;

#[derive(Default)]
pub(super) struct Shared {
    pub(super) limits: Limits,
    input: VecDeque<Bytes>,
    input_len: usize,
    pub(super) input_closed: bool,
    pub(super) input_failed: bool,
    /// Whether the logic last stopped for lack of input.
    starved: bool,
    /// Whether it last stopped to wait for a bell, which then wakes `waker`.
    listening: bool,
    pub(super) waker: Option<Waker>,
    /// After a failure: what discards the rest of the input, and how much more to wait for.
    draining: Option<(Discard, usize)>,
    /// The machine lends its output while the logic runs.
    pub(super) output: Output,
    pub(super) output_closed: bool,
    pub(super) needs_delivery: bool,
    pub(super) requests: VecDeque<Request>,
    pub(super) abort: Option<Error>,
    pub(super) pulse: Pulse,
    lease: Option<Arc<Lease>>,
    progress: Progress,
    dial: Dial,
    held_blocks: usize,
    held_batches: usize,
    held_messages: usize,
}

impl Port {
    /// Output beyond this makes the logic wait.
    const BACKLOG: usize = 512 << 10;

    pub(super) fn new(limits: Limits) -> Self {
        Self(Arc::new(SpinMutex::new(Shared { limits, ..Shared::default() })))
    }

    #[inline]
    pub(super) fn shared(&self) -> SpinMutexGuard<'_, Shared> {
        self.0.lock()
    }

    /// Queues a request whatever state the machine is in.
    pub(crate) fn request<Q: Query>(&self, query: Q) -> Ticket<Q::Answer>
    where
        Request: From<Ask<Q>>,
    {
        let (ask, ticket) = Ask::new(query);
        let mut shared = self.shared();
        let ask = ask.under(shared.lease.clone());
        shared.requests.push_back(ask.into());
        ticket
    }

    /// Asks the store and waits, unless the host has aborted.
    pub(crate) async fn ask<Q: Query>(&self, query: Q) -> Result<Q::Answer, Error>
    where
        Request: From<Ask<Q>>,
    {
        self.check()?;
        Ok(self.request(query).await?)
    }

    /// Whether the host has taken every request so far.
    pub(crate) fn requests_taken(&self) -> bool {
        self.shared().requests.is_empty()
    }

    /// Fails, once, if the host has aborted. Cleaning up afterwards is not interrupted.
    pub(crate) fn check(&self) -> Result<(), Error> {
        self.shared().abort.take().map_or(Ok(()), Err)
    }

    pub(crate) async fn names(&self) -> Result<BTreeMap<Name, Cid>, Error> {
        self.names_in(&Selection::all()).await
    }

    pub(crate) async fn names_in(
        &self,
        selection: &Selection,
    ) -> Result<BTreeMap<Name, Cid>, Error> {
        let selected = match selection.is_all() {
            true => None,
            // It is a hint, and a host may not know the request.
            false => self.request(request::NamesIn { selection: selection.clone() }).await.ok(),
        };
        let mut names = match selected.flatten() {
            Some(names) => names,
            None => self.ask(request::Names {}).await?,
        };
        if !selection.is_all() {
            names.retain(|(name, _)| selection.matches(name));
        }
        // Most stores list them bytewise, and then this alone puts them in order.
        names.sort_by_cached_key(|(name, _)| name.as_str().len());
        Ok(names.into_iter().collect())
    }

    /// Whether the host will run the machine when a bell rings.
    pub(crate) fn can_wake(&self) -> bool {
        self.shared().waker.is_some()
    }

    pub(crate) fn poll_ring(&self, listener: &Subscription) -> Poll<()> {
        let waker = self.shared().waker.clone();
        let rung = listener.poll_ring(waker.as_ref().unwrap_or(Waker::noop()));
        self.shared().listening = rung.is_pending();
        rung
    }

    #[cfg(feature = "std")]
    pub(crate) fn is_listening(&self) -> bool {
        self.shared().listening
    }

    pub(crate) async fn begin(&self, hash: HashFn) -> Result<(), Error> {
        let lease = self.ask(request::Begin { hash }).await?;
        self.shared().lease = Some(Arc::new(lease));
        Ok(())
    }

    pub(crate) async fn end(&self) -> Result<(), Error> {
        if self.shared().lease.is_none() {
            return Ok(());
        }
        let ended = self.request(request::End {});
        self.shared().lease = None;
        Ok(ended.await?)
    }

    /// The next piece of input, or `None` at its end.
    pub(crate) fn poll_read(&self) -> Poll<Result<Option<Bytes>, Error>> {
        self.check()?;
        let mut shared = self.shared();
        let piece = shared.input.pop_front();
        if piece.is_none() && !shared.input_closed {
            shared.starved = true;
            return Poll::Pending;
        }
        if piece.is_none() && shared.input_failed {
            return Poll::Ready(Err(Error::Cut { stage: shared.progress.stage, cause: None }));
        }
        let len = piece.as_ref().map_or(0, Bytes::len);
        shared.input_len -= len;
        shared.progress.read += len as u64;
        Poll::Ready(Ok(piece))
    }

    pub(crate) fn has_input(&self) -> bool {
        !self.shared().input.is_empty()
    }

    /// Puts back the part of a piece that was not consumed.
    pub(crate) fn unread(&self, rest: Bytes) {
        if !rest.is_empty() {
            let mut shared = self.shared();
            shared.input_len += rest.len();
            shared.progress.read -= rest.len() as u64;
            shared.input.push_front(rest);
        }
    }

    /// Has the finished machine pass its input to `discard`, for as long as that expects more.
    pub(crate) fn drain(&self, discard: impl FnMut(Bytes) -> bool + Send + 'static) {
        self.shared().draining = Some((Box::new(discard), 1 << 20));
    }

    /// Writes what `head` gives and then `data`.
    pub(crate) fn write(&self, head: impl FnOnce(&mut BytesMut), data: Bytes) {
        self.shared().write(head, data);
    }

    pub(crate) fn write_all(&self, output: Output) {
        let mut shared = self.shared();
        shared.progress.written += output.remaining() as u64;
        shared.output.append(output);
    }

    pub(crate) fn dial(&self) -> Dial {
        self.shared().dial.clone()
    }

    /// Writes and counts a block. Returns whether there is room for more.
    #[inline]
    pub(crate) fn write_block(&self, head: impl FnOnce(&mut BytesMut), data: Bytes) -> bool {
        let mut shared = self.shared();
        shared.progress.add_block(data.len());
        shared.write(head, data);
        shared.output.remaining() < Self::BACKLOG
    }

    /// Waits until there is room for more output.
    pub(crate) async fn writable(&self) -> Result<(), Error> {
        poll_fn(|_| {
            self.check_output()?;
            let room = self.shared().output.remaining() < Self::BACKLOG / 2;
            if room { Poll::Ready(Ok(())) } else { Poll::Pending }
        })
        .await
    }

    /// Waits until the host has taken all output, or has given up.
    pub(crate) async fn drained(&self) {
        poll_fn(|_| {
            let shared = self.shared();
            let over =
                !shared.output.has_remaining() || shared.output_closed || shared.abort.is_some();
            if over { Poll::Ready(()) } else { Poll::Pending }
        })
        .await
    }

    /// Fails if the host has aborted or can write no more.
    pub(crate) fn check_output(&self) -> Result<(), Error> {
        self.check()?;
        let closed = self.shared().output_closed;
        if closed { Err(self.cut()) } else { Ok(()) }
    }

    pub(crate) fn output_closed(&self) -> bool {
        self.shared().output_closed
    }

    /// Declares that the output is the machine's product.
    pub(crate) fn require_delivery(&self) {
        self.shared().needs_delivery = true;
    }

    pub(crate) fn cut(&self) -> Error {
        Error::Cut { stage: self.shared().progress.stage, cause: None }
    }

    pub(crate) fn pulse<R>(&self, access: impl FnOnce(&mut Pulse) -> R) -> R {
        access(&mut self.shared().pulse)
    }

    pub(crate) fn enter(&self, stage: Stage) {
        self.shared().progress.stage = stage;
    }

    #[inline]
    pub(crate) fn count(&self, update: impl FnOnce(&mut Progress)) {
        update(&mut self.shared().progress);
    }

    pub(crate) fn progress(&self) -> Progress {
        self.shared().progress
    }

    /// Reports the bytes of blocks that the logic holds.
    pub(crate) fn hold_blocks(&self, bytes: usize) {
        self.shared().held_blocks = bytes;
    }

    /// Reports the bytes that it holds to compress or decode batches.
    pub(crate) fn hold_batches(&self, bytes: usize) {
        self.shared().held_batches = bytes;
    }

    /// Reports the encoded size of the messages that the logic holds.
    pub(crate) fn hold_messages(&self, bytes: usize) {
        // A link takes 41 bytes on the wire, and several times that once decoded and indexed.
        self.shared().held_messages = bytes.saturating_mul(4);
    }
}

impl Shared {
    #[inline]
    fn write(&mut self, head: impl FnOnce(&mut BytesMut), data: Bytes) {
        let before = self.output.remaining();
        self.output.push(head, data);
        self.progress.written += (self.output.remaining() - before) as u64;
    }

    pub(super) fn feed(&mut self, bytes: Bytes) {
        if !bytes.is_empty() && !self.input_closed {
            self.input_len += bytes.len();
            self.input.push_back(bytes);
        }
    }

    pub(super) fn resume(&mut self, output: Output) {
        self.output = output;
        (self.starved, self.listening) = (false, false);
    }

    /// Lets go of what only the logic had a use for.
    pub(super) fn finish(&mut self) {
        self.requests.clear();
        (self.held_blocks, self.held_batches, self.held_messages) = (0, 0, 0);
    }

    pub(super) fn demand(&mut self, running: bool) -> Demand {
        self.discard_input();
        match running {
            _ if self.input_closed => Demand::Full,
            false if self.draining.is_some() => Demand::Drain,
            true if self.starved => Demand::Need,
            // Each piece has a cost of its own, however short it is.
            true if self.input_len + 64 * self.input.len() < self.limits.window / 16 => {
                Demand::Take
            }
            _ => Demand::Full,
        }
    }

    fn discard_input(&mut self) {
        while let Some((discard, patience)) = &mut self.draining
            && let Some(piece) = self.input.pop_front()
        {
            self.input_len -= piece.len();
            *patience = patience.saturating_sub(piece.len());
            if !discard(piece) || *patience == 0 {
                self.draining = None;
            }
        }
    }

    pub(super) fn progress(&self) -> Progress {
        let buffered = (self.input_len + self.held_blocks + self.held_batches)
            .saturating_add(self.held_messages);
        Progress { buffered, ..self.progress }
    }

    pub(super) fn take_input(&mut self) -> Bytes {
        self.input_len = 0;
        Vec::from(core::mem::take(&mut self.input)).concat().into()
    }
}
