//! Restores into a directory that already holds a tree.

use std::fs;
use std::ops::ControlFlow;

use dagsync::files::{self, Error, Notice, Restore, Restored};
use dagsync::{HashFn, Store};

use crate::common::name;
use crate::support::{Scene, brief};

/// `src` and `out` hold the same tree. Then `theirs` is run in one and is snapshotted, and `ours`
/// is run in the other.
fn edited(theirs: &str, ours: &str) -> Scene {
    let scene = Scene::new();
    scene.sh("cd src; mkdir -p d/e; for f in a b d/c d/e/f; do echo $f > $f; done; ln -s a link");
    scene.snapshot();
    scene.update("out", |_| {}).unwrap();
    scene.sh(&format!("(cd src; {theirs}); cd out; {ours}"));
    scene.snapshot();
    scene
}

/// Every entry of `out`, with all that a write to it would change.
fn state(scene: &Scene) -> String {
    scene.sh("find out -printf '%p %i %m %s %C@\\n' | sort")
}

/// Updates `out`, and calls `meddle` once the plan is made.
fn update_while(scene: &Scene, meddle: impl FnOnce() + Send) -> Result<Restored, Error> {
    let (mut options, mut meddle) = (Restore::new(name("main"), scene.at("out")), Some(meddle));
    options.cache = Some(scene.at("cache"));
    files::restore_with(&scene.store, &options, |_| {
        if let Some(meddle) = meddle.take() {
            meddle();
        }
        ControlFlow::Continue(())
    })
}

#[test]
fn every_kind_of_change_arrives_as_the_dry_run_says() {
    let changes = [
        ("echo new > a; echo x > d/x", "M a, A d/x"),
        ("rm a; rm -r d/e", "D a, D d/e/f"),
        ("rm a; mkdir -p a/hollow; echo x > a/x", "D a, A a/hollow/, A a/x"),
        ("rm -r d; echo file > d", "A d, D d/c, D d/e/f"),
        ("rm -r d link; ln -s b d; echo file > link", "A d, D d/c, D d/e/f, M link"),
        ("chmod 600 a; chmod 700 d; ln -sf b link", "M a, M d/, M link"),
    ];
    for (change, planned) in changes {
        let scene = edited(change, ":");
        let before = state(&scene);
        assert_eq!(brief(&scene.update("out", |it| it.dry_run = true).unwrap().planned), planned);
        assert_eq!(state(&scene), before);
        let done = scene.update("out", |_| {}).unwrap();
        assert_eq!(
            (done.kept, done.tree),
            (Some(vec![]), Some(scene.try_snapshot("out", "x").unwrap().tree))
        );
        let untouched =
            |state: &str| state.lines().find(|it| it.starts_with("out/b ")).map(String::from);
        assert_eq!(untouched(&state(&scene)), untouched(&before));
    }
}

#[test]
fn local_edits_and_untracked_files_are_kept() {
    let cases = [
        ("echo new > a", "echo mine > b; rm d/c; touch x", "M b, D d/c, A x"),
        ("rm -r d", "touch d/e/mine", "A d/e/mine"),
        ("echo same > a; rm b", "echo same > a; rm b", ""),
        ("echo new > d/c", "chmod 700 d", "M d/"),
        ("rm d/c", "rm -r d", "D d/e/f"),
        ("echo x > d/x", "rm -r d", "D d/c, D d/e/f"),
        ("mkdir n; touch n/theirs", "mkdir n; touch n/mine", "A n/mine"),
        ("rm a", "rm a; mkdir a", "A a/"),
    ];
    for (theirs, ours, kept) in cases {
        let scene = edited(theirs, ours);
        let done = scene.update("out", |_| {}).unwrap();
        assert_eq!((brief(&done.kept.unwrap()), scene.status("out")), (kept.into(), kept.into()));
        scene.try_snapshot("out", "main").unwrap();
    }
}

#[test]
fn a_collision_is_refused_before_anything_changes_and_force_overrides_it() {
    let cases = [
        ("echo 1 > a; echo 1 > d/c", "echo 2 > a; echo 2 > d/c", "a d/c"),
        ("rm a", "echo 2 > a", "a"),
        ("echo 1 > a", "chmod 600 a", "a"),
        ("echo 1 > new", "echo 2 > new", "new"),
        ("mkdir new", "echo 2 > new", "new"),
        ("echo 1 > d/c", "rm -r d; ln -s ../outside d", "d"),
        ("echo 1 > a", "rm a; mkfifo a", "a"),
        ("rm -r d; echo 1 > d", "touch d/e/mine", "d"),
    ];
    for (theirs, ours, colliding) in cases {
        let scene = edited(&format!("echo free > b; {theirs}"), ours);
        scene.mkdir("outside");
        let before = state(&scene);
        let Err(Error::Collides { paths, .. }) = scene.update("out", |_| {}) else {
            panic!("{ours}")
        };
        assert_eq!(
            paths,
            colliding.split(' ').map(|it| scene.at("out").join(it)).collect::<Vec<_>>()
        );
        assert_eq!(state(&scene), before);

        let done = scene.update("out", |it| it.force = true).unwrap();
        let kept = if ours.contains("mine") { "A d.kept/e/mine" } else { "" };
        assert_eq!(brief(&done.kept.unwrap()), kept);
        assert_eq!(scene.sh("ls -A outside"), "");
    }
}

#[test]
fn a_file_that_is_moved_out_of_the_way_comes_back_with_a_notice() {
    let scene = edited("echo theirs > a", "echo mine > a; mv a a.mine");
    let done = scene.update("out", |_| {}).unwrap();
    assert!(matches!(&done.notices[..], [Notice::Returned(path)] if path.ends_with("a")));
    assert_eq!(scene.status("out"), "A a.mine");
}

#[test]
fn edits_that_went_to_another_name_are_said_to_be_there() {
    let scene = edited("echo theirs > a", "echo mine > b");
    scene.try_snapshot("out", "aside").unwrap();
    let done = scene.update("out", |_| {}).unwrap();
    assert!(matches!(&done.notices[..], [Notice::Switched(it)] if *it == name("aside")));
    assert!(matches!(scene.try_snapshot("out", "aside"), Err(Error::Unrelated(_))));
}

#[test]
fn an_empty_directory_gets_everything() {
    let scene = edited(":", "rm -r *; mkdir lost+found");
    scene.dagsync("--store out/store init");
    scene.update("out", |_| {}).unwrap();
    assert_eq!(scene.status("out"), "");
    scene.write("volume/lost+found/#12", "");
    assert!(matches!(scene.update("volume", |_| {}), Err(Error::NotEmpty(_))));
}

#[test]
fn force_takes_over_an_unknown_directory_and_writes_only_what_differs() {
    let scene = edited(":", ":");
    scene.sh("cp -a out copy; echo 2 > copy/a; rm copy/b; touch copy/mine");
    assert!(matches!(scene.update("copy", |_| {}), Err(Error::NotEmpty(_))));
    assert_eq!(scene.update("copy", |it| it.force = true).unwrap().written.files, 2);
    assert_eq!(scene.status("copy"), "A mine");
}

#[test]
fn one_part_of_a_tree_does_not_replace_another() {
    let scene = edited("echo new > d/c", ":");
    for path in ["/d", "/a"] {
        assert!(matches!(scene.restore(name("main"), path, "out"), Err(Error::OtherPart(_))));
    }
    for content in ["1", "2"] {
        scene.write("src/d/c", content);
        scene.snapshot();
        for (path, directory) in [("/d", "part"), ("/d/c", "lone")] {
            scene.restore(name("main"), path, directory).unwrap();
            assert_eq!(scene.read(&format!("{directory}/c")), content.as_bytes());
            assert_eq!(scene.status(directory), "");
        }
    }
}

#[test]
fn no_tree_writes_into_a_store() {
    let scene = edited("mkdir s; echo junk > s/head", ":");
    scene.dagsync("--store out/s init");
    assert!(matches!(scene.update("out", |it| it.force = true), Err(Error::Collides { .. })));
    scene.dagsync("--store out/s verify");
}

#[test]
fn a_bad_block_changes_nothing() {
    let scene = edited("echo fine > a; rm b; echo lost > d/c", ":");
    scene.store.discard(&[HashFn::default().hash(b"lost\n")]).unwrap();
    assert!(matches!(scene.update("out", |_| {}), Err(Error::BadBlock { .. })));
    assert_eq!(scene.status("out"), "");
    assert_eq!(scene.sh("find out -name '.*'"), "");
}

#[test]
fn keeping_going_saves_what_a_lost_shard_leaves_and_deletes_nothing_on_its_account() {
    let scene = Scene::in_memory();
    let fill = |content| (0..1100).for_each(|i| scene.write(&format!("src/{i:0>250}"), content));
    fill("old");
    scene.snapshot();
    scene.update("old", |_| {}).unwrap();
    fill("new");
    let top = scene.store.block(&scene.snapshot().tree).unwrap();
    let links = dagsync::format::dag_pb::Node::decode(&top).unwrap().links;
    let shard = links.iter().find(|link| link.name.unwrap().len() == 2).unwrap();
    scene.store.discard(&[*shard.link.to_cid().unwrap().hash()]).unwrap();

    let done = scene.update("out", |it| it.keep_going = true).unwrap();
    assert!(done.failed.len() == 1 && (1080..1100).contains(&done.written.files), "{done:?}");
    assert!(matches!(scene.update("old", |it| it.keep_going = true), Err(Error::BadBlock { .. })));
    assert_eq!(scene.status("old"), "");
}

#[test]
fn an_edit_that_is_made_during_the_update_survives() {
    let scene = edited("echo theirs > a; rm b; touch new", ":");
    let meddle = || _ = scene.sh("cd out; for f in a b new; do echo late > $f; done");
    assert!(
        matches!(update_while(&scene, meddle), Err(Error::Collides { paths, .. }) if paths.len() == 3)
    );
    assert_eq!(scene.sh("cd out; cat a b new"), "late\n".repeat(3));
}

#[test]
fn a_symlink_that_appears_during_the_update_is_not_followed() {
    let scene = edited("echo theirs > d/e/f; rm d/c", ":");
    let meddle = || _ = scene.sh("mv out/d outside; ln -s ../outside out/d");
    assert!(update_while(&scene, meddle).is_err());
    assert_eq!(scene.sh("cat outside/c outside/e/f"), "d/c\nd/e/f\n");
}

#[test]
fn a_directory_stands_in_for_the_tree_that_gc_took() {
    let scene = Scene::new();
    scene.sh("mkdir src/d; echo 1 > src/d/a");
    scene.dagsync("snapshot src --name one");
    scene.dagsync("restore one out");
    scene.dagsync("restore one edited");
    scene.sh("echo 2 > src/d/a; echo mine > edited/d/a");
    for line in ["snapshot src --name two", "rm one", "gc --now", "restore two out"] {
        scene.dagsync(line);
    }
    let refused = crate::support::failure(scene.try_dagsync("restore two edited"), 1);
    assert!(refused.contains("no longer in the store"), "{refused}");
    scene.dagsync("restore two edited --force");
    ["out", "edited"].into_iter().for_each(|it| scene.assert_same("src", it));
}

#[test]
fn an_update_reads_what_changed_and_no_more() {
    struct Counting<'a>(&'a dagsync::MemoryStore, std::sync::atomic::AtomicUsize);
    impl dagsync::store::Wrapper for Counting<'_> {
        type Inner = dagsync::MemoryStore;

        fn inner(&self) -> &Self::Inner {
            self.0
        }

        fn get(
            &self,
            keys: &[dagsync::Multihash],
            budget: usize,
        ) -> dagsync::StoreResult<Vec<Option<dagsync::Bytes>>> {
            self.1.fetch_add(keys.len(), std::sync::atomic::Ordering::Relaxed);
            self.0.get(keys, budget)
        }
    }

    let scene = Scene::in_memory();
    (0..100).for_each(|i| scene.write(&format!("src/{i}/file"), i.to_string()));
    (0..11_000).for_each(|i| scene.write(&format!("src/sharded/{i}"), ""));
    scene.snapshot();
    scene.update("out", |_| {}).unwrap();
    scene.write("src/sharded/7", "edited");
    scene.snapshot();

    let mut options = Restore::new(name("main"), scene.at("out"));
    options.cache = Some(scene.at("cache"));
    let store = Counting(&scene.store, 0.into());
    assert_eq!(files::restore(&store, &options).unwrap().written.files, 1);
    assert!(store.1.into_inner() <= 12);
    assert_eq!(fs::read(scene.at("out/sharded/7")).unwrap(), b"edited");
}

#[test]
fn an_untracked_empty_directory_is_not_replaced() {
    let scene = edited("echo file > n", "mkdir n");
    assert!(matches!(scene.update("out", |_| {}), Err(Error::Collides { .. })));
}

#[test]
fn edits_whose_name_has_been_deleted_are_not_overwritten() {
    let scene = edited("echo theirs > b", "echo mine > a");
    let saved = scene.try_snapshot("out", "mine").unwrap().change;
    scene.store.bind(&[dagsync::Swap { name: saved.name, old: saved.new, new: None }]).unwrap();
    assert!(matches!(scene.update("out", |_| {}), Err(Error::Forgotten(_))));
    assert_eq!(scene.sh("cat out/a").trim(), "mine");
}

#[test]
fn a_cancelled_update_leaves_no_directory_that_it_made() {
    let scene = edited("echo new > d/c", "rm -r d");
    let mut options = Restore::new(name("main"), scene.at("out"));
    options.cache = Some(scene.at("cache"));
    files::restore_with(&scene.store, &options, |_| ControlFlow::Break(())).unwrap_err();
    assert!(!scene.at("out/d").exists());
}

#[test]
fn force_reopens_a_top_that_an_earlier_tree_closed() {
    let scene = edited("chmod 700 .", ":");
    scene.update("out", |_| {}).unwrap();
    assert_eq!(scene.sh("stat -c %a out; chmod 755 src").trim(), "700");
    scene.snapshot();
    scene.update("out", |it| it.force = true).unwrap();
    assert_eq!(scene.sh("stat -c %a out; mkdir out/lost+found").trim(), "755");
    assert_eq!(scene.status("out"), "");
}
