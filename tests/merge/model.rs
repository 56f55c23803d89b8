//! Three writers edit their own directories, merge from each other, and update in place.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::PathBuf;
use std::process::Command;

use dagsync::files::{self, Restore, Snapshot};
use dagsync::job::{self, Merge, OnConflict};
use dagsync::{Cid, Config, MemoryStore, Pull, blocking};
use fastrand::Rng;
use tempfile::TempDir;

use crate::common::trees::{merge_trees, root};
use crate::common::{name, pair};
use crate::files::{Files, Item, is_within, scratch};
use crate::world::succeeds;

struct Writer {
    store: MemoryStore,
    dir: PathBuf,
    cache: PathBuf,
}

/// No content is written twice, so each stands for the edit that wrote it.
struct Model {
    _scratch: TempDir,
    writers: [Writer; 3],
    rng: Rng,
    written: BTreeSet<String>,
    /// What a writer has deleted or overwritten in its own directory.
    removed: BTreeSet<String>,
    /// What lay at or under a reported conflict.
    contested: BTreeSet<String>,
    /// The base, ours and theirs of each merge that had one base.
    merges: Vec<[Files; 3]>,
    criss_crosses: usize,
}

fn contents(files: &Files, under: impl Fn(&str) -> bool) -> BTreeSet<String> {
    let content = |(path, item): (&String, &Item)| match item {
        Item::File { content, .. } | Item::Symlink(content) if under(path) => Some(content.clone()),
        _ => None,
    };
    files.0.iter().filter_map(content).collect()
}

impl Writer {
    fn tip(&self) -> Cid {
        self.store.target(&name("main")).unwrap()
    }

    fn snapshot(&self) {
        let mut options = Snapshot::new(&self.dir, name("main"));
        (options.cache, options.allow_empty) = (Some(self.cache.clone()), true);
        assert!(files::snapshot(&self.store, &options).unwrap().change.status.is_ok());
    }

    fn update(&self) {
        let mut options = Restore::new(name("main"), &self.dir);
        options.cache = Some(self.cache.clone());
        files::restore(&self.store, &options).unwrap();
        assert_eq!(Files::read(&self.dir), Files::restored(&self.store, self.tip()));
    }
}

impl Model {
    fn run(seed: u64) -> Self {
        let scratch = scratch();
        let writers = [0, 1, 2].map(|n| {
            let [dir, cache] =
                ["dir", "cache"].map(|what| scratch.path().join(format!("{what}{n}")));
            Files::default().write(&dir, &Files::default());
            Writer { store: MemoryStore::new(), dir, cache }
        });
        writers.iter().for_each(Writer::snapshot);
        let (written, removed, contested, merges) = Default::default();
        let rng = Rng::with_seed(seed);
        let mut model = Self {
            _scratch: scratch,
            writers,
            rng,
            written,
            removed,
            contested,
            merges,
            criss_crosses: 0,
        };
        for _ in 0..30 {
            let (us, them) = (model.rng.usize(..3), model.rng.usize(1..3));
            let them = (us + them) % 3;
            model.edit(us);
            let [ours, theirs] = [us, them].map(|writer| model.writers[writer].store.fork());
            match model.rng.u8(..4) {
                0 => {}
                1 => {
                    [(us, theirs), (them, ours)].iter().for_each(|(to, from)| model.pull(*to, from))
                }
                _ => model.pull(us, &theirs),
            }
        }
        for (to, from) in [(0, 1), (0, 2), (1, 0), (2, 0)] {
            model.pull(to, &model.writers[from].store.clone());
        }
        model
    }

    fn edit(&mut self, writer: usize) {
        let (writer, edits) = (&self.writers[writer], self.rng.usize(1..4));
        let old = Files::read(&writer.dir);
        let new = old.edited(&mut self.rng, edits);
        new.write(&writer.dir, &old);
        writer.snapshot();
        let [old, new] = [old, new].map(|files| contents(&files, |_| true));
        self.removed.extend(old.difference(&new).cloned());
        self.written.extend(new);
    }

    fn pull(&mut self, writer: usize, from: &MemoryStore) {
        let writer = &self.writers[writer];
        let (store, sync) = (&writer.store, pair::pull(Pull::all(), from, &writer.store));
        let report = sync.client.report();
        if let Some(mut options) = Merge::after_pull(&report.changes[0], report.capabilities) {
            let tips = [writer.tip(), from.target(&name("main")).unwrap()];
            let [ours, theirs] = tips.map(|tip| Files::restored(store, tip));
            let bases = job::merge_bases(tips[0].into(), tips[1].into(), Config::default());
            let bases = blocking::local(bases, store).unwrap();

            options.on_conflict =
                [OnConflict::Ours, OnConflict::Theirs, OnConflict::Both][self.rng.usize(..3)];
            let keeps_both = options.on_conflict == OnConflict::Both;
            let clashes = blocking::local(job::merge(options), store).unwrap().clashes;
            let clashed = |path: &str| {
                clashes.iter().any(|clash| is_within(path, str::from_utf8(&clash.path).unwrap()))
            };
            let contested = &contents(&ours, clashed) | &contents(&theirs, clashed);
            let merged = Files::restored(store, writer.tip());
            assert!(!keeps_both || contested.is_subset(&contents(&merged, |_| true)));
            self.contested.extend(contested);

            self.criss_crosses += usize::from(bases.len() > 1);
            if let [base] = bases[..] {
                let base = Files::restored(store, base);
                assert_eq!(
                    clashes.is_empty().then_some(merged),
                    Files::merge([&base, &ours, &theirs])
                );
                self.merges.push([base, ours, theirs]);
            }
        }
        writer.update();
    }
}

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("DAGSYNC_MERGE_SEEDS").map_or(12, |count| count.parse().unwrap())
}

#[test]
fn three_writers_converge_and_lose_no_edit_without_a_conflict() {
    let (mut merges, mut criss_crosses, mut kept) = (0, 0, 0);
    for seed in seeds() {
        let model = Model::run(seed);
        let [first, second, third] =
            model.writers.each_ref().map(|writer| (writer.tip(), Files::read(&writer.dir)));
        assert!(first == second && first == third, "seed {seed}");
        let left = &contents(&first.1, |_| true) - &model.contested;
        assert_eq!(left, &(&model.written - &model.removed) - &model.contested, "seed {seed}");
        (merges, criss_crosses, kept) =
            (merges + model.merges.len(), criss_crosses + model.criss_crosses, kept + left.len());
    }
    println!("{merges} merges with one base, {criss_crosses} with several, {kept} edits kept");
    assert!(merges > 0 && criss_crosses > 0 && kept > 0);
}

/// Git's merge of the same files, if that is clean and sees no rename. Each file is one line, so it merges no text.
fn git_merge(versions: &[Files; 3]) -> Option<Files> {
    let (scratch, mut script) = (scratch(), String::new());
    for (branch, files) in ["base", "ours", "theirs"].into_iter().zip(versions) {
        let from = if branch == "base" { "" } else { "from refs/heads/base\n" };
        _ = writeln!(
            script,
            "commit refs/heads/{branch}\ncommitter test <test@localhost> 0 +0000\ndata 0\n{from}deleteall"
        );
        for (path, item) in &files.0 {
            let (mode, data) = match item {
                Item::File { content, executable } => {
                    (if *executable { 100755 } else { 100644 }, content)
                }
                Item::Symlink(target) => (120000, target),
                Item::Directory => continue,
            };
            _ = writeln!(script, "M {mode} inline {path}\ndata {}\n{data}", data.len());
        }
    }
    std::fs::write(scratch.path().join("script"), script).unwrap();
    let commands = "umask 022; git init -q; git fast-import --quiet < script
        for side in ours theirs; do git diff --quiet -M --diff-filter=R base $side || exit 0; done
        tree=$(git merge-tree --write-tree ours theirs) || exit $(($? - 1))
        mkdir out; git read-tree $tree; git checkout-index --all --prefix=out/";
    succeeds(Command::new("sh").args(["-ec", commands]).current_dir(&scratch));
    let out = scratch.path().join("out");
    out.exists().then(|| Files::read(&out))
}

#[test]
#[ignore = "needs git"]
fn where_gits_merge_is_clean_ours_gives_the_same_files() {
    let (mut clean, mut all) = (0, 0);
    for versions in seeds().flat_map(|seed| Model::run(seed).merges) {
        all += 1;
        let Some(expected) = git_merge(&versions) else { continue };
        let store = MemoryStore::new();
        let trees =
            versions.each_ref().map(|files| Some(files.without_empty_directories().tree(&store)));
        let merged = merge_trees(&store, &store, trees, OnConflict::Refuse).unwrap();
        assert_eq!(merged.clashes, [], "{versions:?}");
        let merged = Files::restored(&store, root(&store, merged.change.new.unwrap()));
        assert_eq!(merged.without_empty_directories(), expected, "{versions:?}");
        clean += 1;
    }
    println!("git merged {clean} of {all} cleanly");
    assert!(clean > all / 4 && clean < all);
}
