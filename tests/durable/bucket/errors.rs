//! Wrong addresses, settings and endpoints.

use std::io::{BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use dagsync::s3::{Bucket, S3Error};
use tokio::net::TcpSocket;

use super::proxy::read_head;
use super::server::{SECRET, URL, dagsync, fail, settings};

/// A port that is ours, and on which nothing listens.
fn closed_port() -> (TcpSocket, SocketAddr) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

/// A server that refuses every request, and quotes it as S3 does for a wrong signature.
fn refusing(status: &'static str, code: &'static str) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let body = format!(
                "<Error>{code}{}</Error>",
                read_head(&mut BufReader::new(&client)).unwrap()
            );
            let len = body.len();
            _ = write!(
                client,
                "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {len}\r\n\r\n{body}"
            );
        }
    });
    address
}

#[test]
fn a_closed_port_is_named() {
    let (_socket, address) = closed_port();
    let error = fail(&mut dagsync(address, URL, &["refs"]));
    assert!(error.contains(&address.to_string()) && error.contains("refused"), "{error}");
}

#[test]
fn a_refusal_gives_its_code_and_nothing_that_the_server_quotes() {
    let cases = [
        ("403 Forbidden", "<Code>SignatureDoesNotMatch</Code>", "denied (SignatureDoesNotMatch)"),
        ("400 Bad Request", "<Code>ExpiredToken</Code>", "failed: ExpiredToken"),
        ("400 Bad Request", "<Code>\x1b[2J</Code>", r"\u{1b}[2J"),
        ("400 Bad Request", "", "failed: 400 Bad Request"),
        (
            "404 Not Found",
            "<Code>NoSuchBucket</Code>",
            "the bucket of s3://bucket/a store/ü does not",
        ),
        ("404 Not Found", "<Code>NoSuchKey</Code>", "there is no store at s3://bucket/a store/ü"),
        ("301 Moved Permanently", "<Code>PermanentRedirect</Code>", "region"),
    ];
    for (status, code, expected) in cases {
        let mut refs = dagsync(refusing(status, code), URL, &["refs"]);
        let error = fail(refs.env("AWS_SESSION_TOKEN", "dummy-token"));
        assert!(error.contains(expected), "{error}");
    }
}

/// An empty bucket that takes every put, but answers the first `count` requests whose heads hold
/// `trigger` with an error. Returns how many such requests it has seen.
fn hesitant(
    trigger: &'static str,
    count: usize,
    status: &'static str,
    code: &'static str,
) -> (SocketAddr, Arc<AtomicUsize>) {
    let (listener, seen) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(AtomicUsize::new(0)));
    let started = (listener.local_addr().unwrap(), seen.clone());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut request = BufReader::new(&client);
            let head = read_head(&mut request).unwrap();
            let len = head.lines().find_map(|line| line.strip_prefix("content-length: "));
            request.read_exact(&mut vec![0; len.map_or(0, |len| len.parse().unwrap())]).unwrap();
            let (status, code) = match () {
                () if head.contains(trigger) && seen.fetch_add(1, SeqCst) < count => (status, code),
                () if head.starts_with("PUT") || head.contains("list-type") => ("200 OK", ""),
                () => ("404 Not Found", "NoSuchKey"),
            };
            let body = format!("<Error><Code>{code}</Code></Error>");
            let fields =
                format!("Connection: close\r\nETag: \"1\"\r\nContent-Length: {}", body.len());
            _ = write!(client, "HTTP/1.1 {status}\r\n{fields}\r\n\r\n{body}");
        }
    });
    started
}

/// Runs `init` as far as its probe, and returns how many requests held `trigger`.
#[track_caller]
fn probe(trigger: &'static str, count: usize, status: &'static str, code: &'static str) -> usize {
    let (address, seen) = hesitant(trigger, count, status, code);
    let error = fail(&mut dagsync(address, URL, &["init"]));
    // Two puts that may only create both land, which the probe takes as it should.
    assert!(error.contains("ignores conditional puts"), "{error}");
    seen.load(SeqCst)
}

#[test]
fn a_request_that_stalled_is_tried_again() {
    assert!(probe("GET ", 2, "400 Bad Request", "RequestTimeout") > 2);
    assert_eq!(probe("if-none-match", 2, "400 Bad Request", "RequestTimeout"), 4);
}

#[test]
fn a_create_that_met_another_is_tried_again() {
    assert_eq!(probe("if-none-match", 2, "409 Conflict", "ConditionalRequestConflict"), 4);
}

#[test]
fn a_request_to_slow_down_is_ridden_out() {
    assert!(probe("GET ", 7, "503 Slow Down", "SlowDown") > 7);
}

#[test]
fn an_archived_object_is_called_one() {
    let address = refusing("403 Forbidden", "<Code>InvalidObjectState</Code>");
    let error = fail(&mut dagsync(address, URL, &["refs"]));
    assert!(error.contains("is archived"), "{error}");
}

#[test]
fn an_unusable_setting_is_named_and_not_shown() {
    let (_socket, address) = closed_port();
    let cases = [
        ("AWS_ACCESS_KEY_ID", "dummy\n".to_owned()),
        ("AWS_SESSION_TOKEN", "dummy\r".into()),
        ("AWS_REGION", "dummy region".into()),
        ("AWS_ENDPOINT_URL", address.to_string()),
        ("AWS_ENDPOINT_URL", format!("http://me:dummy@{address}")),
        ("AWS_ENDPOINT_URL", "http://127.0.0.1:99999".into()),
    ];
    for (key, value) in cases {
        let error = fail(dagsync(address, URL, &["refs"]).env(key, value));
        assert!(error.contains(key), "{error}");
    }
    let bucket = Bucket::with_settings(URL, settings(address)).unwrap();
    assert!(!format!("{bucket} {bucket:?}").contains(SECRET));
}

#[test]
fn an_address_is_a_bucket_and_a_plain_prefix() {
    let (_socket, address) = closed_port();
    let parse =
        |url| Bucket::with_settings(url, settings(address)).map(|bucket| bucket.to_string());
    assert_eq!(parse("s3://b").unwrap(), "s3://b");
    assert_eq!(parse("s3://b/").unwrap(), "s3://b");
    assert_eq!(parse("s3://b.c/x/y/").unwrap(), "s3://b.c/x/y");
    for url in
        ["s3://", "s3:///x", "s3://key:secret@b/x", "s3://b/x//y", "s3://b/../x", "s3://b/\n", "b"]
    {
        assert!(matches!(parse(url), Err(S3Error::Address(_))), "{url}");
    }
}
