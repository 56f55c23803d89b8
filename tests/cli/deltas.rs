//! What an update of real directories takes on the wire. The files are noise, so only bases help.

use std::fs;

use dagsync::{MemoryStore, Pull};
use fastrand::Rng;

use crate::common::probe::Probe;
use crate::common::{import, pair};
use crate::world::World;

fn noise(rng: &mut Rng, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    rng.fill(&mut bytes);
    bytes
}

fn write(world: &World, path: &str, bytes: &[u8]) {
    let path = world.path("files").join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, bytes).unwrap();
}

/// Snapshots the files, pulls them, and returns the bytes of the blocks and on the wire.
fn sync(world: &World) -> (u64, u64) {
    world.ok("source snapshot files --name main");
    let report = world.json("copy pull source --compress 3");
    assert_eq!(report["repair_rounds"], 0);
    (report["bytes"].as_u64().unwrap(), report["wire_received"].as_u64().unwrap())
}

#[track_caller]
fn assert_small(world: &World, what: &str, most: u64) {
    let (bytes, wire) = sync(world);
    assert!(wire < most && bytes > 5 * most, "{what}: {wire} for {bytes}");
}

#[test]
fn edits_insertions_and_appends_to_a_large_file_cost_their_own_bytes() {
    let mut world = World::new();
    let mut file = noise(&mut world.rng, 40 << 20);
    write(&world, "large", &file);
    sync(&world);

    (0..300).for_each(|_| file[world.rng.usize(..40 << 20)] ^= 1);
    write(&world, "large", &file);
    assert_small(&world, "scattered edits", 30_000);
    for _ in 0..100 {
        let at = world.rng.usize(..file.len());
        file.splice(
            at..at + world.rng.usize(..100).min(file.len() - at),
            noise(&mut world.rng, 100),
        );
    }
    write(&world, "large", &file);
    assert_small(&world, "insertions", 40_000);
    file.extend(noise(&mut world.rng, 1000));
    write(&world, "large", &file);
    assert_small(&world, "an append", 3000);
    // No chunk stays as it was, and all have moved far.
    (0..file.len()).step_by(100_000).for_each(|at| file[at] ^= 1);
    write(&world, "large", &file[3 << 20..]);
    assert_small(&world, "a cut from the front", 50_000);
    let grown = file[3 << 20..].chunks(50_000).flat_map(|part| [part, &[0; 5000]].concat());
    write(&world, "large", &Vec::from_iter(grown));
    assert_small(&world, "growth all along", 300_000);
}

#[test]
fn a_file_that_grows_out_of_one_chunk_or_shrinks_into_one_keeps_its_base() {
    let mut world = World::new();
    let small = noise(&mut world.rng, 120_000);
    write(&world, "log", &small);
    sync(&world);
    write(&world, "log", &[&small[..], &vec![0; 2 << 20]].concat());
    assert_small(&world, "grown", 3000);
    write(&world, "log", &small[5..]);
    assert_small(&world, "shrunk", 3000);
}

#[test]
fn renamed_and_moved_files_are_deltas_of_what_they_were() {
    let mut world = World::new();
    let moves = [
        ("lib-1.9.info/RECORD", "lib-1.10.info/RECORD"),
        ("old/deep/notes.txt", "new/place/deeper/notes.txt"),
        ("draft.doc", "final.pdf"),
        ("build-7.bin", "build-8.bin"),
    ];
    let files = [50_000, 60_000, 700_000, 20_000].map(|len| noise(&mut world.rng, len));
    moves.iter().zip(&files).for_each(|((from, _), bytes)| write(&world, from, bytes));
    sync(&world);
    fs::remove_dir_all(world.path("files")).unwrap();
    moves
        .iter()
        .zip(&files)
        .for_each(|((_, to), bytes)| write(&world, to, &[b"edit", &bytes[..]].concat()));
    assert_small(&world, "moves", 3000);
}

#[test]
fn an_edited_copy_is_a_delta_of_the_entry_beside_it() {
    let mut world = World::new();
    let file = noise(&mut world.rng, 50_000);
    write(&world, "model-1/weights", &file);
    sync(&world);
    write(&world, "model-2/weights", &file[1..]);
    assert_small(&world, "a copy", 1500);
}

/// The bytes that a source and a sink read to pull the latest revision of `main` onto the one before.
fn reads(world: &World) -> [usize; 2] {
    let (origin, load) = (MemoryStore::new(), |target| {
        world.ok(&format!("source export {target} -o history.car"));
        fs::read(world.path("history.car")).unwrap()
    });
    import(&origin, "main", &load("main~1")).unwrap();
    let (source, sink) = (Probe::new(&origin), Probe::new(&origin.fork()));
    import(&origin, "main", &load("main")).unwrap();
    assert!(pair::pull(Pull::all(), &source, &sink).client.report().is_ok());
    [source.work().bytes, sink.work().bytes]
}

#[test]
fn many_new_directories_do_not_each_read_the_old_one_that_they_resemble() {
    let world = World::new();
    (0..800).for_each(|i| write(&world, &format!("run0/{i}"), i.to_string().as_bytes()));
    sync(&world);
    fs::remove_dir_all(world.path("files")).unwrap();
    (1..300).for_each(|i| write(&world, &format!("run{i}/log"), format!("run {i}").as_bytes()));
    sync(&world);
    assert!(reads(&world)[0] < 500_000);
}

#[test]
fn an_edit_in_a_sharded_directory_reads_and_sends_only_its_own_shards() {
    let mut world = World::new();
    let name = |i| format!("{}-{i}", "a-long-name".repeat(15));
    let file = noise(&mut world.rng, 30_000);
    write(&world, &name(0), &file);
    sync(&world);
    (1..3000).for_each(|i| write(&world, &name(i), i.to_string().as_bytes()));
    write(&world, &name(0), &file[1..]);
    let (_, wire) = sync(&world);
    assert!(wire < 200_000, "becoming sharded: {wire}");

    write(&world, &name(0), &file[2..]);
    assert_small(&world, "sharded", 1500);
    assert!(reads(&world).iter().all(|&bytes| bytes < 200_000));
}

#[test]
fn a_server_compresses_by_default_a_path_does_not_and_both_say_so() {
    let world = World::new();
    write(&world, "text", "the same line\n".repeat(50_000).as_bytes());
    world.ok("source snapshot files --name main");
    let (server, off) = (
        world.serve("source serve --listen 0"),
        world.serve("source serve --listen 0 --compress off"),
    );
    for (store, remote, compressed) in [
        ("a", server.address.clone(), true),
        ("b", format!("{} --compress off", server.address), false),
        ("c", off.address.clone(), false),
        ("d", "source".into(), false),
    ] {
        let wire = world.json(&format!("{store} pull {remote}"))["wire_received"].as_u64().unwrap();
        assert_eq!(wire < 5000, compressed, "{remote}: {wire}");
    }
    let report = world.ok(&format!("e pull {} --record said", server.address));
    assert!(report.contains("KiB on the wire") || report.contains(" B on the wire"), "{report}");
    let shown = world.ok("e inspect said/server.bin");
    assert!(shown.contains("\nbatches ") && shown.contains("\n  batch bytes="), "{shown}");
    assert!(shown.contains(&world.target("e", "main").unwrap()));
    world.fails("f pull source --compress 20", 2, "a level from 1 to 19");
}
