//! Comparing a directory with the tree that it was last snapshotted to or restored from.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::RwLock;

use bytes::Bytes;
use hashbrown::HashMap;
use rayon::prelude::*;

use super::cache::Cache;
use super::ingest::Ingest;
use super::known::Known;
use super::reader::TreeReader;
use super::record::Record;
use super::root::{self, Opener, Root};
use super::scan::Scanner;
use super::{Error, Exclude, Notice, Result, assemble, carry, flush};
use crate::format::{Block, Codec, HashFn, Multihash};
use crate::job::{Diff, Difference, Edit};
use crate::store::{Store, StoreResult, Wrapper};
use crate::tree::{Differences, Ref};

/// The options of [`status`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// The directory to compare.
    pub directory: PathBuf,
    /// The [`Snapshot::cache`](super::Snapshot::cache) that remembers it.
    pub cache: PathBuf,
    /// Where the store keeps its files, so that they are left out.
    pub store_directory: Option<PathBuf>,
}

impl Status {
    /// Compares all of `directory`.
    pub fn new(directory: impl Into<PathBuf>, cache: impl Into<PathBuf>) -> Self {
        Self { directory: directory.into(), cache: cache.into(), store_directory: None }
    }
}

/// What [`status`] found.
#[derive(Debug)]
#[non_exhaustive]
pub struct Edits {
    /// What has been added, deleted, or given another content or mode. Times do not count.
    pub differences: Vec<Difference>,
    /// What was left out or is in doubt.
    pub notices: Vec<Notice>,
}

/// Lists what has changed in a directory, leaving out what its last snapshot did. It stores nothing.
pub fn status(store: &(impl Store + Sync + ?Sized), options: &Status) -> Result<Edits> {
    super::leased(store, |hash| {
        let Status { directory, cache: base, store_directory } = options;
        let root = Root::open(directory, [store_directory, &Some(base.clone())])?;
        let mut cache = Cache::new(base, &root, hash)?;
        let record = cache.record().ok_or_else(|| Error::Unknown(directory.clone()))?;
        let is_ours = cache.try_lock();
        if record.update.as_ref().is_some_and(|update| !update.ended) {
            return Err(Error::HalfRestored(directory.clone()));
        } else if record.bases.last.is_none() && record.update.is_none() {
            return Err(Error::Unknown(directory.clone()));
        }
        let survey = Comparison {
            cache: Some(&cache),
            saves: is_ours,
            ..Comparison::new(&root, hash, &record)
        };
        Ok(survey.edits(&Overlay::new(store))?.expect("it has no bound"))
    })
}

/// Refuses a directory whose first restore had not reached the disk when the machine stopped. A
/// file that differs, although nobody has touched it since, shows that.
pub(super) fn check_untorn(
    store: &(impl Store + Sync + ?Sized),
    hash: HashFn,
    root: &Root<'_>,
    record: &Record,
) -> Result<()> {
    let Some(unflushed) = record.unflushed.as_ref().filter(|it| it.is_in_doubt()) else {
        return Ok(());
    };
    let edits = match Comparison::new(root, hash, record).edits(&Overlay::new(store)) {
        Err(Error::Forgotten(_)) => None,
        edits => edits?,
    };
    let mut opener = root.opener();
    let torn: Vec<_> = (edits.iter().flat_map(|edits| &edits.differences))
        .filter(|it| it.edit == Edit::Modified && !it.is_directory)
        .map(|it| root::as_path(&it.path))
        .filter(|path| {
            let (parent, name) = root::split(path);
            let stat = opener.at(parent).and_then(|at| root::look(at, name));
            stat.ok().flatten().is_some_and(|stat| flush::ctime(&stat) <= unflushed.ended)
        })
        .map(|path| root.full(path))
        .collect();
    if torn.is_empty() { Ok(()) } else { Err(Error::Torn(torn)) }
}

/// Hashes a directory as a snapshot would, and stores nothing.
pub(super) struct Comparison<'a> {
    root: &'a Root<'a>,
    hash: HashFn,
    record: &'a Record,
    /// Where to recall nodes from, and whether to save there what is learnt.
    pub(super) cache: Option<&'a Cache>,
    pub(super) saves: bool,
    /// The most entries to look at, and bytes to read.
    pub(super) bound: (usize, u64),
}

impl<'a> Comparison<'a> {
    pub(super) fn new(root: &'a Root<'a>, hash: HashFn, record: &'a Record) -> Self {
        Self { root, hash, record, cache: None, saves: false, bound: (usize::MAX, u64::MAX) }
    }

    /// Puts the tree into `overlay`, and returns its top, unless it is past the bound.
    pub(super) fn tree<S: Store + Sync + ?Sized>(
        &self,
        overlay: &Overlay<'_, S>,
    ) -> Result<Option<(Ref, Vec<Notice>)>> {
        let &Self { root, hash, record: record @ &Record { times, .. }, cache, saves, bound } =
            self;
        let (exclude, mut notices) = (&Exclude::from_lines(record.exclude.clone()), Vec::new());
        let scan = || Scanner { root, exclude, times, budget: bound.0.into() }.scan(&mut notices);
        let known = || cache.map(Cache::known).unwrap_or_default();
        // A scan that gives up has no use for what is known, which may be a lot.
        let (scan, early) = rayon::join(scan, || (bound.0 == usize::MAX).then(known));
        let Some(mut scan) = scan? else { return Ok(None) };
        let known = early.unwrap_or_else(known);
        let (recalled, files) = (known.recall(&mut scan), scan.files(|file| file.node.is_none()));
        let bytes = files.iter().map(|located| located.file.size).fold(0, u64::saturating_add);
        // To remember a file is to flush it and rewrite the cache. A few are sooner read again.
        let saves = saves && (files.len() > flush::FEW || bytes > 1 << 20);
        if bytes > bound.1 {
            return Ok(None);
        }
        let go_on = &mut |_| ControlFlow::Continue(());
        let (notices, _) =
            Ingest::new(overlay, hash, root, notices, go_on).run(files, times, saves)?;
        let vouched = || scan.hashed().filter(|(file, _)| file.fingerprint.is_some()).count();
        if let Some(cache) = cache.filter(|_| saves && vouched() > recalled) {
            // It only saves time, and a store may well be read-only.
            _ = cache.set_known(&Known::encode(&scan, known.revision, false));
        }
        let carry = |last| carry::carry(&TreeReader::new(overlay, hash), root, &[last], &notices);
        let carried = record.bases.last.as_ref().map(carry).unwrap_or_default();
        let put = |blocks: Vec<_>| Ok(Store::put(overlay, &blocks)?);
        Ok(Some((assemble::assemble(&scan, &carried, (root, hash), put)?, notices)))
    }

    pub(super) fn edits<S: Store + Sync + ?Sized>(
        &self,
        overlay: &Overlay<'_, S>,
    ) -> Result<Option<Edits>> {
        let Some((tree, notices)) = self.tree(overlay)? else { return Ok(None) };
        let reader = TreeReader::new(overlay, self.hash);
        // What a restore could not write shows as missing from the tree that it was given.
        let restored = self.record.update.as_ref().and_then(|update| update.trees.last());
        let base = restored.or(self.record.bases.last.as_ref());
        let differences = reader.diff(base, &tree, usize::MAX)?;
        if lacks_old(&differences) {
            return Err(Error::Forgotten(self.root.path.into()));
        }
        // Other times, or another tool's chunks, give the same file another node.
        let differs = |opener: &mut Opener<'_>, it: &Difference| {
            let (parent, name) = root::split(root::as_path(&it.path));
            let same = |old| {
                let at = opener.at(parent).ok()?;
                Some(reader.matches(
                    at,
                    name.as_ref(),
                    &root::look(at, name).ok()??,
                    &Ref::from(old),
                ))
            };
            let old = it.old.as_ref().filter(|_| it.edit == Edit::Modified && !it.is_directory);
            !it.path.is_empty() && old.and_then(same) != Some(true)
        };
        let differences: Vec<_> = Diff::new(differences).iter().collect();
        let keep = |opener: &mut Opener<'_>, it| differs(opener, &it).then_some(it);
        let differences = differences.into_par_iter().map_init(|| self.root.opener(), keep);
        Ok(Some(Edits { differences: differences.flatten_iter().collect(), notices }))
    }
}

/// Whether a part of the old tree could not be read.
pub(super) fn lacks_old(differences: &Differences) -> bool {
    differences.walk().any(|(_, pair)| pair.old.as_ref().is_some_and(|old| old.fault.is_some()))
}

/// A store whose new nodes stay in memory, and whose new leaves are dropped.
pub(super) struct Overlay<'a, S: ?Sized> {
    store: &'a S,
    nodes: RwLock<HashMap<Multihash, Bytes>>,
}

impl<'a, S: ?Sized> Overlay<'a, S> {
    pub(super) fn new(store: &'a S) -> Self {
        Self { store, nodes: RwLock::default() }
    }
}

impl<S: Store + ?Sized> Wrapper for Overlay<'_, S> {
    type Inner = S;

    fn inner(&self) -> &S {
        self.store
    }

    fn put(&self, blocks: &[Block]) -> StoreResult<()> {
        let nodes = blocks.iter().filter(|block| block.cid().codec() != Codec::RAW.code());
        let mut held = self.nodes.write().unwrap_or_else(|poisoned| poisoned.into_inner());
        held.extend(nodes.map(|block| (*block.key(), block.data().clone())));
        Ok(())
    }

    fn get(&self, keys: &[Multihash], budget: usize) -> StoreResult<Vec<Option<Bytes>>> {
        let held = self.nodes.read().unwrap_or_else(|poisoned| poisoned.into_inner());
        if held.is_empty() {
            return self.store.get(keys, budget);
        }
        let others: Vec<_> = keys.iter().filter(|&key| !held.contains_key(key)).copied().collect();
        let stored =
            if others.is_empty() { Vec::new() } else { self.store.get(&others, budget)? };
        let mut stored = stored.into_iter();
        let answer =
            |key| held.get(key).map(|it: &Bytes| Some(it.clone())).or_else(|| stored.next());
        Ok(keys.iter().map_while(answer).collect())
    }
}
