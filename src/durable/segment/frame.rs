//! Compressing and decoding frames, on a few threads that the whole process shares.

use std::cell::RefCell;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, LazyLock, Mutex};
use std::thread;

use bytes::Bytes;
use zstd_safe::{CCtx, DCtx};

use crate::host::lock;

/// A frame holds at most this much, unless it is a single section.
pub(super) const FRAME: usize = 256 << 10;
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

/// `None` if zstd finds no memory.
pub(super) fn compress(content: &[u8], level: i32) -> Option<Bytes> {
    thread_local!(static CONTEXT: RefCell<Option<CCtx<'static>>> = RefCell::new(CCtx::try_create()));
    let mut frame = Vec::with_capacity(zstd_safe::compress_bound(content.len()));
    CONTEXT
        .with_borrow_mut(|context| context.as_mut()?.compress(&mut frame, content, level).ok())?;
    frame.shrink_to_fit();
    Some(frame.into())
}

/// The content of `frame`, unless it is damaged or longer than `limit`.
pub(super) fn decode(frame: &[u8], limit: usize) -> Option<Bytes> {
    thread_local!(static CONTEXT: RefCell<DCtx<'static>> = RefCell::new(DCtx::create()));
    let len = usize::try_from(zstd_safe::get_frame_content_size(frame).ok()??).ok()?;
    let mut content = Vec::new();
    content.try_reserve_exact(Some(len).filter(|&len| len <= limit)?).ok()?;
    CONTEXT.with_borrow_mut(|context| context.decompress(&mut content, frame)).ok()?;
    Some(content.into())
}

type Job = Box<dyn FnOnce() + Send>;

/// The queue of the threads, and how many there are.
static POOL: LazyLock<(Sender<Job>, usize)> = LazyLock::new(|| {
    let (queue, jobs) = mpsc::channel::<Job>();
    let jobs = Arc::new(Mutex::new(jobs));
    let start = |_: &usize| {
        let jobs = jobs.clone();
        let work = move || std::iter::from_fn(|| lock(&jobs).recv().ok()).for_each(|job| job());
        thread::Builder::new().name("dagsync-zstd".into()).spawn(work).is_ok()
    };
    let wanted = thread::available_parallelism().map_or(1, |count| count.get().min(8));
    (queue, (0..wanted).filter(start).count())
});

/// How many jobs keep the threads busy.
pub(super) fn depth() -> usize {
    2 * POOL.1 + 2
}

/// Runs `work` on another thread, or on this one if it is `brief` or no other could start.
pub(super) fn spawn<T: Send + 'static>(
    brief: bool,
    work: impl FnOnce() -> T + Send + 'static,
) -> Receiver<T> {
    let (sender, receiver) = mpsc::sync_channel(1);
    let job: Job = Box::new(move || _ = sender.send(work()));
    let refused = if brief { Err(job) } else { POOL.0.send(job).map_err(|refused| refused.0) };
    refused.unwrap_or_else(|job| job());
    receiver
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
