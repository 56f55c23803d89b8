//! The records of the catalog. The first byte of a key says what kind it is.

use std::collections::{HashMap, HashSet};

use bytes::{Buf, BufMut};
use cid::Cid;

use super::lmdb::{Cursor, Fault, Reader, Tx, Writer};
use crate::durable::Moved;
use crate::format::{HashFn, Link, Name, Selection};
use crate::segment::index::{self, Listing};
use crate::segment::{FileId, Segment};
use crate::store::{Mark, Swap, Swapped};

pub(super) const VERSION: u32 = 1;

const FORMAT: &[u8] = b"F";
const STATE: &[u8] = b"S";
const FINDINGS: &[u8] = b"D";
const NAME: &[u8] = b"n";
const LOG: &[u8] = b"l";
const MARK: &[u8] = b"m";
const SEGMENT: &[u8] = b"s";
const ORPHAN: &[u8] = b"o";
const DISCARD: &[u8] = b"d";

/// What every reader needs, in one record.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct State {
    /// Rises whenever the blocks that readers see change.
    pub(super) clock: u64,
    /// The number of the next entry in the log of names.
    log: u64,
    pub(super) indexes: Vec<Listing>,
}

/// For each block that was ever discarded, the segments whose copy of it is bad.
pub(super) type Discards = HashMap<Vec<u8>, Vec<FileId>>;

impl Reader<'_> {
    /// The format's version, and the bytes after it, which in version 1 name the hash function.
    pub(super) fn format(self) -> Tx<Option<(u32, String)>> {
        let parse =
            |mut record: &[u8]| Ok((record.try_get_u32()?, String::from_utf8_lossy(record).into()));
        self.get(FORMAT)?.map(parse).transpose()
    }

    pub(super) fn clock(self) -> Tx<u64> {
        Ok(self.get(STATE)?.ok_or(Fault::Record)?.try_get_u64()?)
    }

    /// How often damage has been found.
    pub(super) fn findings(self) -> Tx<u64> {
        Ok(self.get(FINDINGS)?.map_or(Ok(0), |mut record| record.try_get_u64())?)
    }

    pub(super) fn state(self) -> Tx<State> {
        let mut record = self.get(STATE)?.ok_or(Fault::Record)?;
        let mut state =
            State { clock: record.try_get_u64()?, log: record.try_get_u64()?, indexes: Vec::new() };
        while !record.is_empty() {
            let id = FileId(record.try_get_u64()?);
            state.indexes.push(Listing {
                id,
                entries: record.try_get_u64()?,
                stamp: record.try_get_u64()?,
            });
        }
        Ok(state)
    }

    pub(super) fn names(self) -> Tx<Vec<(Name, Cid)>> {
        self.all(NAME, |name, mut target| Ok((parse_name(name)?, take_cid(&mut target)?)))
    }

    fn target(self, name: &Name) -> Tx<Option<Cid>> {
        self.get(&name_key(name))?.map(|mut record| take_cid(&mut record)).transpose()
    }

    /// The log of names, oldest first.
    pub(super) fn log(self) -> Tx<Vec<Moved>> {
        self.all(LOG, |_, record| parse_moved(record))
    }

    /// The marks of many roots, looked up in the order of their keys.
    pub(super) fn marks(self, roots: &[Cid], scope: &Selection) -> Tx<Vec<Option<Mark>>> {
        let mut order: Vec<_> = (0..roots.len()).collect();
        order.sort_by_cached_key(|&place| index::prefix(roots[place].hash().digest()));
        let (mut marks, mut cursor) = (vec![None; roots.len()], Cursor::new(self));
        for place in order {
            marks[place] = mark(&mut cursor, &mark_key(&roots[place], ""), scope)?;
        }
        Ok(marks)
    }

    pub(super) fn segments(self) -> Tx<Vec<Segment>> {
        self.all(SEGMENT, |mut key, mut record| {
            Ok(Segment {
                id: FileId(key.try_get_u64()?),
                time: record.try_get_u64()?,
                len: record.try_get_u64()?,
            })
        })
    }

    pub(super) fn has_segment(self, id: FileId) -> Tx<bool> {
        Ok(self.get(&id_key(SEGMENT, id))?.is_some())
    }

    /// The segments whose blocks are orphans. Each keeps its own index, merged or not.
    pub(super) fn orphans(self) -> Tx<Vec<FileId>> {
        self.all(ORPHAN, |mut key, _| Ok(FileId(key.try_get_u64()?)))
    }

    pub(super) fn discards(self) -> Tx<Discards> {
        self.all(DISCARD, |digest, record| {
            let ids = record.as_chunks().0.iter().map(|&id| FileId(u64::from_be_bytes(id)));
            Ok((digest.to_vec(), ids.collect()))
        })
    }

    /// Those of `indexes` that are neither live nor an orphan's.
    pub(super) fn unused(self, mut indexes: Vec<FileId>) -> Tx<Vec<FileId>> {
        let live = self.state()?.indexes.into_iter().map(|listing| listing.id);
        let used: HashSet<_> = live.chain(self.orphans()?).collect();
        indexes.retain(|id| !used.contains(id));
        Ok(indexes)
    }

    fn all<T, C: FromIterator<T>>(
        self,
        prefix: &[u8],
        parse: impl Fn(&[u8], &[u8]) -> Tx<T>,
    ) -> Tx<C> {
        self.scan(prefix)?.map(|record| record.and_then(|(key, value)| parse(key, value))).collect()
    }
}

impl Writer<'_> {
    pub(super) fn initialize(&mut self, hash: HashFn) -> Tx<()> {
        self.put(FORMAT, &[&VERSION.to_be_bytes(), hash.name().as_bytes()].concat())?;
        self.set_state(&State::default())
    }

    /// Changes the live indexes, given the new time on the clock.
    pub(super) fn tick(&mut self, change: impl FnOnce(&mut Vec<Listing>, u64)) -> Tx<()> {
        let mut state = self.reader().state()?;
        state.clock += 1;
        change(&mut state.indexes, state.clock);
        self.set_state(&state)
    }

    fn set_state(&mut self, state: &State) -> Tx<()> {
        let listings =
            state.indexes.iter().flat_map(|index| [index.id.0, index.entries, index.stamp]);
        let fields = [state.clock, state.log].into_iter().chain(listings);
        self.put(STATE, &fields.flat_map(u64::to_be_bytes).collect::<Vec<_>>())
    }

    pub(super) fn add_segment(&mut self, segment: &Segment) -> Tx<()> {
        self.put(
            &id_key(SEGMENT, segment.id),
            [segment.time, segment.len].map(u64::to_be_bytes).as_flattened(),
        )
    }

    pub(super) fn remove_segment(&mut self, id: FileId) -> Tx<()> {
        self.delete(&id_key(SEGMENT, id))
    }

    /// Lists a segment as orphaned until one of `names`, which are lines of text, is bound.
    pub(super) fn add_orphan(&mut self, id: FileId, names: &str) -> Tx<()> {
        self.put(&id_key(ORPHAN, id), names.as_bytes())
    }

    /// Unlists the orphans that `claimed` picks by id and names, and returns them.
    pub(super) fn claim_orphans(
        &mut self,
        claimed: impl Fn(FileId, &str) -> bool,
    ) -> Tx<Vec<FileId>> {
        let mut ids = Vec::new();
        self.retain(ORPHAN, |mut key, names| {
            let id = FileId(key.try_get_u64()?);
            let claimed = claimed(id, &String::from_utf8_lossy(names));
            ids.extend(claimed.then_some(id));
            Ok(!claimed)
        })?;
        Ok(ids)
    }

    /// Applies each swap that still holds, with its mark and its entry in the log.
    pub(super) fn swap(&mut self, swaps: &[Swap], time: u64) -> Tx<Vec<Swapped>> {
        let (mut state, mut results, mut bound) = (self.reader().state()?, Vec::new(), Vec::new());
        for Swap { name, old, new } in swaps {
            let current = self.reader().target(name)?;
            results.push(if current == *old { Swapped::Done } else { Swapped::Lost(current) });
            if current != *old {
                continue;
            }
            match new {
                Some(target) => {
                    self.put(&name_key(name), &Link::from(target).to_bytes())?;
                    let key = mark_key(target, name.as_str());
                    bound.push((index::prefix(target.hash().digest()), key, name.as_str().len()));
                }
                None => self.delete(&name_key(name))?,
            }
            if old != new {
                let mut record = time.to_be_bytes().to_vec();
                for cid in [old, new] {
                    record.put_u8(cid.is_some().into());
                    cid.iter().for_each(|cid| Link::from(cid).put(&mut record));
                }
                record.extend(name.as_str().bytes());
                self.put(&[LOG, &state.log.to_be_bytes()].concat(), &record)?;
                state.log += 1;
            }
        }
        // In the order of their keys, many marks touch each page once.
        bound.sort_unstable_by_key(|&(prefix, ..)| prefix);
        let all = Selection::all();
        for batch in bound.chunks(256) {
            let mut cursor = Cursor::new(self.reader());
            let roots = batch.iter().map(|(_, key, name_len)| &key[..key.len() - name_len]);
            let marks = roots.map(|root| mark(&mut cursor, root, &all)).collect::<Tx<Vec<_>>>()?;
            drop(cursor);
            for ((_, key, _), mark) in batch.iter().zip(marks) {
                self.put(key, &mark.map_or(state.clock, |mark| mark.0).to_be_bytes())?;
            }
        }
        self.set_state(&state)?;
        Ok(results)
    }

    pub(super) fn retain_marks(&mut self, keep: impl Fn(&Cid) -> bool) -> Tx<()> {
        self.retain(MARK, |mut key, _| Ok(keep(&take_cid(&mut key)?)))
    }

    pub(super) fn retain_log(&mut self, keep: impl Fn(&Moved) -> bool) -> Tx<()> {
        self.retain(LOG, |_, record| Ok(keep(&parse_moved(record)?)))
    }

    /// Counts a finding of damage, which voids every mark, and returns the count.
    pub(super) fn add_finding(&mut self) -> Tx<u64> {
        let findings = self.reader().findings()? + 1;
        self.put(FINDINGS, &findings.to_be_bytes())?;
        self.retain_marks(|_| false)?;
        self.tick(|_, _| {}).map(|()| findings)
    }

    /// Records that the copies of a block in `segments` are bad.
    pub(super) fn discard(
        &mut self,
        digest: &[u8],
        segments: impl Iterator<Item = FileId>,
    ) -> Tx<()> {
        let key = [DISCARD, digest].concat();
        let mut record = self.reader().get(&key)?.unwrap_or_default().to_vec();
        record.extend(segments.flat_map(|id| id.0.to_be_bytes()));
        self.put(&key, &record)
    }

    /// Forgets `settled` discards, which no index holds a trace of any more.
    pub(super) fn clear_discards(&mut self, settled: &Discards) -> Tx<()> {
        let same = |ids: &Vec<FileId>, record: &[u8]| ids.len() * 8 == record.len();
        self.retain(DISCARD, |digest, record| {
            Ok(!settled.get(digest).is_some_and(|ids| same(ids, record)))
        })
    }
}

/// A root has one record under `prefix` for each name that ever pointed at it, all with one mark.
fn mark(cursor: &mut Cursor<'_>, prefix: &[u8], scope: &Selection) -> Tx<Option<Mark>> {
    cursor.find(prefix, |name, mut mark| {
        match scope.is_all() || scope.matches(&parse_name(name)?) {
            true => Ok(Some(Mark(mark.try_get_u64()?))),
            false => Ok(None),
        }
    })
}

fn name_key(name: &Name) -> Vec<u8> {
    [NAME, name.as_str().as_bytes()].concat()
}

fn mark_key(root: &Cid, name: &str) -> Vec<u8> {
    [MARK, &Link::from(root).to_bytes(), name.as_bytes()].concat()
}

fn id_key(kind: &[u8], id: FileId) -> Vec<u8> {
    [kind, &id.0.to_be_bytes()].concat()
}

fn parse_name(bytes: &[u8]) -> Tx<Name> {
    str::from_utf8(bytes).ok().and_then(|text| text.parse().ok()).ok_or(Fault::Record)
}

fn take_cid(record: &mut &[u8]) -> Tx<Cid> {
    Link::take(record).ok().and_then(|link| link.to_cid()).ok_or(Fault::Record)
}

fn parse_moved(mut record: &[u8]) -> Tx<Moved> {
    let time = record.try_get_u64()?;
    let mut optional_cid =
        || (record.try_get_u8()? != 0).then(|| take_cid(&mut record)).transpose();
    let (old, new) = (optional_cid()?, optional_cid()?);
    Ok(Moved { time, name: parse_name(record)?, old, new })
}
