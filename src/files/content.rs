//! The content of a stored file: its parts, its runs of zeros, and whether a local file has it.

use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::{FileType, SeekFrom, Stat, readlinkat, seek};
use rustix::io::Errno;

use super::reader::TreeReader;
use super::{Error, Result, root};
use crate::error::Malformed;
use crate::host::lock;
use crate::store::Store;
use crate::tree::{Body, Content, FILE_MODE, MODE_BITS, Node, Part, Ref};

/// How deep the tree of one file may be. Importers stay under ten.
const MAX_DEPTH: u32 = 32;
/// The shortest run of zeros that is worth skipping.
pub(super) const MIN_HOLE: u64 = 64 << 10;
/// The longest leaf that is compared by its hash, which needs nothing from the store.
const MAX_HASHED: u64 = 4 << 20;

impl Part {
    /// The content of `node`, which this links to from `depth` levels under the top of its file.
    pub(super) fn content(&self, node: Node, depth: u32) -> Result<Content> {
        let invalid = |cause| Err(self.node.invalid(Malformed(cause)));
        match node.body {
            _ if depth == MAX_DEPTH => invalid("it lies too deep in its file"),
            Body::File(content) if content.size == self.size => Ok(content),
            _ => invalid("it is not the piece of a file that its parent describes"),
        }
    }
}

impl<S: Store + ?Sized> TreeReader<'_, S> {
    /// Whether `part` has been seen to hold only zeros. A hole is the same few parts over and over.
    pub(super) fn is_hole(&self, part: &Part) -> bool {
        part.size >= MIN_HOLE && lock(&self.holes).get(&part.node) == Some(&part.size)
    }

    pub(super) fn note_hole(&self, part: &Part) {
        if part.size >= MIN_HOLE {
            lock(&self.holes).insert(part.node.clone(), part.size);
        }
    }

    /// Writes `content`, which lies `depth` levels under the top of its file, from start to end.
    pub(super) fn copy(&self, content: &Content, depth: u32, out: &mut dyn Write) -> Result<()> {
        out.write_all(&content.data).map_err(Error::Output)?;
        let nodes = self.nodes(content.parts.iter().map(|part| &part.node));
        (content.parts.iter().zip(nodes))
            .try_for_each(|(part, node)| self.copy(&part.content(node?, depth)?, depth + 1, out))
    }

    /// Whether the entry `name` of `at` has the content and mode of `node`, however that is laid out.
    /// What cannot be read, here or from the store, does not.
    pub(super) fn matches(&self, at: &OwnedFd, name: &Path, stat: &Stat, node: &Ref) -> bool {
        let (kind, size) = (root::kind(stat), stat.st_size as u64);
        let open = |mode: Option<u32>| {
            let alike = kind.is_file() && root::mode(stat) & MODE_BITS == mode.unwrap_or(FILE_MODE);
            alike.then(|| root::open_file(at, name).ok()).flatten().map(|(file, _)| file)
        };
        if self.is_hashed(node, size) {
            return open(None).and_then(|file| self.same_leaf(&file, node, 0, size)).is_some();
        }
        match self.node(node) {
            Ok(Node { body: Body::File(content), meta }) if content.size == size => {
                open(meta.mode).and_then(|file| self.same(&file, &content, 0, 0)).is_some()
            }
            Ok(Node { body: Body::Symlink(target), .. }) if kind == FileType::Symlink => {
                readlinkat(at, name, []).is_ok_and(|found| *found.as_bytes() == *target)
            }
            _ => false,
        }
    }

    /// `None` unless `file` has `content` at `start`, and then whether that is only zeros.
    fn same(&self, file: &File, content: &Content, start: u64, depth: u32) -> Option<bool> {
        (read(file, start, content.data.len() as u64)? == content.data).then_some(())?;
        let mut zeros = is_zeros(&content.data);
        for part in &content.parts {
            let start = start + part.offset;
            if self.is_hole(part) && next_data(file, start) >= start + part.size {
                continue;
            }
            let is_hole = if self.is_hashed(&part.node, part.size) {
                self.same_leaf(file, &part.node, start, part.size)?
            } else {
                let content = part.content(self.node(&part.node).ok()?, depth).ok()?;
                self.same(file, &content, start, depth + 1)?
            };
            is_hole.then(|| self.note_hole(part));
            zeros &= is_hole;
        }
        Some(zeros)
    }

    fn is_hashed(&self, node: &Ref, size: u64) -> bool {
        node.is_raw() && node.link().is_ref(&self.hash) && size <= MAX_HASHED
    }

    fn same_leaf(&self, file: &File, leaf: &Ref, start: u64, size: u64) -> Option<bool> {
        let data = read(file, start, size)?;
        self.hash.verifies(leaf.link().digest, &data).then(|| is_zeros(&data))
    }
}

fn read(file: &File, start: u64, len: u64) -> Option<Vec<u8>> {
    let mut data = vec![0; len as usize];
    file.read_exact_at(&mut data, start).ok().map(|()| data)
}

pub(super) fn is_zeros(data: &[u8]) -> bool {
    static ZEROS: [u8; 4096] = [0; 4096];
    data.chunks(ZEROS.len()).all(|page| *page == ZEROS[..page.len()])
}

/// Where the hole at `offset` ends, or `offset` if there is none. It moves the file's position.
pub(super) fn next_data(file: &File, offset: u64) -> u64 {
    let found = match seek(file, SeekFrom::Data(offset)) {
        Err(Errno::NXIO) => seek(file, SeekFrom::End(0)),
        found => found,
    };
    found.unwrap_or(offset).max(offset)
}
