//! Transports, stores and data for the tests and benchmarks of the drivers.

pub(crate) mod pipe;
pub(crate) mod remote;

use std::time::Duration;

use dagsync::future::{self, Serve};
use dagsync::{Bytes, Codec, MemoryStore, Policy, Pull, Report, Session};

use crate::common::dags::Tree;
use crate::common::name;

/// About 100,000 blocks of 200 to 4,000 bytes, under three levels of 47 links.
pub(crate) fn small() -> MemoryStore {
    let mut rng = fastrand::Rng::with_seed(1);
    tree(47, 3, |_| rng.usize(200..=4000))
}

/// A full tree under the name `main`. Its leaves are overlapping slices of one random buffer.
pub(crate) fn tree(fanout: usize, depth: u32, len: impl FnMut(usize) -> usize) -> MemoryStore {
    tree_of(Codec::RAW, fanout, depth, len)
}

/// Has no links, like a dag-pb leaf, but a walk must read it to learn that.
pub(crate) const CHILDLESS: Codec = Codec::DAG_CBOR;

pub(crate) fn tree_of(
    codec: Codec,
    fanout: usize,
    depth: u32,
    len: impl FnMut(usize) -> usize,
) -> MemoryStore {
    let lens: Vec<_> = (0..fanout.pow(depth)).map(len).collect();
    let mut noise = vec![0; lens.len() + lens.iter().max().unwrap()];
    fastrand::Rng::with_seed(2).fill(&mut noise);
    let (store, noise) = (MemoryStore::new(), Bytes::from(noise));
    let leaf = |i| {
        let data = noise.slice(i..i + lens[i]);
        let head = (data.len() as u32).to_be_bytes();
        let raw = codec.code() == Codec::RAW.code();
        store.add(codec, if raw { data } else { [&[0x5a], &head[..], &data].concat().into() })
    };
    store.commit(&name("main"), Tree::new(&store, fanout, depth, leaf).root());
    store
}

pub(crate) fn client() -> Session {
    Session::pull(Pull::all())
}

pub(crate) fn server() -> Session {
    Session::serve(Policy::default().push(true))
}

/// Pulls every name, with both ends in this task.
pub(crate) async fn pull(from: &impl Serve, into: &impl Serve) -> Report {
    let (near, far) = pipe::wide();
    let (pulled, served) =
        tokio::join!(future::run(client(), near, into), future::run(server(), far, from));
    served.unwrap();
    pulled.unwrap()
}

/// Under a paused clock, `None` means that nothing could wake `work` again.
pub(crate) async fn unless_stuck<T>(work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        () = tokio::time::sleep(Duration::from_secs(86_400)) => None,
        value = work => Some(value),
    }
}
