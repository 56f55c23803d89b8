//! What a session may do whatever happens, and what it must do if nothing goes wrong.

use std::collections::{BTreeMap, BTreeSet};

use dagsync::wire::{Message, Op};
use dagsync::{
    Bytes, Capability, Cid, Code, Error, Mirror, Name, Report, Selection, Status, Store, Swap,
    Target,
};

use super::scene::Scene;
use super::schedule::{Fault, Played};
use super::tap::Unit;
use super::world::{Id, id};
use crate::common::naive;

type Names = BTreeMap<Name, Cid>;

/// A scene, with the names as they were before its session.
pub struct Forecast<'a> {
    scene: &'a Scene<'a>,
    /// What the source is willing to serve.
    offered: Names,
    before: Names,
    /// What cut pushes delivered, that this one may link to.
    delivered: Vec<Id>,
    source_is_damaged: bool,
}

impl<'a> Forecast<'a> {
    pub fn of(scene: &'a Scene<'a>) -> Self {
        let scope = if scene.op == Op::Pull { &scene.server.expose } else { &scene.client.select };
        let mut offered = scene.source.targets();
        offered.retain(|name, _| scope.matches(name));
        let delivered = scene.sink.received(&scene.server.expose).unwrap().iter().map(id).collect();
        let (before, source_is_damaged) = (scene.sink.targets(), scene.source.is_damaged());
        Self { scene, offered, before, delivered, source_is_damaged }
    }

    /// The rules that hold under any fault and against any peer.
    pub fn check_safety(&self, played: &Played) {
        let Scene { world, op, server, .. } = self.scene;
        // A delta tells of its bases.
        let sections = played.source.wrote.packs().flat_map(|pack| &pack.sections);
        for cid in sections.map(|(cid, _)| cid).chain(&played.source.wrote.bases) {
            let served = world.reaches(self.offered.values(), cid);
            assert!(served || (*op == Op::Pull && server.any_ref), "{cid} is hidden, and was sent");
        }
        played.journal.swaps.iter().for_each(|swap| self.check_swap(swap));

        for side in [&played.source, &played.sink].into_iter().filter(|side| side.heard) {
            let told = side.wrote.messages().rev().find_map(|message| match message {
                Message::Error { code, .. } => Code::from_word(code),
                _ => None,
            });
            match &side.outcome {
                // A sink that sent `INCOMPLETE` reports the source's error, if one follows.
                Some(Err(Error::Peer { .. })) if told == Some(Code::Incomplete) => {}
                // Ending the store's session comes after the last word.
                Some(Err(Error::Store(_))) if told.is_none() => {}
                Some(Err(error)) => assert_eq!(told, error.code(), "{error}"),
                _ => assert_eq!(told, None),
            }
        }
        if let Some(Ok(report)) = &played.sink.outcome
            && !self.is_dry_run()
        {
            check_report(report, &played.journal.swaps);
        }
    }

    fn check_swap(&self, Swap { name, old, new }: &Swap) {
        let Scene { world, op, client, server, .. } = self.scene;
        let fetched = client.fetch.iter().any(|fetch| fetch.name == *name);
        let (in_scope, may_force, may_delete) = match op {
            Op::Pull => (
                !client.dry_run && (client.select.matches(name) || fetched),
                client.force.matches(name),
                client.mirror != Mirror::Off,
            ),
            Op::Push => (server.push && server.expose.matches(name), server.force, server.delete),
        };
        assert!(in_scope, "{name} is out of scope");
        match (*old, *new) {
            (_, None) => assert!(may_delete, "{name} is deleted"),
            (Some(old), Some(new)) if old != new && !world.follows(new, old) => {
                assert!(may_force, "{name} loses an update");
            }
            _ => {}
        }
    }

    /// A push publishes no block that only hidden or deleted names reach.
    pub fn check_privacy(&self, played: &Played) {
        let Scene { world, op, server, .. } = self.scene;
        if *op == Op::Pull {
            return;
        }
        let exposed = self.before.iter().filter(|(name, _)| server.expose.matches(name));
        let mut known = played.journal.puts.clone();
        known.extend(&self.delivered);
        for (_, target) in exposed {
            known.extend(world.closure(target).iter().map(|cid| id(cid.hash())));
        }
        for new in played.journal.swaps.iter().filter_map(|swap| swap.new) {
            assert!(world.closure(&new).iter().all(|cid| known.contains(&id(cid.hash()))));
        }
    }

    /// Between honest peers, an error has the fault as its cause. With none, all is foretold.
    pub fn check_outcome(&self, played: &Played, fault: Option<Fault>) {
        let expected = self.expected();
        let (source, sink) = (&played.source.outcome, &played.sink.outcome);
        let client = if self.scene.op == Op::Pull { sink } else { source };
        let code = |error: &Error| match error {
            Error::Peer { code, .. } => Some(*code),
            error => error.code(),
        };
        match (fault, &expected) {
            (Some(Fault::FlippedBit), _) | (Some(_), Err(_)) => {}
            (None | Some(Fault::Rot), Ok((_, verdicts))) if self.source_is_damaged => {
                self.check_salvage(played, verdicts);
            }
            _ if self.source_is_damaged => {}
            (None, Err(refusal)) => {
                let error = client.as_ref().unwrap().as_ref().expect_err("it must be refused");
                assert_eq!(code(error), Some(*refusal), "{error}");
                assert_eq!(self.scene.sink.targets(), self.before);
            }
            (None | Some(Fault::Race | Fault::Rot), Ok((after, verdicts))) => {
                let [source, sink] = [source, sink].map(|side| side.clone().unwrap().unwrap());
                self.check_transfer(played, &source, &sink);
                if fault.is_none() && self.is_dry_run() {
                    assert_eq!(self.scene.sink.targets(), self.before);
                } else if fault.is_none() {
                    assert_eq!(self.scene.sink.targets(), *after);
                    assert_eq!(verdicts_in(&sink), *verdicts);
                    self.check_mended(&sink);
                }
                if self.scene.op == Op::Push {
                    assert_eq!(verdicts_in(&source), verdicts_in(&sink));
                }
            }
            (Some(fault), Ok(_)) => {
                let internal = matches!(fault, Fault::StoreFailure | Fault::Cancel);
                for error in [source, sink].into_iter().flatten().filter_map(|o| o.as_ref().err()) {
                    let fits =
                        error.is_retryable() || internal && code(error) == Some(Code::Internal);
                    assert!(fits, "{fault:?} gave: {error}");
                }
            }
        }
    }

    /// Under `repair`, damage at the source stops no name but those above it.
    fn check_salvage(&self, played: &Played, verdicts: &BTreeMap<Name, bool>) {
        let Scene { source, client, .. } = self.scene;
        if !self.scene.can(Capability::Repair) || !client.fetch.is_empty() || self.is_dry_run() {
            return;
        }
        let [_, report] =
            [&played.source, &played.sink].map(|s| s.outcome.clone().unwrap().unwrap());
        let verdicts_now = verdicts_in(&report);
        for (name, _) in self.offered.iter().filter(|(_, target)| source.serves_closure(target)) {
            assert_eq!(verdicts_now.get(name), verdicts.get(name), "{name} is healthy");
        }
        self.check_mended(&report);
    }

    /// A name that is reported to be in place is whole, even if the sink had lost a part of it.
    fn check_mended(&self, report: &Report) {
        for change in report.changes.iter().filter(|change| change.status.is_ok()) {
            assert!(change.new.is_none_or(|new| self.scene.sink.holds_closure(&new)), "{change:?}");
        }
    }

    fn is_dry_run(&self) -> bool {
        self.scene.op == Op::Pull && self.scene.client.dry_run
    }

    /// The sink's names afterwards and whether each did as asked, or else the client's error.
    fn expected(&self) -> Result<(Names, BTreeMap<Name, bool>), Code> {
        let Scene { world, op, client, server, .. } = self.scene;
        let asked = if *op == Op::Pull { self.pulled()? } else { self.pushed()? };
        let allowed = |permission: bool| *op == Op::Pull || permission;

        let (mut after, mut verdicts) = (self.before.clone(), BTreeMap::new());
        for (name, &new) in &asked {
            let forward = after.get(name).is_none_or(|&old| old == new || world.follows(new, old));
            let forced = client.force.matches(name) && allowed(server.force);
            let moves = allowed(server.expose.matches(name)) && (forward || forced);
            after.extend(moves.then(|| (name.clone(), new)));
            verdicts.insert(name.clone(), moves);
        }
        let deletes = allowed(server.delete) && verdicts.values().all(|&moved| moved);
        for name in self.before.keys().filter(|_| client.mirror != Mirror::Off) {
            let selected = client.select.matches(name) && allowed(server.expose.matches(name));
            if selected && !asked.contains_key(name) {
                deletes.then(|| after.remove(name));
                verdicts.insert(name.clone(), deletes);
            }
        }
        Ok((after, verdicts))
    }

    fn pulled(&self) -> Result<Names, Code> {
        let Scene { world, source, client, server, .. } = self.scene;
        self.require(client.mirror != Mirror::Off, Capability::Mirror)?;
        self.require(client.fetch.iter().any(|f| f.path.is_some()), Capability::PathWant)?;
        self.check_selection()?;
        let mut asked = self.offered.clone();
        asked.retain(|name, _| client.select.matches(name));
        for fetch in &client.fetch {
            let Target::Cid(root) = fetch.target else { unreachable!("a scene fetches by CID") };
            if asked.contains_key(&fetch.name) {
                return Err(Code::Denied);
            }
            let served = world.reaches(self.offered.values(), &root)
                || server.any_ref && source.holds(&root);
            let target =
                fetch.path.as_ref().map_or(Some(root), |p| world.resolve(root, p.as_str()));
            let unasked = client.dry_run && fetch.path.is_none();
            let target = target.filter(|_| served).or(unasked.then_some(root));
            asked.insert(fetch.name.clone(), target.ok_or(Code::NotFound)?);
        }
        Ok(asked)
    }

    fn pushed(&self) -> Result<Names, Code> {
        let Scene { client, server, .. } = self.scene;
        self.check_selection()?;
        let mirrors = client.mirror != Mirror::Off;
        let forces = self.offered.keys().any(|name| client.force.matches(name));
        self.require(mirrors || forces, Capability::PushIntent)?;
        self.require(mirrors, Capability::Mirror)?;
        self.require(client.repair, Capability::Repair)?;
        if server.push { Ok(self.offered.clone()) } else { Err(Code::Denied) }
    }

    fn require(&self, needed: bool, capability: Capability) -> Result<(), Code> {
        if needed && !self.scene.can(capability) { Err(Code::Unsupported) } else { Ok(()) }
    }

    fn check_selection(&self) -> Result<(), Code> {
        let client = &self.scene.client;
        let patterns = client.select.patterns().iter();
        let mut empty = patterns.filter(|p| !self.offered.keys().any(|name| p.matches(name)));
        empty.try_for_each(|pattern| match (client.mirror, pattern.name()) {
            (Mirror::Off, Some(_)) => Err(Code::NotFound),
            (Mirror::On, None) => Err(Code::Denied),
            _ => Ok(()),
        })
    }

    /// Acks and packs are exactly what the rules give, and the counters say what crossed.
    fn check_transfer(&self, played: &Played, source: &Report, sink: &Report) {
        let (said, heard) = (&played.source.wrote, &played.sink.wrote);
        let (mut filter, mut haves, mut acked, mut again) = (None, Vec::new(), Vec::new(), None);
        for message in heard.messages() {
            match message {
                Message::Filter(bloom) => filter = Some(bloom.clone()),
                Message::Again { sections } => again = Some(*sections as usize),
                Message::Have { roots, .. } => haves.push(roots),
                _ => {}
            }
        }
        let acks = said.units.iter().filter_map(|unit| match unit {
            Unit::Message(Message::Ack { roots, .. }) => Some(roots),
            _ => None,
        });
        for (have, ack) in haves.iter().zip(acks) {
            assert!(have.iter().filter(|root| self.must_ack(root)).eq(ack));
            acked.extend(ack);
        }

        let mut naive = naive::Source::new(&self.scene.world.blocks, &acked, filter);
        let mut packs: Vec<_> = said.packs().collect();
        // The sink skipped the first pack from some section on, and the second is that rest.
        let skipped = again.map_or(&[][..], |from| &packs[0].sections[from..]);
        if again.is_some() {
            assert_eq!(packs.remove(1).sections, skipped);
        }
        for (round, pack) in packs.iter().enumerate() {
            assert!(pack.to_car() == naive.pack(&pack.roots, round > 0), "pack {round} differs");
        }
        let add =
            |(blocks, bytes), (_, data): &(Cid, Bytes)| (blocks + 1, bytes + data.len() as u64);
        let received = packs.iter().flat_map(|pack| &pack.sections).fold((0, 0), add);
        let sent = skipped.iter().fold(received, add);
        let rounds = (haves.len() as u32, said.packs().skip(1).count() as u32);
        let (near, far) = (&played.source, &played.sink);
        for (report, moved, this, peer) in [(source, sent, near, far), (sink, received, far, near)]
        {
            let progress = report.progress;
            assert_eq!((progress.blocks, progress.bytes), moved);
            assert_eq!((progress.rounds, progress.repair_rounds), rounds);
            // No keepalive is left unread.
            let read = peer.wrote.bytes + peer.keepalives;
            assert_eq!((progress.written, progress.read), (this.wrote.bytes, read));
        }
    }

    fn must_ack(&self, root: &Cid) -> bool {
        let Scene { world, source, op, server, .. } = self.scene;
        let scope = if *op == Op::Pull { server.expose.clone() } else { Selection::all() };
        let open = *op == Op::Push || server.any_ref || world.is_revision(root);
        let visible = scope.is_all() && open
            || world.reaches(self.offered.values(), root)
            || source.marks(&[*root], &scope).unwrap()[0].is_some();
        visible && source.holds_closure(root)
    }
}

fn verdicts_in(report: &Report) -> BTreeMap<Name, bool> {
    report.changes.iter().map(|change| (change.name.clone(), change.status.is_ok())).collect()
}

/// A report tells of exactly the moves that the store saw.
fn check_report(report: &Report, swaps: &[Swap]) {
    let moved = |status| matches!(status, Status::Created | Status::FastForward | Status::Forced);
    let told = report.changes.iter().filter(|change| moved(change.status));
    let seen = swaps.iter().filter(|swap| swap.new.is_some() && swap.new != swap.old);
    assert_eq!(
        BTreeSet::from_iter(told.map(|change| (&change.name, change.old, change.new))),
        BTreeSet::from_iter(seen.map(|swap| (&swap.name, swap.old, swap.new))),
    );
}
