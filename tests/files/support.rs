//! A scratch directory with a store, and ways to fill and compare trees.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::Duration;

use dagsync::files::{self, Error, Restore, Restored, Snapshot, Snapshotted};
use dagsync::{MemoryStore, Target};
use rustix::fs::StatVfsMountFlags;
use tempfile::TempDir;

use crate::common::name;

pub(crate) const DAGSYNC: &str = env!("CARGO_BIN_EXE_dagsync");

pub(crate) struct Scene {
    temp: TempDir,
    pub(crate) store: MemoryStore,
}

impl Scene {
    /// Has an empty directory `src`.
    pub(crate) fn new() -> Self {
        Self::within(TempDir::new().unwrap())
    }

    /// In memory if there is room, for the tests that would spend their time syncing small files.
    pub(crate) fn in_memory() -> Self {
        let usable = rustix::fs::statvfs("/dev/shm").is_ok_and(|fs| {
            fs.f_bavail * fs.f_frsize > 4 << 30 && !fs.f_flag.contains(StatVfsMountFlags::NOEXEC)
        });
        if usable { Self::within(TempDir::new_in("/dev/shm").unwrap()) } else { Self::new() }
    }

    fn within(temp: TempDir) -> Self {
        let scene = Self { temp, store: MemoryStore::new() };
        scene.mkdir("src");
        scene
    }

    pub(crate) fn at(&self, path: &str) -> PathBuf {
        self.temp.path().join(path)
    }

    /// Makes a directory and its parents, with the default mode whatever the umask.
    pub(crate) fn mkdir(&self, path: &str) {
        if !self.at(path).exists() {
            path.rsplit_once('/').inspect(|(parent, _)| self.mkdir(parent));
            fs::create_dir(self.at(path)).unwrap();
            self.chmod(path, 0o755);
        }
    }

    pub(crate) fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        path.rsplit_once('/').inspect(|(parent, _)| self.mkdir(parent));
        fs::write(self.at(path), content).unwrap();
        self.chmod(path, 0o644);
    }

    pub(crate) fn read(&self, path: &str) -> Vec<u8> {
        fs::read(self.at(path)).unwrap()
    }

    pub(crate) fn chmod(&self, path: &str, mode: u32) {
        fs::set_permissions(self.at(path), Permissions::from_mode(mode)).unwrap();
    }

    pub(crate) fn mode(&self, path: &str) -> u32 {
        fs::metadata(self.at(path)).unwrap().permissions().mode() & 0o7777
    }

    pub(crate) fn options(&self, directory: &str, as_name: &str) -> Snapshot {
        let mut options = Snapshot::new(self.at(directory), name(as_name));
        options.cache = Some(self.at("cache"));
        options
    }

    pub(crate) fn try_snapshot(
        &self,
        directory: &str,
        as_name: &str,
    ) -> Result<Snapshotted, Error> {
        files::snapshot(&self.store, &self.options(directory, as_name))
    }

    /// Snapshots `src` as `main`.
    #[track_caller]
    pub(crate) fn snapshot(&self) -> Snapshotted {
        self.try_snapshot("src", "main").unwrap()
    }

    pub(crate) fn restore(
        &self,
        target: impl Into<Target>,
        path: &str,
        directory: &str,
    ) -> Result<Restored, Error> {
        let mut options = Restore::new(target, self.at(directory));
        (options.path, options.cache) = (Some(path.parse().unwrap()), Some(self.at("cache")));
        files::restore(&self.store, &options)
    }

    /// Runs in the scratch directory, so the store is its `.dagsync`.
    pub(crate) fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.temp.path()).env_remove("DAGSYNC_STORE").env_remove("DAGSYNC_SSH");
        command
    }

    pub(crate) fn try_dagsync(&self, args: &str) -> Output {
        self.command(DAGSYNC).args(args.split(' ')).output().unwrap()
    }

    #[track_caller]
    pub(crate) fn dagsync(&self, args: &str) -> String {
        stdout(self.try_dagsync(args))
    }

    #[track_caller]
    pub(crate) fn json(&self, args: &str) -> serde_json::Value {
        serde_json::from_str(&self.dagsync(&format!("--json {args}"))).unwrap()
    }

    #[track_caller]
    pub(crate) fn assert_same(&self, a: impl AsRef<Path>, b: &str) {
        let mut diff = self.command("diff");
        stdout(diff.args(["-r", "--no-dereference"]).arg(a.as_ref()).arg(b).output().unwrap());
    }
}

/// The output of a program that must have succeeded.
#[track_caller]
pub(crate) fn stdout(output: Output) -> String {
    let [out, err] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{}\n{out}\n{err}", output.status);
    out.into_owned()
}

pub(crate) fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Waits until the metadata of the files written so far can vouch for them.
pub(crate) fn settle() {
    std::thread::sleep(Duration::from_millis(80));
}

/// Fills `src` with one of everything that a snapshot keeps, all in default modes.
pub(crate) fn assortment(scene: &Scene) {
    scene.write("src/empty", "");
    scene.write("src/ünï code\n.txt", "text");
    scene.write("src/a/b/c/deep", "deep");
    scene.write("src/a/medium", noise(1, 900_000));
    scene.write("src/a/large", noise(2, 3_000_000));
    scene.write("src/zeros", vec![0; 1_500_000]);
    scene.mkdir("src/hollow");
    std::os::unix::fs::symlink("a/b", scene.at("src/link")).unwrap();
    std::os::unix::fs::symlink("/no/such/thing", scene.at("src/dangling")).unwrap();
}
