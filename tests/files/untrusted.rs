//! Trees that no honest tool would write.

use std::fs;

use dagsync::Error as Dag;
use dagsync::error::Corrupt;
use dagsync::files::{self, Error, Restore};
use dagsync::format::unixfs::{Data, Hamt, Kind};
use dagsync::format::{Link, dag_pb};
use dagsync::{Cid, Codec, HashFn, Multihash, Store};

use crate::common::name;
use crate::common::probe::Probe;
use crate::support::{Scene, assortment};

fn node(scene: &Scene, data: Data<'_>, links: &[(&str, Cid)]) -> Cid {
    let links = links.iter().map(|(name, cid)| dag_pb::Entry {
        link: Link::from(cid),
        name: Some(name.as_bytes()),
        size: None,
    });
    let data = data.encode();
    scene
        .store
        .add(Codec::DAG_PB, dag_pb::Node { links: links.collect(), data: Some(&data) }.encode())
}

fn directory(scene: &Scene, entries: &[(&str, Cid)]) -> Cid {
    node(scene, Data::new(Kind::Directory), entries)
}

fn shard(scene: &Scene, links: &[(&str, Cid)]) -> Cid {
    let (hash_type, fanout) = (Some(Hamt::HASH_TYPE), Some(256));
    node(scene, Data { hash_type, fanout, ..Data::new(Kind::HamtShard) }, links)
}

fn file(scene: &Scene, parts: &[(u64, Cid)]) -> Cid {
    let (block_sizes, links): (_, Vec<_>) =
        parts.iter().map(|&(size, cid)| (size, ("", cid))).unzip();
    node(scene, Data { block_sizes, ..Data::new(Kind::File) }, &links)
}

/// Fails to restore `root`, and checks that nothing at all is left of the attempt.
#[track_caller]
fn refused(scene: &Scene, root: Cid) -> Error {
    let error = scene.restore(root, "/", "src/out").unwrap_err();
    assert_eq!(fs::read_dir(scene.at("src")).unwrap().count(), 0, "after {error}");
    error
}

#[test]
fn a_name_that_is_not_one_component_is_refused() {
    let scene = Scene::new();
    let (leaf, absolute) = (scene.store.add(Codec::RAW, "x"), scene.at("src/escaped"));
    for bad in ["", ".", "..", "../escaped", "a/b", "a/", "nul\0", absolute.to_str().unwrap()] {
        let label = Hamt::STANDARD.label(Hamt::hash(bad.as_bytes()) >> 56);
        let plain = directory(&scene, &[(bad, leaf)]);
        assert!(matches!(refused(&scene, plain), Error::Dag(Dag::Corrupt(Corrupt::UnsafeName(_)))));
        refused(&scene, directory(&scene, &[("fine", leaf), ("nested", plain)]));
        refused(&scene, shard(&scene, &[(&(label + bad), leaf)]));
    }
}

#[test]
fn nothing_is_written_through_a_symlink() {
    let scene = Scene::new();
    let link = node(&scene, Data { data: Some(b".."), ..Data::new(Kind::Symlink) }, &[]);
    let leaf = scene.store.add(Codec::RAW, "x");
    let inner = directory(&scene, &[("escaped", leaf)]);
    for second in [inner, leaf] {
        let root = directory(&scene, &[("a", link), ("b", leaf), ("a", second)]);
        assert!(matches!(
            refused(&scene, root),
            Error::Dag(Dag::Corrupt(Corrupt::RepeatedName(_)))
        ));
    }
    refused(&scene, directory(&scene, &[("a", link), ("a/escaped", leaf)]));
}

#[test]
fn the_mode_and_time_of_a_symlink_do_not_reach_its_target() {
    let scene = Scene::new();
    scene.write("outside", "");
    let before = fs::metadata(scene.at("outside")).unwrap().modified().unwrap();
    let (data, mode, mtime) = (Some(&b"../outside"[..]), Some(0o777), Some((1, 0)));
    let link = node(&scene, Data { data, mode, mtime, ..Data::new(Kind::Symlink) }, &[]);
    scene.restore(directory(&scene, &[("link", link)]), "/", "out").unwrap();
    assert_eq!(scene.mode("outside"), 0o644);
    assert_eq!(fs::metadata(scene.at("outside")).unwrap().modified().unwrap(), before);
}

#[test]
fn setuid_and_setgid_are_dropped() {
    let scene = Scene::new();
    let program = node(&scene, Data { mode: Some(0o6755), ..Data::new(Kind::File) }, &[]);
    let root =
        node(&scene, Data { mode: Some(0o2755), ..Data::new(Kind::Directory) }, &[("su", program)]);
    scene.restore(root, "/", "out").unwrap();
    assert_eq!([scene.mode("out"), scene.mode("out/su")], [0o755; 2]);
}

#[test]
fn a_target_that_is_not_empty_is_left_alone() {
    let scene = Scene::new();
    scene.write("src/file", "new");
    scene.snapshot();
    scene.write("out/.hidden", "old");
    assert!(matches!(scene.restore(name("main"), "/", "out"), Err(Error::NotEmpty(_))));
    assert!(matches!(scene.restore(name("main"), "/", "out/.hidden"), Err(Error::Write(..))));
    assert_eq!(scene.read("out/.hidden"), b"old");
    assert!(!scene.at("out/file").exists());
}

#[test]
fn any_damaged_or_absent_block_fails_the_restore() {
    let scene = Scene::new();
    assortment(&scene);
    fs::remove_file(scene.at("src/empty")).unwrap();
    scene.snapshot();
    scene.mkdir("out");
    let options = Restore::new(name("main"), scene.at("out"));
    let cause = |error| match error {
        Error::BadBlock { cause, paths } if !paths.is_empty() => *cause,
        // The revision itself has no path.
        Error::Dag(cause) => cause,
        other => panic!("{other}"),
    };
    for key in scene.store.keys().unwrap().unwrap() {
        let (copy, lacking) = (scene.store.fork(), scene.store.fork());
        let damaged = Probe::new(&copy);
        damaged.damage(&Cid::new_v1(Codec::RAW.code(), key));
        lacking.discard(&[key]).unwrap();
        let error = files::restore(&damaged, &options).unwrap_err();
        assert!(matches!(cause(error), Dag::Damaged(cid) if *cid.hash() == key));
        let error = files::restore(&lacking, &options).unwrap_err();
        assert!(matches!(cause(error), Dag::NotFound(_)));
        assert_eq!(fs::read_dir(scene.at("out")).unwrap().count(), 0);
    }
}

#[test]
fn a_file_that_lies_about_its_parts_is_refused() {
    let scene = Scene::new();
    let (leaf, folder) = (scene.store.add(Codec::RAW, "four"), directory(&scene, &[]));
    let foreign = Cid::new_v1(Codec::RAW.code(), HashFn::BLAKE3.hash(b"four"));
    let lies = [
        file(&scene, &[(3, leaf)]),
        file(&scene, &[(4, leaf), (5, leaf)]),
        file(&scene, &[(4, folder)]),
        file(&scene, &[(4, foreign)]),
        file(&scene, &[(u64::MAX, leaf), (4, leaf)]),
        node(&scene, Data::new(Kind::File), &[("", leaf)]),
        node(&scene, Data { file_size: Some(1), ..Data::new(Kind::File) }, &[]),
        (0..1000).fold(leaf, |inner, _| file(&scene, &[(4, inner)])),
        scene.store.add(Codec::DAG_CBOR, &[0xa0][..]),
    ];
    for lie in lies {
        let error = refused(&scene, directory(&scene, &[("f", lie)]));
        assert!(matches!(error, Error::Invalid(..) | Error::Dag(Dag::Corrupt(_))), "{error}");
    }
}

#[test]
fn a_few_blocks_that_expand_without_end_are_dealt_with_at_once() {
    let scene = Scene::new();
    let leaf = scene.store.add(Codec::RAW, "");
    let folders = (0..80).fold(leaf, |inner, _| directory(&scene, &[("a", inner), ("b", inner)]));
    assert!(matches!(refused(&scene, folders), Error::Dag(Dag::Limit { .. })));

    let labels: Vec<_> = (0..256).map(|slot| Hamt::STANDARD.label(slot)).collect();
    let widen = |inner, _| shard(&scene, &labels.iter().map(|l| (&**l, inner)).collect::<Vec<_>>());
    for bottom in [shard(&scene, &[]), shard(&scene, &[("00name", leaf)])] {
        let shards = (0..7).fold(bottom, widen);
        assert!(matches!(refused(&scene, shards), Error::Dag(Dag::Corrupt(_))));
        assert!(files::list(&scene.store, &shards.into(), None).is_err());
    }

    let nothing = (0..30).fold(leaf, |inner, _| file(&scene, &[(0, inner); 100]));
    scene.restore(directory(&scene, &[("f", nothing)]), "/", "out").unwrap();
    assert_eq!(scene.read("out/f"), b"");

    let byte = (1, scene.store.add(Codec::RAW, "x"));
    let (_, endless) = (0..21).fold(byte, |part, _| (part.0 * 8, file(&scene, &[part; 8])));
    assert!(matches!(refused(&scene, endless), Error::Write(..)));
}

#[test]
fn a_tree_deeper_than_the_limit_fails_cleanly() {
    let scene = Scene::new();
    let deep = (0..20_000)
        .fold(directory(&scene, &[]), |inner, _| directory(&scene, &[("ddddddd", inner)]));
    assert!(matches!(refused(&scene, deep), Error::Write(..)));
}

#[test]
fn inline_blocks_are_read_wherever_they_are() {
    let scene = Scene::new();
    let inline =
        |codec: Codec, data: &[u8]| Cid::new_v1(codec.code(), Multihash::wrap(0, data).unwrap());
    let inner = directory(&scene, &[("f", inline(Codec::RAW, b"tiny"))]);
    let root =
        directory(&scene, &[("d", inline(Codec::DAG_PB, &scene.store.block(&inner).unwrap()))]);
    for (path, out, file) in [("/", "all", "all/d/f"), ("/d", "d", "d/f"), ("/d/f", "f", "f/f")] {
        scene.restore(root, path, out).unwrap();
        assert_eq!(scene.read(file), b"tiny");
    }
}
