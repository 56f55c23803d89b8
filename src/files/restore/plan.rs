//! Deciding what to write and remove, from what differs between the trees and what is on disk.
//!
//! Only entries that differ are looked at. One is safe to replace if it is as some old tree has it.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use rustix::fs::{Stat, fstat};

use crate::files::reader::TreeReader;
use crate::files::record::RawPath;
use crate::files::root::{self, MAX_DEPTH, Opener, Root, STAGING, as_path};
use crate::files::{Notice, Result};
use crate::job::{Difference, Edit};
use crate::store::Store;
use crate::tree::{DIRECTORY_MODE, Differences, MODE_BITS, Meta, Pair, Shape, Side};

/// An entry as an old tree and the new one have it.
#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    differences: &'a Differences,
    pub(super) pair: &'a Pair,
}

impl<'a> Entry<'a> {
    pub(super) fn inner(self) -> impl Iterator<Item = (&'a [u8], Self)> {
        self.differences.inner(self.pair).map(move |(name, pair)| (name, Self { pair, ..self }))
    }

    fn old(self) -> Option<&'a Side> {
        self.pair.old.as_ref()
    }

    pub(super) fn side(self) -> Option<&'a Side> {
        self.pair.new.as_ref()
    }

    fn was_directory(&self) -> bool {
        self.old().is_some_and(is_directory)
    }
}

/// Whether it has no fault, or is a new directory of which some entries can still be read.
pub(super) fn is_usable(pair: &Pair) -> bool {
    pair.fault().is_none() || pair.old.is_none() && pair.has_inner()
}

pub(super) fn is_directory(side: &Side) -> bool {
    side.shape == Shape::Directory
}

#[derive(Default)]
pub(super) struct RestorePlan<'a> {
    /// Each comes after its parent.
    pub(super) visits: Vec<Visit<'a>>,
    /// The local changes that are in the way.
    pub(super) collisions: Vec<PathBuf>,
    pub(super) notices: Vec<Notice>,
}

/// What happens in one directory.
#[derive(Default)]
pub(super) struct Visit<'a> {
    pub(super) path: PathBuf,
    /// Its mode now, unless it has been deleted.
    pub(super) had: Option<u32>,
    /// The mode and time to give it, where they are to change.
    pub(super) meta: Meta,
    /// Whether the new tree has it.
    pub(super) is_wanted: bool,
    pub(super) steps: Vec<Action<'a>>,
    versions: Vec<Entry<'a>>,
    /// If it is not wanted, how many entries it has.
    listed: usize,
}

/// Removes what was `found`, or replaces it with `put`.
pub(super) struct Action<'a> {
    pub(super) name: &'a [u8],
    pub(super) found: Option<Box<Stat>>,
    /// All that lies under it differs from its old side, and so is listed.
    pub(super) put: Option<Entry<'a>>,
    /// Whether what was found is a directory with untracked files, and is given another name.
    pub(super) aside: bool,
    /// The visit that empties the directory that was found.
    emptied_by: Option<usize>,
}

pub(super) struct RestorePlanner<'a, S: ?Sized> {
    pub(super) reader: &'a TreeReader<'a, S>,
    pub(super) root: &'a Root<'a>,
    pub(super) force: bool,
    /// Whether an earlier restore was interrupted.
    pub(super) recovering: bool,
    /// Whether the directory has just been made, so that there is nothing to look at.
    pub(super) is_new: bool,
}

/// What to do about one entry.
#[derive(Default)]
struct Decision<'a> {
    step: Option<Action<'a>>,
    visit: Option<Box<Visit<'a>>>,
    collides: bool,
    /// Whether it was deleted here, and comes back since it has changed.
    returns: bool,
}

impl<S: Store + Sync + ?Sized> RestorePlanner<'_, S> {
    /// `top` is what the tree says of its top, and `created` whether a restore made the directory.
    pub(super) fn plan<'a>(
        &self,
        all: &'a [Differences],
        top: Option<Meta>,
        created: bool,
    ) -> Result<RestorePlan<'a>> {
        let entry =
            |differences: &'a Differences| Some(Entry { differences, pair: differences.top()? });
        let versions: Vec<_> = all.iter().filter_map(entry).collect();
        let had = root::mode(&fstat(&self.root.top).map_err(self.root.reading(Path::new("")))?);
        let meta = match top {
            _ if created => {
                Meta { mode: Some(mode_of(top.unwrap_or_default())), ..top.unwrap_or_default() }
            }
            // A tree may close the user's own directory to others, but never open it.
            Some(top) if !versions.is_empty() => {
                let is_new =
                    |it: &Entry<'_>| it.old().map(|old| mode_of(old.meta)) != Some(mode_of(top));
                // Only force takes back a closing that an earlier tree did.
                let was_set = |it: &Entry<'_>| {
                    it.old().is_some_and(|old| mode_of(old.meta) == had & MODE_BITS)
                };
                let most = if self.force && versions.iter().any(was_set) { MODE_BITS } else { had };
                let mode = versions.iter().any(is_new).then_some(most & mode_of(top) & MODE_BITS);
                Meta { mode, ..top }
            }
            _ => Meta::default(),
        };
        let meta = Meta { mode: meta.mode.filter(|&mode| mode != had & MODE_BITS), ..meta };
        let top = Visit { had: Some(had), meta, is_wanted: true, versions, ..Visit::default() };

        let (mut plan, mut next) = (RestorePlan { visits: vec![top], ..RestorePlan::default() }, 0);
        for depth in 0.. {
            let level = plan.visits[next..].par_iter_mut();
            let decide = |opener: &mut Opener<'_>, visit| self.visit(opener, visit, depth);
            let level: Vec<_> = level.map_init(|| self.root.opener(), decide).collect();
            if level.is_empty() {
                break;
            }
            for verdicts in level {
                verdicts?
                    .into_iter()
                    .for_each(|(name, verdict)| plan.take(self.root, next, name, verdict));
                next += 1;
            }
        }
        plan.keep_occupied(self.force);
        Ok(plan)
    }

    fn visit<'a>(
        &self,
        opener: &mut Opener<'_>,
        visit: &mut Visit<'a>,
        depth: usize,
    ) -> Result<Vec<(&'a [u8], Decision<'a>)>> {
        let (root, path) = (self.root, &visit.path);
        if depth > MAX_DEPTH {
            return Err(root.writing(path)(root::too_deep()));
        }
        let mut entries: Vec<_> = visit.versions.iter().flat_map(|it| it.inner()).collect();
        if entries.is_empty() && visit.is_wanted {
            return Ok(Vec::new());
        }
        entries.sort_by_key(|&(name, _)| name);
        let at = visit.had.map(|_| opener.at(path)).transpose().map_err(root.reading(path))?;
        if let Some(at) = at.filter(|_| !visit.is_wanted) {
            let listing = root::entries(at).map_err(root.reading(path))?;
            visit.listed = listing
                .filter(|it| !it.as_ref().is_ok_and(|it| root::name_of(it) == STAGING))
                .count();
        }
        let groups = entries.par_chunk_by(|a, b| a.0 == b.0);
        let decide = |group: &[(&'a [u8], Entry<'a>)]| {
            let (name, versions) = (group[0].0, group.iter().map(|&(_, entry)| entry).collect());
            if name == STAGING.as_bytes() {
                return Ok((name, Decision::default()));
            }
            let verdict = self.decide(at, path, name, versions);
            Ok((name, verdict.map_err(|cause| root.reading(&path.join(as_path(name)))(cause))?))
        };
        groups.map(decide).collect()
    }

    /// `versions` pairs the new entry with that of each old tree that differs from it.
    fn decide<'a>(
        &self,
        at: Option<&OwnedFd>,
        parent: &Path,
        name: &'a [u8],
        mut versions: Vec<Entry<'a>>,
    ) -> io::Result<Decision<'a>> {
        versions.retain(|it| is_usable(it.pair));
        if versions.is_empty() {
            return Ok(Decision::default());
        }
        let new = versions[0].side();
        let put = versions.iter().find(|it| !it.was_directory()).or(versions.first());
        let put = put.copied().filter(|_| new.is_some());
        let step = |found: Option<Stat>| {
            Some(Action { name, found: found.map(Box::new), put, aside: false, emptied_by: None })
        };
        let collision = || Decision { collides: true, ..Decision::default() };
        let (path, wanted) = (|| parent.join(as_path(name)), new.filter(|new| is_directory(new)));
        let descend = |had: Option<u32>, versions: Vec<Entry<'a>>| {
            let meta =
                wanted.map(|new| self.directory_meta(had, new, &versions)).unwrap_or_default();
            let is_wanted = wanted.is_some();
            Some(Box::new(Visit {
                path: path(),
                had,
                meta,
                is_wanted,
                versions,
                ..Visit::default()
            }))
        };
        let found = match at.filter(|_| !self.is_new).map(|at| root::look(at, as_path(name))) {
            // Staging reports it.
            Some(Err(cause)) if cause.kind() == io::ErrorKind::InvalidFilename => None,
            found => found.transpose()?.flatten(),
        };
        let (Some(at), Some(stat)) = (at, found) else {
            return Ok(match new {
                None => Decision::default(),
                Some(_) if wanted.is_some() && versions.iter().all(Entry::was_directory) => {
                    Decision { visit: descend(None, versions), ..Decision::default() }
                }
                Some(_) => {
                    let returns = !self.force && !self.recovering && versions[0].old().is_some();
                    Decision { step: step(None), returns, ..Decision::default() }
                }
            });
        };

        if root::kind(&stat).is_dir() {
            let is_store = self.root.is_store(&path(), &stat);
            return Ok(match new {
                None if is_store || !versions.iter().any(Entry::was_directory) => {
                    Decision::default()
                }
                Some(_) if is_store => collision(),
                Some(_)
                    if wanted.is_none()
                        && !self.force
                        && !versions.iter().any(Entry::was_directory) =>
                {
                    collision()
                }
                _ => Decision {
                    step: step(Some(stat)).filter(|_| wanted.is_none()),
                    visit: descend(Some(root::mode(&stat)), versions),
                    ..Decision::default()
                },
            });
        }
        let matches = |side: &Side| self.reader.matches(at, as_path(name), &stat, &side.node);
        let mut olds = versions.iter().filter_map(|it| it.old()).filter(|old| !is_directory(old));
        Ok(match new {
            Some(new) if wanted.is_none() && matches(new) => {
                let is_timed = new.meta.mtime.is_none_or(|mtime| mtime == root::mtime(&stat));
                Decision { step: step(Some(stat)).filter(|_| !is_timed), ..Decision::default() }
            }
            None if olds.clone().next().is_none() => Decision::default(),
            _ if !self.force && !olds.any(matches) => collision(),
            // Of a directory that stays one, only the differences are at hand.
            _ if wanted.is_some() && versions.iter().all(Entry::was_directory) => collision(),
            _ => Decision { step: step(Some(stat)), ..Decision::default() },
        })
    }

    /// A mode that was changed here stays.
    fn directory_meta(&self, had: Option<u32>, new: &Side, versions: &[Entry<'_>]) -> Meta {
        let had = had.map(|had| had & MODE_BITS);
        let mut olds = versions.iter().filter(|it| it.was_directory()).filter_map(|it| it.old());
        // A run that was cut may have left it private, or with its owner's bits added.
        let unfinished = |had: u32| {
            let others = |old: &Side| mode_of(old.meta) & mode_of(new.meta) & 0o77;
            had == 0o700 || olds.clone().any(|old| had & 0o77 == others(old))
        };
        let follows = self.force
            || self.recovering && had.is_some_and(unfinished)
            || had.is_none()
            || olds.clone().next().is_none()
            || olds.any(|old| Some(mode_of(old.meta)) == had);
        Meta { mode: Some(mode_of(new.meta)).filter(|&it| follows && Some(it) != had), ..new.meta }
    }
}

pub(super) fn mode_of(meta: Meta) -> u32 {
    meta.mode.unwrap_or(DIRECTORY_MODE)
}

impl<'a> RestorePlan<'a> {
    fn take(&mut self, root: &Root<'_>, visit: usize, name: &[u8], verdict: Decision<'a>) {
        let path = || self.visits[visit].path.join(as_path(name));
        self.collisions.extend(verdict.collides.then(path));
        self.notices.extend(verdict.returns.then(|| Notice::Returned(root.full(&path()))));
        let emptied_by = verdict.visit.is_some().then_some(self.visits.len());
        self.visits.extend(verdict.visit.map(|visit| *visit));
        self.visits[visit].steps.extend(verdict.step.map(|step| Action { emptied_by, ..step }));
    }

    /// Spares the directories that would not be empty, from the deepest up.
    fn keep_occupied(&mut self, force: bool) {
        for place in (0..self.visits.len()).rev() {
            let mut steps = std::mem::take(&mut self.visits[place].steps);
            steps.retain_mut(|step| match step.emptied_by.map(|inner| &self.visits[inner]) {
                Some(inner) if inner.listed > inner.steps.len() => {
                    step.aside = step.put.is_some() && force;
                    self.collisions
                        .extend((step.put.is_some() && !force).then(|| inner.path.clone()));
                    step.aside
                }
                _ => true,
            });
            self.visits[place].steps = steps;
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.visits.iter().all(Visit::is_idle)
    }

    /// The directories that are written to, and the bits that their modes lack for that.
    pub(super) fn touched(&self) -> Vec<(RawPath, u32)> {
        let touched = self.visits.iter().filter(|visit| !visit.steps.is_empty());
        touched.map(|visit| ((&visit.path).into(), visit.lacks())).collect()
    }

    /// What the steps come to, by path.
    pub(super) fn differences(&self) -> Vec<Difference> {
        let mut all = Vec::new();
        let mut add = |path: &Path, edit, is_directory, new: Option<&Side>| {
            let (path, new) = (
                path.as_os_str().as_encoded_bytes().into(),
                new.and_then(|it| it.node.link().to_cid()),
            );
            all.push(Difference { path, edit, is_directory, old: None, new });
        };
        for visit in self.visits.iter() {
            if visit.meta.mode.is_some() && visit.had.is_some() && visit.path != Path::new("") {
                add(&visit.path, Edit::Modified, true, None);
            }
            for step in &visit.steps {
                let path = visit.path.join(as_path(step.name));
                let new = step.put.and_then(Entry::side);
                match step.emptied_by {
                    Some(inner) if self.visits[inner].listed == 0 => {
                        add(&path, Edit::Deleted, true, None)
                    }
                    None if step.found.is_some() && new.is_some_and(|new| !is_directory(new)) => {
                        add(&path, Edit::Modified, false, new);
                        continue;
                    }
                    None if step.found.is_some() => add(&path, Edit::Deleted, false, None),
                    _ => {}
                }
                let mut stack = Vec::from_iter(step.put.map(|entry| (path, entry)));
                while let Some((path, entry)) = stack.pop() {
                    let new = entry.inner().filter(|(_, inner)| inner.side().is_some());
                    let before = stack.len();
                    stack.extend(new.map(|(name, inner)| (path.join(as_path(name)), inner)));
                    if stack.len() == before {
                        add(
                            &path,
                            Edit::Added,
                            entry.side().is_some_and(is_directory),
                            entry.side(),
                        );
                    }
                }
            }
        }
        all.sort_by(|a, b| as_path(&a.path).cmp(as_path(&b.path)));
        all
    }
}

impl Visit<'_> {
    pub(super) fn is_idle(&self) -> bool {
        self.steps.is_empty() && (self.had.is_none() || self.meta == Meta::default())
    }

    pub(super) fn puts(&self) -> bool {
        self.steps.iter().any(|step| step.put.is_some())
    }

    /// The bits that its mode lacks for its owner to write in it.
    pub(super) fn lacks(&self) -> u32 {
        self.had.filter(|_| !self.steps.is_empty()).map_or(0, |had| !had & 0o700)
    }
}
