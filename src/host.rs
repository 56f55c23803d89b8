//! What the parts around the core all ask of the standard library.

use std::sync::{Mutex, MutexGuard, PoisonError};

#[cfg(any(feature = "disk", feature = "s3", feature = "files"))]
pub(crate) fn unix_time() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs())
}

/// Nothing that these locks guard is left half changed by a panic.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
