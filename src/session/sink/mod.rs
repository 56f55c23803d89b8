//! The sink: it says what it wants and has, receives packs, checks closures, and binds names.

mod derive;
mod gate;
mod holes;
mod negotiate;
mod plan;
mod pull;
mod receive;
mod serve;

use alloc::{collections::BTreeMap, vec::Vec};

use cid::Cid;

pub(super) use pull::{connect, probe, pull};
pub(super) use serve::serve;

use super::peer::{Peer, out_of_turn};
use crate::dag::{self, Change, Dag, Status};
use crate::error::{Error, Violation};
use crate::format::{Name, Selection};
use crate::machine::Stage;
use crate::wire::{Capability, Message, Op, Refs};
use negotiate::Negotiated;
use plan::Plan;

pub(super) async fn recv_refs(peer: &mut Peer, op: Op) -> Result<Refs, Error> {
    check_refs(peer.recv().await?, op)
}

pub(super) fn check_refs(message: Message, op: Op) -> Result<Refs, Error> {
    let refs = match message {
        Message::Refs(refs) => refs,
        other => return Err(out_of_turn("refs", &other)),
    };
    if op == Op::Pull && !(refs.force.is_empty() && refs.mirror.is_empty()) {
        return Err(
            Violation::Contradiction("only a push client may ask for force or mirror").into()
        );
    }
    if !refs.holes.keys().all(|name| refs.refs.contains_key(name)) {
        return Err(Violation::Contradiction(
            "it declares holes of a name that it does not advertise",
        )
        .into());
    }
    if op == Op::Pull && refs.partial {
        return Err(Violation::Contradiction("only a push client may ask for partial names").into());
    }
    if op == Op::Pull && refs.repair {
        return Err(Violation::Contradiction("only a push client may ask for a repair").into());
    }
    if !refs.force.iter().all(|name| refs.refs.contains_key(name)) {
        return Err(Violation::Contradiction("it forces a name that it does not advertise").into());
    }
    Ok(refs)
}

/// Carries out `plan`, from `want` to the last binding. Also returns the refs that never came.
async fn run(
    peer: &mut Peer,
    dag: &mut Dag,
    mut plan: Plan,
) -> Result<(Vec<Change>, Vec<Cid>), Error> {
    dag.consults = true;
    plan.face_holes(peer.can(Capability::Holes));
    let received = match negotiate::negotiate(peer, dag, &mut plan).await? {
        Negotiated::Pack(terms) => Some(receive::receive(peer, dag, &plan, &terms).await?),
        Negotiated::Refused => None,
    };
    peer.send(&Message::Done);
    let has_news = plan.mirror || !plan.updates.is_empty() || !plan.decided.is_empty();
    if !(plan.is_push && has_news) {
        peer.hush();
    }

    peer.port.enter(Stage::Binding);
    // The store is about to need memory for each name.
    drop(plan.local);
    let (mut moves, missing) = match received {
        Some((proof, missing)) => {
            let derived = derive::bind(dag, &mut plan.updates, plan.derived, &proof).await?;
            (dag::join(derived, dag::bind(dag, plan.updates, &proof).await?), missing)
        }
        None => (dag::refuse(dag, plan.updates).await?, Vec::new()),
    };
    // A thin name that lacks trees here has most likely not been damaged.
    for change in moves.iter_mut().filter(|it| it.status == Status::Incomplete) {
        if !plan.tolerance.thin && plan.offers.get(&change.name).is_some_and(|it| it.1.is_thin()) {
            change.status = Status::Holed;
        }
    }
    let mut changes = dag::join(plan.decided, moves);
    if plan.may_delete && changes.iter().all(|change| change.status.is_ok()) {
        changes.extend(dag::delete(dag, plan.doomed).await?);
    } else {
        changes.extend(deletions(plan.doomed, Status::Kept));
    }
    Ok((changes, missing))
}

/// The names of a sink that a mirror of `select` deletes.
pub(super) fn doomed(
    names: &BTreeMap<Name, Cid>,
    select: &Selection,
    stays: impl Fn(&Name) -> bool,
) -> Vec<(Name, Cid)> {
    let doomed = names.iter().filter(|(name, _)| select.matches(name) && !stays(name));
    doomed.map(|(name, &target)| (name.clone(), target)).collect()
}

/// What would become of `doomed`, after `changes`.
pub(super) fn preview_deletions(doomed: Vec<(Name, Cid)>, changes: &[Change]) -> Vec<Change> {
    let all_ok = changes.iter().all(|change| change.status.is_ok());
    deletions(doomed, if all_ok { Status::Deleted } else { Status::Kept })
}

fn deletions(doomed: Vec<(Name, Cid)>, status: Status) -> Vec<Change> {
    doomed.into_iter().map(|(name, old)| Change::new(name, Some(old), None, status)).collect()
}
