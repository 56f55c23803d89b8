//! The source as a client.

use alloc::{collections::BTreeMap, vec::Vec};

use cid::Cid;

use super::{Exposure, Source, advertise};
use crate::dag::{self, Change, Conflict, Dag, Status, Update};
use crate::error::{Error, Violation};
use crate::format::{Name, Selection};
use crate::machine::Stage;
use crate::session::peer::{Peer, out_of_turn};
use crate::session::{Mirror, Push, Report, sink};
use crate::wire::{Capability, Message, Op, Refs, Verdict};

pub(in crate::session) async fn push(peer: &mut Peer, options: Push) -> Result<Report, Error> {
    peer.connect(Op::Push).await?;
    // The store may keep us waiting for longer than a server waits for `hello`.
    peer.port.drained().await;
    let mut dag = peer.begin().await?;
    let refs = selected(&dag, &options).await?;
    let force: Vec<_> = refs.keys().filter(|name| options.force.matches(name)).cloned().collect();
    let mirror = if options.mirror == Mirror::Off { &[] } else { options.select.patterns() };

    // A plain push needs no capability, so its advertisement need not wait for the server. One
    // that a stream may not buffer does, or writing it would outlast the wait for a greeting.
    if refs.keys().map(|name| name.as_str().len() + 80).sum::<usize>() > 3 << 10 {
        peer.connected().await?;
    }
    if !force.is_empty() || !mirror.is_empty() {
        peer.connected().await?;
        peer.require(Capability::PushIntent)?;
    }
    if !mirror.is_empty() {
        peer.require(Capability::Mirror)?;
    }
    let advertised = advertise(peer, Refs { refs, force, mirror: mirror.to_vec() });
    peer.connected().await?;

    let exposure = Exposure::new(&advertised, false);
    let wanted = Source::new(peer, &mut dag, Op::Push, exposure, Selection::all()).run().await?;

    peer.port.enter(Stage::Binding);
    let mut changes = recv_statuses(peer, &advertised, &wanted).await?;
    if !mirror.is_empty() {
        let (deleted, kept) = match peer.recv().await? {
            Message::Mirrored { deleted, kept } => (deleted, kept),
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
        changes
            .extend(deleted.into_iter().map(|name| Change::deletion(name, None, Status::Deleted)));
        changes.extend(kept.into_iter().map(|name| Change::deletion(name, None, Status::Kept)));
    }
    Ok(Report::new(Op::Push, advertised, changes))
}

async fn selected(dag: &Dag, options: &Push) -> Result<BTreeMap<Name, Cid>, Error> {
    let mut names = dag.port.names().await?;
    names.retain(|name, _| options.select.matches(name));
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
        let (name, verdict) = match peer.recv().await? {
            Message::RefStatus { name, status } if name == *expected => (name, status),
            Message::RefStatus { .. } => {
                return Err(Violation::Contradiction(
                    "its statuses do not follow the advertisement",
                )
                .into());
            }
            other => return Err(out_of_turn("ref-status", &other)),
        };
        let status = match verdict {
            Verdict::Ok if wanted.contains_key(&name) => Status::Updated,
            Verdict::Ok => Status::Unchanged,
            Verdict::Conflict => Status::Conflict(Conflict::Unknown),
            Verdict::Denied => Status::Denied,
        };
        changes.push(Change { name, old: None, new: Some(new), status });
    }
    Ok(changes)
}

/// A push never shows the server's names, so a dry run lists them and judges each move here.
pub(in crate::session) async fn preview_push(
    peer: &mut Peer,
    options: Push,
) -> Result<Report, Error> {
    peer.connect(Op::Pull).await?;
    peer.connected().await?;
    let mut dag = peer.begin().await?;
    let local = selected(&dag, &options).await?;
    let remote = sink::recv_refs(peer, Op::Pull).await?.refs;
    sink::probe(peer, &mut dag, &[]).await?;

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
