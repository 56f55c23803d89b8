//! Looking up, moving and deleting the names of one store.

use alloc::{vec, vec::Vec};

use cid::Cid;

use crate::dag::{self, Change, Dag, Intake, Leeway, Update, without_repeats};
use crate::error::{NotFound, Unsupported};
use crate::format::{Name, Path, Target};
use crate::machine::{Config, Machine};

/// Points `name` at `target`, under a session's rules: the closure must be complete, and the move
/// a fast-forward unless `force` is set.
///
/// It may have the holes that `name` has, and those of the name that `target` starts from.
pub fn bind(name: Name, target: Target, force: bool, config: Config) -> Machine<Change> {
    start(name, target, force, false, config)
}

/// Like [`bind`], and each link that leads out of the closure becomes a hole. Those of the name's
/// holes whose blocks are stored by now are closed.
pub fn bind_partial(name: Name, target: Target, force: bool, config: Config) -> Machine<Change> {
    start(name, target, force, true, config)
}

fn start(
    name: Name,
    target: Target,
    force: bool,
    partial: bool,
    config: Config,
) -> Machine<Change> {
    Machine::new(config.limits, |port| async move {
        let mut dag = Dag::open(&port, &config).await?;
        dag.suspects().await;
        let names = dag.names().await?;
        if partial && dag.holed.is_none() {
            return Err(Unsupported::Holes.into());
        }
        let old = names.get(&name).copied();
        let (new, offered) = super::holes::look_up(&mut dag, &target, &names).await?;
        let root = dag.graph.node(&new)?;
        if !offered.ends.contains(&new) {
            dag.require(&[root]).await?;
        }

        let mut intake = Intake::default();
        intake.leeway = Leeway { offered, partial };
        super::anchor(&mut intake.closure, &mut dag, old.into_iter().chain([new]), &names).await?;
        // A CID has no record, so whatever is still stored of its history is taken back.
        let mut proof = None;
        if matches!(target, Target::Cid(_)) && !partial && intake.admits_holes(&dag, &name, old) {
            proof = Some(intake.closure.prove(&mut dag, &[root]).await?.0);
        }
        let proof = match proof.filter(|proof| proof.covers(root)) {
            Some(proof) => proof,
            None => intake.require(&mut dag, &name, old, root).await?,
        };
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
