//! A hub behind nginx, set up as `docs/web.md` says.

use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use crate::common::dags::leaf;
use crate::nginx::Nginx;
use crate::watch::Watcher;
use crate::websocket::{ALICE, with_token, write_tokens};
use crate::world::{Running, World, fails, succeeds};

/// The documented `location`, in front of `server`, with an idle timeout of 5 seconds.
fn proxy(world: &World, server: &Running) -> Nginx {
    let (_, rest) = include_str!("../../docs/web.md").split_once("```nginx").unwrap();
    let documented = rest.split_once("```").unwrap().0;
    let location = documented.replace("127.0.0.1:4000", &server.address["ws://".len()..]);
    let timeouts = "proxy_read_timeout 5s; proxy_send_timeout 5s; send_timeout 5s;";
    Nginx::start(&world.path("nginx"), &format!("{timeouts} {location}"))
}

/// Alice's command, in which `@` stands for the hub.
fn alice(world: &World, nginx: &Nginx, line: &str) -> Command {
    let line = line.replace('@', &format!("wss://{}/hub", nginx.address));
    let mut command = with_token(world, ALICE, &line);
    command.env("SSL_CERT_FILE", &nginx.certificate);
    command
}

#[test]
#[ignore = "needs nginx"]
fn data_and_a_token_pass_through_tls() {
    let mut world = World::new();
    let tree = world.tree(4, 1_200_000);
    world.commit("a", "alice/main", tree.root());
    write_tokens(&world);
    let server = world.serve("hub serve --listen ws://0 --tokens tokens");
    let nginx = proxy(&world, &server);

    succeeds(&mut alice(&world, &nginx, "a push @"));
    succeeds(&mut alice(&world, &nginx, "b pull @"));
    world.ok("b verify");
    assert_eq!(world.ok("b refs"), world.ok("a refs"));

    let stranger = Nginx::start(&world.path("stranger"), "");
    let mut distrustful = alice(&world, &nginx, "b pull @");
    fails(distrustful.env("SSL_CERT_FILE", &stranger.certificate), 1, "invalid peer certificate");
    fails(&mut alice(&world, &stranger, "b pull @"), 1, "HTTP 404");
    drop(server);
    fails(&mut alice(&world, &nginx, "b pull @"), 1, "HTTP 502");
}

#[test]
#[ignore = "needs nginx"]
fn a_watcher_follows_through_pushes_silence_a_gc_and_a_restart() {
    let world = World::new();
    write_tokens(&world);
    let server = world.serve("hub serve --listen ws://0 --tokens tokens");
    let nginx = proxy(&world, &server);
    let env = [("DAGSYNC_TOKEN", ALICE), ("SSL_CERT_FILE", nginx.certificate.to_str().unwrap())];
    let mut watcher = Watcher::with_env(&world, "b", &format!("wss://{}/hub", nginx.address), &env);
    assert!(watcher.next().is_empty());

    let push = |edit: usize| {
        world.commit("a", "alice/main", leaf(&world.memory, edit));
        succeeds(&mut alice(&world, &nginx, "a push @"));
        let status = if edit == 0 { "created" } else { "fast-forward" };
        [format!("{status} alice/main {}", world.target("a", "alice/main").unwrap())]
    };
    let mut follows = |edit| assert_eq!(push(edit), *watcher.next());
    (0..100).for_each(&mut follows);
    thread::sleep(Duration::from_secs(30));
    follows(100);
    world.ok("hub gc --now");
    follows(101);
    let complaints = || fs::read_to_string(world.path("b.log")).unwrap();
    assert!(!complaints().contains("trying again"), "one connection must carry all of that");

    let again = format!("hub serve --listen {} --tokens tokens", server.address);
    drop(server);
    let has_retried = |_| {
        thread::sleep(Duration::from_millis(50));
        complaints().lines().any(|line| line.contains("HTTP 502") && line.contains("trying again"))
    };
    assert!((0..1200).any(has_retried), "{}", complaints());
    let _server = world.serve(&again);
    follows(102);
    world.ok("b verify");
    assert_eq!(world.ok("b refs"), world.ok("a refs"));
}
