//! The ssh process at the far end of a session, and what it says when that fails.

use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use dagsync::error::{Corrupt, PeerText};
use dagsync::net::Timeouts;
use dagsync::{Code, Error, Stage};

use crate::failure::{Doing, Failure};
use crate::link::{Access, RESUME};
use crate::remote::Ssh;
use crate::ui::{self, quoted};

/// What scp overrides too. A host's settings for logins would mangle the stream, run something else,
/// or lend the far end more than a transfer needs.
const OVERRIDES: [&str; 6] = [
    "-x",
    "-oClearAllForwardings=yes",
    "-oForwardAgent=no",
    "-oPermitLocalCommand=no",
    "-oRemoteCommand=none",
    "-oRequestTTY=no",
];

pub(crate) struct Process {
    child: Child,
    /// The last line that it printed, once it has closed stderr.
    last_words: Receiver<String>,
}

impl Ssh {
    /// What the login shell is to run. Whoever may run it can do anything to the store, so it
    /// allows all that the client does.
    pub(crate) fn serve_command(&self, program: &str, access: Access, timeout: Duration) -> String {
        // Quoting keeps a tilde from being expanded, but ssh starts in the home directory.
        let program = program.strip_prefix("~/").map_or(program.into(), |rest| format!("./{rest}"));
        let path = format!("{}{}", if self.path.starts_with('-') { "./" } else { "" }, self.path);
        let (program, path) = (quoted(program), quoted(path));
        // This side may be silent for long too, so a short timeout is not passed on.
        let idle = Timeouts::default().idle.filter(|_| !timeout.is_zero());
        let seconds = idle.map_or(0, |idle| idle.max(timeout).as_secs());
        let serve =
            format!("{program} --store {path} --quiet serve --stdio --idle-timeout {seconds}s");
        match access {
            Access::Write { hash, holes } => {
                // An earlier release does not know the word.
                let partial = if holes { ",partial" } else { "" };
                format!("{serve} --allow push,force,delete{partial} --hash {hash} --max-frame 1GiB")
            }
            Access::Read | Access::Preview(_) => serve,
        }
    }

    /// Runs `remote_command` with `socket` as its stdin and stdout.
    pub(crate) fn spawn(
        &self,
        remote_command: &str,
        socket: UnixStream,
    ) -> Result<Process, Failure> {
        let program = std::env::var("DAGSYNC_SSH").ok().filter(|text| !text.trim().is_empty());
        let words =
            shlex::split(program.as_deref().unwrap_or("ssh")).filter(|words| !words.is_empty());
        let words = words.ok_or_else(|| Failure::usage("$DAGSYNC_SSH is not a valid command"))?;

        let mut command = Command::new(&words[0]);
        command
            .args(&words[1..])
            .args(OVERRIDES)
            .args(self.port.iter().flat_map(|port| ["-p".into(), port.to_string()]));
        command.args(["--", &self.destination, remote_command]);
        let spawn = || {
            command.stdin(OwnedFd::from(socket.try_clone()?)).stdout(OwnedFd::from(socket));
            command.stderr(Stdio::piped()).spawn()
        };
        let mut child = { spawn }().doing(format_args!("run {:?}", words[0]))?;

        let (stderr, (sender, last_words)) = (child.stderr.take(), mpsc::channel());
        thread::spawn(move || sender.send(stderr.map(listen).unwrap_or_default()));
        Ok(Process { child, last_words })
    }
}

/// Returns the last line that says something, however much is printed. A person at a terminal sees
/// the lines as they come, since they may warn of a changed host key or say how to log in.
fn listen(stderr: impl Read) -> String {
    let (mut stderr, mut last, mut line) = (BufReader::new(stderr), String::new(), Vec::new());
    let mut to_show = if io::stderr().is_terminal() { 100 } else { 0 };
    while stderr.by_ref().take(4096).read_until(b'\n', &mut line).is_ok_and(|len| len > 0) {
        if !line.trim_ascii().is_empty() {
            last = String::from_utf8_lossy(line.trim_ascii()).into();
            if to_show > 0 {
                to_show -= 1;
                _ = writeln!(io::stderr(), "ssh: {}", ui::inert(&last));
            }
        }
        line.clear();
    }
    last
}

impl Process {
    /// Gives ssh a moment to exit now that its stream is closed, and returns its status.
    pub(crate) fn reap(&mut self) -> Option<i32> {
        let start = Instant::now();
        while start.elapsed() < Duration::from_secs(5) {
            match self.child.try_wait() {
                Ok(None) => thread::sleep((start.elapsed() / 4).max(Duration::from_micros(200))),
                exited => return exited.ok()??.code(),
            }
        }
        self.child.kill().and_then(|()| self.child.wait()).ok()?.code()
    }

    /// What ssh's status and last words say about `error`, if they say more than it does.
    pub(crate) fn explain(
        &self,
        error: &Error,
        status: Option<i32>,
        access: Access,
    ) -> Option<Failure> {
        let failure = Failure::from(error.clone());
        let greeted = match error {
            Error::Corrupt(Corrupt::Greeting(_)) => {
                return Some(failure.hint("the login shell there must print nothing to stdout"));
            }
            Error::Cut { stage, .. } => *stage != Stage::Handshake,
            Error::Peer { .. } => true,
            _ => return None,
        };
        if status == Some(127) {
            let absent = "dagsync is not installed there, or is not on the PATH that ssh gives";
            return Some(Failure::new(absent).hint("name it with --remote-bin"));
        }
        // A preview asks for nothing but the store.
        if let (Access::Preview(_), Error::Peer { code: Code::NotFound, .. }) = (access, error) {
            return Some(failure.reworded(
                "there is no store there yet, so a real push would create it with every selected name",
            ));
        }
        // What a program prints and then succeeds, such as a banner, explains no failure.
        status.filter(|&status| status != 0)?;
        let said = self
            .last_words
            .recv_timeout(Duration::from_millis(500))
            .ok()
            .filter(|said| !said.is_empty())?;
        let cause = PeerText::new(said.trim_start_matches("error: "));
        Some(match greeted {
            true if error.is_retryable() => failure.reworded(cause).hint(RESUME),
            true => failure.reworded(cause),
            false => Failure::new(cause),
        })
    }
}
