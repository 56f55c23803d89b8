//! The sink as a server.

use alloc::{collections::BTreeMap, format, string::ToString, vec::Vec};

use hashbrown::HashSet;

use super::holes::Tolerance;
use super::negotiate::filter_of;
use super::plan::Plan;
use super::{doomed, recv_refs};
use crate::dag::{BlockSet, Change, Dag, Force, Status};
use crate::error::{Error, Unsupported};
use crate::format::Selection;
use crate::session::peer::{Peer, REFUSED};
use crate::session::{Filter, Policy, Report};
use crate::store::request;
use crate::wire::{Capability, Message, Op, Refs};

/// Serves a push.
pub(in crate::session) async fn serve(peer: &mut Peer, policy: Policy) -> Result<Report, Error> {
    let Refs { refs: advertised, force, mirror, repair, holes, partial } =
        recv_refs(peer, Op::Push).await?;
    let mut dag = peer.begin().await?;
    let local = dag.names_in(&policy.expose).await?;

    let (may_delete, suspects) = (policy.delete, dag.suspects().await);
    let mut plan = Plan { local, repair, suspects, may_delete, is_push: true, ..Plan::default() };
    if partial && policy.partial && dag.holed.is_none() {
        return Err(Unsupported::Holes.into());
    }
    plan.tolerance =
        Tolerance { thin: policy.partial, partial: policy.partial && partial, depth: None };
    (plan.holed, plan.offered) = (dag.holes_of(&plan.local), holes.clone());
    let forced: HashSet<_> = force.iter().collect();
    for (name, &target) in &advertised {
        if !policy.expose.matches(name) {
            plan.decided.push(Change::new(name.clone(), None, Some(target), Status::Denied));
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

    resume(&mut dag, &mut plan, policy).await?;

    let wanted: HashSet<_> = match peer.can(Capability::StatusDetail) {
        true => plan.updates.iter().map(|update| update.name.clone()).collect(),
        false => HashSet::new(),
    };
    let (changes, missing) = super::run(peer, &mut dag, plan).await?;
    let report = Report { missing, holes, ..Report::new(Op::Push, advertised, changes) };
    let has_detail = peer.can(Capability::StatusDetail);
    let (mut deleted, mut kept, mut refused) = (Vec::new(), Vec::new(), BTreeMap::new());
    for Change { name, old, new, status, reason, .. } in &report.changes {
        let (name, reason) = (name.clone(), reason.as_ref().filter(|_| has_detail));
        if *status == Status::Deleted {
            deleted.push(name);
        } else if new.is_none() {
            refused.extend(reason.map(|reason| (name.clone(), reason.to_string())));
            kept.push(name);
        } else {
            let detailed = wanted.contains(&name);
            let reason = match status {
                Status::Conflict(conflict) if detailed => conflict.reason().map(Into::into),
                Status::Holed if has_detail => Some("holes".into()),
                _ => reason.map(|reason| format!("{REFUSED}{reason}")),
            };
            let old = old.filter(|_| detailed);
            peer.send(&Message::RefStatus { name, status: status.verdict(), old, reason });
        }
    }
    if mirroring {
        peer.send(&Message::Mirrored { deleted, kept, refused });
    }
    Ok(report)
}

/// Adds to `plan` what cut pushes to exposed names delivered, and the filter that says so.
async fn resume(dag: &mut Dag, plan: &mut Plan, policy: Policy) -> Result<(), Error> {
    let Policy { expose, filter, .. } = policy;
    let keys = match plan.updates.is_empty() {
        true => Vec::new(),
        // It is a hint, and a host may not know the request.
        false => {
            dag.port.request(request::Received { scope: expose.clone() }).await.unwrap_or_default()
        }
    };
    let delivered = plan.delivered.insert(BlockSet::default());
    for key in &keys {
        delivered.insert(dag.graph.raw(key)?);
    }
    plan.filter = match filter {
        Filter::All | Filter::Custom(_) if expose.is_all() => filter,
        Filter::None => Filter::None,
        _ => filter_of(&keys).map_or(Filter::None, Filter::Custom),
    };
    Ok(())
}
