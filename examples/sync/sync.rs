//! Pulls a DAG into a second store over loopback TCP, changes it a little, and pulls again.
//!
//!     cargo run --release --example sync [FILE.car]

use std::error::Error;
use std::fs::File;
use std::net::{TcpListener, TcpStream};
use std::time::Instant;
use std::{env, io, process::ExitCode, thread};

use dagsync::blocking::{self, Duplex};
use dagsync::job::{self, Import};
use dagsync::{Cid, Codec, MemoryStore, Name, Policy, Pull, Session};

fn main() -> ExitCode {
    run().map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run() -> Result<(), Box<dyn Error>> {
    let origin = MemoryStore::with_hash(None);
    let mut entries = match env::args_os().nth(1) {
        Some(path) => {
            let file = File::open(&path).map_err(|error| format!("{}: {error}", path.display()))?;
            let import = job::import(Import::new("file".parse()?));
            blocking::run(import, Duplex(file, io::sink()), &origin)?.roots
        }
        None => generate(&origin),
    };
    let main: Name = "main".parse()?;
    origin.commit(&main, list(&origin, &entries));
    println!("the origin holds {} blocks", origin.len());

    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    let served = origin.clone();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            // The client reports whatever goes wrong.
            _ = stream.set_nodelay(true);
            _ = blocking::run(Session::serve(Policy::default()), stream, &served);
        }
    });

    let copy = MemoryStore::with_hash(None);
    let pull = |label: &str| -> Result<(), Box<dyn Error>> {
        let start = Instant::now();
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        let report = blocking::run(Session::pull(Pull::names("main".parse()?)), stream, &copy)?;
        let (moved, time) = (report.progress, start.elapsed());
        let speed = moved.bytes as f64 / 1e6 / time.as_secs_f64();
        println!(
            "{label}: {} blocks, {} bytes in {time:.1?} ({speed:.1} MB/s)",
            moved.blocks, moved.bytes
        );
        for change in report.changes {
            println!("  {}: {:?}", change.name, change.status);
        }
        Ok(())
    };

    pull("first pull")?;
    entries.push(origin.add(Codec::RAW, "one more file"));
    origin.commit(&main, list(&origin, &entries));
    pull("after one more file")?;
    assert_eq!(copy.target(&main), origin.target(&main));
    Ok(())
}

/// A hundred directories of a hundred files of 16 KiB.
fn generate(store: &MemoryStore) -> Vec<Cid> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut file = |_| {
        let mut content = vec![0; 16 << 10];
        rng.fill(&mut content);
        store.add(Codec::RAW, content)
    };
    (0..100).map(|_| list(store, &(0..100).map(&mut file).collect::<Vec<_>>())).collect()
}

fn list(store: &MemoryStore, links: &[Cid]) -> Cid {
    store.add(Codec::DAG_CBOR, serde_ipld_dagcbor::to_vec(links).expect("links always encode"))
}
