//! Auditing a store, and finding what its roots keep alive.

use alloc::{collections::BTreeMap, sync::Arc, vec::Vec};
use core::fmt;

use cid::Cid;
use hashbrown::HashMap;

use crate::dag::{Closure, Dag, Graph, Node, NodeSet};
use crate::error::Error;
use crate::format::{Holes, Multihash, Name};
use crate::machine::{Config, Machine, Port, Progress, Stage};
use crate::store::request;

/// What [`verify`] found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Verified {
    /// The counts of what was checked.
    pub progress: Progress,
    /// How many names were checked.
    pub names: usize,
    /// Blocks that do not match their hash. One that no name reaches appears as a raw CID.
    pub damaged: Vec<Cid>,
    /// Blocks that a name reaches, or the store lists, but that are gone.
    pub missing: Vec<Cid>,
    /// The names that reach a damaged or missing block.
    pub affected: Vec<Name>,
    /// The names that are thin or partial. A hole is no damage.
    pub holes: BTreeMap<Name, Holes>,
}

impl Verified {
    /// Whether nothing is wrong.
    pub fn is_ok(&self) -> bool {
        self.damaged.is_empty() && self.missing.is_empty()
    }
}

/// Hashes every block and checks the closure of every name.
///
/// It has the store [discard](crate::Store::discard) the bad blocks, if the store can, so that the
/// next pull or import that carries them mends it.
pub fn verify(config: Config) -> Machine<Verified> {
    Machine::new(config.limits, |port| audit(port, config))
}

async fn audit(port: Port, config: Config) -> Result<Verified, Error> {
    port.enter(Stage::Checking);
    let mut dag = Dag::open(&port, &config).await?;
    let mut names = dag.names().await?;
    let (count, holes, mut holed) = (names.len(), dag.holes_of(&names), Vec::new());
    for (name, holes) in &holes {
        holed.extend(dag.graph.nodes(&names.remove(name))?.pop().map(|tip| (name, tip, holes)));
    }
    let roots = dag.graph.nodes(names.values())?;
    let mut closure = Closure::deep();
    let mut bad = closure.walk(&mut dag, &roots).await?.into_absent()?;
    let broken = Closure::above(&mut dag, &roots, &bad).await?;

    let affected = names.keys().zip(roots).filter(|&(_, root)| broken.contains(root));
    let (mut affected, mut sound) =
        (Vec::from_iter(affected.map(|it| it.0.clone())), NodeSet::default());
    for (name, tip, holes) in holed {
        let is_broken = if holes.is_partial() {
            let mut own = Closure::deep();
            let gaps = dag.audit(&mut own, tip, holes).await?.into_absent()?;
            sound.add_all(own.settled());
            bad.extend(&gaps);
            !gaps.is_empty()
        } else {
            let roots = dag.holdings(&[tip], holes).await?;
            bad.extend(closure.walk(&mut dag, &roots).await?.into_absent()?);
            let broken = Closure::above(&mut dag, &roots, &bad).await?;
            roots.into_iter().any(|root| broken.contains(root))
        };
        affected.extend(is_broken.then(|| name.clone()));
    }
    affected.sort();

    sound.add_all(closure.settled());
    let strays = strays(&mut dag, sound, &bad).await?;
    bad.extend(closure.walk(&mut dag, &strays).await?.absent);

    // A store that cannot be changed can still be audited.
    _ = dag.discard(&bad).await;
    let (damaged, missing): (Vec<_>, Vec<_>) =
        bad.into_iter().partition(|&node| dag.damaged.contains(node));
    Ok(Verified {
        progress: port.progress(),
        names: count,
        damaged: dag.graph.sorted_cids(&damaged),
        missing: dag.graph.sorted_cids(&missing),
        affected,
        holes,
    })
}

/// The stored blocks that are neither `sound` nor `bad`, and so under no name.
async fn strays(dag: &mut Dag, mut sound: NodeSet, bad: &[Node]) -> Result<Vec<Node>, Error> {
    // It is only a hint, and a host may not know the request.
    let stored = dag.port.request(request::BlockCount {}).await.unwrap_or_default();
    // A partial name counts its blocks for itself.
    if !dag.graph.takes_foreign && stored == Some(dag.port.progress().checked_blocks) {
        return Ok(Vec::new());
    }
    bad.iter().for_each(|&node| _ = sound.insert(node));
    let mut strays = Vec::new();
    for keys in dag.port.ask(request::Keys {}).await?.unwrap_or_default().chunks(Graph::WARM) {
        dag.graph.warm(keys.iter().map(Multihash::digest));
        for key in keys {
            strays.extend(Some(dag.graph.raw(key)?).filter(|&node| !sound.contains_block(node)));
        }
    }
    Ok(strays)
}

/// The closures of some roots, as a garbage collector needs them.
#[derive(Clone)]
pub struct Reachable(Arc<Live>);

struct Live {
    graph: Graph,
    /// The nodes whose whole closures are live.
    whole: NodeSet,
    all: NodeSet,
}

impl Reachable {
    /// Whether the block is in some closure.
    pub fn has_block(&self, key: &Multihash) -> bool {
        key.code() == self.0.graph.hash().code() && self.has_digest(key.digest())
    }

    /// For each of `digests`, whether the block is in some closure.
    #[cfg(any(feature = "disk", feature = "http", feature = "s3"))]
    pub(crate) fn has_digests<'a>(
        &self,
        digests: impl Iterator<Item = &'a [u8]> + Clone,
    ) -> impl Iterator<Item = bool> {
        self.0.graph.warm(digests.clone());
        digests.map(|digest| self.has_digest(digest))
    }

    fn has_digest(&self, digest: &[u8]) -> bool {
        let Live { graph, all: nodes, .. } = &*self.0;
        graph.find_block(digest).is_some_and(|node| nodes.contains_block(node))
    }

    /// Whether the node is in some closure, and its own closure is too.
    pub fn has_node(&self, cid: &Cid) -> bool {
        let Live { graph, whole, all } = &*self.0;
        graph
            .find(cid)
            .is_some_and(|node| whole.contains(node) || node.leaf && all.contains_block(node))
    }
}

impl fmt::Debug for Reachable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reachable").finish_non_exhaustive()
    }
}

/// Marks the closures of `roots`, which must be complete, and what is left of those of `former`.
///
/// A missing or damaged node under `roots` is an error, since it would hide live blocks.
pub fn reachable(roots: Vec<Cid>, former: Vec<Cid>, config: Config) -> Machine<Reachable> {
    let whole = |cids: Vec<Cid>| cids.into_iter().map(|cid| (cid, Holes::default())).collect();
    reachable_with(whole(roots), whole(former), config)
}

/// Like [`reachable`], for targets with holes. A block that is stored in place of a missing ref is
/// marked too, so that the hole can be closed.
pub fn reachable_with(
    roots: Vec<(Cid, Holes)>,
    former: Vec<(Cid, Holes)>,
    config: Config,
) -> Machine<Reachable> {
    Machine::new(config.limits, |port| async move {
        port.enter(Stage::Checking);
        let mut dag = Dag::open(&port, &config).await?;
        let (mut closure, mut complete, mut rest) = (Closure::default(), Vec::new(), Vec::new());
        for (holes, tips) in by_holes(roots) {
            let tips = dag.graph.nodes(&tips)?;
            for &tip in tips.iter().filter(|_| holes.is_partial()) {
                dag.audit(&mut Closure::default(), tip, &holes).await?.require_none(&dag)?;
            }
            let roots = dag.holdings(&tips, &holes).await?;
            if holes.is_partial() { rest.extend(roots) } else { complete.extend(roots) }
        }
        closure.require(&mut dag, &complete).await?;
        complete.clear();
        for (holes, tips) in by_holes(former) {
            let tips = dag.graph.known(&tips);
            let roots = dag.holdings(&tips, &holes).await?;
            if holes.is_whole() { complete.extend(roots) } else { rest.extend(roots) }
        }
        // No mark may go on vouching for a closure that has lost a part.
        let lost: Vec<_> = closure.walk(&mut dag, &complete).await?.nodes().collect();
        dag.discard(&lost).await?;
        let whole = closure.settled().clone();
        let mut beyond = Closure::beyond(whole.clone());
        beyond.walk(&mut dag, &rest).await?;
        let all = beyond.settled().clone();
        Ok(Reachable(Arc::new(Live { graph: dag.graph, whole, all })))
    })
}

/// Targets with the same record share one walk of their history.
fn by_holes(targets: Vec<(Cid, Holes)>) -> HashMap<Holes, Vec<Cid>> {
    let mut groups = HashMap::<_, Vec<_>>::new();
    targets.into_iter().for_each(|(target, holes)| groups.entry(holes).or_default().push(target));
    groups
}
