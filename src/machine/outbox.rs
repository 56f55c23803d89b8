//! Results that a machine hands out on its way.

use alloc::sync::Arc;
use core::{future::poll_fn, task::Poll};

use spin::mutex::SpinMutex;

use super::Port;
use crate::error::Error;

/// Holds one result, from the logic until the host takes it.
pub(crate) struct Outbox<T>(Arc<SpinMutex<Option<T>>>);

impl<T> Outbox<T> {
    pub(super) fn pair() -> (Self, Self) {
        let slot = Arc::new(SpinMutex::new(None));
        (Self(slot.clone()), Self(slot))
    }

    /// Waits until the host has taken `value`.
    pub(crate) async fn send(&self, port: &Port, value: T) -> Result<(), Error> {
        *self.0.lock() = Some(value);
        poll_fn(|_| {
            port.check()?;
            if self.is_full() { Poll::Pending } else { Poll::Ready(Ok(())) }
        })
        .await
    }

    pub(super) fn is_full(&self) -> bool {
        self.0.lock().is_some()
    }

    pub(super) fn take(&self) -> Option<T> {
        self.0.lock().take()
    }
}
