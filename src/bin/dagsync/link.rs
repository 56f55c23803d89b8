//! Reaching a remote, running one session with it, and telling whose fault a failure is.

use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::ControlFlow;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use dagsync::error::{Limit, NotFound};
use dagsync::net::{self, Connection, Timeouts, Token, Watch, WebSocket};
use dagsync::wire::Op;
use dagsync::{Compression, Error, HashFn, Policy, Report, Session, Stage, Store, blocking};

use crate::failure::{Doing, Failure};
use crate::remote::Remote;
use crate::stores::Location;
use crate::ui::Ui;
use crate::{args, ssh, tuning};

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub(crate) struct LinkArgs {
    /// Give up on a peer that is silent for this long; 0 waits forever
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = args::duration)]
    timeout: Duration,
    /// The dagsync binary on an ssh remote
    #[arg(long, value_name = "PATH", env = "DAGSYNC_REMOTE_BIN", default_value = REMOTE_BIN)]
    remote_bin: String,
    /// Save what each side writes as DIR/client.bin and DIR/server.bin, for `inspect`
    #[arg(long, value_name = "DIR")]
    record: Option<PathBuf>,
}

const REMOTE_BIN: &str = "dagsync";

/// What a session will do to the remote.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    /// It will write blocks of this hash function, and may create the store.
    Write {
        hash: HashFn,
        holes: bool,
    },
    /// It only reads, to preview such a write.
    Preview(HashFn),
}

/// What runs the other end.
enum Far {
    Elsewhere,
    Thread(JoinHandle<Result<Report, Error>>),
    Ssh(ssh::Process),
}

impl LinkArgs {
    /// The options that another command needs to reach the same remote, each after a space.
    pub(crate) fn route(&self) -> String {
        match self.remote_bin.as_str() {
            REMOTE_BIN => String::new(),
            other => format!(" --remote-bin {}", crate::ui::quoted(other)),
        }
    }

    pub(crate) fn run(
        &self,
        remote: &Remote,
        access: Access,
        mut session: Session,
        store: &dyn Store,
        ui: &Ui,
    ) -> Result<Report, Failure> {
        let (mut connection, far, timeouts) = self.open(remote, access, ui)?;
        // A bar would draw over ssh's prompts, so it waits for the handshake.
        let mut bar = None;
        let outcome = net::run(&mut session, &mut *connection, store, timeouts, |progress| {
            match progress.stage {
                Stage::Handshake => ControlFlow::Continue(()),
                _ => bar.get_or_insert_with(|| ui.progress(None))(progress),
            }
        });
        drop((bar, connection));
        far.conclude(remote, access, outcome, Some(RESUME))
    }

    /// Follows `remote` until `on_report` fails, or something else does that will not pass.
    pub(crate) fn watch(
        &self,
        remote: &Remote,
        mut watch: Watch,
        store: &dyn Store,
        ui: &Ui,
        mut on_report: impl FnMut(Report) -> ControlFlow<Failure>,
    ) -> Failure {
        // ssh does not tell a lost link from a refused key, and a host may ban whoever keeps failing.
        let mut has_logged_in = !matches!(remote, Remote::Ssh(_));
        loop {
            let followed = self.open(remote, Access::Read, ui).and_then(|opened| {
                let (mut connection, far, timeouts) = opened;
                watch.timeouts = timeouts;
                let outcome = watch.follow(&mut *connection, store, |report| {
                    has_logged_in = true;
                    on_report(report)
                });
                drop(connection);
                let is_cut = outcome.as_ref().is_err_and(Error::is_retryable);
                let settled = far.conclude(remote, Access::Read, outcome, None);
                settled.map_err(|it| if is_cut { it.passing(has_logged_in) } else { it })
            });
            match followed {
                Ok(ControlFlow::Continue(())) => {}
                Err(failure) if failure.is_passing() => failure.hint("trying again").warn(ui),
                Ok(ControlFlow::Break(failure)) | Err(failure) => return failure,
            }
            watch.pause();
        }
    }

    fn open(
        &self,
        remote: &Remote,
        access: Access,
        ui: &Ui,
    ) -> Result<(Box<dyn Connection>, Far, Timeouts), Failure> {
        let unreached = |error: io::Error| {
            use io::ErrorKind::{InvalidData, InvalidInput, PermissionDenied};
            let passing = !matches!(error.kind(), InvalidData | InvalidInput | PermissionDenied);
            Failure::new(error).about(format_args!("cannot connect to {remote}")).passing(passing)
        };
        let mut timeouts = Timeouts::default();
        timeouts.idle = args::timeout(self.timeout);
        let connecting = timeouts.handshake.zip(timeouts.idle).map(|(a, b)| a.min(b));
        // ssh may be waiting for a passphrase, and a server for file descriptors. Only a pull into a
        // new store may not speak first, so only a pull can face another protocol's silence.
        timeouts.handshake = match (remote, access) {
            (Remote::Tcp(_) | Remote::Unix(_) | Remote::WebSocket(_), Access::Read) => {
                timeouts.idle.map(|idle| idle.min(Duration::from_secs(60)))
            }
            _ => timeouts.idle,
        };
        if matches!(remote, Remote::Tcp(_) | Remote::Unix(_)) && !matches!(token(), Ok(None)) {
            static SAID: Once = Once::new();
            let warning = format!("warning: ${TOKEN} is not used: only ws:// and wss:// carry one");
            SAID.call_once(|| ui.notice(warning));
        }
        let (mut connection, far): (Box<dyn Connection>, _) = match remote {
            Remote::Tcp(address) => {
                (Box::new(net::connect(address, connecting).map_err(unreached)?), Far::Elsewhere)
            }
            Remote::Unix(path) => {
                (Box::new(UnixStream::connect(path).map_err(unreached)?), Far::Elsewhere)
            }
            Remote::WebSocket(url) => {
                let socket = WebSocket::connect(url, token()?.as_ref(), timeouts.handshake);
                (Box::new(socket.map_err(unreached)?), Far::Elsewhere)
            }
            Remote::Store(location) => {
                timeouts = patient();
                let (near, far) = UnixStream::pair().doing("open a socket pair")?;
                (Box::new(near), serve_locally(location, access, far)?)
            }
            Remote::Ssh(ssh) => {
                let (near, far) = UnixStream::pair().doing("open a socket pair")?;
                let command = ssh.serve_command(&self.remote_bin, access, self.timeout);
                (Box::new(near), Far::Ssh(ssh.spawn(&command, far)?))
            }
        };
        if let Some(dir) = &self.record {
            connection =
                Box::new(Recorded::new(connection, dir).doing(format_args!("record in {dir:?}"))?);
        }
        Ok((connection, far, timeouts))
    }
}

const TOKEN: &str = "DAGSYNC_TOKEN";

/// The token in the environment. A file or a paste often leaves white space around it.
fn token() -> Result<Option<Token>, Failure> {
    let text = std::env::var_os(TOKEN).unwrap_or_default();
    let text = text.to_string_lossy();
    let token = Some(text.trim()).filter(|it| !it.is_empty()).map(str::parse);
    token.transpose().map_err(|error| Failure::usage(error).about(format_args!("${TOKEN}")))
}

/// For a peer in this process.
fn patient() -> Timeouts {
    let mut timeouts = Timeouts::default();
    (timeouts.handshake, timeouts.idle) = (None, None);
    timeouts
}

/// Whoever can open a store can do anything to it, so the policy allows all.
fn serve_locally(
    location: &Location,
    access: Access,
    mut socket: UnixStream,
) -> Result<Far, Failure> {
    let mut policy = Policy::default().push(true).force(true).delete(true).partial(true);
    policy.config = tuning::source(Compression::Auto);
    policy.config.limits.blocks = usize::MAX;
    let mut session = Session::serve(policy);
    Ok(Far::Thread(match access {
        Access::Read => {
            let store = location.open()?;
            thread::spawn(move || {
                net::run(
                    &mut session,
                    &mut socket,
                    &store,
                    patient(),
                    |_| ControlFlow::Continue(()),
                )
            })
        }
        Access::Write { hash, .. } | Access::Preview(hash) => {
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

impl Far {
    /// Waits for the other end, which may know more about a failure than the stream carried.
    fn conclude<T>(
        self,
        remote: &Remote,
        access: Access,
        outcome: Result<T, Error>,
        after_a_cut: Option<&str>,
    ) -> Result<T, Failure> {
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
            (Self::Ssh(mut process), outcome) => match (process.reap(), outcome) {
                (_, Ok(report)) => return Ok(report),
                (status, Err(error)) => match process.explain(&error, status, access) {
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
            Error::Limit { limit: Limit::Blocks, .. } => {
                failure.about(remote).hint("raise --max-blocks if you trust the remote")
            }
            Error::Cut { stage: Stage::Handshake, .. } => {
                failure.about(remote).hint("check that a dagsync server is running there")
            }
            Error::Cut { .. } => after_a_cut.into_iter().fold(failure.about(remote), Failure::hint),
            _ => failure.about(remote),
        })
    }
}

pub(crate) const RESUME: &str = "run the command again to resume";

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

    fn writer(&self) -> Option<Box<dyn Write + Send>> {
        self.connection.writer()
    }
}
