//! The conversation with the other side: the handshake, messages in turn, and how it ends.

use alloc::string::{String, ToString};
use alloc::{format, vec::Vec};
use core::future::poll_fn;

use bytes::Bytes;

use super::{Report, select};
use crate::dag::Dag;
use crate::error::{Corrupt, Error, Limit, PeerText, Unsupported, Violation};
use crate::format::{HashFn, Selection, varint};
use crate::machine::{Compression, Config, Port, Stage};
use crate::store::request;
use crate::wire::{Capabilities, Capability, Code, Decoder, Encode, Hello, Message, Op};

/// In `caps`, this and a number are the level that the sender would like to receive at.
const WISH: &str = "zstd=";
/// In a `ref-status`, this and a host's own words are the `reason` for which it refused a move.
pub(super) const REFUSED: &str = "refused: ";

pub(super) struct Peer {
    pub(super) port: Port,
    pub(super) decoder: Decoder,
    pub(super) config: Config,
    /// Whether this side is a client that watches.
    pub(super) watches: bool,
    /// The names that a pull client wants advertised, unless that is all.
    pub(super) selection: Option<Selection>,
    hash: HashFn,
    /// The capabilities in effect. `None` until the peer's `hello` is read.
    capabilities: Option<Capabilities>,
    /// The peer's first bytes, to show if they are not a `hello`.
    greeting: Vec<u8>,
}

impl Peer {
    pub(super) fn new(port: Port, mut config: Config) -> Self {
        if !port.pulse(|pulse| pulse.offered) {
            config.capabilities = config.capabilities.without(Capability::Keepalive);
        }
        if !cfg!(feature = "zstd") || config.compression == Compression::Off {
            config.capabilities = config.capabilities.without(Capability::Zstd);
        }
        if !config.capabilities.contains(Capability::Zstd) {
            config.capabilities = config.capabilities.without(Capability::Delta);
        }
        if !config.capabilities.contains(Capability::Repair) {
            config.capabilities = config.capabilities.without(Capability::Holes);
        }
        let hash = HashFn::default();
        let decoder = Decoder::new(hash, config.limits);
        let (watches, selection, capabilities, greeting) = Default::default();
        Self { port, decoder, config, watches, selection, hash, capabilities, greeting }
    }

    /// Shakes hands as a server, and returns the client's direction.
    pub(super) async fn accept(&mut self) -> Result<Op, Error> {
        let hash = self.port.ask(request::Hash {}).await?.unwrap_or_default();
        self.send_hello(hash, None);
        let hello = self.recv_hello().await?;
        self.check_hash(&hello)?;
        if self.can(Capability::Select) {
            self.selection = select::parse(&hello.caps)?;
        }
        if self.can(Capability::Watch) && hello.op == Some(Op::Push) {
            return Err(Violation::Contradiction("a push cannot watch").into());
        }
        Ok(hello
            .op
            .ok_or(Violation::Contradiction("its `hello` has no `op`, so it is not a client"))?)
    }

    /// Sends a client's `hello`. A store with no hash function yet waits to adopt the server's.
    pub(super) async fn connect(&mut self, op: Op) -> Result<(), Error> {
        if !self.watches {
            self.config.capabilities = self.config.capabilities.without(Capability::Watch);
        }
        if let Some(hash) = self.port.ask(request::Hash {}).await? {
            self.send_hello(hash, Some(op));
            return Ok(());
        }
        let hello = self.recv_server_hello().await?;
        let unknown = || Unsupported::UnknownHash(PeerText::new(&hello.hash));
        self.send_hello(self.config.formats.hash(&hello.hash).ok_or_else(unknown)?, Some(op));
        Ok(())
    }

    /// Reads the server's `hello`, unless that is done already.
    pub(super) async fn connected(&mut self) -> Result<(), Error> {
        if self.capabilities.is_none() {
            let hello = self.recv_server_hello().await?;
            self.check_hash(&hello)?;
        }
        Ok(())
    }

    /// Begins to use the store.
    pub(super) async fn begin(&self) -> Result<Dag, Error> {
        Dag::begin(&self.port, self.hash, &self.config).await
    }

    /// Those of the `exposed` names that the client wants advertised.
    pub(super) fn narrow(&self, exposed: &Selection) -> Selection {
        self.selection.as_ref().map_or_else(|| exposed.clone(), |it| it.intersection(exposed))
    }

    /// Lets go of the store, and of all else that a pull held.
    pub(super) async fn rest(&mut self) -> Result<(), Error> {
        self.decoder.forget_messages();
        self.port.hold_messages(0);
        self.port.hold_blocks(0);
        self.port.hold_batches(0);
        self.port.end().await
    }

    /// Adds what only the conversation as a whole knows.
    pub(super) fn complete(&self, report: Report) -> Report {
        let capabilities = self.capabilities.unwrap_or(report.capabilities);
        Report { capabilities, progress: self.port.progress(), ..report }
    }

    fn send_hello(&mut self, hash: HashFn, op: Option<Op>) {
        self.hash = hash;
        self.decoder.set_hash(hash);
        let mut caps: Vec<_> = self.config.capabilities.iter().map(|cap| cap.to_string()).collect();
        if let Compression::Level(level) = self.config.compression
            && self.config.capabilities.contains(Capability::Zstd)
        {
            caps.push(format!("{WISH}{level}"));
        }
        if self.config.capabilities.contains(Capability::Select) {
            caps.extend(self.selection.iter().flat_map(select::entries));
        }
        caps.sort_unstable();
        self.send(&Message::Hello(Hello { hash: hash.to_string(), caps, op }));
    }

    async fn recv_server_hello(&mut self) -> Result<Hello, Error> {
        match self.recv_hello().await? {
            Hello { op: Some(_), .. } => {
                Err(Violation::Contradiction("its `hello` has an `op`, so it is not a server")
                    .into())
            }
            hello => Ok(hello),
        }
    }

    async fn recv_hello(&mut self) -> Result<Hello, Error> {
        let hello = match self.recv().await {
            Ok(Message::Hello(hello)) => hello,
            Ok(other) => return Err(out_of_turn("hello", &other)),
            Err(Error::Corrupt(_)) if !self.greeted_in_cbor() => {
                let text = String::from_utf8_lossy(&self.greeting);
                return Err(Corrupt::Greeting(PeerText::new(text.trim())).into());
            }
            Err(error) => return Err(error),
        };
        let theirs = |cap: &Capability| hello.caps.iter().any(|word| word == cap.as_str());
        let both: Capabilities = self.config.capabilities.iter().filter(theirs).collect();
        let repairs = both.contains(Capability::Repair);
        self.capabilities = Some(if repairs { both } else { both.without(Capability::Holes) });
        match self.can(Capability::Keepalive) {
            true => self.port.pulse(|pulse| {
                (pulse.negotiated, pulse.endless) = (true, both.contains(Capability::Watch));
            }),
            false => self.decoder.refuse_keepalives(),
        }
        let wish = hello.caps.iter().find_map(|word| word.strip_prefix(WISH)?.parse::<u8>().ok());
        match (self.config.compression, wish) {
            (Compression::Level(level), _) => self.port.dial().fix(level),
            (_, Some(wish)) => self.port.dial().fix(wish.clamp(1, Compression::MAX_WISH)),
            _ => {}
        }
        self.port.enter(Stage::Advertising);
        Ok(hello)
    }

    fn greeted_in_cbor(&self) -> bool {
        let mut body = &self.greeting[..];
        // After an empty frame, whether the next byte is here is a matter of timing.
        varint::take(&mut body).is_ok_and(|len| len > 0)
            && body.first().is_some_and(|byte| byte >> 5 == 5)
    }

    fn check_hash(&self, hello: &Hello) -> Result<(), Error> {
        if hello.hash == self.hash.name() {
            return Ok(());
        }
        Err(Unsupported::Hash { ours: self.hash.name(), theirs: PeerText::new(&hello.hash) }.into())
    }

    pub(super) fn can(&self, capability: Capability) -> bool {
        self.capabilities.is_some_and(|capabilities| capabilities.contains(capability))
    }

    /// Fails unless a request of the host's, which needs `capability`, can be made.
    pub(super) fn require(&self, capability: Capability) -> Result<(), Error> {
        if self.can(capability) { Ok(()) } else { Err(Unsupported::Capability(capability).into()) }
    }

    pub(super) fn send(&self, message: &impl Encode) {
        let body = Bytes::from(message.to_cbor());
        let len = body.len() as u64;
        self.port.write(|out| varint::put(out, len), body);
    }

    /// Sends no more keepalives, since this side may have said its last word.
    pub(super) fn hush(&self) {
        self.port.pulse(|pulse| pulse.hushed = true);
    }

    /// Like [`Self::recv`], for a source whose part ends if the message is `done`.
    pub(super) async fn recv_or_done(&mut self) -> Result<Option<Message>, Error> {
        self.hush();
        let message = Some(self.recv().await?).filter(|message| *message != Message::Done);
        self.port.pulse(|pulse| pulse.hushed = message.is_none());
        Ok(message)
    }

    /// The next message, which the capabilities in effect allow. An `error` is an error.
    pub(super) async fn recv(&mut self) -> Result<Message, Error> {
        let message = loop {
            let mut piece =
                poll_fn(|_| self.port.poll_read()).await?.ok_or_else(|| self.port.cut())?;
            if self.capabilities.is_none() {
                self.greeting.extend(piece.iter().take(60 - self.greeting.len()));
            }
            let message = self.decoder.message(&mut piece);
            self.port.unread(piece);
            self.port.hold_messages(self.decoder.message_bytes());
            if let Some(message) = message? {
                break message;
            }
        };
        if let Message::Error { code, message } = &message {
            let code = Code::from_word(code).unwrap_or(Code::Unknown);
            return Err(Error::Peer { code, message: PeerText::new(message) });
        }
        match message.needs().find(|&capability| !self.can(capability)) {
            Some(capability) if self.capabilities.is_some() => {
                Err(Violation::Capability(capability).into())
            }
            _ => Ok(message),
        }
    }

    /// Ends the session. After a failure it tells the peer, or finds out that the peer told us.
    pub(super) async fn close(mut self, outcome: Result<Report, Error>) -> Result<Report, Error> {
        self.port.pulse(|pulse| (pulse.hushed, pulse.endless) = (true, false));
        let error = match outcome {
            // The counters of a watch may have started again since its last report.
            Ok(report) if self.watches => return Ok(report),
            Ok(report) => return Ok(self.complete(report)),
            Err(error) => error,
        };
        // To stop watching is no fault.
        let leaves =
            self.port.progress().stage == Stage::Waiting && matches!(error, Error::Cancelled);
        if let Some(code) = error.code().filter(|_| !leaves) {
            self.send(&Message::Error { code: code.to_string(), message: public_text(&error) });
        }
        let peer_may_explain = match error {
            // A source that fails ends its pack early, and only then says why.
            Error::Incomplete { .. } => true,
            Error::Cut { .. } => self.port.output_closed(),
            _ => false,
        };
        if peer_may_explain && let Some(explanation) = self.explanation().await {
            return Err(explanation);
        }
        // A peer that is at fault is not worth waiting for.
        let ours = matches!(
            error,
            Error::Store(_)
                | Error::Unsupported(_)
                | Error::Limit { limit: Limit::Transfer | Limit::Blocks, .. }
        );
        if ours && self.decoder.in_pack() {
            self.port.drain(move |piece| self.decoder.skip_pack(piece));
        }
        Err(error)
    }

    async fn explanation(&mut self) -> Option<Error> {
        if self.capabilities.is_none()
            && let Err(error) = self.recv_hello().await
        {
            return (!error.is_retryable()).then_some(error);
        }
        self.recv().await.err().filter(|error| matches!(error, Error::Peer { .. }))
    }
}

pub(super) fn out_of_turn(expected: &'static str, got: &Message) -> Error {
    Violation::OutOfTurn { expected, got: got.kind() }.into()
}

/// What the peer is told: nothing about the local store, and little enough to cross its writes.
fn public_text(error: &Error) -> String {
    let mut text = match error {
        Error::Store(error) if error.is_full() => return "the store is full".into(),
        Error::Store(_) => return "the store failed".into(),
        Error::Damaged(_) => return "the store is damaged".into(),
        Error::Corrupt(Corrupt::Greeting(_)) => return "the first message is not a `hello`".into(),
        error => error.to_string(),
    };
    text.truncate(text.floor_char_boundary(768));
    text
}
