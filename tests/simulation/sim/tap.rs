//! Reads what one side writes, as whole messages and packs.

use std::collections::BTreeSet;

use dagsync::format::car::{self, Item};
use dagsync::format::{Link, varint};
use dagsync::wire::{Batch, Decoder, Frame, Message};
use dagsync::{Bytes, Cid, HashFn, Limits};

use super::world::{Id, World, id};

#[derive(Clone, Debug)]
pub enum Unit {
    Message(Message),
    Pack(Pack),
}

#[derive(Clone, Debug, Default)]
pub struct Pack {
    pub roots: Vec<Cid>,
    pub sections: Vec<(Cid, Bytes)>,
}

impl Pack {
    pub fn to_car(&self) -> Vec<u8> {
        let mut car = car::header(&self.roots);
        for (cid, data) in &self.sections {
            car::put_section_head(&mut car, Link::from(cid), data.len());
            car.extend_from_slice(data);
        }
        car
    }
}

impl Unit {
    pub fn to_bytes(&self) -> Vec<u8> {
        match self {
            Self::Message(message) => message.to_frame(),
            Self::Pack(pack) => {
                let (mut bytes, car) = (Message::Pack.to_frame(), pack.to_car());
                varint::put(&mut bytes, car.len() as u64);
                [&bytes[..], &car, &[0]].concat()
            }
        }
    }
}

pub struct Tap {
    pub units: Vec<Unit>,
    pub bytes: u64,
    /// The bases of all its batches.
    pub bases: Vec<Cid>,
    decoder: Decoder,
    reader: car::Reader,
    pack: Pack,
    sent: BTreeSet<Id>,
}

impl Tap {
    pub fn new() -> Self {
        Self {
            units: Vec::new(),
            bytes: 0,
            bases: Vec::new(),
            decoder: Decoder::new(HashFn::SHA2_256, Limits::default()),
            reader: car::Reader::pack(usize::MAX),
            pack: Pack::default(),
            sent: BTreeSet::new(),
        }
    }

    pub fn push(&mut self, mut bytes: Bytes, world: &World) {
        self.bytes += bytes.len() as u64;
        while let Some(frame) = self.decoder.next(&mut bytes).expect("a machine writes well") {
            match frame {
                Frame::Message(Message::Pack | Message::Batches) => {
                    self.reader = car::Reader::pack(usize::MAX)
                }
                Frame::Batch(batch) => self.batch(&batch, world),
                Frame::Message(message) => self.units.push(Unit::Message(message)),
                Frame::Chunk(chunk) => self.chunk(chunk),
                Frame::EndOfPack => {
                    self.reader.finish().expect("a pack ends after a whole section");
                    self.units.push(Unit::Pack(std::mem::take(&mut self.pack)));
                }
            }
        }
    }

    fn batch(&mut self, batch: &Batch, world: &World) {
        let acks = self.messages().filter_map(|message| match message {
            Message::Ack { roots, .. } => Some(roots),
            _ => None,
        });
        let acked: Vec<_> = acks.flatten().copied().collect();
        let sent: Vec<_> = self.pack.sections.iter().map(|&(cid, _)| cid).collect();
        let bases = std::cell::RefCell::new(&mut self.bases);
        let block = |cid: &Cid| {
            bases.borrow_mut().push(*cid);
            Some(world.data(cid))
        };
        let prefix = batch.prefix(&acked, &sent, block).expect("a source names real bases");
        self.chunk(batch.sections(&prefix).expect("a source writes a sound frame"));
    }

    fn chunk(&mut self, mut chunk: Bytes) {
        while let Some(item) = self.reader.next(&mut chunk).expect("a source writes a CAR") {
            match item {
                Item::Roots(roots) => self.pack.roots = roots,
                Item::Section(cid, data) => {
                    let fresh = self.sent.insert(id(cid.hash()));
                    assert!(fresh || self.may_be_again(), "{cid} is sent twice");
                    self.pack.sections.push((cid, data));
                }
            }
        }
    }

    /// Whether this pack could be the first one again, without its bases.
    fn may_be_again(&self) -> bool {
        let packs: Vec<_> = self.packs().collect();
        matches!(packs[..], [first] if first.roots == self.pack.roots)
    }

    pub fn messages(&self) -> impl DoubleEndedIterator<Item = &Message> {
        self.units.iter().filter_map(|u| if let Unit::Message(m) = u { Some(m) } else { None })
    }

    pub fn packs(&self) -> impl Iterator<Item = &Pack> {
        self.units.iter().filter_map(|u| if let Unit::Pack(pack) = u { Some(pack) } else { None })
    }
}
