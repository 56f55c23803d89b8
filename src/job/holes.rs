//! Giving up old trees, and telling what a name lacks.

use alloc::{vec, vec::Vec};

use cid::Cid;

use crate::dag::{self, Change, Claim, Dag, Excuse, Force, NodeSet, Status, Trees, Update};
use crate::error::{Error, NotFound, Unsupported};
use crate::format::{Holes, Name, Revision, Selection, Target, sort_cids};
use crate::machine::{Config, Machine};

/// Which revisions [`truncate`] leaves their trees. The latest always keeps its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Keep {
    /// Those that are fewer than so many steps from the target, along any parents.
    Last(u64),
    /// Those whose time, in Unix seconds, is no earlier than this, and those that have none.
    Since(u64),
}

/// What [`truncate`] did to one name.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Truncated {
    /// The name, whose target stays. It is a conflict if another writer moved it meanwhile.
    pub change: Change,
    /// How many revisions have their trees now.
    pub kept: u64,
    /// How many have just lost them.
    pub dropped: u64,
}

/// Makes the older revisions of the selected names thin, so that a collection can free their trees.
///
/// No CID changes, and no other name or store is shortened. A plain name that does not exist is an error.
pub fn truncate(select: Selection, keep: Keep, config: Config) -> Machine<Vec<Truncated>> {
    Machine::new(config.limits, move |port| async move {
        let mut dag = Dag::open(&port, &config).await?;
        dag.suspects().await;
        let names = dag.names().await?;
        dag.holed.as_ref().ok_or(Unsupported::Holes)?;
        let mut plain = select.patterns().iter().filter_map(|pattern| pattern.name());
        if let Some(name) = plain.find(|name| !names.contains_key(name)) {
            return Err(NotFound::Name(name).into());
        }
        let mut results = Vec::new();
        for (name, target) in names.into_iter().filter(|(name, _)| select.matches(name)) {
            results.push(truncate_one(&mut dag, name, target, keep).await?);
        }
        Ok(results)
    })
}

async fn truncate_one(dag: &mut Dag, name: Name, new: Cid, keep: Keep) -> Result<Truncated, Error> {
    let (tip, holes) = (dag.graph.node(&new)?, dag.holes_at(&name, &new));
    let held = dag.kept(&[tip], &holes, |_| true).await?;
    let mut stays = NodeSet::from_iter([tip]);
    match keep {
        Keep::Last(depth) => {
            let near = dag.line(&[tip], depth, |_| true).await?.revisions;
            near.into_iter().for_each(|node| _ = stays.insert(node));
        }
        Keep::Since(since) => {
            dag.read(&held, |dag, node, block| {
                let time = block.and_then(|it| Revision::decode(&dag.graph.cid(node), &it)?.time);
                _ = time.is_none_or(|time| time >= since) && stays.insert(node);
            })
            .await?;
        }
    }
    let kept = Vec::from_iter(held.iter().copied().filter(|&node| stays.contains(node)));
    let (count, dropped) = (kept.len() as u64, (held.len() - kept.len()) as u64);
    let update = Update { name, old: Some(new), new, force: Force::No };
    if dropped == 0 {
        let holes = (!holes.is_whole()).then(|| holes.into());
        let change = Change { holes, ..update.into_change(Status::Unchanged) };
        return Ok(Truncated { change, kept: count, dropped });
    }
    let claim =
        Claim { trees: Trees::Only(kept), ..Claim::new(dag, &update.name, update.old, tip) };
    let proof = claim.require(dag, Excuse::None).await?;
    let change = dag::bind(dag, vec![update], &proof).await?.remove(0);
    Ok(Truncated { change, kept: count, dropped })
}

/// The missing refs of `name`, sorted by their bytes.
pub fn missing(name: Name, config: Config) -> Machine<Vec<Cid>> {
    Machine::new(config.limits, |port| async move {
        let mut dag = Dag::open(&port, &config).await?;
        let target =
            dag.names().await?.remove(&name).ok_or_else(|| NotFound::Name(name.clone()))?;
        let mut missing = dag.all_recorded(dag.holes_at(&name, &target).missing).await?;
        sort_cids(&mut missing);
        Ok(missing)
    })
}

/// The revisions under `target` that keep their trees, or `None` if its name is not thin.
pub fn kept(target: Target, config: Config) -> Machine<Option<Vec<Cid>>> {
    Machine::new(config.limits, |port| async move {
        let mut dag = Dag::open(&port, &config).await?;
        let names = dag.names().await?;
        let (start, _) = target.start(&names)?;
        let holes = holes_of(&dag, &target, &start);
        if !holes.is_thin() {
            return Ok(None);
        }
        let tip = dag.graph.node(&start)?;
        let kept = dag.kept(&[tip], &holes, |_| true).await?;
        Ok(Some(dag.graph.cids(&kept)))
    })
}

/// The holes of the name from which `target` starts, which points at `start`.
pub(super) fn holes_of(dag: &Dag, target: &Target, start: &Cid) -> Holes {
    let mut holed = dag.holed.iter().flatten().filter(|(_, (at, _))| at == start);
    let is_it = |name: &Name| target.start(&[(name.clone(), *start)].into()).is_ok();
    let found = holed.find(|(name, _)| !matches!(target, Target::Cid(_)) && is_it(name));
    found.map(|(_, (_, holes))| holes.clone()).unwrap_or_default()
}

/// Where `target` leads, and what that may lack.
pub(super) async fn look_up(
    dag: &mut Dag,
    target: &Target,
    names: &alloc::collections::BTreeMap<Name, Cid>,
) -> Result<(Cid, Holes), Error> {
    let (start, steps) = target.start(names)?;
    let (cid, holes) = (dag.back(start, steps).await?, holes_of(dag, target, &start));
    if holes.is_whole() {
        return Ok((cid, holes));
    }
    let nodes = dag.graph.nodes([&cid, &start])?;
    Ok((cid, dag.under(nodes[0], nodes[1], &holes).await?))
}
