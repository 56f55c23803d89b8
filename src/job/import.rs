//! Reading a CAR file into a store.

use alloc::{boxed::Box, format, string::String, vec::Vec};
use core::future::poll_fn;

use bytes::Bytes;
use cid::Cid;

use crate::dag::{self, Change, Closure, Dag, Intake, Node, Status, Update, without_repeats};
use crate::error::{Error, Malformed, PeerText, Unsupported};
use crate::format::car::{Item, Reader};
use crate::format::{HashFn, Link, Name, Revision};
use crate::machine::{Config, Machine, Port, Progress, Stage};
use crate::store::request;

/// The options of [`import`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Import {
    /// The name for the file's root. Several roots get `name/0`, `name/1`, and so on.
    pub name: Name,
    /// Wrap each root in a revision, so that later syncs fast-forward.
    pub commit: Option<Commit>,
    /// Whether a name may move other than by fast-forward.
    pub force: bool,
    /// Limits and formats.
    pub config: Config,
}

impl Import {
    /// Binds the root as it is, under `name`.
    pub fn new(name: Name) -> Self {
        Self { name, commit: None, force: false, config: Config::default() }
    }
}

/// What [`commit`](super::commit()) or an import writes into a revision.
#[derive(Clone, Debug, Default)]
pub struct Commit {
    /// A description.
    pub msg: Option<String>,
    /// The time, in Unix seconds.
    pub time: Option<u64>,
}

/// What an import did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Imported {
    /// The distinct blocks in the file, and their bytes.
    pub progress: Progress,
    /// The roots in the header.
    pub roots: Vec<Cid>,
    /// What happened to the name of each root, in the order of names.
    pub changes: Vec<Change>,
}

/// Verifies and stores every block of a CARv1 or CARv2, in any order, and binds its roots.
///
/// If blocks are missing, it keeps the rest, binds only the complete roots, and ends in
/// [`Error::Incomplete`].
pub fn import(options: Import) -> Machine<Imported> {
    Machine::new(options.config.limits, |port| run(port, options))
}

async fn run(port: Port, options: Import) -> Result<Imported, Error> {
    port.enter(Stage::Transferring);
    let mut file = File { reader: Reader::file(options.config.limits.frame), piece: Bytes::new() };
    let Some(Item::Roots(roots)) = file.next(&port).await? else {
        unreachable!("a reader finds the header first, or fails");
    };
    let names = root_names(&options.name, roots.len())?;

    // A new store takes the hash function of the first CID.
    let mut early = None;
    let hash = match (port.ask(request::Hash {}).await?, roots.first()) {
        (Some(hash), _) => hash,
        (None, Some(root)) => hash_of(&options.config, root)?,
        (None, None) => match file.next(&port).await? {
            Some(Item::Section(cid, data)) => {
                hash_of(&options.config, &early.insert((cid, data)).0)?
            }
            _ => HashFn::default(),
        },
    };
    let mut dag = Dag::begin(&port, hash, &options.config).await?;
    let nodes = dag.graph.nodes(&roots)?;
    let local = port.names().await?;
    let olds: Vec<_> = names.iter().map(|name| local.get(name).copied()).collect();
    dag.lineage.listening = olds.iter().any(Option::is_some);
    port.ask(request::Intend { names: names.clone() }).await?;

    let mut intake = Intake::default();
    let read = file.sections(&mut dag, &mut intake, early).await;
    intake.finish(&mut dag).await.and(read)?;

    port.enter(Stage::Checking);
    super::anchor(&mut intake.closure, &mut dag, olds.iter().flatten().copied(), &local).await?;
    let absent = absent(&mut dag, &mut intake, &nodes).await?;
    let broken = Closure::above(&mut dag, &nodes, &absent).await?;

    port.enter(Stage::Binding);
    let complete =
        names.into_iter().zip(olds).zip(&nodes).filter(|(_, node)| !broken.contains(**node));
    let force = options.force.into();
    let updates =
        complete.map(|((name, old), &node)| Update { name, old, new: dag.graph.cid(node), force });
    let mut updates: Vec<_> = updates.collect();
    let mut changes = Vec::new();
    if let Some(commit) = &options.commit {
        wrap(&mut dag, commit, &mut updates, &mut changes).await?;
    }
    let mut changes = dag::join(changes, dag::bind(&mut dag, updates).await?);
    changes.sort_by(|a, b| a.name.cmp(&b.name));
    match absent.is_empty() {
        true => Ok(Imported { progress: port.progress(), roots, changes }),
        false => Err(Error::Incomplete { missing: dag.graph.sorted_cids(&absent) }),
    }
}

fn root_names(name: &Name, count: usize) -> Result<Vec<Name>, Error> {
    let numbered = |i| {
        Name::new(&format!("{name}/{i}"))
            .map_err(|_| Malformed("the name is too long to number").into())
    };
    if count == 1 { Ok([name.clone()].into()) } else { (0..count).map(numbered).collect() }
}

fn hash_of(config: &Config, cid: &Cid) -> Result<HashFn, Error> {
    let unknown = || Unsupported::UnknownHash(PeerText::new(&Link::from(cid).describe_hash()));
    Ok(config.formats.hash_of(Link::from(cid)).ok_or_else(unknown)?)
}

/// The absent nodes under `roots`. Stray blocks in the file may lack what they like.
async fn absent(dag: &mut Dag, intake: &mut Intake, roots: &[Node]) -> Result<Vec<Node>, Error> {
    if roots.is_empty() || intake.closure.walk(dag, roots).await?.nodes().next().is_none() {
        return Ok(Vec::new());
    }
    let absent = Closure::default().walk(dag, roots).await?.into_absent()?;
    let damaged: Vec<_> =
        absent.iter().copied().filter(|&node| dag.damaged.contains(node)).collect();
    dag.discard(&damaged).await?;
    Ok(without_repeats(absent))
}

/// Turns each root into the next revision of its name, unless the name has that root already.
pub(super) async fn wrap(
    dag: &mut Dag,
    commit: &Commit,
    updates: &mut Vec<Update>,
    unchanged: &mut Vec<Change>,
) -> Result<(), Error> {
    let mut blocks = Vec::new();
    for mut update in core::mem::take(updates) {
        let mut latest = None;
        if let Some(old) = dag.graph.known(&update.old).pop().filter(|old| !old.leaf) {
            latest =
                Revision::decode(&dag.graph.cid(old), &dag.read_one(old).await?).zip(update.old);
        }
        if let Some((revision, old)) = &latest
            && revision.root == update.new
        {
            unchanged.push(Update { new: *old, ..update }.into_change(Status::Unchanged));
            continue;
        }
        let (root, prev) = (update.new, latest.map(|(_, old)| old));
        let block = Revision { root, prev, msg: commit.msg.clone(), time: commit.time }
            .to_block(dag.graph.hash());
        update.new = *block.cid();
        blocks.push(block);
        updates.push(update);
    }
    dag.port.ask(request::Put { blocks }).await
}

struct File {
    reader: Reader,
    piece: Bytes,
}

impl File {
    /// The next item, before the store is open.
    async fn next(&mut self, port: &Port) -> Result<Option<Item>, Error> {
        loop {
            if let Some(item) = self.reader.next(&mut self.piece).map_err(|e| self.locate(e))? {
                return Ok(Some(item));
            }
            if !self.refill(poll_fn(|_| port.poll_read()).await?)? {
                return Ok(None);
            }
        }
    }

    async fn sections(
        &mut self,
        dag: &mut Dag,
        intake: &mut Intake,
        early: Option<(Cid, Bytes)>,
    ) -> Result<(), Error> {
        if let Some((cid, data)) = early {
            intake.accept_at(self.reader.offset(), cid, data);
        }
        loop {
            while let Some(Item::Section(cid, data)) =
                self.reader.next(&mut self.piece).map_err(|e| self.locate(e))?
            {
                intake.accept_at(self.reader.offset(), cid, data);
                if intake.is_full(dag) {
                    intake.flush(dag).await?;
                }
            }
            if !self.refill(intake.read(dag, self.reader.buffered()).await?)? {
                return Ok(());
            }
        }
    }

    /// Returns whether there is more input.
    fn refill(&mut self, piece: Option<Bytes>) -> Result<bool, Error> {
        match piece {
            Some(piece) => self.piece = piece,
            None => self.reader.finish().map_err(|e| self.locate(e.into()))?,
        }
        Ok(!self.piece.is_empty())
    }

    fn locate(&self, cause: Error) -> Error {
        Error::Car { offset: self.reader.offset(), cause: Box::new(cause) }
    }
}
