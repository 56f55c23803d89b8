//! Making a commit and a collection that crossed each other agree.
//!
//! A writer may count on old blocks that a collection judges dead. Whichever of the two commits
//! second walks the new targets, and lists again the blocks and segments that they need.

use std::sync::Arc;

use cid::Cid;
use hashbrown::{HashMap, HashSet};

use super::catalog::records::{CONDEMNED, SEGMENT, file_key};
use super::catalog::{NextView, View};
use super::fault::{Fault, Result};
use super::index::{Found, IndexRecord, Places};
use super::segment::{SegmentReader, block_of};
use crate::format::{Digests, Formats, Holes, Link, Revision};

/// Makes `next` hold the closures of `targets` but for their holes, with blocks from the `past`
/// views, whose files must still be there. It does not look below a node that `is_whole`.
pub(super) fn revive(
    next: &mut NextView,
    past: &[Arc<View>],
    tools: (&SegmentReader, &Formats),
    targets: &[(Cid, Holes)],
    is_whole: impl Fn(&View, &Cid) -> Result<bool>,
) -> Result<()> {
    let mut groups = HashMap::<_, Vec<_>>::new();
    targets.iter().for_each(|(target, holes)| groups.entry(holes).or_default().push(*target));
    groups.into_iter().try_for_each(|group| revive_alike(next, past, tools, group, &is_whole))
}

/// What a node is to the name.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Standing {
    Data,
    /// In its history, with a tree or without.
    Kept,
    Thin,
}

fn revive_alike(
    next: &mut NextView,
    past: &[Arc<View>],
    (reader, formats): (&SegmentReader, &Formats),
    (holes, targets): (&Holes, Vec<Cid>),
    is_whole: &impl Fn(&View, &Cid) -> Result<bool>,
) -> Result<()> {
    let (role, thin) = (
        if holes.is_thin() { Standing::Kept } else { Standing::Data },
        HashSet::<_>::from_iter(&holes.thin),
    );
    let tips = targets.into_iter().chain(holes.kept.iter().copied()).map(|tip| (tip, role));
    let roots = Vec::from_iter(tips.chain(holes.missing.map(|set| (set, Standing::Data))));
    // What was absent before the collection too is a hole.
    let is_partial = holes.is_partial() && !past.is_empty();
    const BATCH: usize = 256;
    let (view, hash) = (next.reopen(), next.hash);
    let gone = || Fault::Collected(view.backend.to_string());
    let (mut revived, mut stamps) = (Places::new(hash.digest_len()), Vec::new());
    let (mut numbers, mut seen, mut stack) =
        (Digests::new(hash.digest_len()), HashSet::new(), roots);
    while !stack.is_empty() {
        let mut batch = Vec::new();
        for (cid, role) in stack.split_off(stack.len().saturating_sub(BATCH)) {
            if is_partial && !(hash.owns(&cid) && formats.codec(cid.codec()).is_some()) {
                continue;
            }
            let number =
                hash.owns(&cid).then(|| numbers.insert(cid.hash().digest())).ok_or_else(gone)?;
            if seen.insert((number, cid.codec(), role)) && !is_whole(&view, &cid)? {
                batch.push((cid, role));
            }
        }
        let digests: Vec<_> = batch.iter().map(|(cid, _)| cid.hash().digest()).collect();
        let mut nodes = Vec::new();
        for (((cid, _), digest), found) in batch.iter().zip(&digests).zip(view.find(&digests)?) {
            let Found { location, .. } = match found {
                Some(found) => found,
                None => {
                    let Some(found) = bring_back(next, past, digest)? else {
                        is_partial.then(|| nodes.push(None)).ok_or_else(gone)?;
                        continue;
                    };
                    stamps.extend(revived.add(digest, found.location).map(|_| found.stamp));
                    found
                }
            };
            nodes.push(
                formats.codec(cid.codec()).is_none_or(|codec| !codec.is_leaf()).then_some(location),
            );
        }
        let blocks = reader.read(&nodes, block_of)?.into_iter().zip(&batch).zip(&nodes);
        for ((block, (cid, role)), _) in blocks.filter(|(_, node)| node.is_some()) {
            let block =
                block.filter(|block| hash.verifies(cid.hash().digest(), block)).ok_or_else(gone)?;
            let revision =
                (*role != Standing::Data).then(|| Revision::decode(cid, &block)).flatten();
            let is_thin = revision.is_some() && (*role == Standing::Thin || thin.contains(cid));
            let mut parents = Vec::from_iter(revision.iter().flat_map(Revision::parents));
            let inherited = if is_thin { Standing::Thin } else { Standing::Kept };
            let mut push = |child: Link<'_>| {
                let child = child.to_cid();
                let parent = parents.iter().position(|&parent| Some(parent) == child);
                match parent {
                    Some(place) => stack.push((parents.swap_remove(place), inherited)),
                    None => stack.extend(child.filter(|_| !is_thin).zip(Some(Standing::Data))),
                }
                Ok(())
            };
            let hash = (!is_partial && !is_thin).then_some(hash);
            formats.links(hash, Link::from(cid), &block, &mut push).map_err(|_| gone())?;
        }
    }
    if !stamps.is_empty() {
        let (stage, seen) = (next.new_stage()?, next.head.clock);
        let (listing, file) = revived.write(&stage, |number| stamps[number])?;
        stage.finish(vec![file])?;
        next.head.indexes.push(IndexRecord { seen, ..listing });
    }
    Ok(())
}

/// Finds a block in the `past`, and has `next` keep its segment.
fn bring_back(next: &mut NextView, past: &[Arc<View>], digest: &[u8]) -> Result<Option<Found>> {
    for view in past {
        let Some(found) = view.find(&[digest])?[0] else { continue };
        let file = found.location.segment();
        if next.segment(file)?.is_none() {
            let Some(segment) = view.segment(file)? else { continue };
            next.put(file_key(SEGMENT, file), &segment);
            next.delete(file_key(CONDEMNED, file));
            next.head.cuts.remove(&file);
            next.head.cuts.extend(view.head.cuts.get(&file).map(|&cut| (file, cut)));
        }
        return Ok(Some(found));
    }
    Ok(None)
}
