//! Storing a directory as the next revision of a name.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::PathBuf;

use cid::Cid;
use rayon::prelude::*;

use super::cache::{self, Cache, Known};
use super::ingest::Ingest;
use super::reader::Reader;
use super::root::Root;
use super::scan::{self, Directory, Item, Located, Scanner};
use super::{Error, Exclude, Notice, Result, Tally};
use crate::blocking;
use crate::dag::{Change, Closure, Dag, Status};
use crate::format::{Block, HashFn, Name, Revision, Selection};
use crate::machine::{Config, Machine};
use crate::store::{Store, Swap, Swapped};
use crate::tree::{Builder, Meta};

/// The options of [`snapshot`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Snapshot {
    /// The directory to store.
    pub directory: PathBuf,
    /// The name to move.
    pub name: Name,
    /// The revision's description.
    pub message: Option<String>,
    /// The revision's time, in Unix seconds. The default is when the snapshot starts.
    pub time: Option<u64>,
    /// What to leave out.
    pub exclude: Exclude,
    /// Where the store keeps its files, so that they are left out too.
    pub store_directory: Option<PathBuf>,
    /// Where to remember this directory between runs. Give each store a place of its own.
    ///
    /// Without it every file is read, and nothing can tell that the name has moved since the
    /// directory last saw it.
    pub cache: Option<PathBuf>,
    /// Go ahead even if the name holds changes that the directory has not seen. They stay in the
    /// name's history.
    pub force: bool,
    /// Limits and formats.
    pub config: Config,
}

impl Snapshot {
    /// Stores all of `directory` under `name`, with no cache.
    pub fn new(directory: impl Into<PathBuf>, name: Name) -> Self {
        Self {
            directory: directory.into(),
            name,
            message: None,
            time: None,
            exclude: Exclude::default(),
            store_directory: None,
            cache: None,
            force: false,
            config: Config::default(),
        }
    }
}

/// What [`snapshot`] did.
#[derive(Debug)]
#[non_exhaustive]
pub struct Snapshotted {
    /// How the name moved. If the tree is the one that it held, it is [`Status::Unchanged`].
    pub change: Change,
    /// The UnixFS directory.
    pub tree: Cid,
    /// The files in it.
    pub total: Tally,
    /// Those that had to be read.
    pub read: Tally,
    /// What was left out or is in doubt.
    pub notices: Vec<Notice>,
}

/// Stores a directory and, if it differs from what the name holds, binds a new revision.
pub fn snapshot(store: &(impl Store + Sync + ?Sized), options: &Snapshot) -> Result<Snapshotted> {
    snapshot_with(store, options, |_| ControlFlow::Continue(()))
}

/// Like [`snapshot`], and calls `on_progress` with what has been read. To cancel, return `Break`.
pub fn snapshot_with(
    store: &(impl Store + Sync + ?Sized),
    options: &Snapshot,
    mut on_progress: impl FnMut(Tally) -> ControlFlow<()>,
) -> Result<Snapshotted> {
    super::leased(store, |hash| Job { store, options, hash }.run(&mut on_progress))
}

struct Job<'a, S: ?Sized> {
    store: &'a S,
    options: &'a Snapshot,
    hash: HashFn,
}

/// Where the name stood when the snapshot began.
#[derive(Clone, Copy)]
struct Head {
    target: Cid,
    /// The revision's root, or else the target itself.
    tree: Cid,
}

impl<S: Store + Sync + ?Sized> Job<'_, S> {
    fn run(&self, on_progress: &mut dyn FnMut(Tally) -> ControlFlow<()>) -> Result<Snapshotted> {
        let &Self { store, options, hash } = self;
        let Snapshot { directory: root, name, .. } = options;
        let now = crate::host::unix_time();
        let names: BTreeMap<_, _> = store.names()?.into_iter().collect();
        let head = names.get(name).map(|&target| self.head(target)).transpose()?;

        // The cache must exist for the scan to know it. If it cannot, writing to it will say so.
        _ = options.cache.as_deref().map(cache::create);
        let stores = options.store_directory.iter().chain(&options.cache);
        let top = Root::open(root).map_err(|cause| Error::Read(root.clone(), cause))?;
        let scanner = Scanner::new(&top, &options.exclude, stores)?;
        let cache = options.cache.as_ref().map(|cache| Cache::new(cache, root, hash)).transpose();
        let cache = cache.map_err(|cause| Error::Read(root.clone(), cause))?;

        let mut notices = Vec::new();
        let (directories, known) = rayon::join(
            || scanner.scan(&mut notices),
            || cache.as_ref().map(Cache::known).unwrap_or_default(),
        );
        let mut directories = directories?;
        let mut files = scan::files(&mut directories);
        self.recall(&known, &mut files)?;
        let recalled = files.extract_if(.., |located| located.file.node.is_some()).count();
        let outdated = recalled != known.len() || !files.is_empty();
        let known_under = known.revision;
        drop(known);

        store.intend(std::slice::from_ref(name))?;
        let read = Tally::default();
        let mut ingest =
            Ingest { store, hash, root: &top, notices: &mut notices, on_progress, read };
        ingest.run(files)?;
        let (read, tree) = (ingest.read, self.put_directories(&directories)?);
        ingest.report()?;

        let mut revision = Revision::new(tree, None);
        (revision.msg, revision.time) = (options.message.clone(), options.time.or(Some(now)));
        let change = self.commit(head, revision, cache.as_ref());

        let (files, mut total) = (scan::files(&mut directories), Tally::default());
        let stored = || files.iter().filter_map(|l| Some((&*l.file, l.file.node.clone()?)));
        stored().for_each(|(file, _)| total += Tally { files: 1, bytes: file.size });
        if let Some(cache) = &cache {
            let noted = change.is_ok().then(|| {
                cache.update_bases(|bases| {
                    bases.names.retain(|name, _| names.contains_key(name));
                    bases.names.insert(name.clone(), tree);
                    bases.last = Some(tree);
                })
            });
            // What was read is worth remembering after a refusal too, for the run with `force`.
            let under = change.as_ref().ok().and_then(|change| change.new).unwrap_or(tree);
            let known = stored().filter_map(|(file, node)| Some((file.fingerprint?, node)));
            let saved =
                (outdated || known_under != Some(under)).then(|| cache.set_known(&under, known));
            notices.extend([noted, saved].into_iter().flatten().find_map(Result::err));
        }
        Ok(Snapshotted { change: change?, tree, total, read, notices })
    }

    fn head(&self, target: Cid) -> Result<Head> {
        Ok(Head { target, tree: Reader::new(self.store, self.hash).tree(target)? })
    }

    /// Gives its node to each file that has not changed and whose blocks are all still stored.
    fn recall(&self, known: &Known, files: &mut [Located<'_>]) -> Result<()> {
        let Some(revision) = known.revision else { return Ok(()) };
        files.par_iter_mut().with_min_len(1024).for_each(|Located { file, .. }| {
            file.node = file.fingerprint.and_then(|fingerprint| known.get(&fingerprint));
        });
        if !self.is_marked(revision)? {
            let cids = files
                .iter()
                .filter_map(|located| located.file.node.as_ref()?.node.link().to_cid())
                .collect();
            let complete =
                blocking::local(complete(cids, self.options.config.clone()), self.store)?;
            let recalled = files.iter_mut().filter(|located| located.file.node.is_some());
            for (located, complete) in recalled.zip(complete) {
                located.file.node.take_if(|_| !complete);
            }
        }
        Ok(())
    }

    /// Whether the store vouches for all that `root` reaches.
    fn is_marked(&self, root: Cid) -> Result<bool> {
        Ok(matches!(self.store.marks(&[root], &Selection::all())?[..], [Some(_)]))
    }

    /// Stores the directories and symlinks, side by side since a walk reads them ahead of the files.
    fn put_directories(&self, directories: &[Option<Directory>]) -> Result<Cid> {
        let (mut builder, mut nodes) =
            (Builder::new(self.hash), vec![None::<crate::tree::Child>; directories.len()]);
        builder.spread = Some(|count, work| (0..count).into_par_iter().for_each(work));
        for (place, directory) in directories.iter().enumerate().rev() {
            let Some(Directory { path, mode, entries }) = directory else { continue };
            let entries: Vec<_> = (entries.iter())
                .filter_map(|(name, item)| match item {
                    Item::File(file) => Some((name.as_bytes(), file.node.clone()?)),
                    Item::Directory(place) => Some((name.as_bytes(), nodes[*place].take()?)),
                    Item::Symlink(target) => Some((name.as_bytes(), builder.symlink(target, None))),
                })
                .collect();
            let collision = |name| {
                Error::Collision(
                    self.options.directory.join(path).join(&*String::from_utf8_lossy(name)),
                )
            };
            nodes[place] = Some(
                builder
                    .directory(&entries, Meta { mode: Some(*mode), mtime: None })
                    .map_err(collision)?,
            );
            if place == 0 || builder.blocks.len() >= 256 {
                self.put_new(std::mem::take(&mut builder.blocks))?;
            }
        }
        Ok(nodes[0].take().and_then(|root| root.node.link().to_cid()).expect("a scan has its root"))
    }

    /// Most directories are as they were, and a bucket would store each again.
    fn put_new(&self, mut blocks: Vec<Block>) -> Result<()> {
        let keys: Vec<_> = blocks.iter().map(|block| *block.key()).collect();
        let mut stored = self.store.has(&keys)?.into_iter();
        blocks.retain(|_| stored.next() != Some(true));
        if !blocks.is_empty() {
            self.store.put(&blocks)?;
        }
        Ok(())
    }

    /// Moves the name from `head` to `revision`, unless it holds that tree already.
    fn commit(
        &self,
        head: Option<Head>,
        revision: Revision,
        cache: Option<&Cache>,
    ) -> Result<Change> {
        let Snapshot { name, force, config, .. } = self.options;
        let (old, tree) = (head.map(|head| head.target), revision.root);
        let unchanged = head.filter(|head| head.tree == tree);
        if let Some(cache) = cache {
            let bases = cache.bases();
            let base = bases.names.get(name).copied();
            let seen = head.filter(|head| [base, bases.last].contains(&Some(head.tree)));
            if head.is_some() && seen.is_none() && unchanged.is_none() && !force {
                return Err(
                    base.map_or(Error::Unrelated(name.clone()), |_| Error::Moved(name.clone()))
                );
            }
            // Whichever side of the bind a crash falls on, the next snapshot is then accepted.
            _ = cache.update_bases(|bases| {
                bases.names.extend(seen.map(|head| (name.clone(), head.tree)));
                bases.last = Some(tree);
            });
        }

        // Every block of the tree was put or checked just now, but a bind vouches for history too.
        let check = |old| match self.is_marked(old)? {
            true => Ok(()),
            false => Ok(blocking::local(require(old, config.clone()), self.store)?),
        };
        let history = old.map_or(Ok(()), check);
        let put = |revision: Revision| {
            let block = revision.to_block(self.hash);
            self.store.put(std::slice::from_ref(&block)).map(|()| *block.cid())
        };
        let (new, status) = match head {
            None => (put(revision)?, Status::Created),
            Some(head) if head.tree == tree => {
                history.map(|()| (head.target, Status::Unchanged))?
            }
            Some(head) if head.tree != head.target => {
                history?;
                (put(Revision { prev: old, ..revision })?, Status::FastForward)
            }
            // A bare tree becomes the first revision, unless it is broken and so can only be replaced.
            Some(head) => {
                let prev = match history {
                    Err(Error::Dag(crate::Error::Incomplete { .. } | crate::Error::Damaged(_))) => {
                        None
                    }
                    history => {
                        Some(history.and_then(|()| Ok(put(Revision::new(head.tree, None))?))?)
                    }
                };
                (put(Revision { prev, ..revision })?, Status::Forced)
            }
        };
        match self.store.bind(&[Swap { name: name.clone(), old, new: Some(new) }])?[..] {
            [Swapped::Done] => Ok(Change { name: name.clone(), old, new: Some(new), status }),
            _ => Err(Error::Moved(name.clone())),
        }
    }
}

/// For each of `roots`, whether its whole closure is stored.
fn complete(roots: Vec<Cid>, config: Config) -> Machine<Vec<bool>> {
    Machine::new(config.limits, |port| async move {
        let mut dag = Dag::open(&port, &config).await?;
        let roots = dag.graph.nodes(&roots)?;
        let gaps: Vec<_> = Closure::default().walk(&mut dag, &roots).await?.nodes().collect();
        let broken = Closure::above(&mut dag, &roots, &gaps).await?;
        Ok(roots.into_iter().map(|root| !broken.contains(root)).collect())
    })
}

/// Fails, naming what is missing, unless the whole closure of `root` is stored.
fn require(root: Cid, config: Config) -> Machine<()> {
    Machine::new(config.limits, |port| async move {
        let mut dag = Dag::open(&port, &config).await?;
        let root = dag.graph.node(&root)?;
        Closure::default().require(&mut dag, &[root]).await.map(drop)
    })
}
