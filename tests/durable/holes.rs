//! Holes outlive the process, and collections honour them.

use dagsync::durable::Gc;
use dagsync::job::{self, Keep};
use dagsync::{Config, HashFn, MemoryStore, Rebind, Selection, Store, blocking};

use crate::common::dags::chain;
use crate::common::name;
use crate::site::Site;
use crate::workloads::{push, swap, verify};

on_every_backend!(a_thin_binding_that_crosses_a_collection_brings_back_just_what_it_holds);

fn a_thin_binding_that_crosses_a_collection_brings_back_just_what_it_holds<S: Site>() {
    let (site, origin) = (S::default(), MemoryStore::new());
    let tip = chain(&origin, &name("main"), "tree", 5)[4];
    let store = site.store();
    push(&origin, &store);
    blocking::local(job::truncate(Selection::all(), Keep::Last(2), Config::default()), &store)
        .unwrap();
    assert_eq!(store.gc(&Gc::default()).unwrap().removed_blocks, 0);
    assert_eq!(store.gc(&Gc::now()).unwrap().removed_blocks, 3);
    let (_, _, holes) = site.store().holed().unwrap().unwrap().remove(0);
    assert!(holes.is_thin() && store.suspects().unwrap().is_empty());
    assert_eq!(store.marks(&[tip], &Selection::all()).unwrap(), [None]);

    let writer = site.store();
    let lease = writer.begin(HashFn::SHA2_256).unwrap();
    assert_eq!(writer.has(&[*tip.hash()]).unwrap(), [true]);
    store.bind(&[swap("main", Some(tip), None)]).unwrap();
    assert_eq!(store.gc(&Gc::now()).unwrap().kept_blocks, 0);
    let rebind =
        Rebind { swap: swap("copy", None, Some(tip)), old: Default::default(), new: holes };
    // A store that pins no files for its sessions refuses instead.
    let is_bound = writer.rebind(&[rebind]).is_ok();
    drop(lease);
    assert_eq!(site.store().gc(&Gc::now()).unwrap().kept_blocks, if is_bound { 7 } else { 0 });
    assert_eq!(site.store().names().unwrap().len(), usize::from(is_bound));
    assert!(verify(&site.store()).is_ok());
}
