//! Garbage collection's choices: which entries stay, and which segments are rewritten.

use hashbrown::{HashMap, HashSet};

use super::FileId;
use super::index::Entry;

/// What a catalog records of a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Segment {
    pub(crate) id: FileId,
    /// When it was published, in Unix seconds.
    pub(crate) time: u64,
    pub(crate) len: u64,
}

/// Tallies the entries of a store, then says what to do with its segments.
pub(crate) struct Census(HashMap<FileId, Tally>);

struct Tally {
    segment: Segment,
    /// Whether it is in its grace period, so that all its blocks stay.
    spared: bool,
    live_bytes: u64,
    has_dead: bool,
}

impl Census {
    /// A store of many commits would otherwise keep a tiny file for each.
    const SMALL: u64 = 1 << 20;
    const MANY: usize = 16;
    /// The length of a segment with no sections.
    const HEADER: u64 = 18;

    pub(crate) fn new(segments: &[Segment], spares: impl Fn(u64) -> bool) -> Self {
        let tally = |&segment: &Segment| Tally {
            segment,
            spared: spares(segment.time),
            live_bytes: 0,
            has_dead: false,
        };
        Self(segments.iter().map(|segment| (segment.id, tally(segment))).collect())
    }

    /// Counts `entry`, and returns whether it stays.
    pub(crate) fn keeps(&mut self, entry: &Entry<'_>, live: bool) -> bool {
        // A segment that the catalog did not list is somebody's work in progress.
        let Some(tally) = self.0.get_mut(&entry.location.segment) else { return true };
        tally.live_bytes += if live { u64::from(entry.location.len) } else { 0 };
        tally.has_dead |= !live;
        live || tally.spared
    }

    /// The segments to delete, once the entries that stay are copied out of them.
    ///
    /// The emptiest go first, until 95% of the dead bytes are freed. So a large segment is not
    /// rewritten for the sake of a few blocks, unless those are all the garbage there is.
    pub(crate) fn retired(&self) -> Vec<Segment> {
        let dead =
            |tally: &Tally| tally.segment.len.saturating_sub(tally.live_bytes + Self::HEADER);
        let share = |tally: &Tally| dead(tally) as f64 / tally.segment.len as f64;
        let mut wasteful: Vec<_> =
            self.0.values().filter(|tally| !tally.spared && dead(tally) > 0).collect();
        wasteful.sort_by(|a, b| share(b).total_cmp(&share(a)));
        let mut left: u64 = wasteful.iter().map(|tally| dead(tally)).sum();
        let enough = left / 20;
        let mut retired = HashSet::new();
        for tally in wasteful {
            if left > enough || share(tally) >= 0.5 {
                left -= dead(tally);
                retired.insert(tally.segment.id);
            }
        }

        let small =
            |tally: &&Tally| tally.segment.len < Self::SMALL && !(tally.spared && tally.has_dead);
        if self.0.values().filter(small).count() > Self::MANY {
            retired.extend(self.0.values().filter(small).map(|tally| tally.segment.id));
        }
        let mut retired: Vec<_> = retired.iter().map(|id| self.0[id].segment).collect();
        retired.sort_by_key(|segment| (segment.time, segment.id));
        retired
    }
}
