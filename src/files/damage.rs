//! Finding the paths that bad blocks affect.

use std::path::PathBuf;

use cid::Cid;
use hashbrown::{HashMap, HashSet};

use super::reader::TreeReader;
use super::{Result, root};
use crate::format::{Name, Revision};
use crate::store::Store;
use crate::tree::{Body, FileName, Page, Ref};

/// The most paths that are given for one name or tree.
const MAX_PATHS: usize = 1000;

/// A file or directory that cannot be read in full.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Damage {
    /// The name that reaches it.
    pub name: Name,
    /// How many revisions back the latest one that has it lies.
    pub back: u64,
    /// Its path from the top of the tree, which itself has the empty one.
    pub path: PathBuf,
}

/// The paths that reach one of the `bad` blocks, in the UnixFS trees of `names` and of the revisions
/// on their `prev` chains. It gives up to 1,000 for each name.
pub fn damage(store: &(impl Store + ?Sized), names: &[Name], bad: &[Cid]) -> Result<Vec<Damage>> {
    super::leased(store, |hash| {
        let reader = TreeReader::new(store, hash);
        let (mut tracer, mut found) = (Tracer::new(&reader, bad), Vec::new());
        let targets: HashMap<_, _> = store.names()?.into_iter().collect();
        for name in names {
            let (mut next, mut back, mut seen) = (targets.get(name).copied(), 0, HashSet::new());
            while let Some(target) = next.filter(|_| seen.len() < MAX_PATHS) {
                let revision = reader.revision(target).ok().flatten();
                let tree = Ref::from(revision.as_ref().map_or(&target, |revision| &revision.root));
                let paths = tracer.paths(&tree).into_iter().take(MAX_PATHS - seen.len());
                let paths = paths.filter(|path| seen.insert(path.clone()));
                found.extend(paths.map(|path| Damage { name: name.clone(), back, path }));
                (next, back) = (revision.and_then(|Revision { prev, .. }| prev), back + 1);
            }
        }
        Ok(found)
    })
}

/// A link, and the name that it adds to a path. A shard or a part of a file adds none.
type Edge = (FileName, Ref);

pub(super) struct Tracer<'a, S: ?Sized> {
    reader: &'a TreeReader<'a, S>,
    bad: HashSet<&'a [u8]>,
    /// For each node that has been read, its links that lead to a bad block.
    traced: HashMap<Ref, Vec<Edge>>,
}

impl<'a, S: Store + ?Sized> Tracer<'a, S> {
    pub(super) fn new(reader: &'a TreeReader<'a, S>, bad: &'a [Cid]) -> Self {
        let bad = bad.iter().map(|cid| cid.hash().digest()).collect();
        Self { reader, bad, traced: HashMap::new() }
    }

    /// The affected paths under `tree`, in order.
    pub(super) fn paths(&mut self, tree: &Ref) -> Vec<PathBuf> {
        if tree.link().codec() == crate::Codec::DAG_CBOR.code() {
            return Vec::new();
        }
        self.trace(tree);
        let (mut paths, mut stack) = (Vec::new(), vec![(PathBuf::new(), tree)]);
        while let Some((path, node)) = stack.pop().filter(|_| paths.len() < MAX_PATHS) {
            let edges = self.traced.get(node).map_or(&[][..], |edges| edges);
            let named = edges.iter().rev().filter(|(name, _)| !name.is_empty());
            stack.extend(named.map(|(name, node)| (path.join(root::as_path(name)), node)));
            if self.is_bad(node) || edges.first().is_some_and(|(name, _)| name.is_empty()) {
                paths.push(path);
            }
        }
        paths
    }

    fn is_bad(&self, node: &Ref) -> bool {
        self.bad.contains(node.link().digest)
    }

    fn trace(&mut self, tree: &Ref) {
        let mut stack = vec![(tree.clone(), None)];
        while let Some((node, edges)) = stack.pop() {
            if let Some(mut edges) = edges {
                let leads = |to: &Ref| self.traced.get(to).is_some_and(|it| !it.is_empty());
                Vec::retain(&mut edges, |(_, to): &Edge| self.is_bad(to) || leads(to));
                edges.sort_by(|a, b| a.0.cmp(&b.0));
                edges.shrink_to_fit();
                self.traced.insert(node, edges);
            } else if !self.traced.contains_key(&node) {
                let edges = self.edges(&node);
                let inner = edges.iter().filter(|(_, to)| !to.is_raw());
                let inner: Vec<_> = inner.map(|(_, to)| (to.clone(), None)).collect();
                stack.push((node, Some(edges)));
                stack.extend(inner);
            }
        }
    }

    /// The links out of `node`, as far as they can be read.
    fn edges(&self, node: &Ref) -> Vec<Edge> {
        let unnamed = |node| (FileName::new(), node);
        let Page { mut entries, mut shards } = match self.reader.node(node).map(|node| node.body) {
            Ok(Body::File(content)) => {
                return content.parts.into_iter().map(|it| unnamed(it.node)).collect();
            }
            Ok(Body::Directory(listing)) => listing.open().unwrap_or_default(),
            _ => return Vec::new(),
        };
        let mut edges = Vec::new();
        while let Some(shard) = shards.pop() {
            if self.is_bad(&shard.node) {
                edges.push(unnamed(shard.node));
            } else if let Ok(node) = self.reader.node(&shard.node) {
                let Ok(page) = shard.open(node) else { break };
                entries.extend(page.entries);
                shards.extend(page.shards);
            }
        }
        edges.extend(entries.into_iter().map(|entry| (entry.name, entry.node)));
        edges
    }
}
