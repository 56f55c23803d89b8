//! `diff`, `merge` and `revert`.

use std::io::{self, Write};

use dagsync::error::Escaped;
use dagsync::job::{self, Clash, ClashKind, Commit, Merged, OnConflict};
use dagsync::{Change, Conflict, Name, Path, Status, Store, Target, blocking};
use serde_json::{Value, json};

use crate::ui::{self, quoted};
use crate::{Context, Exit, Outcome, args, tuning};

#[derive(clap::Args)]
pub(crate) struct Diff {
    /// The old tree: a name or a CID, perhaps followed by ~N
    #[arg(value_name = "A")]
    old: Target,
    /// The new tree
    #[arg(value_name = "B")]
    new: Target,
    /// Compare only what this path leads to
    #[arg(long, value_parser = args::path)]
    path: Option<Path>,
}

impl Diff {
    pub(crate) fn run(self, context: &Context) -> Outcome {
        let diff = job::diff(self.old, self.new, self.path, tuning::config());
        let diff = blocking::local(diff, &context.store.open()?)?;
        context.ui.listing(
            || json!({ "differences": ui::differences_json(diff.iter()) }),
            |out| ui::write_differences(out, diff.iter()),
        )?;
        Ok(Exit::Done)
    }
}

/// A path in a tree, with each byte that is not text as `\xNN`. The top is `.`.
fn path_text(path: &[u8]) -> String {
    if path.is_empty() { ".".into() } else { ui::text(path) }
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Policy {
    /// Change nothing, and list the files
    Refuse,
    /// Take the version of this store's name
    Ours,
    /// Take the other version
    Theirs,
    /// Take ours, and put theirs beside it as NAME.theirs.EXT
    Both,
}

#[derive(clap::Args)]
pub(crate) struct Merge {
    /// The name to move; its files are ours
    name: Name,
    /// A name or a CID; its files are theirs
    other: Target,
    /// What to do with a file that both sides changed
    #[arg(long, value_name = "CHOICE", default_value = "refuse")]
    on_conflict: Policy,
    /// A description for the merge
    #[arg(long, short, value_name = "TEXT")]
    message: Option<String>,
}

impl Merge {
    pub(crate) fn run(self, context: &Context) -> Outcome {
        let again =
            format!("{} merge {} {}", context.program(), quoted(&self.name), quoted(&self.other));
        let message = self.message.unwrap_or_else(|| format!("Merge {}", self.other));
        let options = job::Merge::new(self.name, self.other);
        let merged = [merge(&context.store.open()?, options, self.on_conflict, message)?];
        let changes = [merged[0].change.clone()];
        context.ui.summary(
            || json!({ "changes": ui::changes_json(&changes), "merges": merges_json(&merged) }),
            |out| ui::write_changes(out, &changes).and_then(|()| write_merges(out, &merged)),
        )?;
        Ok(super::refusals(&context.ui, &changes, |change| match merged[0].clashes.len() {
            0 => refusal(context, change),
            _ => clash_refusal(&merged[0], &again),
        }))
    }
}

pub(super) fn merge(
    store: &impl Store,
    mut options: job::Merge,
    policy: Policy,
    message: String,
) -> Result<Merged, dagsync::Error> {
    options.on_conflict = match policy {
        Policy::Refuse => OnConflict::Refuse,
        Policy::Ours => OnConflict::Ours,
        Policy::Theirs => OnConflict::Theirs,
        Policy::Both => OnConflict::Both,
    };
    (options.commit, options.config) = (commit(Some(message)), tuning::config());
    blocking::local(job::merge(options), store)
}

pub(super) fn commit(msg: Option<String>) -> Commit {
    Commit { msg, time: Some(ui::now()) }
}

/// The word for a clash in JSON, and its words for people.
fn clash_words(clash: &Clash) -> (&'static str, &'static str) {
    match clash.kind {
        ClashKind::WeDeleted => ("we-deleted", "we deleted it, and they changed it"),
        ClashKind::TheyDeleted => ("they-deleted", "they deleted it, and we changed it"),
        ClashKind::FileAndDirectory => ("file-and-directory", "one has a file, one a directory"),
        ClashKind::DirectoryMode => ("directory-mode", "both changed the mode of this directory"),
        _ => ("both-changed", "both changed it"),
    }
}

pub(super) fn merges_json(merges: &[Merged]) -> Value {
    let clash = |clash: &Clash| {
        let copy = clash.copy.as_deref().map(path_text);
        json!({ "path": path_text(&clash.path), "kind": clash_words(clash).0, "copy": copy })
    };
    let merge = |merged: &Merged| {
        json!({
            "name": merged.change.name.as_str(),
            "committed": merged.committed,
            "conflicts": merged.clashes.iter().map(clash).collect::<Value>(),
        })
    };
    merges.iter().map(merge).collect()
}

/// A line for each merge that was made, and for each clash.
pub(super) fn write_merges(out: &mut dyn Write, merges: &[Merged]) -> io::Result<()> {
    for Merged { change, committed, clashes, .. } in merges {
        for clash in clashes {
            let copy = clash.copy.as_deref().map(|copy| format!("; theirs is {}", path_text(copy)));
            let (path, copy) = (path_text(&clash.path), copy.unwrap_or_default());
            writeln!(out, "C\t{}\t{}{}", Escaped(&path), clash_words(clash).1, Escaped(&copy))?;
        }
        if *committed {
            let conflicts = ui::count(clashes.len() as u64, "conflict");
            writeln!(out, "merged {}, with {conflicts}", Escaped(change.name.as_str()))?;
        }
    }
    Ok(())
}

/// Why a merge was refused. `again` is the command that tried it.
pub(super) fn clash_refusal(merged: &Merged, again: &str) -> String {
    let count = ui::count(merged.clashes.len() as u64, "conflict");
    match merged.clashes.first() {
        Some(Clash {
            path, kind: ClashKind::BothChanged | ClashKind::FileAndDirectory, ..
        }) if path.is_empty() => {
            format!(
                "not merged, because both sides changed the top of the tree itself; keep ours with \
                 `{again} --on-conflict ours`, or choose theirs"
            )
        }
        first => format!(
            "not merged, because of {count}, as in {}; keep both versions with \
             `{again} --on-conflict both`, or choose ours or theirs",
            path_text(first.map_or(&[], |clash| &clash.path))
        ),
    }
}

/// Why a command that moves a local name to a local target did not.
pub(super) fn refusal(context: &Context, change: &Change) -> String {
    let (Status::Conflict(conflict), Some(new)) = (change.status, change.new) else {
        return "kept, because it moved meanwhile".into();
    };
    let run = |verb| format!("{} {verb} {} {new}", context.program(), quoted(&change.name));
    let (why, way_out) = match conflict {
        Conflict::Ahead => (
            "it is ahead of the new target",
            format!("go back to that tree with `{}`", run("revert")),
        ),
        Conflict::Diverged => {
            ("it and the new target have diverged", format!("join them with `{}`", run("merge")))
        }
        _ => (
            "it points elsewhere, and only a revision can follow another",
            format!("make that its next tree with `{}`", run("revert")),
        ),
    };
    format!("not moved, because {why}; {way_out}, or overwrite it with `{} --force`", run("bind"))
}

#[derive(clap::Args)]
pub(crate) struct Revert {
    /// The name to move
    name: Name,
    /// A name or a CID, perhaps followed by ~N, whose tree the new revision takes
    target: Target,
    /// A description for that revision
    #[arg(long, short, value_name = "TEXT")]
    message: Option<String>,
}

impl Revert {
    pub(crate) fn run(self, context: &Context) -> Outcome {
        let message = self.message.unwrap_or_else(|| format!("Revert to {}", self.target));
        let revert = job::revert(self.name, self.target, commit(Some(message)), tuning::config());
        super::names::show(context, &[blocking::local(revert, &context.store.open()?)?])
    }
}
