//! The preorder walk, which writes canonical packs.

use alloc::{boxed::Box, vec::Vec};
use core::{future::poll_fn, pin::pin, task::Poll};

use bytes::{Bytes, BytesMut};
use hashbrown::HashSet;

use super::lookahead::Lookahead;
use super::plan::Fetched;
use super::{Bases, Batcher};
use crate::dag::{BlockSet, Dag, Exclusion, Graph, Node, NodeSet};
use crate::error::Error;
use crate::format::{car, varint};
use crate::wire::{Bloom, Message};

/// Where a pack goes.
pub(crate) enum Framing {
    /// Into a file. Blocks are hashed first, since no sink stands by to do it.
    File,
    /// Into a session, with one chunk for the header and one for each section.
    Chunks,
    /// Into a session, in batches.
    Batches(Box<Batcher>),
}

/// Writes the packs of one session. What it has walked or sent, it never walks or sends again.
pub(crate) struct Packer {
    framing: Framing,
    pub(crate) rules: Rules,
    lookahead: Lookahead,
    /// For each [`Task::Tree`] on the stack, its revision and the one before.
    versions: Vec<(Node, Option<Node>)>,
}

/// What a pack leaves out.
#[derive(Default)]
pub(crate) struct Rules {
    pub(crate) exclusion: Exclusion,
    pub(crate) filter: Option<Bloom>,
    pub(crate) visited: NodeSet,
    pub(crate) sent: BlockSet,
    /// The nodes that were absent or damaged, and left out. If it is `None`, one fails the pack.
    pub(crate) lost: Option<Vec<Node>>,
    /// Roots that a repair pack lists, but neither carries nor enters.
    pub(crate) withheld: NodeSet,
    /// Revisions that go without their trees.
    pub(crate) bare: NodeSet,
    /// Holes, and history that the sink holds.
    pub(crate) skipped: HashSet<Node>,
}

#[derive(Clone, Copy)]
enum Task {
    Visit(Node),
    /// Emit a block that the sink asked for by name, whatever it claimed before.
    Emit(Node),
    /// Tell the search for bases that a root of the pack comes next, or the tree of a revision.
    Root(Node),
    Tree(Node),
}

impl Packer {
    pub(crate) fn new(dag: &Dag, framing: Framing, rules: Rules) -> Self {
        let lookahead = Lookahead::new(dag.limits.window, matches!(framing, Framing::File));
        Self { framing, rules, lookahead, versions: Vec::new() }
    }

    /// The message that opens a pack.
    pub(crate) fn opening(&self) -> Message {
        if matches!(self.framing, Framing::Batches(_)) { Message::Batches } else { Message::Pack }
    }

    /// Takes back all but the first `count` sections of a pack that could have bases, so that it
    /// can be written again without. Returns whether there were so many.
    pub(crate) fn rewind(&mut self, count: u64) -> bool {
        let Some(sent) = self.bases().and_then(|bases| bases.shipped.first(count)) else {
            return false;
        };
        (self.rules.sent, self.rules.visited) = (sent, NodeSet::default());
        self.drop_bases();
        true
    }

    /// Only the first pack of a session has bases.
    pub(crate) fn drop_bases(&mut self) {
        if let Framing::Batches(batcher) = &mut self.framing {
            batcher.bases = None;
        }
    }

    fn bases(&mut self) -> Option<&mut Bases> {
        match &mut self.framing {
            Framing::Batches(batcher) => batcher.bases.as_mut(),
            _ => None,
        }
    }

    /// Writes a pack of `roots`, which has no repeats. A `repair` pack always carries its roots.
    pub(crate) async fn write(
        &mut self,
        dag: &mut Dag,
        roots: &[Node],
        repair: bool,
    ) -> Result<(), Error> {
        let header = Bytes::from(car::header_of(roots.iter().map(|&root| dag.graph.link(root))));
        let len = header.len();
        dag.port.write(|out| self.framing.open(out, len), header);
        let mut written = self.walk(dag, roots, repair).await;
        if let Framing::Batches(batcher) = &mut self.framing {
            // A pack that fails still ends with the sections that were read.
            if !dag.port.output_closed() {
                let exclusion = written.is_ok().then_some(&self.rules.exclusion);
                written = written.and(batcher.seal(dag, exclusion).await);
            }
            batcher.flush(dag).await;
        }
        dag.port.hold_blocks(0);
        written
    }

    async fn walk(&mut self, dag: &mut Dag, roots: &[Node], repair: bool) -> Result<(), Error> {
        let (mut stack, seeks_bases) = (Vec::new(), self.bases().is_some());
        for &root in roots.iter().rev().filter(|&&root| !self.rules.withheld.contains(root)) {
            stack.push(Task::Visit(root));
            stack.extend(repair.then_some(Task::Emit(root.as_leaf())));
            stack.extend(seeks_bases.then_some(Task::Root(root)));
        }
        let mut descent = 0;
        while let Some(&task) = stack.last() {
            let (node, needed) = self.rules.subject_of(&dag.graph, task);
            if !needed {
                stack.pop();
                self.pass(task);
                continue;
            }
            let fetched = match self.lookahead.planner.take(node) {
                Some(fetched) => fetched,
                None => self.fetch(dag, node, &stack, descent < Dag::CHAIN).await,
            };
            stack.pop();
            if let Task::Visit(node) = task {
                self.rules.visited.insert(node);
            }
            let Fetched { data, children } = match (fetched, &mut self.rules.lost) {
                (Err(Error::NotFound(_) | Error::Damaged(_)), Some(lost)) => {
                    lost.push(node);
                    continue;
                }
                (fetched, _) => fetched?,
            };
            let depth = stack.len();
            let unseen = children.iter().rev().filter(|&&child| self.rules.enters(child));
            stack.extend(unseen.map(|&child| Task::Visit(child)));
            descent = if stack.len() > depth { descent + 1 } else { 0 };
            if seeks_bases {
                self.note_version(&mut dag.graph, node, &data, &mut stack, depth);
            }

            // A leaf is only read to be emitted.
            if (node.leaf || self.rules.emits(&dag.graph, node)) && !self.emit(dag, node, data) {
                if let Framing::Batches(batcher) = &mut self.framing {
                    batcher.seal(dag, Some(&self.rules.exclusion)).await?;
                }
                self.writable(dag, &stack, descent < Dag::CHAIN).await?;
            }
        }
        Ok(())
    }

    /// If `node` is a revision, marks where its own tree starts among its children, which are on
    /// the stack from `depth` up.
    #[inline]
    fn note_version(
        &mut self,
        graph: &mut Graph,
        node: Node,
        data: &[u8],
        stack: &mut Vec<Task>,
        depth: usize,
    ) {
        let revision = if node.leaf { None } else { graph.prev(node, data) };
        let Some(prev) = revision else {
            return self.bases().into_iter().for_each(|bases| bases.enter_node(node));
        };
        let is_prev = |task: &Task| matches!(*task, Task::Visit(child) if Some(child) == prev);
        let place = stack[depth..].iter().position(is_prev).map_or(stack.len(), |at| depth + at);
        stack.insert(place, Task::Tree(node));
        self.versions.push((node, prev));
    }

    /// Steps over a task that needs no block.
    #[inline]
    fn pass(&mut self, task: Task) {
        match task {
            Task::Visit(node) if !self.rules.enters(node) => {}
            Task::Visit(node) => {
                self.rules.visited.insert(node);
                self.lookahead.planner.forget(node);
            }
            Task::Emit(node) => self.lookahead.planner.forget(node),
            Task::Root(root) => self.bases().into_iter().for_each(|bases| bases.enter_root(root)),
            Task::Tree(_) => {
                if let (Some((version, prev)), Some(bases)) = (self.versions.pop(), self.bases()) {
                    bases.enter_version(version, prev);
                }
            }
        }
    }

    async fn fetch(
        &mut self,
        dag: &mut Dag,
        node: Node,
        stack: &[Task],
        speculate: bool,
    ) -> Result<Fetched, Error> {
        if let Framing::Batches(batcher) = &mut self.framing {
            batcher.send_ready(dag).await;
        }
        // What lies beside a chain is needed only after all of it.
        if !speculate {
            self.lookahead.follow(dag, node, &self.rules).await?;
        }
        poll_fn(|_| {
            dag.port.check_output()?;
            self.lookahead.collect(dag, &self.rules);
            if let Some(fetched) = self.lookahead.planner.take(node) {
                return Poll::Ready(fetched);
            }
            self.request(dag, stack, speculate);
            Poll::Pending
        })
        .await
    }

    /// Waits for room in the output, and meanwhile keeps a slow store busy.
    async fn writable(
        &mut self,
        dag: &mut Dag,
        stack: &[Task],
        speculate: bool,
    ) -> Result<(), Error> {
        let port = dag.port.clone();
        let mut writable = pin!(port.writable());
        poll_fn(|cx| {
            self.lookahead.collect(dag, &self.rules);
            if speculate && self.lookahead.planner.runs_low() {
                self.request(dag, stack, true);
            }
            writable.as_mut().poll(cx)
        })
        .await
    }

    fn request(&mut self, dag: &Dag, stack: &[Task], speculate: bool) {
        let Self { rules, lookahead, .. } = self;
        let upcoming = stack.iter().rev().map(|&task| rules.subject_of(&dag.graph, task));
        let needs = |child| rules.subject_of(&dag.graph, Task::Visit(child)).1;
        lookahead.request(dag, upcoming, needs, speculate);
    }

    /// Returns whether there is room for more output.
    #[inline]
    fn emit(&mut self, dag: &Dag, node: Node, data: Bytes) -> bool {
        self.rules.sent.insert(node);
        if let Framing::Batches(batcher) = &mut self.framing {
            return batcher.push(dag, node, data);
        }
        let (cid, len) = (dag.graph.link(node), data.len());
        let head = |out: &mut BytesMut| {
            self.framing.open(out, car::section_len(cid, len));
            car::put_section_head(out, cid, len);
        };
        dag.port.write_block(head, data)
    }
}

impl Framing {
    #[inline]
    fn open(&self, out: &mut BytesMut, len: usize) {
        match self {
            Self::File => {}
            Self::Chunks => varint::put(out, len as u64),
            Self::Batches(_) => varint::put(out, 2 * len as u64),
        }
    }
}

impl Rules {
    /// The node of `task`, and whether the task needs its block.
    #[inline]
    fn subject_of(&self, graph: &Graph, task: Task) -> (Node, bool) {
        match task {
            Task::Visit(node) => {
                (node, self.enters(node) && (!node.leaf || self.emits(graph, node)))
            }
            Task::Emit(node) => (node, !self.sent.contains(node)),
            Task::Root(node) | Task::Tree(node) => (node, false),
        }
    }

    #[inline]
    pub(crate) fn enters(&self, node: Node) -> bool {
        !self.visited.contains(node)
            && !self.exclusion.prunes(node)
            && !node.is_foreign()
            && !self.skipped.contains(&node)
    }

    /// Drops the children of `node` that the walk does not go on to.
    #[inline]
    pub(super) fn trim(&self, dag: &Dag, node: Node, mut fetched: Fetched) -> Fetched {
        if self.bare.contains(node) {
            fetched.children = dag.ancestry.parents(node).collect();
        }
        fetched
    }

    /// A filter hit says nothing about children, so it hides this block but not its subtree.
    #[inline]
    fn emits(&self, graph: &Graph, node: Node) -> bool {
        !self.sent.contains(node)
            && !self.exclusion.holds(node)
            && !self.filter.as_ref().is_some_and(|filter| filter.contains(graph.digest(node)))
    }
}
