//! What the commands do and say about lost blocks, overwritten names and odd CAR files.

use std::fs;

use dagsync::format::{Link, car};
use dagsync::{Cid, Codec};
use serde_json::{Value, json};

use crate::common::dags::{inline, leaf, list, list_bytes, random_leaf};
use crate::common::{sections, shared};
use crate::world::World;

/// Commits 9 kB of noise, and returns a function that flips a bit of it in a store.
fn commit_noise(world: &mut World, store: &str, name: &str) -> impl Fn(&World, &str) + use<> {
    let file = random_leaf(&world.memory, &mut world.rng, 9000);
    world.commit(store, name, list(&world.memory, &[file]));
    let data = world.memory.block(&file).unwrap();
    move |world, store| {
        let segments = fs::read_dir(world.path(store).join("data")).unwrap();
        let flipped = segments.map(|entry| entry.unwrap().path()).filter(|path| {
            let mut bytes = fs::read(path).unwrap();
            let at = bytes.windows(64).position(|window| *window == data[..64]);
            at.inspect(|&at| bytes[at] ^= 1).is_some() && fs::write(path, bytes).is_ok()
        });
        assert_eq!(flipped.count(), 1);
    }
}

fn write_car(world: &World, roots: &[Cid], blocks: &[Cid]) {
    let mut file = car::header(roots);
    for cid in blocks {
        let data = world.memory.block(cid).unwrap();
        car::put_section_head(&mut file, Link::from(cid), data.len());
        file.extend(data);
    }
    fs::write(world.path("file.car"), file).unwrap();
}

#[test]
fn healthy_names_move_and_the_damaged_one_is_named() {
    let mut world = World::new();
    let [_, spoil, _] = ["one", "two", "three"].map(|name| commit_noise(&mut world, "a", name));
    spoil(&world, "a");
    for (line, sink) in [("b pull ./a", "b"), ("a push ./c", "c")] {
        world.fails(line, 1, "");
        assert_eq!(world.ok(&format!("{sink} refs")).lines().count(), 2);
        let shown = world.fails(line, 1, "blocks of two are missing or damaged");
        assert!(shown.contains("incomplete    two"), "{shown}");
    }
}

#[test]
fn a_commit_onto_a_damaged_history_gives_the_ways_out() {
    let mut world = World::new();
    let spoil = commit_noise(&mut world, "a", "main");
    world.ok("b pull ./a");
    spoil(&world, "b");
    world.fails("b verify", 1, "");
    world.write_car("next.car", leaf(&world.memory, "next"));
    world.fails("b import next.car --commit --name main", 1, "pull REMOTE main --repair");
    world.ok("b pull ./a main --repair");
    world.ok("b import next.car --commit --name main");
    world.ok("b verify");
}

#[test]
fn a_push_can_repair_the_remote() {
    let mut world = World::new();
    let spoil = commit_noise(&mut world, "a", "main");
    world.ok("a push ./hub");
    spoil(&world, "hub");
    assert_eq!(world.json("a push ./hub --repair")["blocks"], 1);
    world.ok("hub verify");
}

/// The store `b` lacks the latest revision of `a`.
fn one_behind() -> World {
    let world = World::new();
    world.commit("a", "main", leaf(&world.memory, "first"));
    world.ok("b pull ./a");
    world.commit("a", "main", leaf(&world.memory, "second"));
    world
}

#[test]
fn who_is_behind_is_told_to_pull() {
    let output = one_behind().command("b push ./a").output().unwrap();
    let advice = String::from_utf8(output.stderr).unwrap();
    assert!(advice.contains("pull ./a main`") && !advice.contains("--force"), "{advice}");
}

#[test]
fn who_forces_is_told_what_went() {
    let world = one_behind();
    let (lost, shown) = (world.target("a", "main").unwrap(), world.ok("b push ./a --force"));
    assert!(shown.starts_with("forced") && shown.contains(&format!("(was {lost})")), "{shown}");
}

#[test]
fn an_inline_root_is_stored_and_named() {
    let world = World::new();
    let file = leaf(&world.memory, "kept");
    write_car(&world, &[inline(Codec::DAG_CBOR, &list_bytes(&[file]))], &[file]);
    let root = list(&world.memory, &[file]).to_string();
    assert!(world.ok("a import file.car").contains(&format!("inline, and is stored as {root}")));
    world.ok("a gc --now");
    assert_eq!(world.target("a", "file"), Some(root));
    assert!(world.ok("a export file").ends_with("kept"));
}

#[test]
fn an_import_lists_every_missing_block_and_the_names_that_it_bound() {
    let world = World::new();
    let absent: Vec<_> = (0..5).map(|i| leaf(&world.memory, i)).collect();
    let roots = [leaf(&world.memory, "whole"), list(&world.memory, &absent)];
    write_car(&world, &roots, &roots);
    let shown: Value =
        serde_json::from_str(&world.fails("a import file.car --json", 1, "")).unwrap();
    let statuses = [0, 1].map(|i| shown["changes"][i]["status"].clone());
    assert_eq!(statuses, [json!("created"), json!("incomplete")]);
    assert_eq!(shown["error"]["code"], "INCOMPLETE");
    let missing = shown["missing"].as_array().unwrap();
    assert!(absent.iter().all(|cid| missing.contains(&json!(cid.to_string()))));
}

#[test]
#[ignore = "needs the shared fixtures"]
fn a_public_car_with_holes_survives_gc_and_syncs_to_the_same_export() {
    let table = fs::read_to_string(shared("cars/expected.tsv")).unwrap();
    let rows = table.lines().map(|line| Vec::from_iter(line.split('\t')));
    let holed = rows.filter(|row| row[2].starts_with("incomplete") || row[2] == "mixed-hashes");
    let files = Vec::from_iter(holed.map(|row| row[0]));
    assert_eq!(files.len(), 3);
    for file in files {
        let world = World::new();
        fs::copy(shared("cars").join(file), world.path("file.car")).unwrap();
        world.fails("strict import file.car", 1, "");
        world.ok("a import file.car --partial");
        let export = |store: &str| {
            let names = world.json(&format!("{store} refs"))["refs"].as_object().unwrap().clone();
            let names = Vec::from_iter(names.into_iter().map(|(name, _)| name)).join(" ");
            world.ok(&format!("{store} verify"));
            world.ok(&format!("{store} export {names} --partial -o {store}.car"));
            fs::read(world.path(&format!("{store}.car"))).unwrap()
        };
        let imported = export("a");
        assert_eq!(sections(&imported).is_empty(), file == "roots-without-blocks.car");
        for line in ["a gc --now", "b pull ./a --partial", "b gc --now", "b push ./c --partial"] {
            world.ok(line);
        }
        assert!(["a", "b", "c"].into_iter().all(|store| export(store) == imported), "{file}");
    }
}
