//! Results on stdout, and progress and errors on stderr.

use std::borrow::Borrow;
use std::fmt::{Display, Write as _};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::ops::ControlFlow;
use std::time::Duration;

use dagsync::error::{Escaped, PeerText};
use dagsync::job::{Difference, Edit};
use dagsync::{Change, Cid, Progress, Stage, Status};
use indicatif::{HumanBytes, HumanCount, ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::{Value, json};

use crate::failure::{Doing, Failure};

pub(crate) struct Ui {
    pub(crate) json: bool,
    pub(crate) quiet: bool,
}

impl Ui {
    pub(crate) fn new(json: bool, quiet: bool) -> Self {
        Self { json, quiet }
    }

    /// Prints what was asked for, as text or JSON.
    pub(crate) fn listing(
        &self,
        json: impl FnOnce() -> Value,
        text: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<(), Failure> {
        self.page(json, text).map(|_| ())
    }

    /// Prints part of a listing, and breaks if nobody reads any more.
    pub(crate) fn page(
        &self,
        json: impl FnOnce() -> Value,
        text: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<ControlFlow<()>, Failure> {
        let mut out = BufWriter::new(io::stdout().lock());
        let written = if self.json { writeln!(out, "{}", inert(json())) } else { text(&mut out) };
        match written.and_then(|()| out.flush()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(ControlFlow::Break(())),
            other => other.map(ControlFlow::Continue).doing("write the output"),
        }
    }

    /// Prints what was done, unless `--quiet` asks for no text.
    pub(crate) fn summary(
        &self,
        json: impl FnOnce() -> Value,
        text: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<(), Failure> {
        self.listing(json, |out| if self.quiet { Ok(()) } else { text(out) })
    }

    /// Writes one line to stderr, whole even when threads race.
    pub(crate) fn notice(&self, line: impl Display) {
        _ = io::stderr().write_all(format!("{}\n", inert(line)).as_bytes());
    }

    pub(crate) fn error(&self, message: &str, document: Value) {
        match self.json {
            true => _ = self.listing(|| document, |_| Ok(())),
            false => self.notice(format_args!("error: {message}")),
        }
    }

    /// A bar on the terminal, if there is one. It fills up if `total` bytes are known.
    pub(crate) fn bar(&self, total: Option<u64>) -> ProgressBar {
        if self.quiet || !io::stderr().is_terminal() {
            return ProgressBar::hidden();
        }
        let (bar, template) = match total {
            Some(total) => (
                ProgressBar::new(total),
                "{bar:16} {bytes}/{total_bytes} at {bytes_per_sec}, {wide_msg}",
            ),
            None => (ProgressBar::no_length(), "{spinner} {bytes} at {bytes_per_sec}, {wide_msg}"),
        };
        let style = ProgressStyle::with_template(template).expect("the templates are valid");
        let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
        bar.enable_steady_tick(Duration::from_millis(100));
        bar
    }

    /// A callback that shows a machine's progress until it is dropped.
    pub(crate) fn progress(
        &self,
        total: Option<u64>,
    ) -> impl FnMut(&Progress) -> ControlFlow<()> + use<> {
        let bar = self.bar(total);
        let visible = !bar.is_hidden();
        let mut shown = (Stage::Binding, 0);
        move |progress| {
            let blocks = progress.blocks + progress.checked_blocks;
            if visible {
                bar.set_position(if total.is_some() {
                    progress.read
                } else {
                    progress.bytes + progress.checked_bytes
                });
            }
            if visible
                && std::mem::replace(&mut shown, (progress.stage, blocks))
                    != (progress.stage, blocks)
            {
                let is_sync = progress.read > 0 && progress.written > 0;
                let wire = if is_sync {
                    format!(", {} on the wire", wire(progress))
                } else {
                    String::new()
                };
                bar.set_message(format!("{}{wire}: {}", count(blocks, "block"), progress.stage));
            }
            ControlFlow::Continue(())
        }
    }
}

/// Like [`Escaped`], in a spelling that also keeps JSON valid.
pub(crate) fn inert(text: impl Display) -> String {
    let text = text.to_string();
    if !text.contains(Escaped::escapes) {
        return text;
    }
    text.chars().fold(String::new(), |mut inert, c| {
        _ = if Escaped::escapes(c) {
            write!(inert, "\\u{:04x}", c as u32)
        } else {
            inert.write_char(c)
        };
        inert
    })
}

/// The bytes that a session has read and written.
pub(crate) fn wire(progress: &Progress) -> impl Display {
    HumanBytes(progress.read + progress.written)
}

/// A name or path as text, with each byte that is not UTF-8 spelled as in `\xe9`.
pub(crate) fn text(bytes: &[u8]) -> String {
    let chunk =
        |it: std::str::Utf8Chunk<'_>| format!("{}{}", it.valid(), it.invalid().escape_ascii());
    bytes.utf8_chunks().map(chunk).collect()
}

/// The same, made safe for a terminal.
pub(crate) fn shown(bytes: &[u8]) -> String {
    Escaped(&text(bytes)).to_string()
}

/// A difference as `A`, `M` or `D` and its path, which for a directory ends in `/`.
fn difference(Difference { path, edit, is_directory, .. }: &Difference) -> (&'static str, Vec<u8>) {
    let letter = match edit {
        Edit::Added => "A",
        Edit::Modified => "M",
        Edit::Deleted => "D",
    };
    let path = if path.is_empty() { &b"."[..] } else { path };
    (letter, [path, if *is_directory { &b"/"[..] } else { b"" }].concat())
}

pub(crate) fn differences_json(differences: impl IntoIterator<Item: Borrow<Difference>>) -> Value {
    let entry = |it: &Difference| {
        let ((edit, path), cid) = (difference(it), |cid: Option<Cid>| cid.map(|it| it.to_string()));
        json!({ "status": edit, "path": text(&path), "old": cid(it.old), "new": cid(it.new) })
    };
    differences.into_iter().map(|it| entry(it.borrow())).collect()
}

pub(crate) fn write_differences(
    out: &mut dyn Write,
    differences: impl IntoIterator<Item: Borrow<Difference>>,
) -> io::Result<()> {
    let mut lines = differences.into_iter().map(|it| difference(it.borrow()));
    lines.try_for_each(|(edit, path)| writeln!(out, "{edit}\t{}", shown(&path)))
}

/// A JSON list of each item's text.
pub(crate) fn texts(items: &[impl ToString]) -> Value {
    items.iter().map(ToString::to_string).collect()
}

/// "1 block", "1,000 blocks".
pub(crate) fn count(n: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(n), if n == 1 { "" } else { "s" })
}

/// "12 blocks (3.00 MiB)".
pub(crate) fn amount(blocks: u64, bytes: u64) -> String {
    format!("{} ({})", count(blocks, "block"), HumanBytes(bytes))
}

/// The present, in Unix seconds.
pub(crate) fn now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs())
}

/// Unix seconds, in UTC.
pub(crate) fn time(seconds: u64) -> String {
    let time =
        i64::try_from(seconds).ok().and_then(|seconds| jiff::Timestamp::from_second(seconds).ok());
    time.map_or_else(|| seconds.to_string(), |time| time.to_string())
}

/// A word as a shell takes it, for the commands that messages suggest.
pub(crate) fn quoted(word: impl Display) -> String {
    let word = word.to_string();
    shlex::try_quote(&word).map_or_else(|_| word.clone(), String::from)
}

pub(crate) fn status_word(status: Status) -> &'static str {
    if status == Status::Holed { Status::Denied } else { status }.as_str()
}

pub(crate) fn changes_json(changes: &[Change]) -> Value {
    let change = |change: &Change| {
        let conflict = match change.status {
            Status::Conflict(conflict) => conflict.reason(),
            _ => None,
        };
        json!({
            "name": change.name.as_str(),
            "status": status_word(change.status),
            "old": change.old.map(|cid| cid.to_string()),
            "new": change.new.map(|cid| cid.to_string()),
            "conflict": conflict,
            "reason": change.reason.as_ref().map(PeerText::as_str),
            "holes": change.holes.as_deref().map(crate::commands::holes::json),
        })
    };
    changes.iter().map(change).collect()
}

/// One line for each change: its status, its name, and the target that it took or lost.
pub(crate) fn write_changes<'a>(
    out: &mut dyn Write,
    changes: impl IntoIterator<Item = &'a Change>,
) -> io::Result<()> {
    changes.into_iter().try_for_each(|Change { name, old, new, status, holes, .. }| {
        let target = if *status == Status::Deleted { old } else { new };
        let target =
            target.filter(|_| status.is_ok()).map(|cid| format!("  {cid}")).unwrap_or_default();
        let replaced = old.filter(|_| *status == Status::Forced);
        let replaced = replaced.map(|cid| format!("  (was {cid})")).unwrap_or_default();
        let holes =
            holes.as_deref().filter(|_| status.is_ok()).map(crate::commands::holes::describe);
        let holes = holes.map(|holes| format!("  ({holes})")).unwrap_or_default();
        writeln!(
            out,
            "{:<12}  {}{target}{replaced}{holes}",
            status_word(*status),
            Escaped(name.as_str())
        )
    })
}
