//! The `dagsync` command, run as people run it.

#[path = "../common/mod.rs"]
mod common;

mod commands;
mod crashes;
mod damage;
mod deltas;
mod faults;
mod interop;
mod server;
mod signals;
mod sshd;
mod world;
