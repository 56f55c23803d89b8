//! CAR files and packs: read, imported, and exported again.

#![no_main]

use std::io;

use dagsync::blocking::{self, Duplex};
use dagsync::format::Link;
use dagsync::format::car::{self, Item, Reader};
use dagsync::job::{self, Export, Import};
use dagsync::{Bytes, Cid, Error, MemoryStore, Store};
use dagsync_fuzz::{assert_sound, pieces};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (whole, split) = ([Bytes::copy_from_slice(input)], pieces(input));
    for reader in [Reader::file, Reader::pack] {
        assert_eq!(read(reader(1 << 30), &whole), read(reader(1 << 30), &split));
    }
    if let (items, None) = read(Reader::pack(1 << 30), &whole) {
        assert_eq!(write(items), input, "a pack has one encoding");
    }

    let store = MemoryStore::with_hash(None);
    let imported = import(&store, input);
    assert_sound(&store);
    if let Ok(roots) = imported {
        assert_eq!(store.names().unwrap().len(), roots.len());
        let (canonical, copy) = (export(&store, &roots), MemoryStore::with_hash(None));
        import(&copy, &canonical).unwrap();
        assert_eq!(export(&copy, &roots), canonical);
    }
});

/// The items, and where and why they end early.
fn read(mut reader: Reader, pieces: &[Bytes]) -> (Vec<Item>, Option<(u64, String)>) {
    let mut items = Vec::new();
    let mut all = || {
        for mut piece in pieces.iter().cloned() {
            while let Some(item) = reader.next(&mut piece)? {
                items.push(item);
            }
        }
        Ok::<_, Error>(reader.finish()?)
    };
    let error = all().err();
    (items, error.map(|error| (reader.offset(), error.to_string())))
}

fn write(items: Vec<Item>) -> Vec<u8> {
    let mut out = Vec::new();
    for item in items {
        match item {
            Item::Roots(roots) => out.extend(car::header(&roots)),
            Item::Section(cid, data) => {
                car::put_section_head(&mut out, Link::from(&cid), data.len());
                out.extend(data);
            }
        }
    }
    out
}

fn import(store: &MemoryStore, car: &[u8]) -> Result<Vec<Cid>, Error> {
    let machine = job::import(Import::new("car".parse().unwrap()));
    blocking::run(machine, Duplex(car, io::sink()), store).map(|imported| imported.roots)
}

fn export(store: &MemoryStore, roots: &[Cid]) -> Vec<u8> {
    let (machine, mut car) = (job::export(Export::new(roots.iter().copied())), Vec::new());
    blocking::run(machine, Duplex(io::empty(), &mut car), store).unwrap();
    car
}
