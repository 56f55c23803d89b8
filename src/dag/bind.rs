//! Moving names: fast-forward, force, and compare-and-swap.

use alloc::{boxed::Box, collections::BTreeMap, vec::Vec};

use cid::Cid;

use super::{Closure, Dag, Graph, Proof};
use crate::error::{Error, PeerText, StoreError};
use crate::format::{Holes, Name};
use crate::store::{Rebind, Swap, Swapped, request};
use crate::wire::Verdict;

/// What happened to one name or, in a dry run, what would.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    /// The name at the sink.
    pub name: Name,
    /// Its target before, where that is known.
    pub old: Option<Cid>,
    /// The target that was asked for. `None` for a deletion.
    pub new: Option<Cid>,
    /// The result.
    pub status: Status,
    /// What the closure of `new` lacks at the sink, if this side has checked it and it is not whole.
    pub holes: Option<Box<Holes>>,
    /// Why the sink's host refused the move, if that is why it was [`Status::Denied`].
    pub reason: Option<PeerText>,
}

/// The result of asking for a name to move.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// It was there already.
    Unchanged,
    /// It did not exist before.
    Created,
    /// It moved to a later revision.
    FastForward,
    /// It moved by force.
    Forced,
    /// It was created or moved, and this side cannot tell how.
    Updated,
    /// It was deleted.
    Deleted,
    /// It stayed, because the move is not a fast-forward.
    Conflict(Conflict),
    /// It stayed, because the server's policy or the sink's host refuses.
    Denied,
    /// It stayed, because a block that the target reaches is lost or damaged, and no sound copy came.
    Incomplete,
    /// It stayed, because the target has holes that the sink was not asked, or is not allowed, to take.
    Holed,
    /// A mirror should have deleted it. Policy, a race, or another name's refusal kept it.
    Kept,
}

/// How the sink's target stands to the one that it did not take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Conflict {
    /// The sink's target is a later revision of it.
    Ahead,
    /// Both are revisions, and neither follows the other.
    Diverged,
    /// At least one is not a revision, so they have no order.
    Unordered,
    /// This side does not hold enough to tell.
    Unknown,
}

impl Conflict {
    /// One word for it, unless it is unknown. That is also the `reason` in `ref-status`.
    pub fn reason(self) -> Option<&'static str> {
        match self {
            Self::Ahead => Some("ahead"),
            Self::Diverged => Some("diverged"),
            Self::Unordered => Some("unordered"),
            Self::Unknown => None,
        }
    }

    pub(crate) fn from_reason(reason: Option<&str>) -> Self {
        let mut known = [Self::Ahead, Self::Diverged, Self::Unordered].into_iter();
        known.find(|conflict| conflict.reason() == reason).unwrap_or(Self::Unknown)
    }
}

impl Status {
    /// Whether the name is as it was asked to be.
    pub fn is_ok(self) -> bool {
        !matches!(
            self,
            Self::Conflict(_) | Self::Denied | Self::Incomplete | Self::Holed | Self::Kept
        )
    }

    /// One word for it, such as `fast-forward`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Unchanged => "unchanged",
            Self::Created => "created",
            Self::FastForward => "fast-forward",
            Self::Forced => "forced",
            Self::Updated => "updated",
            Self::Deleted => "deleted",
            Self::Conflict(_) => "conflict",
            Self::Denied => "denied",
            Self::Incomplete => "incomplete",
            Self::Holed => "holed",
            Self::Kept => "kept",
        }
    }

    pub(crate) fn verdict(self) -> Verdict {
        match self {
            Self::Conflict(_) => Verdict::Conflict,
            Self::Denied | Self::Holed | Self::Kept => Verdict::Denied,
            Self::Incomplete => Verdict::Incomplete,
            _ => Verdict::Ok,
        }
    }
}

/// A name that is to move.
#[derive(Clone)]
pub(crate) struct Update {
    pub(crate) name: Name,
    pub(crate) old: Option<Cid>,
    pub(crate) new: Cid,
    pub(crate) force: Force,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Force {
    No,
    Granted,
    /// Granted only while the name is at `old`, which the mover has seen.
    Leased,
    Refused,
}

impl From<bool> for Force {
    fn from(force: bool) -> Self {
        if force { Self::Granted } else { Self::No }
    }
}

impl Update {
    /// The result if the move is not a fast-forward.
    pub(crate) fn off_course(&self, conflict: Conflict) -> Status {
        match self.force {
            Force::No => Status::Conflict(conflict),
            Force::Granted | Force::Leased => Status::Forced,
            Force::Refused => Status::Denied,
        }
    }

    pub(crate) fn into_change(self, status: Status) -> Change {
        Change::new(self.name, self.old, Some(self.new), status)
    }

    fn swap(&self) -> Swap {
        Swap { name: self.name.clone(), old: self.old, new: Some(self.new) }
    }
}

/// What each update would do, if its name is still at `old`.
pub(crate) async fn judge(dag: &mut Dag, updates: &[Update]) -> Result<Vec<Status>, Error> {
    let (mut statuses, mut places, mut pairs) = (Vec::new(), Vec::new(), Vec::new());
    for (place, update) in updates.iter().enumerate() {
        if place % Graph::WARM == 0 {
            let moves = updates[place..]
                .iter()
                .take(Graph::WARM)
                .filter_map(|u| Some([u.old.as_ref()?, &u.new]));
            dag.graph.warm(moves.flatten().map(|cid| cid.hash().digest()));
        }
        statuses.push(match update.old {
            None => Status::Created,
            Some(old) if old == update.new => Status::Unchanged,
            Some(old) => {
                // Proving that a forced move was not a fast-forward would walk a whole history.
                if update.force != Force::Granted
                    && let (Ok(new), Ok(old)) = (dag.graph.node(&update.new), dag.graph.node(&old))
                {
                    places.push(place);
                    pairs.push((new, old));
                }
                update.off_course(Conflict::Unordered)
            }
        });
    }

    let (mut stuck, mut reversed) = (Vec::new(), Vec::new());
    for ((place, (new, old)), forward) in
        places.into_iter().zip(&pairs).zip(dag.descends(&pairs).await?)
    {
        if forward {
            statuses[place] = Status::FastForward;
        } else if dag.ancestry.is_unreadable(&dag.graph, *old) {
            statuses[place] = updates[place].off_course(Conflict::Unknown);
        } else if dag.ancestry.is_revision(*old) && dag.ancestry.is_revision(*new) {
            stuck.push(place);
            reversed.push((*old, *new));
        }
    }
    for (place, ahead) in stuck.into_iter().zip(dag.descends(&reversed).await?) {
        let conflict = if ahead { Conflict::Ahead } else { Conflict::Diverged };
        statuses[place] = updates[place].off_course(conflict);
    }
    Ok(statuses)
}

/// Refuses updates that are known to be no fast-forward, though their targets were never sent.
pub(crate) async fn refuse(dag: &mut Dag, updates: Vec<Update>) -> Result<Vec<Change>, Error> {
    let olds =
        dag.graph.nodes(updates.iter().map(|update| update.old.as_ref().unwrap_or(&update.new)))?;
    let news = dag.graph.nodes(updates.iter().map(|update| &update.new))?;
    dag.load_ancestry(olds.clone()).await?;
    let ahead = dag.descends(&Vec::from_iter(olds.iter().copied().zip(news))).await?;
    dag.discard_met().await;
    let refuse = |((update, old), ahead): ((Update, _), _)| {
        let status = update.off_course(match dag.ancestry.is_revision(old) {
            true if ahead => Conflict::Ahead,
            true => Conflict::Diverged,
            false if dag.ancestry.is_unreadable(&dag.graph, old) => Conflict::Unknown,
            false => Conflict::Unordered,
        });
        update.into_change(status)
    };
    Ok(updates.into_iter().zip(olds).zip(ahead).map(refuse).collect())
}

/// Applies the updates that are allowed and that `proof` covers. One that loses a race is judged again.
///
/// A name that is already at its target is bound too, which marks the target afresh.
pub(crate) async fn bind(
    dag: &mut Dag,
    mut updates: Vec<Update>,
    proof: &Proof,
) -> Result<Vec<Change>, Error> {
    // Each loss is another writer's success, so only a broken store runs this out.
    const ATTEMPTS: usize = 10_000;

    let holes = |dag: &Dag, u: &Update| proof.holes(&u.name, dag.graph.find(&u.new)?);
    let holed = Vec::from_iter(updates.extract_if(.., |u| holes(dag, u).is_some()));
    let holed = holed.into_iter().filter_map(|u| Some((holes(dag, &u)?, u))).unzip();
    let mut changes = rebind(dag, holed).await?;
    drop_unproven(dag, &mut updates, proof, &mut changes);
    for _ in 0..ATTEMPTS {
        let mut statuses = judge(dag, &updates).await?;
        // The proof may rest on a mark above the damage.
        if dag.discard_met().await {
            let news = dag.graph.known(updates.iter().map(|update| &update.new));
            let (proof, _) = Closure::default().prove(dag, &news).await?;
            drop_unproven(dag, &mut updates, &proof, &mut changes);
            continue;
        }
        let mut reasons = approve(dag, &updates, &mut statuses).await?;
        let allowed = updates.iter().zip(&statuses).filter(|(_, status)| status.is_ok());
        let mut results =
            swap_all(dag, allowed.map(|(u, _)| u.swap()).collect()).await?.into_iter();
        let (judged, mut statuses) = (core::mem::take(&mut updates), statuses.into_iter());
        let settled = judged.into_iter().enumerate().filter_map(|(place, update)| {
            let status = statuses.next()?;
            if let Some(Swapped::Lost(old)) = status.is_ok().then(|| results.next()).flatten() {
                let force = if update.force == Force::Leased { Force::No } else { update.force };
                updates.push(Update { old, force, ..update });
                return None;
            }
            Some(Change { reason: reasons.remove(&place), ..update.into_change(status) })
        });
        let settled = Vec::from_iter(settled);
        dag.announce(&settled).await;
        changes = join(changes, settled);
        if updates.is_empty() {
            return Ok(changes);
        }
    }
    Err(StoreError::new("the store keeps refusing a compare-and-swap").into())
}

/// Denies those of the allowed updates that the host refuses, and returns its reasons by place.
async fn approve(
    dag: &Dag,
    updates: &[Update],
    statuses: &mut [Status],
) -> Result<BTreeMap<usize, PeerText>, Error> {
    let allowed = (0..updates.len()).filter(|&place| statuses[place].is_ok());
    let reasons = dag.refusals(allowed.map(|place| (place, updates[place].swap()))).await?;
    reasons.keys().for_each(|&place| statuses[place] = Status::Denied);
    Ok(reasons)
}

fn drop_unproven(dag: &Dag, updates: &mut Vec<Update>, proof: &Proof, changes: &mut Vec<Change>) {
    let unproven = |u: &mut Update| !dag.graph.find(&u.new).is_some_and(|new| proof.covers(new));
    changes.extend(updates.extract_if(.., unproven).map(|u| u.into_change(Status::Incomplete)));
}

/// Applies the allowed updates of names that are to have holes.
///
/// Those were worked out from what the name held, so one that loses a race cannot be tried again.
async fn rebind(
    dag: &mut Dag,
    (holes, updates): (Vec<&[Holes; 2]>, Vec<Update>),
) -> Result<Vec<Change>, Error> {
    if updates.is_empty() {
        return Ok(Vec::new());
    }
    let mut statuses = judge(dag, &updates).await?;
    // The proof may rest on a mark above damage that has been met.
    if !dag.untold.is_empty() {
        return Ok(updates.into_iter().map(|u| u.into_change(Status::Incomplete)).collect());
    }
    let mut reasons = approve(dag, &updates, &mut statuses).await?;
    let (mut changes, mut rebinds) = (Vec::new(), Vec::new());
    for ((update, [old, new]), status) in updates.into_iter().zip(holes).zip(statuses) {
        let (swap, reason) = (update.swap(), reasons.remove(&changes.len()));
        rebinds.extend(status.is_ok().then(|| Rebind { swap, old: old.clone(), new: new.clone() }));
        changes.push(Change {
            holes: Some(new.clone().into()),
            reason,
            ..update.into_change(status)
        });
    }
    if !rebinds.is_empty() {
        let results = dag.port.ask(request::Rebinds { rebinds }).await?;
        for (change, result) in changes.iter_mut().filter(|it| it.status.is_ok()).zip(results) {
            if let Swapped::Lost(current) = result {
                let is_there = current == change.new && current != change.old;
                let lost = Status::Conflict(Conflict::Unknown);
                change.status = if is_there { Status::Unchanged } else { lost };
                change.old = current;
            }
        }
    }
    dag.announce(&changes).await;
    Ok(changes)
}

/// The changes of both lists, in no order. The longer is not copied.
pub(crate) fn join(a: Vec<Change>, b: Vec<Change>) -> Vec<Change> {
    let (mut longer, shorter) = if a.len() < b.len() { (b, a) } else { (a, b) };
    longer.extend(shorter);
    longer
}

/// Deletes each name that is still at the given target.
pub(crate) async fn delete(dag: &Dag, names: Vec<(Name, Cid)>) -> Result<Vec<Change>, Error> {
    let deletion = |(name, old)| Change::new(name, Some(old), None, Status::Deleted);
    let mut changes = Vec::from_iter(names.into_iter().map(deletion));
    for (place, reason) in dag.refusals(changes.iter().map(Change::swap).enumerate()).await? {
        (changes[place].status, changes[place].reason) = (Status::Denied, Some(reason));
    }
    let swaps = changes.iter().filter(|change| change.status.is_ok()).map(Change::swap).collect();
    let results = swap_all(dag, swaps).await?;
    for (change, result) in changes.iter_mut().filter(|it| it.status.is_ok()).zip(results) {
        if let Swapped::Lost(current @ Some(_)) = result {
            (change.old, change.status) = (current, Status::Kept);
        }
    }
    dag.announce(&changes).await;
    Ok(changes)
}

async fn swap_all(dag: &Dag, swaps: Vec<Swap>) -> Result<Vec<Swapped>, Error> {
    if swaps.is_empty() { Ok(Vec::new()) } else { dag.port.ask(request::Bind { swaps }).await }
}

impl Change {
    pub(crate) fn new(name: Name, old: Option<Cid>, new: Option<Cid>, status: Status) -> Self {
        Self { name, old, new, status, holes: None, reason: None }
    }

    pub(super) fn swap(&self) -> Swap {
        Swap { name: self.name.clone(), old: self.old, new: self.new }
    }
}
