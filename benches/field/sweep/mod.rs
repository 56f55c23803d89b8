//! Every command and transport, on inputs of many shapes, at full size and at a tenth of it.

mod dags;
mod files;

use crate::measure::{self, Sample, same_stores};
use crate::sshd::with_key;
use crate::turns::{self, Turn};
use crate::world::{World, succeeds};
use crate::{Options, workloads};
use files::Rows;

const GROUPS: [(&str, fn(&mut Sweep<'_>)); 10] = [
    ("large", |it| it.files(Rows::All, |dir, share| workloads::large(dir, 1024.0 * share))),
    ("tables", |it| it.files(Rows::All, |dir, share| workloads::tables(dir, 256.0 * share))),
    ("small", |it| it.files(Rows::All, |dir, share| workloads::small(dir, (1e5 * share) as _))),
    ("one directory", |it| {
        it.files(Rows::Main, |dir, share| workloads::flat(dir, (2e5 * share) as _))
    }),
    ("/usr/share", |it| it.files(Rows::Main, files::copy_usr_share)),
    ("names", |it| it.names()),
    ("chain", |it| it.chain()),
    ("diverged", |it| it.diverged()),
    ("nested merge", |it| {
        it.merge(|i| format!("{:02}/{:02}/{:02}", i / 10_000, i / 100 % 100, i % 100))
    }),
    ("flat merge", |it| it.merge(|i| format!("entry-{i:06}.dat"))),
];

pub(crate) fn run(options: &Options) {
    let mut lanes = vec![(&options.program, 0.1), (&options.program, 1.0)];
    lanes.extend(options.against.iter().map(|program| (program, 1.0)));
    let (heads, rules) = match options.against {
        Some(_) => (" the other, s | over the other |", "--:|--:|"),
        None => ("", ""),
    };
    println!("\n| input | job | a tenth, s | full, s | growth | peak MiB |{heads}");
    println!("|---|---|--:|--:|--:|--:|{rules}");
    for (group, jobs) in GROUPS.into_iter().filter(|(group, _)| options.wants(group)) {
        let rows = turns::take(&lanes, |&(program, share), turn| {
            let (world, share) = (World::new(), share * options.size);
            let mut sweep = Sweep { world, options, share, turn, rows: Vec::new() };
            sweep.world.program.clone_from(program);
            jobs(&mut sweep);
            // Clearing away one world must not disturb the last run in another.
            turn.pass();
            sweep.rows
        });
        for ((job, tenth), (_, full)) in rows[0].iter().zip(&rows[1]) {
            let (tenth, peak, full) = (tenth.seconds, full.peak_kib >> 10, full.seconds);
            let other = match rows.get(2).map(|rows| rows.iter().find(|row| row.0 == *job)) {
                Some(Some((_, it))) => format!(" {:.3} | {:.2}× |", it.seconds, full / it.seconds),
                Some(None) => " | |".into(),
                None => String::new(),
            };
            let growth = full / tenth;
            println!("| {group} | {job} | {tenth:.3} | {full:.3} | {growth:.1}× | {peak} |{other}");
        }
    }
}

/// One program at one size. Rows that an older program may lack come last in their group, so that
/// the others stay in step.
struct Sweep<'a> {
    turn: &'a Turn<'a>,
    world: World,
    options: &'a Options,
    share: f64,
    rows: Vec<(&'static str, Sample)>,
}

impl Sweep<'_> {
    fn count(&self, full: usize) -> usize {
        (full as f64 * self.share) as usize
    }

    fn run(&self, script: &str) {
        succeeds(&mut self.world.shell(script));
    }

    /// Whether the program has `command`, and its help mentions `word`.
    fn has(&self, command: &str, word: &str) -> bool {
        let help = self.world.command(&format!("source {command} --help")).output().unwrap();
        help.status.success() && String::from_utf8_lossy(&help.stdout).contains(word)
    }

    fn time(&mut self, job: &'static str, reset: &str, line: &str, check: &str) -> Sample {
        let mut command = with_key(&self.world, "free", line);
        command.env("SSL_CERT_FILE", self.world.path("nginx/certificate.pem"));
        let run = |_| {
            self.turn.pass();
            measure::once(&self.world, reset, &command, check)
        };
        let sample = measure::middle((0..self.options.runs).map(run).collect());
        self.rows.push((job, sample));
        sample
    }

    /// Times a command that fills the new store `copy` from `source`.
    fn copy(&mut self, job: &'static str, line: &str) -> Sample {
        self.time(job, "rm -rf copy", line, &same_stores("source", "copy"))
    }

    /// Returns the bytes that a pull takes.
    fn transfers(&mut self) -> u64 {
        let server = self.world.serve("source serve --listen 0");
        let pulled = self.copy("pull, TCP", &format!("copy pull {}", server.address));
        self.time("pull, nothing new", ":", &format!("copy pull {}", server.address), ":");
        self.copy("push, path", "source push copy");
        pulled.wire_bytes
    }
}
