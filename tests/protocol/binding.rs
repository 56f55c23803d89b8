//! How names move: fast-forward, force, mirror, races and dry runs.

use dagsync::error::{Denied, NotFound};
use dagsync::wire::Message;
use dagsync::{
    Code, Conflict, Error, MemoryStore, Mirror, Policy, Pull, Push, Report, Request, Selection,
    Session,
};
use dagsync::{Status, Store};

use crate::common::dags::{chain, leaf};
use crate::common::{name, pair, select};

/// A source and a sink whose names stand in every relation, each named for what a sync does.
fn relations() -> (MemoryStore, MemoryStore) {
    let source = MemoryStore::new();
    for shared in ["same", "forward", "ahead", "diverged"] {
        chain(&source, &name(shared), shared, 2);
    }
    let sink = source.fork();
    for (store, names) in
        [(&source, ["forward", "diverged", "new"]), (&sink, ["ahead", "diverged", "gone"])]
    {
        names.iter().for_each(|own| _ = chain(store, &name(own), names[0], 2));
        store.set(&name("plain"), leaf(store, names[0]));
    }
    (source, sink)
}

fn statuses(report: &Report) -> [Option<Status>; 7] {
    ["same", "new", "forward", "ahead", "diverged", "plain", "gone"].map(|name| report.status(name))
}

fn permissive() -> Session {
    Session::serve(Policy::default().push(true).force(true).delete(true))
}

#[test]
fn only_fast_forwards_move_a_name_by_default() {
    use dagsync::{Conflict::*, Status::*};
    let (source, sink) = relations();
    let before = sink.fork();
    let sync = pair::pull(Pull::all(), &source, &sink);
    let expected =
        [Unchanged, Created, FastForward, Conflict(Ahead), Conflict(Diverged), Conflict(Unordered)];
    assert_eq!(statuses(sync.client.report())[..6], expected.map(Some));
    assert!(!sync.client.report().is_ok());
    for change in &sync.client.report().changes {
        let expected = if change.status.is_ok() { &source } else { &before };
        assert_eq!(sink.target(&change.name), expected.target(&change.name));
    }
}

#[test]
fn force_applies_only_to_the_names_given() {
    let (source, sink) = relations();
    let sync = pair::pull(Pull::all().force(select(&["plain"])), &source, &sink);
    assert_eq!(sync.client.report().status("plain"), Some(Status::Forced));
    assert_eq!(sync.client.report().status("ahead"), Some(Status::Conflict(Conflict::Ahead)));
}

#[test]
fn a_mirror_deletes_only_once_every_binding_succeeds() {
    let (source, sink) = relations();
    let mirror = Pull::all().mirror(Mirror::On);
    assert_eq!(
        pair::pull(mirror.clone(), &source, &sink).client.report().status("gone"),
        Some(Status::Kept)
    );
    let sync = pair::pull(mirror.force(Selection::all()), &source, &sink);
    assert_eq!(sync.client.report().status("gone"), Some(Status::Deleted));
    assert_eq!(sink.names().unwrap(), source.names().unwrap());
}

#[test]
fn a_wildcard_that_matches_nothing_deletes_nothing_unless_the_host_insists() {
    let (source, sink) = relations();
    let selection = select(&["same", "go*"]);
    let pull = |mirror| pair::pull(Pull::names(selection.clone()).mirror(mirror), &source, &sink);
    let push = |mirror, sink: &MemoryStore| {
        pair::run(
            Session::push(Push::names(selection.clone()).mirror(mirror)),
            &source,
            permissive(),
            sink,
        )
    };
    for refused in [pull(Mirror::On), push(Mirror::On, &sink)] {
        assert!(
            matches!(refused.client.error(), Error::Denied(Denied::EmptyMirror(p)) if p == "go*")
        );
        assert!(sink.target(&name("gone")).is_some());
    }
    for insisted in [push(Mirror::AllowEmpty, &sink.fork()), pull(Mirror::AllowEmpty)] {
        assert_eq!(insisted.client.report().status("gone"), Some(Status::Deleted));
    }
}

#[test]
fn a_plain_name_that_the_source_lacks_is_an_error_or_a_mirror_deletion() {
    let (source, sink) = relations();
    let options = Pull::names(select(&["gone"]));
    let sync = pair::pull(options.clone(), &source, &sink);
    assert!(matches!(sync.client.error(), Error::NotFound(NotFound::Name(_))));
    let sync = pair::pull(options.mirror(Mirror::On), &source, &sink);
    assert_eq!(sync.client.report().status("gone"), Some(Status::Deleted));
}

#[test]
fn a_server_is_read_only_by_default() {
    let (source, sink) = relations();
    let sync =
        pair::run(Session::push(Push::all()), &source, Session::serve(Policy::default()), &sink);
    assert!(matches!(sync.client.error(), Error::Peer { code: Code::Denied, .. }));
}

#[test]
fn a_server_refuses_force_and_deletion_unless_its_policy_allows_them() {
    let (source, sink) = relations();
    let options = Push::all().force(Selection::all()).mirror(Mirror::On);
    let sync = pair::push(options.clone(), &source, &sink);
    use Status::*;
    assert_eq!(
        statuses(sync.client.report()),
        [Unchanged, Created, FastForward, Denied, Denied, Denied, Kept].map(Some)
    );
    assert!(
        pair::run(Session::push(options), &source, permissive(), &sink).client.report().is_ok()
    );
    assert_eq!(sink.names().unwrap(), source.names().unwrap());
}

#[test]
fn a_push_that_cannot_succeed_sends_no_pack() {
    let (source, sink) = relations();
    let sync = pair::push(Push::names(select(&["diverged", "ahead"])), &source, &sink);
    assert_eq!(sync.client.report().status("ahead"), Some(Status::Conflict(Conflict::Ahead)));
    assert_eq!(sync.client.report().status("diverged"), Some(Status::Conflict(Conflict::Diverged)));
    assert!(!sync.client.messages().contains(&Message::Pack));
}

/// Pulls by hand, and lets `rival` act just before the first bind.
fn pull_racing(
    options: Pull,
    source: &MemoryStore,
    sink: &MemoryStore,
    rival: impl FnOnce(),
) -> Report {
    let mut rival = Some(rival);
    let mut session = Session::pull(options.clone());
    session.feed(pair::pull(options, source, &sink.fork()).server.wrote);
    session.close_output();
    while let Some(request) = session.next_request() {
        if matches!(request, Request::Bind(_)) {
            rival.take().into_iter().for_each(|rival| rival());
        }
        session.answer(request.serve(sink));
    }
    session.outcome().unwrap().unwrap()
}

#[test]
fn a_lost_race_is_judged_again() {
    let (source, main) = (MemoryStore::new(), name("main"));
    chain(&source, &main, "shared", 1);
    let base = source.fork();
    let revisions = chain(&source, &main, "new", 2);

    let sink = base.fork();
    let report = pull_racing(Pull::all(), &source, &sink, || sink.set(&main, revisions[0]));
    assert_eq!(
        (report.changes[0].old, report.changes[0].status),
        (Some(revisions[0]), Status::FastForward)
    );

    let (sink, mut rivals) = (base.fork(), Vec::new());
    let report =
        pull_racing(Pull::all(), &source, &sink, || rivals = chain(&sink, &main, "rival", 1));
    assert_eq!(report.status("main"), Some(Status::Conflict(Conflict::Diverged)));
    assert_eq!(sink.target(&main), Some(rivals[0]));
}

#[test]
fn a_name_that_moves_during_a_mirror_is_kept() {
    let (source, sink) = relations();
    let options = Pull::names(select(&["forward", "gone"])).mirror(Mirror::On);
    let report =
        pull_racing(options, &source, &sink, || _ = chain(&sink, &name("gone"), "rival", 1));
    assert_eq!(report.status("gone"), Some(Status::Kept));
    assert!(sink.target(&name("gone")).is_some());
}

#[test]
fn a_dry_run_foretells_each_result_and_changes_nothing() {
    let (source, sink) = relations();
    let (names, blocks) = (sink.names().unwrap(), sink.len());
    for force in [Selection::none(), Selection::all()] {
        let pull = Pull::all().mirror(Mirror::On).force(force.clone());
        let push = Push::all().mirror(Mirror::On).force(force).dry_run(true);
        let real = pair::pull(pull.clone(), &source, &sink.fork());
        for dry in
            [pair::pull(pull.dry_run(true), &source, &sink), pair::push(push, &source, &sink)]
        {
            let verdicts = |report| statuses(report).map(|status| status.map(Status::is_ok));
            assert_eq!(verdicts(dry.client.report()), verdicts(real.client.report()));
            assert_eq!(dry.client.report().status("new"), Some(Status::Created));
            assert_eq!((sink.names().unwrap(), sink.len()), (names.clone(), blocks));
        }
    }
}

#[test]
fn wanting_nothing_lists_the_remote_names() {
    let (source, sink) = relations();
    let sync = pair::pull(Pull::nothing(), &source, &sink);
    assert_eq!(Vec::from_iter(sync.client.report().advertised.clone()), source.names().unwrap());
    assert_eq!(sync.client.report().changes, []);
}

#[test]
fn a_remote_name_or_an_old_revision_can_be_fetched_under_another_name() {
    let (source, sink) = (MemoryStore::new(), MemoryStore::new());
    let revisions = chain(&source, &name("main"), "main", 3);
    let options = Pull::nothing().fetch(name("tip"), name("main"), None).fetch(
        name("old"),
        revisions[0],
        None,
    );
    pair::pull(options, &source, &sink).client.report();
    assert_eq!(sink.names().unwrap(), [(name("old"), revisions[0]), (name("tip"), revisions[2])]);

    let twice = pair::pull(Pull::all().fetch(name("main"), revisions[0], None), &source, &sink);
    assert!(matches!(twice.client.error(), Error::Denied(Denied::Ambiguous(_))));
}

#[test]
fn a_forced_push_tells_what_it_replaced() {
    let (source, sink) = relations();
    let before = sink.fork();
    let push = Session::push(Push::all().force(Selection::all()));
    let sync = pair::run(push, &source, permissive(), &sink);
    use Status::*;
    assert_eq!(
        statuses(sync.client.report())[..6],
        [Unchanged, Created, FastForward, Forced, Forced, Forced].map(Some)
    );
    for change in &sync.client.report().changes {
        assert_eq!(change.old, before.target(&change.name));
    }
}

#[test]
fn a_dry_run_of_a_path_says_where_it_leads() {
    let (source, sink) = (MemoryStore::new(), MemoryStore::new());
    let dir = crate::common::dags::list(&source, &[leaf(&source, "file")]);
    source.commit(&name("main"), dir);
    let options = Pull::nothing().fetch(name("copy"), name("main"), "/".parse().ok());
    let preview = || pair::pull(options.clone().dry_run(true), &source, &sink).client;
    let change = preview().report().changes[0].clone();
    assert_eq!((change.new, change.status, sink.len()), (Some(dir), Status::Created, 0));

    pair::pull(options.clone(), &source, &sink).client.report();
    assert_eq!(preview().report().status("copy"), Some(Status::Unchanged));
}
