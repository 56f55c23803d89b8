//! A collection's choices: which entries stay, and which segments are rewritten.

use hashbrown::HashMap;

use super::backend::File;
use super::index::Entry;
use super::segment::Segment;

/// Tallies the entries of a store, then says what to do with its segments.
pub(super) struct Census(pub(super) HashMap<File, Tally>);

pub(super) struct Tally {
    pub(super) segment: Segment,
    /// Whether it is in its grace period, so that all its blocks stay.
    spared: bool,
    pub(super) blocks: u64,
    /// The length of the live sections.
    live: u64,
    has_dead: bool,
    /// The length of the sections that have entries.
    indexed: u64,
}

impl Tally {
    /// Whether it may hold a second copy of a block, whose entry leads elsewhere.
    pub(super) fn may_have_copies(&self) -> bool {
        self.indexed < self.segment.size
    }

    /// About how much of the file its live blocks take.
    fn live_len(&self) -> u64 {
        let Segment { len, size, .. } = self.segment;
        len.min((u128::from(len) * u128::from(self.live)).div_ceil(size.max(1).into()) as u64)
    }

    fn dead_len(&self) -> u64 {
        if self.spared { 0 } else { (self.segment.len - self.live_len()).max(self.has_dead.into()) }
    }

    fn dead_share(&self) -> f64 {
        self.dead_len() as f64 / self.segment.len.max(1) as f64
    }
}

impl Census {
    /// A store of many commits would otherwise keep a tiny file for each.
    const SMALL: u64 = 1 << 20;
    const MANY: usize = 16;

    pub(super) fn new(
        segments: HashMap<File, Segment>,
        spares: impl Fn(File, &Segment) -> bool,
    ) -> Self {
        let tally = |(file, segment)| {
            (
                file,
                Tally {
                    segment,
                    spared: spares(file, &segment),
                    blocks: 0,
                    live: 0,
                    has_dead: false,
                    indexed: 0,
                },
            )
        };
        Self(segments.into_iter().map(tally).collect())
    }

    /// Counts `entry`, and returns whether it stays. `None` if its segment is unknown.
    pub(super) fn keeps(&mut self, entry: &Entry<'_>, live: bool) -> Option<bool> {
        let tally = self.0.get_mut(&entry.location.segment())?;
        tally.blocks += 1;
        tally.indexed += u64::from(entry.location.size);
        tally.live += if live { entry.location.size.into() } else { 0 };
        tally.has_dead |= !live;
        Some(live || tally.spared)
    }

    /// The segments to delete, oldest first, once the entries that stay are copied out of them into
    /// `room` bytes. With them come the length of the copies, and the dead bytes that lack room.
    ///
    /// The emptiest go first, until 95% of the dead bytes are freed. So a large segment is not
    /// rewritten for the sake of a few blocks, unless those are all the garbage there is.
    pub(super) fn retired(&self, room: u64) -> (Vec<File>, u64, u64) {
        let mut tallies: Vec<_> = self.0.iter().collect();
        tallies.sort_by(|(_, a), (_, b)| b.dead_share().total_cmp(&a.dead_share()));
        let is_small =
            |tally: &Tally| tally.segment.len < Self::SMALL && !(tally.spared && tally.has_dead);
        let joins = tallies.iter().filter(|(_, tally)| is_small(tally)).count() > Self::MANY;
        let mut left: u64 = tallies.iter().map(|(_, tally)| tally.dead_len()).sum();
        let (enough, mut retired, mut copied, mut stranded) = (left / 20, Vec::new(), 0, 0);
        for (&file, tally) in tallies {
            let is_empty = !tally.spared && tally.live == 0;
            let is_wasteful = tally.dead_len() > 0 && (left > enough || tally.dead_share() >= 0.5);
            if is_empty || is_wasteful || joins && is_small(tally) {
                left -= tally.dead_len();
                if copied + tally.live_len() <= room {
                    copied += tally.live_len();
                    retired.push(file);
                } else {
                    stranded += tally.dead_len();
                }
            }
        }
        retired.sort_by_key(|file| (self.0[file].segment.time, *file));
        (retired, copied, stranded)
    }

    pub(super) fn is_empty(&self, file: &File) -> bool {
        self.0[file].live == 0
    }
}
