//! The rows for many names, long histories and large trees, which are made in memory.

use std::net::TcpStream;

use dagsync::{Push, Session, blocking};

use super::Sweep;
use crate::common::dags::{chain, leaf, revision};
use crate::common::trees::{overlay, tree};
use crate::common::{name, uncompressed};
use crate::measure::same_stores;
use crate::workloads;

impl Sweep<'_> {
    /// Copies the world's memory store to the store `to`, in the format of the program.
    fn store(&self, to: &str) {
        let server = self.world.serve(&format!("{to} serve --listen 0 --allow push"));
        let stream = TcpStream::connect(&server.address["tcp://".len()..]).unwrap();
        let push = Session::push(Push::all().config(uncompressed()));
        assert!(blocking::run(push, stream, &self.world.memory).unwrap().is_ok());
    }

    pub(super) fn names(&mut self) {
        let names: Vec<_> =
            (0..self.count(100_000)).map(|i| name(&format!("users/{i}/main"))).collect();
        names.iter().for_each(|name| _ = chain(&self.world.memory, name, name.as_str(), 1));
        self.store("source");
        self.transfers();
        self.time("refs", ":", "source refs", ":");
        self.time("verify", ":", "source verify", ":");
        self.time("gc", ":", "source gc", ":");

        self.run("mv copy old");
        names
            .iter()
            .for_each(|name| _ = chain(&self.world.memory, name, &format!("{name} again"), 1));
        self.store("source");
        self.time(
            "pull, each one moved",
            &fresh("old"),
            "copy pull source",
            &same_stores("source", "copy"),
        );
    }

    pub(super) fn chain(&mut self) {
        let store = &self.world.memory;
        let tip = (0..self.count(1_000_000))
            .fold(None, |prev, i| Some(revision(store, leaf(store, i), prev)));
        store.set(&name("main"), tip.unwrap());
        self.store("source");
        self.transfers();
        self.time("export", "rm -f main.car", "source export main -o main.car", ":");
        self.copy("import", "copy import main.car");
        self.time("log", ":", "source log main", ":");
        self.time("verify", ":", "source verify", ":");
        self.time("gc", ":", "source gc", ":");
        if self.has("truncate", "") {
            let thin = "test $(dagsync --store copy log main | grep -vc thin) = 10";
            self.time("pull --depth", "rm -rf copy", "copy pull source --depth 10", thin);
            self.run("mv copy thin");
            let whole = &same_stores("source", "copy");
            self.time("pull --depth all", &fresh("thin"), "copy pull source --depth all", whole);
            self.time("truncate", &fresh("source"), "copy truncate main --keep 10", thin);
        }
    }

    /// A million files, of which each of two sides changes ten.
    pub(super) fn merge(&mut self, path: fn(usize) -> String) {
        if !self.has("merge", "") {
            return;
        }
        let paths = Vec::from_iter((0..self.count(1_000_000)).map(path));
        let memory = self.world.memory.clone();
        let base =
            overlay(&memory, tree(&memory, "base", &paths), tree(&memory, "first", &paths[..1]));
        let [ours, theirs] = [1, 2].map(|side| {
            let edited = paths.iter().skip(side * paths.len() / 30).step_by(paths.len() / 10);
            overlay(&memory, base, tree(&memory, "edited", &Vec::from_iter(edited.cloned())))
        });
        let first = revision(&memory, base, None);
        for (store, tree) in [("near", ours), ("far", theirs)] {
            for tip in [first, revision(&memory, tree, Some(first))] {
                memory.set(&name("ours"), tip);
                self.store(store);
            }
        }
        for (ours, theirs) in [
            (first, first),
            (revision(&memory, ours, Some(first)), revision(&memory, theirs, Some(first))),
        ] {
            memory.set(&name("ours"), ours);
            memory.set(&name("theirs"), theirs);
            self.store("source");
        }
        let listed = "test $(dagsync --store source diff ours~1 ours | wc -l) = 10";
        self.time("diff", ":", "source diff ours~1 ours", listed);
        let merged = "test $(dagsync --store copy diff ours~2 ours | wc -l) = 20";
        self.time("merge", &fresh("source"), "copy merge ours theirs", merged);
        self.time("pull --merge", &fresh("near"), "copy pull far --merge", merged);
    }

    /// A shared history, then a hundred revisions on each side.
    pub(super) fn diverged(&mut self) {
        let main = name("main");
        workloads::history(&self.world, self.count(100_000));
        let base = self.world.memory.fork();
        for side in ["source", "old"] {
            self.world.memory = base.fork();
            self.store(side);
            chain(&self.world.memory, &main, side, 100);
            self.store(side);
        }
        let same = same_stores("source", "copy");
        self.time("pull --force", &fresh("old"), "copy pull source --force", &same);
        self.time("push --force", &fresh("old"), "source push copy --force", &same);
    }
}

/// A script that makes the store `copy` a copy of `original`.
fn fresh(original: &str) -> String {
    format!("rm -rf copy; cp -a {original} copy")
}
