//! Sources whose disks are not mounted.

use dagsync::files::{self, Error};

use crate::common::name;
use crate::support::{DAGSYNC, Scene, failure, settle, stdout};

#[test]
fn a_source_that_looks_unmounted_is_refused_under_any_name() {
    for bare in [
        "mkdir src",
        "mkdir -p src/lost+found",
        "mkdir -p src/inner/mount",
        "mkdir src; echo x > src/.DS_Store",
        "mv under src",
    ] {
        let scene = Scene::new();
        scene.write("src/file", "only copy");
        scene.write("under/stray", "written while nothing was mounted");
        settle();
        scene.snapshot();
        scene.sh(&format!("mv src unmounted; {bare}"));
        let mut options = scene.options("src", "tonight");
        options.force = true;
        for _ in 0..2 {
            assert!(matches!(files::snapshot(&scene.store, &options), Err(Error::Emptied(_))));
        }
        assert_eq!(scene.store.target(&name("tonight")), None);
        options.allow_empty = true;
        files::snapshot(&scene.store, &options).unwrap();
        scene.try_snapshot("src", "tomorrow").unwrap();
    }
}

#[test]
fn so_is_one_behind_a_symlink_and_a_directory_just_under_the_top() {
    let cases = [
        ("disk/now", "mv disk away; mkdir -p disk/now"),
        ("disk", "mv disk/real away; mkdir disk/real"),
    ];
    for (source, unmount) in cases {
        let scene = Scene::new();
        scene.sh("mkdir -p disk/real; echo x > disk/real/file; ln -s real disk/now");
        scene.try_snapshot(source, "one").unwrap();
        scene.sh(unmount);
        assert!(matches!(scene.try_snapshot(source, "two"), Err(Error::Emptied(_))), "{unmount}");
    }
}

#[test]
fn deleting_files_or_building_afresh_is_no_such_case() {
    let scene = Scene::new();
    scene.sh("mkdir src/a src/b; echo x > src/a/file; echo x > src/b/file");
    for change in [":", "rm src/a/file", "rm -r src/b", "rm -r src; mkdir src; echo y > src/other"]
    {
        scene.sh(change);
        scene.snapshot();
    }
}

#[test]
#[ignore = "needs root"]
fn a_mount_point_below_the_top_is_watched_however_it_goes() {
    let cases = [
        ("mount -t tmpfs none $at", ":"),
        ("mkdir $at/under; mount -t tmpfs none $at", ":"),
        ("mount -t tmpfs none $at", "rmdir src/media/disk"),
        ("mkdir real; mount --bind real $at", ":"),
    ];
    for (mount, after) in cases {
        let scene = Scene::new();
        let mounted = format!(
            "at=src/media/disk; mkdir -p $at; touch src/file; {mount}; touch $at/file
            '{DAGSYNC}' snapshot src --name main; '{DAGSYNC}' snapshot src --name lite --exclude disk"
        );
        stdout(scene.command("unshare").args(["-m", "sh", "-ec", &mounted]).output().unwrap());
        scene.sh(after);
        scene.dagsync("snapshot src --name lite --exclude disk");
        let message = failure(scene.try_dagsync("snapshot src --name main"), 1);
        assert!(message.contains("\"src/media/disk\" had content"), "{message}");
    }
}
