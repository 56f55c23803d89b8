//! What a collection keeps and frees.

use std::collections::BTreeSet;

use dagsync::durable::Gc;
use dagsync::{Error, MemoryStore, Pull, Selection, Store};
use fastrand::Rng;

use crate::common::dags::{Tangle, Tree, chain, leaf, list, random_leaf};
use crate::common::{naive, name, pair};
use crate::site::Site;
use crate::workloads::{block, create, prose, push, remove, swap, tree, verify};

on_every_backend!(
    gc_spares_former_targets_and_orphans_until_their_grace_is_over,
    gc_frees_nine_tenths_of_the_dead_bytes_however_thinly_they_are_spread,
    gc_keeps_the_marks_of_what_it_keeps_and_their_stamps,
    gc_leaves_exactly_what_the_names_reach,
    gc_deletes_nothing_if_a_node_is_damaged,
    gc_never_keeps_the_damaged_one_of_two_copies,
    a_segment_that_the_catalog_does_not_know_gets_its_grace_period,
);

fn gc_spares_former_targets_and_orphans_until_their_grace_is_over<S: Site>() {
    let (site, (origin, tree)) = (S::default(), tree(12, 0));
    let store = site.store();
    push(&origin, &store);
    let (main, part) = (origin.target(&name("main")).unwrap(), tree.level(2)[3]);
    store.bind(&[swap("main", Some(main), None), swap("part", None, Some(part))]).unwrap();
    store.put(&[block("orphan")]).unwrap();
    store.end().unwrap();
    let foreign = ["data/notes.txt", "data/0123456789abcdef.car.bak", "x.car"];
    foreign.iter().for_each(|path| site.save(path, vec![]));

    assert_eq!(store.gc(&Gc::default()).unwrap().removed_blocks, 0);
    assert_eq!((store.reflog(None).unwrap().len(), store.orphans().unwrap().len()), (3, 1));
    assert!(store.marks(&[main], &Selection::all()).unwrap()[0].is_some());

    let (before, collected) = (site.segment_bytes(), store.gc(&Gc::now()).unwrap());
    assert_eq!(collected.kept_blocks, 1 + 12 + 144);
    assert_eq!(collected.removed_blocks, origin.len() as u64 + 1 - collected.kept_blocks);
    assert!(
        site.segment_bytes() < before / 10
            && collected.freed_bytes == before - site.segment_bytes()
    );
    assert!(store.reflog(None).unwrap().is_empty() && store.orphans().unwrap().is_empty());
    let marks = store.marks(&[main, part], &Selection::all()).unwrap();
    assert!(marks[0].is_none() && marks[1].is_some());
    foreign.iter().for_each(|path| _ = site.load(path));

    push(&origin, &site.store());
    assert!(verify(&site.store()).is_ok());
}

fn gc_frees_nine_tenths_of_the_dead_bytes_however_thinly_they_are_spread<S: Site>() {
    let (site, source, mut rng) = (S::default(), MemoryStore::new(), Rng::with_seed(3));
    let (store, mut dead) = (site.store(), 0);
    for i in 0..12 {
        source.set(&name(&format!("kept{i}")), random_leaf(&source, &mut rng, 1 << 20));
        source.set(
            &name(&format!("text{i}")),
            source.add(dagsync::Codec::RAW, prose(&mut rng, 300_000)),
        );
        source.set(&name("doomed"), random_leaf(&source, &mut rng, 1000 + 500 * i));
        pair::pull(Pull::all().force(Selection::all()), &source, &store).client.report();
        dead += 1000 + 500 * i as u64;
    }
    remove(&store, "doomed");
    let before = site.segment_bytes();
    assert_eq!(store.gc(&Gc::default()).unwrap().removed_blocks, 0);

    let collected = store.gc(&Gc::now()).unwrap();
    assert_eq!(
        (collected.removed_blocks, collected.freed_bytes),
        (12, before - site.segment_bytes())
    );
    assert!(collected.freed_bytes >= dead / 10 * 9 && verify(&store).is_ok());
}

fn gc_keeps_the_marks_of_what_it_keeps_and_their_stamps<S: Site>() {
    let (site, origin) = (S::default(), MemoryStore::new());
    let (store, mut tree) = (site.store(), Tree::new(&origin, 10, 2, |i| leaf(&origin, i)));
    let doomed = chain(&origin, &name("doomed"), "doomed", 1)[0];
    let mut revisions = Vec::new();
    for i in 0..20 {
        let root = tree.edit(&origin, i, leaf(&origin, format!("edit {i}")));
        revisions.push(origin.commit(&name("main"), root));
        push(&origin, &store);
    }
    remove(&store, "doomed");
    store.gc(&Gc::now()).unwrap();

    let marks = store.marks(&[doomed, revisions[18]], &Selection::all()).unwrap();
    let newer = store.newer(&[*revisions[18].hash(), *revisions[19].hash()], marks[1].unwrap());
    assert_eq!((marks[0], newer.unwrap()), (None, vec![false, true]));
    assert_eq!(site.files(".car").len(), 1, "small segments are joined");
}

fn gc_leaves_exactly_what_the_names_reach<S: Site>() {
    for seed in 0..10 {
        let (site, mut tangle) = (S::default(), Tangle::new(seed));
        let store = site.store();
        for round in 0..8 {
            let root = tangle.grow(4);
            tangle.store.set(&name(["a", "b"][round % 2]), root);
            pair::pull(Pull::all().force(Selection::all()), &tangle.store, &store).client.report();
            if tangle.rng.bool() {
                let roots: Vec<_> =
                    store.names().unwrap().into_iter().map(|(_, root)| root).collect();
                let live = naive::closure(&tangle.store, &roots).into_iter().map(|cid| *cid.hash());
                let live: BTreeSet<_> = live.filter(|key| key.code() != 0).collect();
                store.gc(&Gc::now()).unwrap();
                assert_eq!(store.keys().unwrap().unwrap(), Vec::from_iter(live), "seed {seed}");
            }
        }
        assert!(verify(&store).is_ok());
    }
}

fn gc_deletes_nothing_if_a_node_is_damaged<S: Site>() {
    let (site, source) = (S::default(), MemoryStore::new());
    let (store, root) = (site.store(), list(&source, &[leaf(&source, "precious")]));
    source.set(&name("main"), root);
    chain(&source, &name("doomed"), "doomed", 1);
    push(&source, &store);
    remove(&store, "doomed");
    site.damage(&source.block(&root).unwrap());
    let before = site.contents();
    assert!(matches!(site.store().gc(&Gc::now()), Err(Error::Damaged(cid)) if cid == root));
    assert!(site.contents() == before);
}

fn gc_never_keeps_the_damaged_one_of_two_copies<S: Site>() {
    for harmed in 0..2 {
        let (site, twice) = (S::default(), block("stored twice"));
        let writers = [site.store(), site.store()];
        writers.iter().for_each(|store| store.put(std::slice::from_ref(&twice)).unwrap());
        writers.iter().for_each(|store| store.end().unwrap());
        writers[0].bind(&[swap("main", None, Some(*twice.cid()))]).unwrap();
        site.alter(&site.files(".car")[harmed], |bytes| *bytes.last_mut().unwrap() ^= 1);
        _ = site.store().gc(&Gc::now());
        site.recover().unwrap();
        assert!(verify(&site.store()).is_ok());
    }
}

fn a_segment_that_the_catalog_does_not_know_gets_its_grace_period<S: Site>() {
    let (site, stray) = (S::default(), "data/0123456789abcdef.car");
    let store = site.store();
    create(&store, "main");
    site.save(stray, site.load(&site.files(".car")[0]));
    store.gc(&Gc::default()).unwrap();
    assert_eq!(site.files(stray).len(), 1);
    // With no locks, it may be a writer's for an hour.
    store.gc(&Gc::now()).unwrap();
    assert_eq!(site.files(stray).is_empty(), S::PINS);
}
