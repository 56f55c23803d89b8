//! The sink as a client.

use alloc::{collections::BTreeMap, collections::BTreeSet, vec::Vec};

use cid::Cid;
use hashbrown::HashSet;

use super::derive::Derived;
use super::holes::Tolerance;
use super::plan::Plan;
use super::{derive, doomed, negotiate, preview_deletions, receive, recv_refs};
use crate::dag::{self, Change, Conflict, Dag, Status, without_repeats};
use crate::error::{Denied, Error, Unsupported};
use crate::format::{Holes, Name, Selection};
use crate::session::peer::Peer;
use crate::session::{Fetch, Mirror, Pull, Report, select};
use crate::wire::{Capability, Message, Op, Refs, Wanted};

/// Shakes hands, and fails unless the server can do what `options` need.
pub(in crate::session) async fn connect(peer: &mut Peer, options: &Pull) -> Result<(), Error> {
    peer.selection = Some(select::of_pull(options));
    peer.connect(Op::Pull).await?;
    peer.connected().await?;
    if options.mirror != Mirror::Off {
        peer.require(Capability::Mirror)?;
    }
    if options.fetch.iter().any(|fetch| fetch.path.is_some()) {
        peer.require(Capability::PathWant)?;
    }
    if is_shallow(options) {
        peer.require(Capability::Holes)?;
    }
    Ok(())
}

/// A source that knows no holes sends whole closures, which is all that any other depth asks for.
fn is_shallow(options: &Pull) -> bool {
    options.depth.is_some_and(|depth| depth.get() < u64::MAX)
}

/// One pull, from `refs` on. That may have been read already.
pub(in crate::session) async fn pull(
    peer: &mut Peer,
    mut options: Pull,
    refs: Option<Refs>,
) -> Result<Report, Error> {
    let mut dag = peer.begin().await?;
    let only_adopts = options.fetch.is_empty() && options.renamed.is_empty();
    let listed = if only_adopts { options.select.clone() } else { Selection::all() };
    let mut local = dag.names_in(&listed).await?;
    if (is_shallow(&options) || options.partial) && dag.holed.is_none() {
        return Err(Unsupported::Holes.into());
    }
    let Refs { refs: advertised, holes, .. } = match refs {
        Some(refs) => refs,
        None => recv_refs(peer, Op::Pull).await?,
    };
    if !listed.is_all() && needs_others(&mut dag, &listed, &local, &advertised).await? {
        local = dag.names().await?;
    }
    if peer.watches {
        options.drop_absent(&advertised, &local);
    }

    let dry_run = options.dry_run;
    let suspects = if dry_run { HashSet::new() } else { dag.suspects().await };
    let (holed, offered) = (dag.holes_of(&local), holes.clone());
    let known = Plan { local, suspects, holed, offered, ..Plan::default() };
    let mut plan = plan(options, &advertised, known)?;
    plan.trees = derive::trees(&mut dag, &plan).await?;
    let (changes, missing) = match dry_run {
        true => (preview(peer, &mut dag, plan).await?, Vec::new()),
        false => super::run(peer, &mut dag, plan).await?,
    };
    Ok(Report { missing, holes, ..Report::new(Op::Pull, advertised, changes) })
}

/// Whether the names beyond `selection` would give any have: to a name that has no past here, or
/// to one whose new target another may point at.
async fn needs_others(
    dag: &mut Dag,
    selection: &Selection,
    local: &BTreeMap<Name, Cid>,
    advertised: &BTreeMap<Name, Cid>,
) -> Result<bool, Error> {
    let mut targets = Vec::new();
    for (name, target) in advertised.iter().filter(|(name, _)| selection.matches(name)) {
        match local.get(name) {
            None => return Ok(true),
            Some(old) => targets.extend((old != target).then_some(target)),
        }
    }
    let targets = dag.graph.known(targets);
    Ok(!dag.has(&targets).await?.0.is_empty())
}

fn plan(options: Pull, advertised: &BTreeMap<Name, Cid>, known: Plan) -> Result<Plan, Error> {
    let depth = options.depth.map(Into::into);
    let tolerance = Tolerance { thin: true, partial: options.partial, depth };
    let Pull { select, mut fetch, renamed, force, mirror, filter, repair, dry_run, .. } = options;
    mirror.check(&select, advertised)?;
    let mut plan = Plan { filter, repair, tolerance, may_delete: true, ..known };

    for (name, &target) in advertised.iter().filter(|(name, _)| select.matches(name)) {
        plan.adopt(name, target, force.matches(name).into());
    }
    for patterns in &renamed {
        fetch.extend(Fetch::renamed(patterns, advertised)?);
    }
    let mut fetched = BTreeSet::new();
    for fetch in fetch {
        let adopted = select.matches(&fetch.name) && advertised.contains_key(&fetch.name);
        if adopted || !fetched.insert(fetch.name.clone()) {
            return Err(Denied::Ambiguous(fetch.name).into());
        }
        let (root, steps) = fetch.target.start(advertised)?;
        if let Some((source, holes)) = offer(&plan, advertised, &fetch, root) {
            if holes.is_partial() && !tolerance.partial && fetch.path.is_none() {
                let (old, force) = (plan.local.get(&fetch.name).copied(), dag::Force::No);
                let update = dag::Update { name: fetch.name, old, new: root, force };
                plan.decided.push(update.into_change(Status::Holed));
                continue;
            }
            let missing = holes.missing.filter(|_| tolerance.partial);
            plan.offers.insert(fetch.name.clone(), (source, Holes { missing, ..holes }));
        }
        let mut wanted = Wanted { root, path: fetch.path };
        if steps > 0 || fetch.commit.is_some() {
            if dry_run {
                return Err(Unsupported::DryRun(fetch.name).into());
            }
            let (place, path) = (plan.updates.len(), wanted.path.take_if(|_| steps > 0));
            plan.derived.push(Derived { place, steps, path, commit: fetch.commit });
        }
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

/// The advertised name with holes that `fetch` starts from, which points at `root`.
fn offer(
    plan: &Plan,
    advertised: &BTreeMap<Name, Cid>,
    fetch: &Fetch,
    root: Cid,
) -> Option<(Name, Holes)> {
    let is_it = |name: &Name| fetch.target.start(&[(name.clone(), root)].into()).is_ok();
    let mut offers = plan.offered.iter().filter(|(name, _)| advertised[*name] == root);
    offers.find(|(name, _)| is_it(name)).map(|(name, holes)| (name.clone(), holes.clone()))
}

/// Judges each move as far as that is possible without its blocks.
async fn preview(peer: &mut Peer, dag: &mut Dag, mut plan: Plan) -> Result<Vec<Change>, Error> {
    plan.face_holes(peer.can(Capability::Holes));
    let olds = without_repeats(plan.updates.iter().filter_map(|update| update.old));
    let shared: HashSet<_> = probe(peer, dag, &mut plan, olds.clone()).await?.into_iter().collect();
    let Plan { updates, decided: mut changes, doomed, .. } = plan;
    let news = dag.graph.nodes(updates.iter().map(|update| &update.new))?;
    let unseen: HashSet<_> = dag.graph.cids(&dag.has(&news).await?.1).into_iter().collect();
    let olds = dag.graph.known(&olds);
    dag.load_ancestry(olds).await?;

    let statuses = dag::judge(dag, &updates).await?;
    for (update, judged) in updates.into_iter().zip(statuses) {
        let is_revision =
            |old| dag.graph.find(&old).is_some_and(|old| dag.ancestry.is_revision(old));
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

/// Finishes the session with no block moved, and returns those of `haves` that the source holds.
pub(in crate::session) async fn probe(
    peer: &mut Peer,
    dag: &mut Dag,
    plan: &mut Plan,
    haves: Vec<Cid>,
) -> Result<Vec<Cid>, Error> {
    let (roots, acked) = negotiate::negotiate_nothing(peer, dag, plan, haves).await?;
    receive::receive_nothing(peer, dag, &roots).await?;
    peer.send(&Message::Done);
    peer.hush();
    Ok(acked)
}
