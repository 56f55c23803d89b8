//! The store contract: what a machine asks of its host, as traits and as plain requests.

mod bell;
mod memory;
mod orphans;
mod receipts;
pub mod request;

use alloc::{boxed::Box, rc::Rc, string::String, sync::Arc, vec, vec::Vec};
use core::{any::Any, fmt};

use bytes::Bytes;
use cid::Cid;

pub use bell::Bell;
pub(crate) use bell::Subscription;
pub use memory::MemoryStore;
pub use request::{Reply, Request};

use crate::error::StoreError;
use crate::format::{Block, HashFn, Holes, Multihash, Name, RevisionLinks, Selection};

/// The result of a store operation.
pub type StoreResult<T> = Result<T, StoreError>;

#[cfg(feature = "std")]
type Lock<T> = spin::rwlock::RwLock<T, spin::relax::Yield>;
#[cfg(not(feature = "std"))]
type Lock<T> = spin::rwlock::RwLock<T>;

/// Declares the operations once, for the blocking and the async traits and their wrappers.
macro_rules! operations {
    ($($(#[$doc:meta])* fn $name:ident(&self $(, $arg:ident: $type:ty)*) -> $answer:ty $(= $default:expr)?;)*) => {
        /// Blocks by multihash, and names that point at CIDs.
        ///
        /// Only `has`, `get`, `put`, `names` and `bind` are required. Without the rest a session
        /// is slower, and sends no filter, but moves the same blocks.
        ///
        /// To build one store on another, implement [`Wrapper`] instead.
        pub trait Store {
            $(operations!(@method $(#[$doc])* [] $name($($arg: $type),*) $answer $(, $default)?);)*

            /// The block that `cid` names, as [`get`](Self::get) gives it.
            fn read_block(&self, cid: &Cid) -> StoreResult<Option<Bytes>> {
                Ok(self.get(&[*cid.hash()], usize::MAX)?.pop().flatten())
            }

            /// Where `name` points. By default it is picked from [`names`](Self::names).
            fn read_name(&self, name: &Name) -> StoreResult<Option<Cid>> {
                Ok(pick(self.names()?, name))
            }
        }

        /// A [`Store`] whose operations are futures. Many of them are in flight at once.
        ///
        /// The futures need not be `Send`. When they are, so is the driver's.
        #[allow(async_fn_in_trait)]
        pub trait AsyncStore {
            $(operations!(@method $(#[$doc])* [async] $name($($arg: $type),*) $answer $(, $default)?);)*

            /// The block that `cid` names, as [`get`](Self::get) gives it.
            async fn read_block(&self, cid: &Cid) -> StoreResult<Option<Bytes>> {
                Ok(self.get(&[*cid.hash()], usize::MAX).await?.pop().flatten())
            }

            /// Where `name` points. By default it is picked from [`names`](Self::names).
            async fn read_name(&self, name: &Name) -> StoreResult<Option<Cid>> {
                Ok(pick(self.names().await?, name))
            }
        }

        /// A [`Store`] that passes on to another every operation that it does not override.
        ///
        /// So it keeps that store's hints and leases, which a store with only the five required
        /// methods would lose. Blocks also leave through `history`, and names through `names_in`,
        /// `read_name`, `holed` and `suspects`, and `rebind` moves names. So a wrapper that hides,
        /// changes or guards them overrides those too.
        ///
        /// ```
        /// use dagsync::{Block, MemoryStore, Store, StoreError, StoreResult};
        ///
        /// struct SmallBlocksOnly(MemoryStore);
        ///
        /// impl dagsync::store::Wrapper for SmallBlocksOnly {
        ///     type Inner = MemoryStore;
        ///
        ///     fn inner(&self) -> &MemoryStore {
        ///         &self.0
        ///     }
        ///
        ///     fn put(&self, blocks: &[Block]) -> StoreResult<()> {
        ///         match blocks.iter().all(|block| block.data().len() <= 1 << 20) {
        ///             true => self.0.put(blocks),
        ///             false => Err(StoreError::new("a block is over 1 MiB")),
        ///         }
        ///     }
        /// }
        ///
        /// assert_eq!(SmallBlocksOnly(MemoryStore::new()).keys()?, Some(vec![]));
        /// # Ok::<(), StoreError>(())
        /// ```
        pub trait Wrapper {
            /// The store that it wraps.
            type Inner: Store + ?Sized;

            /// Where the operations go.
            fn inner(&self) -> &Self::Inner;

            $(#[doc = concat!("See [`Store::", stringify!($name), "`].")]
            fn $name(&self $(, $arg: $type)*) -> StoreResult<$answer> { self.inner().$name($($arg),*) })*

            /// See [`Store::read_name`].
            fn read_name(&self, name: &Name) -> StoreResult<Option<Cid>> { self.inner().read_name(name) }
        }

        impl<W: Wrapper> Store for W {
            $(fn $name(&self $(, $arg: $type)*) -> StoreResult<$answer> { Wrapper::$name(self $(, $arg)*) })*

            fn read_name(&self, name: &Name) -> StoreResult<Option<Cid>> { Wrapper::read_name(self, name) }
        }

        /// A [`Wrapper`] for an [`AsyncStore`].
        pub trait AsyncWrapper {
            /// The store that it wraps.
            type Inner: AsyncStore + ?Sized;

            /// Where the operations go.
            fn inner(&self) -> &Self::Inner;

            $(#[doc = concat!("See [`Store::", stringify!($name), "`].")]
            fn $name(&self $(, $arg: $type)*) -> impl Future<Output = StoreResult<$answer>> {
                self.inner().$name($($arg),*)
            })*

            /// See [`Store::read_name`].
            fn read_name(&self, name: &Name) -> impl Future<Output = StoreResult<Option<Cid>>> {
                self.inner().read_name(name)
            }
        }

        impl<W: AsyncWrapper> AsyncStore for W {
            $(fn $name(&self $(, $arg: $type)*) -> impl Future<Output = StoreResult<$answer>> {
                AsyncWrapper::$name(self $(, $arg)*)
            })*

            fn read_name(&self, name: &Name) -> impl Future<Output = StoreResult<Option<Cid>>> {
                AsyncWrapper::read_name(self, name)
            }
        }

        impl<S: Store> AsyncStore for Immediate<S> {
            $(async fn $name(&self $(, $arg: $type)*) -> StoreResult<$answer> { self.0.$name($($arg),*) })*

            async fn read_name(&self, name: &Name) -> StoreResult<Option<Cid>> { self.0.read_name(name) }
        }
    };
    (@method $(#[$doc:meta])* [$($async:tt)?] $name:ident($($arg:ident: $type:ty),*) $answer:ty) => {
        $(#[$doc])* $($async)? fn $name(&self $(, $arg: $type)*) -> StoreResult<$answer>;
    };
    (@method $(#[$doc:meta])* [$($async:tt)?] $name:ident($($arg:ident: $type:ty),*) $answer:ty, $default:expr) => {
        $(#[$doc])*
        #[allow(unused_variables)]
        $($async)? fn $name(&self $(, $arg: $type)*) -> StoreResult<$answer> { $default }
    };
}

operations! {
    /// For each key, whether the block is stored.
    fn has(&self, keys: &[Multihash]) -> Vec<bool>;

    /// The blocks for `keys`, in order, with `None` for an absent one.
    ///
    /// Once the answer holds `budget` bytes the store may stop short, and the other keys are
    /// asked for again. It always answers for the first key.
    fn get(&self, keys: &[Multihash], budget: usize) -> Vec<Option<Bytes>>;

    /// Stores blocks, some of which it may hold already. Once it returns, `has` and `get` see them.
    fn put(&self, blocks: &[Block]) -> ();

    /// Every name with its target, in any order.
    fn names(&self) -> Vec<(Name, Cid)>;

    /// Makes every answered `put` durable, then applies each swap whose name is still at `old`.
    ///
    /// The caller vouches that the closure of each new target is stored. To have that checked,
    /// use [`job::bind`](crate::job::bind).
    fn bind(&self, swaps: &[Swap]) -> Vec<Swapped>;

    /// The names that `selection` matches, with their targets, in any order. `None` if that is no
    /// quicker than `names`.
    fn names_in(&self, selection: &Selection) -> Option<Vec<(Name, Cid)>> = Ok(None);

    /// A bell that rings whenever a name moves, whoever moves it. Without one, watchers poll.
    ///
    /// It and `names_in` are called outside any lease too, and that listing shows every move that
    /// the bell has rung for.
    fn bell(&self) -> Option<Bell> = Ok(None);

    /// For each move that a session is about to make, `None` to allow it, or why it is refused.
    ///
    /// The closure of each new target is stored, and `get` sees it. The peer is told the reason,
    /// and the other names still move. A name that then loses a race is put forward again. So is
    /// one that keeps its target, if it has holes that the session may close.
    fn approve(&self, swaps: &[Swap]) -> Vec<Option<String>> = Ok(vec![None; swaps.len()]);

    /// A session has made these moves. A push client hears of them once this has returned, and a
    /// failure here changes nothing.
    fn moved(&self, swaps: &[Swap]) -> () = Ok(());

    /// Each name that has holes, with its target, as of one moment. `None` if the store records
    /// none, and then all that would make one is `UNSUPPORTED`.
    fn holed(&self) -> Option<Vec<(Name, Cid, Holes)>> = Ok(None);

    /// Like `bind`, for names that are to have holes. Each must still have its old target and its
    /// old holes. A name that `bind` moves, or binds again, has none.
    ///
    /// The mark goes to [`Holes::marked`], and the name is a suspect unless it has given that mark
    /// itself. [`job::reachable_with`](crate::job::reachable_with) finds what such names keep alive.
    fn rebind(&self, rebinds: &[Rebind]) -> Vec<Swapped> =
        Err(StoreError::new("the store cannot record holes"));

    /// The store's hash function, which is sha2-256 by default.
    ///
    /// `None` means that the store is new, and will take the one that `begin` gives it.
    fn hash(&self) -> Option<HashFn> = Ok(Some(HashFn::SHA2_256));

    /// A session or job starts. No block may be collected until the lease is dropped.
    fn begin(&self, hash: HashFn) -> Lease = Ok(Lease::none());

    /// The session or job is over, so blocks that no `bind` made durable may be made so now.
    ///
    /// A machine that is dropped never gets here, so whatever must be released belongs in the lease.
    fn end(&self) -> () = Ok(());

    /// The blocks that follow are meant for these names, and are orphans until one is bound.
    fn intend(&self, names: &[Name]) -> () = Ok(());

    /// Blocks that probably no name reaches. A guess will do: it only saves sending them again.
    fn orphans(&self) -> Vec<Multihash> = Ok(Vec::new());

    /// A push for `names` has delivered these blocks, whether or not the store held them before.
    ///
    /// The store keeps this receipt, even if its process is killed, until one of `names` is bound or
    /// deleted. A push calls it beside each `put`, in either order, and always with the same `names`.
    fn receipt(&self, names: &[Name], keys: &[Multihash]) -> () = Ok(());

    /// The blocks on those receipts whose names all lie in `scope`, from which a cut push resumes.
    ///
    /// A client may link to them, so it must list no other block. To list fewer is always safe.
    fn received(&self, scope: &Selection) -> Vec<Multihash> = Ok(Vec::new());

    /// Every block, for a filter over all of them and for [`job::verify`](crate::job::verify).
    /// `None` if the store cannot list them.
    fn keys(&self) -> Option<Vec<Multihash>> = Ok(None);

    /// No fewer than the number of blocks, if that is cheap to tell. Where the names reach so many,
    /// [`job::verify`](crate::job::verify) has no need of `keys`. `None` is always safe.
    fn block_count(&self) -> Option<u64> = Ok(None);

    /// The block of `tip` and those on its `prev` chain, in order and up to about `budget` bytes.
    /// It may stop anywhere, and does before an absent block. `None` if it is no quicker than `get`.
    fn history(&self, tip: &Cid, budget: usize) -> Option<Vec<Bytes>> = Ok(None);

    /// These blocks are damaged or lost. The store forgets them, so that `put` takes them again,
    /// and drops all its marks, even if `keys` is empty.
    fn discard(&self, keys: &[Multihash]) -> () =
        Err(StoreError::new("the store holds a damaged block and cannot discard it"));

    /// The names whose closures may lack a block. Once the store has discarded or lost any, that is
    /// every name, until its target is bound again. A sync checks these, and mends them if it can.
    fn suspects(&self) -> Vec<Name> = Ok(Vec::new());

    /// For each root, its mark, if a name in `scope` ever pointed at it. `None` is always safe.
    fn marks(&self, roots: &[Cid], scope: &Selection) -> Vec<Option<Mark>> = Ok(vec![None; roots.len()]);

    /// For each key, whether the block first became visible after `mark`, and so cannot lie under
    /// any root with that mark or an earlier one. `false` is always safe.
    fn newer(&self, keys: &[Multihash], mark: Mark) -> Vec<bool> = Ok(vec![false; keys.len()]);
}

macro_rules! pointers {
    ($wrapper:ident, $store:ident: $($pointer:ty),*) => {
        $(impl<S: $store + ?Sized> $wrapper for $pointer {
            type Inner = S;

            fn inner(&self) -> &S {
                self
            }
        })*
    };
}
pointers!(Wrapper, Store: &S, Box<S>, Rc<S>, Arc<S>);
pointers!(AsyncWrapper, AsyncStore: &S, Box<S>, Rc<S>, Arc<S>);

fn pick(names: Vec<(Name, Cid)>, wanted: &Name) -> Option<Cid> {
    names.into_iter().find_map(|(name, target)| (name == *wanted).then_some(target))
}

/// Lets a [`Store`] that never blocks for long, such as one in memory, act as an [`AsyncStore`].
#[derive(Clone, Debug)]
pub struct Immediate<S>(pub S);

/// The store's clock when a root was first bound.
///
/// A mark vouches that the root's whole closure is stored, and was visible by that time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Mark(pub u64);

/// A compare-and-swap of one name. `None` is a name that is absent or deleted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Swap {
    /// The name.
    pub name: Name,
    /// Where it must point now.
    pub old: Option<Cid>,
    /// Where it is to point.
    pub new: Option<Cid>,
}

/// A compare-and-swap of one name together with its holes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rebind {
    /// The name and its targets.
    pub swap: Swap,
    /// The holes that it must have now.
    pub old: Holes,
    /// Those that it is to have.
    pub new: Holes,
}

/// The result of a [`Swap`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Swapped {
    /// The name points at `new`.
    Done,
    /// The name was not at `old`, and stays at this target.
    Lost(Option<Cid>),
}

/// Whatever keeps garbage collection away from a store while a machine runs.
///
/// It is dropped once the machine has ended or been dropped, and none of its requests is running.
pub struct Lease {
    _guard: Option<Box<dyn Any + Send + Sync>>,
}

impl Lease {
    /// A lease that holds `guard`, such as a lock.
    pub fn new(guard: impl Any + Send + Sync) -> Self {
        Self { _guard: Some(Box::new(guard)) }
    }

    /// The lease of a store that never collects garbage.
    pub fn none() -> Self {
        Self { _guard: None }
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lease").finish_non_exhaustive()
    }
}

/// Applies the budget of [`Store::get`] to a way of reading one block.
pub fn get_each(
    keys: &[Multihash],
    budget: usize,
    mut get: impl FnMut(&Multihash) -> StoreResult<Option<Bytes>>,
) -> StoreResult<Vec<Option<Bytes>>> {
    let (mut blocks, mut bytes) = (Vec::with_capacity(keys.len()), 0);
    for key in keys {
        let block = get(key)?;
        bytes += block.as_ref().map_or(0, Bytes::len);
        blocks.push(block);
        if bytes >= budget {
            break;
        }
    }
    Ok(blocks)
}

/// Answers [`Store::history`], given a way of reading one block.
pub fn follow_prev(
    tip: &Cid,
    budget: usize,
    mut get: impl FnMut(&Multihash) -> StoreResult<Option<Bytes>>,
) -> StoreResult<Vec<Bytes>> {
    let (mut blocks, mut bytes, mut next) = (Vec::new(), 0, Some(*tip));
    while let Some(cid) = next
        && let Some(block) = get(cid.hash())?
    {
        bytes += block.len();
        let revision = RevisionLinks::parse(cid.codec(), &block).filter(|_| bytes < budget);
        next = revision.and_then(|revision| revision.prev?.to_cid());
        blocks.push(block);
    }
    Ok(blocks)
}

/// Refuses a whole batch before any of it is stored, so that a foreign block costs no other.
pub(crate) fn check_hashes(hash: HashFn, blocks: &[Block]) -> StoreResult<()> {
    match blocks.iter().find(|block| !hash.owns(block.cid())) {
        Some(foreign) => {
            Err(StoreError::new(alloc::format!("{} does not use {hash}", foreign.cid())))
        }
        None => Ok(()),
    }
}
