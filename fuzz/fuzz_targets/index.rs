//! The files of a durable store, forged: heads, tables, indexes, frames, receipts, and format 1.

#![no_main]

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use dagsync::disk::DiskStore;
use dagsync::durable::{Durable, Gc};
use dagsync::{Formats, Selection, Store};

/// The files of each fixture, by their paths in the store.
static FIXTURES: LazyLock<[Vec<(PathBuf, Vec<u8>)>; 2]> = LazyLock::new(|| {
    ["format-2", "directory-1"].map(|name| {
        let top =
            Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/durable/fixtures").join(name);
        let folders = ["", "catalog", "data"].map(|folder| top.join(folder).read_dir());
        let paths = folders.into_iter().flatten().flatten().map(|entry| entry.unwrap().path());
        let read =
            |path: PathBuf| Some((path.strip_prefix(&top).ok()?.into(), fs::read(&path).ok()?));
        let mut files: Vec<(PathBuf, _)> = paths.filter_map(read).collect();
        files.retain(|(path, _)| !["catalog", "probe"].map(Path::new).contains(&&**path));
        files.sort();
        files
    })
});

// Each harm is a file, a place, and bytes to write there. With no bytes, it is a cut.
libfuzzer_sys::fuzz_target!(|input: (bool, u8, Vec<(u8, u16, Vec<u8>)>)| {
    let (is_old, upkeep, harms) = input;
    let mut files = FIXTURES[usize::from(is_old)].clone();
    for (file, at, bytes) in harms {
        let place = usize::from(file) % files.len();
        let content = &mut files[place].1;
        let at = usize::from(at) % (content.len() + 1);
        content[at..].iter_mut().zip(&bytes).for_each(|(old, new)| *old = *new);
        content.truncate(if bytes.is_empty() { at } else { usize::MAX });
    }
    let root = std::env::temp_dir().join(format!("dagsync-fuzz-{}", std::process::id()));
    for (path, content) in files {
        fs::create_dir_all(root.join(&path).parent().unwrap()).unwrap();
        fs::write(root.join(path), content).unwrap();
    }

    if let Ok(store) = DiskStore::open(&root) {
        let roots = Vec::from_iter(store.names().into_iter().flatten().map(|(_, root)| root));
        let keys = store.keys().unwrap_or_default().unwrap_or_default();
        _ = (store.marks(&roots, &Selection::all()), store.reflog(None), store.orphans());
        _ = (store.get(&keys, usize::MAX), store.received(&Selection::all()));
        match upkeep % 8 {
            0 => _ = store.gc(&Gc::now()),
            1 => _ = store.audit(),
            _ => {}
        }
    }
    if upkeep >= 224 {
        _ = DiskStore::recover(&root, &Formats::default());
    }
    fs::remove_dir_all(root).unwrap();
});
