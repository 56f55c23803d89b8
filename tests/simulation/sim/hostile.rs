//! A hostile peer: an honest machine whose messages are edited on their way out. So its lies are
//! well-formed, name real blocks, and come at any depth of a session.

use dagsync::wire::{Bloom, Message, Refs, Resolved, Verdict, Want, Wanted};
use dagsync::{Cid, Name};
use fastrand::Rng;

use super::tap::{Pack, Tap, Unit};
use super::world::World;
use crate::common::dags::raw_twin;

#[derive(Debug)]
pub struct Hostile {
    pub role: Role,
    pub edits: Vec<Edit>,
}

#[derive(Clone, Copy, Debug)]
pub enum Role {
    Source,
    Sink,
}

#[derive(Clone, Copy, Debug)]
#[cfg_attr(fuzzing, derive(arbitrary::Arbitrary))]
pub struct Edit {
    /// Which message or pack it applies to. Past the last one, it adds another.
    at: u8,
    action: Action,
    /// Seeds the details.
    choice: u16,
}

#[derive(Clone, Copy, Debug)]
#[cfg_attr(fuzzing, derive(arbitrary::Arbitrary))]
enum Action {
    Drop,
    Repeat,
    /// Change its fields.
    Tweak,
    /// Put before it a message of any type.
    Insert,
    /// Put in its place a message that the victim is waiting for.
    Answer,
    FlipBit,
}

impl Edit {
    #[cfg(not(fuzzing))]
    pub fn random(rng: &mut Rng) -> Self {
        use Action::*;
        let action =
            *[Drop, Repeat, Insert, FlipBit, Answer].get(rng.usize(..10)).unwrap_or(&Tweak);
        Self { at: rng.u8(1..8), action, choice: rng.u16(..) }
    }

    fn place(&self) -> usize {
        usize::from(self.at % 12)
    }
}

pub struct Forger<'a> {
    world: &'a World,
    edits: &'a [Edit],
    relayed: usize,
    rng: Rng,
}

impl<'a> Forger<'a> {
    pub fn new(world: &'a World, edits: &'a [Edit]) -> Self {
        Self { world, edits, relayed: 0, rng: Rng::with_seed(0) }
    }

    /// What the victim gets for the units that `honest` has gained.
    pub fn relay(&mut self, honest: &Tap, victim: &Tap) -> Vec<u8> {
        let mut bytes = Vec::new();
        while let Some(unit) = honest.units.get(self.relayed) {
            // Its own machine may give up, but the peer plays on.
            if matches!(unit, Unit::Message(Message::Error { .. })) {
                break;
            }
            bytes.extend(self.edit(unit.clone(), victim));
            self.relayed += 1;
        }
        bytes
    }

    /// The edits that are left once its own machine has ended.
    pub fn last_words(&mut self, victim: &Tap) -> Vec<u8> {
        let (mut bytes, relayed) = (Vec::new(), self.relayed);
        for edit in self.edits.iter().filter(|edit| edit.place() >= relayed) {
            self.rng.seed(edit.choice.into());
            bytes.extend(self.answer(victim).to_bytes());
        }
        bytes
    }

    fn edit(&mut self, mut unit: Unit, victim: &Tap) -> Vec<u8> {
        let (mut bytes, mut copies, mut flip, place) = (Vec::new(), 1, false, self.relayed);
        for edit in self.edits.iter().filter(|edit| edit.place() == place) {
            self.rng.seed(edit.choice.into());
            match edit.action {
                Action::Drop => copies = 0,
                Action::Repeat => copies += 1,
                Action::Tweak => self.tweak(&mut unit),
                Action::Insert => bytes.extend(self.forge().to_bytes()),
                Action::Answer => unit = self.answer(victim),
                Action::FlipBit => flip = true,
            }
        }
        bytes.extend(unit.to_bytes().repeat(copies));
        if flip && !bytes.is_empty() {
            let place = self.rng.usize(..bytes.len());
            bytes[place] ^= 1 << self.rng.u8(..8);
        }
        bytes
    }

    fn answer(&mut self, victim: &Tap) -> Unit {
        let wanted = victim.messages().rev().find_map(|message| match message {
            Message::Missing(refs) => Some(refs.clone()),
            Message::Want(want) => Some(want.roots.iter().map(|wanted| wanted.root).collect()),
            _ => None,
        });
        Unit::Message(match (victim.messages().next_back(), wanted) {
            (Some(Message::Have { roots, .. }), _) if self.rng.bool() => {
                let roots = roots.iter().copied().filter(|_| self.rng.bool()).collect();
                Message::Ack { roots, resolved: Vec::new() }
            }
            (_, Some(roots)) => {
                let known = roots.iter().filter(|root| self.world.knows(root));
                let nodes: Vec<_> =
                    known.flat_map(|root| self.world.closure(root).to_vec()).collect();
                let sent = nodes.into_iter().filter(|_| self.rng.u8(..4) > 0);
                let sections = sent.map(|cid| (cid, self.world.data(&cid))).collect();
                return Unit::Pack(Pack { roots, sections });
            }
            _ => match self.rng.u8(..5) {
                4 => Message::Again { sections: self.rng.u64(..4) },
                0 => Message::Have { roots: vec![self.cid()], last: self.rng.bool() },
                1 => Message::Done,
                _ => Message::Missing(vec![self.cid()]),
            },
        })
    }

    fn forge(&mut self) -> Unit {
        let mut unit = Unit::Message(match self.rng.u8(..12) {
            10 => Message::Again { sections: self.rng.u64(..4) },
            0 => Message::Refs(Refs::default()),
            1 => Message::Want(Want::default()),
            2 => Message::Filter(Bloom::new(8, 1, vec![self.rng.u8(..)]).unwrap()),
            3 => Message::Have { roots: Vec::new(), last: false },
            4 => Message::Ack { roots: Vec::new(), resolved: Vec::new() },
            5 => Message::Missing(vec![self.cid()]),
            6 => Message::RefStatus {
                name: self.name(),
                status: Verdict::Ok,
                old: None,
                reason: None,
            },
            7 => Message::Mirrored {
                deleted: vec![self.name()],
                kept: Vec::new(),
                refused: [].into(),
            },
            8 => return Unit::Pack(Pack::default()),
            9 => return Unit::Message(Message::Wait),
            _ => return Unit::Message(Message::Done),
        });
        self.tweak(&mut unit);
        unit
    }

    fn tweak(&mut self, unit: &mut Unit) {
        let (cid, name, how) = (self.cid(), self.name(), self.rng.u8(..6));
        let message = match unit {
            Unit::Message(message) => message,
            Unit::Pack(Pack { roots, sections }) => {
                match how {
                    0 => self.vary(roots, cid),
                    1 => sections.iter_mut().for_each(|(cid, _)| *cid = raw_twin(cid)),
                    2 => sections.retain(|_| self.rng.bool()),
                    3 => sections.push((cid, self.world.data(&self.world.pick()))),
                    _ => self.vary(sections, (cid, self.world.data(&cid))),
                }
                return;
            }
        };
        match (message, how) {
            (Message::Hello(hello), _) => self.vary(&mut hello.caps, "later".into()),
            (Message::Refs(refs), 0) => refs.force = refs.refs.keys().cloned().collect(),
            (Message::Refs(refs), 1) => refs.mirror.push("*".parse().unwrap()),
            (Message::Refs(refs), 2) => refs.repair = true,
            (Message::Refs(refs), _) => _ = refs.refs.insert(name, cid),
            (Message::Want(want), 0) => _ = want.names.insert(name, cid),
            (Message::Want(want), 1) => want.force.push(name),
            (Message::Want(want), _) => {
                let path = ["/", "/0", "/0/1"].get(self.rng.usize(..6));
                let path = path.map(|path| path.parse().unwrap());
                self.vary(&mut want.roots, Wanted { root: cid, path });
            }
            (Message::Have { last, .. }, 0) => *last ^= true,
            (Message::Ack { resolved, .. }, 0..3) => match resolved.first_mut() {
                Some(entry) if how == 0 => entry.target = cid,
                Some(entry) => self.vary(&mut entry.proof, self.world.data(&cid)),
                None => resolved.push(Resolved { target: cid, proof: Vec::new() }),
            },
            (Message::Have { roots, .. } | Message::Ack { roots, .. }, _) => self.vary(roots, cid),
            (Message::Missing(refs), _) => self.vary(refs, cid),
            (Message::RefStatus { name: old, .. }, _) => *old = name,
            (Message::Mirrored { deleted, .. }, _) => deleted.push(name),
            (message, _) => *message = Message::Missing(vec![cid]),
        }
    }

    fn vary<T>(&mut self, items: &mut Vec<T>, extra: T) {
        match self.rng.u8(..5) {
            0 => _ = items.pop(),
            1 => self.rng.shuffle(items),
            2 => *items = vec![extra],
            _ => items.insert(self.rng.usize(..=items.len()), extra),
        }
    }

    /// It knows every CID, hidden or not.
    fn cid(&mut self) -> Cid {
        let cid = self.world.pick();
        if self.rng.u8(..8) == 0 { raw_twin(&cid) } else { cid }
    }

    fn name(&mut self) -> Name {
        self.rng.choice(&self.world.names).unwrap().clone()
    }
}
