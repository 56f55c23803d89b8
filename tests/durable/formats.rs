//! Stores that earlier builds wrote, and the upgrade from format 1.

use dagsync::durable::{Durable, Fault, Gc};
use dagsync::{Config, HashFn, MemoryStore, Selection, Store, blocking, job};

use crate::bucket::mock::Mock;
use crate::common::{import, name};
use crate::site::{Folder, Site, cause, rounds};
use crate::workloads::{create, names, pull, verify};

on_every_backend!(
    a_store_of_format_2_opens_whole,
    each_segment_is_a_car_file_once_decompressed,
    a_later_format_is_refused_by_its_version,
);

/// The names, the entries in the log, the blocks and the orphans, and where `main` points.
fn census(store: &dyn Durable) -> ([usize; 4], String) {
    let (found, tip) = (verify(store), store.read_name(&name("main")).unwrap().unwrap());
    assert!(found.is_ok() && store.audit().unwrap().is_empty());
    assert!(store.marks(&[tip], &Selection::all()).unwrap()[0].is_some());
    assert!(
        blocking::local(job::log(name("main").into(), 99, Config::default()), store).unwrap().len()
            > 2
    );
    let (log, orphans) = (store.reflog(None).unwrap().len(), store.orphans().unwrap().len());
    ([found.names, log, found.progress.checked_blocks as usize, orphans], tip.to_string())
}

fn opens_whole_and_upgrades_in_place(site: impl Site, expected: ([usize; 4], &str), live: u64) {
    let (before, store) = (site.contents(), site.open(None).unwrap());
    pull(&store, &MemoryStore::new());
    assert_eq!(census(&*store), (expected.0, expected.1.into()));
    assert!(site.contents() == before, "reading changes nothing");

    store.set_compression(Some(5)).unwrap();
    assert_eq!(site.files("head").len(), 1);
    assert_eq!(census(&*site.store()), (expected.0, expected.1.into()));
    create(&store, "new");
    assert!(
        before
            .iter()
            .filter(|(path, _)| path.ends_with(".car"))
            .all(|(path, it)| site.load(path) == *it)
    );
    assert_eq!(store.gc(&Gc::now()).unwrap().kept_blocks, live + 1);

    // What is left of the old catalog never passes for the current one.
    ["head", "spare"].iter().for_each(|copy| site.delete(copy));
    assert!(matches!(site.open(None), Err(Fault::LostCatalog(_))));
}

#[test]
fn a_directory_of_format_1_opens_whole_and_upgrades_in_place() {
    let main = "bafyreieorjrghsiqwkz66nfv4ln5nkytow75vdwhvz6xzjqrw3nevtajny";
    opens_whole_and_upgrades_in_place(Folder::fixture("directory-1"), ([1, 12, 22, 1], main), 20);
}

#[test]
fn a_bucket_of_format_1_opens_whole_and_upgrades_in_place() {
    let main = "bafyreihfts7nocvv3nspop2ylrbyjsiwu5kbgmwr3sfvddqsowotx6itiq";
    opens_whole_and_upgrades_in_place(Mock::fixture("bucket-1"), ([260, 264, 10, 0], main), 10);
}

#[test]
fn an_upgrade_notices_a_segment_that_a_bucket_has_lost() {
    let site = Mock::fixture("bucket-1");
    site.delete(&site.files(".car")[0]);
    site.store().set_compression(None).unwrap();
    assert_eq!(site.store().suspects().unwrap().len(), 260);
}

#[test]
fn a_recovery_shuts_older_programs_out_of_a_damaged_catalog() {
    let site = Folder::fixture("directory-1");
    site.alter("catalog/data.mdb", |catalog| catalog.truncate(8192));
    assert!(!site.recover().unwrap().names.is_empty() && site.files("data.mdb").is_empty());
}

#[test]
fn an_upgrade_that_has_only_raised_the_version_is_taken_up_again() {
    let site = Folder::fixture("directory-1");
    let before = names(&site.store());
    site.alter("catalog/data.mdb", |catalog| {
        while let Some(at) = catalog.windows(13).position(|bytes| bytes == b"F\0\0\0\x01sha2-256") {
            catalog[at + 4] = 2;
        }
    });
    assert_eq!(names(&site.store()), before);
    create(&site.store(), "new");
    assert!(names(&site.store()).len() == 2 && verify(&site.store()).is_ok());
}

#[test]
fn no_flip_or_cut_in_the_catalog_of_format_1_is_more_than_an_error() {
    let site = Folder::fixture("directory-1");
    let (catalog, mut rng, mut errors) =
        (site.load("catalog/data.mdb"), fastrand::Rng::with_seed(1), 0);
    for _ in 0..rounds(1000) {
        let (mut bytes, page) = (catalog.clone(), rng.usize(..catalog.len() / 4096) * 4096);
        let at = page + [rng.usize(..160), rng.usize(..4096)][rng.usize(..2)];
        if rng.u8(..8) == 0 {
            bytes.truncate(at)
        } else {
            bytes[at] ^= 1 << rng.u8(..8)
        }
        site.save("catalog/data.mdb", bytes);
        let listed = site.open(None).and_then(|store| store.names().map_err(cause));
        errors += usize::from(listed.is_err());
    }
    assert!(errors > 0);
}

fn a_store_of_format_2_opens_whole<S: Site>() {
    let site = S::fixture("format-2");
    let store = site.open(None).unwrap();
    assert_eq!(
        census(&*store),
        ([172, 176, 7, 1], "bafyreibnckwd6uys2ukisllcpc3iiby4foo35iahvegqoued5jibw7xxta".into())
    );
    assert_eq!(store.received(&Selection::all()).unwrap().len(), 1);
    create(&store, "new");
    store.gc(&Gc::now()).unwrap();
    assert!(verify(&store).is_ok());
}

fn each_segment_is_a_car_file_once_decompressed<S: Site>() {
    let (site, salvaged) = (S::fixture("format-2"), MemoryStore::new());
    for path in site.files(".car") {
        let mut car = site.load(&path);
        if path.ends_with(".zst") {
            let frames = std::mem::replace(&mut car, Vec::with_capacity(1 << 20));
            zstd_safe::decompress(&mut car, &frames).unwrap();
        }
        import(&salvaged, "x", &car).unwrap();
    }
    assert_eq!(salvaged.len(), site.store().keys().unwrap().unwrap().len());
}

fn a_later_format_is_refused_by_its_version<S: Site>() {
    let site = S::default();
    create(&site.store(), "main");
    let mut head = b"dagsync\x03\0\0\0\0".to_vec();
    head.extend(crc32fast::hash(&head).to_be_bytes());
    site.save("head", head);
    assert!(matches!(site.open(Some(HashFn::SHA2_256)), Err(Fault::NewerFormat(_, 3))));
    assert!(matches!(site.recover(), Err(Fault::NewerFormat(_, 3))));
}
