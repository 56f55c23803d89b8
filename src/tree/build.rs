//! The shape of the UnixFS that a snapshot writes.
//!
//! Every constant here decides CIDs. Changing one makes new snapshots share less with old ones.

use alloc::{vec, vec::Vec};

use spin::mutex::SpinMutex;

use super::listing::Shard;
use super::{DIRECTORY_MODE, FILE_MODE, Meta, Ref};
use crate::error::Error;
use crate::format::unixfs::{Data, Hamt, Kind};
use crate::format::{Block, Codec, HashFn, Spread, dag_pb};

const MIN_LINKS: usize = 64;
const MAX_LINKS: usize = 1024;
/// The bytes of names and CIDs above which a directory is sharded. It is kubo's threshold.
pub(super) const MAX_UNSHARDED: usize = 256 << 10;

/// A finished node, as its parent links to it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Child {
    pub(crate) node: Ref,
    /// The bytes in all the blocks under the link, which is its `Tsize`.
    pub(crate) weight: u64,
}

impl Child {
    /// What it adds to the size by which a directory is sharded.
    pub(super) fn listed_len(&self, name: &[u8]) -> usize {
        name.len() + self.node.link().encoded_len()
    }
}

/// What has a place in a sharded directory: an entry, or a whole shard that stays as it is.
pub(super) struct Slot<'a, 'n> {
    hash: u64,
    name: &'n [u8],
    node: &'a Ref,
    weight: u64,
    /// The depth of a shard. An entry rises as high as the others let it.
    depth: u32,
}

impl<'a, 'n> Slot<'a, 'n> {
    pub(super) fn entry(name: &'n [u8], child: &'a Child) -> Self {
        Self { hash: Hamt::hash(name), name, node: &child.node, weight: child.weight, depth: 0 }
    }

    pub(super) fn shard(Shard { node, weight, place }: &'a Shard) -> Self {
        let (hash, weight) = (*place.hashes().start(), weight.unwrap_or(0));
        Self { hash, name: b"", node, weight, depth: place.depth }
    }
}

/// Makes nodes, and collects their blocks.
pub(crate) struct Builder {
    hash: HashFn,
    /// Shares out the shards of a huge directory.
    pub(crate) spread: Option<Spread>,
    pub(crate) blocks: Vec<Block>,
}

/// The right edge of a file's tree while it grows: for each height, the nodes that lack a parent,
/// with the bytes of content under each.
#[derive(Default)]
pub(crate) struct Spine(Vec<Vec<(Child, u64)>>);

impl Spine {
    /// The bytes of content so far.
    pub(crate) fn size(&self) -> u64 {
        self.0.iter().flatten().map(|(_, size)| size).sum()
    }
}

impl Builder {
    pub(crate) fn new(hash: HashFn) -> Self {
        Self { hash, spread: None, blocks: Vec::new() }
    }

    /// Appends a raw leaf to the file that `spine` belongs to.
    pub(crate) fn leaf(&mut self, spine: &mut Spine, leaf: Block) {
        let size = leaf.data().len() as u64;
        let child = self.keep(leaf, 0);
        self.attach(spine, 0, (child, size));
    }

    /// Appends `count` copies of a raw leaf, in time that grows with the logarithm of the count.
    pub(crate) fn leaves(&mut self, spine: &mut Spine, leaf: Block, mut count: u64) {
        let size = leaf.data().len() as u64;
        let (mut part, mut height) = ((self.keep(leaf, 0), size), 0);
        while count > 0 {
            self.attach(spine, height, part.clone());
            count -= 1;
            // Once a node starts with a copy, all the full nodes that follow are the same.
            let links = if is_cut(&part) { MIN_LINKS } else { MAX_LINKS };
            if spine.0[height].len() == 1 && count >= links as u64 {
                spine.0[height].resize(1 + (count % links as u64) as usize, part.clone());
                part = self.parent(&vec![part; links], Meta::default());
                (count, height) = (count / links as u64, height + 1);
            }
        }
    }

    /// Finishes a file. One of a single chunk with nothing else to say is just its leaf.
    pub(crate) fn file(&mut self, mut spine: Spine, meta: Meta) -> Child {
        let meta = meta.beyond(FILE_MODE);
        if spine.0.is_empty() {
            self.leaf(&mut spine, Block::new(self.hash, Codec::RAW, Vec::new()));
        }
        let mut height = 0;
        while height + 1 < spine.0.len() {
            self.close(&mut spine, height);
            height += 1;
        }
        match &spine.0[height][..] {
            [(only, _)] if meta == Meta::default() => only.clone(),
            parts => self.parent(parts, meta).0,
        }
    }

    /// Hashes decide where a node ends, as content does for a chunk. With a fixed number of links,
    /// one more chunk would change every node to its right.
    fn attach(&mut self, spine: &mut Spine, height: usize, part: (Child, u64)) {
        if height == spine.0.len() {
            spine.0.push(Vec::new());
        }
        let parts = &spine.0[height];
        if parts.len() == MAX_LINKS || parts.len() >= MIN_LINKS && parts.last().is_some_and(is_cut)
        {
            self.close(spine, height);
        }
        spine.0[height].push(part);
    }

    fn close(&mut self, spine: &mut Spine, height: usize) {
        let parent = self.parent(&core::mem::take(&mut spine.0[height]), Meta::default());
        self.attach(spine, height + 1, parent);
    }

    fn parent(&mut self, parts: &[(Child, u64)], meta: Meta) -> (Child, u64) {
        let block_sizes: Vec<_> = parts.iter().map(|&(_, size)| size).collect();
        let size = block_sizes.iter().sum();
        let data = Data { file_size: Some(size), block_sizes, ..meta.data(Kind::File) };
        (self.node(&data, parts.iter().map(|(child, _)| (&b""[..], child))), size)
    }

    pub(crate) fn symlink(&mut self, target: &[u8], mtime: Option<(i64, u32)>) -> Child {
        self.node(&Data { data: Some(target), mtime, ..Data::new(Kind::Symlink) }, [].into_iter())
    }

    /// The file or symlink `node`, whose block is `block`, with another mode and time.
    pub(super) fn restamp(&mut self, node: &Ref, block: &[u8], meta: Meta) -> Result<Child, Error> {
        let (meta, size) = (meta.beyond(FILE_MODE), block.len() as u64);
        if node.is_raw() {
            let leaf = Child { node: node.clone(), weight: size };
            return Ok(self.file(Spine(vec![vec![(leaf, size)]]), meta));
        }
        let malformed = |cause| node.malformed(cause);
        let old = dag_pb::Node::decode(block).map_err(malformed)?;
        let data = Data::decode(old.data.unwrap_or_default()).map_err(malformed)?;
        let child = |part: &dag_pb::Entry<'_>| Child {
            node: part.link.into(),
            weight: part.size.unwrap_or(0),
        };
        Ok(match &Vec::from_iter(old.links.iter().map(child))[..] {
            [only] if data.data.is_none() && only.node.is_raw() && meta == Meta::default() => {
                only.clone()
            }
            parts => {
                let data = Data { mode: meta.mode, mtime: meta.mtime, ..data };
                self.node(&data, parts.iter().map(|part| (&b""[..], part)))
            }
        })
    }

    /// Makes a directory of `entries`, which are sorted by name. It fails with a name whose hash
    /// another shares.
    pub(crate) fn directory<'a>(
        &mut self,
        entries: &[(&'a [u8], Child)],
        meta: Meta,
    ) -> Result<Child, &'a [u8]> {
        let len = |(name, child): &(&[u8], Child)| child.listed_len(name);
        if entries.iter().map(len).sum::<usize>() <= MAX_UNSHARDED {
            let data = meta.beyond(DIRECTORY_MODE).data(Kind::Directory);
            return Ok(self.node(&data, entries.iter().map(|(name, child)| (*name, child))));
        }
        self.sharded(entries.iter().map(|(name, child)| Slot::entry(name, child)).collect(), meta)
    }

    pub(super) fn sharded<'a>(
        &mut self,
        mut slots: Vec<Slot<'_, 'a>>,
        meta: Meta,
    ) -> Result<Child, &'a [u8]> {
        slots.sort_unstable_by_key(|slot| slot.hash);
        match slots.windows(2).find(|pair| pair[0].hash == pair[1].hash) {
            Some(pair) => Err(pair[0].name),
            None => Ok(self.shard(&slots, 0, meta.beyond(DIRECTORY_MODE))),
        }
    }

    fn shard(&mut self, entries: &[Slot<'_, '_>], depth: u32, meta: Meta) -> Child {
        let hamt = Hamt::STANDARD;
        let slot = |hash| hamt.slot(hash, depth).expect("distinct hashes part before they run out");
        let link = |builder: &mut Self, group: &[Slot<'_, '_>]| {
            let label = hamt.label(slot(group[0].hash)).into_bytes();
            match group {
                [only] if only.depth <= depth + 1 => {
                    let child = Child { node: only.node.clone(), weight: only.weight };
                    ([&label[..], only.name].concat(), child)
                }
                _ => (label, builder.shard(group, depth + 1, Meta::default())),
            }
        };
        let groups: Vec<_> = entries.chunk_by(|a, b| slot(a.hash) == slot(b.hash)).collect();
        let made: Vec<SpinMutex<_>> = groups.iter().map(|_| SpinMutex::new(None)).collect();
        if let Some(spread) = self.spread.filter(|_| depth == 0) {
            spread(groups.len(), &|number| {
                let mut builder = Self::new(self.hash);
                *made[number].lock() = Some((link(&mut builder, groups[number]), builder.blocks));
            });
        }
        let mut links = Vec::with_capacity(groups.len());
        for (group, made) in groups.iter().zip(made) {
            let (link, blocks) =
                made.into_inner().unwrap_or_else(|| (link(self, group), Vec::new()));
            self.blocks.extend(blocks);
            links.push(link);
        }

        let mut occupied = vec![0u8; hamt.fanout() as usize / 8];
        for slot in groups.iter().map(|group| slot(group[0].hash)) {
            occupied[slot as usize / 8] |= 1 << (slot % 8);
        }
        // The bitfield is a big-endian integer with no leading zeros.
        let bitfield: Vec<_> = occupied.into_iter().rev().skip_while(|&byte| byte == 0).collect();
        let data = Data {
            data: Some(&bitfield),
            hash_type: Some(Hamt::HASH_TYPE),
            fanout: Some(hamt.fanout()),
            ..meta.data(Kind::HamtShard)
        };
        self.node(&data, links.iter().map(|(name, child)| (&name[..], child)))
    }

    fn node<'a>(
        &mut self,
        data: &Data<'_>,
        links: impl Iterator<Item = (&'a [u8], &'a Child)>,
    ) -> Child {
        let entry = |(name, child): (&'a [u8], &'a Child)| dag_pb::Entry {
            link: child.node.link(),
            name: Some(name),
            size: Some(child.weight),
        };
        let data = data.encode();
        let node = dag_pb::Node { links: links.map(entry).collect(), data: Some(&data) };
        let below = node.links.iter().filter_map(|entry| entry.size).fold(0, u64::saturating_add);
        self.keep(Block::new(self.hash, Codec::DAG_PB, node.encode()), below)
    }

    fn keep(&mut self, block: Block, below: u64) -> Child {
        let child = Child {
            node: block.cid().into(),
            weight: below.saturating_add(block.data().len() as u64),
        };
        self.blocks.push(block);
        child
    }
}

/// Whether a node that has enough links ends with this one.
fn is_cut((last, _): &(Child, u64)) -> bool {
    last.node.link().digest[0] < 2
}
