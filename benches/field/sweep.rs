//! Every command and transport, on inputs of many shapes, at full size and at a tenth of it.

use std::fs;
use std::io::{self, Read};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use dagsync::disk::DiskStore;
use dagsync::{Push, Store};

use crate::common::dags::{chain, leaf, revision};
use crate::common::trees::{overlay, tree};
use crate::common::{name, pair};
use crate::measure::{self, same_stores};
use crate::sshd::{sshd, with_key};
use crate::world::{World, succeeds};
use crate::{Options, workloads};

pub(crate) fn run(options: &Options) {
    let groups: [(&str, fn(&mut Sweep<'_>)); 9] = [
        ("large", |sweep| sweep.files(true, |dir, share| workloads::large(dir, 1024.0 * share))),
        ("small", |sweep| {
            sweep.files(true, |dir, share| workloads::small(dir, (100_000.0 * share) as usize))
        }),
        ("one directory", |sweep| {
            sweep.files(false, |dir, share| workloads::flat(dir, (200_000.0 * share) as usize))
        }),
        ("/usr/share", |sweep| sweep.files(false, copy_usr_share)),
        ("names", |sweep| sweep.names()),
        ("chain", |sweep| sweep.chain()),
        ("diverged", |sweep| sweep.diverged()),
        ("merge, nested", |sweep| {
            sweep.merge(|i| format!("{:02}/{:02}/{:02}", i / 10_000, i / 100 % 100, i % 100))
        }),
        ("merge, one directory", |sweep| sweep.merge(|i| format!("entry-{i:06}.dat"))),
    ];
    println!(
        "\n| input | job | a tenth, s | full, s | growth | peak MiB |\n|---|---|--:|--:|--:|--:|"
    );
    for (group, jobs) in groups.into_iter().filter(|(group, _)| options.wants(group)) {
        let [tenth, full] = thread::scope(|scope| {
            let [first, second] = Turn::pair();
            let sizes = [(0.1, first), (1.0, second)].map(|(share, turn)| {
                scope.spawn(move || {
                    turn.wait();
                    let mut sweep =
                        Sweep { world: World::new(), options, share, turn, rows: Vec::new() };
                    jobs(&mut sweep);
                    // Clearing away one world must not disturb the last run in the other.
                    sweep.turn.pass();
                    sweep.rows
                })
            });
            sizes.map(|size| size.join().unwrap())
        });
        for ((job, tenth), (_, full)) in tenth.into_iter().zip(full) {
            let (growth, peak) = (full.seconds / tenth.seconds, full.peak_kib >> 10);
            println!(
                "| {group} | {job} | {:.3} | {:.3} | {growth:.1}× | {peak} |",
                tenth.seconds, full.seconds
            );
        }
    }
}

/// All of `/usr/share`, or every tenth file of it.
fn copy_usr_share(dir: &std::path::Path, share: f64) {
    let script = format!(
        "mkdir \"$0\"; cd /usr/share; find . ! -type d | sort | awk 'NR % {} == 0' | xargs -d '\\n' cp -P --parents -t \"$0\"",
        (1.0 / share).round()
    );
    succeeds(Command::new("sh").args(["-ec", &script]).arg(dir));
}

/// Lets the two sizes run by turns, so that a drift in the machine's speed affects both alike.
struct Turn(Sender<()>, Receiver<()>);

impl Turn {
    fn pair() -> [Self; 2] {
        let ((to_first, first), (to_second, second)) = (mpsc::channel(), mpsc::channel());
        to_first.send(()).unwrap();
        [Self(to_second, first), Self(to_first, second)]
    }

    /// Waits until the other passes, or is finished.
    fn wait(&self) {
        _ = self.1.recv();
    }

    fn pass(&self) {
        _ = self.0.send(());
        self.wait();
    }
}

struct Sweep<'a> {
    turn: Turn,
    world: World,
    options: &'a Options,
    share: f64,
    rows: Vec<(&'static str, measure::Sample)>,
}

impl Sweep<'_> {
    fn count(&self, full: usize) -> usize {
        (full as f64 * self.share) as usize
    }

    fn time(&mut self, job: &'static str, reset: &str, line: &str, check: &str) {
        let command = with_key(&self.world, "free", line);
        let run = |_| {
            self.turn.pass();
            measure::once(&self.world, reset, &command, check)
        };
        let samples = (0..self.options.runs).map(run).collect();
        self.rows.push((job, measure::middle(samples)));
    }

    /// Times a command that fills the new store `copy` from `source`.
    fn copy(&mut self, job: &'static str, line: &str) {
        self.time(job, "rm -rf copy", line, &same_stores("source", "copy"));
    }

    fn files(&mut self, every_transport: bool, generate: fn(&std::path::Path, f64)) {
        generate(&self.world.path("files"), self.share);
        self.time("snapshot", "rm -rf source", "source snapshot files --name main", ":");
        self.time(
            "snapshot, unchanged",
            ":",
            "source snapshot files --name main",
            "test $(dagsync --store source log main | wc -l) = 1",
        );
        self.time(
            "restore",
            "rm -rf out",
            "source restore main out",
            "diff -r --no-dereference files out",
        );
        self.transfers();
        if every_transport {
            self.transports();
            self.upkeep();
            self.resume();
            self.options.s3.iter().for_each(|prefix| self.s3(prefix));
        }
    }

    fn transfers(&mut self) {
        let server = self.world.serve("source serve --listen 0");
        self.copy("pull, TCP", &format!("copy pull {}", server.address));
        self.time("pull, nothing new", ":", &format!("copy pull {}", server.address), ":");
        self.copy("push, path", "source push copy");
    }

    fn transports(&mut self) {
        self.copy("pull, path", "copy pull source");
        let ssh = sshd(&self.world);
        self.copy("pull, ssh", &format!("copy pull {}source", ssh.address));
        self.copy("push, ssh", &format!("source push {}copy", ssh.address));

        self.world.ok("copy init");
        let server = self.world.serve("copy serve --listen 0 --allow push");
        let empty = "dagsync --store copy rm main; dagsync --store copy gc --now";
        self.time(
            "push, TCP",
            empty,
            &format!("source push {}", server.address),
            &same_stores("source", "copy"),
        );
    }

    fn upkeep(&mut self) {
        self.time("export", "rm -f main.car", "source export main -o main.car", ":");
        self.copy("import", "copy import main.car");
        self.time("verify", ":", "source verify", ":");
        // The first entry stays and the rest goes, so gc has to rewrite the segment.
        let reset = "rm -rf copy; dagsync --store copy import main.car
            dagsync --store copy pull source main --path /00 --as part; dagsync --store copy rm main";
        self.time("gc", reset, "copy gc --now", "dagsync --store copy verify");
    }

    /// Times the second of two pulls, the first of which is cut halfway.
    fn resume(&mut self) {
        let server = self.world.serve("source serve --listen 0");
        let relay = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut cut =
            self.world.command(&format!("half pull tcp://{}", relay.local_addr().unwrap()));
        let half = fs::metadata(self.world.path("main.car")).unwrap().len() / 2;
        thread::scope(|scope| {
            scope.spawn(|| assert!(!cut.output().unwrap().status.success()));
            let (near, far) = (
                relay.accept().unwrap().0,
                TcpStream::connect(&server.address["tcp://".len()..]).unwrap(),
            );
            let (mut up_from, mut up_to) = (near.try_clone().unwrap(), far.try_clone().unwrap());
            scope.spawn(move || io::copy(&mut up_from, &mut up_to));
            io::copy(&mut (&far).take(half), &mut &near).unwrap();
            near.shutdown(std::net::Shutdown::Write).unwrap();
        });
        let line = format!("copy pull {}", server.address);
        self.time(
            "pull, resumed halfway",
            "rm -rf copy; cp -a half copy",
            &line,
            &same_stores("source", "copy"),
        );
    }

    fn s3(&mut self, prefix: &str) {
        let bucket = format!("{prefix}/{}", fastrand::u64(..));
        let empty = format!("dagsync --store {bucket} rm main; dagsync --store {bucket} gc --now");
        self.world.ok(&format!("source push {bucket}"));
        self.time("push, S3", &empty, &format!("source push {bucket}"), ":");
        self.copy("pull, S3", &format!("copy pull {bucket}"));
        self.time("pull, S3, nothing new", ":", &format!("copy pull {bucket}"), ":");
        self.time("verify, S3", ":", &format!("{bucket} verify"), ":");
        succeeds(&mut self.world.shell(&empty));
    }

    /// Copies the world's memory store to the disk store `to`.
    fn store(&self, to: &str) {
        let store = DiskStore::open_or_create(self.world.path(to), Default::default()).unwrap();
        assert!(pair::push(Push::all(), &self.world.memory, &store).client.report().is_ok());
        assert_eq!(store.names().unwrap().len(), self.world.memory.names().unwrap().len());
    }

    fn names(&mut self) {
        let names: Vec<_> =
            (0..self.count(100_000)).map(|i| name(&format!("users/{i}/main"))).collect();
        names.iter().for_each(|name| _ = chain(&self.world.memory, name, name.as_str(), 1));
        self.store("source");
        self.transfers();
        self.time("refs", ":", "source refs", ":");
        self.time("verify", ":", "source verify", ":");
        self.time("gc", ":", "source gc", ":");

        succeeds(&mut self.world.shell("mv copy old"));
        names
            .iter()
            .for_each(|name| _ = chain(&self.world.memory, name, &format!("{name} again"), 1));
        self.store("source");
        self.time(
            "pull, each one moved",
            "rm -rf copy; cp -a old copy",
            "copy pull source",
            &same_stores("source", "copy"),
        );
    }

    fn chain(&mut self) {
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
    }

    /// A million files, of which each of two sides changes ten.
    fn merge(&mut self, path: fn(usize) -> String) {
        let paths = Vec::from_iter((0..self.count(1_000_000)).map(path));
        let memory = self.world.memory.clone();
        let base =
            overlay(&memory, tree(&memory, "base", &paths), tree(&memory, "first", &paths[..1]));
        let [ours, theirs] = [1, 2].map(|side| {
            let edited = paths.iter().skip(side * paths.len() / 30).step_by(paths.len() / 10);
            overlay(&memory, base, tree(&memory, "edited", &Vec::from_iter(edited.cloned())))
        });
        let first = revision(&memory, base, None);
        for (ours, theirs) in [
            (first, first),
            (revision(&memory, ours, Some(first)), revision(&memory, theirs, Some(first))),
        ] {
            memory.set(&name("ours"), ours);
            memory.set(&name("theirs"), theirs);
            self.store("source");
        }
        self.time("diff", ":", "source diff ours~1 ours", ":");
        let merged = "test $(dagsync --store copy diff ours~2 ours | wc -l) = 20";
        self.time(
            "merge",
            "rm -rf copy; cp -a source copy; sync",
            "copy merge ours theirs",
            merged,
        );
    }

    /// A shared history, then a hundred revisions on each side.
    fn diverged(&mut self) {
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
        self.time("pull --force", "rm -rf copy; cp -a old copy", "copy pull source --force", &same);
        self.time("push --force", "rm -rf copy; cp -a old copy", "source push copy --force", &same);
    }
}
