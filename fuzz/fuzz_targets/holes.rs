//! Stores with thin and partial names, whose sources may lie about their holes.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: (u32, bool)| {
    dagsync_fuzz::holes::simulate(input.0.into(), input.1, &mut Default::default());
});
