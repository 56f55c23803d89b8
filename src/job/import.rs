//! Reading a CAR file into a store.

use alloc::{boxed::Box, format, vec::Vec};
use core::future::poll_fn;

use bytes::Bytes;
use cid::Cid;

use crate::dag::{self, Change, Commit, Dag, Draft, Intake, Parent, Update};
use crate::error::{Error, Malformed, PeerText, Unsupported};
use crate::format::car::{InlineRoot, Item, Reader};
use crate::format::{HashFn, Link, Name};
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
    /// Whether missing blocks are listed in [`Imported::missing`], and do not fail the job.
    pub keep_going: bool,
    /// Whether links that lead out of the file and the store become holes. So does a link with
    /// another hash function or an unknown codec, and a section with another is passed over.
    pub partial: bool,
    /// Limits and formats.
    pub config: Config,
}

impl Import {
    /// Binds the root as it is, under `name`.
    pub fn new(name: Name) -> Self {
        let (commit, force, keep_going, partial, config) = Default::default();
        Self { name, commit, force, keep_going, partial, config }
    }
}

/// What an import did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Imported {
    /// The distinct blocks in the file, and their bytes.
    pub progress: Progress,
    /// The roots in the header.
    pub roots: Vec<Cid>,
    /// Those of `roots` that were inline in the header. A name needs a stored block, so each is
    /// stored, and has the CID of the store's hash function.
    pub rehashed: Vec<Cid>,
    /// What happened to the name of each root, in the order of names.
    pub changes: Vec<Change>,
    /// The absent refs under the roots whose names are [`Incomplete`](crate::Status::Incomplete).
    pub missing: Vec<Cid>,
}

/// Verifies and stores every block of a CARv1 or CARv2, in any order, and binds its roots.
///
/// If blocks are missing, it keeps the rest, binds only the complete roots, and ends in
/// [`Error::Incomplete`], unless it is to [keep going](Import::keep_going).
pub fn import(options: Import) -> Machine<Imported> {
    Machine::new(options.config.limits, |port| run(port, options))
}

async fn run(port: Port, options: Import) -> Result<Imported, Error> {
    port.enter(Stage::Transferring);
    let mut file = File {
        reader: Reader::file(options.config.limits.frame),
        piece: Bytes::new(),
        skips_foreign: false,
    };
    let Some(Item::Roots(mut roots)) = file.next(&port).await? else {
        unreachable!("a reader finds the header first, or fails");
    };
    let inline = file.reader.take_inline_roots();
    let names = root_names(&options.name, roots.len() + inline.len())?;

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
    dag.suspects().await;
    let (mut intake, mut rehashed) = (Intake::default(), Vec::new());
    let mut stored = core::mem::take(&mut roots).into_iter();
    for InlineRoot { place, codec, data } in inline {
        let cid = Cid::new_v1(codec, hash.hash(&data));
        roots.extend(stored.by_ref().take(place - roots.len()).chain([cid]));
        rehashed.push(cid);
        intake.accept_at(0, cid, data);
    }
    roots.extend(stored);
    let nodes = dag.graph.nodes(&roots)?;
    let local = dag.names().await?;
    if options.partial && dag.holed.is_none() {
        return Err(Unsupported::Holes.into());
    }
    (intake.leeway.partial, file.skips_foreign) = (options.partial, options.partial);
    let olds: Vec<_> = names.iter().map(|name| local.get(name).copied()).collect();
    let holed = Vec::from_iter(
        names.iter().zip(&olds).map(|(name, &old)| intake.admits_holes(&dag, name, old)),
    );
    dag.graph.takes_foreign = holed.contains(&true);
    dag.ancestry.listening = olds.iter().any(Option::is_some);
    port.ask(request::Intend { names: names.clone() }).await?;

    let read = file.sections(&mut dag, &mut intake, early).await;
    intake.finish(&mut dag).await.and(read)?;

    port.enter(Stage::Checking);
    super::anchor(&mut intake.closure, &mut dag, olds.iter().flatten().copied(), &local).await?;
    // Stray blocks in the file may lack what they like.
    let whole = nodes.iter().zip(&holed).filter(|(_, holed)| !**holed).map(|(&node, _)| node);
    let (mut proof, gaps) = intake.closure.prove(&mut dag, &Vec::from_iter(whole)).await?;
    let mut absent = gaps.into_absent()?;
    for place in (0..nodes.len()).filter(|&place| holed[place] && options.commit.is_none()) {
        let (claim, excuse) = intake.claim(&mut dag, &names[place], olds[place], nodes[place]);
        absent.extend(claim.prove(&mut dag, excuse, &mut proof).await?);
    }
    let missing = dag.graph.sorted_cids(&absent);
    absent.retain(|&node| dag.damaged.contains(node));
    dag.discard(&absent).await?;

    port.enter(Stage::Binding);
    let (force, mut drafts, mut updates) = (options.force, Vec::new(), Vec::new());
    for (((name, old), &root), node) in names.into_iter().zip(olds).zip(&roots).zip(nodes) {
        match options.commit.is_some()
            && (proof.covers(node) || intake.admits_holes(&dag, &name, old))
        {
            true => drafts.push(Draft { name, old, base: Parent::Latest { force }, root }),
            false => updates.push(Update { name, old, new: root, force: force.into() }),
        }
    }
    let progress = port.progress();
    let mut changes = dag::bind(&mut dag, updates, &proof).await?;
    if let Some(details) = &options.commit {
        changes.extend(dag::commit(&mut dag, &mut intake, drafts, details).await?);
    }
    changes.sort_by(|a, b| a.name.cmp(&b.name));
    match missing.is_empty() || options.keep_going {
        true => Ok(Imported { progress, roots, rehashed, changes, missing }),
        false => Err(Error::Incomplete { missing }),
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

struct File {
    reader: Reader,
    piece: Bytes,
    skips_foreign: bool,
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
                if self.skips_foreign && !dag.graph.hash().owns(&cid) {
                    continue;
                }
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
