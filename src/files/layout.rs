//! The shape of the UnixFS that a snapshot writes.
//!
//! Every constant here decides CIDs. Changing one makes new snapshots share less with old ones.

use std::io::{self, Read};

use bytes::Bytes;
use cid::Cid;
use fastcdc::v2020::{FastCDC, Normalization};
use rayon::prelude::*;

use super::{DIRECTORY_MODE, FILE_MODE};
use crate::format::unixfs::{Data, Hamt, Kind};
use crate::format::{Block, Codec, HashFn, Link, dag_pb};

/// Past the minimum, a cut comes every `MIN_CHUNK` bytes on average, so chunks average twice that.
const MIN_CHUNK: usize = 128 << 10;
const MAX_CHUNK: usize = 512 << 10;
const MIN_LINKS: usize = 64;
const MAX_LINKS: usize = 1024;
/// The bytes of names and CIDs above which a directory is sharded. It is kubo's threshold.
const MAX_UNSHARDED: usize = 256 << 10;

/// A finished node, as its parent links to it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Child {
    pub(super) cid: Cid,
    /// The bytes in all the blocks under the link, which is its `Tsize`.
    pub(super) weight: u64,
}

/// Cuts a stream where its content says, so that an insertion moves no other cut.
pub(super) struct Chunks<R> {
    source: R,
    /// What has been read past the last cut.
    rest: Bytes,
    /// How much more the source is expected to hold, unless it has ended.
    expected: Option<u64>,
}

impl<R: Read> Chunks<R> {
    /// Chunks share the buffer of a read, and only what is left at its end is copied to the next.
    const READ: u64 = 4 * MAX_CHUNK as u64;

    /// `size` is how much the source is expected to hold.
    pub(super) fn new(source: R, size: u64) -> Self {
        Self { source, rest: Bytes::new(), expected: Some(size) }
    }

    pub(super) fn source(&self) -> &R {
        &self.source
    }

    pub(super) fn next(&mut self) -> io::Result<Option<Bytes>> {
        if let Some(expected) = self.expected.filter(|_| self.rest.len() < MAX_CHUNK) {
            // One spare byte lets the read find the end without growing the buffer.
            let room = expected.saturating_add(1).min(Self::READ) as usize;
            let mut buffer = Vec::with_capacity(self.rest.len() + room);
            buffer.extend_from_slice(&self.rest);
            let read = (&mut self.source).take(Self::READ).read_to_end(&mut buffer)? as u64;
            self.expected = (read == Self::READ).then(|| expected.saturating_sub(read));
            self.rest = buffer.into();
        }
        let level = Normalization::Level0;
        let cut = FastCDC::with_level(&self.rest, MIN_CHUNK, MIN_CHUNK, MAX_CHUNK, level).next();
        Ok(cut.map(|cut| self.rest.split_to(cut.length)))
    }
}

/// Makes nodes, and collects their blocks.
pub(super) struct Builder {
    hash: HashFn,
    pub(super) blocks: Vec<Block>,
}

/// The right edge of a file's tree while it grows: for each height, the nodes that lack a parent,
/// with the bytes of content under each.
#[derive(Default)]
pub(super) struct Spine(Vec<Vec<(Child, u64)>>);

impl Spine {
    /// The bytes of content so far.
    pub(super) fn size(&self) -> u64 {
        self.0.iter().flatten().map(|(_, size)| size).sum()
    }
}

impl Builder {
    pub(super) fn new(hash: HashFn) -> Self {
        Self { hash, blocks: Vec::new() }
    }

    /// Appends a raw leaf to the file that `spine` belongs to.
    pub(super) fn leaf(&mut self, spine: &mut Spine, leaf: Block) {
        let size = leaf.data().len() as u64;
        let child = self.keep(leaf, 0);
        self.attach(spine, 0, (child, size));
    }

    /// Finishes a file. One of a single chunk and the default mode is just its leaf.
    pub(super) fn file(&mut self, mut spine: Spine, mode: u32) -> Child {
        if spine.0.is_empty() {
            self.leaf(&mut spine, Block::new(self.hash, Codec::RAW, Vec::new()));
        }
        let mut height = 0;
        while height + 1 < spine.0.len() {
            self.close(&mut spine, height);
            height += 1;
        }
        match &spine.0[height][..] {
            [(only, _)] if mode == FILE_MODE => *only,
            parts => self.parent(parts, (mode != FILE_MODE).then_some(mode)).0,
        }
    }

    /// Hashes decide where a node ends, as content does for a chunk. With a fixed number of links,
    /// one more chunk would change every node to its right.
    fn attach(&mut self, spine: &mut Spine, height: usize, part: (Child, u64)) {
        if height == spine.0.len() {
            spine.0.push(Vec::new());
        }
        let parts = &spine.0[height];
        let is_cut = |(last, _): &(Child, u64)| last.cid.hash().digest()[0] < 2;
        if parts.len() == MAX_LINKS || parts.len() >= MIN_LINKS && parts.last().is_some_and(is_cut)
        {
            self.close(spine, height);
        }
        spine.0[height].push(part);
    }

    fn close(&mut self, spine: &mut Spine, height: usize) {
        let parent = self.parent(&std::mem::take(&mut spine.0[height]), None);
        self.attach(spine, height + 1, parent);
    }

    fn parent(&mut self, parts: &[(Child, u64)], mode: Option<u32>) -> (Child, u64) {
        let block_sizes: Vec<_> = parts.iter().map(|&(_, size)| size).collect();
        let size = block_sizes.iter().sum();
        let data = Data { file_size: Some(size), block_sizes, mode, ..Data::new(Kind::File) };
        (self.node(&data, parts.iter().map(|(child, _)| ("", child))), size)
    }

    pub(super) fn symlink(&mut self, target: &[u8]) -> Child {
        self.node(&Data { data: Some(target), ..Data::new(Kind::Symlink) }, [].into_iter())
    }

    /// Makes a directory of `entries`, which are sorted by name. It fails with a name whose hash
    /// another shares.
    pub(super) fn directory<'a>(
        &mut self,
        entries: &[(&'a str, Child)],
        mode: u32,
    ) -> Result<Child, &'a str> {
        let mode = (mode != DIRECTORY_MODE).then_some(mode);
        let len = |(name, child): &(&str, Child)| name.len() + Link::from(&child.cid).encoded_len();
        if entries.iter().map(len).sum::<usize>() <= MAX_UNSHARDED {
            let data = Data { mode, ..Data::new(Kind::Directory) };
            return Ok(self.node(&data, entries.iter().map(|(name, child)| (*name, child))));
        }
        let mut hashed: Vec<_> = entries
            .iter()
            .map(|(name, child)| (Hamt::hash(name.as_bytes()), *name, child))
            .collect();
        hashed.sort_unstable_by_key(|&(hash, ..)| hash);
        match hashed.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            Some(pair) => Err(pair[0].1),
            None => Ok(self.shard(&hashed, 0, mode)),
        }
    }

    fn shard(&mut self, entries: &[(u64, &str, &Child)], depth: u32, mode: Option<u32>) -> Child {
        let hamt = Hamt::STANDARD;
        let slot = |hash| hamt.slot(hash, depth).expect("distinct hashes part before they run out");
        let link = |builder: &mut Self, group: &[(u64, &str, &Child)]| {
            let label = hamt.label(slot(group[0].0));
            match group {
                [(_, name, child)] => (label + name, **child),
                _ => (label, builder.shard(group, depth + 1, None)),
            }
        };
        let groups: Vec<_> = entries.chunk_by(|a, b| slot(a.0) == slot(b.0)).collect();
        let links: Vec<_> = if depth == 0 {
            let apart = |group: &&[_]| {
                let mut builder = Self::new(self.hash);
                (link(&mut builder, group), builder.blocks)
            };
            let (links, blocks): (_, Vec<_>) = groups.par_iter().map(apart).unzip();
            self.blocks.extend(blocks.into_iter().flatten());
            links
        } else {
            groups.iter().map(|group| link(self, group)).collect()
        };

        let mut occupied = vec![0u8; hamt.fanout() as usize / 8];
        for slot in groups.iter().map(|group| slot(group[0].0)) {
            occupied[slot as usize / 8] |= 1 << (slot % 8);
        }
        // The bitfield is a big-endian integer with no leading zeros.
        let bitfield: Vec<_> = occupied.into_iter().rev().skip_while(|&byte| byte == 0).collect();
        let data = Data {
            data: Some(&bitfield),
            hash_type: Some(Hamt::HASH_TYPE),
            fanout: Some(hamt.fanout()),
            mode,
            ..Data::new(Kind::HamtShard)
        };
        self.node(&data, links.iter().map(|(name, child)| (name.as_str(), child)))
    }

    fn node<'a>(
        &mut self,
        data: &Data<'_>,
        links: impl Iterator<Item = (&'a str, &'a Child)>,
    ) -> Child {
        let entry = |(name, child): (&'a str, &'a Child)| dag_pb::Entry {
            link: Link::from(&child.cid),
            name: Some(name.as_bytes()),
            size: Some(child.weight),
        };
        let data = data.encode();
        let node = dag_pb::Node { links: links.map(entry).collect(), data: Some(&data) };
        let below = node.links.iter().filter_map(|entry| entry.size).sum();
        self.keep(Block::new(self.hash, Codec::DAG_PB, node.encode()), below)
    }

    fn keep(&mut self, block: Block, below: u64) -> Child {
        let child = Child { cid: *block.cid(), weight: below + block.data().len() as u64 };
        self.blocks.push(block);
        child
    }
}
