//! What a source serves: only that which its advertisement reaches.

use alloc::{collections::BTreeMap, vec::Vec};

use cid::Cid;

use crate::dag::{Boundary, Dag, Effort, Node, Search};
use crate::error::{Error, NotFound};
use crate::format::Name;

pub(super) struct Exposure<'a> {
    advertised: &'a BTreeMap<Name, Cid>,
    any_ref: bool,
    /// Started when first needed. Wanting advertised roots takes no reads.
    search: Option<Search>,
}

impl<'a> Exposure<'a> {
    pub(super) fn new(advertised: &'a BTreeMap<Name, Cid>, any_ref: bool) -> Self {
        Self { advertised, any_ref, search: None }
    }

    pub(super) fn advertises(&self, name: &Name, cid: &Cid) -> bool {
        self.advertised.get(name) == Some(cid)
    }

    /// Fails unless all of `cids` are served. An absent ref and a hidden one fail alike.
    pub(super) async fn require<'c>(
        &mut self,
        dag: &mut Dag,
        cids: impl IntoIterator<Item = &'c Cid>,
    ) -> Result<Vec<Node>, Error> {
        let nodes = dag.graph.nodes(cids)?;
        let (mut served, _) = dag.has(&nodes).await?;
        if !self.any_ref {
            self.retain_reached(dag, &mut served).await?;
        }
        // `served` keeps the order of `nodes`, so the first difference is the first refusal.
        match nodes.iter().enumerate().find(|&(i, node)| served.get(i) != Some(node)) {
            Some((_, &refused)) => Err(NotFound::Ref(dag.graph.cid(refused)).into()),
            None => Ok(nodes),
        }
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
        let search = self.search.get_or_insert_with(|| {
            let mut search = Search::default();
            search.add_roots(dag.graph.known(self.advertised.values()));
            search
        });
        search.find(dag, nodes, &Boundary::default(), Effort::Exhaustive).await?;
        nodes.retain(|&node| search.reached().contains(node));
        Ok(())
    }
}
