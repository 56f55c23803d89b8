//! Real inputs, each in two versions: `1` and `2` under the directory that they are made in.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;

use fastrand::Rng;
use rusqlite::Connection;

use crate::world::succeeds;

const ROWS: usize = 1_000_000;
const EDITS: usize = 1000;

/// Makes `csv`, `sqlite`, or two releases from PyPI given as `PACKAGE:OLD:NEW`, unless `dir` exists.
pub(crate) fn make(input: &str, dir: &Path) {
    if dir.exists() {
        return;
    }
    let unfinished = dir.with_file_name("unfinished");
    _ = fs::remove_dir_all(&unfinished);
    let [old, new] = ["1", "2"].map(|version| unfinished.join(version));
    [&old, &new].into_iter().for_each(|version| fs::create_dir_all(version).unwrap());
    match input.split(':').collect::<Vec<_>>()[..] {
        ["csv"] => csv(&old.join("table.csv"), &new.join("table.csv")),
        ["sqlite"] => sqlite(&old.join("table.db"), &new.join("table.db")),
        [package, from, to] => {
            for (version, target) in [(from, old), (to, new)] {
                let mut pip = Command::new("pip");
                pip.args(["install", "-q", "--no-deps", "--no-compile", "--target"]).arg(target);
                succeeds(pip.arg(format!("{package}=={version}")));
            }
        }
        _ => panic!("{input} is not csv, sqlite or PACKAGE:OLD:NEW"),
    }
    fs::rename(unfinished, dir).unwrap();
}

/// Seeded rows of words and numbers.
pub(crate) struct Table {
    rng: Rng,
    words: Vec<String>,
}

type Row = (String, u32, u32, String);

impl Table {
    pub(crate) fn new() -> Self {
        let mut rng = Rng::with_seed(6);
        let word = |_| (0..rng.usize(3..=9)).map(|_| rng.lowercase()).collect();
        Self { words: (0..2000).map(word).collect(), rng }
    }

    fn row(&mut self) -> Row {
        let words: Vec<_> = (0..9).map(|_| &*self.words[self.rng.usize(..2000)]).collect();
        let (key, amount) = (self.rng.u32(..1_000_000_000), self.rng.u32(..10_000_000));
        (words[..8].join(" "), key, amount, words[8].into())
    }

    /// The next rows, as `len` bytes of CSV.
    pub(crate) fn text(&mut self, len: usize) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(len + 200);
        while bytes.len() < len {
            let (text, key, amount, tag) = self.row();
            writeln!(bytes, "{text},{key},{amount},{tag}").unwrap();
        }
        bytes.truncate(len);
        bytes
    }
}

fn csv(old: &Path, new: &Path) {
    let write = |path, rows: &[Row]| {
        let mut file = BufWriter::new(File::create(path).unwrap());
        for (id, (text, key, amount, tag)) in rows.iter().enumerate() {
            writeln!(file, "{id},{text},{key},{amount},{tag}").unwrap();
        }
        file.flush().unwrap();
    };
    let mut table = Table::new();
    let mut rows: Vec<_> = (0..ROWS).map(|_| table.row()).collect();
    write(old, &rows);
    for _ in 0..EDITS {
        rows[table.rng.usize(..ROWS)] = table.row();
    }
    write(new, &rows);
}

fn sqlite(old: &Path, new: &Path) {
    let mut table = Table::new();
    let mut run = |path, before, statement, ids: &mut dyn Iterator<Item = usize>, after| {
        let database = Connection::open(path).unwrap();
        database.execute_batch(before).unwrap();
        let mut statement = database.prepare(statement).unwrap();
        for id in ids {
            let (text, key, amount, tag) = table.row();
            statement.execute((id as i64, text, key, amount, tag)).unwrap();
        }
        database.execute_batch(after).unwrap();
    };
    run(
        old,
        "BEGIN; CREATE TABLE t (id INTEGER PRIMARY KEY, text, key, amount, tag)",
        "INSERT INTO t VALUES (?, ?, ?, ?, ?)",
        &mut (0..ROWS),
        "CREATE INDEX by_key ON t (key); COMMIT",
    );
    fs::copy(old, new).unwrap();
    let mut rng = Rng::with_seed(7);
    run(
        new,
        "BEGIN",
        "UPDATE t SET text = ?2, key = ?3, amount = ?4, tag = ?5 WHERE id = ?1",
        &mut (0..EDITS).map(|_| rng.usize(..ROWS)),
        "COMMIT",
    );
}
