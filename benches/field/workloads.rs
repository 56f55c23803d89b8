//! Seeded inputs, whose content does not compress unless they say so.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use dagsync::format::unixfs::{Data, Kind};
use dagsync::format::{Link, dag_pb};
use dagsync::{Cid, Codec, MemoryStore};
use fastrand::Rng;

use crate::common::name;
use crate::inputs::Table;
use crate::world::World;

fn content(rng: &mut Rng, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    rng.fill(&mut bytes);
    bytes
}

fn small_content(rng: &mut Rng) -> Vec<u8> {
    let len = rng.usize(200..=4000);
    content(rng, len)
}

fn write(path: PathBuf, bytes: Vec<u8>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, bytes).unwrap();
}

/// Files of 16 MiB, as many as make up `mebibytes`.
pub(crate) fn large(dir: &Path, mebibytes: f64) {
    let mut rng = Rng::with_seed(1);
    large_of(dir, mebibytes, |len| content(&mut rng, len));
}

/// The same of words and numbers, which compress to 40%.
pub(crate) fn tables(dir: &Path, mebibytes: f64) {
    let mut table = Table::new();
    large_of(dir, mebibytes, |len| table.text(len));
}

fn large_of(dir: &Path, mebibytes: f64, mut content: impl FnMut(usize) -> Vec<u8>) {
    let total = (mebibytes * 1048576.0) as usize;
    for (i, start) in (0..total).step_by(16 << 20).enumerate() {
        write(dir.join(format!("{i:02}")), content((total - start).min(16 << 20)));
    }
}

fn small_path(dir: &Path, i: usize) -> PathBuf {
    dir.join(format!("{:02}/{:02}/{:02}", i / (47 * 47), i / 47 % 47, i % 47))
}

/// Files of 200 to 4,000 bytes, in three levels of 47 entries.
pub(crate) fn small(dir: &Path, files: usize) {
    let mut rng = Rng::with_seed(2);
    (0..files).for_each(|i| write(small_path(dir, i), small_content(&mut rng)));
}

/// Rewrites ten of the files that [`small`] made.
pub(crate) fn edit_small(dir: &Path, files: usize) {
    let mut rng = Rng::with_seed(3);
    (0..10).for_each(|_| write(small_path(dir, rng.usize(..files)), small_content(&mut rng)));
}

/// Short files, all in one directory.
pub(crate) fn flat(dir: &Path, files: usize) {
    let mut rng = Rng::with_seed(4);
    (0..files).for_each(|i| write(dir.join(format!("entry-{i}.dat")), content(&mut rng, 100)));
}

/// Revisions that each rewrite one of 1,000 small files: as `main.car`, and for `git fast-import`.
pub(crate) fn history(world: &World, revisions: usize) {
    let (store, mut rng) = (&world.memory, Rng::with_seed(5));
    let mut git = BufWriter::new(File::create(world.path("history.git")).unwrap());
    let mut levels: [Vec<Cid>; 4] = [1000, 100, 10, 1].map(|len| vec![Cid::default(); len]);
    for revision in 0..revisions {
        writeln!(
            git,
            "commit refs/heads/main\ncommitter bench <bench@localhost> {revision} +0000\ndata 0"
        )
        .unwrap();
        let mut changed = if revision == 0 { (0..1000).collect() } else { vec![rng.usize(..1000)] };
        for &i in &changed {
            let bytes = small_content(&mut rng);
            writeln!(
                git,
                "M 644 inline {}/{}/{}\ndata {}",
                i / 100,
                i / 10 % 10,
                i % 10,
                bytes.len()
            )
            .unwrap();
            git.write_all(&bytes).unwrap();
            levels[0][i] = store.add(Codec::RAW, bytes);
        }
        for height in 1..4 {
            changed.iter_mut().for_each(|i| *i /= 10);
            changed.dedup();
            changed.iter().for_each(|&i| {
                levels[height][i] = directory(store, &levels[height - 1][i * 10..][..10])
            });
        }
        store.commit(&name("main"), levels[3][0]);
    }
    git.flush().unwrap();
    world.write_car("main.car", store.target(&name("main")).unwrap());
}

fn directory(store: &MemoryStore, children: &[Cid]) -> Cid {
    let entry =
        |(cid, name)| dag_pb::Entry { link: Link::from(cid), name: Some(name), size: Some(2000) };
    let links = children.iter().zip(b"0123456789".chunks(1)).map(entry).collect();
    store.add(
        Codec::DAG_PB,
        dag_pb::Node { links, data: Some(&Data::new(Kind::Directory).encode()) }.encode(),
    )
}
