//! Runs another implementation as one side of a vector, and finds its first difference.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read, Write};
use std::path::Path;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use serde_json::{Value, json};

use super::play::{bindings, load};
use super::{Detail, Ending, Player, Role, Side, Transcript, Vector, VectorError};
use crate::blocking::{self, Duplex};
use crate::{Config, MemoryStore, job};

/// How a program did in one role.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Judgement {
    /// It did all that the vector requires.
    Passed,
    /// It said that it cannot play this role.
    Skipped,
    /// The first difference, in a few lines.
    Failed(String),
}

/// Runs `program ARGS… VECTOR ROLE RESULT`, and kills it if it takes longer than `timeout`.
///
/// A source is fed the recorded bytes. A sink is free in what it offers, so it gets a live source,
/// unless the vector's source is scripted.
pub fn judge(
    path: &Path,
    role: Role,
    (program, args): (&OsStr, &[OsString]),
    timeout: Duration,
) -> Result<Judgement, VectorError> {
    let vector = Vector::open(path)?;
    let ((side, peer), is_sink) = (vector.sides(role), vector.is_sink(role));
    let live = (is_sink && !peer.scripted).then(|| Player::new(peer)).transpose()?;

    let scratch = tempfile::tempdir().map_err(|e| VectorError::Io(std::env::temp_dir(), e))?;
    let result = scratch.path().join("result.json");
    let mut command = Command::new(program);
    command.args(args).arg(path).arg(role.to_string()).arg(&result);
    let wrote = converse(&mut command, live, peer.sends.clone(), timeout)
        .map_err(|error| VectorError::Io(program.into(), error))?;

    let Some(wrote) = wrote else {
        return Ok(Judgement::Failed(format!("it did not finish in {timeout:?}")));
    };
    let ending = fs::read(&result)
        .and_then(|json| Ok(serde_json::from_slice::<Ending>(&json)?))
        .map_err(|error| format!("its result cannot be read: {error}"));
    if ending.as_ref().is_ok_and(|ending| ending.outcome == "skipped") {
        return Ok(Judgement::Skipped);
    }
    let blocks = side.before.as_ref().map(|before| load(&side.options, before)).transpose()?;
    let compared = compare_messages(&side.sends, wrote, is_sink, &blocks.unwrap_or_default())
        .and_then(|()| compare_endings(side, &ending?, is_sink));
    Ok(compared.map_or_else(Judgement::Failed, |()| Judgement::Passed))
}

/// All that the program wrote, or `None` if it ran out of time.
fn converse(
    command: &mut Command,
    live: Option<Player>,
    recorded: Vec<u8>,
    timeout: Duration,
) -> io::Result<Option<Vec<u8>>> {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let pipes = child.stdin.take().zip(child.stdout.take()).expect("both are piped");
    // It is not joined after a timeout, since a child of the program may still hold the pipes.
    let talk = thread::spawn(move || talk(pipes, live, recorded));
    let start = Instant::now();
    while !talk.is_finished() || child.try_wait()?.is_none() {
        if start.elapsed() > timeout {
            return kill(child).map(|()| None);
        }
        thread::sleep(Duration::from_millis(1));
    }
    Ok(talk.join().ok())
}

fn kill(mut child: Child) -> io::Result<()> {
    child.kill()?;
    child.wait().map(drop)
}

/// A broken pipe is the program's right: what it wrote shows whether it was wrong to leave.
fn talk(pipes: (ChildStdin, ChildStdout), live: Option<Player>, recorded: Vec<u8>) -> Vec<u8> {
    const MAX_OUTPUT: u64 = 16 << 20;
    let (mut input, output) = pipes;
    let mut output = Tee(output.take(MAX_OUTPUT), Vec::new());
    match live {
        Some(player) => drop(player.play(Duplex(&mut output, input))),
        None => drop(thread::spawn(move || input.write_all(&recorded))),
    }
    _ = io::copy(&mut output, &mut io::sink());
    output.1
}

/// Keeps a copy of what is read.
struct Tee<R>(R, Vec<u8>);

impl<R: Read> Read for Tee<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&count| self.1.extend(&buffer[..count]))
    }
}

fn compare_messages(
    recorded: &[u8],
    wrote: Vec<u8>,
    is_sink: bool,
    blocks: &MemoryStore,
) -> Result<(), String> {
    let ((mut expected, _), (actual, fault)) =
        (judged(recorded.to_vec(), is_sink, blocks), judged(wrote, is_sink, blocks));
    // An `error` may take the place of any message, so a program may see its cause sooner.
    if expected.last().is_some_and(|last| last["t"] == "error") && actual.last() == expected.last()
    {
        expected.drain((actual.len() - 1).min(expected.len() - 1)..expected.len() - 1);
    }
    let agreed = expected.iter().zip(&actual).take_while(|(ours, theirs)| ours == theirs).count();
    if fault.is_none() && expected == actual {
        return Ok(());
    }
    let line = |items: &[Value], place: usize| items.get(place).map(Value::to_string);
    Err(format!(
        "its messages differ\nafter:    {}\nexpected: {}\ngot:      {}",
        line(&expected, agreed.wrapping_sub(1)).as_deref().unwrap_or("the start"),
        line(&expected, agreed).as_deref().unwrap_or("nothing more"),
        line(&actual, agreed).or(fault).as_deref().unwrap_or("nothing more"),
    ))
}

/// The messages and sections that the protocol fixes, and why the stream ends badly, if it does.
fn judged(stream: Vec<u8>, is_sink: bool, blocks: &MemoryStore) -> (Vec<Value>, Option<String>) {
    let mut transcript = Transcript::new(Detail::Bytes).with_blocks(blocks.clone());
    let fault = match transcript.read(stream.into()) {
        Err(error) => Some(error.to_string()),
        Ok(()) => (!transcript.is_whole()).then(|| "an unfinished message or pack".into()),
    };
    let mut items = Vec::new();
    for mut message in transcript.messages {
        let Value::Object(fields) = &mut message else { continue };
        // How a pack is cut and compressed is the source's own choice.
        if fields.remove("batches").is_some() {
            fields.insert("t".into(), "pack".into());
        }
        let sections = if fields["t"] == "pack" { fields.remove("sections") } else { None };
        fields.remove("message");
        if let Some(Value::Array(caps)) = fields.get_mut("caps") {
            caps.sort_by_key(Value::to_string);
        }
        let is_choice =
            ["want", "filter", "have", "again", "missing"].iter().any(|&t| message["t"] == t);
        items.extend((!is_sink || !is_choice).then_some(message));
        let sections = sections.iter().filter_map(Value::as_array).flatten();
        items.extend(sections.map(|section| json!({ "section": section })));
    }
    (items, fault)
}

fn compare_endings(side: &Side, actual: &Ending, is_sink: bool) -> Result<(), String> {
    let (Some(before), Some(expected)) = (&side.before, &side.ending) else {
        return Err("the vector has no ending for this role".into());
    };
    let same = |what, expected: Value, actual: Value| match expected == actual {
        true => Ok(()),
        false => Err(format!("{what}\nexpected: {expected}\ngot:      {actual}")),
    };
    let statuses = |ending: &Ending| json!(ending.statuses.clone().unwrap_or_default());
    same("its outcome differs", json!(expected.outcome), json!(actual.outcome))?;
    same("its names differ", json!(expected.after.refs), json!(actual.after.refs))?;
    same("its statuses differ", statuses(expected), statuses(actual))?;

    // Which other blocks a sink is left with depends on its choices.
    let blocks = &actual.after.blocks;
    if let Some(lost) = before.blocks.difference(blocks).next() {
        return Err(format!("its store has lost the block {lost}"));
    } else if !is_sink {
        return same("its blocks differ", json!(before.blocks), json!(blocks));
    }
    let store = load(&side.options, &actual.after).map_err(|error| error.to_string())?;
    for (name, target) in bindings(&actual.after.refs).map_err(|error| error.to_string())? {
        blocking::local(job::reachable(vec![target], Vec::new(), Config::default()), &store)
            .map_err(|error| format!("in its store, under \"{name}\", {error}"))?;
    }
    Ok(())
}
