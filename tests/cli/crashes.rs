//! Processes that are killed, and processes that race.

use std::fs;
use std::io::{self, Read};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use dagsync::disk::DiskStore;
use dagsync::{MemoryStore, Pull, Selection};

use crate::common::dags::{leaf, list};
use crate::common::{name, pair};
use crate::world::World;

#[test]
fn a_hundred_kills_leave_every_name_old_or_new_and_whole() {
    let mut world = World::new();
    let first = world.tree(3, 100);
    world.commit("victim", "main", first.root());
    // The clock only picks the moments. Each command's own pace sets the range.
    let mut pace = [Duration::from_millis(20); 4];
    let (mut kills, mut round) = (0, 0);
    while kills < 100 {
        round += 1;
        assert!(round < 2000, "the commands keep finishing first");
        let (kind, old) = (round % 4, world.target("victim", "main"));
        world.memory = MemoryStore::new();
        let (tree, shared) = (world.tree(8, 40_000), leaf(&world.memory, "shared"));
        let new = list(&world.memory, &[tree.root(), shared]);
        world.write_car("next.car", new);
        _ = fs::remove_dir_all(world.path("source"));
        world.ok("source import next.car --name main");

        let lines =
            ["victim pull source", "source push victim", "victim import next.car --name main"];
        let line =
            lines.get(kind).map_or("victim gc --now".into(), |line| format!("{line} --force"));
        let (start, delay) = (Instant::now(), pace[kind].mul_f64(world.rng.f64()));
        let mut child = world.command(&line).stdout(Stdio::null()).spawn().unwrap();
        while start.elapsed() < delay && child.try_wait().unwrap().is_none() {
            thread::sleep(Duration::from_micros(100));
        }
        child.kill().unwrap();
        match child.wait().unwrap().code() {
            None => (kills, pace[kind]) = (kills + 1, pace[kind].mul_f64(1.1)),
            Some(0) => pace[kind] = start.elapsed(),
            Some(status) => panic!("`{line}` exited with {status}"),
        }

        world.ok("victim verify");
        let now = world.target("victim", "main");
        assert!(now == old || kind < 3 && now == Some(new.to_string()), "after `{line}`");
    }
    world.ok("victim gc --now");
    assert_eq!(world.path("victim/incoming").read_dir().unwrap().count(), 0);
    assert!(world.path("victim/data").read_dir().unwrap().count() <= 4);
}

#[test]
fn a_pull_killed_at_nine_tenths_moves_only_the_rest() {
    let mut world = World::new();
    let tree = world.tree(40, 40_000);
    world.commit("a", "main", tree.root());
    let (server, whole) = (world.serve("a serve --listen 0"), 64_000_000);

    // A relay passes on nine tenths of the stream, and then holds it open.
    let relay = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut pull =
        world.command(&format!("b pull tcp://{}", relay.local_addr().unwrap())).spawn().unwrap();
    let (near, far) =
        (relay.accept().unwrap().0, TcpStream::connect(&server.address["tcp://".len()..]).unwrap());
    thread::scope(|scope| {
        scope.spawn(|| io::copy(&mut &near, &mut &far));
        io::copy(&mut (&far).take(whole / 10 * 9), &mut &near).unwrap();
        let stored = || {
            world
                .path("b/data")
                .read_dir()
                .unwrap()
                .map(|f| f.unwrap().metadata().unwrap().len())
                .sum::<u64>()
        };
        assert!(
            (0..3000).any(|_| (
                thread::sleep(Duration::from_millis(10)),
                stored() > whole / 100 * 87
            )
                .1)
        );
        pull.kill().unwrap();
        pull.wait().unwrap();
    });

    let resumed = world.json(&format!("b pull {}", server.address));
    assert!(resumed["wire_received"].as_u64().unwrap() <= whole / 100 * 15, "{resumed}");
    world.ok("b verify");
}

#[test]
fn of_sixteen_racing_pushes_exactly_one_wins() {
    let world = World::new();
    world.commit("hub", "main", leaf(&world.memory, "base"));
    let forced = || Pull::all().force(Selection::all());
    for round in 0..50 {
        let hub = DiskStore::open(world.path("hub")).unwrap();
        for racer in 0..16 {
            let (memory, store) = (&world.memory, world.path(&format!("racer{racer}")));
            pair::pull(forced(), &hub, memory);
            memory.commit(&name("main"), leaf(memory, format!("{round} {racer}")));
            let store = DiskStore::open_or_create(store, Default::default()).unwrap();
            pair::pull(forced(), memory, &store);
        }
        let push = |racer| {
            world
                .command(&format!("racer{racer} push hub -q"))
                .stderr(Stdio::null())
                .spawn()
                .unwrap()
        };
        let racers: Vec<_> = (0..16).map(push).collect();
        let statuses: Vec<_> =
            racers.into_iter().map(|mut racer| racer.wait().unwrap().code().unwrap()).collect();

        let winner = statuses.iter().position(|&status| status == 0).unwrap();
        assert_eq!(
            statuses.iter().filter(|&&status| status == 3).count(),
            15,
            "round {round}: {statuses:?}"
        );
        assert_eq!(world.target("hub", "main"), world.target(&format!("racer{winner}"), "main"));
    }
    assert_eq!(world.ok("hub log main").lines().count(), 51);
    world.ok("hub verify");
}
