//! Sessions over connections that have a clock: timeouts, and a threaded server with limits.

mod beacon;
mod budget;
mod connection;
mod pace;
mod server;
mod stall;
mod timed;

pub use connection::{Connection, Timeouts, run};
pub use server::{Interrupt, Listener, Served, Server, ServerLimits, Stopper};
