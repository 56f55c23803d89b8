//! `conform` and `conform-peer`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use dagsync::blocking::Duplex;
use dagsync::conformance::{self, Judgement, Player, Role, Vector};
use serde_json::json;

use crate::failure::{Doing, Failure};
use crate::{Context, Exit, Outcome, args, ui};

#[derive(clap::Args)]
pub(crate) struct Conform {
    /// The `vectors` directory, or one session in it
    vectors: PathBuf,
    /// How long one run may take; 0 waits forever
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = args::duration)]
    timeout: Duration,
    /// The program to test, which is run as COMMAND VECTOR ROLE RESULT.json
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl Conform {
    pub(crate) fn run(self, Context { ui, .. }: &Context) -> Outcome {
        let command = (self.command[0].as_os_str(), &self.command[1..]);
        let timeout = args::timeout(self.timeout).unwrap_or(Duration::MAX);
        let (mut passed, mut skipped, mut failed) = (0, 0, Vec::new());
        for file in conformance::sessions(&self.vectors).map_err(Failure::new)? {
            for role in Vector::open(&file).map_err(Failure::new)?.roles() {
                match conformance::judge(&file, role, command, timeout).map_err(Failure::new)? {
                    Judgement::Passed => passed += 1,
                    Judgement::Skipped => skipped += 1,
                    Judgement::Failed(why) => failed.push((file.display().to_string(), role, why)),
                }
            }
        }

        let failures = failed.iter().map(|(vector, role, difference)| {
            json!({ "vector": vector, "role": role.to_string(), "difference": difference })
        });
        ui.listing(
            || json!({ "passed": passed, "skipped": skipped, "failed": Vec::from_iter(failures) }),
            |out| {
                for (vector, role, difference) in &failed {
                    writeln!(out, "FAILED {} as {role}", ui::inert(vector))?;
                    difference
                        .lines()
                        .try_for_each(|line| writeln!(out, "  {}", ui::inert(line)))?;
                }
                writeln!(out, "{passed} passed, {} failed, {skipped} skipped", failed.len())
            },
        )?;
        // A program that skips everything has shown nothing.
        Ok(if failed.is_empty() && passed > 0 { Exit::Done } else { Exit::Failed })
    }
}

#[derive(clap::Args)]
pub(crate) struct Peer {
    /// A session vector
    vector: PathBuf,
    /// The side to play
    #[arg(value_parser = PossibleValuesParser::new(["client", "server"])
        .map(|role| if role == "client" { Role::Client } else { Role::Server }))]
    role: Role,
    /// Where to write the outcome and the final store
    result: PathBuf,
}

impl Peer {
    pub(crate) fn run(self) -> Outcome {
        let vector = Vector::open(&self.vector).map_err(Failure::new)?;
        let player = Player::new(vector.sides(self.role).0).map_err(Failure::new)?;
        let ending = json!(player.play(Duplex(io::stdin(), io::stdout())));
        fs::write(&self.result, ending.to_string())
            .doing(format_args!("write {:?}", self.result))?;
        Ok(Exit::Done)
    }
}
