//! The waker of a session that has a thread to itself.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Wake;
use std::thread::{self, Thread};
use std::time::Duration;

pub(super) struct Alarm {
    thread: Thread,
    rung: AtomicBool,
}

impl Alarm {
    /// One for the calling thread.
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self { thread: thread::current(), rung: AtomicBool::new(false) })
    }

    /// Sleeps for at most `timeout`, and returns whether the alarm has rung since it last did.
    pub(super) fn wait(&self, timeout: Duration) -> bool {
        if !self.rung.load(Ordering::SeqCst) {
            thread::park_timeout(timeout);
        }
        self.rung.swap(false, Ordering::SeqCst)
    }
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.rung.store(true, Ordering::SeqCst);
        self.thread.unpark();
    }
}
