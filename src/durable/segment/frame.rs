//! Compressing and decoding frames, on a few threads that the whole process shares.

use std::cell::RefCell;
use std::sync::LazyLock;
use std::sync::mpsc::Receiver;
use std::thread;

use bytes::Bytes;
use zstd_safe::{CCtx, CParameter, DCtx, ResetDirective, Strategy};

use crate::durable::pool::Pool;

/// A frame holds at most this much, unless it is a single section.
pub(super) const FRAME: usize = 256 << 10;
/// A longer section stays plain, so that a few forged bytes cannot decode to more.
pub(super) const MAX_FRAME: usize = 16 << 20;
pub(super) const MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];

/// Whether a sample of `pieces` has bytes so evenly spread that compressing is not worth a try.
pub(super) fn is_noise(pieces: &[Bytes]) -> bool {
    const SAMPLES: usize = 64;
    const RUN: usize = 64;
    let stride = (pieces.iter().map(Bytes::len).sum::<usize>() / SAMPLES).max(RUN);
    let (mut counts, mut skip) = ([0u32; 256], 0);
    for piece in pieces {
        while let Some(rest) = piece.get(skip..).filter(|rest| !rest.is_empty()) {
            rest.iter().take(RUN).for_each(|&byte| counts[usize::from(byte)] += 1);
            skip += stride;
        }
        skip -= piece.len();
    }
    // In noise, one pair of bytes in 256 is equal.
    let pairs = |count: u32| u64::from(count) * u64::from(count.saturating_sub(1));
    let equal: u64 = counts.into_iter().map(pairs).sum();
    equal * 256 * 4 < pairs(counts.iter().sum()) * 5
}

/// The frame for `pieces`. `None` if zstd finds no memory.
pub(super) fn compress(pieces: &[Bytes], level: i32) -> Option<Bytes> {
    thread_local!(static CONTEXT: RefCell<Option<CCtx<'static>>> = RefCell::new(CCtx::try_create()));
    // With these, level 2 shrinks tables as much as level 3 does, in three fifths of the time.
    let tuning = [
        CParameter::Strategy(Strategy::ZSTD_fast),
        CParameter::HashLog(16),
        CParameter::MinMatch(5),
    ];
    let tuning = tuning.into_iter().filter(|_| level == 2);
    let content = pieces.concat();
    let mut frame = Vec::with_capacity(zstd_safe::compress_bound(content.len()));
    CONTEXT.with_borrow_mut(|context| {
        let context = context.as_mut()?;
        context.reset(ResetDirective::SessionAndParameters).ok()?;
        for parameter in tuning.chain([CParameter::CompressionLevel(level)]) {
            context.set_parameter(parameter).ok()?;
        }
        context.compress2(&mut frame, &content).ok()
    })?;
    frame.shrink_to_fit();
    Some(frame.into())
}

/// The content of `frame`, unless it is damaged or longer than `limit`.
pub(super) fn decode(frame: &[u8], limit: usize) -> Option<Bytes> {
    thread_local!(static CONTEXT: RefCell<DCtx<'static>> = RefCell::new(DCtx::create()));
    let len = usize::try_from(zstd_safe::get_frame_content_size(frame).ok()??).ok()?;
    let mut content = Vec::new();
    content.try_reserve_exact(Some(len).filter(|&len| len <= limit.min(MAX_FRAME))?).ok()?;
    CONTEXT.with_borrow_mut(|context| context.decompress(&mut content, frame)).ok()?;
    Some(content.into())
}

static POOL: LazyLock<Pool> = LazyLock::new(|| {
    Pool::new("dagsync-zstd", thread::available_parallelism().map_or(1, |count| count.get().min(8)))
});

/// How many jobs keep the threads busy.
pub(super) fn depth() -> usize {
    2 * POOL.threads + 2
}

/// Runs `work` on another thread, or on this one if it is `brief`.
pub(super) fn spawn<T: Send + 'static>(
    brief: bool,
    work: impl FnOnce() -> T + Send + 'static,
) -> Receiver<T> {
    Pool::run((!brief).then(|| &*POOL), work)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn noise_is_told_from_text_however_it_is_cut() {
        let mut noise = vec![0; FRAME];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        let text: String = (0..40_000).map(|number| format!("{number} ")).collect();
        for piece in [77, 5000, FRAME] {
            let cut =
                |bytes: &[u8]| Vec::from_iter(bytes.chunks(piece).map(Bytes::copy_from_slice));
            assert!(is_noise(&cut(&noise)) && !is_noise(&cut(text.as_bytes())));
        }
    }
}
