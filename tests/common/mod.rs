//! Helpers that the test suites share.

#![allow(dead_code, unreachable_pub)]

pub mod dags;
pub mod naive;
pub mod pair;
pub mod probe;
pub mod trees;

use std::io;
use std::path::PathBuf;

use dagsync::blocking::{self, Duplex};
use dagsync::format::car;
use dagsync::job::{self, Export, Import, Imported};
use dagsync::wire::{Batch, Decoder, Frame, Message};
use dagsync::{Bytes, Capabilities, Cid, Config, Error, HashFn, Limits, Name, Selection, Store};

pub fn name(text: &str) -> Name {
    text.parse().unwrap()
}

pub fn select(patterns: &[&str]) -> Selection {
    Selection::parse(patterns).unwrap()
}

pub fn with_caps(capabilities: Capabilities) -> Config {
    let mut config = Config::default();
    config.capabilities = capabilities;
    config
}

/// Settings with no batches, for a test that cuts or edits a pack by its sections.
pub fn uncompressed() -> Config {
    let mut config = Config::default();
    config.compression = dagsync::Compression::Off;
    config
}

/// A file among the public fixtures, which lie beside the checkout.
pub fn shared(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../shared").join(path)
}

pub fn import(store: &impl Store, as_name: &str, car: &[u8]) -> Result<Imported, Error> {
    blocking::run(job::import(Import::new(name(as_name))), Duplex(car, io::sink()), store)
}

pub fn export(store: &impl Store, roots: &[Cid]) -> Result<Vec<u8>, Error> {
    let mut car = Vec::new();
    let machine = job::export(Export::new(roots.iter().copied()));
    blocking::run(machine, Duplex(io::empty(), &mut car), store).map(|_| car)
}

/// The frames in one direction of a sha2-256 session.
fn frames(stream: &[u8]) -> impl Iterator<Item = Frame> {
    let mut decoder = Decoder::new(HashFn::SHA2_256, Limits::default());
    let mut input = Bytes::copy_from_slice(stream);
    std::iter::from_fn(move || decoder.next(&mut input).unwrap())
}

/// Its messages, with `batches` listed as `pack`.
pub fn messages(stream: &[u8]) -> Vec<Message> {
    let message = |frame| match frame {
        Frame::Message(Message::Batches) => Some(Message::Pack),
        Frame::Message(message) => Some(message),
        _ => None,
    };
    frames(stream).filter_map(message).collect()
}

/// Its packs, decoded. `source` has their bases.
pub fn packs(stream: &[u8], source: &dyn Store) -> Vec<Vec<u8>> {
    let (mut packs, mut acked) = (Vec::<Vec<u8>>::new(), Vec::new());
    for frame in frames(stream) {
        match frame {
            Frame::Message(Message::Pack | Message::Batches) => packs.push(Vec::new()),
            Frame::Message(Message::Ack { roots, .. }) => acked.extend(roots),
            Frame::Chunk(chunk) => packs.last_mut().unwrap().extend(chunk),
            Frame::Batch(batch) => {
                let block = |cid: &Cid| source.get(&[*cid.hash()], 1).unwrap().remove(0);
                let prefix = batch.prefix(&acked, &sections(&packs[0]), block).unwrap();
                packs.last_mut().unwrap().extend(batch.sections(&prefix).unwrap());
            }
            Frame::Message(_) | Frame::EndOfPack => {}
        }
    }
    packs
}

/// The CIDs of the sections in a CAR.
pub fn sections(car: &[u8]) -> Vec<Cid> {
    let (mut reader, mut input) = (car::Reader::pack(usize::MAX), Bytes::copy_from_slice(car));
    let items = std::iter::from_fn(|| reader.next(&mut input).unwrap());
    items
        .filter_map(|item| if let car::Item::Section(cid, _) = item { Some(cid) } else { None })
        .collect()
}

/// The compressed batches in one direction of a sha2-256 session.
pub fn batches(stream: &[u8]) -> Vec<Batch> {
    let batch = |frame| if let Frame::Batch(batch) = frame { Some(batch) } else { None };
    frames(stream).filter_map(batch).collect()
}
