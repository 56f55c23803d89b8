//! Auditing a store, and finding what its roots keep alive.

use alloc::{sync::Arc, vec::Vec};
use core::fmt;

use cid::Cid;

use crate::dag::{Closure, Dag, Graph, Node, NodeSet};
use crate::error::Error;
use crate::format::{Multihash, Name};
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
    let names = port.names().await?;
    let roots = dag.graph.nodes(names.values())?;
    let mut closure = Closure::deep();
    let mut bad = closure.walk(&mut dag, &roots).await?.into_absent()?;
    let broken = Closure::above(&mut dag, &roots, &bad).await?;

    let strays = strays(&mut dag, closure.settled().clone(), &bad).await?;
    bad.extend(closure.walk(&mut dag, &strays).await?.absent);

    // A store that cannot be changed can still be audited.
    _ = dag.discard(&bad).await;
    let (damaged, missing): (Vec<_>, Vec<_>) =
        bad.into_iter().partition(|&node| dag.damaged.contains(node));
    let affected = names.keys().zip(roots).filter(|&(_, root)| broken.contains(root));
    Ok(Verified {
        progress: port.progress(),
        names: names.len(),
        damaged: dag.graph.sorted_cids(&damaged),
        missing: dag.graph.sorted_cids(&missing),
        affected: affected.map(|(name, _)| name.clone()).collect(),
    })
}

/// The stored blocks that are neither `sound` nor `bad`, and so under no name.
async fn strays(dag: &mut Dag, mut sound: NodeSet, bad: &[Node]) -> Result<Vec<Node>, Error> {
    // It is only a hint, and a host may not know the request.
    let stored = dag.port.request(request::BlockCount {}).await.unwrap_or_default();
    if stored == Some(dag.port.progress().checked_blocks) {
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
pub struct Reachable(Arc<(Graph, NodeSet)>);

impl Reachable {
    /// Whether the block is in some closure.
    pub fn has_block(&self, key: &Multihash) -> bool {
        key.code() == self.0.0.hash().code() && self.has_digest(key.digest())
    }

    /// For each of `digests`, whether the block is in some closure.
    #[cfg(any(feature = "disk", feature = "s3"))]
    pub(crate) fn has_digests<'a>(
        &self,
        digests: impl Iterator<Item = &'a [u8]> + Clone,
    ) -> impl Iterator<Item = bool> {
        self.0.0.warm(digests.clone());
        digests.map(|digest| self.has_digest(digest))
    }

    fn has_digest(&self, digest: &[u8]) -> bool {
        let (graph, nodes) = &*self.0;
        graph.find_block(digest).is_some_and(|node| nodes.contains_block(node))
    }

    /// Whether the node is in some closure, and so its own closure is too.
    pub fn has_node(&self, cid: &Cid) -> bool {
        let (graph, nodes) = &*self.0;
        graph
            .find(cid)
            .is_some_and(|node| nodes.contains(node) || node.leaf && nodes.contains_block(node))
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
    Machine::new(config.limits, |port| async move {
        port.enter(Stage::Checking);
        let mut dag = Dag::open(&port, &config).await?;
        let (roots, former) = (dag.graph.nodes(&roots)?, dag.graph.known(&former));
        let mut closure = Closure::default();
        closure.require(&mut dag, &roots).await?;
        // No mark may go on vouching for a closure that has lost a part.
        let lost: Vec<_> = closure.walk(&mut dag, &former).await?.nodes().collect();
        dag.discard(&lost).await?;
        Ok(Reachable(Arc::new((dag.graph, closure.settled().clone()))))
    })
}
