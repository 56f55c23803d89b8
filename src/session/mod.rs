//! The protocol: one session between a source and a sink.

mod options;
mod peer;
mod report;
mod select;
mod sink;
mod source;
mod watch;

pub use options::{Fetch, Filter, Mirror, Policy, Pull, Push};
pub use report::Report;
#[cfg(feature = "std")]
pub(crate) use watch::News;

use alloc::boxed::Box;

use crate::error::{Denied, Error};
use crate::machine::{Keepalive, Machine};
use crate::wire::Op;
use peer::Peer;

/// One side of one sync, as a [`Machine`].
pub type Session = Machine<Report>;

impl Machine<Report> {
    /// A client that fetches names from a server.
    pub fn pull(options: Pull) -> Self {
        Self::new(options.config.limits, |port| async move {
            let mut peer = Peer::new(port, options.config.clone());
            let outcome = async {
                sink::connect(&mut peer, &options).await?;
                sink::pull(&mut peer, options, None).await
            };
            let outcome = outcome.await;
            peer.close(outcome).await
        })
    }

    /// A client that pulls, and pulls again on the same stream whenever a selected name moves.
    ///
    /// Take each result with [`next_report`](Self::next_report), and close the stream to stop. A
    /// name that the server does not have yet is waited for. If the server cannot wait, the outcome
    /// is the first report, and the host has to poll: `net::Watch` does that, and reconnects too.
    pub fn watch(options: Pull) -> Self {
        Self::with_outbox(options.config.limits, |port, outbox| async move {
            let mut peer = Peer::new(port, options.config.clone());
            peer.watches = true;
            let outcome = watch::follow(&mut peer, options, outbox).await;
            peer.close(outcome).await
        })
    }

    /// In a [watch](Self::watch), the report of the first pull, or of a later one that changed
    /// something. The watch goes on only once it has been taken.
    pub fn next_report(&mut self) -> Option<Report> {
        self.take_interim()
    }

    /// A client that sends names to a server.
    pub fn push(options: Push) -> Self {
        Self::new(options.config.limits, |port| async move {
            let mut peer = Peer::new(port, options.config.clone());
            let outcome = match options.dry_run {
                true => source::preview_push(&mut peer, options).await,
                false => source::push(&mut peer, options).await,
            };
            peer.close(outcome).await
        })
    }

    /// A server for one client, in whichever direction the client asks and `policy` allows.
    pub fn serve(policy: Policy) -> Self {
        Self::new(policy.config.limits, |port| async move {
            let mut peer = Peer::new(port, policy.config.clone());
            let outcome = serve(&mut peer, policy).await;
            peer.close(outcome).await
        })
    }

    /// Offers keepalives to the peer, so that neither side times out while the other is busy.
    ///
    /// Call it before the session runs. You must then send them, and read the peer's even while a
    /// write is blocked. `net::run` does all this.
    pub fn keepalive(&mut self) -> Keepalive {
        self.offer_keepalives()
    }
}

async fn serve(peer: &mut Peer, policy: Policy) -> Result<Report, Error> {
    match peer.accept().await? {
        Op::Pull => watch::serve(peer, &policy).await,
        Op::Push if policy.push => Box::pin(sink::serve(peer, policy)).await,
        Op::Push => Err(Denied::Push.into()),
    }
}
