//! A hub behind nginx, set up as `docs/web.md` says.

use std::process::Command;

use crate::nginx::Nginx;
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
