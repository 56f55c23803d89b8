//! `import` and `export`.

use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;

use dagsync::blocking::{self, Duplex};
use dagsync::error::Unsupported;
use dagsync::job::{self, Commit};
use dagsync::{Error, Name, Path, Progress, Target};
use serde_json::json;

use crate::failure::{Doing, Failure};
use crate::stdio::{self, unbuffered};
use crate::{Context, Exit, Outcome, args, tuning, ui};

#[derive(clap::Args)]
pub(crate) struct Import {
    /// A CARv1 or CARv2 file, or - for stdin
    file: PathBuf,
    /// The name for its root, by default the file's stem; several roots get NAME/0, NAME/1, …
    #[arg(long, required_if_eq("file", "-"), value_parser = args::new_name)]
    name: Option<Name>,
    /// Wrap the root in a revision, so that later syncs fast-forward
    #[arg(long)]
    commit: bool,
    /// A description for that revision
    #[arg(long, short, value_name = "TEXT", requires = "commit")]
    message: Option<String>,
    /// Move the name even if that is not a fast-forward
    #[arg(long)]
    force: bool,
    /// Accept links that lead out of the file, and record them as holes
    #[arg(long)]
    partial: bool,
}

impl Import {
    pub(crate) fn run(self, context: &Context) -> Outcome {
        // A name that reads as a CID is harmless only while it stands for that CID.
        let stem = || match self.file.file_stem()?.to_str()? {
            stem if self.commit => args::new_name(stem).ok(),
            stem => stem.parse().ok(),
        };
        let name = self.name.clone().or_else(stem);
        let mut options = job::Import::new(name.ok_or_else(|| {
            Failure::usage("the file's stem is not a valid name, so give --name")
        })?);
        options.commit = self.commit.then_some(Commit { msg: self.message, time: Some(ui::now()) });
        (options.force, options.config) = (self.force, tuning::config());
        (options.keep_going, options.partial) = (true, self.partial);

        let file = stdio::input(&self.file).doing(format_args!("open {:?}", self.file))?;
        let total = file
            .metadata()
            .ok()
            .filter(|metadata| metadata.is_file())
            .map(|metadata| metadata.len());
        let store = context.store.open_or_defer(None)?;
        let imported = blocking::run_with(
            &mut job::import(options),
            Duplex(file, io::sink()),
            &store,
            context.ui.progress(total),
        );
        let imported = imported.map_err(|error| match error {
            Error::Cut { cause: Some(cause), .. } => {
                Failure::new(cause).about(format_args!("cannot read {:?}", self.file))
            }
            Error::Store(_) | Error::DamagedHistory { .. } => error.into(),
            _ if !self.partial && is_foreign(&error) => {
                Failure::from(error).about(self.file.display()).hint(PARTIAL)
            }
            _ => Failure::from(error).about(self.file.display()),
        })?;

        let Progress { blocks, bytes, .. } = imported.progress;
        let job::Imported { roots, rehashed, changes, missing, .. } = &imported;
        let failure = (!missing.is_empty()).then(|| {
            let failure = Failure::from(Error::Incomplete { missing: missing.clone() })
                .about(self.file.display());
            if self.partial { failure } else { failure.hint(PARTIAL) }
        });
        let document = || {
            let document = json!({
                "changes": ui::changes_json(changes),
                "roots": ui::texts(roots),
                "rehashed": ui::texts(rehashed),
                "missing": ui::texts(missing),
                "blocks": blocks,
                "bytes": bytes,
            });
            Failure::attach(failure.as_ref(), document)
        };
        context.ui.summary(document, |out| {
            ui::write_changes(out, changes)?;
            for root in rehashed {
                writeln!(out, "a root was inline, and is stored as {root}")?;
            }
            let unnamed = if roots.is_empty() {
                "; the file has no root, so no name keeps them from gc"
            } else {
                ""
            };
            writeln!(out, "imported {}{unnamed}", ui::amount(blocks, bytes))
        })?;
        if let Some(failure) = failure {
            return failure.conclude(&context.ui);
        }
        Ok(super::refusals(&context.ui, changes, |change| super::history::refusal(context, change)))
    }
}

const PARTIAL: &str = "--partial names it all the same, with holes";

fn is_foreign(error: &Error) -> bool {
    match error {
        Error::Car { cause, .. } => is_foreign(cause),
        _ => matches!(
            error,
            Error::Unsupported(Unsupported::ForeignHash { .. } | Unsupported::Codec(_))
        ),
    }
}

#[derive(clap::Args)]
pub(crate) struct Export {
    /// Names or CIDs
    #[arg(value_name = "TARGET", required = true)]
    targets: Vec<Target>,
    /// Export what this path leads to; / is a revision's tree alone, as IPFS tools want it
    #[arg(long, value_parser = args::path)]
    path: Option<Path>,
    /// Leave out all that this target reaches, for a reader that has it
    #[arg(long, value_name = "TARGET")]
    exclude: Vec<Target>,
    /// Export a thin or partial name, without its holes
    #[arg(long)]
    partial: bool,
    /// Write to this file rather than stdout
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Export {
    pub(crate) fn run(self, context: &Context) -> Outcome {
        let mut options = job::Export::new(self.targets);
        (options.path, options.exclude, options.partial) = (self.path, self.exclude, self.partial);
        let Some(path) = self.output.filter(|path| !is_stdout(path)) else {
            return to_stdout(context, options);
        };

        let writing = format!("write {path:?}");
        let path = path.canonicalize().unwrap_or(path);
        let exported = if fs::metadata(&path).is_ok_and(|metadata| !metadata.is_file()) {
            export(context, options, &File::create(&path).doing(&writing)?, &false.into())
        } else {
            // The file takes its name only once it is whole, and a signal still cleans up.
            let stopped = super::stop_flag()?;
            let mode = fs::metadata(&path).map_or(0o666, |old| old.mode());
            let create = |name: &std::path::Path| {
                File::options().write(true).create_new(true).mode(mode).open(name)
            };
            let partial = tempfile::Builder::new()
                .make_in(path.parent().unwrap_or(&path), create)
                .doing(&writing)?;
            let exported = export(context, options, partial.as_file(), &stopped);
            if exported.is_ok() {
                partial
                    .as_file()
                    .sync_data()
                    .and_then(|()| Ok(partial.persist(&path)?))
                    .doing(&writing)?;
            }
            exported
        };
        let Progress { blocks, bytes, written, .. } =
            exported.map_err(|error| explain(error, &writing))?;
        let document = || json!({ "blocks": blocks, "bytes": bytes, "file_bytes": written });
        context
            .ui
            .summary(document, |out| writeln!(out, "exported {}", ui::amount(blocks, bytes)))?;
        Ok(Exit::Done)
    }
}

/// The summary goes to stdout, so it must not follow a CAR file there.
fn is_stdout(path: &std::path::Path) -> bool {
    let identity = |metadata: fs::Metadata| (metadata.dev(), metadata.ino());
    let stdout = unbuffered(io::stdout()).and_then(|file| file.metadata()).map(identity);
    path.as_os_str() == "-"
        || path != "/dev/null"
            && stdout.is_ok_and(|stdout| fs::metadata(path).map(identity).ok() == Some(stdout))
}

fn to_stdout(context: &Context, options: job::Export) -> Outcome {
    if context.ui.json || io::stdout().is_terminal() {
        return Err(Failure::usage(
            "a CAR file goes neither to a terminal nor into JSON, so give -o FILE",
        ));
    }
    let closed = |cause: &dagsync::error::Cause| {
        cause
            .downcast_ref::<io::Error>()
            .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    };
    match export(context, options, &unbuffered(io::stdout()).doing("use stdout")?, &false.into()) {
        Err(Error::Cut { cause: Some(cause), .. }) if closed(&cause) => Ok(Exit::Done),
        exported => {
            exported.map(|_| Exit::Done).map_err(|error| explain(error, "write the output"))
        }
    }
}

fn export(
    context: &Context,
    options: job::Export,
    file: &File,
    stopped: &AtomicBool,
) -> Result<Progress, Error> {
    let (store, mut bar) = (context.store.open()?, context.ui.progress(None));
    let mut started = 0;
    let on_progress = |progress: &Progress| {
        super::go_on(stopped)?;
        // The disk works on each stretch as it is finished, so that little is left for the sync.
        if progress.written >= started + 2 * STRETCH {
            started += STRETCH;
            write_back(file, started);
        }
        bar(progress)
    };
    blocking::run_with(&mut job::export(options), Duplex(io::empty(), file), &store, on_progress)
}

const STRETCH: u64 = 4 << 20;

/// Linux answers this advice by starting to write the dirty pages, and by dropping those that it
/// has written since the last. Filling the same few pages again costs less than finding new ones.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
fn write_back(file: &File, end: u64) {
    let len = end.min(8 * STRETCH);
    #[cfg(target_os = "linux")]
    let _ = rustix::fs::fadvise(file, end - len, len.try_into().ok(), rustix::fs::Advice::DontNeed);
}

fn explain(error: Error, writing: &str) -> Failure {
    match error {
        Error::Cut { cause: Some(cause), .. } => {
            Failure::new(cause).about(format_args!("cannot {writing}"))
        }
        error => error.into(),
    }
}
