//! Runs the simulator over a range of seeds: `DAGSYNC_SEEDS=START..END`, or a few by default.

#[path = "../common/mod.rs"]
mod common;
mod holes;
mod sim;

use std::ops::Range;

use sim::{Edit, Hostile, Role, Tally, simulate};

fn seeds() -> Range<u64> {
    let Ok(range) = std::env::var("DAGSYNC_SEEDS") else { return 0..2000 };
    let (start, end) = range.split_once("..").expect("DAGSYNC_SEEDS is START..END");
    start.parse().unwrap()..end.parse().unwrap()
}

/// A long run must meet each of `kinds`, or the simulator has stopped testing them.
fn run(story: impl Fn(u64, &mut Tally), kinds: &[&str]) {
    let mut tally = Tally::new();
    seeds().for_each(|seed| story(seed, &mut tally));
    println!("{tally:#?}");
    for kind in kinds.iter().filter(|_| seeds().count() >= 2000) {
        assert!(tally.contains_key(kind), "no session had: {kind}");
    }
}

#[test]
fn honest_sessions_keep_every_invariant_under_every_fault() {
    let kinds = ["ok", "cut", "INTERNAL", "CORRUPT", "power loss", "lost race", "repair round"];
    let damage = ["lost block", "commit", "refused commit", "incomplete name"];
    run(
        |seed, tally| simulate(seed, None, tally),
        &[&kinds[..], &damage, &["slow store", "keepalive"]].concat(),
    );
}

#[test]
fn a_hostile_peer_breaks_no_invariant() {
    let hostile = |seed: u64| {
        let mut rng = fastrand::Rng::with_seed(!seed);
        let role = if rng.bool() { Role::Source } else { Role::Sink };
        let edits = (0..rng.usize(1..5)).map(|_| Edit::random(&mut rng)).collect();
        Some(Hostile { role, edits })
    };
    run(
        |seed, tally| simulate(seed, hostile(seed).as_ref(), tally),
        &["ok", "PROTOCOL", "CORRUPT", "NOT_FOUND", "INCOMPLETE"],
    );
}

#[test]
fn each_closure_is_stored_but_for_its_recorded_holes() {
    let kinds = ["thin", "several ranges", "partial", "truncation", "merge", "gc", "cut", "lie"];
    // A story here has some 25 sessions, so only every eighth seed has one.
    let story = |seed: u64, tally: &mut Tally| {
        if seed.is_multiple_of(8) {
            holes::simulate(seed / 8, seed.is_multiple_of(5), tally);
        }
    };
    run(story, &kinds);
}

#[test]
fn rare_stories_with_holes_keep_every_invariant() {
    let open_hole_whose_block_has_come = 673_775_370;
    let as_many_old_trees_offered_as_new_ones_withheld = 23_792;
    let merge_into_a_thin_range = 1756;
    let mut tally = Tally::new();
    for seed in [
        open_hole_whose_block_has_come,
        as_many_old_trees_offered_as_new_ones_withheld,
        merge_into_a_thin_range,
    ] {
        holes::simulate(seed, false, &mut tally);
    }
    assert!(tally.contains_key("partial") && tally.contains_key("thin"), "{tally:?}");
}
