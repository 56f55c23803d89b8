//! S3 servers on loopback, and the command pointed at them with dummy credentials.

use std::io::{BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use dagsync::HashFn;
use dagsync::s3::{Bucket, S3Store};
use tempfile::TempDir;

use super::proxy::read_head;

pub const KEY: &str = "dummy-key-id";
pub const SECRET: &str = "dummy-secret-key";
pub const URL: &str = "s3://bucket/a store/ü";

/// A child that does not outlive its test.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// A server that has one empty bucket.
pub struct Server {
    pub address: SocketAddr,
    _process: Running,
    pub dir: TempDir,
}

impl Server {
    pub fn moto() -> Self {
        Self::start("/bucket", "PUT", |address, _| {
            let mut moto = Command::new("moto_server");
            moto.args(["-H", "127.0.0.1", "-p", &address.port().to_string()]);
            moto
        })
    }

    pub fn minio() -> Self {
        Self::start("/minio/health/cluster", "GET", |address, dir| {
            std::fs::create_dir_all(dir.join("minio/bucket")).unwrap();
            let mut minio = Command::new("minio");
            minio.args(["server", "--address", &address.to_string()]).arg(dir.join("minio"));
            minio.envs(
                ["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"].map(|key| (key, "off")),
            );
            minio.env("MINIO_ROOT_USER", KEY).env("MINIO_ROOT_PASSWORD", SECRET).env("HOME", dir);
            minio
        })
    }

    /// Starts a server, and repeats one request until it succeeds.
    fn start(path: &str, method: &str, command: impl Fn(SocketAddr, &Path) -> Command) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let dir = TempDir::new().unwrap();
        let child =
            command(address, dir.path()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let mut process = Running(child.expect("the server is on PATH"));
        let ask = || {
            let mut stream = TcpStream::connect(address).ok()?;
            let head =
                format!("{method} {path} HTTP/1.1\r\nHost: {address}\r\nContent-Length: 0\r\n\r\n");
            stream.write_all(head.as_bytes()).ok()?;
            read_head(&mut BufReader::new(stream)).filter(|head| head.starts_with("HTTP/1.1 200"))
        };
        for _ in 0..1200 {
            if ask().is_some() {
                return Self { address, _process: process, dir };
            }
            assert_eq!(process.0.try_wait().unwrap(), None, "the server has exited");
            std::thread::sleep(Duration::from_millis(100));
        }
        panic!("the server does not start");
    }
}

pub fn settings(endpoint: SocketAddr) -> [(&'static str, String); 3] {
    [
        ("AWS_ACCESS_KEY_ID", KEY.into()),
        ("AWS_SECRET_ACCESS_KEY", SECRET.into()),
        ("AWS_ENDPOINT_URL", format!("http://{endpoint}")),
    ]
}

/// The store at `url`, as a fresh process sees it.
pub fn process(endpoint: SocketAddr, url: &str) -> S3Store {
    let bucket = Bucket::with_settings(url, settings(endpoint)).unwrap();
    S3Store::open_or_create(bucket, HashFn::SHA2_256).unwrap()
}

/// The command, with no setting but those that lead to `endpoint`.
pub fn dagsync(endpoint: SocketAddr, store: impl AsRef<std::ffi::OsStr>, args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_dagsync"));
    command.env_clear().envs(settings(endpoint)).arg("--store").arg(store).args(args);
    command
}

/// The output of a command that must succeed.
pub fn succeed(mut command: Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The error of a command that must fail, and give no secret away.
pub fn fail(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(1), "{text}");
    assert!(!text.contains("dummy") && text.lines().count() == 1, "{text}");
    text
}
