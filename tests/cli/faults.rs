//! Each fault gives one clear sentence and the right status.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use dagsync::wire::Message;

use crate::common::dags::leaf;
use crate::world::{BIN, World, fails, succeeds};

/// A port on which one client gets `greeting`, and then silence.
fn port_that_says(greeting: Vec<u8>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("tcp://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        stream.write_all(&greeting).unwrap();
        stream.read_to_end(&mut Vec::new())
    });
    address
}

/// Runs `line` with an ssh that runs `prelude`, and then the remote command in a local shell.
fn over_fake_ssh(world: &World, prelude: &str, line: &str) -> Command {
    fs::write(
        world.path("ssh"),
        format!("{prelude}\nfor last; do :; done\nexec sh -c \"$last\"\n"),
    )
    .unwrap();
    let mut command = world.command(line);
    command.env("DAGSYNC_SSH", "sh ssh").env("DAGSYNC_REMOTE_BIN", BIN);
    command
}

#[test]
fn a_port_that_speaks_another_protocol_or_none() {
    let world = World::new();
    world.fails(
        &format!("s pull {}", port_that_says(b"SSH-2.0-OpenSSH\r\n".into())),
        1,
        "began with \"SSH-2.0-OpenSSH\"",
    );
    world.fails(
        &format!("s pull {} --timeout 200ms", port_that_says(vec![])),
        1,
        "timed out; check that a dagsync server",
    );
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    world.fails(&format!("s pull tcp://{closed}"), 1, "cannot connect");
    assert!(!world.path("s").exists());
}

#[test]
fn text_from_a_peer_cannot_drive_the_terminal() {
    let world = World::new();
    let error =
        Message::Error { code: "\x1b[2J".into(), message: "\x1b]0;owned\x07\nsecond line".into() };
    world.fails(
        &format!("s pull {}", port_that_says(error.to_frame())),
        1,
        r"\u{1b}]0;owned\u{7}\nsecond line",
    );
    fails(
        &mut over_fake_ssh(&world, r"printf 'error: \033[2J\n' >&2; exit 1", "s pull host:a"),
        1,
        r"\u{1b}[2J",
    );

    world.write_car("x.car", leaf(&world.memory, "x"));
    succeeds(world.command("s import x.car --commit -m").arg("\x1b[2J\u{9b}2J"));
    for line in ["s log x", "s log x --json"] {
        assert!(!world.ok(line).trim_end().contains(['\x1b', '\u{9b}']));
    }
}

#[test]
fn faults_behind_ssh() {
    let world = World::new();
    world.commit("a", "main", leaf(&world.memory, "file"));
    fails(&mut over_fake_ssh(&world, "echo Welcome!", "s pull host:a"), 1, "login shell");
    fails(
        &mut over_fake_ssh(&world, "", "s pull host:a --remote-bin no-such-dagsync"),
        1,
        "not installed there",
    );
    fails(&mut over_fake_ssh(&world, "", "s pull host:typo"), 1, "there is no store at \"typo\"");
    fails(
        &mut over_fake_ssh(&world, "echo 'Permission denied' >&2; exit 255", "a push host:b"),
        1,
        "Permission denied",
    );
    fails(
        world.command("s pull host:a").env("DAGSYNC_SSH", "no-such-ssh"),
        1,
        "cannot run \"no-such-ssh\"",
    );
}

#[test]
fn an_absent_store_is_not_found_however_it_is_reached() {
    let world = World::new();
    for remote in ["typo", "host:typo"] {
        let document =
            fails(&mut over_fake_ssh(&world, "", &format!("s pull {remote} --json")), 1, "");
        assert!(document.contains(r#""code":"NOT_FOUND""#), "{document}");
    }
}

#[test]
fn the_far_end_of_ssh_waits_as_long_and_takes_as_large_a_block_as_this_end() {
    let world = World::new();
    world.commit("a", "main", world.memory.add(dagsync::Codec::RAW, vec![1; 65 << 20]));
    std::os::unix::fs::symlink(BIN, world.path("in-home")).unwrap();
    for (timeout, passed_on) in [("0", "0s"), ("1m", "600s"), ("2h", "7200s")] {
        let line = format!("a push host:b --remote-bin ~/in-home --timeout {timeout}");
        succeeds(&mut over_fake_ssh(&world, r#"echo "$@" > line"#, &line));
        let line = fs::read_to_string(world.path("line")).unwrap();
        assert!(line.contains(&format!("--idle-timeout {passed_on} ")), "{line}");
    }
}

#[test]
fn the_wording_of_an_error_behind_ssh_decides_nothing() {
    let world = World::new();
    let code = |prelude| {
        let document = fails(&mut over_fake_ssh(&world, prelude, "s pull host:typo --json"), 1, "");
        serde_json::from_str::<serde_json::Value>(&document).unwrap()["error"]["code"].clone()
    };
    assert_eq!(code("exec 2> /dev/null"), "NOT_FOUND");
    assert_eq!(code("echo 'error: there is no store' >&2; exit 1"), "FAILED");
    let translated = "echo 'Konto gesperrt' >&2; exit 1";
    fails(&mut over_fake_ssh(&world, translated, "s pull host:a"), 1, "Konto gesperrt");
}

#[test]
#[ignore = "needs ssh"]
fn a_hosts_settings_for_logins_are_overridden() {
    let world = World::new();
    world.commit("a", "main", leaf(&world.memory, "file"));
    let settings = "RequestTTY force\nRemoteCommand tmux\nForwardAgent yes\nPermitLocalCommand yes";
    fs::write(world.path("config"), settings).unwrap();
    // With -G, ssh prints what it would do and connects to nothing.
    succeeds(&mut over_fake_ssh(&world, r#"ssh -F config -G "$@" > used"#, "s pull localhost:a"));
    let used = fs::read_to_string(world.path("used")).unwrap();
    for setting in ["requesttty false", "forwardagent no", "permitlocalcommand no"] {
        assert!(used.contains(setting) && !used.contains("tmux"), "{used}");
    }
}

#[test]
fn a_remote_is_not_taken_for_a_local_store() {
    let world = World::new();
    for store in ["vault:backup", "me@vault:/srv/backup", "unix:socket"] {
        world.fails(&format!("{store} init"), 2, "put ./ before");
    }
    assert_eq!(fs::read_dir(world.path("")).unwrap().count(), 0);
    world.ok("./vault:backup init");
    assert!(world.path("vault:backup").is_dir());
}

#[test]
fn a_cut_behind_ssh_is_reported_as_a_cut() {
    let mut world = World::new();
    let tree = world.tree(10, 10_000);
    world.commit("a", "main", tree.root());
    world.ok("whole pull a --record session");
    let dying =
        "head -c 9000 session/server.bin; head -c 150 > /dev/null; echo closed >&2; exit 255";
    let document = fails(&mut over_fake_ssh(&world, dying, "b pull host:a --json"), 1, "");
    assert!(
        document.contains(r#""code":"CUT""#) && document.contains("closed; run the"),
        "{document}"
    );
}

#[test]
fn a_path_behind_ssh_stays_text() {
    let world = World::new();
    world.commit("a", "main", leaf(&world.memory, "file"));
    for path in ["$(touch owned); `touch owned` 'x\" *", "--help", "a:b"] {
        succeeds(over_fake_ssh(&world, "", "a push").arg(format!("host:{path}")));
        assert!(world.path(path).join("head").exists() && !world.path("owned").exists());
    }
}

/// A limit on the size of files fails writes as a full disk does, and needs no privilege.
#[test]
fn a_full_disk_at_either_end_loses_nothing() {
    const FULL: &str = "trap '' XFSZ; ulimit -f 4000";
    let mut world = World::new();
    let tree = world.tree(10, 100_000);
    world.commit("a", "main", tree.root());

    fails(&mut world.shell(&format!("{FULL}; dagsync --store b pull a")), 1, "File too large");
    fails(&mut world.shell(&format!("{FULL}; dagsync --store a push c")), 1, "File too large");
    fails(&mut over_fake_ssh(&world, FULL, "a push host:d"), 1, "File too large");
    for store in ["b", "c", "d"] {
        assert_eq!(world.target(store, "main"), None);
        assert!(world.json(&format!("{store} pull a"))["blocks"].as_u64() < Some(100));
        world.ok(&format!("{store} verify"));
    }

    fs::create_dir(world.path("out")).unwrap();
    fails(
        &mut world.shell(&format!("{FULL}; dagsync --store a export main -o out/x.car")),
        1,
        "File too large",
    );
    world.fails("a export main -o absent/x.car", 1, "No such file");
    world.fails("a export typo -o out/x.car", 1, "not found");
    assert_eq!(world.path("out").read_dir().unwrap().count(), 0);
}

#[test]
fn a_read_only_store_can_be_read_and_says_so_when_written() {
    let world = World::new();
    world.commit("frozen", "main", leaf(&world.memory, "file"));
    world.commit("a", "new", leaf(&world.memory, "new"));
    succeeds(&mut world.shell(&format!("cp '{BIN}' .; chmod -R a+rwX .; chmod -R a-w frozen")));
    let run = |line: &str| {
        let mut command = Command::new(world.path("dagsync"));
        command.current_dir(world.path("")).arg("--store").args(line.split(' '));
        // Permissions do not bind root.
        if world.path("a").metadata().unwrap().uid() == 0 {
            command.uid(65534).gid(65534);
        }
        command
    };
    for line in ["frozen verify", "frozen refs", "b pull frozen"] {
        succeeds(&mut run(line));
    }
    for line in
        ["frozen pull a", "a push frozen", "frozen rm main", "frozen gc", "frozen import next.car"]
    {
        fails(&mut run(line), 1, "is read-only");
    }
    succeeds(&mut world.shell("chmod -R u+w frozen"));
}
