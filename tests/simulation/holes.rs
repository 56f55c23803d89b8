//! Three stores that edit, merge, truncate, collect and sync names with holes, over links that are
//! cut. After each step, every store is held against a plain model of what its records promise.

use std::collections::{BTreeMap, HashSet};
use std::num::NonZeroU64;

use dagsync::job::{self, Commit, Keep, Merge, OnConflict};
use dagsync::store::Wrapper;
use dagsync::wire::Message;
use dagsync::{
    Block, Capabilities, Capability, Cid, Codec, Config, HashFn, Holes, Machine, MemoryStore, Name,
    Policy, Pull, Push, Rebind, Revision, Selection, Session, Status, Store, StoreResult, Swap,
    blocking,
};
use fastrand::Rng;

use crate::common::dags::list_bytes;
use crate::common::pair::run_cut;
use crate::common::{batches, naive, name, select, with_caps};
use crate::sim::Tally;

const NAMES: [&str; 3] = ["pub/a", "pub/b", "x"];

/// What a name promises.
#[derive(Clone, Debug, PartialEq)]
struct Promise {
    target: Cid,
    holes: Holes,
    held: HashSet<Cid>,
}

type Promises = BTreeMap<Name, Promise>;

struct Story<'a> {
    rng: Rng,
    /// Every block that any store has had, and some that none has.
    world: MemoryStore,
    nodes: Vec<Cid>,
    /// Whether links may lead out, and whether sources lie about their holes.
    is_partial: bool,
    has_liars: bool,
    tally: &'a mut Tally,
}

/// Panics if any invariant breaks.
#[allow(unreachable_pub)]
pub fn simulate(seed: u64, has_liars: bool, tally: &mut Tally) {
    let _blame = crate::sim::Blame(8 * seed, None);
    let (rng, world, is_partial) =
        (Rng::with_seed(seed), MemoryStore::new(), seed.is_multiple_of(2));
    let mut story = Story { rng, world, nodes: Vec::new(), is_partial, has_liars, tally };
    let stores = [(); 3].map(|()| MemoryStore::new());
    for _ in 0..40 {
        let at = story.rng.usize(..3);
        let (store, other) = (&stores[at], &stores[(at + story.rng.usize(1..3)) % 3]);
        let (before, name) =
            (story.promises(store), name(NAMES[story.rng.usize(..6).saturating_sub(3)]));
        match story.rng.u8(..12) {
            0..3 => (0..story.rng.usize(1..4)).for_each(|_| story.commit(store, &name)),
            3 => {
                story.truncate(store, &name, before);
                continue;
            }
            4 => story.collect(store),
            _ => story.sync(other, store, &name),
        }
        for (name, after) in story.promises(store) {
            let Some(before) = before.get(&name) else { continue };
            if story.history(after.target).contains(&before.target) {
                assert!(before.held.is_subset(&after.held), "{name} has let go of a block");
            }
        }
    }
}

fn local<T: Clone>(job: Machine<T>, store: &MemoryStore) -> T {
    blocking::local(job, store).unwrap()
}

/// A source whose records are false.
struct Liar<'a>(&'a MemoryStore, Vec<(Name, Cid, Holes)>);

impl Wrapper for Liar<'_> {
    type Inner = MemoryStore;

    fn inner(&self) -> &MemoryStore {
        self.0
    }

    fn holed(&self) -> StoreResult<Option<Vec<(Name, Cid, Holes)>>> {
        Ok(Some(self.1.clone()))
    }
}

impl Story<'_> {
    fn count(&mut self, kind: &'static str) {
        *self.tally.entry(kind).or_default() += 1;
    }

    fn children(&self, cid: &Cid) -> Vec<Cid> {
        if cid.codec() != Codec::DAG_PB.code() {
            return naive::children(&self.world, cid);
        }
        let (block, mut children) = (self.world.block(cid).unwrap(), Vec::new());
        let mut rest = &block[..];
        while let [0x12, len, link @ ..] = rest {
            children.push(Cid::read_bytes(&link[2..]).unwrap());
            rest = &link[usize::from(*len)..];
        }
        children
    }

    fn revision(&self, cid: &Cid) -> Option<Revision> {
        Revision::decode(cid, &self.world.block(cid)?)
    }

    fn walk(tips: Vec<Cid>, mut next: impl FnMut(&Cid) -> Option<Vec<Cid>>) -> HashSet<Cid> {
        let (mut seen, mut stack) = (HashSet::new(), tips);
        while let Some(cid) = stack.pop() {
            if let Some(more) = (!seen.contains(&cid)).then(|| next(&cid)).flatten() {
                seen.insert(cid);
                stack.extend(more);
            }
        }
        seen
    }

    fn history(&self, tip: Cid) -> HashSet<Cid> {
        Self::walk(vec![tip], |cid| Some(self.revision(cid)?.parents().collect()))
    }

    fn kept(&self, tip: Cid, holes: &Holes) -> HashSet<Cid> {
        Self::walk([&[tip], &holes.kept[..]].concat(), |cid| {
            Some(self.revision(cid).filter(|_| !holes.thin.contains(cid))?.parents().collect())
        })
    }

    /// Checks that each name's closure is stored, except for its recorded holes.
    fn promises(&self, store: &MemoryStore) -> Promises {
        for key in store.keys().unwrap().unwrap() {
            let cid = Cid::new_v1(Codec::RAW.code(), key);
            _ = self.world.block(&cid).is_some()
                || self.world.add(Codec::RAW, store.block(&cid).unwrap()) == cid;
        }
        let holed = store.holed().unwrap().unwrap();
        let promise = |(name, target): (Name, Cid)| {
            let holes =
                holed.iter().find(|it| it.0 == name).map(|it| it.2.clone()).unwrap_or_default();
            let missing = match holes.is_partial() {
                true => local(job::missing(name.clone(), Config::default()), store),
                false => Vec::new(),
            };
            let (history, kept) = (self.history(target), self.kept(target, &holes));
            assert!(kept.contains(&target) && kept.is_subset(&history), "{name}: {holes:?}");
            assert_eq!(holes.is_thin(), kept != history, "{name}: {holes:?}");
            let trees = kept.iter().map(|cid| self.revision(cid).unwrap().root).collect();
            let mut met = HashSet::new();
            let mut held = Self::walk(trees, |cid| {
                let is_hole = missing.contains(cid);
                met.extend(is_hole.then_some(*cid));
                assert!(is_hole || store.block(cid).is_some(), "{name} lacks {cid}: {holes:?}");
                (!is_hole).then(|| self.children(cid))
            });
            assert_eq!((met.len(), holes.count), (missing.len(), missing.len() as u64), "{name}");
            assert!(history.iter().all(|cid| store.block(cid).is_some()), "{name} lacks history");
            held.extend(history);
            (name, Promise { target, holes, held })
        };
        store.names().unwrap().into_iter().map(promise).collect()
    }

    /// An old node, or a new one that may link to old ones.
    fn node(&mut self, depth: usize) -> Cid {
        if !self.nodes.is_empty() && self.rng.u8(..3) == 0 {
            return self.nodes[self.rng.usize(..self.nodes.len())];
        }
        let cid = match self.rng.u8(..if depth == 0 { 1 } else { 3 }) {
            0 => self.world.add(Codec::RAW, format!("{:300}", self.rng.u64(..))),
            1 if self.is_partial && self.rng.u8(..6) == 0 => {
                let foreign = Block::new(HashFn::SHA2_512, Codec::RAW, vec![self.rng.u8(..)]);
                self.world.add(Codec::DAG_CBOR, list_bytes(&[*foreign.cid()]))
            }
            _ => self.directory(None, depth - 1),
        };
        self.nodes.push(cid);
        cid
    }

    fn directory(&mut self, old: Option<Cid>, depth: usize) -> Cid {
        let (old, mut block) = (old.map(|old| self.children(&old)).unwrap_or_default(), Vec::new());
        for place in 0..3 {
            let kept = old.get(place).copied().filter(|_| self.rng.u8(..3) > 0);
            let cid = kept.unwrap_or_else(|| self.node(depth)).to_bytes();
            let (len, name) = (cid.len() as u8, b'a' + place as u8);
            block.extend(
                [&[0x12, len + 7, 0x0a, len], &cid[..], &[0x12, 1, name, 0x18, 0]].concat(),
            );
        }
        self.world.add(Codec::DAG_PB, [&block[..], &[0x0a, 2, 8, 1]].concat())
    }

    fn commit(&mut self, store: &MemoryStore, name: &Name) {
        let old = store.target(name);
        let root = self.directory(old.map(|old| self.revision(&old).unwrap().root), 2);
        let (mut rng, leaves_out) = (self.rng.fork(), self.is_partial && self.rng.bool());
        let given = Self::walk(vec![root], |cid| {
            let is_given = self.world.block(cid).is_some() && !(leaves_out && rng.u8(..5) == 0);
            is_given.then(|| self.children(cid))
        });
        let mut given = Vec::from_iter(given);
        given.sort();
        let block = |cid: &Cid| {
            let codec = dagsync::Formats::default().codec(cid.codec()).unwrap();
            Block::new(HashFn::SHA2_256, codec, self.world.block(cid).unwrap())
        };
        let blocks = Vec::from_iter(given.iter().map(block));
        let commit =
            job::commit_on(name.clone(), old, root, blocks, Commit::default(), Config::default());
        match blocking::local(commit, store) {
            Ok(change) => assert!(change.status.is_ok()),
            Err(error) => {
                assert!(self.is_partial, "{error}");
                let mut revision = Revision::new(root, old);
                revision.time = Some(self.rng.u64(..));
                let block = revision.to_block(HashFn::SHA2_256);
                store.put(std::slice::from_ref(&block)).unwrap();
                let bind = job::bind_partial(
                    name.clone(),
                    (*block.cid()).into(),
                    false,
                    Config::default(),
                );
                assert!(local(bind, store).status.is_ok());
                self.count("new holes");
            }
        }
        self.promises(store);
    }

    fn truncate(&mut self, store: &MemoryStore, name: &Name, mut before: Promises) {
        let Some(old) = before.remove(name) else { return };
        let (depth, only) = (self.rng.u64(1..4), select(&[name.as_str()]));
        local(job::truncate(only, Keep::Last(depth), Config::default()), store);
        let mut after = self.promises(store);
        let new = after.remove(name).unwrap();
        assert_eq!(after, before, "another name has changed");
        assert!(new.target == old.target && new.held.is_subset(&old.held));
        let near = self.near(new.target, depth);
        assert_eq!(self.kept(new.target, &new.holes), &self.kept(old.target, &old.holes) & &near);
        self.count("truncation");
    }

    fn near(&self, tip: Cid, depth: u64) -> HashSet<Cid> {
        let mut near = HashSet::from([tip]);
        for _ in 1..depth.min(40) {
            near.extend(
                near.clone()
                    .iter()
                    .flat_map(|cid| Vec::from_iter(self.revision(cid).unwrap().parents())),
            );
        }
        near
    }

    fn collect(&mut self, store: &MemoryStore) {
        let promises = self.promises(store);
        let roots = promises.values().map(|it| (it.target, it.holes.clone())).collect();
        let live = local(job::reachable_with(roots, Vec::new(), Config::default()), store);
        let mut dead = store.keys().unwrap().unwrap();
        dead.retain(|key| !live.has_block(key));
        store.discard(&dead).unwrap();
        // A collection leaves names marked. Now and then they stay suspects, as after damage.
        for (name, Promise { target, holes, .. }) in
            promises.into_iter().filter(|_| self.rng.u8(..5) > 0)
        {
            let swap = Swap { name, old: Some(target), new: Some(target) };
            store.rebind(&[Rebind { swap, old: holes.clone(), new: holes }]).unwrap();
        }
        assert!(local(job::verify(Config::default()), store).is_ok());
        (!dead.is_empty()).then(|| self.count("gc"));
    }

    fn lies(&mut self, offered: &Promises) -> Vec<(Name, Cid, Holes)> {
        let lie = |(name, Promise { target, holes, held }): (&Name, &Promise)| {
            let (mut holes, mut cids) = (holes.clone(), Vec::from_iter(held.iter().copied()));
            cids.sort();
            match (self.rng.u8(..5), cids[self.rng.usize(..cids.len())]) {
                (0, _) => holes.thin.push(*target),
                (1, cid) => holes.thin = vec![cid],
                (2, cid) => holes.kept.push(cid),
                (3, _) => holes.missing = None,
                _ => holes = offered.values().next().unwrap().holes.clone(),
            }
            (!holes.is_whole()).then(|| (name.clone(), *target, holes))
        };
        offered.iter().filter_map(lie).collect()
    }

    fn sync(&mut self, source: &MemoryStore, sink: &MemoryStore, name: &Name) {
        let (mut offered, before) = (self.promises(source), self.promises(sink));
        let lies = (self.has_liars && self.rng.bool()).then(|| Liar(source, self.lies(&offered)));
        let from: &dyn Store = lies.as_ref().map_or(source, |liar| liar);
        let rng = &mut self.rng;
        let (is_push, is_old, partial) = (rng.u8(..3) == 0, rng.u8(..10) == 0, rng.u8(..5) > 0);
        let lifetime = if rng.u8(..6) == 0 { rng.usize(100..1500) } else { usize::MAX };
        let depth = [1, 2, 3, u64::MAX].get(rng.usize(..8)).filter(|_| !is_old && !is_push);
        let force = if rng.u8(..8) == 0 { Selection::all() } else { Selection::none() };
        let expose = select(&[if rng.u8(..3) == 0 { "pub/*" } else { "*" }]);
        let chosen = select(&[&if rng.bool() { "*".into() } else { format!("{name}*") }]);
        let caps = Capabilities::default();
        let config = with_caps(if is_old { caps.without(Capability::Holes) } else { caps });
        let (policy, repair) = (Policy::default().expose(expose.clone()), rng.u8(..12) == 0);
        let (read, wrote) = if is_push {
            offered.retain(|name, _| chosen.matches(name));
            let push = Push::names(chosen).force(force).partial(partial).repair(repair);
            let policy = policy.push(true).force(true).partial(rng.u8(..4) > 0).config(config);
            let sync = run_cut(Session::push(push), from, Session::serve(policy), sink, lifetime);
            (sync.server, sync.client)
        } else {
            offered.retain(|name, _| expose.matches(name));
            let pull = Pull::names(chosen).force(force).partial(partial).repair(repair);
            let pull = pull.depth(depth.copied().and_then(NonZeroU64::new)).config(config);
            let sync = run_cut(Session::pull(pull), sink, Session::serve(policy), from, lifetime);
            (sync.client, sync.server)
        };
        self.count("sessions");

        let after = self.promises(sink);
        let lacks = |promises: &Promises, name| {
            promises.get(name).is_some_and(|it: &Promise| it.holes.is_partial())
        };
        assert!(partial || after.keys().all(|name| !lacks(&after, name) || lacks(&before, name)));
        if lies.is_some() {
            return self.count("lie");
        }
        let report = match &read.outcome {
            Ok(report) => report,
            Err(_) if lifetime < usize::MAX => return self.count("cut"),
            Err(error) => {
                assert!(is_old && error.to_string().contains("`holes`"), "{error}");
                assert_eq!(after, before);
                return self.count("refused old peer");
            }
        };
        if lifetime == usize::MAX {
            let packs = wrote.packs(source);
            let is_again = |message: &Message| matches!(message, Message::Again { .. });
            for cid in packs.iter().flat_map(|pack| crate::common::sections(pack)) {
                assert!(offered.values().any(|it| it.held.contains(&cid)), "{cid} has leaked");
            }
            batches(&wrote.wrote)
                .iter()
                .any(|it| !it.bases.is_empty())
                .then(|| self.count("delta"));
            read.messages().iter().any(is_again).then(|| self.count("useless base"));
        }
        for change in &report.changes {
            let (name, theirs) = (&change.name, &offered[&change.name]);
            assert!(change.status != Status::Incomplete, "{change:?}, for {:?}", report.missing);
            if change.status.is_ok() {
                let ours = &after[name];
                assert_eq!(ours.target, theirs.target);
                let known = before.get(name).map(|it| self.history(it.target)).unwrap_or_default();
                let due = match depth {
                    Some(&depth) if partial || !theirs.holes.is_partial() => {
                        self.near(ours.target, depth)
                    }
                    _ => &self.history(ours.target) - &known,
                };
                // The source's kept revisions may be within the depth, and the way to them not.
                let due = Self::walk([&[ours.target], &theirs.holes.kept[..]].concat(), |cid| {
                    let is_due = due.contains(cid) && !theirs.holes.thin.contains(cid);
                    is_due.then(|| self.revision(cid).unwrap().parents().collect())
                });
                assert!(due.is_subset(&self.kept(ours.target, &ours.holes)), "{name} lacks a tree");
                ours.holes.is_thin().then(|| self.count("thin"));
                ours.holes.is_partial().then(|| self.count("partial"));
                (!ours.holes.kept.is_empty()).then(|| self.count("several ranges"));
            } else if let Some(mut merge) =
                Merge::after_pull(change, report.capabilities).filter(|_| !is_push)
            {
                merge.on_conflict = OnConflict::Ours;
                match blocking::local(job::merge(merge), sink) {
                    Ok(_) => self.count("merge"),
                    Err(error) => {
                        let is_whole = change.holes.is_none() && before[name].holes.is_whole();
                        assert!(!is_whole || self.is_partial, "{error}");
                        self.count("merge with no base");
                    }
                }
            } else {
                assert_eq!(after.get(name), before.get(name));
            }
        }
    }
}
