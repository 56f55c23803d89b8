//! What the machine takes to hash, send and store 1 GiB with nothing else to do.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::num::NonZero;
use std::time::Instant;

use sha2::{Digest, Sha256};

use crate::world::{World, succeeds};

const PIECE: u64 = 4 << 20;
const PIECES: u64 = 256;

pub(crate) fn print(runs: usize) {
    let (world, mut piece) = (World::new(), vec![0; PIECE as usize]);
    fastrand::Rng::with_seed(1).fill(&mut piece);
    let floor = |work: &dyn Fn()| {
        let run = |_| {
            succeeds(&mut world.shell("rm -f floor; sync"));
            let start = Instant::now();
            work();
            start.elapsed()
        };
        let mut times: Vec<_> = (0..runs).map(run).collect();
        times.sort();
        times[runs / 2].as_secs_f64()
    };

    let hash =
        floor(&|| (0..PIECES).for_each(|_| _ = std::hint::black_box(Sha256::digest(&piece))));
    let send = floor(&|| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| (0..PIECES).for_each(|_| stream.write_all(&piece).unwrap()));
            let (mut stream, mut buffer) = (listener.accept().unwrap().0, vec![0; 1 << 18]);
            (0..PIECES * PIECE >> 18).for_each(|_| stream.read_exact(&mut buffer).unwrap());
        });
    });
    let store = floor(&|| {
        let mut file = File::create(world.path("floor")).unwrap();
        for i in 0..PIECES {
            file.write_all(&piece).unwrap();
            #[cfg(target_os = "linux")]
            rustix::fs::fadvise(
                &file,
                i * PIECE,
                NonZero::new(PIECE),
                rustix::fs::Advice::DontNeed,
            )
            .unwrap();
        }
        file.sync_data().unwrap();
    });
    println!(
        "Floors for 1 GiB: SHA-256 {hash:.2} s, loopback TCP {send:.2} s, write and fsync {store:.2} s."
    );
}
