//! Helpers that the test suites share.

#![allow(dead_code, unreachable_pub)]

pub mod dags;
pub mod naive;
pub mod pair;
pub mod probe;

use std::io;
use std::path::PathBuf;

use dagsync::blocking::{self, Duplex};
use dagsync::job::{self, Export, Import, Imported};
use dagsync::wire::{Decoder, Frame, Message};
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

/// The messages and the packs in one direction of a sha2-256 session.
pub fn dissect(stream: &[u8]) -> (Vec<Message>, Vec<Vec<u8>>) {
    let mut decoder = Decoder::new(HashFn::SHA2_256, Limits::default());
    let mut input = Bytes::copy_from_slice(stream);
    let (mut messages, mut packs) = (Vec::new(), Vec::<Vec<u8>>::new());
    while let Some(frame) = decoder.next(&mut input).unwrap() {
        match frame {
            Frame::Message(message) => {
                packs.extend((message == Message::Pack).then(Vec::new));
                messages.push(message);
            }
            Frame::Chunk(chunk) => packs.last_mut().unwrap().extend(chunk),
            Frame::EndOfPack => {}
        }
    }
    (messages, packs)
}
