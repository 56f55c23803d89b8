//! A loopback link of 100 Mbit/s each way and a round trip of 20 ms, which counts the bytes.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

const BYTES_PER_SECOND: f64 = 12.5e6;
const DELAY: Duration = Duration::from_millis(10);
/// The link takes no more from a sender while it is this far behind.
const QUEUE: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(crate) struct Link(Arc<AtomicU64>);

impl Link {
    /// The URL `address`, by way of the link.
    pub(crate) fn to(&self, address: &str) -> String {
        let (scheme, rest) = address.split_once("://").unwrap();
        let (host, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (listener, bytes) = (TcpListener::bind("127.0.0.1:0").unwrap(), self.0.clone());
        let (front, host) = (listener.local_addr().unwrap(), host.to_owned());
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Ok(far) = TcpStream::connect(&host) else { continue };
                carry(near.try_clone().unwrap(), far.try_clone().unwrap(), bytes.clone());
                carry(far, near, bytes.clone());
            }
        });
        format!("{scheme}://{front}{path}")
    }

    /// The bytes that have crossed, both ways, since the last call.
    pub(crate) fn take(&self) -> u64 {
        self.0.swap(0, Ordering::SeqCst)
    }
}

fn carry(mut from: TcpStream, mut to: TcpStream, bytes: Arc<AtomicU64>) {
    to.set_nodelay(true).unwrap();
    let (sender, in_flight) = mpsc::sync_channel::<(Instant, Vec<u8>)>(256);
    thread::spawn(move || {
        let (mut buffer, mut free) = (vec![0; 32 << 10], Instant::now());
        loop {
            let count = from.read(&mut buffer).unwrap_or(0);
            bytes.fetch_add(count as u64, Ordering::SeqCst);
            free =
                free.max(Instant::now()) + Duration::from_secs_f64(count as f64 / BYTES_PER_SECOND);
            if sender.send((free + DELAY, buffer[..count].to_vec())).is_err() || count == 0 {
                break;
            }
            thread::sleep(free.saturating_duration_since(Instant::now() + QUEUE));
        }
    });
    thread::spawn(move || {
        for (due, piece) in in_flight {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            if piece.is_empty() || to.write_all(&piece).is_err() {
                break;
            }
        }
        _ = to.shutdown(Shutdown::Write);
    });
}
