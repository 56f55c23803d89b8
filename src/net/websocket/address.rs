//! The addresses of WebSocket servers, and of the pages that they admit.

use std::fmt;
use std::str::FromStr;

use tungstenite::http::Uri;

/// Why some text is not a [`WebSocketUrl`] or an [`Origin`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidUrl(&'static str);

/// `ws://HOST[:PORT][/PATH]`, or the same with `wss` for TLS. Only a proxy heeds the path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WebSocketUrl {
    pub(super) uri: Uri,
    pub(super) port: u16,
}

impl WebSocketUrl {
    pub(super) fn is_secure(&self) -> bool {
        self.uri.scheme_str() == Some("wss")
    }

    /// The host, without the brackets of an IPv6 address.
    pub(super) fn host(&self) -> &str {
        self.uri.host().unwrap_or_default().trim_matches(['[', ']'])
    }
}

impl FromStr for WebSocketUrl {
    type Err = InvalidUrl;

    fn from_str(text: &str) -> Result<Self, InvalidUrl> {
        const FORM: InvalidUrl = InvalidUrl("expected ws://HOST[:PORT][/PATH], or wss://");
        let (uri, port) = parse(text).ok_or(FORM)?;
        if text.contains(['?', '#']) || uri.authority().is_some_and(|it| it.as_str().contains('@'))
        {
            return Err(InvalidUrl("it takes no user or query, and a token never goes in a URL"));
        }
        match uri.scheme_str() {
            Some("ws") => Ok(Self { uri, port: port.unwrap_or(80) }),
            Some("wss") => Ok(Self { uri, port: port.unwrap_or(443) }),
            _ => Err(FORM),
        }
    }
}

impl fmt::Display for WebSocketUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = self.uri.to_string();
        f.write_str(if self.uri.path() == "/" { text.trim_end_matches('/') } else { &text })
    }
}

/// The scheme, host and port of a page. It is parsed from any URL of that page.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin(String);

impl FromStr for Origin {
    type Err = InvalidUrl;

    fn from_str(text: &str) -> Result<Self, InvalidUrl> {
        let form =
            InvalidUrl("expected a page's URL, such as https://app.example, with no wildcard");
        let (uri, port) = parse(&text.to_ascii_lowercase()).ok_or(form)?;
        let (scheme, host) = uri.scheme_str().zip(uri.host()).ok_or(form)?;
        match (scheme, port) {
            _ if host.contains('*') => Err(form),
            ("ws" | "wss", _) => Err(InvalidUrl("an origin is the page's URL, not the server's")),
            (_, None) | ("http", Some(80)) | ("https", Some(443)) => {
                Ok(Self(format!("{scheme}://{host}")))
            }
            (_, Some(port)) => Ok(Self(format!("{scheme}://{host}:{port}"))),
        }
    }
}

/// A URL that has a host, and its port. `Uri` alone takes a malformed port for an absent one.
fn parse(text: &str) -> Option<(Uri, Option<u16>)> {
    let uri: Uri = text.parse().ok()?;
    let (host, port) = (uri.host().filter(|host| !host.is_empty())?, uri.port_u16());
    (port.is_some() || uri.authority()?.as_str().ends_with(host)).then(|| (uri.clone(), port))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_has_a_host_and_a_port_and_no_place_for_a_secret() {
        for (text, host, port) in
            [("ws://a", "a", 80), ("wss://a.b/c/", "a.b", 443), ("ws://[::1]:9/c", "::1", 9)]
        {
            let url: WebSocketUrl = text.parse().unwrap();
            assert_eq!((url.host(), url.port, &*url.to_string()), (host, port, text));
        }
        for text in ["ws://", "ws://:1", "ws://a:x", "ws://a:70000", "ws://t@a", "ws://a/?t", "a:1"]
        {
            assert!(text.parse::<WebSocketUrl>().is_err(), "{text}");
        }
    }

    #[test]
    fn an_origin_is_what_a_browser_would_send() {
        for (text, origin) in [
            ("HTTPS://App.Example:443/notes/?a#b", "https://app.example"),
            ("http://localhost:5173/", "http://localhost:5173"),
            ("capacitor://localhost", "capacitor://localhost"),
        ] {
            assert_eq!(text.parse(), Ok(Origin(origin.into())));
        }
        for text in ["*", "null", "localhost:5173", "https://*.a", "ws://a", "file:///a", ""] {
            assert!(text.parse::<Origin>().is_err(), "{text}");
        }
    }
}
