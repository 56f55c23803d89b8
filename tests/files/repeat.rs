//! Later snapshots of one directory: what they skip, and when they are refused.

use std::fs::{self, File};

use dagsync::disk::DiskStore;
use dagsync::durable::{Durable, Gc};
use dagsync::files::{self, Error, Notice};
use dagsync::{Codec, Config, HashFn, Status, Store, blocking, job};

use crate::common::name;
use crate::common::probe::Probe;
use crate::support::{Scene, assortment, settle};

#[test]
fn unchanged_files_are_not_read_under_any_name() {
    let scene = Scene::new();
    assortment(&scene);
    settle();
    let first = scene.snapshot();
    assert_eq!((first.change.status, first.read), (Status::Created, first.total));

    let again = scene.snapshot();
    assert_eq!((again.change.status, again.change.new), (Status::Unchanged, first.change.new));
    assert_eq!((again.read.files, again.total), (0, first.total));
    let other = scene.try_snapshot("src/../src", "other").unwrap();
    assert_eq!((other.read.files, other.tree), (0, first.tree));

    scene.write("src/a/b/c/deep", "DEEP");
    let edited = scene.snapshot();
    assert_eq!((edited.change.status, edited.read.files), (Status::FastForward, 1));
}

#[test]
fn an_edit_that_keeps_the_size_and_mtime_is_seen() {
    let scene = Scene::new();
    scene.write("src/file", "one");
    settle();
    let (first, mtime) = (scene.snapshot(), fs::metadata(scene.at("src/file")).unwrap().modified());
    scene.write("src/file", "two");
    File::open(scene.at("src/file")).unwrap().set_modified(mtime.unwrap()).unwrap();
    assert_ne!(scene.snapshot().tree, first.tree);
}

#[test]
fn edits_in_quick_succession_are_all_seen() {
    let scene = Scene::new();
    for i in 100..300 {
        scene.write("src/file", i.to_string());
        assert_ne!(scene.snapshot().change.status, Status::Unchanged);
    }
}

#[test]
fn a_file_whose_blocks_gc_removed_is_read_again() {
    let scene = Scene::new();
    assortment(&scene);
    settle();
    let store = DiskStore::open_or_create(scene.at("store"), HashFn::default()).unwrap();
    let snapshot = |directory, as_name| files::snapshot(&store, &scene.options(directory, as_name));
    let first = snapshot("src", "main").unwrap();
    snapshot("src/a", "part").unwrap();
    blocking::local(job::remove(vec![name("main")], Config::default()), &store).unwrap();
    store.gc(&Gc::now()).unwrap();

    let second = snapshot("src", "main").unwrap();
    assert_eq!((second.tree, second.read.files), (first.tree, 3));
    assert!(blocking::local(job::verify(Config::default()), &store).unwrap().is_ok());
}

#[test]
fn a_file_that_lost_one_chunk_is_read_again() {
    let scene = Scene::new();
    assortment(&scene);
    settle();
    scene.snapshot();
    let chunk = dagsync::Block::new(HashFn::default(), Codec::RAW, vec![0; 512 << 10]);
    scene.store.discard(&[*chunk.key()]).unwrap();

    let mended = scene.snapshot();
    assert_eq!((mended.change.status, mended.read.files), (Status::Unchanged, 1));
    assert!(blocking::local(job::verify(Config::default()), &scene.store).unwrap().is_ok());
}

#[test]
fn a_snapshot_does_not_vouch_for_a_broken_history() {
    let scene = Scene::new();
    scene.write("src/file", "old");
    let first = scene.snapshot();
    scene.store.discard(&[HashFn::default().hash(b"old")]).unwrap();
    scene.write("src/file", "new");
    let error = scene.try_snapshot("src", "main").unwrap_err();
    assert!(matches!(error, Error::Dag(dagsync::Error::DamagedHistory { .. })), "{error}");
    assert_eq!(scene.store.target(&name("main")), first.change.new);
}

#[test]
fn a_store_with_no_hints_still_skips_unchanged_files() {
    let scene = Scene::new();
    assortment(&scene);
    settle();
    let (store, options) = (Probe::without_hints(&scene.store), scene.options("src", "main"));
    files::snapshot(&store, &options).unwrap();
    assert_eq!(files::snapshot(&store, &options).unwrap().read.files, 0);
}

#[test]
fn a_damaged_cache_is_ignored() {
    let scene = Scene::new();
    assortment(&scene);
    settle();
    let first = scene.snapshot();
    for file in scene.sh("find cache -type f -size +0").lines() {
        let mut bytes = scene.read(file);
        bytes[40] ^= 1;
        fs::write(scene.at(file), bytes).unwrap();
    }
    let second = scene.snapshot();
    assert_eq!((second.change.status, second.read), (Status::Unchanged, first.total));
}

#[test]
fn a_cache_that_cannot_be_written_costs_only_a_notice() {
    let scene = Scene::new();
    scene.write("cache", "a file is in the way");
    assert!(matches!(scene.snapshot().notices[..], [Notice::Cache(..)]));
    let restored = scene.restore(name("main"), "/", "out").unwrap();
    assert!(matches!(restored.notices[..], [Notice::Cache(..)]));
}

#[test]
fn a_name_that_has_moved_is_refused_until_forced() {
    let scene = Scene::new();
    scene.write("src/file", "first");
    scene.snapshot();
    scene.restore(name("main"), "/", "theirs").unwrap();
    scene.write("theirs/file", "their edit");
    let theirs = scene.try_snapshot("theirs", "main").unwrap().change.new;

    // Neither trying again nor going by way of another name gets round it.
    for _ in 0..2 {
        assert!(matches!(scene.try_snapshot("src", "main"), Err(Error::Moved(_))));
        scene.try_snapshot("src", "aside").unwrap();
    }
    assert_eq!(scene.store.target(&name("main")), theirs);

    let mut options = scene.options("src", "main");
    options.force = true;
    let forced = files::snapshot(&scene.store, &options).unwrap().change;
    assert_eq!((forced.status, forced.old), (Status::FastForward, theirs));
}

#[test]
fn a_directory_that_never_saw_the_name_is_refused_unless_it_is_the_same() {
    let scene = Scene::new();
    for path in ["src/file", "twin/file", "stranger/other"] {
        scene.write(path, "content");
    }
    scene.snapshot();
    assert!(matches!(scene.try_snapshot("stranger", "main"), Err(Error::Unrelated(_))));
    assert_eq!(scene.try_snapshot("twin", "main").unwrap().change.status, Status::Unchanged);
    scene.write("twin/file", "edited");
    assert_eq!(scene.try_snapshot("twin", "main").unwrap().change.status, Status::FastForward);
}

#[test]
fn one_directory_may_feed_several_names() {
    let scene = Scene::new();
    for (i, as_name) in ["a", "b", "c", "a", "b", "a"].into_iter().enumerate() {
        scene.write("src/file", i.to_string());
        scene.try_snapshot("src", as_name).unwrap();
    }
}

#[test]
fn restoring_an_old_revision_or_a_part_does_not_stand_for_the_name() {
    let scene = Scene::new();
    scene.write("src/sub/file", "first");
    let old = scene.snapshot().change.new.unwrap();
    scene.write("src/sub/file", "second");
    scene.snapshot();

    fs::remove_dir_all(scene.at("src")).unwrap();
    scene.restore(old, "/", "src").unwrap();
    scene.restore(name("main"), "/sub", "part").unwrap();
    for directory in ["src", "part"] {
        assert!(matches!(scene.try_snapshot(directory, "main"), Err(Error::Unrelated(_))));
    }
}

#[test]
fn a_bare_tree_that_was_restored_stays_in_the_history_of_the_revision_after_it() {
    let scene = Scene::new();
    let bare = scene.snapshot().tree;
    scene.store.set(&name("bare"), bare);
    scene.restore(name("bare"), "/", "out").unwrap();
    scene.write("out/file", "new");
    assert_eq!(scene.try_snapshot("out", "bare").unwrap().change.status, Status::Forced);
    let log =
        blocking::local(job::log(name("bare").into(), 9, Config::default()), &scene.store).unwrap();
    assert_eq!((log.len(), log[1].1.root), (2, bare));
}

#[test]
fn a_snapshot_with_nothing_to_read_can_be_cancelled() {
    let scene = Scene::new();
    let options = scene.options("src", "main");
    let error = files::snapshot_with(&scene.store, &options, |_| std::ops::ControlFlow::Break(()));
    assert!(matches!(error, Err(Error::Dag(dagsync::Error::Cancelled))));
    assert_eq!(scene.store.target(&name("main")), None);
}

#[test]
fn a_bare_tree_that_has_lost_a_block_can_be_replaced() {
    let scene = Scene::new();
    scene.write("src/file", "lost");
    scene.store.set(&name("bare"), scene.snapshot().tree);
    scene.restore(name("bare"), "/", "out").unwrap();
    scene.store.discard(&[HashFn::SHA2_256.hash(b"lost")]).unwrap();
    scene.write("out/file", "new");
    assert_eq!(scene.try_snapshot("out", "bare").unwrap().change.status, Status::Forced);
    let log = job::log(name("bare").into(), 9, Config::default());
    assert_eq!(blocking::local(log, &scene.store).unwrap().len(), 1);
}

#[test]
fn a_write_through_a_mapping_that_was_already_dirty_is_seen() {
    // Few files are flushed one by one, many with their filesystem, and those in memory never.
    for (scene, others) in [(Scene::new(), 0), (Scene::new(), 100), (Scene::in_memory(), 0)] {
        (0..others).for_each(|i| scene.write(&format!("src/{i}"), ""));
        scene.write("src/db", [0; 4096]);
        let file = File::options().read(true).write(true).open(scene.at("src/db")).unwrap();
        // SAFETY: nothing else writes to the file, or cuts it short.
        let mut page = unsafe { memmap2::MmapMut::map_mut(&file) }.unwrap();
        page[0] = 1;
        settle();
        let first = scene.snapshot();
        page[0] = 2;
        assert_ne!(scene.snapshot().tree, first.tree);
    }
}

#[test]
fn reread_trusts_nothing() {
    let scene = Scene::new();
    assortment(&scene);
    settle();
    scene.dagsync("snapshot src --name main");
    assert_eq!(scene.json("snapshot src --name main")["read_files"], 0);
    assert_eq!(scene.json("snapshot src --name main --reread")["read_files"], 6);
}

#[test]
fn a_directory_is_known_wherever_it_is_moved() {
    let scene = Scene::new();
    scene.write("src/file", "first");
    settle();
    scene.snapshot();
    scene.sh("mv src moved; echo new > moved/new");
    assert_eq!(scene.status("moved"), "A new");
    let done = scene.try_snapshot("moved", "main").unwrap();
    assert_eq!(done.change.status, Status::FastForward);
    assert!(done.read.files <= 1);
}

#[test]
fn a_stale_directory_or_copy_does_not_pass_for_the_one_whose_place_it_takes() {
    for put_aside in ["mv out stale", "cp -a out stale"] {
        let scene = Scene::new();
        scene.write("src/file", "first");
        scene.snapshot();
        scene.update("out", |_| {}).unwrap();
        scene.sh(&format!("touch out/mine src/theirs; {put_aside}"));
        scene.snapshot();
        scene.update("out", |_| {}).unwrap();
        scene.sh("rm -r out; mv stale out");
        let refused = scene.try_snapshot("out", "main");
        assert!(matches!(refused, Err(Error::Moved(_) | Error::Unrelated(_))), "{refused:?}");
    }
}

#[test]
fn output_that_is_built_afresh_follows_the_last_but_an_old_copy_does_not() {
    let scene = Scene::new();
    for build in 0..3 {
        scene.sh(&format!("rm -r src; mkdir src; echo {build} > src/page"));
        scene.snapshot();
    }
    scene.sh("cp -a src old; touch src/new");
    settle();
    scene.snapshot();
    scene.sh("rm -r src; mv old src");
    assert!(matches!(scene.try_snapshot("src", "main"), Err(Error::Unrelated(_))));
}

#[test]
fn status_lists_each_edit_and_stores_nothing() {
    let scene = Scene::new();
    assortment(&scene);
    settle();
    scene.snapshot();
    assert_eq!(scene.status("src"), "");
    scene.sh(
        "cd src; echo more >> a/large; chmod 600 a/medium; rm -r a/b zeros; rmdir hollow; touch empty
        mkdir zeros fresh; echo x > zeros/x; ln -sfn elsewhere link; chmod 700 a",
    );
    settle();
    let before = scene.store.keys().unwrap().unwrap().len();
    for _ in 0..2 {
        assert_eq!(
            scene.status("src"),
            "M a/, D a/b/c/deep, M a/large, M a/medium, A fresh/, D hollow/, M link, D zeros, A zeros/x"
        );
    }
    assert_eq!(scene.store.keys().unwrap().unwrap().len(), before);

    // What status has hashed is not stored for all that.
    assert_eq!(scene.snapshot().read.files, 3);
    assert_eq!(scene.status("src"), "");
    scene.mkdir("stranger");
    let options = files::Status::new(scene.at("stranger"), scene.at("cache"));
    assert!(matches!(files::status(&scene.store, &options), Err(Error::Unknown(_))));
}
