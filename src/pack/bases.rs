//! Which blocks a source compresses a batch against.
//!
//! A base is a block that the sink is known to hold: one that this session has sent, or one that
//! the source has followed links to from an acked have. Every search starts at a node that the
//! advertisement reaches, so a delta tells the sink only of what it may read.

use alloc::{vec, vec::Vec};
use core::mem;

use hashbrown::{HashMap, HashSet};
use smallvec::SmallVec;

use crate::dag::{BlockSet, Dag, Exclusion, Node, Sections};
use crate::error::Error;
use crate::tree::{Seeker, find_kin};
use crate::wire::Batch;

/// A base, and why the sink holds it.
#[derive(Clone, Copy)]
pub(super) enum HeldBase {
    Have(u32),
    Section(u32),
    /// A child of this node, which comes earlier in the list.
    Child(Node),
}

pub(crate) struct Bases {
    /// The number of each acked root.
    acked: HashMap<Node, u32>,
    /// For a wanted root with no history, the have that it most likely resembles.
    partners: HashMap<Node, Node>,
    /// The root of the pack that is being walked, and what stands in for its past.
    root: Option<Node>,
    stand_in: Option<Node>,
    /// The versions that the walk has come to since the last search.
    runs: Vec<Run>,
    /// The latest have that a version followed.
    have: Option<Node>,
    /// For each node under a have, the one through which a search came to it.
    parents: HashMap<Node, Node>,
    /// The bases of blocks that are yet to be sent.
    kin: HashMap<Node, SmallVec<[Node; 2]>>,
    pub(super) shipped: Sections,
}

/// Versions that each follow the one before.
struct Run {
    have: Option<Node>,
    versions: Vec<Node>,
}

impl Run {
    /// The pairs of an old and a new version to compare.
    ///
    /// A batch holds all that its versions changed, so it needs as bases only what that replaced in
    /// the first. A long run is therefore taken in one stride, which misses only edits that were
    /// undone within it. The last version may go on in the next batch, and has its own.
    fn strides(&self) -> Vec<(Node, Node)> {
        match self.versions[..] {
            [first, .., last_but_one, last] if self.versions.len() > 9 => {
                vec![(first, last_but_one), (last_but_one, last)]
            }
            _ => self.versions.windows(2).map(|two| (two[0], two[1])).collect(),
        }
    }
}

impl Bases {
    /// A longer way from a have is not worth naming.
    const MAX_DEPTH: usize = 64;

    /// `partners` pairs wanted roots with acked ones that the advertisement reaches.
    pub(crate) fn new(acked: &[Node], partners: HashMap<Node, Node>) -> Self {
        Self {
            acked: acked.iter().copied().zip(0..).collect(),
            partners,
            root: None,
            stand_in: None,
            runs: Vec::new(),
            have: None,
            parents: HashMap::new(),
            kin: HashMap::new(),
            shipped: Sections::default(),
        }
    }

    /// The walk has come to the next root of the pack.
    pub(super) fn enter_root(&mut self, root: Node) {
        let previous = self.root.replace(root);
        self.stand_in = self.partners.get(&root).copied().or(previous);
    }

    /// The walk has read a node that is no revision. As a root, it is a version of its own.
    #[inline]
    pub(super) fn enter_node(&mut self, node: Node) {
        if self.root == Some(node) {
            self.enter_version(node, None);
        }
    }

    /// The walk is about to enter the tree of `version`, having left that of `prev`.
    pub(super) fn enter_version(&mut self, version: Node, prev: Option<Node>) {
        let Some(prev) = prev.or(self.stand_in) else { return };
        if self.acked.contains_key(&prev) {
            self.have = Some(prev);
        }
        match self.runs.last_mut() {
            Some(run) if run.versions.last() == Some(&prev) => run.versions.push(version),
            _ => {
                let have = self.have.or(self.partners.get(&self.root.unwrap_or(version)).copied());
                self.runs.push(Run { have, versions: vec![prev, version] });
            }
        }
    }

    /// Finds bases for what the versions since the last search have changed. `open` is the blocks
    /// of the batch, which were sent before the rest of the last version will be.
    pub(super) async fn search(
        &mut self,
        dag: &mut Dag,
        exclusion: &Exclusion,
        open: &[Node],
    ) -> Result<(), Error> {
        let (mut near, mut far) = (Vec::new(), Vec::new());
        for run in mem::take(&mut self.runs) {
            for (old, new) in run.strides() {
                near.push((old, new));
                // What this session has not changed so far is known to be held only under a have.
                far.extend(run.have.filter(|&have| have != old).map(|have| (have, new)));
            }
        }
        if near.is_empty() {
            return Ok(());
        }
        let mut sent = BlockSet::default();
        open.iter().for_each(|&node| _ = sent.insert(node));
        // The latest versions come first, since a search takes up one old node only so often.
        far.reverse();
        for pairs in [near, far] {
            find_kin(dag, &pairs, &mut BaseFinder { bases: self, exclusion, open: &sent }).await?;
        }
        Ok(())
    }

    /// Counts `nodes` as sent. If they are to `use_bases`, lists those, each after its parent.
    pub(super) fn ship(&mut self, nodes: &[Node], use_bases: bool) -> Vec<(Node, HeldBase)> {
        self.runs.clear();
        let (mut listed, mut levels) = (HashSet::new(), vec![Vec::new()]);
        if !self.kin.is_empty() {
            for node in nodes {
                for base in self.kin.remove(node).into_iter().flatten().filter(|_| use_bases) {
                    self.list(base, &mut listed, &mut levels);
                }
            }
        }
        nodes.iter().for_each(|&node| self.shipped.push(node));
        // The sink reads them a level at a time.
        levels.into_iter().flatten().take(Batch::MAX_BASES).collect()
    }

    fn list(
        &self,
        base: Node,
        listed: &mut HashSet<Node>,
        levels: &mut Vec<Vec<(Node, HeldBase)>>,
    ) {
        if listed.contains(&base) {
            return;
        }
        let Some(way) = self.way_to(base) else {
            let sent = self.shipped.number(base).filter(|_| listed.insert(base));
            return levels[0].extend(sent.map(|number| (base, HeldBase::Section(number))));
        };
        levels.resize_with(levels.len().max(way.len()), Vec::new);
        for (depth, (node, origin)) in way.into_iter().rev().enumerate() {
            if listed.insert(node) {
                levels[depth].push((node, origin));
            }
        }
    }

    /// The nodes from `node` up to a have.
    fn way_to(&self, mut node: Node) -> Option<Vec<(Node, HeldBase)>> {
        let mut way = Vec::new();
        while way.len() < Self::MAX_DEPTH {
            if let Some(&number) = self.acked.get(&node) {
                way.push((node, HeldBase::Have(number)));
                return Some(way);
            }
            let parent = *self.parents.get(&node)?;
            way.push((mem::replace(&mut node, parent), HeldBase::Child(parent)));
        }
        None
    }

    fn is_under_have(&self, node: Node) -> bool {
        self.parents.contains_key(&node) || self.acked.contains_key(&node)
    }
}

struct BaseFinder<'a> {
    bases: &'a mut Bases,
    exclusion: &'a Exclusion,
    open: &'a BlockSet,
}

impl Seeker for BaseFinder<'_> {
    fn seeks(&self, new: Node) -> bool {
        !self.exclusion.prunes(new) && self.bases.shipped.number(new).is_none()
    }

    fn descend(&mut self, parent: Node, child: Node) {
        if self.bases.is_under_have(parent) {
            self.bases.parents.entry(child).or_insert(parent);
        }
    }

    fn found(&mut self, new: Node, old: &[Node]) {
        let bases = &mut *self.bases;
        let held = |&old: &Node| {
            bases.is_under_have(old)
                || self.open.contains(old)
                || bases.shipped.number(old).is_some()
        };
        let old: SmallVec<_> = old.iter().copied().filter(held).collect();
        if !old.is_empty() {
            bases.kin.entry(new).or_insert(old);
        }
    }
}
