//! `snapshot`, `status` and `restore`.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::thread;

use dagsync::files::{self, Exclude, Notice, Restored, Tally};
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
    /// Leave out what the lines of this file match
    #[arg(long, value_name = "FILE")]
    exclude_from: Vec<PathBuf>,
    /// Keep when each file and directory was modified
    #[arg(long)]
    times: bool,
    /// Read every file, even one that seems unchanged, and check its stored copy
    #[arg(long)]
    reread: bool,
    /// Go ahead even if a directory that had content is now empty
    #[arg(long)]
    allow_empty: bool,
    /// Go ahead even if the name holds changes that the directory has not seen
    #[arg(long)]
    force: bool,
}

impl Snapshot {
    pub(crate) fn run(self, context @ Context { store, ui }: &Context) -> Outcome {
        let mut options = files::Snapshot::new(self.dir, self.name);
        options.exclude = Exclude::new(&self.exclude).map_err(Failure::usage)?;
        for file in &self.exclude_from {
            let content = std::fs::read(file).doing(format_args!("read {file:?}"))?;
            options.exclude.add_file(&content).map_err(Failure::usage)?;
        }
        (options.message, options.times, options.reread) = (self.message, self.times, self.reread);
        (options.allow_empty, options.force) = (self.allow_empty, self.force);
        (options.store_directory, options.cache) = (own_directory(store), Some(cache(store)?));

        // A mistyped directory leaves no store behind.
        let dir = &options.directory;
        std::fs::read_dir(dir).doing(format_args!("read \"{}\"", dir.display()))?;
        let store = store.open_or_create(HashFn::default())?;
        start_threads()?;
        let done = match files::snapshot_with(&store, &options, progress(ui)?) {
            Err(why) => return refuse(context, &options, why),
            Ok(done) => done,
        };

        let unreadable = done.notices.iter().filter_map(|notice| match notice {
            Notice::Unreadable(path, _) => Some(text(path)),
            _ => None,
        });
        let unreadable: Vec<_> = unreadable.collect();
        let (changes, total, read) = ([done.change], done.total, done.read);
        let notices = report(ui, &done.notices);
        let document = || {
            json!({
                "changes": ui::changes_json(&changes), "tree": done.tree.to_string(),
                "files": total.files, "bytes": total.bytes,
                "read_files": read.files, "read_bytes": read.bytes, "notices": notices,
                "unreadable": unreadable,
            })
        };
        ui.summary(document, |out| {
            ui::write_changes(out, &changes)?;
            writeln!(out, "read {} of {}", amount(read), amount(total))
        })?;
        if !unreadable.is_empty() && !ui.json {
            ui.notice(format_args!(
                "{} could not be read, so the snapshot has what was last stored there, or nothing",
                ui::count(unreadable.len() as u64, "path")
            ));
        }
        Ok(if unreadable.is_empty() { Exit::Done } else { Exit::Refused })
    }
}

/// Explains a snapshot that bound nothing.
fn refuse(context: &Context, options: &files::Snapshot, why: files::Error) -> Outcome {
    let (program, name) = (context.program(), quoted(&options.name));
    let dir = quoted(options.directory.display());
    let undo = "so this snapshot could undo somebody's edits; get them with";
    let message = match why {
        files::Error::Moved(_) => format!(
            "{why}, {undo} `{program} restore {name} {dir}`, which keeps your unsaved ones, or go ahead with --force"
        ),
        files::Error::Unrelated(_) => {
            format!("{why}, {undo} `{program} restore {name} NEW_DIR`, or go ahead with --force")
        }
        files::Error::HalfRestored(_) => {
            format!("{why}; finish it with `{program} restore TARGET {dir}`")
        }
        _ => return Err(why.into()),
    };
    let change =
        json!({ "name": options.name.as_str(), "status": "conflict", "conflict": "diverged" });
    context.ui.error(&message, json!({ "changes": [change], "message": message }));
    Ok(Exit::Refused)
}

#[derive(clap::Args)]
pub(crate) struct Status {
    /// A directory that was snapshotted or restored
    dir: PathBuf,
}

impl Status {
    pub(crate) fn run(self, Context { store, ui }: &Context) -> Outcome {
        let mut options = files::Status::new(self.dir, cache(store)?);
        options.store_directory = own_directory(store);
        start_threads()?;
        let edits = files::status(&store.open()?, &options)?;
        let notices = report(ui, &edits.notices);
        ui.listing(
            || json!({ "differences": ui::differences_json(&edits.differences), "notices": notices }),
            |out| ui::write_differences(out, &edits.differences),
        )?;
        Ok(Exit::Done)
    }
}

#[derive(clap::Args)]
pub(crate) struct Restore {
    /// A name or a CID
    target: Target,
    /// Where to write: an empty or absent directory, or one that was snapshotted or restored before
    dir: PathBuf,
    /// Write only this directory or file of the tree
    #[arg(long, value_parser = args::path)]
    path: Option<Path>,
    /// Put back every file of the tree, even over local edits, and take over an unknown directory
    #[arg(long)]
    force: bool,
    /// List what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Write every file that can be written, list the others, and exit 1
    #[arg(long)]
    keep_going: bool,
}

impl Restore {
    pub(crate) fn run(self, context @ Context { store, ui }: &Context) -> Outcome {
        let mut options = files::Restore::new(self.target, self.dir);
        (options.path, options.force) = (self.path, self.force);
        (options.dry_run, options.keep_going) = (self.dry_run, self.keep_going);
        (options.store_directory, options.cache) = (own_directory(store), cache(store).ok());
        start_threads()?;
        let done = match files::restore_with(&store.open()?, &options, progress(ui)?) {
            Err(files::Error::Collides { paths, base }) => {
                return collide(context, &options, &paths, base.as_deref());
            }
            done => done?,
        };
        let Restored { written, removed, planned, kept, failed, .. } = &done;
        let (tree, notices) = (done.tree.map(|cid| cid.to_string()), report(ui, &done.notices));
        if options.dry_run {
            let document = || json!({ "tree": tree, "differences": ui::differences_json(planned) });
            ui.listing(document, |out| ui::write_differences(out, planned))?;
            return Ok(Exit::Done);
        }
        let document = || {
            let failure = |(path, why): &(PathBuf, files::Error)| json!({ "path": text(path), "message": why.to_string() });
            json!({
                "tree": tree, "files": written.files, "bytes": written.bytes, "removed": removed,
                "kept": kept.as_ref().map(ui::differences_json), "notices": notices,
                "failed": failed.iter().map(failure).collect::<Value>(),
            })
        };
        ui.summary(document, |out| {
            let removed =
                (*removed > 0).then(|| format!(", and removed {}", ui::count(*removed, "file")));
            writeln!(out, "restored {}{}", amount(*written), removed.unwrap_or_default())?;
            let status =
                format!("`{} status {}`", context.program(), quoted(options.directory.display()));
            match kept.as_deref() {
                Some([]) => Ok(()),
                Some(kept) if kept.len() <= 20 => {
                    writeln!(out, "kept {}:", ui::count(kept.len() as u64, "local change"))?;
                    ui::write_differences(out, kept)
                }
                Some(kept) => writeln!(
                    out,
                    "kept {}, which {status} lists",
                    ui::count(kept.len() as u64, "local change")
                ),
                None => writeln!(out, "kept any local changes, which {status} lists"),
            }
        })?;
        if !failed.is_empty() && !ui.json {
            failed.iter().for_each(|(path, why)| ui.notice(format_args!("{}: {why}", text(path))));
            ui.notice(format_args!(
                "error: {} could not be restored; once that is mended, run this again for the rest, \
                 or accept the loss with `snapshot --force`",
                ui::count(failed.len() as u64, "path")
            ));
        }
        Ok(if failed.is_empty() { Exit::Done } else { Exit::Failed })
    }
}

/// Lists the local changes that are in the way of an update, with the ways out.
fn collide(
    context: &Context,
    options: &files::Restore,
    paths: &[PathBuf],
    base: Option<&dagsync::Cid>,
) -> Outcome {
    let (ui, program) = (&context.ui, context.program());
    let (target, dir) = (quoted(&options.target), quoted(options.directory.display()));
    let paths: Vec<_> = paths.iter().map(|path| text(path)).collect();
    let mut message = format!(
        "{} changed both here and in the tree; move yours out of the way and run this again, \
         or discard all your edits with --force",
        ui::count(paths.len() as u64, "path")
    );
    let is_name = matches!(&options.target, Target::Name(name) if !name.as_str().contains('~'));
    if let Some(base) = base.filter(|_| is_name && options.path.is_none()) {
        let mine = format!("edits/{}", ui::now());
        message += &format!(
            ", or keep both versions with `{program} bind {mine} {base} && \
             {program} snapshot {dir} --name {mine} && \
             {program} merge {target} {mine} --on-conflict both && \
             {program} restore {target} {dir} && {program} rm {mine}`"
        );
    }
    paths.iter().filter(|_| !ui.json).for_each(|path| ui.notice(format_args!("collides: {path}")));
    ui.error(&message, json!({ "collisions": paths, "message": message }));
    Ok(Exit::Refused)
}

fn text(path: &std::path::Path) -> String {
    ui::text(path.as_os_str().as_encoded_bytes())
}

fn own_directory(store: &Location) -> Option<PathBuf> {
    match store {
        Location::Disk(path) => Some(path.clone()),
        _ => None,
    }
}

/// Where the store's directories are remembered.
fn cache(store: &Location) -> Result<PathBuf, Failure> {
    match store {
        Location::Disk(path) => Ok(path.join("cache")),
        Location::Web(url) => Err(dagsync::durable::Fault::ReadOnly(url.clone()).into()),
        #[cfg(feature = "s3")]
        Location::S3(url) => bucket_cache(url).ok_or_else(|| {
            Failure::new("there is no place for the cache").hint("set $XDG_CACHE_HOME")
        }),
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
        use files::Error::*;
        let hint = match error {
            Dag(error) => return error.into(),
            BadBlock { ref cause, .. } => {
                return Self::from((**cause).clone()).reworded(&error).hint(
                    "`dagsync pull REMOTE --repair` mends it, and --keep-going restores the rest",
                );
            }
            Collision(_) => "rename it, or leave it out with --exclude",
            Emptied(_) => "pass --allow-empty if you mean it",
            NotEmpty(_) | OtherPart(_) => {
                "restore into a new directory, or write the tree's files over it with --force"
            }
            Forgotten(_) => {
                "snapshot it under a new name, which stores what it holds, or overwrite it with `restore --force`"
            }
            HalfRestored(_) => "run it again",
            Torn(_) => "`restore --force` writes them again",
            _ => return Self::new(error),
        };
        Self::new(error).hint(hint)
    }
}
