//! Runs the two sides of a session in a random order of small steps, with at most one fault.

use std::collections::VecDeque;

use dagsync::{Buf, Demand, Error, Keepalive, Reply, Report, Request, Session, StoreError};
use fastrand::Rng;

use super::hostile::{Forger, Hostile};
use super::scene::Scene;
use super::store::{Journal, SimStore};
use super::tap::Tap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Cut,
    FlippedBit,
    StoreFailure,
    Cancel,
    PowerLoss,
    /// Local writers move the sink's names, just before it binds too.
    Race,
    /// A block of the source is gone or has a bit flipped, and its store does not know.
    Rot,
}

impl Fault {
    pub fn random(rng: &mut Rng) -> Option<Self> {
        use Fault::*;
        [Cut, FlippedBit, StoreFailure, Cancel, PowerLoss, Race, Rot].get(rng.usize(..11)).copied()
    }
}

pub struct Played {
    pub source: Ended,
    pub sink: Ended,
    /// What the session did to the sink's store.
    pub journal: Journal,
}

pub struct Ended {
    /// `None` if it lost power.
    pub outcome: Option<Result<Report, Error>>,
    pub wrote: Tap,
    /// Whether all that it wrote was taken.
    pub heard: bool,
    /// Whether its store let requests pile up, and answered only now and then.
    pub slow: bool,
    /// The bytes of its keepalives, which `wrote` leaves out.
    pub keepalives: u64,
}

struct Side<'a> {
    /// `None` once it has ended.
    session: Option<Session>,
    keepalive: Keepalive,
    store: &'a SimStore<'a>,
    requests: Vec<Request>,
    replies: Vec<Reply>,
    /// On its way to the other side.
    pipe: VecDeque<u8>,
    forger: Option<Forger<'a>>,
    /// A fault that waits for the next byte or request.
    armed: Option<Fault>,
    ended: Ended,
}

/// The least that a transport must buffer.
const PIPE: usize = 4 << 10;

pub fn run<'a>(
    scene: &Scene<'a>,
    rng: &mut Rng,
    fault: Option<Fault>,
    hostile: Option<&'a Hostile>,
) -> Played {
    let [source, sink] = scene.sessions();
    let mut sides = [Side::new(source, scene.source, rng), Side::new(sink, scene.sink, rng)];
    if let Some(hostile) = hostile {
        sides[hostile.role as usize].forger = Some(Forger::new(scene.world, &hostile.edits));
    }
    let may_stall = hostile.is_some() || fault == Some(Fault::FlippedBit);
    let stride = if rng.u8(..50) == 0 { 1 } else { rng.choice([100, PIPE, PIPE]).unwrap() };
    let stride = if scene.world.is_heavy { PIPE } else { stride };
    let (fault_at, breaks_pipes) = (rng.usize(..60 + 8_000 / stride), rng.bool());

    for step in 0.. {
        assert!(step < 1_000_000, "the session spins");
        let [source, sink] = &mut sides;
        if fault == Some(Fault::Race) && step == 0 {
            sink.armed = fault;
        }
        let (this, peer) = if rng.bool() { (source, sink) } else { (sink, source) };
        match fault.filter(|_| step == fault_at) {
            Some(Fault::Cut) => [&mut *this, &mut *peer].into_iter().for_each(Side::cut),
            Some(Fault::Cancel) => this.session.iter_mut().for_each(|s| s.abort(Error::Cancelled)),
            Some(Fault::PowerLoss) => this.lose_power(),
            Some(Fault::Race) => scene.sink.meddle(),
            Some(Fault::Rot) => {}
            Some(fault) => this.armed = Some(fault),
            None => {}
        }
        if breaks_pipes && peer.session.is_none() {
            this.close_output();
        }
        this.step(peer, rng, stride);

        if this.session.is_none() && peer.session.is_none() {
            break;
        }
        if this.is_starved() && peer.is_starved() {
            assert!(may_stall, "each side waits for the other");
            [this, peer].into_iter().for_each(Side::cut);
        }
    }
    let source_journal = scene.source.take_journal();
    assert!(source_journal.puts.is_empty() && source_journal.swaps.is_empty(), "a source writes");
    let [source, sink] = sides.map(|side| side.ended);
    Played { source, sink, journal: scene.sink.take_journal() }
}

impl<'a> Side<'a> {
    fn new(mut session: Session, store: &'a SimStore<'a>, rng: &mut Rng) -> Self {
        let slow = rng.u8(..4) == 0;
        Self {
            keepalive: session.keepalive(),
            session: Some(session),
            store,
            requests: Vec::new(),
            replies: Vec::new(),
            pipe: VecDeque::new(),
            forger: None,
            armed: None,
            ended: Ended { outcome: None, wrote: Tap::new(), heard: true, slow, keepalives: 0 },
        }
    }

    /// Does some of the things that a host can do, and checks that the machine can go on.
    fn step(&mut self, peer: &mut Self, rng: &mut Rng, stride: usize) {
        let Some(mut session) = self.session.take() else { return peer.pipe.clear() };
        let moves = rng.u8(..) | rng.u8(..);
        if self.ended.slow {
            self.requests.extend(std::iter::from_fn(|| session.next_request()));
        } else if moves & 1 != 0 {
            self.requests.extend(session.next_request());
        }
        if moves & 2 != 0
            && (!self.ended.slow || rng.u8(..8) == 0)
            && let Some(request) = take_any(&mut self.requests, rng)
        {
            let reply = self.serve(request, rng);
            self.replies.push(reply);
        }
        if moves & 4 != 0 {
            take_any(&mut self.replies, rng).into_iter().for_each(|reply| session.answer(reply));
        }
        if moves & 8 != 0 {
            self.write(&mut session, peer, rng, stride);
        }
        if moves & 16 != 0 && peer.pipe.is_empty() && peer.session.is_none() {
            session.feed_eof();
        } else if moves & 16 != 0 && !peer.pipe.is_empty() && session.demand() != Demand::Full {
            let count = rng.usize(1..=stride).min(peer.pipe.len());
            session.feed(Vec::from_iter(peer.pipe.drain(..count)));
        }

        if let Some(outcome) = session.outcome() {
            let writing = |request: &Request| matches!(request, Request::Put(_) | Request::Bind(_));
            assert!(!self.requests.iter().any(writing), "a session ends with a write in flight");
            self.ended.outcome = Some(outcome);
            if let Some(forger) = &mut self.forger {
                self.pipe.extend(forger.last_words(&peer.ended.wrote));
            }
            return;
        }
        if self.is_idle() && !session.output().has_remaining() && session.demand() != Demand::Need {
            let request = session.next_request();
            self.requests.push(request.expect("an unfinished session waits on something"));
        }
        self.session = Some(session);
    }

    fn serve(&mut self, request: Request, rng: &mut Rng) -> Reply {
        match (self.armed, &request) {
            (Some(Fault::StoreFailure), _) => {
                self.armed = None;
                // A write may take effect and still be reported as failed.
                if let Request::Put(put) = &request
                    && rng.bool()
                {
                    _ = dagsync::Store::put(self.store, &put.blocks);
                }
                return request.fail(StoreError::new("a simulated failure"));
            }
            (Some(Fault::Race), Request::Bind(_)) if rng.u8(..3) > 0 => self.store.meddle(),
            _ => {}
        }
        request.serve(self.store)
    }

    fn write(&mut self, session: &mut Session, peer: &Self, rng: &mut Rng, stride: usize) {
        let output = session.output();
        let room = PIPE.saturating_sub(self.pipe.len());
        if !output.has_remaining()
            && self.forger.is_none()
            && self.ended.heard
            && rng.u8(..16) == 0
            && let Some(bytes) = self.keepalive.bytes().filter(|bytes| bytes.len() <= room)
        {
            self.ended.keepalives += bytes.len() as u64;
            return self.pipe.extend(bytes);
        }
        let count = rng.usize(1..=stride).min(output.remaining()).min(room);
        if count == 0 {
            return;
        }
        let bytes = output.copy_to_bytes(count);
        self.ended.wrote.push(bytes.clone(), self.store.world);
        match &mut self.forger {
            Some(forger) => self.pipe.extend(forger.relay(&self.ended.wrote, &peer.ended.wrote)),
            None => self.pipe.extend(&bytes[..]),
        }
        if self.armed.take_if(|fault| *fault == Fault::FlippedBit).is_some() {
            let place = self.pipe.len() - rng.usize(1..=count);
            self.pipe[place] ^= 1 << rng.u8(..8);
        }
    }

    fn is_idle(&self) -> bool {
        self.requests.is_empty() && self.replies.is_empty()
    }

    /// Whether it needs input, and has nothing on its way to the peer.
    fn is_starved(&mut self) -> bool {
        self.is_idle()
            && self.pipe.is_empty()
            && self.session.as_mut().is_some_and(|session| {
                self.requests.extend(session.next_request());
                let quiet = self.requests.is_empty() && !session.output().has_remaining();
                quiet && session.demand() == Demand::Need
            })
    }

    fn close_output(&mut self) {
        if let Some(session) = &mut self.session {
            session.close_output();
            self.ended.heard = false;
        }
    }

    fn cut(&mut self) {
        self.close_output();
        self.session.iter_mut().for_each(Session::feed_eof);
    }

    fn lose_power(&mut self) {
        self.ended.heard &= self.session.take().is_none();
        self.store.lose_power();
    }
}

fn take_any<T>(items: &mut Vec<T>, rng: &mut Rng) -> Option<T> {
    (!items.is_empty()).then(|| items.swap_remove(rng.usize(..items.len())))
}
