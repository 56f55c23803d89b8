//! Data to sync, and the syncs that most tests make.

use dagsync::job::{self, Verified};
use dagsync::{Block, Cid, Codec, Config, HashFn, MemoryStore, Pull, Push, Store, Swap, blocking};
use fastrand::Rng;

use crate::common::dags::{Tree, list, random_leaf};
use crate::common::{name, pair};

/// A store whose name `main` holds three levels of `fanout` entries over files of 200 to 4,000
/// bytes.
pub fn tree(fanout: usize, seed: u64) -> (MemoryStore, Tree) {
    let (store, mut rng) = (MemoryStore::new(), Rng::with_seed(seed));
    let tree = Tree::new(&store, fanout, 3, |_| {
        let len = rng.usize(200..=4000);
        random_leaf(&store, &mut rng, len)
    });
    store.commit(&name("main"), tree.root());
    (store, tree)
}

/// A store whose name `main` holds `count` files of 16 MiB, in blocks of 256 KiB.
pub fn files(count: usize) -> MemoryStore {
    let (store, mut rng) = (MemoryStore::new(), Rng::with_seed(16));
    let file = |_| {
        let chunks: Vec<_> = (0..64).map(|_| random_leaf(&store, &mut rng, 256 << 10)).collect();
        list(&store, &chunks)
    };
    store.commit(&name("main"), list(&store, &(0..count).map(file).collect::<Vec<_>>()));
    store
}

pub fn block(text: impl ToString) -> Block {
    Block::new(HashFn::SHA2_256, Codec::RAW, text.to_string())
}

pub fn swap(text: &str, old: Option<Cid>, new: Option<Cid>) -> Swap {
    Swap { name: name(text), old, new }
}

/// Stores one block, and points a new name at it.
pub fn create(store: &dyn Store, text: &str) -> Cid {
    let block = block(text);
    store.put(std::slice::from_ref(&block)).unwrap();
    let swapped = store.bind(&[swap(text, None, Some(*block.cid()))]).unwrap();
    assert_eq!(swapped, [dagsync::Swapped::Done]);
    *block.cid()
}

/// Pushes every name, and returns the bytes that this sent.
pub fn push(from: &dyn Store, into: &dyn Store) -> usize {
    let sync = pair::push(Push::all(), from, into);
    assert!(sync.server.report().is_ok());
    sync.client.wrote.len()
}

/// Pulls every name.
pub fn pull(from: &dyn Store, into: &MemoryStore) {
    let sync = pair::pull(Pull::all(), from, into);
    assert!(sync.server.report().is_ok() && sync.client.report().is_ok());
}

pub fn verify(store: &dyn Store) -> Verified {
    blocking::local(job::verify(Config::default()), store).unwrap()
}

pub fn names(store: &dyn Store) -> Vec<(dagsync::Name, Cid)> {
    let mut names = store.names().unwrap();
    names.sort();
    names
}

pub fn remove(store: &dyn Store, text: &str) {
    blocking::local(job::remove(vec![name(text)], Config::default()), store).unwrap();
}

pub fn noise(rng: &mut Rng, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    rng.fill(&mut bytes);
    bytes
}

/// Bytes that compress to about a quarter.
pub fn prose(rng: &mut Rng, len: usize) -> Vec<u8> {
    let word = || format!("word{} ", rng.u16(..200)).into_bytes();
    std::iter::repeat_with(word).flatten().take(len).collect()
}
