//! What a client asks for and what a server allows, as plain data.

use alloc::{collections::BTreeMap, string::ToString, vec::Vec};

use core::num::NonZeroU64;

use cid::Cid;

use crate::dag::Commit;
use crate::error::{Denied, Error, NotFound};
use crate::format::{Name, Path, Pattern, Selection, Target};
use crate::machine::Config;
use crate::wire::Bloom;

/// The options of [`Session::pull`](crate::Machine::pull).
///
/// ```
/// use dagsync::{Mirror, Pull, Selection};
///
/// let options = Pull::names("backups/*".parse()?).force(Selection::all()).mirror(Mirror::On);
/// # Ok::<(), dagsync::InvalidName>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Pull {
    /// The remote names to adopt. A plain name that the remote lacks is an error, or in a mirror
    /// a deletion.
    pub select: Selection,
    /// More to fetch, under local names of the host's choice.
    pub fetch: Vec<Fetch>,
    /// Remote names to fetch under other local ones: see [`rename`](Self::rename).
    pub renamed: Vec<(Pattern, Pattern)>,
    /// The local names that may move other than by fast-forward.
    pub force: Selection,
    /// Whether to delete selected names that the remote lacks.
    pub mirror: Mirror,
    /// Which local blocks to tell the remote about, beyond those under names.
    pub filter: Filter,
    /// Trust nothing local: hash all that the selected names reach, and fetch what is damaged or
    /// absent.
    pub repair: bool,
    /// Fetch the trees of just so many levels of each history, which may deepen a thin name:
    /// `u64::MAX` fetches all that the remote has. By default each new revision comes with its tree.
    pub depth: Option<NonZeroU64>,
    /// Take names whose links lead out of them.
    pub partial: bool,
    /// Report what would change, and change nothing.
    pub dry_run: bool,
    /// Capabilities, limits and formats.
    pub config: Config,
}

impl Pull {
    /// Pulls every name.
    pub fn all() -> Self {
        Self::names(Selection::all())
    }

    /// Pulls no name. The [`Report`](crate::Report) still lists what the remote has.
    pub fn nothing() -> Self {
        Self::names(Selection::none())
    }

    /// Pulls the selected names.
    pub fn names(select: Selection) -> Self {
        Self {
            select,
            fetch: Vec::new(),
            renamed: Vec::new(),
            force: Selection::none(),
            mirror: Mirror::Off,
            filter: Filter::Orphans,
            repair: false,
            depth: None,
            partial: false,
            dry_run: false,
            config: Config::default(),
        }
    }

    /// Also binds `name` to the remote's `target`, or to what `path` leads to under it.
    #[must_use]
    pub fn fetch(mut self, name: Name, target: impl Into<Target>, path: Option<Path>) -> Self {
        self.fetch.push(Fetch { name, target: target.into(), path, commit: None });
        self
    }

    /// Also makes what `path` leads to under the remote's `target` the next tree of `name`.
    ///
    /// A part of a tree has no history of its own, so this is how a name follows one without force.
    #[must_use]
    pub fn follow(
        mut self,
        name: Name,
        target: impl Into<Target>,
        path: Path,
        commit: Commit,
    ) -> Self {
        let (path, commit) = (Some(path), Some(commit));
        self.fetch.push(Fetch { name, target: target.into(), path, commit });
        self
    }

    /// Also fetches each name that `remote` matches, as `local` with what the `*` stands for. With
    /// `*` and `phone/*`, the remote's `notes` becomes `phone/notes`.
    #[must_use]
    pub fn rename(mut self, remote: Pattern, local: Pattern) -> Self {
        self.renamed.push((remote, local));
        self
    }

    /// Leaves out what the source lacks, where that would be an error and nothing is at stake.
    pub(super) fn drop_absent(
        &mut self,
        source: &BTreeMap<Name, Cid>,
        local: &BTreeMap<Name, Cid>,
    ) {
        let is_there = |it: &Pattern| it.name().is_none_or(|name| source.contains_key(&name));
        let stays = |it: &&Pattern| match (self.mirror, it.name()) {
            (Mirror::Off, _) => is_there(it),
            (Mirror::On, None) => source.keys().chain(local.keys()).any(|name| it.matches(name)),
            _ => true,
        };
        self.select = self.select.patterns().iter().filter(stays).cloned().collect();
        self.renamed.retain(|(remote, _)| is_there(remote));
        self.fetch.retain(|fetch| fetch.target.start(source).is_ok());
    }
}

/// The options of [`Session::push`](crate::Machine::push).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Push {
    /// The local names to send. A plain name that does not exist is an error, or in a mirror a
    /// deletion.
    pub select: Selection,
    /// The names that may move other than by fast-forward, if the server allows it.
    pub force: Selection,
    /// Whether to delete selected names that only the remote has, if the server allows it.
    pub mirror: Mirror,
    /// Have the server hash all that the selected names reach there, and send what is damaged or
    /// absent.
    pub repair: bool,
    /// Ask the server to take names whose links lead out of them.
    pub partial: bool,
    /// Report what would change if the server allowed it all, and change nothing.
    pub dry_run: bool,
    /// Capabilities, limits and formats.
    pub config: Config,
}

impl Push {
    /// Pushes every name.
    pub fn all() -> Self {
        Self::names(Selection::all())
    }

    /// Pushes the selected names.
    pub fn names(select: Selection) -> Self {
        let (force, config) = (Selection::none(), Config::default());
        Self {
            select,
            force,
            mirror: Mirror::Off,
            repair: false,
            partial: false,
            dry_run: false,
            config,
        }
    }
}

/// What [`Session::serve`](crate::Machine::serve) lets a client do.
///
/// The default exposes every name, read-only.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Policy {
    /// The names that the client can see and change. All that only others reach looks absent.
    pub expose: Selection,
    /// Whether the client may create names and fast-forward them.
    pub push: bool,
    /// Whether a push may move a name other than by fast-forward.
    pub force: bool,
    /// Whether a push may delete names.
    pub delete: bool,
    /// Whether a push may give a name holes: thin history, or links that lead out of it.
    pub partial: bool,
    /// Whether to serve any stored ref, even one that no exposed name reaches.
    pub any_ref: bool,
    /// Which blocks to tell a push client about. [`Filter::Orphans`] stands for what earlier cut
    /// pushes delivered, and is all that is told unless every name is exposed.
    pub filter: Filter,
    /// The most clients that may watch the store at once. The default is 2,048.
    pub watchers: usize,
    /// Capabilities, limits and formats.
    pub config: Config,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            expose: Selection::all(),
            push: false,
            force: false,
            delete: false,
            partial: false,
            any_ref: false,
            watchers: 2048,
            filter: Filter::Orphans,
            config: Config::default(),
        }
    }
}

macro_rules! setters {
    ($type:ident { $($field:ident: $value:ty),* }) => {
        impl $type {$(
            #[doc = concat!("Sets the field `", stringify!($field), "`.")]
            #[must_use]
            pub fn $field(self, $field: $value) -> Self {
                Self { $field, ..self }
            }
        )*}
    };
}

setters!(Pull {
    force: Selection,
    mirror: Mirror,
    filter: Filter,
    repair: bool,
    depth: Option<NonZeroU64>,
    partial: bool,
    dry_run: bool,
    config: Config
});
setters!(Push {
    force: Selection,
    mirror: Mirror,
    repair: bool,
    partial: bool,
    dry_run: bool,
    config: Config
});
setters!(Policy {
    expose: Selection,
    push: bool,
    force: bool,
    delete: bool,
    partial: bool,
    any_ref: bool,
    watchers: usize,
    filter: Filter,
    config: Config
});

/// Something to pull under a local name of the host's choice.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Fetch {
    /// The local name.
    pub name: Name,
    /// A remote name, or a CID that one reaches.
    pub target: Target,
    /// A path under the target. `/` is a revision's tree without its history.
    pub path: Option<Path>,
    /// Whether to wrap the result in a local revision, and what that says.
    pub commit: Option<Commit>,
}

impl Fetch {
    /// One for each of the source's names that `remote` matches.
    pub(super) fn renamed(
        (remote, local): &(Pattern, Pattern),
        source: &BTreeMap<Name, Cid>,
    ) -> Result<Vec<Self>, Error> {
        let unfit = || Denied::Renaming(remote.to_string(), local.to_string());
        let fetch = |name, target: &Name| Self {
            name,
            target: target.clone().into(),
            path: None,
            commit: None,
        };
        match [remote, local].map(|pattern| (pattern.name(), pattern.as_str().strip_suffix('*'))) {
            [(Some(remote), _), (Some(local), _)] => Ok([fetch(local, &remote)].into()),
            [(_, Some(from)), (_, Some(to))] => {
                let rename = |name: &Name| {
                    let local = [to, name.as_str().strip_prefix(from)?].concat().parse();
                    Some(local.map(|local| fetch(local, name)).map_err(|_| unfit().into()))
                };
                source.keys().filter_map(rename).collect()
            }
            _ => Err(unfit().into()),
        }
    }
}

/// Whether the sink deletes selected names that the source lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mirror {
    /// It never deletes.
    #[default]
    Off,
    /// It deletes, but a wildcard that matches nothing at the source fails the session: an empty
    /// source is more often a mistake than a wish.
    On,
    /// It deletes, even if that empties a wildcard.
    AllowEmpty,
}

impl Mirror {
    /// Checks that each pattern of a client's selection means something at the source.
    pub(super) fn check(
        self,
        select: &Selection,
        source: &BTreeMap<Name, Cid>,
    ) -> Result<(), Error> {
        select.patterns().iter().try_for_each(|pattern| match (self, pattern.name()) {
            (Self::Off, Some(name)) if !source.contains_key(&name) => {
                Err(NotFound::Name(name).into())
            }
            (Self::On, None) if !source.keys().any(|name| pattern.matches(name)) => {
                Err(Denied::EmptyMirror(pattern.to_string()).into())
            }
            _ => Ok(()),
        })
    }
}

/// Which blocks a sink describes in its Bloom filter. The source learns a sketch of them.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Filter {
    /// The store's orphans, so that a cut transfer resumes.
    #[default]
    Orphans,
    /// Every block, for stores that share data but no history.
    All,
    /// No filter is sent.
    None,
    /// This filter is sent as it is.
    Custom(Bloom),
}
