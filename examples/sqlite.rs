//! A store on SQLite, put through the contract check, which includes real syncs.
//!
//!     cargo run --example sqlite --features testing

use std::{error::Error, path::Path};

use dagsync::{Block, Bytes, Cid, Multihash, Name, Store, StoreError, StoreResult, Swap, Swapped};
use dagsync::{store::get_each, testing};
use rusqlite::{Connection, OptionalExtension, Transaction, TransactionBehavior};

type Fallible<T> = Result<T, Box<dyn Error + Send + Sync>>;

struct Sqlite(Connection);

impl Sqlite {
    fn open(path: &Path) -> Fallible<Self> {
        let db = Connection::open(path)?;
        db.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
             CREATE TABLE IF NOT EXISTS blocks (key BLOB PRIMARY KEY, data BLOB NOT NULL);
             CREATE TABLE IF NOT EXISTS names (name TEXT PRIMARY KEY, cid BLOB NOT NULL);",
        )?;
        Ok(Self(db))
    }

    /// Holds the write lock from the start, so that nobody comes between a compare and its swap.
    fn write<T>(&self, work: impl FnOnce(&Connection) -> Fallible<T>) -> StoreResult<T> {
        let begun = Transaction::new_unchecked(&self.0, TransactionBehavior::Immediate);
        let transaction = begun.map_err(StoreError::new)?;
        let value = work(&transaction)?;
        transaction.commit().map(|()| value).map_err(StoreError::new)
    }
}

impl Store for Sqlite {
    fn has(&self, keys: &[Multihash]) -> StoreResult<Vec<bool>> {
        let sql = "SELECT 1 FROM blocks WHERE key = ?";
        let has = |key: &Multihash| self.0.prepare_cached(sql)?.exists([key.to_bytes()]);
        keys.iter().map(|key| has(key).map_err(StoreError::new)).collect()
    }

    fn get(&self, keys: &[Multihash], budget: usize) -> StoreResult<Vec<Option<Bytes>>> {
        let sql = "SELECT data FROM blocks WHERE key = ?";
        let mut query = self.0.prepare_cached(sql).map_err(StoreError::new)?;
        get_each(keys, budget, |key| {
            let data = query.query_row([key.to_bytes()], |row| row.get::<_, Vec<u8>>(0));
            data.map(Bytes::from).optional().map_err(StoreError::new)
        })
    }

    fn put(&self, blocks: &[Block]) -> StoreResult<()> {
        self.write(|db| {
            let mut insert = db.prepare_cached("INSERT OR IGNORE INTO blocks VALUES (?, ?)")?;
            for block in blocks {
                insert.execute((block.key().to_bytes(), &block.data()[..]))?;
            }
            Ok(())
        })
    }

    fn names(&self) -> StoreResult<Vec<(Name, Cid)>> {
        let mut query = self.0.prepare("SELECT name, cid FROM names").map_err(StoreError::new)?;
        let rows = query.query_and_then([], |row| -> Fallible<_> {
            Ok((row.get::<_, String>(0)?.parse()?, row.get::<_, Vec<u8>>(1)?.try_into()?))
        });
        rows.map_err(StoreError::new)?.map(|row| Ok(row?)).collect()
    }

    fn bind(&self, swaps: &[Swap]) -> StoreResult<Vec<Swapped>> {
        self.write(|db| swaps.iter().map(|swap| apply(db, swap)).collect())
    }
}

fn apply(db: &Connection, swap: &Swap) -> Fallible<Swapped> {
    let (name, sql) = (swap.name.as_str(), "SELECT cid FROM names WHERE name = ?");
    let current: Option<Vec<u8>> = db.query_row(sql, [name], |row| row.get(0)).optional()?;
    let current = current.map(Cid::try_from).transpose()?;
    match swap.new {
        _ if current != swap.old => return Ok(Swapped::Lost(current)),
        Some(cid) => db.execute("REPLACE INTO names VALUES (?, ?)", (name, cid.to_bytes()))?,
        None => db.execute("DELETE FROM names WHERE name = ?", [name])?,
    };
    Ok(Swapped::Done)
}

fn main() -> Fallible<()> {
    let dir = tempfile::tempdir()?;
    testing::check(&Sqlite::open(&dir.path().join("alone.db"))?)?;
    testing::check_races(|| Sqlite::open(&dir.path().join("shared.db")).expect("it opens"))?;
    println!("the store keeps the contract");
    Ok(())
}
