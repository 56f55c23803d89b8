//! A source that faces a hostile sink, under all the invariants of the simulator.

#![no_main]

use dagsync_fuzz::sim::{Edit, Hostile, Role, Tally, simulate};

libfuzzer_sys::fuzz_target!(|input: (u32, Vec<Edit>)| {
    let (seed, mut edits) = input;
    edits.truncate(16);
    simulate(seed.into(), Some(&Hostile { role: Role::Sink, edits }), &mut Tally::new());
});
