//! SIGHUP, and signals that the parent has the command ignore.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use crate::world::{Running, World};

fn server(world: &World, prelude: &str) -> Running {
    world.ok("s init");
    let mut shell = world.shell(&format!("{prelude} dagsync --store s serve --listen unix:at"));
    let mut child = shell.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let address = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    Running { child, address }
}

#[test]
fn a_hangup_or_an_interrupt_stops_a_command_as_sigterm_does() {
    for signal in [Signal::HUP, Signal::INT] {
        let world = World::new();
        // The tests themselves may run under `nohup` or in the background, which a shell cannot undo.
        let mut server = server(&world, "exec env --default-signal=HUP,INT");
        kill_process(Pid::from_child(&server.child), signal).unwrap();
        assert!(server.child.wait().unwrap().success() && !world.path("at").exists());
    }
}

#[test]
fn an_ignored_signal_stays_ignored() {
    let world = World::new();
    let mut server = server(&world, "trap '' HUP INT; exec");
    for signal in [Signal::HUP, Signal::INT, Signal::INT] {
        kill_process(Pid::from_child(&server.child), signal).unwrap();
        world.ok(&format!("s refs {}", server.address));
    }
    kill_process(Pid::from_child(&server.child), Signal::TERM).unwrap();
    assert!(server.child.wait().unwrap().success());
}
