//! A sink from `want` to the last `ack`.

use alloc::vec::Vec;

use cid::Cid;
use hashbrown::{HashMap, HashSet};

use super::plan::{MAX_HAVES, Plan};
use crate::dag::{Dag, Force, Graph, Node, Sample, Update, without_repeats};
use crate::error::{Corrupt, Error, Violation};
use crate::format::{HashFn, Multihash, Path, Resolver, Step};
use crate::machine::Stage;
use crate::session::Filter;
use crate::session::peer::{Peer, out_of_turn};
use crate::store::request;
use crate::wire::{Bloom, Capability, Have, Message, Resolved, Want};

pub(super) enum Negotiated {
    Pack(Terms),
    /// No wanted name can move, so no pack is worth sending.
    Refused,
}

/// What the two sides agreed on.
#[derive(Default)]
pub(super) struct Terms {
    /// The roots of the pack.
    pub(super) roots: Vec<Node>,
    /// The local targets that were acked, or whose ancestors were offered.
    pub(super) targets: Vec<Node>,
    /// The ancestors that were acked.
    pub(super) ancestors: Vec<Node>,
    /// All that was acked, in order.
    pub(super) acked: Vec<Node>,
}

/// Fills in where the paths of `plan` lead.
pub(super) async fn negotiate(
    peer: &mut Peer,
    dag: &mut Dag,
    plan: &mut Plan,
) -> Result<Negotiated, Error> {
    let want = plan.want();
    // A root that could not be checked is not worth asking for.
    let mut roots = dag.graph.nodes(want.roots.iter().map(|wanted| &wanted.root))?;
    let haves = plan.first_haves();
    let filter = match peer.can(Capability::Filter) && !plan.updates.is_empty() {
        true => build_filter(dag, &plan.filter).await?,
        false => None,
    };

    peer.port.enter(Stage::Negotiating);
    peer.send(&want);
    let paths = paths_of(want);
    filter.into_iter().for_each(|filter| peer.send(&Message::Filter(filter)));
    let (acked, resolved) = offer(peer, &haves, false).await?;
    accept_paths(&mut dag.graph, plan, &paths, &resolved, &mut roots)?;
    let targets = dag.graph.known(&acked);
    let mut terms = Terms {
        roots: without_repeats(roots),
        acked: targets.clone(),
        targets,
        ancestors: Vec::new(),
    };
    if acked.len() == haves.len() || !peer.can(Capability::Ancestry) {
        return Ok(Negotiated::Pack(terms));
    }

    let acked: HashSet<_> = acked.iter().collect();
    let hopeless = |Update { name, old, new, force }: &Update| {
        *force != Force::Granted
            && plan.vouches(name)
            && old.is_some_and(|old| old != *new && !acked.contains(&old))
    };
    if plan.is_push && plan.updates.iter().all(hopeless) {
        return Ok(Negotiated::Refused);
    }
    let unacked = dag.graph.known(haves.iter().filter(|have| !acked.contains(have)));
    let offered = dag.graph.known(&haves);
    terms.ancestors = offer_ancestors(peer, dag, &unacked, &offered).await?;
    terms.acked.extend(&terms.ancestors);
    terms.targets.extend(unacked);
    Ok(Negotiated::Pack(terms))
}

/// Offers ancestors of the unacked `tips` until negotiation ends, and returns those that are acked.
async fn offer_ancestors(
    peer: &mut Peer,
    dag: &mut Dag,
    tips: &[Node],
    offered: &[Node],
) -> Result<Vec<Node>, Error> {
    /// The most roots of a `have` that is written while the source may be writing too.
    const MAX_EDGE: usize = 16;
    // A source that is told the very revision of the fork need not look at what lies under it.
    let dense = (MAX_HAVES / tips.len().max(1)).max(32) as u64;
    let (dense, mut depth, max) = match peer.can(Capability::Repair) && !tips.is_empty() {
        true => (dense, 1024, 2 * MAX_HAVES),
        false => (32, u64::MAX, MAX_HAVES),
    };
    let (mut sample, mut nodes) = (Sample::new(tips, offered, dense), Vec::new());
    let mut acked = Vec::new();
    loop {
        nodes.extend(sample.take(dag, depth, max - nodes.len()).await?);
        depth = depth.saturating_mul(32);
        let edge = dag.graph.cids(&sample.edge());
        if edge.len() > MAX_EDGE {
            continue;
        }
        let mut haves = dag.graph.cids(&core::mem::take(&mut nodes));
        if edge.is_empty() {
            peer.send(&Have { roots: &haves, last: true });
            acked.extend(recv_later_ack(peer, &haves).await?);
            break;
        }
        // A tip stays unacked, so the pack cannot follow this `have`. It follows the next, which
        // need not wait, if the source holds all that the walk has yet to read.
        haves.push(dag.graph.cid(tips[0]));
        [&haves, &edge].into_iter().for_each(|roots| peer.send(&Have { roots, last: false }));
        acked.extend(recv_later_ack(peer, &haves).await?);
        if acked.last() == haves.last() {
            return Err(Violation::Contradiction("it acks a root that it has left out").into());
        }
        let held = recv_later_ack(peer, &edge).await?;
        acked.extend(&held);
        if held == edge {
            break;
        }
    }
    Ok(dag.graph.known(&acked))
}

async fn build_filter(dag: &Dag, choice: &Filter) -> Result<Option<Bloom>, Error> {
    let keys = match choice {
        Filter::Orphans => dag.port.ask(request::Orphans {}).await?,
        Filter::All => dag.port.ask(request::Keys {}).await?.unwrap_or_default(),
        Filter::None => return Ok(None),
        Filter::Custom(filter) => return Ok(Some(filter.clone())),
    };
    Ok(filter_of(&keys))
}

pub(super) fn filter_of(keys: &[Multihash]) -> Option<Bloom> {
    let mut filter = Bloom::with_capacity(keys.len());
    keys.iter().for_each(|key| filter.insert(key.digest()));
    (!keys.is_empty()).then_some(filter)
}

/// Negotiates so that the pack holds no block, and fills in where the paths of `plan` lead.
///
/// Returns the roots of that pack, and those of `haves` that the source holds.
pub(super) async fn negotiate_nothing(
    peer: &mut Peer,
    dag: &mut Dag,
    plan: &mut Plan,
    mut haves: Vec<Cid>,
) -> Result<(Vec<Node>, Vec<Cid>), Error> {
    plan.roots.retain(|wanted| wanted.path.is_some());
    let want = Want {
        roots: without_repeats(plan.roots.drain(..)),
        holes: plan.has_holes,
        ..Want::default()
    };
    let mut roots = dag.graph.nodes(want.roots.iter().map(|wanted| &wanted.root))?;
    peer.port.enter(Stage::Negotiating);
    peer.send(&want);
    // Only a wanted path is resolved. To be sent nothing under it, we claim to hold it all.
    haves.extend(want.roots.iter().map(|wanted| wanted.root));
    if !roots.is_empty() && peer.can(Capability::Filter) {
        peer.send(&Message::Filter(Bloom::new(8, 1, [u8::MAX].into())?));
    }
    let last = peer.can(Capability::Ancestry);
    let (acked, resolved) = offer(peer, &without_repeats(haves), last).await?;
    accept_paths(&mut dag.graph, plan, &paths_of(want), &resolved, &mut roots)?;
    Ok((without_repeats(roots), acked))
}

/// The paths in `want`, each with its place and its root.
fn paths_of(want: Want) -> Vec<(usize, Cid, Path)> {
    let roots = want.roots.into_iter().enumerate();
    roots.filter_map(|(place, wanted)| Some((place, wanted.root, wanted.path?))).collect()
}

/// One round of `have` and `ack`.
async fn offer(
    peer: &mut Peer,
    haves: &[Cid],
    last: bool,
) -> Result<(Vec<Cid>, Vec<Resolved>), Error> {
    peer.send(&Have { roots: haves, last });
    recv_ack(peer, haves).await
}

/// An `ack` after the first, which resolves no path.
async fn recv_later_ack(peer: &mut Peer, haves: &[Cid]) -> Result<Vec<Cid>, Error> {
    let (acked, resolved) = recv_ack(peer, haves).await?;
    if resolved.is_empty() { Ok(acked) } else { Err(MISCOUNTED.into()) }
}

async fn recv_ack(peer: &mut Peer, haves: &[Cid]) -> Result<(Vec<Cid>, Vec<Resolved>), Error> {
    let (acked, resolved) = match peer.recv().await? {
        Message::Ack { roots, resolved } => (roots, resolved),
        other => return Err(out_of_turn("ack", &other)),
    };
    peer.port.count(|progress| progress.rounds += 1);
    let mut offered = haves.iter();
    if !acked.iter().all(|root| offered.any(|have| have == root)) {
        return Err(Violation::Contradiction("its `ack` does not follow the `have`").into());
    }
    Ok((acked, resolved))
}

const MISCOUNTED: Violation =
    Violation::Contradiction("its `ack` does not resolve the wanted paths");

/// Checks the proof for each of `paths`, and puts its target in its place among `roots`.
fn accept_paths(
    graph: &mut Graph,
    plan: &mut Plan,
    paths: &[(usize, Cid, Path)],
    resolved: &[Resolved],
    roots: &mut [Node],
) -> Result<(), Error> {
    let (mut entries, mut targets) = (resolved.iter(), HashMap::new());
    for (_, root, path) in paths {
        let entry = entries.next().ok_or(MISCOUNTED)?;
        if !proves(graph.hash(), *root, path, entry) {
            return Err(Corrupt::Proof(path.clone()).into());
        }
        targets.insert((*root, path), entry.target);
    }
    if entries.next().is_some() {
        return Err(MISCOUNTED.into());
    }
    for ((place, ..), entry) in paths.iter().zip(resolved) {
        roots[*place] = graph.node(&entry.target)?;
    }
    for (place, path) in &plan.paths {
        let new = &mut plan.updates[*place].new;
        *new = targets[&(*new, path)];
    }
    Ok(())
}

/// Whether the proof alone, all of it, leads from `root` to the claimed ref.
fn proves(hash: HashFn, root: Cid, path: &Path, claim: &Resolved) -> bool {
    let (mut resolver, mut step) = Resolver::new(hash, root, path.clone());
    for block in &claim.proof {
        match step {
            Step::Read(cid) if hash.verifies(cid.hash().digest(), block) => {
                step = resolver.supply(block)
            }
            _ => return false,
        }
    }
    step == Step::Found(claim.target)
}
