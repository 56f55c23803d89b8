//! Names, and the patterns that select them.

use alloc::{collections::BTreeSet, sync::Arc, vec::Vec};
use core::{cmp::Ordering, fmt, ops::Bound, str::FromStr};

/// The name of a ref: 1 to 255 bytes of UTF-8 with no control character.
///
/// Names sort in the protocol's map order: by length, then bytewise.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Name(Arc<str>);

impl Name {
    /// Checks `text`.
    pub fn new(text: &str) -> Result<Self, InvalidName> {
        if text.is_empty() {
            Err(InvalidName::Empty)
        } else {
            check(text).map(|()| Self(text.into()))
        }
    }

    /// The text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Ord for Name {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.0.len(), &self.0).cmp(&(other.0.len(), &other.0))
    }
}

impl PartialOrd for Name {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// A name, or a prefix followed by `*`.
#[derive(Clone, PartialEq, Eq)]
pub struct Pattern(Arc<str>);

impl Pattern {
    /// Checks `text`.
    pub fn new(text: &str) -> Result<Self, InvalidName> {
        match text.strip_suffix('*') {
            Some(prefix) => check(prefix).map(|()| Self(text.into())),
            None => Name::new(text).map(|name| Self(name.0)),
        }
    }

    /// The text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether the pattern selects `name`.
    pub fn matches(&self, name: &Name) -> bool {
        self.prefix().map_or(self.0 == name.0, |prefix| name.0.starts_with(prefix))
    }

    /// The one name that the pattern selects, unless it is a wildcard.
    pub fn name(&self) -> Option<Name> {
        self.prefix().is_none().then(|| Name(self.0.clone()))
    }

    fn prefix(&self) -> Option<&str> {
        self.0.strip_suffix('*')
    }
}

macro_rules! text_type {
    ($type:ty) => {
        impl FromStr for $type {
            type Err = InvalidName;

            fn from_str(text: &str) -> Result<Self, InvalidName> {
                Self::new(text)
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        impl fmt::Debug for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(&self.0, f)
            }
        }
    };
}

text_type!(Name);
text_type!(Pattern);

fn check(text: &str) -> Result<(), InvalidName> {
    match text.len() {
        256.. => Err(InvalidName::TooLong),
        _ if text.chars().any(char::is_control) => Err(InvalidName::Control),
        _ => Ok(()),
    }
}

/// Why some text is not a [`Name`] or [`Pattern`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidName {
    /// It is empty.
    #[error("a name cannot be empty")]
    Empty,
    /// It has more than 255 bytes.
    #[error("a name cannot be longer than 255 bytes")]
    TooLong,
    /// It holds a control character.
    #[error("a name cannot hold a control character")]
    Control,
}

/// A list of patterns, which selects the names that any of them matches.
///
/// ```
/// let selection = dagsync::Selection::parse(["main", "tags/*"])?;
/// assert!(selection.matches(&"tags/v1".parse()?));
/// assert!(!selection.matches(&"dev".parse()?));
/// # Ok::<(), dagsync::InvalidName>(())
/// ```
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Selection(Arc<Patterns>);

/// A peer chooses both patterns and names, so matching must not try each pair.
#[derive(Default, PartialEq, Eq)]
struct Patterns {
    listed: Vec<Pattern>,
    names: BTreeSet<Name>,
    /// None is a prefix of another, so only the last one not after a name can match it.
    prefixes: BTreeSet<Arc<str>>,
}

impl Selection {
    /// Every name: the pattern `*`.
    pub fn all() -> Self {
        Self::from_iter([Pattern("*".into())])
    }

    /// No name.
    pub fn none() -> Self {
        Self::default()
    }

    /// Checks each pattern.
    pub fn parse(patterns: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, InvalidName> {
        patterns.into_iter().map(|text| Pattern::new(text.as_ref())).collect()
    }

    /// Whether some pattern selects `name`.
    pub fn matches(&self, name: &Name) -> bool {
        self.has_prefix_of(&name.0) || self.0.names.contains(name)
    }

    /// Whether the patterns include `*`.
    pub fn is_all(&self) -> bool {
        self.0.prefixes.contains("")
    }

    /// The patterns, as they were given.
    pub fn patterns(&self) -> &[Pattern] {
        &self.0.listed
    }

    /// What the wildcards start with, in bytewise order. None is a prefix of another.
    pub fn prefixes(&self) -> impl Iterator<Item = &str> {
        self.0.prefixes.iter().map(|prefix| &**prefix)
    }

    /// The other names that it selects, once each. None starts with one of the prefixes.
    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.0.names.iter().filter(|name| !self.has_prefix_of(name.as_str()))
    }

    /// The names that both select.
    pub(crate) fn intersection(&self, other: &Self) -> Self {
        let within = |[these, those]: [&Self; 2]| {
            let covered = |pattern: &&Pattern| match pattern.prefix() {
                Some(prefix) => those.has_prefix_of(prefix),
                None => those.matches(&Name(pattern.0.clone())),
            };
            Vec::from_iter(these.patterns().iter().filter(covered).cloned())
        };
        [[self, other], [other, self]].into_iter().flat_map(within).collect()
    }

    /// A selection of all these names, and perhaps more, with no pattern of over `len + 1` bytes.
    pub(crate) fn widened(&self, len: usize) -> Self {
        let cut =
            |text: &str| Pattern([&text[..text.floor_char_boundary(len)], "*"].concat().into());
        let name = |name: &Name| match name.0.len() > len {
            true => cut(&name.0),
            false => Pattern(name.0.clone()),
        };
        let wide = Self::from_iter(self.prefixes().map(cut).chain(self.names().map(name)));
        wide.prefixes().map(cut).chain(wide.names().map(name)).collect()
    }

    fn has_prefix_of(&self, text: &str) -> bool {
        let up_to_text = (Bound::Unbounded, Bound::Included(text));
        let nearest = self.0.prefixes.range::<str, _>(up_to_text).next_back();
        nearest.is_some_and(|prefix| text.starts_with(&**prefix))
    }
}

/// A name that ends in `*` becomes a wildcard, which matches it and more.
impl From<Name> for Pattern {
    fn from(name: Name) -> Self {
        Self(name.0)
    }
}

impl FromIterator<Pattern> for Selection {
    fn from_iter<I: IntoIterator<Item = Pattern>>(patterns: I) -> Self {
        let listed: Vec<_> = patterns.into_iter().collect();
        let mut prefixes: Vec<_> = listed.iter().filter_map(Pattern::prefix).collect();
        prefixes.sort_unstable();
        prefixes.dedup_by(|longer, shorter| longer.starts_with(*shorter));
        let prefixes = prefixes.into_iter().map(Arc::from).collect();
        let names = listed.iter().filter_map(Pattern::name).collect();
        Self(Arc::new(Patterns { listed, names, prefixes }))
    }
}

impl From<Pattern> for Selection {
    fn from(pattern: Pattern) -> Self {
        Self::from_iter([pattern])
    }
}

impl FromStr for Selection {
    type Err = InvalidName;

    fn from_str(pattern: &str) -> Result<Self, InvalidName> {
        Self::parse([pattern])
    }
}

impl fmt::Debug for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.listed.fmt(f)
    }
}
