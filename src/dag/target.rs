//! Finding what a target stands for, `TARGET~N` included.

use alloc::collections::BTreeMap;

use cid::Cid;

use super::Dag;
use crate::error::{Error, NotFound};
use crate::format::{Name, Target};

impl Dag {
    /// The CID of `target`, given where names point.
    pub(crate) async fn look_up(
        &mut self,
        target: &Target,
        names: &BTreeMap<Name, Cid>,
    ) -> Result<Cid, Error> {
        let (start, steps) = target.start(names)?;
        self.back(start, steps).await
    }

    /// The revision that lies `steps` along the `prev` chain of `start`.
    pub(crate) async fn back(&mut self, start: Cid, steps: u64) -> Result<Cid, Error> {
        if steps == 0 {
            return Ok(start);
        }
        let (mut next, mut revisions) = (Some(self.graph.node(&start)?), 0);
        while let Some(node) = next {
            self.load_ancestry([node].into()).await?;
            if !self.ancestry.is_revision(node) {
                self.read_one(node).await?;
                break;
            } else if revisions == steps {
                return Ok(self.graph.cid(node));
            }
            (next, revisions) = (self.ancestry.prev(node), revisions + 1);
        }
        Err(NotFound::Ancestor { steps, revisions }.into())
    }
}
