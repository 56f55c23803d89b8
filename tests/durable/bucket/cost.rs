//! What a sync costs in requests and bytes, each time from a fresh process.

use dagsync::{MemoryStore, Store};

use super::mock::Mock;
use crate::common::dags::leaf;
use crate::common::name;
use crate::workloads::{files, names, pull, push, tree, verify};

/// The requests since the last call, and the bytes that they fetched.
fn spent(mock: &Mock, what: &str) -> (usize, u64) {
    let calls = mock.take_calls();
    let bytes = calls.iter().map(|call| call.len).sum();
    println!("{what}: {} requests, {bytes} bytes read", calls.len());
    (calls.len(), bytes)
}

#[test]
fn a_hundred_thousand_files_take_the_requests_that_the_docs_give() {
    let (mock, (origin, mut tree), copy) = (Mock::default(), tree(47, 0), MemoryStore::new());
    push(&origin, &mock.process());
    assert!(spent(&mock, "cold push").0 <= 68);
    pull(&mock.process(), &copy);
    assert!(spent(&mock, "cold pull").0 <= 128);
    assert_eq!(copy.len(), origin.len());

    // The count rises and falls with the number of indexes, so this goes through two merges.
    let index_len = mock.objects(".idx")[0].size;
    for round in 0..20 {
        let root = tree.edit(&origin, round * 5003, leaf(&origin, round));
        origin.commit(&name("main"), root);
        push(&origin, &mock.process());
        let (requests, bytes) = spent(&mock, "push of one file");
        assert!(requests <= 35 && bytes < index_len / 4);
        pull(&mock.process(), &copy);
        let (requests, bytes) = spent(&mock, "pull of one file");
        assert!(requests <= 25 && bytes < index_len / 4);
    }
    assert_eq!(names(&copy), names(&origin));
    pull(&mock.process(), &copy);
    assert!(spent(&mock, "pull of nothing").0 <= 3);
    pull(&mock.process(), &MemoryStore::new());
    assert!(spent(&mock, "cold pull after the changes").0 <= 250);
    assert!(verify(&mock.process()).is_ok());
    assert!(spent(&mock, "verify").0 <= 328);
}

#[test]
fn large_blocks_are_read_once_and_in_pages() {
    let (mock, origin, copy) = (Mock::default(), files(9), MemoryStore::new());
    push(&origin, &mock.process());
    assert!(spent(&mock, "push").0 <= 50);
    pull(&mock.process(), &copy);
    let (requests, bytes) = spent(&mock, "pull");
    assert!(requests <= 70 && bytes <= 160 << 20);
    assert_eq!(copy.len(), origin.len());
}

#[test]
fn scattered_reads_waste_in_proportion_to_their_number() {
    let (mock, (origin, tree)) = (Mock::default(), tree(36, 0));
    push(&origin, &mock.process());
    let (store, mut rng) = (mock.process(), fastrand::Rng::with_seed(1));
    mock.take_calls();
    for _ in 0..100 {
        let cid = rng.choice(tree.level(0)).unwrap();
        assert_eq!(store.get(&[*cid.hash()], 1).unwrap(), [origin.block(cid)]);
    }
    assert!(spent(&mock, "scattered").1 <= 100 * (256 << 10));
}

#[test]
fn a_history_of_one_push_is_read_in_few_requests() {
    let (mock, (origin, mut tree), copy) = (Mock::default(), tree(10, 0), MemoryStore::new());
    for round in 0..10_000 {
        origin.commit(&name("main"), tree.edit(&origin, round * 7 % 1000, leaf(&origin, round)));
    }
    push(&origin, &mock.process());
    mock.take_calls();
    pull(&mock.process(), &copy);
    assert!(spent(&mock, "history").0 <= 47);
    assert_eq!(copy.len(), origin.len());
}

#[test]
fn a_snapshot_of_an_unchanged_directory_uploads_nothing() {
    let (mock, dir) = (Mock::default(), tempfile::tempdir().unwrap());
    std::fs::create_dir_all(dir.path().join("a/b/c")).unwrap();
    let options = dagsync::files::Snapshot::new(dir.path(), name("main"));
    for _ in 0..2 {
        dagsync::files::snapshot(&mock.process(), &options).unwrap();
        assert_eq!(mock.objects(".car").len(), 1);
    }
}
