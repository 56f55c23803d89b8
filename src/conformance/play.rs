//! Our own implementation, set up as one side of a vector.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::str::FromStr;
use std::sync::Mutex;
use std::task::Waker;

use super::{Ending, Options, Side, State, VectorError};
use crate::store::Mark;
use crate::wire::{Bloom, Op};
use crate::{
    Bell, Block, Bytes, Capability, Cid, Codec, Config, Error, Filter, Formats, HashFn,
    MemoryStore, Mirror, Multihash, Name, Policy, Pull, Push, Report, Selection, Session, Store,
    StoreError, StoreResult, Swap, Swapped, blocking, job,
};

/// One side of a vector, ready to run.
#[derive(Debug)]
pub struct Player {
    /// Its machine.
    pub session: Session,
    /// Its store.
    pub store: VectorStore,
}

impl Player {
    /// Loads the options and the store of `side`.
    pub fn new(side: &Side) -> Result<Self, VectorError> {
        let no_store = || VectorError::Value("a role with no store".into());
        let store = VectorStore::new(&side.options, side.before.as_ref().ok_or_else(no_store)?)?;
        let mut session = session(&side.options)?;
        // With no clock it sends none, but it takes the peer's if the vector lists them.
        _ = session.keepalive();
        // All that moves has done so by the time that it waits.
        session.wake_with(Waker::noop());
        Ok(Self { session, store })
    }

    /// Runs the session over `stream`.
    pub fn play(self, stream: impl Read + Write) -> Ending {
        self.store.ending(&blocking::run(self.session, stream, &self.store))
    }
}

fn session(options: &Options) -> Result<Session, VectorError> {
    let capability = |word: &String| Capability::from_word(word).ok_or_else(|| invalid(word));
    let capabilities = options.caps.iter().map(capability).collect::<Result<_, _>>()?;
    let config = Config { capabilities, ..Config::default() };
    let selection = |patterns: &[String]| patterns.iter().map(|text| parse(text)).collect();
    let select = options.select.as_deref().map_or(Ok(Selection::all()), selection)?;
    let force = selection(&options.force)?;
    let mirror = if options.mirror { Mirror::On } else { Mirror::Off };

    let Some(op) = &options.op else {
        let allows = |word: &str| options.allow.iter().any(|allowed| allowed == word);
        let policy = Policy::default().expose(select).push(!options.read_only).config(config);
        return Ok(Session::serve(policy.force(allows("force")).delete(allows("delete"))));
    };
    if Op::from_word(op).ok_or_else(|| invalid(op))? == Op::Push {
        let push = Push::names(select).force(force).mirror(mirror).repair(options.repair);
        return Ok(Session::push(push.config(config)));
    }
    let mut pull =
        Pull::names(select).force(force).mirror(mirror).repair(options.repair).config(config);
    for (name, root, path) in &options.extras {
        pull =
            pull.fetch(parse(name)?, parse::<Cid>(root)?, path.as_deref().map(parse).transpose()?);
    }
    if let Some(sieve) = &options.sieve {
        let bloom = Bloom::new(sieve.m, sieve.k, sieve.bits.clone());
        pull.filter = Filter::Custom(bloom.map_err(|cause| invalid(cause.0))?);
    }
    Ok(if options.watch { Session::watch(pull) } else { Session::pull(pull) })
}

/// A store in memory, with the other writer, the refusals or the failure that a vector asks for.
#[derive(Debug)]
pub struct VectorStore {
    inner: MemoryStore,
    race: Mutex<Vec<(Name, Cid)>>,
    later: Vec<(Name, Cid)>,
    refuse: BTreeMap<String, String>,
    failing: bool,
}

impl VectorStore {
    fn new(options: &Options, state: &State) -> Result<Self, VectorError> {
        let (all, names) = (load(options, state)?, bindings(&state.refs)?);
        let targets = names.iter().map(|&(_, target)| target).collect();
        let reachable = job::reachable(Vec::new(), targets, Config::default());
        let reachable = blocking::local(reachable, &all).map_err(|e| invalid(&e.to_string()))?;

        // A memory store takes for orphans the blocks that came after its last binding.
        let (hash, blocks) = (hash(options)?, blocks(state)?);
        let (named, orphans): (Vec<_>, Vec<_>) =
            blocks.into_iter().partition(|block| reachable.has_block(&hash.hash(block)));
        let inner = MemoryStore::with_hash(hash);
        named.into_iter().for_each(|block| _ = inner.add(Codec::RAW, block));
        names.iter().for_each(|(name, target)| inner.set(name, *target));
        if let Some(keep) = options.keep {
            let truncate =
                job::truncate(Selection::all(), job::Keep::Last(keep), Config::default());
            blocking::local(truncate, &inner).map_err(|error| invalid(&error.to_string()))?;
        }
        let keys: Vec<_> =
            orphans.into_iter().map(|block| *inner.add(Codec::RAW, block).hash()).collect();
        if !options.cut_push.is_empty() {
            let names: Result<Vec<_>, _> = options.cut_push.iter().map(|n| parse(n)).collect();
            inner.receipt(&names?, &keys).map_err(|error| invalid(&error.to_string()))?;
        }
        let (race, later) = (bindings(&options.race)?.into(), bindings(&options.later)?);
        Ok(Self { inner, race, later, refuse: options.refuse.clone(), failing: options.failing })
    }

    /// How a session on this store ended.
    pub fn ending(&self, outcome: &Result<Report, Error>) -> Ending {
        let statuses = |report: &Report| {
            let bindings = report.changes.iter().filter(|change| change.new.is_some());
            bindings.map(|c| (c.name.to_string(), c.status.verdict().to_string())).collect()
        };
        let names = self.inner.names().into_iter().flatten();
        let keys = self.inner.keys().into_iter().flatten().flatten();
        let block = |key| self.inner.block(&Cid::new_v1(Codec::RAW.code(), key));
        Ending {
            outcome: match outcome {
                Ok(_) => "ok".into(),
                Err(Error::Peer { code, .. }) => format!("received {code}"),
                Err(error) => error.code().map_or("cut".into(), |code| format!("sent {code}")),
            },
            statuses: outcome
                .as_ref()
                .ok()
                .map(statuses)
                .filter(|all: &BTreeMap<_, _>| !all.is_empty()),
            after: State {
                refs: names.map(|(name, cid)| (name.to_string(), cid.to_string())).collect(),
                blocks: keys.filter_map(block).map(hex::encode).collect(),
            },
        }
    }
}

impl Store for VectorStore {
    fn has(&self, keys: &[Multihash]) -> StoreResult<Vec<bool>> {
        self.inner.has(keys)
    }

    fn get(&self, keys: &[Multihash], budget: usize) -> StoreResult<Vec<Option<Bytes>>> {
        if self.failing { Err(StoreError::new("reads fail")) } else { self.inner.get(keys, budget) }
    }

    fn put(&self, blocks: &[Block]) -> StoreResult<()> {
        self.inner.put(blocks)
    }

    fn names(&self) -> StoreResult<Vec<(Name, Cid)>> {
        self.inner.names()
    }

    fn bind(&self, swaps: &[Swap]) -> StoreResult<Vec<Swapped>> {
        if let Ok(mut race) = self.race.lock() {
            race.drain(..).for_each(|(name, target)| self.inner.set(&name, target));
        }
        self.inner.bind(swaps)
    }

    fn bell(&self) -> StoreResult<Option<Bell>> {
        self.later.iter().for_each(|(name, target)| self.inner.set(name, *target));
        Ok(self.inner.bell()?.filter(|_| !self.later.is_empty()))
    }

    fn approve(&self, swaps: &[Swap]) -> StoreResult<Vec<Option<String>>> {
        Ok(swaps.iter().map(|swap| self.refuse.get(swap.name.as_str()).cloned()).collect())
    }

    fn holed(&self) -> StoreResult<Option<Vec<(Name, Cid, crate::Holes)>>> {
        self.inner.holed()
    }

    fn rebind(&self, rebinds: &[crate::Rebind]) -> StoreResult<Vec<Swapped>> {
        self.inner.rebind(rebinds)
    }

    fn hash(&self) -> StoreResult<Option<HashFn>> {
        self.inner.hash()
    }

    fn orphans(&self) -> StoreResult<Vec<Multihash>> {
        self.inner.orphans()
    }

    fn received(&self, scope: &Selection) -> StoreResult<Vec<Multihash>> {
        self.inner.received(scope)
    }

    fn discard(&self, keys: &[Multihash]) -> StoreResult<()> {
        self.inner.discard(keys)
    }

    fn marks(&self, roots: &[Cid], scope: &Selection) -> StoreResult<Vec<Option<Mark>>> {
        self.inner.marks(roots, scope)
    }

    fn newer(&self, keys: &[Multihash], mark: Mark) -> StoreResult<Vec<bool>> {
        self.inner.newer(keys, mark)
    }
}

/// A store with the blocks of `state`, and none of its names.
pub(super) fn load(options: &Options, state: &State) -> Result<MemoryStore, VectorError> {
    let store = MemoryStore::with_hash(hash(options)?);
    blocks(state)?.into_iter().for_each(|block| _ = store.add(Codec::RAW, block));
    Ok(store)
}

fn hash(options: &Options) -> Result<HashFn, VectorError> {
    let known = |name: &str| Formats::default().hash(name).ok_or_else(|| invalid(name));
    options.hash.as_deref().map_or(Ok(HashFn::SHA2_256), known)
}

fn blocks(state: &State) -> Result<Vec<Vec<u8>>, VectorError> {
    state.blocks.iter().map(|text| hex::decode(text).map_err(|_| invalid(text))).collect()
}

pub(super) fn bindings(refs: &BTreeMap<String, String>) -> Result<Vec<(Name, Cid)>, VectorError> {
    refs.iter().map(|(name, cid)| Ok((parse(name)?, parse(cid)?))).collect()
}

fn parse<T: FromStr>(text: &str) -> Result<T, VectorError> {
    text.parse().map_err(|_| invalid(text))
}

fn invalid(text: &str) -> VectorError {
    VectorError::Value(text.into())
}
