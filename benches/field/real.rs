//! dagsync beside git and rsync, on real data over a slow link.

use std::collections::BTreeMap;
use std::path::Path;

use crate::measure::{self, Sample, same_stores};
use crate::peers::daemon;
use crate::relay::Link;
use crate::world::{Running, World, succeeds};
use crate::{Options, inputs, sshd, workloads};

/// The commit whose history is the input `repository`.
const REPOSITORY: &str = "a8f02a2";

/// git keeps its default compression, and has no bitmaps, with which it sends no deltas.
const SETTINGS: &str = "export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1 GIT_CONFIG_COUNT=4
export GIT_CONFIG_KEY_0=gc.auto GIT_CONFIG_VALUE_0=0 GIT_CONFIG_KEY_1=repack.writeBitmaps GIT_CONFIG_VALUE_1=false
export GIT_CONFIG_KEY_2=user.name GIT_CONFIG_VALUE_2=bench GIT_CONFIG_KEY_3=user.email GIT_CONFIG_VALUE_3=bench@localhost
export DAGSYNC_SSH='ssh -F /dev/null -o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=error -i free'
export DAGSYNC_REMOTE_BIN=$(command -v dagsync)
export GIT_SSH_COMMAND=\"$DAGSYNC_SSH\" GIT_SSH_VARIANT=ssh";

pub(crate) fn run(options: &Options) {
    println!("\n| input | job | dagsync MB | s | git MB | s | rsync MB | s | bytes | time |");
    println!("|---|---|--:|--:|--:|--:|--:|--:|--:|--:|");
    let mut ratios = BTreeMap::new();
    for input in options.inputs.iter().filter(|input| options.wants(input)) {
        let (world, link) = (options.world(), Link::default());
        let mut bout = Bout { options, input, world, link, ratios: &mut ratios };
        let ssh = options.ssh.then(|| sshd::sshd(&bout.world));
        let ssh = ssh.as_ref().map(|sshd| bout.link.to(&sshd.address));
        match &**input {
            "repository" | "history" => bout.history(ssh.as_deref()),
            _ => bout.versions(ssh.as_deref()),
        }
    }
    println!("\n| job | bytes | time |\n|---|--:|--:|");
    for (job, ratios) in ratios {
        let mean = |side: usize| {
            (ratios.iter().map(|pair| pair[side].ln()).sum::<f64>() / ratios.len() as f64).exp()
        };
        println!("| {job} | {:.2}× | {:.2}× |", mean(0), mean(1));
    }
}

/// One input, in a directory of its own. Each tool copies its `source` to its `copy`.
struct Bout<'a> {
    options: &'a Options,
    input: &'a str,
    world: World,
    link: Link,
    /// For each job, the better peer's bytes and time over those of dagsync.
    ratios: &'a mut BTreeMap<String, Vec<[f64; 2]>>,
}

impl Bout<'_> {
    fn versions(&mut self, ssh: Option<&str>) {
        let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join(self.input.replace(':', "-"));
        inputs::make(self.input, &cache);
        self.run("git init -q --bare -b main source.git; dagsync --store old init; git init -q --bare old.git; mkdir old.out");
        for (version, kind) in [("1", "cold"), ("2", "update")] {
            self.run(&format!(
                "rm -rf files; cp -a '{}' files; dagsync --store source snapshot files --name main
                export GIT_DIR=source.git GIT_WORK_TREE=files; git add -Af; git commit -qm {version}; git repack -adq",
                cache.join(version).display()
            ));
            self.contest(kind, "pull", 3, ssh);
            self.contest(kind, "push", 3, ssh);
            self.run(
                "rm -rf old old.git old.out; mv copy old; mv copy.git old.git; mv copy.out old.out",
            );
        }
    }

    fn history(&mut self, ssh: Option<&str>) {
        self.run("git init -q --bare -b main source.git; dagsync --store old init; git init -q --bare old.git");
        if self.input == "history" {
            workloads::history(&self.world, 10_000);
            self.run("dagsync --store source import main.car; git -C source.git fast-import --quiet < history.git");
        } else {
            self.run(&format!(
                "git -C '{}' push -q $PWD/source.git {REPOSITORY}:refs/heads/main; export GIT_DIR=source.git
                for commit in $(git rev-list --reverse main); do
                    rm -rf files; mkdir files; git archive $commit | tar -xC files
                    dagsync --store source snapshot files --name main --force -m \"$(git log -1 --format=%B $commit)\"
                done",
                env!("CARGO_MANIFEST_DIR")
            ));
        }
        self.run("git -C source.git repack -adfq");
        self.contest("cold", "pull", 2, ssh);
    }

    /// Times the first `tools` of dagsync, git and rsync, by turns.
    fn contest(&mut self, kind: &str, op: &str, tools: usize, ssh: Option<&str>) {
        let far = if op == "pull" { "source" } else { "copy" };
        let same_commit =
            "test $(git -C copy.git rev-parse main) = $(git -C source.git rev-parse main)
            git -C copy.git fsck --connectivity-only";
        let checks = [&same_stores("source", "copy"), same_commit, "diff -r files copy.out"];
        let mut samples = vec![Vec::new(); tools];
        for tool in (0..self.options.runs).flat_map(|_| 0..tools) {
            let suffix = ["", ".git", ".out"][tool];
            self.run(&format!("rm -rf copy{suffix}; cp -a old{suffix} copy{suffix}"));
            let path =
                if (tool, op) == (2, "pull") { "files".into() } else { format!("{far}{suffix}") };
            let server = ssh.is_none().then(|| self.server(tool, &path));
            let url = match (&server, ssh) {
                (Some(server), _) => self.link.to(&server.address),
                (None, ssh) => format!("{}{path}", ssh.unwrap_or_default()),
            };
            let command = self.world.shell(&format!("{SETTINGS}\n{}", client(tool, op, &url)));
            self.link.take();
            let sample = measure::once(&self.world, ":", &command, checks[tool]);
            samples[tool].push(Sample { wire_bytes: self.link.take(), ..sample });
        }

        let results: Vec<_> = samples.into_iter().map(measure::middle).collect();
        let ratio = |of: fn(&Sample) -> f64| {
            results[1..].iter().map(of).fold(f64::MAX, f64::min) / of(&results[0])
        };
        let ratios = [ratio(|sample| sample.wire_bytes as f64), ratio(|sample| sample.seconds)];
        let cell = |tool| match results.get(tool) {
            Some(Sample { wire_bytes, seconds, .. }) => {
                format!("{:.3} | {seconds:.2}", *wire_bytes as f64 / 1e6)
            }
            None => " | ".into(),
        };
        let cells = [0, 1, 2].map(cell).join(" | ");
        println!(
            "| {} | {kind} {op} | {cells} | {:.2}× | {:.2}× |",
            self.input, ratios[0], ratios[1]
        );
        self.ratios.entry(format!("{kind} {op}")).or_default().push(ratios);
    }

    fn server(&self, tool: usize, path: &str) -> Running {
        let module = format!(
            "printf '[m]\\npath = %s\\nuse chroot = no\\nread only = no\\n' $PWD/{path} > rsyncd.conf
            [ $(id -u) != 0 ] || printf 'uid = 0\\ngid = 0\\n' >> rsyncd.conf
            exec rsync --daemon --no-detach --config=rsyncd.conf --address=127.0.0.1 --port=$PORT"
        );
        let git = format!(
            "{SETTINGS}\nexec \"$(git --exec-path)/git-daemon\" --export-all --enable=receive-pack --base-path=. --listen=127.0.0.1 --port=$PORT"
        );
        match tool {
            0 => self.world.serve(&format!("{path} serve --listen 0 --allow push")),
            1 => daemon(self.world.shell(&git), "git", path),
            _ => daemon(self.world.shell(&module), "rsync", "m"),
        }
    }

    fn run(&self, script: &str) {
        succeeds(&mut self.world.shell(&format!("{SETTINGS}\n{script}")));
    }
}

fn client(tool: usize, op: &str, url: &str) -> String {
    // rsync has no ssh URLs.
    let (shell, place) =
        match url.strip_prefix("ssh://127.0.0.1:").and_then(|rest| rest.split_once('/')) {
            Some((port, path)) => {
                (format!("-e \"$DAGSYNC_SSH -p {port}\""), format!("127.0.0.1:/{path}"))
            }
            None => (String::new(), url.into()),
        };
    match (tool, op) {
        (0, "pull") => format!("dagsync --store copy pull {url}"),
        (0, _) => format!("dagsync --store source push {url}"),
        (1, "pull") => format!("git --git-dir copy.git fetch -q {url} main:main"),
        (1, _) => format!("git --git-dir source.git push -q {url} main"),
        (_, "pull") => format!("rsync -rlcz --delete {shell} {place}/ copy.out"),
        _ => format!("rsync -rlcz --delete {shell} files/ {place}/"),
    }
}
