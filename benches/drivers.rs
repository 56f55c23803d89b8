//! Cold pulls over loopback TCP: each driver at both ends, and a store 20 ms away at either.

#[path = "../tests/common/mod.rs"]
mod common;
#[allow(dead_code)]
#[path = "../tests/embed/support/mod.rs"]
mod support;

use std::net::{TcpListener, TcpStream};
use std::thread;

use criterion::{BatchSize, Criterion, SamplingMode, Throughput, criterion_group, criterion_main};
use dagsync::future::{self, Serve};
use dagsync::{MemoryStore, Report, Session, blocking};
use support::remote::Remote;

/// Runs one end of a session on the calling thread.
type Host = fn(Session, TcpStream, &MemoryStore) -> Report;

fn threads(session: Session, socket: TcpStream, store: &MemoryStore) -> Report {
    blocking::run(session, socket, store).unwrap()
}

fn tokio(session: Session, socket: TcpStream, store: &impl Serve) -> Report {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    socket.set_nonblocking(true).unwrap();
    runtime.block_on(async {
        future::run(session, tokio::net::TcpStream::from_std(socket).unwrap(), store).await.unwrap()
    })
}

fn slow(session: Session, socket: TcpStream, store: &MemoryStore) -> Report {
    tokio(session, socket, &Remote::new(store))
}

fn pull(source: Host, origin: &MemoryStore, sink: Host, copy: &MemoryStore) -> Report {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let near = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let (far, _) = listener.accept().unwrap();
    near.set_nodelay(true).and(far.set_nodelay(true)).unwrap();
    let report = thread::scope(|scope| {
        scope.spawn(|| source(support::server(), far, origin));
        sink(support::client(), near, copy)
    });
    assert_eq!(copy.len(), origin.len());
    report
}

fn drivers(c: &mut Criterion) {
    let chunks = support::tree(32, 2, |_| 256 << 10);
    for (label, origin) in [("small", support::small()), ("chunks", chunks)] {
        let bytes = pull(threads, &origin, threads, &MemoryStore::new()).progress.bytes;
        let mut group = c.benchmark_group(label);
        group.sample_size(10).sampling_mode(SamplingMode::Flat);
        group.throughput(Throughput::BytesDecimal(bytes));
        for (case, source, sink) in [
            ("blocking", threads as Host, threads as Host),
            ("async", tokio, tokio),
            ("slow source", slow, tokio),
            ("slow sink", tokio, slow),
        ] {
            group.bench_function(case, |b| {
                let run = |copy: &mut MemoryStore| pull(source, &origin, sink, copy);
                b.iter_batched_ref(MemoryStore::new, run, BatchSize::PerIteration);
            });
        }
        group.finish();
    }
}

criterion_group!(benches, drivers);
criterion_main!(benches);
