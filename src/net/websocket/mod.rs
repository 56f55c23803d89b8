//! A session's byte stream in the binary messages of a WebSocket, split anywhere.

mod address;
mod carrier;
mod client;
mod encoder;
mod listener;
mod tokens_file;

use std::io::{self, IoSlice, Read, Write};
use std::net::Shutdown;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use tungstenite::error::ProtocolError;
use tungstenite::handshake::machine::{HandshakeMachine, RoundResult, StageResult, TryParse};
use tungstenite::protocol::frame::coding::CloseCode;
use tungstenite::protocol::{CloseFrame, Role, WebSocketConfig, WebSocketContext};
use tungstenite::{Error as Fault, Message};

use super::{Connection, Token};
use crate::error::{Denied, PeerText};
pub use address::{InvalidUrl, Origin, WebSocketUrl};
use carrier::{Inlet, Patience};
use encoder::Encoder;
pub use listener::WebSocketListener;
pub use tokens_file::InvalidTokens;

/// A [`Connection`] that passes HTTP proxies and reaches browsers.
///
/// A read that brings less than a whole message is `Interrupted`, and is to be tried again.
///
/// ```
/// use dagsync::net::{self, Server, ServerLimits, Timeouts, WebSocket, WebSocketListener};
/// use dagsync::{Codec, MemoryStore, Policy, Pull, Session};
/// use std::{net::TcpListener, ops::ControlFlow, thread};
///
/// let (hub, copy) = (MemoryStore::new(), MemoryStore::new());
/// hub.commit(&"main".parse()?, hub.add(Codec::RAW, "hello"));
///
/// let tcp = TcpListener::bind("127.0.0.1:0")?;
/// let url = format!("ws://{}", tcp.local_addr()?).parse()?;
/// let listener = WebSocketListener::new(tcp, ["https://app.example".parse()?]);
/// let server = Server::new(listener, Policy::default(), ServerLimits::default())?;
/// thread::spawn(move || server.run(|| hub.clone(), |_| ()));
///
/// let timeouts = Timeouts::default();
/// let mut socket = WebSocket::connect(&url, None, timeouts.handshake)?;
/// let mut pull = Session::pull(Pull::all());
/// net::run(&mut pull, &mut socket, &copy, timeouts, |_| ControlFlow::Continue(()))?;
/// assert_eq!(copy.len(), 2);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct WebSocket {
    inlet: Inlet,
    decoder: WebSocketContext,
    /// The rest of the last message.
    unread: Bytes,
    /// The end of input or an error, which came behind data.
    postponed: Option<io::Result<Bytes>>,
    encoder: Encoder,
    /// Whether the HTTP handshake is done, and no close frame has been sent.
    open: bool,
    /// The pages that a server admits.
    origins: Arc<[Origin]>,
}

impl WebSocket {
    /// The subprotocol that a client offers and the server answers with.
    pub const PROTOCOL: &str = "dagsync";
    /// The most bytes that either end takes in one message.
    pub const MAX_MESSAGE: usize = 1 << 20;
    /// A browser can set no header but the subprotocols, so a token follows this as one, in hex.
    const TOKEN_PREFIX: &str = "dagsync.token.";

    /// The token among a client's subprotocols, for a host that has its own HTTP server.
    ///
    /// `headers` are the values of `Sec-WebSocket-Protocol`.
    pub fn offered_token(
        headers: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> Result<Option<Token>, Denied> {
        let decode = |hex: &[u8]| String::from_utf8(hex::decode(hex).ok()?).ok()?.parse().ok();
        let offered = headers.into_iter().find_map(|header| {
            let mut offers = subprotocols(header.as_ref());
            offers.find_map(|offer| offer.strip_prefix(Self::TOKEN_PREFIX.as_bytes())).map(decode)
        });
        offered.map(|token| token.ok_or(Denied::Token)).transpose()
    }

    /// `early` is what came behind the handshake.
    fn new(inlet: Inlet, role: Role, early: Vec<u8>) -> Self {
        let config = WebSocketConfig::default()
            // A server keeps one for each idle client.
            .read_buffer_size(if role == Role::Server { 16 << 10 } else { 256 << 10 })
            .max_message_size(Some(Self::MAX_MESSAGE))
            .max_frame_size(Some(Self::MAX_MESSAGE))
            // The decoder writes only pongs and a close frame.
            .write_buffer_size(0)
            .max_write_buffer_size(1 << 10);
        Self {
            decoder: WebSocketContext::from_partially_read(early, role, Some(config)),
            encoder: Encoder { outlet: inlet.outlet.clone(), role },
            inlet,
            unread: Bytes::new(),
            postponed: None,
            open: role == Role::Client,
            origins: Arc::default(),
        }
    }

    /// The next data, which is empty only at the end.
    fn receive(&mut self) -> io::Result<Bytes> {
        let (code, reason) = match self.decoder.read(&mut self.inlet) {
            Ok(Message::Binary(data)) if !data.is_empty() => return Ok(data),
            Ok(Message::Close(Some(CloseFrame { code, reason }))) if code != CloseCode::Normal => {
                let reason = PeerText::new(&reason);
                let text = format!("the peer closed the WebSocket with code {code} \"{reason}\"");
                return Err(io::Error::other(text));
            }
            Ok(Message::Close(_))
            | Err(Fault::ConnectionClosed | Fault::AlreadyClosed)
            | Err(Fault::Protocol(ProtocolError::ResetWithoutClosingHandshake)) => {
                return Ok(Bytes::new());
            }
            Ok(Message::Text(_)) | Err(Fault::Utf8(_)) => {
                (CloseCode::Unsupported, "a WebSocket message is text, and must be binary".into())
            }
            Ok(_) => return Err(io::ErrorKind::Interrupted.into()),
            Err(Fault::Io(error)) => return Err(error),
            Err(Fault::Capacity(_)) => {
                let max = Self::MAX_MESSAGE;
                (CloseCode::Size, format!("a WebSocket message exceeds the limit of {max} bytes"))
            }
            Err(fault) => (CloseCode::Protocol, fault.to_string()),
        };
        _ = self.close(code, &reason);
        self.inlet.hang_up();
        Err(io::Error::new(io::ErrorKind::InvalidData, reason))
    }

    fn close(&mut self, code: CloseCode, reason: &str) -> io::Result<()> {
        if !std::mem::take(&mut self.open) {
            return Ok(());
        }
        self.encoder.send(Message::Close(Some(CloseFrame { code, reason: reason.into() })))
    }
}

impl Read for WebSocket {
    /// Takes every message that has arrived, or else keepalives could come faster than they are
    /// read. It waits for the socket at most once, so that a peer cannot outlast a deadline with
    /// pings or with a frame that it trickles.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut count = 0;
        self.inlet.set_patience(Patience::Once);
        while count < buffer.len() {
            if self.unread.is_empty() {
                // The decoder can use its buffer again only once nothing points into it.
                self.unread = Bytes::new();
                match self.postponed.take().unwrap_or_else(|| self.receive()) {
                    Ok(data) if !data.is_empty() => self.unread = data,
                    other if count == 0 => return other.map(|_| 0),
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => break,
                    other => {
                        self.postponed = Some(other);
                        break;
                    }
                }
            }
            count += (&mut self.unread).reader().read(&mut buffer[count..])?;
            self.inlet.stop_waiting();
        }
        Ok(count)
    }
}

impl Write for WebSocket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        if !self.open {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        self.encoder.write_vectored(slices)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.encoder.flush()
    }
}

impl Connection for WebSocket {
    fn set_timeout(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        let socket = &self.inlet.outlet.0.socket;
        socket.set_read_timeout(timeout).and(socket.set_write_timeout(timeout))
    }

    fn close_write(&mut self) -> io::Result<()> {
        self.close(CloseCode::Normal, "")?;
        self.inlet.outlet.0.socket.shutdown(Shutdown::Write)
    }

    fn writer(&self) -> Option<Box<dyn Write + Send>> {
        Some(Box::new(self.encoder.clone()))
    }
}

impl Drop for WebSocket {
    /// Says goodbye, if there is room for that. A server then waits a moment for the reply, since a
    /// proxy or a browser takes a reset for a failure.
    fn drop(&mut self) {
        let carrier = self.inlet.outlet.0.clone();
        if self.open
            && carrier.socket.set_nonblocking(true).is_ok()
            && self.close(CloseCode::Normal, "").is_ok()
            && self.encoder.role == Role::Server
            && carrier.socket.set_nonblocking(false).is_ok()
        {
            self.inlet.hang_up();
        }
    }
}

impl std::fmt::Debug for WebSocket {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("WebSocket").field(&self.inlet.outlet.0.socket).finish()
    }
}

fn subprotocols(header: &[u8]) -> impl Iterator<Item = &[u8]> {
    header.split(|&byte| byte == b',').map(<[u8]>::trim_ascii)
}

/// The head of an HTTP request or response, and what came behind it. The library bounds its size.
fn read_head<Head: TryParse>(inlet: &mut Inlet) -> Result<(Head, Vec<u8>), Fault> {
    let mut machine = HandshakeMachine::start_read(inlet);
    loop {
        machine = match machine.single_round()? {
            RoundResult::Incomplete(machine) => machine,
            RoundResult::StageFinished(StageResult::DoneReading { result, tail, .. }) => {
                return Ok((result, tail));
            }
            _ => return Err(Fault::Io(io::ErrorKind::TimedOut.into())),
        };
    }
}
