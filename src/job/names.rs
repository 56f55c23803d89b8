//! Looking up, moving and deleting the names of one store.

use alloc::{vec, vec::Vec};

use cid::Cid;

use crate::dag::{self, Change, Closure, Dag, Update, without_repeats};
use crate::error::NotFound;
use crate::format::{Name, Path, Target};
use crate::machine::{Config, Machine};

/// Points `name` at `target`, under a session's rules: the closure must be complete, and the move
/// a fast-forward unless `force` is set.
pub fn bind(name: Name, target: Target, force: bool, config: Config) -> Machine<Change> {
    Machine::new(config.limits, |port| async move {
        let mut dag = Dag::open(&port, &config).await?;
        dag.suspects().await;
        let names = port.names().await?;
        let (old, new) = (names.get(&name).copied(), dag.look_up(&target, &names).await?);
        let root = dag.graph.node(&new)?;
        dag.require(&[root]).await?;

        let mut closure = Closure::default();
        super::anchor(&mut closure, &mut dag, old.into_iter().chain([new]), &names).await?;
        let proof = closure.require(&mut dag, &[root]).await?;
        let update = Update { name, old, new, force: force.into() };
        let changes = dag::bind(&mut dag, vec![update], &proof).await?;
        Ok(changes.into_iter().next().expect("each update has its change"))
    })
}

/// Deletes `names`. If one of them does not exist, it deletes none.
pub fn remove(names: Vec<Name>, config: Config) -> Machine<Vec<Change>> {
    Machine::new(config.limits, |port| async move {
        let dag = Dag::open(&port, &config).await?;
        let targets = port.names().await?;
        let with_target = |name: Name| match targets.get(&name) {
            Some(&target) => Ok((name, target)),
            None => Err(NotFound::Name(name)),
        };
        let doomed: Result<_, _> = without_repeats(names).into_iter().map(with_target).collect();
        dag::delete(&dag, doomed?).await
    })
}

/// The stored ref that `target` names, or that `path` leads to under it.
pub fn resolve(target: Target, path: Option<Path>, config: Config) -> Machine<Cid> {
    Machine::new(config.limits, |port| async move {
        let mut dag = Dag::open(&port, &config).await?;
        let [cid] = super::look_up(&mut dag, [target]).await?;
        let root = dag.graph.node(&cid)?;
        dag.require(&[root]).await?;
        match path {
            Some(path) => Ok(dag.resolve(cid, &path).await?.target),
            None => Ok(cid),
        }
    })
}
