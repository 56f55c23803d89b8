//! Which haves a source holds in full.

use alloc::vec::Vec;

use cid::Cid;

use super::exposure::Exposure;
use crate::dag::{Closure, Dag, Exclusion, Node, NodeSet, without_repeats};
use crate::error::Error;
use crate::format::Selection;

/// Judges the haves of every round, with one memory for them all.
pub(super) struct Acks {
    scope: Selection,
    /// Whether to keep quiet about what no name reaches, even if every name is in scope.
    discreet: bool,
    acked: NodeSet,
    /// The wanted roots and the marked haves.
    pub(super) tips: Vec<Node>,
    closure: Closure,
    gaps: Vec<Node>,
}

impl Acks {
    pub(super) fn new(scope: Selection, discreet: bool) -> Self {
        let (acked, closure) = Default::default();
        Self { scope, discreet, acked, tips: Vec::new(), closure, gaps: Vec::new() }
    }

    /// Adds the complete ones among `haves` to `exclusion`. Returns them, and whether that is all.
    pub(super) async fn judge(
        &mut self,
        dag: &mut Dag,
        exposure: &mut Exposure<'_>,
        mut haves: Vec<Cid>,
        exclusion: &mut Exclusion,
    ) -> Result<(Vec<Cid>, bool), Error> {
        let known = dag.graph.known(&haves);
        let all_known = known.len() == haves.len();
        let mut offered = without_repeats(known);
        let fresh: Vec<_> =
            offered.iter().copied().filter(|&have| !self.acked.contains(have)).collect();

        // A have is nearly always a former target here, and its mark vouches for it.
        let (marked, unmarked) = dag.marks(&fresh, &self.scope).await?;
        let mut complete: Vec<_> = marked.iter().map(|&(have, mark)| (have, Some(mark))).collect();
        self.tips.extend(marked.into_iter().map(|(have, _)| have));

        let (mut unmarked, _) = dag.has(&unmarked).await?;
        if !self.scope.is_all() {
            exposure.retain_reached(dag, &mut unmarked).await?;
        } else if self.discreet {
            // An ack would confirm a guess at deleted content. A revision is not guessed, and to
            // find an old one could take a search through every tree since.
            dag.load_ancestry(unmarked.clone()).await?;
            let mut content =
                Vec::from_iter(unmarked.extract_if(.., |have| !dag.ancestry.is_revision(*have)));
            exposure.retain_reached(dag, &mut content).await?;
            unmarked.extend(content);
        }
        // An ancestor of a marked have or want borrows a mark.
        if !unmarked.is_empty() {
            let borrowed = dag.borrow_marks(&self.tips, &unmarked, &self.scope).await?;
            let ancestors = unmarked.extract_if(.., |have| borrowed.contains_key(have));
            complete.extend(ancestors.map(|have| (have, Some(borrowed[&have]))));
        }
        if !unmarked.is_empty() {
            self.gaps.extend(self.closure.walk(dag, &unmarked).await?.nodes());
            let broken = Closure::above(dag, &unmarked, &self.gaps).await?;
            complete.extend(
                unmarked
                    .into_iter()
                    .filter(|&have| !broken.contains(have))
                    .map(|have| (have, None)),
            );
        }
        for (have, mark) in complete {
            self.acked.insert(have);
            exclusion.add(have, mark);
        }

        let count = offered.len();
        offered.retain(|&have| self.acked.contains(have));
        haves.clear();
        haves.extend(offered.iter().map(|&have| dag.graph.cid(have)));
        Ok((haves, all_known && offered.len() == count))
    }
}
