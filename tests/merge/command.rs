//! `diff`, `merge`, `revert` and `pull --merge`, and the commands that their refusals suggest.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::thread;

use dagsync::{
    Block, Bytes, Capability, Cid, MemoryStore, Multihash, Name, Policy, Revision, Session, Store,
    StoreResult, Swap, Swapped, blocking,
};
use serde_json::{Value, json};

use crate::common::dags::leaf;
use crate::common::with_caps;
use crate::files::Files;
use crate::world::{World, succeeds};

impl World {
    fn publish(&self, store: &str, files: &str) {
        self.commit(store, "main", Files::parse(files).tree(&self.memory));
    }

    /// Stores `a` and `b`, which have gone on from `base` in their own ways.
    fn diverged([base, a, b]: [&str; 3]) -> Self {
        let world = Self::new();
        world.publish("a", base);
        world.ok("b pull a");
        world.publish("a", a);
        world.publish("b", b);
        world
    }

    #[track_caller]
    fn assert_holds(&self, store: &str, target: &str, files: &str) {
        let tree = Files::parse(files).tree(&self.memory).to_string();
        assert_eq!(self.json(&format!("{store} log {target} -n 1"))["revisions"][0]["root"], tree);
    }

    /// Runs `line`, which must be refused, and returns the first command that it suggests.
    #[track_caller]
    fn advice(&self, line: &str) -> String {
        let output = self.shell(line).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(3), "{line}: {message}");
        message.split('`').nth(1).unwrap_or_else(|| panic!("{line}: {message}")).into()
    }

    /// Takes each piece of advice in turn, of which the last must succeed.
    #[track_caller]
    fn get_out(&self, line: &str, steps: usize) {
        let first = format!("dagsync --store {line}");
        succeeds(&mut self.shell(&(0..steps).fold(first, |line, _| self.advice(&line))));
    }
}

#[test]
fn diff_prints_a_line_for_each_file() {
    let world = World::new();
    world.publish("a", "d/edit=1 d/gone=1 top=1");
    world.publish("a", "d/edit=2 d/\x1b[2J=1 empty/ top=1");
    assert_eq!(
        world.ok("a diff main~1 main"),
        "A\td/\\u{1b}[2J\nM\td/edit\nD\td/gone\nA\tempty/\n"
    );
    assert_eq!(world.ok("a diff main~1 main --path d/gone"), "D\td/gone\n");
    assert_eq!(world.ok("a diff main main~1 --path empty/"), "D\tempty/\n");
    let [old, new] = [1, 2].map(|content| leaf(&world.memory, content).to_string());
    let expected = json!([{ "status": "M", "path": "d/edit", "old": old, "new": new }]);
    assert_eq!(world.json("a diff main~1 main --path d/edit")["differences"], expected);
    world.fails("a diff main~1 main --path typo", 1, "the path /typo was not found");
    world.fails("a diff main~2 main", 1, "no revision 2 back");
}

#[test]
fn every_command_that_takes_a_target_counts_back() {
    let world = World::new();
    world.publish("a", "d/old=1");
    let first = world.target("a", "main").unwrap();
    world.publish("a", "d/new=1");
    for line in ["log _", "export _", "export main --exclude _", "ls _ --path d", "diff _ main"] {
        let [counted, plain] =
            ["main~1", &first].map(|target| world.ok(&format!("a {}", line.replace('_', target))));
        assert_eq!(counted, plain, "{line}");
    }
    world.ok("a restore main~1 out");
    assert!(world.path("out/d/old").exists());
    world.ok("a bind old main~1");
    world.fails("b pull a main~1", 1, "an earlier revision is fetched with --as NAME");
    world.ok("b pull a main~1 --as old");
    assert_eq!(
        [world.target("a", "old"), world.target("b", "old")],
        [(); 2].map(|()| Some(first.clone()))
    );
    world.ok("b pull a main~1 --as part --path d --commit");
    world.assert_holds("b", "part", "old=1");
}

#[test]
fn a_revert_spreads_without_force() {
    let world = World::new();
    world.publish("a", "f=good");
    world.publish("a", "f=bad");
    world.ok("b pull a");
    assert_eq!(world.json("a revert main main~1")["changes"][0]["status"], "fast-forward");
    assert_eq!(world.json("a revert main main~2")["changes"][0]["status"], "unchanged");
    world.ok("a push b");
    world.assert_holds("b", "main", "f=good");
    assert!(world.ok("b log main -n 1").ends_with("\tRevert to main~1\n"));
}

#[test]
fn a_pull_merges_onto_the_remotes_line_and_a_merge_onto_its_own() {
    let world = World::diverged(["x=0 y=0", "x=1 y=0", "x=0 y=1"]);
    let [a, b] = ["a", "b"].map(|store| world.target(store, "main"));
    let parents =
        |store| world.json(&format!("{store} log main"))["revisions"][0]["parents"].clone();
    world.ok("c pull b");
    world.ok("c pull a * --as a/*");
    assert!(world.ok("c merge main a/main").ends_with("merged main, with 0 conflicts\n"));
    assert_eq!(
        world.json("b pull a --merge")["merges"],
        json!([{ "name": "main", "committed": true, "conflicts": [] }])
    );
    assert_eq!([parents("b"), parents("c")], [json!([a, b]), json!([b, a])]);
    assert_eq!(world.ok("b log main").lines().count(), 4);

    assert!(world.ok("b pull a --merge").starts_with("up to date"));
    world.ok("b push a");
    world.assert_holds("a", "main", "x=1 y=1");
}

#[test]
fn a_refused_merge_lists_its_conflicts_and_moves_nothing() {
    let world = World::diverged(["x=0 y=0", "x=1", "x=2 y=2"]);
    let before = world.target("b", "main");
    let listed = world.fails("b pull a --merge", 3, "2 conflicts, as in x");
    assert!(listed.contains("C\tx\tboth changed it\nC\ty\tthey deleted it, and we changed it\n"));
    let document: Value =
        serde_json::from_str(&world.fails("b pull a --merge --json", 3, "")).unwrap();
    assert_eq!(document["merges"][0]["conflicts"][1]["kind"], "they-deleted");
    assert_eq!(world.target("b", "main"), before);
    world.fails("b pull a --on-conflict ours", 2, "--merge");
}

#[test]
fn the_advice_for_diverged_names_gets_the_user_out() {
    for line in ["b push a", "b pull a", "b pull a main --as main", "b pull a 'ma*' --as 'ma*'"] {
        let world = World::diverged(["x=0", "x=1", "x=2"]);
        world.get_out(line, 2);
        world.ok("b push a");
        world.assert_holds("a", "main", "x=2 x.theirs=1");
    }
    let world = World::diverged(["x=0", "x=1", "x=2"]);
    world.ok("b pull a main --as theirs");
    world.get_out("b bind main theirs", 2);
    world.assert_holds("b", "main", "x=2 x.theirs=1");
    world.get_out("b bind main main~2", 1);
    world.assert_holds("b", "main", "x=0");
}

#[test]
fn the_advice_for_targets_that_are_no_trees_of_files_gets_the_user_out() {
    let world = World::new();
    _ = ["a", "b"].map(|store| world.commit(store, "main", leaf(&world.memory, store)));
    world.get_out("b push a", 2);
    world.ok("b push a");

    let bare = leaf(&world.memory, "a");
    for line in ["b pull a main", "b push a main"] {
        world.ok(&format!("a bind main {bare} --force"));
        world.commit("b", "other", leaf(&world.memory, line));
        world.ok("b bind main other --force");
        world.get_out(line, 1);
        assert_eq!(world.target("a", "main"), world.target("b", "main"));
    }
    world.get_out("b import next.car --name main", 1);
}

#[test]
fn the_advice_for_a_part_of_a_tree_makes_it_follow() {
    let world = World::new();
    world.publish("a", "docs/x=1 other=1");
    world.ok("b pull a main --path docs --as docs");
    world.publish("a", "docs/x=2 other=1");
    world.get_out("b pull a main --path docs --as docs", 1);
    world.publish("a", "docs/x=3 other=1");
    world.ok("b pull a main --path docs --as docs --commit");
    world.assert_holds("b", "docs", "x=3");
    world.assert_holds("b", "docs~2", "x=1");
}

#[test]
fn the_advice_for_clashing_modes_of_the_top_keeps_both_versions_of_a_file() {
    let world = World::new();
    for (store, mode) in [("a", 0o700), ("b", 0o750)] {
        let dir = world.path(&format!("{store}-files"));
        fs::create_dir(&dir).unwrap();
        fs::write(dir.join("x"), store).unwrap();
        fs::set_permissions(dir, Permissions::from_mode(mode)).unwrap();
        world.ok(&format!("{store} snapshot {store}-files --name main"));
    }
    world.get_out("b pull a --merge", 1);
    assert_eq!(world.ok("b cat main --path x.theirs"), "a");
}

#[test]
fn advice_names_the_same_remote_binary() {
    let world = World::diverged(["x=0", "x=1", "x=2"]);
    assert_eq!(
        world.advice("dagsync --store b push a --remote-bin '/my bin/dagsync'"),
        "dagsync --store b pull a main --remote-bin '/my bin/dagsync' --merge"
    );
}

/// The store of a hub that follows only `prev`. It fails a move that such a hub would refuse.
struct DraftHub(MemoryStore);

impl DraftHub {
    /// Serves with the capabilities of version 0.1.0, and returns the address.
    fn start() -> String {
        use Capability::{Ancestry, Filter, Mirror, PathWant, PushIntent};
        let config =
            with_caps([Ancestry, Filter, Mirror, PathWant, PushIntent].into_iter().collect());
        let (hub, listener) = (Self(MemoryStore::new()), TcpListener::bind("127.0.0.1:0").unwrap());
        let address = format!("tcp://{}", listener.local_addr().unwrap());
        thread::spawn(move || {
            for socket in listener.incoming() {
                let policy = Policy::default().push(true).config(config.clone());
                _ = blocking::run(Session::serve(policy), socket.unwrap(), &hub);
            }
        });
        address
    }
}

impl Store for DraftHub {
    fn has(&self, keys: &[Multihash]) -> StoreResult<Vec<bool>> {
        self.0.has(keys)
    }

    fn get(&self, keys: &[Multihash], budget: usize) -> StoreResult<Vec<Option<Bytes>>> {
        self.0.get(keys, budget)
    }

    fn put(&self, blocks: &[Block]) -> StoreResult<()> {
        self.0.put(blocks)
    }

    fn names(&self) -> StoreResult<Vec<(Name, Cid)>> {
        self.0.names()
    }

    fn bind(&self, swaps: &[Swap]) -> StoreResult<Vec<Swapped>> {
        let prev = |cid: &Cid| Revision::decode(cid, &self.0.block(cid)?)?.prev;
        let follows = |swap: &Swap| {
            swap.old.is_none_or(|old| std::iter::successors(swap.new, prev).any(|cid| cid == old))
        };
        match swaps.iter().all(follows) {
            true => self.0.bind(swaps),
            false => Err(dagsync::StoreError::new("the target is not on the chain")),
        }
    }
}

#[test]
fn a_hub_that_knows_no_merges_accepts_one() {
    let (world, hub) = (World::diverged(["x=0 y=0", "x=1 y=0", "x=0 y=1"]), DraftHub::start());
    world.ok("c pull b");
    world.ok(&format!("a push {hub}"));
    world.get_out(&format!("b push {hub}"), 1);
    world.ok(&format!("b push {hub}"));
    // The third store is on the line that was merged.
    world.ok(&format!("c pull {hub}"));
    world.assert_holds("c", "main", "x=1 y=1");
}

#[test]
fn a_pull_moves_a_merge_onto_the_line_of_a_hub_that_knows_none() {
    let (world, hub) = (World::diverged(["x=0 y=0", "x=1 y=0", "x=0 y=1"]), DraftHub::start());
    world.ok(&format!("a push {hub}"));
    world.ok(&format!("b pull {hub} main --as theirs"));
    world.ok("b merge main theirs");
    world.fails(&format!("b push {hub} main"), 1, "");
    assert!(world.ok("b pull a --merge").starts_with("up to date"));
    world.ok(&format!("b pull {hub} --merge"));
    assert!(world.ok(&format!("b pull {hub} --merge")).starts_with("up to date"));
    world.ok(&format!("b push {hub} main"));
    world.assert_holds("b", "main", "x=1 y=1");
}
