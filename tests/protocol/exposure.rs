//! What a server does not expose looks absent.

use dagsync::wire::{Message, Refs};
use dagsync::{
    Bytes, Cid, Code, Error, MemoryStore, Mirror, Policy, Pull, Push, Session, Status, Store,
};

use crate::common::dags::{chain, leaf, list, raw_twin};
use crate::common::{name, pair, select};
use crate::hostile::Script;

struct Server {
    store: MemoryStore,
    public: Cid,
    secret: Cid,
    secret_dir: Cid,
}

fn server() -> Server {
    let store = MemoryStore::new();
    let (public, secret) = (leaf(&store, "public"), leaf(&store, "secret"));
    let secret_dir = list(&store, &[secret]);
    // The bytes of the secret directory are public, but only as a leaf.
    store.commit(&name("pub/main"), list(&store, &[public, raw_twin(&secret_dir)]));
    store.set(&name("private"), secret_dir);
    Server { store, public, secret, secret_dir }
}

fn narrow() -> Policy {
    Policy::default().expose(select(&["pub/*"])).push(true).force(true).delete(true)
}

fn fetch(store: &MemoryStore, policy: Policy, cid: Cid) -> Result<(), Error> {
    let client = Session::pull(Pull::nothing().fetch(name("x"), cid, None));
    pair::run(client, &MemoryStore::new(), Session::serve(policy), store).client.outcome.map(|_| ())
}

#[test]
fn a_hidden_ref_gets_the_same_answer_as_an_absent_one() {
    let Server { store, public, secret, secret_dir } = server();
    fetch(&store, narrow(), public).unwrap();
    for hidden in [secret, secret_dir] {
        let error = fetch(&store, narrow(), hidden).unwrap_err();
        assert!(matches!(error, Error::Peer { code: Code::NotFound, .. }));
        assert_eq!(
            error.to_string(),
            fetch(&MemoryStore::new(), narrow(), hidden).unwrap_err().to_string()
        );
    }
}

#[test]
fn orphans_are_served_only_if_the_host_opts_in() {
    let store = server().store;
    let orphan = leaf(&store, "orphan");
    assert!(fetch(&store, Policy::default(), orphan).is_err());
    fetch(&store, Policy::default().any_ref(true), orphan).unwrap();
}

#[test]
fn a_hidden_ref_is_not_sent_as_a_repair() {
    let Server { store, secret, .. } = server();
    let sink =
        Script::client("pull").want(&[]).have(&[], false).send(Message::Missing(vec![secret]));
    assert_eq!(
        pair::replay(Session::serve(narrow()), &store, &sink.0).code_sent().unwrap(),
        "NOT_FOUND"
    );
}

#[test]
fn only_what_exposed_names_reach_or_once_pointed_at_is_acked() {
    let Server { store, public, secret_dir, .. } = server();
    let former = leaf(&store, "former");
    store.set(&name("pub/other"), former);
    store.set(&name("pub/other"), public);

    let sink = Script::client("pull")
        .want(&[])
        .have(&[secret_dir, former, public], true)
        .send(Message::Done);
    let ack = |policy| pair::replay(Session::serve(policy), &store, &sink.0).messages().remove(2);
    assert_eq!(ack(narrow()), Message::Ack { roots: vec![former, public], resolved: vec![] });
    assert_eq!(
        ack(Policy::default()),
        Message::Ack { roots: vec![secret_dir, former, public], resolved: vec![] }
    );
}

#[test]
fn a_push_that_links_to_a_hidden_block_must_supply_it() {
    let Server { store, public, secret, secret_dir } = server();
    // The twin is readable from the public bytes, so it is its child that the server asks for.
    for (linked, asked) in [(secret, secret), (secret_dir, secret)] {
        let client = MemoryStore::new();
        let root = list(&client, &[public, linked]);
        let refs = Refs { refs: [(name("pub/stolen"), root)].into(), ..Refs::default() };
        let blocks: [(Cid, Bytes); 1] = [(root, client.block(&root).unwrap())];
        let source = Script::client("push")
            .send(Message::Refs(refs))
            .ack(&[])
            .ack(&[])
            .pack(&[root], &blocks);

        let side = pair::replay(Session::serve(narrow()), &store, &source.pack(&[asked], &[]).0);
        assert!(side.messages().contains(&Message::Missing(vec![asked])));
        assert_eq!(side.code_sent().unwrap(), "INCOMPLETE");
        assert_eq!(store.target(&name("pub/stolen")), None);
    }
}

#[test]
fn hidden_names_are_never_listed_offered_bound_or_deleted() {
    let Server { store, secret_dir, .. } = server();
    leaf(&store, "an orphan, which a filter would betray");
    let client = MemoryStore::new();
    chain(&client, &name("pub/new"), "new", 1);
    let listing =
        pair::run(Session::pull(Pull::nothing()), &client, Session::serve(narrow()), &store);
    assert_eq!(Vec::from_iter(listing.client.report().advertised.keys()), [&name("pub/main")]);

    let push = Push::all().force(dagsync::Selection::all()).mirror(Mirror::On);
    let sync = pair::run(Session::push(push.clone()), &client, Session::serve(narrow()), &store);
    assert_eq!(sync.client.report().status("pub/main"), Some(Status::Deleted));
    assert!(!sync.server.wrote.windows(32).any(|bytes| bytes == secret_dir.hash().digest()));
    assert!(!sync.server.messages().iter().any(|message| message.kind() == "filter"));

    chain(&client, &name("private"), "mine", 1);
    let sync = pair::run(Session::push(push), &client, Session::serve(narrow()), &store);
    assert_eq!(sync.client.report().status("private"), Some(Status::Denied));
    assert_eq!(store.names().unwrap().len(), 2);
    assert_eq!(store.target(&name("private")), Some(secret_dir));
}

/// What a server asks of a client that pushes `pub/link`, a node with a link to `linked`.
fn asks_for(store: &MemoryStore, policy: Policy, linked: Cid) -> bool {
    let client = MemoryStore::new();
    let root = list(&client, &[linked]);
    let mut script = Script::client("push").refs(&[("pub/link", root)]).ack(&[]);
    if store.names().unwrap().iter().any(|(name, _)| policy.expose.matches(name)) {
        script = script.ack(&[]);
    }
    let script = script.pack(&[root], &[(root, client.block(&root).unwrap())]);
    let side = pair::replay(Session::serve(policy), &store.fork(), &script.0);
    let asked = side.messages().contains(&Message::Missing(vec![linked]));
    assert_eq!(side.outcome.is_ok(), !asked);
    asked
}

#[test]
fn a_push_cannot_bind_deleted_data_again_by_linking_to_it() {
    let (client, store, open) =
        (MemoryStore::new(), MemoryStore::new(), Policy::default().push(true));
    let secret = leaf(&client, "secret");
    client.commit(&name("pub/old"), secret);
    pair::push(Push::all(), &client, &store).client.report();
    assert!(!asks_for(&store, open.clone(), secret));

    let remove = dagsync::job::remove(vec![name("pub/old")], Default::default());
    dagsync::blocking::local(remove, &store).unwrap();
    assert!(asks_for(&store, open.clone(), secret));
    assert!(asks_for(&store, open, leaf(&store, "left by a local import")));
}

#[test]
fn a_cut_push_resumes_for_those_who_may_write_all_its_names() {
    for (names, resumes) in [(&["pub/a"][..], true), (&["pub/a", "private"], false)] {
        let (client, store) = (MemoryStore::new(), MemoryStore::new());
        // The server holds the first file already, so it is received and not written.
        let files = [leaf(&client, "held"), leaf(&client, "new"), leaf(&client, "last")];
        leaf(&store, "held");
        let root = list(&client, &files);
        let refs: Vec<_> = names.iter().map(|&text| (text, root)).collect();
        let blocks = [root, files[0], files[1]].map(|cid| (cid, client.block(&cid).unwrap()));
        let cut = Script::client("push").refs(&refs).ack(&[]).pack(&[root], &blocks);
        let side = pair::replay(Session::serve(Policy::default().push(true)), &store, &cut.0);
        assert!(side.error().is_retryable());
        assert_eq!(asks_for(&store, narrow(), files[0]), !resumes);

        client.set(&name("pub/a"), root);
        let sync = pair::run(Session::push(Push::all()), &client, Session::serve(narrow()), &store);
        assert_eq!(sync.client.report().progress.blocks, if resumes { 1 } else { 4 });
    }
}

#[test]
fn an_ack_does_not_confirm_a_guess_at_deleted_content() {
    let Server { store, public, .. } = server();
    let deleted = leaf(&store, "deleted");
    let sink = Script::client("pull").want(&[]).have(&[deleted, public], true).send(Message::Done);
    let ack = pair::replay(Session::serve(Policy::default()), &store, &sink.0).messages().remove(2);
    assert_eq!(ack, Message::Ack { roots: vec![public], resolved: vec![] });
}
