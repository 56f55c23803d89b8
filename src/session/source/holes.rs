//! What a source does differently in a session whose closures may have holes.

use alloc::{collections::BTreeMap, vec::Vec};

use cid::Cid;
use hashbrown::{HashMap, HashSet};

use super::Source;
use crate::dag::{Boundary, Node, NodeSet, Reach};
use crate::error::{Error, NotFound, Unsupported};
use crate::format::{Holes, Name, Path, Resolver, Step};
use crate::pack::Rules;
use crate::wire::{Capability, Message, Resolved, Want};

impl Source<'_> {
    /// The record of each of `roots`, if it is an advertised target. One that `names` has comes first.
    fn records(
        &mut self,
        roots: &[Node],
        names: &BTreeMap<Name, Cid>,
    ) -> Vec<(Node, Option<Holes>)> {
        let mut records: HashMap<Cid, Vec<Holes>> = HashMap::new();
        let wanted: HashSet<_> = names.values().collect();
        for (name, target) in self.exposure.advertised.iter() {
            if names.contains_key(name) || !wanted.contains(target) {
                records.entry(*target).or_default().push(self.dag.holes_at(name, target));
            }
        }
        // What a whole source serves is whole.
        let other = self.holes.is_empty().then(Holes::default);
        let records =
            roots.iter().flat_map(|&root| match records.remove(&self.dag.graph.cid(root)) {
                Some(all) => all.into_iter().map(|holes| (root, Some(holes))).collect(),
                None => Vec::from([(root, other.clone())]),
            });
        records.collect()
    }

    /// Whether `want` may lead to a hole.
    pub(super) fn meets_holes(&self, want: &Want) -> bool {
        let advertised = self.exposure.advertised.iter();
        let whole = advertised.filter(|(name, _)| !self.holes.contains_key(*name));
        !self.holes.is_empty() && {
            let whole: HashSet<_> = whole.map(|(_, target)| target).collect();
            want.roots.iter().any(|wanted| !whole.contains(&wanted.root))
        }
    }

    /// The sets of missing refs of all the advertised names.
    pub(super) fn sets(&self) -> Vec<Cid> {
        self.holes.values().filter_map(|holes| holes.missing).collect()
    }

    /// Sets `rules` for the first pack of `roots`.
    pub(super) async fn cut(
        &mut self,
        rules: &mut Rules,
        roots: &[Node],
        Want { names, depth, .. }: &Want,
    ) -> Result<(), Error> {
        let (records, sets) = (self.records(roots, names), self.sets());
        rules.skipped.extend(self.dag.graph.known(self.holes.values().flat_map(|it| &it.ends)));
        let (data, is_thin) = rules.cut_history(self.dag, &records, &self.acks.all, *depth).await?;
        if !self.peer.can(Capability::Holes) {
            let fails = |holes: &Holes| holes.is_partial() || is_thin;
            let holed =
                self.holes.iter().find(|(name, holes)| names.contains_key(*name) && fails(holes));
            if let Some((name, _)) = holed {
                return Err(Unsupported::Holed(name.clone()).into());
            }
        }
        rules.exclusion.fence(&sets);
        rules.exclusion.prepare(self.dag, &data).await?;
        rules.cut_missing(self.dag, &sets, data).await
    }

    /// Sets `rules` for a repair pack of `roots`, which are served and were not yet visited.
    pub(super) async fn cut_repair(
        &mut self,
        rules: &mut Rules,
        roots: &[Node],
    ) -> Result<(), Error> {
        roots.iter().for_each(|root| _ = rules.skipped.remove(root));
        // The sink asks for the trees that it wants, and then each is judged.
        let line = self.dag.line(roots, u64::MAX, |node| rules.enters(node)).await?;
        line.revisions.into_iter().for_each(|node| _ = rules.bare.insert(node));
        let sets = self.sets();
        if !sets.is_empty() {
            let served = NodeSet::from_iter(roots.iter().copied());
            let (mut inner, mut level): (Vec<_>, Vec<_>) =
                line.ends.into_iter().partition(|&node| served.contains(node));
            inner.retain(|node| !node.leaf);
            level.extend(self.dag.children(&inner).await?);
            rules.cut_missing(self.dag, &sets, level).await?;
        }
        Ok(())
    }

    /// Tells the sink which of `missing` are holes, as opposed to damage.
    ///
    /// The sink may hold the block of a hole, and ask for what is behind it. So one of `refused` that a
    /// name does not reach counts too.
    pub(super) async fn declare(
        &mut self,
        missing: &[Node],
        refused: &[Node],
    ) -> Result<(), Error> {
        let mut names = BTreeMap::new();
        for (name, holes) in self.holes.iter().filter(|(_, holes)| holes.is_partial()) {
            let mut recorded = self.dag.recorded(holes.missing.as_slice(), missing).await?;
            let own = NodeSet::from_iter(recorded.iter().copied());
            let mut beyond = refused.to_vec();
            beyond.retain(|&node| !own.contains(node));
            let target = [(name.clone(), self.exposure.advertised[name])].into();
            let mut reach = Reach::new(self.dag, &[], &target);
            reach.seek(self.dag, &beyond, &Boundary::default()).await?;
            recorded.extend(beyond.into_iter().filter(|&node| !reach.holds(node)));
            if !recorded.is_empty() {
                names.insert(name.clone(), self.dag.graph.cids(&recorded));
            }
        }
        if !names.is_empty() {
            self.peer.send(&Message::Holes(names));
        }
        Ok(())
    }

    /// Fails unless all on the way along `path` is served. Past a hole may lie a hidden name's block.
    pub(super) async fn check_way(
        &mut self,
        root: Cid,
        path: &Path,
        Resolved { target, proof }: &Resolved,
    ) -> Result<(), Error> {
        let (mut resolver, mut step) = Resolver::new(self.dag.graph.hash(), root, path.clone());
        let mut way = Vec::from([*target]);
        for block in proof {
            if let Step::Read(cid) = step {
                way.push(cid);
            }
            step = resolver.supply(block);
        }
        let way = self.dag.graph.nodes(&way)?;
        match self.exposure.refused(self.dag, &way).await?[..] {
            [] => Ok(()),
            _ => Err(NotFound::Path(path.clone()).into()),
        }
    }
}
