//! A clock for the async driver, which has no runtime to ask for one.

use core::marker::PhantomData;
use core::pin::Pin;
use core::task::{Context, Poll};
use core::time::Duration;
use std::io::{self, IoSlice};

use super::future::Stream;
use crate::machine::Keepalive;

/// A stream over which a session sends keepalives, and gives up on a peer whose own have stopped.
///
/// They carry a watch through proxies that close quiet connections. `sleep` is the runtime's
/// timer, as in `Alive::new(stream, tokio::time::sleep)` or `Alive::new(stream, smol::Timer::after)`.
pub struct Alive<S, F, T> {
    stream: Pin<Box<S>>,
    sleep: Box<F>,
    timer: Pin<Box<T>>,
}

impl<S, F: FnMut(Duration) -> T, T: Future> Alive<S, F, T> {
    /// Wraps `stream`.
    pub fn new(stream: S, mut sleep: F) -> Self {
        let timer = Box::pin(sleep(Keepalive::INTERVAL));
        Self { stream: Box::pin(stream), sleep: Box::new(sleep), timer }
    }
}

impl<S, F, T> core::fmt::Debug for Alive<S, F, T> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("Alive").finish_non_exhaustive()
    }
}

/// The flavor of an [`Alive`].
#[derive(Debug)]
pub struct Clocked<Flavor>(PhantomData<Flavor>);

impl<S, F, T, Flavor> Stream<Clocked<Flavor>> for Alive<S, F, T>
where
    S: Stream<Flavor>,
    F: FnMut(Duration) -> T,
    T: Future,
{
    const TICKS: bool = true;

    fn poll_tick(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        core::task::ready!(self.timer.as_mut().poll(cx));
        let next = (self.sleep)(Keepalive::INTERVAL);
        self.timer.set(next);
        Poll::Ready(())
    }

    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        self.stream.as_mut().poll_read(cx, buffer)
    }

    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.stream.as_mut().poll_write(cx, slices)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream.as_mut().poll_flush(cx)
    }
}
