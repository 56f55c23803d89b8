//! Finding, for each block of a new version, the old blocks that it most resembles.

use alloc::vec::Vec;
use core::mem;

use hashbrown::{HashMap, HashSet};

use super::{Compared, FileName, Lockstep, Object, Piece, Ref, Shape, Version};
use crate::dag::{Dag, Node};
use crate::error::Error;

/// What a search for kin asks of its caller, and tells it.
pub(crate) trait Seeker {
    /// Whether kin are sought for `new`, or for what lies under it.
    fn seeks(&self, new: Node) -> bool;
    /// The old node `parent` links to `child`. A parent is always told of before its children.
    fn descend(&mut self, parent: Node, child: Node);
    /// `new` probably resembles `old`. Its likelier kin come first.
    fn found(&mut self, new: Node, old: &[Node]);
}

/// Walks each pair of an old and a new root in lockstep.
pub(crate) async fn find_kin(
    dag: &mut Dag,
    roots: &[(Node, Node)],
    seeker: &mut impl Seeker,
) -> Result<(), Error> {
    let mut search = KinSearch {
        walk: Lockstep::new(),
        seeker,
        entered: HashSet::new(),
        uses: HashMap::new(),
        listed: HashSet::new(),
        rounds: 0,
        gone: Vec::new(),
        came: Vec::new(),
        allowance: 256,
    };
    for &(old, new) in roots {
        let [old, new] = [old, new].map(|root| Piece::root(dag.graph.link(root)));
        search.pair(&old, &new);
    }
    loop {
        let KinSearch { walk, seeker, allowance, .. } = &mut search;
        let opens = |version, _, node| match version {
            Version::New => seeker.seeks(node) && earn(allowance),
            Version::Old => spend(allowance),
        };
        let pairs = walk.next(dag, opens).await?;
        if pairs.is_empty() && !search.follow_renames(dag) {
            return Ok(());
        }
        pairs.iter().for_each(|pair| search.compare(dag, pair));
    }
}

struct KinSearch<'a, S> {
    walk: Lockstep<()>,
    seeker: &'a mut S,
    /// The new nodes that have been given a counterpart.
    entered: HashSet<Node>,
    /// How often each old object has been compared.
    uses: HashMap<Ref, u8>,
    /// The strays that have been looked into, and the rounds in which strays were paired.
    listed: HashSet<Ref>,
    rounds: usize,
    /// The entries that only the old version has, and only the new.
    gone: Vec<Stray>,
    came: Vec<Stray>,
    /// The old blocks that may yet be read. New ones earn it, which ties the cost to the change.
    allowance: usize,
}

/// An entry with no counterpart of its name.
struct Stray {
    piece: Piece,
    /// Whether it has been looked into, as a directory whose entries may have moved.
    opened: bool,
}

fn earn(allowance: &mut usize) -> bool {
    *allowance += 4;
    true
}

fn spend(allowance: &mut usize) -> bool {
    allowance.checked_sub(1).map(|left| *allowance = left).is_some()
}

impl<S: Seeker> KinSearch<'_, S> {
    /// Many new objects may resemble one old one, and each comparison reads it anew.
    const MAX_USES: u8 = 4;
    /// Each round goes through all the strays, and looks one level deeper.
    const MAX_ROUNDS: usize = 32;

    fn pair(&mut self, old: &Piece, new: &Piece) {
        let uses = self.uses.entry(old.link.clone()).or_default();
        if *uses < Self::MAX_USES {
            *uses += 1;
            self.walk.push(Some(old.clone()), Some(new.clone()), ());
        }
    }

    fn compare(&mut self, dag: &mut Dag, pair: &Compared<()>) {
        let (old, new) = (&pair.old, &pair.new);
        self.descend(dag, old);
        if [old.shape, new.shape].contains(&Shape::Revision) {
            // A revision stands for its tree.
            let tree = |object: &Object| match object.blocks.first() {
                Some(top) if object.shape != Shape::Revision => Some(top.clone()),
                _ => object.links.first().cloned(),
            };
            return match tree(old).zip(tree(new)) {
                Some((old, tree)) if new.shape == Shape::Revision => self.enter(dag, &old, &tree),
                Some((old, new)) => self.pair(&old, &new),
                None => {}
            };
        }

        // A file of one block is matched as a chunk.
        let is_chunk = |block: &Piece| new.links.first().is_some_and(|l| l.link == block.link);
        for block in new.blocks.iter().filter(|block| !is_chunk(block)) {
            match old.blocks.first() {
                Some(top) if block.depth == 0 => self.found(dag, block, &[top]),
                _ => self.found(dag, block, &pair.by_position(block, &old.blocks)),
            }
        }
        match (old.shape, new.shape) {
            (Shape::File, Shape::File) => new
                .links
                .iter()
                .for_each(|chunk| self.found(dag, chunk, &pair.by_position(chunk, &old.links))),
            (Shape::Directory, Shape::Directory) => {
                // A new entry may be an edited copy of one that has stayed.
                let stays = |piece: &Piece| Stray { piece: piece.clone(), opened: true };
                self.gone.extend(old.neighbours.iter().map(stays));
                for entries in pair.by_name() {
                    match entries {
                        (Some(old), Some(new)) => self.enter(dag, old, new),
                        (old, new) => self.stray(dag, old, new),
                    }
                }
            }
            (Shape::Directory, _) => old.links.iter().for_each(|e| self.stray(dag, Some(e), None)),
            (_, Shape::Directory) => new.links.iter().for_each(|e| self.stray(dag, None, Some(e))),
            (Shape::Data, Shape::Data) => self.compare_data(dag, pair),
            _ => {}
        }
    }

    /// Pairs links by their key where no other has it, and otherwise by their position.
    fn compare_data(&mut self, dag: &mut Dag, pair: &Compared<()>) {
        let mut keys: HashMap<&[u8], Option<&Piece>> = HashMap::new();
        for old in pair.old.links.iter().filter(|old| !old.name.is_empty()) {
            keys.entry(&old.name).and_modify(|only| *only = None).or_insert(Some(old));
        }
        for new in &pair.new.links {
            let by_key = keys.get(&new.name[..]).copied().flatten();
            match by_key.or_else(|| pair.by_position(new, &pair.old.links).first().copied()) {
                Some(old) => self.enter(dag, old, new),
                None => self.stray(dag, None, Some(new)),
            }
        }
    }

    fn descend(&mut self, dag: &mut Dag, old: &Object) {
        let holders: Vec<_> = old.blocks.iter().map(|block| node(dag, block)).collect();
        // A chunk that is a block of the object itself has been told of as that.
        let is_link = |link: &&Piece| old.blocks.iter().take(1).all(|top| top.link != link.link);
        for piece in
            old.blocks.iter().skip(1).chain(old.links.iter().filter(is_link)).chain(&old.neighbours)
        {
            if let (Some(&Some(parent)), Some(child)) =
                (holders.get(piece.holder), node(dag, piece))
            {
                self.seeker.descend(parent, child);
            }
        }
    }

    fn found(&mut self, dag: &mut Dag, new: &Piece, old: &[&Piece]) {
        if let Some(new) = node(dag, new).filter(|&new| self.seeker.seeks(new)) {
            let old: Vec<_> = old.iter().filter_map(|old| node(dag, old)).collect();
            self.seeker.found(new, &old);
        }
    }

    fn enter(&mut self, dag: &mut Dag, old: &Piece, new: &Piece) {
        let Some(node) = node(dag, new) else { return };
        if !self.seeker.seeks(node) || !self.entered.insert(node) {
            return;
        }
        earn(&mut self.allowance);
        match old.link.is_raw() && new.link.is_raw() {
            true => self.found(dag, new, &[old]),
            false => self.pair(old, new),
        }
    }

    fn stray(&mut self, dag: &mut Dag, old: Option<&Piece>, new: Option<&Piece>) {
        let stray = |piece: &Piece| Stray { piece: piece.clone(), opened: piece.link.is_raw() };
        self.gone.extend(old.map(stray));
        let sought = |new: &&Piece| node(dag, new).is_some_and(|new| self.seeker.seeks(new));
        self.came.extend(new.filter(sought).map(stray));
    }

    /// Pairs entries that were renamed or moved, by the surest sign that pairs any. Returns
    /// whether that gave the walk more to do.
    fn follow_renames(&mut self, dag: &mut Dag) -> bool {
        let without_digits = |name: &[u8]| {
            name.iter().copied().filter(|byte| !b"0123456789.".contains(byte)).collect()
        };
        self.rounds += 1;
        self.rounds <= Self::MAX_ROUNDS
            && !self.gone.is_empty()
            && !self.came.is_empty()
            && (self.pair_strays(dag, |name| name.into(), u64::MAX)
                || self.pair_strays(dag, without_digits, u64::MAX)
                || self.open_strays()
                || self.pair_strays(dag, |_| FileName::new(), 2))
    }

    /// Gives each new stray the old one with the same `key` that is nearest in weight, unless one
    /// is more than `factor` times the other.
    fn pair_strays(&mut self, dag: &mut Dag, key: fn(&[u8]) -> FileName, factor: u64) -> bool {
        let rank = |stray: &Stray| (key(&stray.piece.name), stray.piece.weight.unwrap_or(0));
        let mut gone: Vec<_> =
            mem::take(&mut self.gone).into_iter().map(|s| (rank(&s), s)).collect();
        gone.sort_by(|a, b| a.0.cmp(&b.0));
        let mut taken: HashSet<Ref> = HashSet::new();
        for new in mem::take(&mut self.came) {
            let (name, weight) = rank(&new);
            let next = gone.partition_point(|((key, other), _)| (key, *other) < (&name, weight));
            let alike = |((key, other), _): &&((FileName, u64), Stray)| {
                *key == name
                    && weight.max(*other) <= weight.min(*other).max(1).saturating_mul(factor)
            };
            let near = gone[next.saturating_sub(1)..].iter().take(2).filter(alike);
            match near.min_by_key(|((_, other), _)| other.abs_diff(weight)) {
                Some((_, old)) => {
                    taken.insert(old.piece.link.clone());
                    self.enter(dag, &old.piece, &new.piece);
                }
                None => self.came.push(new),
            }
        }
        let left = gone.into_iter().map(|(_, stray)| stray);
        self.gone = left.filter(|stray| !taken.contains(&stray.piece.link)).collect();
        !taken.is_empty()
    }

    /// Has the walk list the strays that may be directories, each once.
    fn open_strays(&mut self) -> bool {
        let mut any = false;
        for (version, strays) in [(Version::New, &mut self.came), (Version::Old, &mut self.gone)] {
            for stray in strays.iter_mut().filter(|stray| !stray.opened) {
                stray.opened = true;
                let piece = Some(stray.piece.clone());
                match version {
                    _ if !self.listed.insert(stray.piece.link.clone()) => continue,
                    Version::New if earn(&mut self.allowance) => self.walk.push(None, piece, ()),
                    Version::Old if spend(&mut self.allowance) => self.walk.push(piece, None, ()),
                    _ => continue,
                }
                any = true;
            }
        }
        any
    }
}

/// `None` for a link that is inline, or cannot be followed.
fn node(dag: &mut Dag, piece: &Piece) -> Option<Node> {
    dag.graph.node_of(piece.link.link()).ok()
}
