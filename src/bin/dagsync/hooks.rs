//! The commands of `--check` and `--after`, which learn of a move through their environment.

use std::io::{self, Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use dagsync::store::Wrapper;
use dagsync::{Cid, Store, StoreResult, Swap};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::{Context, args};

#[derive(clap::Args)]
#[command(next_help_heading = "Hooks")]
pub(crate) struct Hooks {
    /// Run this with sh before each move; if it fails, the move is denied, with its stderr as the reason
    #[arg(long, value_name = "COMMAND")]
    check: Option<String>,
    /// How long that may take before it is killed, and denies; 0 waits forever
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = args::duration, requires = "check")]
    check_timeout: Duration,
    /// Run this with sh after each move; both get $DAGSYNC_NAME, $DAGSYNC_OLD and $DAGSYNC_NEW
    #[arg(long, value_name = "COMMAND")]
    after: Option<String>,
}

/// A store whose moves go through hooks.
pub(crate) struct Hooked<'a, S> {
    pub(crate) store: S,
    pub(crate) hooks: &'a Hooks,
    pub(crate) context: &'a Context,
}

impl<S: Store> Wrapper for Hooked<'_, S> {
    type Inner = S;

    fn inner(&self) -> &S {
        &self.store
    }

    fn approve(&self, swaps: &[Swap]) -> StoreResult<Vec<Option<String>>> {
        let Some(script) = &self.hooks.check else { return self.store.approve(swaps) };
        // Another process sees only the blocks that are durable.
        self.store.bind(&[])?;
        let refusal = |swap| {
            let timeout = args::timeout(self.hooks.check_timeout);
            check(command(script, swap, self.context), timeout).unwrap_or_else(|error| {
                self.context.ui.notice(format_args!("warning: cannot run --check: {error}"));
                Some("the check could not be run".into())
            })
        };
        Ok(swaps.iter().map(refusal).collect())
    }

    fn moved(&self, swaps: &[Swap]) -> StoreResult<()> {
        if let Some(script) = &self.hooks.after {
            swaps.iter().for_each(|swap| after(script, swap, self.context));
        }
        self.store.moved(swaps)
    }
}

/// Runs `script` to its end. Its output goes to stderr, since stdout may be a session or JSON.
pub(crate) fn after(script: &str, swap: &Swap, context: &Context) {
    let failure = match command(script, swap, context).stdout(io::stderr()).status() {
        Ok(status) if status.success() => return,
        Ok(status) => status.to_string(),
        Err(error) => error.to_string(),
    };
    context.ui.notice(format_args!("warning: --after failed for {}: {failure}", swap.name));
}

fn command(script: &str, Swap { name, old, new }: &Swap, context: &Context) -> Command {
    let text = |cid: &Option<Cid>| cid.map(|cid| cid.to_string()).unwrap_or_default();
    let mut command = Command::new("sh");
    command.args(["-c", "--", script]).stdin(Stdio::null());
    command.env("DAGSYNC_STORE", context.store.absolute()).env("DAGSYNC_NAME", name.as_str());
    command.env("DAGSYNC_OLD", text(old)).env("DAGSYNC_NEW", text(new));
    command
}

/// Why `command` denies the move, if it does.
fn check(mut command: Command, timeout: Option<Duration>) -> io::Result<Option<String>> {
    // Unlike a pipe, a file never fills, and a process that outlives the check cannot hold it up.
    let mut said = tempfile::tempfile()?;
    command.stdout(Stdio::null()).stderr(said.try_clone()?).process_group(0);
    Ok(match wait(command.spawn()?, timeout)? {
        Some(status) if status.success() => None,
        Some(status) => {
            Some(start_of(&mut said)?.unwrap_or(format!("the check failed ({status})")))
        }
        None => Some("the check timed out".into()),
    })
}

/// `None` if it ran out of time, and was killed with all that it had started.
fn wait(mut child: Child, timeout: Option<Duration>) -> io::Result<Option<ExitStatus>> {
    let start = Instant::now();
    while timeout.is_none_or(|timeout| start.elapsed() < timeout) {
        if let Some(status) = child.try_wait()? {
            return Ok(Some(status));
        }
        let nap = start.elapsed() / 8;
        thread::sleep(nap.clamp(Duration::from_micros(200), Duration::from_millis(50)));
    }
    kill_process_group(Pid::from_child(&child), Signal::KILL)?;
    child.wait().map(|_| None)
}

/// More than a client is told, as one line.
fn start_of(file: &mut fs::File) -> io::Result<Option<String>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(4096).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    let lines = Vec::from_iter(text.lines().map(str::trim).filter(|line| !line.is_empty()));
    Ok((!lines.is_empty()).then(|| lines.join("; ")))
}
