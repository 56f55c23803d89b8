//! What differs between two UnixFS trees.
//!
//! Each distinct pair of nodes is compared once, so the result is a DAG as well, and no larger than
//! what was read. Paths come into being only as it is walked.

use alloc::{boxed::Box, vec::Vec};
use core::mem;

use hashbrown::HashMap;

use super::walk::{self, Branch, Walk};
use super::{Compared, FileName, Lockstep, Meta, Object, Piece, Ref, Shape, is_safe, shown};
use crate::dag::Dag;
use crate::error::{Corrupt, Error, Limit};

/// The differences between two trees. The first pair is that of their tops.
pub(crate) struct Differences(Vec<Pair>);

/// Two versions of an entry, which differ.
#[derive(Default)]
pub(crate) struct Pair {
    pub(crate) old: Option<Side>,
    pub(crate) new: Option<Side>,
    /// The entries that differ under it, by name, and the places of their pairs.
    inner: Vec<(FileName, usize)>,
}

/// One version of an entry.
pub(crate) struct Side {
    pub(crate) node: Ref,
    /// A file, directory or symlink, unless there is a fault.
    pub(crate) shape: Shape,
    pub(crate) meta: Meta,
    /// Why it cannot be used: a block is lost or is not UnixFS, or a name is unsafe or is repeated.
    pub(crate) fault: Option<Box<Error>>,
}

/// Compares two trees, of which `None` has no entry. It reads the top block of each entry that
/// differs, unless that is raw, and the shards that differ. It fails past `max` entries.
pub(crate) async fn diff(
    dag: &mut Dag,
    old: Option<Ref>,
    new: Option<Ref>,
    max: usize,
) -> Result<Differences, Error> {
    let (mut pairs, mut places, mut held) = (Vec::new(), HashMap::new(), 0);
    let mut walk = Lockstep::within(max);
    if old != new {
        walk.push(old.clone().map(Piece::root), new.clone().map(Piece::root), 0);
        pairs.push(Pair::unread(old.as_ref(), new.as_ref()));
    }
    loop {
        let batch = walk.next(dag, |_, shape, _| shape == Shape::Directory).await?;
        if batch.is_empty() {
            break;
        }
        for mut compared in batch {
            let pair = &mut pairs[compared.tag];
            Side::fill(&mut pair.old, &mut compared.old, false);
            Side::fill(&mut pair.new, &mut compared.new, pair.old.is_none());
            let inner = enter(&compared, &mut pairs, &mut places, &mut walk);
            held += inner.len();
            pairs[compared.tag].inner = inner;
        }
        if held > max {
            break;
        }
    }
    match held > max || walk::count(&pairs) > max {
        true => Err(Error::limit(Limit::Entries, max)),
        false => Ok(Differences(pairs)),
    }
}

/// Finds or makes the pair of each entry that differs. New ones wait in `walk`.
fn enter(
    compared: &Compared<usize>,
    pairs: &mut Vec<Pair>,
    places: &mut HashMap<[Option<Ref>; 2], usize>,
    walk: &mut Lockstep<usize>,
) -> Vec<(FileName, usize)> {
    let mut inner = Vec::new();
    for (old, new) in compared.by_name() {
        let Some(name) = new.or(old).map(|piece| &piece.name) else { continue };
        let links = [old, new].map(|side| side.map(|piece| &piece.link));
        let (mut pair, mut place) = (Pair::unread(links[0], links[1]), pairs.len());
        if !is_safe(name) {
            let fault = Error::from(Corrupt::UnsafeName(shown(name)));
            pair.sides().for_each(|side| side.fault = Some(fault.clone().into()));
        } else if !links.into_iter().flatten().all(Ref::is_raw) {
            place = *places.entry(links.map(|link| link.cloned())).or_insert(place);
            if place == pairs.len() {
                walk.push(old.cloned(), new.cloned(), place);
            }
        }
        if place == pairs.len() {
            pairs.push(pair);
        }
        inner.push((name.clone(), place));
    }
    inner
}

impl Pair {
    fn unread(old: Option<&Ref>, new: Option<&Ref>) -> Self {
        let side = |node: &Ref| Side {
            node: node.clone(),
            shape: Shape::File,
            meta: Meta::default(),
            fault: None,
        };
        Self { old: old.map(side), new: new.map(side), inner: Vec::new() }
    }

    fn sides(&mut self) -> impl Iterator<Item = &mut Side> {
        self.old.iter_mut().chain(&mut self.new)
    }

    /// Whether any entry under it differs.
    pub(crate) fn has_inner(&self) -> bool {
        !self.inner.is_empty()
    }

    /// The first reason why a side of it cannot be used.
    pub(crate) fn fault(&self) -> Option<&Error> {
        self.new.iter().chain(&self.old).find_map(|side| side.fault.as_deref())
    }
}

impl Side {
    /// Takes what was read, and leaves in `object` only links that are entries. Those of a faulty
    /// directory stay only if it is `alone`, since the ones that are lost would pass for differences.
    fn fill(side: &mut Option<Self>, object: &mut Object, alone: bool) {
        if let Some(side) = side {
            (side.shape, side.meta, side.fault) = (object.shape, object.meta, object.fault.take());
            if side.shape != Shape::Directory || side.fault.is_some() && !alone {
                mem::take(&mut object.links);
            }
        }
    }
}

impl Differences {
    /// Starts before the pair of the tops.
    pub(crate) fn walk(&self) -> Walk<'_, Pair> {
        Walk::new(&self.0)
    }

    /// The first reason why some entry cannot be used. Under such a one, the pairs tell nothing.
    pub(crate) fn fault(&self) -> Option<&Error> {
        self.0.iter().find_map(Pair::fault)
    }

    /// The pair of the tops, if they differ.
    pub(crate) fn top(&self) -> Option<&Pair> {
        self.0.first()
    }

    /// The entries that differ under `pair`, by name.
    pub(crate) fn inner<'a>(
        &'a self,
        pair: &'a Pair,
    ) -> impl Iterator<Item = (&'a [u8], &'a Pair)> {
        pair.inner.iter().map(|(name, place)| (&name[..], &self.0[*place]))
    }
}

impl Branch for Pair {
    fn inner(&self) -> &[(FileName, usize)] {
        &self.inner
    }
}
