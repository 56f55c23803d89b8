//! What `snapshot`, `restore` and `ls` print, and how they end.

use std::os::unix::process::CommandExt;
use std::process::Output;

use crate::support::{DAGSYNC, Scene, stdout};

#[track_caller]
fn failure(output: Output, status: i32) -> String {
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(status), "{stderr}");
    stderr
}

#[test]
fn ls_shows_modes_sizes_and_inert_names() {
    let scene = Scene::new();
    scene.write("src/dir/\x1b[2Jfile", "12345");
    scene.write("src/key", "123");
    scene.chmod("src/key", 0o600);
    std::os::unix::fs::symlink("key", scene.at("src/link")).unwrap();
    scene.dagsync("snapshot src --name main");
    assert_eq!(scene.dagsync("ls main"), "0755\t-\tdir/\n0600\t3\tkey\n0777\t-\tlink -> key\n");
    assert_eq!(scene.dagsync("ls main --path dir/"), "0644\t5\t\\u{1b}[2Jfile\n");
    assert_eq!(scene.json("ls main --path dir")["entries"][0]["name"], "\x1b[2Jfile");
}

#[test]
fn listings_keep_every_script_and_escape_what_would_reorder_a_line() {
    let scene = Scene::new();
    let (text, long) = ("हिन्दी-cafe\u{301}", "x/".repeat(400));
    std::os::unix::fs::symlink(&long, scene.at("src").join(text)).unwrap();
    scene.dagsync(&format!("snapshot src --name main -m {text}"));
    assert_eq!(scene.dagsync("ls main"), format!("0777\t-\t{text} -> {long}\n"));
    assert!(scene.dagsync("log main").ends_with(&format!("\t{text}\n")));

    let bound = scene.dagsync("bind a\u{202e}b main");
    for listing in [bound, scene.dagsync("refs"), scene.dagsync("reflog")] {
        assert!(listing.contains(r"a\u{202e}b") && !listing.contains('\u{202e}'), "{listing}");
    }
    assert!(scene.json("refs")["refs"]["a\u{202e}b"].is_string());
}

#[test]
fn the_store_is_never_snapshotted() {
    let scene = Scene::new();
    scene.write("src/file", "content");
    std::os::unix::fs::symlink("src", scene.at("alias")).unwrap();
    for status in ["created", "unchanged"] {
        let done = scene.json("--store alias/store snapshot src --name main");
        assert_eq!((&done["changes"][0]["status"], &done["files"]), (&status.into(), &1.into()));
    }
    for directory in ["src/store", "src/store/data"] {
        let output = scene.try_dagsync(&format!("--store src/store snapshot {directory} --name x"));
        assert!(failure(output, 1).contains("is part of the store"));
    }
}

#[test]
fn a_mistake_leaves_no_store_behind() {
    let scene = Scene::new();
    scene.write("file", "");
    assert!(failure(scene.try_dagsync("snapshot typo --name main"), 1).contains("\"typo\""));
    assert!(failure(scene.try_dagsync("snapshot file --name main"), 1).contains("\"file\""));
    failure(scene.try_dagsync("snapshot src --name main --exclude ["), 2);
    failure(scene.try_dagsync("restore main out"), 1);
    failure(scene.try_dagsync("ls main"), 1);
    assert!(!scene.at(".dagsync").exists() && !scene.at("out").exists());
}

#[test]
fn a_pull_that_moves_the_name_makes_the_next_snapshot_exit_3() {
    let scene = Scene::new();
    scene.write("src/file", "mine");
    scene.dagsync("snapshot src --name main");
    scene.dagsync("--store theirs pull .dagsync");
    scene.dagsync("--store theirs restore main work");
    scene.write("work/file", "theirs");
    scene.dagsync("--store theirs snapshot work --name main");
    scene.dagsync("pull theirs");

    let message = failure(scene.try_dagsync("snapshot src --name main"), 3);
    assert!(message.contains("has moved") && message.contains("--force"), "{message}");
    let output = scene.try_dagsync("--json snapshot src --name main");
    let document: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(document["changes"][0]["status"], "conflict");
    scene.dagsync("snapshot src --name main --force");
    assert_eq!(scene.dagsync("log main").lines().count(), 3);
}

#[test]
fn an_ordinary_user_is_stopped_by_what_they_cannot_read_and_not_by_modes_they_restore() {
    let scene = Scene::new();
    // Root can read anything, so it acts as another user, who needs a way to the program.
    std::fs::copy(DAGSYNC, scene.at("dagsync")).unwrap();
    scene.chmod("", 0o777);
    let run = |args: &str| {
        let mut command = scene.command("sh");
        if rustix::process::geteuid().is_root() {
            command.uid(65534).gid(65534);
        }
        command.args(["-c", &format!("umask 077; ./dagsync {args}")]).output().unwrap()
    };

    scene.write("src/sub/secret", "content");
    for path in ["src/sub/secret", "src/sub"] {
        scene.chmod(path, 0);
        let message = failure(run("snapshot src --name main"), 1);
        assert!(
            message.contains(&format!("cannot read \"{path}\": Permission denied")),
            "{message}"
        );
        scene.chmod(path, 0o555);
    }
    assert_eq!(stdout(run("refs")), "");
    stdout(run("snapshot src --name main"));
    stdout(run("restore main out"));
    assert_eq!(["out", "out/sub", "out/sub/secret"].map(|p| scene.mode(p)), [0o755, 0o555, 0o555]);

    // Under root, this directory is somebody else's, and so keeps its mode.
    scene.mkdir("volume");
    scene.chmod("volume", 0o777);
    stdout(run("restore main volume"));
    assert_eq!(scene.read("volume/sub/secret"), b"content");
    ["src/sub", "out/sub", "volume/sub"].into_iter().for_each(|path| scene.chmod(path, 0o755));
}
