//! Joining two lines of revisions, and going back to an earlier tree.

use alloc::{boxed::Box, vec, vec::Vec};
use core::{mem, pin::Pin};

use cid::Cid;

use super::commit::{commit_one, prepare};
use crate::dag::{
    self, Change, Commit, Conflict, Dag, Draft, Force, Intake, Node, Parent, Status, Update,
};
use crate::error::{Error, Malformed, NotFound};
use crate::format::{Holes, Name, Target};
use crate::machine::{Config, Machine};
use crate::tree::{self, Builder, Clash, OnConflict, Ref};
use crate::wire::{Capabilities, Capability};

/// The options of [`merge`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Merge {
    /// The name to move. Its tree is ours.
    pub name: Name,
    /// The revision to merge into it. Its tree is theirs.
    pub other: Target,
    /// What to do with an entry that both have changed.
    pub on_conflict: OnConflict,
    /// Whether the merge's `prev` is theirs and not ours. Set it if theirs came from where the merge
    /// will be pushed: a peer that knows no merges fast-forwards only along `prev`. For its sake,
    /// a revision is then made even if ours has merged theirs already, by another parent.
    pub follow_other: bool,
    /// What `other` lacks, if it is a CID. A name has its own record.
    pub holes: Holes,
    /// The message and time of the merge.
    pub commit: Commit,
    /// Limits and formats.
    pub config: Config,
}

impl Merge {
    /// Merges `other` into `name`, unless some entry clashes.
    pub fn new(name: Name, other: impl Into<Target>) -> Self {
        let (on_conflict, holes, commit, config) = Default::default();
        Self { name, other: other.into(), on_conflict, follow_other: false, holes, commit, config }
    }

    /// Merges the target that a pull fetched and could not bind, if a push back could be refused
    /// without that. `change` and `capabilities` are from the pull's report.
    pub fn after_pull(change: &Change, capabilities: Capabilities) -> Option<Self> {
        let theirs = change.new.filter(|_| match change.status {
            Status::Conflict(Conflict::Diverged) => true,
            // Merges have no capability of their own, but came in the same version as this one.
            Status::Conflict(Conflict::Ahead) => !capabilities.contains(Capability::StatusDetail),
            _ => false,
        })?;
        let holes = change.holes.as_deref().cloned().unwrap_or_default();
        Some(Self { follow_other: true, holes, ..Self::new(change.name.clone(), theirs) })
    }
}

/// What [`merge`] did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Merged {
    /// What happened to the name. It is a conflict if a clash was refused, or if one of the two is
    /// not a revision, and it is unchanged if it held theirs already.
    pub change: Change,
    /// Whether a revision was made, as it is not if one side descends from the other.
    pub committed: bool,
    /// Each clash, whether it was refused or settled.
    pub clashes: Vec<Clash>,
}

/// Merges the UnixFS trees of two revisions file by file, and commits the result.
///
/// It never looks inside a file, and knows nothing of renames. Revisions with no common ancestor
/// merge as if both had started from nothing.
pub fn merge(options: Merge) -> Machine<Merged> {
    Machine::new(options.config.limits, |port| async move {
        let mut dag = Dag::open(&port, &options.config).await?;
        loop {
            if let Some(merged) = attempt(&mut dag, &options).await? {
                return Ok(merged);
            }
        }
    })
}

/// `None` if another writer has moved the name meanwhile.
async fn attempt(dag: &mut Dag, options: &Merge) -> Result<Option<Merged>, Error> {
    let name = options.name.clone();
    let (names, mut intake) = prepare(dag, &name, Vec::new()).await?;
    let old = *names.get(&name).ok_or_else(|| NotFound::Name(name.clone()))?;
    let (new, holes) = super::holes::look_up(dag, &options.other, &names).await?;
    intake.leeway.offered = if holes.is_whole() { options.holes.clone() } else { holes };
    let (ours, theirs) = (dag.graph.node(&old)?, dag.graph.node(&new)?);
    dag.require(&[theirs]).await?;
    let update = Update { name: name.clone(), old: Some(old), new, force: Force::No };
    let plain = |change| Merged { change, committed: false, clashes: Vec::new() };

    let bases = dag.bases(&[ours], theirs).await?;
    let holds_theirs =
        bases == [theirs] && (!options.follow_other || dag.ancestry.is_on_chain(ours, theirs));
    let merged = if old == new || holds_theirs {
        plain(Update { new: old, ..update }.into_change(Status::Unchanged))
    } else if !(dag.ancestry.is_revision(ours) && dag.ancestry.is_revision(theirs)) {
        plain(update.into_change(Status::Conflict(Conflict::Unordered)))
    } else if bases == [ours] {
        let proof = intake.require(dag, &name, Some(old), theirs).await?;
        plain(dag::bind(dag, vec![update], &proof).await?.remove(0))
    } else {
        let base = base_tree(dag, &mut intake, bases, &mut { MAX_BASE_MERGES }).await?;
        let trees = [base, Some(dag.tree(old).await?), Some(dag.tree(new).await?)];
        let mut builder = Builder::new(dag.graph.hash());
        let (root, clashes) =
            tree::merge(dag, &mut builder, trees, Some(options.on_conflict)).await?;
        let Some(root) = root else {
            let change = update.into_change(Status::Conflict(Conflict::Diverged));
            return Ok(Some(Merged { clashes, ..plain(change) }));
        };
        store(dag, &mut intake, &mut builder).await?;
        let (prev, merged) = if options.follow_other { (new, old) } else { (old, new) };
        let draft =
            Draft { name, old: Some(old), base: Parent::Merge { prev, merged }, root: cid(&root)? };
        let change = commit_one(dag, &mut intake, draft, &options.commit).await?;
        Merged { change, committed: true, clashes }
    };
    Ok((merged.change.status.is_ok() || merged.change.old == Some(old)).then_some(merged))
}

/// Bases that lie deeper than so many merges of bases count as having had none.
const MAX_BASE_MERGES: usize = 64;

/// The tree that stands for `bases`. If there are several, that is their own merge.
fn base_tree<'a>(
    dag: &'a mut Dag,
    intake: &'a mut Intake,
    bases: Vec<Node>,
    allowance: &'a mut usize,
) -> Pin<Box<dyn Future<Output = Result<Option<Ref>, Error>> + Send + 'a>> {
    Box::pin(async move {
        let mut merged = None;
        for (done, &next) in bases.iter().enumerate() {
            let (tree, mut base) = (Some(dag.tree(dag.graph.cid(next)).await?), None);
            if done > 0 && tree != merged && *allowance > 0 {
                *allowance -= 1;
                let deeper = dag.bases(&bases[..done], next).await?;
                base = base_tree(dag, intake, deeper, allowance).await?;
            }
            let mut builder = Builder::new(dag.graph.hash());
            (merged, _) = tree::merge(dag, &mut builder, [base, merged, tree], None).await?;
            store(dag, intake, &mut builder).await?;
        }
        Ok(merged)
    })
}

async fn store(dag: &mut Dag, intake: &mut Intake, builder: &mut Builder) -> Result<(), Error> {
    let added = intake.add(dag, mem::take(&mut builder.blocks)).await;
    intake.finish(dag).await.and(added)
}

fn cid(root: &Ref) -> Result<Cid, Error> {
    Ok(root.link().to_cid().ok_or(Malformed("the root of a revision is a long inline block"))?)
}

/// The latest revisions that both targets descend from, in the order of their CIDs.
///
/// There is one, unless the two share no history, or each has merged the other. If one target
/// descends from the other, it is that other. No tree is read.
pub fn merge_bases(ours: Target, theirs: Target, config: Config) -> Machine<Vec<Cid>> {
    Machine::new(config.limits, |port| async move {
        let mut dag = Dag::open(&port, &config).await?;
        let cids = super::look_up(&mut dag, [ours, theirs]).await?;
        let nodes = dag.graph.nodes(&cids)?;
        let bases = dag.bases(&nodes[..1], nodes[1]).await?;
        Ok(dag.graph.cids(&bases))
    })
}

/// Moves `name` to a new revision that has the tree of `target`. That is a fast-forward, so it
/// spreads without force.
pub fn revert(name: Name, target: Target, details: Commit, config: Config) -> Machine<Change> {
    Machine::new(config.limits, |port| async move {
        let mut dag = Dag::open(&port, &config).await?;
        let (names, mut intake) = prepare(&mut dag, &name, Vec::new()).await?;
        let old = Some(*names.get(&name).ok_or_else(|| NotFound::Name(name.clone()))?);
        let target = dag.look_up(&target, &names).await?;
        let draft =
            Draft { name, old, base: Parent::Stated(old), root: cid(&dag.tree(target).await?)? };
        commit_one(&mut dag, &mut intake, draft, &details).await
    })
}
