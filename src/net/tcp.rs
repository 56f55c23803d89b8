//! Opening a TCP connection.

use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

/// Connects to the first of a host's addresses that answers within `timeout`, and sets `nodelay`.
pub fn connect(host: impl ToSocketAddrs, timeout: Option<Duration>) -> io::Result<TcpStream> {
    let mut result = Err(io::ErrorKind::NotFound.into());
    for address in host.to_socket_addrs()? {
        result = result.or_else(|_| match timeout {
            Some(timeout) => TcpStream::connect_timeout(&address, timeout),
            None => TcpStream::connect(address),
        });
    }
    // macOS refuses once the server has closed, and its reason is still to be read.
    result.inspect(|stream| _ = stream.set_nodelay(true))
}
