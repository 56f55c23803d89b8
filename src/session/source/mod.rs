//! The source: it advertises names, acks haves and sends packs.

mod acks;
mod exposure;
mod holes;
mod partners;
mod push;

use alloc::{borrow::Cow, boxed::Box, collections::BTreeMap, vec::Vec};
use core::mem;

use bytes::{BufMut, Bytes};
use cid::Cid;
use hashbrown::HashSet;

pub(super) use push::{preview_push, push};

use super::peer::{Peer, out_of_turn};
use super::{Policy, Report};
use crate::dag::{Dag, Node, without_repeats};
use crate::error::{Error, Limit, NotFound, Violation};
use crate::format::{Holes, Name, Path, Selection};
use crate::machine::Stage;
use crate::pack::{Bases, Batcher, Framing, Packer, Rules};
use crate::wire::{Capability, Message, Op, Refs, Resolved, Want, Wanted};
use acks::Acks;
use exposure::Exposure;

const MAX_ROUNDS: u32 = 32;

/// Serves a pull.
pub(super) async fn serve(peer: &mut Peer, policy: &Policy) -> Result<Report, Error> {
    let mut dag = peer.begin().await?;
    let refs = dag.names_in(&peer.narrow(&policy.expose)).await?;
    let advertised = advertise(peer, &dag, Refs { refs, ..Refs::default() });
    let holes =
        if peer.can(Capability::Holes) { dag.holes_of(&advertised) } else { BTreeMap::new() };

    let exposure = Exposure::new(Cow::Borrowed(&advertised), policy.any_ref);
    let sent = Source::new(peer, &mut dag, Op::Pull, exposure, policy.expose.clone()).run().await?;
    Ok(Report { missing: sent.lost, holes, ..Report::new(Op::Pull, advertised, Vec::new()) })
}

/// A name with holes is advertised even to a peer that knows none, or its mirror would delete it.
fn advertise(peer: &Peer, dag: &Dag, mut refs: Refs) -> BTreeMap<Name, Cid> {
    if peer.can(Capability::Holes) {
        refs.holes = dag.holes_of(&refs.refs);
    }
    refs.partial &= refs.holes.values().any(Holes::is_partial);
    peer.send(&refs);
    refs.refs
}

/// What came of a source's part.
struct Sent {
    /// The bindings that the sink wanted.
    wanted: BTreeMap<Name, Cid>,
    /// The refs that could not be read.
    lost: Vec<Cid>,
}

/// A source from its advertisement to the sink's `done`.
struct Source<'a> {
    peer: &'a mut Peer,
    dag: &'a mut Dag,
    op: Op,
    exposure: Exposure<'a>,
    /// Whether the sink's selection may have kept some exposed names out of the advertisement.
    is_narrowed: bool,
    /// The exposed names, once a have may lie under one that was left out. They are not served, but
    /// they vouch for haves and give bases.
    wider: Option<Exposure<'a>>,
    acks: Acks,
    /// Those of the advertised names.
    holes: BTreeMap<Name, Holes>,
    /// All that was acked, in order.
    acked: Vec<Node>,
    /// Each wanted path, with its root and where it leads.
    paths: Vec<(Cid, Path, Node)>,
}

impl<'a> Source<'a> {
    /// Only haves that names in `scope` reach, or once pointed at, are acked.
    fn new(
        peer: &'a mut Peer,
        dag: &'a mut Dag,
        op: Op,
        exposure: Exposure<'a>,
        scope: Selection,
    ) -> Self {
        let mut acks = Acks::new(scope, op == Op::Pull && !exposure.any_ref);
        acks.forgives = op == Op::Push && peer.can(Capability::Holes);
        let holes = dag.holes_of(&exposure.advertised);
        dag.graph.takes_foreign = holes.values().any(Holes::is_partial);
        let (is_narrowed, (wider, acked, paths)) = (peer.selection.is_some(), Default::default());
        Self { peer, dag, op, exposure, is_narrowed, wider, acks, holes, acked, paths }
    }

    async fn run(mut self) -> Result<Sent, Error> {
        let mut want = self.recv_want().await?;
        self.acks.has_holes = want.holes || self.meets_holes(&want);
        let wanted = mem::take(&mut want.roots);
        self.peer.port.enter(Stage::Negotiating);
        let (filter, have) = match self.peer.recv().await? {
            Message::Filter(filter) => (Some(filter), self.peer.recv().await?),
            other => (None, other),
        };
        let mut rules = Rules { filter, ..Rules::default() };
        rules.lost = self.peer.can(Capability::Repair).then(Vec::new);
        let mut lost = Vec::new();
        if let Some(roots) = self.negotiate(wanted, have, &mut rules).await? {
            match self.acks.has_holes {
                true => self.cut(&mut rules, &roots, &want).await?,
                false => rules.exclusion.prepare(self.dag, &roots).await?,
            }
            let framing = self.framing(&roots).await?;
            let mut packer = Packer::new(self.dag, framing, rules);
            self.transfer(&mut packer, &roots).await?;
            lost = self.dag.graph.sorted_cids(&packer.rules.lost.unwrap_or_default());
            lost.dedup();
        }
        Ok(Sent { wanted: want.names, lost })
    }

    async fn recv_want(&mut self) -> Result<Want, Error> {
        let want = match self.peer.recv().await? {
            Message::Want(want) => want,
            other => return Err(out_of_turn("want", &other)),
        };
        if !want.names.iter().all(|(name, cid)| self.exposure.advertises(name, cid)) {
            return Err(
                Violation::Contradiction("it wants a binding that was not advertised").into()
            );
        }
        if !want.force.iter().all(|name| want.names.contains_key(name)) {
            return Err(Violation::Contradiction("it forces a name that it does not want").into());
        }
        if want.depth.is_some() && !want.holes {
            return Err(Violation::Contradiction("it wants a depth, and no holes").into());
        }
        if want.roots.iter().filter(|root| root.path.is_some()).count() > self.dag.limits.paths {
            return Err(Error::limit(Limit::Paths, self.dag.limits.paths));
        }
        Ok(want)
    }

    /// Answers haves. Returns the roots of the pack, unless a push server refuses it early.
    async fn negotiate(
        &mut self,
        mut wanted: Vec<Wanted>,
        mut next: Message,
        rules: &mut Rules,
    ) -> Result<Option<Vec<Node>>, Error> {
        let mut pack_roots = Vec::new();
        for round in 1.. {
            let (haves, last) = match next {
                Message::Have { .. } if round > MAX_ROUNDS => {
                    return Err(Error::limit(Limit::Rounds, MAX_ROUNDS as usize));
                }
                Message::Have { roots, last } => (roots, last),
                other => return Err(out_of_turn("have", &other)),
            };
            let mut resolved = Vec::new();
            if round == 1 {
                pack_roots = self.resolve(&mem::take(&mut wanted), &mut resolved).await?;
                self.acks.tips.extend(&pack_roots);
            }
            self.widen(&pack_roots, &haves).await?;
            let exposure = self.wider.as_mut().unwrap_or(&mut self.exposure);
            let (roots, all) =
                self.acks.ack(self.dag, exposure, haves, &mut rules.exclusion).await?;
            if self.peer.can(Capability::Delta) {
                self.acked.extend(self.dag.graph.known(&roots));
            }
            self.peer.send(&Message::Ack { roots, resolved });
            self.peer.port.count(|progress| progress.rounds = round);
            if all || last || !self.peer.can(Capability::Ancestry) {
                break;
            }
            next = match self.peer.recv_or_done().await? {
                None if self.op == Op::Push => return Ok(None),
                next => next.unwrap_or(Message::Done),
            };
        }
        Ok(Some(pack_roots))
    }

    /// Lists the other exposed names, unless each of `haves` that is stored is an advertised target
    /// or lies a little way back from `roots`.
    async fn widen(&mut self, roots: &[Node], haves: &[Cid]) -> Result<(), Error> {
        const NEAR: u64 = 1024;
        if !self.is_narrowed || self.wider.is_some() {
            return Ok(());
        }
        let (advertised, haves) = (&*self.exposure.advertised, self.dag.graph.known(haves));
        let (mut open, _) = self.dag.has(&haves).await?;
        self.exposure.drop_targets(self.dag, &mut open);
        let mut open = HashSet::<_>::from_iter(open);
        self.dag.line(roots, NEAR, |node| !open.remove(&node) && !open.is_empty()).await?;
        if !open.is_empty() {
            let mut names = self.dag.more_names(&self.acks.scope, advertised).await?;
            // The pack is cut only at the missing refs of advertised names.
            names.retain(|name, target| {
                advertised.contains_key(name) || !self.dag.holes_at(name, target).is_partial()
            });
            self.wider = Some(Exposure::new(Cow::Owned(names), self.exposure.any_ref));
        }
        Ok(())
    }

    /// Checks that every wanted root is served, and follows the paths.
    async fn resolve(
        &mut self,
        wanted: &[Wanted],
        resolved: &mut Vec<Resolved>,
    ) -> Result<Vec<Node>, Error> {
        let mut roots = self.dag.graph.nodes(wanted.iter().map(|wanted| &wanted.root))?;
        let mut refused = self.exposure.refused(self.dag, &roots).await?;
        // An advertised target that is absent has been lost, which concerns only its own name.
        if self.peer.can(Capability::Repair) {
            self.exposure.drop_targets(self.dag, &mut refused);
        }
        self.refuse(&refused)?;
        let mut proof_bytes = 0;
        for (root, wanted) in roots.iter_mut().zip(wanted) {
            let Some(path) = &wanted.path else { continue };
            let entry = self.dag.resolve(wanted.root, path).await?;
            if self.acks.has_holes && !self.holes.is_empty() {
                self.check_way(wanted.root, path, &entry).await?;
            }
            proof_bytes += entry.proof.iter().map(Bytes::len).sum::<usize>();
            if proof_bytes > self.dag.limits.frame {
                return Err(Error::limit(Limit::Frame, self.dag.limits.frame));
            }
            // The proofs are held, then encoded, then queued.
            self.peer.port.hold_blocks(3 * proof_bytes);
            *root = self.dag.graph.node(&entry.target)?;
            self.paths.push((wanted.root, path.clone(), *root));
            resolved.push(entry);
        }
        Ok(without_repeats(roots))
    }

    async fn framing(&mut self, roots: &[Node]) -> Result<Framing, Error> {
        if !self.peer.can(Capability::Zstd) || roots.is_empty() {
            return Ok(Framing::Chunks);
        }
        let mut bases = None;
        // A base could be a hole at the sink, or lie behind one here.
        if self.peer.can(Capability::Delta) && (!self.acks.has_holes || self.sets().is_empty()) {
            let mut acked = mem::take(&mut self.acked);
            let advertised = &self.wider.as_ref().unwrap_or(&self.exposure).advertised;
            for have in acked.iter_mut().filter(|have| self.acks.treeless.contains(**have)) {
                *have = self.dag.graph.block_of(*have);
            }
            let partners = partners::find(self.dag, advertised, &acked, roots, &self.paths).await?;
            bases = Some(Bases::new(&acked, partners));
        }
        Ok(Framing::Batches(Box::new(Batcher::new(self.dag, bases, self.peer.config.spawn))))
    }

    /// Sends the pack, and a repair pack for each `missing`.
    async fn transfer(&mut self, packer: &mut Packer, roots: &[Node]) -> Result<(), Error> {
        self.send_pack(packer, roots, false).await?;
        loop {
            let missing = match self.peer.recv_or_done().await? {
                None => return Ok(()),
                Some(Message::Missing(missing)) => missing,
                Some(Message::Again { sections }) if packer.rewind(sections) => {
                    self.peer.port.count(|progress| progress.repair_rounds += 1);
                    self.send_pack(packer, roots, false).await?;
                    continue;
                }
                Some(other) => return Err(out_of_turn("done", &other)),
            };
            self.peer.port.count(|progress| progress.repair_rounds += 1);
            packer.drop_bases();
            let roots = self.admit(&mut packer.rules, &missing).await?;
            self.send_pack(packer, &roots, true).await?;
        }
    }

    /// Checks that the sink may ask for `missing`.
    async fn admit(&mut self, rules: &mut Rules, missing: &[Cid]) -> Result<Vec<Node>, Error> {
        let met = |cid| self.dag.graph.find(cid);
        if let Some(cid) =
            missing.iter().find(|cid| met(cid).is_some_and(|n| rules.sent.contains(n)))
        {
            return Err(Violation::AlreadySent(*cid).into());
        }
        // What the walk has visited lies under the wants, and has no children left to judge.
        let unvisited =
            missing.iter().filter(|cid| !met(cid).is_some_and(|n| rules.visited.contains(n)));
        let unvisited: Vec<_> = unvisited.collect();
        let mut unvisited = self.dag.graph.nodes(unvisited)?;
        let refused = self.exposure.refused(self.dag, &unvisited).await?;
        match self.peer.can(Capability::Repair) {
            true => refused.into_iter().for_each(|node| _ = rules.withheld.insert(node)),
            false => self.refuse(&refused)?,
        }
        if self.acks.has_holes && self.peer.can(Capability::Holes) {
            let missing = self.dag.graph.nodes(missing)?;
            let mut refused = missing.clone();
            // Behind a lost block, nothing can be told from damage.
            let is_sound = rules.lost.as_ref().is_some_and(Vec::is_empty);
            refused.retain(|&node| is_sound && rules.withheld.contains(node));
            self.declare(&missing, &refused).await?;
        }
        unvisited.retain(|&node| !rules.withheld.contains(node));
        if unvisited.iter().any(|&node| !rules.exclusion.prunes(node)) {
            rules.exclusion.finish(self.dag).await?;
        }
        if self.acks.has_holes || !self.holes.is_empty() {
            self.cut_repair(rules, &unvisited).await?;
        }
        Ok(without_repeats(self.dag.graph.nodes(missing)?))
    }

    fn refuse(&self, refused: &[Node]) -> Result<(), Error> {
        refused.first().map_or(Ok(()), |&node| Err(NotFound::Ref(self.dag.graph.cid(node)).into()))
    }

    async fn send_pack(
        &mut self,
        packer: &mut Packer,
        roots: &[Node],
        repair: bool,
    ) -> Result<(), Error> {
        self.peer.port.enter(Stage::Transferring);
        self.peer.send(&packer.opening());
        let written = packer.write(self.dag, roots, repair).await;
        // Even a failed pack is ended, so that the `error` after it can be read.
        self.peer.port.write(|out| out.put_u8(0), Bytes::new());
        written.inspect(|()| self.peer.port.enter(Stage::Checking))
    }
}
