//! Damage is named as damage, and mending it harms nothing else.

use dagsync::wire::Message;
use dagsync::{Config, Error, MemoryStore, Pull, Request, Session, Store, blocking, job};

use crate::common::dags::{leaf, list};
use crate::common::probe::Probe;
use crate::common::{name, pair};
use crate::hostile::Script;

#[test]
fn a_repair_does_not_discard_a_block_that_another_writer_has_just_stored() {
    let (source, sink) = (MemoryStore::new(), MemoryStore::new());
    let wanted = leaf(&source, "shared");
    let mut session = Session::pull(Pull::all().repair(true));
    session.feed(Script::server().refs(&[("main", wanted)]).ack(&[]).pack(&[wanted], &[]).0);
    session.feed_eof();
    while let Some(request) = session.next_request() {
        if matches!(request, Request::Discard(_)) {
            sink.set(&name("other"), leaf(&sink, "shared"));
        }
        session.answer(request.serve(&sink));
    }
    assert_eq!(sink.target(&name("other")), Some(wanted));
    assert!(sink.block(&wanted).is_some());
}

#[test]
fn a_damaged_node_on_a_path_is_not_reported_as_absent() {
    let store = Probe::default();
    let root = list(&store.inner, &[leaf(&store.inner, "file")]);
    store.damage(&root);
    let resolve = job::resolve(root.into(), "/0".parse().ok(), Config::default());
    assert!(matches!(blocking::local(resolve, &store), Err(Error::Damaged(cid)) if cid == root));
}

#[test]
fn a_dry_run_stores_no_block_that_it_is_sent() {
    let (source, sink) = (MemoryStore::new(), MemoryStore::new());
    let block = leaf(&source, "unasked");
    let script = Script::server().refs(&[]).ack(&[]).pack(&[], &[(block, "unasked".into())]);
    let side = pair::replay(Session::pull(Pull::all().dry_run(true)), &sink, &script.0);
    assert!(
        matches!(side.messages().pop(), Some(Message::Error { code, .. }) if code == "PROTOCOL")
    );
    assert_eq!(sink.keys().unwrap(), Some(Vec::new()));
}

#[test]
fn an_ordinary_pull_replaces_a_damaged_orphan_that_it_has_to_read() {
    let (source, sink) = (MemoryStore::new(), Probe::default());
    let root = list(&source, &[leaf(&source, "file")]);
    source.set(&name("main"), root);
    sink.damage(&list(&sink.inner, &[leaf(&sink.inner, "file")]));
    assert_eq!(pair::pull(Pull::all(), &source, &sink).client.report().progress.blocks, 1);
    assert!(blocking::local(job::verify(Config::default()), &sink).unwrap().is_ok());
}
