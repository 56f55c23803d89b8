//! Letting several threads run by turns, so that a drift in the machine's speed affects all alike.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex};
use std::thread;

/// The threads that have not ended. It is the turn of the first.
struct Queue(Mutex<VecDeque<usize>>, Condvar);

/// One thread's place in the queue.
pub(crate) struct Turn<'a>(&'a Queue, usize);

/// Calls `work` with each of `items`, each on a thread of its own, and only one at a time.
pub(crate) fn take<T: Sync, R: Send>(
    items: &[T],
    work: impl Fn(&T, &Turn<'_>) -> R + Sync,
) -> Vec<R> {
    let (queue, work) = (&Queue(Mutex::new((0..items.len()).collect()), Condvar::new()), &work);
    thread::scope(|scope| {
        let start = |(place, item)| {
            scope.spawn(move || {
                let turn = Turn(queue, place);
                turn.wait();
                work(item, &turn)
            })
        };
        let threads = Vec::from_iter(items.iter().enumerate().map(start));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

impl Turn<'_> {
    /// Lets each of the others run until it passes too.
    pub(crate) fn pass(&self) {
        self.0.0.lock().unwrap().rotate_left(1);
        self.0.1.notify_all();
        self.wait();
    }

    fn wait(&self) {
        let Self(Queue(queue, changed), place) = self;
        drop(changed.wait_while(queue.lock().unwrap(), |queue| queue[0] != *place));
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.0.lock().unwrap().pop_front();
        self.0.1.notify_all();
    }
}
