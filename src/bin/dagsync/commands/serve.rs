//! `serve`.

use std::collections::BTreeMap;
use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io, thread};

use dagsync::durable::Durable;
use dagsync::net::{Listener, Origin, Served, Server, ServerLimits, Tokens, WebSocketListener};
use dagsync::{Compression, Error, HashFn, Pattern, Policy, Status};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;
use signal_hook::iterator::Signals;

use crate::failure::{Doing, Failure};
use crate::hooks::{Hooked, Hooks};
use crate::stdio::Stdio;
use crate::ui::{self, Ui};
use crate::{Context, Exit, Outcome, args, signals, tuning};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("where").required(true))]
pub(crate) struct Serve {
    /// Listen on PORT (on loopback), HOST:PORT, unix:PATH or ws://HOST:PORT
    #[arg(long, value_name = "ADDR", group = "where", value_parser = Address::parse)]
    listen: Option<Address>,
    /// Serve one session on stdin and stdout, as ssh does
    #[arg(long, group = "where")]
    pub(crate) stdio: bool,
    /// Show clients only these names, and what they reach
    #[arg(long, value_name = "PATTERN", default_value = "*")]
    expose: Vec<Pattern>,
    /// What clients may do beyond pulling
    #[arg(long, value_delimiter = ',')]
    allow: Vec<Permission>,
    /// Let in only the tokens in FILE, over ws://; a line is USER TOKEN --expose PATTERN [--allow …]
    #[arg(long, value_name = "FILE", conflicts_with_all = ["expose", "allow"])]
    tokens: Option<PathBuf>,
    /// Admit the pages of this origin, over ws://; other pages are refused
    #[arg(long, value_name = "URL")]
    origin: Vec<Origin>,
    /// The hash function, if --allow push creates the store
    #[arg(long, default_value = "sha2-256", value_parser = args::hash)]
    hash: HashFn,
    /// Compress and send deltas: auto, off, or a zstd level from 1 to 19
    #[arg(long, value_name = "LEVEL", default_value = "auto")]
    compress: Compression,
    #[command(flatten)]
    hooks: Hooks,
    #[command(flatten)]
    limits: LimitArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Permission {
    /// Create names and fast-forward them
    Push,
    /// Move names anywhere
    Force,
    /// Delete names
    Delete,
    /// Leave a name thin or partial
    Partial,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
struct LimitArgs {
    /// Sessions at once [default: 256]
    #[arg(long, value_name = "N")]
    max_connections: Option<std::num::NonZeroUsize>,
    /// Watchers that wait at once, beside those sessions [default: 2048]
    #[arg(long, value_name = "N")]
    max_watchers: Option<usize>,
    /// The size of a message or block [default: 64MiB]
    #[arg(long, value_name = "SIZE", value_parser = args::size::<usize>)]
    max_frame: Option<usize>,
    /// The size of a client's hello [default: 4KiB]
    #[arg(long, value_name = "SIZE", value_parser = args::size::<usize>)]
    max_hello: Option<usize>,
    /// The data that all sessions together may buffer [default: 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = args::size::<usize>)]
    max_buffer: Option<usize>,
    /// The data in one push [default: 1TiB]
    #[arg(long, value_name = "SIZE", value_parser = args::size::<u64>)]
    max_push: Option<u64>,
    /// The blocks in one push, each of which takes 60 bytes of memory [default: 33554432]
    #[arg(long, value_name = "N")]
    max_blocks: Option<usize>,
    /// How long a client may take to greet; 0 waits forever [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = args::duration)]
    handshake_timeout: Option<Duration>,
    /// How long a client may then be silent; 0 waits forever [default: 10m]
    #[arg(long, value_name = "TIME", value_parser = args::duration)]
    idle_timeout: Option<Duration>,
}

impl LimitArgs {
    fn limits(&self) -> ServerLimits {
        let mut limits = ServerLimits::default();
        limits.connections = self.max_connections.map_or(limits.connections, usize::from);
        limits.buffer = self.max_buffer.unwrap_or(limits.buffer);
        limits.session.frame = self.max_frame.unwrap_or(limits.session.frame);
        limits.session.hello = self.max_hello.unwrap_or(limits.session.hello);
        limits.session.transfer = self.max_push.unwrap_or(limits.session.transfer);
        limits.session.blocks = self.max_blocks.unwrap_or(limits.session.blocks);
        limits.timeouts.handshake =
            self.handshake_timeout.map_or(limits.timeouts.handshake, args::timeout);
        limits.timeouts.idle = self.idle_timeout.map_or(limits.timeouts.idle, args::timeout);
        limits
    }
}

impl Serve {
    pub(crate) fn run(self, context: &Context) -> Outcome {
        let [push, force, delete, partial] =
            [Permission::Push, Permission::Force, Permission::Delete, Permission::Partial]
                .map(|p| self.allow.contains(&p));
        if (force || delete || partial) && !push {
            return Err(Failure::usage("--allow force, delete and partial need --allow push"));
        } else if self.stdio && context.ui.json {
            return Err(Failure::usage(
                "--stdio needs stdout for the session, so it cannot take --json",
            ));
        } else if (self.tokens.is_some() || !self.origin.is_empty())
            && !matches!(self.listen, Some(Address::WebSocket(_)))
        {
            return Err(Failure::usage("--tokens and --origin need --listen ws://HOST:PORT"));
        }
        let mut policy = Policy::default()
            .expose(self.expose.iter().cloned().collect())
            .push(push)
            .force(force)
            .delete(delete)
            .partial(partial)
            .config(tuning::source(self.compress));
        policy.watchers = self.limits.max_watchers.unwrap_or(policy.watchers);
        let tokens = match &self.tokens {
            Some(path) => read_tokens(path, &policy)?,
            None => policy.clone().into(),
        };
        let push = tokens.grants().any(|grant| grant.policy.push);
        // The store comes last, so that a server which cannot listen creates none.
        let service = || -> Result<_, Failure> {
            let store =
                if push { context.store.open_or_create(self.hash) } else { context.store.open() }?;
            Ok(Service { store, limits: self.limits.limits(), hooks: &self.hooks, context })
        };
        match &self.listen {
            None => match service().inspect_err(crate::stdio::refuse) {
                Err(_) if is_forced() => Err(Failure::new("the store cannot be opened")),
                service => service?.stdio(policy),
            },
            Some(Address::Unix(path)) => {
                let address = format!("unix:{}", path.display());
                let listener = bind_unix(path).doing(format_args!("listen on {address}"))?;
                let identity =
                    || fs::symlink_metadata(path).map(|file| (file.dev(), file.ino())).ok();
                // The copy keeps the socket's inode from being used again.
                let (ours, _held) = (identity(), listener.try_clone());
                let served =
                    service().and_then(|service| service.listen(listener, tokens, &address));
                // A successor may have taken the path while the last sessions ended.
                if identity() == ours {
                    _ = fs::remove_file(path);
                }
                served
            }
            Some(Address::Tcp(address)) => {
                let (address, listener) = bind_tcp(address)?;
                service()?.listen(listener, tokens, &format!("tcp://{address}"))
            }
            Some(Address::WebSocket(address)) => {
                let (address, listener) = bind_tcp(address)?;
                let listener = WebSocketListener::new(listener, self.origin.iter().cloned());
                service()?.listen(listener, tokens, &format!("ws://{address}"))
            }
        }
    }
}

#[derive(Clone)]
enum Address {
    Tcp(String),
    Unix(PathBuf),
    WebSocket(String),
}

impl Address {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let (scheme, rest) = text.split_once("://").unwrap_or(("tcp", text));
        let rest = rest.trim_end_matches('/');
        let (host, port) = rest.rsplit_once(':').unwrap_or(("127.0.0.1", rest));
        let valid = !host.is_empty() && port.parse::<u16>().is_ok();
        match (text.strip_prefix("unix:"), scheme) {
            (Some(path), _) if !path.is_empty() => Ok(Self::Unix(path.into())),
            (None, "tcp") if valid => Ok(Self::Tcp(format!("{host}:{port}"))),
            (None, "ws") if valid => Ok(Self::WebSocket(format!("{host}:{port}"))),
            (None, "wss") => Err("the server leaves TLS to a proxy, so listen on ws://HOST:PORT"),
            _ => Err("expected PORT, HOST:PORT, unix:PATH or ws://HOST:PORT"),
        }
    }
}

fn read_tokens(path: &Path, base: &Policy) -> Result<Tokens, Failure> {
    let text = fs::read_to_string(path).doing(format_args!("read the tokens in {path:?}"))?;
    Tokens::parse(&text, base).map_err(|error| Failure::new(error).about(format_args!("{path:?}")))
}

fn bind_tcp(address: &str) -> Result<(SocketAddr, TcpListener), Failure> {
    let bound = TcpListener::bind(address).and_then(|it| Ok((it.local_addr()?, it)));
    bound.doing(format_args!("listen on {address}"))
}

/// Takes the place of a socket that a killed server left behind.
fn bind_unix(path: &Path) -> io::Result<UnixListener> {
    let is_socket =
        fs::symlink_metadata(path).is_ok_and(|metadata| metadata.file_type().is_socket());
    if is_socket
        && UnixStream::connect(path)
            .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
    {
        fs::remove_file(path)?;
    }
    UnixListener::bind(path)
}

struct Service<'a> {
    store: Box<dyn Durable>,
    limits: ServerLimits,
    hooks: &'a Hooks,
    context: &'a Context,
}

impl Service<'_> {
    fn hooked<S>(&self, store: S) -> Hooked<'_, S> {
        Hooked { store, hooks: self.hooks, context: self.context }
    }

    fn listen(mut self, listener: impl Listener, tokens: Tokens, address: &str) -> Outcome {
        let watchers = tokens.grants().map(|grant| grant.policy.watchers).max().unwrap_or(0);
        self.limits.descriptors = raise_file_limit(self.limits.connections, watchers);
        let server = Server::new(listener, tokens, self.limits).doing("start the server")?;
        let (mut signals, stopper) =
            (Signals::new(signals::stopping()).doing("handle signals")?, server.stopper());
        super::stop_flag()?;
        thread::spawn(move || signals.forever().next().inspect(|_| stopper.stop()));

        self.context
            .ui
            .listing(|| json!({ "address": address }), |out| writeln!(out, "{address}"))?;
        server.run(|| self.hooked(self.store.writer()), |served| log(&self.context.ui, &served));
        Ok(Exit::Done)
    }

    fn stdio(self, policy: Policy) -> Outcome {
        let stopped = super::stop_flag()?;
        let mut stdio = Stdio::new(stopped.clone()).doing("use stdin and stdout")?;
        let go_on = |_: &_| super::go_on(&stopped);
        let served = Served::run(
            "stdio".into(),
            &mut stdio,
            &self.hooked(&self.store),
            policy,
            &self.limits,
            go_on,
        );
        drop(stdio);
        served.outcome.as_ref().map_err(|error| match error {
            // ssh shows this to the client, which is not to learn the store's path.
            Error::Store(cause) if cause.is_full() => Failure::new("the store is full"),
            Error::Store(_) if is_forced() => Failure::new("the store failed"),
            error => error.clone().into(),
        })?;
        log(&self.context.ui, &served);
        Ok(Exit::Done)
    }
}

/// Whether sshd runs this in place of the client's own command, so that the client did not choose the store.
fn is_forced() -> bool {
    std::env::var_os("SSH_ORIGINAL_COMMAND").is_some()
}

/// Makes room for `sessions` and `watchers` if the system allows it, and returns the limit that then holds.
fn raise_file_limit(sessions: usize, watchers: usize) -> Option<usize> {
    // macOS refuses an infinite limit, and is sure to grant only this one.
    const OPEN_MAX: u64 = 10_240;
    let working = sessions.saturating_mul(ServerLimits::DESCRIPTORS);
    let waiting = watchers.saturating_mul(ServerLimits::WATCHER_DESCRIPTORS);
    let needed = (working.max(waiting) as u64).saturating_mul(2);
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    for wanted in [OPEN_MAX, needed.max(OPEN_MAX)] {
        let wanted = maximum.map_or(wanted, |maximum| maximum.min(wanted));
        if current.is_some_and(|current| current < wanted) {
            _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
        }
    }
    getrlimit(Resource::Nofile).current.and_then(|current| current.try_into().ok())
}

fn log(ui: &Ui, Served { peer, user, duration, progress, outcome, .. }: &Served) {
    let missing = outcome.as_ref().map_or(&[][..], |report| &report.missing);
    if ui.quiet && outcome.is_ok() && missing.is_empty() {
        return;
    }
    let time = ui::time(ui::now());
    let seconds = duration.as_secs_f64();
    let mut names = BTreeMap::new();
    for change in
        outcome.iter().flat_map(|report| &report.changes).filter(|c| c.status != Status::Unchanged)
    {
        *names.entry(ui::status_word(change.status)).or_insert(0) += 1;
    }
    if ui.json {
        let (op, error) = (
            outcome.as_ref().ok().map(|r| r.op.as_str()),
            outcome.as_ref().err().map(|e| e.to_string()),
        );
        let (blocks, bytes) = (progress.blocks, progress.bytes);
        return ui.notice(json!({
            "time": time, "peer": peer, "user": user, "op": op, "blocks": blocks, "bytes": bytes, "wire_sent": progress.written, "wire_received": progress.read, "seconds": seconds, "names": names, "missing": missing.len(), "error": error,
        }));
    }
    let result = match outcome {
        Ok(report) => names
            .iter()
            .fold(report.op.to_string(), |text, (status, n)| format!("{text}, {n} {status}")),
        Err(error) => format!("failed: {error}"),
    };
    let lacked = missing.first().map_or(String::new(), |first| {
        format!(
            ", {} missing or damaged, such as {first}",
            ui::count(missing.len() as u64, "block")
        )
    });
    let user = user.as_ref().map_or(String::new(), |user| format!("{user}@"));
    ui.notice(format_args!(
        "{time} {user}{peer} {}, {} on the wire, in {seconds:.2} s: {result}{lacked}",
        ui::amount(progress.blocks, progress.bytes),
        ui::wire(progress)
    ));
}
