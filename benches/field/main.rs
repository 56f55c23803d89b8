//! Times the real `dagsync` binary beside git, rsync and kubo, and on inputs of many shapes.
//!
//!     cargo bench --features cli --bench field -- [real] [peers] [sweep] [scale] [--runs N] [--only TEXT]
//!
//! It needs Linux, GNU time, git, rsync, kubo, pip and sshd, and 15 GB free in `$TMPDIR`.

#![allow(dead_code, reason = "the helpers of the tests do more than is needed here")]

#[path = "../../tests/common/mod.rs"]
mod common;
#[path = "../../tests/cli/sshd.rs"]
mod sshd;
#[path = "../../tests/cli/world.rs"]
mod world;

mod chart;
mod floors;
mod inputs;
mod measure;
mod peers;
mod real;
mod relay;
mod scale;
mod sweep;
mod workloads;

use std::path::PathBuf;

use clap::Parser;

const REAL_INPUTS: &str =
    "django:5.1.4:5.2,numpy:2.1.2:2.1.3,botocore:1.35.60:1.35.70,csv,sqlite,repository";

#[derive(Parser)]
struct Options {
    /// The parts to run; the default is all
    parts: Vec<Part>,
    /// Runs of each command, of which the median counts
    #[arg(long, default_value = "5")]
    runs: usize,
    /// Run only the groups whose name holds this
    #[arg(long, default_value = "")]
    only: String,
    /// The real inputs: csv, sqlite, repository, history, or PACKAGE:OLD:NEW from PyPI
    #[arg(long, value_delimiter = ',', default_value = REAL_INPUTS)]
    inputs: Vec<String>,
    /// Move the real inputs through ssh
    #[arg(long)]
    ssh: bool,
    /// Draw the comparison with the peers in this SVG file
    #[arg(long)]
    chart: Option<PathBuf>,
    /// Also sweep a store under this s3://BUCKET/PREFIX, with the usual AWS_* settings
    #[arg(long)]
    s3: Option<String>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    /// Real data over a slow link, beside git and rsync
    Real,
    /// Five workloads, beside git, rsync and kubo
    Peers,
    /// Every command and transport, at full size and a tenth
    Sweep,
    /// Many blocks, many commits and many clients
    Scale,
}

impl Options {
    fn wants(&self, group: &str) -> bool {
        group.contains(&self.only)
    }
}

fn main() {
    let options = Options::parse();
    let parts = [
        (Part::Real, real::run as fn(&Options)),
        (Part::Peers, peers::run),
        (Part::Sweep, sweep::run),
        (Part::Scale, scale::run),
    ];
    for (part, run) in parts {
        if options.parts.is_empty() || options.parts.contains(&part) {
            run(&options);
        }
    }
}
