//! The store under test, asked through the same requests that a machine makes.

use std::collections::BTreeMap;
use std::task::Waker;

use bytes::Bytes;
use cid::Cid;

use crate::format::{Block, Codec, HashFn, Multihash, Name};
use crate::future::Serve;
use crate::store::request::{self, Ask, Query};
use crate::store::{Request, Swap, Swapped};

/// A value, or what the store did wrong.
pub(super) type Checked<T = ()> = Result<T, String>;

macro_rules! ensure {
    ($holds:expr, $($detail:tt)+) => {
        match $holds {
            true => {}
            false => return Err(format!($($detail)+)),
        }
    };
}
pub(super) use ensure;

pub(super) struct Subject<'a, S> {
    pub(super) store: &'a S,
    pub(super) hash: HashFn,
}

impl<'a, S: Serve> Subject<'a, S> {
    pub(super) async fn empty(store: &'a S) -> Checked<Self> {
        let mut subject = Self { store, hash: HashFn::SHA2_256 };
        subject.hash = subject.ask(request::Hash {}).await?.unwrap_or(subject.hash);
        let names = subject.names().await?;
        ensure!(names.is_empty(), "it has {} already", names.len());
        Ok(subject)
    }

    pub(super) async fn ask<Q: Query>(&self, query: Q) -> Checked<Q::Answer>
    where
        Request: From<Ask<Q>>,
    {
        let (ask, ticket) = Ask::new(query);
        let request = Request::from(ask);
        let kind = request.kind();
        self.store.serve(request).await.deliver();
        let answer = ticket.try_take().ok_or_else(|| format!("`{kind}` got another's reply"))?;
        answer.map_err(|error| format!("`{kind}` failed: {error}"))
    }

    /// Runs `work` between `begin` and `end`.
    pub(super) async fn session<T>(&self, work: impl Future<Output = Checked<T>>) -> Checked<T> {
        let _lease = self.ask(request::Begin { hash: self.hash }).await?;
        let verdict = work.await;
        let ended = self.ask(request::End {}).await;
        verdict.and_then(|value| ended.map(|()| value))
    }

    pub(super) fn leaf(&self, data: impl Into<Bytes>) -> Block {
        Block::new(self.hash, Codec::RAW, data)
    }

    pub(super) async fn put(&self, blocks: &[Block]) -> Checked {
        self.ask(request::Put { blocks: blocks.to_vec() }).await
    }

    /// Stores a leaf, which is a complete DAG and so fit to be a target.
    pub(super) async fn add(&self, data: impl Into<Bytes>) -> Checked<Cid> {
        let block = self.leaf(data);
        self.put(std::slice::from_ref(&block)).await?;
        Ok(*block.cid())
    }

    /// Expects `has` and `get` to give these answers for these keys.
    pub(super) async fn expect_blocks(
        &self,
        expected: &[(Multihash, Option<Bytes>)],
        budget: usize,
        when: &str,
    ) -> Checked {
        let keys: Vec<_> = expected.iter().map(|(key, _)| *key).collect();
        let present = self.ask(request::Has { keys: keys.clone() }).await?;
        let mut found = Vec::new();
        while found.len() < keys.len() {
            let keys = keys[found.len()..].to_vec();
            found.extend(self.ask(request::Get { keys, budget }).await?);
        }
        let describe = |data: &Option<Bytes>| match data {
            Some(data) => format!("a block of {} bytes", data.len()),
            None => "no block".to_owned(),
        };
        for (slot, (_, data)) in expected.iter().enumerate() {
            let (has, got) = (present[slot], &found[slot]);
            let place = || format!("{when}, for key {} of {},", slot + 1, keys.len());
            ensure!(has == data.is_some(), "{} `has` answered {has}", place());
            ensure!(
                got == data,
                "{} `get` answered {}, which differs from the right answer, {}",
                place(),
                describe(got),
                describe(data)
            );
        }
        Ok(())
    }

    pub(super) async fn names(&self) -> Checked<BTreeMap<Name, Cid>> {
        let mut names = BTreeMap::new();
        for (name, target) in self.ask(request::Names {}).await? {
            ensure!(names.insert(name.clone(), target).is_none(), "`names` lists {name:?} twice");
        }
        Ok(names)
    }

    /// Binds `swaps` in one call, and expects the answers and the names of a compare-and-swap.
    pub(super) async fn bind(&self, swaps: &[Swap]) -> Checked {
        let mut model = self.names().await?;
        let listener =
            self.ask(request::GetBell {}).await?.and_then(|bell| bell.listen(usize::MAX));
        let has_rung = || listener.as_ref().is_none_or(|it| it.poll_ring(Waker::noop()).is_ready());
        has_rung();
        let before = model.clone();
        let answers = self.ask(request::Bind { swaps: swaps.to_vec() }).await?;
        for (Swap { name, old, new }, answer) in swaps.iter().zip(answers) {
            let current = model.get(name).copied();
            let right = if current == *old { Swapped::Done } else { Swapped::Lost(current) };
            ensure!(
                answer == right,
                "with {name:?} at {current:?}, a swap from {old:?} to {new:?} gave {answer:?}, \
                 not {right:?}"
            );
            match (right, new) {
                (Swapped::Done, Some(new)) => model.insert(name.clone(), *new),
                (Swapped::Done, None) => model.remove(name),
                (Swapped::Lost(_), _) => None,
            };
        }
        let listed = self.names().await?;
        for name in model.keys().chain(listed.keys()) {
            let (got, right) = (listed.get(name), model.get(name));
            ensure!(got == right, "after `bind`, `names` has {name:?} at {got:?}, not {right:?}");
        }
        ensure!(model == before || has_rung(), "`bind` moved a name, and the bell has not rung");
        Ok(())
    }
}

pub(super) fn name(text: &str) -> Name {
    Name::new(text).expect("the checks use valid names")
}

pub(super) fn swap(text: &str, old: impl Into<Option<Cid>>, new: impl Into<Option<Cid>>) -> Swap {
    Swap { name: name(text), old: old.into(), new: new.into() }
}

/// What `has` and `get` must find once `blocks` are stored.
pub(super) fn stored(blocks: &[Block]) -> Vec<(Multihash, Option<Bytes>)> {
    blocks.iter().map(|block| (*block.key(), Some(block.data().clone()))).collect()
}
