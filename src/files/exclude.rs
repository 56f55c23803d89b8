//! The patterns that keep files out of a snapshot.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::error::PeerText;

/// The file whose lines apply to the directory that holds it.
pub(super) const IGNORE_FILE: &str = ".dagsyncignore";

/// What to leave out, by the rules of `.gitignore`.
///
/// As in git, globs come first, then the nearest `.dagsyncignore`, and last the added files.
#[derive(Clone, Debug)]
pub struct Exclude {
    globs: Globs,
    files: Globs,
}

#[derive(Clone, Debug)]
struct Globs {
    lines: Vec<String>,
    matcher: Gitignore,
}

impl Default for Exclude {
    fn default() -> Self {
        Self::from_lines(Default::default())
    }
}

impl Exclude {
    /// Compiles `globs`. Each reads as a line of `.gitignore` does, except that `{a,b}` is either
    /// word, `./` is the top, and none is a comment.
    pub fn new(globs: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, InvalidGlob> {
        let mut lines = Vec::new();
        for glob in globs {
            let line = match glob.as_ref() {
                glob if glob.starts_with('#') => format!("\\{glob}"),
                glob if glob.starts_with("./") => glob[1..].into(),
                glob => glob.into(),
            };
            builder().add_line(None, &line).map_err(|error| {
                let cause = match error {
                    ignore::Error::Glob { err, .. } => err,
                    other => other.to_string(),
                };
                InvalidGlob { glob: PeerText::new(glob.as_ref()), cause: PeerText::new(&cause) }
            })?;
            lines.push(line);
        }
        Ok(Self { globs: Globs::new(lines)?, ..Self::default() })
    }

    /// Adds the content of a file in the format of `.gitignore`, to apply from the top.
    pub fn add_file(&mut self, content: &[u8]) -> Result<(), InvalidGlob> {
        self.files = Globs::new(self.files.lines.iter().cloned().chain(lines(content)).collect())?;
        Ok(())
    }

    /// All that [`from_lines`](Self::from_lines) needs.
    pub(super) fn to_lines(&self) -> [Vec<String>; 2] {
        [self.globs.lines.clone(), self.files.lines.clone()]
    }

    pub(super) fn from_lines(lines: [Vec<String>; 2]) -> Self {
        let none = || Globs { lines: Vec::new(), matcher: Gitignore::empty() };
        let [globs, files] = lines.map(|lines| Globs::new(lines).unwrap_or_else(|_| none()));
        Self { globs, files }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.globs.matcher.is_empty() && self.files.matcher.is_empty()
    }

    /// Whether it leaves out the directory at `path`, or one above that.
    pub(super) fn covers(&self, path: &Path) -> bool {
        path.ancestors().any(|it| it != Path::new("") && self.matches(None, "".as_ref(), it, true))
    }

    /// Whether the entry `name` is left out of `parent`, a path from the top of the snapshot.
    pub(super) fn matches(
        &self,
        ignores: Option<&Ignores>,
        parent: &Path,
        name: &Path,
        is_directory: bool,
    ) -> bool {
        if self.is_empty() && ignores.is_none() {
            return false;
        }
        let path = parent.join(name);
        let nearest = std::iter::successors(ignores, |ignores| ignores.above.as_deref())
            .map(|it| (&it.rules, path.strip_prefix(&it.directory).unwrap_or(&path)));
        let all = [(&self.globs, &*path)].into_iter().chain(nearest).chain([(&self.files, &*path)]);
        let mut verdicts = all.map(|(rules, path)| rules.matcher.matched(path, is_directory));
        verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }
}

/// The ignore files of a directory and of those above it.
pub(super) struct Ignores {
    directory: PathBuf,
    rules: Globs,
    above: Option<Arc<Self>>,
}

impl Ignores {
    pub(super) fn new(
        directory: &Path,
        content: &[u8],
        above: Option<Arc<Self>>,
    ) -> Result<Arc<Self>, InvalidGlob> {
        let rules = Globs::new(lines(content).collect())?;
        Ok(Arc::new(Self { directory: directory.into(), rules, above }))
    }
}

impl Globs {
    /// As in git, a line that is no pattern matches nothing.
    fn new(lines: Vec<String>) -> Result<Self, InvalidGlob> {
        let mut builder = builder();
        lines.iter().for_each(|line| _ = builder.add_line(None, line));
        let matcher = builder.build().map_err(|error| InvalidGlob {
            glob: PeerText::new(&lines.join(" ")),
            cause: PeerText::new(&error.to_string()),
        })?;
        Ok(Self { lines, matcher })
    }
}

fn builder() -> GitignoreBuilder {
    let mut builder = GitignoreBuilder::new(".");
    builder.allow_unclosed_class(false);
    builder
}

/// The lines of a file. Braces mean nothing to git, so they are escaped.
fn lines(content: &[u8]) -> impl Iterator<Item = String> + use<> {
    let (mut text, mut escaped) = (String::new(), false);
    for c in String::from_utf8_lossy(content).trim_start_matches('\u{feff}').chars() {
        text.extend((matches!(c, '{' | '}') && !escaped).then_some('\\'));
        text.push(c);
        escaped = c == '\\' && !escaped;
    }
    text.lines().map(String::from).collect::<Vec<_>>().into_iter()
}

/// Some text is not a glob.
#[derive(Clone, Debug, thiserror::Error)]
#[error("\"{glob}\" is not a valid glob: {cause}")]
pub struct InvalidGlob {
    glob: PeerText,
    cause: PeerText,
}
