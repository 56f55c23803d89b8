//! A store that is some way off.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use dagsync::future::Serve;
use dagsync::{Bytes, MemoryStore, Reply, Request, Store};

pub(crate) const LATENCY: Duration = Duration::from_millis(20);

/// Answers after [`LATENCY`] on tokio's clock, and each block that it reads is a new allocation.
pub(crate) struct Remote {
    store: MemoryStore,
    /// Whether `put` drops its blocks, so that they do not count as the session's memory.
    pub(crate) forgetful: bool,
    /// The calls to `get` and `put` that it answers before it falls silent.
    pub(crate) patience: usize,
    pub(crate) transfers: AtomicUsize,
}

impl Remote {
    pub(crate) fn new(store: &MemoryStore) -> Self {
        Self { store: store.clone(), forgetful: false, patience: usize::MAX, transfers: 0.into() }
    }
}

impl Serve for Remote {
    async fn serve(&self, request: Request) -> Reply {
        let transfer = matches!(request, Request::Get(_) | Request::Put(_));
        if transfer && self.transfers.fetch_add(1, Relaxed) >= self.patience {
            std::future::pending::<()>().await;
        }
        tokio::time::sleep(LATENCY).await;
        match request {
            Request::Get(ask) => {
                let copy = |block: Option<Bytes>| block.as_deref().map(Bytes::copy_from_slice);
                let blocks = self.store.get(&ask.keys, ask.budget);
                ask.reply(blocks.map(|blocks| blocks.into_iter().map(copy).collect()))
            }
            Request::Put(ask) if self.forgetful => ask.reply(Ok(())),
            request => request.serve(&self.store),
        }
    }
}
