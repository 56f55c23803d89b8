//! dagsync beside git, rsync and kubo, each in its best fair configuration.

use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::measure::{self, Sample, same_stores};
use crate::world::{Running, World, succeeds};
use crate::{Options, chart, floors, workloads};

/// One job, as each tool did it. dagsync comes first.
pub(crate) struct Contest {
    pub(crate) job: String,
    pub(crate) results: Vec<(&'static str, Sample)>,
}

pub(crate) fn run(options: &Options) {
    println!(
        "\n| job | tool | seconds | against dagsync | wire MB | peak MiB |\n|---|---|--:|--:|--:|--:|"
    );
    let groups: [(&str, fn(&mut Field<'_>)); 5] = [
        ("large", |field| field.files("large")),
        ("small", |field| field.files("small")),
        ("history", |field| field.history()),
        ("daily", |field| field.daily_work()),
        ("compression", |field| field.compression()),
    ];
    let mut contests = Vec::new();
    for (_, jobs) in groups.into_iter().filter(|(group, _)| options.wants(group)) {
        jobs(&mut Field { world: options.world(), options, contests: &mut contests });
    }
    if options.wants("floors") {
        println!();
        floors::print(options.runs);
    }
    contests.retain(|contest| !contest.results[1..].iter().all(|it| it.0.starts_with("dagsync")));
    options.chart.iter().for_each(|path| std::fs::write(path, chart::svg(&contests)).unwrap());
}

struct Field<'a> {
    world: World,
    options: &'a Options,
    contests: &'a mut Vec<Contest>,
}

/// A tool, a script that resets it, the timed script, and a script that checks the copy.
type Entry<'a> = (&'static str, &'a str, &'a str, &'a str);

/// Compression only slows git down on this content, and bitmaps spare its server a walk.
const GIT_CONFIG: &str = "[core]\ncompression = 0\n[gc]\nauto = 0\n[maintenance]\nauto = false
[user]\nname = bench\nemail = bench@localhost\n[init]\ndefaultBranch = main\n[checkout]\nworkers = 0";
const GIT_CHECK: &str =
    "test $(git -C copy.git rev-parse main) = $(git -C source.git rev-parse main)
    git -C copy.git fsck --connectivity-only";
const GIT_COMMIT: &str =
    "export GIT_DIR=source.git GIT_WORK_TREE=files; git add -A; git commit -qm snapshot";
const KUBO_ADD: &str = "IPFS_PATH=source.ipfs ipfs --offline add -rQ --cid-version 1 --chunker size-1048576 files > root";

impl Field<'_> {
    fn generate(&self, workload: &str) {
        match workload {
            "large" => workloads::large(&self.world.path("files"), 1024.0 * self.options.size),
            _ => workloads::small(&self.world.path("files"), self.options.sized(100_000)),
        }
    }

    fn files(&mut self, workload: &str) {
        self.generate(workload);
        let fresh_kubo = |repo| format!("rm -rf {repo}; IPFS_PATH={repo} ipfs init --profile test");
        self.contest(
            &format!("snapshot {workload}"),
            &[
                (
                    "dagsync",
                    "rm -rf source",
                    "dagsync --store source snapshot files --name main",
                    "dagsync --store source verify",
                ),
                (
                    "git",
                    "rm -rf source.git; git init -q --bare source.git",
                    GIT_COMMIT,
                    "git -C source.git fsck --connectivity-only",
                ),
                ("kubo", &fresh_kubo("source.ipfs"), KUBO_ADD, "test -s root"),
            ],
        );

        self.run("git -C source.git repack -adbq");
        let (clear, same) = ("rm -rf out out.index", "diff -r files out");
        let checkout = "mkdir out; GIT_INDEX_FILE=$PWD/out.index git --git-dir source.git --work-tree out checkout -qf main";
        self.contest(
            &format!("restore {workload}"),
            &[
                ("dagsync", clear, "dagsync --store source restore main out", same),
                ("git", clear, checkout, same),
                (
                    "kubo",
                    clear,
                    "IPFS_PATH=source.ipfs ipfs --offline get --progress=false -o out $(cat root)",
                    same,
                ),
            ],
        );

        let (dagsync, git, rsync) =
            (self.world.serve("source serve --listen 0"), self.git_daemon(), self.rsync_daemon());
        let (pull, pulled) = (
            format!("dagsync --store copy pull {}", dagsync.address),
            same_stores("source", "copy"),
        );
        let mirror = format!("rsync -aW --delete {}/ out; sync -f out", rsync.address);
        let pipe = "IPFS_PATH=source.ipfs ipfs --offline dag export --progress=false $(cat root) |
            IPFS_PATH=copy.ipfs ipfs --offline dag import; sync -f copy.ipfs";
        self.contest(
            &format!("pull {workload}"),
            &[
                ("dagsync", "rm -rf copy", &pull, &pulled),
                (
                    "git",
                    "rm -rf copy.git",
                    &format!("git clone -q --bare {} copy.git", git.address),
                    GIT_CHECK,
                ),
                ("rsync", clear, &mirror, same),
                (
                    "kubo",
                    &fresh_kubo("copy.ipfs"),
                    pipe,
                    "IPFS_PATH=copy.ipfs ipfs --offline pin ls -t recursive $(cat root)",
                ),
            ],
        );

        if workload == "small" {
            workloads::edit_small(&self.world.path("files"), self.options.sized(100_000));
            self.run("for it in copy copy.git out; do mv $it old.$it; done; dagsync --store source snapshot files --name main");
            self.run(&format!("({GIT_COMMIT}); git -C source.git repack -adbq"));
            // rsync replaces a file rather than writing into it, so hard links are a true copy.
            let reset = |it, how| format!("rm -rf {it}; cp {how} old.{it} {it}");
            let fetch = "git -C copy.git fetch -q origin main:main";
            self.contest(
                "pull incr",
                &[
                    ("dagsync", &reset("copy", "-a"), &pull, &pulled),
                    ("git", &reset("copy.git", "-a"), fetch, GIT_CHECK),
                    ("rsync", &reset("out", "-al"), &mirror, same),
                ],
            );
            self.contest(
                "pull noop",
                &[
                    ("dagsync", ":", &pull, &pulled),
                    ("git", ":", fetch, GIT_CHECK),
                    ("rsync", ":", &mirror, same),
                ],
            );
        }
        println!(
            "| serve {workload} | dagsync | | | | {} |",
            measure::peak_mib(dagsync.child.id())
        );
    }

    /// Deploys one changed file, and lists one. rsync does not wait for the disk, and dagsync does.
    fn daily_work(&mut self) {
        self.generate("small");
        let edit = "date +%s%N > files/00/00/00; sleep 1";
        let deploy = "dagsync -q --store source snapshot files --name main
            dagsync -q --store copy pull source; dagsync -q --store copy restore main www";
        self.run(&format!("sleep 1; {deploy}; rsync -a files/ out"));
        self.contest(
            "deploy one file",
            &[
                ("dagsync", edit, deploy, "diff -r files www"),
                ("rsync", edit, "rsync -a --delete files/ out", "diff -r files out"),
            ],
        );

        self.run(&format!("{deploy}; git init -q --bare source.git; {GIT_COMMIT}"));
        let git = "git --git-dir source.git --work-tree files status --short > listed";
        let one_line = "test $(wc -l < listed) = 1";
        self.contest(
            "status",
            &[
                ("dagsync", edit, "dagsync --store source status files > listed", one_line),
                ("git", edit, git, one_line),
            ],
        );
    }

    /// What it costs to try to compress noise.
    fn compression(&mut self) {
        for workload in ["large", "small"] {
            self.run("rm -rf files source");
            self.generate(workload);
            self.run("dagsync --store source snapshot files --name main");
            let server = self.world.serve("source serve --listen 0");
            let [auto, off] = ["auto", "off"].map(|compress| {
                format!("dagsync --store copy pull {} --compress {compress}", server.address)
            });
            let (reset, check) = ("rm -rf copy", &same_stores("source", "copy"));
            self.contest(
                &format!("pull {workload}"),
                &[("dagsync", reset, &auto, check), ("dagsync --compress off", reset, &off, check)],
            );
        }
    }

    fn history(&mut self) {
        workloads::history(&self.world, self.options.sized(10_000));
        self.run("dagsync --store source import main.car; git init -q --bare source.git");
        self.run(
            "git -C source.git fast-import --quiet < history.git; git -C source.git repack -adfbq",
        );
        let (dagsync, git) = (self.world.serve("source serve --listen 0"), self.git_daemon());
        self.contest(
            "pull history",
            &[
                (
                    "dagsync",
                    "rm -rf copy",
                    &format!("dagsync --store copy pull {}", dagsync.address),
                    &same_stores("source", "copy"),
                ),
                (
                    "git",
                    "rm -rf copy.git",
                    &format!("git clone -q --bare {} copy.git", git.address),
                    GIT_CHECK,
                ),
            ],
        );
    }

    /// Times the tools by turns.
    fn contest(&mut self, job: &str, entries: &[Entry<'_>]) {
        let takes_part = |entry: &&Entry<'_>| entry.0 != "kubo" || !self.options.no_kubo;
        let entries = Vec::from_iter(entries.iter().filter(takes_part));
        let mut samples = vec![Vec::new(); entries.len()];
        for place in (0..self.options.runs).flat_map(|_| 0..entries.len()) {
            let &(_, reset, timed, check) = entries[place];
            let [reset, timed, check] = [reset, timed, check].map(|script| self.script(script));
            let timed = self.world.shell(&timed);
            samples[place].push(measure::once(&self.world, &reset, &timed, &check));
        }
        let mut results: Vec<(_, Sample)> = Vec::new();
        for (&&(tool, ..), samples) in entries.iter().zip(samples) {
            let sample = measure::middle(samples);
            let ratio =
                sample.seconds / results.first().map_or(sample.seconds, |(_, ours)| ours.seconds);
            let (wire, peak) = (sample.wire_bytes as f64 / 1e6, sample.peak_kib >> 10);
            println!(
                "| {job} | {tool} | {:.3} | {ratio:.2}× | {wire:.2} | {peak} |",
                sample.seconds
            );
            results.push((tool, sample));
        }
        self.contests.push(Contest { job: job.into(), results });
    }

    /// Keeps the tools from the user's own settings, and kubo from the network.
    fn script(&self, script: &str) -> String {
        std::fs::write(self.world.path("gitconfig"), GIT_CONFIG).unwrap();
        format!(
            "export GIT_CONFIG_GLOBAL=$PWD/gitconfig GIT_CONFIG_NOSYSTEM=1 IPFS_TELEMETRY=off\n{script}"
        )
    }

    fn run(&self, script: &str) {
        succeeds(&mut self.world.shell(&self.script(script)));
    }

    fn git_daemon(&self) -> Running {
        self.daemon("git", "source.git", "exec \"$(git --exec-path)/git-daemon\" --export-all --base-path=. --listen=127.0.0.1 --port=$PORT")
    }

    fn rsync_daemon(&self) -> Running {
        self.run("printf '[files]\\npath = %s\\nuse chroot = no\\n' $PWD/files > rsyncd.conf; chmod a+rx .");
        self.daemon(
            "rsync",
            "files",
            "exec rsync --daemon --no-detach --config=rsyncd.conf --address=127.0.0.1 --port=$PORT",
        )
    }

    fn daemon(&self, scheme: &str, path: &str, script: &str) -> Running {
        daemon(self.world.shell(&self.script(script)), scheme, path)
    }
}

/// Starts `command`, which is to listen on `$PORT`, and waits until it does.
pub(crate) fn daemon(mut command: Command, scheme: &str, path: &str) -> Running {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    command.env("PORT", port.to_string()).stdin(Stdio::null()).stderr(Stdio::null());
    let address = format!("{scheme}://127.0.0.1:{port}/{path}");
    let running = Running { child: command.spawn().unwrap(), address };
    let up = |_| {
        std::thread::sleep(Duration::from_millis(20));
        TcpStream::connect(("127.0.0.1", port)).is_ok()
    };
    assert!((0..500).any(up), "the {scheme} daemon did not start");
    running
}
