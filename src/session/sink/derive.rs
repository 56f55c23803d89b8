//! Names that are to point at something made from what was fetched: an earlier revision, or a
//! revision of our own. The source is asked for what lies above it, and learns nothing of this.

use alloc::{vec, vec::Vec};

use cid::Cid;

use super::plan::Plan;
use crate::dag::{self, Change, Commit, Dag, Draft, Intake, Parent, Proof, Update};
use crate::error::Error;
use crate::format::{Holes, Path};

/// What to make of a fetched target.
pub(super) struct Derived {
    /// That of its update.
    pub(super) place: usize,
    /// How far to go back from it, and then the path to follow.
    pub(super) steps: u64,
    pub(super) path: Option<Path>,
    pub(super) commit: Option<Commit>,
}

/// The present trees of the names that are to get a revision of our own.
pub(super) async fn trees(dag: &mut Dag, plan: &Plan) -> Result<Vec<Cid>, Error> {
    let committed = plan.derived.iter().filter(|derived| derived.commit.is_some());
    let mut trees = Vec::new();
    for old in Vec::from_iter(committed.filter_map(|derived| plan.updates[derived.place].old)) {
        trees.extend(
            dag.tree(old).await?.link().to_cid().filter(|tree| dag.graph.hash().owns(tree)),
        );
    }
    Ok(trees)
}

/// Takes out of `updates` those of `derived` whose targets are complete, and binds them.
pub(super) async fn bind(
    dag: &mut Dag,
    updates: &mut Vec<Update>,
    derived: Vec<Derived>,
    proof: &Proof,
) -> Result<Vec<Change>, Error> {
    let mut moves = Vec::new();
    for Derived { place, steps, path, commit } in derived.into_iter().rev() {
        let tip = dag.graph.node(&updates[place].new)?;
        let holes = proof.holes(&updates[place].name, tip).map(|[_, holes]| holes);
        if proof.covers(tip) || holes.is_some() {
            let mut update = updates.swap_remove(place);
            update.new = dag.back(update.new, steps).await?;
            let back = dag.graph.node(&update.new)?;
            let mut offered = dag.under(back, tip, holes.unwrap_or(&Holes::default())).await?;
            if let Some(path) = path {
                update.new = dag.resolve(update.new, &path).await?.target;
                offered.thin.clear();
            }
            moves.push((update, commit, holes.map(|_| offered)));
        }
    }
    let mut changes = Vec::new();
    for (update, commit, offered) in moves {
        let (mut intake, new) = (Intake::default(), dag.graph.node(&update.new)?);
        intake.uncounted = true;
        match offered {
            Some(offered) => intake.leeway.offered = offered,
            // It lies under a complete root.
            None => intake.closure.settle(new, &[]),
        }
        let anchors = dag.graph.known(&update.old);
        intake.closure.anchor(dag, &anchors, &[]).await?;
        changes.extend(match commit {
            Some(details) => {
                let Update { name, old, new: root, .. } = update;
                let draft = Draft { name, old, base: Parent::Stated(old), root };
                dag::commit(dag, &mut intake, vec![draft], &details).await?
            }
            None => {
                let proof = intake.require(dag, &update.name, update.old, new).await?;
                dag::bind(dag, vec![update], &proof).await?
            }
        });
    }
    Ok(changes)
}
