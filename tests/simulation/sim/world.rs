//! Every block of one story, and the plain truth about its closures and histories.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use dagsync::{Bytes, Cid, MemoryStore, Multihash, Name, Revision};

use crate::common::dags::{Tangle, list, random_leaf, revision};
use crate::common::naive;

/// Tells the blocks of one story apart.
pub type Id = u64;

pub fn id(key: &Multihash) -> Id {
    u64::from_be_bytes(*key.digest().first_chunk().unwrap())
}

pub struct World {
    pub blocks: MemoryStore,
    pub names: [Name; 4],
    /// Whether it has blocks so large that one fills a session's output.
    pub is_heavy: bool,
    tangle: RefCell<Tangle>,
    revisions: RefCell<HashMap<Cid, Revision>>,
    closures: RefCell<HashMap<Cid, Rc<[Cid]>>>,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let tangle = Tangle::new(seed);
        Self {
            blocks: tangle.store.clone(),
            names: ["pub/a", "pub/b", "main", "x"].map(|name| name.parse().unwrap()),
            is_heavy: seed.is_multiple_of(64),
            tangle: tangle.into(),
            revisions: RefCell::default(),
            closures: RefCell::default(),
        }
    }

    /// Any node so far.
    pub fn pick(&self) -> Cid {
        self.tangle.borrow_mut().pick()
    }

    /// False for a CID that a flipped bit has made.
    pub fn knows(&self, cid: &Cid) -> bool {
        self.tangle.borrow().nodes.contains(cid)
    }

    pub fn grow(&self) -> Cid {
        let tangle = &mut *self.tangle.borrow_mut();
        let grown = tangle.grow(2);
        if !self.is_heavy {
            return grown;
        }
        let heavy = random_leaf(&self.blocks, &mut tangle.rng, 600 << 10);
        let root = list(&self.blocks, &[grown, heavy]);
        tangle.nodes.extend([heavy, root]);
        root
    }

    /// A revision after `prev`, whose tree is an edit of the tree of `prev`.
    pub fn revise(&self, prev: Option<Cid>) -> Cid {
        let mut tangle = self.tangle.borrow_mut();
        let root = match prev {
            Some(prev) => tangle.edit(self.tree(prev)),
            None => tangle.grow(3),
        };
        let cid = revision(&self.blocks, root, prev);
        tangle.nodes.push(cid);
        self.revisions.borrow_mut().insert(cid, Revision::new(root, prev));
        cid
    }

    pub fn data(&self, cid: &Cid) -> Bytes {
        self.blocks.block(cid).expect("only the story's blocks can match a hash")
    }

    /// The stored nodes under `root`, itself included, in order of their CIDs.
    pub fn closure(&self, root: &Cid) -> Rc<[Cid]> {
        let walk = || {
            let mut nodes = Vec::from_iter(naive::closure(&self.blocks, &[*root]));
            nodes.retain(|cid| cid.hash().code() != 0);
            nodes.sort_unstable();
            nodes.into()
        };
        self.closures.borrow_mut().entry(*root).or_insert_with(walk).clone()
    }

    pub fn reaches<'a>(&self, roots: impl IntoIterator<Item = &'a Cid>, node: &Cid) -> bool {
        roots.into_iter().any(|root| self.closure(root).binary_search(node).is_ok())
    }

    /// Whether `old` is a revision on the `prev` chain of `new`.
    pub fn follows(&self, new: Cid, old: Cid) -> bool {
        let revisions = self.revisions.borrow();
        let mut chain = std::iter::successors(Some(new), |cid| revisions.get(cid)?.prev);
        revisions.contains_key(&old) && chain.any(|cid| cid == old)
    }

    /// Where `/` or `/0` leads.
    pub fn resolve(&self, root: Cid, path: &str) -> Option<Cid> {
        let tree = self.tree(root);
        if path == "/" {
            return Some(tree);
        }
        let first = *naive::children(&self.blocks, &tree).first()?;
        (self.data(&tree)[0] == 0x9a && first.hash().code() != 0).then_some(first)
    }

    pub fn is_revision(&self, node: &Cid) -> bool {
        self.revisions.borrow().contains_key(node)
    }

    pub fn tree(&self, node: Cid) -> Cid {
        self.revisions.borrow().get(&node).map_or(node, |revision| revision.root)
    }
}
