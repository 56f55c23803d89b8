//! Timing one command.

use std::fs;
use std::process::Command;
use std::time::Instant;

use crate::world::{World, succeeds};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sample {
    pub(crate) seconds: f64,
    /// All that crossed the loopback interface, with TCP's own bytes.
    pub(crate) wire_bytes: u64,
    /// The resident memory of the command's largest process.
    pub(crate) peak_kib: u64,
}

/// Runs `command` once, with nothing else waiting to be written to the disk.
fn time(world: &World, command: &Command) -> Sample {
    let mut timed = Command::new("/usr/bin/time");
    timed.args(["-f", "%M", "-o", "peak"]).arg(command.get_program()).args(command.get_args());
    timed
        .current_dir(world.path(""))
        .envs(command.get_envs().filter_map(|(key, value)| Some((key, value?))));
    succeeds(&mut world.shell("sync"));

    let (before, start) = (loopback_bytes(), Instant::now());
    succeeds(&mut timed);
    let (seconds, wire_bytes) = (start.elapsed().as_secs_f64(), loopback_bytes() - before);
    Sample {
        seconds,
        wire_bytes,
        peak_kib: fs::read_to_string(world.path("peak")).unwrap().trim().parse().unwrap(),
    }
}

/// The median of `runs` runs of `command`. The script `reset` comes before each, and `check` after.
pub(crate) fn median(
    world: &World,
    runs: usize,
    reset: &str,
    command: &Command,
    check: &str,
) -> Sample {
    middle((0..runs).map(|_| once(world, reset, command, check)).collect())
}

pub(crate) fn once(world: &World, reset: &str, command: &Command, check: &str) -> Sample {
    succeeds(&mut world.shell(reset));
    let sample = time(world, command);
    succeeds(&mut world.shell(check));
    sample
}

pub(crate) fn middle(mut samples: Vec<Sample>) -> Sample {
    samples.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    samples[samples.len() / 2]
}

/// A script that fails unless the two stores have the same names and the second is sound.
pub(crate) fn same_stores(source: &str, copy: &str) -> String {
    format!(
        "dagsync --store {source} refs > a.refs; dagsync --store {copy} refs | cmp - a.refs; dagsync --store {copy} verify"
    )
}

fn loopback_bytes() -> u64 {
    let table = fs::read_to_string("/proc/net/dev").unwrap();
    table.split_once("lo:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

pub(crate) fn peak_mib(pid: u32) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status
        .split_once("VmHWM:")
        .unwrap()
        .1
        .split_whitespace()
        .next()
        .unwrap()
        .parse::<u64>()
        .unwrap()
        >> 10
}
