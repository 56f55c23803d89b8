//! Whatever a peer or store does, a session ends in a typed error and the right frame.

use dagsync::error::{Corrupt, Limit};
use dagsync::format::{Link, car, varint};
use dagsync::wire::{Hello, Message, Op, Refs, Want, Wanted};
use dagsync::{
    Bytes, Capability, Cid, Code, Codec, Demand, Error, MemoryStore, Policy, Pull, Push, Request,
};
use dagsync::{Session, Store, StoreError};

use crate::common::dags::{chain, leaf, link, list};
use crate::common::{name, pair};

/// What a scripted peer writes.
#[derive(Clone, Default)]
pub(crate) struct Script(pub(crate) Vec<u8>);

impl Script {
    /// Under `repair`, some of what these scripts do would fail a name and not the session.
    const CAPS: &[Capability] = &[
        Capability::Ancestry,
        Capability::Filter,
        Capability::Mirror,
        Capability::PathWant,
        Capability::PushIntent,
    ];

    fn hello(op: Option<Op>, caps: &[Capability]) -> Self {
        let caps = caps.iter().map(Capability::to_string).collect();
        Self::default().send(Message::Hello(Hello { hash: "sha2-256".into(), caps, op }))
    }

    pub(crate) fn client(op: &str) -> Self {
        Self::hello(Op::from_word(op), Self::CAPS)
    }

    pub(crate) fn server() -> Self {
        Self::hello(None, Self::CAPS)
    }

    pub(crate) fn send(self, message: Message) -> Self {
        self.raw(&message.to_frame())
    }

    fn raw(self, bytes: &[u8]) -> Self {
        Self([&self.0, bytes].concat())
    }

    fn frame(mut self, body: &[u8]) -> Self {
        varint::put(&mut self.0, body.len() as u64);
        self.raw(body)
    }

    pub(crate) fn refs(self, refs: &[(&str, Cid)]) -> Self {
        let refs = refs.iter().map(|&(key, cid)| (name(key), cid)).collect();
        self.send(Message::Refs(Refs { refs, ..Refs::default() }))
    }

    pub(crate) fn want(self, roots: &[Cid]) -> Self {
        let roots = roots.iter().map(|&root| Wanted { root, path: None }).collect();
        self.send(Message::Want(Want { roots, ..Want::default() }))
    }

    pub(crate) fn have(self, roots: &[Cid], last: bool) -> Self {
        self.send(Message::Have { roots: roots.to_vec(), last })
    }

    pub(crate) fn ack(self, roots: &[Cid]) -> Self {
        self.send(Message::Ack { roots: roots.to_vec(), resolved: vec![] })
    }

    pub(crate) fn pack(self, roots: &[Cid], blocks: &[(Cid, Bytes)]) -> Self {
        let mut car = car::header(roots);
        for (cid, data) in blocks {
            car::put_section_head(&mut car, Link::from(cid), data.len());
            car.extend(data);
        }
        self.send(Message::Pack).frame(&car).raw(&[0])
    }
}

fn source_answers(store: &MemoryStore, sink: Script) -> String {
    pair::replay(Session::serve(Policy::default()), store, &sink.0).code_sent().unwrap()
}

/// The code that a pulling sink sends, which must also have bound nothing.
fn sink_answers(source: Script) -> String {
    let store = MemoryStore::new();
    let code = pair::replay(Session::pull(Pull::all()), &store, &source.0).code_sent();
    assert_eq!(store.names().unwrap(), []);
    code.unwrap()
}

#[test]
fn a_source_answers_each_bad_sink_with_the_right_code() {
    let store = MemoryStore::new();
    let (tip, absent) =
        (chain(&store, &name("main"), "main", 2)[1], leaf(&MemoryStore::new(), "absent"));
    let pull = || Script::client("pull");
    let after_pack = || pull().want(&[tip]).have(&[], false);
    let unadvertised = Want { names: [(name("main"), absent)].into(), ..Want::default() };
    let cases = [
        ("UNSUPPORTED", Script::default().frame(b"\xa3\x61a\x00\x61t\x65hello\x61v\x02")),
        ("CORRUPT", Script::default().raw(&[0])),
        ("CORRUPT", pull().raw(&[0x80, 0])),
        ("CORRUPT", pull().frame(b"\xa1\x61t\x64nope")),
        ("CORRUPT", pull().frame(b"\xa2\x61t\x64done\x61x\x00")),
        ("CORRUPT", pull().frame(b"\xa1\x61t\x78\x04done")),
        (
            "CORRUPT",
            pull().want(&[]).frame(b"\xa4\x61k\x01\x61m\x09\x61t\x66filter\x64bits\x42\0\0"),
        ),
        (
            "CORRUPT",
            pull()
                .want(&[])
                .frame(b"\xa4\x61k\x01\x61m\x1b\0\0\0\x02\0\0\0\0\x61t\x66filter\x64bits\x40"),
        ),
        ("LIMIT", Script::default().raw(&[0x81, 0x20])),
        ("LIMIT", pull().raw(&[0x81, 0x80, 0x80, 0x80, 0x04])),
        ("LIMIT", (0..33).fold(pull().want(&[tip]), |script, _| script.have(&[absent], false))),
        ("PROTOCOL", Script::server()),
        ("PROTOCOL", pull().send(Message::Done)),
        ("PROTOCOL", pull().send(Message::Want(unadvertised))),
        ("PROTOCOL", Script::hello(Some(Op::Pull), &[]).want(&[]).have(&[], true)),
        ("PROTOCOL", pull().want(&[tip]).have(&[absent], false).send(Message::Done)),
        ("PROTOCOL", after_pack().send(Message::Missing(vec![tip]))),
        ("NOT_FOUND", pull().want(&[absent]).have(&[], false)),
        ("NOT_FOUND", after_pack().send(Message::Missing(vec![absent]))),
        ("DENIED", Script::client("push")),
    ];
    for (i, (code, script)) in cases.into_iter().enumerate() {
        assert_eq!(source_answers(&store, script), code, "case {i}");
    }
}

#[test]
fn a_sink_answers_each_bad_source_with_the_right_code() {
    let store = MemoryStore::new();
    let file = leaf(&store, "file");
    let root = list(&store, &[file]);
    let block = |cid| (cid, store.block(&cid).unwrap());
    let offer = |root| Script::server().refs(&[("main", root)]);
    let deliver = |data: Vec<u8>| {
        let cid = store.add(Codec::DAG_CBOR, data);
        offer(cid).ack(&[]).pack(&[cid], &[block(cid)])
    };
    let foreign = leaf(&MemoryStore::with_hash(dagsync::HashFn::SHA2_512), "file");
    let long_inline = [b"\xd8\x2a\x58\x87\x00\x01\x55\x00\x81\x01".to_vec(), vec![0; 129]].concat();
    let cases = [
        ("CORRUPT", offer(foreign)),
        ("CORRUPT", offer(root).ack(&[]).pack(&[root], &[(root, "forged".into())])),
        ("CORRUPT", offer(root).ack(&[]).pack(&[root], &[(foreign, "file".into())])),
        (
            "CORRUPT",
            offer(root)
                .ack(&[])
                .send(Message::Pack)
                .frame(&car::header(&[root]))
                .frame(&[50])
                .raw(&[0]),
        ),
        ("CORRUPT", deliver(vec![0x9f, 0xff])),
        ("UNSUPPORTED", deliver(link(&foreign))),
        ("UNSUPPORTED", deliver(link(&Cid::new_v1(0x78, *file.hash())))),
        ("LIMIT", deliver(long_inline)),
        ("PROTOCOL", Script::client("pull")),
        ("PROTOCOL", offer(root).ack(&[root])),
        ("PROTOCOL", offer(root).ack(&[]).pack(&[file], &[])),
        ("INCOMPLETE", offer(root).ack(&[]).pack(&[root], &[block(root)]).pack(&[file], &[])),
    ];
    for (i, (code, script)) in cases.into_iter().enumerate() {
        assert_eq!(sink_answers(script), code, "case {i}");
    }
}

#[test]
fn a_source_that_lacks_a_block_is_reported_as_the_cause() {
    let store = MemoryStore::new();
    store.set(
        &name("main"),
        list(&store, &[leaf(&store, "kept"), leaf(&MemoryStore::new(), "lost")]),
    );
    let sink = MemoryStore::new();
    let config = crate::common::with_caps(Script::CAPS.iter().copied().collect());
    let sync = pair::pull(Pull::all().config(config), &store, &sink);
    assert!(matches!(sync.client.error(), Error::Peer { code: Code::NotFound, .. }));
    assert_eq!((sink.len(), sink.names().unwrap()), (2, vec![]));
}

#[test]
fn another_protocol_is_refused_at_its_second_byte_and_quoted_safely() {
    let mut session = Session::pull(Pull::all());
    session.feed("SSH-2.0\x1b[2J");
    session.close_output();
    while let Some(request) = session.next_request() {
        session.answer(request.serve(&MemoryStore::new()));
    }
    let Some(Err(Error::Corrupt(Corrupt::Greeting(text)))) = session.outcome() else { panic!() };
    assert_eq!(text.as_str(), r"SSH-2.0\u{1b}[2J");
}

#[test]
fn an_empty_first_frame_gets_one_answer_whatever_follows_it() {
    let answer = |input| pair::replay(Session::pull(Pull::all()), &MemoryStore::new(), input).wrote;
    assert_eq!(answer(&[0, 0xa0]), answer(&[0]));
}

#[test]
fn the_text_of_an_error_is_capped_and_escaped_and_never_answered() {
    let error =
        Message::Error { code: "LATER".into(), message: "\x1b]0;x\x07\u{202e}".repeat(1000) };
    let side = pair::replay(
        Session::pull(Pull::all()),
        &MemoryStore::new(),
        &Script::server().send(error).0,
    );
    let Error::Peer { code: Code::Unknown, message } = side.error() else { panic!() };
    assert!(
        message.as_str().len() < 600 && !message.as_str().contains(['\x1b', '\x07', '\u{202e}'])
    );
    assert_eq!(side.code_sent(), None);
}

#[test]
fn a_push_is_held_to_its_quota() {
    let (source, sink) = (MemoryStore::new(), MemoryStore::new());
    chain(&source, &name("main"), "main", 100);
    let mut policy = Policy::default().push(true);
    policy.config.limits.transfer = 1000;
    let sync = pair::run(Session::push(Push::all()), &source, Session::serve(policy), &sink);
    assert!(matches!(sync.server.error(), Error::Limit { limit: Limit::Transfer, max: 1000 }));
    assert!(matches!(sync.client.error(), Error::Peer { code: Code::Limit, .. }));
    assert_eq!(sink.len(), 6);
}

/// Runs a server for a cold pull, with `tamper` answering its gets.
fn serve_with(tamper: impl Fn(Request) -> Option<dagsync::Reply>) -> (Error, Vec<u8>) {
    let store = MemoryStore::new();
    let tip = chain(&store, &name("main"), "main", 1)[0];
    let (mut session, mut wrote) = (Session::serve(Policy::default()), Vec::new());
    session.feed(Script::client("pull").want(&[tip]).have(&[], false).0);
    loop {
        wrote.extend(session.output().pop().unwrap_or_default());
        let reply = match session.next_request() {
            Some(request @ Request::Get(_)) => tamper(request),
            other => other.map(|request| request.serve(&store)),
        };
        reply.into_iter().for_each(|reply| session.answer(reply));
        if let Some(outcome) = session.outcome() {
            return (outcome.unwrap_err(), wrote);
        }
    }
}

#[test]
fn a_store_that_fails_or_misanswers_is_internal_and_its_details_stay_local() {
    let fails = serve_with(|request| Some(request.fail(StoreError::new("/secret/path"))));
    assert_eq!(fails.0.to_string(), "/secret/path");
    let unfilled = serve_with(|request| {
        if let Request::Get(get) = request { Some(get.reply(Ok(vec![]))) } else { None }
    });
    for (error, wrote) in [fails, unfilled, serve_with(|_| None)] {
        assert!(matches!(error, Error::Store(_)));
        let expected =
            Message::Error { code: "INTERNAL".into(), message: "the store failed".into() };
        assert_eq!(crate::common::messages(&wrote).pop(), Some(expected));
    }
}

#[test]
fn the_bytes_after_a_session_are_handed_back() {
    let mut session = Session::serve(Policy::default());
    session
        .feed(Script::client("pull").want(&[]).have(&[], false).send(Message::Done).raw(b"next").0);
    while session.outcome().is_none() {
        session.output().pop();
        session
            .next_request()
            .into_iter()
            .for_each(|r| session.answer(r.serve(&MemoryStore::new())));
    }
    session.feed(" one");
    assert_eq!((session.demand(), session.take_rest()), (Demand::Full, "next one".into()));
}

#[test]
fn a_session_is_send_and_small() {
    fn is_send<T: Send + 'static>() {}
    is_send::<Session>();
    assert!(size_of::<Session>() <= 256);
}
