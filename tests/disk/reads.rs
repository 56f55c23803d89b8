//! Reading one block at a time, as a walk along a history does.

use std::fs;

use dagsync::disk::DiskStore;
use dagsync::{Block, Cid, Codec, Formats, HashFn, MemoryStore, Pull, Store};

use crate::common::dags::chain;
use crate::common::{name, pair};
use crate::{files, new_store, verifies};

fn get_one(store: &DiskStore, cid: &Cid) -> Option<dagsync::Bytes> {
    store.get(&[*cid.hash()], 1).unwrap().remove(0)
}

/// The calls to read a file that this thread has made.
#[cfg(target_os = "linux")]
fn reads() -> usize {
    let counts = fs::read_to_string("/proc/thread-self/io").unwrap();
    counts.lines().find_map(|line| line.strip_prefix("syscr: ")).unwrap().parse().unwrap()
}

#[test]
fn a_history_reads_back_in_any_order_and_in_few_reads_from_its_tip() {
    let ((_dir, store), source) = (new_store(), MemoryStore::new());
    let mut revisions = chain(&source, &name("main"), "main", 30_000);
    pair::pull(Pull::all(), &source, &store).client.report();
    let read_all = |order: &[Cid]| {
        order.iter().for_each(|cid| assert_eq!(get_one(&store, cid), source.block(cid)))
    };

    read_all(&revisions);
    revisions.reverse();
    #[cfg(target_os = "linux")]
    {
        let before = reads();
        read_all(&revisions);
        assert!(reads() - before < 300);
    }
    fastrand::Rng::with_seed(1).shuffle(&mut revisions);
    read_all(&revisions);
    assert!(verifies(&store));
}

#[test]
fn verify_sees_damage_to_what_the_same_handle_has_just_read() {
    let ((dir, store), source) = (new_store(), MemoryStore::new());
    let tip = chain(&source, &name("main"), "main", 1)[0];
    pair::pull(Pull::all(), &source, &store).client.report();
    let (block, segment) = (get_one(&store, &tip).unwrap(), files(dir.path(), "car").remove(0));

    let mut bytes = fs::read(&segment).unwrap();
    let at = bytes.windows(block.len()).position(|bytes| bytes == block).unwrap();
    bytes[at] ^= 1;
    fs::write(&segment, bytes).unwrap();
    assert!(!verifies(&store));
}

#[test]
fn a_store_with_the_hosts_own_hash_opens_only_when_given_it() {
    let hash = HashFn::new::<20>("sha2-256-cut", 0x30_0000, |data, out| {
        out.copy_from_slice(&HashFn::SHA2_256.hash(data).digest()[..20]);
    });
    let (dir, source) = (tempfile::tempdir().unwrap(), MemoryStore::with_hash(hash));
    let cid = source.add(Codec::RAW, "content");
    source.set(&name("main"), cid);
    pair::pull(Pull::all(), &source, &DiskStore::open_or_create(dir.path(), hash).unwrap())
        .client
        .report();

    assert!(DiskStore::open(dir.path()).unwrap_err().to_string().contains("sha2-256-cut"));
    let store = DiskStore::open_with(dir.path(), &Formats::default().with_hash(hash)).unwrap();
    assert_eq!(get_one(&store, &cid).unwrap(), "content");
}

#[test]
fn every_block_is_found_however_the_digests_bunch() {
    let hash = HashFn::new::<32>("unhashed", 0x30_0001, |data, out| out.copy_from_slice(data));
    let (dir, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(2));
    let store = DiskStore::open_or_create(dir.path(), hash).unwrap();
    // Runs of up to 40 share their first bytes, and some share all that a lookup goes by.
    let bunch = |_| {
        let (base, shared) = ([0; 32].map(|_| rng.u8(..)), [3, 7, 8][rng.usize(..3)]);
        let near = |_| {
            let mut data = base;
            rng.fill(&mut data[shared..]);
            data[7] %= 4;
            Block::new(hash, Codec::RAW, data.to_vec())
        };
        (0..usize::from(base[31]) % 80).map(near).collect::<Vec<_>>()
    };
    let blocks: Vec<_> = (0..2000).flat_map(bunch).collect();
    let stored: Vec<_> = blocks.iter().step_by(2).cloned().collect();
    for part in stored.chunks(25_000) {
        store.put(part).unwrap();
        store.end().unwrap();
    }
    let keys: Vec<_> = blocks.iter().map(|block| *block.key()).collect();
    let expected: Vec<_> = (0..keys.len()).map(|place| place % 2 == 0).collect();
    assert!(store.has(&keys).unwrap() == expected);
}
