//! The commands.

mod car;
mod conform;
mod files;
mod history;
pub(crate) mod holes;
mod inspect;
mod ls;
mod names;
mod serve;
mod sync;
mod upkeep;

use clap::CommandFactory;
use dagsync::Change;

use crate::signals::{go_on, stop_flag};
use crate::ui::Ui;
use crate::{Context, Exit, Outcome};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Create an empty store
    Init(upkeep::Init),
    /// Fetch names from a remote, and bind them here
    Pull(sync::Pull),
    /// Send names to a remote, and bind them there
    Push(sync::Push),
    /// Serve the store, read-only unless allowed
    Serve(serve::Serve),
    /// List the names here, or at a remote
    Refs(names::Refs),
    /// Read a CAR file into the store
    Import(car::Import),
    /// Write a CAR file
    Export(car::Export),
    /// Point a name at a target whose closure is complete
    Bind(names::Bind),
    /// Delete names
    Rm(names::Rm),
    /// List the revisions behind a target
    Log(names::Log),
    /// List the files that differ between two trees
    Diff(history::Diff),
    /// Merge another revision into a name, file by file
    Merge(history::Merge),
    /// Give a name a new revision with an earlier tree
    Revert(history::Revert),
    /// Show where names have pointed
    Reflog(names::Reflog),
    /// Hash every block, and check the closure of every name
    Verify(upkeep::Verify),
    /// Give up the trees of older revisions, so that gc can free them
    Truncate(holes::Truncate),
    /// Reclaim the space of blocks that no name reaches
    Gc(upkeep::Gc),
    /// Store a directory as a new revision
    Snapshot(files::Snapshot),
    /// List what has changed in a directory
    Status(files::Status),
    /// Write a tree into a directory, or update it in place
    Restore(files::Restore),
    /// List a directory of a tree
    Ls(ls::Ls),
    /// Write one file of a tree to stdout
    Cat(ls::Cat),
    /// Show one direction of a recorded session
    Inspect(inspect::Inspect),
    /// Test another implementation against session vectors
    Conform(conform::Conform),
    /// Play one role of a session vector on stdio, as a COMMAND for `conform`
    ConformPeer(conform::Peer),
    /// Print completions for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

impl Command {
    pub(crate) fn run(self, context: &Context) -> Outcome {
        match self {
            Self::Init(command) => command.run(context),
            Self::Pull(command) => command.run(context),
            Self::Push(command) => command.run(context),
            Self::Serve(command) => command.run(context),
            Self::Refs(command) => command.run(context),
            Self::Import(command) => command.run(context),
            Self::Export(command) => command.run(context),
            Self::Bind(command) => command.run(context),
            Self::Rm(command) => command.run(context),
            Self::Log(command) => command.run(context),
            Self::Diff(command) => command.run(context),
            Self::Merge(command) => command.run(context),
            Self::Revert(command) => command.run(context),
            Self::Reflog(command) => command.run(context),
            Self::Verify(command) => command.run(context),
            Self::Truncate(command) => command.run(context),
            Self::Gc(command) => command.run(context),
            Self::Snapshot(command) => command.run(context),
            Self::Restore(command) => command.run(context),
            Self::Status(command) => command.run(context),
            Self::Ls(command) => command.run(context),
            Self::Cat(command) => command.run(context),
            Self::Inspect(command) => command.run(context),
            Self::Conform(command) => command.run(context),
            Self::ConformPeer(command) => command.run(),
            Self::Completions { shell } => completions(shell, &context.ui),
        }
    }
}

fn completions(shell: clap_complete::Shell, ui: &Ui) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut crate::Args::command(), "dagsync", &mut script);
    ui.listing(
        || serde_json::json!({ "script": String::from_utf8_lossy(&script) }),
        |out| out.write_all(&script),
    )?;
    Ok(Exit::Done)
}

/// Explains on stderr the first few names that were refused, and gives the exit status.
fn refusals(ui: &Ui, changes: &[Change], explain: impl Fn(&Change) -> String) -> Exit {
    const EXPLAINED: usize = 10;
    let refused: Vec<_> = changes.iter().filter(|change| !change.status.is_ok()).collect();
    if !ui.json {
        refused
            .iter()
            .take(EXPLAINED)
            .for_each(|change| ui.notice(format_args!("{}: {}", change.name, explain(change))));
        if refused.len() > EXPLAINED {
            ui.notice(format_args!("and {} more names were refused", refused.len() - EXPLAINED));
        }
    }
    if refused.is_empty() { Exit::Done } else { Exit::Refused }
}
