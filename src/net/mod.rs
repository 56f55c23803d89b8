//! Sessions over connections that have a clock: timeouts, and a threaded server with limits.

mod alarm;
mod beacon;
mod budget;
mod connection;
mod pace;
mod server;
mod stall;
mod tcp;
mod timed;
mod tokens;
mod watch;
#[cfg(feature = "websocket")]
mod websocket;

pub use connection::{Connection, Timeouts, run};
pub use server::{Interrupt, Listener, Served, Server, ServerLimits, Stopper};
pub use tcp::connect;
pub use tokens::{Grant, InvalidToken, Token, Tokens};
pub use watch::Watch;
#[cfg(feature = "websocket")]
pub use websocket::{
    InvalidTokens, InvalidUrl, Origin, WebSocket, WebSocketListener, WebSocketUrl,
};
