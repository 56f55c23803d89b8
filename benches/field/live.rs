//! How soon watchers have a push, and what one name of many costs.

use std::io::{BufRead, BufReader};
use std::ops::ControlFlow;
use std::process::Stdio;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use dagsync::disk::DiskStore;
use dagsync::net::{self, Watch};
use dagsync::{MemoryStore, Pull, Push, Session, blocking};

use crate::Options;
use crate::common::dags::leaf;
use crate::common::{name, pair, select};
use crate::measure::peak_mib;
use crate::world::{Running, World};

pub(crate) fn run(options: &Options) {
    println!("\n| job | median ms | worst ms | |\n|---|--:|--:|---|");
    let (world, mine) = (options.world(), MemoryStore::new());
    let hub = world.serve("hub serve --listen 0 --allow push --quiet");
    let mut edits = 0..;
    let mut push = || {
        mine.commit(&name("main"), leaf(&mine, edits.next().unwrap()));
        thread::sleep(Duration::from_millis(100));
        let start = Instant::now();
        assert!(blocking::run(Session::push(Push::all()), connect(&hub), &mine).unwrap().is_ok());
        start
    };
    push();
    let rounds = 4 * options.runs + 1;
    print("a push alone", (0..rounds).map(|_| push().elapsed()), "");

    let line = format!("copy pull {} --watch --json", hub.address);
    let mut watcher = world.command(&line).stdout(Stdio::piped()).spawn().unwrap();
    let mut reports = BufReader::new(watcher.stdout.take().unwrap()).lines();
    reports.next().unwrap().unwrap();
    let mut follow = || (push(), reports.next().unwrap().unwrap()).0.elapsed();
    print("from its start until `pull --watch` has it", (0..rounds).map(|_| follow()), "on disk");
    watcher.kill().and_then(|()| watcher.wait()).unwrap();

    for count in [1, options.sized(1000)] {
        let (heard, last) = (watchers(&hub, count, rounds), |heard: &mpsc::Receiver<Instant>| {
            heard.iter().take(count).max().unwrap()
        });
        last(&heard);
        let times = Vec::from_iter((0..rounds).map(|_| (push(), last(&heard))));
        let note = format!("in memory; the server's peak is {} MiB", peak_mib(hub.child.id()));
        let job = format!("from its start until the last of {count} has it");
        print(&job, times.into_iter().map(|(start, end)| end - start), &note);
    }
    one_name(&world, options.sized(100_000), rounds);
}

fn connect(hub: &Running) -> std::net::TcpStream {
    net::connect(hub.address.trim_start_matches("tcp://"), None).unwrap()
}

/// Each tells when it has had a report, and leaves after the first and `rounds` more.
fn watchers(hub: &Running, count: usize, rounds: usize) -> mpsc::Receiver<Instant> {
    let (tell, heard) = mpsc::channel();
    for _ in 0..count {
        let (tell, mut stream, mut left) = (tell.clone(), connect(hub), rounds + 1);
        thread::spawn(move || {
            let followed =
                Watch::new(Pull::all()).follow(&mut stream, &MemoryStore::new(), |report| {
                    assert!(report.is_ok() && report.progress.blocks > 0);
                    tell.send(Instant::now()).unwrap();
                    left -= 1;
                    if left > 0 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
                });
            assert!(followed.unwrap().is_break());
        });
    }
    heard
}

fn one_name(world: &World, count: usize, rounds: usize) {
    let names = MemoryStore::new();
    (0..count).for_each(|n| _ = names.commit(&name(&format!("notes/{n}")), leaf(&names, n)));
    for (store, pattern) in [("many", "*"), ("one", "notes/7")] {
        world.ok(&format!("{store} init"));
        let store = DiskStore::open(world.path(store)).unwrap();
        pair::push(Push::names(select(&[pattern])), &names, &store).client.report();
    }
    world.ok("all pull many");
    let hub = world.serve("many serve --listen 0 --quiet");
    for (store, held) in [("one", "that name"), ("all", "every name")] {
        let (line, mut bytes) = (format!("{store} pull {} notes/7", hub.address), 0);
        let mut pull = || {
            let (start, report) = (Instant::now(), world.json(&line));
            bytes =
                ["wire_sent", "wire_received"].map(|it| report[it].as_u64().unwrap()).iter().sum();
            start.elapsed()
        };
        let times = Vec::from_iter((0..rounds).map(|_| pull()));
        let job = format!("pull one name of {count}, with nothing new");
        print(&job, times, &format!("{bytes} bytes; the client holds {held}"));
    }
}

fn print(job: &str, times: impl IntoIterator<Item = Duration>, note: &str) {
    let mut times = Vec::from_iter(times.into_iter().map(|time| time.as_secs_f64() * 1e3));
    times.sort_by(f64::total_cmp);
    println!("| {job} | {:.1} | {:.1} | {note} |", times[times.len() / 2], times[times.len() - 1]);
}
