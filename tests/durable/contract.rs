//! The contract, the hints, compression, and transfers that are cut.

use std::collections::BTreeSet;
use std::thread;

use dagsync::{
    Block, Cid, Codec, HashFn, MemoryStore, Policy, Pull, Push, Selection, Session, Store, testing,
};

use crate::common::dags::{Tangle, chain, leaf};
use crate::common::{name, pair, select};
use crate::site::{Site, rounds};
use crate::workloads::{block, create, names, noise, prose, pull, push, swap, tree, verify};

on_every_backend!(
    keeps_the_contract,
    the_hints_give_the_packs_that_memory_gives,
    a_second_copy_does_not_make_a_block_newer,
    marks_are_right_among_many_names_and_tables,
    a_commit_stays_small_among_many_names_and_commits,
    long_indexes_merge_without_loss,
    every_block_is_found_however_the_digests_bunch,
    a_long_write_reads_back_whole_however_it_is_mixed_and_read,
    text_shrinks_and_noise_costs_nothing_extra,
    a_cut_pull_resumes_in_another_process_even_after_other_syncs,
    a_receipt_lasts_until_one_of_its_names_moves,
    of_sixteen_racing_pushes_exactly_one_wins,
);

fn keeps_the_contract<S: Site>() {
    for hash in [HashFn::SHA2_256, HashFn::SHA2_512] {
        let site = S::default();
        testing::check(&site.open(Some(hash)).unwrap()).unwrap();
    }
    let site = S::default();
    testing::check_races(|| site.store()).unwrap();
}

fn the_hints_give_the_packs_that_memory_gives<S: Site>() {
    for seed in 0..6 {
        let (mut tangle, site, main) = (Tangle::new(seed), S::default(), name("main"));
        let (mut root, mut copies) = (tangle.grow(4), vec![MemoryStore::new()]);
        for _ in 0..14 {
            root = tangle.edit(root);
            tangle.store.commit(&main, root);
            push(&tangle.store, &site.store());
            let behind = copies[tangle.rng.usize(..copies.len())].clone();
            let (copy, twin) = (behind.fork(), behind.fork());
            let packs = |from: &dyn Store, into| {
                pair::pull(Pull::all(), from, into).server.packs(&tangle.store)
            };
            assert_eq!(packs(&site.store(), &copy), packs(&tangle.store, &twin));
            copies.push(copy);
        }
        assert!(verify(&site.store()).is_ok());
    }
}

fn a_second_copy_does_not_make_a_block_newer<S: Site>() {
    let site = S::default();
    let store = site.store();
    let old = create(&store, "old");
    let mark = store.marks(&[old], &Selection::all()).unwrap()[0].unwrap();
    for round in 0..12 {
        store.put(&[block("old")]).unwrap();
        let new = create(&store, &format!("new {round}"));
        assert_eq!(store.newer(&[*old.hash(), *new.hash()], mark).unwrap(), [false, true]);
    }
}

fn marks_are_right_among_many_names_and_tables<S: Site>() {
    let (site, mut rng) = (S::default(), fastrand::Rng::with_seed(3));
    let twin = |i: usize| {
        Block::new(HashFn::SHA2_256, [Codec::RAW, Codec::CBOR][i % 2], (i / 2).to_string())
    };
    let blocks: Vec<_> = (0..2000).map(twin).collect();
    let roots: Vec<Cid> = blocks.iter().map(|block| *block.cid()).collect();

    // For each root, the round that first bound it, and whether a name under `b/` did.
    let (mut model, store) = (vec![(None, false); roots.len()], site.store());
    store.put(&blocks).unwrap();
    for (round, count) in [2000, 500, 20].into_iter().enumerate() {
        let bind = |i| {
            let (most, scope) = (rng.choice([20, 2000]).unwrap(), rng.choice(["a", "b"]).unwrap());
            let root = rng.usize(..most);
            model[root].0.get_or_insert(round);
            model[root].1 |= scope == "b";
            swap(&format!("{scope}/{round}/{i}"), None, Some(roots[root]))
        };
        store.bind(&(0..count).map(bind).collect::<Vec<_>>()).unwrap();
    }

    let store = site.store();
    let of_round = [0, 1, 2].map(|round| {
        let root = model.iter().position(|&(first, _)| first == Some(round)).unwrap();
        store.marks(&[roots[root]], &Selection::all()).unwrap()[0].unwrap()
    });
    assert!(
        of_round[0] < of_round[1] && of_round[1] < of_round[2] && site.files(".table").len() == 2
    );
    for scope in [Selection::all(), select(&["b/*"])] {
        let expected = model.iter().map(|&(first, under_b)| {
            first.filter(|_| under_b || scope.is_all()).map(|round| of_round[round])
        });
        assert_eq!(store.marks(&roots, &scope).unwrap(), Vec::from_iter(expected));
    }
}

fn a_commit_stays_small_among_many_names_and_commits<S: Site>() {
    let site = S::default();
    let store = site.store();
    let first = create(&store, "main");
    store
        .bind(&Vec::from_iter((0..100_000).map(|i| swap(&format!("n/{i}"), None, Some(first)))))
        .unwrap();

    let (early, large, mut target) = (site.store(), site.files(".table").remove(0), first);
    for i in 0..600 {
        let next = block(i);
        store.put(std::slice::from_ref(&next)).unwrap();
        let gone = swap(&format!("n/{i}"), Some(first), None);
        store.bind(&[swap("main", Some(target), Some(*next.cid())), gone]).unwrap();
        target = *next.cid();
        assert!(u32::from_be_bytes(site.load("head")[8..12].try_into().unwrap()) < 32_000);
    }
    assert!(site.files(".table")[0] == large && site.files(".table").len() <= 5);
    assert!(site.files(".idx").len() <= 8);

    // What `early` knew of has long been replaced.
    assert_eq!(early.has(&[*first.hash()]).unwrap(), [true]);
    let fresh = site.store();
    assert_eq!(names(&fresh).len(), 100_001 - 600);
    assert_eq!(
        [599, 600].map(|i| fresh.read_name(&name(&format!("n/{i}"))).unwrap()),
        [None, Some(first)]
    );
    assert_eq!(fresh.reflog(Some(&name("main"))).unwrap().len(), 601);
    let former = [*block(3).cid()];
    assert!(fresh.marks(&former, &Selection::all()).unwrap()[0].is_some());
    assert!(fresh.marks(&former, &select(&["n/*"])).unwrap()[0].is_none());
}

fn long_indexes_merge_without_loss<S: Site>() {
    let site = S::default();
    let (store, blocks) = (site.store(), Vec::from_iter((0..300_000).map(block)));
    for start in (0..9).map(|round| round * 30_000) {
        store.put(&blocks[start..start + 60_000]).unwrap();
        store.end().unwrap();
    }
    let mut keys: Vec<_> = blocks.iter().map(|block| *block.key()).collect();
    assert!(site.files(".idx").len() <= 9 + 3, "only those of orphans stay beside the merged ones");
    assert!(store.has(&keys).unwrap().iter().all(|&has| has));
    keys.sort_by(|a, b| a.digest().cmp(b.digest()));
    assert!(site.store().keys().unwrap().unwrap() == keys);
}

fn every_block_is_found_however_the_digests_bunch<S: Site>() {
    let hash = HashFn::new::<32>("unhashed", 0x30_0001, |data, out| out.copy_from_slice(data));
    let (site, mut rng) = (S::default(), fastrand::Rng::with_seed(2));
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
    let store = site.open(Some(hash)).unwrap();
    for part in Vec::from_iter(blocks.iter().step_by(2).cloned()).chunks(25_000) {
        store.put(part).unwrap();
        store.end().unwrap();
    }
    assert!(site.open(None).err().unwrap().to_string().contains("unhashed"));
    let keys: Vec<_> = blocks.iter().map(|block| *block.key()).collect();
    let expected: Vec<_> = (0..keys.len()).map(|place| place % 2 == 0).collect();
    // A few lookups read pages, and many take the indexes whole.
    for range in (0..40).map(|i| i * 1777..i * 1777 + 2).chain(std::iter::once(0..keys.len())) {
        let fresh = site.open(Some(hash)).unwrap();
        assert!(fresh.has(&keys[range.clone()]).unwrap() == expected[range]);
    }
}

fn a_long_write_reads_back_whole_however_it_is_mixed_and_read<S: Site>() {
    let (site, mut rng, mut blocks) = (S::default(), fastrand::Rng::with_seed(9), Vec::new());
    let store = site.store();
    for round in 0..120 {
        let len = [rng.usize(40..5000), rng.usize(40..300_000), rng.usize(40..2 << 20)][round % 3];
        let content = if rng.bool() { noise(&mut rng, len) } else { prose(&mut rng, len) };
        blocks.push(Block::new(
            HashFn::SHA2_256,
            rng.choice([Codec::RAW, Codec::CBOR]).unwrap(),
            content,
        ));
        store.put(&blocks[round..]).unwrap();
        let earlier = &blocks[rng.usize(..=round)];
        match rng.u8(..12) {
            0 => thread::sleep(std::time::Duration::from_millis(40)),
            1 => assert!(store.read_block(earlier.cid()).unwrap().as_ref() == Some(earlier.data())),
            _ => {}
        }
    }
    store.end().unwrap();
    rng.shuffle(&mut blocks);
    let read =
        site.store().get(&Vec::from_iter(blocks.iter().map(|it| *it.key())), usize::MAX).unwrap();
    assert!(read.iter().map(Option::as_ref).eq(blocks.iter().map(|block| Some(block.data()))));
}

fn text_shrinks_and_noise_costs_nothing_extra<S: Site>() {
    type Content = fn(&mut fastrand::Rng, usize) -> Vec<u8>;
    let stored = |content: Content, level| {
        let (site, mut rng) = (S::default(), fastrand::Rng::with_seed(4));
        site.store().set_compression(level).unwrap();
        let store = site.store();
        assert_eq!(store.compression().unwrap(), level);
        let blocks =
            (0..100).map(|_| Block::new(HashFn::SHA2_256, Codec::RAW, content(&mut rng, 10_000)));
        store.put(&Vec::from_iter(blocks)).unwrap();
        store.end().unwrap();
        assert!(verify(&store).is_ok());
        site.segment_bytes()
    };
    let plain = 18 + 100 * (2 + 36 + 10_000);
    assert_eq!([stored(noise, Some(3)), stored(prose, None)], [plain; 2]);
    assert!(stored(prose, Some(3)) < plain / 2 && stored(prose, Some(12)) < stored(prose, Some(3)));
}

fn a_cut_pull_resumes_in_another_process_even_after_other_syncs<S: Site>() {
    let (site, (origin, _)) = (S::default(), tree(10, 0));
    let (client, server) = (Session::pull(Pull::all()), Session::serve(Policy::default()));
    assert!(
        pair::run_cut(client, &site.store(), server, &origin, 1_800_000).client.outcome.is_err()
    );
    let kept = site.store().orphans().unwrap().len();
    create(&site.store(), "other");
    assert!(kept > 300 && site.store().orphans().unwrap().len() == kept);
    let rerun = pair::pull(Pull::all(), &origin, &site.store());
    assert_eq!(rerun.client.report().progress.blocks as usize, origin.len() - kept);
    assert!(site.store().orphans().unwrap().is_empty());
}

fn a_receipt_lasts_until_one_of_its_names_moves<S: Site>() {
    for count in [2, 40] {
        let site = S::default();
        let (held, fresh) = (create(&site.store(), "held"), block("fresh"));
        let pushed: Vec<_> = (0..count).map(|i| name(&format!("alice/{i}"))).collect();
        let store = site.store();
        store.receipt(&pushed, &[*held.hash(), *fresh.key(), *block("never put").key()]).unwrap();
        store.put(std::slice::from_ref(&fresh)).unwrap();
        store.end().unwrap();

        let received = |scope| BTreeSet::from_iter(site.store().received(&select(scope)).unwrap());
        create(&site.store(), "bob");
        assert_eq!(received(&["alice/*"]), BTreeSet::from([*held.hash(), *fresh.key()]));
        assert!(received(&["alice/0", "bob"]).is_empty());

        // This one is published only after its name has moved.
        store.receipt(&pushed, &[*held.hash()]).unwrap();
        create(&site.store(), pushed[count - 1].as_str());
        store.end().unwrap();
        assert!(received(&["*"]).is_empty() && site.files(".receipt").is_empty());
    }
}

fn of_sixteen_racing_pushes_exactly_one_wins<S: Site>() {
    let (site, base, main) = (S::default(), MemoryStore::new(), name("main"));
    chain(&base, &main, "base", 1);
    push(&base, &site.store());
    for round in 0..rounds(5) {
        let race = |racer: usize| {
            let mine = base.fork();
            let tip = mine.commit(&main, leaf(&mine, format!("{round} {racer}")));
            mine.set(&name(&format!("own/{round}/{racer}")), tip);
            let sync = pair::push(Push::all(), &mine, &site.store());
            sync.client.report().is_ok().then_some(tip)
        };
        let winners: Vec<_> = thread::scope(|scope| {
            let racers: Vec<_> = (0..16).map(|racer| scope.spawn(move || race(racer))).collect();
            racers.into_iter().filter_map(|racer| racer.join().unwrap()).collect()
        });
        pull(&site.store(), &base);
        assert_eq!(winners, [base.target(&main).unwrap()]);
        assert_eq!(names(&base).len(), 1 + 16 * (round + 1));
    }
    assert!(verify(&site.store()).is_ok());
}
