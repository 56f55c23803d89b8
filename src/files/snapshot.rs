//! Storing a directory as the next revision of a name.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cid::Cid;

use super::assemble;
use super::cache::{self, Cache};
use super::carry::{self, Carried};
use super::guard::{Guard, Watched};
use super::ingest::Ingest;
use super::known::Known;
use super::reader::TreeReader;
use super::recheck::Rechecked;
use super::record::{self, PathRecord, Record, SeenTrees};
use super::root::Root;
use super::scan::{Located, Scan, Scanner};
use super::{Error, Exclude, Notice, Result, Tally, status};
use crate::dag::{Change, Closure, Commit, Dag};
use crate::format::{Block, HashFn, Name, Selection};
use crate::machine::{Config, Machine};
use crate::store::Store;
use crate::tree::{Body, Builder, Child, Ref};
use crate::{blocking, job};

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
    /// What to leave out, besides what the directory's `.dagsyncignore` files do.
    pub exclude: Exclude,
    /// Keep when each entry was modified.
    pub times: bool,
    /// Where the store keeps its files, so that they are left out too.
    pub store_directory: Option<PathBuf>,
    /// Where to remember this directory between runs. Give each store a place of its own.
    ///
    /// Without it every file is read, and nothing can tell that the name has moved since the
    /// directory last saw it.
    pub cache: Option<PathBuf>,
    /// Read every file, even one that seems unchanged, and replace any stored copy that is damaged.
    pub reread: bool,
    /// Go ahead even if a directory that had content is now empty.
    pub allow_empty: bool,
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
            times: false,
            store_directory: None,
            cache: None,
            reread: false,
            allow_empty: false,
            force: false,
            config: Config::default(),
        }
    }
}

/// What [`snapshot`] did.
#[derive(Debug)]
#[non_exhaustive]
pub struct Snapshotted {
    /// How the name moved. If the tree is the one that it held, it is
    /// [`Unchanged`](crate::Status::Unchanged).
    pub change: Change,
    /// The UnixFS directory.
    pub tree: Cid,
    /// The files in it, except for those that stand in for unreadable ones.
    pub total: Tally,
    /// Those that had to be read.
    pub read: Tally,
    /// What was left out or is in doubt.
    pub notices: Vec<Notice>,
}

impl Snapshotted {
    /// Whether there is no [`Notice::Unreadable`].
    pub fn is_ok(&self) -> bool {
        !self.notices.iter().any(|notice| matches!(notice, Notice::Unreadable(..)))
    }
}

/// Stores a directory and, if it differs from what the name holds, binds a new revision.
///
/// What cannot be read does not stop it, so check [`Snapshotted::is_ok`].
pub fn snapshot(store: &(impl Store + Sync + ?Sized), options: &Snapshot) -> Result<Snapshotted> {
    snapshot_with(store, options, |_| ControlFlow::Continue(()))
}

/// Like [`snapshot`], and calls `on_progress` with what has been read. To cancel, return `Break`.
pub fn snapshot_with(
    store: &(impl Store + Sync + ?Sized),
    options: &Snapshot,
    mut on_progress: impl FnMut(Tally) -> ControlFlow<()>,
) -> Result<Snapshotted> {
    let began = record::now();
    let store = &Rechecked { store, is_on: options.reread };
    super::leased(store, |hash| {
        // The cache must exist for the scan to know it. If it cannot, writing to it will say so.
        _ = options.cache.as_deref().map(cache::create);
        let root = Root::open(&options.directory, [&options.store_directory, &options.cache])?;
        let go_on = || super::go_on(on_progress(Tally::default()));
        let cache = options.cache.as_ref().map(|base| Cache::new(base, &root, hash)?.lock(go_on));
        let cache = cache.transpose()?;
        let place = cache.as_ref().map(Cache::place).unwrap_or_default();
        let record = cache.as_ref().and_then(Cache::record).unwrap_or_else(|| {
            let born = cache.as_ref().and_then(|cache| cache.born);
            let is_heir = born.is_none_or(|born| born >= place.since);
            Record {
                bases: if is_heir { place.bequest.clone() } else { SeenTrees::default() },
                ..Record::default()
            }
        });
        Snapshotter { store, options, hash, root: &root, cache, place, record, began }
            .run(&mut on_progress)
    })
}

struct Snapshotter<'a, S: ?Sized> {
    store: &'a S,
    options: &'a Snapshot,
    hash: HashFn,
    root: &'a Root<'a>,
    cache: Option<Cache>,
    place: PathRecord,
    record: Record,
    began: Duration,
}

/// Where the name stood when the snapshot began.
struct Start {
    target: Cid,
    /// The revision's root, or else the target itself.
    tree: Ref,
}

impl<S: Store + Sync + ?Sized> Snapshotter<'_, S> {
    fn run(mut self, on_progress: &mut dyn FnMut(Tally) -> ControlFlow<()>) -> Result<Snapshotted> {
        let Self { store, options, hash, root, .. } = self;
        let Snapshot { name, exclude, times, .. } = options;
        self.check_whole()?;
        let names: BTreeMap<_, _> = store.names()?.into_iter().collect();
        let head = names.get(name).map(|&target| self.head(target)).transpose()?;

        let (mut notices, budget) = (Vec::new(), usize::MAX.into());
        let (scan, known) = rayon::join(
            || Scanner { root, exclude, times: *times, budget }.scan(&mut notices),
            || {
                self.cache
                    .as_ref()
                    .filter(|_| !options.reread)
                    .map(Cache::known)
                    .unwrap_or_default()
            },
        );
        let mut scan = scan?.expect("no scan is that large");
        let watched = self.check_mounted(&scan, head.as_ref())?;
        let outdated = self.recall(&known, &mut scan)? || options.reread;
        let (known_under, files) = (known.revision, scan.files(|file| file.node.is_none()));
        let outdated = outdated || !files.is_empty();
        drop(known);

        store.intend(std::slice::from_ref(name))?;
        let (mut notices, read) = Ingest::new(store, hash, root, notices, on_progress).run(
            files,
            *times,
            self.cache.is_some(),
        )?;
        let carried = self.carry(&scan, head.as_ref(), &notices)?;
        let top = assemble::assemble(&scan, &carried, (root, hash), |blocks| self.put_new(blocks))?;
        let tree = top.link().to_cid().expect("the top is a stored block");
        super::go_on(on_progress(read))?;
        let change = self.commit(head, tree);

        let mut total = Tally::default();
        scan.hashed().for_each(|(file, _)| total += Tally { files: 1, bytes: file.size });
        if let Ok(change) = &change {
            self.record
                .bases
                .names
                .retain(|it, _| Name::new(it).is_ok_and(|it| names.contains_key(&it)));
            self.record.saved_as = Some(name.as_str().into());
            notices.extend(self.remember(top, change.new, watched).err());
        }
        // What was read is worth remembering after a refusal too, for the run with `force`.
        let under = change.as_ref().ok().and_then(|change| change.new).or(Some(tree));
        if let Some(cache) = self.cache.filter(|_| outdated || known_under != under) {
            let unsaid = !matches!(notices.last(), Some(Notice::Cache(..)));
            notices.extend(
                cache.set_known(&Known::encode(&scan, under, true)).err().filter(|_| unsaid),
            );
        }
        Ok(Snapshotted { change: change?, tree, total, read, notices })
    }

    fn reader(&self) -> TreeReader<'_, S> {
        TreeReader::new(self.store, self.hash)
    }

    fn head(&self, target: Cid) -> Result<Start> {
        match self.reader().tree(target) {
            Err(Error::Dag(cause @ (crate::Error::Damaged(_) | crate::Error::NotFound(_)))) => {
                let (name, cause) = (self.options.name.clone(), Box::new(cause));
                Err(crate::Error::DamagedHistory { name, cause }.into())
            }
            tree => Ok(Start { target, tree: Ref::from(&tree?) }),
        }
    }

    /// Refuses what a restore left unfinished, which would pass for somebody's edits.
    fn check_whole(&self) -> Result<()> {
        match (&self.record.update, self.options.force) {
            (Some(update), force) if !(update.ended && force) => {
                Err(Error::HalfRestored(self.root.path.into()))
            }
            (_, true) => Ok(()),
            _ => status::check_untorn(self.store, self.hash, self.root, &self.record),
        }
    }

    /// Refuses what looks like a bare mount point. Returns the directories to watch from now on.
    fn check_mounted(&self, scan: &Scan, head: Option<&Start>) -> Result<Vec<Watched>> {
        let &Snapshot { ref exclude, allow_empty, .. } = self.options;
        let is_known = self.cache.as_ref().and_then(Cache::record).is_some();
        let since = Some(self.place.since).filter(|_| !is_known);
        let guard = Guard { root: self.root, scan, exclude, since, allow_empty };
        let is_bare = scan.directories().take(1).all(|top| guard.is_bare(top));
        if is_bare && !allow_empty && head.is_some_and(|head| self.has_entries(&head.tree)) {
            return Err(Error::Emptied(self.root.path.into()));
        }
        guard.check(&self.place.watched)
    }

    fn has_entries(&self, tree: &Ref) -> bool {
        let Ok(Body::Directory(listing)) = self.reader().node(tree).map(|node| node.body) else {
            return false;
        };
        listing.open().is_ok_and(|page| {
            !page.shards.is_empty() || page.entries.iter().any(|it| &it.name[..] != b"lost+found")
        })
    }

    /// Gives its node to each file that has not changed and whose blocks are all still stored. Says
    /// whether any had to be checked.
    fn recall(&self, known: &Known, scan: &mut Scan) -> Result<bool> {
        known.recall(scan);
        // Asking for the suspects has the store look for losses, which void its marks.
        _ = self.store.suspects();
        let marks = self.store.marks(known.revision.as_slice(), &Selection::all())?;
        let is_marked = matches!(marks[..], [Some(_)]);
        let doubted = scan.files(|file| file.node.is_some() && !(file.stored && is_marked));
        let complete = self.complete(doubted.iter().filter_map(|it| it.file.node.as_ref()))?;
        for (Located { file, .. }, complete) in doubted.into_iter().zip(&complete) {
            file.node.take_if(|_| !complete);
        }
        Ok(!complete.is_empty())
    }

    /// What the directory last had at each path that cannot be read, if that is still stored.
    fn carry(&self, scan: &Scan, head: Option<&Start>, notices: &[Notice]) -> Result<Carried> {
        let (Snapshot { name, exclude, .. }, bases) = (self.options, &self.record.bases);
        let head = head.map(|head| &head.tree).filter(|_| self.cache.is_none());
        let mut trees = [bases.last.as_ref(), bases.names.get(name.as_str()).or(head)];
        // The last tree is the newer, but under other rules it may lack what this name should have.
        if self.record.exclude != exclude.to_lines() {
            trees.reverse();
        }
        let (reader, mut builder) = (self.reader(), Builder::new(self.hash));
        let found =
            carry::carry(&reader, self.root, &Vec::from_iter(trees.into_iter().flatten()), notices);
        if found.is_empty() {
            return Ok(found);
        }
        let complete = self.complete(found.iter().map(|(_, child)| child))?;
        let rules: BTreeMap<_, _> =
            scan.directories().map(|it| (&*it.path, it.ignores.as_deref())).collect();
        let mut carried = Vec::new();
        for ((path, child), _) in found.into_iter().zip(complete).filter(|&(_, complete)| complete)
        {
            let ignores = path.parent().and_then(|parent| *rules.get(parent)?);
            let is_excluded = |path: &Path, is_directory| {
                exclude.matches(ignores, "".as_ref(), path, is_directory)
            };
            let child = match exclude.is_empty() && ignores.is_none() {
                true => Some(child),
                false => carry::prune(&reader, &mut builder, (&path, child), &is_excluded, 0)?,
            };
            carried.extend(child.map(|child| (path, child)));
        }
        self.put_new(builder.blocks)?;
        Ok(carried)
    }

    /// For each of `roots`, whether its whole closure is stored. The commit checks an inline one.
    fn complete<'r>(&self, roots: impl Iterator<Item = &'r Child>) -> Result<Vec<bool>> {
        let roots: Vec<_> = roots.map(|child| child.node.clone()).collect();
        if roots.is_empty() {
            return Ok(Vec::new());
        }
        let config = self.options.config.clone();
        let machine = Machine::new(config.limits, |port| async move {
            let mut dag = Dag::open(&port, &config).await?;
            let nodes: Vec<_> =
                roots.iter().map(|root| dag.graph.node_of(root.link()).ok()).collect();
            let roots: Vec<_> = nodes.iter().flatten().copied().collect();
            let gaps: Vec<_> = Closure::default().walk(&mut dag, &roots).await?.nodes().collect();
            let broken = Closure::above(&mut dag, &roots, &gaps).await?;
            Ok(nodes.into_iter().map(|node| node.is_none_or(|it| !broken.contains(it))).collect())
        });
        Ok(blocking::local(machine, self.store)?)
    }

    /// Most directories are as they were, and a bucket would store each again.
    fn put_new(&self, mut blocks: Vec<Block>) -> Result<()> {
        let keys: Vec<_> = blocks.iter().map(|block| *block.key()).collect();
        let mut stored = self.store.has(&keys)?.into_iter();
        blocks.retain(|_| stored.next() != Some(true) || self.options.reread);
        if !blocks.is_empty() {
            self.store.put(&blocks)?;
        }
        Ok(())
    }

    /// Moves the name from `head` to a revision of `tree`, unless it holds that tree already.
    fn commit(&mut self, head: Option<Start>, tree: Cid) -> Result<Change> {
        let Snapshot { name, force, message, time, config, .. } = self.options;
        let top = Ref::from(&tree);
        if let Some(cache) = &self.cache
            && head.as_ref().is_none_or(|head| head.tree != top)
        {
            let SeenTrees { last, names, offered } = &mut self.record.bases;
            if let Some(Start { tree, .. }) = &head {
                let base = names.get(name.as_str());
                match [base, last.as_ref(), offered.as_ref()].contains(&Some(tree)) {
                    true => _ = names.insert(name.as_str().into(), tree.clone()),
                    false if *force => {}
                    false if base.is_some() && cache.record().is_some() => {
                        return Err(Error::Moved(name.clone()));
                    }
                    false => return Err(Error::Unrelated(name.clone())),
                }
            }
            // Whichever side of the bind a crash falls on, the next snapshot is then accepted.
            *offered = Some(top);
            _ = cache.set_record(&self.record, false);
        }
        let details = Commit { msg: message.clone(), time: time.or(Some(self.began.as_secs())) };
        let base = head.map(|head| head.target);
        let commit = job::commit_on(name.clone(), base, tree, Vec::new(), details, config.clone());
        let change = blocking::local(commit, self.store)?;
        if change.status.is_ok() { Ok(change) } else { Err(Error::Moved(name.clone())) }
    }

    fn remember(
        &self,
        tree: Ref,
        revision: Option<Cid>,
        watched: Vec<Watched>,
    ) -> Result<(), Notice> {
        let Some(cache) = &self.cache else { return Ok(()) };
        let Snapshot { name, times, exclude, .. } = self.options;
        let mut record = Record {
            revision: revision.as_ref().map(Ref::from),
            times: *times,
            exclude: exclude.to_lines(),
            update: None,
            unflushed: None,
            ..self.record.clone()
        };
        record.bases.names.insert(name.as_str().into(), tree.clone());
        (record.bases.last, record.bases.offered) = (Some(tree), None);
        cache.set_record(&record, false)?;

        let bequest = if record.restored { SeenTrees::default() } else { record.bases };
        // A filesystem's clock lags by up to a tick.
        let since = match bequest == self.place.bequest {
            true => self.place.since,
            false => self.began.saturating_sub(Duration::from_millis(16)),
        };
        cache.set_place(PathRecord { watched, bequest, since, ..PathRecord::default() })
    }
}
