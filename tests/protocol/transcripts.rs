//! Sessions recorded from a second implementation.

use std::collections::{BTreeMap, BTreeSet};

use dagsync::wire::Bloom;
use dagsync::{
    Capability, Cid, Codec, Filter, MemoryStore, Mirror, Policy, Pull, Push, Session, Status, Store,
};
use serde_json::Value;

use crate::common::pair::{Side, replay, replay_scrambled};
use crate::common::{naive, name, select, shared, with_caps};

fn texts(list: &Value) -> Vec<&str> {
    list.as_array().into_iter().flatten().map(|text| text.as_str().unwrap()).collect()
}

fn bytes(text: &Value) -> Vec<u8> {
    hex::decode(text.as_str().unwrap()).unwrap()
}

fn refs(state: &Value) -> BTreeMap<dagsync::Name, Cid> {
    let entry = |(key, cid): (&String, &Value)| (name(key), cid.as_str().unwrap().parse().unwrap());
    state["refs"].as_object().unwrap().iter().map(entry).collect()
}

/// Blocks that no name reaches are put last, which makes them orphans.
fn load(state: &Value) -> MemoryStore {
    let (everything, store) = (MemoryStore::new(), MemoryStore::new());
    let blocks: Vec<_> = state["blocks"].as_array().unwrap().iter().map(bytes).collect();
    blocks.iter().for_each(|block| _ = everything.add(Codec::RAW, block.clone()));
    for (name, target) in refs(state) {
        for cid in naive::closure(&everything, &[target]) {
            store.add(Codec::RAW, everything.block(&cid).unwrap());
        }
        store.set(&name, target);
    }
    blocks.into_iter().for_each(|block| _ = store.add(Codec::RAW, block));
    store
}

fn session(options: &Value) -> Session {
    let caps = texts(&options["caps"]).into_iter().map(|word| Capability::from_word(word).unwrap());
    let config = with_caps(caps.collect());
    let selected =
        select(&if options["select"].is_null() { vec!["*"] } else { texts(&options["select"]) });
    let force = select(&texts(&options["force"]));
    let mirror = if options["mirror"] == true { Mirror::On } else { Mirror::Off };
    match options["op"].as_str() {
        Some("pull") => {
            let mut pull = Pull::names(selected).force(force).mirror(mirror).config(config);
            for extra in options["extras"].as_array().into_iter().flatten().map(texts) {
                pull = pull.fetch(
                    name(extra[0]),
                    extra[1].parse::<Cid>().unwrap(),
                    extra[2].parse().ok(),
                );
            }
            if let Some(sieve) = options.get("sieve") {
                let (m, k) = (sieve["m"].as_u64().unwrap(), sieve["k"].as_u64().unwrap());
                pull.filter = Filter::Custom(Bloom::new(m, k, bytes(&sieve["bits"])).unwrap());
            }
            Session::pull(pull)
        }
        Some(_) => Session::push(Push::names(selected).force(force).mirror(mirror).config(config)),
        None => {
            let allows = |word| texts(&options["allow"]).contains(&word);
            let policy = Policy::default().expose(selected).push(true).config(config);
            Session::serve(policy.force(allows("force")).delete(allows("delete")))
        }
    }
}

fn check(what: &str, expected: &Value, store: &MemoryStore, side: Side) {
    assert_eq!(side.messages(), crate::common::dissect(&bytes(&expected["sends"])).0, "{what}");
    assert_eq!(side.wrote, bytes(&expected["sends"]), "{what}");
    assert_eq!(BTreeMap::from_iter(store.names().unwrap()), refs(&expected["after"]), "{what}");

    let keys = store.keys().unwrap().unwrap();
    let blocks =
        store.get(&keys, usize::MAX).unwrap().into_iter().map(|block| hex::encode(block.unwrap()));
    let after = texts(&expected["after"]["blocks"]).into_iter().map(String::from);
    assert_eq!(BTreeSet::from_iter(blocks), BTreeSet::from_iter(after), "{what}");

    for (name, verdict) in expected["statuses"].as_object().into_iter().flatten() {
        let learned = match side.report().status(name).unwrap() {
            Status::Conflict(_) => "conflict",
            Status::Denied => "denied",
            _ => "ok",
        };
        assert_eq!(learned, verdict, "{what}: {name}");
    }
}

#[test]
#[ignore = "needs the shared fixtures"]
fn shared_transcripts_replay_byte_for_byte_in_both_roles() {
    let files: Vec<_> =
        shared("protocol/transcripts").read_dir().unwrap().map(|f| f.unwrap().path()).collect();
    assert_eq!(files.len(), 16);
    for file in files {
        let transcript: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
        for (role, other) in [("client", "server"), ("server", "client")] {
            let (this, input) = (&transcript[role], bytes(&transcript[other]["sends"]));
            let what = format!("{} as {role}", file.display());

            let store = load(&this["before"]);
            check(&what, this, &store, replay(session(&this["options"]), &store, &input));
            for seed in 0..5 {
                let store = load(&this["before"]);
                check(
                    &what,
                    this,
                    &store,
                    replay_scrambled(session(&this["options"]), &store, &input, seed),
                );
            }
        }
    }
}
