//! Two devices keep notes in dag-cbor, edit them offline, and converge when they meet.
//!
//!     cargo run --example two_devices

use std::collections::{BTreeMap, BTreeSet};
use std::net::{TcpListener, TcpStream};
use std::thread;

use dagsync::job::{self, Commit};
use dagsync::{
    Block, Cid, Codec, Config, HashFn, MemoryStore, Name, Policy, Pull, Revision, Session, blocking,
};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;
/// The text of each note, by its title.
type Notes = BTreeMap<String, String>;

fn main() -> Result<()> {
    let (phone, laptop) = (Device::new()?, Device::new()?);
    phone.edit(&[("shopping", "milk"), ("ideas", "a kite"), ("done", "taxes")])?;
    laptop.meet(&phone)?;

    phone.edit(&[("shopping", "milk, tea"), ("ideas", "a red kite")])?;
    laptop.edit(&[("trip", "pack boots"), ("ideas", "a box kite"), ("done", "")])?;
    laptop.meet(&phone)?;
    phone.meet(&laptop)?;

    let notes = phone.read(phone.tip())?;
    notes.iter().for_each(|(title, text)| println!("{title}: {text}"));
    assert_eq!(phone.tip(), laptop.tip());
    assert_eq!(
        Vec::from_iter(notes.values()),
        ["a box kite | a red kite", "milk, tea", "pack boots"]
    );
    Ok(())
}

struct Device {
    store: MemoryStore,
    notes: Name,
}

impl Device {
    fn new() -> Result<Self> {
        Ok(Self { store: MemoryStore::new(), notes: "notes".parse()? })
    }

    fn tip(&self) -> Option<Cid> {
        self.store.target(&self.notes)
    }

    /// Sets each note, or deletes it if its text is empty.
    fn edit(&self, edits: &[(&str, &str)]) -> Result<()> {
        let base = self.tip();
        let mut notes = self.read(base)?;
        notes.extend(edits.iter().map(|&(title, text)| (title.into(), text.into())));
        notes.retain(|_, text| !text.is_empty());
        let (root, blocks) = encode(&notes)?;
        let (details, config) = (Commit::default(), Config::default());
        self.run(job::commit_on(self.notes.clone(), base, root, blocks, details, config))
    }

    /// Fetches the other device's names as `peer/…`, and joins its notes with ours.
    fn meet(&self, other: &Self) -> Result<()> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let (near, (far, _)) = (TcpStream::connect(listener.local_addr()?)?, listener.accept()?);
        let pull = Pull::nothing().rename("*".parse()?, "peer/*".parse()?).force("peer/*".parse()?);
        thread::scope(|scope| {
            scope.spawn(|| blocking::run(Session::serve(Policy::default()), far, &other.store));
            blocking::run(Session::pull(pull), near, &self.store)
        })?;

        let (name, config) = (self.notes.clone(), Config::default);
        let theirs = self.store.target(&"peer/notes".parse()?).ok_or("the peer has no notes")?;
        let Some(ours) = self.tip() else {
            return self.run(job::bind(name, theirs.into(), false, config()));
        };
        match blocking::local(job::merge_bases(ours.into(), theirs.into(), config()), &self.store)?
            [..]
        {
            [base] if base == theirs => Ok(()),
            [base] if base == ours => self.run(job::bind(name, theirs.into(), false, config())),
            ref bases => {
                let bases: Result<Vec<_>> =
                    bases.iter().map(|&base| self.read(Some(base))).collect();
                let merged = merge(&bases?, &self.read(Some(ours))?, &self.read(Some(theirs))?);
                let (root, blocks) = encode(&merged)?;
                self.run(job::commit_merge(
                    name,
                    [theirs, ours],
                    root,
                    blocks,
                    Commit::default(),
                    config(),
                ))
            }
        }
    }

    fn read(&self, revision: Option<Cid>) -> Result<Notes> {
        let Some(cid) = revision else { return Ok(Notes::new()) };
        let block = |cid| self.store.block(&cid).ok_or("a block is missing");
        let root = Revision::decode(&cid, &block(cid)?).ok_or("this is no revision")?.root;
        let index: BTreeMap<String, Cid> = serde_ipld_dagcbor::from_slice(&block(root)?)?;
        let note = |(title, cid)| Ok((title, serde_ipld_dagcbor::from_slice(&block(cid)?)?));
        index.into_iter().map(note).collect()
    }

    fn run(&self, job: dagsync::Machine<dagsync::Change>) -> Result<()> {
        let moved = blocking::local(job, &self.store)?.status.is_ok();
        if moved { Ok(()) } else { Err("the notes changed meanwhile; try again".into()) }
    }
}

/// Takes each note from the side that changed it. If both did, it keeps both texts.
///
/// Devices that merge each other at the same moment have two bases the next time. A note counts as
/// unchanged only if it is the same in all.
fn merge(bases: &[Notes], ours: &Notes, theirs: &Notes) -> Notes {
    let note = |title: &String| {
        let is_changed = |text: &Option<&String>| {
            bases.is_empty() || bases.iter().any(|base| base.get(title) != *text)
        };
        let changed = BTreeSet::from_iter(
            [ours.get(title), theirs.get(title)].into_iter().filter(is_changed),
        );
        let texts = if changed.is_empty() { [ours.get(title)].into() } else { changed };
        let texts = Vec::from_iter(texts.into_iter().flatten().cloned());
        (!texts.is_empty()).then(|| (title.clone(), texts.join(" | ")))
    };
    ours.keys().chain(theirs.keys()).filter_map(note).collect()
}

/// A block for each note, so that a sync moves only those that changed, and an index as the root.
fn encode(notes: &Notes) -> Result<(Cid, Vec<Block>)> {
    let block = |bytes| Block::new(HashFn::SHA2_256, Codec::DAG_CBOR, bytes);
    let (mut blocks, mut index) = (Vec::new(), BTreeMap::new());
    for (title, text) in notes {
        let note = block(serde_ipld_dagcbor::to_vec(text)?);
        index.insert(title, *note.cid());
        blocks.push(note);
    }
    let root = block(serde_ipld_dagcbor::to_vec(&index)?);
    Ok((*root.cid(), [blocks, vec![root]].concat()))
}
