//! Choosing the level of compression from how the link takes what is written.

use std::io::{self, IoSlice, Read, Write};
use std::time::{Duration, Instant};

use crate::machine::{Dial, Port, Stage};

/// A stream that turns a session's dial.
pub(super) struct Paced<S> {
    stream: S,
    port: Port,
    dial: Dial,
    pacer: Pacer,
    /// The level that the host started with.
    usual: u8,
    last_write: Instant,
    /// Whether there was one, and so a read may be its answer.
    has_written: bool,
}

impl<S> Paced<S> {
    pub(super) fn new(stream: S, port: Port) -> Self {
        let dial = port.dial();
        Self {
            stream,
            port,
            usual: dial.get(),
            dial,
            pacer: Pacer::default(),
            last_write: Instant::now(),
            has_written: false,
        }
    }
}

impl<S: Read> Read for Paced<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // Many small pulls, with rests between them, say nothing of the link.
        if self.port.progress().stage == Stage::Waiting {
            (self.pacer, self.has_written) = (Pacer::default(), false);
            self.dial.set(self.usual);
        }
        let count = self.stream.read(buffer)?;
        // Buffers hide the speed of a link for megabytes. Until they fill, its length is a hint.
        if self.has_written && !self.pacer.has_chosen {
            let far = self.last_write.elapsed() >= Pacer::FAR;
            self.dial.set(if far { Pacer::FAR_LEVEL } else { self.usual });
        }
        Ok(count)
    }
}

impl<S: Write> Write for Paced<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let start = Instant::now();
        let (count, end) = (self.stream.write_vectored(slices)?, Instant::now());
        let elapsed = end - std::mem::replace(&mut self.last_write, end);
        self.has_written = true;
        self.dial.set(self.pacer.wrote(count, end - start, elapsed, self.dial.get()));
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}

/// Judges the writes of one session, a period at a time.
#[derive(Default)]
struct Pacer {
    bytes: usize,
    elapsed: Duration,
    /// The part of that time that was spent in writes.
    blocked: Duration,
    /// The bytes that the link has taken since it last kept the writer waiting.
    unhindered: usize,
    /// Whether it has chosen a level yet.
    has_chosen: bool,
}

impl Pacer {
    const PERIOD: Duration = Duration::from_millis(200);
    const PERIOD_BYTES: usize = 8 << 20;
    /// Buffers along the way take this much at once, however slow the link behind them is.
    const BUFFERED: usize = 24 << 20;
    /// A peer that takes this long to answer is probably beyond the local network.
    const FAR: Duration = Duration::from_millis(10);
    const FAR_LEVEL: u8 = 6;
    /// The levels, each with the bytes a second that one core can put on the wire at it.
    const LEVELS: [(u8, f64); 5] = [(9, 6e6), (6, 16e6), (3, 60e6), (1, 150e6), (0, f64::MAX)];

    /// Counts a write of `bytes` that took `blocked`, and ended `elapsed` after the one before.
    /// Returns the level to go on with in place of `level`.
    fn wrote(&mut self, bytes: usize, blocked: Duration, elapsed: Duration, level: u8) -> u8 {
        self.bytes += bytes;
        self.blocked += blocked;
        self.elapsed += elapsed;
        if self.elapsed < Self::PERIOD && self.bytes < Self::PERIOD_BYTES {
            return level;
        }
        let Self { bytes, elapsed, blocked, unhindered, has_chosen } = std::mem::take(self);
        self.has_chosen = true;
        let mut levels = Self::LEVELS.into_iter();
        if 2 * blocked > elapsed {
            let rate = bytes as f64 / elapsed.as_secs_f64();
            return levels.find(|&(_, most)| rate <= most).map_or(0, |(level, _)| level);
        }
        // The link waits for the encoder, or else only its buffers do.
        self.unhindered = unhindered + bytes;
        if self.unhindered < Self::BUFFERED {
            self.has_chosen = has_chosen;
            return level;
        }
        self.unhindered = self.unhindered.saturating_sub(Self::PERIOD_BYTES);
        levels.map(|(level, _)| level).find(|&lower| lower < level).unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The levels after each MiB, over a link of `rate` behind `buffer` bytes. The encoder is as
    /// fast as the table says.
    fn levels(rate: f64, buffer: f64, mebibytes: usize) -> Vec<u8> {
        let (mut pacer, mut level, mut queued, size) = (Pacer::default(), 3, 0.0, 1048576.0);
        let step = |_| {
            let speed = Pacer::LEVELS.iter().find(|(it, _)| *it == level).unwrap().1.min(2e9);
            let encoding = size / speed / 2.0;
            queued = f64::max(queued - rate * encoding, 0.0) + size;
            let blocked = f64::max(queued - buffer, 0.0) / rate;
            queued = queued.min(buffer);
            let [blocked, elapsed] = [blocked, blocked + encoding].map(Duration::from_secs_f64);
            level = pacer.wrote(size as usize, blocked, elapsed, level);
            level
        };
        (0..mebibytes).map(step).collect()
    }

    #[test]
    fn a_slow_link_gets_a_high_level_even_behind_large_buffers() {
        let levels = levels(12.5e6, 10e6, 100);
        assert!(levels.iter().all(|&level| level >= 3), "{levels:?}");
        assert_eq!(levels[99], 6);
    }

    #[test]
    fn a_fast_link_comes_to_be_sent_plain() {
        assert_eq!(levels(1e9, 4e6, 100)[50..], [0; 50]);
    }
}
