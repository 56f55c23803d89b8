//! The disk store, through the library.

#[path = "../common/mod.rs"]
mod common;

mod damage;
mod format;
mod gc;
mod marks;
mod reads;
mod writers;

use std::path::{Path, PathBuf};

use dagsync::disk::DiskStore;
use dagsync::{Config, HashFn, Store, blocking, job, testing};
use tempfile::TempDir;

fn new_store() -> (TempDir, DiskStore) {
    let dir = tempfile::tempdir().unwrap();
    let store = DiskStore::open_or_create(dir.path(), HashFn::SHA2_256).unwrap();
    (dir, store)
}

fn files(store: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = store.join("data").read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().unwrap() == extension).collect()
}

fn verifies(store: &impl Store) -> bool {
    blocking::local(job::verify(Config::default()), store).unwrap().is_ok()
}

#[test]
fn the_disk_store_keeps_the_contract() {
    for hash in [HashFn::SHA2_256, HashFn::SHA2_512] {
        let dir = tempfile::tempdir().unwrap();
        testing::check(&DiskStore::open_or_create(dir.path(), hash).unwrap()).unwrap();
    }
    let (dir, _) = new_store();
    testing::check_races(|| DiskStore::open(dir.path()).unwrap()).unwrap();
}
