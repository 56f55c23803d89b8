//! A sink from the first `pack` until nothing more can be had.

use alloc::vec::Vec;

use cid::Cid;

use super::gate::Gate;
use super::holes::Claims;
use super::negotiate::Terms;
use super::plan::Plan;
use crate::dag::{BlockSet, Closure, Dag, Intake, Node, Proof, without_repeats};
use crate::error::Error;
use crate::machine::Stage;
use crate::pack::{Refusal, Unpacker};
use crate::session::peer::{Peer, out_of_turn};
use crate::store::request;
use crate::wire::{Capability, Message};

/// Returns which of the wanted roots are complete, and the refs that the others lack.
pub(super) async fn receive(
    peer: &mut Peer,
    dag: &mut Dag,
    plan: &Plan,
    terms: &Terms,
) -> Result<(Proof, Vec<Cid>), Error> {
    let goes_on = peer.can(Capability::Repair);
    dag.graph.takes_foreign = plan.has_holes;
    let mut receiver = Receiver::new(peer, dag, plan.repair);
    receiver.intake.spoiled = goes_on.then(BlockSet::default);
    if !plan.updates.is_empty() {
        let names: Vec<_> = plan.updates.iter().map(|update| update.name.clone()).collect();
        receiver.intake.receipt_for = plan.delivered.is_some().then(|| names[..].into());
        receiver.dag.port.ask(request::Intend { names }).await?;
    }
    receiver.dag.ancestry.listening = plan.updates.iter().any(|update| update.old.is_some());
    // They are read in any case, to judge the moves. If one is damaged, it can still be asked for.
    let olds =
        receiver.dag.graph.known(plan.updates.iter().filter_map(|update| update.old.as_ref()));
    receiver.dag.load_ancestry(olds).await?;
    receiver.dag.discard_met().await;
    receiver.intake.closure.anchor(receiver.dag, &terms.targets, &terms.ancestors).await?;

    let mut check = Check {
        gate: plan.delivered.as_ref().map(|delivered| Gate::new(delivered, terms, plan)),
        deep: plan.repair.then(Closure::deep),
    };
    receiver.first_pack(terms, plan.has_holes).await?;
    if plan.has_holes {
        return receiver.complete_with_holes(plan, terms, check.gate).await;
    }
    let mut arrived = terms.roots.clone();
    loop {
        receiver.peer.port.enter(Stage::Checking);
        let absent = check.absent(receiver.dag, &mut receiver.intake, &arrived).await?;
        if absent.is_empty() && receiver.dag.discard_met().await {
            // The check has trusted a mark above the damage, so it starts over.
            (receiver.intake.closure, arrived) = (Closure::default(), terms.roots.clone());
            continue;
        } else if absent.is_empty() {
            break;
        }
        let asked = receiver.ask(&absent)?;
        receiver.pack(&asked).await?;

        let withheld: Vec<_>;
        (arrived, withheld) =
            asked.into_iter().partition(|&node| receiver.intake.received.contains(node));
        if !withheld.is_empty() && !goes_on {
            return Err(Error::Incomplete { missing: receiver.dag.graph.cids(&withheld) });
        }
    }
    let Receiver { dag, mut intake, .. } = receiver;
    let (proof, gaps) = check.closure(&mut intake).prove(dag, &terms.roots).await?;
    Ok((proof, dag.graph.sorted_cids(&gaps.into_absent()?)))
}

/// Takes a pack of `roots` that may hold no section.
pub(super) async fn receive_nothing(
    peer: &mut Peer,
    dag: &mut Dag,
    roots: &[Node],
) -> Result<(), Error> {
    Receiver { unpacker: Unpacker::for_nothing(), ..Receiver::new(peer, dag, false) }
        .pack(roots)
        .await
        .map(drop)
}

/// How a sink finds what it still lacks.
struct Check<'a> {
    /// In a push.
    gate: Option<Gate<'a>>,
    /// In a repair, the walk that hashes every block.
    deep: Option<Closure>,
}

impl Check<'_> {
    fn closure<'a>(&'a mut self, intake: &'a mut Intake) -> &'a mut Closure {
        self.deep.as_mut().unwrap_or(&mut intake.closure)
    }

    /// The nodes to ask for, now that `roots` have had their pack. None is ever asked for twice.
    async fn absent(
        &mut self,
        dag: &mut Dag,
        intake: &mut Intake,
        roots: &[Node],
    ) -> Result<Vec<Node>, Error> {
        intake.closure.retry(roots);
        self.deep.iter_mut().for_each(|deep| deep.retry(roots));
        let mut absent = match &mut self.gate {
            Some(gate) => gate.screen(dag, &intake.received, &mut intake.closure).await?,
            None => Vec::new(),
        };
        self.closure(intake).withhold(&absent);
        let gaps = self.closure(intake).walk(dag, &[]).await?.into_absent()?;

        // What a repair finds absent may lie under a mark, which must go as well.
        let suspect = if self.deep.is_some() { gaps.clone() } else { Vec::new() };
        absent.extend(gaps);
        Self::prepare_asking(dag, intake, absent, suspect).await
    }

    /// Makes way for the `absent` nodes, and returns those that can still come.
    async fn prepare_asking(
        dag: &mut Dag,
        intake: &Intake,
        mut absent: Vec<Node>,
        mut suspect: Vec<Node>,
    ) -> Result<Vec<Node>, Error> {
        // The source will not send a block twice, so one that the store has lost is past mending.
        if let Some(&lost) = absent.iter().find(|&&node| intake.received.contains(node)) {
            dag.discard(&[lost]).await?;
            return Err(Error::Damaged(dag.graph.cid(lost)));
        }
        suspect.extend(absent.iter().filter(|&&node| dag.damaged.contains(node)));
        dag.discard(&without_repeats(suspect)).await?;
        absent.retain(|&node| !intake.spoiled.as_ref().is_some_and(|set| set.contains(node)));
        Ok(absent)
    }
}

struct Receiver<'a> {
    peer: &'a mut Peer,
    dag: &'a mut Dag,
    intake: Intake,
    unpacker: Unpacker,
}

impl<'a> Receiver<'a> {
    fn new(peer: &'a mut Peer, dag: &'a mut Dag, distrust: bool) -> Self {
        let intake = Intake::for_packs(dag, distrust);
        Self { peer, dag, intake, unpacker: Unpacker::default() }
    }

    /// Asks for what the names lack until nothing more can be had, and finds their holes.
    async fn complete_with_holes(
        mut self,
        plan: &Plan,
        terms: &Terms,
        mut gate: Option<Gate<'_>>,
    ) -> Result<(Proof, Vec<Cid>), Error> {
        let mut claims = Claims::new(self.dag, plan, terms)?;
        loop {
            self.peer.port.enter(Stage::Checking);
            let absent = claims.absent(self.dag, &self.intake, gate.as_mut()).await?;
            let suspect = if plan.repair { absent.clone() } else { Vec::new() };
            let absent = Check::prepare_asking(self.dag, &self.intake, absent, suspect).await?;
            if absent.is_empty() && claims.retreat(self.dag).await? {
                continue;
            } else if absent.is_empty() {
                return claims.conclude(self.dag).await;
            }
            let asked = self.ask(&absent)?;
            let mut opening = self.peer.recv().await?;
            if let Message::Holes(holes) = opening {
                claims.declare(self.dag, holes);
                opening = self.peer.recv().await?;
            }
            self.open_pack(opening, &asked).await?;
        }
    }

    /// Sends `missing`, and returns its refs in their order.
    fn ask(&mut self, absent: &[Node]) -> Result<Vec<Node>, Error> {
        let missing = self.dag.graph.sorted_cids(absent);
        let asked = self.dag.graph.nodes(&missing)?;
        self.peer.send(&Message::Missing(missing));
        self.peer.port.count(|progress| progress.repair_rounds += 1);
        Ok(asked)
    }

    /// Receives the pack of the wanted roots, and has it sent again if its bases are of no use.
    async fn first_pack(&mut self, terms: &Terms, has_holes: bool) -> Result<(), Error> {
        if self.peer.can(Capability::Delta) {
            self.unpacker.take_bases(terms.acked.clone(), &mut self.intake);
        }
        let Some(Refusal { sections, bases }) = self.pack(&terms.roots).await? else {
            return Ok(());
        };
        self.peer.send(&Message::Again { sections });
        self.peer.port.count(|progress| progress.repair_rounds += 1);

        // If the fault is here, the marks go, and the check of the closure asks for what is bad.
        // A store that cannot forget a block is left no worse than it was.
        let mut bad = Vec::new();
        self.dag.read(&bases, |_, base, block| bad.extend(block.is_none().then_some(base))).await?;
        // An absent base may be a hole.
        bad.retain(|&base| !has_holes || self.dag.damaged.contains(base));
        if !bad.is_empty() && self.dag.discard(&bad).await.is_ok() {
            self.intake.closure.anchor(self.dag, &terms.targets, &terms.ancestors).await?;
        }
        self.pack(&terms.roots).await.map(drop)
    }

    /// Receives and stores one pack. Whatever goes wrong, the blocks that were verified are kept.
    async fn pack(&mut self, roots: &[Node]) -> Result<Option<Refusal>, Error> {
        let opening = self.peer.recv().await?;
        self.open_pack(opening, roots).await
    }

    async fn open_pack(
        &mut self,
        opening: Message,
        roots: &[Node],
    ) -> Result<Option<Refusal>, Error> {
        match opening {
            Message::Pack | Message::Batches => self.peer.port.enter(Stage::Transferring),
            other => return Err(out_of_turn("pack", &other)),
        }
        self.unpacker.read(self.dag, &mut self.peer.decoder, &mut self.intake, roots).await
    }
}
