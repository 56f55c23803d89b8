//! The simulator, which the tests and the fuzzer share. One seed gives two stores, and a story of
//! edits and sessions between them, with every choice of timing and every fault.

#![allow(unreachable_pub)]

mod hostile;
mod model;
mod scene;
mod schedule;
mod store;
mod tap;
mod world;

use std::collections::BTreeMap;

use dagsync::Error;
use dagsync::wire::Message;
use fastrand::Rng;

pub use hostile::{Edit, Hostile, Role};
use scene::Scene;
use schedule::Fault;
use store::SimStore;
use world::World;

/// How many sessions there were, and how many met each kind of event.
pub type Tally = BTreeMap<&'static str, u64>;

/// Panics, and prints the seed, if any invariant breaks.
pub fn simulate(seed: u64, hostile: Option<&Hostile>, tally: &mut Tally) {
    let _blame = Blame(seed, hostile);
    let mut rng = Rng::with_seed(seed);
    let world = World::new(rng.u64(..));
    let stores = [(); 2].map(|()| SimStore::new(&world, rng.fork()));

    for episode in 0..5 {
        (0..rng.usize(1..5)).for_each(|_| stores[usize::from(rng.u8(..3) == 0)].meddle());
        for store in &stores {
            if rng.u8(..12) == 0 {
                store.lose_block();
                *tally.entry("lost block").or_default() += 1;
            }
            if rng.u8(..4) == 0 || store.is_damaged() && rng.bool() {
                *tally
                    .entry(if store.commit() { "commit" } else { "refused commit" })
                    .or_default() += 1;
            }
        }
        let from = usize::from(rng.u8(..4) == 0);
        let (source, sink) = (&stores[from], &stores[1 - from]);
        let scene = Scene::random(&mut rng, &world, source, sink);

        // The first sessions give a hostile one some shared history to abuse.
        let hostile = hostile.filter(|_| episode >= 2);
        let fault = if hostile.is_none() { Fault::random(&mut rng) } else { None };
        play(&scene, &mut rng, fault, hostile, tally);
        if fault.is_some() {
            play(&scene, &mut rng, None, None, tally);
        }
    }
}

fn play(
    scene: &Scene<'_>,
    rng: &mut Rng,
    fault: Option<Fault>,
    hostile: Option<&Hostile>,
    tally: &mut Tally,
) {
    if fault == Some(Fault::Rot) {
        scene.source.rot();
    }
    let forecast = model::Forecast::of(scene);
    let played = schedule::run(scene, rng, fault, hostile);
    forecast.check_safety(&played);
    // A racing writer changes what is exposed.
    if fault != Some(Fault::Race) {
        forecast.check_privacy(&played);
    }
    if hostile.is_none() {
        forecast.check_outcome(&played, fault);
    }

    scene.source.cure();

    let mut count = |kind| *tally.entry(kind).or_default() += 1;
    count("sessions");
    (played.source.slow || played.sink.slow).then(|| count("slow store"));
    (played.source.keepalives > 0).then(|| count("keepalive"));
    for side in [&played.source, &played.sink] {
        match &side.outcome {
            None => count("power loss"),
            Some(Err(Error::Cut { .. })) => count("cut"),
            Some(Err(error)) => error.code().into_iter().for_each(|code| count(code.as_str())),
            Some(Ok(_)) => {}
        }
    }
    if let Some(Ok(report)) = &played.sink.outcome {
        count("ok");
        (!played.source.wrote.bases.is_empty()).then(|| count("delta"));
        let is_again = |message: &Message| matches!(message, Message::Again { .. });
        played.sink.wrote.messages().any(is_again).then(|| count("useless base"));
        (report.progress.repair_rounds > 0).then(|| count("repair round"));
        (!report.missing.is_empty()).then(|| count("incomplete name"));
        (played.journal.lost_races > 0).then(|| count("lost race"));
    }
}

/// Prints the seed of a story that panics.
pub struct Blame<'a>(pub u64, pub Option<&'a Hostile>);

impl Drop for Blame<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("to repeat: DAGSYNC_SEEDS={}..{} ({:?})", self.0, self.0 + 1, self.1);
        }
    }
}
