//! A sink from the first `pack` until nothing is missing.

use alloc::vec::Vec;

use super::gate::Gate;
use super::negotiate::Terms;
use super::plan::{Plan, Trust};
use crate::dag::{Closure, Dag, Intake, Node, Proof};
use crate::error::Error;
use crate::machine::Stage;
use crate::pack::Unpacker;
use crate::session::peer::{Peer, out_of_turn};
use crate::store::request;
use crate::wire::Message;

/// Returns once the closures of the wanted roots are stored.
pub(super) async fn receive(
    peer: &mut Peer,
    dag: &mut Dag,
    plan: &Plan,
    terms: &Terms,
) -> Result<Proof, Error> {
    let mut receiver = Receiver::new(peer, dag, plan.trust == Trust::Verified);
    if !plan.updates.is_empty() {
        let names = plan.updates.iter().map(|update| update.name.clone()).collect();
        receiver.dag.port.ask(request::Intend { names }).await?;
    }
    receiver.dag.lineage.listening = plan.updates.iter().any(|update| update.old.is_some());

    let mut check = match plan.trust {
        Trust::All => Check::Ordinary,
        Trust::Exposed => Check::Gated(Gate::new(receiver.dag, terms, &plan.local)),
        Trust::Verified => Check::Deep(Closure::deep()),
    };
    if plan.trust != Trust::Verified {
        receiver.intake.closure.anchor(receiver.dag, &terms.targets, &terms.ancestors).await?;
    }

    let (mut roots, mut repair) = (terms.roots.clone(), false);
    loop {
        receiver.pack(&roots).await?;
        if repair {
            receiver.delivered(&roots)?;
        }
        receiver.peer.port.enter(Stage::Checking);
        let absent = check.absent(receiver.dag, &mut receiver.intake, &roots).await?;
        if absent.is_empty() {
            return check.closure(&mut receiver.intake).require(receiver.dag, &terms.roots).await;
        }
        let missing = receiver.dag.graph.sorted_cids(&absent);
        (roots, repair) = (receiver.dag.graph.nodes(&missing)?, true);
        receiver.peer.send(&Message::Missing(missing));
        receiver.peer.port.count(|progress| progress.repair_rounds += 1);
    }
}

/// Takes the pack that follows an empty `want`, and stores nothing.
pub(super) async fn receive_nothing(peer: &mut Peer, dag: &mut Dag) -> Result<(), Error> {
    Receiver { unpacker: Unpacker::for_nothing(), ..Receiver::new(peer, dag, false) }
        .pack(&[])
        .await
}

/// How a sink finds what it still lacks.
enum Check {
    Ordinary,
    Gated(Gate),
    Deep(Closure),
}

impl Check {
    fn closure<'a>(&'a mut self, intake: &'a mut Intake) -> &'a mut Closure {
        match self {
            Self::Deep(closure) => closure,
            _ => &mut intake.closure,
        }
    }

    async fn absent(
        &mut self,
        dag: &mut Dag,
        intake: &mut Intake,
        roots: &[Node],
    ) -> Result<Vec<Node>, Error> {
        self.closure(intake).retry(roots);
        let mut absent = match self {
            Self::Gated(gate) => gate.screen(dag, intake).await?,
            _ => Vec::new(),
        };
        let gaps = self.closure(intake).walk(dag, &[]).await?.into_absent()?;

        // The source will not send a block twice, so one that the store has lost is past mending.
        if let Some(&lost) = gaps.iter().find(|&&node| intake.received.contains(node)) {
            dag.discard(&[lost]).await?;
            return Err(Error::Damaged(dag.graph.cid(lost)));
        }
        let deep = matches!(self, Self::Deep(_));
        let suspect: Vec<_> =
            gaps.iter().copied().filter(|&node| deep || dag.damaged.contains(node)).collect();
        dag.discard(&suspect).await?;
        absent.extend(gaps);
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

    /// Receives and stores one pack. Whatever goes wrong, the blocks that were verified are kept.
    async fn pack(&mut self, roots: &[Node]) -> Result<(), Error> {
        match self.peer.recv().await? {
            Message::Pack => self.peer.port.enter(Stage::Transferring),
            other => return Err(out_of_turn("pack", &other)),
        }
        self.unpacker.read(self.dag, &mut self.peer.decoder, &mut self.intake, roots).await
    }

    fn delivered(&self, asked: &[Node]) -> Result<(), Error> {
        let withheld: Vec<_> =
            asked.iter().copied().filter(|&node| !self.intake.received.contains(node)).collect();
        match withheld.is_empty() {
            true => Ok(()),
            false => Err(Error::Incomplete { missing: self.dag.graph.cids(&withheld) }),
        }
    }
}
