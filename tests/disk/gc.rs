//! Garbage collection.

use std::fs;
use std::path::Path;

use dagsync::disk::{DiskError, DiskStore};
use dagsync::durable::{Durable, Gc};
use dagsync::{Config, Error, HashFn, MemoryStore, Pull, Push, Selection, Store, blocking, job};
use fastrand::Rng;

use crate::common::dags::{Tangle, Tree, chain, leaf, list, random_leaf};
use crate::common::{naive, name, pair};
use crate::{files, new_store, verifies};

fn size(store: &Path) -> u64 {
    files(store, "car").iter().map(|path| path.metadata().unwrap().len()).sum()
}

fn remove(store: &DiskStore, gone: &str) {
    blocking::local(job::remove(vec![name(gone)], Config::default()), store).unwrap();
}

#[test]
fn gc_frees_nine_tenths_of_the_dead_bytes_however_thinly_they_are_spread() {
    let ((dir, store), source, mut rng) = (new_store(), MemoryStore::new(), Rng::with_seed(3));
    let mut dead = 0;
    for i in 0..12 {
        let (kept, lost) = (
            random_leaf(&source, &mut rng, 1 << 20),
            random_leaf(&source, &mut rng, 1000 + 500 * i),
        );
        source.set(&name(&format!("kept{i}")), kept);
        source.set(&name("doomed"), lost);
        pair::pull(Pull::all().force(Selection::all()), &source, &store).client.report();
        dead += 1000 + 500 * i as u64;
    }
    remove(&store, "doomed");
    let before = size(dir.path());
    assert_eq!(store.gc(&Gc::default()).unwrap().removed_blocks, 0);

    let collected = store.gc(&Gc::now()).unwrap();
    assert_eq!((collected.removed_blocks, collected.freed_bytes), (12, before - size(dir.path())));
    assert!(collected.freed_bytes >= dead / 10 * 9 && verifies(&store));
}

#[test]
fn gc_keeps_the_marks_of_what_it_keeps_and_their_stamps() {
    let ((_dir, store), origin) = (new_store(), MemoryStore::new());
    let mut tree = Tree::new(&origin, 10, 2, |i| leaf(&origin, i));
    let doomed = chain(&origin, &name("doomed"), "doomed", 1)[0];
    let mut revisions = Vec::new();
    for i in 0..20 {
        revisions.push(
            origin.commit(&name("main"), tree.edit(&origin, i, leaf(&origin, format!("edit {i}")))),
        );
        pair::push(Push::all(), &origin, &store).client.report();
    }
    remove(&store, "doomed");
    store.gc(&Gc::now()).unwrap();

    let marks = store.marks(&[doomed, revisions[18]], &Selection::all()).unwrap();
    let newer =
        store.newer(&[*revisions[18].hash(), *revisions[19].hash()], marks[1].unwrap()).unwrap();
    assert_eq!((marks[0], newer), (None, vec![false, true]));
    assert_eq!(files(store.path(), "car").len(), 1, "small segments are joined");
}

#[test]
fn gc_leaves_exactly_what_the_names_reach() {
    for seed in 0..20 {
        let ((_dir, store), mut tangle) = (new_store(), Tangle::new(seed));
        for round in 0..8 {
            let root = tangle.grow(4);
            tangle.store.set(&name(["a", "b"][round % 2]), root);
            pair::pull(Pull::all().force(Selection::all()), &tangle.store, &store).client.report();
            if tangle.rng.bool() {
                let roots: Vec<_> =
                    store.names().unwrap().into_iter().map(|(_, root)| root).collect();
                let live = naive::closure(&tangle.store, &roots).into_iter().map(|cid| *cid.hash());
                let live: std::collections::BTreeSet<_> =
                    live.filter(|key| key.code() != 0).collect();
                store.gc(&Gc::now()).unwrap();
                assert_eq!(store.keys().unwrap().unwrap(), Vec::from_iter(live), "seed {seed}");
            }
        }
        assert!(verifies(&store));
    }
}

#[test]
fn gc_cannot_run_during_a_session() {
    let (_dir, store) = new_store();
    let lease = store.writer().begin(HashFn::SHA2_256).unwrap();
    let Err(Error::Store(error)) = store.gc(&Gc::now()) else { panic!() };
    assert!(matches!(error.downcast_ref(), Some(DiskError::Busy(_))));
    drop(lease);
    store.gc(&Gc::now()).unwrap();
}

#[test]
fn gc_deletes_nothing_if_a_node_is_damaged() {
    let ((dir, store), source) = (new_store(), MemoryStore::new());
    let root = list(&source, &[leaf(&source, "precious")]);
    source.set(&name("main"), root);
    chain(&source, &name("doomed"), "doomed", 1);
    pair::push(Push::all(), &source, &store).client.report();
    remove(&store, "doomed");

    let (segment, node) = (&files(dir.path(), "car")[0], source.block(&root).unwrap());
    let mut bytes = fs::read(segment).unwrap();
    let at = bytes.windows(node.len()).position(|bytes| bytes == node).unwrap();
    bytes[at + 20] ^= 1;
    fs::write(segment, &bytes).unwrap();
    assert!(matches!(store.gc(&Gc::now()), Err(Error::Damaged(cid)) if cid == root));
    assert_eq!((fs::read(segment).unwrap(), store.keys().unwrap().unwrap().len()), (bytes, 4));
}
