//! Trees that other tools write, and trees that no honest tool would.

use dagsync::error::{Corrupt, Limit};
use dagsync::format::unixfs::{Data, Hamt, Kind};
use dagsync::job::OnConflict;
use dagsync::{Cid, Codec, Error, MemoryStore};

use crate::common::dags::{inline, leaf, list};
use crate::common::probe::Probe;
use crate::common::trees::{diff, directory, merge_trees, node, root};

fn shard(store: &MemoryStore, fanout: u64, links: &[(String, Cid)]) -> Cid {
    let (hash_type, fanout) = (Some(Hamt::HASH_TYPE), Some(fanout));
    node(store, Data { hash_type, fanout, ..Data::new(Kind::HamtShard) }, links)
}

/// A directory that is sharded eight ways, however few its entries.
fn narrow(store: &MemoryStore, entries: &[(String, Cid)], depth: u32) -> Cid {
    let link = |slot: u64| {
        let holds = |(name, _): &&(String, Cid)| {
            Hamt::hash(name.as_bytes()) >> (61 - 3 * depth) & 7 == slot
        };
        match &Vec::from_iter(entries.iter().filter(holds).cloned())[..] {
            [] => None,
            [(name, cid)] => Some((format!("{slot}{name}"), *cid)),
            group => Some((slot.to_string(), narrow(store, group, depth + 1))),
        }
    };
    shard(store, 8, &Vec::from_iter((0..8).filter_map(link)))
}

fn merge(store: &MemoryStore, trees: [Cid; 3], choice: OnConflict) -> Result<Cid, Error> {
    Ok(root(store, merge_trees(store, store, trees.map(Some), choice)?.change.new.unwrap()))
}

#[test]
fn another_layout_of_the_same_files_is_no_change() {
    let store = MemoryStore::new();
    let entries = |edited: &[usize]| {
        let content = |i| inline(Codec::RAW, format!("{i} {}", edited.contains(&i)).as_bytes());
        Vec::from_iter((0..60).map(|i| (format!("{i:02}"), content(i))))
    };
    let base = directory(&store, &entries(&[]));
    assert_eq!(diff(&store, base, narrow(&store, &entries(&[]), 0)).unwrap(), [""; 0]);
    let (ours, theirs) = (narrow(&store, &entries(&[7]), 0), directory(&store, &entries(&[9])));
    let merged = merge(&store, [base, ours, theirs], OnConflict::Refuse).unwrap();
    assert_eq!(diff(&store, base, merged).unwrap(), ["M 07", "M 09"]);
}

#[test]
fn a_bomb_of_directories_costs_only_its_blocks() {
    let store = Probe::default();
    let memory = &store.inner;
    let bomb = |text| {
        (0..64)
            .fold(leaf(memory, text), |inner, _| directory(memory, &[("a", inner), ("b", inner)]))
    };
    let (base, ours, theirs) = (bomb("base"), bomb("ours"), bomb("theirs"));
    let merged = merge_trees(memory, &store, [base, ours, theirs].map(Some), OnConflict::Both);
    for error in [diff(&store, base, ours).unwrap_err(), merged.unwrap_err()] {
        assert!(matches!(error, Error::Limit { limit: Limit::Entries, .. }), "{error}");
    }
    assert!(store.work().reads < 600);
}

#[test]
fn a_bomb_of_shards_is_refused() {
    let store = MemoryStore::new();
    let links = |inner| Vec::from_iter((0..256).map(|slot| (format!("{slot:02X}"), inner)));
    let bomb = (0..7).fold(leaf(&store, "x"), |inner, _| shard(&store, 256, &links(inner)));
    let [base, theirs] = ["a", "b"].map(|name| directory(&store, &[(name, leaf(&store, name))]));
    assert!(matches!(diff(&store, base, bomb), Err(Error::Corrupt(_))));
    assert!(matches!(
        merge(&store, [base, bomb, theirs], OnConflict::Ours),
        Err(Error::Corrupt(_))
    ));
}

#[test]
fn a_deep_tree_needs_no_deep_stack() {
    let store = MemoryStore::new();
    let deep = |names: &[&str]| {
        let files = Vec::from_iter(names.iter().map(|name| (name, leaf(&store, name))));
        (0..5000).fold(directory(&store, &files), |inner, _| directory(&store, &[("d", inner)]))
    };
    let merged =
        merge(&store, [deep(&[]), deep(&["a"]), deep(&["b"])], OnConflict::Refuse).unwrap();
    assert_eq!(diff(&store, deep(&["a", "b"]), merged).unwrap(), [""; 0]);
}

#[test]
fn unsafe_and_repeated_names_are_refused() {
    let store = MemoryStore::new();
    let [x, y] = ["x", "y"].map(|text| leaf(&store, text));
    let [base, other] = [x, y].map(|cid| directory(&store, &[("a", cid)]));
    for bad in ["", ".", "..", "b/c", "nul\0", "a"] {
        let tree = directory(&store, &[("a", x), (bad, y)]);
        let merges = [[base, other, tree], [base, tree, other]]
            .map(|trees| merge(&store, trees, OnConflict::Ours).err());
        for error in merges.into_iter().chain([diff(&store, base, tree).err()]) {
            assert!(
                matches!(
                    error,
                    Some(Error::Corrupt(Corrupt::UnsafeName(_) | Corrupt::RepeatedName(_)))
                ),
                "{bad:?}: {error:?}"
            );
        }
    }
}

#[test]
fn what_is_not_unixfs_has_no_diff_and_merges_only_whole() {
    let store = MemoryStore::new();
    let trees = [0, 1, 2].map(|n| list(&store, &[leaf(&store, n)]));
    assert!(diff(&store, trees[0], trees[1]).unwrap_err().to_string().contains("it is not UnixFS"));
    assert_eq!(merge(&store, trees, OnConflict::Theirs).unwrap(), trees[2]);
    let both = merge_trees(&store, &store, trees.map(Some), OnConflict::Both).unwrap();
    assert!(!both.change.status.is_ok() && both.clashes[0].path.is_empty());
}

#[test]
fn a_damaged_directory_is_named() {
    let store = Probe::default();
    let inner =
        [0, 1, 2].map(|n| directory(&store.inner, &[(n.to_string(), leaf(&store.inner, n))]));
    let trees = inner.map(|inner| directory(&store.inner, &[("d", inner)]));
    store.damage(&inner[2]);
    let merged = merge_trees(&store.inner, &store, trees.map(Some), OnConflict::Ours);
    for error in [diff(&store, trees[0], trees[2]).err(), merged.err()] {
        assert!(matches!(error, Some(Error::Damaged(cid)) if cid == inner[2]), "{error:?}");
    }
}
