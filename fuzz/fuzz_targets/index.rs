//! The index files of the durable stores, sound and damaged.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: (Vec<(u8, u16, u8)>, Vec<(u16, u8)>)| {
    dagsync::check_indexes(&input.0, &input.1);
});
