//! A scratch directory with a store, and ways to fill and compare trees.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::Duration;

use dagsync::files::{self, Error, Restore, Restored, Snapshot, Snapshotted};
use dagsync::job::{Difference, Edit};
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
        // `/tmp` may be in memory, where no file is trusted to be unchanged.
        Self::within(TempDir::new_in("/var/tmp").unwrap())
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

    /// Makes `directory` hold `main`, with these further options.
    pub(crate) fn update(&self, directory: &str, set: fn(&mut Restore)) -> Result<Restored, Error> {
        let mut options = Restore::new(name("main"), self.at(directory));
        options.cache = Some(self.at("cache"));
        set(&mut options);
        files::restore(&self.store, &options)
    }

    #[track_caller]
    pub(crate) fn status(&self, directory: &str) -> String {
        let options = files::Status::new(self.at(directory), self.at("cache"));
        brief(&files::status(&self.store, &options).unwrap().differences)
    }

    #[track_caller]
    pub(crate) fn sh(&self, script: &str) -> String {
        stdout(self.command("sh").args(["-ec", script]).output().unwrap())
    }

    /// Runs the command as a user who cannot read everything.
    pub(crate) fn unprivileged(&self, args: &str) -> Output {
        // Root acts as another user, who needs a way to the program.
        if !self.at("dagsync").exists() {
            self.sh(&format!("cp '{DAGSYNC}' dagsync; chmod 777 ."));
        }
        let mut command = self.command("sh");
        if rustix::process::geteuid().is_root() {
            command.uid(65534).gid(65534);
        }
        command.args(["-c", &format!("umask 077; ./dagsync {args}")]).output().unwrap()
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

/// The stderr of a program that must have ended with `status`.
#[track_caller]
pub(crate) fn failure(output: Output, status: i32) -> String {
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(status), "{stderr}");
    stderr
}

/// As in "A new, D old/".
pub(crate) fn brief(differences: &[Difference]) -> String {
    let brief = |it: &Difference| {
        let edit = [(Edit::Added, 'A'), (Edit::Deleted, 'D')].into_iter().find(|e| e.0 == it.edit);
        let slash = if it.is_directory { "/" } else { "" };
        format!("{} {}{slash}", edit.map_or('M', |e| e.1), it.path.escape_ascii())
    };
    differences.iter().map(brief).collect::<Vec<_>>().join(", ")
}

/// Gives `src` a file and a directory whose names are not UTF-8, and returns those.
pub(crate) fn odd_names(scene: &Scene) -> [OsString; 2] {
    let names = [&b"caf\xe9"[..], b"\xff\xfe"].map(|name| OsString::from_vec(name.into()));
    fs::write(scene.at("src").join(&names[0]), "latin").unwrap();
    fs::create_dir(scene.at("src").join(&names[1])).unwrap();
    fs::write(scene.at("src").join(&names[1]).join(&names[0]), "inner").unwrap();
    names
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
