//! The machine alone: both ends of a cold pull on one thread, against hashing the same blocks.

#[path = "../tests/common/mod.rs"]
mod common;

use std::hint::black_box;

use common::dags::{Tree, random_leaf};
use criterion::{BatchSize, Criterion, Throughput, criterion_group, criterion_main};
use dagsync::{MemoryStore, Policy, Pull, Session, Store};
use sha2::{Digest, Sha256};

fn pull(source: &MemoryStore, sink: MemoryStore) -> MemoryStore {
    fn step(this: &mut Session, store: &MemoryStore, peer: &mut Session) {
        if let Some(request) = this.next_request() {
            this.answer(request.serve(store));
        }
        let output = this.output();
        while let Some(bytes) = output.pop() {
            peer.feed(bytes);
        }
    }
    let (mut server, mut client) = (Session::serve(Policy::default()), Session::pull(Pull::all()));
    loop {
        step(&mut server, source, &mut client);
        step(&mut client, &sink, &mut server);
        if let Some(outcome) = client.outcome() {
            assert_eq!(outcome.unwrap().progress.blocks as usize, source.len());
            return sink;
        }
    }
}

fn machine(c: &mut Criterion) {
    for (label, leaf_len, fanout, depth) in [("256 KiB", 256 << 10, 32, 2), ("200 B", 200, 100, 3)]
    {
        let (source, mut rng) = (MemoryStore::new(), fastrand::Rng::with_seed(1));
        let tree = Tree::new(&source, fanout, depth, |_| random_leaf(&source, &mut rng, leaf_len));
        source.commit(&common::name("main"), tree.root());
        let keys = source.keys().unwrap().unwrap();
        let blocks: Vec<_> = source.get(&keys, usize::MAX).unwrap().into_iter().flatten().collect();

        let mut group = c.benchmark_group(label);
        let bytes = blocks.iter().map(|block| block.len() as u64).sum();
        group
            .sample_size(10)
            .throughput(Throughput::ElementsAndBytes { elements: blocks.len() as u64, bytes });
        group.bench_function("sha2", |b| {
            b.iter(|| blocks.iter().for_each(|block| _ = black_box(Sha256::digest(block))));
        });
        group.bench_function("pull", |b| {
            b.iter_batched(MemoryStore::new, |sink| pull(&source, sink), BatchSize::PerIteration);
        });
        group.finish();
    }
}

criterion_group!(benches, machine);
criterion_main!(benches);
