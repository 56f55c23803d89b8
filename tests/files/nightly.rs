//! A year of the backup recipe in the manual, run as it is printed there.

use std::path::Path;
use std::process::Output;
use std::{env, fs};

use crate::support::{DAGSYNC, Scene, noise, stdout};

const STEADY: usize = 2_000_000;
const DAILY: usize = 20_000;

/// The shell block in the manual that holds `marker`.
fn recipe(marker: &str) -> &'static str {
    let blocks = include_str!("../../docs/guides/backup.md").split("```sh\n").skip(1);
    let mut scripts = blocks.map(|block| block.split_once("```").unwrap().0);
    scripts.find(|script| script.contains(marker)).unwrap()
}

/// A scene whose `date` reads `$TODAY`, and whose `ssh` leads to the directory `host`.
pub(crate) fn machines(host: &str) -> Scene {
    let scene = Scene::in_memory();
    let home = scene.at(host).display().to_string();
    let ssh = &*format!(
        r#"while [ "$1" != {host} ]; do shift; done; shift; cd '{home}' && exec sh -c "$*""#
    );
    for (program, script) in [("bin/ssh", ssh), ("bin/date", r#"echo "$TODAY""#)] {
        scene.write(program, format!("#!/bin/sh\n{script}\n"));
        scene.chmod(program, 0o755);
    }
    scene.mkdir(host);
    scene
}

pub(crate) fn run(scene: &Scene, home: &str, today: &str, script: &str) -> Output {
    let ours = [scene.at("bin"), Path::new(DAGSYNC).parent().unwrap().into()];
    let path = env::var_os("PATH").unwrap();
    let mut sh = scene.command("sh");
    sh.env("PATH", env::join_paths(ours.into_iter().chain(env::split_paths(&path))).unwrap());
    sh.env("HOME", scene.at(home)).env("TODAY", today);
    sh.current_dir(scene.at(home)).args(["-ec", script]).output().unwrap()
}

fn disk_usage(path: &Path) -> usize {
    let size = |entry: fs::DirEntry| match entry.metadata().unwrap() {
        meta if meta.is_dir() => disk_usage(&entry.path()),
        meta => meta.len() as usize,
    };
    fs::read_dir(path).unwrap().map(Result::unwrap).map(size).sum()
}

#[test]
fn a_year_of_nightly_backups_stays_bounded_and_restores() {
    let scene = machines("vault");
    scene.write("home/Documents/archive/steady", noise(0, STEADY));
    let lengths = [31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
    let dates = (1..)
        .zip(lengths)
        .flat_map(|(m, len)| (1..=len).map(move |d| format!("2026-{m:02}-{d:02}")));

    let (mut largest_push, mut largest_store) = (0., 0);
    for (night, date) in (1..).zip(dates) {
        scene.write("home/Documents/taxes/ledger", noise(night, DAILY));
        if date == "2026-12-24" {
            scene.write("expected/ledger", noise(night, DAILY));
        }
        let log = stdout(run(&scene, "home", &date, recipe("prune()")));
        let (_, sent) = log.split_once("sent ").unwrap().1.split_once('(').unwrap();
        if night > 1 {
            let kibibytes: f64 = sent.split_once(" KiB)").expect(&log).0.parse().unwrap();
            largest_push = kibibytes.max(largest_push);
        }
        for store in ["home/.backup", "vault/backup"] {
            largest_store = disk_usage(&scene.at(store)).max(largest_store);
        }
    }
    println!("at most {largest_push} KiB in a push, and {largest_store} bytes in a store");
    assert!(largest_push * 1024. < (DAILY + 1000) as f64);
    // All the nights together come to more than twice this.
    assert!(largest_store < STEADY + 30 * DAILY + (1 << 20));
    for back in 0..30 {
        scene.dagsync(&format!(
            "--store fresh pull home/.backup documents~{back} --path / --as {back}"
        ));
    }
    scene.dagsync("--store fresh gc --now");
    let fresh = disk_usage(&scene.at("fresh"));
    for store in ["home/.backup", "vault/backup"] {
        let log = scene.dagsync(&format!("--store {store} log documents"));
        assert_eq!(log.lines().filter(|line| !line.ends_with("(thin)")).count(), 30);
        let size = disk_usage(&scene.at(store));
        println!("{store} has {size} bytes, and its trees stored afresh {fresh}");
        assert!(size < fresh + fresh / 10);
        scene.dagsync(&format!("--store {store} verify"));
    }

    scene.mkdir("new");
    stdout(run(&scene, "new", "", recipe("--path /taxes")));
    scene.assert_same("expected", "new/taxes");
    assert!(disk_usage(&scene.at("new/.dagsync/data")) < 2 * DAILY);
}

#[test]
fn losing_the_local_store_erases_no_backup() {
    let scene = machines("vault");
    for (date, status) in [("2026-01-01", 0), ("2026-01-02", 3)] {
        scene.write("home/Documents/file", date);
        assert_eq!(run(&scene, "home", date, recipe("prune()")).status.code(), Some(status));
        fs::remove_dir_all(scene.at("home/.backup")).unwrap();
    }
    assert_eq!(scene.dagsync("--store vault/backup cat documents --path file"), "2026-01-01");
}

#[test]
fn an_unmounted_source_rotates_no_backup_away() {
    let scene = machines("vault");
    scene.write("home/Documents/file", "only copy");
    stdout(run(&scene, "home", "2026-01-01", recipe("prune()")));
    scene.sh("mv home/Documents unmounted; mkdir home/Documents");
    assert_eq!(run(&scene, "home", "2026-01-02", recipe("prune()")).status.code(), Some(1));
    assert_eq!(scene.dagsync("--store vault/backup refs").lines().count(), 1);
}

#[test]
fn what_can_be_read_is_pushed_although_something_cannot() {
    let scene = machines("vault");
    scene.write("home/Documents/file", "fine");
    // Not even root gets past an ignore file of this size.
    scene.write("home/Documents/sub/.dagsyncignore", vec![b'\n'; 2 << 20]);
    assert_eq!(run(&scene, "home", "2026-01-01", recipe("prune()")).status.code(), Some(3));
    assert_eq!(scene.dagsync("--store vault/backup cat documents --path file"), "fine");
}
