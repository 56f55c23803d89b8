//! The TCP stream beneath a WebSocket, with or without TLS, which one thread reads and two write.

use std::io::{self, BufRead, BufReader, IoSlice, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustls::ClientConnection;

use crate::drive::is_timeout;
use crate::host::lock;

/// What the threads share. No lock is held while a read waits, so a keepalive can always go out.
pub(super) struct Carrier {
    pub(super) socket: TcpStream,
    tls: Option<Mutex<Box<ClientConnection>>>,
    /// What was accepted, and the socket has yet to take.
    unsent: Mutex<Vec<u8>>,
}

impl Carrier {
    /// Accepts all of `slices` or none, so that the frames of two threads never mix.
    pub(super) fn send(&self, mut slices: &mut [IoSlice<'_>]) -> io::Result<()> {
        let unsent = &mut *lock(&self.unsent);
        self.drain(unsent)?;
        match &self.tls {
            Some(tls) => {
                let mut tls = lock(tls);
                slices.iter().try_for_each(|slice| tls.writer().write_all(slice))?;
                while tls.wants_write() {
                    tls.write_tls(unsent)?;
                }
            }
            None => {
                let count = (&self.socket).write_vectored(slices)?;
                IoSlice::advance_slices(&mut slices, count);
                slices.iter().for_each(|slice| unsent.extend_from_slice(slice));
                return Ok(());
            }
        }
        self.drain(unsent).or_else(|error| if is_timeout(&error) { Ok(()) } else { Err(error) })
    }

    fn drain(&self, unsent: &mut Vec<u8>) -> io::Result<()> {
        while !unsent.is_empty() {
            match (&self.socket).write(unsent) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(count) => _ = unsent.drain(..count),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        // A connection that falls idle keeps no memory.
        *unsent = Vec::new();
        Ok(())
    }
}

/// The writing end of a [`Carrier`].
#[derive(Clone)]
pub(super) struct Outlet(pub(super) Arc<Carrier>);

impl Write for Outlet {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.send(&mut [IoSlice::new(bytes)]).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.drain(&mut lock(&self.0.unsent))
    }
}

/// It has nothing to read, but the library wants one stream for both directions.
impl Read for Outlet {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Ok(0)
    }
}

/// The reading end of a [`Carrier`], which can write as well.
pub(super) struct Inlet {
    pub(super) outlet: Outlet,
    source: BufReader<Inflow>,
}

/// The socket, as it is read.
struct Inflow {
    carrier: Arc<Carrier>,
    patience: Patience,
}

/// How long the library, which reads until it has a whole request or frame, may go on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Patience {
    Until(Option<Instant>),
    /// For one read of the socket that waits. If that brings plenty, more may be `Ready`.
    Once,
    /// For so many reads that do not wait. Further ones are `Interrupted`.
    Ready(usize),
}

impl Patience {
    /// Large reads let a sink hash on several cores.
    const READY: Self = Self::Ready(32);
    /// A shorter read has probably emptied the socket.
    const PLENTY: usize = 8 << 10;

    pub(super) fn within(timeout: Option<Duration>) -> Self {
        Self::Until(timeout.and_then(|timeout| Instant::now().checked_add(timeout)))
    }
}

impl Read for Inflow {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut socket = &self.carrier.socket;
        let (read, next) = match self.patience {
            Patience::Ready(0) => return Err(io::ErrorKind::Interrupted.into()),
            Patience::Ready(reads) => {
                // A keepalive that meets a full socket meanwhile is skipped, as after a timeout.
                socket.set_nonblocking(true)?;
                let read = socket.read(buffer);
                socket.set_nonblocking(false)?;
                let emptied = read.as_ref().is_err_and(is_timeout);
                let read = if emptied { Err(io::ErrorKind::Interrupted.into()) } else { read };
                (read, Patience::Ready(reads - 1))
            }
            Patience::Once => (socket.read(buffer), Patience::READY),
            Patience::Until(deadline) => return read_until(socket, buffer, deadline),
        };
        let is_plenty =
            read.as_ref().is_ok_and(|&count| count >= Patience::PLENTY.min(buffer.len()));
        self.patience = if is_plenty { next } else { Patience::Ready(0) };
        read
    }
}

fn read_until(
    mut socket: &TcpStream,
    buffer: &mut [u8],
    end: Option<Instant>,
) -> io::Result<usize> {
    loop {
        let left = end.map(|end| end.saturating_duration_since(Instant::now()));
        if left == Some(Duration::ZERO) {
            return Err(io::ErrorKind::TimedOut.into());
        }
        // macOS refuses once the peer has closed, and then no read waits.
        _ = socket.set_read_timeout(left);
        match socket.read(buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            read => return read,
        }
    }
}

impl Inlet {
    pub(super) fn new(socket: TcpStream, tls: Option<ClientConnection>) -> Self {
        let capacity = if tls.is_some() { 256 << 10 } else { 0 };
        let tls = tls.map(|mut tls| {
            tls.set_buffer_limit(None);
            Mutex::new(Box::new(tls))
        });
        let carrier = Arc::new(Carrier { socket, tls, unsent: Mutex::default() });
        let source = Inflow { carrier: carrier.clone(), patience: Patience::Once };
        Self { outlet: Outlet(carrier), source: BufReader::with_capacity(capacity, source) }
    }

    pub(super) fn set_patience(&mut self, patience: Patience) {
        self.source.get_mut().patience = patience;
    }

    /// Has further reads take only what has arrived.
    pub(super) fn stop_waiting(&mut self) {
        if self.source.get_ref().patience == Patience::Once {
            self.set_patience(Patience::READY);
        }
    }

    /// Stops writing and discards input for a moment, since a reset could erase what was last sent.
    pub(super) fn hang_up(&mut self) {
        _ = self.outlet.0.socket.shutdown(Shutdown::Write);
        self.set_patience(Patience::within(Some(Duration::from_millis(500))));
        _ = io::copy(self.source.get_mut(), &mut io::sink());
    }
}

impl Read for Inlet {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(tls) = &self.outlet.0.tls else { return self.source.read(buffer) };
        loop {
            match lock(tls).reader().read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                // A session knows for itself whether it was cut short.
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(0),
                read => return read,
            }
            let mut received = self.source.fill_buf()?;
            let mut tls = lock(tls);
            let count = tls.read_tls(&mut received)?;
            self.source.consume(count);
            let greeting = tls.is_handshaking();
            tls.process_new_packets()
                .map_err(|it| io::Error::new(io::ErrorKind::InvalidData, it))?;
            drop(tls);
            // Whatever TLS has to say later goes out with the next message.
            if greeting {
                self.outlet.0.send(&mut [])?;
            }
        }
    }
}

impl Write for Inlet {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.outlet.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.outlet.flush()
    }
}
