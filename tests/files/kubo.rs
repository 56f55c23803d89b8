//! kubo reads what we write, and we read what it writes.

use std::fs::{self, File};
use std::process::Command;
use std::time::{Duration, SystemTime};

use crate::support::{Scene, assortment, noise, stdout};

/// A repository that never goes on the network.
struct Kubo<'a>(&'a Scene);

impl<'a> Kubo<'a> {
    fn new(scene: &'a Scene) -> Self {
        let kubo = Self(scene);
        kubo.run("init --profile test");
        kubo
    }

    fn command(&self, args: &str) -> Command {
        let mut command = self.0.command("ipfs");
        command.env("IPFS_PATH", self.0.at("ipfs")).env("IPFS_TELEMETRY", "off");
        command.arg("--offline").args(args.split_whitespace());
        command
    }

    #[track_caller]
    fn run(&self, args: &str) -> String {
        stdout(self.command(args).output().expect("ipfs is on the PATH")).trim().into()
    }

    /// Snapshots `src`, hands the tree to kubo, and returns its CID.
    fn take_ours(&self) -> String {
        let done = self.0.json("snapshot src --name main");
        self.0.dagsync("export main --path / -o ours.car");
        self.run("dag import ours.car");
        done["tree"].as_str().unwrap().into()
    }

    /// Has kubo add `src`, and restores its tree into `out`.
    fn give_theirs(&self, flags: &str) {
        let root = self.run(&format!("add -r -Q --hidden {flags} src"));
        let car = File::create(self.0.at("theirs.car")).unwrap();
        stdout(self.command(&format!("dag export {root}")).stdout(car).output().unwrap());
        _ = fs::remove_dir_all(self.0.at("out"));
        self.0.dagsync("import theirs.car --force");
        self.0.dagsync("restore theirs out");
        self.0.assert_same("src", "out");
    }
}

#[test]
#[ignore = "needs ipfs"]
fn kubo_reads_our_snapshots() {
    let scene = Scene::in_memory();
    assortment(&scene);
    scene.write("src/long", noise(3, 80 << 20));
    scene.write("src/key", "secret");
    scene.chmod("src/key", 0o600);
    let kubo = Kubo::new(&scene);
    let tree = kubo.take_ours();
    kubo.run(&format!("get {tree} -o out"));
    scene.assert_same("src", "out");
    assert_eq!(kubo.run(&format!("files stat --format=<mode-octal> /ipfs/{tree}/key")), "0600");

    let middle = kubo.command(&format!("cat {tree}/long -o 70000000 -l 999")).output().unwrap();
    assert!(middle.stdout == scene.read("src/long")[70_000_000..][..999]);
}

#[test]
#[ignore = "needs ipfs"]
fn kubo_reads_our_directory_of_100_000_entries() {
    let scene = Scene::in_memory();
    // kubo keeps each block in a file of its own, so few of the files differ.
    (0..100_000).for_each(|i| scene.write(&format!("src/file-{i}"), (i % 97).to_string()));
    let kubo = Kubo::new(&scene);
    let tree = kubo.take_ours();
    kubo.run(&format!("get {tree} -o out"));
    scene.assert_same("src", "out");
    assert_eq!(kubo.run(&format!("cat {tree}/file-54321")), (54321 % 97).to_string());
}

#[test]
#[ignore = "needs ipfs"]
fn kubo_gives_small_files_the_same_tree() {
    let scene = Scene::in_memory();
    // With their CIDs, 1,024 of these names come to exactly the most that is left unsharded.
    for len in [0, 1024, 1025] {
        scene.mkdir(&format!("src/{len}"));
        (0..len).for_each(|i| scene.write(&format!("src/{len}/{i:0>220}"), (i % 7).to_string()));
    }
    scene.write("src/empty", "");
    std::os::unix::fs::symlink("empty", scene.at("src/link")).unwrap();
    let theirs = Kubo::new(&scene).run("add -r -Q --only-hash --cid-version 1 src");
    assert_eq!(scene.json("snapshot src --name main")["tree"], theirs);
}

#[test]
#[ignore = "needs ipfs"]
fn we_restore_each_of_kubos_layouts() {
    let scene = Scene::in_memory();
    assortment(&scene);
    scene.write("src/wide", noise(4, 90));
    (0..1000).for_each(|i| scene.write(&format!("src/sharded/{i:0>250}"), (i % 7).to_string()));
    let kubo = Kubo::new(&scene);
    for flags in [
        "--cid-version 0",
        "--cid-version 1",
        "--cid-version 1 --raw-leaves=false",
        "--trickle --chunker size-8192",
        "--trickle --raw-leaves --max-file-links 3 --chunker size-65536",
        "--inline --inline-limit 128",
        "--max-directory-links 2 --max-hamt-fanout 16",
    ] {
        println!("{flags}");
        kubo.give_theirs(flags);
    }
}

#[test]
#[ignore = "needs ipfs"]
fn we_restore_kubos_modes_and_times() {
    let scene = Scene::in_memory();
    scene.write("src/dir/small", "secret");
    scene.write("src/dir/large", noise(1, 600_000));
    let time = SystemTime::UNIX_EPOCH + Duration::new(1_000_000_000, 123_456_789);
    let modes = [("dir/small", 0o600), ("dir/large", 0o755), ("dir", 0o700)];
    for (path, mode) in modes {
        scene.chmod(&format!("src/{path}"), mode);
        File::open(scene.at("src").join(path)).unwrap().set_modified(time).unwrap();
    }
    Kubo::new(&scene).give_theirs("--preserve-mode --preserve-mtime");
    for (path, mode) in modes {
        assert_eq!(scene.mode(&format!("out/{path}")), mode, "{path}");
        assert_eq!(fs::metadata(scene.at("out").join(path)).unwrap().modified().unwrap(), time);
    }
}

#[test]
#[ignore = "needs ipfs"]
fn kubo_keeps_names_that_are_not_utf8_as_their_bytes_too() {
    let scene = Scene::in_memory();
    crate::support::odd_names(&scene);
    let kubo = Kubo::new(&scene);
    let tree = kubo.take_ours();
    kubo.run(&format!("get {tree} -o out"));
    scene.assert_same("src", "out");
    assert_eq!(kubo.run("add -r -Q --only-hash --cid-version 1 src"), tree);
}

#[test]
#[ignore = "needs ipfs"]
fn a_tree_in_kubos_layout_is_compared_and_updated_by_content() {
    let scene = Scene::in_memory();
    assortment(&scene);
    Kubo::new(&scene).give_theirs("--cid-version 0");
    assert_eq!(scene.dagsync("status out"), "");
    scene.write("src/a/medium", "edited");
    scene.dagsync("snapshot src --name main");
    assert_eq!(scene.dagsync("restore main out --dry-run"), "M\ta/medium\n");
}
