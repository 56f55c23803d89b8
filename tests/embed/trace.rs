//! What a `tracing` subscriber sees of a run.

use std::fmt::{Debug, Write};
use std::io;
use std::sync::{Arc, Mutex};

use dagsync::blocking::{self, Duplex};
use dagsync::{MemoryStore, future};
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

use crate::common::pair;
use crate::support::{client, server, tree};

#[derive(Default)]
struct Lines(Mutex<String>);

impl Lines {
    fn field(&self) -> impl FnMut(&Field, &dyn Debug) {
        |field, value| write!(self.0.lock().unwrap(), " {field}={value:?}").unwrap()
    }
}

impl Subscriber for Lines {
    fn new_span(&self, span: &Attributes<'_>) -> Id {
        write!(self.0.lock().unwrap(), "\nspan {}", span.metadata().name()).unwrap();
        span.record(&mut self.field());
        Id::from_u64(1)
    }

    fn event(&self, event: &Event<'_>) {
        self.0.lock().unwrap().push_str("\nevent");
        event.record(&mut self.field());
    }

    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[test]
fn both_drivers_trace_stages_requests_and_the_outcome() {
    let input = pair::run(client(), &MemoryStore::new(), server(), &tree(2, 1, |_| 9)).server.wrote;
    // With a single subscriber, `tracing` lets a thread that has none turn a call site off for all.
    let _second = tracing::Dispatch::new(Lines::default());
    let lines = Arc::new(Lines::default());
    tracing::subscriber::with_default(lines.clone(), || {
        blocking::run(client(), Duplex(&input[..], io::sink()), &MemoryStore::new()).unwrap();
        let cut = Duplex(smol::io::empty(), smol::io::sink());
        smol::block_on(future::run(client(), cut, &MemoryStore::new())).unwrap_err();
    });
    let lines = lines.0.lock().unwrap();
    let mut rest = lines.lines();
    for expected in [
        "span dagsync",
        "span stage stage=Transferring",
        "event message=store request kind=\"put\"",
        "event message=finished blocks=4",
        "span dagsync",
        "event message=failed error=the stream was cut while greeting the peer",
    ] {
        assert!(rest.any(|line| line.starts_with(expected)), "no {expected} in {lines}");
    }
}
