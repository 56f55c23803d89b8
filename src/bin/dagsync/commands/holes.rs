//! `truncate`, and how holes are shown.

use std::num::NonZeroU64;
use std::time::Duration;

use dagsync::error::Escaped;
use dagsync::job::{self, Keep, Truncated};
use dagsync::{Holes, Pattern, blocking};
use serde_json::{Value, json};

use crate::{Context, Outcome, tuning, ui};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true))]
pub(crate) struct Truncate {
    /// Names, or prefixes followed by *
    #[arg(value_name = "PATTERN", required = true)]
    patterns: Vec<Pattern>,
    /// Keep the trees of the last N revisions
    #[arg(long, value_name = "N", group = "what")]
    keep: Option<NonZeroU64>,
    /// Keep the trees of the latest revision and of those made within this time, such as 30d
    #[arg(long, value_name = "TIME", group = "what", value_parser = super::upkeep::grace)]
    keep_within: Option<Duration>,
}

impl Truncate {
    pub(crate) fn run(self, Context { store, ui }: &Context) -> Outcome {
        let since = ui::now().saturating_sub(self.keep_within.unwrap_or_default().as_secs());
        let keep = self.keep.map_or(Keep::Since(since), |count| Keep::Last(count.get()));
        let truncate = job::truncate(self.patterns.into_iter().collect(), keep, tuning::config());
        let mut results = blocking::local(truncate, &store.open()?)?;
        let changes = Vec::from_iter(results.iter().map(|result| result.change.clone()));
        results.retain(|result| result.change.status.is_ok());
        let entry = |Truncated { change, kept, dropped, .. }: &Truncated| json!({ "name": change.name.as_str(), "kept": kept, "dropped": dropped });
        let document = || {
            let names = results.iter().map(entry).collect::<Value>();
            json!({ "changes": ui::changes_json(&changes), "truncated": names })
        };
        ui.summary(document, |out| {
            for Truncated { change, kept, dropped, .. } in &results {
                let (name, kept) = (Escaped(change.name.as_str()), ui::count(*kept, "tree"));
                writeln!(out, "{name}: kept {kept}, and gave up {dropped}")?;
            }
            if changes.is_empty() { writeln!(out, "no name matches") } else { Ok(()) }
        })?;
        Ok(super::refusals(ui, &changes, |_| "not truncated, because it moved meanwhile".into()))
    }
}

/// The value of `--depth`.
pub(super) fn depth(text: &str) -> Result<NonZeroU64, &'static str> {
    if text == "all" {
        Ok(NonZeroU64::MAX)
    } else {
        text.parse().map_err(|_| "give a number from 1, or all")
    }
}

pub(crate) fn json(holes: &Holes) -> Value {
    json!({ "thin": holes.is_thin(), "partial": holes.is_partial(), "missing": holes.count })
}

/// A few words on what a name lacks.
pub(crate) fn describe(holes: &Holes) -> String {
    let partial =
        holes.is_partial().then(|| format!("partial, with {}", ui::count(holes.count, "hole")));
    Vec::from_iter(holes.is_thin().then(|| "thin".into()).into_iter().chain(partial)).join(" and ")
}
