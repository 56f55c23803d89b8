//! The options before the command, and the values that several commands take.

use std::time::Duration;

use clap::Parser;
use clap::builder::{OsStringValueParser, TypedValueParser};
use dagsync::{Formats, HashFn, InvalidPath, Name, Path, Target};

use crate::commands::Command;
use crate::stores::Location;

pub(crate) const DEFAULT_STORE: &str = ".dagsync";

/// Fetch and push for Merkle DAGs.
///
/// Exit status: 0 done, 1 failed, 2 wrong usage, 3 finished but some name or file was refused.
#[derive(Parser)]
#[command(name = "dagsync", version)]
pub(crate) struct Args {
    /// The store to work on
    #[arg(
        long,
        global = true,
        env = "DAGSYNC_STORE",
        default_value = DEFAULT_STORE,
        help_heading = "Global options"
    )]
    #[arg(value_parser = OsStringValueParser::new().try_map(Location::parse))]
    pub(crate) store: Location,
    /// Print the result, or the error, as one JSON document
    #[arg(long, global = true, help_heading = "Global options")]
    pub(crate) json: bool,
    /// Print only listings and errors
    #[arg(long, short, global = true, help_heading = "Global options")]
    pub(crate) quiet: bool,
    #[command(subcommand)]
    pub(crate) command: Command,
}

/// A path in a tree. The slashes that people leave off or add on are forgiven.
pub(crate) fn path(text: &str) -> Result<Path, InvalidPath> {
    format!("/{}", text.trim_start_matches("./").trim_matches('/')).parse()
}

/// A name to bind. One that reads as a CID could never be given as a target.
pub(crate) fn new_name(text: &str) -> Result<Name, String> {
    match text.parse() {
        Ok(Target::Name(name)) => Ok(name),
        Ok(Target::Cid(_)) => Err("this is a CID, where a name is expected".into()),
        Err(invalid) => Err(invalid.to_string()),
    }
}

pub(crate) fn hash(text: &str) -> Result<HashFn, &'static str> {
    Formats::default().hash(text).ok_or("expected sha2-256, sha2-512, blake3 or blake2b-256")
}

/// A number of bytes, such as `64MiB` or `1.5G`.
pub(crate) fn size<T: TryFrom<u64>>(text: &str) -> Result<T, &'static str> {
    let bytes = parse_size::parse_size(text).ok().filter(|&bytes| bytes > 0);
    bytes
        .and_then(|bytes| bytes.try_into().ok())
        .ok_or("expected a size such as 4096, 64MiB or 2GB")
}

/// A span of time, such as `90`, `10s`, `5m` or `14d`.
pub(crate) fn duration(text: &str) -> Result<Duration, &'static str> {
    let spelled = || {
        let days = jiff::SpanRelativeTo::days_are_24_hours();
        text.parse::<jiff::Span>().ok()?.to_duration(days).ok()?.try_into().ok()
    };
    let seconds = text.parse::<u32>().ok().map(|seconds| Duration::from_secs(seconds.into()));
    seconds.or_else(spelled).ok_or("expected a time such as 90, 10s, 5m or 14d")
}

/// Zero turns a timeout off.
pub(crate) fn timeout(duration: Duration) -> Option<Duration> {
    Some(duration).filter(|duration| !duration.is_zero())
}
