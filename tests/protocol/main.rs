//! Sessions and jobs over memory stores, run by hand.

#[path = "../common/mod.rs"]
mod common;

mod approval;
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
mod select;
mod shapes;
mod watch;
mod window;
