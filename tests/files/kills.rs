//! Restores and exports that are killed, or lose power.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::{Pid, Signal, kill_process};

use crate::support::{DAGSYNC, Scene, failure, noise, stdout};

const STAGING: &str = ".dagsync-partial.e1f0a7c2";

type Files = BTreeMap<String, Vec<u8>>;

/// The files under `directory`, except those that a restore has not given their names yet.
fn files(directory: &Path) -> Files {
    let mut all = Files::new();
    for entry in fs::read_dir(directory).unwrap().map(Result::unwrap) {
        match entry.file_name().into_string().unwrap() {
            name if name == STAGING => {}
            name if entry.path().is_dir() => all.extend(
                files(&entry.path()).into_iter().map(|(path, it)| (format!("{name}/{path}"), it)),
            ),
            name => _ = all.insert(name, fs::read(entry.path()).unwrap()),
        }
    }
    all
}

/// A tree in which each of 200 entries is absent, a file or a directory.
fn version(scene: &Scene, name: &str, rng: &mut Rng) -> Files {
    for i in 0..200 {
        let (path, content) =
            (format!("{name}/{}/{i}", i % 20), noise(rng.u64(..), rng.usize(..9000)));
        match rng.u8(..8) {
            0 => {}
            1 | 2 => scene.write(&format!("{path}/inner"), content),
            _ => scene.write(&path, content),
        }
    }
    (0..20).for_each(|i| scene.write(&format!("{name}/{i}/steady"), "the same in all"));
    scene.dagsync(&format!("snapshot {name} --name {name}"));
    files(&scene.at(name))
}

/// Runs a command, and sends it `signal` once `is_due`. Says whether it was still running.
fn interrupt(scene: &Scene, args: &str, signal: Signal, mut is_due: impl FnMut() -> bool) -> bool {
    let mut command = scene.command("env");
    command.args(["--default-signal=HUP", DAGSYNC]).args(args.split(' '));
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    while !is_due() {
        if let Some(status) = child.try_wait().unwrap() {
            assert!(status.success(), "{args}");
            return false;
        }
        std::thread::sleep(Duration::from_micros(100));
    }
    kill_process(Pid::from_child(&child), signal).unwrap();
    !child.wait().unwrap().success()
}

/// `DAGSYNC_KILLS` raises the number of kills.
#[test]
fn a_killed_update_loses_no_edit_and_leaves_each_file_old_or_new() {
    let wanted = std::env::var("DAGSYNC_KILLS").map_or(40, |count| count.parse().unwrap());
    let (scene, mut rng) = (Scene::in_memory(), Rng::with_seed(17));
    let versions = ["v0", "v1", "v2"].map(|name| (name, version(&scene, name, &mut rng)));
    scene.dagsync("restore v0 out");
    let (mut kills, mut mixed, mut edits, mut held) = (0, 0, Files::new(), 0);
    while kills < wanted {
        for path in [format!("{}/steady", rng.u8(..20)), format!("{}/untracked", rng.u8(..20))] {
            edits.insert(path.clone(), noise(rng.u64(..), 50));
            scene.write(&format!("out/{path}"), &edits[&path]);
        }
        let with_edits =
            |files: &Files| files.clone().into_iter().chain(edits.clone()).collect::<Files>();

        // One or two kills in a row, while files are staged or once the first have been renamed.
        for _ in 0..rng.u8(1..3) {
            let (before, (name, new)) =
                (files(&scene.at("out")), &versions[(held + rng.usize(1..3)) % 3]);
            let (watched, renaming) =
                (scene.at(&format!("out/{}/{STAGING}", rng.u8(..20))), rng.u8(..3) > 0);
            let (mut seen, delay) = (None, Duration::from_micros(rng.u64(..2000)));
            let is_due = || {
                let exists = watched.exists();
                seen = seen.or(exists.then(Instant::now));
                seen.is_some_and(|seen| if renaming { !exists } else { seen.elapsed() >= delay })
            };
            kills +=
                u32::from(interrupt(&scene, &format!("restore {name} out"), Signal::KILL, is_due));

            let (after, new) = (files(&scene.at("out")), with_edits(new));
            for (path, content) in &after {
                assert!([before.get(path), new.get(path)].contains(&Some(content)), "{path}");
            }
            let gone =
                before.keys().find(|&path| new.contains_key(path) && !after.contains_key(path));
            assert_eq!(gone, None);
            if versions.iter().all(|(_, whole)| with_edits(whole) != after) {
                mixed += 1;
                failure(scene.try_dagsync("snapshot out --name half --force"), 3);
            }
        }
        held = rng.usize(..3);
        scene.dagsync(&format!("restore {} out", versions[held].0));
        assert!(files(&scene.at("out")) == with_edits(&versions[held].1));
        assert_eq!(scene.dagsync("status out").lines().count(), edits.len());
        assert_eq!(scene.sh("find out -name '.*'"), "");
    }
    println!("{kills} kills, after {mixed} of which the directory was half updated");
    assert!(mixed > 0);
}

#[test]
fn no_output_has_its_name_until_it_is_whole() {
    let scene = Scene::new();
    scene.write("src/large", noise(1, 150 << 20));
    scene.dagsync("snapshot src --name main");
    for signal in [Signal::HUP, Signal::KILL] {
        for (args, whole) in [("restore main out", "large"), ("export main -o out/car", "car")] {
            scene.sh("rm -rf out; mkdir out");
            let has_begun = || !scene.sh("find out -type f -size +0").is_empty();
            assert!(interrupt(&scene, args, signal, has_begun), "{args}");
            assert_eq!(scene.sh(&format!("find out -name {whole}")), "");
            assert!(signal == Signal::KILL || scene.sh("ls -A out").is_empty());
            if whole == "large" {
                scene.dagsync(args);
                scene.assert_same("src", "out");
            }
        }
    }
}

/// A copy of a mounted filesystem's image is what a power cut would leave of it.
#[test]
#[ignore = "needs root and a loop device"]
fn a_power_cut_after_a_restore_passes_no_torn_file_for_an_edit() {
    let scene = Scene::new();
    let script = format!(
        r#"ds() {{ '{DAGSYNC}' --store m/store "$@"; }}
        cut() {{
            touch m/marker; sync m/marker; cp image after; umount m; mv after image; mount image m
            echo $1 > boot; mount --bind boot /proc/sys/kernel/random/boot_id
        }}
        truncate -s 64M image; mkfs.ext4 -q image; mkdir m; mount image m
        for i in 1 2 3; do echo one > src/$i; done; ds snapshot src --name one
        for i in 1 2 3; do echo two > src/$i; done; ds snapshot src --name two
        sync -f m; ds restore one m/out; cut first
        test ! -s m/out/1
        ds snapshot m/out --name torn 2>&1 | grep 'reached the disk'
        ds restore one m/out --force; cut second
        ds restore two m/out; cut third
        diff -r src m/out; test -z "$(ds status m/out)""#
    );
    stdout(scene.command("unshare").args(["-m", "sh", "-exc", &script]).output().unwrap());
}
