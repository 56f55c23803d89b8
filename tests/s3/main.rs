//! The store in a bucket: in memory, and under `--ignored` on moto and MinIO.

#![allow(unreachable_pub)]

#[path = "../common/mod.rs"]
mod common;

mod catalog;
mod cost;
mod errors;
mod failures;
mod format;
mod mock;
mod on_servers;
mod proxy;
mod server;
mod upkeep;
mod workloads;
