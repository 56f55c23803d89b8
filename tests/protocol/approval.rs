//! A host that approves each move, and hears of it.

use std::cell::RefCell;
use std::num::NonZeroU64;

use dagsync::store::Wrapper;
use dagsync::{
    Capabilities, Capability, Codec, Config, MemoryStore, Mirror, Policy, Pull, Push, Report,
    Selection, Session, Status, Store, StoreError, StoreResult, Swap, blocking, job,
};

use crate::common::dags::{chain, leaf, list};
use crate::common::{export, name, pair, with_caps};

struct Guarded<F> {
    store: MemoryStore,
    verdict: F,
    heard: RefCell<Vec<Swap>>,
}

fn guard<F: Fn(&Swap) -> StoreResult<Option<String>>>(
    store: &MemoryStore,
    verdict: F,
) -> Guarded<F> {
    Guarded { store: store.clone(), verdict, heard: RefCell::default() }
}

impl<F: Fn(&Swap) -> StoreResult<Option<String>>> Wrapper for Guarded<F> {
    type Inner = MemoryStore;

    fn inner(&self) -> &MemoryStore {
        &self.store
    }

    fn approve(&self, swaps: &[Swap]) -> StoreResult<Vec<Option<String>>> {
        swaps.iter().map(&self.verdict).collect()
    }

    fn moved(&self, swaps: &[Swap]) -> StoreResult<()> {
        assert!(swaps.iter().all(|swap| self.store.target(&swap.name) == swap.new));
        self.heard.borrow_mut().extend_from_slice(swaps);
        Err(StoreError::new("this changes nothing"))
    }
}

fn refuses_b(swap: &Swap) -> StoreResult<Option<String>> {
    Ok((swap.name == name("b")).then(|| "b is \x1b[1mfrozen".into()))
}

fn with_names(names: &[&str]) -> MemoryStore {
    let store = MemoryStore::new();
    names.iter().for_each(|text| _ = chain(&store, &name(text), text, 2));
    store
}

fn results(report: &Report) -> Vec<(Status, Option<&str>)> {
    report.changes.iter().map(|it| (it.status, it.reason.as_ref().map(|it| it.as_str()))).collect()
}

const FROZEN: (Status, Option<&str>) = (Status::Denied, Some("b is \\u{1b}[1mfrozen"));

fn push(options: Push, from: &MemoryStore, into: &dyn Store) -> pair::Sync {
    let policy = Policy::default().push(true).delete(true).partial(true);
    pair::run(Session::push(options), from, Session::serve(policy), into)
}

#[test]
fn a_refusal_reaches_the_client_with_its_reason_and_the_other_names_move() {
    let (client, hub) = (with_names(&["a", "b", "c"]), with_names(&["c"]));
    let guarded = guard(&hub, |swap| {
        assert_eq!(hub.target(&swap.name), None, "it is asked first, and only about moves");
        export(&hub, &[swap.new.unwrap()]).unwrap();
        refuses_b(swap)
    });
    let sync = push(Push::all(), &client, &guarded);

    let expected = [(Status::Created, None), FROZEN, (Status::Unchanged, None)];
    assert_eq!(results(sync.client.report()), expected);
    assert_eq!(results(sync.server.report()), expected);
    assert_eq!(hub.target(&name("b")), None);
    let new = client.target(&name("a"));
    assert_eq!(guarded.heard.take(), [Swap { name: name("a"), old: None, new }]);
}

#[test]
fn a_client_that_takes_no_details_is_denied_all_the_same() {
    let config = with_caps(Capabilities::default().without(Capability::StatusDetail));
    let hub = guard(&MemoryStore::new(), refuses_b);
    let sync = push(Push::all().config(config), &with_names(&["b"]), &hub);
    assert_eq!(results(sync.client.report()), [(Status::Denied, None)]);
}

#[test]
fn a_deletion_needs_approval() {
    let hub = guard(&with_names(&["a", "b", "c"]), refuses_b);
    let sync = push(Push::all().mirror(Mirror::On), &with_names(&["c"]), &hub);
    assert_eq!(results(sync.client.report())[..2], [(Status::Deleted, None), FROZEN]);
    assert_eq!((hub.store.names().unwrap().len(), hub.heard.take().len()), (2, 1));
}

#[test]
fn a_thin_name_needs_approval() {
    let client = MemoryStore::new();
    pair::pull(Pull::all().depth(NonZeroU64::new(1)), &with_names(&["a", "b"]), &client);
    let hub = guard(&MemoryStore::new(), refuses_b);
    let sync = push(Push::all(), &client, &hub);
    assert_eq!(results(sync.client.report()), [(Status::Created, None), FROZEN]);
    assert_eq!((hub.store.holed().unwrap().unwrap().len(), hub.heard.take().len()), (1, 1));
}

#[test]
fn a_pull_asks_its_own_host() {
    let copy = guard(&MemoryStore::new(), refuses_b);
    let sync = pair::pull(Pull::all().force(Selection::all()), &with_names(&["a", "b"]), &copy);
    assert_eq!(results(sync.client.report()), [(Status::Created, None), FROZEN]);
}

#[test]
fn a_move_that_loses_a_race_is_put_forward_again_from_the_new_target() {
    let client = MemoryStore::new();
    let revisions = chain(&client, &name("a"), "a", 2);
    let (hub, asked) = (MemoryStore::new(), RefCell::new(Vec::new()));
    let guarded = guard(&hub, |swap| {
        hub.set(&swap.name, revisions[0]);
        asked.borrow_mut().push(swap.old);
        Ok(None)
    });
    assert_eq!(
        push(Push::all(), &client, &guarded).client.report().status("a"),
        Some(Status::FastForward)
    );
    assert_eq!(asked.take(), [None, Some(revisions[0])]);
    assert_eq!(guarded.heard.take().len(), 1);
}

#[test]
fn a_host_that_fails_to_decide_moves_nothing() {
    let hub = guard(&MemoryStore::new(), |_| Err(StoreError::new("the database is down")));
    let sync = push(Push::all(), &with_names(&["a"]), &hub);
    assert_eq!(sync.server.code_sent().as_deref(), Some("INTERNAL"));
    assert_eq!(hub.store.names().unwrap(), []);
}

#[test]
fn a_reason_cannot_pass_for_another_or_be_endless() {
    for (given, told) in [("holes".to_string(), 5), (String::new(), 0), ("x".repeat(1 << 20), 515)]
    {
        let (client, hub) =
            (MemoryStore::new(), guard(&MemoryStore::new(), |_| Ok(Some(given.clone()))));
        client.set(&name("a"), leaf(&client, "a"));
        let sync = push(Push::all(), &client, &hub);
        let [(status, reason)] = results(sync.client.report())[..] else { panic!() };
        assert_eq!((status, reason.map(str::len)), (Status::Denied, Some(told)));
    }
}

#[test]
fn closing_a_hole_needs_approval_from_any_client() {
    let whole = MemoryStore::new();
    let root = list(&whole, &[leaf(&whole, "what the host refuses")]);
    whole.set(&name("b"), root);
    for capabilities in
        [Capabilities::default(), Capabilities::default().without(Capability::Holes)]
    {
        let hub = MemoryStore::new();
        hub.add(Codec::DAG_CBOR, whole.block(&root).unwrap());
        blocking::local(job::bind_partial(name("b"), root.into(), false, Config::default()), &hub)
            .unwrap();
        let options = || Push::all().config(with_caps(capabilities));

        let sync = push(options(), &whole, &guard(&hub, refuses_b));
        assert_eq!(results(sync.client.report()), [FROZEN]);
        assert_eq!(hub.holed().unwrap().unwrap().len(), 1);
        let allowing = guard(&hub, |_| Ok(None));
        push(options(), &whole, &allowing);
        assert_eq!((hub.holed().unwrap().unwrap().len(), allowing.heard.take().len()), (0, 1));
    }
}
