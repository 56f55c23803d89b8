//! Standard input and output as a connection that can time out and be stopped.

use std::fs::File;
use std::io::{self, IoSlice, IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use dagsync::Code;
use dagsync::net::Connection;
use dagsync::wire::Message;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};

use crate::failure::Failure;

pub(crate) struct Stdio {
    input: End,
    output: End,
    timeout: Option<Duration>,
    stopped: Arc<AtomicBool>,
}

/// Unbuffered, and non-blocking until it is dropped.
struct End(File, OFlags);

impl Stdio {
    pub(crate) fn new(stopped: Arc<AtomicBool>) -> io::Result<Self> {
        let (input, output) = (unbuffered(io::stdin())?, unbuffered(io::stdout())?);
        // The two may be one socket, so both are asked before either is changed.
        let (input, output) = ((fcntl_getfl(&input)?, input), (fcntl_getfl(&output)?, output));
        let end =
            |(flags, file)| fcntl_setfl(&file, flags | OFlags::NONBLOCK).map(|()| End(file, flags));
        Ok(Self { input: end(input)?, output: end(output)?, timeout: None, stopped })
    }

    fn retry(
        &self,
        end: &End,
        ready: PollFlags,
        mut call: impl FnMut(&File) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let start = Instant::now();
        loop {
            match call(&end.0) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => return result,
            }
            if self.stopped.load(Ordering::Relaxed) {
                return Err(io::Error::other("stopped by a signal"));
            } else if self.timeout.is_some_and(|timeout| start.elapsed() >= timeout) {
                return Err(io::ErrorKind::TimedOut.into());
            }
            // Whatever ends the wait, the next attempt shows where things stand.
            let wait = self.timeout.unwrap_or(Duration::MAX).min(Duration::from_millis(100));
            _ = poll(&mut [PollFd::new(&end.0, ready)], Timespec::try_from(wait).ok().as_ref());
        }
    }
}

/// A standard stream without the buffering, by line or otherwise, that `std` puts on it.
pub(crate) fn unbuffered(stream: impl AsFd) -> io::Result<File> {
    stream.as_fd().try_clone_to_owned().map(File::from)
}

impl Drop for End {
    fn drop(&mut self) {
        _ = fcntl_setfl(&self.0, self.1);
    }
}

impl Read for Stdio {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.retry(&self.input, PollFlags::IN, |mut file| file.read(buffer))
    }
}

impl Write for Stdio {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.retry(&self.output, PollFlags::OUT, |mut file| file.write_vectored(slices))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Connection for Stdio {
    fn set_timeout(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        self.timeout = timeout;
        Ok(())
    }

    /// Exiting closes the output, and unlike a socket it loses nothing that was written.
    fn close_write(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn writer(&self) -> Option<Box<dyn Write + Send>> {
        Some(Box::new(self.output.0.try_clone().ok()?))
    }
}

/// Tells the client that there is no store to serve, if that is why no session starts.
pub(crate) fn refuse(failure: &Failure) {
    if failure.is_not_found() && !io::stdout().is_terminal() {
        let (code, message) = (Code::NotFound.as_str().into(), "there is no store here".into());
        let frame = Message::Error { code, message }.to_frame();
        _ = unbuffered(io::stdout()).and_then(|mut out| out.write_all(&frame));
    }
}

/// Opens a file to read, or stdin for `-`.
pub(crate) fn input(path: &Path) -> io::Result<File> {
    if path.as_os_str() == "-" { unbuffered(io::stdin()) } else { File::open(path) }
}
