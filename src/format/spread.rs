//! Hashing many blocks, on as many threads as the host lends.

use alloc::vec::Vec;

use spin::mutex::SpinMutex;

use super::HashFn;

/// Calls its second argument once with each number below its first, and returns when all the calls
/// have. They may run in any order, and on any threads.
///
/// With rayon, that is `|count, work| (0..count).into_par_iter().for_each(work)`.
pub type Spread = fn(usize, &(dyn Fn(usize) + Sync));

/// The bytes for one call, and the fewest that are worth waking other threads for.
const SHARE: usize = 64 << 10;
const MIN_SPREAD: usize = 1 << 20;

impl HashFn {
    /// The places, in order, of the `blocks` whose data does not hash to their digest.
    pub(crate) fn mismatches(
        self,
        blocks: &[(&[u8], &[u8])],
        spread: Option<Spread>,
    ) -> Vec<usize> {
        let fails = |&place: &usize| !self.verifies(blocks[place].0, blocks[place].1);
        let bytes: usize = blocks.iter().map(|(_, data)| data.len()).sum();
        let Some(spread) = spread.filter(|_| bytes >= MIN_SPREAD && blocks.len() > 1) else {
            return (0..blocks.len()).filter(fails).collect();
        };
        // A share that the host fails to run stays refused.
        let len = blocks.len().div_ceil(bytes / SHARE);
        let share = |start: usize| SpinMutex::new((start..blocks.len().min(start + len)).collect());
        let shares: Vec<SpinMutex<Vec<_>>> = (0..blocks.len()).step_by(len).map(share).collect();
        spread(shares.len(), &|number| shares[number].lock().retain(fails));
        shares.into_iter().flat_map(SpinMutex::into_inner).collect()
    }
}
