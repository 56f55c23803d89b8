//! What must hold of index files, for the fuzzer, which cannot reach them from outside.

use std::collections::BTreeMap;

use super::index::{Entry, Layout, Listing, merge};
use super::{FileId, Location};
use crate::format::HashFn;

/// Writes indexes of `blocks`, each a file's number, a key and a stamp, and compares lookups and
/// their merge with a plain map. Then it applies `damage`, each a place and a mask.
pub fn check_indexes(blocks: &[(u8, u16, u8)], damage: &[(u16, u8)]) {
    let layout = Layout::of(HashFn::SHA2_256);
    let digests: Vec<_> = blocks.iter().map(|&(_, key, _)| digest(key)).collect();
    let mut models: [BTreeMap<&[u8], Entry<'_>>; 4] = Default::default();
    for ((&(file, _, stamp), digest), offset) in blocks.iter().zip(&digests).zip(0..) {
        let location = Location { segment: FileId(file.into()), offset, len: 1 };
        let entry = Entry { digest, stamp: stamp.into(), location };
        models[usize::from(file) % 4].insert(digest, entry);
    }
    let listing = |entries: usize| Listing { id: FileId(0), entries: entries as u64, stamp: 255 };
    let mut files = models
        .each_ref()
        .map(|model| (layout.encode(model.values().copied()), listing(model.len())));

    let runs = files.each_ref().map(|(file, listing)| layout.open(file, listing).unwrap());
    let mut earliest = BTreeMap::new();
    for (run, model) in runs.iter().zip(&models) {
        for digest in &digests {
            assert_eq!(run.find(digest), model.get(&digest[..]).copied());
        }
        for &entry in model.values() {
            let kept = earliest.entry(entry.digest).or_insert(entry);
            *kept = entry.min(*kept);
        }
    }
    assert!(merge(runs.map(|run| run.iter())).eq(earliest.into_values()));

    for (file, listing) in &mut files {
        let len = file.len();
        damage.iter().for_each(|&(place, mask)| file[usize::from(place) % len] ^= mask);
        assert!(layout.open(&file[..len - 1], listing).is_err());
    }
    let runs = files.iter().filter_map(|(file, listing)| layout.open(file, listing).ok());
    for run in runs.clone() {
        for digest in &digests {
            assert!(run.find(digest).is_none_or(|e| e.digest == digest && e.stamp <= 255));
        }
    }
    assert!(merge(runs.map(|run| run.iter())).count() <= blocks.len());
}

/// Keys are spread evenly, bunched together, or alike in all the bytes that steer a search.
fn digest(key: u16) -> [u8; 32] {
    let mut digest = [if key & 4 == 0 { 0 } else { 0xff }; 32];
    digest[[0, 3, 6, 30][usize::from(key % 4)]..][..2].copy_from_slice(&key.to_be_bytes());
    digest
}
