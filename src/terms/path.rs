//! Paths into a DAG.

use alloc::sync::Arc;
use core::{fmt, str::FromStr};

use super::PeerText;

/// `/`, or `/`-led segments of which none is empty, `.` or `..`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Path(Arc<str>);

impl Path {
    /// Checks `text`.
    pub fn new(text: &str) -> Result<Self, InvalidPath> {
        let path = Self(text.into());
        let valid = text.starts_with('/') && !path.segments().any(|s| matches!(s, "" | "." | ".."));
        if valid { Ok(path) } else { Err(InvalidPath) }
    }

    /// The text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The segments, of which `/` has none.
    pub fn segments(&self) -> impl Iterator<Item = &str> {
        (self.0.len() > 1).then(|| self.0.split('/').skip(1)).into_iter().flatten()
    }
}

impl FromStr for Path {
    type Err = InvalidPath;

    fn from_str(text: &str) -> Result<Self, InvalidPath> {
        Self::new(text)
    }
}

/// A segment may hold anything, so a path is shown as [`PeerText`].
impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        PeerText::new(&self.0).fmt(f)
    }
}

/// Some text is not a [`Path`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a path starts with `/`, and has no empty, `.` or `..` segment")]
#[non_exhaustive]
pub struct InvalidPath;
