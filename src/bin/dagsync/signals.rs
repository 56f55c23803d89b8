//! The signals that ask a command to stop.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::failure::{Doing, Failure};

/// SIGHUP, SIGINT and SIGTERM, except those that the parent has us ignore, as `nohup` does.
pub(crate) fn stopping() -> impl Iterator<Item = c_int> {
    [SIGHUP, SIGINT, SIGTERM].into_iter().filter(|&signal| !is_ignored(signal))
}

#[allow(unsafe_code, reason = "no library has a safe way to ask")]
fn is_ignored(signal: c_int) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: given no new action, the call only fills in `action`, for which zeros are valid too.
    unsafe {
        libc::sigaction(signal, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

/// A flag that those signals raise. A second one ends the process at once.
pub(crate) fn stop_flag() -> Result<Arc<AtomicBool>, Failure> {
    let stopped = Arc::new(AtomicBool::new(false));
    for signal in stopping() {
        // A terminal that closes sends SIGHUP twice, once through the shell.
        if signal != SIGHUP {
            signal_hook::flag::register_conditional_default(signal, stopped.clone())
                .doing("handle signals")?;
        }
        signal_hook::flag::register(signal, stopped.clone()).doing("handle signals")?;
    }
    Ok(stopped)
}

/// What a progress callback answers.
pub(crate) fn go_on(stopped: &AtomicBool) -> ControlFlow<()> {
    if stopped.load(Ordering::Relaxed) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
}
