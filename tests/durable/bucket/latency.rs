//! Moves 1 GiB to and from MinIO, with and without 20 ms added to every request.
//!
//! `cargo bench --all-features --bench s3_latency`, with `minio` on PATH. An argument
//! sets another delay, in milliseconds.

#![allow(dead_code, unreachable_pub)]

#[path = "../../common/mod.rs"]
mod common;
mod proxy;
mod server;
#[path = "../workloads.rs"]
mod workloads;

use std::time::{Duration, Instant};

use dagsync::HashFn;
use dagsync::disk::DiskStore;

use proxy::Proxy;
use server::{Server, dagsync, succeed};

fn main() {
    let added = std::env::args().find_map(|arg| arg.parse().ok()).unwrap_or(20);
    let server = Server::minio();
    let (origin, copy) = (server.dir.path().join("origin"), server.dir.path().join("copy"));
    workloads::push(
        &workloads::files(64),
        &DiskStore::open_or_create(&origin, HashFn::SHA2_256).unwrap(),
    );

    let mut seconds = <[[Vec<f64>; 2]; 2]>::default();
    for round in 0..3 {
        for (delayed, delay) in [0, added].into_iter().enumerate() {
            let proxy = Proxy::start(server.address, move |_| {
                std::thread::sleep(Duration::from_millis(delay));
                true
            });
            let url = format!("s3://bucket/{round}-{delay}");
            succeed(dagsync(server.address, &url, &["init"]));
            for (way, (verb, store)) in [("push", &origin), ("pull", &copy)].into_iter().enumerate()
            {
                let start = Instant::now();
                succeed(dagsync(proxy.address, store, &[verb, &url]));
                let took = start.elapsed().as_secs_f64();
                println!("{verb} at {delay:2} ms: {took:.2} s, {} requests", proxy.take_count());
                seconds[way][delayed].push(took);
            }
            std::fs::remove_dir_all(&copy).unwrap();
            succeed(dagsync(server.address, &url, &["rm", "main"]));
            succeed(dagsync(server.address, &url, &["gc", "--now"]));
        }
    }
    for (verb, runs) in ["push", "pull"].into_iter().zip(seconds) {
        let [plain, delayed] = runs.map(|mut runs| {
            runs.sort_by(f64::total_cmp);
            runs[runs.len() / 2]
        });
        println!(
            "{verb}: {plain:.2} s, delayed {delayed:.2} s, {:.0}% of the speed",
            100. * plain / delayed
        );
    }
}
