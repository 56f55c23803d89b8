//! Wanting a path.

use dagsync::format::dag_pb;
use dagsync::wire::{Message, Resolved};
use dagsync::{Cid, Code, Codec, Error, MemoryStore, Pull, Session};

use crate::common::dags::{inline, leaf, link, list, map};
use crate::common::probe::Probe;
use crate::common::{import, name, pair, shared};
use crate::hostile::Script;

fn want(path: &str) -> Pull {
    Pull::nothing().fetch(name("part"), name("main"), Some(path.parse().unwrap()))
}

/// Where the path leads, and the blocks that came with it.
fn pull_path(source: &MemoryStore, path: &str) -> Option<(Cid, u64)> {
    let sink = MemoryStore::new();
    match pair::pull(want(path), source, &sink).client.outcome {
        Ok(report) => Some((sink.target(&name("part")).unwrap(), report.progress.blocks)),
        Err(Error::Peer { code: Code::NotFound, .. }) => None,
        Err(error) => panic!("{path}: {error}"),
    }
}

#[test]
fn paths_cross_maps_lists_and_inline_nodes_and_end_on_stored_blocks() {
    let store = MemoryStore::new();
    let file = leaf(&store, "file");
    let items =
        list(&store, &[file, inline(Codec::RAW, b"x"), inline(Codec::DAG_CBOR, &link(&file))]);
    let nested =
        store.add(Codec::DAG_CBOR, [b"\xa2\x61a\x07\x61b\x81".to_vec(), link(&file)].concat());
    let inner = inline(Codec::DAG_CBOR, &[vec![0x81], link(&file)].concat());
    let tree = map(&store, &[("items", items), ("nested", nested), ("inner", inner)]);
    store.commit(&name("main"), leaf(&store, "history"));
    store.commit(&name("main"), tree);

    assert_eq!(pull_path(&store, "/"), Some((tree, 4)));
    assert_eq!(pull_path(&store, "/items"), Some((items, 2)));
    for path in ["/items/0", "/nested/b/0", "/inner/0"] {
        assert_eq!(pull_path(&store, path), Some((file, 1)), "{path}");
    }
    let dead_ends =
        ["/root", "/items/1", "/items/2", "/items/3", "/items/00", "/items/+0", "/items/0/x"];
    for path in dead_ends.into_iter().chain(["/nested/a", "/nested/b", "/nested/a/x", "/inner"]) {
        assert_eq!(pull_path(&store, path), None, "{path}");
    }
}

#[test]
#[ignore = "needs the shared fixtures"]
fn a_sharded_directory_is_searched_by_hash() {
    let source = Probe::default();
    let imported =
        import(&source, "main", &std::fs::read(shared("cars/unixfs-hamt.car")).unwrap()).unwrap();
    let (mut shards, mut entries) = (imported.roots, 0);
    while let Some(shard) = shards.pop() {
        for entry in dag_pb::Node::decode(&source.inner.block(&shard).unwrap()).unwrap().links {
            let (cid, label) =
                (entry.link.to_cid().unwrap(), str::from_utf8(entry.name.unwrap()).unwrap());
            if label.len() == 2 {
                shards.push(cid);
                continue;
            }
            entries += 1;
            source.work();
            let sync = pair::pull(want(&format!("/{}", &label[2..])), &source, &MemoryStore::new());
            assert_eq!(sync.client.report().changes[0].new, Some(cid));
            assert!(source.work().reads as u64 <= sync.client.report().progress.blocks + 3);
        }
    }
    assert_eq!(entries, 1000);
    assert_eq!(pull_path(&source.inner, "/1001.txt"), None);
}

#[test]
fn a_false_proof_is_corrupt() {
    let store = MemoryStore::new();
    let (file, evil) = (leaf(&store, "file"), leaf(&store, "evil"));
    let (root, forged) = (map(&store, &[("file", file)]), map(&store, &[("file", evil)]));
    let claim = |target, proof: &[Cid]| {
        let proof = proof.iter().map(|cid| store.block(cid).unwrap()).collect();
        let ack = Message::Ack { roots: vec![], resolved: vec![Resolved { target, proof }] };
        let blocks = [(target, store.block(&target).unwrap())];
        let source = Script::server().refs(&[("main", root)]).send(ack).pack(&[target], &blocks);
        pair::replay(Session::pull(want("/file")), &MemoryStore::new(), &source.0).code_sent()
    };
    assert_eq!(claim(file, &[root]), None);
    for (target, proof) in
        [(evil, &[root][..]), (evil, &[forged]), (file, &[]), (file, &[root, file])]
    {
        assert_eq!(claim(target, proof).unwrap(), "CORRUPT");
    }
}
