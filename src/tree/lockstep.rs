//! The walk of two versions of a DAG side by side, which reads only where they differ.
//!
//! It compares pairs of objects: a directory with all its shards, a file with all its inner nodes,
//! or any other block. Links that both versions have cancel out, unread. The caller matches what
//! is left, and pushes the pairs that it wants compared next.

use alloc::{vec, vec::Vec};
use core::mem;

use bytes::Bytes;
use hashbrown::HashSet;

use super::listing::MISPLACED;
use super::object::{Object, Piece, Shape};
use super::{Ref, align};
use crate::dag::{Dag, Node};
use crate::error::{Error, Limit};

/// One of the two sides of a pair.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Version {
    Old,
    New,
}

/// The pairs that wait to be compared, each with a `T` of the caller's.
pub(crate) struct Lockstep<T> {
    waiting: Vec<Compared<T>>,
    /// The most links to hold at once. Directories may share shards, and so dwarf their blocks.
    max: usize,
}

/// Two objects, less the links that they share.
pub(crate) struct Compared<T> {
    pub(crate) tag: T,
    pub(crate) old: Object,
    pub(crate) new: Object,
    /// Where a shared link stands in the new object and in the old.
    anchors: Vec<(u64, u64)>,
}

impl<T> Lockstep<T> {
    /// The pairs whose blocks are read together.
    const WIDTH: usize = 256;

    pub(crate) fn new() -> Self {
        Self::within(usize::MAX)
    }

    /// A walk that fails if one side of the pairs that it compares together has over `max` links.
    pub(crate) fn within(max: usize) -> Self {
        Self { waiting: Vec::new(), max }
    }

    /// Adds a pair. A side that is `None` has no links, so all those of the other differ.
    pub(crate) fn push(&mut self, old: Option<Piece>, new: Option<Piece>, tag: T) {
        let (old, new) = (Object::new(old), Object::new(new));
        self.waiting.push(Compared { tag, old, new, anchors: Vec::new() });
    }

    /// Compares some of the latest pairs, and returns none once all are done.
    ///
    /// `opens` says whether to read a shard of a directory, or an inner node of a file. What lies
    /// under one that it refuses is left out.
    pub(crate) async fn next(
        &mut self,
        dag: &mut Dag,
        mut opens: impl FnMut(Version, Shape, Node) -> bool,
    ) -> Result<Vec<Compared<T>>, Error> {
        let mut pairs = self.waiting.split_off(self.waiting.len().saturating_sub(Self::WIDTH));
        let mut held = [0, 0];
        loop {
            let mut objects: Vec<_> = pairs.iter_mut().flat_map(Compared::objects).collect();
            let (mut nodes, mut owners) = (Vec::new(), Vec::new());
            for (place, (version, object)) in objects.iter_mut().enumerate() {
                for piece in mem::take(&mut object.unread) {
                    let link = piece.link.link();
                    if let Some(content) = link.inline().map(Bytes::copy_from_slice) {
                        object.add(&dag.graph, piece, Ok(content));
                        continue;
                    }
                    match dag.graph.node_of(link) {
                        Err(error) => object.add(&dag.graph, piece, Err(error)),
                        Ok(_) if piece.depth == 0 && piece.link.is_raw() => object.add_raw(piece),
                        Ok(node) if piece.depth == 0 || opens(*version, object.shape, node) => {
                            nodes.push(node);
                            owners.push((place, piece));
                        }
                        Ok(_) => {}
                    }
                }
            }
            let mut owners = owners.into_iter();
            dag.read(&nodes, |dag, node, block| {
                if let Some((place, piece)) = owners.next().filter(|o| held[o.0 % 2] <= self.max) {
                    let block = block.ok_or_else(|| dag.unavailable(node));
                    let object = &mut *objects[place].1;
                    let before = object.links.len();
                    object.add(&dag.graph, piece, block);
                    if object.shape == Shape::Directory {
                        held[place % 2] += object.links.len() - before;
                    }
                }
            })
            .await?;
            if held.iter().any(|&links| links > self.max) {
                return Err(Error::limit(Limit::Entries, self.max));
            }

            let mut unread = false;
            for pair in &mut pairs {
                pair.cancel(|object| &mut object.unread);
                pair.objects().into_iter().for_each(|(_, object)| object.drop_repeats());
                unread |= !pair.old.unread.is_empty() || !pair.new.unread.is_empty();
            }
            if !unread {
                pairs.iter_mut().for_each(Compared::finish);
                return Ok(pairs);
            }
        }
    }
}

impl<T> Compared<T> {
    /// The links that differ, joined by name and in the order of names.
    pub(crate) fn by_name(&self) -> impl Iterator<Item = (Option<&Piece>, Option<&Piece>)> {
        align::join(&self.old.links, &self.new.links, |old, new| old.name.cmp(&new.name))
    }

    /// Those of `old` that lie where `new` does, the likeliest first. The shared links on either
    /// side of it tell how far it has moved. `old` is in the order of depth and position.
    pub(crate) fn by_position<'a>(&self, new: &Piece, old: &'a [Piece]) -> Vec<&'a Piece> {
        let next = self.anchors.partition_point(|&(at, _)| at <= new.start);
        let before = next.checked_sub(1).map_or((0, 0), |place| self.anchors[place]);
        let after = self.anchors.get(next).copied().unwrap_or((self.new.size, self.old.size));
        let mut found: Vec<&Piece> = vec![];
        // The bytes between them may have come or gone at either end, or all along the way.
        let (gap, old_gap) = (after.0.saturating_sub(before.0), after.1.saturating_sub(before.1));
        let part = u128::from(new.start - before.0) * u128::from(old_gap) / u128::from(gap.max(1));
        let between = (new.start, before.1.saturating_add(part as u64));
        for (from, to) in [before, after].into_iter().chain((gap > 0).then_some(between)) {
            let moved = |at: u64| at.saturating_add(to).saturating_sub(from);
            for piece in align::overlapping(old, new.depth, moved(new.start)..moved(new.end())) {
                if !found.iter().any(|known| core::ptr::eq(*known, piece)) {
                    found.push(piece);
                }
            }
        }
        found
    }

    fn objects(&mut self) -> [(Version, &mut Object); 2] {
        [(Version::Old, &mut self.old), (Version::New, &mut self.new)]
    }

    /// Takes out of a list of each object the pieces that both have.
    fn cancel(&mut self, list: impl Fn(&mut Object) -> &mut Vec<Piece>) {
        let shape = self.new.shape;
        if shape != self.old.shape {
            return;
        }
        let (old, new) = (list(&mut self.old), list(&mut self.new));
        match shape {
            _ if old.is_empty() || new.is_empty() => {}
            Shape::Directory => self.old.neighbours = align::cancel_in_place(old, new),
            _ => align::cancel_anywhere(old, new, &mut self.anchors),
        }
    }

    fn finish(&mut self) {
        self.objects().into_iter().for_each(|(_, object)| object.sort());
        self.old.neighbours.clear();
        self.cancel(|object| &mut object.links);
        if self.new.shape == Shape::File && self.new.links.len() > 1 {
            align::anchor_by_size(&self.old.links, &self.new.links, &mut self.anchors);
        }
        self.anchors.sort_unstable();
    }
}

impl Object {
    /// A file may link to one node many times at every level, so each is read once. A directory
    /// that links to a shard twice is false.
    fn drop_repeats(&mut self) {
        let linked = self.unread.len();
        if linked > 1 {
            let mut seen: HashSet<Ref> = HashSet::new();
            self.unread.retain(|piece| seen.insert(piece.link.clone()));
        }
        if self.shape == Shape::Directory && self.unread.len() < linked {
            self.fault.get_or_insert(self.blocks[0].link.malformed(MISPLACED).into());
        }
    }
}
