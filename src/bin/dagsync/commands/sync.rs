//! `pull` and `push`.

use std::time::Instant;

use dagsync::{
    Change, Compression, Conflict, Error, Mirror, Name, Path, Pattern, Report, Selection, Session,
    Status, Store, Target,
};
use serde_json::json;

use crate::failure::Failure;
use crate::link::{Access, LinkArgs};
use crate::remote::Remote;
use crate::ui::{self, Ui, quoted};
use crate::{Context, Exit, Outcome, args, tuning};

#[derive(clap::Args)]
pub(crate) struct Pull {
    #[command(flatten)]
    common: Common,
    /// Fetch one name or CID under this local name
    #[arg(long = "as", value_name = "NAME", conflicts_with = "mirror", value_parser = args::new_name)]
    local_name: Option<Name>,
    /// Fetch only what this path leads to; / is the tree without its history
    #[arg(long, requires = "local_name", value_parser = args::path)]
    path: Option<Path>,
    /// Hash all that the remote's targets reach here, and fetch what is damaged or absent
    #[arg(long, conflicts_with = "dry_run")]
    repair: bool,
    /// The blocks in one pull, each of which takes 60 bytes of memory [default: 33554432]
    #[arg(long, value_name = "N")]
    max_blocks: Option<usize>,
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
    /// A store's path, tcp://HOST:PORT, unix:PATH, ssh://[USER@]HOST[:PORT]/PATH or HOST:PATH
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
        let options = match (&self.local_name, &targets[..]) {
            (Some(name), [target]) => {
                dagsync::Pull::nothing().fetch(name.clone(), target.clone(), self.path.clone())
            }
            (Some(_), _) => return Err(Failure::usage("--as takes exactly one name or CID")),
            (None, _) => dagsync::Pull::names(common.selection()),
        };
        let mut options = options
            .force(common.force())
            .mirror(common.mirror())
            .repair(self.repair)
            .dry_run(common.dry_run);

        options.config = tuning::config();
        options.config.compression = common.compression();
        let limits = &mut options.config.limits;
        limits.blocks = self.max_blocks.unwrap_or(limits.blocks);

        let store = context.store.open_or_defer(None)?;
        let pulled = self.link.run(
            &common.remote,
            Access::Read,
            Session::pull(options),
            &store,
            &context.ui,
        );
        let report = pulled.map_err(|failure| match (&self.local_name, &targets[..]) {
            (None, [Target::Cid(_)]) => failure.hint("a CID is fetched with --as NAME"),
            _ => failure,
        })?;
        if !common.dry_run {
            store.created()?;
        }
        if self.repair && self.local_name.is_none() {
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
        let mend = "`dagsync verify` there finds the damage, and `dagsync push --repair` from a sound copy mends it";
        common.show(&context.ui, ("received", mend), &report, start, |change| {
            let why = match change.status {
                Status::Conflict(_) if self.repair => return "not moved, and checked only as far as the remote's target reaches; `verify` checks the rest".into(),
                Status::Conflict(Conflict::Ahead) if self.local_name.is_none() => {
                    let push = common.command(context, "push", &change.name);
                    return format!("not moved, because this store is ahead of the remote; `{push}` sends what it lacks");
                }
                Status::Conflict(Conflict::Ahead) => "this store is ahead of the remote",
                Status::Conflict(Conflict::Unordered) => {
                    "the two targets differ and are not both revisions"
                }
                Status::Conflict(_) => "this store and the remote have diverged",
                _ => return "kept, because another name was refused or it moved meanwhile".into(),
            };
            match self.local_name {
                Some(_) => format!(
                    "not moved, because {why}; pick another name, or overwrite it with --force"
                ),
                None => {
                    format!("not moved, because {why}; {}", common.ways_out(context, &change.name))
                }
            }
        })
    }
}

impl Push {
    pub(crate) fn run(self, context: &Context) -> Outcome {
        let (common, start) = (&self.common, Instant::now());
        let options = dagsync::Push::names(common.selection()).force(common.force());
        let options = options
            .mirror(common.mirror())
            .repair(self.repair)
            .config(tuning::source(common.compression()));
        let session = Session::push(options.dry_run(common.dry_run));

        let store = context.store.open()?;
        let hash = store.hash()?.unwrap_or_default();
        let access = if common.dry_run { Access::Preview(hash) } else { Access::Write(hash) };
        let report = self.link.run(&common.remote, access, session, &store, &context.ui)?;
        let mend = "`dagsync pull REMOTE --repair` from a sound copy mends this store";
        common.show(&context.ui, ("sent", mend), &report, start, |change| {
            let catch_up = |why| {
                let pull = common.command(context, "pull", &change.name);
                format!("not moved, because {why}; catch up with `{pull}`")
            };
            let why = match change.status {
                Status::Conflict(Conflict::Ahead) => return catch_up("the remote is ahead of this store"),
                Status::Conflict(Conflict::Diverged) => "this store and the remote have diverged",
                Status::Conflict(Conflict::Unordered) => "the two targets differ and are not both revisions",
                Status::Conflict(_) => return catch_up("the remote's target is not in the history of ours"),
                Status::Kept => return "kept, because the server does not allow deletion or another name was refused".into(),
                _ if common.force => return "denied, because the server does not expose it or does not allow force".into(),
                _ => return "denied, because the server does not expose it".into(),
            };
            format!("not moved, because {why}; {}", common.ways_out(context, &change.name))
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
    fn command(&self, context: &Context, verb: &str, name: &Name) -> String {
        format!("{} {verb} {} {}", context.program(), quoted(&self.remote), quoted(name))
    }

    fn ways_out(&self, context: &Context, name: &Name) -> String {
        let theirs = quoted(format_args!("{name}.theirs"));
        let pull = self.command(context, "pull", name);
        format!("fetch theirs with `{pull} --as {theirs}`, or overwrite with --force")
    }

    fn show(
        &self,
        ui: &Ui,
        (verb, mend): (&str, &str),
        report: &Report,
        start: Instant,
        explain: impl Fn(&Change) -> String,
    ) -> Result<Exit, Failure> {
        let (moved, seconds) = (&report.progress, start.elapsed().as_secs_f64());
        let failure = damage(report).map(|failure| failure.hint(mend));
        let document = || {
            let document = json!({
                "changes": ui::changes_json(&report.changes),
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
            match (changed().next(), moved.blocks) {
                (None, 0) => {
                    writeln!(out, "up to date ({})", ui::count(report.changes.len() as u64, "name"))
                }
                _ if self.dry_run => writeln!(out, "this was a dry run, and nothing has changed"),
                _ => writeln!(
                    out,
                    "{verb} {}, {} on the wire, in {seconds:.2} s",
                    ui::amount(moved.blocks, moved.bytes),
                    ui::wire(moved)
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
    let incomplete = Failure::from(Error::Incomplete { missing: Vec::new() });
    (!names.is_empty()).then(|| {
        let names = names[..names.len().min(SHOWN)].join(", ");
        incomplete.reworded(format_args!(
            "blocks of {names}{more} are missing or damaged at the source{block}"
        ))
    })
}
