//! Wrong addresses, settings and endpoints.

use std::io::{BufReader, Write};
use std::net::{SocketAddr, TcpListener};

use dagsync::s3::{Bucket, S3Error};
use tokio::net::TcpSocket;

use crate::proxy::read_head;
use crate::server::{SECRET, URL, dagsync, fail, settings};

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
