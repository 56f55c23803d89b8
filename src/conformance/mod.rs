//! Session vectors, and a judge of other implementations that play them.
//!
//! `vectors/README.md` describes the files, and what a program under test must do.

mod judge;
mod play;
mod transcript;
mod vector;

use std::io;
use std::path::{Path, PathBuf};

pub use judge::{Judgement, judge};
pub use play::{Player, VectorStore};
pub use transcript::{Detail, Transcript};
pub use vector::{Ending, Options, Role, Side, Sieve, State, Vector};

/// Why a vector could not be read or played. It says nothing about the program under test.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum VectorError {
    /// A file or program, named here, could not be used.
    #[error("{0:?}: {1}")]
    Io(PathBuf, io::Error),
    /// A file is not the JSON that it should be.
    #[error("{0:?} is not a session vector: {1}")]
    Json(PathBuf, serde_json::Error),
    /// A value in a vector, shown here, makes no sense.
    #[error("a vector has the invalid value {0:?}")]
    Value(String),
    /// A directory has no vector in it.
    #[error("{0:?} holds no session vectors")]
    Empty(PathBuf),
}

/// The session vectors at `path`, in order: one file, a directory of them, or one with `sessions`.
pub fn sessions(path: &Path) -> Result<Vec<PathBuf>, VectorError> {
    if path.is_file() {
        return Ok(vec![path.into()]);
    }
    let directory = Some(path.join("sessions")).filter(|inner| inner.is_dir());
    let entries = directory.as_deref().unwrap_or(path).read_dir();
    let files = entries.and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<_> = files.map_err(|error| VectorError::Io(path.into(), error))?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "json"));
    files.sort();
    if files.is_empty() { Err(VectorError::Empty(path.into())) } else { Ok(files) }
}
