//! Transactions on the one LMDB table under the catalog.

use std::borrow::Cow;
use std::io;
use std::ops::Bound;
use std::path::Path;

use heed::types::Bytes;
use heed::{
    CommitOrAbort, Database, Env, EnvFlags, EnvOpenOptions, RoRange, RoTxn, RwTxn, WithoutTls,
};

use super::dir::{Access, Dir, Lock};
use super::error::{DiskError, Result};
use crate::error::Malformed;

type Table = Database<'static, Bytes, Bytes>;

pub(super) struct Lmdb {
    dir: Dir,
    env: Env<WithoutTls>,
    table: Table,
    read_only: bool,
}

impl Lmdb {
    /// Address space, not disk: the file grows only as it fills.
    const MAP_SIZE: usize = 1 << if usize::BITS > 32 { 36 } else { 30 };

    pub(super) fn open(dir: &Dir) -> Result<Self> {
        let read_only = rustix::fs::access(&dir.catalog, rustix::fs::Access::WRITE_OK).is_err();
        let mut options = EnvOpenOptions::new().read_txn_without_tls();
        options.map_size(Self::MAP_SIZE).max_readers(1024);
        // LMDB reads its first pages as it opens, so that is a transaction like any other.
        let _guard =
            Lock::wait(&dir.catalog, if read_only { Access::Shared } else { Access::Exclusive })?;
        #[allow(unsafe_code)]
        // SAFETY: the map is only changed through LMDB, and no transaction is leaked. A reader that
        // cannot write LMDB's lock file goes without it, and holds the directory's lock instead,
        // which every writer takes too.
        let opened = unsafe {
            if read_only {
                options.flags(EnvFlags::READ_ONLY | EnvFlags::NO_LOCK);
            }
            options.open(&dir.catalog)
        };
        // LMDB would fault on a page past the end. A sound file may lack its last few free pages.
        let is_cut = |env: &Env<WithoutTls>| {
            let pages = env.real_disk_size().unwrap_or(u64::MAX)
                / u64::from(env.unnamed_database_stat().page_size);
            let used = env.info().last_page_number as u64 + 1;
            pages <= used / 2
        };
        if opened.as_ref().is_ok_and(is_cut) {
            return Err(DiskError::Damaged(dir.catalog.clone(), Malformed("it is cut short")));
        }
        let open_table = |env: Env<WithoutTls>| {
            // A process that is killed while reading leaves its slot taken.
            env.clear_stale_readers()?;
            let table = env.open_databases_and_commit(env.read_txn()?, |opener, txn| {
                opener.open_database::<Bytes, Bytes>(txn, None).map(CommitOrAbort::<_, ()>::Commit)
            });
            Ok((table?.commit().flatten().ok_or(heed::MdbError::NotFound)?, env))
        };
        let (table, env) =
            opened.and_then(open_table).map_err(|error| explain(&dir.catalog, "open", error))?;
        Ok(Self { dir: dir.clone(), env, table, read_only })
    }

    pub(super) fn check_writable(&self) -> Result<()> {
        if self.read_only { Err(DiskError::ReadOnly(self.dir.root.clone())) } else { Ok(()) }
    }

    pub(super) fn read<T>(&self, work: impl FnOnce(Reader<'_>) -> Tx<T>) -> Result<T> {
        let _guard =
            self.read_only.then(|| Lock::wait(&self.dir.catalog, Access::Shared)).transpose()?;
        let run = || work(Reader { txn: &self.env.read_txn()?, table: self.table });
        run().map_err(|fault| fault.explain(&self.dir.catalog, "read"))
    }

    /// Runs `work` alone among all processes, and makes its changes durable as one.
    pub(super) fn write<T>(&self, work: impl FnOnce(&mut Writer<'_>) -> Tx<T>) -> Result<T> {
        self.check_writable()?;
        let _guard = Lock::wait(&self.dir.catalog, Access::Exclusive)?;
        let run = || {
            let mut writer = Writer { txn: self.env.write_txn()?, table: self.table };
            let value = work(&mut writer)?;
            writer.txn.commit()?;
            Ok(value)
        };
        run().map_err(|fault: Fault| fault.explain(&self.dir.catalog, "write"))
    }
}

#[derive(Clone, Copy)]
pub(super) struct Reader<'a> {
    txn: &'a RoTxn<'a, WithoutTls>,
    table: Table,
}

impl<'a> Reader<'a> {
    pub(super) fn get(self, key: &[u8]) -> Tx<Option<&'a [u8]>> {
        Ok(self.table.get(self.txn, key)?)
    }

    /// The records whose keys start with `prefix`, each with the rest of its key.
    pub(super) fn scan(
        self,
        prefix: &[u8],
    ) -> Tx<impl Iterator<Item = Tx<(&'a [u8], &'a [u8])>> + use<'a>> {
        let skip = prefix.len();
        Ok(self.table.prefix_iter(self.txn, prefix)?.map(move |record| {
            let (key, value) = record?;
            Ok((&key[skip..], value))
        }))
    }
}

/// Scans under one prefix after another. Where they ascend and lie close, it steps from each to the
/// next, and spares a search of the tree.
pub(super) struct Cursor<'a> {
    reader: Reader<'a>,
    rest: Option<RoRange<'a, Bytes, Bytes>>,
    current: Option<(&'a [u8], &'a [u8])>,
    /// No key lies between this and the current one.
    floor: Cow<'a, [u8]>,
}

impl<'a> Cursor<'a> {
    /// A search costs about as much as this many steps.
    const STEPS: usize = 8;

    pub(super) fn new(reader: Reader<'a>) -> Self {
        Self { reader, rest: None, current: None, floor: Cow::default() }
    }

    /// The first result that `pick` gives for a record under `prefix`, given the rest of its key.
    pub(super) fn find<T>(
        &mut self,
        prefix: &[u8],
        pick: impl Fn(&[u8], &[u8]) -> Tx<Option<T>>,
    ) -> Tx<Option<T>> {
        self.seek(prefix)?;
        while let Some((key, value)) = self.current
            && let Some(rest) = key.strip_prefix(prefix)
        {
            if let Some(found) = pick(rest, value)? {
                return Ok(Some(found));
            }
            self.step()?;
        }
        Ok(None)
    }

    /// Moves to the first record at or after `key`.
    fn seek(&mut self, key: &[u8]) -> Tx<()> {
        if self.rest.is_some() && *self.floor < *key {
            for _ in 0..Self::STEPS {
                if self.current.is_none_or(|(current, _)| current >= key) {
                    return Ok(());
                }
                self.step()?;
            }
        }
        let range = (Bound::Included(key), Bound::Unbounded);
        self.rest = Some(self.reader.table.range(self.reader.txn, &range)?);
        self.step()?;
        self.floor = key.to_vec().into();
        Ok(())
    }

    fn step(&mut self) -> Tx<()> {
        self.floor = self.current.map(|(key, _)| key).unwrap_or_default().into();
        self.current = self.rest.as_mut().and_then(Iterator::next).transpose()?;
        Ok(())
    }
}

pub(super) struct Writer<'a> {
    txn: RwTxn<'a>,
    table: Table,
}

impl Writer<'_> {
    pub(super) fn reader(&self) -> Reader<'_> {
        Reader { txn: &self.txn, table: self.table }
    }

    pub(super) fn put(&mut self, key: &[u8], value: &[u8]) -> Tx<()> {
        Ok(self.table.put(&mut self.txn, key, value)?)
    }

    pub(super) fn delete(&mut self, key: &[u8]) -> Tx<()> {
        Ok(self.table.delete(&mut self.txn, key).map(|_| ())?)
    }

    /// Deletes the records under `prefix` that `keep` refuses.
    pub(super) fn retain(
        &mut self,
        prefix: &[u8],
        mut keep: impl FnMut(&[u8], &[u8]) -> Tx<bool>,
    ) -> Tx<()> {
        let mut refused = Vec::new();
        for record in self.reader().scan(prefix)? {
            let (key, value) = record?;
            if !keep(key, value)? {
                refused.push([prefix, key].concat());
            }
        }
        refused.iter().try_for_each(|key| self.delete(key))
    }
}

/// The result of work inside a transaction.
pub(super) type Tx<T> = Result<T, Fault>;

pub(super) enum Fault {
    Lmdb(heed::Error),
    /// A record does not parse.
    Record,
}

impl Fault {
    fn explain(self, path: &Path, action: &'static str) -> DiskError {
        match self {
            Self::Lmdb(error) => explain(path, action, error),
            Self::Record => DiskError::Damaged(path.into(), Malformed("a record does not parse")),
        }
    }
}

impl From<heed::Error> for Fault {
    fn from(error: heed::Error) -> Self {
        Self::Lmdb(error)
    }
}

impl From<bytes::TryGetError> for Fault {
    fn from(_: bytes::TryGetError) -> Self {
        Self::Record
    }
}

fn explain(path: &Path, action: &'static str, error: heed::Error) -> DiskError {
    let cause = match error {
        heed::Error::Io(cause) => cause,
        other => io::Error::other(other.to_string()),
    };
    DiskError::Io { action, path: path.into(), cause }
}
