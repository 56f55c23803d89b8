//! A few threads that take jobs from one queue.

use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::host::lock;

type Job = Box<dyn FnOnce() + Send>;

/// Its threads end when it is dropped.
pub(super) struct Pool {
    queue: Sender<Job>,
    /// How many could start.
    pub(super) threads: usize,
}

impl Pool {
    pub(super) fn new(name: &str, threads: usize) -> Self {
        let (queue, jobs) = mpsc::channel::<Job>();
        let jobs = Arc::new(Mutex::new(jobs));
        let start = |_: &usize| {
            let jobs = jobs.clone();
            let work = move || std::iter::from_fn(|| lock(&jobs).recv().ok()).for_each(|job| job());
            thread::Builder::new().name(name.into()).spawn(work).is_ok()
        };
        Self { queue, threads: (0..threads).filter(start).count() }
    }

    /// Runs `work` on one of the threads of `pool`, or on this one if there are none.
    pub(super) fn run<T: Send + 'static>(
        pool: Option<&Self>,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Receiver<T> {
        let (sender, receiver) = mpsc::sync_channel(1);
        let job: Job = Box::new(move || _ = sender.send(work()));
        match pool {
            Some(pool) => pool.queue.send(job).unwrap_or_else(|refused| refused.0()),
            None => job(),
        }
        receiver
    }
}
