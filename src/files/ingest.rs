//! Reading, hashing and storing files: on all cores, in bounded memory, and in the tree's order.
//!
//! Files pass through in windows. While one window is hashed, the one before is stored and the one
//! after is cut. A small file is read by the core that hashes it. A large one is read and cut as a
//! stream, and its chunks are hashed apart.

use std::fs;
use std::io;
use std::ops::ControlFlow;
use std::time::SystemTime;
use std::{mem, vec};

use bytes::Bytes;
use rayon::prelude::*;
use rustix::fs::{FileType, Stat, fstat};

use super::cache::Fingerprint;
use super::chunks::Chunks;
use super::root::{Opener, Root};
use super::scan::{self, Located};
use super::{Notice, Result, Tally};
use crate::format::{Block, Codec, HashFn};
use crate::store::Store;
use crate::tree::{Builder, Meta, Spine};

const WINDOW_BYTES: u64 = 8 << 20;
const WINDOW_PIECES: usize = 2048;
/// The largest file that one core takes whole.
const SMALL: u64 = 1 << 20;

pub(super) struct Ingest<'a, S: ?Sized> {
    pub(super) store: &'a S,
    pub(super) hash: HashFn,
    pub(super) root: &'a Root<'a>,
    pub(super) notices: &'a mut Vec<Notice>,
    pub(super) on_progress: &'a mut dyn FnMut(Tally) -> ControlFlow<()>,
    pub(super) read: Tally,
}

/// A step through the files, before hashing.
enum Piece<'f> {
    Small(Located<'f>),
    Chunk(Bytes),
    /// The file that the chunks since the last end belong to.
    End(Located<'f>, io::Result<Reading>),
}

/// The same step after hashing: more leaves, and perhaps the end of their file.
struct Hashed<'f> {
    leaves: Vec<Block>,
    end: Option<(Located<'f>, io::Result<Reading>)>,
}

/// What was learnt by reading a file.
enum Reading {
    Done {
        mode: u32,
        fingerprint: Option<Fingerprint>,
        changed: bool,
    },
    /// It is no longer small.
    Grown,
}

impl<S: Store + Sync + ?Sized> Ingest<'_, S> {
    /// Stores `files`, and gives each its node.
    pub(super) fn run(&mut self, mut files: Vec<Located<'_>>) -> Result<()> {
        let (root, hash) = (self.root, self.hash);
        while !files.is_empty() {
            let mut cutter = Cutter {
                opener: Opener::new(root),
                files: mem::take(&mut files).into_iter(),
                open: None,
            };
            let (mut cut, mut hashed, mut spine) = (cutter.window(), Vec::new(), Spine::default());
            while !cut.is_empty() || !hashed.is_empty() {
                let (to_hash, to_store) = (mem::take(&mut cut), mem::take(&mut hashed));
                rayon::in_place_scope(|scope| {
                    scope.spawn(|_| {
                        hashed = to_hash
                            .into_par_iter()
                            .map_init(
                                || Opener::new(root),
                                |opener, piece| piece.hash(opener, hash),
                            )
                            .collect();
                    });
                    // On one thread, each buffer takes the place of one that was just freed.
                    self.store(to_store, &mut spine, &mut files).map(|()| cut = cutter.window())
                })?;
            }
        }
        Ok(())
    }

    fn store<'f>(
        &mut self,
        window: Vec<Hashed<'f>>,
        spine: &mut Spine,
        again: &mut Vec<Located<'f>>,
    ) -> Result<()> {
        let mut builder = Builder::new(self.hash);
        for Hashed { leaves, end } in window {
            for leaf in leaves {
                self.read.bytes += leaf.data().len() as u64;
                builder.leaf(spine, leaf);
            }
            let Some((located, reading)) = end else { continue };
            let (spine, path) =
                (mem::take(spine), || self.root.path.join(located.parent).join(located.name));
            match reading {
                Ok(Reading::Done { mode, fingerprint, changed }) => {
                    self.notices.extend(changed.then(|| Notice::Changed(path())));
                    self.read.files += 1;
                    located.file.size = spine.size();
                    located.file.fingerprint = fingerprint;
                    located.file.node =
                        Some(builder.file(spine, Meta { mode: Some(mode), mtime: None }));
                }
                Ok(Reading::Grown) => {
                    located.file.size = SMALL + 1;
                    again.push(located);
                }
                Err(cause) => self.notices.push(scan::vanished(path(), cause)?),
            }
        }
        if !builder.blocks.is_empty() {
            self.store.put(&builder.blocks)?;
        }
        self.report()
    }

    /// Tells the host what has been read, and fails if it cancels.
    pub(super) fn report(&mut self) -> Result<()> {
        match (self.on_progress)(self.read) {
            ControlFlow::Continue(()) => Ok(()),
            ControlFlow::Break(()) => Err(crate::Error::Cancelled.into()),
        }
    }
}

/// Turns files into pieces, a window at a time.
struct Cutter<'a, 'f> {
    opener: Opener<'a>,
    files: vec::IntoIter<Located<'f>>,
    open: Option<(Located<'f>, Source)>,
}

impl<'a, 'f: 'a> Cutter<'a, 'f> {
    fn window(&mut self) -> Vec<Piece<'f>> {
        let (mut pieces, mut bytes) = (Vec::new(), 0);
        while bytes < WINDOW_BYTES
            && pieces.len() < WINDOW_PIECES
            && let Some(piece) = self.next()
        {
            bytes += match &piece {
                Piece::Small(located) => located.file.size,
                Piece::Chunk(chunk) => chunk.len() as u64,
                Piece::End(..) => 0,
            };
            pieces.push(piece);
        }
        pieces
    }

    fn next(&mut self) -> Option<Piece<'f>> {
        let (located, mut source) = match self.open.take() {
            Some(open) => open,
            None => match self.files.next()? {
                located if located.file.size <= SMALL => return Some(Piece::Small(located)),
                located => match Source::open(&mut self.opener, &located) {
                    Ok(source) => (located, source),
                    Err(cause) => return Some(Piece::End(located, Err(cause))),
                },
            },
        };
        Some(match source.chunks.next() {
            Ok(Some(chunk)) => {
                self.open = Some((located, source));
                Piece::Chunk(chunk)
            }
            ended => {
                let reading = ended.and_then(|_| source.finish(&located));
                Piece::End(located, reading)
            }
        })
    }
}

impl<'f> Piece<'f> {
    fn hash<'a>(self, opener: &mut Opener<'a>, hash: HashFn) -> Hashed<'f>
    where
        'f: 'a,
    {
        let (leaf, mut leaves) =
            (|chunk| Block::new(hash, Codec::RAW, chunk), Vec::with_capacity(1));
        let end = match self {
            Self::Chunk(chunk) => {
                leaves.push(leaf(chunk));
                None
            }
            Self::End(located, reading) => Some((located, reading)),
            Self::Small(located) => {
                let reading = Source::open(opener, &located).and_then(|mut source| {
                    let mut size = 0;
                    while let Some(chunk) = source.chunks.next()? {
                        size += chunk.len() as u64;
                        if size > SMALL {
                            leaves.clear();
                            return Ok(Reading::Grown);
                        }
                        leaves.push(leaf(chunk));
                    }
                    source.finish(&located)
                });
                Some((located, reading))
            }
        };
        Hashed { leaves, end }
    }
}

/// An open file. What the scan saw of it may be long out of date, so none of that is used.
struct Source {
    chunks: Chunks<fs::File>,
    before: Stat,
    opened: SystemTime,
}

impl Source {
    fn open<'a>(opener: &mut Opener<'a>, located: &Located<'a>) -> io::Result<Self> {
        let opened = SystemTime::now();
        let file = opener.file(located.parent, located.name)?;
        let before = fstat(&file)?;
        if !FileType::from_raw_mode(before.st_mode).is_file() {
            return Err(io::Error::other("it is no longer a regular file"));
        }
        Ok(Self { chunks: Chunks::new(file, before.st_size as u64), before, opened })
    }

    fn finish(self, located: &Located<'_>) -> io::Result<Reading> {
        let print = |stat| Fingerprint::new(located.parent, located.name.as_bytes(), stat);
        let version = |stat: &Stat| (stat.st_size, stat.st_mtime, stat.st_mtime_nsec);
        let changed = version(&fstat(self.chunks.source())?) != version(&self.before);
        let trusted = !changed && Fingerprint::is_settled(&self.before, self.opened);
        let fingerprint = trusted.then(|| print(&self.before));
        Ok(Reading::Done { mode: scan::mode(&self.before), fingerprint, changed })
    }
}
