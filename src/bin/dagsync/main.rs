//! The `dagsync` command: arguments, remotes and display. The library does the work.

#![deny(unsafe_code)]

mod args;
mod commands;
mod failure;
mod hooks;
mod link;
mod remote;
mod signals;
mod ssh;
mod stdio;
mod stores;
mod tuning;
mod ui;

use std::process::ExitCode;

use clap::Parser;

use args::Args;
use commands::Command;
use failure::Failure;
use stores::Location;
use ui::Ui;

/// What every command is given.
struct Context {
    store: Location,
    ui: Ui,
}

impl Context {
    /// Refuses a store that is spelled as a remote. The far end of ssh is given any path as it is.
    fn check_store(&self, command: &Command) -> Result<(), Failure> {
        match (&self.store, command) {
            (_, Command::Serve(serve)) if serve.stdio => Ok(()),
            (Location::Disk(path), _) if remote::names_a_host(&path.to_string_lossy()) => {
                Err(Failure::usage(format_args!(
                    "{path:?} reads as a remote, which cannot be opened as a store"
                ))
                .hint("put ./ before a local path that has a colon"))
            }
            _ => Ok(()),
        }
    }

    /// The start of a suggested command that works on the same store.
    fn program(&self) -> String {
        match self.store.to_string() {
            store if store == args::DEFAULT_STORE => "dagsync".into(),
            store => format!("dagsync --store {}", ui::quoted(store)),
        }
    }
}

/// How a command ends when it has printed its result.
#[derive(Clone, Copy)]
enum Exit {
    Done = 0,
    /// It found a fault, and has said which.
    Failed = 1,
    /// It finished, but some name was refused.
    Refused = 3,
}

type Outcome = Result<Exit, Failure>;

fn main() -> ExitCode {
    let args = match Args::try_parse() {
        Ok(args) => args,
        Err(error) if error.use_stderr() && std::env::args_os().any(|arg| arg == "--json") => {
            let text = error.to_string();
            let lines = text.lines().take_while(|line| !line.is_empty()).map(str::trim);
            let sentence = lines.collect::<Vec<_>>().join(" ");
            return Failure::usage(sentence.trim_start_matches("error: "))
                .report(&Ui::new(true, false));
        }
        Err(error) => error.exit(),
    };
    match args.command {
        Command::Serve(_) => tuning::return_freed_memory(),
        _ => tuning::keep_freed_memory(),
    }
    let context = Context { store: args.store, ui: Ui::new(args.json, args.quiet) };
    match context.check_store(&args.command).and_then(|()| args.command.run(&context)) {
        Ok(exit) => ExitCode::from(exit as u8),
        Err(failure) => failure.report(&context.ui),
    }
}
