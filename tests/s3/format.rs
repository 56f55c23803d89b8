//! The objects of a store.

use std::path::Path;

use dagsync::durable::{Durable, Gc};
use dagsync::s3::S3Store;
use dagsync::s3::object_store::ObjectStoreExt;
use dagsync::{Config, Selection, Store, blocking, job};

use crate::common::name;
use crate::mock::Mock;
use crate::workloads::{names, verify};

/// It has a catalog with recent moves, a table, a log, and four segments.
fn fixture() -> Mock {
    let (mock, top) = (Mock::default(), Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/s3/v1"));
    let data = top.join("data").read_dir().unwrap().map(|entry| entry.unwrap().path());
    for file in data.chain([top.join("catalog")]) {
        let key = format!("store/{}", file.strip_prefix(&top).unwrap().display());
        smol::block_on(mock.put(&key.into(), std::fs::read(file).unwrap().into())).unwrap();
    }
    mock
}

#[test]
fn a_version_1_store_opens_whole() {
    let store = S3Store::open(fixture().bucket()).unwrap();
    let found = verify(&store);
    assert_eq!((found.is_ok(), found.progress.checked_blocks, found.names), (true, 10, 260));

    let log = blocking::local(job::log(name("main").into(), 9, Config::default()), &store).unwrap();
    let tip = log[0].0;
    assert_eq!(tip.to_string(), "bafyreihfts7nocvv3nspop2ylrbyjsiwu5kbgmwr3sfvddqsowotx6itiq");
    assert_eq!((log.len(), log[2].1.msg.as_deref()), (3, Some("version 1")));
    assert!(store.marks(&[tip], &Selection::all()).unwrap()[0].is_some());
    let moves = store.reflog(None).unwrap();
    assert_eq!((moves.len(), &moves[0].name, moves[0].new), (264, &name("n/0"), None));

    let before = names(&store);
    assert_eq!(store.gc(&Gc::now()).unwrap().kept_blocks, 10);
    assert!(names(&store) == before && verify(&store).is_ok());
}
