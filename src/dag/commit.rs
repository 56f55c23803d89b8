//! Making a stored tree the next revision of a name.

use alloc::{boxed::Box, string::String, vec::Vec};

use cid::Cid;

use super::{Change, Dag, Force, Intake, Status, Update, bind};
use crate::error::{Error, StoreError};
use crate::format::{Block, Name, Revision};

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
    pub(crate) base: Base,
    pub(crate) root: Cid,
}

/// What a revision follows.
#[derive(Clone, Copy)]
pub(crate) enum Base {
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
    let roots = dag.graph.nodes(drafts.iter().map(|draft| &draft.root))?;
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

    let tips = dag.graph.nodes(updates.iter().map(|update| &update.new))?;
    let proof = intake.closure.require(dag, &tips).await?;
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
            Base::Stated(prev) => (prev, Force::No, true),
            Base::Latest { force } => (old, force.into(), false),
            Base::Merge { prev, .. } => (Some(prev), Force::No, true),
        };
        let hash = dag.graph.hash();
        let mut add = |revision: Revision| {
            blocks.push(revision.to_block(hash));
            *blocks[blocks.len() - 1].cid()
        };
        let Commit { msg, time } = details.clone();
        let merged = if let Base::Merge { merged, .. } = base { Some(merged) } else { None };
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
        let (proof, gaps) = intake.closure.prove(dag, &[node]).await?;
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
                let kept = proof.covers(node) && prev != root;
                let first = kept.then(|| add(Revision::new(prev, None)));
                add(next(first))
            }
        };
        Ok(Update { name, old, new, force })
    }
}
