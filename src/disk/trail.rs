//! Reading ahead of a walk that asks for one small block at a time.
//!
//! Only a revision reveals the one before it, but a pack leaves them side by side in a segment.

use bytes::Bytes;

use super::error::Result;
use super::shared::Shared;
use crate::format::{Link, varint};
use crate::segment::{Location, block_of};

/// The last stretch of a segment that such a walk has read. It doubles while the walk keeps to it.
#[derive(Default)]
pub(super) struct Trail(Option<(Location, Bytes)>);

impl Trail {
    /// Above this, a read costs little beside the bytes that it moves.
    const MAX_SECTION: u32 = 4 << 10;
    const MAX_STRETCH: u32 = 32 << 10;

    /// The block in the section at `location`, unless the segment is too short.
    pub(super) fn read(&mut self, shared: &Shared, location: Location) -> Result<Option<Bytes>> {
        if location.len > Self::MAX_SECTION {
            return Ok(shared.read_all(&[Some(location)], 0, block_of)?.remove(0));
        }
        if self.section(location).is_none() {
            let stretch = self.next_stretch(location);
            let bytes = shared.read_range(stretch.segment, stretch.offset.into()..stretch.end())?;
            shared.view()?.warm(self.follow(stretch, bytes));
        }
        Ok(self.section(location).map(Bytes::copy_from_slice).map(block_of))
    }

    /// The section at `location`, if the stretch holds it.
    #[inline]
    fn section(&self, location: Location) -> Option<&[u8]> {
        let (at, bytes) = self.0.as_ref().filter(|(at, _)| at.segment == location.segment)?;
        bytes.get(location.offset.checked_sub(at.offset)? as usize..)?.get(..location.len as usize)
    }

    /// What to read for the section at `location`.
    fn next_stretch(&self, location: Location) -> Location {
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
    fn follow(&mut self, stretch: Location, bytes: Bytes) -> Vec<&[u8]> {
        let mut rest = &self.0.insert((stretch, bytes)).1[..];
        let digest = || {
            let len = usize::try_from(varint::take(&mut rest).ok()?).ok()?;
            Some(Link::take(&mut rest.split_off(..len)?).ok()?.digest)
        };
        std::iter::from_fn(digest).collect()
    }
}
