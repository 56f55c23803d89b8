//! UnixFS trees that are made with no filesystem, and the jobs that compare and merge them.

use dagsync::format::unixfs::{Data, Kind};
use dagsync::format::{Link, dag_pb};
use dagsync::job::{self, Merge, Merged, OnConflict};
use dagsync::{Cid, Codec, Config, Error, MemoryStore, Revision, Store, blocking};

use super::dags::{leaf, revision};
use super::name;

pub fn node(store: &MemoryStore, data: Data<'_>, links: &[(impl AsRef<str>, Cid)]) -> Cid {
    let links = links.iter().map(|(name, cid)| dag_pb::Entry {
        link: Link::from(cid),
        name: Some(name.as_ref().as_bytes()),
        size: None,
    });
    let data = data.encode();
    store.add(Codec::DAG_PB, dag_pb::Node { links: links.collect(), data: Some(&data) }.encode())
}

/// A directory of one block, however many entries it has.
pub fn directory(store: &MemoryStore, entries: &[(impl AsRef<str>, Cid)]) -> Cid {
    node(store, Data::new(Kind::Directory), entries)
}

/// A tree of these paths, which are sorted. Each file holds `label` and its path.
pub fn tree(store: &MemoryStore, label: &str, paths: &[String]) -> Cid {
    fn under(store: &MemoryStore, label: &str, paths: &[String], depth: usize) -> Cid {
        let name = |path: &String| path.split('/').nth(depth).map(String::from);
        if name(&paths[0]).is_none() {
            return leaf(store, format!("{label} {}", paths[0]));
        }
        let entry =
            |group: &[String]| (name(&group[0]).unwrap(), under(store, label, group, depth + 1));
        directory(store, &Vec::from_iter(paths.chunk_by(|a, b| name(a) == name(b)).map(entry)))
    }
    under(store, label, paths, 0)
}

/// `old` with all the files of `new` put into it. Huge directories that both have come out sharded.
pub fn overlay(store: &MemoryStore, old: Cid, new: Cid) -> Cid {
    let merged = merge_trees(store, store, [None, Some(old), Some(new)], OnConflict::Theirs);
    root(store, merged.unwrap().change.new.unwrap())
}

pub fn root(store: &MemoryStore, tip: Cid) -> Cid {
    Revision::decode(&tip, &store.block(&tip).unwrap()).unwrap().root
}

/// Commits the base's tree, ours and theirs to `memory`, and merges them through `store`.
pub fn merge_trees(
    memory: &MemoryStore,
    store: &impl Store,
    [base, ours, theirs]: [Option<Cid>; 3],
    on_conflict: OnConflict,
) -> Result<Merged, Error> {
    let base = base.map(|tree| revision(memory, tree, None));
    memory.set(&name("ours"), revision(memory, ours.unwrap(), base));
    memory.set(&name("theirs"), revision(memory, theirs.unwrap(), base));
    let mut options = Merge::new(name("ours"), name("theirs"));
    options.on_conflict = on_conflict;
    blocking::local(job::merge(options), store)
}

/// The differences, as in `A path`.
pub fn diff(store: &impl Store, old: Cid, new: Cid) -> Result<Vec<String>, Error> {
    let diff = blocking::local(job::diff(old.into(), new.into(), None, Config::default()), store)?;
    let line = |job::Difference { edit, path, is_directory, .. }| {
        let slash = if is_directory { "/" } else { "" };
        format!("{edit:?}")[..1].to_owned() + " " + &String::from_utf8_lossy(&path) + slash
    };
    Ok(diff.iter().map(line).collect())
}

/// A revision that no name points at, with any parents.
pub fn merge_of(store: &MemoryStore, root: Cid, parents: &[Cid], time: Option<u64>) -> Cid {
    let mut revision = Revision::new(root, parents.first().copied());
    (revision.merged, revision.time) = (parents.iter().skip(1).copied().collect(), time);
    store.add(Codec::DAG_CBOR, revision.to_block(Default::default()).data().clone())
}
