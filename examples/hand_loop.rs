//! Runs both ends of a pull over loopback TCP on one thread, with no driver.
//!
//!     cargo run --example hand_loop

use std::error::Error;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};

use dagsync::{Buf, Codec, Demand, MemoryStore, Name, Policy, Pull, Session};

/// Does what `session` can do without waiting. The three parts may come in any order.
fn step(session: &mut Session, socket: &mut TcpStream, store: &MemoryStore) {
    // A host with a slow store would take several requests, and answer each when it can.
    while let Some(request) = session.next_request() {
        session.answer(request.serve(store));
    }

    let output = session.output();
    if output.has_remaining() {
        match socket.write(output.chunk()) {
            Ok(written) => output.advance(written),
            Err(error) if is_transient(&error) => {}
            Err(_) => session.close_output(),
        }
    }

    // Reading only on demand is what keeps the session's memory bounded.
    if session.demand() != Demand::Full {
        let mut buffer = [0; 16 << 10];
        match socket.read(&mut buffer) {
            Ok(0) => session.feed_eof(),
            Ok(count) => session.feed(buffer[..count].to_vec()),
            Err(error) if is_transient(&error) => {}
            Err(_) => session.fail_input(),
        }
    }
}

fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}

fn main() -> Result<(), Box<dyn Error>> {
    let (origin, copy, main) = (MemoryStore::new(), MemoryStore::new(), Name::new("main")?);
    for version in 0..100 {
        origin.commit(&main, origin.add(Codec::RAW, vec![version; 100_000]));
    }

    let listener = TcpListener::bind("127.0.0.1:0")?;
    let mut near = TcpStream::connect(listener.local_addr()?)?;
    let (mut far, _) = listener.accept()?;
    for socket in [&near, &far] {
        socket.set_nonblocking(true)?;
        socket.set_nodelay(true)?;
    }

    let (mut client, mut server) = (Session::pull(Pull::all()), Session::serve(Policy::default()));
    let report = loop {
        // An event loop would sleep here until a socket is ready.
        step(&mut client, &mut near, &copy);
        step(&mut server, &mut far, &origin);
        if let Some(outcome) = client.outcome() {
            break outcome?;
        }
    };
    println!("pulled {} blocks, {} bytes", report.progress.blocks, report.progress.bytes);
    assert_eq!(copy.target(&main), origin.target(&main));
    Ok(())
}
