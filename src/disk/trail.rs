//! Reading ahead of a walk that asks for one small block at a time.
//!
//! Only a revision reveals the one before it, but a pack leaves them side by side in a segment.

use bytes::Bytes;

use crate::format::{Link, varint};
use crate::segment::Location;

/// The last stretch of a segment that such a walk has read. It doubles while the walk keeps to it.
#[derive(Default)]
pub(super) struct Trail(Option<(Location, Bytes)>);

impl Trail {
    /// Above this, a read costs little beside the bytes that it moves.
    pub(super) const MAX_SECTION: u32 = 4 << 10;
    const MAX_STRETCH: u32 = 32 << 10;

    /// The section at `location`, if the stretch holds it.
    #[inline]
    pub(super) fn section(&self, location: Location) -> Option<&[u8]> {
        let (at, bytes) = self.0.as_ref().filter(|(at, _)| at.segment == location.segment)?;
        bytes.get(location.offset.checked_sub(at.offset)? as usize..)?.get(..location.len as usize)
    }

    /// What to read for the section at `location`.
    pub(super) fn next_stretch(&self, location: Location) -> Location {
        match self.0 {
            Some((at, _))
                if at.segment == location.segment
                    && (at.offset.into()..=at.end()).contains(&location.offset.into()) =>
            {
                Location { len: (2 * at.len).clamp(location.len, Self::MAX_STRETCH), ..location }
            }
            _ => location,
        }
    }

    /// Moves on to `stretch`, and returns the digests that its whole sections claim.
    pub(super) fn follow(&mut self, stretch: Location, bytes: Bytes) -> Vec<&[u8]> {
        let mut rest = &self.0.insert((stretch, bytes)).1[..];
        let digest = || {
            let len = usize::try_from(varint::take(&mut rest).ok()?).ok()?;
            Some(Link::take(&mut rest.split_off(..len)?).ok()?.digest)
        };
        std::iter::from_fn(digest).collect()
    }
}
