//! Adding the host's own blocks to a store, as the next revision of a name.

use alloc::{collections::BTreeMap, vec, vec::Vec};

use cid::Cid;

use crate::dag::{self, Change, Commit, Dag, Draft, Intake, Parent};
use crate::error::Error;
use crate::format::{Block, Name};
use crate::machine::{Config, Machine, Port};
use crate::store::{MemoryStore, request};

/// Stores `blocks`, and moves `name` to a new revision of `root` that follows `base`.
///
/// `base` is the target that `root` was made from, or `None` for a new name. If the name has moved
/// on since, that is a conflict, and the name stays. If `base` has this root, no revision is added.
/// If `base` is not a revision, it is kept as the tree of the first one.
///
/// All that `root` reaches must be among `blocks` or stored already. If a block under `base` is
/// lost, the job ends in [`Error::DamagedHistory`].
pub fn commit_on(
    name: Name,
    base: Option<Cid>,
    root: Cid,
    blocks: Vec<Block>,
    details: Commit,
    config: Config,
) -> Machine<Change> {
    start(name, Parent::Stated(base), root, blocks, details, config)
}

/// Like [`commit_on`], with whatever `name` points at now as the base. It must be a revision.
///
/// This suits a tree that replaces the last one outright, such as a nightly build. For an edit, use
/// [`commit_on`]: this would undo any change that came after the tree was read.
pub fn commit(
    name: Name,
    root: Cid,
    blocks: Vec<Block>,
    details: Commit,
    config: Config,
) -> Machine<Change> {
    start(name, Parent::Latest { force: false }, root, blocks, details, config)
}

/// Like [`commit_on`], for a `root` that the host has merged from two revisions.
///
/// The name must be at one of them, or behind. As `prev`, give the one that came from where the
/// merge will be pushed: a peer that knows no merges fast-forwards only along `prev`.
pub fn commit_merge(
    name: Name,
    [prev, merged]: [Cid; 2],
    root: Cid,
    blocks: Vec<Block>,
    details: Commit,
    config: Config,
) -> Machine<Change> {
    start(name, Parent::Merge { prev, merged }, root, blocks, details, config)
}

fn start(
    name: Name,
    base: Parent,
    root: Cid,
    blocks: Vec<Block>,
    details: Commit,
    config: Config,
) -> Machine<Change> {
    Machine::new(config.limits, |port| async move {
        let mut dag = Dag::open(&port, &config).await?;
        let (names, mut intake) = prepare(&mut dag, &name, blocks).await?;
        let old = names.get(&name).copied();
        commit_one(&mut dag, &mut intake, Draft { name, old, base, root }, &details).await
    })
}

/// Stores `blocks` for a commit to `name`. Returns the store's names as they were before.
pub(super) async fn prepare(
    dag: &mut Dag,
    name: &Name,
    blocks: Vec<Block>,
) -> Result<(BTreeMap<Name, Cid>, Intake), Error> {
    dag.suspects().await;
    let names = dag.names().await?;
    dag.port.ask(request::Intend { names: vec![name.clone()] }).await?;

    let holes = names.get(name).map(|old| dag.holes_at(name, old));
    dag.graph.takes_foreign |= holes.is_some_and(|holes| holes.is_partial());
    let mut intake = Intake::default();
    let added = intake.add(dag, blocks).await;
    intake.finish(dag).await.and(added)?;
    super::anchor(&mut intake.closure, dag, names.get(name).copied().into_iter(), &names).await?;
    Ok((names, intake))
}

pub(super) async fn commit_one(
    dag: &mut Dag,
    intake: &mut Intake,
    draft: Draft,
    details: &Commit,
) -> Result<Change, Error> {
    let changes = dag::commit(dag, intake, vec![draft], details).await?;
    Ok(changes.into_iter().next().expect("each draft has its change"))
}

impl MemoryStore {
    /// Moves `name` to a revision of `root` that follows its current target, and returns that.
    ///
    /// # Panics
    ///
    /// This is a shorthand for examples and tests. It panics where [`commit_on`] would fail under
    /// the default [`Config`], as when a block is missing.
    pub fn commit(&self, name: &Name, root: Cid) -> Cid {
        loop {
            let (old, config) = (self.target(name), Config::default());
            let draft = Draft { name: name.clone(), old, base: Parent::Stated(old), root };
            let mut machine = Machine::new(config.limits, |port: Port| async move {
                let (mut dag, mut intake) = (Dag::open(&port, &config).await?, Intake::default());
                dag.load_holes().await;
                let anchors = dag.graph.known(&old);
                intake.closure.anchor(&dag, &anchors, &[]).await?;
                commit_one(&mut dag, &mut intake, draft, &Commit::default()).await
            });
            while let Some(request) = machine.next_request() {
                machine.answer(request.serve(self));
            }
            match machine.outcome().expect("a commit waits only for its store") {
                Ok(Change { new: Some(new), status, .. }) if status.is_ok() => return new,
                Ok(_) => {}
                Err(error) => panic!("cannot commit to \"{name}\": {error}"),
            }
        }
    }
}
