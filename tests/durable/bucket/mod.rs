//! What is particular to a bucket: in memory, and under `--ignored` on moto and MinIO.

mod catalog;
mod cost;
mod errors;
mod failures;
pub mod mock;
mod on_servers;
pub mod proxy;
mod server;
