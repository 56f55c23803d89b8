//! Store operations as values, for hosts that run a machine by hand.
//!
//! Each query mirrors the method of [`Store`] with the same name, where its contract is.

use alloc::{boxed::Box, string::String, sync::Arc, vec::Vec};
use core::pin::{Pin, pin};
use core::task::{Context, Poll, Waker};
use core::{fmt, ops::Deref};

use bytes::Bytes;
use cid::Cid;
use spin::mutex::SpinMutex;

use super::{AsyncStore, Bell, Immediate, Lease, Mark, Rebind, Store, StoreResult, Swap, Swapped};
use crate::error::StoreError;
use crate::format::{Block, HashFn, Holes, Multihash, Name, Selection};

macro_rules! requests {
    ($($query:ident, $method:ident($($field:ident: $type:ty),*) as ($($arg:expr),*) -> $answer:ty
        $(, where |$a:ident| $fits:expr)?;)*) => {
        /// Something that a machine needs from its store.
        ///
        /// Pass it to [`serve`](Self::serve), or match on it and call [`Ask::reply`].
        #[derive(Debug)]
        #[non_exhaustive]
        pub enum Request {
            $(#[doc = concat!("See [`Store::", stringify!($method), "`].")] $query(Ask<$query>),)*
        }

        impl Request {
            /// Answers from `store`.
            pub async fn serve_async(self, store: &(impl AsyncStore + ?Sized)) -> Reply {
                match self {
                    $(Self::$query(ask) => {
                        let $query { $($field),* } = &ask.query;
                        let answer = store.$method($($arg),*).await;
                        ask.reply(answer)
                    })*
                }
            }

            /// The name of the [`Store`] method that answers it.
            pub fn kind(&self) -> &'static str {
                match self { $(Self::$query(_) => stringify!($method),)* }
            }

            /// Answers that the store failed.
            pub fn fail(self, error: StoreError) -> Reply {
                match self { $(Self::$query(ask) => ask.reply(Err(error)),)* }
            }
        }

        $(
            #[doc = concat!("The arguments of [`Store::", stringify!($method), "`].")]
            #[derive(Debug)]
            #[non_exhaustive]
            pub struct $query {
                $(#[doc = concat!("The argument `", stringify!($field), "`.")] pub $field: $type,)*
            }

            impl Query for $query {
                type Answer = $answer;

                $(#[allow(unused_variables)]
                fn fits(&self, $a: &$answer) -> bool {
                    ($fits)(self)
                })?
            }

            impl From<Ask<$query>> for Request {
                fn from(ask: Ask<$query>) -> Self {
                    Self::$query(ask)
                }
            }
        )*
    };
}

requests! {
    Has, has(keys: Vec<Multihash>) as (keys) -> Vec<bool>,
        where |answer| |query: &Has| answer.len() == query.keys.len();
    Get, get(keys: Vec<Multihash>, budget: usize) as (keys, *budget) -> Vec<Option<Bytes>>,
        where |answer| |query: &Get| (1..=query.keys.len()).contains(&answer.len());
    History, history(tip: Cid, budget: usize) as (tip, *budget) -> Option<Vec<Bytes>>;
    Put, put(blocks: Vec<Block>) as (blocks) -> ();
    Names, names() as () -> Vec<(Name, Cid)>;
    Bind, bind(swaps: Vec<Swap>) as (swaps) -> Vec<Swapped>,
        where |answer| |query: &Bind| answer.len() == query.swaps.len();
    NamesIn, names_in(selection: Selection) as (selection) -> Option<Vec<(Name, Cid)>>;
    GetBell, bell() as () -> Option<Bell>;
    Approve, approve(swaps: Vec<Swap>) as (swaps) -> Vec<Option<String>>,
        where |answer| |query: &Approve| answer.len() == query.swaps.len();
    Moved, moved(swaps: Vec<Swap>) as (swaps) -> ();
    Holed, holed() as () -> Option<Vec<(Name, Cid, Holes)>>;
    Rebinds, rebind(rebinds: Vec<Rebind>) as (rebinds) -> Vec<Swapped>,
        where |answer| |query: &Rebinds| answer.len() == query.rebinds.len();
    Hash, hash() as () -> Option<HashFn>;
    Begin, begin(hash: HashFn) as (*hash) -> Lease;
    End, end() as () -> ();
    Intend, intend(names: Vec<Name>) as (names) -> ();
    Orphans, orphans() as () -> Vec<Multihash>;
    Receipt, receipt(names: Arc<[Name]>, keys: Vec<Multihash>) as (names, keys) -> ();
    Received, received(scope: Selection) as (scope) -> Vec<Multihash>;
    Keys, keys() as () -> Option<Vec<Multihash>>;
    BlockCount, block_count() as () -> Option<u64>;
    Discard, discard(keys: Vec<Multihash>) as (keys) -> ();
    Suspects, suspects() as () -> Vec<Name>;
    Marks, marks(roots: Vec<Cid>, scope: Selection) as (roots, scope) -> Vec<Option<Mark>>,
        where |answer| |query: &Marks| answer.len() == query.roots.len();
    Newer, newer(keys: Vec<Multihash>, mark: Mark) as (keys, *mark) -> Vec<bool>,
        where |answer| |query: &Newer| answer.len() == query.keys.len();
}

impl Request {
    /// Answers from `store`.
    pub fn serve(self, store: &(impl Store + ?Sized)) -> Reply {
        let store = Immediate(store);
        match pin!(self.serve_async(&store)).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(reply) => reply,
            Poll::Pending => unreachable!("an immediate store never waits"),
        }
    }
}

/// The arguments of one store operation.
pub trait Query {
    /// What the operation returns.
    type Answer: Send + 'static;

    /// Whether `answer` has the right number of slots.
    fn fits(&self, _answer: &Self::Answer) -> bool {
        true
    }
}

/// A query that awaits its one answer. It dereferences to the query.
///
/// Dropping it unanswered counts as a failure of the store.
pub struct Ask<Q: Query> {
    query: Q,
    slot: Arc<Slot<Q::Answer>>,
    /// A request may still be running on another thread after its machine is dropped.
    _lease: Option<Arc<Lease>>,
}

type Slot<A> = SpinMutex<Option<StoreResult<A>>>;

impl<Q: Query> Ask<Q> {
    pub(crate) fn new(query: Q) -> (Self, Ticket<Q::Answer>) {
        let slot = Arc::new(Slot::new(None));
        (Self { query, slot: slot.clone(), _lease: None }, Ticket(slot))
    }

    /// Keeps `lease` until the query is answered or dropped.
    pub(crate) fn under(self, lease: Option<Arc<Lease>>) -> Self {
        Self { _lease: lease, ..self }
    }

    /// Makes the reply to pass to [`Machine::answer`](crate::Machine::answer).
    ///
    /// An answer with the wrong number of slots counts as a failure of the store.
    pub fn reply(self, answer: StoreResult<Q::Answer>) -> Reply {
        let Self { query, slot, .. } = self;
        let answer = answer.and_then(|answer| match query.fits(&answer) {
            true => Ok(answer),
            false => Err(StoreError::new("the store's answer has the wrong number of slots")),
        });
        Reply(Box::new(move || *slot.lock() = Some(answer)))
    }
}

impl<Q: Query> Deref for Ask<Q> {
    type Target = Q;

    fn deref(&self) -> &Q {
        &self.query
    }
}

impl<Q: Query + fmt::Debug> fmt::Debug for Ask<Q> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.query.fmt(f)
    }
}

/// The answer to one [`Request`], on its way back to the machine.
#[must_use = "the machine waits until it is given this reply"]
pub struct Reply(Box<dyn FnOnce() + Send>);

impl Reply {
    pub(crate) fn deliver(self) {
        (self.0)();
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply").finish_non_exhaustive()
    }
}

/// The machine's end of a request. It needs no waker: each call to the machine polls it.
pub(crate) struct Ticket<A>(Arc<Slot<A>>);

impl<A> Ticket<A> {
    pub(crate) fn try_take(&self) -> Option<StoreResult<A>> {
        let abandoned = Arc::strong_count(&self.0) == 1;
        let dropped = || Err(StoreError::new("a store request was dropped without an answer"));
        self.0.lock().take().or_else(|| abandoned.then(dropped))
    }
}

impl<A> Future for Ticket<A> {
    type Output = StoreResult<A>;

    fn poll(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Self::Output> {
        self.try_take().map_or(Poll::Pending, Poll::Ready)
    }
}
