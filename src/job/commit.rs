//! Adding the host's own blocks to a store, as the next revision of a name.

use alloc::{vec, vec::Vec};

use cid::Cid;

use super::import::{Commit, wrap};
use crate::dag::{self, Change, Dag, Intake, Update};
use crate::format::{Block, Name};
use crate::machine::{Config, Machine};
use crate::store::request;

/// Stores `blocks`, and moves `name` to a new revision of `root` that follows its current target.
///
/// All that they link to must be among them or stored already. If the name's revision has this root,
/// it stays. If the name is not at a revision, or another writer moves it first, that is a conflict.
pub fn commit(
    name: Name,
    root: Cid,
    blocks: Vec<Block>,
    details: Commit,
    config: Config,
) -> Machine<Change> {
    Machine::new(config.limits, |port| async move {
        let mut dag = Dag::open(&port, &config).await?;
        let (node, names) = (dag.graph.node(&root)?, port.names().await?);
        let old = names.get(&name).copied();
        port.ask(request::Intend { names: vec![name.clone()] }).await?;

        let mut intake = Intake::default();
        let accepted = intake.add(&mut dag, blocks).await;
        intake.finish(&mut dag).await.and(accepted)?;
        super::anchor(&mut intake.closure, &mut dag, old.into_iter(), &names).await?;
        intake.closure.require(&mut dag, &[node]).await?;

        let mut updates = vec![Update { name, old, new: root, force: false.into() }];
        let mut changes = Vec::new();
        wrap(&mut dag, &details, &mut updates, &mut changes).await?;
        changes.extend(dag::bind(&mut dag, updates).await?);
        Ok(changes.pop().expect("each update has its change"))
    })
}
