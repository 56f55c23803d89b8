//! The rules for packs, written as plainly as they are stated.

use std::collections::HashSet;

use dagsync::format::{Link, car};
use dagsync::wire::Bloom;
use dagsync::{Cid, Codec, MemoryStore, Multihash};

fn is_inline(cid: &Cid) -> bool {
    cid.hash().code() == 0
}

/// Finds links by their leading bytes, which is enough for the DAGs that tests make.
pub fn children(store: &MemoryStore, cid: &Cid) -> Vec<Cid> {
    let data = if is_inline(cid) {
        cid.hash().digest().to_vec()
    } else {
        store.block(cid).unwrap().to_vec()
    };
    if [Codec::RAW.code(), Codec::CBOR.code()].contains(&cid.codec()) {
        return Vec::new();
    } else if cid.codec() == Codec::DAG_PB.code() {
        return vec![Cid::read_bytes(&data[4..]).unwrap()];
    }
    let (mut rest, mut children) = (&data[..], Vec::new());
    while let Some(at) = rest.windows(3).position(|bytes| bytes == [0xd8, 42, 0x58]) {
        rest = &rest[at + 5..];
        children.push(Cid::read_bytes(&mut rest).unwrap());
    }
    children
}

pub fn closure(store: &MemoryStore, roots: &[Cid]) -> HashSet<Cid> {
    let (mut seen, mut stack) = (HashSet::new(), roots.to_vec());
    while let Some(cid) = stack.pop() {
        if seen.insert(cid) {
            stack.extend(children(store, &cid));
        }
    }
    seen
}

/// A source's memory across the packs of one session.
pub struct Source<'a> {
    store: &'a MemoryStore,
    pruned: HashSet<Cid>,
    held: HashSet<Multihash>,
    filter: Option<Bloom>,
    sent: HashSet<Multihash>,
    visited: HashSet<Cid>,
    out: Vec<u8>,
}

impl<'a> Source<'a> {
    pub fn new(store: &'a MemoryStore, acked: &[Cid], filter: Option<Bloom>) -> Self {
        let pruned = closure(store, acked);
        let held = pruned.iter().map(|cid| *cid.hash()).collect();
        Self {
            store,
            pruned,
            held,
            filter,
            sent: HashSet::new(),
            visited: HashSet::new(),
            out: Vec::new(),
        }
    }

    pub fn pack(&mut self, roots: &[Cid], repair: bool) -> Vec<u8> {
        (self.out, self.visited) = (car::header(roots), HashSet::new());
        for root in roots {
            if repair && !self.sent.contains(root.hash()) {
                self.emit(root);
            }
            self.visit(root);
        }
        std::mem::take(&mut self.out)
    }

    fn visit(&mut self, cid: &Cid) {
        if self.pruned.contains(cid) || !self.visited.insert(*cid) {
            return;
        }
        let hit = self.filter.as_ref().is_some_and(|filter| filter.contains(cid.hash().digest()));
        if !is_inline(cid)
            && !self.held.contains(cid.hash())
            && !self.sent.contains(cid.hash())
            && !hit
        {
            self.emit(cid);
        }
        for child in children(self.store, cid) {
            self.visit(&child);
        }
    }

    fn emit(&mut self, cid: &Cid) {
        let data = self.store.block(cid).unwrap();
        car::put_section_head(&mut self.out, Link::from(cid), data.len());
        self.out.extend(data);
        self.sent.insert(*cid.hash());
    }
}
