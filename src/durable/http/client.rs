//! Asking a web server for a range of a file, and checking that this is what it sent.

use std::io::Read;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ureq::http::{Response, StatusCode, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use crate::durable::backend::Piece;
use crate::durable::fault::{Fault, Result};
use crate::error::PeerText;

#[derive(Clone)]
pub(super) struct Client {
    /// The address of the store's directory, with no slash at its end.
    pub(super) base: Arc<str>,
    agent: Agent,
}

/// A request that failed, and whether another try may do better.
struct Failed(Fault, bool);

impl Client {
    pub(super) const CONNECTIONS: usize = 8;
    /// How long a server may be silent.
    const PATIENCE: Option<Duration> = Some(Duration::from_secs(30));
    const PAUSES: [u64; 3] = [0, 200, 1000];

    pub(super) fn new(url: &str) -> Result<Self> {
        let base = normalize(url).map_err(Fault::Url)?;
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(provider.into());
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .https_only(base.starts_with("https:"))
            .http_status_as_error(false)
            .user_agent(concat!("dagsync/", env!("CARGO_PKG_VERSION")))
            .accept_encoding("identity")
            .max_idle_connections_per_host(Self::CONNECTIONS)
            .timeout_connect(Self::PATIENCE)
            .timeout_recv_response(Self::PATIENCE)
            .timeout_per_read(Self::PATIENCE);
        Ok(Self { base: base.into(), agent: config.build().new_agent() })
    }

    /// The bytes in `range` of the file at `path`, or as many as it has. With a `nonce`, no cache
    /// should answer.
    pub(super) fn get(&self, path: &str, range: Range<u64>, nonce: Option<u64>) -> Result<Piece> {
        let (url, mut pauses) = (format!("{}/{path}", self.base), Self::PAUSES.into_iter());
        loop {
            match (self.try_once(&url, &range, nonce), pauses.next()) {
                (Err(Failed(_, true)), Some(ms)) => std::thread::sleep(Duration::from_millis(ms)),
                (answer, _) => return answer.map_err(|Failed(fault, _)| fault),
            }
        }
    }

    fn try_once(&self, url: &str, range: &Range<u64>, nonce: Option<u64>) -> Result<Piece, Failed> {
        let failed = |cause: &dyn ToString, may_pass| {
            let cause = PeerText::new(&cause.to_string());
            Failed(Fault::Request { object: url.into(), cause }, may_pass)
        };
        let broken = |error: ureq::Error| match error {
            ureq::Error::Timeout(_) => failed(&"the server does not answer", false),
            // TLS reports a bad certificate as invalid data.
            ureq::Error::Io(error) => {
                failed(&error, error.kind() != std::io::ErrorKind::InvalidData)
            }
            error => failed(&error, false),
        };
        let unfit = |how| Failed(Fault::NotStatic(url.into(), how), false);

        // Some caches heed the header, and others only the address.
        let request = match nonce {
            Some(nonce) => {
                self.agent.get(format!("{url}?{nonce:x}")).header("cache-control", "no-cache")
            }
            None => self.agent.get(url),
        };
        let (start, wanted) = (range.start, range.end.saturating_sub(range.start));
        let range = format!("bytes={start}-{}", start + wanted.max(1) - 1);
        let mut response = request.header("range", range).call().map_err(broken)?;
        let (file_len, len) = match response.status() {
            StatusCode::NOT_FOUND | StatusCode::GONE => {
                return Err(Failed(Fault::Missing(url.into()), false));
            }
            StatusCode::RANGE_NOT_SATISFIABLE => {
                return Ok(Piece { bytes: Bytes::new(), file_len: start });
            }
            status if !status.is_success() => {
                let is_busy = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
                return Err(failed(&status, is_busy));
            }
            _ if response.body().mime_type() == Some("text/html") => {
                return Err(unfit("a web page came in its place"));
            }
            StatusCode::PARTIAL_CONTENT => match content_range(&response) {
                Some((first, file_len)) if first == start && start <= file_len => {
                    (file_len, wanted.min(file_len - start))
                }
                _ => return Err(unfit("the server sent another range than was asked for")),
            },
            // A server may answer so when the range covers the whole file.
            _ => match response.body().content_length() {
                Some(file_len) if start == 0 && file_len <= wanted => (file_len, file_len),
                _ => return Err(unfit("the server ignores range requests")),
            },
        };

        // Memory is taken as the bytes come. Only a read past the end frees the connection.
        let mut bytes = Vec::with_capacity(len.min(4 << 20) as usize);
        let body = response.body_mut().as_reader().take(len + 1).read_to_end(&mut bytes);
        body.map_err(|error| broken(error.into()))?;
        bytes.truncate(len as usize);
        match bytes.len() as u64 == len {
            true => Ok(Piece { bytes: bytes.into(), file_len }),
            false => Err(failed(&"the answer was cut short", true)),
        }
    }
}

/// Where the range in an answer starts, and the length of the file.
fn content_range(response: &Response<Body>) -> Option<(u64, u64)> {
    let text = response.headers().get("content-range")?.to_str().ok()?.strip_prefix("bytes ")?;
    Some((text.split_once('-')?.0.parse().ok()?, text.split_once('/')?.1.parse().ok()?))
}

/// Escapes the path as a browser would, and takes the slashes off its end.
fn normalize(url: &str) -> Result<String, &'static str> {
    let (scheme, rest) = url.split_once("://").ok_or("it has no scheme")?;
    let (host, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let scheme = scheme.to_ascii_lowercase();
    if !["http", "https"].contains(&&*scheme) {
        return Err("it has another scheme");
    } else if host.contains('@') || rest.contains(['?', '#']) {
        return Err("it cannot have a user, a password, a query or a fragment");
    }
    let escape = |byte: u8| match byte.is_ascii_graphic() && !b"\"<>\\^`{|}".contains(&byte) {
        true => char::from(byte).into(),
        false => format!("%{byte:02X}"),
    };
    let path: String = path.trim_end_matches('/').bytes().map(escape).collect();
    let base = format!("{scheme}://{host}{path}");
    // The parser passes over a port that is no number.
    let is_whole = |uri: &Uri| {
        let port = uri.port_u16().map(|port| format!(":{port}")).unwrap_or_default();
        uri.host().is_some_and(|name| !name.is_empty() && format!("{name}{port}") == host)
    };
    base.parse().ok().filter(is_whole).map(|_| base).ok_or("its host or port is not valid")
}
