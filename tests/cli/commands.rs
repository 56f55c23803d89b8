//! What each command does and prints.

use std::fs;

use serde_json::{Value, json};

use crate::common::dags::{chain, leaf};
use crate::common::name;
use crate::world::{World, succeeds};

#[test]
fn the_walk_through_in_the_readme_works() {
    let readme = include_str!("../../README.md");
    let section = readme.split_once("## Walk-through").unwrap().1;
    let script = section.split_once("```sh\n").unwrap().1.split_once("```").unwrap().0;
    let world = World::new();
    succeeds(&mut world.shell(script));
    assert_eq!(
        fs::read_to_string(world.path("restored/todo.txt")).unwrap(),
        "buy milk\ncall home\n"
    );
}

#[test]
fn only_commands_that_write_data_create_a_store_and_only_when_they_have_some() {
    let world = World::new();
    for line in [
        "refs",
        "verify",
        "gc",
        "log x",
        "export x -o x.car",
        "push elsewhere",
        "serve --stdio",
        "pull typo",
    ] {
        world.fails(&format!("store {line}"), 1, "there is no store at");
    }
    world.ok("source init --hash blake3");
    world.fails("store pull source typo", 1, "\"typo\" was not found");
    world.fails("store import typo.car", 1, "No such file");
    world.fails("source push store typo", 1, "in this store: the name");
    world.fails("store serve --allow push --listen unix:absent/socket", 1, "cannot listen");
    world.ok("store pull source --dry-run");
    world.ok("source push store --dry-run");
    assert_eq!(world.path("").read_dir().unwrap().count(), 1);

    world.ok("store pull source");
    world.ok("source push pushed");
    for store in ["store", "pushed"] {
        assert_eq!(world.json(&format!("{store} init"))["hash"], "blake3");
    }
    world.fails("store init --hash sha2-256", 1, "uses blake3");
}

#[test]
fn a_conflict_says_how_the_sides_stand_and_its_remedy_works() {
    let world = World::new();
    world.commit("a", "main", leaf(&world.memory, "base"));
    world.ok("b pull a");
    world.commit("b", "main", leaf(&world.memory, "ours"));
    world.fails("b pull a", 3, "this store is ahead");
    world.commit("a", "main", leaf(&world.memory, "theirs"));
    world.fails("b pull a", 3, "have diverged");
    world.fails("b push a", 3, "`dagsync --store b pull a main --merge`");

    world.ok("b pull a main --as main.theirs");
    assert_eq!(world.target("b", "main.theirs"), world.target("a", "main"));
    let document: Value =
        serde_json::from_str(&world.fails("b pull a main --json", 3, "")).unwrap();
    assert_eq!(document["changes"][0]["conflict"], "diverged");
}

#[test]
fn a_forced_or_mirrored_away_name_comes_back_even_after_gc() {
    let mut world = World::new();
    let trees = [world.tree(5, 1000), world.tree(5, 1000), world.tree(5, 1000)];
    world.commit("a", "main", trees[0].root());
    world.commit("b", "main", trees[1].root());
    world.commit("b", "extra", trees[2].root());
    let before = world.json("b refs");

    world.fails("b pull a none* --mirror", 1, "--allow-empty");
    world.ok("b pull a --force --mirror");
    assert_eq!(world.json("b refs"), world.json("a refs"));
    assert_eq!(world.json("b gc")["removed_blocks"], 0);
    for name in ["main", "extra"] {
        let line = world.ok(&format!("b reflog {name}"));
        world.ok(&format!("b bind {name} {} --force", line.split('\t').nth(1).unwrap()));
    }
    assert_eq!(world.json("b refs"), before);
    world.ok("b verify");
}

#[test]
fn after_gc_a_one_edit_pull_still_moves_only_the_edit() {
    let mut world = World::new();
    let (mut tree, junk) = (world.tree(20, 1000), world.tree(20, 1000));
    world.commit("a", "main", tree.root());
    world.commit("a", "junk", junk.root());
    world.ok("b pull a");
    for store in ["a", "b"] {
        world.ok(&format!("{store} rm junk"));
    }
    assert!(world.json("b gc --now")["freed_bytes"].as_u64() >= Some(400_000));
    world.ok("a gc --now");
    world.commit("a", "main", tree.edit(&world.memory, 7, leaf(&world.memory, "edit")));
    assert_eq!(world.json("b pull a")["blocks"], 4);
}

#[test]
fn a_flipped_byte_is_named_and_repair_moves_only_its_block() {
    let mut world = World::new();
    let tree = world.tree(5, 1000);
    world.commit("a", "main", tree.root());
    world.commit("a", "other", leaf(&world.memory, "other"));
    for (i, cid) in [tree.level(0)[7], tree.level(1)[2]].repeat(2).into_iter().enumerate() {
        let store = format!("b{i}");
        world.ok(&format!("{store} pull a"));
        let files =
            world.path(&store).join("data").read_dir().unwrap().map(|file| file.unwrap().path());
        let segment = files.into_iter().find(|path| path.extension().unwrap() == "car").unwrap();
        let (mut bytes, block) = (fs::read(&segment).unwrap(), world.memory.block(&cid).unwrap());
        let at = bytes.windows(block.len()).position(|bytes| bytes == block).unwrap();
        bytes[at + 30] ^= 1;
        fs::write(&segment, bytes).unwrap();

        // Repair must work whether or not the damage is known already.
        if i < 2 {
            let found = world.fails(&format!("{store} verify"), 1, "--repair");
            assert_eq!(found, format!("damaged\t{cid}\naffected\tmain\n"));
        }
        assert_eq!(world.json(&format!("{store} pull a --repair"))["blocks"], 1);
        world.ok(&format!("{store} verify"));
    }
}

#[test]
fn a_repair_says_what_it_did_not_check_and_does_not_suggest_force() {
    let world = World::new();
    world.commit("a", "day/1", leaf(&world.memory, "old"));
    world.ok("a push backup");
    world.commit("a", "day/1", leaf(&world.memory, "new"));
    world.commit("a", "day/2", leaf(&world.memory, "other"));
    let said = world.command("a pull backup day/* --repair").output().unwrap().stderr;
    let said = String::from_utf8(said).unwrap();
    assert!(
        said.contains("such as day/2")
            && said.contains("only as far as")
            && !said.contains("--force"),
        "{said}"
    );
}

#[test]
fn a_thin_export_carries_a_change_offline() {
    let mut world = World::new();
    let mut tree = world.tree(5, 100);
    world.commit("a", "main", tree.root());
    succeeds(&mut world.shell(
        "dagsync --store a export main -o /dev/stdout | dagsync --store b import - --name main",
    ));
    let old = world.target("b", "main").unwrap();

    world.commit("a", "main", tree.edit(&world.memory, 0, leaf(&world.memory, "edit")));
    assert_eq!(world.json(&format!("a export main --exclude {old} -o main.car"))["blocks"], 4);
    assert_eq!(world.json("b import main.car")["changes"][0]["status"], "fast-forward");
    assert_eq!(world.ok("b log main").lines().count(), 2);
}

#[test]
fn a_recorded_session_can_be_inspected() {
    let world = World::new();
    world.commit("a", "main", leaf(&world.memory, "file"));
    world.ok("b pull a --record session");
    let kinds = |side| {
        let messages = world.json(&format!("b inspect session/{side}.bin"))["messages"].take();
        messages.as_array().unwrap().iter().map(|message| message["t"].clone()).collect::<Value>()
    };
    assert_eq!(kinds("client"), json!(["hello", "want", "have", "done"]));
    assert_eq!(kinds("server"), json!(["hello", "refs", "ack", "pack"]));
    assert_eq!(world.ok("b inspect session/server.bin").lines().count(), 6);
    world.fails("b inspect next.car", 1, "next.car");
}

#[test]
fn wrong_usage_exits_with_two_and_json_is_one_document_on_failure_too() {
    let world = World::new();
    for line in [
        "pull",
        "pull a --path /x",
        "pull a x y --as z",
        "import -",
        "serve --listen 99999",
        "serve --listen unix:",
        "bind QmPLPpnptHc1DMhJAWNYMTqBTqqRQNy5WsY7F9pZgsBfMT x",
        "serve",
        "gc --grace 30",
        "snapshot . --name QmPLPpnptHc1DMhJAWNYMTqBTqqRQNy5WsY7F9pZgsBfMT",
        "import QmPLPpnptHc1DMhJAWNYMTqBTqqRQNy5WsY7F9pZgsBfMT.car --commit",
        "serve --stdio --allow force",
    ] {
        world.fails(&format!("s {line}"), 2, "error:");
        let document: Value =
            serde_json::from_str(&world.fails(&format!("s {line} --json"), 2, "")).unwrap();
        assert_eq!(document["error"]["code"], "USAGE", "{line}");
    }
    let document: Value = serde_json::from_str(&world.fails("s refs --json", 1, "")).unwrap();
    assert!(document["error"]["message"].as_str().unwrap().contains("no store"));
    assert!(world.ok("s completions bash").contains("--allow-empty"));
}

#[test]
fn a_closed_pipe_ends_output_quietly() {
    let mut world = World::new();
    let tree = world.tree(10, 20_000);
    world.commit("a", "main", tree.root());
    for line in ["a export main", "a refs"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = world.command(line).stdout(writer).output().unwrap();
        assert_eq!((output.status.code(), output.stderr), (Some(0), vec![]));
    }
}

#[test]
fn a_long_log_lists_each_revision_once() {
    let world = World::new();
    let mut revisions = chain(&world.memory, &name("main"), "main", 4096);
    revisions.reverse();
    world.write_car("main.car", revisions[0]);
    world.ok("store import main.car --name main");
    for (flag, count) in [("", 4096), (" -n 2048", 2048), (" -n 2049", 2049), (" -n 5000", 4096)] {
        let line = format!("store log main{flag}");
        let text = world.ok(&line);
        let listed = text.lines().map(|line| line.split('\t').next().unwrap());
        assert!(listed.eq(revisions[..count].iter().map(|cid| cid.to_string())), "{line}");
        assert_eq!(world.json(&line)["revisions"].as_array().unwrap().len(), count);
    }
}
