//! Sessions over a transport that carries messages.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use dagsync::future::{self, Messages};
use dagsync::{Bytes, Error, MemoryStore};
use futures_util::{Sink, SinkExt, Stream, StreamExt, sink, stream};
use tokio::sync::mpsc;

use crate::support::{client, server, tree, unless_stuck};

type Incoming = Pin<Box<dyn Stream<Item = io::Result<Bytes>>>>;
type Outgoing = Pin<Box<dyn Sink<Bytes, Error = io::Error>>>;

struct Channel(Incoming, Outgoing);

impl Stream for Channel {
    type Item = io::Result<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(cx)
    }
}

impl Sink<Bytes> for Channel {
    type Error = io::Error;

    fn poll_ready(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.1.poll_ready_unpin(cx)
    }

    fn start_send(mut self: Pin<&mut Self>, message: Bytes) -> io::Result<()> {
        self.1.start_send_unpin(message)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.1.poll_flush_unpin(cx)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.1.poll_close_unpin(cx)
    }
}

/// Holds one message of at most `max` bytes, and puts an empty one before each.
fn lane(max: usize) -> (Incoming, Outgoing) {
    let (sender, mut receiver) = mpsc::channel(1);
    let outgoing = sink::unfold(sender, move |sender, message: Bytes| async move {
        assert!((1..=max).contains(&message.len()));
        sender.send([Bytes::new(), message]).await.map_err(io::Error::other)?;
        Ok(sender)
    });
    let incoming = stream::poll_fn(move |cx| receiver.poll_recv(cx)).flat_map(stream::iter);
    (Box::pin(incoming.map(Ok)), Box::pin(outgoing))
}

#[tokio::test(start_paused = true)]
async fn a_pull_fits_in_messages_of_any_size() {
    for (max, leaf) in [(7, 100), (1000, 20_000), (1 << 20, 600_000)] {
        let (from, into) = (tree(3, 2, |_| leaf), MemoryStore::new());
        let ((down, to_client), (up, to_server)) = (lane(max), lane(max));
        let [near, far] = [Channel(down, to_server), Channel(up, to_client)]
            .map(|channel| Messages::new(channel).max_message(max));
        let both = async {
            tokio::join!(future::run(client(), near, &into), future::run(server(), far, &from))
        };
        let (pulled, served) = unless_stuck(both).await.unwrap();
        assert!(pulled.unwrap().is_ok() && served.is_ok());
        assert_eq!(into.len(), from.len());
    }
}

#[tokio::test]
async fn a_failure_of_the_transport_is_the_cause_of_the_cut() {
    let incoming = stream::iter([Err(io::Error::other("the channel broke"))]);
    let channel =
        Channel(Box::pin(incoming), Box::pin(sink::drain().sink_map_err(|it| match it {})));
    let error =
        future::run(client(), Messages::new(channel), &MemoryStore::new()).await.unwrap_err();
    assert!(matches!(error, Error::Cut { .. }) && error.to_string().ends_with("the channel broke"));
}
