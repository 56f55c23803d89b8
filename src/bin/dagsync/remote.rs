//! The ways to spell a remote.

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;

use clap::builder::{OsStringValueParser, TypedValueParser};
use dagsync::net::WebSocketUrl;

use crate::stores::Location;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Remote {
    Store(Location),
    /// `HOST:PORT`.
    Tcp(String),
    Unix(PathBuf),
    WebSocket(WebSocketUrl),
    Ssh(Ssh),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Ssh {
    /// `[USER@]HOST`, in characters that mean nothing to ssh or a shell.
    pub(crate) destination: String,
    pub(crate) port: Option<u16>,
    pub(crate) path: String,
}

impl Remote {
    pub(crate) fn parser() -> impl TypedValueParser<Value = Self> {
        OsStringValueParser::new().try_map(Self::parse)
    }

    fn parse(spelled: OsString) -> Result<Self, String> {
        let text = spelled.to_str().filter(|text| names_a_host(text));
        let Some(text) = text else { return Location::parse(spelled).map(Self::Store) };
        if let Some(path) = text.strip_prefix("unix:") {
            return Ok(Self::Unix(path.strip_prefix("//").unwrap_or(path).into()));
        }
        match text.split_once("://").filter(|(scheme, _)| !scheme.contains('/')) {
            Some(("tcp", address)) => match split_host(address.trim_end_matches('/')) {
                (host, Some(port)) if !host.is_empty() => {
                    parse_port(port).map(|port| Self::Tcp(format!("{host}:{port}")))
                }
                _ => Err("expected tcp://HOST:PORT".into()),
            },
            Some(("ws" | "wss", _)) => {
                text.parse().map(Self::WebSocket).map_err(|error| error.to_string())
            }
            Some(("ssh", rest)) => {
                let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
                let (destination, port) = split_host(authority);
                let path = if path.starts_with("/~") { &path[1..] } else { path };
                Ssh::new(destination, port.map(parse_port).transpose()?, path)
            }
            Some(_) => Location::parse(spelled).map(Self::Store),
            None => match split_host(text) {
                (_, Some(port)) if parse_port(port).is_ok() => Err(format!(
                    "write tcp://{text} for a server, or put ./ before the path for ssh"
                )),
                (destination, path) => Ssh::new(destination, None, path.unwrap_or_default()),
            },
        }
    }
}

impl Ssh {
    #[allow(clippy::new_ret_no_self)]
    fn new(destination: &str, port: Option<u16>, path: &str) -> Result<Remote, String> {
        // ssh may paste the user and host into a ProxyCommand, so quoting would not be enough.
        let destination = destination.replace(['[', ']'], "");
        let plain = |c: char| c.is_alphanumeric() || "._-:%+".contains(c);
        if destination
            .split('@')
            .any(|part| part.is_empty() || part.starts_with('-') || !part.chars().all(plain))
        {
            return Err(format!("{destination:?} is not a valid [USER@]HOST"));
        }
        // The path is quoted, so no shell expands a tilde. But ssh starts in the home directory.
        match path.strip_prefix("~/").unwrap_or(path) {
            "" | "~" => Err("an ssh remote needs the path of a store".into()),
            _ if path.starts_with('~') && !path.starts_with("~/") => {
                Err("~USER is not expanded, so give the full path".into())
            }
            path => Ok(Remote::Ssh(Self { destination, port, path: path.into() })),
        }
    }
}

/// As in git and scp, a colon before the first slash is what tells a host from a path.
pub(crate) fn names_a_host(text: &str) -> bool {
    text.split('/').next().is_some_and(|start| start.contains(':'))
}

/// Splits at the colon after a host, which may be an IPv6 address in brackets.
fn split_host(text: &str) -> (&str, Option<&str>) {
    let bracketed = text.find('[').is_some_and(|open| !text[..open].contains(':'));
    let start = text.find(']').filter(|_| bracketed).unwrap_or(0);
    match text[start..].find(':') {
        Some(colon) => (&text[..start + colon], Some(&text[start + colon + 1..])),
        None => (text, None),
    }
}

fn parse_port(text: &str) -> Result<u16, String> {
    text.parse().map_err(|_| format!("{text:?} is not a port"))
}

impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Store(location) => location.fmt(f),
            Self::Tcp(address) => write!(f, "tcp://{address}"),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
            Self::WebSocket(url) => url.fmt(f),
            Self::Ssh(Ssh { destination, port, path }) => {
                let (user, host) =
                    destination.split_at(destination.rfind('@').map_or(0, |at| at + 1));
                let host = if host.contains(':') { format!("[{host}]") } else { host.into() };
                let port = port.map(|port| format!(":{port}")).unwrap_or_default();
                write!(
                    f,
                    "ssh://{user}{host}{port}{}{path}",
                    if path.starts_with('/') { "" } else { "/~/" }
                )
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_has_its_meaning() {
        let ssh = |destination: &str, port, path: &str| {
            Remote::Ssh(Ssh { destination: destination.into(), port, path: path.into() })
        };
        let cases = [
            ("store", Remote::Store(Location::Disk("store".into()))),
            ("./a:b", Remote::Store(Location::Disk("./a:b".into()))),
            ("tcp://[::1]:4000/", Remote::Tcp("[::1]:4000".into())),
            ("unix:/run/s", Remote::Unix("/run/s".into())),
            ("wss://host/hub", Remote::WebSocket("wss://host/hub".parse().unwrap())),
            ("host:store", ssh("host", None, "store")),
            ("me@host:~/a b[1]:c", ssh("me@host", None, "a b[1]:c")),
            ("me@[::1]:/srv", ssh("me@::1", None, "/srv")),
            ("ssh://me@host:2222/srv/$(x)", ssh("me@host", Some(2222), "/srv/$(x)")),
            ("ssh://[::1]:22/~/store", ssh("::1", Some(22), "store")),
        ];
        for (text, expected) in cases {
            assert_eq!(Remote::parse(text.into()).as_ref(), Ok(&expected));
            assert_eq!(Remote::parse(expected.to_string().into()), Ok(expected));
        }
    }

    #[test]
    fn a_host_cannot_be_an_option_or_a_command() {
        let hostile = [
            "-oProxyCommand=x:p",
            "ssh://-F/p",
            "me@-x:p",
            "a b:p",
            "ssh://`x`/p",
            "$(x)@h:p",
            ":p",
        ];
        for text in hostile.into_iter().chain([
            "",
            "host:",
            "host:4000",
            "host:~bob/store",
            "ssh://host/~bob/store",
            "tcp://host",
            "ftp://x/y",
            "ssh://h:x/p",
        ]) {
            assert!(Remote::parse(text.into()).is_err(), "{text}");
        }
    }
}
