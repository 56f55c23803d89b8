//! Writing closures as a CAR file.

use alloc::{string::ToString, vec::Vec};

use crate::dag::{Closure, Dag, without_repeats};
use crate::error::{Denied, Error};
use crate::format::{Holes, Path, Selection, Target};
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
    /// Whether to leave out the holes of the targets' names. Otherwise a name that has any is an error.
    pub partial: bool,
    /// Limits and formats.
    pub config: Config,
}

impl Export {
    /// Exports the whole closures of `targets`.
    pub fn new(targets: impl IntoIterator<Item: Into<Target>>) -> Self {
        let targets = targets.into_iter().map(Into::into).collect();
        Self { targets, path: None, exclude: Vec::new(), partial: false, config: Config::default() }
    }
}

/// Writes the canonical CARv1: the same bytes as a session's pack, each block hashed on the way.
pub fn export(options: Export) -> Machine<Progress> {
    Machine::new(options.config.limits, |port| run(port, options))
}

async fn run(port: Port, options: Export) -> Result<Progress, Error> {
    port.require_delivery();
    let mut dag = Dag::open(&port, &options.config).await?;
    let names = dag.names().await?;

    let (mut roots, mut records) = (Vec::new(), Vec::new());
    for target in &options.targets {
        let (root, mut holes) = super::holes::look_up(&mut dag, target, &names).await?;
        if !options.partial {
            // What a path leads to, or a history above what is excluded, may well be whole.
            if !holes.is_whole() && options.path.is_none() && options.exclude.is_empty() {
                return Err(Denied::Holed(target.to_string()).into());
            }
            holes = Holes::default();
        }
        let root = match &options.path {
            Some(path) => dag.resolve(root, path).await?.target,
            None => root,
        };
        let node = dag.graph.node(&root)?;
        roots.push(node);
        records.push((node, Some(holes)));
    }
    let roots = without_repeats(roots);
    let holes = || records.iter().filter_map(|(_, holes)| holes.as_ref());
    let ends = dag.set_of(holes().flat_map(|holes| &holes.ends));
    dag.require(&Vec::from_iter(roots.iter().copied().filter(|&it| !ends.contains(it)))).await?;
    let sets = Vec::from_iter(holes().filter_map(|holes| holes.missing));
    dag.graph.takes_foreign = !sets.is_empty();

    let (mut rules, mut excluded, mut holed) = (Rules::default(), Vec::new(), Vec::new());
    for target in &options.exclude {
        let (root, holes) = super::holes::look_up(&mut dag, target, &names).await?;
        let root = dag.graph.node(&root)?;
        if holes.is_whole() {
            excluded.push(root);
        } else {
            holed.push(root);
            dag.tip_trees(root).await?.into_iter().for_each(|tree| rules.exclusion.add(tree, None));
        }
    }
    let (marked, unmarked) = dag.marks(&excluded, &Selection::all()).await?;
    Closure::default().require(&mut dag, &unmarked).await?;
    marked.into_iter().for_each(|(root, mark)| rules.exclusion.add(root, Some(mark)));
    unmarked.into_iter().for_each(|root| rules.exclusion.add(root, None));
    if holed.is_empty() && holes().all(Holes::is_whole) {
        rules.exclusion.prepare(&mut dag, &roots).await?;
    } else {
        rules.skipped.extend(dag.graph.known(holes().flat_map(|holes| &holes.ends)));
        holed.extend(excluded);
        let (data, _) = rules.cut_history(&mut dag, &records, &holed, None).await?;
        rules.exclusion.prepare(&mut dag, &data).await?;
        rules.cut_missing(&mut dag, &sets, data).await?;
        // The hole of one target may be a block of another.
        if records.len() > 1 {
            let holes = dag.recorded(&sets, &Vec::from_iter(rules.skipped.iter().copied())).await?;
            let (stored, _) = dag.has(&holes).await?;
            stored.iter().for_each(|node| _ = rules.skipped.remove(node));
            let below = dag.children(&stored).await?;
            rules.cut_missing(&mut dag, &sets, below).await?;
        }
    }

    port.enter(Stage::Transferring);
    Packer::new(&dag, Framing::File, rules).write(&mut dag, &roots, false).await?;
    port.check_output()?;
    Ok(port.progress())
}
