//! The preorder walk, which writes canonical packs.

use alloc::vec::Vec;
use core::{future::poll_fn, pin::pin, task::Poll};

use bytes::{Bytes, BytesMut};

use super::lookahead::Lookahead;
use super::plan::Fetched;
use crate::dag::{BlockSet, Dag, Exclusion, Graph, Node, NodeSet};
use crate::error::Error;
use crate::format::{car, varint};
use crate::wire::Bloom;

/// Where a pack goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Framing {
    /// Into a file. Blocks are hashed first, since no sink stands by to do it.
    File,
    /// Into a session, with one chunk for the header and one for each section.
    Chunks,
}

/// Writes the packs of one session. What it has walked or sent, it never walks or sends again.
pub(crate) struct Packer {
    framing: Framing,
    pub(crate) rules: Rules,
    lookahead: Lookahead,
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
}

#[derive(Clone, Copy)]
enum Task {
    Visit(Node),
    /// Emit a block that the sink asked for by name, whatever it claimed before.
    Emit(Node),
}

impl Packer {
    pub(crate) fn new(dag: &Dag, framing: Framing, rules: Rules) -> Self {
        Self {
            framing,
            rules,
            lookahead: Lookahead::new(dag.limits.window, framing == Framing::File),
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
        let (framing, len) = (self.framing, header.len());
        dag.port.write(|out| framing.open(out, len), header);

        let mut stack = Vec::new();
        for &root in roots.iter().rev().filter(|&&root| !self.rules.withheld.contains(root)) {
            stack.push(Task::Visit(root));
            stack.extend(repair.then_some(Task::Emit(root.as_leaf())));
        }
        let mut descent = 0;
        while let Some(&task) = stack.last() {
            let (node, needed) = self.rules.judge(&dag.graph, task);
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

            // A leaf is only read to be emitted.
            if (node.leaf || self.rules.emits(&dag.graph, node)) && !self.emit(dag, node, data) {
                self.writable(dag, &stack, descent < Dag::CHAIN).await?;
            }
        }
        dag.port.hold_blocks(0);
        Ok(())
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
        }
    }

    async fn fetch(
        &mut self,
        dag: &mut Dag,
        node: Node,
        stack: &[Task],
        speculate: bool,
    ) -> Result<Fetched, Error> {
        // What lies beside a chain is needed only after all of it.
        if !speculate {
            self.lookahead.follow(dag, node, |node| self.rules.enters(node)).await?;
        }
        poll_fn(|_| {
            dag.port.check_output()?;
            self.lookahead.collect(dag);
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
            self.lookahead.collect(dag);
            if speculate && self.lookahead.planner.runs_low() {
                self.request(dag, stack, true);
            }
            writable.as_mut().poll(cx)
        })
        .await
    }

    fn request(&mut self, dag: &Dag, stack: &[Task], speculate: bool) {
        let Self { rules, lookahead, .. } = self;
        let upcoming = stack.iter().rev().map(|&task| rules.judge(&dag.graph, task));
        let needs = |child| rules.judge(&dag.graph, Task::Visit(child)).1;
        lookahead.request(dag, upcoming, needs, speculate);
    }

    /// Returns whether there is room for more output.
    #[inline]
    fn emit(&mut self, dag: &Dag, node: Node, data: Bytes) -> bool {
        self.rules.sent.insert(node);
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
    fn open(self, out: &mut BytesMut, len: usize) {
        if self == Self::Chunks {
            varint::put(out, len as u64);
        }
    }
}

impl Rules {
    /// The node of `task`, and whether the task needs its block.
    #[inline]
    fn judge(&self, graph: &Graph, task: Task) -> (Node, bool) {
        match task {
            Task::Visit(node) => {
                (node, self.enters(node) && (!node.leaf || self.emits(graph, node)))
            }
            Task::Emit(node) => (node, !self.sent.contains(node)),
        }
    }

    #[inline]
    fn enters(&self, node: Node) -> bool {
        !self.visited.contains(node) && !self.exclusion.prunes(node)
    }

    /// A filter hit says nothing about children, so it hides this block but not its subtree.
    #[inline]
    fn emits(&self, graph: &Graph, node: Node) -> bool {
        !self.sent.contains(node)
            && !self.exclusion.holds(node)
            && !self.filter.as_ref().is_some_and(|filter| filter.contains(graph.digest(node)))
    }
}
