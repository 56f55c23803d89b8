//! Work on one store.

use std::io;

use dagsync::blocking::{self, Duplex};
use dagsync::job::{self, Commit, Export, Import};
use dagsync::{Cid, Config, Conflict, Error, MemoryStore, Status, Store, Target};

use crate::common::dags::{Tree, chain, leaf, list, raw_twin};
use crate::common::probe::Probe;
use crate::common::{export, import, name};

fn bind(store: &impl Store, to: &str, cid: Cid, force: bool) -> Result<Status, Error> {
    blocking::local(job::bind(name(to), cid.into(), force, Config::default()), store)
        .map(|change| change.status)
}

#[test]
fn bind_keeps_the_closure_and_fast_forward_rules() {
    let store = MemoryStore::new();
    let revisions = chain(&store, &name("main"), "main", 3);
    assert_eq!(
        bind(&store, "main", revisions[0], false).unwrap(),
        Status::Conflict(Conflict::Ahead)
    );
    assert_eq!(bind(&store, "main", revisions[0], true).unwrap(), Status::Forced);
    assert_eq!(bind(&store, "main", revisions[2], false).unwrap(), Status::FastForward);

    let absent = leaf(&MemoryStore::new(), "absent");
    assert!(matches!(bind(&store, "x", absent, true), Err(Error::NotFound(_))));
    assert!(matches!(
        bind(&store, "x", list(&store, &[absent]), true),
        Err(Error::Incomplete { .. })
    ));
}

#[test]
fn remove_deletes_all_of_its_names_or_none() {
    let store = MemoryStore::new();
    chain(&store, &name("main"), "main", 1);
    let remove = |names: &[&str]| {
        blocking::local(
            job::remove(names.iter().map(|n| name(n)).collect(), Config::default()),
            &store,
        )
    };
    assert!(remove(&["main", "typo"]).is_err());
    assert_eq!(remove(&["main", "main"]).unwrap().len(), 1);
    assert_eq!(store.names().unwrap(), []);
}

#[test]
fn a_thin_export_completes_a_store_that_holds_what_it_excludes() {
    let (store, main) = (MemoryStore::new(), name("main"));
    let old = chain(&store, &main, "old", 5)[4];
    let reader = store.fork();
    let new = chain(&store, &main, "new", 1)[0];

    let (mut options, mut car) = (Export::new([new]), Vec::new());
    options.exclude.push(old.into());
    assert_eq!(
        blocking::run(job::export(options), Duplex(io::empty(), &mut car), &store).unwrap().blocks,
        2
    );
    assert_eq!(import(&reader, "main", &car).unwrap().changes[0].status, Status::FastForward);
    assert!(matches!(import(&MemoryStore::new(), "main", &car), Err(Error::Incomplete { .. })));
}

#[test]
fn an_export_fails_on_a_damaged_block_or_a_failed_write() {
    let store = Probe::default();
    let file = leaf(&store.inner, "file");
    let full = Duplex(io::empty(), &mut [0; 10][..]);
    assert!(
        blocking::run(job::export(Export::new([file])), full, &store).unwrap_err().is_retryable()
    );
    store.damage(&file);
    assert!(matches!(export(&store, &[file]), Err(Error::Damaged(cid)) if cid == file));
}

#[test]
fn committed_imports_form_a_history_and_a_repeat_adds_nothing() {
    let (files, store) = (MemoryStore::new(), MemoryStore::new());
    let mut statuses = Vec::new();
    for text in ["one", "two", "two"] {
        let car = export(&files, &[leaf(&files, text)]).unwrap();
        let mut options = Import::new(name("main"));
        options.commit = Some(Commit { msg: Some(text.into()), time: Some(7) });
        statuses.push(
            blocking::run(job::import(options), Duplex(&car[..], io::sink()), &store)
                .unwrap()
                .changes[0]
                .status,
        );
    }
    assert_eq!(statuses, [Status::Created, Status::FastForward, Status::Unchanged]);
    let log =
        blocking::local(job::log(name("main").into(), 10, Config::default()), &store).unwrap();
    let entries: Vec<_> =
        log.iter().map(|(_, r)| (r.msg.as_deref().unwrap(), r.time.unwrap())).collect();
    assert_eq!(entries, [("two", 7), ("one", 7)]);
}

#[test]
fn verify_names_each_bad_block_and_the_names_above_it() {
    let store = Probe::default();
    let tree = Tree::new(&store.inner, 3, 2, |i| leaf(&store.inner, i));
    for (i, &dir) in tree.level(1).iter().enumerate() {
        store.inner.set(&name(&format!("dir{i}")), dir);
    }
    store.damage(&tree.level(0)[0]);
    store.damage(&tree.root());
    store.inner.discard(&[*tree.level(0)[8].hash()]).unwrap();

    let found = blocking::local(job::verify(Config::default()), &store).unwrap();
    assert!(found.damaged.len() == 2 && found.damaged.contains(&raw_twin(&tree.root())));
    assert_eq!(
        (found.missing, found.affected),
        (vec![tree.level(0)[8]], vec![name("dir0"), name("dir2")])
    );
    assert_eq!(found.progress.checked_blocks, 10);
}

#[test]
fn a_target_is_a_cid_only_if_it_is_exactly_one() {
    let cid = leaf(&MemoryStore::new(), "x");
    assert_eq!(cid.to_string().parse(), Ok(Target::Cid(cid)));
    for text in ["main", "bafkqaaa", "Qm", &format!("junk/ipfs/{cid}"), &format!("{cid}aa")] {
        assert_eq!(text.parse(), Ok(Target::Name(name(text))));
    }
}

#[test]
fn text_longer_than_any_name_is_not_decoded_as_a_target() {
    let cid = leaf(&MemoryStore::new(), "block");
    let binary = cid.to_string_of_base(cid::multibase::Base::Base2).unwrap();
    assert_eq!(binary.parse::<dagsync::Target>(), Err(dagsync::InvalidName::TooLong));
}
