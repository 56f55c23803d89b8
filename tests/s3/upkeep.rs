//! Collections, the sessions that overlap them, and damage.

use std::sync::Mutex;

use dagsync::durable::{Durable, Gc};
use dagsync::s3::{S3Error, S3Store};
use dagsync::{HashFn, MemoryStore, Pull, Push, Selection, Store};

use crate::common::{name, pair};
use crate::mock::{Fate, Mock, cause};
use crate::workloads::{block, create, names, pull, push, swap, tree, verify};

#[test]
fn gc_spares_former_targets_and_orphans_until_their_grace_is_over() {
    let (mock, (origin, tree)) = (Mock::default(), tree(12, 0));
    let store = mock.process();
    push(&origin, &store);
    let (main, part) = (origin.target(&name("main")).unwrap(), tree.level(2)[3]);
    store.bind(&[swap("main", Some(main), None), swap("part", None, Some(part))]).unwrap();
    store.put(&[block("orphan")]).unwrap();
    store.end().unwrap();
    let foreign = ["store/data/notes.txt", "store/data/0123456789abcdef.car.bak", "store/x.car"];
    foreign.iter().for_each(|&path| mock.write(&path.into(), vec![]));

    assert_eq!(store.gc(&Gc::default()).unwrap().removed_blocks, 0);
    assert_eq!((store.reflog(None).unwrap().len(), store.orphans().unwrap().len()), (3, 1));
    assert!(store.marks(&[main], &Selection::all()).unwrap()[0].is_some());

    let size = || mock.objects(".car").iter().map(|meta| meta.size).sum::<u64>();
    let (before, collected) = (size(), store.gc(&Gc::now()).unwrap());
    assert_eq!(collected.kept_blocks, 1 + 12 + 144);
    assert_eq!(collected.removed_blocks, origin.len() as u64 + 1 - collected.kept_blocks);
    assert!(size() < before / 10 && collected.freed_bytes == before - size());
    assert!(store.reflog(None).unwrap().is_empty() && store.orphans().unwrap().is_empty());
    let marks = store.marks(&[main, part], &Selection::all()).unwrap();
    assert!(marks[0].is_none() && marks[1].is_some());
    foreign.iter().for_each(|&path| _ = mock.read(&path.into()));

    push(&origin, &mock.process());
    assert!(verify(&mock.process()).is_ok());
}

#[test]
fn a_session_that_began_before_a_gc_binds_nothing_and_can_be_run_again() {
    for has_put in [false, true] {
        let (mock, orphan) = (Mock::default(), block("orphan"));
        let store = mock.process();
        store.put(std::slice::from_ref(&orphan)).unwrap();
        store.end().unwrap();

        let lease = store.begin(HashFn::SHA2_256).unwrap();
        assert_eq!(store.has(&[*orphan.key()]).unwrap(), [true]);
        store.put(&[block("more")][..has_put.into()]).unwrap();
        assert_eq!(mock.process().gc(&Gc::now()).unwrap().removed_blocks, 1);
        let bound = store.bind(&[swap("orphan", None, Some(*orphan.cid()))]);
        assert!(matches!(cause(bound.unwrap_err()), S3Error::Collected));
        assert!(names(&store).is_empty());

        drop(lease);
        push(&tree(2, 0).0, &store);
        assert!(verify(&store).is_ok());
    }
}

/// A process whose collection stops to run `meanwhile` once it has marked.
fn interrupted(mock: &Mock, meanwhile: impl FnOnce() + Send + 'static) -> S3Store {
    let meanwhile = Mutex::new(Some(meanwhile));
    let meddled = mock.meddled(move |call| {
        meanwhile.lock().unwrap().take_if(|_| call.verb == "list").into_iter().for_each(|f| f());
        Fate::Served
    });
    meddled.process()
}

#[test]
fn during_a_gc_pulls_work_and_pushes_are_refused_before_any_transfer() {
    let mock = Mock::default();
    let other = mock.process();
    create(&other, "old");
    let collector = interrupted(&mock, move || {
        pull(&other, &MemoryStore::new());
        let sync = pair::push(Push::all(), &tree(3, 0).0, &other);
        assert!(matches!(cause(sync.server.error().clone()), S3Error::Collecting));
        assert!(sync.client.packs(&dagsync::MemoryStore::new()).is_empty());
    });
    collector.gc(&Gc::now()).unwrap();
    push(&tree(3, 0).0, &mock.process());
}

#[test]
fn of_two_collections_the_later_one_wins() {
    let mock = Mock::default();
    let other = mock.process();
    create(&other, "old");
    let collector = interrupted(&mock, move || {
        other.gc(&Gc::now()).unwrap();
        create(&other, "new");
    });
    assert!(matches!(cause(collector.gc(&Gc::now()).unwrap_err()), S3Error::Superseded));
    let verified = verify(&mock.process());
    assert!(verified.is_ok() && verified.names == 2);
}

#[test]
fn a_block_that_gc_has_moved_is_never_reported_absent() {
    let mock = Mock::default();
    let (idle, busy) = (mock.process(), mock.process());
    idle.put(&[block("garbage".repeat(100))]).unwrap();
    let keys = [*create(&idle, "kept").hash()];
    let _lease = busy.begin(HashFn::SHA2_256).unwrap();
    [&idle, &busy].iter().for_each(|store| assert_eq!(store.has(&keys).unwrap(), [true]));

    mock.process().gc(&Gc::now()).unwrap();
    assert_eq!(idle.get(&keys, 1).unwrap(), [Some("kept".into())]);
    assert!(matches!(cause(busy.get(&keys, 1).unwrap_err()), S3Error::Collected));
}

#[test]
fn verify_finds_damage_that_gc_respects_and_a_repair_mends() {
    type Harm = fn(&Mock, &dagsync::s3::object_store::path::Path);
    let harms: [Harm; 4] = [
        |mock, path| mock.edit(path, |bytes| *bytes.last_mut().unwrap() ^= 1),
        |mock, path| mock.edit(path, |bytes| bytes.truncate(bytes.len() / 2)),
        |mock, path| mock.edit(path, Vec::clear),
        |mock, path| mock.remove(path),
    ];
    for harm in harms {
        let (mock, (origin, _)) = (Mock::default(), tree(6, 0));
        push(&origin, &mock.process());
        harm(&mock, &mock.objects(".car")[0].location);

        let store = mock.process();
        assert_eq!(verify(&store).affected, [name("main")]);
        assert!(store.gc(&Gc::now()).is_err());
        assert!(pair::pull(Pull::all().repair(true), &origin, &store).client.report().is_ok());
        assert!(verify(&mock.process()).is_ok());
        assert_eq!(store.gc(&Gc::now()).unwrap().kept_blocks, origin.len() as u64);
        pull(&mock.process(), &MemoryStore::new());
    }
}

#[test]
fn a_damaged_or_lost_catalog_or_index_is_named_and_nothing_is_deleted() {
    let whole = Mock::default();
    push(&tree(3, 0).0, &whole.process());
    let (catalog, index) = ("store/catalog".into(), whole.objects(".idx").remove(0).location);
    let failure = |harm: &dyn Fn(&Mock)| {
        let mock = whole.fork();
        harm(&mock);
        let opened = S3Store::open_or_create(mock.bucket(), HashFn::SHA2_256);
        let error = opened.map_or_else(|e| e, |store| cause(store.gc(&Gc::now()).unwrap_err()));
        assert_eq!(mock.objects(".car").len(), 1);
        error.to_string()
    };
    assert!(failure(&|mock| mock.edit(&catalog, |bytes| bytes[30] ^= 1)).contains("checksum"));
    assert!(failure(&|mock| mock.edit(&catalog, |bytes| bytes[14] = 2)).contains("format 2"));
    assert!(failure(&|mock| mock.edit(&catalog, Vec::clear)).contains("wrong header"));
    assert!(failure(&|mock| mock.remove(&catalog)).contains("data but no catalog"));
    assert!(failure(&|mock| mock.edit(&index, |bytes| _ = bytes.pop())).contains("wrong length"));
    assert!(failure(&|mock| mock.remove(&index)).ends_with(".idx is missing"));
}

#[test]
fn indexes_longer_than_a_read_merge_without_loss() {
    let store = Mock::default().process();
    let blocks: Vec<_> = (0..250_000).map(block).collect();
    for range in [0..150_000, 100_000..250_000] {
        store.put(&blocks[range]).unwrap();
        store.end().unwrap();
    }
    let mut keys: Vec<_> = blocks.iter().map(|block| *block.key()).collect();
    assert!(store.has(&keys).unwrap().iter().all(|&has| has));
    keys.sort_by(|a, b| a.digest().cmp(b.digest()));
    assert!(store.keys().unwrap().unwrap() == keys);
}

#[test]
fn a_session_that_began_before_damage_was_found_binds_nothing() {
    let (mock, leaf) = (Mock::default(), block("leaf"));
    let (store, swaps) = (mock.process(), [swap("main", None, Some(*leaf.cid()))]);
    let lease = store.begin(HashFn::SHA2_256).unwrap();
    store.put(&[leaf]).unwrap();
    mock.process().discard(&[]).unwrap();
    assert!(matches!(cause(store.bind(&swaps).unwrap_err()), S3Error::Overtaken));

    drop(lease);
    let _lease = store.begin(HashFn::SHA2_256).unwrap();
    store.bind(&swaps).unwrap();
    assert_eq!(names(&store).len(), 1);
}
