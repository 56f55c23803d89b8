//! What cut pushes delivered to a memory store.

use alloc::vec::Vec;

use crate::format::{Multihash, Name, Selection};

#[derive(Clone, Debug, Default)]
pub(super) struct Receipts(Vec<Receipt>);

#[derive(Clone, Debug)]
struct Receipt {
    names: Vec<Name>,
    keys: Vec<Multihash>,
}

impl Receipts {
    pub(super) fn add(&mut self, names: &[Name], keys: &[Multihash]) {
        match self.0.iter_mut().find(|receipt| receipt.names == names) {
            Some(receipt) => receipt.keys.extend(keys),
            None => self.0.push(Receipt { names: names.to_vec(), keys: keys.to_vec() }),
        }
    }

    /// Drops the receipts that have a name for which `moved` holds.
    pub(super) fn close(&mut self, moved: impl Fn(&Name) -> bool) {
        self.0.retain(|receipt| !receipt.names.iter().any(&moved));
    }

    pub(super) fn within(&self, scope: &Selection) -> impl Iterator<Item = &Multihash> {
        let allowed = |receipt: &&Receipt| receipt.names.iter().all(|name| scope.matches(name));
        self.0.iter().filter(allowed).flat_map(|receipt| &receipt.keys)
    }
}
