//! `refs`, `bind`, `rm`, `log` and `reflog`.

use std::collections::HashSet;
use std::ops::ControlFlow;

use dagsync::durable::Moved;
use dagsync::error::Escaped;
use dagsync::{
    Change, Cid, Config, MemoryStore, Name, Pull, Revision, Session, Target, blocking, job,
};
use serde_json::{Value, json};

use crate::failure::Failure;
use crate::link::{Access, LinkArgs};
use crate::remote::Remote;
use crate::ui::{self, Ui};
use crate::{Context, Exit, Outcome};

#[derive(clap::Args)]
pub(crate) struct Refs {
    /// List this remote's names instead
    #[arg(value_parser = Remote::parser())]
    remote: Option<Remote>,
    #[command(flatten)]
    link: LinkArgs,
}

impl Refs {
    pub(crate) fn run(self, context: &Context) -> Outcome {
        let (mut names, holes): (Vec<_>, Vec<_>) = match &self.remote {
            None => {
                let store = context.store.open()?;
                let holed = store.holed()?.into_iter().flatten();
                (store.names()?, holed.map(|(name, _, holes)| (name, holes)).collect())
            }
            Some(remote) => {
                let (listing, nowhere) =
                    (Session::pull(Pull::nothing()), MemoryStore::with_hash(None));
                let report = self.link.run(remote, Access::Read, listing, &nowhere, &context.ui)?;
                (report.advertised.into_iter().collect(), report.holes.into_iter().collect())
            }
        };
        names.sort_by(|a, b| a.0.as_str().cmp(b.0.as_str()));
        let entry = |(name, cid): &(Name, Cid)| (name.to_string(), Value::from(cid.to_string()));
        context.ui.listing(
            || {
                let holes = holes.iter().map(|(name, holes)| (name.to_string(), super::holes::json(holes)));
                json!({ "refs": names.iter().map(entry).collect::<Value>(), "holes": holes.collect::<Value>() })
            },
            |out| {
                names
                    .iter()
                    .try_for_each(|(name, cid)| writeln!(out, "{cid}\t{}", Escaped(name.as_str())))
            },
        )?;
        Ok(Exit::Done)
    }
}

#[derive(clap::Args)]
pub(crate) struct Bind {
    /// The name to move or create
    #[arg(value_parser = crate::args::new_name)]
    name: Name,
    /// A name or a CID
    target: Target,
    /// Move the name even if that is not a fast-forward
    #[arg(long)]
    force: bool,
    /// Accept links that lead out of it as holes, and close those whose blocks are stored by now
    #[arg(long)]
    partial: bool,
}

impl Bind {
    pub(crate) fn run(self, context: &Context) -> Outcome {
        let bind = if self.partial { job::bind_partial } else { job::bind };
        let bind = bind(self.name, self.target, self.force, Config::default());
        show(context, &[blocking::local(bind, &context.store.open()?)?])
    }
}

#[derive(clap::Args)]
pub(crate) struct Rm {
    /// The names; `reflog` shows how to bring one back
    #[arg(value_name = "NAME", required = true)]
    names: Vec<Name>,
}

impl Rm {
    pub(crate) fn run(self, context: &Context) -> Outcome {
        show(
            context,
            &blocking::local(job::remove(self.names, Config::default()), &context.store.open()?)?,
        )
    }
}

pub(super) fn show(context: &Context, changes: &[Change]) -> Outcome {
    context.ui.summary(
        || json!({ "changes": ui::changes_json(changes) }),
        |out| ui::write_changes(out, changes),
    )?;
    Ok(super::refusals(&context.ui, changes, |change| super::history::refusal(context, change)))
}

#[derive(clap::Args)]
pub(crate) struct Log {
    /// A name or a CID
    target: Target,
    /// Show only the latest N
    #[arg(long, short = 'n', value_name = "N")]
    max_count: Option<std::num::NonZeroUsize>,
}

impl Log {
    /// Text is printed a page at a time, so a long history starts at once and takes no memory.
    const PAGE: usize = 2048;

    pub(crate) fn run(self, context: &Context) -> Outcome {
        let store = context.store.open()?;
        let mut left = self.max_count.map_or(usize::MAX, usize::from);
        // One lease over all the pages keeps the indexes at hand.
        let _lease = store.begin(store.hash()?.unwrap_or_default())?;
        let page_len = if context.ui.json { usize::MAX } else { Self::PAGE };
        let mut read = |target: Target| {
            let log =
                |max| blocking::local(job::log(target.clone(), max, Config::default()), &store);
            let mut page = log(left.min(page_len))?;
            let mut more = left > page_len && page.len() == page_len;
            // Past a merge, no one revision leads to all the rest.
            if more && page.iter().any(|(_, revision)| !revision.merged.is_empty()) {
                (page, more) = (log(left)?, false);
            }
            left -= page.len();
            let next = page.last().and_then(|(_, oldest)| oldest.prev).filter(|_| more);
            Ok::<_, Failure>((page, next))
        };
        let (mut page, mut next) = read(self.target.clone())?;
        if page.is_empty() {
            return Err(Failure::new(format_args!(
                "{} is not a revision, so it has no history",
                self.target
            )));
        }
        let kept = blocking::local(job::kept(self.target.clone(), Config::default()), &store)?;
        let kept = kept.map(HashSet::<_>::from_iter);
        let is_thin = |cid: &Cid| kept.as_ref().is_some_and(|kept| !kept.contains(cid));
        while Self::print(&context.ui, &page, is_thin)?.is_continue()
            && let Some(cid) = next
        {
            (page, next) = read(cid.into())?;
        }
        Ok(Exit::Done)
    }

    fn print(
        ui: &Ui,
        revisions: &[(Cid, Revision)],
        is_thin: impl Fn(&Cid) -> bool,
    ) -> Result<ControlFlow<()>, Failure> {
        let entry = |(cid, revision): &(Cid, Revision)| {
            json!({
                "cid": cid.to_string(),
                "root": revision.root.to_string(),
                "parents": ui::texts(&Vec::from_iter(revision.parents())),
                "time": revision.time,
                "message": revision.msg,
                "thin": is_thin(cid),
            })
        };
        ui.page(
            || json!({ "revisions": revisions.iter().map(entry).collect::<Value>() }),
            |out| {
                revisions.iter().try_for_each(|(cid, Revision { time, msg, .. })| {
                    let subject =
                        msg.as_deref().and_then(|msg| msg.lines().next()).unwrap_or_default();
                    writeln!(
                        out,
                        "{cid}\t{}\t{}{}",
                        time.map_or("-".into(), ui::time),
                        Escaped(subject),
                        if is_thin(cid) { "\t(thin)" } else { "" }
                    )
                })
            },
        )
    }
}

#[derive(clap::Args)]
pub(crate) struct Reflog {
    /// Show only this name
    name: Option<Name>,
}

impl Reflog {
    pub(crate) fn run(self, context: &Context) -> Outcome {
        let log = context.store.open()?.reflog(self.name.as_ref())?;
        let text = |cid: &Option<Cid>| cid.map(|cid| cid.to_string());
        let entry = |Moved { time, name, old, new, .. }: &Moved| json!({ "time": time, "name": name.as_str(), "old": text(old), "new": text(new) });
        context.ui.listing(
            || json!({ "moves": log.iter().map(entry).collect::<Value>() }),
            |out| {
                log.iter().try_for_each(|Moved { time, name, old, new, .. }| {
                    let [old, new] = [old, new].map(|cid| text(cid).unwrap_or("-".into()));
                    writeln!(out, "{}\t{old}\t{new}\t{}", ui::time(*time), Escaped(name.as_str()))
                })
            },
        )?;
        Ok(Exit::Done)
    }
}
