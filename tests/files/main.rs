//! Snapshots of directories, through the library and through the command.

#[path = "../common/mod.rs"]
mod common;

mod command;
mod exclude;
mod guides;
mod kills;
mod kubo;
mod nightly;
mod repeat;
mod round_trip;
mod support;
mod transfer;
mod unmounted;
mod untrusted;
mod update;
