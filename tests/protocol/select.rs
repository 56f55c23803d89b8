//! A client that says which names it wants advertised.

use std::cell::Cell;

use dagsync::store::Wrapper;
use dagsync::wire::{Hello, Message, Op};
use dagsync::{
    Capabilities, Capability, Cid, MemoryStore, Name, Policy, Pull, Push, Report, Selection,
    Session, Status, Store, StoreResult, Target,
};
use fastrand::Rng;

use crate::common::dags::{chain, leaf, list, random_leaf};
use crate::common::{name, pair, select, with_caps};

/// Counts the names that it lists.
struct Listed<'a>(&'a MemoryStore, Cell<usize>);

impl Wrapper for Listed<'_> {
    type Inner = MemoryStore;

    fn inner(&self) -> &MemoryStore {
        self.0
    }

    fn names(&self) -> StoreResult<Vec<(Name, Cid)>> {
        self.0.names().inspect(|names| self.1.set(self.1.get() + names.len()))
    }

    fn names_in(&self, selection: &Selection) -> StoreResult<Option<Vec<(Name, Cid)>>> {
        let names = self.0.names_in(selection)?;
        self.1.set(self.1.get() + names.as_ref().map_or(0, Vec::len));
        Ok(names)
    }
}

fn with_names(names: impl IntoIterator<Item: AsRef<str>>) -> MemoryStore {
    let store = MemoryStore::new();
    for text in names {
        store.commit(&name(text.as_ref()), leaf(&store, text.as_ref()));
    }
    store
}

fn advertised(report: &Report) -> Vec<&str> {
    report.advertised.keys().map(Name::as_str).collect()
}

#[test]
fn one_name_of_many_costs_what_one_name_costs() {
    let origin = with_names((0..5000).map(|n| format!("notes/{n}")));
    let copy = origin.fork();
    for blocks in [0, 2] {
        let (far, near) = (Listed(&origin, Cell::new(0)), Listed(&copy, Cell::new(0)));
        let sync = pair::pull(Pull::names(select(&["notes/7"])), &far, &near);
        assert_eq!(sync.client.report().progress.blocks, blocks);
        assert!(sync.client.wrote.len() + sync.server.wrote.len() < 1000 + 500 * blocks as usize);
        assert_eq!((far.1.get(), near.1.get(), sync.round_trips), (1, 1, 2));
        origin.commit(&name("notes/7"), leaf(&origin, "more"));
    }
}

#[test]
fn only_names_that_are_both_selected_and_exposed_are_advertised() {
    let origin = with_names(["a/x", "a/y/1", "a/y/2", "b", "c/1", "c/2"]);
    let policy = Policy::default().expose(select(&["a/y/*", "b", "c/*"]));
    let pull = Session::pull(Pull::names(select(&["a/*", "b*", "c/2"])));
    let sync = pair::run(pull, &MemoryStore::new(), Session::serve(policy), &origin);
    assert_eq!(advertised(sync.client.report()), ["b", "c/2", "a/y/1", "a/y/2"]);
}

#[test]
fn a_server_without_the_capability_advertises_all_and_the_same_names_move() {
    let (origin, copy) = (with_names(["a", "b"]), MemoryStore::new());
    let config = with_caps(Capabilities::default().without(Capability::Select));
    let server = Session::serve(Policy::default().config(config));
    let sync = pair::run(Session::pull(Pull::names(select(&["b"]))), &copy, server, &origin);
    assert_eq!(advertised(sync.client.report()), ["a", "b"]);
    assert_eq!(copy.names().unwrap(), [(name("b"), origin.target(&name("b")).unwrap())]);
}

#[test]
fn a_fetch_selects_what_its_target_starts_from() {
    let origin = with_names(["other", "phone/1"]);
    let revisions = chain(&origin, &name("main"), "r", 3);
    let listed = |options: Pull| {
        let sync = pair::pull(options, &origin, &MemoryStore::new());
        assert!(sync.client.report().is_ok());
        advertised(sync.client.report()).join(" ")
    };
    let fetch =
        |target: &str| Pull::nothing().fetch(name("x"), target.parse::<Target>().unwrap(), None);
    assert_eq!(listed(fetch("main~1~1")), "main");
    assert_eq!(listed(fetch(&revisions[1].to_string())), "main other phone/1");
    assert_eq!(listed(fetch(&format!("{}~1", revisions[1]))), "main other phone/1");
    assert_eq!(
        listed(Pull::nothing().rename("phone/*".parse().unwrap(), "p/*".parse().unwrap())),
        "phone/1"
    );
    assert_eq!(listed(Pull::nothing()), "main other phone/1");

    let preview = Push::names(select(&["main"])).dry_run(true);
    assert_eq!(advertised(pair::push(preview, &origin.fork(), &origin).client.report()), ["main"]);
}

#[test]
fn a_selection_too_long_for_hello_is_widened() {
    for seed in 0..40 {
        let mut rng = Rng::with_seed(seed);
        let mut text = |start: &str| {
            let len = rng.usize(1..=[3, 20, 80][seed as usize % 3]);
            start
                .chars()
                .chain((0..len).map(|_| ['a', 'é', '€', '*', '/'][rng.usize(..5)]))
                .collect()
        };
        let wanted: Vec<String> = (0..1 + seed * 5).map(|_| text("in/")).collect();
        let origin = with_names(wanted.iter().chain(&[text("out/")]));
        let selection = Selection::parse(&wanted).unwrap();
        let sync = pair::pull(Pull::names(selection), &origin, &MemoryStore::new());

        assert!(sync.client.messages()[0].to_frame().len() < 1024);
        let report = sync.client.report();
        assert!(wanted.iter().all(|name| report.status(name) == Some(Status::Created)));
        assert!(advertised(report).iter().all(|name| name.starts_with("in/")));
    }
}

#[test]
fn an_invalid_pattern_is_corrupt() {
    let caps = vec!["select".into(), "select=a\n".into()];
    let hello = Message::Hello(Hello { hash: "sha2-256".into(), caps, op: Some(Op::Pull) });
    let side =
        pair::replay(Session::serve(Policy::default()), &with_names(["a"]), &hello.to_frame());
    assert_eq!(side.code_sent().as_deref(), Some("CORRUPT"));
}

#[test]
fn a_name_that_was_not_selected_still_saves_blocks_and_gives_bases() {
    let (origin, mut rng) = (MemoryStore::new(), Rng::with_seed(1));
    let (shared, old) =
        (random_leaf(&origin, &mut rng, 50_000), random_leaf(&origin, &mut rng, 50_000));
    origin.commit(&name("v1"), list(&origin, &[shared, old]));
    let copy = origin.fork();
    let edited = origin.add(dagsync::Codec::RAW, [&origin.block(&old).unwrap()[..], b"!"].concat());
    origin.commit(&name("v2"), list(&origin, &[shared, edited]));

    let sync = pair::pull(Pull::names(select(&["v2"])), &origin, &copy);
    assert_eq!(advertised(sync.client.report()), ["v2"]);
    assert_eq!(sync.client.report().progress.blocks, 3);
    assert!(cfg!(not(feature = "zstd")) || sync.server.wrote.len() < 2000);
}

#[test]
fn a_target_that_another_local_name_has_is_not_sent_again() {
    let origin = with_names(["main"]);
    let copy = origin.fork();
    origin.set(&name("dev"), origin.target(&name("main")).unwrap());
    let tip = origin.commit(&name("dev"), leaf(&origin, "work"));
    pair::pull(Pull::names(select(&["dev"])), &origin, &copy);
    origin.set(&name("main"), tip);

    let sync = pair::pull(Pull::names(select(&["main"])), &origin, &copy);
    assert_eq!(sync.client.report().status("main"), Some(Status::FastForward));
    assert_eq!(sync.client.report().progress.blocks, 0);
}
