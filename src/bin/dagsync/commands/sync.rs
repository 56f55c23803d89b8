//! `pull` and `push`.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::ControlFlow;
use std::time::Instant;

use dagsync::job::{Merge, Merged};
use dagsync::net::Watch;
use dagsync::{
    Change, Compression, Conflict, Error, Mirror, Name, Path, Pattern, Report, Selection, Session,
    Status, Store, Swap, Target,
};
use serde_json::json;

use super::history;
use crate::failure::Failure;
use crate::link::{Access, LinkArgs};
use crate::remote::Remote;
use crate::stores::Deferred;
use crate::ui::{self, Ui, quoted};
use crate::{Context, Exit, Outcome, args, hooks, tuning};

#[derive(clap::Args)]
pub(crate) struct Pull {
    #[command(flatten)]
    common: Common,
    /// Fetch one name or CID under this local name, or 'PREFIX*' under 'OTHER*'
    #[arg(long = "as", value_name = "NAME", conflicts_with = "mirror", value_parser = args::new_name)]
    local_name: Option<Name>,
    /// Fetch only what this path leads to; / is the tree without its history
    #[arg(long, requires = "local_name", value_parser = args::path)]
    path: Option<Path>,
    /// Make that the tree of a local revision, so that the name follows it without --force
    #[arg(long, requires = "path", conflicts_with_all = ["dry_run", "force", "merge"])]
    commit: bool,
    /// Merge the names that have diverged, file by file
    #[arg(long, conflicts_with_all = ["dry_run", "force", "mirror"])]
    merge: bool,
    /// What to do with a file that both sides changed
    #[arg(long, value_name = "CHOICE", default_value = "refuse", requires = "merge")]
    on_conflict: history::Policy,
    /// Hash all that the remote's targets reach here, and fetch what is damaged or absent
    #[arg(long, conflicts_with = "dry_run")]
    repair: bool,
    /// Fetch the trees of only the last N revisions, or those that were left out
    #[arg(long, value_name = "N|all", value_parser = super::holes::depth)]
    depth: Option<std::num::NonZeroU64>,
    /// The blocks in one pull, each of which takes 60 bytes of memory [default: 33554432]
    #[arg(long, value_name = "N")]
    max_blocks: Option<usize>,
    /// Keep following the remote, and reconnect when the link is lost
    #[arg(long, conflicts_with = "dry_run")]
    watch: bool,
    /// Run this with sh for each name at the start, and whenever it moves; it gets $DAGSYNC_NAME,
    /// $DAGSYNC_OLD and $DAGSYNC_NEW
    #[arg(long, value_name = "COMMAND", requires = "watch")]
    after: Option<String>,
    #[command(flatten)]
    link: LinkArgs,
}

#[derive(clap::Args)]
pub(crate) struct Push {
    #[command(flatten)]
    common: Common,
    /// Have the remote hash all that these targets reach there, and send what is damaged or absent
    #[arg(long, conflicts_with = "dry_run")]
    repair: bool,
    #[command(flatten)]
    link: LinkArgs,
}

#[derive(clap::Args)]
struct Common {
    /// A store's path, HOST:PATH, unix:PATH, or a tcp://, ssh://, ws://, wss://, http://, https:// or s3:// URL
    #[arg(value_parser = Remote::parser())]
    remote: Remote,
    /// Names, or prefixes followed by *; the default is every name
    #[arg(value_name = "PATTERN")]
    patterns: Vec<Pattern>,
    /// Move names even if that is not a fast-forward
    #[arg(long)]
    force: bool,
    /// Also delete the selected names that the source lacks
    #[arg(long)]
    mirror: bool,
    /// Let --mirror delete all that a wildcard matches
    #[arg(long, requires = "mirror")]
    allow_empty: bool,
    /// Accept names whose links lead out of them
    #[arg(long)]
    partial: bool,
    /// Show what would change, and change nothing
    #[arg(long, short = 'n')]
    dry_run: bool,
    /// Compress and send deltas: auto, off, or a zstd level from 1 to 19
    #[arg(long, value_name = "LEVEL", default_value = "auto")]
    compress: Compression,
}

impl Pull {
    pub(crate) fn run(self, context: &Context) -> Outcome {
        let (common, start) = (&self.common, Instant::now());
        let targets: Vec<_> =
            common.patterns.iter().filter_map(|p| p.as_str().parse::<Target>().ok()).collect();
        let options = self.options(&targets)?;
        let mut options = options
            .force(common.force())
            .mirror(common.mirror())
            .repair(self.repair)
            .depth(self.depth)
            .partial(common.partial)
            .dry_run(common.dry_run);

        options.config = tuning::config();
        options.config.compression = common.compression();
        let limits = &mut options.config.limits;
        limits.blocks = self.max_blocks.unwrap_or(limits.blocks);

        let store = context.store.open_or_defer(None)?;
        if self.watch {
            return self.follow(context, options, &store);
        }
        let pulled = self.link.run(
            &common.remote,
            Access::Read,
            Session::pull(options),
            &store,
            &context.ui,
        );
        let mut report = pulled.map_err(|failure| match (&self.local_name, &targets[..]) {
            (None, [Target::Cid(_)]) => failure.hint("a CID is fetched with --as NAME"),
            (None, [Target::Name(name)]) if name.as_str().contains('~') => {
                failure.hint("an earlier revision is fetched with --as NAME")
            }
            _ => failure,
        })?;
        if !common.dry_run {
            store.created()?;
        }
        self.finish(context, &store, &mut report, Some(start), true)
    }

    fn follow(&self, context: &Context, options: dagsync::Pull, store: &Deferred) -> Outcome {
        let (mut is_first, mut seen) = (true, BTreeMap::new());
        let mut finish = |mut report: Report| -> Result<(), Failure> {
            // That ends the lease under which the store may only now be created.
            store.created().and_then(|_| store.end())?;
            match self.finish(context, store, &mut report, None, is_first) {
                Err(failure) => failure.warn(&context.ui),
                Ok(_) if is_first && report.changes.is_empty() && !context.ui.quiet => {
                    context.ui.notice("the remote has no such name yet, so this waits for one");
                }
                Ok(_) => {}
            }
            is_first = false;
            let Some(script) = &self.after else { return Ok(()) };
            for Change { name, old, new, holes, .. } in
                report.changes.into_iter().filter(|it| it.status.is_ok())
            {
                // What counts is what the command has seen. Another process may have moved the name,
                // or an earlier run have been stopped before its command.
                let now = (new, holes.filter(|it| !it.is_whole()));
                match seen.insert(name.clone(), now.clone()) {
                    Some(before) if before == now => {}
                    before => hooks::after(
                        script,
                        &Swap { name, old: before.map_or(old, |it| it.0), new },
                        context,
                    ),
                }
            }
            Ok(())
        };
        Err(self.link.watch(
            &self.common.remote,
            Watch::new(options),
            store,
            &context.ui,
            |report| finish(report).map_or_else(ControlFlow::Break, ControlFlow::Continue),
        ))
    }

    /// Merges what the pull left diverged, if that was asked for, and shows the result.
    fn finish(
        &self,
        context: &Context,
        store: &Deferred,
        report: &mut Report,
        start: Option<Instant>,
        is_first: bool,
    ) -> Outcome {
        let common = &self.common;
        let merges = if self.merge { self.merge(store, report)? } else { Vec::new() };
        if self.repair && is_first && self.local_name.is_none() {
            let (mut unchecked, selection) = (store.names()?, common.selection());
            unchecked.retain(|(name, _)| {
                selection.matches(name) && !report.advertised.contains_key(name)
            });
            if let Some((name, _)) = unchecked.first() {
                let count = ui::count(unchecked.len() as u64, "name");
                context.ui.notice(format_args!(
                    "not checked, because the remote lacks it: {count}, such as {name}"
                ));
            }
        }
        let mend = "`dagsync verify` on each side finds the damage, and `dagsync push --repair` from a sound copy mends it";
        common.show(&context.ui, ("received", mend), (report, &merges), start, |change| {
            let pull = self.command(context, &change.name);
            let refused = merges.iter().find(|merged| merged.change.name == change.name);
            if let Some(merged) = refused.filter(|merged| !merged.clashes.is_empty()) {
                return history::clash_refusal(merged, &format!("{pull} --merge"));
            }
            let (why, way_out) = match (change.status, &self.local_name) {
                (Status::Holed, _) => ("some of its links lead out of it", format!("take it with `{pull} --partial`")),
                (Status::Conflict(Conflict::Unknown), _) => ("another writer moved it meanwhile", "pull again".into()),
                (Status::Conflict(_), _) if self.repair => return "not moved, and checked only as far as the remote's target reaches; `verify` checks the rest".into(),
                (Status::Conflict(Conflict::Ahead), None) => {
                    let push = common.command(context, &self.link, "push", &change.name);
                    (AHEAD, format!("`{push}` sends what it lacks"))
                }
                (Status::Conflict(Conflict::Ahead), _) => (AHEAD, format!("go back with `{pull} --force`")),
                (Status::Conflict(_), _) if self.path.is_some() => {
                    (UNORDERED, format!("follow it with `{pull} --commit`"))
                }
                (Status::Conflict(Conflict::Unordered), _) => {
                    (UNORDERED, format!("replace ours with `{pull} --force`"))
                }
                (Status::Conflict(_), _) => (DIVERGED, format!("join them with `{pull} --merge`")),
                _ => return "kept, because another name was refused or it moved meanwhile".into(),
            };
            format!("not moved, because {why}; {way_out}")
        })
    }

    fn options(&self, targets: &[Target]) -> Result<dagsync::Pull, Failure> {
        let Some(name) = self.local_name.clone() else {
            return Ok(dagsync::Pull::names(self.common.selection()));
        };
        let nothing = dagsync::Pull::nothing();
        Ok(match (&self.common.patterns[..], targets, self.path.clone()) {
            ([remote], _, None) if remote.name().is_none() => {
                nothing.rename(remote.clone(), name.as_str().parse().map_err(Failure::usage)?)
            }
            ([_], [target], Some(path)) if self.commit => {
                let commit = history::commit(Some(format!("Pull {path} of {target}")));
                nothing.follow(name, target.clone(), path, commit)
            }
            ([_], [target], path) => nothing.fetch(name, target.clone(), path),
            _ => return Err(Failure::usage("--as takes exactly one name or CID")),
        })
    }

    /// Merges the names that the pull left diverged, and puts the results in its report.
    fn merge(&self, store: &impl Store, report: &mut Report) -> Result<Vec<Merged>, Failure> {
        let mut merges = Vec::new();
        for change in &mut report.changes {
            if let Some(options) = Merge::after_pull(change, report.capabilities) {
                let message = format!("Merge the remote's {}", change.name);
                let merged = match history::merge(store, options, self.on_conflict, message) {
                    // Damage under one name does not stop the others.
                    Err(
                        Error::Damaged(_)
                        | Error::NotFound(_)
                        | Error::Incomplete { .. }
                        | Error::DamagedHistory { .. },
                    ) => {
                        change.status = Status::Incomplete;
                        continue;
                    }
                    merged => merged.map_err(|error| Failure::from(error).about(&change.name))?,
                };
                *change = merged.change.clone();
                merges.push(merged);
            } else if change.status == Status::Conflict(Conflict::Ahead) {
                (change.status, change.new) = (Status::Unchanged, change.old);
            }
        }
        Ok(merges)
    }

    /// The command that pulls just the local name `name` again.
    fn command(&self, context: &Context, name: &Name) -> String {
        let (Some(local), [remote]) = (&self.local_name, &self.common.patterns[..]) else {
            return self.common.command(context, &self.link, "pull", name);
        };
        let rest = name.as_str().get(local.as_str().len() - 1..).unwrap_or_default();
        let remote = remote
            .as_str()
            .strip_suffix('*')
            .map_or(remote.to_string(), |prefix| [prefix, rest].concat());
        let path = self.path.as_ref().map(|path| format!(" --path {}", quoted(path.as_str())));
        let pull = self.common.command(context, &self.link, "pull", remote);
        format!("{pull} --as {}{}", quoted(name), path.unwrap_or_default())
    }
}

const AHEAD: &str = "this store is ahead of the remote";
const DIVERGED: &str = "this store and the remote have diverged";
const UNORDERED: &str = "the two targets differ and are not both revisions";

impl Push {
    pub(crate) fn run(self, context: &Context) -> Outcome {
        let (common, start) = (&self.common, Instant::now());
        let options = dagsync::Push::names(common.selection()).force(common.force());
        let options = options
            .mirror(common.mirror())
            .repair(self.repair)
            .partial(common.partial)
            .config(tuning::source(common.compression()));
        let session = Session::push(options.dry_run(common.dry_run));

        let store = context.store.open()?;
        let hash = store.hash()?.unwrap_or_default();
        let mut holed = store.holed()?.unwrap_or_default();
        holed.retain(|(name, ..)| common.selection().matches(name));
        let is_partial = |name: &Name| holed.iter().any(|it| it.0 == *name && it.2.is_partial());
        let write = Access::Write { hash, holes: !holed.is_empty() };
        let access = if common.dry_run { Access::Preview(hash) } else { write };
        let report = self.link.run(&common.remote, access, session, &store, &context.ui)?;
        let mend = "`dagsync pull REMOTE --repair` from a sound copy mends this store";
        common.show(&context.ui, ("sent", mend), (&report, &[]), Some(start), |change| {
            if let Some(reason) = &change.reason {
                return format!("denied by the server: {reason}");
            }
            let [pull, push] = ["pull", "push"].map(|verb| common.command(context, &self.link, verb, &change.name));
            let (why, way_out) = match change.status {
                Status::Conflict(Conflict::Ahead) => ("the remote is ahead of this store", format!("catch up with `{pull}`")),
                Status::Conflict(Conflict::Diverged) => (DIVERGED, format!("join them with `{pull} --merge`, and push again")),
                Status::Conflict(Conflict::Unordered) => (UNORDERED, format!("take theirs with `{pull} --force`, or replace it with `{push} --force`")),
                Status::Conflict(_) => ("the remote did not find its target in the history of ours", format!("catch up with `{pull} --merge`, and push again")),
                Status::Holed if common.partial || !is_partial(&change.name) => ("it would have holes there", "the server needs `--allow partial`".into()),
                Status::Holed => ("some of its links lead out of it", format!("send it with `{push} --partial`")),
                Status::Kept => return "kept, because the server does not allow deletion or another name was refused".into(),
                _ if common.force => return "denied, because the server does not expose it or does not allow force".into(),
                _ => return "denied, because the server does not expose it".into(),
            };
            format!("not moved, because {why}; {way_out}")
        })
    }
}

impl Common {
    fn selection(&self) -> Selection {
        if self.patterns.is_empty() {
            Selection::all()
        } else {
            self.patterns.iter().cloned().collect()
        }
    }

    /// Between two stores that this process opens, there is no link to spare.
    fn compression(&self) -> Compression {
        match (&self.remote, self.compress) {
            (Remote::Store(_), Compression::Auto) => Compression::Off,
            (_, chosen) => chosen,
        }
    }

    fn force(&self) -> Selection {
        if self.force { Selection::all() } else { Selection::none() }
    }

    fn mirror(&self) -> Mirror {
        match (self.mirror, self.allow_empty) {
            (false, _) => Mirror::Off,
            (true, false) => Mirror::On,
            (true, true) => Mirror::AllowEmpty,
        }
    }

    /// The command that syncs one name with this remote.
    fn command(
        &self,
        context: &Context,
        link: &LinkArgs,
        verb: &str,
        name: impl Display,
    ) -> String {
        let (program, remote) = (context.program(), quoted(&self.remote));
        format!("{program} {verb} {remote} {}{}", quoted(name), link.route())
    }

    fn show(
        &self,
        ui: &Ui,
        (verb, mend): (&str, &str),
        (report, merges): (&Report, &[Merged]),
        start: Option<Instant>,
        explain: impl Fn(&Change) -> String,
    ) -> Result<Exit, Failure> {
        let (moved, seconds) = (&report.progress, start.map(|start| start.elapsed().as_secs_f64()));
        let failure = damage(report).map(|failure| failure.hint(mend));
        let document = || {
            let document = json!({
                "changes": ui::changes_json(&report.changes),
                "merges": history::merges_json(merges),
                "dry_run": self.dry_run,
                "blocks": moved.blocks,
                "bytes": moved.bytes,
                "wire_sent": moved.written,
                "wire_received": moved.read,
                "rounds": moved.rounds,
                "repair_rounds": moved.repair_rounds,
                "seconds": seconds,
                "missing": ui::texts(&report.missing),
            });
            Failure::attach(failure.as_ref(), document)
        };
        ui.summary(document, |out| {
            let changed =
                || report.changes.iter().filter(|change| change.status != Status::Unchanged);
            ui::write_changes(out, changed())?;
            history::write_merges(out, merges)?;
            match (changed().next(), moved.blocks) {
                (None, 0) => {
                    writeln!(out, "up to date ({})", ui::count(report.changes.len() as u64, "name"))
                }
                _ if self.dry_run => writeln!(out, "this was a dry run, and nothing has changed"),
                _ => writeln!(
                    out,
                    "{verb} {}, {} on the wire{}",
                    ui::amount(moved.blocks, moved.bytes),
                    ui::wire(moved),
                    seconds.map(|seconds| format!(", in {seconds:.2} s")).unwrap_or_default()
                ),
            }
        })?;
        let refused = report.changes.iter().filter(|change| change.status != Status::Incomplete);
        let refused = Vec::from_iter(refused.filter(|change| !change.status.is_ok()).cloned());
        let exit = super::refusals(ui, &refused, explain);
        failure.map_or(Ok(exit), |failure| failure.conclude(ui))
    }
}

/// The failure of a sync in which some names stayed for lack of a block.
fn damage(report: &Report) -> Option<Failure> {
    const SHOWN: usize = 10;
    let names = report.changes.iter().filter(|change| change.status == Status::Incomplete);
    let names: Vec<_> = names.map(|change| change.name.as_str()).collect();
    let more = names.len().checked_sub(SHOWN).filter(|&more| more > 0);
    let more = more.map(|more| format!(" and {more} more")).unwrap_or_default();
    let block = report.missing.first().map(|cid| format!(", such as {cid}")).unwrap_or_default();
    let place = if block.is_empty() { "" } else { " at the source" };
    let incomplete = Failure::from(Error::Incomplete { missing: Vec::new() });
    (!names.is_empty()).then(|| {
        let names = names[..names.len().min(SHOWN)].join(", ");
        incomplete
            .reworded(format_args!("blocks of {names}{more} are missing or damaged{place}{block}"))
    })
}
