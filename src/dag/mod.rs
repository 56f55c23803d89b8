//! Walks over a store that is only reached through requests.

mod ancestry;
mod approval;
mod bind;
mod chart;
mod claim;
mod closure;
mod commit;
mod exclusion;
mod expand;
mod graph;
mod history;
mod intake;
mod missing;
mod reach;
mod sample;
mod search;
mod set;
mod target;
mod thin;

use alloc::{collections::BTreeMap, vec, vec::Vec};

use bytes::Bytes;
use cid::Cid;
use hashbrown::HashSet;

pub(crate) use ancestry::Ancestry;
pub use bind::{Change, Conflict, Status};
pub(crate) use bind::{Force, Update, bind, delete, join, judge, refuse};
pub(crate) use claim::{Claim, Excuse, Found, Scrutiny, Trees};
pub(crate) use closure::{Closure, Gaps, Proof};
pub use commit::Commit;
pub(crate) use commit::{Draft, Leeway, Parent, commit};
pub(crate) use exclusion::Exclusion;
pub(crate) use expand::Expanded;
pub(crate) use graph::{Graph, Node};
pub(crate) use intake::Intake;
pub(crate) use reach::Reach;
pub(crate) use sample::Sample;
pub(crate) use search::{Effort, Search};
pub(crate) use set::{BlockSet, Boundary, NodeSet, Sections, without_repeats};

use crate::error::{Error, NotFound};
use crate::format::{
    HashFn, Holes, Multihash, Name, Path, Resolver, RevisionLinks, Selection, Spread, Step,
};
use crate::machine::{Config, Limits, Port};
use crate::store::{Mark, request};
use crate::wire::Resolved;
use history::Pace;
use missing::Pages;
use thin::Line;

/// A store, seen as a graph of nodes.
pub(crate) struct Dag {
    pub(crate) port: Port,
    pub(crate) graph: Graph,
    pub(crate) ancestry: Ancestry,
    pub(crate) limits: Limits,
    pub(crate) spread: Option<Spread>,
    /// `None` if the store cannot follow a chain, or that has not paid.
    pace: Option<Pace>,
    /// Blocks that were read and did not match their hash. Such a read counts as absent.
    pub(crate) damaged: BlockSet,
    /// Those of them that the store has not been told of.
    untold: Vec<Node>,
    /// The names with holes, as of [`Self::names`]. `None` if the store records none.
    pub(crate) holed: Option<BTreeMap<Name, (Cid, Holes)>>,
    pages: Pages,
    /// Whether the host approves each move, and hears of it. A job's moves are the host's own.
    pub(crate) consults: bool,
}

impl Dag {
    /// The most keys in one request.
    const BATCH: usize = 4096;

    /// Begins to use the store.
    pub(crate) async fn begin(port: &Port, hash: HashFn, config: &Config) -> Result<Self, Error> {
        port.begin(hash).await?;
        Ok(Self {
            port: port.clone(),
            graph: Graph::new(hash, config.formats.clone()),
            ancestry: Ancestry::default(),
            limits: config.limits,
            spread: config.spread,
            pace: Some(Pace::START),
            damaged: BlockSet::default(),
            untold: Vec::new(),
            holed: None,
            pages: Pages::default(),
            consults: false,
        })
    }

    /// Begins to use the store, under its own hash function.
    pub(crate) async fn open(port: &Port, config: &Config) -> Result<Self, Error> {
        let hash = port.ask(request::Hash {}).await?.unwrap_or_default();
        Self::begin(port, hash, config).await
    }

    /// Where the names point. It also learns their holes.
    pub(crate) async fn names(&mut self) -> Result<BTreeMap<Name, Cid>, Error> {
        self.names_in(&Selection::all()).await
    }

    pub(crate) async fn names_in(
        &mut self,
        selection: &Selection,
    ) -> Result<BTreeMap<Name, Cid>, Error> {
        let mut names = self.port.names_in(selection).await?;
        self.load_holes().await;
        // Each record goes with the target that was read beside it.
        let holed = self.holed.iter().flatten().filter(|(name, _)| selection.matches(name));
        names.extend(holed.map(|(name, (target, _))| (name.clone(), *target)));
        Ok(names)
    }

    /// The names in `selection`, of which those in `known` stay as they were read, holes and all.
    pub(crate) async fn more_names(
        &mut self,
        selection: &Selection,
        known: &BTreeMap<Name, Cid>,
    ) -> Result<BTreeMap<Name, Cid>, Error> {
        let before = self.holed.take();
        let mut names = self.names_in(selection).await?;
        names.extend(known.iter().map(|(name, &target)| (name.clone(), target)));
        if let Some(before) = before {
            let holed = self.holed.get_or_insert_default();
            holed.retain(|name, _| !known.contains_key(name));
            holed.extend(before.into_iter().filter(|(name, _)| known.contains_key(name)));
        }
        Ok(names)
    }

    pub(crate) async fn load_holes(&mut self) {
        // A host may not know the request. A name that wrongly passes for whole fails its checks.
        let holed = self.port.request(request::Holed {}).await.unwrap_or_default();
        let entry = |(name, target, holes)| (name, (target, holes));
        self.holed = holed.map(|holed| holed.into_iter().map(entry).collect());
    }

    /// The holes of `name`, if it points at `target`.
    pub(crate) fn holes_at(&self, name: &Name, target: &Cid) -> Holes {
        let found = self.holed.as_ref().and_then(|holed| holed.get(name));
        found.filter(|(at, _)| at == target).map(|(_, holes)| holes.clone()).unwrap_or_default()
    }

    /// Those of `names` that have holes.
    pub(crate) fn holes_of(&self, names: &BTreeMap<Name, Cid>) -> BTreeMap<Name, Holes> {
        let holed = self.holed.iter().flatten().filter(|(name, _)| names.contains_key(*name));
        holed.map(|(name, (_, holes))| (name.clone(), holes.clone())).collect()
    }

    /// The names that may have lost a block.
    ///
    /// This is also when a store looks for losses, so whatever will bind a name asks it first.
    pub(crate) async fn suspects(&self) -> HashSet<Name> {
        // It is a hint, and a host may not know the request.
        self.port.request(request::Suspects {}).await.unwrap_or_default().into_iter().collect()
    }

    /// Splits `nodes` into those whose blocks are stored and the rest.
    pub(crate) async fn has(&self, nodes: &[Node]) -> Result<(Vec<Node>, Vec<Node>), Error> {
        let mut split = (Vec::new(), Vec::new());
        for batch in nodes.chunks(Self::BATCH) {
            let answer = self.port.ask(request::Has { keys: self.keys(batch) }).await?;
            partition(batch, answer, &mut split);
        }
        Ok(split)
    }

    /// Splits `nodes` into those whose blocks became visible after `mark` and the rest.
    async fn newer(&self, nodes: &[Node], mark: Mark) -> Result<(Vec<Node>, Vec<Node>), Error> {
        let mut split = (Vec::new(), Vec::new());
        for batch in nodes.chunks(Self::BATCH) {
            let answer = self.port.ask(request::Newer { keys: self.keys(batch), mark }).await?;
            partition(batch, answer, &mut split);
        }
        Ok(split)
    }

    /// Splits `nodes` into those that a name in `scope` has marked and the rest.
    pub(crate) async fn marks(
        &self,
        nodes: &[Node],
        scope: &Selection,
    ) -> Result<(Vec<(Node, Mark)>, Vec<Node>), Error> {
        // In the order of digests, each batch keeps to one part of a sorted table.
        let mut order = Vec::from_iter(0..nodes.len());
        order.sort_by_cached_key(|&place| {
            self.graph.digest(nodes[place]).first_chunk().map(|&head| u32::from_be_bytes(head))
        });
        let mut marks = vec![None; nodes.len()];
        for batch in order.chunks(Self::BATCH) {
            let roots = batch.iter().map(|&place| self.graph.cid(nodes[place])).collect();
            let answer = self.port.ask(request::Marks { roots, scope: scope.clone() }).await?;
            batch.iter().zip(answer).for_each(|(&place, mark)| marks[place] = mark);
        }
        let (mut marked, mut rest) = (Vec::new(), Vec::new());
        for (&node, mark) in nodes.iter().zip(marks) {
            match mark {
                Some(mark) => marked.push((node, mark)),
                None => rest.push(node),
            }
        }
        Ok((marked, rest))
    }

    /// Shows `visit` each node in order, with its verified block unless that is absent or damaged.
    pub(crate) async fn read(
        &mut self,
        nodes: &[Node],
        mut visit: impl FnMut(&mut Self, Node, Option<Bytes>),
    ) -> Result<(), Error> {
        self.read_batches(nodes, |dag, nodes, blocks| {
            nodes.iter().zip(blocks).for_each(|(&node, block)| visit(dag, node, block));
        })
        .await
    }

    async fn read_batches(
        &mut self,
        mut nodes: &[Node],
        mut visit: impl FnMut(&mut Self, &[Node], Vec<Option<Bytes>>),
    ) -> Result<(), Error> {
        let (budget, mut slots) = (self.limits.window / 8, 256);
        while !nodes.is_empty() {
            let keys = self.keys(&nodes[..nodes.len().min(slots)]);
            let mut blocks = self.port.ask(request::Get { keys, budget }).await?;
            slots = (2 * blocks.len()).min(Self::BATCH);
            let (answered, rest) = nodes.split_at(blocks.len());
            let claims = answered.iter().zip(&blocks);
            let claims = claims.map(|(&node, block)| {
                (self.graph.digest(node), block.as_deref().unwrap_or_default())
            });
            for place in self.graph.hash().mismatches(&claims.collect::<Vec<_>>(), self.spread) {
                if blocks[place].take().is_some() && self.damaged.insert(answered[place]) {
                    self.untold.push(answered[place]);
                }
            }
            visit(self, answered, blocks);
            nodes = rest;
        }
        Ok(())
    }

    /// The verified block of a node that must be stored.
    pub(crate) async fn read_one(&mut self, node: Node) -> Result<Bytes, Error> {
        let mut found = None;
        self.read(&[node], |_, _, block| found = block).await?;
        found.ok_or_else(|| self.unavailable(node))
    }

    /// The error for a node that could not be read.
    pub(crate) fn unavailable(&self, node: Node) -> Error {
        match self.graph.cid(node) {
            cid if self.damaged.contains(node) => Error::Damaged(cid),
            cid => NotFound::Ref(cid).into(),
        }
    }

    /// Fails unless every one of `nodes` is stored.
    pub(crate) async fn require(&self, nodes: &[Node]) -> Result<(), Error> {
        let (_, absent) = self.has(nodes).await?;
        absent.first().map_or(Ok(()), |&node| Err(self.unavailable(node)))
    }

    /// Has the store drop its marks, and forget its bad copies of `nodes` so that they can be put
    /// again.
    pub(crate) async fn discard(&mut self, nodes: &[Node]) -> Result<(), Error> {
        if nodes.is_empty() {
            return Ok(());
        }
        // Another writer may store an absent block at any moment, and bind a name above it. It
        // never replaces one that is listed, so only such a one is safe to forget.
        let (listed, _) = self.has(nodes).await?;
        let mut bad = Vec::new();
        self.read(&listed, |_, node, block| bad.extend(block.is_none().then_some(node))).await?;
        let mut told = BlockSet::default();
        nodes.iter().for_each(|&node| _ = told.insert(node));
        self.untold.retain(|&node| !told.contains(node));
        self.port.ask(request::Discard { keys: self.keys(&bad) }).await
    }

    /// Discards the damaged blocks that reads have met in passing. Returns whether there were any,
    /// in which case no mark that was read before vouches for anything.
    pub(crate) async fn discard_met(&mut self) -> bool {
        let met = core::mem::take(&mut self.untold);
        // A store that cannot forget a block has no marks either, or must live with them.
        _ = self.discard(&met).await;
        !met.is_empty()
    }

    /// Follows `path` from `root` to a stored block.
    pub(crate) async fn resolve(&mut self, root: Cid, path: &Path) -> Result<Resolved, Error> {
        let not_found = |error| match error {
            Error::NotFound(_) => NotFound::Path(path.clone()).into(),
            error => error,
        };
        let (mut resolver, mut step) = Resolver::new(self.graph.hash(), root, path.clone());
        let mut proof = vec![];
        loop {
            match step {
                Step::Read(cid) => {
                    let node = self.graph.node(&cid)?;
                    let block = self.read_one(node).await.map_err(not_found)?;
                    if let Some(revision) =
                        RevisionLinks::parse(cid.codec(), &block).filter(|_| cid == root)
                    {
                        self.refuse_thin(&cid, revision.root).await?;
                    }
                    step = resolver.supply(&block);
                    proof.push(block);
                }
                Step::Found(target) => {
                    let node = self.graph.node(&target)?;
                    self.require(&[node]).await.map_err(not_found)?;
                    return Ok(Resolved { target, proof });
                }
                Step::NotFound => return Err(NotFound::Path(path.clone()).into()),
            }
        }
    }

    pub(crate) fn keys(&self, nodes: &[Node]) -> Vec<Multihash> {
        nodes.iter().map(|&node| self.graph.key(node)).collect()
    }
}

fn partition(nodes: &[Node], answer: Vec<bool>, (yes, no): &mut (Vec<Node>, Vec<Node>)) {
    for (&node, answer) in nodes.iter().zip(answer) {
        if answer { yes.push(node) } else { no.push(node) }
    }
}
