//! A transport that carries messages, as a stream for the async driver.

use core::pin::Pin;
use core::task::{Context, Poll, ready};
use std::error::Error;
use std::io::{self, IoSlice, Read};

use bytes::{Buf, Bytes};
use futures_io::{AsyncRead, AsyncWrite};
use futures_util::{Sink, Stream};

use super::{MESSAGE, gather};

/// Makes a stream of any `Stream` and `Sink` of [`Bytes`], such as a WebSocket or a data channel.
///
/// The bytes are split anywhere, so the messages must arrive whole and in order.
/// The example `axum_hub` serves WebSockets in this way.
///
/// ```
/// use dagsync::future::{self, Messages};
/// use dagsync::{Bytes, MemoryStore, Pull, Report, Session};
/// use futures_util::{Sink, Stream};
/// use std::io;
///
/// async fn pull(
///     channel: impl Stream<Item = io::Result<Bytes>> + Sink<Bytes, Error = io::Error>,
///     store: &MemoryStore,
/// ) -> Result<Report, dagsync::Error> {
///     let stream = Messages::new(channel).max_message(16 << 10);
///     future::run(Session::pull(Pull::all()), stream, store).await
/// }
/// ```
#[derive(Debug)]
pub struct Messages<T> {
    transport: Pin<Box<T>>,
    /// The rest of the last message.
    unread: Bytes,
    max_message: usize,
}

impl<T> Messages<T> {
    /// Wraps `transport`. A driver does not close it, so wrap a reference if it needs closing.
    pub fn new(transport: T) -> Self {
        Self { transport: Box::pin(transport), unread: Bytes::new(), max_message: MESSAGE }
    }

    /// Sends at most so many bytes in a message. The default is 128 KiB.
    #[must_use]
    pub fn max_message(self, bytes: usize) -> Self {
        Self { max_message: bytes.max(1), ..self }
    }
}

impl<T, E> AsyncRead for Messages<T>
where
    T: Stream<Item = Result<Bytes, E>>,
    E: Into<Box<dyn Error + Send + Sync>>,
{
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        if self.unread.is_empty() {
            // The transport may use its buffer again once nothing points into it.
            self.unread = Bytes::new();
            let Some(message) = ready!(self.transport.as_mut().poll_next(cx)) else {
                return Poll::Ready(Ok(0));
            };
            self.unread = message.map_err(io::Error::other)?;
            if self.unread.is_empty() {
                // It is not the end, and a flood of them must not keep other tasks waiting.
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
        }
        Poll::Ready((&mut self.unread).reader().read(buffer))
    }
}

impl<T: Sink<Bytes, Error: Into<Box<dyn Error + Send + Sync>>>> AsyncWrite for Messages<T> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.transport.as_mut().poll_ready(cx)).map_err(io::Error::other)?;
        let message = gather(slices, self.max_message);
        let count = message.len();
        self.transport.as_mut().start_send(message).map_err(io::Error::other)?;
        Poll::Ready(Ok(count))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.transport.as_mut().poll_flush(cx).map_err(io::Error::other)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.transport.as_mut().poll_close(cx).map_err(io::Error::other)
    }
}
