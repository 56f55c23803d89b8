//! A host adds its own data with `job::commit`.

use dagsync::job::{self, Commit};
use dagsync::{
    Block, Change, Cid, Codec, Config, Error, HashFn, MemoryStore, Revision, Status, Store,
    blocking,
};

use crate::common::dags::{leaf, list_bytes};
use crate::common::{export, name, pair};

fn block(codec: Codec, data: impl Into<Vec<u8>>) -> Block {
    Block::new(HashFn::SHA2_256, codec, data.into())
}

fn commit(store: &MemoryStore, root: Cid, blocks: &[Block]) -> Result<Change, Error> {
    let details = Commit { msg: Some("why".into()), time: None };
    blocking::local(
        job::commit(name("main"), root, blocks.into(), details, Config::default()),
        store,
    )
}

#[test]
fn each_new_root_becomes_the_next_revision() {
    let (store, file) = (MemoryStore::new(), block(Codec::RAW, "file"));
    let dir = block(Codec::DAG_CBOR, list_bytes(&[*file.cid()]));
    let root = *dir.cid();
    let first = commit(&store, *file.cid(), &[file]).unwrap();
    let second = commit(&store, root, &[dir]).unwrap();
    let again = commit(&store, root, &[]).unwrap();
    assert_eq!(
        [first.status, second.status, again.status],
        [Status::Created, Status::FastForward, Status::Unchanged]
    );
    let tip = store.target(&name("main")).unwrap();
    let revision = Revision::decode(&tip, &store.block(&tip).unwrap()).unwrap();
    assert_eq!((revision.root, revision.prev, revision.msg), (root, first.new, Some("why".into())));
}

#[test]
fn a_dangling_link_or_a_foreign_hash_binds_nothing() {
    let (store, absent) = (MemoryStore::new(), *block(Codec::RAW, "absent").cid());
    let dir = block(Codec::DAG_CBOR, list_bytes(&[absent]));
    let error = commit(&store, *dir.cid(), &[dir]).unwrap_err();
    assert!(matches!(&error, Error::Incomplete { missing } if *missing == [absent]), "{error}");

    let foreign = Block::new(HashFn::SHA2_512, Codec::RAW, "foreign");
    let error = commit(&store, leaf(&store, "sound"), &[foreign]).unwrap_err();
    assert!(matches!(error, Error::Unsupported(_)), "{error}");
    assert_eq!(store.target(&name("main")), None);
}

#[test]
fn a_name_that_is_not_at_a_revision_is_not_overwritten() {
    let store = MemoryStore::new();
    let plain = leaf(&store, "plain");
    store.set(&name("main"), plain);
    let change = commit(&store, leaf(&store, "new"), &[]).unwrap();
    assert!(matches!(change.status, Status::Conflict(_)));
    assert_eq!(store.target(&name("main")), Some(plain));
}

fn commit_on(store: &MemoryStore, base: Option<Cid>, root: Cid) -> Result<Change, Error> {
    let (details, config) = (Commit::default(), Config::default());
    blocking::local(job::commit_on(name("main"), base, root, vec![], details, config), store)
}

#[test]
fn an_edit_of_a_stale_revision_does_not_undo_a_later_one() {
    let store = MemoryStore::new();
    let read = commit_on(&store, None, leaf(&store, "first")).unwrap().new;
    let theirs = commit_on(&store, read, leaf(&store, "theirs")).unwrap();
    assert_eq!(theirs.status, Status::FastForward);
    for stale in [read, None] {
        let ours = commit_on(&store, stale, leaf(&store, "ours")).unwrap();
        assert_eq!(ours.status, Status::Conflict(dagsync::Conflict::Diverged));
    }
    assert_eq!(store.target(&name("main")), theirs.new);
}

#[test]
fn a_bare_base_becomes_the_first_revision_unless_the_name_has_left_it() {
    let store = MemoryStore::new();
    let (plain, other) = (leaf(&store, "plain"), leaf(&store, "other"));
    store.set(&name("main"), other);
    assert!(!commit_on(&store, Some(plain), leaf(&store, "edit")).unwrap().status.is_ok());

    store.set(&name("main"), plain);
    let tip = commit_on(&store, Some(plain), leaf(&store, "edit")).unwrap().new.unwrap();
    let log = blocking::local(job::log(name("main").into(), 9, Config::default()), &store).unwrap();
    assert_eq!((log.len(), log[0].0, log[1].1.root), (2, tip, plain));
}

#[test]
fn a_commit_does_not_vouch_for_a_damaged_history() {
    let (origin, store) = (MemoryStore::new(), MemoryStore::new());
    let old = leaf(&origin, "old");
    origin.commit(&name("main"), old);
    pair::pull(dagsync::Pull::all(), &origin, &store).client.report();
    store.discard(&[*old.hash()]).unwrap();

    let error = commit(&store, leaf(&store, "new"), &[]).unwrap_err();
    assert!(matches!(&error, Error::DamagedHistory { name, .. } if name.as_str() == "main"));
    assert_eq!(store.target(&name("main")), origin.target(&name("main")));

    pair::pull(dagsync::Pull::all().repair(true), &origin, &store).client.report();
    export(&store, &[commit(&store, leaf(&store, "new"), &[]).unwrap().new.unwrap()]).unwrap();
}

#[test]
fn an_inline_root_is_committed_only_with_what_it_links_to() {
    let (store, file) = (MemoryStore::new(), block(Codec::RAW, "file"));
    let content = dagsync::Multihash::wrap(0, &list_bytes(&[*file.cid()])).unwrap();
    let root = Cid::new_v1(Codec::DAG_CBOR.code(), content);
    assert!(matches!(commit(&store, root, &[]), Err(Error::Incomplete { .. })));
    assert_eq!(store.target(&name("main")), None);
    assert_eq!(commit(&store, root, &[file]).unwrap().status, Status::Created);
}
