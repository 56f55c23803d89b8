//! The patterns that keep files out of a snapshot.

use std::path::Path;

use globset::{Candidate, GlobBuilder, GlobSet, GlobSetBuilder};

use crate::error::PeerText;

/// Globs that read as the lines of a `.gitignore` do, but without negation.
///
/// One with a `/` before its end matches from the top of the snapshot, and any other at every
/// depth. One that ends in `/` matches only directories.
#[derive(Clone, Debug, Default)]
pub struct Exclude {
    anything: GlobSet,
    directories: GlobSet,
}

impl Exclude {
    /// Compiles `globs`.
    pub fn new(globs: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, InvalidGlob> {
        let (mut anything, mut directories) = (GlobSetBuilder::new(), GlobSetBuilder::new());
        for glob in globs {
            let (set, glob) = match glob.as_ref().strip_suffix('/') {
                Some(glob) => (&mut directories, glob),
                None => (&mut anything, glob.as_ref()),
            };
            let rooted = match glob.strip_prefix("./").or(glob.strip_prefix('/')) {
                Some(rest) => rest.to_owned(),
                None if glob.contains('/') => glob.to_owned(),
                None => format!("**/{glob}"),
            };
            // `**/` alone would match everything.
            if !glob.is_empty() {
                let built = GlobBuilder::new(&rooted).literal_separator(true).build();
                set.add(built.map_err(|error| InvalidGlob::new(glob, &error))?);
            }
        }
        let build = |set: GlobSetBuilder| set.build().map_err(|error| InvalidGlob::new("", &error));
        Ok(Self { anything: build(anything)?, directories: build(directories)? })
    }

    /// Whether the entry `name` is left out of `parent`, a path from the top of the snapshot.
    pub(super) fn matches(&self, parent: &Path, name: &Path, is_directory: bool) -> bool {
        if self.anything.is_empty() && self.directories.is_empty() {
            return false;
        }
        let path = parent.join(name);
        let path = Candidate::new(&path);
        self.anything.is_match_candidate(&path)
            || is_directory && self.directories.is_match_candidate(&path)
    }
}

/// Some text is not a glob.
#[derive(Clone, Debug, thiserror::Error)]
#[error("\"{glob}\" is not a valid glob: {cause}")]
pub struct InvalidGlob {
    glob: PeerText,
    cause: PeerText,
}

impl InvalidGlob {
    fn new(glob: &str, error: &globset::Error) -> Self {
        Self { glob: PeerText::new(glob), cause: PeerText::new(&error.kind().to_string()) }
    }
}
