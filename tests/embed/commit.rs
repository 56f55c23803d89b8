//! A host adds its own data with `job::commit`.

use dagsync::job::{self, Commit};
use dagsync::{
    Block, Change, Cid, Codec, Config, Error, HashFn, MemoryStore, Revision, Status, blocking,
};

use crate::common::dags::{leaf, list_bytes};
use crate::common::name;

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
