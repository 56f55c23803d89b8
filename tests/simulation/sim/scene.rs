//! The random options of one session.

use dagsync::wire::{Bloom, Op};
use dagsync::{
    Capability, Cid, Config, Filter, Mirror, Name, Policy, Pull, Push, Selection, Session,
};
use fastrand::Rng;

use super::store::SimStore;
use super::world::World;

pub struct Scene<'a> {
    pub world: &'a World,
    pub source: &'a SimStore<'a>,
    pub sink: &'a SimStore<'a>,
    pub op: Op,
    /// A push takes from here the options that it has too.
    pub client: Pull,
    pub server: Policy,
}

impl<'a> Scene<'a> {
    pub fn random(
        rng: &mut Rng,
        world: &'a World,
        source: &'a SimStore<'a>,
        sink: &'a SimStore<'a>,
    ) -> Self {
        let op = if rng.bool() { Op::Pull } else { Op::Push };
        let mirror = [Mirror::On, Mirror::AllowEmpty].get(rng.usize(..8)).copied();
        let mut client = Pull::names(selection(rng))
            .force(if rng.u8(..4) == 0 { selection(rng) } else { Selection::none() })
            .mirror(mirror.unwrap_or_default())
            .filter(filter(rng))
            .repair(rng.u8(..10) == 0)
            .dry_run(rng.u8(..20) == 0)
            .config(config(rng));
        let server = Policy::default()
            .expose(selection(rng))
            .push(rng.u8(..20) > 0)
            .force(rng.bool())
            .delete(rng.u8(..4) > 0)
            .any_ref(rng.u8(..6) == 0)
            .filter(filter(rng))
            .config(config(rng));

        // Whether a partial orphan can be fetched depends on what the sink happens to hold.
        let root: Cid = world.pick();
        let partial = server.any_ref && source.holds(&root) && !source.holds_closure(&root);
        // A dry run cannot keep back the blocks under a root that the source will not ack.
        let unacked = client.dry_run && server.any_ref;
        if op == Op::Pull && rng.u8(..4) == 0 && !partial && !unacked {
            let path = ["/", "/0"].get(rng.usize(..4)).map(|path| path.parse().unwrap());
            client = client.fetch(Name::new("copy").unwrap(), root, path);
        }
        Self { world, source, sink, op, client, server }
    }

    /// The source's machine and the sink's.
    pub fn sessions(&self) -> [Session; 2] {
        let (client, server) = (self.client.clone(), Session::serve(self.server.clone()));
        if self.op == Op::Pull {
            return [server, Session::pull(client)];
        }
        let push = Push::names(client.select).force(client.force).mirror(client.mirror);
        [Session::push(push.repair(client.repair).config(client.config)), server]
    }

    pub fn can(&self, capability: Capability) -> bool {
        [&self.client.config, &self.server.config]
            .iter()
            .all(|c| c.capabilities.contains(capability))
    }
}

fn selection(rng: &mut Rng) -> Selection {
    let some: [&[&str]; 3] = [&["pub/*"], &["pub/*", "x*"], &["main", "pub/a*"]];
    Selection::parse(*some.get(rng.usize(..8)).unwrap_or(&&["*"][..])).unwrap()
}

fn filter(rng: &mut Rng) -> Filter {
    match rng.u8(..6) {
        0 => Filter::All,
        1 => Filter::None,
        // Half of its hits are false.
        2 => Filter::Custom(Bloom::new(16, 1, rng.u16(..).to_be_bytes().into()).unwrap()),
        _ => Filter::Orphans,
    }
}

fn config(rng: &mut Rng) -> Config {
    let mut config = Config::default();
    config.capabilities = Capability::ALL.iter().copied().filter(|_| rng.u8(..8) > 0).collect();
    config.limits.window = rng.choice([64, 4 << 10, 16 << 20, 16 << 20]).unwrap();
    config.limits.read = rng.choice([1, 1 << 10, 512 << 10]).unwrap();
    config
}
