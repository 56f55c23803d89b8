//! The first half of a three-way merge: finding the entries that both sides have changed.
//!
//! A merge is our tree with some edits. An entry needs one only if theirs differs from both the
//! base's and ours, so two lockstep comparisons find them all.

use alloc::{vec, vec::Vec};

use hashbrown::HashMap;

use super::walk::Branch;
use super::{
    Child, Compared, FileName, Lockstep, Meta, Object, Piece, Shape, align, is_safe, shown,
};
use crate::dag::Dag;
use crate::error::{Corrupt, Error, Limit};

/// One version of an entry.
#[derive(Clone)]
pub(super) struct Entry {
    pub(super) child: Child,
    pub(super) shape: Shape,
    pub(super) meta: Meta,
}

/// Three versions of an entry, all different.
#[derive(Default)]
pub(super) struct Trio {
    /// The base's, ours and theirs.
    pub(super) versions: [Option<Entry>; 3],
    /// The entries under it that only they have changed, as they have them.
    pub(super) theirs: Vec<(FileName, Option<Child>)>,
    /// Those that both have changed.
    pub(super) inner: Vec<(FileName, usize)>,
}

impl Branch for Trio {
    fn inner(&self) -> &[(FileName, usize)] {
        &self.inner
    }
}

/// The trio of the tops, and then each distinct one under it. It fails past `max` entries.
pub(super) async fn trios(
    dag: &mut Dag,
    tops: [Option<Child>; 3],
    max: usize,
) -> Result<Vec<Trio>, Error> {
    let mut search = Pairing { trios: vec![], places: HashMap::new(), walk: Lockstep::within(max) };
    search.place(tops);
    let mut held = 0;
    loop {
        let batch = search.walk.next(dag, |_, shape, _| shape == Shape::Directory).await?;
        if batch.is_empty() {
            return Ok(search.trios);
        }
        let mut batch = batch.into_iter();
        while let Some((from_base, from_ours)) = batch.next().zip(batch.next()) {
            held += search.compare(from_base, from_ours)?;
        }
        if held > max {
            return Err(Error::limit(Limit::Entries, max));
        }
    }
}

struct Pairing {
    trios: Vec<Trio>,
    places: HashMap<[Option<Child>; 3], usize>,
    /// Two pairs for each trio, which stay side by side since a batch has an even number.
    walk: Lockstep<usize>,
}

impl Pairing {
    fn place(&mut self, versions: [Option<Child>; 3]) -> usize {
        *self.places.entry(versions.clone()).or_insert_with(|| {
            let place = self.trios.len();
            let [base, ours, theirs] =
                versions.each_ref().map(|child| Some(Piece::root(child.as_ref()?.node.link())));
            self.walk.push(base, theirs.clone(), place);
            self.walk.push(ours, theirs, place);
            let unread = |child| Entry { child, shape: Shape::Absent, meta: Meta::default() };
            let versions = versions.map(|child| child.map(unread));
            self.trios.push(Trio { versions, ..Trio::default() });
            place
        })
    }

    /// Fills in a trio, from theirs beside the base's and beside ours. Returns its number of entries.
    fn compare(
        &mut self,
        mut from_base: Compared<usize>,
        mut from_ours: Compared<usize>,
    ) -> Result<usize, Error> {
        let place = from_base.tag;
        let objects =
            [&mut from_base.old, &mut from_ours.old, &mut from_base.new, &mut from_ours.new];
        for (object, version) in objects.into_iter().zip([0, 1, 2, 2]) {
            fill(&mut self.trios[place].versions[version], object)?;
        }
        let [changed, differing] = [&from_base, &from_ours].map(|pair| {
            let named = |(old, new): (_, Option<_>)| {
                Some((&Option::<&Piece>::or(new, old)?.name, old, new))
            };
            Vec::from_iter(pair.by_name().filter_map(named))
        });
        let child = |piece: Option<&Piece>| {
            piece.map(|piece| Child { node: piece.link.clone(), weight: piece.weight.unwrap_or(0) })
        };
        for both in align::join(&changed, &differing, |a, b| a.0.cmp(b.0)) {
            let (Some(&(name, base, theirs)), Some(&(_, ours, _))) = both else { continue };
            if !is_safe(name) {
                return Err(Corrupt::UnsafeName(shown(name)).into());
            } else if base.map(|base| &base.link) == ours.map(|ours| &ours.link) {
                self.trios[place].theirs.push((name.clone(), child(theirs)));
            } else {
                let inner = self.place([base, ours, theirs].map(child));
                self.trios[place].inner.push((name.clone(), inner));
            }
        }
        Ok(self.trios[place].theirs.len() + self.trios[place].inner.len())
    }
}

/// Takes what was read. A block that is not UnixFS is merged as a file would be, whole.
fn fill(entry: &mut Option<Entry>, object: &mut Object) -> Result<(), Error> {
    let Some(entry) = entry else { return Ok(()) };
    if object.shape != Shape::Directory {
        object.links.clear();
    }
    match (object.shape, object.fault.take()) {
        (Shape::Data | Shape::Revision, _) => entry.shape = Shape::Data,
        (_, Some(fault)) => return Err(*fault),
        (shape, None) => (entry.shape, entry.meta) = (shape, object.meta),
    }
    Ok(())
}
