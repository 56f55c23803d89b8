//! Whatever is damaged, nothing else is lost with it.

use std::fs;
use std::path::Path;

use dagsync::disk::{DiskError, DiskStore};
use dagsync::durable::{Durable, Gc};
use dagsync::{Config, HashFn, MemoryStore, Pull, Store, Swap, blocking, job};
use tempfile::TempDir;

use crate::common::dags::{chain, leaf, list};
use crate::common::{name, pair};
use crate::{files, new_store, verifies};

/// A store whose one segment holds `main`, which is a list of three leaves, and some garbage.
fn filled() -> TempDir {
    let ((dir, store), source) = (new_store(), MemoryStore::new());
    source.set(&name("main"), list(&source, &["a", "b", "c"].map(|text| leaf(&source, text))));
    source.set(&name("zzzzz"), leaf(&source, "garbage"));
    pair::pull(Pull::all(), &source, &store).client.report();
    blocking::local(job::remove(vec![name("zzzzz")], Config::default()), &store).unwrap();
    dir
}

fn flip(path: &Path, at: usize, bit: u8) {
    let mut bytes = fs::read(path).unwrap();
    bytes[at] ^= bit;
    fs::write(path, bytes).unwrap();
}

#[test]
fn no_flipped_bit_in_an_index_makes_gc_or_verify_lose_a_block() {
    for at in (0..16 + 5 * 56).step_by(3) {
        let dir = filled();
        flip(&files(dir.path(), "idx")[0], at, 1);
        let store = DiskStore::open(dir.path()).unwrap();
        _ = store.gc(&Gc::now());
        _ = blocking::local(job::verify(Config::default()), &store);
        store.reindex().unwrap();
        assert!(verifies(&store), "byte {at}");
    }
}

#[test]
fn reindexing_keeps_the_blocks_behind_a_damaged_length() {
    let dir = filled();
    flip(&files(dir.path(), "car")[0], 18, 64);
    let store = DiskStore::open(dir.path()).unwrap();
    assert_eq!(store.reindex().unwrap(), 5);
    assert!(verifies(&store));
}

#[test]
fn a_store_that_has_lost_its_catalog_is_not_taken_for_an_empty_one() {
    let dir = filled();
    let catalog = dir.path().join("catalog/data.mdb");
    let open = || DiskStore::open_or_create(dir.path(), HashFn::SHA2_256);
    fs::File::options().write(true).open(&catalog).unwrap().set_len(8192).unwrap();
    assert!(matches!(open(), Err(DiskError::Damaged(..))));
    fs::write(&catalog, "").unwrap();
    assert!(matches!(open(), Err(DiskError::LostCatalog(_))));
    fs::remove_file(&catalog).unwrap();
    assert!(matches!(open(), Err(DiskError::LostCatalog(_))));
}

#[test]
fn a_segment_that_the_catalog_does_not_know_gets_its_grace_period() {
    let dir = filled();
    let (store, stray) =
        (DiskStore::open(dir.path()).unwrap(), dir.path().join("data/0123456789abcdef.car"));
    fs::copy(&files(dir.path(), "car")[0], &stray).unwrap();
    store.gc(&Gc::default()).unwrap();
    assert!(stray.exists());
    store.gc(&Gc::now()).unwrap();
    assert!(!stray.exists());
}

#[test]
fn a_session_that_began_before_damage_was_found_binds_and_discards_nothing() {
    let dir = filled();
    let store = DiskStore::open(dir.path()).unwrap();
    let (session, root) = (store.writer(), store.names().unwrap()[0].1);
    let swap = [Swap { name: name("copy"), old: None, new: Some(root) }];
    let lease = session.begin(HashFn::SHA2_256).unwrap();
    store.discard(&[]).unwrap();
    for refused in [session.bind(&swap).unwrap_err(), session.discard(&[*root.hash()]).unwrap_err()]
    {
        assert!(matches!(refused.downcast_ref(), Some(DiskError::Overtaken(_))));
    }
    drop(lease);
    let _lease = session.begin(HashFn::SHA2_256).unwrap();
    session.bind(&swap).unwrap();
}

#[test]
fn a_lost_or_shortened_segment_is_found_and_mended() {
    let ((dir, store), source) = (new_store(), MemoryStore::new());
    for label in ["one", "two"] {
        chain(&source, &name("main"), label, 5);
        pair::pull(Pull::all(), &source, &store).client.report();
    }
    let segments = files(dir.path(), "car");
    drop(store);
    fs::remove_file(&segments[0]).unwrap();
    fs::File::options().write(true).open(&segments[1]).unwrap().set_len(100).unwrap();

    let store = DiskStore::open(dir.path()).unwrap();
    assert!(!verifies(&store));
    pair::pull(Pull::all().repair(true), &source, &store).client.report();
    assert!(verifies(&store));
    store.gc(&Gc::now()).unwrap();
    assert!(verifies(&store));
}

#[test]
fn a_lost_or_shortened_index_is_rebuilt_from_the_segments() {
    let ((dir, store), source) = (new_store(), MemoryStore::new());
    for label in ["one", "two", "three"] {
        chain(&source, &name("main"), label, 5);
        pair::pull(Pull::all(), &source, &store).client.report();
    }
    let indexes = files(dir.path(), "idx");
    drop(store);
    fs::remove_file(&indexes[0]).unwrap();
    fs::write(&indexes[1], "dagsync").unwrap();

    let store = DiskStore::open(dir.path()).unwrap();
    let error = store.keys().unwrap_err();
    assert!(matches!(error.downcast_ref(), Some(DiskError::BadIndex(..))), "{error}");
    assert_eq!(store.reindex().unwrap(), 30);
    assert!(verifies(&store));
}

#[test]
fn verify_finds_damage_to_the_one_block_that_no_name_reaches() {
    let dir = filled();
    let segment = files(dir.path(), "car").remove(0);
    let at = fs::read(&segment).unwrap().windows(7).position(|bytes| bytes == b"garbage").unwrap();
    flip(&segment, at, 1);
    let store = DiskStore::open(dir.path()).unwrap();
    assert_eq!(store.block_count().unwrap(), Some(5));
    let found = blocking::local(job::verify(Config::default()), &store).unwrap();
    assert_eq!((found.damaged.len(), found.affected.len()), (1, 0));
}
