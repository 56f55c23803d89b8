//! The durable store: one suite on every backend, and then what is particular to each.

#![allow(unreachable_pub)]

#[path = "../common/mod.rs"]
mod common;

/// Makes each of these functions a test on every backend.
macro_rules! on_every_backend {
    ($($story:ident),* $(,)?) => {
        mod in_a_directory {
            $(#[test] fn $story() { super::$story::<crate::site::Folder>() })*
        }
        mod in_a_bucket {
            $(#[test] fn $story() { super::$story::<crate::bucket::mock::Mock>() })*
        }
    };
}

mod bucket;
mod contract;
mod crossing;
mod damage;
mod directory;
mod formats;
mod gc;
mod holes;
mod site;
mod watch;
mod web;
mod workloads;
