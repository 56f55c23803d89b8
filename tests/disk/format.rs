//! The files of a store.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use dagsync::disk::{DiskError, DiskStore};
use dagsync::durable::{Durable, Gc};
use dagsync::{Config, HashFn, MemoryStore, Push, Selection, Store, blocking, job};
use tempfile::TempDir;

use crate::common::dags::chain;
use crate::common::{import, name, pair};
use crate::{files, new_store, verifies};

/// Git keeps no empty directory, and opening a store writes a lock file into it.
fn copy_of_fixture() -> TempDir {
    let (fixture, copy) =
        (Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/disk/v1"), tempfile::tempdir().unwrap());
    for dir in ["catalog", "data", "incoming"] {
        fs::create_dir(copy.path().join(dir)).unwrap();
        for file in fixture.join(dir).read_dir().into_iter().flatten().map(Result::unwrap) {
            fs::copy(file.path(), copy.path().join(dir).join(file.file_name())).unwrap();
        }
    }
    copy
}

#[test]
fn a_version_1_store_opens_whole() {
    let dir = copy_of_fixture();
    let store = DiskStore::open(dir.path()).unwrap();
    assert!(verifies(&store));
    let names = store.names().unwrap();
    assert_eq!(
        names.iter().map(|(name, cid)| format!("{name} {cid}")).collect::<Vec<_>>(),
        [FIXTURE_MAIN]
    );

    let log =
        blocking::local(job::log(name("main").into(), 100, Config::default()), &store).unwrap();
    assert_eq!((log.len(), log[0].1.msg.as_deref()), (10, Some("version 10")));
    let moves = store.reflog(None).unwrap();
    assert_eq!((moves.len(), &moves[0].name, moves[0].new), (12, &name("gone"), None));
    assert!(store.marks(&[names[0].1], &Selection::all()).unwrap()[0].is_some());
    assert_eq!((store.keys().unwrap().unwrap().len(), store.orphans().unwrap().len()), (22, 1));
    assert_eq!(store.gc(&Gc::now()).unwrap().kept_blocks, 20);
}

const FIXTURE_MAIN: &str = "main bafyreieorjrghsiqwkz66nfv4ln5nkytow75vdwhvz6xzjqrw3nevtajny";

#[test]
fn a_newer_version_is_refused_by_name() {
    let dir = copy_of_fixture();
    let path = dir.path().join("catalog/data.mdb");
    let mut catalog = fs::read(&path).unwrap();
    while let Some(at) = catalog.windows(13).position(|bytes| bytes == b"F\0\0\0\x01sha2-256") {
        catalog[at + 4] = 2;
    }
    fs::write(&path, catalog).unwrap();
    let error = DiskStore::open(dir.path()).unwrap_err();
    assert!(
        matches!(error, DiskError::NewerFormat(_, 2)) && error.to_string().contains("version 2")
    );
}

#[test]
fn a_store_is_created_private_and_never_among_other_files() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("data");
    assert!(matches!(DiskStore::open(&path), Err(DiskError::NotAStore(_))) && !path.exists());
    DiskStore::open_or_create(&path, HashFn::BLAKE3).unwrap();
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    assert_eq!(
        DiskStore::open_or_create(&path, HashFn::SHA2_256).unwrap().hash_fn(),
        HashFn::BLAKE3
    );

    assert!(matches!(
        DiskStore::open_or_create(dir.path(), HashFn::SHA2_256),
        Err(DiskError::NotEmpty(_))
    ));
    fs::rename(&path, dir.path().join("mine")).unwrap();
    assert!(matches!(
        DiskStore::open_or_create(dir.path(), HashFn::SHA2_256),
        Err(DiskError::NotEmpty(_))
    ));
}

#[test]
fn each_segment_is_a_car_file() {
    let ((dir, store), source, salvaged) = (new_store(), MemoryStore::new(), MemoryStore::new());
    for label in ["one", "two"] {
        chain(&source, &name("main"), label, 5);
        pair::push(Push::all(), &source, &store).client.report();
    }
    files(dir.path(), "car")
        .iter()
        .for_each(|car| _ = import(&salvaged, "x", &fs::read(car).unwrap()).unwrap());
    assert_eq!(salvaged.len(), source.len());
}
