//! A store at one commit: its head, with the tables and indexes that it names held open.

use std::ops::Bound;
use std::sync::{Arc, OnceLock};

use hashbrown::HashMap;
use smallvec::SmallVec;

use super::head::{Changes, Head};
use super::table::{Record, Table};
use crate::durable::backend::{Backend, File, HeadCopy, Version};
use crate::durable::encoding::Field;
use crate::durable::fault::{Fault, Result};
use crate::durable::index::{self, Entry, Found, Index, IndexRecord};
use crate::error::Malformed;
use crate::format::HashFn;

/// The key of a record of discarded copies starts with this.
pub(crate) const DISCARD: &[u8] = b"d";

#[derive(Clone)]
pub(crate) struct View {
    pub(crate) head: Head,
    pub(crate) hash: HashFn,
    pub(crate) backend: Arc<dyn Backend>,
    /// Largest first, since that is where a block most likely is.
    pub(crate) indexes: Vec<Arc<Index>>,
    pub(super) tables: Vec<Arc<Table>>,
    pub(super) origin: ReadFrom,
    /// For each discarded block, the segments whose copy of it is bad.
    discards: OnceLock<HashMap<Vec<u8>, Vec<File>>>,
}

/// What a view was read from.
#[derive(Clone)]
pub(super) enum ReadFrom {
    /// A head, if there is any.
    Head(Option<Version>),
    /// A catalog of format 1, with bytes that change whenever it does.
    Format1(bytes::Bytes),
}

impl View {
    /// Opens the files that `head` names, but for those that `known` has open.
    pub(super) fn open(
        backend: &Arc<dyn Backend>,
        hash: HashFn,
        (head, origin): (Head, ReadFrom),
        known: Option<&Self>,
    ) -> Self {
        let index = |&listing: &IndexRecord| {
            let mut open = known.into_iter().flat_map(|view| &view.indexes);
            let open = open.find(|index| index.listing == listing && index.is_open()).cloned();
            open.unwrap_or_else(|| Arc::new(Index::open(backend, hash.digest_len(), listing)))
        };
        let table = |&listing| {
            let mut open = known.into_iter().flat_map(|view| &view.tables);
            let open = open.find(|table| table.listing == listing && table.is_open()).cloned();
            open.unwrap_or_else(|| Arc::new(Table::open(backend, listing)))
        };
        let mut indexes: Vec<_> = head.indexes.iter().map(index).collect();
        indexes.sort_by_key(|index| (std::cmp::Reverse(index.listing.entries), index.listing.id));
        let tables = head.tables.iter().map(table).collect();
        Self {
            head,
            hash,
            backend: backend.clone(),
            indexes,
            tables,
            origin,
            discards: OnceLock::new(),
        }
    }

    /// The view of its head as that is now, after changes.
    pub(crate) fn reopen(&self) -> Self {
        Self::open(&self.backend, self.hash, (self.head.clone(), self.origin.clone()), Some(self))
    }

    pub(super) fn is_open(&self) -> bool {
        self.indexes.iter().all(|index| index.is_open())
            && self.tables.iter().all(|table| table.is_open())
    }

    pub(crate) fn is_format1(&self) -> bool {
        matches!(self.origin, ReadFrom::Format1(_))
    }

    /// Whether an entry is for a copy that is not discarded, lost or collected.
    pub(crate) fn shows(&self) -> Result<impl Fn(&Entry<'_>) -> bool + Copy> {
        if self.discards.get().is_none() {
            let mut discards = HashMap::new();
            if self.head.discards {
                discards =
                    self.all(DISCARD, |digest, bad| Some((digest.to_vec(), Field::take(bad)?)))?;
            }
            _ = self.discards.set(discards);
        }
        let (discards, cuts) = (self.discards.get_or_init(HashMap::new), &self.head.cuts);
        let all_show = discards.is_empty() && cuts.is_empty();
        Ok(move |&Entry { digest, location, .. }: &Entry<'_>| {
            all_show
                || cuts.get(&location.segment()).is_none_or(|cut| location.range().end <= cut.len)
                    && discards.get(digest).is_none_or(|bad| !bad.contains(&location.segment()))
        })
    }

    pub(crate) fn find(&self, digests: &[&[u8]]) -> Result<Vec<Option<Found>>> {
        index::find(&self.indexes, digests, self.shows()?)
    }

    /// Those of its indexes that `pick` takes.
    pub(crate) fn indexes_where(&self, pick: impl Fn(&IndexRecord) -> bool) -> Vec<Arc<Index>> {
        self.indexes.iter().filter(|index| pick(&index.listing)).cloned().collect()
    }

    /// Opens an index that is not among its own.
    pub(crate) fn open_index(&self, listing: IndexRecord) -> Arc<Index> {
        Arc::new(Index::open(&self.backend, self.hash.digest_len(), listing))
    }

    /// The value under `key`. Bytes after it are left for later additions to the format.
    pub(crate) fn get<T: Field>(&self, key: &[u8]) -> Result<Option<T>> {
        let mut value = self.head.recent.get(key).map(Option::as_deref);
        for table in self.tables.iter().rev() {
            if value.is_none() {
                value = table.scan(key, key)?.next().filter(|record| record.0 == key).map(|r| r.1);
            }
        }
        value
            .flatten()
            .map(|mut value| T::take(&mut value).ok_or_else(|| self.bad_record()))
            .transpose()
    }

    pub(crate) fn put(&mut self, key: Vec<u8>, value: &impl Field) {
        self.head.recent.insert(key, Some(value.to_vec()));
    }

    pub(crate) fn delete(&mut self, key: Vec<u8>) {
        match self.tables.is_empty() {
            true => self.head.recent.remove(&key),
            false => self.head.recent.insert(key, None),
        };
    }

    /// The records under `prefix` from the key `from` on, each with the rest of its key.
    pub(crate) fn scan<'a>(
        &'a self,
        from: &[u8],
        prefix: &'a [u8],
    ) -> Result<impl Iterator<Item = (&'a [u8], &'a [u8])> + use<'a>> {
        let records = self.merged(0, from, prefix)?;
        Ok(records.filter_map(|(key, value)| Some((&key[prefix.len()..], value?))))
    }

    /// What `parse` makes of each record under `prefix`.
    pub(crate) fn all<T, C: FromIterator<T>>(
        &self,
        prefix: &[u8],
        parse: impl Fn(&[u8], &mut &[u8]) -> Option<T>,
    ) -> Result<C> {
        let parsed = self.scan(prefix, prefix)?.map(|(key, mut value)| parse(key, &mut value));
        parsed.collect::<Option<C>>().ok_or_else(|| self.bad_record())
    }

    /// Deletes the records under `prefix` that `keep` refuses.
    pub(crate) fn retain(
        &mut self,
        prefix: &[u8],
        keep: impl Fn(&[u8], &mut &[u8]) -> Option<bool>,
    ) -> Result<()> {
        let refused = |key: &[u8], value: &mut &[u8]| {
            Some((!keep(key, value)?).then(|| [prefix, key].concat()))
        };
        self.all::<_, Vec<_>>(prefix, refused)?
            .into_iter()
            .flatten()
            .for_each(|key| self.delete(key));
        Ok(())
    }

    /// The latest record for each key, in the head and in the tables from the `oldest` on.
    pub(super) fn merged<'a>(
        &'a self,
        oldest: usize,
        from: &[u8],
        prefix: &'a [u8],
    ) -> Result<impl Iterator<Item = Record<'a>> + use<'a>> {
        let recent = self.head.recent.range::<[u8], _>((Bound::Included(from), Bound::Unbounded));
        let recent = recent.map(|(key, value)| (&key[..], value.as_deref()));
        let mut recent = recent.take_while(|(key, _)| key.starts_with(prefix)).peekable();
        let mut tables = SmallVec::<[_; 2]>::new();
        for table in self.tables[oldest..].iter().rev() {
            let mut run = table.scan(from, prefix)?;
            tables.extend(run.next().map(|first| (first, run)));
        }
        Ok(std::iter::from_fn(move || {
            let firsts = tables.iter().map(|&(first, _)| first);
            let least =
                recent.peek().copied().into_iter().chain(firsts).min_by_key(|&(key, _)| key)?;
            let is_least = |key: &[u8]| std::ptr::eq(key, least.0) || key == least.0;
            recent.next_if(|record| is_least(record.0));
            tables.retain(|(first, run)| {
                !is_least(first.0) || run.next().map(|next| *first = next).is_some()
            });
            Some(least)
        }))
    }

    /// Takes whatever can still be read of the tables into the head.
    pub(crate) fn salvage_tables(&mut self) -> Result<()> {
        let mut records = Changes::new();
        for table in &self.tables {
            let salvaged = table.salvage()?.into_iter();
            records.extend(salvaged.map(|(key, value)| (key.to_vec(), value.map(Vec::from))));
        }
        records.append(&mut self.head.recent);
        records.retain(|_, value| value.is_some());
        (self.head.recent, self.head.tables, self.tables) = (records, Vec::new(), Vec::new());
        Ok(())
    }

    /// The copies of tables that are not as they were written.
    pub(crate) fn damaged_tables(&self) -> Result<Vec<File>> {
        Ok(self
            .tables
            .iter()
            .map(|table| table.damaged_copies())
            .collect::<Result<Vec<_>>>()?
            .concat())
    }

    pub(crate) fn bad_record(&self) -> Fault {
        Fault::Damaged(
            self.backend.describe(HeadCopy::Main.path()),
            Malformed("a record does not parse"),
        )
    }
}
