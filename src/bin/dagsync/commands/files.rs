//! `snapshot`, `restore` and `ls`.

use std::io::{self, Write};
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::thread;

use dagsync::error::Escaped;
use dagsync::files::{self, Entry, EntryKind, Exclude, Notice, Tally};
use dagsync::{HashFn, Name, Path, Target};
use indicatif::HumanBytes;
use serde_json::{Value, json};

use crate::failure::{Doing, Failure};
use crate::stores::Location;
use crate::ui::{self, Ui, quoted};
use crate::{Context, Exit, Outcome, args};

#[derive(clap::Args)]
pub(crate) struct Snapshot {
    /// The directory to store
    dir: PathBuf,
    /// The name that gets the new revision
    #[arg(long, value_parser = args::new_name)]
    name: Name,
    /// Describe the revision
    #[arg(long, short, value_name = "TEXT")]
    message: Option<String>,
    /// Leave out what this matches, as a line of .gitignore would
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
    /// Go ahead even if the name holds changes that the directory has not seen
    #[arg(long)]
    force: bool,
}

impl Snapshot {
    pub(crate) fn run(self, context @ Context { store, ui }: &Context) -> Outcome {
        let mut options = files::Snapshot::new(self.dir, self.name);
        options.exclude = Exclude::new(&self.exclude).map_err(Failure::usage)?;
        (options.message, options.force) = (self.message, self.force);
        (options.store_directory, options.cache) = places(store);
        if options.cache.is_none() {
            return Err(Failure::new("there is no place for the cache").hint("set $XDG_CACHE_HOME"));
        }

        // A mistyped directory leaves no store behind.
        let dir = &options.directory;
        std::fs::read_dir(dir).doing(format_args!("read \"{}\"", dir.display()))?;
        let store = store.open_or_create(HashFn::default())?;
        start_threads()?;
        let done = match files::snapshot_with(&store, &options, progress(ui)?) {
            Err(why @ (files::Error::Moved(_) | files::Error::Unrelated(_))) => {
                return refuse(context, &options.name, &why);
            }
            done => done?,
        };

        let (changes, total, read) = ([done.change], done.total, done.read);
        let notices = report(ui, &done.notices);
        let document = || {
            json!({
                "changes": ui::changes_json(&changes), "tree": done.tree.to_string(),
                "files": total.files, "bytes": total.bytes,
                "read_files": read.files, "read_bytes": read.bytes, "notices": notices,
            })
        };
        ui.summary(document, |out| {
            ui::write_changes(out, &changes)?;
            writeln!(out, "read {} of {}", amount(read), amount(total))
        })?;
        Ok(Exit::Done)
    }
}

fn refuse(context: &Context, name: &Name, why: &files::Error) -> Outcome {
    let message = format!(
        "{why}, so this snapshot could undo somebody's edits; \
         get them with `{} restore {} NEW_DIR`, or go ahead with --force",
        context.program(),
        quoted(name)
    );
    let change = json!({ "name": name.as_str(), "status": "conflict", "conflict": "diverged" });
    context.ui.error(&message, json!({ "changes": [change], "message": message }));
    Ok(Exit::Refused)
}

#[derive(clap::Args)]
pub(crate) struct Restore {
    /// A name or a CID
    target: Target,
    /// Where to write; it must be empty or absent
    dir: PathBuf,
    /// Write only this directory or file of the tree
    #[arg(long, value_parser = args::path)]
    path: Option<Path>,
}

impl Restore {
    pub(crate) fn run(self, Context { store, ui }: &Context) -> Outcome {
        let mut options = files::Restore::new(self.target, self.dir);
        (options.path, options.cache) = (self.path, places(store).1);
        start_threads()?;
        let done = files::restore_with(&store.open()?, &options, progress(ui)?)?;
        let (written, notices) = (done.written, report(ui, &done.notices));
        let tree = done.tree.map(|cid| cid.to_string());
        ui.summary(
            || json!({ "tree": tree, "files": written.files, "bytes": written.bytes, "notices": notices }),
            |out| writeln!(out, "restored {}", amount(written)),
        )?;
        Ok(Exit::Done)
    }
}

#[derive(clap::Args)]
pub(crate) struct Ls {
    /// A name or a CID
    target: Target,
    /// List this directory or file of the tree
    #[arg(long, value_parser = args::path)]
    path: Option<Path>,
}

impl Ls {
    pub(crate) fn run(self, Context { store, ui }: &Context) -> Outcome {
        let entries = files::list(&store.open()?, &self.target, self.path.as_ref())?;
        ui.listing(
            || json!({ "entries": entries.iter().map(entry_json).collect::<Value>() }),
            |out| entries.iter().try_for_each(|entry| write_entry(out, entry)),
        )?;
        Ok(Exit::Done)
    }
}

fn entry_json(Entry { name, kind, mode, mtime, cid, .. }: &Entry) -> Value {
    let (kind, size, target) = match kind {
        EntryKind::File { size } => ("file", Some(size), None),
        EntryKind::Directory => ("directory", None, None),
        EntryKind::Symlink { target } => ("symlink", None, Some(target.to_string_lossy())),
    };
    json!({
        "name": name.to_string_lossy(), "type": kind, "mode": format!("{mode:04o}"), "size": size,
        "target": target, "mtime": mtime.map(|(seconds, _)| seconds),
        "cid": cid.map(|cid| cid.to_string()),
    })
}

fn write_entry(out: &mut dyn Write, Entry { name, kind, mode, .. }: &Entry) -> io::Result<()> {
    let name = name.to_string_lossy();
    let name = Escaped(&name);
    match kind {
        EntryKind::File { size } => writeln!(out, "{mode:04o}\t{size}\t{name}"),
        EntryKind::Directory => writeln!(out, "{mode:04o}\t-\t{name}/"),
        EntryKind::Symlink { target } => {
            writeln!(out, "{mode:04o}\t-\t{name} -> {}", Escaped(&target.to_string_lossy()))
        }
    }
}

/// The store's own directory, and where it keeps what it knows of snapshotted ones.
fn places(store: &Location) -> (Option<PathBuf>, Option<PathBuf>) {
    match store {
        Location::Disk(path) => (Some(path.clone()), Some(path.join("cache"))),
        #[cfg(feature = "s3")]
        Location::S3(url) => (None, bucket_cache(url)),
    }
}

/// What this machine knows of its directories has no place in a bucket that others share.
#[cfg(feature = "s3")]
fn bucket_cache(url: &str) -> Option<PathBuf> {
    let setting = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    let base = setting("XDG_CACHE_HOME").map(PathBuf::from);
    let base = base.or_else(|| Some(std::env::home_dir()?.join(".cache")))?;
    let endpoints = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"];
    let endpoint = endpoints.into_iter().find_map(setting).unwrap_or_default();
    let place = [endpoint.as_encoded_bytes(), url.trim_end_matches('/').as_bytes()].concat();
    let key = dagsync::Block::new(HashFn::SHA2_256, dagsync::Codec::RAW, place);
    Some(base.join("dagsync").join(key.cid().to_string()))
}

/// Threads spend much of their time waiting for a disk or a bucket, so even a small machine gets
/// several. Each holds a buffer, so a large one does not get hundreds.
fn start_threads() -> Result<(), Failure> {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let pool = rayon::ThreadPoolBuilder::new().num_threads(cores.clamp(8, 64));
    pool.build_global().map_err(|error| Failure::new(error).about("cannot start threads"))
}

/// A callback that shows progress until it is dropped, and cancels on a signal.
fn progress(ui: &Ui) -> Result<impl FnMut(Tally) -> ControlFlow<()> + use<>, Failure> {
    let (bar, stopped) = (ui.bar(None), super::stop_flag()?);
    let visible = !bar.is_hidden();
    Ok(move |done: Tally| {
        if visible {
            bar.set_position(done.bytes);
            bar.set_message(ui::count(done.files, "file"));
        }
        super::go_on(&stopped)
    })
}

/// Prints notices even under `--quiet`, so that nothing is left out silently.
fn report(ui: &Ui, notices: &[Notice]) -> Value {
    if !ui.json {
        notices.iter().for_each(|notice| ui.notice(notice));
    }
    ui::texts(notices)
}

fn amount(Tally { files, bytes, .. }: Tally) -> String {
    format!("{} ({})", ui::count(files, "file"), HumanBytes(bytes))
}

impl From<files::Error> for Failure {
    fn from(error: files::Error) -> Self {
        match error {
            files::Error::Dag(error) => error.into(),
            files::Error::NotUtf8(_) | files::Error::Collision(_) => {
                Self::new(error).hint("rename it, or leave it out with --exclude")
            }
            files::Error::NotEmpty(_) => Self::new(error).hint("restore into a new directory"),
            _ => Self::new(error),
        }
    }
}
