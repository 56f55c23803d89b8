//! Proving a closure that may have holes, and finding the record of them.
//!
//! The record is made here, from what is found. What a peer declares only says what may be lacking.

use alloc::{vec, vec::Vec};

use cid::Cid;
use hashbrown::HashSet;

use super::{Closure, Dag, Gaps, Node, NodeSet, Proof, without_repeats};
use crate::error::{Error, Unsupported};
use crate::format::{Holes, Name, Pattern, Selection};

/// That a name may point at `tip`.
pub(crate) struct Claim {
    pub(crate) name: Name,
    pub(crate) tip: Node,
    /// Where the name points now. Whatever it holds under `tip`, it goes on holding.
    pub(crate) own: Option<(Node, Holes)>,
    /// The holes of `tip` where it comes from.
    pub(crate) offered: Holes,
    pub(crate) trees: Trees,
    pub(crate) scrutiny: Scrutiny,
    /// Nodes that have just been stored, and so close any hole in their place.
    pub(crate) arrived: Vec<Node>,
    /// Revisions that count as absent.
    pub(crate) hidden: NodeSet,
    /// Other roots that may vouch for what is under them.
    pub(crate) anchors: Vec<Node>,
}

/// Which revisions are to have their trees.
pub(crate) enum Trees {
    /// Those that have them, and those on offer that are new or within this depth.
    Offered(Option<u64>),
    /// Just these, which have them now.
    Only(Vec<Node>),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Scrutiny {
    /// The name's record stands, if the store vouches for it.
    Trust,
    /// Each missing ref is looked for again.
    Close,
    /// And every block is hashed.
    Hash,
}

/// Which absent nodes may become holes, beside those that the name has.
pub(crate) enum Excuse<'a> {
    /// Those in the offered set, which is stored here.
    Offered,
    /// These, and any that no store of this kind can hold.
    Declared(&'a HashSet<Node>),
    Any,
    None,
}

/// A claim whose history has been read. Its closure is ready to be walked.
pub(crate) struct Survey {
    pub(crate) closure: Closure,
    found: Found,
}

/// What a claim lacks.
pub(crate) struct Found {
    pub(crate) absent: Vec<Node>,
    /// Its thin ranges, and the missing refs that it takes over unseen.
    holes: Holes,
    ends: NodeSet,
    /// Whether the store vouches for what the name holds now.
    is_sound: bool,
}

impl Claim {
    /// `old` is where `name` points.
    pub(crate) fn new(dag: &mut Dag, name: &Name, old: Option<Cid>, tip: Node) -> Self {
        let own = old.and_then(|old| Some((dag.graph.node(&old).ok()?, dag.holes_at(name, &old))));
        Self {
            name: name.clone(),
            tip,
            own,
            offered: Holes::default(),
            trees: Trees::Offered(None),
            scrutiny: Scrutiny::Trust,
            arrived: Vec::new(),
            hidden: NodeSet::default(),
            anchors: Vec::new(),
        }
    }

    /// Adds it to `proof`, or returns the absent nodes that nothing excuses.
    pub(crate) async fn prove(
        &self,
        dag: &mut Dag,
        excuse: Excuse<'_>,
        proof: &mut Proof,
    ) -> Result<Vec<Node>, Error> {
        dag.graph.takes_foreign |=
            matches!(excuse, Excuse::Any) || self.offered.is_partial() || self.set().is_some();
        let found = self.survey(dag).await?.walk(dag).await?;
        self.conclude(dag, found, excuse, proof).await
    }

    /// Fails unless it holds.
    pub(crate) async fn require(&self, dag: &mut Dag, excuse: Excuse<'_>) -> Result<Proof, Error> {
        let mut proof = Proof::default();
        let absent = self.prove(dag, excuse, &mut proof).await?;
        Gaps { absent, opaque: Vec::new() }.require_none(dag).map(|()| proof)
    }

    fn set(&self) -> Option<Cid> {
        self.own.as_ref()?.1.missing
    }

    /// The revisions that the name holds already, as far as a walk from `tip` can meet them.
    pub(crate) async fn known(&self, dag: &mut Dag) -> Result<NodeSet, Error> {
        match &self.own {
            None => Ok(NodeSet::default()),
            Some((old, holes)) if holes.ends.is_empty() => dag.shared(&[self.tip], &[*old]).await,
            Some((old, holes)) => {
                Ok(dag.held_history(&[*old], holes).await?.revisions.into_iter().collect())
            }
        }
    }

    pub(crate) async fn survey(&self, dag: &mut Dag) -> Result<Survey, Error> {
        let (old, own) = self.own.clone().unzip();
        let own = own.unwrap_or_default();
        let is_sound = self.scrutiny < Scrutiny::Hash && self.is_sound(dag).await?;
        let mut closure =
            if self.scrutiny == Scrutiny::Hash { Closure::deep() } else { Closure::default() };
        if self.scrutiny < Scrutiny::Hash {
            closure.anchor(dag, &[old.as_slice(), &self.anchors].concat(), &[]).await?;
        }
        let (holes, ends) = Default::default();
        let mut found = Found { absent: Vec::new(), holes, ends, is_sound };
        if own.is_whole() && !self.offered.is_thin() && matches!(self.trees, Trees::Offered(None)) {
            closure.boundary.link(self.tip);
            // Only a history that may break off has to be read.
            if dag.graph.takes_foreign {
                let known = self.known(dag).await?;
                let ends = self.history(dag, &known, false).await?.0.ends;
                found.ends = ends.into_iter().collect();
            }
            return Ok(Survey { closure, found });
        }

        let known = self.known(dag).await?;
        let (mut line, mut met) = self.history(dag, &known, false).await?;
        let follows = old.is_some_and(|old| met.contains(&old));
        let closed = dag.recorded(own.missing.as_slice(), &self.arrived).await?;
        let keeps_set = follows
            && closed.is_empty()
            && self.scrutiny == Scrutiny::Trust
            && matches!(self.trees, Trees::Offered(_));
        let trusts = is_sound && (keeps_set || !own.is_partial());
        if !trusts && old.is_some() {
            (line, met) = self.history(dag, &known, true).await?;
        }
        found.ends = line.ends.iter().copied().chain(dag.graph.known(&own.ends)).collect();

        // What is not `known` need not be fresh: it may lie beneath a known revision.
        let fresh = Vec::from_iter(line.revisions.iter().copied().filter(|&n| !known.contains(n)));
        let (fresh_count, fresh) = (fresh.len(), NodeSet::from_iter(fresh));
        let mut wanted = match &self.trees {
            Trees::Only(kept) => kept.clone(),
            Trees::Offered(depth) => {
                let mut wanted = dag.offered(&[self.tip], &self.offered, *depth, &fresh).await?;
                wanted.retain(|&node| fresh.contains(node) || !self.is_cut_off(node, &own, dag));
                wanted
            }
        };
        // Whatever was declared, the tip has its tree.
        if dag.ancestry.is_revision(self.tip) && !line.ends.contains(&self.tip) {
            wanted = without_repeats(wanted.into_iter().chain([self.tip]));
        }

        let is_plain = trusts && follows && (met.len() == 1 || !own.is_thin()) && {
            let news = wanted.iter().filter(|&&node| fresh.contains(node)).count();
            let olds = wanted.iter().filter(|&&node| !fresh.contains(node) && Some(node) != old);
            news == fresh_count && (!own.is_thin() || olds.count() == 0)
        };
        // A merge may lead a new line into a thin range that has not been read.
        let reopens = dag.graph.known(&own.thin).into_iter().any(|node| fresh.contains(node));
        if is_plain && !reopens && matches!(self.trees, Trees::Offered(_)) {
            wanted.retain(|&node| fresh.contains(node));
            found.holes = own.clone();
        } else {
            let held = self.still_held(dag, &met, follows).await?;
            let mut kept = wanted.clone();
            if let Trees::Offered(_) = self.trees {
                kept = without_repeats(kept.into_iter().chain(held.iter().copied()));
            }
            found.holes = dag.ranges(self.tip, &kept, &found.ends).await?;
            let held = NodeSet::from_iter(held);
            kept.retain(|&node| !trusts || !held.contains(node));
            wanted = kept;
            if trusts {
                let Holes { ends, missing, count, .. } = own.clone();
                found.holes = Holes { ends, missing, count, ..found.holes };
            }
        }

        if let Some(old) = old.filter(|_| trusts) {
            closure.trust(dag.tip_trees(old).await?, own.missing);
        } else if self.scrutiny == Scrutiny::Trust {
            // A block that another name has brought is not for this one to publish.
            let closed = NodeSet::from_iter(closed);
            let holes = dag.all_recorded(own.missing).await?;
            let holes = dag.graph.known(&holes).into_iter().filter(|&hole| !closed.contains(hole));
            closure.withhold(&Vec::from_iter(holes));
        }
        let roots = dag.trees(&wanted).await?.into_iter().chain(line.ends);
        roots.for_each(|root| closure.boundary.link(root));
        Ok(Survey { closure, found })
    }

    /// Whether `node` is a revision at which the name's history is to go on breaking off.
    fn is_cut_off(&self, node: Node, own: &Holes, dag: &Dag) -> bool {
        self.scrutiny == Scrutiny::Trust
            && own.ends.contains(&dag.graph.cid(node))
            && !self.arrived.contains(&node)
    }

    /// The history of the tip, down to what is `known` or `past` it, and the known nodes on the way.
    async fn history(
        &self,
        dag: &mut Dag,
        known: &NodeSet,
        past: bool,
    ) -> Result<(super::Line, Vec<Node>), Error> {
        let own = self.own.as_ref().map(|(_, holes)| holes.clone()).unwrap_or_default();
        let mut cut_off = dag.graph.known(&own.ends);
        cut_off.retain(|&end| self.is_cut_off(end, &own, dag));
        let (mut met, mut hidden) = (Vec::new(), Vec::new());
        let enters = |node| {
            let list = match known.contains(node) {
                true => &mut met,
                false if self.hidden.contains(node) || cut_off.contains(&node) => &mut hidden,
                false => return true,
            };
            list.push(node);
            past && known.contains(node)
        };
        let mut line = dag.line(&[self.tip], u64::MAX, enters).await?;
        line.ends.extend(hidden);
        Ok((line, met))
    }

    /// The revisions whose trees the name holds, and that the history of the tip includes.
    async fn still_held(
        &self,
        dag: &mut Dag,
        met: &[Node],
        follows: bool,
    ) -> Result<Vec<Node>, Error> {
        let Some((old, own)) = self.own.as_ref().filter(|_| !met.is_empty()) else {
            return Ok(Vec::new());
        };
        let held = dag.kept(&[*old], own, |_| true).await?;
        if follows {
            return Ok(held);
        }
        let held = NodeSet::from_iter(held);
        let starts = dag.graph.known(&own.kept).into_iter().filter(|&start| start != self.tip);
        let pairs = Vec::from_iter(starts.map(|start| (self.tip, start)));
        let below = pairs.iter().zip(dag.descends(&pairs).await?).filter(|(_, below)| *below);
        let tips = Vec::from_iter(below.map(|(pair, _)| pair.1).chain(met.iter().copied()));
        Ok(dag.line(&tips, u64::MAX, |node| held.contains(node)).await?.revisions)
    }

    async fn is_sound(&self, dag: &mut Dag) -> Result<bool, Error> {
        let Some((old, holes)) = &self.own else { return Ok(false) };
        let marked = dag.graph.known(&holes.marked(&dag.graph.cid(*old)));
        // Another name may have the same target and other holes.
        let scope = match holes.is_whole() {
            true => Selection::all(),
            false => Pattern::new(self.name.as_str()).into_iter().collect(),
        };
        Ok(!dag.marks(&marked, &scope).await?.0.is_empty())
    }

    /// Adds it to `proof`, or returns the absent nodes that nothing excuses.
    pub(crate) async fn conclude(
        &self,
        dag: &mut Dag,
        Found { absent, mut holes, ends, is_sound }: Found,
        excuse: Excuse<'_>,
        proof: &mut Proof,
    ) -> Result<Vec<Node>, Error> {
        let mut sets = Vec::from_iter(self.set());
        sets.extend(self.offered.missing.filter(|_| matches!(excuse, Excuse::Offered)));
        let recorded = NodeSet::from_iter(dag.recorded(&sets, &absent).await?);
        let news = absent.iter().copied().filter(|&node| !recorded.contains(node));
        let (excused, mut gaps): (Vec<_>, Vec<_>) = news.partition(|node| match excuse {
            _ if dag.damaged.contains(*node) => false,
            Excuse::Declared(declared) => node.is_foreign() || declared.contains(node),
            Excuse::Any => true,
            Excuse::Offered | Excuse::None => false,
        });
        // What the name has held and lost is damage, whatever anybody says of it now.
        if let Some((old, own)) = &self.own
            && (!is_sound || self.scrutiny > Scrutiny::Trust)
            && !excused.is_empty()
        {
            let lost = dag.audit(&mut Closure::default(), *old, own).await?;
            let lost = NodeSet::from_iter(lost.nodes());
            gaps.extend(excused.into_iter().filter(|&node| lost.contains(node)));
        }
        if !gaps.is_empty() {
            return Ok(gaps);
        }

        if (holes.is_thin() || !absent.is_empty()) && dag.holed.is_none() {
            return Err(Unsupported::Holes.into());
        }
        let added;
        (holes.missing, added) = dag.record(holes.missing, &absent).await?;
        holes.count += added;
        let ends = absent.into_iter().filter(|&node| ends.contains(node));
        let ends = Vec::from_iter(ends.chain(dag.graph.known(&holes.ends)));
        holes.ends = dag.graph.sorted_cids(&ends);
        let old = self.own.as_ref().map(|(_, holes)| holes.clone()).unwrap_or_default();
        proof.add(&self.name, self.tip, [old, holes]);
        Ok(vec![])
    }
}

impl Survey {
    pub(crate) async fn walk(mut self, dag: &mut Dag) -> Result<Found, Error> {
        self.closure.walk(dag, &[]).await?.into_absent()?;
        let mut absent = self.closure.unsettled();
        absent.sort_by_cached_key(|&node| dag.graph.cid(node));
        Ok(Found { absent, ..self.found })
    }
}

impl Dag {
    /// Walks all that a name at `tip` with `holes` holds, and returns the gaps that are no holes.
    /// A partial name needs a `closure` of its own.
    pub(crate) async fn audit(
        &mut self,
        closure: &mut Closure,
        tip: Node,
        holes: &Holes,
    ) -> Result<Gaps, Error> {
        let roots = self.holdings(&[tip], holes).await?;
        let recorded = self.all_recorded(holes.missing).await?;
        let recorded = self.graph.any_nodes(&recorded)?;
        closure.withhold(&recorded);
        closure.walk(self, &roots).await
    }

    /// Roots whose closures are what names at `tips` with `holes` hold, and their missing refs.
    pub(crate) async fn holdings(
        &mut self,
        tips: &[Node],
        holes: &Holes,
    ) -> Result<Vec<Node>, Error> {
        if holes.is_whole() {
            return Ok(tips.to_vec());
        }
        self.graph.takes_foreign |= holes.is_partial();
        let history = self.held_history(tips, holes).await?;
        let kept = self.kept(tips, holes, |_| true).await?;
        let mut roots = self.trees(&kept).await?;
        roots.extend(history.ends);
        roots.extend(history.revisions.into_iter().map(|node| self.graph.block_of(node)));
        roots.extend(self.graph.known(holes.missing.iter().chain(&holes.ends)));
        Ok(roots)
    }
}
