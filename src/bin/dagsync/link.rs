//! Reaching a remote, running one session with it, and telling whose fault a failure is.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::ops::ControlFlow;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use dagsync::error::{Corrupt, NotFound, PeerText};
use dagsync::net::{self, Connection, Timeouts};
use dagsync::wire::Op;
use dagsync::{Error, HashFn, Policy, Report, Session, Stage, Store, blocking};

use crate::args;
use crate::failure::{Doing, Failure};
use crate::remote::{Remote, Ssh};
use crate::stores::Location;
use crate::ui::{Ui, quoted};

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub(crate) struct LinkArgs {
    /// Give up on a peer that is silent for this long; 0 waits forever
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = args::duration)]
    timeout: Duration,
    /// The dagsync binary on an ssh remote
    #[arg(long, value_name = "PATH", env = "DAGSYNC_REMOTE_BIN", default_value = "dagsync")]
    remote_bin: String,
    /// Save what each side writes as DIR/client.bin and DIR/server.bin, for `inspect`
    #[arg(long, value_name = "DIR")]
    record: Option<PathBuf>,
}

/// What a session will do to the remote.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    /// It will write blocks of this hash function, and may create the store.
    Write(HashFn),
    /// It only reads, to preview such a write.
    Preview(HashFn),
}

/// What runs the other end.
enum Far {
    Elsewhere,
    Thread(JoinHandle<Result<Report, Error>>),
    /// ssh, and the last line that it has printed once it has closed stderr.
    Ssh(Child, Receiver<String>),
}

impl LinkArgs {
    pub(crate) fn run(
        &self,
        remote: &Remote,
        access: Access,
        mut session: Session,
        store: &dyn Store,
        ui: &Ui,
    ) -> Result<Report, Failure> {
        let mut timeouts = Timeouts::default();
        timeouts.idle = args::timeout(self.timeout);
        timeouts.handshake = timeouts.handshake.zip(timeouts.idle).map(|(a, b)| a.min(b));
        let (mut connection, far): (Box<dyn Connection>, _) = match remote {
            Remote::Tcp(address) => (
                Box::new(
                    connect(address, timeouts.handshake)
                        .doing(format_args!("connect to {remote}"))?,
                ),
                Far::Elsewhere,
            ),
            Remote::Unix(path) => (
                Box::new(UnixStream::connect(path).doing(format_args!("connect to {remote}"))?),
                Far::Elsewhere,
            ),
            Remote::Store(location) => {
                (timeouts.handshake, timeouts.idle) = (None, None);
                let (near, far) = UnixStream::pair().doing("open a socket pair")?;
                (Box::new(near), serve_locally(location, access, far)?)
            }
            Remote::Ssh(ssh) => {
                // ssh may be waiting for a passphrase.
                timeouts.handshake = timeouts.idle;
                let (near, far) = UnixStream::pair().doing("open a socket pair")?;
                (Box::new(near), self.spawn_ssh(ssh, access, far)?)
            }
        };
        if let Some(dir) = &self.record {
            connection =
                Box::new(Recorded::new(connection, dir).doing(format_args!("record in {dir:?}"))?);
        }

        // A bar would draw over ssh's prompts, so it waits for the handshake.
        let mut bar = None;
        let outcome = net::run(&mut session, &mut *connection, store, timeouts, |progress| {
            match progress.stage {
                Stage::Handshake => ControlFlow::Continue(()),
                _ => bar.get_or_insert_with(|| ui.progress(None))(progress),
            }
        });
        drop((bar, connection));
        far.settle(remote, access, outcome)
    }

    fn spawn_ssh(&self, ssh: &Ssh, access: Access, socket: UnixStream) -> Result<Far, Failure> {
        let program = std::env::var("DAGSYNC_SSH").ok().filter(|text| !text.trim().is_empty());
        let words =
            shlex::split(program.as_deref().unwrap_or("ssh")).filter(|words| !words.is_empty());
        let words = words.ok_or_else(|| Failure::usage("$DAGSYNC_SSH is not a valid command"))?;

        let path =
            if ssh.path.starts_with('-') { format!("./{}", ssh.path) } else { ssh.path.clone() };
        let mut serve =
            format!("{} --store {} --quiet serve --stdio", quoted(&self.remote_bin), quoted(path));
        if let Access::Write(hash) = access {
            serve += &format!(" --allow push,force,delete --hash {hash}");
        }
        let mut command = Command::new(&words[0]);
        command
            .args(&words[1..])
            .args(ssh.port.iter().flat_map(|port| ["-p".into(), port.to_string()]));
        command.args(["--", &ssh.destination, &serve]);
        let spawn = || {
            command.stdin(OwnedFd::from(socket.try_clone()?)).stdout(OwnedFd::from(socket));
            command.stderr(Stdio::piped()).spawn()
        };
        let mut child = { spawn }().doing(format_args!("run {:?}", words[0]))?;

        let (stderr, (last_words, heard)) = (child.stderr.take(), mpsc::channel());
        thread::spawn(move || last_words.send(stderr.map(last_line).unwrap_or_default()));
        Ok(Far::Ssh(child, heard))
    }
}

fn connect(address: &str, timeout: Option<Duration>) -> io::Result<TcpStream> {
    let mut result = Err(io::ErrorKind::NotFound.into());
    for address in address.to_socket_addrs()? {
        result = result.or_else(|_| match timeout {
            Some(timeout) => TcpStream::connect_timeout(&address, timeout),
            None => TcpStream::connect(address),
        });
    }
    result.and_then(|stream| stream.set_nodelay(true).map(|()| stream))
}

/// Whoever can open a store can do anything to it, so the policy allows all.
fn serve_locally(location: &Location, access: Access, socket: UnixStream) -> Result<Far, Failure> {
    let session = Session::serve(Policy::default().push(true).force(true).delete(true));
    Ok(Far::Thread(match access {
        Access::Read => {
            let store = location.open()?;
            thread::spawn(move || blocking::run(session, socket, &store))
        }
        Access::Write(hash) | Access::Preview(hash) => {
            let store = location.open_or_defer(Some(hash))?;
            thread::spawn(move || {
                let report = blocking::run(session, socket, &store)?;
                // Even a push of nothing leaves a store.
                if report.op == Op::Push {
                    store.created()?;
                }
                Ok(report)
            })
        }
    }))
}

/// The last line that says something, however much is printed.
fn last_line(stderr: impl Read) -> String {
    let (mut stderr, mut last, mut line) = (BufReader::new(stderr), String::new(), Vec::new());
    while stderr.by_ref().take(4096).read_until(b'\n', &mut line).is_ok_and(|len| len > 0) {
        if !line.trim_ascii().is_empty() {
            last = String::from_utf8_lossy(line.trim_ascii()).into();
        }
        line.clear();
    }
    last
}

impl Far {
    /// Waits for the other end, which may know more about a failure than the stream carried.
    fn settle(
        self,
        remote: &Remote,
        access: Access,
        outcome: Result<Report, Error>,
    ) -> Result<Report, Failure> {
        let error = match (self, outcome) {
            (Self::Thread(thread), outcome) => {
                let served = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                match (outcome, served) {
                    (Ok(_) | Err(Error::Cut { .. } | Error::Peer { .. }), Err(theirs)) => {
                        return Err(Failure::from(theirs).about(remote));
                    }
                    (Ok(report), Ok(_)) => return Ok(report),
                    (Err(error), _) => error,
                }
            }
            (Self::Ssh(child, heard), outcome) => match (reap(child), outcome) {
                (_, Ok(report)) => return Ok(report),
                (status, Err(error)) => match ssh_failure(&error, status, &heard, access) {
                    Some(failure) => return Err(failure.about(remote)),
                    None => error,
                },
            },
            (Self::Elsewhere, Ok(report)) => return Ok(report),
            (Self::Elsewhere, Err(error)) => error,
        };

        let failure = Failure::from(error.clone());
        Err(match error {
            Error::Store(_) | Error::Damaged(_) => failure,
            Error::NotFound(NotFound::Ref(_)) => {
                failure.about("in this store").hint("`dagsync pull REMOTE --repair` mends it")
            }
            Error::NotFound(_) if access != Access::Read => failure.about("in this store"),
            Error::Cut { stage: Stage::Handshake, .. } => {
                failure.about(remote).hint("check that a dagsync server is running there")
            }
            Error::Cut { .. } => failure.about(remote).hint(RESUME),
            _ => failure.about(remote),
        })
    }
}

const RESUME: &str = "run the command again to resume";

/// What ssh's status and last words say about `error`, if they say more than it does.
fn ssh_failure(
    error: &Error,
    status: Option<i32>,
    heard: &Receiver<String>,
    access: Access,
) -> Option<Failure> {
    let failure = Failure::from(error.clone());
    let greeted = match error {
        Error::Corrupt(Corrupt::Greeting(_)) => {
            return Some(failure.hint("the login shell there must print nothing to stdout"));
        }
        Error::Cut { stage, .. } => *stage != Stage::Handshake,
        Error::Peer { .. } => true,
        _ => return None,
    };
    if status == Some(127) {
        let absent = "dagsync is not installed there, or is not on the PATH that ssh gives";
        return Some(Failure::new(absent).hint("name it with --remote-bin"));
    }
    let said =
        heard.recv_timeout(Duration::from_millis(500)).ok().filter(|said| !said.is_empty())?;
    let cause =
        PeerText::new(said.strip_prefix("error: ").or((status == Some(255)).then_some(&said))?);
    Some(match access {
        _ if greeted && error.is_retryable() => failure.reworded(cause).hint(RESUME),
        _ if greeted => failure.reworded(cause),
        Access::Preview(_) if cause.as_str().starts_with("there is no store") => Failure::new(
            "there is no store there yet, so a real push would create it with every selected name",
        ),
        _ => Failure::new(cause),
    })
}

/// Gives ssh a moment to exit now that its stream is closed, and returns its status.
fn reap(mut child: Child) -> Option<i32> {
    let start = Instant::now();
    while start.elapsed() < Duration::from_secs(5) {
        match child.try_wait() {
            Ok(None) => thread::sleep((start.elapsed() / 4).max(Duration::from_micros(200))),
            exited => return exited.ok()??.code(),
        }
    }
    child.kill().and_then(|()| child.wait()).ok()?.code()
}

/// A connection whose two directions are copied to files.
struct Recorded {
    connection: Box<dyn Connection>,
    client: File,
    server: File,
}

impl Recorded {
    fn new(connection: Box<dyn Connection>, dir: &Path) -> io::Result<Self> {
        std::fs::create_dir_all(dir)?;
        Ok(Self {
            connection,
            client: File::create(dir.join("client.bin"))?,
            server: File::create(dir.join("server.bin"))?,
        })
    }
}

impl Read for Recorded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.connection.read(buffer)?;
        self.server.write_all(&buffer[..count]).map(|()| count)
    }
}

impl Write for Recorded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.connection.write(bytes)?;
        self.client.write_all(&bytes[..count]).map(|()| count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.connection.flush()
    }
}

impl Connection for Recorded {
    fn set_timeout(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        self.connection.set_timeout(timeout)
    }

    fn close_write(&mut self) -> io::Result<()> {
        self.connection.close_write()
    }
}
