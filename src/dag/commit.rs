//! Making a stored tree the next revision of a name.

use alloc::{boxed::Box, string::String, vec::Vec};

use cid::Cid;

use super::{
    Change, Claim, Dag, Excuse, Force, Intake, Node, Proof, Scrutiny, Status, Update, bind,
};
use crate::error::{Error, StoreError};
use crate::format::{Block, Holes, Link, Name, Revision};

/// What a commit writes into its revision.
#[derive(Clone, Debug, Default)]
pub struct Commit {
    /// A description.
    pub msg: Option<String>,
    /// The time, in Unix seconds.
    pub time: Option<u64>,
}

/// A revision that is yet to be made.
pub(crate) struct Draft {
    pub(crate) name: Name,
    /// Where the name points now.
    pub(crate) old: Option<Cid>,
    pub(crate) base: Parent,
    pub(crate) root: Cid,
}

/// What a new target may lack, beside what its name lacks already.
#[derive(Default)]
pub(crate) struct Leeway {
    /// The holes of what it was made from.
    pub(crate) offered: Holes,
    /// Whether any link may lead out of it.
    pub(crate) partial: bool,
}

impl Intake {
    /// Whether `name`, now at `old`, may come to have holes.
    pub(crate) fn admits_holes(&self, dag: &Dag, name: &Name, old: Option<Cid>) -> bool {
        self.leeway.partial
            || !self.leeway.offered.is_whole()
            || old.is_some_and(|old| !dag.holes_at(name, &old).is_whole())
    }

    /// The claim of `name` to `tip`, with all that has come through here.
    pub(crate) fn claim(
        &self,
        dag: &mut Dag,
        name: &Name,
        old: Option<Cid>,
        tip: Node,
    ) -> (Claim, Excuse<'static>) {
        let mut claim = Claim::new(dag, name, old, tip);
        claim.offered = self.leeway.offered.clone();
        if claim.own.as_ref().is_some_and(|(old, holes)| {
            holes.is_partial() && (*old == tip || !dag.graph.may_be_revision(tip))
        }) {
            claim.scrutiny = Scrutiny::Close;
        }
        claim.arrived = self.arrived();
        (claim, if self.leeway.partial { Excuse::Any } else { Excuse::Offered })
    }

    /// The nodes that have come through here.
    pub(crate) fn arrived(&self) -> Vec<Node> {
        let mut nodes = self.closure.settled().members();
        nodes.retain(|&node| self.received.contains(node));
        nodes
    }

    /// Fails unless `name`, now at `old`, may point at `tip`.
    pub(crate) async fn require(
        &mut self,
        dag: &mut Dag,
        name: &Name,
        old: Option<Cid>,
        tip: Node,
    ) -> Result<Proof, Error> {
        if !self.admits_holes(dag, name, old) {
            return self.closure.require(dag, &[tip]).await;
        }
        let (claim, excuse) = self.claim(dag, name, old, tip);
        claim.require(dag, excuse).await
    }
}

/// What a revision follows.
#[derive(Clone, Copy)]
pub(crate) enum Parent {
    /// The target that its tree was made from.
    Stated(Option<Cid>),
    /// The name's target, unseen. If that is no revision, replacing it takes `force`.
    Latest { force: bool },
    /// The two revisions that its tree was merged from.
    Merge { prev: Cid, merged: Cid },
}

/// Stores the revisions through `intake`, proves them complete with their histories, and binds them.
pub(crate) async fn commit(
    dag: &mut Dag,
    intake: &mut Intake,
    drafts: Vec<Draft>,
    details: &Commit,
) -> Result<Vec<Change>, Error> {
    let whole = drafts.iter().filter(|draft| !intake.admits_holes(dag, &draft.name, draft.old));
    // An inline root is no block, and is proved as part of its revision.
    let roots = whole.map(|draft| draft.root).filter(|root| Link::from(root).inline().is_none());
    let roots = Vec::from_iter(roots);
    let roots = dag.graph.nodes(&roots)?;
    intake.closure.require(dag, &roots).await?;

    let (mut updates, mut blocks, mut damaged) = (Vec::new(), Vec::new(), None);
    for draft in drafts {
        match draft.revise(dag, intake, details, &mut blocks).await {
            // One damaged history does not stop the other names.
            Err(error @ Error::DamagedHistory { .. }) => _ = damaged.get_or_insert(error),
            update => updates.push(update?),
        }
    }
    let added = intake.add(dag, blocks).await;
    intake.finish(dag).await.and(added)?;

    let (holed, whole): (Vec<_>, Vec<_>) =
        updates.iter().partition(|update| intake.admits_holes(dag, &update.name, update.old));
    let tips = dag.graph.nodes(whole.iter().map(|update| &update.new))?;
    let mut proof = match tips.is_empty() {
        true => Proof::default(),
        false => intake.closure.require(dag, &tips).await?,
    };
    for Update { name, old, new, .. } in holed {
        let tip = dag.graph.node(new)?;
        let (claim, excuse) = intake.claim(dag, name, *old, tip);
        let absent = claim.prove(dag, excuse, &mut proof).await?;
        super::Gaps { absent, opaque: Vec::new() }.require_none(dag)?;
    }
    let changes = bind(dag, updates, &proof).await?;
    let unbound = changes.iter().find(|change| change.status == Status::Incomplete);
    let met = unbound.map(|change| Error::DamagedHistory {
        name: change.name.clone(),
        cause: Box::new(StoreError::new("a block under it does not match its hash").into()),
    });
    damaged.or(met).map_or(Ok(changes), Err)
}

impl Draft {
    /// The move that commits it, whose new revisions go to `blocks`.
    async fn revise(
        self,
        dag: &mut Dag,
        intake: &mut Intake,
        details: &Commit,
        blocks: &mut Vec<Block>,
    ) -> Result<Update, Error> {
        let Self { name, old, base, root } = self;
        let (prev, mut force, stated) = match base {
            Parent::Stated(prev) => (prev, Force::No, true),
            Parent::Latest { force } => (old, force.into(), false),
            Parent::Merge { prev, .. } => (Some(prev), Force::No, true),
        };
        let hash = dag.graph.hash();
        let mut add = |revision: Revision| {
            blocks.push(revision.to_block(hash));
            *blocks[blocks.len() - 1].cid()
        };
        let Commit { msg, time } = details.clone();
        let merged = if let Parent::Merge { merged, .. } = base { Some(merged) } else { None };
        let next = |prev| Revision {
            msg,
            time,
            merged: Vec::from_iter(merged),
            ..Revision::new(root, prev)
        };

        let Some(prev) = prev else { return Ok(Update { name, old, new: add(next(None)), force }) };
        let damaged = |cause| match cause {
            Error::Incomplete { .. } | Error::Damaged(_) | Error::NotFound(_) => {
                Error::DamagedHistory { name: name.clone(), cause: Box::new(cause) }
            }
            other => other,
        };
        let node = dag.graph.node(&prev)?;
        let revision = match dag.graph.may_be_revision(node) {
            true => Revision::decode(&prev, &dag.read_one(node).await.map_err(damaged)?),
            false => None,
        };
        // With holes, the history is proved along with the new revision.
        let holed = intake.admits_holes(dag, &name, old);
        let (proof, gaps) = match holed {
            true => Default::default(),
            false => intake.closure.prove(dag, &[node]).await?,
        };
        let new = match revision {
            Some(revision) => {
                gaps.require_none(dag).map_err(damaged)?;
                if revision.root == root && merged.is_none() { prev } else { add(next(Some(prev))) }
            }
            None if stated && prev == root && merged.is_none() => prev,
            // A bare tree becomes the first revision, unless it is broken and so can only be replaced.
            None => {
                if stated && old == Some(prev) {
                    force = Force::Leased;
                }
                let kept = (holed || proof.covers(node)) && prev != root;
                let first = kept.then(|| add(Revision::new(prev, None)));
                add(next(first))
            }
        };
        Ok(Update { name, old, new, force })
    }
}
