//! What the targets share, much of it with the tests.

#![allow(dead_code)]

#[path = "../../tests/common/mod.rs"]
mod common;
#[path = "../../tests/simulation/holes.rs"]
pub mod holes;
#[path = "../../tests/simulation/sim/mod.rs"]
pub mod sim;

use dagsync::{Bytes, Config, Demand, MemoryStore, Session, blocking, job};

/// Cuts `input` into short pieces, at places that follow from its length.
pub fn pieces(input: &[u8]) -> Vec<Bytes> {
    let (mut rest, mut pieces) = (Bytes::copy_from_slice(input), Vec::new());
    let mut rng = fastrand::Rng::with_seed(input.len() as u64);
    while !rest.is_empty() {
        let most = if rng.bool() { 3 } else { 100 };
        pieces.push(rest.split_to(rng.usize(1..=most).min(rest.len())));
    }
    pieces
}

/// What `session` writes, given `pieces` and then the end of input.
pub fn replay(mut session: Session, store: &MemoryStore, pieces: &[Bytes]) -> Vec<u8> {
    let (mut wrote, mut pieces) = (Vec::new(), pieces.iter());
    while session.outcome().is_none() {
        if let Some(bytes) = session.output().pop() {
            wrote.extend(bytes);
        } else if let Some(request) = session.next_request() {
            session.answer(request.serve(store));
        } else if session.next_report().is_none() {
            assert_eq!(session.demand(), Demand::Need);
            match pieces.next() {
                Some(piece) => session.feed(piece.clone()),
                None => session.feed_eof(),
            }
        }
    }
    wrote
}

/// Every block matches its hash, and every name's closure is complete.
pub fn assert_sound(store: &MemoryStore) {
    let audit = blocking::local(job::verify(Config::default()), store).unwrap();
    assert!(audit.is_ok(), "{audit:?}");
}
