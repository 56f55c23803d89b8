//! Revisions with several parents, and comparing and merging their trees.

#[path = "../common/mod.rs"]
mod common;
#[allow(dead_code)]
#[path = "../cli/world.rs"]
mod world;

mod ancestry;
mod command;
mod costs;
mod files;
mod model;
mod trees;
mod untrusted;
