//! The library as a host meets it: the drivers, and the check of its own store.

#[path = "../common/mod.rs"]
mod common;
mod support;

mod commit;
mod contract;
mod control;
#[cfg(feature = "disk")]
mod disk;
mod executors;
mod heap;
mod keepalive;
mod messages;
mod slow;
mod spread;
mod timeouts;
mod trace;
mod watch;
