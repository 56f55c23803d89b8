//! Watching, with no driver.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Wake, Waker};

use dagsync::store::{Lease, Wrapper};
use dagsync::wire::Message;
use dagsync::{
    Capabilities, Capability, Code, Conflict, Error, HashFn, MemoryStore, Mirror, Policy, Pull,
    Report, Session, Stage, Status, Store, StoreResult,
};
use fastrand::Rng;

use crate::common::dags::{leaf, list};
use crate::common::probe::Probe;
use crate::common::{export, name, select, with_caps};

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

/// A watcher and its server.
struct Link<'a> {
    client: Session,
    server: Session,
    copy: MemoryStore,
    hub: &'a dyn Store,
    wakes: Arc<Wakes>,
    /// The bytes that the server has written.
    told: usize,
}

impl<'a> Link<'a> {
    fn new(options: Pull, policy: Policy, hub: &'a dyn Store) -> Self {
        let (mut server, wakes) = (Session::serve(policy), Arc::new(Wakes::default()));
        server.wake_with(&Waker::from(wakes.clone()));
        Self {
            client: Session::watch(options),
            server,
            copy: MemoryStore::new(),
            hub,
            wakes,
            told: 0,
        }
    }

    /// Runs both until they wait, and takes no report.
    fn settle(&mut self) {
        while step(&mut self.client, &self.copy, &mut self.server, &mut 0)
            | step(&mut self.server, self.hub, &mut self.client, &mut self.told)
        {}
    }

    fn reports(&mut self) -> Vec<Report> {
        Vec::from_iter(std::iter::from_fn(|| {
            self.settle();
            self.client.next_report()
        }))
    }

    /// The changes in each report.
    fn news(&mut self) -> Vec<Vec<(String, Status)>> {
        let changes = |report: Report| {
            let changed = report.changes.into_iter().filter(|it| it.status != Status::Unchanged);
            changed.map(|it| (it.name.to_string(), it.status)).collect()
        };
        self.reports().into_iter().map(changes).collect()
    }
}

fn step(this: &mut Session, store: &dyn Store, peer: &mut Session, written: &mut usize) -> bool {
    if let Some(request) = this.next_request() {
        this.answer(request.serve(store));
    } else if let Some(bytes) = this.output().pop() {
        *written += bytes.len();
        peer.feed(bytes);
    } else {
        return false;
    }
    true
}

fn commit(store: &MemoryStore, text: &str, content: impl ToString) {
    store.commit(&name(text), leaf(store, content));
}

fn one(name: &str, status: Status) -> [[(String, Status); 1]; 1] {
    [[(name.into(), status)]]
}

#[test]
fn each_move_wakes_the_host_and_yields_a_report_of_its_own() {
    let hub = MemoryStore::new();
    commit(&hub, "main", 0);
    let mut link = Link::new(Pull::all(), Policy::default(), &hub);
    assert_eq!(link.news(), one("main", Status::Created));
    for round in 1..=3 {
        assert_eq!(link.server.progress().stage, Stage::Waiting);
        commit(&hub, "main", round);
        assert_eq!(link.wakes.0.load(SeqCst), round);
        let [report] = &link.reports()[..] else { panic!() };
        assert_eq!((report.status("main"), report.progress.blocks), (Some(Status::FastForward), 2));
    }
    link.server.feed_eof();
    link.settle();
    assert_eq!(link.server.outcome().unwrap().unwrap().progress.blocks, 8);
}

#[test]
fn a_watcher_learns_nothing_of_a_name_that_is_hidden_or_not_selected() {
    let hub = MemoryStore::new();
    let policy = Policy::default().expose(select(&["a/*", "c"]));
    let mut link = Link::new(Pull::names(select(&["a/*", "b"])), policy, &hub);
    assert_eq!(link.news(), [[]]);
    let told = link.told;
    commit(&hub, "b", 1);
    commit(&hub, "c", 1);
    assert_eq!((link.news().len(), link.told), (0, told));
    commit(&hub, "a/1", 1);
    assert_eq!(link.news(), one("a/1", Status::Created));
}

#[test]
fn a_name_that_does_not_exist_yet_is_waited_for() {
    let fetch = Pull::nothing().fetch(name("main"), name("later"), None);
    for (options, local) in [(Pull::names(select(&["later"])), "later"), (fetch, "main")] {
        let hub = MemoryStore::new();
        let mut link = Link::new(options, Policy::default(), &hub);
        assert_eq!(link.news(), [[]]);
        commit(&hub, "later", 1);
        assert_eq!(link.news(), one(local, Status::Created));
    }
}

#[test]
fn a_conflict_is_reported_once_and_a_deletion_is_mirrored() {
    let hub = MemoryStore::new();
    ["a", "b"].into_iter().for_each(|text| commit(&hub, text, 0));
    let mut link = Link::new(
        Pull::names(select(&["a"])),
        Policy::default().config(no(Capability::Select)),
        &hub,
    );
    commit(&link.copy, "a", "ours");
    assert_eq!(link.news(), one("a", Status::Conflict(Conflict::Diverged)));
    commit(&hub, "b", 1);
    assert_eq!(link.news().len(), 0);

    let mut link = Link::new(Pull::all().mirror(Mirror::On), Policy::default(), &hub);
    link.news();
    hub.bind(&[dagsync::Swap { name: name("b"), old: hub.target(&name("b")), new: None }]).unwrap();
    assert_eq!(link.news(), one("b", Status::Deleted));
}

fn no(capability: Capability) -> dagsync::Config {
    with_caps(Capabilities::default().without(capability))
}

struct Leased(MemoryStore, Arc<()>);

impl Wrapper for Leased {
    type Inner = MemoryStore;

    fn inner(&self) -> &MemoryStore {
        &self.0
    }

    fn begin(&self, _: HashFn) -> StoreResult<Lease> {
        Ok(Lease::new(self.1.clone()))
    }
}

#[test]
fn a_waiting_server_holds_no_lease_and_no_buffer_even_while_its_client_is_busy() {
    let hub = Leased(MemoryStore::new(), Arc::default());
    (0..1000).for_each(|n| commit(&hub.0, &n.to_string(), n));
    let mut link = Link::new(Pull::all(), Policy::default(), &hub);
    link.settle();
    commit(&hub.0, "0", "while the first report is not yet taken");
    link.settle();
    assert_eq!((Arc::strong_count(&hub.1), link.server.progress().buffered), (1, 0));
    assert_eq!(link.news().len(), 2);
    assert_eq!((Arc::strong_count(&hub.1), link.server.progress().buffered / 100), (1, 0));
}

#[test]
fn a_server_that_cannot_wait_ends_the_watch_after_one_report() {
    let hub = MemoryStore::new();
    commit(&hub, "main", 0);
    let without_bell = Probe::new(&hub);
    let mut without_waker = Link::new(Pull::all(), Policy::default(), &hub);
    without_waker.server = Session::serve(Policy::default());
    let older = Link::new(Pull::all(), Policy::default().config(no(Capability::Watch)), &hub);
    for mut link in [without_waker, older, Link::new(Pull::all(), Policy::default(), &without_bell)]
    {
        assert_eq!(link.news(), one("main", Status::Created));
        assert_eq!(link.client.outcome().unwrap().unwrap().progress.blocks, 2);
        assert!(link.server.outcome().unwrap().is_ok());
    }
}

#[test]
fn watchers_have_a_limit_and_one_that_leaves_makes_room() {
    let hub = MemoryStore::new();
    let join = || {
        let mut link = Link::new(Pull::all(), Policy::default().watchers(2), &hub);
        assert_eq!(link.news().len(), 1);
        link
    };
    let (first, _second, mut third) = (join(), join(), join());
    assert!(matches!(third.client.outcome(), Some(Err(Error::Peer { code: Code::Limit, .. }))));
    drop(first);
    assert!(join().client.outcome().is_none());
}

#[test]
fn a_message_during_the_wait_is_out_of_turn() {
    let hub = MemoryStore::new();
    let mut link = Link::new(Pull::all(), Policy::default(), &hub);
    link.news();
    link.server.feed(Message::Wait.to_frame());
    link.settle();
    assert!(matches!(link.server.outcome(), Some(Err(Error::Protocol(_)))));
}

#[test]
fn keepalives_go_on_between_pulls() {
    let hub = MemoryStore::new();
    let mut link = Link::new(Pull::all(), Policy::default(), &hub);
    let (near, far) = (link.client.keepalive(), link.server.keepalive());
    for round in 0..3 {
        link.settle();
        link.server.feed(near.bytes().unwrap());
        link.client.feed(far.bytes().unwrap());
        assert_eq!(link.news().len(), 1);
        commit(&hub, "main", round);
    }
}

#[test]
fn no_move_is_missed_whenever_it_comes() {
    for seed in 0..300 {
        let (hub, mut rng) = (MemoryStore::new(), Rng::with_seed(seed));
        let mut link = Link::new(Pull::all(), Policy::default(), &hub);
        // The server runs only when a host would run it: for input, or once it has been woken.
        let (mut is_due, mut wakes) = (true, 0);
        for turn in 0..2000 {
            match rng.u8(..40) {
                0 if turn < 1000 => commit(&hub, ["a", "b"][rng.usize(..2)], turn),
                0..8 => drop(link.client.next_report()),
                8..24 => is_due |= step(&mut link.client, &link.copy, &mut link.server, &mut 0),
                _ if is_due => is_due = step(&mut link.server, &hub, &mut link.client, &mut 0),
                _ => is_due = std::mem::replace(&mut wakes, link.wakes.0.load(SeqCst)) != wakes,
            }
        }
        assert_eq!(link.copy.names().unwrap(), hub.names().unwrap(), "seed {seed}");
        let targets = Vec::from_iter(hub.names().unwrap().into_iter().map(|(_, target)| target));
        assert_eq!(export(&link.copy, &targets).unwrap(), export(&hub, &targets).unwrap());
    }
}

#[test]
fn a_hole_that_the_hub_closes_is_fetched() {
    let (hub, whole) = (MemoryStore::new(), MemoryStore::new());
    let root = list(&hub, &[leaf(&whole, "late")]);
    let bind = || {
        let bind = dagsync::job::bind_partial(name("main"), root.into(), false, Default::default());
        dagsync::blocking::local(bind, &hub).unwrap()
    };
    bind();
    let mut link = Link::new(Pull::all().partial(true), Policy::default(), &hub);
    assert_eq!(link.news().len(), 1);
    let told = link.told;
    hub.bell().unwrap().unwrap().ring();
    assert_eq!((link.news().len(), link.told), (0, told));
    leaf(&hub, "late");
    bind();
    assert_eq!((link.news().len(), link.copy.holed().unwrap()), (1, Some(vec![])));
}

#[test]
fn a_mirror_waits_for_its_first_name_and_refuses_to_delete_its_last() {
    let hub = MemoryStore::new();
    let mut link = Link::new(Pull::all().mirror(Mirror::On), Policy::default(), &hub);
    assert_eq!(link.news(), [[]]);
    commit(&hub, "a", 0);
    assert_eq!(link.news(), one("a", Status::Created));
    hub.bind(&[dagsync::Swap { name: name("a"), old: hub.target(&name("a")), new: None }]).unwrap();
    link.settle();
    assert!(matches!(link.client.outcome(), Some(Err(Error::Denied(_)))));
}

#[test]
fn a_move_is_reported_even_if_another_writer_has_made_it_here_first() {
    let hub = MemoryStore::new();
    let mut link = Link::new(Pull::all(), Policy::default(), &hub);
    link.news();
    commit(&link.copy, "main", 0);
    crate::common::pair::push(dagsync::Push::all(), &link.copy, &hub);
    let [report] = &link.reports()[..] else { panic!() };
    assert_eq!(report.changes[0].new, hub.target(&name("main")));
}
