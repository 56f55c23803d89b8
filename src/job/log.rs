//! Listing the revisions behind a target.

use alloc::{collections::BinaryHeap, vec::Vec};

use cid::Cid;
use hashbrown::HashMap;

use crate::dag::Dag;
use crate::error::Error;
use crate::format::{Revision, Target};
use crate::machine::{Config, Machine};

/// Up to `max` of the revisions in the history of `target`, newest first.
///
/// Lines that were merged are interleaved by time. Each revision comes before its parents, unless
/// one of those claims a later time. There are none if the target is not a revision.
pub fn log(target: Target, max: usize, config: Config) -> Machine<Vec<(Cid, Revision)>> {
    Machine::new(config.limits, |port| async move {
        let mut dag = Dag::open(&port, &config).await?;
        let [tip] = super::look_up(&mut dag, [target]).await?;
        let (mut log, mut next) = (Vec::new(), Some(tip));
        // Until the first merge, the order is that of the chain.
        while let Some(tip) = next.filter(|_| log.len() < max) {
            let stretch = stretch(&mut dag, tip, |_| false).await?;
            let end = stretch.iter().position(|(_, revision)| !revision.merged.is_empty());
            if let Some(end) = end {
                let merge = stretch[end].0;
                log.extend(stretch.into_iter().take(end));
                interleave(&mut dag, merge, max, &mut log).await?;
                break;
            }
            next = stretch.last().and_then(|(_, revision)| revision.prev);
            log.extend(stretch);
        }
        log.truncate(max);
        Ok(log)
    })
}

/// The revision `tip` and perhaps more of its `prev` chain, up to one that `is_known`. There is
/// nothing if it is no revision.
async fn stretch(
    dag: &mut Dag,
    tip: Cid,
    is_known: impl Fn(&Cid) -> bool,
) -> Result<Vec<(Cid, Revision)>, Error> {
    let (node, mut stretch) = (dag.graph.node(&tip)?, Vec::new());
    let mut add = |cid, block: &[u8]| {
        Revision::decode(&cid, block).map(|revision| stretch.push((cid, revision))).is_some()
    };
    let mut followed = false;
    dag.follow(node, |dag, node, block, _| {
        followed = true;
        let cid = dag.graph.cid(node);
        !is_known(&cid) && add(cid, &block)
    })
    .await?;
    if !followed {
        match dag.read_one(node).await {
            Ok(block) => _ = add(tip, &block),
            Err(Error::NotFound(_)) if is_end(dag, &tip).await => {}
            Err(error) => return Err(error),
        }
    }
    Ok(stretch)
}

/// Whether the history of a partial name breaks off at `cid`.
async fn is_end(dag: &mut Dag, cid: &Cid) -> bool {
    dag.load_holes().await;
    dag.holed.iter().flatten().any(|(_, (_, holes))| holes.ends.contains(cid))
}

/// A revision that a listed one has led to.
struct Met {
    /// `None` once it is listed.
    entry: Option<(Cid, Revision)>,
    /// Its children that are not yet listed, among those whose parents have been met.
    children: usize,
    /// `None` until they have been met.
    parents: Option<Vec<usize>>,
}

/// Lists the history of `tip`. Nothing is listed until all that is as late has shown its parents.
async fn interleave(
    dag: &mut Dag,
    tip: Cid,
    max: usize,
    log: &mut Vec<(Cid, Revision)>,
) -> Result<(), Error> {
    let mut history = History::default();
    let first = history.meet(dag, tip).await?;
    let mut ready = BinaryHeap::from_iter(first.map(|place| history.rank(place)));
    while let Some((time, place)) = ready.pop().filter(|_| log.len() < max) {
        // One that stands alone can have no other child.
        let alone = history.unlisted == 1;
        while let Some(&(_, other)) = history.unopened.peek().filter(|top| !alone && top.0 >= time)
        {
            history.unopened.pop();
            history.open(dag, other).await?;
        }
        history.open(dag, place).await?;
        let met = &mut history.met[place];
        let Some(entry) = met.entry.take_if(|_| met.children == 0) else { continue };
        log.push(entry);
        history.unlisted -= 1;
        for parent in met.parents.replace(Vec::new()).unwrap_or_default() {
            history.met[parent].children -= 1;
            ready.extend((history.met[parent].children == 0).then(|| history.rank(parent)));
        }
    }
    Ok(())
}

#[derive(Default)]
struct History {
    met: Vec<Met>,
    places: HashMap<Cid, Option<usize>>,
    /// Revisions that came with the chain of another.
    read_ahead: HashMap<Cid, Revision>,
    unopened: BinaryHeap<(Option<u64>, usize)>,
    unlisted: usize,
}

impl History {
    fn rank(&self, place: usize) -> (Option<u64>, usize) {
        (self.met[place].entry.as_ref().and_then(|(_, revision)| revision.time), place)
    }

    /// The place of `cid`, if it is a revision.
    async fn meet(&mut self, dag: &mut Dag, cid: Cid) -> Result<Option<usize>, Error> {
        if let Some(&place) = self.places.get(&cid) {
            return Ok(place);
        }
        if !self.read_ahead.contains_key(&cid) {
            let is_known =
                |cid: &Cid| self.places.contains_key(cid) || self.read_ahead.contains_key(cid);
            let stretch = stretch(dag, cid, is_known).await?;
            self.read_ahead.extend(stretch);
        }
        let place = self.read_ahead.remove(&cid).map(|revision| {
            self.unopened.push((revision.time, self.met.len()));
            self.met.push(Met { entry: Some((cid, revision)), children: 0, parents: None });
            self.unlisted += 1;
            self.met.len() - 1
        });
        self.places.insert(cid, place);
        Ok(place)
    }

    /// Meets the parents of a revision, unless that has been done.
    async fn open(&mut self, dag: &mut Dag, place: usize) -> Result<(), Error> {
        let Met { entry: Some((_, revision)), parents: None, .. } = &self.met[place] else {
            return Ok(());
        };
        let mut parents = Vec::new();
        for cid in Vec::from_iter(revision.parents()) {
            parents.extend(self.meet(dag, cid).await?);
        }
        parents.iter().for_each(|&parent| self.met[parent].children += 1);
        self.met[place].parents = Some(parents);
        Ok(())
    }
}
