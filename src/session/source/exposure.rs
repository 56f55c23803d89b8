//! What a source serves: only that which its advertisement reaches.

use alloc::{borrow::Cow, collections::BTreeMap, vec::Vec};

use cid::Cid;
use hashbrown::HashSet;

use crate::dag::{Boundary, Dag, Node, NodeSet, Reach};
use crate::error::Error;
use crate::format::Name;

pub(super) struct Exposure<'a> {
    pub(super) advertised: Cow<'a, BTreeMap<Name, Cid>>,
    pub(super) any_ref: bool,
    /// Started when first needed. Wanting advertised roots takes no reads.
    reach: Option<Reach>,
}

impl<'a> Exposure<'a> {
    pub(super) fn new(advertised: Cow<'a, BTreeMap<Name, Cid>>, any_ref: bool) -> Self {
        Self { advertised, any_ref, reach: None }
    }

    pub(super) fn advertises(&self, name: &Name, cid: &Cid) -> bool {
        self.advertised.get(name) == Some(cid)
    }

    /// Those of `nodes` that are not served. An absent ref and a hidden one are alike.
    pub(super) async fn refused(
        &mut self,
        dag: &mut Dag,
        nodes: &[Node],
    ) -> Result<Vec<Node>, Error> {
        let (mut served, _) = dag.has(nodes).await?;
        if !self.any_ref {
            self.retain_reached(dag, &mut served).await?;
        }
        // `served` keeps the order of `nodes`.
        let mut served = served.into_iter().peekable();
        Ok(nodes.iter().copied().filter(|node| served.next_if_eq(node).is_none()).collect())
    }

    /// Those of `tips` whose own trees are not served.
    pub(super) async fn treeless(
        &mut self,
        dag: &mut Dag,
        tips: &[Node],
    ) -> Result<NodeSet, Error> {
        let mut trees = Vec::new();
        for &tip in tips {
            trees.extend(dag.tip_trees(tip).await?.into_iter().map(|tree| (tip, tree)));
        }
        let roots = Vec::from_iter(trees.iter().map(|&(_, tree)| tree));
        let refused = NodeSet::from_iter(self.refused(dag, &roots).await?);
        Ok(trees.into_iter().filter(|&(_, tree)| refused.contains(tree)).map(|it| it.0).collect())
    }

    /// Drops those of `nodes` that are advertised targets.
    pub(super) fn drop_targets(&self, dag: &Dag, nodes: &mut Vec<Node>) {
        if !nodes.is_empty() {
            let targets: HashSet<_> = self.advertised.values().collect();
            nodes.retain(|&node| !targets.contains(&dag.graph.cid(node)));
        }
    }

    /// If an advertised name has holes, keeps only those of `nodes` whose whole closure is served.
    /// A walk from another could pass through a hole, to blocks that a hidden name has brought.
    pub(super) async fn drop_holed(
        &mut self,
        dag: &mut Dag,
        nodes: &mut Vec<Node>,
    ) -> Result<(), Error> {
        if !nodes.is_empty() && !dag.holes_of(&self.advertised).is_empty() {
            self.retain_reached(dag, nodes).await?;
            nodes.retain(|&node| self.reach.as_ref().is_some_and(|reach| reach.covers(node)));
        }
        Ok(())
    }

    /// Keeps those of `nodes` that the advertisement reaches.
    pub(super) async fn retain_reached(
        &mut self,
        dag: &mut Dag,
        nodes: &mut Vec<Node>,
    ) -> Result<(), Error> {
        if nodes.is_empty() {
            return Ok(());
        }
        let reach = self.reach.get_or_insert_with(|| Reach::new(dag, &[], &self.advertised));
        reach.seek(dag, nodes, &Boundary::default()).await?;
        nodes.retain(|&node| reach.holds(node));
        Ok(())
    }
}
