//! How a store comes to be in a bucket: afresh, or from the catalog of format 1.

use bytes::Bytes;
use cid::Cid;
use object_store::ObjectStoreExt;

use super::client::{Bucket, insist};
use crate::durable::backend::{Backend, File, FileId, Kind, in_flight};
use crate::durable::catalog::records::{Moved, SEGMENT, file_key, log_key, mark_key, name_key};
use crate::durable::catalog::{Head, Place};
use crate::durable::encoding::{Field, VERSION, fields};
use crate::durable::fault::{Fault, Result};
use crate::durable::index::IndexRecord;
use crate::durable::segment::Segment;
use crate::error::Malformed;
use crate::format::{HashFn, Name};

const CATALOG: &str = "catalog";
const MAGIC: &[u8] = b"dagsync bucket";
const CHECKSUM: HashFn = HashFn::SHA2_256;

/// An index, as an id, a count of entries and a stamp.
type OldListing = (FileId, (u64, u64));
/// A name, its target, and the clock when it was bound.
type Binding = (Name, (Cid, u64));

struct OldHead {
    hash: String,
    clock: u64,
    _commits: Vec<FileId>,
    epoch: u64,
    _claim: Option<(FileId, u64)>,
    marks_dropped: u64,
    indexes: Vec<OldListing>,
    orphans: Vec<(Vec<Name>, Vec<OldListing>)>,
    table: Option<FileId>,
    logs: Vec<FileId>,
    /// Each with its clock.
    moves: Vec<(u64, Moved)>,
}
fields!(OldHead {
    hash,
    clock,
    _commits,
    epoch,
    _claim,
    marks_dropped,
    indexes,
    orphans,
    table,
    logs,
    moves
});

/// A catalog with no body, which an older program refuses by its version.
fn stub() -> Bytes {
    let content = [MAGIC, &[VERSION]].concat();
    [&content, CHECKSUM.hash(&content).digest()].concat().into()
}

impl Bucket {
    /// An upgrade starts by raising the version of the catalog, and leaves the rest as it is.
    fn decode<T: Field>(&self, path: &str, bytes: &[u8]) -> Result<T> {
        let damaged = |how| Fault::Damaged(self.describe(path), Malformed(how));
        let (content, checksum) = bytes.split_at(bytes.len().saturating_sub(CHECKSUM.digest_len()));
        let mut body = content.get(MAGIC.len() + 1..).unwrap_or_default();
        if !CHECKSUM.verifies(checksum, &[MAGIC, &[1], body].concat()) {
            return Err(damaged("it fails its checksum"));
        }
        T::take(&mut body).ok_or_else(|| damaged("it does not parse"))
    }

    fn read_old<T: Field>(&self, files: Vec<File>) -> impl Iterator<Item = Result<T>> {
        let get = |file: File| {
            self.spawn(&file.path(), |objects, path| async move {
                objects.get(&path).await?.bytes().await
            })
        };
        in_flight(files.clone().into_iter().map(get))
            .zip(files)
            .map(|(bytes, file)| self.decode(&file.path(), &bytes?))
    }

    fn convert(&self, catalog: &[u8]) -> Result<Head> {
        let old: OldHead = self.decode(CATALOG, catalog)?;
        let listing = |&(id, (entries, stamp)): &OldListing| IndexRecord {
            id,
            entries,
            stamp,
            seen: 0,
            old: true,
        };
        let (findings, indexes) = (old.marks_dropped, old.indexes.iter().map(listing).collect());
        let mut head = Head {
            hash: old.hash,
            clock: old.clock,
            epoch: old.epoch,
            findings,
            indexes,
            ..Head::default()
        };
        (head.level, head.marks_from, head.unmarked) = (Head::LEVEL, findings + 1, findings > 0);
        for (names, indexes) in &old.orphans {
            head.unbound_for(names, false).orphans.extend(indexes.iter().map(listing));
        }

        let table =
            self.read_old(Vec::from_iter(old.table.map(|id| id.file(Kind::OldNames)))).next();
        let (current, former): (Vec<Binding>, Vec<Binding>) =
            table.transpose()?.unwrap_or_default();
        let moved =
            old.moves.iter().filter_map(|(clock, it)| Some((it.name.clone(), (it.new?, *clock))));
        let bound = former.into_iter().chain(current.iter().cloned()).chain(moved);
        let records = &mut head.recent;
        for (name, (root, clock)) in bound.filter(|(_, (_, clock))| *clock > findings) {
            records.entry(mark_key(&root, name.as_str())).or_insert_with(|| Some(clock.to_vec()));
        }
        records
            .extend(current.iter().map(|(name, (root, _))| (name_key(name), Some(root.to_vec()))));
        records.extend(
            old.moves.iter().map(|(_, it)| (name_key(&it.name), it.new.map(|root| root.to_vec()))),
        );
        records.retain(|_, value| value.is_some());

        let mut log = Vec::new();
        for run in self.read_old::<Vec<(u64, Moved)>>(
            old.logs.iter().map(|id| id.file(Kind::OldLog)).collect(),
        ) {
            match run {
                // Format 1 could be read without it, and nothing would bring it back.
                Err(fault) if fault.is_damage() => {}
                run => log.extend(run?),
            }
        }
        for (_, moved) in log.iter().chain(&old.moves).filter(|(_, moved)| moved.old != moved.new) {
            records.insert(log_key(head.log_len), Some(moved.to_vec()));
            head.log_len += 1;
        }
        // Format 1 kept no list of its segments.
        for it in self.list()?.iter().filter(|listed| listed.file.kind == Kind::Plain) {
            records
                .insert(file_key(SEGMENT, it.file), Some(Segment::plain(it.time, it.len).to_vec()));
        }
        Ok(head)
    }
}

impl Place for Bucket {
    fn prepare(&self) -> Result<bool> {
        self.check_writable()?;
        Ok(insist(|| self.put_if(CATALOG, None, stub()))?.is_some()
            || self.format1_token()?.is_none())
    }

    fn format1_token(&self) -> Result<Option<Bytes>> {
        Ok(self.get(CATALOG)?.map(|version| version.bytes).filter(|bytes| *bytes != stub()))
    }

    fn read_format1(&self, token: &Bytes) -> Result<Option<Head>> {
        match self.convert(token) {
            // An older writer may have replaced the table since.
            Err(fault @ Fault::Missing(_)) => match self.format1_token()? {
                Some(later) if later == *token => Err(fault),
                later => later.map_or(Ok(None), |later| self.read_format1(&later)),
            },
            head => head.map(Some),
        }
    }

    fn close_format1(&self) -> Result<()> {
        let old = self.get(CATALOG)?.filter(|old| old.bytes != stub());
        old.map_or(Ok(()), |old| insist(|| self.put_if(CATALOG, Some(&old), stub())).map(drop))
    }

    fn upgrade(&self, install: &mut dyn FnMut(Head) -> Result<()>) -> Result<()> {
        // An older writer's next commit is refused, and it then reads the new version.
        let frozen = loop {
            let Some(old) = self.get(CATALOG)?.filter(|old| old.bytes != stub()) else {
                return Ok(());
            };
            let mut bytes = Vec::from(old.bytes.clone());
            bytes.iter_mut().skip(MAGIC.len()).take(1).for_each(|version| *version = VERSION);
            if bytes == old.bytes {
                break old;
            }
            if let Some(frozen) = insist(|| self.put_if(CATALOG, Some(&old), bytes.clone().into()))?
            {
                break frozen;
            }
        };
        install(self.convert(&frozen.bytes)?)?;
        insist(|| self.put_if(CATALOG, Some(&frozen), stub())).map(drop)
    }
}
