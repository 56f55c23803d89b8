//! Times the real `dagsync` binary beside git, rsync and kubo, and on inputs of many shapes.
//!
//!     cargo bench --features cli --bench field -- [real] [peers] [sweep] [scale] [live] [OPTIONS]
//!
//! It needs Linux, GNU time, git, rsync, kubo, pip, nginx and sshd, and 15 GB free in `$TMPDIR`.

#![allow(dead_code, reason = "the helpers of the tests do more than is needed here")]

#[path = "../../tests/common/mod.rs"]
mod common;
#[path = "../../tests/cli/nginx.rs"]
mod nginx;
#[path = "../../tests/cli/sshd.rs"]
mod sshd;
#[path = "../../tests/cli/world.rs"]
mod world;

mod chart;
mod floors;
mod inputs;
mod live;
mod measure;
mod peers;
mod real;
mod relay;
mod scale;
mod sweep;
mod turns;
mod workloads;

use std::path::PathBuf;

use clap::Parser;

use world::World;

const REAL_INPUTS: &str =
    "django:5.1.4:5.2,numpy:2.1.2:2.1.3,botocore:1.35.60:1.35.70,csv,sqlite,repository";

#[derive(Parser)]
struct Options {
    /// The parts to run; the default is all
    parts: Vec<Part>,
    /// Runs of each command, of which the median counts
    #[arg(long, default_value = "5")]
    runs: usize,
    /// Run only the groups whose names hold one of these
    #[arg(long, value_delimiter = ',')]
    only: Vec<String>,
    /// Leave out kubo, which takes most of the time of `peers`
    #[arg(long)]
    no_kubo: bool,
    /// Multiply the size of every generated input by this, except for the real ones
    #[arg(long, default_value = "1")]
    size: f64,
    /// The `dagsync` to time
    #[arg(long, default_value = world::BIN, value_parser = program)]
    program: PathBuf,
    /// Also sweep this other `dagsync`, by turns, for the rows that it has
    #[arg(long, value_parser = program)]
    against: Option<PathBuf>,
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
    /// Noise over loopback and daily work, beside git, rsync and kubo
    Peers,
    /// Every command and transport, at full size and a tenth
    Sweep,
    /// Many blocks, many commits and many clients
    Scale,
    /// Watchers, and one name of many
    Live,
}

impl Options {
    fn wants(&self, group: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|text| group.contains(text))
    }

    fn sized(&self, full: usize) -> usize {
        (full as f64 * self.size) as usize
    }

    fn world(&self) -> World {
        let mut world = World::new();
        world.program.clone_from(&self.program);
        world
    }
}

/// Scripts find it on their path.
fn program(path: &str) -> Result<PathBuf, String> {
    match std::fs::canonicalize(path) {
        Ok(path) if path.ends_with("dagsync") => Ok(path),
        Ok(_) => Err("the file must be named dagsync".into()),
        Err(cause) => Err(cause.to_string()),
    }
}

fn main() {
    let options = Options::parse();
    let parts = [
        (Part::Real, real::run as fn(&Options)),
        (Part::Peers, peers::run),
        (Part::Sweep, sweep::run),
        (Part::Scale, scale::run),
        (Part::Live, live::run),
    ];
    for (part, run) in parts {
        if options.parts.is_empty() || options.parts.contains(&part) {
            run(&options);
        }
    }
}
