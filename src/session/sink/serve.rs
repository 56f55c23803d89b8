//! The sink as a server.

use alloc::vec::Vec;

use hashbrown::HashSet;

use super::plan::{Plan, Trust};
use super::{doomed, recv_refs};
use crate::dag::{Change, Force, Status};
use crate::error::Error;
use crate::format::Selection;
use crate::session::peer::Peer;
use crate::session::{Filter, Policy, Report};
use crate::wire::{Message, Op, Refs};

/// Serves a push.
pub(in crate::session) async fn serve(peer: &mut Peer, policy: Policy) -> Result<Report, Error> {
    let Refs { refs: advertised, force, mirror } = recv_refs(peer, Op::Push).await?;
    let mut dag = peer.begin().await?;
    let mut local = dag.port.names().await?;
    local.retain(|name, _| policy.expose.matches(name));

    let (trust, filter) = match policy.expose.is_all() {
        true => (Trust::All, policy.filter),
        false => (Trust::Exposed, Filter::None),
    };
    let may_delete = policy.delete;
    let mut plan =
        Plan { local, trust, filter, may_delete, may_refuse_early: true, ..Plan::default() };
    let forced: HashSet<_> = force.iter().collect();
    for (name, &target) in &advertised {
        if !policy.expose.matches(name) {
            plan.settled.push(Change {
                name: name.clone(),
                old: None,
                new: Some(target),
                status: Status::Denied,
            });
        } else if !forced.contains(name) {
            plan.adopt(name, target, Force::No);
        } else {
            plan.adopt(name, target, if policy.force { Force::Granted } else { Force::Refused });
        }
    }
    let mirroring = !mirror.is_empty();
    plan.mirror = mirroring;
    plan.doomed =
        doomed(&plan.local, &Selection::from_iter(mirror), |name| advertised.contains_key(name));

    let changes = super::run(peer, &mut dag, plan).await?;
    let report = Report::new(Op::Push, advertised, changes);
    let (mut deleted, mut kept) = (Vec::new(), Vec::new());
    for Change { name, status, .. } in &report.changes {
        match status {
            Status::Deleted => deleted.push(name.clone()),
            Status::Kept => kept.push(name.clone()),
            _ => peer.send(&Message::RefStatus { name: name.clone(), status: status.verdict() }),
        }
    }
    if mirroring {
        peer.send(&Message::Mirrored { deleted, kept });
    }
    Ok(report)
}
