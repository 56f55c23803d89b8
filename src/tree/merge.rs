//! The three-way merge of UnixFS trees, file by file.

use alloc::{format, vec, vec::Vec};

use super::edit::Editor;
use super::trio::{Entry, Trio, trios};
use super::walk::{self, Branch, Walk};
use super::{Builder, Child, DIRECTORY_MODE, FILE_MODE, FileName, Meta, Ref, Shape};
use crate::dag::Dag;
use crate::error::{Error, Limit};
use crate::format::{Codec, Link};

/// What a merge does with an entry that the two sides have changed in different ways.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnConflict {
    /// It makes no revision.
    #[default]
    Refuse,
    /// It takes ours.
    Ours,
    /// It takes theirs.
    Theirs,
    /// It takes ours, and puts theirs beside it: `notes.txt` as `notes.theirs.txt`. What one side
    /// changed and the other deleted stays.
    Both,
}

/// An entry that the two sides of a merge have changed in different ways.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Clash {
    /// Its names from the top of the tree, with `/` between them. They need not be text.
    pub path: Vec<u8>,
    /// What each side did.
    pub kind: ClashKind,
    /// The name that [`OnConflict::Both`] gave to theirs, in the same directory.
    pub copy: Option<Vec<u8>>,
}

/// What each side did in a [`Clash`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ClashKind {
    /// Both added or changed it.
    BothChanged,
    /// We deleted it, and they changed it.
    WeDeleted,
    /// They deleted it, and we changed it.
    TheyDeleted,
    /// One has a file or symlink there, and the other a directory.
    FileAndDirectory,
    /// Both have a directory there, and gave it different modes. Its entries merge all the same.
    DirectoryMode,
}

/// Merges two trees. The result is `None` if `policy` refuses a clash.
///
/// With no policy, what clashes becomes a file or mode that equals neither side. That suits a tree
/// that is only to be the base of another merge.
pub(crate) async fn merge(
    dag: &mut Dag,
    builder: &mut Builder,
    [base, ours, theirs]: [Option<Ref>; 3],
    policy: Option<OnConflict>,
) -> Result<(Option<Ref>, Vec<Clash>), Error> {
    if let Some(taken) = pick([&base, &ours, &theirs]) {
        return Ok((taken.clone(), Vec::new()));
    }
    let max = dag.limits.items;
    let tops = [base, ours, theirs].map(|top| top.map(|node| Child { node, weight: 0 }));
    let trios = trios(dag, tops, max).await?;
    let mut merger =
        Merger { dag, builder, policy, outcomes: vec![Outcome::default(); trios.len()] };
    for place in walk::inner_first(&trios) {
        merger.outcomes[place] = merger.resolve(&trios[place]).await?;
    }

    let outcomes = merger.outcomes;
    if walk::count(&outcomes) > max {
        return Err(Error::limit(Limit::Entries, max));
    }
    let clashes = clashes(&outcomes);
    // The top has no directory in which theirs could stand beside it.
    let refused =
        outcomes[0].beside.is_some() || policy == Some(OnConflict::Refuse) && !clashes.is_empty();
    Ok((outcomes[0].child.clone().filter(|_| !refused).map(|top| top.node), clashes))
}

/// The one of the base's, ours and theirs that a merge takes, unless both sides changed it.
fn pick<T: PartialEq>([base, ours, theirs]: [T; 3]) -> Option<T> {
    if base == ours { Some(theirs) } else { (base == theirs || ours == theirs).then_some(ours) }
}

/// What became of a trio.
#[derive(Clone, Default)]
struct Outcome {
    child: Option<Child>,
    /// Theirs, if it is to be kept under another name.
    beside: Option<Child>,
    clash: Option<ClashKind>,
    /// The entries under it that are or hold a clash, and the name of the copy of each.
    inner: Vec<(FileName, usize)>,
    copies: Vec<Option<FileName>>,
}

impl Outcome {
    fn is_clean(&self) -> bool {
        self.clash.is_none() && self.inner.is_empty()
    }
}

impl Branch for Outcome {
    fn inner(&self) -> &[(FileName, usize)] {
        &self.inner
    }
}

fn clashes(outcomes: &[Outcome]) -> Vec<Clash> {
    let (mut walk, mut clashes) = (Walk::new(outcomes), Vec::new());
    // The copies that are still to come, in each directory on the way.
    let mut copies: Vec<core::slice::Iter<'_, _>> = Vec::new();
    while let Some((_, outcome)) = walk.next() {
        copies.truncate(walk.depth());
        let copy = copies.last_mut().and_then(Iterator::next).and_then(Option::as_ref);
        clashes.extend(outcome.clash.map(|kind| Clash {
            path: walk.path().to_vec(),
            kind,
            copy: copy.map(|name: &FileName| name.to_vec()),
        }));
        copies.push(outcome.copies.iter());
    }
    clashes
}

struct Merger<'a> {
    dag: &'a mut Dag,
    builder: &'a mut Builder,
    policy: Option<OnConflict>,
    outcomes: Vec<Outcome>,
}

impl Merger<'_> {
    /// A path is merged as a file and as a directory. It can end up as only one of them.
    async fn resolve(&mut self, trio: &Trio) -> Result<Outcome, Error> {
        let only = |is_directory| {
            let is_kind = |entry: &&Entry| (entry.shape == Shape::Directory) == is_directory;
            trio.versions.each_ref().map(|entry| entry.as_ref().filter(is_kind))
        };
        let (file, directory) =
            (self.file(only(false)).await?, self.directory(trio, only(true)).await?);
        let [_, ours, theirs] =
            trio.versions.each_ref().map(|entry| Some(entry.as_ref()?.child.clone()));
        Ok(match file {
            Some(None) => directory,
            Some(child) if directory.child.is_none() && directory.is_clean() => {
                Outcome { child, ..directory }
            }
            _ if directory.child.is_some() || !directory.is_clean() => {
                self.resolve_clash(ClashKind::FileAndDirectory, ours, theirs)
            }
            _ => self.resolve_clash(kind(ours.is_some(), theirs.is_some()), ours, theirs),
        })
    }

    fn resolve_clash(
        &self,
        kind: ClashKind,
        ours: Option<Child>,
        theirs: Option<Child>,
    ) -> Outcome {
        let (child, beside) = match self.policy {
            Some(OnConflict::Refuse | OnConflict::Ours) => (ours, None),
            Some(OnConflict::Theirs) => (theirs, None),
            Some(OnConflict::Both) if ours.is_some() => (ours, theirs),
            Some(OnConflict::Both) => (theirs, None),
            None => {
                let link = Link { v0: false, codec: Codec::RAW.code(), hash: 0, digest: b"clash" };
                (Some(Child { node: link.into(), weight: 0 }), None)
            }
        };
        Outcome { child, beside, clash: Some(kind), ..Outcome::default() }
    }

    /// The merged file or symlink, or its absence. `None` is a clash.
    ///
    /// Its content and its mode merge apart. A new time alone is no change that could clash.
    async fn file(
        &mut self,
        versions: [Option<&Entry>; 3],
    ) -> Result<Option<Option<Child>>, Error> {
        if let Some(taken) = pick(versions.map(|entry| entry.map(|entry| &entry.child.node))) {
            let entry = versions.into_iter().flatten().find(|e| Some(&e.child.node) == taken);
            return Ok(Some(entry.map(|entry| entry.child.clone())));
        }
        let entries = || versions.iter().flatten();
        if entries().all(|e| e.meta == Meta::default()) || entries().any(|e| e.shape == Shape::Data)
        {
            return Ok(None);
        }
        let (mut contents, mut scratch) = ([None, None, None], Builder::new(self.dag.graph.hash()));
        for (content, entry) in contents.iter_mut().zip(versions) {
            let Some(Entry { child: Child { node, .. }, .. }) = entry else { continue };
            let block = self.dag.block(node).await?;
            *content = Some(scratch.restamp(node, &block, Meta::default())?.node);
        }
        let modes = versions.map(|entry| entry.map(|e| (e.shape, e.meta.beyond(FILE_MODE).mode)));
        let (content, mode) = match pick(contents.each_ref()).zip(pick(modes)) {
            Some((None, None)) => return Ok(Some(None)),
            Some((content @ Some(_), Some((_, mode)))) => (content, mode),
            _ => return Ok(None),
        };
        let holders = (1..3).filter(|&side| contents[side] == *content);
        let Some(latest) = holders.filter_map(|side| versions[side]).max_by_key(|e| e.meta.mtime)
        else {
            return Ok(None);
        };
        let (node, meta) = (&latest.child.node, Meta { mode, ..latest.meta });
        Ok(Some(Some(match meta == latest.meta {
            true => latest.child.clone(),
            false => self.builder.restamp(node, &self.dag.block(node).await?, meta)?,
        })))
    }

    async fn directory(
        &mut self,
        trio: &Trio,
        versions: [Option<&Entry>; 3],
    ) -> Result<Outcome, Error> {
        let [_, ours, theirs] = versions;
        if ours.is_none() && theirs.is_none() {
            return Ok(Outcome::default());
        }
        let mut editor = Editor::open(self.dag, ours.map(|ours| &ours.child.node)).await?;
        let mut outcome = self.edit(trio, &mut editor).await?;

        // A directory that one side deleted stays only for the sake of what is left in it.
        let modes = versions.map(|entry| Some(entry?.meta.beyond(DIRECTORY_MODE).mode));
        let mode = pick(modes).unwrap_or_else(|| {
            outcome.clash = Some(match kind(ours.is_some(), theirs.is_some()) {
                ClashKind::BothChanged => ClashKind::DirectoryMode,
                deleted => deleted,
            });
            match self.policy {
                Some(OnConflict::Theirs) => modes[2],
                Some(OnConflict::Both) => modes[1].or(modes[2]),
                Some(OnConflict::Refuse | OnConflict::Ours) => modes[1],
                None => {
                    (0..3).map(|mode| Some(Some(mode))).find(|m| !modes[1..].contains(m)).flatten()
                }
            }
        });
        if mode.is_some() || !editor.is_empty() {
            let times = versions.map(|entry| entry.and_then(|entry| entry.meta.mtime));
            let mtime = pick(times).filter(|_| ours.and(theirs).is_some());
            let mode = mode.or(modes[1]).or(modes[2]).flatten();
            let meta = Meta { mode, mtime: mtime.unwrap_or(times[1].max(times[2])) };
            outcome.child = Some(editor.finish(self.dag, self.builder, meta).await?);
        }
        Ok(outcome)
    }

    /// Brings the entries of `trio` into our directory, and notes those that clashed.
    async fn edit(&mut self, trio: &Trio, editor: &mut Editor) -> Result<Outcome, Error> {
        let merged = trio.inner.iter().map(|(name, place)| (name, &self.outcomes[*place].child));
        let edits = trio.theirs.iter().map(|(name, child)| (name, child)).chain(merged);
        let edits = Vec::from_iter(edits);
        editor.reach(self.dag, Vec::from_iter(edits.iter().map(|&(name, _)| name))).await?;
        for (name, child) in edits {
            editor.set(name, child.clone());
        }

        let mut inner = trio.inner.clone();
        inner.retain(|(_, place)| !self.outcomes[*place].is_clean());
        let mut copies = vec![None; inner.len()];
        let mut unnamed =
            Vec::from_iter(inner.iter().zip(&mut copies).filter_map(|(entry, copy)| {
                Some((&entry.0, self.outcomes[entry.1].beside.as_ref()?, copy))
            }));
        // All try a name at once, since each search for shards goes over all that are closed.
        let mut number = 0;
        while !unnamed.is_empty() {
            number += 1;
            let names = Vec::from_iter(unnamed.iter().map(|(name, ..)| copy_name(name, number)));
            editor.reach(self.dag, names.iter().collect()).await?;
            let mut names = names.into_iter();
            unnamed.retain_mut(|(_, theirs, copy)| {
                let is_free = |name: &_| editor.get(name).is_none_or(|it| it.node == theirs.node);
                **copy = names.next().filter(is_free);
                copy.iter().for_each(|name| editor.set(name, Some(theirs.clone())));
                copy.is_none()
            });
        }
        Ok(Outcome { inner, copies, ..Outcome::default() })
    }
}

fn kind(we_have_it: bool, they_have_it: bool) -> ClashKind {
    match (we_have_it, they_have_it) {
        (false, _) => ClashKind::WeDeleted,
        (_, false) => ClashKind::TheyDeleted,
        _ => ClashKind::BothChanged,
    }
}

/// `notes.theirs.txt`, `notes.theirs-2.txt` and so on, each short enough for a filesystem.
fn copy_name(name: &[u8], number: u64) -> FileName {
    const MAX_NAME: usize = 255;
    const MAX_EXTENSION: usize = 16;
    let dot = name.iter().rposition(|&byte| byte == b'.');
    let dot = dot.filter(|&dot| dot > 0 && name.len() - dot <= MAX_EXTENSION);
    let (stem, extension) = name.split_at(dot.unwrap_or(name.len()));
    let mark = if number == 1 { ".theirs".into() } else { format!(".theirs-{number}") };
    let mut len = stem.len().min(MAX_NAME - mark.len() - extension.len());
    while len > 0 && stem.get(len).is_some_and(|byte| byte & 0xc0 == 0x80) {
        len -= 1;
    }
    [&stem[..len], mark.as_bytes(), extension].concat().into()
}
