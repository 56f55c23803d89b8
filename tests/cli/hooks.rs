//! `serve --check` and `--after`.

use std::fs;

use crate::world::{Running, World, fails, succeeds};

/// A store `mine` with a snapshot under each of `names`, of a file that holds the name.
fn with_names(names: &[&str]) -> World {
    let world = World::new();
    fs::create_dir(world.path("dir")).unwrap();
    for name in names {
        fs::write(world.path("dir/file"), name).unwrap();
        succeeds(world.command("mine snapshot dir --name").arg(name));
    }
    world
}

fn hub(world: &World, arguments: &str) -> Running {
    world.start(world.shell(&format!(
        "exec dagsync --store hub serve --listen 0 --allow push,delete {arguments}"
    )))
}

#[test]
fn a_check_reads_the_new_data_and_denies_with_its_own_words() {
    let world = with_names(&["bad", "good"]);
    let check = r#"cd /; ! dagsync cat "$DAGSYNC_NEW" --path /file | grep -q bad || { printf "no \033[1mbad\nfiles\n" >&2; false; }"#;
    let hub = hub(&world, &format!("--check '{check}'"));
    let push = format!("mine push {}", hub.address);
    world.fails(&push, 3, "bad: denied by the server: no \\u{1b}[1mbad; files");
    assert_eq!(world.target("hub", "good"), world.target("mine", "good"));
    assert_eq!(world.target("hub", "bad"), None);

    let json = world.fails(&format!("{push} --json"), 3, "");
    let change = &serde_json::from_str::<serde_json::Value>(&json).unwrap()["changes"][0];
    assert_eq!((change["status"].as_str(), change["reason"].is_string()), (Some("denied"), true));
}

#[test]
fn a_name_reaches_the_hooks_only_through_the_environment() {
    let name = "a'\"; $(touch owned) `touch owned`";
    let world = with_names(&[name]);
    let log = r#"printf "%s|%s|%s\n" "$DAGSYNC_NAME" "$DAGSYNC_OLD" "$DAGSYNC_NEW""#;
    let hub = hub(&world, &format!("--check '{log} >> checked' --after '{log} >> heard; false'"));
    let (push, target) =
        (format!("mine push {}", hub.address), world.target("mine", name).unwrap());
    world.ok(&push);
    world.ok(&push);
    succeeds(world.command("mine rm").arg(name));
    world.ok(&format!("{push} --mirror --allow-empty"));

    let expected = format!("{name}||{target}\n{name}|{target}|\n");
    for file in ["checked", "heard"] {
        assert_eq!(fs::read_to_string(world.path(file)).unwrap(), expected);
    }
    assert!(!world.path("owned").exists());
    assert!(fs::read_to_string(world.path("server.log")).unwrap().contains("--after failed"));
}

#[test]
fn a_check_that_hangs_is_killed_with_its_children_and_denies() {
    let world = with_names(&["main"]);
    let hub =
        hub(&world, "--check 'exec 9> lock; flock 9; sleep 600 & sleep 600' --check-timeout 1s");
    world.fails(&format!("mine push {}", hub.address), 3, "the check timed out");
    succeeds(&mut world.shell("flock -w 60 lock true"));
    assert_eq!(world.target("hub", "main"), None);
}

#[test]
fn a_check_may_say_much_or_nothing_and_leave_a_process_behind() {
    let world = with_names(&["loud", "silent", "fine"]);
    let check = r#"case $DAGSYNC_NAME in loud) yes | head -c 9999999 >&2; false;; silent) exit 7;; *) sleep 5 & esac"#;
    let hub = hub(&world, &format!("--check '{check}'"));
    let push = &mut world.command(&format!("mine push {}", hub.address));
    fails(push, 3, "silent: denied by the server: the check failed (exit status: 7)");
    assert!(push.output().unwrap().stderr.len() < 1000);
    assert!(world.target("hub", "fine").is_some());
}

#[test]
fn a_deletion_is_checked() {
    let world = with_names(&["keep", "main"]);
    let hub = hub(
        &world,
        r#"--check '[ "$DAGSYNC_NEW" ] || { echo nothing is deleted here >&2; false; }'"#,
    );
    world.ok(&format!("mine push {}", hub.address));
    world.ok("mine rm keep");
    world.fails(
        &format!("mine push {} --mirror", hub.address),
        3,
        "keep: denied by the server: nothing is",
    );
    assert!(world.target("hub", "keep").is_some());
}
