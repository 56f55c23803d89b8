//! A place for a store, whose files a test can read and harm.

use std::fs;
use std::path::{Path, PathBuf};

use dagsync::disk::DiskStore;
use dagsync::durable::{Durable, Fault, Recovered};
use dagsync::s3::S3Store;
use dagsync::{Formats, HashFn};
use tempfile::TempDir;

use crate::bucket::mock::Mock;

pub trait Site: Default + Sync {
    /// Whether the backend can keep files for the sessions that are running.
    const PINS: bool;

    /// The store as a fresh process sees it. With a hash function, it is created if need be.
    fn open(&self, create: Option<HashFn>) -> Result<Box<dyn Durable>, Fault>;
    fn recover(&self) -> Result<Recovered, Fault>;
    /// The paths of all its files.
    fn paths(&self) -> Vec<String>;
    fn load(&self, path: &str) -> Vec<u8>;
    fn save(&self, path: &str, bytes: Vec<u8>);
    fn delete(&self, path: &str);

    fn store(&self) -> Box<dyn Durable> {
        self.open(Some(HashFn::SHA2_256)).unwrap()
    }

    /// The files whose paths hold `part`, the largest first.
    fn files(&self, part: &str) -> Vec<String> {
        let mut paths = self.paths();
        paths.retain(|path| path.contains(part));
        paths.sort_by_cached_key(|path| (std::cmp::Reverse(self.load(path).len()), path.clone()));
        paths
    }

    fn segment_bytes(&self) -> u64 {
        self.files(".car").iter().map(|path| self.load(path).len() as u64).sum()
    }

    fn alter(&self, path: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = self.load(path);
        change(&mut bytes);
        self.save(path, bytes);
    }

    /// Flips a bit in the first of `bytes`, which some segment holds uncompressed.
    fn damage(&self, bytes: &[u8]) {
        let find = |path: String| {
            Some((self.load(&path).windows(bytes.len()).position(|it| it == bytes)?, path))
        };
        let (at, path) = self.files(".car").into_iter().find_map(find).unwrap();
        self.alter(&path, |segment| segment[at] ^= 1);
    }

    fn contents(&self) -> Vec<(String, Vec<u8>)> {
        self.files("").into_iter().map(|path| (path.clone(), self.load(&path))).collect()
    }

    fn holding(contents: &[(String, Vec<u8>)]) -> Self {
        let site = Self::default();
        contents.iter().for_each(|(path, bytes)| site.save(path, bytes.clone()));
        site
    }

    fn fixture(name: &str) -> Self {
        let top = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/durable/fixtures").join(name);
        Self::holding(&Vec::from_iter(
            walk(&top).into_iter().map(|it| (it.clone(), fs::read(top.join(it)).unwrap())),
        ))
    }
}

pub struct Folder(TempDir);

impl Folder {
    pub fn path(&self) -> &Path {
        self.0.path()
    }
}

impl Default for Folder {
    fn default() -> Self {
        Self(tempfile::tempdir().unwrap())
    }
}

fn walk(top: &Path) -> Vec<String> {
    let (mut folders, mut files) = (vec![PathBuf::from(top)], Vec::new());
    while let Some(folder) = folders.pop() {
        for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            match path.is_dir() {
                true => folders.push(path),
                false => files.push(path.strip_prefix(top).unwrap().display().to_string()),
            }
        }
    }
    files
}

impl Site for Folder {
    const PINS: bool = true;

    fn open(&self, create: Option<HashFn>) -> Result<Box<dyn Durable>, Fault> {
        let open_or_create = |hash| DiskStore::open_or_create(self.path(), hash);
        Ok(Box::new(create.map_or_else(|| DiskStore::open(self.path()), open_or_create)?))
    }

    fn recover(&self) -> Result<Recovered, Fault> {
        DiskStore::recover(self.path(), &Formats::default())
    }

    fn paths(&self) -> Vec<String> {
        walk(self.path())
    }

    fn load(&self, path: &str) -> Vec<u8> {
        fs::read(self.path().join(path)).unwrap()
    }

    fn save(&self, path: &str, bytes: Vec<u8>) {
        let path = self.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    fn delete(&self, path: &str) {
        fs::remove_file(self.path().join(path)).unwrap();
    }
}

impl Site for Mock {
    const PINS: bool = false;

    fn open(&self, create: Option<HashFn>) -> Result<Box<dyn Durable>, Fault> {
        let open_or_create = |hash| S3Store::open_or_create(self.bucket(), hash);
        Ok(Box::new(create.map_or_else(|| S3Store::open(self.bucket()), open_or_create)?))
    }

    fn recover(&self) -> Result<Recovered, Fault> {
        S3Store::recover(self.bucket(), &Formats::default())
    }

    fn paths(&self) -> Vec<String> {
        self.objects("")
            .iter()
            .map(|meta| meta.location.as_ref()["store/".len()..].into())
            .collect()
    }

    fn load(&self, path: &str) -> Vec<u8> {
        self.read(&format!("store/{path}").into())
    }

    fn save(&self, path: &str, bytes: Vec<u8>) {
        self.write(&format!("store/{path}").into(), bytes);
    }

    fn delete(&self, path: &str) {
        self.remove(&format!("store/{path}").into());
    }
}

/// The store's own error behind `error`.
pub fn cause(error: impl Into<dagsync::Error>) -> Fault {
    match error.into() {
        dagsync::Error::Store(error) => error.downcast_ref::<Fault>().unwrap().clone(),
        other => panic!("not the store's error: {other}"),
    }
}

/// How often to repeat something: `usual`, times `$DAGSYNC_ROUNDS` for a long run.
pub fn rounds(usual: usize) -> usize {
    usual * std::env::var("DAGSYNC_ROUNDS").map_or(1, |factor| factor.parse().unwrap())
}
