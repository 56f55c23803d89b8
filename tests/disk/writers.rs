//! Many commits, many writers, and writers that die.

use std::fs;

use dagsync::disk::DiskStore;
use dagsync::durable::Durable;
use dagsync::{Block, Codec, HashFn, MemoryStore, Policy, Pull, Push, Session, Store};

use crate::common::dags::{Tree, chain, leaf};
use crate::common::probe::Probe;
use crate::common::{name, pair};
use crate::{files, new_store, verifies};

fn open_files_under(dir: &std::path::Path) -> usize {
    let targets =
        fs::read_dir("/proc/self/fd").unwrap().filter_map(|fd| fs::read_link(fd.ok()?.path()).ok());
    targets.filter(|target| target.starts_with(dir)).count()
}

#[test]
#[cfg(target_os = "linux")]
fn many_commits_leave_few_indexes_and_few_open_files() {
    let ((dir, store), source) = (new_store(), MemoryStore::new());
    for i in 0..500 {
        chain(&source, &name("main"), &i.to_string(), 1);
        pair::push(Push::all(), &source, &store).client.report();
        assert!(files(dir.path(), "idx").len() <= 8);
    }
    assert_eq!(
        pair::pull(Pull::all(), &store, &MemoryStore::new()).client.report().progress.blocks,
        1000
    );
    assert!(open_files_under(dir.path()) <= 40);
}

#[test]
fn hints_outlive_the_process_and_the_merging_of_indexes() {
    let ((dir, store), origin, sink) = (new_store(), MemoryStore::new(), Probe::default());
    let mut tree = Tree::new(&origin, 20, 3, |i| leaf(&origin, i));
    drop(store);
    for i in 0..30 {
        let before = origin.target(&name("main"));
        let after = origin
            .commit(&name("main"), tree.edit(&origin, i * 200, leaf(&origin, format!("edit {i}"))));
        pair::push(Push::all(), &origin, &DiskStore::open(dir.path()).unwrap()).client.report();

        let store = DiskStore::open(dir.path()).unwrap();
        let moved = pair::pull(Pull::all(), &store, &sink).client.report().progress.blocks;
        if let Some(before) = before {
            let mark = store.marks(&[before], &dagsync::Selection::all()).unwrap()[0].unwrap();
            let keys = [after, tree.root(), before, tree.level(0)[1]].map(|cid| *cid.hash());
            assert_eq!(
                (moved, store.newer(&keys, mark).unwrap()),
                (5, vec![true, true, false, false])
            );
        }
    }
}

#[test]
fn a_cut_transfer_resumes_in_another_process_even_after_other_syncs() {
    let ((dir, store), source) = (new_store(), MemoryStore::new());
    chain(&source, &name("main"), "main", 100);
    pair::run_cut(
        Session::pull(Pull::all()),
        &store,
        Session::serve(Policy::default()),
        &source,
        10_000,
    );
    drop(store);

    let (store, other) = (DiskStore::open(dir.path()).unwrap(), MemoryStore::new());
    let kept = store.orphans().unwrap().len();
    chain(&other, &name("other"), "other", 1);
    pair::pull(Pull::all(), &other, &store).client.report();
    assert!(kept > 50 && store.orphans().unwrap().len() == kept);
    assert_eq!(
        pair::pull(Pull::all(), &source, &store).client.report().progress.blocks as usize,
        200 - kept
    );
    assert!(store.orphans().unwrap().is_empty());
}

#[test]
fn the_segment_of_a_dead_writer_is_adopted_up_to_its_first_bad_byte() {
    let (dir, store) = new_store();
    let blocks: Vec<_> =
        (0..10u8).map(|i| Block::new(HashFn::SHA2_256, Codec::RAW, vec![i; 100])).collect();
    let writer = store.writer();
    writer.put(&blocks).unwrap();
    assert!(store.orphans().unwrap().is_empty(), "a live writer's segment is its own");
    drop(writer);

    let segment = &files(dir.path(), "car")[0];
    let mut bytes = fs::read(segment).unwrap();
    let in_the_eighth = bytes.len() - 3 * 138 + 50;
    bytes[in_the_eighth] ^= 1;
    fs::write(segment, bytes).unwrap();
    assert_eq!(store.orphans().unwrap().len(), 7);
    assert!(verifies(&store));
}

#[test]
fn an_open_transfer_blocks_no_other_writer() {
    let ((_dir, store), source) = (new_store(), MemoryStore::new());
    let slow = store.writer();
    let _lease = slow.begin(HashFn::SHA2_256).unwrap();
    slow.put(&[Block::new(HashFn::SHA2_256, Codec::RAW, vec![0; 3 << 20])]).unwrap();

    let tip = chain(&source, &name("main"), "main", 1)[0];
    pair::push(Push::all(), &source, &store).client.report();
    assert_eq!(slow.names().unwrap(), [(name("main"), tip)]);
}

#[test]
fn a_long_write_reads_back_whole_however_it_is_paused_and_read() {
    let ((_dir, store), mut rng) = (new_store(), fastrand::Rng::with_seed(9));
    for round in 0..60 {
        let mut content = vec![0; [rng.usize(1..5000), rng.usize(1..3 << 20)][round % 2]];
        rng.fill(&mut content);
        let block = Block::new(HashFn::SHA2_256, Codec::RAW, content);
        store.put(std::slice::from_ref(&block)).unwrap();
        match rng.u8(..6) {
            0 => std::thread::sleep(std::time::Duration::from_millis(40)),
            1 => assert!(store.get(&[*block.key()], 1).unwrap() == [Some(block.data().clone())]),
            _ => {}
        }
    }
    store.end().unwrap();
    assert!(verifies(&store) && store.keys().unwrap().unwrap().len() == 60);
}
