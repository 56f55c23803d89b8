//! The heap of either end stays within 32 MiB, the largest block, and 128 bytes for each block.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;

use dagsync::future;
use dagsync::wire::Message;
use dagsync::{Codec, MemoryStore, Progress, Store};
use smol::io::AsyncWriteExt;

use crate::common::dags::Tree;
use crate::common::{name, pair};
use crate::support::remote::Remote;
use crate::support::{client, pipe, pull, server, small, tree, unless_stuck};

#[derive(Clone, Copy, Default)]
struct Account {
    live: isize,
    peak: isize,
}

thread_local!(static ACCOUNT: Cell<Account> = const { Cell::new(Account { live: 0, peak: 0 }) });

fn charge(bytes: isize) {
    let Account { live, peak } = ACCOUNT.get();
    ACCOUNT.set(Account { live: live + bytes, peak: peak.max(live + bytes) });
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: Each call goes to the system allocator unchanged, and `charge` does not allocate.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        charge(layout.size() as isize);
        // SAFETY: The caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        charge(-(layout.size() as isize));
        // SAFETY: The caller keeps the same contract.
        unsafe { System.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        charge(size as isize - layout.size() as isize);
        // SAFETY: The caller keeps the same contract.
        unsafe { System.realloc(block, layout, size) }
    }
}

/// Runs `work`, and charges it for what is allocated and freed while it is being polled.
async fn metered<T>(work: impl Future<Output = T>) -> (T, usize) {
    let (mut work, mut account) = (pin!(work), Account::default());
    let value = poll_fn(|cx| {
        let outer = ACCOUNT.replace(account);
        let poll = work.as_mut().poll(cx);
        account = ACCOUNT.replace(outer);
        poll
    })
    .await;
    (value, account.peak as usize)
}

#[track_caller]
fn assert_bounded(what: &str, peak: usize, origin: &MemoryStore) {
    let blocks = origin.get(&origin.keys().unwrap().unwrap(), usize::MAX).unwrap();
    let lens = blocks.iter().flatten().map(|block| block.len());
    let (largest, total) = (lens.clone().max().unwrap(), lens.sum::<usize>());
    let bound = (32 << 20) + largest + 128 * blocks.len();
    let mib = |bytes| bytes as f64 / f64::from(1 << 20);
    println!("{what}: {:.1} MiB of {:.1}, moving {:.0}", mib(peak), mib(bound), mib(total));
    assert!(total > bound, "{what}: so little data proves nothing");
    assert!((largest..=bound).contains(&peak), "{what}: {peak} bytes, against {bound}");
}

fn drain() -> Remote {
    let mut sink = Remote::new(&MemoryStore::new());
    sink.forgetful = true;
    sink
}

/// Both stores are slow, so both windows fill.
async fn assert_both_ends_bounded(what: &str, origin: MemoryStore) {
    let ((near, far), source, sink) = (pipe::wide(), Remote::new(&origin), drain());
    let ((pulled, sink), (_, source)) = tokio::join!(
        metered(future::run(client(), near, &sink)),
        metered(future::run(server(), far, &source))
    );
    assert_eq!(pulled.unwrap().progress.blocks as usize, origin.len());
    assert_bounded(&format!("{what}, sink"), sink, &origin);
    assert_bounded(&format!("{what}, source"), source, &origin);
}

#[tokio::test(start_paused = true)]
async fn many_small_blocks_stay_within_the_bound() {
    assert_both_ends_bounded("small", small()).await;
    assert_both_ends_bounded("tiny", tree(80, 3, |_| 200)).await;
}

#[tokio::test(start_paused = true)]
async fn large_blocks_stay_within_the_bound() {
    assert_both_ends_bounded("256 KiB", tree(20, 2, |_| 256 << 10)).await;
    assert_both_ends_bounded("2 MiB", tree(16, 2, |_| 2 << 20)).await;
    assert_both_ends_bounded("40 MiB", tree(2, 2, |_| 40 << 20)).await;
}

#[tokio::test(start_paused = true)]
async fn large_blocks_after_small_ones_stay_within_the_bound() {
    assert_both_ends_bounded("rising", tree(24, 2, |i| if i < 500 { 100_000 } else { 4 << 20 }))
        .await;
    assert_both_ends_bounded(
        "scattered",
        tree(30, 3, |i| if i % 500 == 499 { 4 << 20 } else { 2000 }),
    )
    .await;
}

/// zstd's own tables are outside this count, and take up to 4 MiB for each of two batches.
#[tokio::test(start_paused = true)]
async fn batches_and_their_bases_stay_within_the_bound() {
    let (origin, mut rng) = (MemoryStore::new(), fastrand::Rng::with_seed(1));
    let text: Vec<_> = (0..300_000).map(|_| rng.u8(b'a'..=b'z')).collect();
    let mut copy = MemoryStore::new();
    for version in 0..2 {
        let leaf =
            |i| origin.add(Codec::RAW, [format!("{version} {i}").as_bytes(), &text].concat());
        origin.commit(&name("main"), Tree::new(&origin, 20, 2, leaf).root());
        let ((near, far), source, mut sink) =
            (pipe::wide(), Remote::new(&origin), Remote::new(&copy));
        sink.forgetful = true;
        let ((pulled, sink), (_, source)) = tokio::join!(
            metered(future::run(client(), near, &sink)),
            metered(future::run(server(), far, &source))
        );
        let Progress { bytes, read, .. } = pulled.unwrap().progress;
        assert!(bytes > 100 << 20 && read < bytes / [4, 1000][version], "{read} of {bytes}");
        assert!(sink.max(source) < 56 << 20, "{sink} and {source}");
        copy = origin.fork();
    }
}

#[tokio::test(start_paused = true)]
async fn a_peer_that_stops_reading_holds_up_only_its_own_session() {
    let origin = tree(20, 2, |_| 256 << 10);
    let said = pair::run(client(), &MemoryStore::new(), server(), &origin).client.wrote;
    let ((mut deaf, far), source) = (pipe::wide(), Remote::new(&origin));
    deaf.write_all(&said[..said.len() - Message::Done.encode().len() - 1]).await.unwrap();

    let (copy, stalled) = (MemoryStore::new(), unless_stuck(future::run(server(), far, &source)));
    let ((outcome, peak), _) = tokio::join!(metered(stalled), pull(&source, &copy));
    assert!(outcome.is_none());
    assert_eq!(copy.len(), origin.len());
    assert_bounded("a deaf peer", peak, &origin);
}

#[tokio::test(start_paused = true)]
async fn a_store_that_stops_answering_holds_up_only_its_own_session() {
    let origin = tree(20, 2, |_| 256 << 10);
    for silent_end in ["source", "sink"] {
        let ((near, far), mut source, mut sink) = (pipe::wide(), Remote::new(&origin), drain());
        if silent_end == "source" { &mut source } else { &mut sink }.patience = 10;
        let (healthy, copy) = (Remote::new(&origin), MemoryStore::new());
        let ((pulled, sink), (served, source), _) = tokio::join!(
            metered(unless_stuck(future::run(client(), near, &sink))),
            metered(unless_stuck(future::run(server(), far, &source))),
            pull(&healthy, &copy),
        );
        assert!(pulled.is_none() && served.is_none());
        assert_eq!(copy.len(), origin.len());
        assert_bounded(&format!("a silent {silent_end} store, sink"), sink, &origin);
        assert_bounded(&format!("a silent {silent_end} store, source"), source, &origin);
    }
}

/// A stored block keeps alive the whole buffer that it was read into.
#[tokio::test(start_paused = true)]
async fn repeated_blocks_between_new_ones_do_not_pile_up_before_a_silent_store() {
    let origin = tree(20, 2, |i| if i == 0 { 400_000 } else { 8 });
    let plain = dagsync::Session::pull(dagsync::Pull::all().config(crate::common::uncompressed()));
    let honest = pair::run(plain, &MemoryStore::new(), server(), &origin).server;
    let pack = honest.packs(&origin).remove(0);
    let mut sections = Vec::new();
    let mut rest = &pack[..];
    while !rest.is_empty() {
        let start = rest;
        let len = dagsync::format::varint::take(&mut rest).unwrap() as usize;
        rest = &rest[len..];
        let mut chunk = Vec::new();
        dagsync::format::varint::put(&mut chunk, (start.len() - rest.len()) as u64);
        sections.push([&chunk, &start[..start.len() - rest.len()]].concat());
    }
    let preamble = honest.wrote.len() - 1 - sections.concat().len() + sections[0].len();
    let padding = sections.iter().max_by_key(|section| section.len()).unwrap();

    let ((near, mut far), mut sink) = (pipe::wide(), drain());
    sink.patience = 0;
    let flood = async {
        far.write_all(&honest.wrote[..preamble]).await.unwrap();
        for section in &sections[1..] {
            far.write_all(&[&section[..], padding].concat()).await?;
        }
        std::io::Result::Ok(())
    };
    let ((outcome, peak), _) =
        tokio::join!(metered(unless_stuck(future::run(client(), near, &sink))), flood);
    assert!(outcome.is_none());
    assert!(peak < 32 << 20, "{peak} bytes");
}
