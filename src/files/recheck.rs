//! A store that takes no copy that it already holds on trust.

use crate::format::Block;
use crate::store::{Store, StoreResult, Wrapper};

/// While it is on, a `put` compares each block with its stored copy, and replaces one that differs.
pub(super) struct Rechecked<'a, S: ?Sized> {
    pub(super) store: &'a S,
    pub(super) is_on: bool,
}

impl<S: Store + ?Sized> Wrapper for Rechecked<'_, S> {
    type Inner = S;

    fn inner(&self) -> &S {
        self.store
    }

    fn put(&self, blocks: &[Block]) -> StoreResult<()> {
        if !self.is_on {
            return self.store.put(blocks);
        }
        let keys = |blocks: &[&Block]| blocks.iter().map(|block| *block.key()).collect::<Vec<_>>();
        let mut has = self.store.has(&keys(&Vec::from_iter(blocks)))?.into_iter();
        let (held, mut wanted): (Vec<_>, Vec<_>) =
            blocks.iter().partition(|_| has.next() == Some(true));
        let (mut rest, mut bad) = (&held[..], Vec::new());
        while !rest.is_empty() {
            let copies = self.store.get(&keys(&rest[..rest.len().min(256)]), 4 << 20)?;
            let (read, unread) = rest.split_at(copies.len().clamp(1, rest.len()));
            let differing =
                read.iter().zip(copies).filter(|(it, copy)| copy.as_ref() != Some(it.data()));
            bad.extend(differing.map(|(&block, _)| block));
            rest = unread;
        }
        if !bad.is_empty() {
            self.store.discard(&keys(&bad))?;
        }
        wanted.extend(bad);
        self.store.put(&wanted.into_iter().cloned().collect::<Vec<_>>())
    }
}
