//! Whatever is damaged, nothing else is lost with it.

use dagsync::durable::{Fault, Gc};
use dagsync::{Cid, Codec, Config, HashFn, MemoryStore, Name, Pull, Push, Store, blocking, job};
use fastrand::Rng;

use crate::common::dags::{chain, leaf, list, random_leaf};
use crate::common::{export, name, pair};
use crate::site::{Site, cause, rounds};
use crate::workloads::{block, create, names, prose, pull, push, remove, swap, tree, verify};

on_every_backend!(
    no_flip_or_cut_changes_a_name_or_a_restore,
    any_one_file_of_the_catalog_can_be_lost,
    with_only_its_segments_a_store_gets_its_heads_back,
    a_recovery_adopts_what_a_stale_catalog_does_not_list,
    a_recovery_gets_past_bad_stretches,
    a_lost_or_cut_segment_is_mended_by_a_plain_push,
    nothing_is_bound_over_a_segment_that_is_lost_during_a_session,
    verify_finds_damage_that_gc_respects_and_a_repair_mends,
    a_session_that_began_before_damage_was_found_binds_and_discards_nothing,
    verify_sees_damage_to_an_unnamed_block_that_its_handle_has_just_read,
);

/// A store with every kind of file, and one in memory with the same names.
fn furnished<S: Site>() -> (S, MemoryStore) {
    let (site, origin, mut rng) = (S::default(), MemoryStore::new(), Rng::with_seed(7));
    let store = site.store();
    for round in 0..3 {
        let text = (0..20).map(|_| origin.add(Codec::RAW, prose(&mut rng, 2000)));
        let mut leaves: Vec<_> = text.collect();
        origin.commit(&name("text"), list(&origin, &leaves));
        push(&origin, &store);
        leaves = (0..80).map(|_| random_leaf(&origin, &mut rng, 100)).collect();
        origin.commit(&name("noise"), list(&origin, &leaves));
        (0..[300, 0, 10][round])
            .for_each(|i| origin.set(&name(&format!("tag/{round}/{i}")), leaves[i % 80]));
        push(&origin, &store);
    }
    store.receipt(&[name("cut")], &[*block("orphan").key()]).unwrap();
    store.put(&[block("orphan")]).unwrap();
    store.end().unwrap();
    for kind in ["head", "spare", ".car", ".zst", ".idx", ".table", ".twin", ".receipt"] {
        assert!(!site.files(kind).is_empty(), "{kind}");
    }
    (site, origin)
}

fn sorted_names(store: &dyn Store) -> Option<Vec<(Name, Cid)>> {
    store.names().ok().map(|_| names(store))
}

fn no_flip_or_cut_changes_a_name_or_a_restore<S: Site>() {
    let (whole, origin) = furnished::<S>();
    let (contents, expected) = (whole.contents(), names(&origin));
    let roots = ["text", "noise"].map(|text| origin.target(&name(text)).unwrap());
    let car = export(&origin, &roots).unwrap();
    for seed in 0..rounds(100) as u64 {
        let (site, mut rng) = (S::holding(&contents), Rng::with_seed(seed));
        let ending = rng
            .choice(["head", "spare", ".car", ".zst", ".idx", ".table", ".twin", ".receipt"])
            .unwrap();
        let paths: Vec<_> =
            contents.iter().map(|(path, _)| path).filter(|it| it.ends_with(ending)).collect();
        let path = rng.choice(paths).unwrap();
        site.alter(path, |bytes| {
            // The room behind a head is left alone.
            let at = rng.usize(..=bytes.iter().rposition(|&byte| byte != 0).unwrap());
            if rng.u8(..3) == 0 { bytes.truncate(at) } else { bytes[at] ^= 1 << rng.u8(..8) }
        });
        let check = |when| {
            let store = site.open(None).ok()?;
            assert!(
                sorted_names(&store).is_none_or(|names| names == expected),
                "{when}, seed {seed}"
            );
            let exported = export(&store, &roots).ok();
            assert!(
                exported.as_ref().is_none_or(|exported| *exported == car),
                "{when}, seed {seed}"
            );
            exported
        };
        let was_readable = check("at first").is_some();
        if let Ok(store) = site.open(None) {
            match rng.u8(..3) {
                0 => _ = store.gc(&Gc::now()),
                1 => _ = blocking::local(job::verify(Config::default()), &store),
                _ => {}
            }
        }
        check("after upkeep");
        assert_eq!(site.recover().unwrap().names, [], "{path}, seed {seed}");
        let is_readable = check("after recovery").is_some();
        assert_eq!(names(&site.store()), expected, "{path}, seed {seed}");
        assert!(is_readable || path.contains(".car") && !was_readable, "{path}, seed {seed}");
    }
}

fn any_one_file_of_the_catalog_can_be_lost<S: Site>() {
    let (whole, origin) = furnished::<S>();
    let log = whole.store().reflog(None).unwrap();
    for path in ["head", "spare", ".table", ".twin", ".idx"].map(|part| whole.files(part).remove(0))
    {
        let site = S::holding(&whole.contents());
        site.delete(&path);
        let audited = site.open(Some(HashFn::SHA2_256)).map(|store| store.audit().map_err(cause));
        match audited.flatten() {
            Ok(mended) => assert!(mended.len() == 1 && mended[0].contains(&path), "{mended:?}"),
            Err(fault) => {
                assert!(path.ends_with(".idx") || path == "head" && !S::PINS, "{fault}");
                assert!(site.open(None).map_or(true, |store| store.gc(&Gc::now()).is_err()));
                site.recover().unwrap();
            }
        }
        let store = site.store();
        assert!(store.audit().unwrap().is_empty() && verify(&store).is_ok());
        assert!(names(&store) == names(&origin) && store.reflog(None).unwrap() == log, "{path}");
    }
}

fn with_only_its_segments_a_store_gets_its_heads_back<S: Site>() {
    let (site, origin) = furnished::<S>();
    site.paths().iter().filter(|path| !path.contains(".car")).for_each(|path| site.delete(path));
    assert!(matches!(site.open(Some(HashFn::SHA2_256)), Err(Fault::LostCatalog(_))));
    let recovered = site.recover().unwrap();
    let tips = ["text", "noise"].map(|text| origin.target(&name(text)).unwrap());
    let mut heads = [tips[0], tips[1], *block("orphan").cid()]
        .map(|cid| (name(&format!("recovered/{cid}")), cid));
    heads.sort();
    assert_eq!((recovered.blocks, names(&site.store())), (origin.len() as u64 + 1, heads.into()));
    assert_eq!(site.store().gc(&Gc::now()).unwrap().kept_blocks, recovered.blocks);
    assert!(verify(&site.store()).is_ok());
}

fn a_recovery_adopts_what_a_stale_catalog_does_not_list<S: Site>() {
    let (site, origin) = (S::default(), MemoryStore::new());
    let old = chain(&origin, &name("main"), "old", 2)[1];
    push(&origin, &site.store());
    let stale = site.load("head");
    let new = chain(&origin, &name("main"), "new", 2)[1];
    push(&origin, &site.store());
    ["head", "spare"].iter().for_each(|copy| site.save(copy, stale.clone()));
    site.recover().unwrap();
    assert_eq!(
        names(&site.store()),
        [(name("main"), old), (name(&format!("recovered/{new}")), new)]
    );
    assert!(verify(&site.store()).is_ok());
}

fn a_recovery_gets_past_bad_stretches<S: Site>() {
    let (site, origin, mut rng) = (S::default(), MemoryStore::new(), Rng::with_seed(2));
    let mut leaves: Vec<_> = (0..100).map(|_| random_leaf(&origin, &mut rng, 10_000)).collect();
    leaves.extend((0..100).map(|_| origin.add(Codec::RAW, prose(&mut rng, 20_000))));
    origin.set(&name("main"), list(&origin, &leaves));
    push(&origin, &site.store());
    assert_eq!(site.files(".car").len(), 2);
    for path in site.files(".car") {
        site.alter(&path, |bytes| bytes[..15_000].fill(0));
    }
    site.files(".idx").iter().for_each(|path| site.delete(path));
    // Two plain blocks are lost, and a frame or two.
    assert!((170..199).contains(&site.recover().unwrap().blocks));
    assert!(pair::pull(Pull::all(), &origin, &site.store()).client.report().is_ok());
    assert!(verify(&site.store()).is_ok());
}

fn a_lost_or_cut_segment_is_mended_by_a_plain_push<S: Site>() {
    for kept in [None, Some(0), Some(100_000)] {
        let (site, (origin, mut tree)) = (S::default(), tree(6, 0));
        push(&origin, &site.store());
        let segment = site.files(".car").remove(0);
        kept.map_or_else(
            || site.delete(&segment),
            |len| site.alter(&segment, |it| it.truncate(len)),
        );
        origin.commit(&name("main"), tree.edit(&origin, 1, leaf(&origin, "new")));
        assert!(pair::push(Push::all(), &origin, &site.store()).client.report().is_ok());
        assert!(verify(&site.store()).is_ok() && site.store().suspects().unwrap().is_empty());
        assert_eq!(site.store().gc(&Gc::now()).unwrap().kept_blocks, origin.len() as u64);
    }
}

fn nothing_is_bound_over_a_segment_that_is_lost_during_a_session<S: Site>() {
    let site = S::default();
    let (store, root) = (site.store(), create(&site.store(), "main"));
    let _lease = store.begin(HashFn::SHA2_256).unwrap();
    assert_eq!(store.has(&[*root.hash()]).unwrap(), [true]);
    site.delete(&site.files(".car")[0]);
    let bind = || cause(store.bind(&[swap("copy", None, Some(root))]).unwrap_err());
    assert!(matches!([bind(), bind()], [Fault::LostSegment(_), Fault::Overtaken(_)]));
    assert_eq!(site.store().suspects().unwrap(), [name("main")]);
}

fn verify_finds_damage_that_gc_respects_and_a_repair_mends<S: Site>() {
    let harms: [fn(&mut Vec<u8>); 3] =
        [|it| *it.last_mut().unwrap() ^= 1, |it| it.truncate(it.len() / 2), Vec::clear];
    for harm in harms {
        let (site, (origin, _)) = (S::default(), tree(6, 0));
        push(&origin, &site.store());
        site.alter(&site.files(".car")[0], harm);

        let store = site.store();
        assert_eq!(verify(&store).affected, [name("main")]);
        assert!(store.gc(&Gc::now()).is_err());
        assert!(pair::pull(Pull::all().repair(true), &origin, &store).client.report().is_ok());
        assert!(verify(&site.store()).is_ok());
        assert_eq!(store.gc(&Gc::now()).unwrap().kept_blocks, origin.len() as u64);
        pull(&site.store(), &MemoryStore::new());
    }
}

fn a_session_that_began_before_damage_was_found_binds_and_discards_nothing<S: Site>() {
    let site = S::default();
    let (session, root) = (site.store(), create(&site.store(), "main"));
    let swaps = [swap("copy", None, Some(root))];
    let lease = session.begin(HashFn::SHA2_256).unwrap();
    site.store().discard(&[]).unwrap();
    for refused in
        [session.bind(&swaps).unwrap_err(), session.discard(&[*root.hash()]).unwrap_err()]
    {
        assert!(matches!(cause(refused), Fault::Overtaken(_)));
    }
    drop(lease);
    let _lease = session.begin(HashFn::SHA2_256).unwrap();
    session.bind(&swaps).unwrap();
}

fn verify_sees_damage_to_an_unnamed_block_that_its_handle_has_just_read<S: Site>() {
    let site = S::default();
    let store = site.store();
    let garbage = create(&store, "garbage");
    create(&store, "main");
    remove(&store, "garbage");
    assert_eq!(store.read_block(&garbage).unwrap().unwrap(), "garbage");
    site.damage(b"garbage");
    let found = verify(&store);
    assert_eq!((found.damaged, found.affected), (vec![garbage], vec![]));
}
