//! The protocol: one session between a source and a sink.

mod options;
mod peer;
mod report;
mod sink;
mod source;

pub use options::{Fetch, Filter, Mirror, Policy, Pull, Push};
pub use report::Report;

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
            let outcome = sink::pull(&mut peer, options).await;
            peer.close(outcome).await
        })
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
        Op::Pull => source::serve(peer, policy).await,
        Op::Push if policy.push => sink::serve(peer, policy).await,
        Op::Push => Err(Denied::Push.into()),
    }
}
