//! Sessions and jobs over memory stores, run by hand.

#[path = "../common/mod.rs"]
mod common;

#[cfg(feature = "zstd")]
mod bases;
#[cfg(feature = "zstd")]
mod batches;
mod binding;
mod capabilities;
mod cars;
mod damage;
mod exposure;
mod history;
mod holes;
mod hostile;
mod incremental;
mod jobs;
mod limits;
mod packs;
mod paths;
mod resume;
mod shapes;
mod window;
