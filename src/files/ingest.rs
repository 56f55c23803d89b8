//! Reading, hashing and storing files: on all cores, in bounded memory, and in the tree's order.
//!
//! Files pass through in windows. While one window is hashed, the one before is stored and the one
//! after is cut. A small file is read by the core that hashes it. A large one is read and cut as a
//! stream, and its chunks are hashed apart.

use std::io;
use std::ops::ControlFlow;
use std::{mem, vec};

use bytes::Bytes;
use rayon::prelude::*;
use rustix::fs::{Stat, fstat};

use super::chunks::Chunks;
use super::flush::Cleaner;
use super::known::Fingerprint;
use super::root::{self, Opener, Root, as_path};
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
    store: &'a S,
    hash: HashFn,
    root: &'a Root<'a>,
    notices: Vec<Notice>,
    on_progress: &'a mut dyn FnMut(Tally) -> ControlFlow<()>,
    read: Tally,
}

/// How files are read.
struct Manner {
    /// Whether their nodes hold mtimes.
    times: bool,
    /// `None` if they are not to be remembered.
    cleaner: Option<Cleaner>,
}

/// A step through the files, before hashing.
enum Piece<'f> {
    Small(Located<'f>),
    /// A chunk, so many times in a row.
    Chunk(Bytes, u64),
    /// The file that the chunks since the last end belong to.
    End(Located<'f>, io::Result<Reading>),
}

/// The same step after hashing: more leaves, and perhaps the end of their file.
struct Hashed<'f> {
    leaves: Vec<(Block, u64)>,
    end: Option<(Located<'f>, io::Result<Reading>)>,
}

/// What was learnt by reading a file.
enum Reading {
    Done {
        meta: Meta,
        fingerprint: Option<Fingerprint>,
        changed: bool,
    },
    /// It is no longer small.
    Grown,
}

impl<'a, S: Store + Sync + ?Sized> Ingest<'a, S> {
    pub(super) fn new(
        store: &'a S,
        hash: HashFn,
        root: &'a Root<'a>,
        notices: Vec<Notice>,
        on_progress: &'a mut dyn FnMut(Tally) -> ControlFlow<()>,
    ) -> Self {
        Self { store, hash, root, notices, on_progress, read: Tally::default() }
    }

    /// Stores `files`, and gives each its node. If they are to be `remembered`, those whose metadata
    /// can vouch for them get a fingerprint too. Returns all the notices, and what was read.
    pub(super) fn run(
        mut self,
        mut files: Vec<Located<'_>>,
        times: bool,
        remembered: bool,
    ) -> Result<(Vec<Notice>, Tally)> {
        let (root, hash) = (self.root, self.hash);
        let manner = &Manner { times, cleaner: remembered.then(|| Cleaner::new(files.len())) };
        while !files.is_empty() {
            let mut cutter = Cutter {
                opener: root.opener(),
                manner,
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
                                || root.opener(),
                                |opener, piece| piece.hash(opener, manner, hash),
                            )
                            .collect();
                    });
                    // On one thread, each buffer takes the place of one that was just freed.
                    self.store(to_store, &mut spine, &mut files).map(|()| cut = cutter.window())
                })?;
            }
        }
        Ok((self.notices, self.read))
    }

    fn store<'f>(
        &mut self,
        window: Vec<Hashed<'f>>,
        spine: &mut Spine,
        again: &mut Vec<Located<'f>>,
    ) -> Result<()> {
        let mut builder = Builder::new(self.hash);
        for Hashed { leaves, end } in window {
            for (leaf, count) in leaves {
                self.read.bytes += leaf.data().len() as u64;
                builder.leaves(spine, leaf, count);
            }
            let Some((located, reading)) = end else { continue };
            let (spine, path) =
                (mem::take(spine), || self.root.full(&located.parent.join(as_path(located.name))));
            match reading {
                Ok(Reading::Done { meta, fingerprint, changed }) => {
                    self.notices.extend(changed.then(|| Notice::Changed(path())));
                    self.read.files += 1;
                    located.file.size = spine.size();
                    located.file.fingerprint = fingerprint;
                    located.file.node = Some(builder.file(spine, meta));
                }
                Ok(Reading::Grown) => {
                    located.file.size = SMALL + 1;
                    again.push(located);
                }
                Err(cause) => self.notices.push(Notice::unread(path(), cause)),
            }
        }
        if !builder.blocks.is_empty() {
            self.store.put(&builder.blocks)?;
        }
        super::go_on((self.on_progress)(self.read))
    }
}

/// Turns files into pieces, a window at a time.
struct Cutter<'a, 'f> {
    opener: Opener<'a>,
    manner: &'a Manner,
    files: vec::IntoIter<Located<'f>>,
    open: Option<(Located<'f>, OpenInput)>,
}

impl<'f> Cutter<'_, 'f> {
    fn window(&mut self) -> Vec<Piece<'f>> {
        let (mut pieces, mut bytes) = (Vec::new(), 0);
        while bytes < WINDOW_BYTES
            && pieces.len() < WINDOW_PIECES
            && let Some(piece) = self.next()
        {
            bytes += match &piece {
                Piece::Small(located) => located.file.size,
                Piece::Chunk(chunk, _) => chunk.len() as u64,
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
                located => match OpenInput::open(&mut self.opener, self.manner, &located) {
                    Ok(source) => (located, source),
                    Err(cause) => return Some(Piece::End(located, Err(cause))),
                },
            },
        };
        Some(match source.chunks.next() {
            Ok(Some((chunk, count))) => {
                self.open = Some((located, source));
                Piece::Chunk(chunk, count)
            }
            ended => {
                let reading = ended.and_then(|_| source.finish(self.manner));
                Piece::End(located, reading)
            }
        })
    }
}

impl<'f> Piece<'f> {
    fn hash(self, opener: &mut Opener<'_>, manner: &Manner, hash: HashFn) -> Hashed<'f> {
        let (leaf, mut leaves) =
            (|chunk| Block::new(hash, Codec::RAW, chunk), Vec::with_capacity(1));
        let end = match self {
            Self::Chunk(chunk, count) => {
                leaves.push((leaf(chunk), count));
                None
            }
            Self::End(located, reading) => Some((located, reading)),
            Self::Small(located) => {
                let reading = OpenInput::open(opener, manner, &located).and_then(|mut source| {
                    let mut size = 0;
                    while let Some((chunk, count)) = source.chunks.next()? {
                        size += chunk.len() as u64 * count;
                        if size > SMALL {
                            leaves.clear();
                            return Ok(Reading::Grown);
                        }
                        leaves.push((leaf(chunk), count));
                    }
                    source.finish(manner)
                });
                Some((located, reading))
            }
        };
        Hashed { leaves, end }
    }
}

/// An open file. What the scan saw of it may be long out of date, so none of that is used.
struct OpenInput {
    chunks: Chunks,
    before: Stat,
    /// Whether any later write will show in its times.
    is_clean: bool,
}

impl OpenInput {
    fn open(opener: &mut Opener<'_>, manner: &Manner, located: &Located<'_>) -> io::Result<Self> {
        let (file, before) = root::open_file(opener.at(located.parent)?, as_path(located.name))?;
        let as_scanned =
            || located.file.fingerprint == Some(Fingerprint::new(&before, manner.times));
        let is_clean = manner
            .cleaner
            .as_ref()
            .is_some_and(|cleaner| cleaner.clean(&file, &before, as_scanned));
        Ok(Self { chunks: Chunks::new(file, before.st_size as u64), before, is_clean })
    }

    fn finish(self, &Manner { times, .. }: &Manner) -> io::Result<Reading> {
        let version = |stat: &Stat| (stat.st_size, root::mtime(stat));
        let changed = version(&fstat(&self.chunks.file)?) != version(&self.before);
        let fingerprint =
            (self.is_clean && !changed).then(|| Fingerprint::new(&self.before, times));
        Ok(Reading::Done { meta: scan::meta(&self.before, times), fingerprint, changed })
    }
}
