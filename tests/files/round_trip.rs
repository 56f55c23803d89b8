//! What goes into a snapshot, and what comes back.

use std::fs;
use std::ops::ControlFlow;
use std::os::unix::fs::MetadataExt;

use dagsync::files::{self, EntryKind, Error, Exclude, Notice, Restore};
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
fn excludes_read_as_gitignore_lines() {
    let scene = Scene::new();
    for path in
        "a.o top build/x sub/b.o sub/top sub/build sub/doc/x.md doc/x.md doc/in/y.md".split(' ')
    {
        scene.write(&format!("src/{path}"), "");
    }
    let mut options = scene.options("src", "main");
    options.exclude = Exclude::new(["*.o", "/top", "build/", "doc/*.md", ""]).unwrap();
    files::snapshot(&scene.store, &options).unwrap();
    assert_eq!(listed(&scene, "/"), ["doc", "sub"]);
    assert_eq!(listed(&scene, "/sub"), ["build", "doc", "top"]);
    assert_eq!(listed(&scene, "/sub/doc"), ["x.md"]);
    assert_eq!(listed(&scene, "/doc"), ["in"]);
    assert_eq!(listed(&scene, "/doc/in"), ["y.md"]);
    assert!(
        Exclude::new(["a["]).unwrap_err().to_string().starts_with("\"a[\" is not a valid glob")
    );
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
fn a_name_that_is_not_utf8_fails_the_snapshot_unless_it_is_excluded() {
    use std::{ffi::OsStr, os::unix::ffi::OsStrExt};
    let scene = Scene::new();
    fs::write(scene.at("src").join(OsStr::from_bytes(b"caf\xe9\x1b.bak")), "").unwrap();
    let error = scene.try_snapshot("src", "main").unwrap_err().to_string();
    assert!(error.ends_with(r#"src/caf\xe9\u{1b}.bak" is not UTF-8"#), "{error}");
    assert_eq!(scene.store.target(&name("main")), None);

    let mut options = scene.options("src", "main");
    options.exclude = Exclude::new(["*.bak"]).unwrap();
    files::snapshot(&scene.store, &options).unwrap();
}

/// Snapshots `src`, and runs `meddle` after the scan but before the files in `src/z` are read.
fn snapshot_while(scene: &Scene, meddle: impl FnOnce()) -> Result<files::Snapshotted, Error> {
    fs::File::create(scene.at("src/first")).unwrap().set_len(64 << 20).unwrap();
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
fn a_pipe_that_replaces_a_file_fails_the_snapshot_and_does_not_hang_it() {
    let scene = Scene::new();
    scene.write("src/z/file", "");
    let done = snapshot_while(&scene, || {
        fs::remove_file(scene.at("src/z/file")).unwrap();
        stdout(scene.command("mkfifo").arg("src/z/file").output().unwrap());
    });
    assert!(matches!(done, Err(Error::Read(path, _)) if path.ends_with("z/file")));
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
    assert!(matches!(done, Err(Error::Read(path, _)) if path.ends_with("z/deeper/file")));
}

#[test]
fn a_path_that_a_restore_could_not_write_fails_the_snapshot() {
    let scene = Scene::new();
    let dig =
        "cd src; name=$(printf %0200d 0); for i in $(seq 21); do mkdir $name; cd -P $name; done; :";
    scene.command("sh").args(["-c", dig]).output().unwrap();
    let error = scene.try_snapshot("src", "main").unwrap_err();
    assert!(
        matches!(error, Error::Read(_, cause) if cause.kind() == std::io::ErrorKind::InvalidFilename)
    );
}

#[test]
fn a_name_that_moves_during_a_snapshot_keeps_its_new_target() {
    let (scene, mut rival) = (Scene::new(), None);
    let tree = scene.snapshot().tree;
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
