//! A server that runs each session on a thread of its own.

use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use super::budget::{Budget, Share};
use super::connection::linger;
use super::stall::Metered;
use super::{Connection, Grant, Timeouts, Token, Tokens};
use crate::error::{Error, Limit};
use crate::machine::{Limits, Progress, Stage};
use crate::session::{Policy, Report, Session};
use crate::store::Store;
use crate::wire::Message;

/// Serves one store to many clients at once.
///
/// It gives every client one [`Policy`], or else the one that [`Tokens`] lists for its token. Only
/// a WebSocket carries a token.
///
/// Under glibc, set `MALLOC_MMAP_THRESHOLD_=1310720`, or freed buffers stay resident.
///
/// ```
/// use dagsync::net::{Server, ServerLimits};
/// use dagsync::{MemoryStore, Policy};
///
/// let store = MemoryStore::new();
/// let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
/// let server = Server::new(listener, Policy::default(), ServerLimits::default())?;
/// server.stopper().stop(); // Usually from another thread, or on a signal.
/// server.run(|| store.clone(), |served| println!("{}: {:?}", served.peer, served.outcome));
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct Server<L> {
    listener: L,
    tokens: Tokens,
    limits: ServerLimits,
    stopper: Stopper,
}

/// What a [`Server`] lets its clients cost it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ServerLimits {
    /// Sessions at once. The default is 256.
    ///
    /// A further client takes the place of the one that has stalled longest, if that is 2 seconds
    /// or more. Otherwise it is refused. A watcher counts only while it pulls, and between pulls
    /// against [`Policy::watchers`].
    pub connections: usize,
    /// The file descriptors that the process may have open. By default they are not counted.
    ///
    /// Each session is allowed [`Self::DESCRIPTORS`]. A client for which too few are left waits.
    pub descriptors: Option<usize>,
    /// The bytes that all sessions together may buffer. The default is 256 MiB.
    ///
    /// Beyond it sessions wait for each other, and those that have stalled are cut off.
    pub buffer: usize,
    /// How long to wait for a client.
    pub timeouts: Timeouts,
    /// The limits of each session, in place of the policy's. The defaults allow 64 MiB for a
    /// message or block, 2²⁰ entries in a list, and 1 TiB or 2²⁵ blocks for a push.
    pub session: Limits,
}

impl ServerLimits {
    /// The file descriptors set aside for a session: three for its connection, and the rest for its
    /// store. The server itself counts as three sessions.
    pub const DESCRIPTORS: usize = 16;

    /// Those set aside for a watcher that waits. Watchers may take half of all.
    pub const WATCHER_DESCRIPTORS: usize = 4;

    /// The sessions that the descriptors suffice for, beside `resting` watchers.
    fn affordable(&self, resting: usize) -> usize {
        let left = |count: usize| count.saturating_sub(resting * Self::WATCHER_DESCRIPTORS);
        let sessions = self.descriptors.map_or(usize::MAX, |count| left(count) / Self::DESCRIPTORS);
        sessions.saturating_sub(3).max(1)
    }

    fn places(&self, resting: usize) -> usize {
        self.connections.min(self.affordable(resting))
    }
}

impl Default for ServerLimits {
    fn default() -> Self {
        let session = Limits {
            frame: 64 << 20,
            items: 1 << 20,
            transfer: 1 << 40,
            window: 8 << 20,
            ..Limits::default()
        };
        let timeouts = Timeouts::default();
        Self { connections: 256, descriptors: None, buffer: 256 << 20, timeouts, session }
    }
}

/// How one connection went.
#[derive(Debug)]
#[non_exhaustive]
pub struct Served {
    /// The client's address.
    pub peer: String,
    /// Whose token it presented.
    pub user: Option<String>,
    /// How long it took.
    pub duration: Duration,
    /// What was moved, whatever the outcome.
    pub progress: Progress,
    /// The result.
    pub outcome: Result<Report, Error>,
}

impl Served {
    /// Runs one session as a server would, for a connection that came from elsewhere.
    pub fn run(
        peer: String,
        connection: &mut impl Connection,
        store: &impl Store,
        mut policy: Policy,
        limits: &ServerLimits,
        on_progress: impl FnMut(&Progress) -> ControlFlow<()>,
    ) -> Self {
        policy.config.limits = limits.session;
        let (start, mut session) = (Instant::now(), Session::serve(policy));
        let outcome = super::run(&mut session, connection, store, limits.timeouts, on_progress);
        Self { peer, user: None, duration: start.elapsed(), progress: session.progress(), outcome }
    }

    fn refused(peer: String, error: Error) -> Self {
        let (duration, progress) = Default::default();
        Self { peer, user: None, duration, progress, outcome: Err(error) }
    }
}

impl<L: Listener> Server<L> {
    /// Prepares to serve the clients of `listener`.
    pub fn new(listener: L, policy: impl Into<Tokens>, limits: ServerLimits) -> io::Result<Self> {
        let stopper = Stopper { stopped: Arc::default(), wake: listener.waker()?.into() };
        Ok(Self { listener, tokens: policy.into(), limits, stopper })
    }

    /// A way to end [`run`](Self::run) from another thread.
    pub fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    /// Serves until it is stopped, and then until every session has stored what it had verified.
    ///
    /// `store` gives each session its handle, and `log` hears of each connection once.
    pub fn run<S: Store>(self, store: impl Fn() -> S + Sync, log: impl Fn(Served) + Sync) {
        let (budget, tokens, limits) =
            (Budget::new(self.limits.buffer), &self.tokens, &self.limits);
        // A client that is turned away must first be heard out, so a few threads do just that.
        let porch = Budget::new(0);
        let stop = || [&budget, &porch].into_iter().for_each(Budget::stop);
        let (store, log) = (&store, &log);
        let mut refused = None;
        thread::scope(|scope| {
            loop {
                let accepted = self.listener.accept();
                if self.is_stopped() {
                    return stop();
                }
                let Ok((connection, peer, cut)) = accepted else {
                    // Out of descriptors, most likely. The backlog keeps the client meanwhile.
                    thread::sleep(Duration::from_millis(50));
                    continue;
                };
                let admitted = self.make_room(&budget, &mut refused);
                if !admitted && !porch.make_room(|_| PORCH, PORCH_PATIENCE, || self.is_stopped())
                    || self.is_stopped()
                {
                    return stop();
                }
                let share = if admitted { &budget } else { &porch }.admit(cut);
                let (address, connection) = (peer.clone(), Metered::new(connection, share.stall()));
                let work = move || {
                    log(match admitted {
                        true => serve::<L, S>(peer, connection, store, tokens, limits, share),
                        false => turn_away::<L>(peer, connection, limits, share),
                    })
                };
                if let Err(error) =
                    thread::Builder::new().name("dagsync-session".into()).spawn_scoped(scope, work)
                {
                    log(Served::refused(
                        address,
                        Error::Cut { stage: Default::default(), cause: Some(Arc::new(error)) },
                    ));
                }
            }
        });
    }

    /// Whether a new client can be served. `refused` is when one last could not.
    fn make_room(&self, budget: &Budget, refused: &mut Option<Instant>) -> bool {
        let places = |resting| self.limits.places(resting);
        if places(0) < self.limits.connections {
            // Nobody is turned away here, so there is time to be surer of a stall.
            return budget.make_room(places, 2 * STALLED, || self.is_stopped());
        }
        // Sessions that have only just come may yet stall, but a queue cannot wait for that each.
        let busy = refused.is_some_and(|refused| refused.elapsed() < STALLED);
        let deadline = Instant::now() + if busy { Duration::ZERO } else { STALLED * 5 / 4 };
        let gives_up = || self.is_stopped() || Instant::now() >= deadline;
        let room = budget.make_room(places, STALLED, gives_up);
        if !room {
            *refused = Some(Instant::now());
        }
        room
    }

    fn is_stopped(&self) -> bool {
        self.stopper.stopped.load(Ordering::SeqCst)
    }
}

/// How long a session may stall while another needs its place.
const STALLED: Duration = Duration::from_secs(2);
/// The clients that are told at once that there is no room, and how long one may delay the next.
const PORCH: usize = 16;
const PORCH_PATIENCE: Duration = Duration::from_millis(250);

fn turn_away<L: Listener>(
    peer: String,
    mut connection: Metered<L::Connection>,
    limits: &ServerLimits,
    _place: Share<'_>,
) -> Served {
    _ = connection.wait(|connection| L::open(connection, limits.timeouts.handshake));
    refuse(peer, &mut connection, Error::limit(Limit::Connections, limits.connections))
}

/// Sends `error` in place of a greeting. A page cannot read an HTTP status, but it can read this.
fn refuse(peer: String, connection: &mut impl Connection, error: Error) -> Served {
    if let Some(code) = error.code() {
        let message = Message::Error { code: code.to_string(), message: error.to_string() };
        _ = connection.write_all(&message.to_frame()).and_then(|()| linger(connection));
    }
    Served::refused(peer, error)
}

fn serve<L: Listener, S: Store>(
    peer: String,
    mut connection: Metered<L::Connection>,
    store: impl Fn() -> S,
    tokens: &Tokens,
    limits: &ServerLimits,
    share: Share<'_>,
) -> Served {
    let token = connection.wait(|connection| L::open(connection, limits.timeouts.handshake));
    let mut served = match token.and_then(|token| Ok(tokens.grant(token.as_ref())?.clone())) {
        Ok(Grant { user, mut policy }) => {
            let affordable = |count| count / 2 / ServerLimits::WATCHER_DESCRIPTORS;
            policy.watchers =
                policy.watchers.min(limits.descriptors.map_or(usize::MAX, affordable));
            let account = account(&share, limits, policy.watchers);
            Served { user, ..Served::run(peer, &mut connection, &store(), policy, limits, account) }
        }
        Err(error) => refuse(peer, &mut connection, error),
    };
    match (&served.outcome, share.evicted()) {
        (Err(Error::Cut { .. } | Error::Cancelled), Some(limit)) => {
            let max = if limit == Limit::Buffer { limits.buffer } else { limits.places(0) };
            served.outcome = Err(Error::limit(limit, max));
        }
        (Err(Error::Cut { .. }), _) if share.is_stopping() => {
            served.outcome = Err(Error::Cancelled)
        }
        _ => {}
    }
    served
}

/// Keeps `share` up to date with a session's progress, and cancels it once it has been cut off.
fn account(
    share: &Share<'_>,
    limits: &ServerLimits,
    watchers: usize,
) -> impl FnMut(&Progress) -> ControlFlow<()> {
    let mut rests = false;
    move |progress| {
        match (rests, progress.stage == Stage::Waiting) {
            (false, true) => rests = share.rest(watchers),
            (true, false) => {
                share.resume(|resting| limits.places(resting), STALLED);
                rests = false;
            }
            _ => {}
        }
        if share.update(progress) { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }
}

/// Stops a [`Server`].
#[derive(Clone)]
pub struct Stopper {
    stopped: Arc<AtomicBool>,
    wake: Arc<dyn Fn() + Send + Sync>,
}

impl Stopper {
    /// Cuts the running sessions, which their clients can resume, and accepts no more.
    pub fn stop(&self) {
        self.stopped.store(true, Ordering::SeqCst);
        (self.wake)();
    }
}

impl fmt::Debug for Stopper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Stopper").field(&self.stopped).finish()
    }
}

/// Makes a call that another thread is blocked in return.
pub type Interrupt = Box<dyn Fn() + Send + Sync>;

/// A source of connections for a [`Server`].
pub trait Listener {
    /// What it accepts.
    type Connection: Connection + Send;

    /// The next connection, its peer's address, and a way to interrupt it from another thread.
    fn accept(&self) -> io::Result<(Self::Connection, String, Interrupt)>;

    /// A way to make a waiting [`accept`](Self::accept) return.
    fn waker(&self) -> io::Result<Interrupt>;

    /// Runs, within `timeout`, whatever handshake comes before a session, and returns the token
    /// that the client presented in it. It is called on the session's own thread.
    fn open(
        _connection: &mut Self::Connection,
        _timeout: Option<Duration>,
    ) -> Result<Option<Token>, Error> {
        Ok(None)
    }
}

impl Listener for TcpListener {
    type Connection = TcpStream;

    fn accept(&self) -> io::Result<(TcpStream, String, Interrupt)> {
        // A client is taken from the backlog only if its second descriptor can be had too.
        let spare = self.try_clone()?;
        let (stream, peer) = TcpListener::accept(self)?;
        drop(spare);
        // macOS refuses once the peer has closed, and what that sent is still to be read.
        _ = stream.set_nodelay(true);
        let other = stream.try_clone()?;
        Ok((stream, peer.to_string(), Box::new(move || _ = other.shutdown(Shutdown::Both))))
    }

    fn waker(&self) -> io::Result<Interrupt> {
        let address = self.local_addr()?;
        Ok(Box::new(move || _ = TcpStream::connect(address)))
    }
}

#[cfg(unix)]
impl Listener for std::os::unix::net::UnixListener {
    type Connection = std::os::unix::net::UnixStream;

    fn accept(&self) -> io::Result<(Self::Connection, String, Interrupt)> {
        let spare = self.try_clone()?;
        let (stream, _) = Self::accept(self)?;
        drop(spare);
        let other = stream.try_clone()?;
        Ok((stream, "unix".into(), Box::new(move || _ = other.shutdown(Shutdown::Both))))
    }

    fn waker(&self) -> io::Result<Interrupt> {
        let address = self.local_addr()?;
        let socket = Self::Connection::from(std::os::fd::OwnedFd::from(self.try_clone()?));
        // On Linux a shutdown wakes it even if its path is gone. Elsewhere it takes a connection.
        Ok(Box::new(move || {
            _ = socket.shutdown(Shutdown::Read);
            _ = Self::Connection::connect_addr(&address);
        }))
    }
}
