//! What it costs to move snapshots between stores.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use dagsync::{MemoryStore, Pull};

use crate::common::{name, pair};
use crate::support::{Scene, noise, stdout};

/// Writes `mebibytes` of noise, with `inserted` in the middle.
fn write_large(scene: &Scene, mebibytes: u64, inserted: &[u8]) {
    let mut file = File::create(scene.at("src/large")).unwrap();
    for i in 0..mebibytes {
        file.write_all(if i == mebibytes / 2 { inserted } else { &[] }).unwrap();
        file.write_all(&noise(i, 1 << 20)).unwrap();
    }
}

#[test]
#[ignore = "needs 3 GiB of disk"]
fn one_byte_inserted_in_a_gibibyte_moves_under_two_mebibytes() {
    let scene = Scene::new();
    let [first, second] = [&b""[..], b"!"].map(|inserted| {
        write_large(&scene, 1024, inserted);
        scene.dagsync("snapshot src --name main");
        scene.json("--store copy pull .dagsync")["bytes"].as_u64().unwrap()
    });
    println!("the pulls moved {first} and {second} bytes");
    assert!(first > 1 << 30 && second < 2 << 20);
}

#[test]
fn an_insertion_of_any_length_moves_little_more_than_itself() {
    let (scene, copy) = (Scene::new(), MemoryStore::new());
    for (round, len) in [0, 1, 5000, 700_000, 3_000_000].into_iter().enumerate() {
        write_large(&scene, 24, &noise(99, len));
        scene.snapshot();
        let moved = pair::pull(Pull::all(), &scene.store, &copy).server.wrote.len();
        assert!(round == 0 || moved < len + (2 << 20), "{moved} bytes for {len}");
    }
}

#[test]
fn one_edit_moves_only_its_path() {
    let (scene, copy) = (Scene::new(), MemoryStore::new());
    (0..500).for_each(|i| scene.write(&format!("src/{}/{}/{i}", i % 10, i % 7), i.to_string()));
    scene.snapshot();
    pair::pull(Pull::all(), &scene.store, &copy);
    scene.write("src/3/3/3", "edited");
    scene.snapshot();
    let sync = pair::pull(Pull::all(), &scene.store, &copy);
    // The file, three directories and the revision.
    assert_eq!(sync.client.report().progress.blocks, 5);
}

#[test]
fn a_path_moves_its_subtree_and_proof_and_no_history() {
    let scene = Scene::new();
    scene.write("src/past", noise(0, 100_000));
    scene.snapshot();
    std::fs::remove_file(scene.at("src/past")).unwrap();
    scene.write("src/other", noise(1, 100_000));
    scene.write("src/a/b/one", noise(2, 10_000));
    scene.write("src/a/b/two", noise(3, 10_000));
    scene.snapshot();

    for (path, blocks, content) in [("/a/b", 3, 20_000), ("/", 6, 120_000)] {
        let far = Scene::new();
        let options = Pull::nothing().fetch(name("part"), name("main"), path.parse().ok());
        let moved = pair::pull(options, &scene.store, &far.store).server.wrote.len();
        assert_eq!(far.store.len(), blocks);
        assert!((content..content + 2000).contains(&moved), "{moved} bytes for {path}");
        far.restore(name("part"), "/", "out").unwrap();
        far.assert_same(scene.at(&format!("src{path}")), "out");
    }
}

fn survives(directory: &Path) {
    let scene = Scene::new();
    let mut snapshot = scene.command(crate::support::DAGSYNC);
    stdout(snapshot.args(["snapshot", "--name", "main"]).arg(directory).output().unwrap());
    scene.dagsync("--store copy pull .dagsync");
    scene.dagsync("--store copy restore main out");
    scene.assert_same(directory, "out");
}

#[test]
#[ignore = "needs to read all of /usr/share"]
fn usr_share_survives_snapshot_pull_and_restore() {
    survives(Path::new("/usr/share"));
}

#[test]
#[ignore = "needs room for three copies of the toolchain"]
fn the_toolchain_survives_snapshot_pull_and_restore() {
    let sysroot = std::process::Command::new("rustc").args(["--print", "sysroot"]).output();
    survives(Path::new(stdout(sysroot.unwrap()).trim()));
}
