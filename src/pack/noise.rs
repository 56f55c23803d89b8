//! Telling from a sample that bytes will not compress, so that noise does not pay for the attempt.

/// The bytes in one probe, and the distance from one to the next.
const PROBE: usize = 64;
const STRIDE: usize = 8 << 10;
/// A probe of noise holds about 57 different bytes, and fewer than this once in 10,000 times.
const MIN_VARIETY: u32 = 48;

/// Whether no more than one in 32 probes of the joined `pieces` shows any order.
pub(super) fn is_noise<'a>(pieces: impl Iterator<Item = &'a [u8]>) -> bool {
    let (mut probes, mut orderly, mut skip) = (0, 0, 0);
    for piece in pieces {
        while let Some(rest) = piece.get(skip..).filter(|rest| !rest.is_empty()) {
            if let Some(probe) = rest.first_chunk() {
                probes += 1;
                orderly += usize::from(variety(probe) < MIN_VARIETY);
            }
            skip += STRIDE;
        }
        skip -= piece.len();
    }
    // So few bytes cost nothing to try.
    probes >= 8 && orderly <= (probes / 32).max(1)
}

fn variety(probe: &[u8; PROBE]) -> u32 {
    let mut seen = [0u64; 4];
    probe.iter().for_each(|&byte| seen[usize::from(byte >> 6)] |= 1 << (byte & 63));
    seen.iter().map(|word| word.count_ones()).sum()
}

#[cfg(test)]
mod tests {
    use alloc::{format, vec, vec::Vec};

    use super::*;

    #[test]
    fn a_tenth_of_text_is_enough_however_the_bytes_are_cut() {
        let mut noise = vec![0; 900_000];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        let text: Vec<_> = (0..10_000).flat_map(|i| format!("row {i:05},").into_bytes()).collect();
        for cut in [1000, 20_000, 1 << 20] {
            assert!(is_noise(noise.chunks(cut)));
            assert!(!is_noise(noise.chunks(cut).chain(text.chunks(cut))));
        }
    }
}
