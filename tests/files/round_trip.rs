//! What goes into a snapshot, and what comes back.

use std::fs;
use std::ops::ControlFlow;
use std::os::unix::fs::MetadataExt;

use dagsync::files::{self, EntryKind, Error, Notice, Restore};
use dagsync::{Config, HashFn, MemoryStore, Store, blocking, job};

use crate::common::name;
use crate::support::{Scene, assortment, noise, stdout};

fn listed(scene: &Scene, path: &str) -> Vec<String> {
    let entries = files::list(&scene.store, &name("main").into(), Some(&path.parse().unwrap()));
    entries.unwrap().into_iter().map(|entry| entry.name.into_string().unwrap()).collect()
}

#[test]
fn every_kind_of_entry_comes_back_under_every_hash() {
    for hash in [HashFn::SHA2_256, HashFn::SHA2_512, HashFn::BLAKE3] {
        let mut scene = Scene::new();
        scene.store = MemoryStore::with_hash(hash);
        assortment(&scene);
        let done = scene.snapshot();
        let restored = scene.restore(name("main"), "/", "out").unwrap();
        scene.assert_same("src", "out");
        assert_eq!((done.total.files, done.total.bytes), (6, 5_400_008));
        assert_eq!((restored.written, restored.tree), (done.total, Some(done.tree)));
    }
}

#[test]
fn files_come_back_at_every_size_around_a_boundary() {
    let scene = Scene::new();
    for size in [128 << 10, 512 << 10, 1 << 20, 8 << 20].into_iter().flat_map(|n| n - 1..=n + 1) {
        scene.write(&format!("src/noise-{size}"), noise(size as u64, size));
        scene.write(&format!("src/flat-{size}"), vec![size as u8; size]);
    }
    scene.snapshot();
    scene.restore(name("main"), "/", "out").unwrap();
    scene.assert_same("src", "out");
}

/// Stores and peers rely on this: a change of layout makes new snapshots share nothing with old.
#[test]
fn the_tree_depends_only_on_content_and_modes() {
    let scene = Scene::new();
    assortment(&scene);
    scene.write("src/long", noise(3, 80 << 20));
    scene.chmod("src/a/medium", 0o600);
    for threads in [1, 7] {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        let options = files::Snapshot::new(scene.at("src"), name("main"));
        let tree = pool.install(|| files::snapshot(&MemoryStore::new(), &options)).unwrap().tree;
        assert_eq!(tree.to_string(), "bafybeiatwitflbzljd2k3s6jjzdnq72ujcelwjog2e2uukw2q5xub2fmoa");
    }
}

#[test]
fn a_revision_has_its_time_and_message() {
    let scene = Scene::new();
    let mut options = scene.options("src", "main");
    options.message = Some("first".into());
    let tree = files::snapshot(&scene.store, &options).unwrap().tree;
    let log = blocking::local(job::log(name("main").into(), 9, Config::default()), &scene.store);
    let [(_, revision)] = &log.unwrap()[..] else { panic!("one revision is expected") };
    assert_eq!((revision.root, revision.msg.as_deref()), (tree, Some("first")));
    assert!(revision.time > Some(1_700_000_000));
}

#[test]
fn permissions_come_back_but_setuid_does_not() {
    let scene = Scene::new();
    let modes = [
        ("secret", 0o600, 0o600),
        ("shared", 0o666, 0o666),
        ("setuid", 0o6755, 0o755),
        ("sealed/inner", 0o444, 0o444),
        ("sealed", 0o500, 0o500),
        ("tmp/empty", 0o600, 0o600),
        ("tmp", 0o1777, 0o1777),
        ("", 0o750, 0o750),
    ];
    for (path, mode, _) in modes {
        let path = format!("src/{path}");
        if !scene.at(&path).exists() {
            scene.write(&path, if path.ends_with("empty") { "" } else { "content" });
        }
        scene.chmod(&path, mode);
    }
    let tree = scene.snapshot().tree;
    scene.restore(name("main"), "/", "out").unwrap();
    for (path, _, mode) in modes {
        assert_eq!(scene.mode(&format!("out/{path}")), mode, "{path}");
    }
    assert_eq!(scene.try_snapshot("out", "copy").unwrap().tree, tree);
    ["src/sealed", "out/sealed"].into_iter().for_each(|path| scene.chmod(path, 0o700));
}

#[test]
fn a_restore_never_opens_up_an_existing_directory() {
    let scene = Scene::new();
    for (tree, before, after) in [(0o777, 0o700, 0o700), (0o700, 0o755, 0o700)] {
        scene.chmod("src", tree);
        scene.snapshot();
        scene.mkdir("out");
        scene.chmod("out", before);
        scene.restore(name("main"), "/", "out").unwrap();
        assert_eq!(scene.mode("out"), after);
    }
    // A lone file says nothing about the directory that it goes into.
    scene.write("src/file", "");
    scene.snapshot();
    scene.chmod("out", 0o775);
    scene.restore(name("main"), "/file", "out").unwrap();
    assert_eq!(scene.mode("out"), 0o775);
}

#[test]
fn a_large_directory_is_sharded_into_small_blocks() {
    let scene = Scene::new();
    let file = |i: usize| format!("{i:0>250}");
    (0..4500).for_each(|i| scene.write(&format!("src/{}", file(i)), i.to_string()));
    scene.chmod("src", 0o700);
    scene.snapshot();
    let keys = scene.store.keys().unwrap().unwrap();
    let blocks = scene.store.get(&keys, usize::MAX).unwrap();
    assert!(blocks.into_iter().flatten().all(|block| block.len() < 1 << 20));

    assert_eq!(listed(&scene, "/"), (0..4500).map(file).collect::<Vec<_>>());
    scene.restore(name("main"), "/", "out").unwrap();
    scene.assert_same("src", "out");
    assert_eq!(scene.mode("out"), 0o700);
    scene.restore(name("main"), &format!("/{}", file(77)), "one").unwrap();
    assert_eq!(scene.read(&format!("one/{}", file(77))), b"77");
}

#[test]
fn a_path_selects_a_directory_or_a_file() {
    let scene = Scene::new();
    assortment(&scene);
    scene.snapshot();
    scene.restore(name("main"), "/a", "new/parents/out").unwrap();
    scene.assert_same("src/a", "new/parents/out");
    scene.restore(name("main"), "/a/large", "one").unwrap();
    scene.assert_same("src/a/large", "one/large");

    let entries = files::list(&scene.store, &name("main").into(), Some(&"/a".parse().unwrap()));
    let kinds: Vec<_> = entries.unwrap().into_iter().map(|entry| entry.kind).collect();
    let file = |size| EntryKind::File { size };
    assert_eq!(kinds, [EntryKind::Directory, file(3_000_000), file(900_000)]);
    assert_eq!(listed(&scene, "/a/large"), ["large"]);

    for path in ["/nope", "/empty/below", "/link/c"] {
        let error = scene.restore(name("main"), path, "none").unwrap_err();
        assert_eq!(error.to_string(), format!("the path {path} was not found"));
        assert!(!scene.at("none").exists());
    }
}

#[test]
fn long_runs_of_zeros_come_back_as_holes() {
    let scene = Scene::new();
    scene.write("src/image", [noise(1, 1000), vec![0; 32 << 20]].concat());
    scene.snapshot();
    scene.restore(name("main"), "/", "out").unwrap();
    scene.assert_same("src", "out");
    assert!(fs::metadata(scene.at("out/image")).unwrap().blocks() * 512 < 2 << 20);
}

#[test]
fn sockets_and_pipes_are_skipped_with_a_notice() {
    let scene = Scene::new();
    let _socket = std::os::unix::net::UnixListener::bind(scene.at("src/socket")).unwrap();
    stdout(scene.command("mkfifo").arg("src/pipe").output().unwrap());
    let notices = scene.snapshot().notices;
    assert!(matches!(notices[..], [Notice::Special(_), Notice::Special(_)]), "{notices:?}");
    assert!(listed(&scene, "/").is_empty());
}

#[cfg(target_os = "linux")]
#[test]
fn a_name_that_is_not_utf8_comes_back_as_its_bytes() {
    let scene = Scene::new();
    let odd = crate::support::odd_names(&scene);
    scene.snapshot();
    scene.restore(name("main"), "/", "out").unwrap();
    scene.assert_same("src", "out");
    let entries = files::list(&scene.store, &name("main").into(), None).unwrap();
    assert_eq!(entries.into_iter().map(|entry| entry.name).collect::<Vec<_>>(), odd);
}

#[test]
fn a_hole_is_not_read_and_gives_the_tree_that_written_zeros_give() {
    use std::os::unix::fs::FileExt;
    let mut rng = fastrand::Rng::with_seed(1);
    // The last has enough chunks for several nodes that hold nothing else.
    for size in [3 << 20, 20 << 20, 50 << 20, 1200 << 20] {
        let scene = Scene::new();
        let file = fs::File::create(scene.at("src/image")).unwrap();
        let size = size + rng.u64(..1 << 20);
        file.set_len(size).unwrap();
        for seed in 0..2 {
            file.write_all_at(&noise(seed, rng.usize(..400_000)), rng.u64(..size / 4)).unwrap();
        }
        let sparse = scene.snapshot();
        assert!(sparse.read.bytes < 6 << 20, "{:?}", sparse.read);
        // Now no hole is as long as a chunk.
        for offset in (0..size).step_by(400 << 10) {
            let mut byte = [0];
            fs::File::open(scene.at("src/image")).unwrap().read_at(&mut byte, offset).unwrap();
            file.write_all_at(&byte, offset).unwrap();
        }
        let dense = scene.snapshot();
        assert_eq!((dense.tree, dense.total), (sparse.tree, sparse.total));
        assert!(dense.read.bytes >= size);
    }
}

#[test]
fn a_terabyte_of_holes_is_stored_restored_and_compared_in_a_few_reads() {
    let scene = Scene::new();
    scene.write("src/image", "x");
    let image = fs::File::options().write(true).open(scene.at("src/image")).unwrap();
    image.set_len(1 << 40).unwrap();
    let done = scene.snapshot();
    assert!(done.read.bytes < 4 << 20 && done.total.bytes == 1 << 40);
    assert_eq!(scene.restore(name("main"), "/", "out").unwrap().written.bytes, 1 << 40);
    image.set_len(1 << 39).unwrap();
    scene.snapshot();
    scene.restore(name("main"), "/", "out").unwrap();
    assert_eq!(fs::metadata(scene.at("out/image")).unwrap().len(), 1 << 39);
}

#[test]
fn times_are_kept_only_if_asked_for() {
    let scene = Scene::new();
    assortment(&scene);
    let touch = "find src -exec touch -h -d @1000000000.5 {} +";
    stdout(scene.command("sh").args(["-c", touch]).output().unwrap());
    crate::support::settle();
    let plain = scene.snapshot().tree;
    let mut options = scene.options("src", "main");
    options.times = true;
    assert_ne!(files::snapshot(&scene.store, &options).unwrap().tree, plain);
    scene.restore(name("main"), "/", "out").unwrap();
    let times =
        || stdout(scene.command("find").args(["out", "-printf", "%T@\n"]).output().unwrap());
    assert!(times().lines().all(|time| time.starts_with("1000000000.5")), "{}", times());

    let touch = "echo new > src/a/b/new; find src -exec touch -h -d @1200000000 {} +";
    stdout(scene.command("sh").args(["-c", touch]).output().unwrap());
    files::snapshot(&scene.store, &options).unwrap();
    scene.restore(name("main"), "/", "out").unwrap();
    assert!(times().lines().all(|time| time.starts_with("1200000000.0")), "{}", times());
    assert_eq!(scene.status("out"), "");
    fs::remove_file(scene.at("src/a/b/new")).unwrap();
    assert_eq!(scene.snapshot().tree, plain);
}

/// Snapshots `src`, and runs `meddle` after the scan but before the files in `src/z` are read.
fn snapshot_while(scene: &Scene, meddle: impl FnOnce()) -> Result<files::Snapshotted, Error> {
    scene.write("src/first", vec![0; 64 << 20]);
    let mut meddle = Some(meddle);
    files::snapshot_with(&scene.store, &scene.options("src", "main"), |_| {
        if let Some(meddle) = meddle.take() {
            meddle();
        }
        ControlFlow::Continue(())
    })
}

#[test]
fn files_that_change_after_the_scan_are_stored_as_they_then_are() {
    let scene = Scene::new();
    for file in ["grows", "vanishes", "closes"] {
        scene.write(&format!("src/z/{file}"), "small");
    }
    scene.write("src/z/shrinks", noise(1, 2 << 20));
    let done = snapshot_while(&scene, || {
        scene.write("src/z/grows", noise(2, 3 << 20));
        scene.write("src/z/shrinks", "");
        scene.chmod("src/z/closes", 0o600);
        fs::remove_file(scene.at("src/z/vanishes")).unwrap();
    });
    assert!(
        matches!(&done.unwrap().notices[..], [Notice::Vanished(path)] if path.ends_with("vanishes"))
    );
    scene.restore(name("main"), "/", "out").unwrap();
    scene.assert_same("src", "out");
    assert_eq!(scene.mode("out/z/closes"), 0o600);
}

#[test]
fn a_file_that_is_written_while_it_is_read_gets_a_notice() {
    let scene = Scene::new();
    let done = snapshot_while(&scene, || {
        fs::File::options()
            .write(true)
            .open(scene.at("src/first"))
            .unwrap()
            .set_len(65 << 20)
            .unwrap();
    });
    assert!(
        matches!(&done.unwrap().notices[..], [Notice::Changed(path)] if path.ends_with("first"))
    );
}

#[test]
fn a_pipe_that_replaces_a_file_is_reported_and_does_not_hang_the_snapshot() {
    let scene = Scene::new();
    scene.write("src/z/file", "");
    let done = snapshot_while(&scene, || {
        fs::remove_file(scene.at("src/z/file")).unwrap();
        stdout(scene.command("mkfifo").arg("src/z/file").output().unwrap());
    });
    assert!(
        matches!(&done.unwrap().notices[..], [Notice::Unreadable(path, _)] if path.ends_with("z/file"))
    );
}

#[test]
fn a_symlink_that_replaces_a_directory_is_not_followed() {
    let scene = Scene::new();
    scene.write("src/z/deeper/file", "public");
    scene.write("outside/deeper/file", "secret");
    let done = snapshot_while(&scene, || {
        fs::remove_dir_all(scene.at("src/z")).unwrap();
        std::os::unix::fs::symlink("../outside", scene.at("src/z")).unwrap();
    });
    assert!(
        matches!(&done.unwrap().notices[..], [Notice::Unreadable(path, _)] if path.ends_with("z/deeper/file"))
    );
}

#[test]
fn the_length_of_a_path_is_no_limit() {
    let scene = Scene::new();
    let dig =
        "cd src; name=$(printf %0200d 0); for i in $(seq 21); do mkdir $name; cd -P $name; done; :";
    stdout(scene.command("bash").args(["-c", dig]).output().unwrap());
    let first = scene.snapshot();
    scene.restore(name("main"), "/", "out").unwrap();
    assert_eq!(scene.try_snapshot("out", "copy").unwrap().tree, first.tree);

    let edit = "cd src; for i in $(seq 21); do cd -P 0*; done; echo deep > file";
    stdout(scene.command("bash").args(["-c", edit]).output().unwrap());
    let second = scene.snapshot();
    assert_eq!(scene.restore(name("main"), "/", "out").unwrap().written.files, 1);
    assert_eq!(scene.try_snapshot("out", "copy").unwrap().tree, second.tree);
    assert!(first.is_ok() && second.is_ok());
}

#[test]
fn a_name_that_moves_during_a_snapshot_keeps_its_new_target() {
    let (scene, mut rival) = (Scene::new(), None);
    scene.snapshot();
    let tree = scene.store.add(dagsync::Codec::RAW, "rival");
    let done = snapshot_while(&scene, || rival = Some(scene.store.commit(&name("main"), tree)));
    assert!(matches!(done, Err(Error::Moved(_))));
    assert_eq!(scene.store.target(&name("main")), rival);
}

#[test]
fn cancelling_binds_nothing_and_leaves_no_files() {
    let scene = Scene::new();
    assortment(&scene);
    let stop = |done: files::Tally| match done.bytes {
        0 => ControlFlow::Continue(()),
        _ => ControlFlow::Break(()),
    };
    let error =
        files::snapshot_with(&scene.store, &scene.options("src", "main"), stop).unwrap_err();
    assert!(matches!(error, Error::Dag(dagsync::Error::Cancelled)));
    assert_eq!(scene.store.target(&name("main")), None);

    scene.snapshot();
    let options = Restore::new(name("main"), scene.at("out"));
    let error = files::restore_with(&scene.store, &options, stop).unwrap_err();
    assert!(matches!(error, Error::Dag(dagsync::Error::Cancelled)));
    assert!(!scene.at("out").exists());
}
