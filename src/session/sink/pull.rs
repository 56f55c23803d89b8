//! The sink as a client.

use alloc::{collections::BTreeMap, collections::BTreeSet, vec::Vec};

use cid::Cid;
use hashbrown::HashSet;

use super::plan::{Plan, Trust};
use super::{doomed, negotiate, preview_deletions, receive, recv_refs};
use crate::dag::{self, Change, Conflict, Dag, Status, Update, without_repeats};
use crate::error::{Denied, Error};
use crate::format::Name;
use crate::machine::Stage;
use crate::session::peer::Peer;
use crate::session::{Mirror, Pull, Report};
use crate::wire::{Capability, Message, Op, Want, Wanted};

pub(in crate::session) async fn pull(peer: &mut Peer, options: Pull) -> Result<Report, Error> {
    peer.connect(Op::Pull).await?;
    peer.connected().await?;
    if options.mirror != Mirror::Off {
        peer.require(Capability::Mirror)?;
    }
    if options.fetch.iter().any(|fetch| fetch.path.is_some()) {
        peer.require(Capability::PathWant)?;
    }
    let mut dag = peer.begin().await?;
    let local = dag.port.names().await?;
    let advertised = recv_refs(peer, Op::Pull).await?.refs;

    let dry_run = options.dry_run;
    let plan = plan(options, &advertised, local)?;
    let changes = match dry_run {
        true => preview(peer, &mut dag, plan).await?,
        false => super::run(peer, &mut dag, plan).await?,
    };
    Ok(Report::new(Op::Pull, advertised, changes))
}

fn plan(
    options: Pull,
    advertised: &BTreeMap<Name, Cid>,
    local: BTreeMap<Name, Cid>,
) -> Result<Plan, Error> {
    let Pull { select, fetch, force, mirror, filter, repair, .. } = options;
    mirror.check(&select, advertised)?;
    let trust = if repair { Trust::Verified } else { Trust::All };
    let mut plan = Plan { local, filter, trust, may_delete: true, ..Plan::default() };

    for (name, &target) in advertised.iter().filter(|(name, _)| select.matches(name)) {
        plan.adopt(name, target, force.matches(name).into());
    }
    let mut fetched = BTreeSet::new();
    for fetch in fetch {
        let adopted = select.matches(&fetch.name) && advertised.contains_key(&fetch.name);
        if adopted || !fetched.insert(fetch.name.clone()) {
            return Err(Denied::Ambiguous(fetch.name).into());
        }
        let wanted = Wanted { root: fetch.target.resolve(advertised)?, path: fetch.path };
        let force = force.matches(&fetch.name).into();
        plan.fetch(fetch.name, wanted, force);
    }
    if mirror != Mirror::Off {
        plan.mirror = true;
        plan.doomed = doomed(&plan.local, &select, |name| {
            advertised.contains_key(name) || fetched.contains(name)
        });
    }
    Ok(plan)
}

/// Judges each move as far as that is possible without its blocks.
async fn preview(peer: &mut Peer, dag: &mut Dag, plan: Plan) -> Result<Vec<Change>, Error> {
    let Plan { mut updates, paths, settled: mut changes, doomed, .. } = plan;
    // Where a path leads is known only to a source that is about to send it.
    for (place, _) in paths.into_iter().rev() {
        let Update { name, old, .. } = updates.remove(place);
        let status = if old.is_some() { Status::Updated } else { Status::Created };
        changes.push(Change { name, old, new: None, status });
    }

    let olds = without_repeats(updates.iter().filter_map(|update| update.old));
    let shared: HashSet<_> = probe(peer, dag, &olds).await?.into_iter().collect();
    let news = dag.graph.nodes(updates.iter().map(|update| &update.new))?;
    let unseen: HashSet<_> = dag.graph.cids(&dag.has(&news).await?.1).into_iter().collect();
    let olds = dag.graph.known(&olds);
    dag.load_lineage(olds).await?;

    let statuses = dag::judge(dag, &updates).await?;
    for (update, judged) in updates.into_iter().zip(statuses) {
        let is_revision =
            |old| dag.graph.find(&old).is_some_and(|old| dag.lineage.is_revision(old));
        let status = match update.old {
            Some(old)
                if judged != Status::Forced && unseen.contains(&update.new) && is_revision(old) =>
            {
                if shared.contains(&old) {
                    Status::Updated
                } else {
                    Status::Conflict(Conflict::Diverged)
                }
            }
            _ => judged,
        };
        changes.push(update.into_change(status));
    }
    changes.extend(preview_deletions(doomed, &changes));
    Ok(changes)
}

/// Finishes the session wanting nothing, and returns those of `haves` that the source holds.
pub(in crate::session) async fn probe(
    peer: &mut Peer,
    dag: &mut Dag,
    haves: &[Cid],
) -> Result<Vec<Cid>, Error> {
    peer.port.enter(Stage::Negotiating);
    peer.send(&Message::Want(Want::default()));
    let last = peer.can(Capability::Ancestry);
    let acked = negotiate::offer_alone(peer, haves, last).await?;
    receive::receive_nothing(peer, dag).await?;
    peer.send(&Message::Done);
    Ok(acked)
}
