//! The `dagsync` command, run as people run it.

#[path = "../common/mod.rs"]
mod common;

mod commands;
mod crashes;
mod damage;
mod deltas;
mod faults;
mod hooks;
mod interop;
mod nginx;
mod proxy;
mod server;
mod signals;
mod sshd;
mod watch;
mod website;
mod websocket;
mod world;
