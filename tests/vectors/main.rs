//! Replays the files in `vectors/`.

#[path = "../common/mod.rs"]
mod common;

mod encodings;
mod rules;
mod sessions;

use std::fs;
use std::path::{Path, PathBuf};

fn path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}

/// Checks that a generated file has this content, or writes it when `vectors/make` asks.
fn assert_up_to_date(file: &Path, content: &str) {
    if std::env::var_os("DAGSYNC_RECORD").is_some() {
        fs::write(file, content).unwrap();
    }
    let stale = "is out of date; if that is meant, run `python3 -B vectors/make`";
    assert!(fs::read_to_string(file).unwrap() == content, "{} {stale}", file.display());
}
