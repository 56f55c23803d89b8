//! Damage is named as damage, and mending it harms nothing else.

use dagsync::wire::Message;
use dagsync::{
    Cid, Config, Error, MemoryStore, Pull, Push, Report, Request, Session, Status, Store,
    StoreError, blocking, job,
};

use crate::common::dags::{leaf, list};
use crate::common::probe::Probe;
use crate::common::{export, name, pair};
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

/// Three names, and the revision, directory and file of the middle one.
fn three_names() -> (MemoryStore, [Cid; 3]) {
    let store = MemoryStore::new();
    let [_, middle, _] = ["a", "b", "c"].map(|text| {
        let file = leaf(&store, text);
        let dir = list(&store, &[file]);
        [store.commit(&name(text), dir), dir, file]
    });
    (store, middle)
}

fn statuses(report: &Report) -> Vec<Status> {
    report.changes.iter().map(|change| change.status).collect()
}

#[test]
fn one_bad_block_stops_only_the_name_above_it() {
    for (depth, known, push) in (0..12).map(|case| (case % 3, case / 3 % 2 == 0, case < 6)) {
        let (store, path) = three_names();
        let (source, sink) = (Probe::new(&store), MemoryStore::new());
        match known {
            true => store.discard(&[*path[depth].hash()]).unwrap(),
            false => source.damage(&path[depth]),
        }
        let (sync, sink_side) = match push {
            true => (pair::push(Push::all(), &source, &sink), 1),
            false => (pair::pull(Pull::all(), &source, &sink), 0),
        };
        let expected = [Status::Created, Status::Incomplete, Status::Created];
        assert_eq!(statuses(sync.client.report()), expected);
        assert_eq!([&sync.client, &sync.server][sink_side].report().missing, [path[depth]]);
        assert_eq!(sink.target(&name("b")), None);
    }
}

#[test]
fn a_plain_sync_mends_what_the_sink_knows_it_has_lost() {
    for push in [true, false] {
        let (source, path) = three_names();
        let sink = source.fork();
        sink.discard(&[*path[1].hash(), *path[2].hash()]).unwrap();
        let sync = match push {
            true => pair::push(Push::all(), &source, &sink),
            false => pair::pull(Pull::all(), &source, &sink),
        };
        assert_eq!(statuses(sync.client.report()), [Status::Unchanged; 3]);
        assert_eq!(export(&sink, &path[..1]).unwrap(), export(&source, &path[..1]).unwrap());
        assert!(sink.suspects().unwrap().is_empty());
    }
}

#[test]
fn a_loss_that_both_sides_share_is_reported() {
    let (source, path) = three_names();
    source.discard(&[*path[2].hash()]).unwrap();
    let sink = source.fork();
    let expected = [Status::Unchanged, Status::Incomplete, Status::Unchanged];
    assert_eq!(statuses(pair::pull(Pull::all(), &source, &sink).client.report()), expected);
    assert_eq!(statuses(pair::push(Push::all(), &source, &sink).client.report()), expected);
    assert_eq!(sink.suspects().unwrap(), [name("b")]);
}

#[test]
fn a_repairing_push_mends_what_the_server_does_not_know_of() {
    let (source, path) = three_names();
    let sink = Probe::new(&source.fork());
    path[1..].iter().for_each(|cid| sink.damage(cid));
    assert_eq!(pair::push(Push::all(), &source, &sink).client.report().progress.blocks, 0);
    let sync = pair::push(Push::all().repair(true), &source, &sink);
    assert_eq!(sync.client.report().progress.blocks, 2);
    assert!(blocking::local(job::verify(Config::default()), &sink).unwrap().is_ok());
}

#[test]
fn a_push_that_is_refused_for_its_own_damage_does_not_blame_the_server() {
    let (source, path) = three_names();
    let sink = source.fork();
    source.commit(&name("b"), leaf(&source, "next"));
    source.discard(&[*path[2].hash()]).unwrap();
    let caps = dagsync::Capabilities::default().without(dagsync::Capability::Holes);
    let sync = pair::push(Push::all().config(crate::common::with_caps(caps)), &source, &sink);
    assert_eq!(sync.client.report().status("b"), Some(Status::Incomplete));
}

#[test]
fn a_full_server_says_so_and_no_more() {
    let (source, sink) = (three_names().0, MemoryStore::new());
    let input = pair::push(Push::all(), &source, &sink.fork()).client.wrote;
    let mut server = Session::serve(dagsync::Policy::default().push(true));
    server.feed(input);
    let mut wrote = Vec::new();
    while server.outcome().is_none() {
        wrote.extend(server.output().pop().unwrap_or_default());
        let full = std::io::Error::new(std::io::ErrorKind::StorageFull, "/srv/secret");
        match server.next_request() {
            Some(put @ Request::Put(_)) => server.answer(put.fail(StoreError::from(full))),
            Some(request) => server.answer(request.serve(&sink)),
            None => {}
        }
    }
    let last = crate::common::messages(&wrote).pop();
    assert!(matches!(last, Some(Message::Error { message, .. }) if message == "the store is full"));
}

#[test]
fn damage_that_a_sync_meets_in_passing_is_mended_and_never_bound_over() {
    let pulls = [
        Pull::all(),
        Pull::all().force(dagsync::Selection::all()),
        Pull::nothing().fetch(name("copy"), name("main"), None),
    ];
    for pull in pulls {
        let origin = MemoryStore::new();
        let kept = list(&origin, &[leaf(&origin, "kept")]);
        let tip = origin.commit(&name("main"), list(&origin, &[kept]));
        let sink = Probe::new(&origin.fork());
        sink.damage(&tip);
        let next = origin.commit(&name("main"), list(&origin, &[kept, leaf(&origin, "new")]));
        let pull = pull.config(crate::common::uncompressed());
        assert!(pair::pull(pull, &origin, &sink).client.report().is_ok());
        assert_eq!(export(&sink, &[next]).unwrap(), export(&origin, &[next]).unwrap());
    }
}

#[test]
fn a_hub_with_a_damaged_tip_does_not_call_a_pusher_unrelated() {
    let behind = MemoryStore::new();
    behind.commit(&name("main"), leaf(&behind, "first"));
    let hub = Probe::new(&behind.fork());
    hub.damage(&hub.inner.commit(&name("main"), leaf(&hub.inner, "a colleague's")));
    let status = pair::push(Push::all(), &behind, &hub).client.report().status("main");
    assert_eq!(status, Some(Status::Conflict(dagsync::Conflict::Unknown)));
}

#[test]
fn one_damaged_history_does_not_stop_the_other_roots_of_an_import() {
    let (files, store) = (MemoryStore::new(), Probe::default());
    let import = |version| {
        let roots = [0, 1, 2].map(|i| leaf(&files, format!("{i} {version}")));
        let (mut options, car) = (job::Import::new(name("m")), export(&files, &roots).unwrap());
        options.commit = Some(job::Commit::default());
        blocking::run(job::import(options), blocking::Duplex(&car[..], std::io::sink()), &store)
    };
    let targets = || ["m/0", "m/1", "m/2"].map(|it| store.inner.target(&name(it)).unwrap());
    import(1).unwrap();
    let before = targets();
    store.damage(&before[1]);
    assert!(matches!(import(2), Err(Error::DamagedHistory { .. })));
    assert_eq!([0, 1, 2].map(|i| targets()[i] != before[i]), [true, false, true]);
}
