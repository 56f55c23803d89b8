//! Which haves a source holds in full.

use alloc::vec::Vec;

use cid::Cid;
use hashbrown::HashMap;

use super::exposure::Exposure;
use crate::dag::{Closure, Dag, Exclusion, Node, NodeSet, without_repeats};
use crate::error::Error;
use crate::format::Selection;
use crate::store::Mark;

/// Judges the haves of every round, with one memory for them all.
pub(super) struct Acks {
    pub(super) scope: Selection,
    /// Whether to keep quiet about what no name reaches, even if every name is in scope.
    discreet: bool,
    /// A have is judged once, even if its blocks arrive in the meantime.
    judged: NodeSet,
    acked: NodeSet,
    /// The wanted roots and the marked haves.
    pub(super) tips: Vec<Node>,
    closure: Closure,
    gaps: Vec<Node>,
    /// Whether a have stands only for its history and its own tree, which may be partial.
    pub(super) has_holes: bool,
    /// Whether to ack an ancestor of the wants that has lost a block here.
    pub(super) forgives: bool,
    /// With holes, all that was acked, and those whose trees the source may not look into.
    pub(super) all: Vec<Node>,
    pub(super) treeless: NodeSet,
}

impl Acks {
    pub(super) fn new(scope: Selection, discreet: bool) -> Self {
        let (acked, closure, tips, gaps, all, treeless) = Default::default();
        let (has_holes, forgives, judged) = Default::default();
        Self {
            scope,
            discreet,
            judged,
            acked,
            tips,
            closure,
            gaps,
            has_holes,
            forgives,
            all,
            treeless,
        }
    }

    /// Adds the complete ones among `haves` to `exclusion`. Returns them, and whether that is all.
    pub(super) async fn ack(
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
            offered.iter().copied().filter(|&have| self.judged.insert(have)).collect();

        // A have is nearly always a former target here, and its mark vouches for it.
        let (marked, unmarked) = dag.marks(&fresh, &self.scope).await?;
        let mut complete: Vec<_> = marked.iter().map(|&(have, mark)| (have, Some(mark))).collect();
        self.tips.extend(marked.into_iter().map(|(have, _)| have));

        let (mut unmarked, _) = dag.has(&unmarked).await?;
        if self.has_holes {
            complete.extend(self.former_targets(dag, exposure, &mut unmarked).await?);
        }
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
        if !self.has_holes {
            exposure.drop_holed(dag, &mut unmarked).await?;
        }
        if self.has_holes {
            // The sink has these whatever this side lacks. Only their trees need judging.
            let latest = complete.iter().filter_map(|&(_, mark)| mark).max();
            self.treeless.add_all(&exposure.treeless(dag, &unmarked).await?);
            complete.extend(unmarked.into_iter().map(|have| (have, latest)));
        } else if !unmarked.is_empty() {
            self.gaps.extend(self.closure.walk(dag, &unmarked).await?.nodes());
            let mut broken = Closure::above(dag, &unmarked, &self.gaps).await?;
            if self.forgives && unmarked.iter().any(|&have| broken.contains(have)) {
                let history = dag.line(&self.tips, u64::MAX, |_| true).await?.revisions;
                let history = NodeSet::from_iter(history);
                let lost = |&have: &Node| broken.contains(have) && !history.contains(have);
                broken = unmarked.iter().copied().filter(lost).collect();
            }
            complete.extend(
                unmarked
                    .into_iter()
                    .filter(|&have| !broken.contains(have))
                    .map(|have| (have, None)),
            );
        }
        for (have, mark) in complete {
            self.acked.insert(have);
            if !self.has_holes {
                exclusion.add(have, mark);
                continue;
            }
            self.all.push(have);
            if !self.treeless.contains(have) {
                dag.tip_trees(have).await?.into_iter().for_each(|tree| exclusion.add(tree, mark));
            }
        }

        let count = offered.len();
        offered.retain(|&have| self.acked.contains(have));
        haves.clear();
        haves.extend(offered.iter().map(|&have| dag.graph.cid(have)));
        Ok((haves, all_known && offered.len() == count))
    }

    /// Takes out of `haves` those that a name with holes has pointed at, with the marks of their blocks.
    async fn former_targets(
        &self,
        dag: &mut Dag,
        exposure: &mut Exposure<'_>,
        haves: &mut Vec<Node>,
    ) -> Result<Vec<(Node, Option<Mark>)>, Error> {
        let blocks = Vec::from_iter(haves.iter().map(|&have| dag.graph.block_of(have)));
        let marks: HashMap<_, _> = dag.marks(&blocks, &self.scope).await?.0.into_iter().collect();
        let mut marked = haves.clone();
        marked.retain(|&have| marks.contains_key(&dag.graph.block_of(have)));
        // Anybody who can push can have a block marked, as raw, and then offer it as a revision.
        if !self.scope.is_all() || self.discreet {
            let treeless = exposure.treeless(dag, &marked).await?;
            marked.retain(|&have| !treeless.contains(have));
        }
        let taken = NodeSet::from_iter(marked.iter().copied());
        haves.retain(|&have| !taken.contains(have));
        Ok(marked.into_iter().map(|it| (it, marks.get(&dag.graph.block_of(it)).copied())).collect())
    }
}
