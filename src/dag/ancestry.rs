//! How revisions descend from each other, learned from their own blocks and never from their trees.
//!
//! A revision does not say how deep it lies, and its time may be wrong. So a question is settled by
//! reading back from both of its ends, twice as far each time, until all that is still unread lies
//! under both. That costs what the two sides have changed, however much they share.

use alloc::{boxed::Box, vec, vec::Vec};
use core::iter;

use hashbrown::{HashMap, HashSet};

use super::chart::{Chart, Colors};
use super::{Dag, Graph, Node, NodeSet, without_repeats};
use crate::error::{Error, Limit};
use crate::format::{Link, RevisionLinks, Selection};
use crate::store::Mark;

/// What is known of which nodes are revisions, and of their parents.
#[derive(Default)]
pub(crate) struct Ancestry {
    loaded: NodeSet,
    /// What the present question has failed to read.
    absent: NodeSet,
    revisions: NodeSet,
    /// By block, since only one of a set of twins can be a revision.
    prevs: Vec<Option<Node>>,
    merged: HashMap<Node, Box<[Node]>>,
    count: usize,
    /// How many loads in a row have read only a few blocks.
    narrow_loads: usize,
    /// Whether arriving revisions are worth remembering, to spare reading them back.
    pub(crate) listening: bool,
}

impl Ancestry {
    #[inline]
    pub(super) fn overhear(&mut self, graph: &mut Graph, node: Node, data: &[u8]) {
        if self.listening && !node.leaf {
            self.learn(graph, node, data);
        }
    }

    /// Returns whether `node` is news.
    fn learn(&mut self, graph: &mut Graph, node: Node, data: &[u8]) -> bool {
        let (fresh, codec) = (self.loaded.insert(node), graph.link(node).codec);
        if fresh && let Some(links) = RevisionLinks::parse(codec, data) {
            let mut parent =
                |link: Link<'_>| (link.codec == codec).then(|| graph.node_of(link).ok())?;
            let block = node.block as usize;
            self.prevs.resize(self.prevs.len().max(block + 1), None);
            self.prevs[block] = links.prev.and_then(&mut parent);
            let merged: Box<_> = links.merged().filter_map(parent).collect();
            if !merged.is_empty() {
                self.merged.insert(node, merged);
            }
            self.revisions.insert(node);
            self.count += 1;
        }
        fresh
    }

    /// Whether `node`, which must have been loaded, is a revision.
    pub(crate) fn is_revision(&self, node: Node) -> bool {
        self.revisions.contains(node)
    }

    /// Whether `node`, which must have been asked for, might be a revision but could not be read.
    pub(super) fn is_unreadable(&self, graph: &Graph, node: Node) -> bool {
        graph.may_be_revision(node) && !self.loaded.contains(node)
    }

    pub(super) fn prev(&self, node: Node) -> Option<Node> {
        self.is_revision(node).then(|| self.prevs[node.block as usize])?
    }

    /// Whether `goal` is on the `prev` chain of `tip`, as far as that has been loaded.
    pub(crate) fn is_on_chain(&self, tip: Node, goal: Node) -> bool {
        iter::successors(Some(tip), |&node| self.prev(node)).any(|node| node == goal)
    }

    /// Its `prev` and then what it merged, as far as they may be revisions.
    pub(crate) fn parents(&self, node: Node) -> impl Iterator<Item = Node> {
        self.prev(node).into_iter().chain(self.merged.get(&node).into_iter().flatten().copied())
    }

    /// Whether `node` has been read, and is no revision.
    pub(super) fn is_data(&self, node: Node) -> bool {
        self.loaded.contains(node) && !self.is_revision(node)
    }

    pub(super) fn forget_absences(&mut self) {
        self.absent = NodeSet::default();
    }

    pub(super) fn is_unread(&self, node: Node) -> bool {
        !self.loaded.contains(node) && !self.absent.contains(node)
    }
}

/// Whether `goal` is an ancestor of `tip`.
struct Question {
    /// Its place among those that were asked.
    place: usize,
    tip: Node,
    goal: Node,
    /// How far the `prev` chain of `tip` has been searched.
    at: Node,
}

impl Dag {
    /// A history can be made to have any number, and each must be merged with the others.
    const MAX_BASES: usize = 64;

    /// Learns which of `nodes` are revisions. An absent one is not, until it arrives.
    pub(crate) async fn load_ancestry(&mut self, mut nodes: Vec<Node>) -> Result<(), Error> {
        nodes.retain(|&node| {
            self.graph.may_be_revision(node) && !self.ancestry.loaded.contains(node)
        });
        if nodes.is_empty() {
            return Ok(());
        }
        let narrow_loads = &mut self.ancestry.narrow_loads;
        *narrow_loads = if nodes.len() <= Self::NARROW { *narrow_loads + 1 } else { 0 };
        if *narrow_loads > Self::CHAIN {
            for &tip in &nodes {
                if self.ancestry.loaded.contains(tip) {
                    continue;
                }
                self.follow(tip, |dag, node, block, _| {
                    dag.ancestry.learn(&mut dag.graph, node, &block)
                })
                .await?;
            }
            nodes.retain(|&node| !self.ancestry.loaded.contains(node));
        }
        self.read(&without_repeats(nodes), |dag, node, block| match block {
            Some(block) => _ = dag.ancestry.learn(&mut dag.graph, node, &block),
            None => _ = dag.ancestry.absent.insert(node),
        })
        .await
    }

    /// For each pair of distinct nodes, whether the second is an ancestor of the first.
    pub(crate) async fn descends(&mut self, pairs: &[(Node, Node)]) -> Result<Vec<bool>, Error> {
        self.ancestry.absent = NodeSet::default();
        self.load_ancestry(pairs.iter().map(|&(_, goal)| goal).collect()).await?;
        let question = |(place, &(tip, goal))| Question { place, tip, goal, at: tip };
        let mut open = Vec::from_iter(pairs.iter().enumerate().map(question));
        open.retain(|question| self.ancestry.is_revision(question.goal));
        self.load_ancestry(open.iter().map(|question| question.tip).collect()).await?;
        open.retain(|question| self.ancestry.is_revision(question.tip));

        let (mut answers, mut levels) = (vec![false; pairs.len()], 1usize);
        loop {
            // Most goals lie straight ahead. But many questions may tread the same long chain.
            let mut hops = 0..4 * (self.ancestry.count + pairs.len());
            open.retain_mut(|Question { place, goal, at, .. }| {
                while at != goal
                    && let Some((prev, _)) = self.ancestry.prev(*at).zip(hops.next())
                {
                    *at = prev;
                }
                answers[*place] = at == goal;
                at != goal
            });
            let unread = self.answer(&mut open, &mut answers);
            if open.is_empty() {
                return Ok(answers);
            }
            let mut goals: HashSet<_> = open.iter().map(|question| question.goal).collect();
            let mut left = 0..levels;
            let go_on = |level: &[Node]| {
                level.iter().for_each(|node| _ = goals.remove(node));
                !goals.is_empty() && left.next().is_some()
            };
            self.climb(unread, go_on).await?;
            levels = levels.saturating_mul(2);
        }
    }

    /// Answers what can be told from what has been read. Returns what the rest must read next.
    fn answer(&self, open: &mut Vec<Question>, answers: &mut [bool]) -> Vec<Node> {
        // The low half of the colors spreads from tips, and the high half from their goals.
        const HALF: usize = 64;
        if open.is_empty() {
            return Vec::new();
        }
        let mut chart = self.chart(open.iter().flat_map(|question| [question.tip, question.goal]));
        let mut goals = NodeSet::default();
        open.iter().for_each(|question| _ = goals.insert(question.goal));
        let (mut unread, mut in_doubt, mut found) = (Vec::new(), Vec::new(), HashMap::new());
        for batch in open.chunks(HALF) {
            let seeds = batch.iter().enumerate().flat_map(|(bit, question)| {
                [(question.tip, 1 << bit), (question.goal, 1 << (HALF + bit))]
            });
            let mut edge = Vec::new();
            chart.paint(seeds, |node, colors| {
                if self.ancestry.is_unread(node) {
                    edge.push((node, colors as u64, (colors >> HALF) as u64));
                } else if colors >> HALF != 0
                    && goals.contains(node)
                    && batch.iter().any(|q| q.goal == node)
                {
                    found.insert(node, colors);
                }
                colors
            });
            // What lies under a goal cannot lead to it.
            let mut doubts = edge.iter().fold(0, |all, (_, tips, goals)| all | tips & !goals);
            for (bit, question) in batch.iter().enumerate() {
                answers[question.place] = found[&question.goal] >> bit & 1 == 1;
                doubts &= !(u64::from(answers[question.place]) << bit);
                in_doubt.push(doubts >> bit & 1 == 1);
            }
            edge.retain(|(_, tips, goals)| (tips | goals) & doubts != 0);
            unread.extend(edge.into_iter().map(|(node, ..)| node));
        }
        let mut in_doubt = in_doubt.into_iter();
        open.retain(|_| in_doubt.next() == Some(true));
        without_repeats(unread)
    }

    /// The revisions that both `ours` and `theirs` reach, less the ancestors of any such one, in the
    /// order of their CIDs. It fails if a revision that could change the answer cannot be read.
    pub(crate) async fn bases(&mut self, ours: &[Node], theirs: Node) -> Result<Vec<Node>, Error> {
        const OURS: Colors = 1;
        const THEIRS: Colors = 2;
        const UNDER_A_BASE: Colors = 4;
        let mut seeds = Vec::from_iter(ours.iter().map(|&node| (node, OURS)));
        seeds.push((theirs, THEIRS));
        seeds.retain(|&(node, _)| self.graph.may_be_revision(node));
        self.ancestry.absent = NodeSet::default();

        let mut levels = 1usize;
        let mut bases = loop {
            let (mut bases, mut unread, mut lost, mut in_doubt) = (vec![], vec![], None, false);
            let mut chart = self.chart(seeds.iter().map(|&(node, _)| node));
            chart.paint(seeds.iter().copied(), |node, colors| {
                let matters = colors & UNDER_A_BASE == 0;
                if self.ancestry.is_unread(node) {
                    unread.push(node);
                    in_doubt |= matters;
                } else if matters && !self.ancestry.loaded.contains(node) {
                    lost = Some(node);
                } else if colors == OURS | THEIRS && self.ancestry.is_revision(node) {
                    bases.push(node);
                    return colors | UNDER_A_BASE;
                }
                colors
            });
            if !in_doubt {
                break lost.map_or(Ok(bases), |node| Err(self.unavailable(node)))?;
            }
            let mut left = 0..levels;
            self.climb(unread, |_| left.next().is_some()).await?;
            levels = levels.saturating_mul(2);
        };
        if bases.len() > Self::MAX_BASES {
            return Err(Error::limit(Limit::MergeBases, Self::MAX_BASES));
        }

        // One may still lie under another, by a way that was left unread.
        let pairs = bases.iter().flat_map(|&a| bases.iter().map(move |&b| (a, b)));
        let pairs = Vec::from_iter(pairs.filter(|(a, b)| a != b));
        for (&(_, older), is_ancestor) in pairs.iter().zip(self.descends(&pairs).await?) {
            bases.retain(|&base| !is_ancestor || base != older);
        }
        bases.sort_by_cached_key(|&base| self.graph.cid(base));
        Ok(bases)
    }

    /// Those of `targets` that are ancestors of `tips`, each with the earliest mark in `scope` of a
    /// revision on the way. Only the marked ones among `tips` count.
    pub(crate) async fn borrow_marks(
        &mut self,
        tips: &[Node],
        targets: &[Node],
        scope: &Selection,
    ) -> Result<HashMap<Node, Mark>, Error> {
        let mut tips = tips.to_vec();
        tips.retain(|&tip| self.graph.may_be_revision(tip));
        if tips.is_empty() {
            return Ok(HashMap::new());
        }
        self.load_ancestry(targets.to_vec()).await?;
        let revisions = targets.iter().copied().filter(|&node| self.ancestry.is_revision(node));
        let mut open: HashSet<_> = revisions.collect();
        let sought = open.clone();
        if sought.is_empty() {
            return Ok(HashMap::new());
        }
        let tips =
            Vec::from_iter(self.marks(&tips, scope).await?.0.into_iter().map(|(tip, _)| tip));
        let go_on = |level: &[Node]| {
            level.iter().for_each(|node| _ = open.remove(node));
            !open.is_empty()
        };
        self.climb(tips.clone(), go_on).await?;

        let chart = self.chart(tips);
        let mut marks = vec![None; chart.nodes.len()];
        for (node, mark) in self.marks(&chart.nodes, scope).await?.0 {
            marks[chart.place(node)] = Some(mark);
        }
        for place in (0..marks.len()).rev() {
            for parent in chart.parents(place) {
                marks[parent] = marks[parent].into_iter().chain(marks[place]).min();
            }
        }
        let marked = chart.nodes.into_iter().zip(marks).filter(|(node, _)| sought.contains(node));
        Ok(marked.filter_map(|(node, mark)| Some((node, mark?))).collect())
    }

    pub(super) fn chart(&self, tips: impl IntoIterator<Item = Node>) -> Chart {
        Chart::new(&self.ancestry, self.graph.blocks(), tips)
    }

    /// Loads the ancestors of `level`, each once, for as long as `go_on` accepts each level.
    async fn climb(
        &mut self,
        mut level: Vec<Node>,
        mut go_on: impl FnMut(&[Node]) -> bool,
    ) -> Result<(), Error> {
        let mut seen = NodeSet::default();
        while !level.is_empty() && go_on(&level) {
            self.load_ancestry(level.clone()).await?;
            let parents = level.iter().flat_map(|&node| self.ancestry.parents(node));
            level = parents.filter(|&node| seen.insert(node)).collect();
        }
        Ok(())
    }
}
