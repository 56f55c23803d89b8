//! Hashing on threads that the host lends.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use dagsync::blocking::{self, Duplex};
use dagsync::error::Corrupt;
use dagsync::format::Spread;
use dagsync::{Config, Error, MemoryStore, Pull, Session, job};

use crate::common::dags::{Tree, random_leaf};
use crate::common::probe::Probe;
use crate::common::{export, name, pair};

static SHARES: AtomicUsize = AtomicUsize::new(0);

fn backwards_on_threads(count: usize, work: &(dyn Fn(usize) + Sync)) {
    SHARES.fetch_add(count, Relaxed);
    std::thread::scope(|scope| (0..count).rev().for_each(|i| _ = scope.spawn(move || work(i))));
}

fn config(spread: Option<Spread>) -> Config {
    let mut config = Config::default();
    (config.spread, config.limits.read) = (spread, 4 << 20);
    config
}

fn origin() -> (MemoryStore, Tree) {
    let (store, mut rng) = (MemoryStore::new(), fastrand::Rng::with_seed(1));
    let tree = Tree::new(&store, 10, 2, |_| random_leaf(&store, &mut rng, 30_000));
    store.set(&name("main"), tree.root());
    (store, tree)
}

/// Flips a bit in each of these leaves.
fn spoil(stream: &mut [u8], origin: &MemoryStore, tree: &Tree, leaves: [usize; 2]) {
    for block in leaves.map(|leaf| origin.block(&tree.level(0)[leaf]).unwrap()) {
        let at = stream.windows(16).position(|bytes| *bytes == block[..16]).unwrap();
        stream[at] ^= 1;
    }
}

#[test]
fn the_first_bad_block_is_named_and_exactly_those_before_it_are_kept() {
    let (origin, tree) = origin();
    let mut stream = pair::pull(Pull::all(), &origin, &MemoryStore::new()).server.wrote;
    spoil(&mut stream, &origin, &tree, [61, 90]);
    for spread in [None, Some(backwards_on_threads as Spread)] {
        let (mut config, copy) = (config(spread), MemoryStore::new());
        let side = pair::replay(Session::pull(Pull::all().config(config.clone())), &copy, &stream);
        assert_eq!((side.report().missing.len(), copy.len()), (2, origin.len() - 2));

        // Without `repair`, the session ends there.
        config.capabilities = config.capabilities.without(dagsync::Capability::Repair);
        let copy = MemoryStore::new();
        let side = pair::replay(Session::pull(Pull::all().config(config)), &copy, &stream);
        let bad = tree.level(0)[61];
        assert!(matches!(side.error(), Error::Corrupt(Corrupt::HashMismatch(cid)) if *cid == bad));
        assert_eq!(copy.len(), 1 + 7 + 61);
    }
    assert!(SHARES.load(Relaxed) > 0);
}

#[test]
fn an_import_says_where_the_first_bad_block_starts() {
    let (origin, tree) = origin();
    let mut car = export(&origin, &[tree.root()]).unwrap();
    spoil(&mut car, &origin, &tree, [70, 71]);
    let mut options = job::Import::new(name("main"));
    options.config = config(Some(backwards_on_threads));
    let outcome =
        blocking::run(job::import(options), Duplex(&car[..], io::sink()), &MemoryStore::new());
    let Err(Error::Car { offset, .. }) = outcome else { panic!("{outcome:?}") };
    assert!(car[offset as usize + 3..].starts_with(&tree.level(0)[70].to_bytes()));
}

#[test]
fn verify_finds_every_damaged_block() {
    let (origin, tree) = origin();
    let (store, mut bad) = (Probe::new(&origin), [0, 33, 34, 99].map(|leaf| tree.level(0)[leaf]));
    bad.iter().for_each(|cid| store.damage(cid));
    bad.sort_by_key(|cid| cid.to_bytes());
    let found = blocking::local(job::verify(config(Some(backwards_on_threads))), &store).unwrap();
    assert_eq!(found.damaged, bad);
}

#[test]
fn a_block_that_the_host_does_not_hash_is_not_accepted() {
    let ((origin, _), copy) = (origin(), MemoryStore::new());
    let stream = pair::pull(Pull::all(), &origin, &copy.fork()).server.wrote;
    let session = Session::pull(Pull::all().config(config(Some(|_, _| {}))));
    assert!(!pair::replay(session, &copy, &stream).report().is_ok() && copy.is_empty());
}
