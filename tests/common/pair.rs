//! Runs sessions by hand, against each other or against recorded bytes.

use dagsync::wire::Message;
use dagsync::{Buf, Bytes, Error, Policy, Pull, Push, Report, Session, Store};

/// How one side of a session went.
#[derive(Debug)]
pub struct Side {
    pub outcome: Result<Report, Error>,
    pub wrote: Vec<u8>,
}

impl Side {
    #[track_caller]
    pub fn report(&self) -> &Report {
        self.outcome.as_ref().unwrap()
    }

    #[track_caller]
    pub fn error(&self) -> &Error {
        self.outcome.as_ref().unwrap_err()
    }

    pub fn messages(&self) -> Vec<Message> {
        super::messages(&self.wrote)
    }

    pub fn packs(&self, source: &dyn Store) -> Vec<Vec<u8>> {
        super::packs(&self.wrote, source)
    }

    /// The code of the `error` that this side ended with, if it sent one.
    pub fn code_sent(&self) -> Option<String> {
        match self.messages().pop() {
            Some(Message::Error { code, .. }) => Some(code),
            _ => None,
        }
    }
}

#[derive(Debug)]
pub struct Sync {
    pub client: Side,
    pub server: Side,
    /// How often the client had to wait for the server.
    pub round_trips: usize,
}

pub fn pull(options: Pull, from: &dyn Store, into: &dyn Store) -> Sync {
    run(Session::pull(options), into, Session::serve(Policy::default()), from)
}

pub fn push(options: Push, from: &dyn Store, into: &dyn Store) -> Sync {
    run(Session::push(options), from, Session::serve(Policy::default().push(true)), into)
}

pub fn run(
    client: Session,
    client_store: &dyn Store,
    server: Session,
    server_store: &dyn Store,
) -> Sync {
    run_cut(client, client_store, server, server_store, usize::MAX)
}

/// Runs a session over a link that dies once the server has written `lifetime` bytes.
pub fn run_cut(
    mut client: Session,
    client_store: &dyn Store,
    mut server: Session,
    server_store: &dyn Store,
    lifetime: usize,
) -> Sync {
    let (mut from_client, mut from_server, mut round_trips) = (Vec::new(), Vec::new(), 0);
    loop {
        let client_wrote =
            turn(&mut client, client_store, &mut server, &mut from_client, usize::MAX);
        let server_wrote = turn(&mut server, server_store, &mut client, &mut from_server, lifetime);
        round_trips += usize::from(server_wrote);
        if let (Some(client), Some(server)) = (client.outcome(), server.outcome()) {
            let client = Side { outcome: client, wrote: from_client };
            return Sync {
                client,
                server: Side { outcome: server, wrote: from_server },
                round_trips,
            };
        }
        let ended = client.outcome().is_some() || server.outcome().is_some();
        assert!(client_wrote || server_wrote || ended, "both sides wait for the other");
    }
}

/// Runs `this` until it needs its peer. Returns whether it wrote anything.
fn turn(
    this: &mut Session,
    store: &dyn Store,
    peer: &mut Session,
    log: &mut Vec<u8>,
    lifetime: usize,
) -> bool {
    let before = log.len();
    loop {
        if let Some(mut bytes) = this.output().pop() {
            bytes.truncate(lifetime - log.len());
            log.extend(&bytes);
            peer.feed(bytes);
        } else if let Some(request) = this.next_request() {
            this.answer(request.serve(store));
        } else if this.next_report().is_none() && !this.output().has_remaining() {
            break;
        }
        if log.len() == lifetime {
            this.close_output();
        }
    }
    if this.outcome().is_some() || log.len() == lifetime {
        peer.feed_eof();
    }
    log.len() > before
}

/// Feeds a session all of `input` at once, and then its end.
pub fn replay(mut session: Session, store: &dyn Store, input: &[u8]) -> Side {
    session.feed(Bytes::copy_from_slice(input));
    session.feed_eof();
    let mut wrote = Vec::new();
    loop {
        if let Some(outcome) = session.outcome() {
            return Side { outcome, wrote };
        } else if let Some(bytes) = session.output().pop() {
            wrote.extend(bytes);
        } else if session.next_report().is_none() {
            let request = session.next_request().expect("an unfinished session waits on something");
            session.answer(request.serve(store));
        }
    }
}

/// Feeds a session one byte at a time, and answers its requests late and in a random order.
pub fn replay_scrambled(mut session: Session, store: &dyn Store, input: &[u8], seed: u64) -> Side {
    let mut rng = fastrand::Rng::with_seed(seed);
    let (mut input, mut wrote, mut pending) = (input.iter(), Vec::new(), Vec::new());
    loop {
        match rng.u8(..4) {
            0 => match input.next() {
                Some(&byte) => session.feed(vec![byte]),
                None => session.feed_eof(),
            },
            1 if session.next_report().is_none() => pending.extend(session.next_request()),
            2 if !pending.is_empty() => {
                let request = pending.swap_remove(rng.usize(..pending.len()));
                session.answer(request.serve(store));
            }
            _ => wrote.extend(session.output().pop().unwrap_or_default()),
        }
        if let Some(outcome) = session.outcome() {
            return Side { outcome, wrote };
        }
    }
}
