//! Many marks at once, which the catalog finds by stepping through its records.

use dagsync::{Block, Cid, Codec, HashFn, Selection, Store, Swap};

use crate::common::{name, select};
use crate::new_store;

#[test]
fn marks_are_right_for_roots_in_any_order_and_density() {
    let ((_dir, store), mut rng) = (new_store(), fastrand::Rng::with_seed(3));
    let block = |i: usize| {
        Block::new(HashFn::SHA2_256, [Codec::RAW, Codec::CBOR][i % 2], (i / 2).to_string())
    };
    let blocks: Vec<_> = (0..2000).map(block).collect();
    let roots: Vec<Cid> = blocks.iter().map(|block| *block.cid()).collect();

    // For each root, the round that first bound it, and whether a name under `b/` did.
    let mut model = vec![(None, false); roots.len()];
    for round in 0..3 {
        // Each new block advances the clock.
        store.put(&[&blocks[..], &[block(10_000 + 2 * round)]].concat()).unwrap();
        let bind = |i| {
            let (most, scope) = (rng.choice([20, 2000]).unwrap(), rng.choice(["a", "b"]).unwrap());
            let root = rng.usize(..most);
            model[root].0.get_or_insert(round);
            model[root].1 |= scope == "b";
            Swap { name: name(&format!("{scope}/{round}/{i}")), old: None, new: Some(roots[root]) }
        };
        store.bind(&(0..600).map(bind).collect::<Vec<_>>()).unwrap();
    }

    let of_round = [0, 1, 2].map(|round| {
        let root = model.iter().position(|&(first, _)| first == Some(round)).unwrap();
        store.marks(&[roots[root]], &Selection::all()).unwrap()[0].unwrap()
    });
    assert!(of_round[0] < of_round[1] && of_round[1] < of_round[2]);
    for count in [1, 30, 300, 6000] {
        let places: Vec<_> = (0..count).map(|_| rng.usize(..roots.len())).collect();
        let asked: Vec<_> = places.iter().map(|&place| roots[place]).collect();
        for scope in [Selection::all(), select(&["b/*"])] {
            let expected = places.iter().map(|&place| {
                let (first, under_b) = model[place];
                first.filter(|_| under_b || scope.is_all()).map(|round| of_round[round])
            });
            assert_eq!(store.marks(&asked, &scope).unwrap(), Vec::from_iter(expected));
        }
    }
}
