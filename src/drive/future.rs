//! Runs a machine as a future, on any executor.
//!
//! The future spawns nothing and keeps many store requests in flight. It is `Send` when the
//! stream and the store's futures are. Dropping it leaves every name complete, and a later session
//! resumes from the blocks that were stored.
//!
//! ```
//! use dagsync::{Codec, MemoryStore, Policy, Pull, Session, future};
//! use smol::net::{TcpListener, TcpStream};
//!
//! let (origin, copy) = (MemoryStore::new(), MemoryStore::new());
//! origin.commit(&"main".parse()?, origin.add(Codec::RAW, "hello"));
//!
//! smol::block_on(async {
//!     let listener = TcpListener::bind("127.0.0.1:0").await?;
//!     let near = TcpStream::connect(listener.local_addr()?).await?;
//!     let (far, _) = listener.accept().await?;
//!     let server = Session::serve(Policy::default());
//!     smol::spawn(async move { future::run(server, far, &origin).await }).detach();
//!
//!     let report = future::run(Session::pull(Pull::all()), near, &copy).await?;
//!     assert_eq!(report.progress.blocks, 2);
//!     Ok::<(), Box<dyn std::error::Error>>(())
//! })?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use core::future::poll_fn;
use core::ops::ControlFlow;
use core::pin::{Pin, pin};
use core::task::{Context, Poll};
use std::io::{self, IoSlice};
use std::sync::Arc;

use futures_util::stream::{FuturesUnordered, StreamExt};

pub use super::alive::{Alive, Clocked};
pub use super::blocking::Duplex;
pub use super::messages::Messages;
use super::{Driver, Faults, Requests, Transport};
use crate::error::Error;
use crate::machine::{Machine, Progress};
use crate::session::{Pull, Report, Session};
use crate::store::{AsyncStore, MemoryStore, Reply, Request, Store};

/// Runs `machine` to its end, over a `futures-io` or a tokio stream.
pub async fn run<T, Flavor>(
    mut machine: Machine<T>,
    stream: impl Stream<Flavor>,
    store: &impl Serve,
) -> Result<T, Error> {
    let faults = drive(&mut machine, stream, store, |_| ControlFlow::Continue(())).await;
    faults.explain(machine.into_outcome())
}

/// Like [`run`], and calls `on_progress` whenever the counters change.
///
/// To cancel, return `Break`, or drop the future if the peer need not be told. Then drop the
/// machine too: it holds the store's lease, and has lost the requests that were in flight.
///
/// Afterwards [`Machine::take_rest`] has whatever was read past the end of the session.
pub async fn run_with<T: Clone, Flavor>(
    machine: &mut Machine<T>,
    stream: impl Stream<Flavor>,
    store: &impl Serve,
    on_progress: impl FnMut(&Progress) -> ControlFlow<()>,
) -> Result<T, Error> {
    drive(machine, stream, store, on_progress).await.outcome(machine)
}

/// Pulls, and pulls again whenever a selected name moves, as [`Session::watch`] describes.
///
/// It ends after an error, or after the first report if the server cannot wait. Over an [`Alive`]
/// it sends keepalives while it is polled, so ask for the next report within
/// [`PATIENCE`](crate::Keepalive::PATIENCE).
pub fn watch<Flavor>(
    options: Pull,
    stream: impl Stream<Flavor>,
    store: &impl Serve,
) -> impl futures_util::Stream<Item = Result<Report, Error>> {
    let start = Some((Session::watch(options), Box::pin(stream)));
    futures_util::stream::unfold(start, move |state| async move {
        let (mut session, mut stream) = state?;
        let mut driver =
            driver(&mut session, stream.as_mut(), store, |_| ControlFlow::Continue(()));
        let step = poll_fn(|cx| driver.poll_step(cx)).await;
        drop(driver);
        let next = step.into_next(&mut session).transpose()?;
        let state = next.is_ok().then_some((session, stream));
        Some((next, state))
    })
}

/// Runs a [`job`](crate::job) that needs no stream.
pub async fn local<T>(machine: Machine<T>, store: &impl Serve) -> Result<T, Error> {
    run(machine, NoStream, store).await
}

async fn drive<T, Flavor>(
    machine: &mut Machine<T>,
    stream: impl Stream<Flavor>,
    store: &impl Serve,
    on_progress: impl FnMut(&Progress) -> ControlFlow<()>,
) -> Faults {
    let stream = pin!(stream);
    let mut driver = driver(machine, stream, store, on_progress);
    poll_fn(|cx| driver.poll(cx)).await
}

fn driver<'a, T, S: Stream<Flavor>, Flavor, F: FnMut(&Progress) -> ControlFlow<()>>(
    machine: &'a mut Machine<T>,
    stream: Pin<&'a mut S>,
    store: &'a impl Serve,
    on_progress: F,
) -> Driver<'a, T, Pinned<'a, S, Flavor>, impl Requests, F> {
    if S::TICKS {
        machine.offer_keepalives();
    }
    let backend =
        InFlight { serve: |request| store.serve(request), flights: FuturesUnordered::new() };
    Driver::new(machine, Pinned(stream, core::marker::PhantomData), backend, on_progress)
}

/// A store that the async driver can use: any [`AsyncStore`], an [`Unblock`], or one of this
/// crate's stores.
#[diagnostic::on_unimplemented(
    note = "implement `AsyncStore`, or wrap a blocking `Store` in `future::Unblock` or `store::Immediate`"
)]
pub trait Serve {
    /// Answers one request.
    fn serve(&self, request: Request) -> impl Future<Output = Reply>;
}

impl<S: AsyncStore> Serve for S {
    fn serve(&self, request: Request) -> impl Future<Output = Reply> {
        request.serve_async(self)
    }
}

impl Serve for MemoryStore {
    async fn serve(&self, request: Request) -> Reply {
        request.serve(self)
    }
}

/// Runs a blocking [`Store`] on a pool of threads, so that it never stalls the executor.
#[derive(Debug)]
pub struct Unblock<S: ?Sized>(pub Arc<S>);

impl<S> Unblock<S> {
    /// Wraps `store`.
    pub fn new(store: S) -> Self {
        Self(Arc::new(store))
    }
}

impl<S: ?Sized> Clone for Unblock<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S: Store + Send + Sync + ?Sized + 'static> Serve for Unblock<S> {
    fn serve(&self, request: Request) -> impl Future<Output = Reply> {
        unblock(self.0.clone(), request)
    }
}

pub(crate) fn unblock(
    store: impl Store + Send + 'static,
    request: Request,
) -> impl Future<Output = Reply> {
    blocking::unblock(move || request.serve(&store))
}

struct InFlight<S, F> {
    serve: S,
    flights: FuturesUnordered<F>,
}

impl<S: Fn(Request) -> F, F: Future<Output = Reply>> Requests for InFlight<S, F> {
    fn start(&mut self, request: Request) {
        self.flights.push((self.serve)(request));
    }

    fn poll_reply(&mut self, cx: &mut Context<'_>) -> Option<Reply> {
        match self.flights.poll_next_unpin(cx) {
            Poll::Ready(reply) => reply,
            Poll::Pending => None,
        }
    }
}

/// A stream with the read and write traits of `futures-io` or, under the feature `tokio`, of tokio.
///
/// `Flavor` says which, and is inferred unless the type has both.
#[diagnostic::on_unimplemented(note = "a tokio stream needs dagsync's feature `tokio`")]
pub trait Stream<Flavor> {
    #[doc(hidden)]
    const TICKS: bool = false;
    #[doc(hidden)]
    fn poll_tick(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<()> {
        Poll::Pending
    }
    #[doc(hidden)]
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>>;
    #[doc(hidden)]
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>>;
    #[doc(hidden)]
    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>>;
}

/// The flavor of a `futures-io` stream.
#[derive(Debug)]
pub enum FuturesIo {}

impl<S: futures_io::AsyncRead + futures_io::AsyncWrite> Stream<FuturesIo> for S {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        futures_io::AsyncRead::poll_read(self, cx, buffer)
    }

    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, slices)
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        futures_io::AsyncWrite::poll_flush(self, cx)
    }
}

/// The flavor of a tokio stream.
#[cfg(feature = "tokio")]
#[derive(Debug)]
pub enum Tokio {}

#[cfg(feature = "tokio")]
impl<S: tokio::io::AsyncRead + tokio::io::AsyncWrite> Stream<Tokio> for S {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let mut buffer = tokio::io::ReadBuf::new(buffer);
        tokio::io::AsyncRead::poll_read(self, cx, &mut buffer).map_ok(|()| buffer.filled().len())
    }

    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, slices)
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        tokio::io::AsyncWrite::poll_flush(self, cx)
    }
}

impl<R: futures_io::AsyncRead + Unpin, W: Unpin> futures_io::AsyncRead for Duplex<R, W> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl<R: Unpin, W: futures_io::AsyncWrite + Unpin> futures_io::AsyncWrite for Duplex<R, W> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.1).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.1).poll_write_vectored(cx, slices)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.1).poll_flush(cx)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.1).poll_close(cx)
    }
}

/// Has no input, and discards its output.
struct NoStream;

impl Stream<NoStream> for NoStream {
    fn poll_read(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        _: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        Poll::Ready(Ok(0))
    }

    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Poll::Ready(Ok(slices.iter().map(|slice| slice.len()).sum()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

struct Pinned<'a, S, Flavor>(Pin<&'a mut S>, core::marker::PhantomData<fn(Flavor)>);

impl<S: Stream<Flavor>, Flavor> Transport for Pinned<'_, S, Flavor> {
    const BLOCKS: bool = false;

    fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        S::poll_read(self.0.as_mut(), cx, buffer)
    }

    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        S::poll_write(self.0.as_mut(), cx, slices)
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        S::poll_flush(self.0.as_mut(), cx)
    }

    fn poll_tick(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        S::poll_tick(self.0.as_mut(), cx)
    }
}
