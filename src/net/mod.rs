//! Sessions over connections that have a clock: timeouts, and a threaded server with limits.

mod budget;
mod connection;
mod server;

pub use connection::{Connection, Timeouts, run};
pub use server::{Interrupt, Listener, Served, Server, ServerLimits, Stopper};
