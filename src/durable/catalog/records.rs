//! What the catalog's records mean. The first byte of a key says what kind it is.

use cid::Cid;
use hashbrown::{HashMap, HashSet};

use super::view::View;
use crate::durable::backend::File;
use crate::durable::encoding::{Field, fields, parse_name};
use crate::durable::fault::Result;
use crate::durable::index::{self, Entry, prefix};
use crate::durable::segment::Segment;
use crate::format::{Holes, Link, Name, Selection};
use crate::host::unix_time;
use crate::store::{Mark, Swap, Swapped};

pub(crate) const NAME: &[u8] = b"n";
pub(crate) const LOG: &[u8] = b"l";
/// The holes of a name, and those before and after an entry in the log. Neither is kept if empty.
pub(crate) const HOLES: &[u8] = b"h";
pub(crate) const LOGGED_HOLES: &[u8] = b"g";
pub(crate) const MARK: &[u8] = b"m";
pub(crate) const SEGMENT: &[u8] = b"s";
pub(crate) const CONDEMNED: &[u8] = b"x";

/// One entry in the log of names.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Moved {
    /// When it moved, in Unix seconds.
    pub time: u64,
    /// The name.
    pub name: Name,
    /// Its target before, unless it was created.
    pub old: Option<Cid>,
    /// Its target after, unless it was deleted.
    pub new: Option<Cid>,
}
fields!(Moved { time, name, old, new });

impl Field for Holes {
    fn put(&self, out: &mut Vec<u8>) {
        self.put(out);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        Self::take(input)
    }
}

/// A swap, with the holes that its name must have if that matters, and those that it is to have.
pub(crate) type Move<'a> = (&'a Swap, Option<&'a Holes>, &'a Holes);

fn holes_key(name: &Name) -> Vec<u8> {
    [HOLES, name.as_str().as_bytes()].concat()
}

pub(crate) fn name_key(name: &Name) -> Vec<u8> {
    [NAME, name.as_str().as_bytes()].concat()
}

pub(crate) fn log_key(number: u64) -> Vec<u8> {
    [LOG, &number.to_be_bytes()].concat()
}

/// A root has one record for each name that ever pointed at it.
pub(crate) fn mark_key(root: &Cid, name: &str) -> Vec<u8> {
    let mut key = Vec::with_capacity(40 + name.len());
    key.extend(MARK);
    Link::from(root).put(&mut key);
    key.extend(name.as_bytes());
    key
}

pub(crate) fn file_key(kind: &[u8], file: File) -> Vec<u8> {
    [kind, &file.to_vec()].concat()
}

impl View {
    pub(crate) fn names(&self) -> Result<Vec<(Name, Cid)>> {
        self.names_in(&Selection::all())
    }

    /// The names that `selection` matches. It reads only their pages.
    pub(crate) fn names_in(&self, selection: &Selection) -> Result<Vec<(Name, Cid)>> {
        let mut names = Vec::new();
        for name in selection.names() {
            names.extend(self.target(name)?.map(|target| (name.clone(), target)));
        }
        for prefix in selection.prefixes() {
            let key = [NAME, prefix.as_bytes()].concat();
            for (key, value) in self.merged(0, &key, &key)? {
                let Some(mut target) = value else { continue };
                let entry = parse_name(&key[NAME.len()..]).zip(Field::take(&mut target));
                names.push(entry.ok_or_else(|| self.bad_record())?);
            }
        }
        Ok(names)
    }

    pub(crate) fn target(&self, name: &Name) -> Result<Option<Cid>> {
        self.get(&name_key(name))
    }

    pub(crate) fn holes(&self, name: &Name) -> Result<Holes> {
        Ok(self.get(&holes_key(name))?.unwrap_or_default())
    }

    /// The holes of each name that has any.
    pub(crate) fn all_holes(&self) -> Result<HashMap<Name, Holes>> {
        self.all(HOLES, |name, holes| Some((parse_name(name)?, Field::take(holes)?)))
    }

    /// The entries of the log from this number on, each as its time, and its old and new bindings.
    #[allow(clippy::type_complexity)]
    pub(crate) fn bindings(&self, from: u64) -> Result<Vec<(u64, [Option<(Cid, Holes)>; 2])>> {
        let mut holes: HashMap<_, (Holes, Holes)> =
            self.all(LOGGED_HOLES, |number, holes| Some((number.to_vec(), Field::take(holes)?)))?;
        let entry = |(number, mut moved): (&[u8], &[u8])| {
            let Moved { time, old, new, .. } = Field::take(&mut moved)?;
            let (before, after) = holes.remove(number).unwrap_or_default();
            Some((time, [old.zip(Some(before)), new.zip(Some(after))]))
        };
        let entries = self.scan(&log_key(from), LOG)?.map(entry);
        entries.collect::<Option<_>>().ok_or_else(|| self.bad_record())
    }

    /// The log of names from this number on, oldest first.
    pub(crate) fn log(&self, from: u64) -> Result<Vec<Moved>> {
        if from >= self.head.log_len {
            return Ok(Vec::new());
        }
        let log = self.scan(&log_key(from), LOG)?.map(|(_, mut moved)| Field::take(&mut moved));
        log.collect::<Option<_>>().ok_or_else(|| self.bad_record())
    }

    pub(crate) fn mark(&self, root: &Cid, scope: &Selection) -> Result<Option<Mark>> {
        let key = mark_key(root, "");
        let mark = |(name, mut clock): (&[u8], &[u8])| {
            let clock = u64::take(&mut clock).filter(|&clock| clock >= self.head.marks_from)?;
            (scope.is_all() || scope.matches(&parse_name(name)?)).then_some(Mark(clock))
        };
        Ok(self.scan(&key, &key)?.find_map(mark))
    }

    /// Many marks. In the order of their keys, they touch each page once.
    pub(crate) fn marks(&self, roots: &[Cid], scope: &Selection) -> Result<Vec<Option<Mark>>> {
        let mut marks = vec![None; roots.len()];
        for at in by_digest(roots.iter().enumerate()) {
            marks[at] = self.mark(&roots[at], scope)?;
        }
        Ok(marks)
    }

    /// The names whose targets have no mark.
    pub(crate) fn unmarked(&self) -> Result<Vec<(Name, Cid)>> {
        let (mut unmarked, all) = (Vec::new(), Selection::all());
        let holes = self.all_holes()?;
        for (name, target) in if self.head.unmarked { self.names()? } else { Vec::new() } {
            let is_marked = match holes.get(&name).map(|holes| holes.marked(&target)) {
                None => self.mark(&target, &all)?.is_some(),
                // It holds nothing that could be lost.
                Some(None) => true,
                Some(Some(root)) => (self.get::<u64>(&mark_key(&root, name.as_str()))?)
                    .is_some_and(|clock| clock >= self.head.marks_from),
            };
            unmarked.extend((!is_marked).then_some((name, target)));
        }
        Ok(unmarked)
    }

    /// Vouches for the closure of `root`. It keeps the mark that it has, under any name.
    pub(crate) fn add_mark(&mut self, root: &Cid, name: &Name, all: &Selection) -> Result<()> {
        let (key, known) = (mark_key(root, name.as_str()), self.mark(root, all)?);
        if known.is_none()
            || self.get::<u64>(&key)?.is_none_or(|clock| clock < self.head.marks_from)
        {
            self.put(key, &known.map_or(self.head.clock, |mark| mark.0));
        }
        Ok(())
    }

    /// Points `name` at its new target, and logs that.
    pub(crate) fn apply(&mut self, moved: &Moved) {
        match &moved.new {
            Some(target) => self.put(name_key(&moved.name), target),
            None => self.delete(name_key(&moved.name)),
        }
        self.put(log_key(self.head.log_len), moved);
        self.head.log_len += 1;
    }

    /// Applies each swap that still holds, and marks its target.
    pub(crate) fn swap(&mut self, swaps: &[Move<'_>]) -> Result<Vec<Swapped>> {
        let (mut results, time, all) =
            (Vec::with_capacity(swaps.len()), unix_time(), Selection::all());
        let any_holes = self.scan(HOLES, HOLES)?.next().is_some();
        for &(&Swap { ref name, old, new }, expected, holes) in swaps {
            let current = self.target(name)?;
            let before =
                if any_holes || expected.is_some() { self.holes(name)? } else { Holes::default() };
            if current != old || expected.is_some_and(|expected| *expected != before) {
                results.push(Swapped::Lost(current));
                continue;
            }
            results.push(Swapped::Done);
            if old != new || before != *holes {
                if !(before.is_whole() && holes.is_whole()) {
                    let key = [LOGGED_HOLES, &self.head.log_len.to_be_bytes()].concat();
                    self.put(key, &(before, holes.clone()));
                    match holes.is_whole() {
                        true => self.delete(holes_key(name)),
                        false => self.put(holes_key(name), holes),
                    }
                }
                self.apply(&Moved { time, name: name.clone(), old, new });
            }
        }
        // In the order of their keys, many marks touch each page once.
        let done_at = (0..swaps.len()).filter(|&at| results[at] == Swapped::Done);
        let roots = done_at.filter_map(|at| Some((at, swaps[at].0.new.as_ref()?)));
        for (Swap { name, new, .. }, _, holes) in by_digest(roots).map(|at| &swaps[at]) {
            let root = new.and_then(|new| holes.marked(&new));
            root.iter().try_for_each(|root| self.add_mark(root, name, &all))?;
        }
        if !self.head.unbound.is_empty() {
            self.head.claim_unbound(&done(swaps, &results));
        }
        Ok(results)
    }

    pub(crate) fn segments(&self) -> Result<HashMap<File, Segment>> {
        self.by_file(SEGMENT)
    }

    pub(crate) fn segment(&self, file: File) -> Result<Option<Segment>> {
        self.get(&file_key(SEGMENT, file))
    }

    /// Records each plain segment as at least as long as the indexes take it to be. A bucket of
    /// format 1 has only its listing to go by, in which a loss would not show.
    pub(super) fn expect_indexed_lengths(&mut self) -> Result<()> {
        let mut ends = HashMap::new();
        let scanned = index::scan(
            &self.indexes,
            |_| true,
            |entries| {
                for Entry { location, .. } in entries {
                    let end = ends.entry(location.segment()).or_insert(0);
                    *end = location.range().end.max(*end);
                }
                Ok(())
            },
        );
        scanned.or_else(|fault| if fault.is_damage() { Ok(()) } else { Err(fault) })?;
        for (file, end) in ends {
            let known = self.segment(file)?.unwrap_or_default();
            self.put(file_key(SEGMENT, file), &Segment::plain(known.time, known.len.max(end)));
        }
        Ok(())
    }

    /// The files that are to be deleted, each with the first epoch that does without it.
    pub(crate) fn condemned(&self) -> Result<HashMap<File, u64>> {
        self.by_file(CONDEMNED)
    }

    pub(crate) fn is_condemned(&self, file: File) -> Result<bool> {
        Ok(self.get::<u64>(&file_key(CONDEMNED, file))?.is_some())
    }

    fn by_file<T: Field>(&self, kind: &[u8]) -> Result<HashMap<File, T>> {
        self.all(kind, |mut file, value| Some((Field::take(&mut file)?, T::take(value)?)))
    }
}

/// The places of `roots`, in about the order of their digests.
fn by_digest<'a>(roots: impl Iterator<Item = (usize, &'a Cid)>) -> impl Iterator<Item = usize> {
    let mut order = Vec::from_iter(roots.map(|(at, root)| (prefix(root.hash().digest()), at)));
    order.sort_unstable();
    order.into_iter().map(|(_, at)| at)
}

/// The names of the swaps that were applied.
pub(crate) fn done<'a>(swaps: &[Move<'a>], results: &[Swapped]) -> HashSet<&'a Name> {
    let done = swaps.iter().zip(results).filter(|(_, result)| **result == Swapped::Done);
    done.map(|((swap, ..), _)| &swap.name).collect()
}
