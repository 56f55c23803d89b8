//! A scratch directory in which to run the command.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};

use dagsync::{Cid, MemoryStore};
use fastrand::Rng;
use serde_json::Value;
use tempfile::TempDir;

use crate::common::dags::{Tree, random_leaf};

pub(crate) const BIN: &str = env!("CARGO_BIN_EXE_dagsync");

pub(crate) struct World {
    dir: TempDir,
    /// The command to run, which is named `dagsync`.
    pub(crate) program: PathBuf,
    /// Where the data for CAR files is made.
    pub(crate) memory: MemoryStore,
    pub(crate) rng: Rng,
}

impl World {
    pub(crate) fn new() -> Self {
        Self {
            dir: tempfile::tempdir().unwrap(),
            program: BIN.into(),
            memory: MemoryStore::new(),
            rng: Rng::with_seed(5),
        }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// `dagsync --store STORE ARGS`, given as "STORE ARGS" with no quoting.
    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = Command::new(&self.program);
        command
            .current_dir(self.dir.path())
            .arg("--store")
            .args(line.split(' '))
            .stdin(Stdio::null());
        command
    }

    /// A shell script, with the command on its path.
    pub(crate) fn shell(&self, script: &str) -> Command {
        let bin_dir = self.program.parent().unwrap().display();
        let mut command = Command::new("sh");
        command.current_dir(self.dir.path()).args(["-ec", script]).env_remove("DAGSYNC_STORE");
        command.env("PATH", format!("{bin_dir}:{}", std::env::var("PATH").unwrap()));
        command
    }

    #[track_caller]
    pub(crate) fn ok(&self, line: &str) -> String {
        succeeds(&mut self.command(line))
    }

    #[track_caller]
    pub(crate) fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} --json"))).unwrap()
    }

    #[track_caller]
    pub(crate) fn fails(&self, line: &str, status: i32, cause: &str) -> String {
        fails(&mut self.command(line), status, cause)
    }

    pub(crate) fn target(&self, store: &str, name: &str) -> Option<String> {
        self.json(&format!("{store} refs"))["refs"][name].as_str().map(String::from)
    }

    /// A tree of `fanout` directories, each of as many random files.
    pub(crate) fn tree(&mut self, fanout: usize, leaf_len: usize) -> Tree {
        Tree::new(&self.memory, fanout, 2, |_| random_leaf(&self.memory, &mut self.rng, leaf_len))
    }

    pub(crate) fn write_car(&self, file: &str, root: Cid) {
        fs::write(self.path(file), crate::common::export(&self.memory, &[root]).unwrap()).unwrap();
    }

    /// Makes `root` the next revision of a name.
    #[track_caller]
    pub(crate) fn commit(&self, store: &str, name: &str, root: Cid) {
        self.write_car("next.car", root);
        self.ok(&format!("{store} import next.car --commit --name {name}"));
    }

    /// Starts `serve` with these arguments after the store, logging to `server.log`.
    pub(crate) fn serve(&self, line: &str) -> Running {
        self.start(self.command(line))
    }

    pub(crate) fn start(&self, mut server: Command) -> Running {
        let log = fs::File::create(self.path("server.log")).unwrap();
        let mut child = server.stdout(Stdio::piped()).stderr(log).spawn().unwrap();
        let address = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Running { child, address }
    }
}

/// A server, killed when it is dropped.
pub(crate) struct Running {
    pub(crate) child: Child,
    pub(crate) address: String,
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

#[track_caller]
pub(crate) fn succeeds(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{command:?}: {}", String::from_utf8_lossy(&stderr));
    String::from_utf8_lossy(&stdout).into()
}

/// Checks the status, and that a failure is one line that names `cause`. Returns stdout.
#[track_caller]
pub(crate) fn fails(command: &mut Command, status: i32, cause: &str) -> String {
    let output = command.output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(status), "{command:?}: {stderr}");
    assert!(stderr.contains(cause) && !stderr.contains('\x1b'), "{command:?}: {stderr}");
    assert!(status != 1 || stderr.lines().count() <= 1, "{command:?}: {stderr}");
    String::from_utf8_lossy(&output.stdout).into()
}
