//! One direction of a session: as frames, as the body of a message, and as input to each role.

#![no_main]

#[allow(dead_code)]
#[path = "../../tests/differential/oracles.rs"]
mod oracles;

use dagsync::wire::{Decoder, Frame, KEEPALIVE};
use dagsync::{Bytes, Code, HashFn, Limits, MemoryStore, Policy, Pull, Push, Session};
use dagsync_fuzz::{assert_sound, pieces, replay};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    oracles::compare_message(input);

    let (whole, split) = ([Bytes::copy_from_slice(input)], pieces(input));
    let decoded = frames(&whole);
    assert_eq!(decoded, frames(&split), "frames depend on how input is split");
    let mut rest = input;
    for frame in decoded.0 {
        let Frame::Message(message) = frame else { break };
        while let Some(after) = rest.strip_prefix(&KEEPALIVE) {
            rest = after;
        }
        rest = rest.strip_prefix(&message.to_frame()[..]).expect("a frame has one encoding");
        assert!(oracles::compare_message(&message.encode()));
    }

    let roles: [fn() -> Session; 4] = [
        || Session::watch(Pull::all()),
        || Session::pull(Pull::all()),
        || Session::push(Push::all()),
        || Session::serve(Policy::default().push(true).force(true).delete(true)),
    ];
    for role in roles {
        assert!(run(role(), &whole) == run(role(), &split), "output depends on how input is split");
    }
});

/// The frames with the chunks of each pack joined, and the code of the error that ends them.
fn frames(pieces: &[Bytes]) -> (Vec<Frame>, Option<Code>) {
    let (mut decoder, mut frames) = (Decoder::new(HashFn::SHA2_256, Limits::default()), Vec::new());
    for mut piece in pieces.iter().cloned() {
        loop {
            match (decoder.next(&mut piece), frames.last_mut()) {
                (Ok(Some(Frame::Chunk(more))), Some(Frame::Chunk(chunk))) => {
                    *chunk = [&chunk[..], &more].concat().into();
                }
                (Ok(Some(frame)), _) => frames.push(frame),
                (Ok(None), _) => break assert!(piece.is_empty()),
                (Err(error), _) => return (frames, Some(error.code().unwrap())),
            }
        }
    }
    (frames, None)
}

/// What the session writes, and how many blocks it keeps.
fn run(mut session: Session, pieces: &[Bytes]) -> (Vec<u8>, usize) {
    _ = session.keepalive();
    session.wake_with(std::task::Waker::noop());
    let store = MemoryStore::new();
    let wrote = replay(session, &store, pieces);
    assert_sound(&store);
    (wrote, store.len())
}
