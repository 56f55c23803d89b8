//! The vectors in `vectors/sessions/`.

use std::path::PathBuf;

use dagsync::conformance::{self, Detail, Player, Role, Side, Transcript, Vector};
use serde_json::Value;

use crate::common::pair::{self, replay, replay_scrambled};

pub(crate) fn vectors() -> Vec<(PathBuf, Vector)> {
    let files = conformance::sessions(&crate::path("vectors")).unwrap();
    files.into_iter().map(|file| (file.clone(), Vector::open(&file).unwrap())).collect()
}

/// As many messages as can be read.
fn messages(stream: &[u8]) -> Vec<Value> {
    let mut transcript = Transcript::new(Detail::Sizes);
    _ = transcript.read(stream.to_vec().into());
    transcript.messages
}

#[test]
fn each_role_replays_byte_for_byte_however_it_is_fed() {
    for (file, vector) in vectors() {
        for (role, seed) in vector.roles().flat_map(|role| (0..3).map(move |seed| (role, seed))) {
            let ((side, peer), what) = (vector.sides(role), format!("{file:?} as {role}"));
            let Player { session, store } = Player::new(side).unwrap();
            let played = match seed {
                0 => replay(session, &store, &peer.sends),
                _ => replay_scrambled(session, &store, &peer.sends, seed),
            };
            assert_eq!(messages(&played.wrote), messages(&side.sends), "{what}");
            assert_eq!(played.wrote, side.sends, "{what}");
            assert_eq!(Some(store.ending(&played.outcome)), side.ending, "{what}");
        }
    }
}

/// Recording fills in bytes and blocks. Outcomes, statuses and names stay as they were stated.
fn record(vector: &mut Vector) {
    let note = |side: &mut Side, player: Player, played: pair::Side| {
        let blocks = player.store.ending(&played.outcome).after.blocks;
        (side.ending.as_mut().unwrap().after.blocks, side.sends) = (blocks, played.wrote);
    };
    let (client, server) = (&mut vector.client, &mut vector.server);
    let session = |side: &Side| Player::new(side).unwrap().session;
    match (Player::new(client), Player::new(server)) {
        (Ok(near), Ok(far)) => {
            let sync = pair::run(session(client), &near.store, session(server), &far.store);
            note(client, near, sync.client);
            note(server, far, sync.server);
        }
        (near, far) => {
            let (live, script) = if server.scripted { (client, server) } else { (server, client) };
            let player = near.or(far).unwrap();
            let played = replay(session(live), &player.store, &script.sends);
            note(live, player, played);
        }
    }
    let lines = |role| {
        let said = messages(&vector.sides(role).0.sends);
        said.into_iter().map(move |message| format!("{role}: {message}"))
    };
    vector.dialogue = lines(Role::Client).chain(lines(Role::Server)).collect();
}

#[test]
fn our_recordings_are_up_to_date() {
    for (file, mut vector) in vectors().into_iter().filter(|(_, v)| v.origin == "dagsync") {
        record(&mut vector);
        crate::assert_up_to_date(&file, &(serde_json::to_string_pretty(&vector).unwrap() + "\n"));
    }
}

#[test]
#[ignore = "needs the shared fixtures"]
fn the_second_implementations_sessions_are_as_it_wrote_them() {
    let json = |file: &PathBuf| serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    let theirs = vectors().into_iter().filter(|(_, vector)| vector.origin == "second");
    let originals = conformance::sessions(&crate::common::shared("protocol/transcripts")).unwrap();
    assert_eq!(theirs.clone().count(), originals.len());
    for ((file, _), original) in theirs.zip(originals) {
        let (mut ours, original): (Value, Value) = (json(&file), json(&original));
        for role in ["client", "server"] {
            ours[role].as_object_mut().unwrap().remove("outcome");
            assert_eq!(ours[role], original[role], "{file:?}");
        }
    }
}
