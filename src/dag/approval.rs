//! The host's say in the moves of a session, and its notice of them.

use alloc::{collections::BTreeMap, vec::Vec};

use super::{Change, Dag};
use crate::error::{Error, PeerText};
use crate::store::{Swap, request};

impl Dag {
    /// Asks the host about `swaps`, and returns the place of each that it refuses, with the reason.
    pub(super) async fn refusals(
        &self,
        swaps: impl Iterator<Item = (usize, Swap)>,
    ) -> Result<BTreeMap<usize, PeerText>, Error> {
        let mut moves = swaps.take_while(|_| self.consults).filter(|(_, it)| self.is_move(it));
        let mut refusals = BTreeMap::new();
        loop {
            let (places, swaps): (Vec<_>, Vec<_>) = moves.by_ref().take(Self::BATCH).unzip();
            if swaps.is_empty() {
                return Ok(refusals);
            }
            let reasons = places.into_iter().zip(self.port.ask(request::Approve { swaps }).await?);
            refusals.extend(reasons.filter_map(|(place, why)| Some((place, PeerText::new(&why?)))));
        }
    }

    /// A name with holes can come to hold more, and so publish it, with no change of target.
    fn is_move(&self, Swap { name, old, new }: &Swap) -> bool {
        old != new || old.is_some_and(|old| !self.holes_at(name, &old).is_whole())
    }

    /// Tells the host of the moves among `changes`.
    pub(super) async fn announce(&self, changes: &[Change]) {
        for changes in changes.chunks(Self::BATCH).take_while(|_| self.consults) {
            let swaps = changes.iter().filter(|it| it.status.is_ok()).map(Change::swap);
            let swaps = Vec::from_iter(swaps.filter(|swap| self.is_move(swap)));
            if !swaps.is_empty() {
                // The names have moved whatever comes of this.
                _ = self.port.request(request::Moved { swaps }).await;
            }
        }
    }
}
