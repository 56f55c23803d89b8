//! How the command uses the machine's memory and cores.

use std::sync::LazyLock;
use std::thread;

use dagsync::{Compression, Config, Job};
use rayon::{ThreadPool, ThreadPoolBuilder, prelude::*};

/// The settings of a command that has the process to itself, and so hashes on every core.
pub(crate) fn config() -> Config {
    let mut config = Config::default();
    config.spread = Some(spread);
    config.limits.read = 4 << 20;
    config
}

/// The settings of a source, which compresses beside its walk. A server may be the sink instead.
pub(crate) fn source(compression: Compression) -> Config {
    let mut config = Config::default();
    config.compression = compression;
    config.spawn = Some(spawn);
    config.spread = Some(spread);
    config
}

fn spawn(job: Job) -> Job {
    let thread = thread::Builder::new().name("dagsync-zstd".into()).spawn(job);
    Box::new(move || _ = thread.map(thread::JoinHandle::join))
}

/// Where no more threads may be started, this one does the work.
fn spread(count: usize, work: &(dyn Fn(usize) + Sync)) {
    static POOL: LazyLock<Option<ThreadPool>> =
        LazyLock::new(|| ThreadPoolBuilder::new().build().ok());
    match &*POOL {
        Some(pool) => pool.install(|| (0..count).into_par_iter().for_each(work)),
        None => (0..count).for_each(work),
    }
}

/// Has read buffers and lists of names used again rather than mapped afresh. These are the values
/// at which glibc's own rise stops.
pub(crate) fn keep_freed_memory() {
    tune_glibc(32 << 20, 64 << 20);
}

/// Left alone, glibc comes to keep freed buffers of up to 32 MiB in every arena, which triples a
/// server's resident memory under its buffer budget.
pub(crate) fn return_freed_memory() {
    tune_glibc(1280 << 10, 8 << 20);
}

#[cfg_attr(not(all(target_os = "linux", target_env = "gnu")), allow(unused_variables))]
fn tune_glibc(mmap_threshold: i32, trim_threshold: i32) {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[allow(unsafe_code)]
    // SAFETY: `mallopt` takes only integers, and is called before any other thread starts.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, mmap_threshold);
        libc::mallopt(libc::M_TRIM_THRESHOLD, trim_threshold);
    }
}
