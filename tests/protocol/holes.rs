//! Thin histories and partial DAGs: what they cost, and what a hole never excuses.

use std::num::NonZeroU64;

use dagsync::error::Unsupported;
use dagsync::job::{self, Commit, Keep};
use dagsync::{
    Capabilities, Capability, Cid, Codec, Config, Error, HashFn, Holes, MemoryStore, Mirror,
    Policy, Pull, Push, Rebind, Session, Status, Store, Swap, blocking,
};

use crate::common::dags::{Tree, chain, leaf, list, revision};
use crate::common::pair::{Sync, pull, push, run};
use crate::common::probe::Probe;
use crate::common::{name, select, with_caps};

/// `DAGSYNC_SCALE=1` gives 1,000,000 revisions and 100,000 holes.
fn scaled(full: usize) -> usize {
    if std::env::var_os("DAGSYNC_SCALE").is_some() { full } else { full / 50 }
}

fn shallow(depth: u64) -> Pull {
    Pull::all().depth(NonZeroU64::new(depth))
}

fn holes(store: &MemoryStore, of: &str) -> Holes {
    let holed = store.holed().unwrap().unwrap().into_iter();
    holed.filter(|it| it.0 == name(of)).map(|it| it.2).next().unwrap_or_default()
}

fn absent(text: impl ToString) -> Cid {
    leaf(&MemoryStore::new(), text)
}

fn bind_partial(store: &MemoryStore, to: &str, root: Cid) {
    let bind = job::bind_partial(name(to), root.into(), false, Config::default());
    assert!(blocking::local(bind, store).unwrap().status.is_ok());
}

fn commit(store: &impl Store, root: Cid) {
    let commit = job::commit(name("main"), root, vec![], Commit::default(), Config::default());
    assert_eq!(blocking::local(commit, store).unwrap().status, Status::FastForward);
}

fn truncate(store: &MemoryStore, keep: u64) {
    blocking::local(job::truncate(select(&["main"]), Keep::Last(keep), Config::default()), store)
        .unwrap();
}

fn push_holes(options: Push, from: &dyn Store, into: &dyn Store, expose: &str) -> Sync {
    let policy = Policy::default().push(true).partial(true).expose(select(&[expose]));
    run(Session::push(options.partial(true)), from, Session::serve(policy), into)
}

#[track_caller]
fn assert_cheap(sync: &Sync, stores: [&Probe; 2]) {
    assert_eq!(sync.client.report().status("main"), Some(Status::FastForward));
    let (wire, work) = (sync.client.wrote.len() + sync.server.wrote.len(), stores.map(Probe::work));
    println!("{wire} bytes on the wire, {work:?}");
    assert!(wire < 6000, "{wire} bytes");
    assert!(
        work.iter().all(|it| it.reads < 600 && it.bytes < 400_000 && it.checks < 300),
        "{work:?}"
    );
}

#[test]
fn an_edit_over_a_long_thin_history_costs_what_it_changes() {
    let (hub, phone, count) = (MemoryStore::new(), MemoryStore::new(), scaled(1_000_000));
    chain(&hub, &name("main"), "old", count);
    let mut tree = Tree::new(&hub, 10, 4, |i| leaf(&hub, i));
    commit(&hub, tree.root());
    let tree_bytes = crate::common::export(&hub, &[tree.root()]).unwrap().len();
    let first = pull(shallow(1), &hub, &phone);
    assert!(first.server.wrote.len() < tree_bytes + 150 * count);
    assert_eq!(phone.len(), count + 1 + 11_111);

    let probes = [Probe::new(&hub), Probe::new(&phone)];
    let [at_hub, at_phone] = &probes;
    for round in 0..2 {
        commit(at_phone, tree.edit(&phone, 7, leaf(&phone, format!("phone {round}"))));
        assert_cheap(&push(Push::all(), at_phone, at_hub), probes.each_ref());
        assert_eq!(holes(&hub, "main").is_thin(), round == 1);
        commit(at_hub, tree.edit(&hub, 900, leaf(&hub, format!("hub {round}"))));
        assert_cheap(&pull(Pull::all(), at_hub, at_phone), probes.each_ref());
        truncate(&hub, 2);
    }
}

#[test]
fn an_edit_among_many_holes_costs_what_it_changes() {
    let (hub, phone, count) = (MemoryStore::new(), MemoryStore::new(), scaled(100_000));
    let mut tree = Tree::new(&hub, 10, count.ilog10(), absent);
    bind_partial(&hub, "main", revision(&hub, tree.root(), None));
    assert!(pull(Pull::all().partial(true), &hub, &phone).client.report().is_ok());
    assert_eq!(holes(&phone, "main"), holes(&hub, "main"));
    assert_eq!(holes(&phone, "main").count, 10u64.pow(count.ilog10()));

    let probes = [Probe::new(&hub), Probe::new(&phone)];
    let [at_hub, at_phone] = &probes;
    commit(at_phone, tree.edit(&phone, 7, leaf(&phone, "stored")));
    assert_cheap(&push_holes(Push::all(), at_phone, at_hub, "*"), probes.each_ref());
    let root = tree.edit(&hub, 900, absent("one more"));
    bind_partial(&hub, "main", revision(&hub, root, hub.target(&name("main"))));
    assert_cheap(&pull(Pull::all().partial(true), at_hub, at_phone), probes.each_ref());
    assert_eq!(holes(&phone, "main"), holes(&hub, "main"));
}

#[test]
fn a_replica_behind_the_window_follows_and_keeps_what_it_had() {
    let (hub, replica) = (MemoryStore::new(), MemoryStore::new());
    let early = chain(&hub, &name("main"), "early", 3);
    pull(Pull::all(), &hub, &replica);
    let late = chain(&hub, &name("main"), "late", 5);
    truncate(&hub, 2);
    let sync = pull(Pull::all(), &hub, &replica);
    assert_eq!(sync.client.report().status("main"), Some(Status::FastForward));
    let Holes { thin, kept, .. } = holes(&replica, "main");
    assert_eq!((thin, kept), (vec![late[2]], vec![early[2]]));
    assert_eq!(replica.len(), 8 + 3 + 2);
}

#[test]
fn a_server_becomes_thin_only_if_it_allows_holes() {
    let (phone, hub) = (MemoryStore::new(), MemoryStore::new());
    chain(&phone, &name("main"), "tree", 3);
    truncate(&phone, 1);
    assert_eq!(push(Push::all(), &phone, &hub).client.report().status("main"), Some(Status::Holed));
    assert!(hub.names().unwrap().is_empty());
    assert!(push_holes(Push::all(), &phone, &hub, "*").client.report().is_ok());
    assert!(holes(&hub, "main").is_thin());
}

#[test]
fn a_source_that_calls_the_tip_thin_gets_no_name_bound() {
    let (source, sink) = (MemoryStore::new(), MemoryStore::new());
    let (tip, mut new) = (revision(&source, absent("tree"), None), Holes::default());
    new.thin.push(tip);
    let swap = Swap { name: name("main"), old: None, new: Some(tip) };
    source.rebind(&[Rebind { swap, old: Holes::default(), new }]).unwrap();
    let sync = pull(Pull::all().partial(true), &source, &sink);
    assert_eq!(sync.client.report().status("main"), Some(Status::Incomplete));
    assert!(sink.names().unwrap().is_empty());
}

#[test]
fn a_hole_excuses_neither_another_name_nor_damage() {
    let (source, sink) = (MemoryStore::new(), MemoryStore::new());
    let (shared, lost) = (leaf(&source, "shared"), leaf(&source, "lost"));
    source.set(&name("whole"), list(&source, &[shared]));
    source.discard(&[*shared.hash()]).unwrap();
    bind_partial(&source, "partial", list(&source, &[shared, shared]));
    bind_partial(&source, "damaged", list(&source, &[shared, lost]));
    source.discard(&[*lost.hash()]).unwrap();
    let sync = pull(Pull::all().partial(true), &source, &sink);
    let statuses = ["whole", "partial", "damaged"].map(|name| sync.client.report().status(name));
    assert_eq!(statuses, [Status::Incomplete, Status::Created, Status::Incomplete].map(Some));
    let found = blocking::local(job::verify(Config::default()), &source).unwrap();
    assert_eq!(found.affected, [name("whole"), name("damaged")]);
}

#[test]
fn a_declared_hole_does_not_hide_what_the_sink_has_lost() {
    let (source, sink, blob) = (MemoryStore::new(), MemoryStore::new(), absent("blob"));
    let first = [&source, &sink].map(|store| revision(store, list(store, &[blob]), None))[0];
    leaf(&sink, "blob");
    sink.set(&name("main"), first);
    sink.discard(&[*blob.hash()]).unwrap();
    bind_partial(&source, "main", revision(&source, leaf(&source, "next"), Some(first)));
    let sync = pull(Pull::all().partial(true), &source, &sink);
    assert_eq!(sync.client.report().status("main"), Some(Status::Incomplete));
}

#[test]
fn a_hole_is_no_way_to_a_hidden_block() {
    let (hub, thief, reader) = (MemoryStore::new(), MemoryStore::new(), MemoryStore::new());
    let secret = list(&hub, &[leaf(&hub, "secret")]);
    hub.set(&name("private"), secret);
    bind_partial(&thief, "pub/partial", list(&thief, &[secret]));
    let first = revision(&thief, secret, None);
    let (tip, mut new) = (revision(&thief, leaf(&thief, "cover"), Some(first)), Holes::default());
    new.thin.push(first);
    let swap = Swap { name: name("pub/thin"), old: None, new: Some(tip) };
    thief.rebind(&[Rebind { swap, old: Holes::default(), new }]).unwrap();
    assert!(push_holes(Push::all(), &thief, &hub, "pub/*").client.report().is_ok());

    let (fetch, path) = (|| Pull::nothing().partial(true), |text: &str| text.parse().ok());
    for options in [
        shallow(u64::MAX).partial(true),
        fetch().fetch(name("a"), secret, None),
        fetch().fetch(name("b"), first, None),
        fetch().fetch(name("c"), first, path("/0")),
        fetch().fetch(name("d"), name("pub/partial"), path("/0/0")),
    ] {
        let policy = Policy::default().expose(select(&["pub/*"]));
        let sync = run(Session::pull(options), &reader, Session::serve(policy), &hub);
        assert!(reader.block(&secret).is_none() && reader.block(&absent("secret")).is_none());
        assert!(!sync.server.wrote.windows(36).any(|it| it == absent("secret").to_bytes()));
    }
    thief.set(&name("pub/link"), list(&thief, &[secret, secret]));
    let sync = push_holes(Push::all(), &thief, &hub, "pub/*");
    assert_eq!(sync.client.report().status("pub/link"), Some(Status::Incomplete));
}

#[test]
fn a_peer_without_the_capability_gets_a_whole_closure_or_an_error() {
    let (hub, current, new) = (MemoryStore::new(), MemoryStore::new(), MemoryStore::new());
    let old = || Pull::all().config(with_caps(Capabilities::default().without(Capability::Holes)));
    chain(&hub, &name("main"), "early", 3);
    pull(old(), &hub, &current);
    chain(&hub, &name("main"), "late", 1);
    truncate(&hub, 1);
    assert!(pull(old().mirror(Mirror::On), &hub, &current).client.report().is_ok());
    assert_eq!(current.len(), 8);
    let sync = pull(old(), &hub, &new);
    assert!(matches!(sync.server.error(), Error::Unsupported(Unsupported::Holed(_))));
    assert!(new.is_empty());
}

#[test]
fn a_store_that_records_no_holes_refuses_them() {
    let (hub, plain) = (MemoryStore::new(), Probe::without_hints(&MemoryStore::new()));
    chain(&hub, &name("main"), "tree", 3);
    truncate(&hub, 1);
    for options in [Pull::all(), shallow(1), Pull::all().partial(true)] {
        assert_eq!(pull(options, &hub, &plain).client.code_sent().unwrap(), "UNSUPPORTED");
    }
    assert!(plain.names().unwrap().is_empty());
}

#[test]
fn a_client_that_has_lost_an_old_block_still_pushes_a_fast_forward() {
    let (client, hub) = (MemoryStore::new(), MemoryStore::new());
    chain(&client, &name("main"), "early", 2);
    push(Push::all(), &client, &hub);
    chain(&client, &name("main"), "late", 1);
    client.discard(&[*absent("early 0").hash()]).unwrap();
    let sync = push(Push::all(), &client, &hub);
    assert_eq!(sync.client.report().status("main"), Some(Status::FastForward));
}

#[test]
fn a_signed_payload_is_a_link_and_ciphertext_is_not() {
    let (store, payload) = (MemoryStore::new(), absent("payload"));
    let signed =
        [b"\xa2\x67payload\x58\x24", &payload.to_bytes()[..], b"\x6asignatures\x80"].concat();
    let sealed = [b"\xa1\x6aciphertext\x58\x24", &absent("cleartext").to_bytes()[..]].concat();
    let key = dagsync::Block::new(HashFn::SHA2_256, Codec::LIBP2P_KEY, &b"\x08\x01\x12\x00"[..]);
    store.put(std::slice::from_ref(&key)).unwrap();
    let objects = [signed, sealed].map(|block| store.add(Codec::DAG_JOSE, block));
    bind_partial(&store, "event", list(&store, &[objects[0], objects[1], *key.cid()]));
    let missing = blocking::local(job::missing(name("event"), Config::default()), &store);
    assert_eq!(missing.unwrap(), [payload]);
}

#[test]
fn a_have_is_not_walked_through_a_hole() {
    let (hub, reader) = (MemoryStore::new(), MemoryStore::new());
    bind_partial(&hub, "pub/partial", list(&hub, &[absent("secret")]));
    hub.set(&name("private"), leaf(&hub, "secret"));
    hub.set(&name("pub/whole"), leaf(&hub, "guess"));
    reader.set(&name("mine"), list(&reader, &[leaf(&reader, "secret")]));
    let server = Session::serve(Policy::default().expose(select(&["pub/*"])));
    let sync = run(Session::pull(Pull::names(select(&["pub/whole"]))), &reader, server, &hub);
    assert!(sync.client.report().is_ok());
    let acks =
        |it: &_| matches!(it, dagsync::wire::Message::Ack { roots, .. } if !roots.is_empty());
    assert!(!sync.server.messages().iter().any(acks));
}

#[test]
fn binding_a_name_to_itself_makes_no_hole_of_damage() {
    let store = MemoryStore::new();
    let lost = leaf(&store, "lost");
    bind_partial(&store, "main", list(&store, &[lost, absent("hole")]));
    store.discard(&[*lost.hash()]).unwrap();
    let bind = job::bind_partial(name("main"), name("main").into(), false, Config::default());
    assert!(matches!(blocking::local(bind, &store), Err(Error::Incomplete { .. })));
}

#[test]
fn a_log_ends_where_a_partial_history_breaks_off_and_fails_at_damage() {
    let store = MemoryStore::new();
    let tip = revision(
        &store,
        leaf(&store, "tree"),
        Some(Cid::new_v1(Codec::DAG_CBOR.code(), *absent("parent").hash())),
    );
    let log = || dagsync::blocking::local(job::log(tip.into(), 10, Default::default()), &store);
    assert!(matches!(log(), Err(Error::NotFound(_))));
    bind_partial(&store, "main", tip);
    assert_eq!(log().unwrap().len(), 1);
}
