//! Lining up the links of two versions of an object.

use alloc::vec::Vec;
use core::{cmp::Ordering, hash::Hash, iter, ops::Range};

use hashbrown::HashMap;

use super::Piece;

/// The items of two sorted lists, with equal ones side by side.
pub(super) fn join<'a, T>(
    old: &'a [T],
    new: &'a [T],
    compare: impl Fn(&T, &T) -> Ordering,
) -> impl Iterator<Item = (Option<&'a T>, Option<&'a T>)> {
    let (mut old, mut new) = (old.iter().peekable(), new.iter().peekable());
    iter::from_fn(move || {
        Some(match (old.peek(), new.peek()) {
            (None, None) => return None,
            (Some(a), Some(b)) => match compare(a, b) {
                Ordering::Less => (old.next(), None),
                Ordering::Equal => (old.next(), new.next()),
                Ordering::Greater => (None, new.next()),
            },
            _ => (old.next(), new.next()),
        })
    })
}

/// Takes out the pieces that have the same place and link in both lists, which are sorted by place.
/// Returns those of the old ones that stand just before a piece that only the new list has.
pub(super) fn cancel_in_place(old: &mut Vec<Piece>, new: &mut Vec<Piece>) -> Vec<Piece> {
    let (mut old_stays, mut new_stays) = (Vec::new(), Vec::new());
    let (mut neighbours, mut shared) = (Vec::new(), None);
    for (a, b) in join(old, new, |a, b| (a.start, &a.name).cmp(&(b.start, &b.name))) {
        let differ = a.map(|a| &a.link) != b.map(|b| &b.link);
        old_stays.extend(a.map(|_| differ));
        new_stays.extend(b.map(|_| differ));
        let before = core::mem::replace(&mut shared, a.filter(|_| !differ));
        neighbours.extend(before.filter(|_| a.is_none()).cloned());
    }
    for (list, stays) in [(old, old_stays), (new, new_stays)] {
        let mut stays = stays.into_iter();
        list.retain(|_| stays.next() == Some(true));
    }
    neighbours
}

/// Takes out the pieces whose link is in both lists. One that each has once becomes an anchor.
pub(super) fn cancel_anywhere(
    old: &mut Vec<Piece>,
    new: &mut Vec<Piece>,
    anchors: &mut Vec<(u64, u64)>,
) {
    let seen = tally(
        [&*old, &*new].map(|list| list.iter().map(|it| (it.link.clone(), it.start))),
        anchors,
    );
    old.retain(|piece| seen[&piece.link][1].0 == 0);
    new.retain(|piece| seen[&piece.link][0].0 == 0);
}

/// Adds anchors where two chunks in a row have the same sizes in both lists. Content decides where
/// a chunk ends, so those are nearly always the same chunks, edited in place.
pub(super) fn anchor_by_size(old: &[Piece], new: &[Piece], anchors: &mut Vec<(u64, u64)>) {
    let sizes = |two: &[Piece]| ((two[0].size, two[1].size), two[1].start);
    tally([old, new].map(|list| list.windows(2).map(sizes)), anchors);
}

/// For each key, how often each list has it, and where it last does. One that each has once
/// becomes an anchor.
fn tally<K: Eq + Hash>(
    lists: [impl Iterator<Item = (K, u64)>; 2],
    anchors: &mut Vec<(u64, u64)>,
) -> HashMap<K, [(usize, u64); 2]> {
    let mut seen: HashMap<K, [(usize, u64); 2]> = HashMap::new();
    for (side, list) in lists.into_iter().enumerate() {
        for (key, at) in list {
            let (count, start) = &mut seen.entry(key).or_default()[side];
            (*count, *start) = (*count + 1, at);
        }
    }
    anchors.extend(seen.values().filter_map(|sides| match *sides {
        [(1, old), (1, new)] => Some((new, old)),
        _ => None,
    }));
    seen
}

/// The first few of `pieces` at `depth` that overlap `range`. They are sorted by depth and start.
pub(super) fn overlapping(
    pieces: &[Piece],
    depth: u32,
    range: Range<u64>,
) -> impl Iterator<Item = &Piece> {
    const MOST: usize = 8;
    let first = pieces.partition_point(|piece| (piece.depth, piece.end()) <= (depth, range.start));
    let inside = move |piece: &&Piece| piece.depth == depth && piece.start < range.end;
    pieces[first..].iter().take_while(inside).take(MOST)
}
