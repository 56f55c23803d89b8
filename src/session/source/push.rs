//! The source as a client.

use alloc::{borrow::Cow, collections::BTreeMap, vec::Vec};

use cid::Cid;

use super::{Exposure, Source, advertise};
use crate::dag::{self, Change, Conflict, Dag, Status, Update};
use crate::error::{Error, PeerText, Violation};
use crate::format::{Name, Selection};
use crate::machine::Stage;
use crate::session::peer::{Peer, REFUSED, out_of_turn};
use crate::session::{Mirror, Push, Report, sink};
use crate::wire::{Capability, Message, Op, Refs, Verdict};

pub(in crate::session) async fn push(peer: &mut Peer, options: Push) -> Result<Report, Error> {
    peer.connect(Op::Push).await?;
    // The store may keep us waiting for longer than a server waits for `hello`.
    peer.port.drained().await;
    let mut dag = peer.begin().await?;
    let refs = selected(&mut dag, &options).await?;
    let force: Vec<_> = refs.keys().filter(|name| options.force.matches(name)).cloned().collect();
    let mirror = if options.mirror == Mirror::Off { &[] } else { options.select.patterns() };

    // A plain push needs no capability, so its advertisement need not wait for the server. One
    // that a stream may not buffer does, or writing it would outlast the wait for a greeting.
    if refs.keys().map(|name| name.as_str().len() + 80).sum::<usize>() > 3 << 10
        || !dag.holes_of(&refs).is_empty()
    {
        peer.connected().await?;
    }
    if !force.is_empty() || !mirror.is_empty() {
        peer.connected().await?;
        peer.require(Capability::PushIntent)?;
    }
    if !mirror.is_empty() {
        peer.require(Capability::Mirror)?;
    }
    if options.repair {
        peer.connected().await?;
        peer.require(Capability::Repair)?;
    }
    let Push { repair, partial, .. } = options;
    let refs = Refs { refs, force, mirror: mirror.to_vec(), repair, partial, ..Refs::default() };
    let advertised = advertise(peer, &dag, refs);
    peer.connected().await?;

    let exposure = Exposure::new(Cow::Borrowed(&advertised), false);
    let sent = Source::new(peer, &mut dag, Op::Push, exposure, Selection::all()).run().await?;

    peer.port.enter(Stage::Binding);
    let mut changes = recv_statuses(peer, &advertised, &sent.wanted).await?;
    if !mirror.is_empty() {
        let (deleted, kept, mut refused) = match peer.recv().await? {
            Message::Mirrored { deleted, kept, refused } => (deleted, kept, refused),
            other => return Err(out_of_turn("mirrored", &other)),
        };
        if !deleted
            .iter()
            .chain(&kept)
            .all(|n| options.select.matches(n) && !advertised.contains_key(n))
        {
            return Err(Violation::Contradiction(
                "it mirrored a name that was not up for deletion",
            )
            .into());
        }
        let deletion = |name, status| Change::new(name, None, None, status);
        changes.extend(deleted.into_iter().map(|name| deletion(name, Status::Deleted)));
        changes.extend(kept.into_iter().map(|name| match refused.remove(&name) {
            Some(why) => {
                Change { reason: Some(PeerText::new(&why)), ..deletion(name, Status::Denied) }
            }
            None => deletion(name, Status::Kept),
        }));
    }
    // The names have moved, so a failure here may cost only the precision of the report.
    _ = refine(&mut dag, &mut changes, &options.force).await;
    Ok(Report { missing: sent.lost, ..Report::new(Op::Push, advertised, changes) })
}

async fn selected(dag: &mut Dag, options: &Push) -> Result<BTreeMap<Name, Cid>, Error> {
    let names = dag.names_in(&options.select).await?;
    options.mirror.check(&options.select, &names)?;
    Ok(names)
}

async fn recv_statuses(
    peer: &mut Peer,
    advertised: &BTreeMap<Name, Cid>,
    wanted: &BTreeMap<Name, Cid>,
) -> Result<Vec<Change>, Error> {
    let mut changes = Vec::with_capacity(advertised.len());
    for (expected, &new) in advertised {
        let (name, verdict, old, reason) = match peer.recv().await? {
            Message::RefStatus { name, status, old, reason } if name == *expected => {
                (name, status, old, reason)
            }
            Message::RefStatus { .. } => {
                return Err(Violation::Contradiction(
                    "its statuses do not follow the advertisement",
                )
                .into());
            }
            other => return Err(out_of_turn("ref-status", &other)),
        };
        let detailed = peer.can(Capability::StatusDetail);
        let status = match verdict {
            Verdict::Ok if !wanted.contains_key(&name) || old == Some(new) => Status::Unchanged,
            Verdict::Ok if detailed && old.is_none() => Status::Created,
            Verdict::Ok => Status::Updated,
            Verdict::Conflict => Status::Conflict(Conflict::from_reason(reason.as_deref())),
            Verdict::Denied if reason.as_deref() == Some("holes") => Status::Holed,
            Verdict::Denied => Status::Denied,
            Verdict::Incomplete => Status::Incomplete,
        };
        let old = if status == Status::Unchanged { Some(new) } else { old };
        let refusal = reason.filter(|_| status == Status::Denied);
        let reason = refusal.and_then(|text| text.strip_prefix(REFUSED).map(PeerText::new));
        changes.push(Change { reason, ..Change::new(name, old, Some(new), status) });
    }
    Ok(changes)
}

/// Tells from the local history what the server could not: it does not judge a forced move, and
/// may have refused another without seeing its target.
async fn refine(dag: &mut Dag, changes: &mut [Change], force: &Selection) -> Result<(), Error> {
    let (mut open, mut pairs) = (Vec::new(), Vec::new());
    for change in changes {
        let (Some(old), Some(new)) = (change.old, change.new) else { continue };
        match change.status {
            Status::Updated if !force.matches(&change.name) => change.status = Status::FastForward,
            Status::Updated | Status::Conflict(Conflict::Diverged) => {
                pairs.push((dag.graph.node(&new)?, dag.graph.node(&old)?));
                open.push(change);
            }
            _ => {}
        }
    }
    let forward = dag.descends(&pairs).await?;
    dag.load_ancestry(pairs.iter().map(|&(new, _)| new).collect()).await?;
    for ((change, forward), (new, _)) in open.into_iter().zip(forward).zip(pairs) {
        change.status = match (change.status, forward) {
            (Status::Updated, true) => Status::FastForward,
            (Status::Updated, false) => Status::Forced,
            // It was refused because we did not ack its target, under which we lack a block.
            (_, true) => Status::Incomplete,
            (status, false) if dag.ancestry.is_revision(new) => status,
            (_, false) => Status::Conflict(Conflict::Unordered),
        };
    }
    Ok(())
}

/// A push never shows the server's names, so a dry run lists them and judges each move here.
pub(in crate::session) async fn preview_push(
    peer: &mut Peer,
    options: Push,
) -> Result<Report, Error> {
    peer.selection = Some(options.select.clone());
    peer.connect(Op::Pull).await?;
    peer.connected().await?;
    let mut dag = peer.begin().await?;
    let local = selected(&mut dag, &options).await?;
    let remote = sink::recv_refs(peer, Op::Pull).await?.refs;
    sink::probe(peer, &mut dag, &mut Default::default(), Vec::new()).await?;

    let update = |(name, &new): (&Name, &Cid)| {
        let (old, force) = (remote.get(name).copied(), options.force.matches(name).into());
        Update { name: name.clone(), old, new, force }
    };
    let updates: Vec<_> = local.iter().map(update).collect();
    let olds = dag.graph.known(updates.iter().filter_map(|update| update.old.as_ref()));
    let unseen: hashbrown::HashSet<_> =
        dag.graph.cids(&dag.has(&olds).await?.1).into_iter().collect();
    let statuses = dag::judge(&mut dag, &updates).await?;
    let change = |(update, status): (Update, _)| match update.old {
        Some(old) if unseen.contains(&old) => {
            let status = update.off_course(Conflict::Unknown);
            update.into_change(status)
        }
        _ => update.into_change(status),
    };
    let mut changes: Vec<_> = updates.into_iter().zip(statuses).map(change).collect();

    if options.mirror != Mirror::Off {
        let doomed = sink::doomed(&remote, &options.select, |name| local.contains_key(name));
        changes.extend(sink::preview_deletions(doomed, &changes));
    }
    Ok(Report::new(Op::Pull, remote, changes))
}
