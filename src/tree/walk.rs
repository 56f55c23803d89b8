//! Walking the result of a diff or merge, in which a directory that is linked twice stands once.

use alloc::{vec, vec::Vec};
use core::mem;

use super::FileName;

/// One of a list of directories and files, of which the first is the top.
pub(crate) trait Branch {
    /// The entries under it, by name, and their places in the list.
    fn inner(&self) -> &[(FileName, usize)];
}

/// The places of the top and of all under it, each after all that lies under it.
pub(super) fn inner_first(branches: &[impl Branch]) -> Vec<usize> {
    let (mut order, mut placed) = (Vec::new(), vec![false; branches.len()]);
    let mut stack = Vec::from_iter(branches.first().map(|_| (0, false)));
    while let Some((place, inner_placed)) = stack.pop() {
        if inner_placed {
            placed[place] = true;
            order.push(place);
        } else if !placed[place] {
            stack.push((place, true));
            stack.extend(branches[place].inner().iter().map(|&(_, inner)| (inner, false)));
        }
    }
    order
}

/// The entries that a walk meets. A few blocks that link each other twice hold billions.
pub(super) fn count(branches: &[impl Branch]) -> usize {
    let mut counts = vec![0; branches.len()];
    for place in inner_first(branches) {
        let inner = branches[place].inner();
        let below = inner.iter().map(|&(_, inner)| counts[inner]);
        counts[place] = below.fold(inner.len(), usize::saturating_add);
    }
    counts.first().copied().unwrap_or(0)
}

/// Visits every path depth first, each directory before its entries, and those by name.
pub(crate) struct Walk<'a, B> {
    branches: &'a [B],
    path: Vec<u8>,
    /// For each directory on the way, the length of its path and the entries still to come.
    open: Vec<(usize, &'a [(FileName, usize)])>,
    /// The one whose entries come next.
    at: Option<&'a B>,
    started: bool,
}

impl<'a, B> Walk<'a, B> {
    pub(super) fn new(branches: &'a [B]) -> Self {
        Self { branches, path: Vec::new(), open: Vec::new(), at: None, started: false }
    }

    /// The path of the latest entry, with `/` between its names. That of the top is empty.
    pub(crate) fn path(&self) -> &[u8] {
        &self.path
    }

    /// How many names that path has.
    pub(crate) fn depth(&self) -> usize {
        self.open.len()
    }

    /// Passes over all that lies under the latest entry.
    pub(crate) fn skip_inner(&mut self) {
        self.at = None;
    }
}

impl<'a, B: Branch> Iterator for Walk<'a, B> {
    /// An entry, after its own name.
    type Item = (&'a [u8], &'a B);

    fn next(&mut self) -> Option<Self::Item> {
        if !mem::replace(&mut self.started, true) {
            self.at = self.branches.first();
            return self.at.map(|top| (&[][..], top));
        }
        self.open.extend(self.at.take().map(|branch| (self.path.len(), branch.inner())));
        loop {
            let (len, rest) = self.open.last_mut()?;
            let Some((name, place)) = rest.split_off_first() else {
                self.open.pop();
                continue;
            };
            self.path.truncate(*len);
            self.path.extend((*len > 0).then_some(b'/'));
            self.path.extend_from_slice(name);
            self.at = Some(&self.branches[*place]);
            return Some((name, &self.branches[*place]));
        }
    }
}
