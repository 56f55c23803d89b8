//! `pull --watch`.

use std::fs;
use std::io::{BufRead, BufReader, Lines};
use std::net::TcpListener;
use std::process::{Child, ChildStdout, Command, Stdio};

use dagsync::disk::DiskStore;
use dagsync::net::{Server, ServerLimits};
use dagsync::{Capabilities, Capability, Policy};
use serde_json::Value;

use crate::common::with_caps;
use crate::world::{World, fails};

/// A watcher, killed when it is dropped, or after five minutes if it hangs.
pub(crate) struct Watcher(Child, Lines<BufReader<ChildStdout>>);

impl Watcher {
    fn start(world: &World, store: &str, arguments: &str) -> Self {
        Self::with_env(world, store, arguments, &[])
    }

    pub(crate) fn with_env(
        world: &World,
        store: &str,
        arguments: &str,
        env: &[(&str, &str)],
    ) -> Self {
        let line = format!(
            "exec timeout 300 dagsync --store {store} pull {arguments} --watch --json 2> {store}.log"
        );
        let mut child =
            world.shell(&line).envs(env.iter().copied()).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        Self(child, lines)
    }

    /// The changes of its next report, as "STATUS NAME TARGET".
    #[track_caller]
    pub(crate) fn next(&mut self) -> Vec<String> {
        let report: Value = serde_json::from_str(&self.1.next().unwrap().unwrap()).unwrap();
        let words = |it: &Value| {
            ["status", "name", "new"].map(|key| it[key].as_str().unwrap_or("-")).join(" ")
        };
        report["changes"]
            .as_array()
            .unwrap_or_else(|| panic!("{report}"))
            .iter()
            .map(words)
            .collect()
    }

    /// Checks that its next report is of `main` getting to where the store `of` has it.
    #[track_caller]
    fn follows(&mut self, world: &World, status: &str, of: &str) {
        assert_eq!(self.next(), [format!("{status} main {}", world.target(of, "main").unwrap())]);
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        _ = Command::new("kill").arg(self.0.id().to_string()).status();
        _ = self.0.wait();
    }
}

fn edit(world: &World, store: &str, text: &str) {
    fs::create_dir_all(world.path("site")).unwrap();
    fs::write(world.path("site/index"), text).unwrap();
    world.ok(&format!("{store} snapshot site --name main"));
}

#[test]
fn a_watcher_sees_pushes_and_the_moves_of_other_processes_over_each_transport() {
    for listen in ["0", "ws://127.0.0.1:0", ""] {
        let world = World::new();
        edit(&world, "hub", "1");
        let hub = (!listen.is_empty())
            .then(|| world.serve(&format!("hub serve --listen {listen} --allow push")));
        let remote = hub.as_ref().map_or("hub", |hub| &hub.address);
        let mut watcher = Watcher::start(&world, "copy", remote);
        watcher.follows(&world, "created", "hub");

        edit(&world, "hub", "2");
        watcher.follows(&world, "fast-forward", "hub");
        world.ok("mine pull hub");
        world.ok("mine restore main site --force");
        edit(&world, "mine", "3");
        world.ok(&format!("mine push {remote}"));
        watcher.follows(&world, "fast-forward", "mine");
        assert_eq!(fs::read_to_string(world.path("copy.log")).unwrap(), "");
    }
}

#[test]
fn with_after_and_restore_it_keeps_a_directory_up_to_date_even_after_a_stop() {
    let world = World::new();
    edit(&world, "hub", "1");
    world.ok("copy pull hub");
    let mut fifo = world
        .shell("mkfifo restored; exec cat <> restored")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut restored = BufReader::new(fifo.stdout.take().unwrap()).lines();
    let after = r#"dagsync restore "$DAGSYNC_NAME" live; until [ -p restored ]; do :; done; echo "$(cat live/index)" > restored"#;
    let _watcher = Watcher::start(&world, "copy", &format!("hub main --after '{after}'"));
    assert_eq!(restored.next().unwrap().unwrap(), "1");
    edit(&world, "hub", "2");
    assert_eq!(restored.next().unwrap().unwrap(), "2");
    // This move finds the watcher's store up to date, and its directory not.
    world.ok("copy restore main site --force");
    edit(&world, "copy", "3");
    world.ok("copy push hub");
    assert_eq!(restored.next().unwrap().unwrap(), "3");
    fifo.kill().and_then(|()| fifo.wait()).unwrap();
}

#[test]
fn it_waits_for_a_server_and_a_name_and_outlasts_a_restart() {
    let world = World::new();
    world.ok("hub init");
    let mut watcher = Watcher::start(&world, "copy", "unix:socket main");
    let mut hub = world.serve("hub serve --listen unix:socket");
    assert!(watcher.next().is_empty());
    for (text, status) in [("1", "created"), ("2", "fast-forward")] {
        drop(hub);
        edit(&world, "hub", text);
        hub = world.serve("hub serve --listen unix:socket");
        watcher.follows(&world, status, "hub");
    }
    assert!(fs::read_to_string(world.path("copy.log")).unwrap().contains("trying again"));
}

#[test]
fn a_failure_that_will_not_pass_ends_it() {
    let world = World::new();
    world.ok("hub init --hash blake3");
    world.ok("copy init");
    world.fails("copy pull hub --watch", 1, "different hash functions");
    world.fails("copy pull nowhere --watch", 1, "nowhere");
    fails(world.command("copy pull host:store --watch").env("DAGSYNC_SSH", "false"), 1, "host");
    world.fails("copy pull hub --after true", 2, "--watch");
}

#[test]
fn waiting_watchers_keep_no_client_out_and_no_garbage_in() {
    let world = World::new();
    edit(&world, "hub", "1");
    let hub = world.serve("hub serve --listen 0 --max-connections 1 --max-watchers 3");
    let join = |store| {
        let mut watcher = Watcher::start(&world, store, &format!("{} main", hub.address));
        watcher.follows(&world, "created", "hub");
        watcher
    };
    let mut watchers = ["a", "b", "c"].map(join);
    world.ok(&format!("other pull {}", hub.address));
    edit(&world, "hub", "2");
    watchers.iter_mut().for_each(|watcher| watcher.follows(&world, "fast-forward", "hub"));
    assert!(
        ["a", "b", "c"]
            .iter()
            .all(|it| fs::read(world.path(&format!("{it}.log"))).unwrap().is_empty())
    );

    // One too many is told so, and gets each move when it tries again.
    let mut late = join("d");
    edit(&world, "hub", "3");
    late.follows(&world, "fast-forward", "hub");
    assert!(fs::read_to_string(world.path("d.log")).unwrap().contains("number of watchers"));

    // The store was created by the watcher, which still runs.
    watchers[0].follows(&world, "fast-forward", "hub");
    world.ok("a rm main");
    world.ok("a gc --now");
    let mut files = fs::read_dir(world.path("a/data")).unwrap().map(|file| file.unwrap().path());
    assert!(files.all(|file| file.extension().unwrap() == "idx"));
}

#[test]
fn a_server_that_knows_no_watch_is_polled() {
    let world = World::new();
    edit(&world, "hub", "1");
    let older = Capabilities::default().without(Capability::Watch).without(Capability::Select);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let server =
        Server::new(listener, Policy::default().config(with_caps(older)), ServerLimits::default())
            .unwrap();
    let (stopper, store) = (server.stopper(), DiskStore::open(world.path("hub")).unwrap());
    let (log, polls) = std::sync::mpsc::channel();
    std::thread::spawn(move || server.run(|| store.session(), |served| _ = log.send(served)));

    let mut watcher = Watcher::start(&world, "copy", &format!("tcp://{address} main"));
    watcher.follows(&world, "created", "hub");
    assert!(polls.iter().take(2).all(|poll| poll.outcome.is_ok()));
    edit(&world, "hub", "2");
    watcher.follows(&world, "fast-forward", "hub");
    stopper.stop();
}
