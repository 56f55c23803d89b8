//! An in-memory stream with a fixed buffer, which blocks or waits as its caller likes.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{self, Read, Write};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker, ready};

/// Like a socket.
pub(crate) fn wide() -> (End, End) {
    pair(usize::MAX, 256 << 10)
}

/// Moves one byte for each call, and buffers 4 KiB.
pub(crate) fn narrow() -> (End, End) {
    pair(1, 4 << 10)
}

/// Moves at most `step` bytes for each call, and buffers `capacity` each way.
pub(crate) fn pair(step: usize, capacity: usize) -> (End, End) {
    let lane = || Lane { bytes: VecDeque::with_capacity(capacity), capacity, ..Lane::default() };
    let [up, down] = [(); 2].map(|()| Arc::new(Mutex::new(lane())));
    (End { step, input: down.clone(), output: up.clone() }, End { step, input: up, output: down })
}

pub(crate) struct End {
    step: usize,
    input: Arc<Mutex<Lane>>,
    output: Arc<Mutex<Lane>>,
}

#[derive(Default)]
struct Lane {
    bytes: VecDeque<u8>,
    capacity: usize,
    closed: bool,
    /// A lane is never both empty and full, so at most one end waits on it.
    waiting: Option<Waker>,
    log: Option<Vec<u8>>,
}

impl Lane {
    fn wait<T>(&mut self, cx: &Context<'_>) -> Poll<T> {
        self.waiting = Some(cx.waker().clone());
        Poll::Pending
    }

    fn wake(&mut self) {
        if let Some(waker) = self.waiting.take() {
            waker.wake();
        }
    }
}

impl End {
    /// Returns a way to get all that this end writes from now on.
    pub(crate) fn record(&self) -> impl FnOnce() -> Vec<u8> + use<> {
        let lane = self.output.clone();
        lane.lock().unwrap().log = Some(Vec::new());
        move || lane.lock().unwrap().log.take().unwrap()
    }

    fn poll_take(&self, cx: &Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        let mut lane = self.input.lock().unwrap();
        if lane.bytes.is_empty() && !lane.closed {
            return lane.wait(cx);
        }
        lane.wake();
        let len = buffer.len().min(self.step);
        Poll::Ready(lane.bytes.read(&mut buffer[..len]))
    }

    fn poll_give(&self, cx: &Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let mut lane = self.output.lock().unwrap();
        let room = lane.capacity - lane.bytes.len();
        if lane.closed {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        } else if room == 0 {
            return lane.wait(cx);
        }
        lane.wake();
        let bytes = &bytes[..bytes.len().min(self.step).min(room)];
        lane.log.iter_mut().for_each(|log| log.extend(bytes));
        Poll::Ready(lane.bytes.write(bytes))
    }
}

impl Drop for End {
    fn drop(&mut self) {
        for lane in [&self.input, &self.output] {
            let mut lane = lane.lock().unwrap();
            lane.closed = true;
            lane.wake();
        }
    }
}

impl Read for End {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        smol::future::block_on(poll_fn(|cx| self.poll_take(cx, buffer)))
    }
}

impl Write for End {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        smol::future::block_on(poll_fn(|cx| self.poll_give(cx, bytes)))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

type Step<T> = Poll<io::Result<T>>;

impl smol::io::AsyncRead for End {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut [u8]) -> Step<usize> {
        self.poll_take(cx, buffer)
    }
}

impl smol::io::AsyncWrite for End {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Step<usize> {
        self.poll_give(cx, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Step<()> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Step<()> {
        Poll::Ready(Ok(()))
    }
}

/// An end with tokio's traits in place of those of `futures-io`.
pub(crate) struct TokioEnd(pub(crate) End);

impl tokio::io::AsyncRead for TokioEnd {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut tokio::io::ReadBuf<'_>,
    ) -> Step<()> {
        let count = ready!(self.0.poll_take(cx, buffer.initialize_unfilled()))?;
        buffer.advance(count);
        Poll::Ready(Ok(()))
    }
}

impl tokio::io::AsyncWrite for TokioEnd {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Step<usize> {
        self.0.poll_give(cx, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Step<()> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Step<()> {
        Poll::Ready(Ok(()))
    }
}
