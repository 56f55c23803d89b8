//! A sink's check, in a session whose closures may have holes.

use alloc::{collections::BTreeMap, vec::Vec};

use cid::Cid;
use hashbrown::HashSet;

use super::gate::Gate;
use super::negotiate::Terms;
use super::plan::Plan;
use crate::dag::{Claim, Dag, Excuse, Found, Intake, Node, NodeSet, Proof, Scrutiny, Trees};
use crate::error::{Error, Unsupported};
use crate::format::{Holes, Name};

/// What a sink accepts.
#[derive(Clone, Copy, Default)]
pub(super) struct Tolerance {
    /// Whether new revisions may come without their trees.
    pub(super) thin: bool,
    /// Whether links may lead out of the DAG.
    pub(super) partial: bool,
    pub(super) depth: Option<u64>,
}

/// Each name is checked by itself, since a hole of one excuses nothing for another.
pub(super) struct Claims<'a> {
    plan: &'a Plan,
    claims: Vec<(Claim, Option<Found>)>,
    asked: NodeSet,
    retreats: usize,
    /// By advertised name, what the source has said that it lacks.
    declared: BTreeMap<Name, HashSet<Node>>,
}

impl<'a> Claims<'a> {
    /// The most roots of other names that one check looks under.
    const ANCHORS: usize = 16;

    pub(super) fn new(dag: &mut Dag, plan: &'a Plan, terms: &Terms) -> Result<Self, Error> {
        let mut claims = Vec::new();
        for (place, update) in plan.updates.iter().enumerate() {
            let tip = dag.graph.node(&update.new)?;
            let is_derived = plan.derived.iter().any(|derived| derived.place == place);
            let mut claim = Claim::new(dag, &update.name, update.old.filter(|_| !is_derived), tip);
            let offered = plan.offers.get(&update.name).map(|(_, holes)| holes.clone());
            let Holes { thin, kept, missing, count, .. } = offered.unwrap_or_default();
            claim.offered = Holes { missing, count, ..Holes::default() };
            if plan.tolerance.thin && dag.holed.is_some() {
                (claim.offered.thin, claim.offered.kept) = (thin, kept);
            }
            claim.trees = Trees::Offered(plan.tolerance.depth);
            claim.anchors = terms.targets.iter().copied().take(Self::ANCHORS).collect();
            if plan.repair {
                claim.scrutiny = Scrutiny::Hash;
            } else if claim
                .own
                .as_ref()
                .is_some_and(|(old, own)| own.is_partial() && (*old == tip || count < own.count))
            {
                claim.scrutiny = Scrutiny::Close;
            }
            claims.push((claim, None));
        }
        Ok(Self { plan, claims, asked: NodeSet::default(), retreats: 0, declared: BTreeMap::new() })
    }

    /// The nodes to ask for. None is ever asked for twice.
    pub(super) async fn absent(
        &mut self,
        dag: &mut Dag,
        intake: &Intake,
        mut gate: Option<&mut Gate<'_>>,
    ) -> Result<Vec<Node>, Error> {
        let (mut absent, arrived) = (Vec::new(), intake.arrived());
        for (claim, found) in &mut self.claims {
            let has_come = |&node: &Node| intake.received.contains(node);
            if found.as_ref().is_some_and(|found| !found.absent.iter().any(has_come)) {
                continue;
            }
            if self.retreats < 2 && claim.own.as_ref().is_some_and(|(_, own)| own.is_partial()) {
                claim.arrived.clone_from(&arrived);
            }
            if let Some(gate) = &mut gate {
                let known = claim.known(dag).await?;
                let line = dag.line(&[claim.tip], u64::MAX, |node| !known.contains(node)).await?;
                claim.hidden = gate.hidden(dag, &intake.received, line.revisions).await?;
            }
            let mut survey = claim.survey(dag).await?;
            survey.closure.pass(dag, &intake.received).await?;
            if let Some(gate) = &mut gate {
                let barred = gate.screen(dag, &intake.received, &mut survey.closure).await?;
                survey.closure.withhold(&barred);
            }
            let lacking = found.insert(survey.walk(dag).await?).absent.iter().copied();
            // A hole that is left open counts as absent even if its block has come for another name.
            let lacking = lacking.filter(|node| !has_come(node) || dag.damaged.contains(*node));
            absent.extend(lacking.filter(|&node| !node.is_foreign() && self.asked.insert(node)));
        }
        Ok(absent)
    }

    /// Leaves holes open where closing them has led to blocks that nobody can give or excuse: first
    /// those whose blocks were here, and then all. Returns whether there is more to check.
    pub(super) async fn retreat(&mut self, dag: &mut Dag) -> Result<bool, Error> {
        self.retreats += 1;
        let mut any = false;
        for (claim, found) in self.claims.iter_mut().filter(|_| self.retreats <= 2) {
            let Some(set) = claim.own.as_ref().and_then(|(_, own)| own.missing) else { continue };
            let offer = self.plan.offers.get(&claim.name).filter(|(_, holes)| holes.is_partial());
            let declared = offer.and_then(|(name, _)| self.declared.get(name));
            let mut open = found.as_ref().map(|found| found.absent.clone()).unwrap_or_default();
            open.retain(|node| {
                !(node.is_foreign() && offer.is_some()
                    || declared.is_some_and(|it| it.contains(node)))
            });
            if dag.recorded(&[set], &open).await?.len() < open.len() {
                (claim.scrutiny, claim.arrived, *found, any) =
                    (Scrutiny::Trust, Vec::new(), None, true);
            }
        }
        Ok(any)
    }

    pub(super) fn declare(&mut self, dag: &Dag, holes: BTreeMap<Name, Vec<Cid>>) {
        for (name, refs) in holes {
            let asked = refs.iter().filter_map(|cid| dag.graph.find(cid));
            let asked = Vec::from_iter(asked.filter(|&node| self.asked.contains(node)));
            if !asked.is_empty() && self.plan.offered.contains_key(&name) {
                self.declared.entry(name).or_default().extend(asked);
            }
        }
    }

    /// What the names may point at, and the refs that the others lack.
    pub(super) async fn conclude(self, dag: &mut Dag) -> Result<(Proof, Vec<Cid>), Error> {
        let (mut proof, mut missing, none) = (Proof::default(), Vec::new(), HashSet::new());
        for (claim, found) in self.claims {
            let Some(found) = found else { continue };
            let offer = self.plan.offers.get(&claim.name);
            let excuse = match offer.filter(|(_, holes)| holes.is_partial()) {
                Some((name, _)) => Excuse::Declared(self.declared.get(name).unwrap_or(&none)),
                None => Excuse::None,
            };
            let gaps = claim.conclude(dag, found, excuse, &mut proof).await?;
            if !gaps.is_empty()
                && offer.is_some()
                && self.plan.tolerance.thin
                && dag.holed.is_none()
            {
                return Err(Unsupported::Holes.into());
            }
            missing.extend(gaps);
        }
        Ok((proof, dag.graph.sorted_cids(&missing)))
    }
}
