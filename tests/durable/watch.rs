//! What a watcher asks of a store: a few of its names, and word when they move.

use dagsync::{HashFn, Selection, Store};

use crate::bucket::mock::Mock;
use crate::common::select;
use crate::site::Site;
use crate::workloads::{create, names, remove, swap};

on_every_backend!(a_selection_lists_what_it_matches_in_tables_and_in_the_head);

fn with_names<S: Site>(count: usize) -> S {
    let site = S::default();
    let (store, target) = (site.store(), create(&site.store(), "users"));
    let swaps = (0..count).map(|i| swap(&format!("users/{i}/main"), None, Some(target)));
    store.bind(&Vec::from_iter(swaps)).unwrap();
    site
}

fn a_selection_lists_what_it_matches_in_tables_and_in_the_head<S: Site>() {
    let site = with_names::<S>(3000);
    let store = site.store();
    remove(&store, "users/17/main");
    create(&store, "users/17/new");
    let cases: [(&[&str], _); 5] = [
        (&["*"], 3001),
        (&["users", "users/17/main", "users/18/main", "absent"], 2),
        (&["users/17*", "users/170/main", "users/17/*"], 111),
        (&["users/2999/*", "users/0/*", "v*"], 2),
        (&[], 0),
    ];
    for (patterns, count) in cases {
        let selection = Selection::parse(patterns).unwrap();
        let (mut listed, mut all) = (store.names_in(&selection).unwrap().unwrap(), names(&store));
        listed.sort();
        all.retain(|(name, _)| selection.matches(name));
        assert!(listed == all && listed.len() == count, "{patterns:?}: {}", listed.len());
    }
}

#[test]
fn one_name_among_many_is_served_from_a_few_pages() {
    let mock = with_names::<Mock>(40_000);
    mock.take_calls();
    let store = mock.process();
    let _lease = store.begin(HashFn::SHA2_256).unwrap();
    assert_eq!(store.names_in(&select(&["users/777/*"])).unwrap().unwrap().len(), 1);
    assert!(store.holed().unwrap().unwrap().is_empty() && store.suspects().unwrap().is_empty());
    let read: u64 = mock.take_calls().iter().map(|call| call.len).sum();
    assert!(read < 700 << 10 && mock.objects(".table")[0].size > 5 << 20, "{read}");
}
