//! Writing closures as a CAR file.

use alloc::vec::Vec;

use crate::dag::{Closure, Dag, without_repeats};
use crate::error::Error;
use crate::format::{Path, Selection, Target};
use crate::machine::{Config, Machine, Port, Progress, Stage};
use crate::pack::{Framing, Packer, Rules};

/// The options of [`export`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Export {
    /// The roots, in the order of the header.
    pub targets: Vec<Target>,
    /// A path to follow under each target. `/` is a revision's tree without its history.
    pub path: Option<Path>,
    /// Roots whose closures the reader holds already, and which are left out.
    pub exclude: Vec<Target>,
    /// Limits and formats.
    pub config: Config,
}

impl Export {
    /// Exports the whole closures of `targets`.
    pub fn new(targets: impl IntoIterator<Item: Into<Target>>) -> Self {
        let targets = targets.into_iter().map(Into::into).collect();
        Self { targets, path: None, exclude: Vec::new(), config: Config::default() }
    }
}

/// Writes the canonical CARv1: the same bytes as a session's pack, each block hashed on the way.
pub fn export(options: Export) -> Machine<Progress> {
    Machine::new(options.config.limits, |port| run(port, options))
}

async fn run(port: Port, options: Export) -> Result<Progress, Error> {
    port.require_delivery();
    let mut dag = Dag::open(&port, &options.config).await?;
    let names = port.names().await?;

    let mut roots = Vec::new();
    for target in &options.targets {
        let root = dag.look_up(target, &names).await?;
        let root = match &options.path {
            Some(path) => dag.resolve(root, path).await?.target,
            None => root,
        };
        roots.push(dag.graph.node(&root)?);
    }
    let roots = without_repeats(roots);
    dag.require(&roots).await?;

    let mut excluded = Vec::new();
    for target in &options.exclude {
        let root = dag.look_up(target, &names).await?;
        excluded.push(dag.graph.node(&root)?);
    }
    let (marked, unmarked) = dag.marks(&excluded, &Selection::all()).await?;
    Closure::default().require(&mut dag, &unmarked).await?;
    let mut rules = Rules::default();
    marked.into_iter().for_each(|(root, mark)| rules.exclusion.add(root, Some(mark)));
    unmarked.into_iter().for_each(|root| rules.exclusion.add(root, None));
    rules.exclusion.prepare(&mut dag, &roots).await?;

    port.enter(Stage::Transferring);
    Packer::new(&dag, Framing::File, rules).write(&mut dag, &roots, false).await?;
    port.check_output()?;
    Ok(port.progress())
}
