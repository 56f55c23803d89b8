//! What `snapshot`, `restore` and `ls` print, and how they end.

use crate::support::{Scene, failure, noise, odd_names, stdout};

/// Flips a bit where the store holds `bytes`.
fn damage(scene: &Scene, bytes: &[u8]) {
    for file in scene.sh("find .dagsync -type f -name '*.car*'").lines() {
        let mut content = scene.read(file);
        if let Some(at) = content.windows(bytes.len()).position(|it| it == bytes) {
            content[at] ^= 1;
            return std::fs::write(scene.at(file), content).unwrap();
        }
    }
    panic!("no segment holds those bytes");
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
fn an_ordinary_user_is_not_stopped_by_modes_they_restore() {
    let scene = Scene::new();
    let run = |args: &str| scene.unprivileged(args);
    scene.write("src/sub/secret", "content");
    ["src/sub/secret", "src/sub"].into_iter().for_each(|path| scene.chmod(path, 0o555));
    stdout(run("snapshot src --name main"));
    stdout(run("restore main out"));
    scene
        .sh("chmod u+w src/sub; echo more > src/sub/new; chmod 644 src/sub/new; chmod u-w src/sub");
    stdout(run("snapshot src --name main"));
    stdout(run("restore main out"));
    scene.assert_same("src", "out");
    assert_eq!(["out", "out/sub", "out/sub/secret"].map(|p| scene.mode(p)), [0o755, 0o555, 0o555]);

    // Under root, this directory is somebody else's, and so keeps its mode.
    scene.mkdir("volume");
    scene.chmod("volume", 0o777);
    stdout(run("restore main volume"));
    assert_eq!(scene.read("volume/sub/secret"), b"content");
    ["src/sub", "out/sub", "volume/sub"].into_iter().for_each(|path| scene.chmod(path, 0o755));
}

#[test]
fn what_cannot_be_read_is_listed_and_keeps_its_last_version() {
    let scene = Scene::new();
    for path in ["fine", "file", "dir/inner", "ruled/private"] {
        scene.write(&format!("src/{path}"), "old");
    }
    scene.write("src/ruled/.dagsyncignore", "private");
    stdout(scene.unprivileged("snapshot src --name night/1"));
    for path in ["fine", "file", "dir/inner", "never"] {
        scene.write(&format!("src/{path}"), "new");
    }
    scene.sh("chmod 0 src/file src/dir src/never src/ruled/.dagsyncignore");

    for night in ["night/2", "night/3"] {
        let message = failure(scene.unprivileged(&format!("-q snapshot src --name {night}")), 3);
        for path in ["file", "dir", "never", "ruled"] {
            assert!(message.contains(&format!("cannot read \"src/{path}\": ")), "{message}");
        }
        let cat = |path| stdout(scene.unprivileged(&format!("cat {night} --path {path}")));
        assert_eq!(["fine", "file", "dir/inner"].map(cat), ["new", "old", "old"]);
        let all = stdout(scene.unprivileged(&format!("ls -r {night}")));
        assert!(!all.contains("never") && !all.contains("private"), "{all}");
    }
    scene.sh("chmod -R u+rwX,go+rX src");
    stdout(scene.unprivileged("snapshot src --name night/3"));
    assert_eq!(stdout(scene.unprivileged("cat night/3 --path file")), "new");
}

#[test]
fn a_whole_tree_is_listed_and_one_file_is_written_out() {
    let scene = Scene::new();
    let large = noise(1, 3_000_000);
    scene.write("src/a/large", &large);
    scene.write("src/b", "text\n");
    odd_names(&scene);
    scene.dagsync("snapshot src --name main");
    let all = scene.dagsync("ls -r main");
    let paths: Vec<_> = all.lines().map(|line| line.rsplit('\t').next().unwrap()).collect();
    assert_eq!(paths, ["a/", "a/large", "b", r"caf\xe9", r"\xff\xfe/", r"\xff\xfe/caf\xe9"]);
    assert!(scene.try_dagsync("cat main --path a/large").stdout == large);
    assert_eq!(scene.json("cat main --path b")["text"], "text\n");
    assert!(failure(scene.try_dagsync("cat main --path a"), 1).contains("\"/a\" is a directory"));
    assert!(failure(scene.try_dagsync("cat main --path c"), 1).contains("/c was not found"));
}

/// Has a bad block at two paths and one in the revision before, and the sound store `good`.
fn with_bad_blocks() -> Scene {
    let scene = Scene::new();
    let (lost, former) = (noise(1, 9000), noise(2, 9000));
    for (path, content) in
        [("a", &lost), ("sub/twin", &lost), ("was", &former), ("z", &noise(3, 9))]
    {
        scene.write(&format!("src/{path}"), content);
    }
    scene.dagsync("snapshot src --name main");
    scene.write("src/was", "replaced");
    scene.dagsync("snapshot src --name main");
    scene.dagsync("push good");
    [&lost, &former].into_iter().for_each(|payload| damage(&scene, &payload[..64]));
    scene
}

#[test]
fn restore_names_the_paths_of_a_bad_block() {
    let scene = with_bad_blocks();
    let message = failure(scene.try_dagsync("restore main out"), 1);
    assert!(
        message.contains(r#"affects "/a", "/sub/twin""#) && !scene.at("out").exists(),
        "{message}"
    );
}

#[test]
fn verify_names_the_paths_of_a_bad_block() {
    let report = String::from_utf8(with_bad_blocks().try_dagsync("verify").stdout).unwrap();
    assert!(
        report.ends_with("path\tmain\t/a\npath\tmain\t/sub/twin\npath\tmain~1\t/was\n"),
        "{report}"
    );
}

#[test]
fn keeping_going_saves_all_but_a_bad_block_and_a_repair_brings_the_rest() {
    let scene = with_bad_blocks();
    let message = failure(scene.try_dagsync("restore main out --keep-going"), 1);
    assert!(message.contains("out/a: ") && message.contains("out/sub/twin: "), "{message}");
    assert_eq!(scene.sh("cd out; find . | sort | xargs"), ". ./sub ./was ./z\n");
    assert_eq!(scene.dagsync("status out"), "D\ta\nD\tsub/twin\n");
    assert!(failure(scene.try_dagsync("snapshot out --name copy"), 3).contains("has not finished"));

    scene.dagsync("pull good --repair");
    assert_eq!(scene.json("restore main out")["files"], 2);
    scene.assert_same("src", "out");
}

#[test]
fn an_update_says_what_it_kept_and_what_collides() {
    let scene = Scene::new();
    scene.sh("echo 1 > src/a; echo 1 > src/b; echo 1 > src/c");
    scene.dagsync("snapshot src --name main");
    scene.dagsync("restore main out");
    scene.sh("echo 2 > src/a; rm src/c; echo mine > out/b; mkdir out/new");
    scene.dagsync("snapshot src --name main");
    assert_eq!(scene.dagsync("restore main out --dry-run"), "M\ta\nD\tc\n");
    assert_eq!(
        scene.dagsync("restore main out"),
        "restored 1 file (2 B), and removed 1 file\nkept 2 local changes:\nM\tb\nA\tnew/\n"
    );
    scene.write("src/b", "theirs");
    scene.dagsync("snapshot src --name main");
    assert!(failure(scene.try_dagsync("restore main out"), 3).starts_with("collides: out/b\n"));
    assert_eq!(scene.json("status out")["differences"][0]["path"], "b");
}

#[test]
fn damage_that_a_restore_or_a_reread_finds_is_mended_from_the_directory() {
    let payload = noise(1, 9000);
    for bytes in [&payload[..64], b"some name"] {
        for reread in [false, true] {
            let scene = Scene::new();
            scene.write("src/sub/some name", &payload);
            crate::support::settle();
            scene.dagsync("init --compress off");
            scene.dagsync("snapshot src --name one");
            damage(&scene, bytes);
            if !reread {
                failure(scene.try_dagsync("restore one out"), 1);
            }
            scene.dagsync(&format!(
                "snapshot src --name two{}",
                if reread { " --reread" } else { "" }
            ));
            scene.dagsync("restore two out");
            scene.assert_same("src", "out");
        }
    }
}

#[test]
fn a_snapshot_onto_a_damaged_revision_gives_the_ways_out() {
    let scene = Scene::new();
    scene.dagsync("init --compress off");
    scene.dagsync("snapshot src --name main -m remarkable");
    damage(&scene, b"remarkable");
    assert!(failure(scene.try_dagsync("snapshot src --name main"), 1).contains("dagsync rm main"));
}

#[test]
fn what_stands_in_for_an_unreadable_directory_follows_the_present_rules() {
    let scene = Scene::new();
    scene.sh("mkdir src/p; touch src/a src/p/plain src/p/secret.key; chmod -R a+rX src");
    stdout(scene.unprivileged("snapshot src --name full"));
    scene.chmod("src/p", 0);
    for (options, listed) in
        [("public --exclude *.key", "plain\n"), ("full", "plain\nsecret.key\n")]
    {
        failure(scene.unprivileged(&format!("snapshot src --name {options}")), 3);
        let name = options.split(' ').next().unwrap();
        assert_eq!(stdout(scene.unprivileged(&format!("ls {name} --path p | cut -f 3"))), listed);
    }
    scene.chmod("src/p", 0o755);
}
