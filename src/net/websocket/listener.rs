//! The server's side of the HTTP handshake.

use std::io::{self, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use tungstenite::Error as Fault;
use tungstenite::error::ProtocolError;
use tungstenite::handshake::server::{Request, create_response, write_response};
use tungstenite::http::{HeaderValue, StatusCode, header};
use tungstenite::protocol::Role;

use super::carrier::{Inlet, Patience};
use super::{Origin, WebSocket, read_head, subprotocols};
use crate::drive::is_timeout;
use crate::error::{Denied, Error, Malformed, PeerText};
use crate::machine::Stage;
use crate::net::{Interrupt, Listener, Token};

/// Accepts [`WebSocket`]s for a [`Server`](crate::net::Server), on any path. TLS is left to a proxy.
#[derive(Debug)]
pub struct WebSocketListener {
    tcp: TcpListener,
    origins: Arc<[Origin]>,
}

impl WebSocketListener {
    /// Admits programs, which send no `Origin`, and the pages of `origins`.
    ///
    /// Other pages are refused, since any page can make a browser connect to any port.
    pub fn new(tcp: TcpListener, origins: impl IntoIterator<Item = Origin>) -> Self {
        Self { tcp, origins: origins.into_iter().collect() }
    }
}

impl Listener for WebSocketListener {
    type Connection = WebSocket;

    fn accept(&self) -> io::Result<(WebSocket, String, Interrupt)> {
        let (socket, peer, cut) = Listener::accept(&self.tcp)?;
        let mut socket = WebSocket::new(Inlet::new(socket, None), Role::Server, Vec::new());
        socket.origins = self.origins.clone();
        Ok((socket, peer, cut))
    }

    fn waker(&self) -> io::Result<Interrupt> {
        self.tcp.waker()
    }

    fn open(socket: &mut WebSocket, timeout: Option<Duration>) -> Result<Option<Token>, Error> {
        socket.inlet.set_patience(Patience::within(timeout));
        let opened = upgrade(&mut socket.inlet, &socket.origins);
        socket.open = opened.is_ok();
        let request = opened.map_err(|refusal| refusal.send(&mut socket.inlet))?;
        Ok(WebSocket::offered_token(request.headers().get_all(header::SEC_WEBSOCKET_PROTOCOL))?)
    }
}

/// Answers a client's request, and returns it.
fn upgrade(inlet: &mut Inlet, origins: &[Origin]) -> Result<Request, Refusal> {
    let (request, early): (Request, _) = read_head(inlet)?;
    if !early.is_empty() {
        return Err(Fault::Protocol(ProtocolError::JunkAfterRequest).into());
    }
    let mut response = create_response(&request)?;
    let values = |name| request.headers().get_all(name).into_iter().map(HeaderValue::as_bytes);
    let is_listed = |origin: &str| origin.parse().is_ok_and(|origin| origins.contains(&origin));
    if let Some(origin) =
        values(header::ORIGIN).map(String::from_utf8_lossy).find(|it| !is_listed(it))
    {
        return Err(Refusal(StatusCode::FORBIDDEN, Denied::Origin(PeerText::new(&origin)).into()));
    }
    let is_ours = |offer: &[u8]| offer == WebSocket::PROTOCOL.as_bytes();
    if values(header::SEC_WEBSOCKET_PROTOCOL).flat_map(subprotocols).any(is_ours) {
        let protocol = HeaderValue::from_static(WebSocket::PROTOCOL);
        response.headers_mut().insert(header::SEC_WEBSOCKET_PROTOCOL, protocol);
    }
    let mut head = Vec::new();
    write_response(&mut head, &response)?;
    inlet.write_all(&head).map_err(Fault::Io)?;
    Ok(request)
}

/// A request that opens no WebSocket.
struct Refusal(StatusCode, Error);

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        use ProtocolError::*;
        let cut = |cause| Error::Cut { stage: Stage::Handshake, cause };
        let malformed = |text| Error::from(Malformed(text));
        match fault {
            Fault::Io(error) if is_timeout(&error) => {
                let error = io::Error::from(io::ErrorKind::TimedOut);
                Self(StatusCode::REQUEST_TIMEOUT, cut(Some(Arc::new(error))))
            }
            Fault::Io(error) => Self(StatusCode::BAD_REQUEST, cut(Some(Arc::new(error)))),
            Fault::Protocol(HandshakeIncomplete) => Self(StatusCode::BAD_REQUEST, cut(None)),
            Fault::Protocol(
                WrongHttpMethod
                | WrongHttpVersion
                | MissingConnectionUpgradeHeader
                | MissingUpgradeWebSocketHeader
                | MissingSecWebSocketVersionHeader,
            ) => Self(
                StatusCode::UPGRADE_REQUIRED,
                malformed("a plain HTTP request, where dagsync expects a WebSocket"),
            ),
            _ => Self(StatusCode::BAD_REQUEST, malformed("not a request for a WebSocket")),
        }
    }
}

impl Refusal {
    fn send(self, inlet: &mut Inlet) -> Error {
        let (Self(status, error), upgrade) =
            (&self, "Upgrade: websocket\r\nSec-WebSocket-Version: 13");
        let length = error.to_string().len() + 1;
        let response = format!(
            "HTTP/1.1 {status}\r\n{upgrade}\r\nConnection: close\r\n\
             Content-Type: text/plain; charset=utf-8\r\nContent-Length: {length}\r\n\r\n{error}\n"
        );
        _ = inlet.write_all(response.as_bytes());
        inlet.hang_up();
        self.1
    }
}
