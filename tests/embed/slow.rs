//! A slow store costs few round trips. The clock is paused, so its time counts only those.

use std::sync::atomic::Ordering::Relaxed;

use dagsync::future::{self, Serve};
use dagsync::{Codec, MemoryStore};
use tokio::time::Instant;

use crate::common::dags::{Tree, random_leaf};
use crate::common::name;
use crate::support::remote::{LATENCY, Remote};
use crate::support::{CHILDLESS, client, pipe, pull, server, small, tree, tree_of, unless_stuck};

/// The store round trips that a pull waits for, and the bytes that it moves.
async fn trips(from: &impl Serve, into: &impl Serve) -> (u64, u64) {
    let start = Instant::now();
    let bytes = pull(from, into).await.progress.bytes;
    (start.elapsed().div_duration_f64(LATENCY).round() as u64, bytes)
}

/// 100 MB/s from 20 ms away is 2 MB for each round trip. Twice that leaves half the time for work.
async fn assert_few_trips(origin: MemoryStore) {
    let empty = MemoryStore::new;
    let source = trips(&Remote::new(&origin), &empty()).await;
    let sink = trips(&origin, &Remote::new(&empty())).await;
    println!("round trips and bytes: {source:?} with a slow source, {sink:?} with a slow sink");
    for (trips, bytes) in [source, sink] {
        assert!(trips <= 10 + bytes / 4_000_000, "{trips} round trips for {bytes} bytes");
    }
}

#[tokio::test(start_paused = true)]
async fn small_files_move_megabytes_for_each_round_trip() {
    assert_few_trips(small()).await;
}

#[tokio::test(start_paused = true)]
async fn chunks_of_large_files_move_megabytes_for_each_round_trip() {
    assert_few_trips(tree(20, 2, |_| 256 << 10)).await;
}

#[tokio::test(start_paused = true)]
async fn blocks_of_mixed_sizes_move_megabytes_for_each_round_trip() {
    let mut rng = fastrand::Rng::with_seed(3);
    assert_few_trips(tree(
        12,
        4,
        |_| if rng.u8(..50) == 0 { 256 << 10 } else { rng.usize(8..2000) },
    ))
    .await;
}

#[tokio::test(start_paused = true)]
async fn leaves_that_could_have_links_move_megabytes_for_each_round_trip() {
    assert_few_trips(tree_of(CHILDLESS, 35, 3, |_| 2000)).await;
    assert_few_trips(tree_of(CHILDLESS, 20, 2, |_| 256 << 10)).await;
}

#[tokio::test(start_paused = true)]
async fn a_narrow_tree_moves_megabytes_for_each_round_trip() {
    assert_few_trips(tree(4, 8, |_| 2000)).await;
}

/// Only reading a revision reveals the one before, so the chain itself takes a trip for each link.
#[tokio::test(start_paused = true)]
async fn a_history_costs_little_more_than_its_chain() {
    let (origin, mut rng) = (MemoryStore::new(), fastrand::Rng::with_seed(5));
    let mut tree = Tree::new(&origin, 10, 3, |_| random_leaf(&origin, &mut rng, 1000));
    for _ in 0..500 {
        let root = tree.edit(&origin, rng.usize(..1000), random_leaf(&origin, &mut rng, 1000));
        origin.commit(&name("main"), root);
    }
    let (trips, _) = trips(&Remote::new(&origin), &MemoryStore::new()).await;
    println!("{trips} round trips with a slow source");
    assert!(trips <= 550);
}

#[tokio::test(start_paused = true)]
async fn a_small_edit_costs_round_trips_for_its_depth_alone() {
    let (origin, copy, mut rng) =
        (MemoryStore::new(), MemoryStore::new(), fastrand::Rng::with_seed(4));
    let mut tree = Tree::new(&origin, 20, 3, |_| random_leaf(&origin, &mut rng, 100));
    origin.commit(&name("main"), tree.root());
    pull(&origin, &copy).await;
    for i in 0..10 {
        tree.edit(&origin, 777 * i, origin.add(Codec::RAW, i.to_string()));
    }
    origin.commit(&name("main"), tree.root());
    let (source, _) = trips(&Remote::new(&origin), &copy.fork()).await;
    let (sink, _) = trips(&origin, &Remote::new(&copy)).await;
    println!("round trips: {source} with a slow source, {sink} with a slow sink");
    assert!(source <= 35 && sink <= 30);
}

#[tokio::test(start_paused = true)]
async fn short_reads_do_not_become_a_flood_of_puts() {
    let (origin, sink) = (tree(20, 3, |_| 1000), Remote::new(&MemoryStore::new()));
    let (near, far) = pipe::pair(1400, 4096);
    tokio::try_join!(future::run(client(), near, &sink), future::run(server(), far, &origin))
        .unwrap();
    assert!(sink.transfers.load(Relaxed) < 40, "{:?} puts", sink.transfers);
}

#[tokio::test(start_paused = true)]
async fn every_verified_block_is_stored_while_the_peer_is_silent() {
    let (origin, copy) = (tree(10, 2, |_| 1000), MemoryStore::new());
    let input = crate::common::pair::run(client(), &copy.fork(), server(), &origin).server.wrote;
    let (near, mut far) = pipe::pair(1400, input.len());
    std::io::Write::write_all(&mut far, &input[..input.len() - 1]).unwrap();
    assert!(unless_stuck(future::run(client(), near, &Remote::new(&copy))).await.is_none());
    assert_eq!(copy.len(), origin.len());
}

/// With a link that takes as long as the store, waiting for one and then the other halves the speed.
#[tokio::test(start_paused = true)]
async fn a_source_asks_its_store_for_more_while_it_writes() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    const PER_MILLISECOND: usize = 256 << 10;

    let (origin, copy) = (small(), MemoryStore::new());
    let ((near, mut inner), (far, mut outer)) =
        (tokio::io::duplex(PER_MILLISECOND), tokio::io::duplex(PER_MILLISECOND));
    let link = async {
        let ((mut up, mut to_client), (mut down, mut to_server)) =
            (tokio::io::split(&mut inner), tokio::io::split(&mut outer));
        let paced = async {
            let mut buffer = vec![0; PER_MILLISECOND];
            while let count @ 1.. = down.read(&mut buffer).await? {
                to_client.write_all(&buffer[..count]).await?;
                tokio::time::sleep(std::time::Duration::from_millis(1)).await;
            }
            std::io::Result::Ok(())
        };
        tokio::try_join!(paced, tokio::io::copy(&mut up, &mut to_server))
    };
    let (start, source) = (Instant::now(), Remote::new(&origin));
    let (pulled, ..) =
        tokio::join!(future::run(client(), near, &copy), future::run(server(), far, &source), link);
    let link_alone = pulled.unwrap().progress.read as u128 / PER_MILLISECOND as u128;
    let ticks = start.elapsed().as_millis();
    println!("{ticks} ticks, of which the link needs {link_alone}");
    assert!(ticks < link_alone + 16 * LATENCY.as_millis());
}
