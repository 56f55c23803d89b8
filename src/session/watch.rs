//! Watching: one pull after another on the same stream, with a wait for a move before each.

use alloc::{boxed::Box, collections::BTreeMap, vec::Vec};
use core::future::poll_fn;
use core::{mem, pin::pin, task::Poll};

use cid::Cid;

use super::peer::{Peer, out_of_turn};
use super::{Policy, Pull, Report, sink, source};
use crate::dag::{Change, Status};
use crate::error::{Error, Limit};
use crate::format::{HashFn, Holes, Multihash, Name, Selection};
use crate::machine::{Outbox, Progress, Stage};
use crate::store::{Subscription, request};
use crate::wire::{Capability, Encode, Message, Op, Refs};

/// The client. It ends well only if the server cannot wait.
pub(super) async fn follow(
    peer: &mut Peer,
    mut options: Pull,
    outbox: Outbox<Report>,
) -> Result<Report, Error> {
    sink::connect(peer, &options).await?;
    let (mut refs, mut news) = (None, News::default());
    loop {
        let report = sink::pull(peer, options.clone(), refs).await?;
        let report = peer.complete(report);
        peer.rest().await?;
        peer.port.enter(Stage::Waiting);
        if news.admit(&report) {
            outbox.send(&peer.port, report.clone()).await?;
        }
        if !peer.can(Capability::Watch) {
            return Ok(report);
        }
        options.repair = false;
        peer.port.count(|progress| *progress = Progress::at(Stage::Waiting));
        peer.send(&Message::Wait);
        refs = match peer.recv().await? {
            Message::Done => return Ok(report),
            next => Some(sink::check_refs(next, Op::Pull)?),
        };
        peer.port.enter(Stage::Advertising);
    }
}

/// The server of a pull, and of those that follow it. A watch ends well when the client leaves.
pub(super) async fn serve(peer: &mut Peer, policy: &Policy) -> Result<Report, Error> {
    let mut listener = None;
    loop {
        // Boxed, so that none of it stays while the session waits.
        let mut report = Box::pin(source::serve(peer, policy)).await?;
        if !peer.can(Capability::Watch) {
            return Ok(report);
        }
        peer.rest().await?;
        let goes_on = match listen(peer, policy, &mut listener).await {
            Ok(Some(listener)) => {
                let seen = digest(mem::take(&mut report.advertised), mem::take(&mut report.holes));
                await_move(peer, listener, &policy.expose, seen).await.map(|()| true)
            }
            declined => declined.map(|_| false),
        };
        match goes_on {
            Ok(true) => peer.port.enter(Stage::Advertising),
            Ok(false) | Err(Error::Cut { .. }) => return Ok(report),
            Err(error) => return Err(error),
        }
    }
}

/// Finds the session a `place` at the store's bell, or else tells the client that it cannot wait.
async fn listen<'a>(
    peer: &mut Peer,
    policy: &Policy,
    place: &'a mut Option<Subscription>,
) -> Result<Option<&'a Subscription>, Error> {
    let mut is_full = false;
    // A host may not know the request.
    if place.is_none()
        && peer.port.can_wake()
        && let Ok(Some(bell)) = peer.port.request(request::GetBell {}).await
    {
        *place = bell.listen(policy.watchers);
        is_full = place.is_none();
    }
    if place.is_none() {
        recv_wait(peer).await?;
        if is_full {
            return Err(Error::limit(Limit::Watchers, policy.watchers));
        }
        peer.send(&Message::Done);
    }
    Ok(place.as_ref())
}

async fn recv_wait(peer: &mut Peer) -> Result<(), Error> {
    match peer.recv().await? {
        Message::Wait => Ok(()),
        other => Err(out_of_turn("wait", &other)),
    }
}

/// Waits until the client is ready, and its names are no longer as it has `seen` them.
async fn await_move(
    peer: &mut Peer,
    listener: &Subscription,
    exposed: &Selection,
    seen: Multihash,
) -> Result<(), Error> {
    let (port, listed) = (peer.port.clone(), peer.narrow(exposed));
    let declares_holes = peer.can(Capability::Holes);
    port.enter(Stage::Waiting);
    recv_wait(peer).await?;
    // Reading takes in keepalives, and shows when the client has left.
    let mut interruption = pin!(peer.recv());
    loop {
        // The bell comes first, so that what is written does not depend on when input came.
        poll_fn(|cx| match port.poll_ring(listener) {
            Poll::Ready(()) => Poll::Ready(Ok(())),
            Poll::Pending => {
                interruption.as_mut().poll(cx).map(|it| Err(out_of_turn("nothing", &it?)))
            }
        })
        .await?;
        let names = port.names_in(&listed).await?;
        let holed = match declares_holes {
            true => port.request(request::Holed {}).await.unwrap_or_default(),
            false => None,
        };
        let holed = holed.into_iter().flatten().filter(|(name, ..)| listed.matches(name));
        if digest(names, holed.map(|(name, _, holes)| (name, holes)).collect()) != seen {
            return Ok(());
        }
    }
}

/// It stands for the names, so that a watcher of many costs no more than a watcher of one.
fn digest(refs: BTreeMap<Name, Cid>, holes: BTreeMap<Name, Holes>) -> Multihash {
    HashFn::SHA2_256.hash(&Refs { refs, holes, ..Refs::default() }.to_cbor())
}

/// Tells the reports of a watch that are worth passing on from those that say nothing new.
#[derive(Default)]
pub(crate) struct News {
    /// Where each name stood in the last report, if there was one.
    seen: Option<Vec<Change>>,
}

impl News {
    /// A new target is news even if another writer of the store has bound it first.
    pub(crate) fn admit(&mut self, Report { changes, .. }: &Report) -> bool {
        let moved = changes.iter().any(|it| it.status.is_ok() && it.status != Status::Unchanged);
        let standing = |change: &Change| {
            let status = if change.status.is_ok() { Status::Unchanged } else { change.status };
            let holes = change.holes.clone().filter(|holes| !holes.is_whole());
            Change { old: None, status, holes, ..change.clone() }
        };
        let seen = changes.iter().filter(|it| it.status != Status::Deleted).map(standing).collect();
        self.seen.replace(seen) != self.seen || moved
    }
}
