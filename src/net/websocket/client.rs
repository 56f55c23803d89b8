//! The client's side of the HTTP handshake.

use std::io::{self, Write};
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection};
use rustls_platform_verifier::BuilderVerifierExt;
use tungstenite::Error as Fault;
use tungstenite::client::IntoClientRequest;
use tungstenite::error::ProtocolError;
use tungstenite::handshake::client::{Response, generate_request};
use tungstenite::handshake::derive_accept_key;
use tungstenite::http::{StatusCode, header};
use tungstenite::protocol::Role;

use super::carrier::{Inlet, Patience};
use super::{WebSocket, WebSocketUrl, read_head};
use crate::net::{self, Token};

impl WebSocket {
    /// Connects to a server. `timeout` holds for connecting, and again for the handshake.
    ///
    /// A `wss` server needs a certificate that the system trusts. Over `ws`, a token goes only to a
    /// loopback address. A server that refuses the token says so in the session, with `DENIED`.
    ///
    /// An error of the kind `PermissionDenied` or `InvalidData` is not worth another try.
    pub fn connect(
        url: &WebSocketUrl,
        token: Option<&Token>,
        timeout: Option<Duration>,
    ) -> io::Result<Self> {
        let mut addresses: Vec<_> = (url.host(), url.port).to_socket_addrs()?.collect();
        if token.is_some() && !url.is_secure() {
            addresses = only_loopback(addresses)?;
        }
        let tls = url.is_secure().then(|| tls(url.host())).transpose()?;
        let socket = net::connect(&addresses[..], timeout)?;
        let mut inlet = Inlet::new(socket, tls);
        inlet.set_patience(Patience::within(timeout));

        let request = (&url.uri).into_client_request().and_then(generate_request);
        let (mut request, key) = request.map_err(invalid)?;
        // The library logs the request that it makes, so the token is added afterwards.
        request.truncate(request.len() - "\r\n".len());
        write!(request, "Sec-WebSocket-Protocol: {}", Self::PROTOCOL)?;
        if let Some(token) = token {
            write!(request, ", {}{}", Self::TOKEN_PREFIX, hex::encode(token.reveal()))?;
        }
        request.extend(b"\r\n\r\n");
        inlet.write_all(&request).and_then(|()| inlet.flush())?;

        let (response, early) = read_head(&mut inlet).map_err(unanswered)?;
        check(&response, &key)?;
        _ = inlet.outlet.0.socket.set_read_timeout(None);
        Ok(Self::new(inlet, Role::Client, early))
    }
}

fn only_loopback(mut addresses: Vec<SocketAddr>) -> io::Result<Vec<SocketAddr>> {
    addresses.retain(|address| address.ip().to_canonical().is_loopback());
    if addresses.is_empty() {
        let text = "a token is not sent in the clear beyond loopback, so it needs wss://";
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, text));
    }
    Ok(addresses)
}

fn tls(host: &str) -> io::Result<ClientConnection> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .and_then(BuilderVerifierExt::with_platform_verifier)
        .map_err(invalid)?;
    let name = ServerName::try_from(host.to_owned()).map_err(invalid)?;
    ClientConnection::new(Arc::new(config.with_no_client_auth()), name).map_err(invalid)
}

fn unanswered(fault: Fault) -> io::Error {
    match fault {
        Fault::Io(error) => error,
        Fault::Protocol(ProtocolError::HandshakeIncomplete) => {
            let text = "the server closed the connection without an answer";
            io::Error::new(io::ErrorKind::UnexpectedEof, text)
        }
        _ => invalid("the server does not answer in HTTP/1.1"),
    }
}

fn check(response: &Response, key: &str) -> io::Result<()> {
    let (status, accept) =
        (response.status(), response.headers().get(header::SEC_WEBSOCKET_ACCEPT));
    let kind = match status {
        StatusCode::SWITCHING_PROTOCOLS => {
            let right = accept.is_some_and(|accept| *accept == derive_accept_key(key.as_bytes()));
            return right.then_some(()).ok_or_else(|| invalid("the server's handshake is false"));
        }
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => io::ErrorKind::PermissionDenied,
        StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => io::ErrorKind::Other,
        _ if status.is_server_error() => io::ErrorKind::Other,
        _ => io::ErrorKind::InvalidData,
    };
    let hint = match status {
        StatusCode::UPGRADE_REQUIRED => "; a proxy must pass on Upgrade and Connection",
        _ => "",
    };
    Err(io::Error::new(kind, format!("the server answered HTTP {status}, not a WebSocket{hint}")))
}

fn invalid(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_goes_in_the_clear_only_to_loopback() {
        let [near, mapped, far] = ["127.0.0.2:1", "[::ffff:127.0.0.1]:1", "192.0.2.1:1"]
            .map(|address| address.parse().unwrap());
        assert_eq!(only_loopback(vec![far, near, mapped]).unwrap(), [near, mapped]);
        assert_eq!(only_loopback(vec![far]).unwrap_err().kind(), io::ErrorKind::PermissionDenied);
    }
}
