//! A machine has no clock, so its host sends the keepalives.

use core::{fmt, time::Duration};

use super::Port;
use crate::wire::KEEPALIVE;

/// Tells a host whether it may now show the peer that the session is alive.
///
/// It does not borrow the session, so another thread can ask while that is busy.
#[derive(Clone)]
pub struct Keepalive(pub(crate) Port);

impl Keepalive {
    /// How often to send one.
    pub const INTERVAL: Duration = Duration::from_secs(1);
    /// In a watch, how long a peer that sends them may be silent before it counts as dead.
    pub const PATIENCE: Duration = Duration::from_secs(30);

    /// Whether both sides send them. That is known once the peer's `hello` is read.
    pub fn is_agreed(&self) -> bool {
        self.0.shared().pulse.negotiated
    }

    /// The bytes to write, unless the peer cannot take them or may have read its last message.
    ///
    /// Ask about once a second. They must fall between two frames, so ask only if you have written
    /// nothing of the session's since you last found its [`output`](crate::Machine::output) empty.
    pub fn bytes(&self) -> Option<&'static [u8]> {
        self.0.shared().pulse.is_due().then_some(&KEEPALIVE)
    }
}

impl fmt::Debug for Keepalive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keepalive").finish_non_exhaustive()
    }
}

/// What decides whether a keepalive may be sent.
#[derive(Default)]
pub(crate) struct Pulse {
    /// The host sends keepalives, and takes in the peer's.
    pub(crate) offered: bool,
    pub(crate) negotiated: bool,
    /// The logic may have nothing more to say, and a keepalive would outlast the session.
    pub(crate) hushed: bool,
    /// A watch has no last message, so it is never hushed.
    pub(crate) endless: bool,
    /// Output was left when the logic last ran, so the peer has yet to read that.
    pub(super) unsent: bool,
}

impl Pulse {
    pub(super) fn is_due(&self) -> bool {
        self.negotiated && (!self.hushed || self.endless || self.unsent)
    }
}
