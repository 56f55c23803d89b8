//! Reading the bases of a batch, at either end.
//!
//! Neither end hashes a base by itself. The proof covers them all, so a damaged one shows there.

use alloc::vec::Vec;

use bytes::Bytes;
use hashbrown::HashMap;

use super::bases::HeldBase;
use super::encode::Workspace;
use crate::dag::{Dag, Node};
use crate::error::Error;
use crate::store::request::Get;
use crate::wire::{Base, Batch};

/// Starts `workspace` with those of the `chosen` bases that fit in `max` bytes.
pub(super) async fn gather(
    dag: &mut Dag,
    chosen: &[(Node, HeldBase)],
    max: usize,
    workspace: &mut Workspace,
) -> Result<(), Error> {
    let Workspace { buffer, bases, start, .. } = workspace;
    bases.clear();
    begin(buffer);
    *start = buffer.len();
    let nodes: Vec<_> = chosen.iter().map(|&(node, _)| node).collect();
    let parents = chosen.iter().filter_map(|&(node, origin)| match origin {
        HeldBase::Child(parent) => Some((parent, node)),
        _ => None,
    });
    // The name of each child is known once its parent has been read.
    let mut names: HashMap<Node, HashMap<Node, Option<Base>>> = HashMap::new();
    parents.for_each(|(parent, child)| _ = names.entry(parent).or_default().insert(child, None));

    let mut origins = chosen.iter();
    read(dag, &nodes, |dag, block| {
        let Some(&(node, origin)) = origins.next() else { return false };
        let base = match origin {
            HeldBase::Have(number) => Some(Base::Have(number)),
            HeldBase::Section(number) => Some(Base::Section(number)),
            HeldBase::Child(parent) => names[&parent][&node],
        };
        let Some((base, block)) = base.zip(block) else { return true };
        if buffer.len() + block.len() > max {
            return block.len() > max / 4;
        }
        if let Some(names) = names.get_mut(&node) {
            let parent = bases.len() as u32;
            for (child, index) in children(dag, node, &block).into_iter().zip(0..) {
                if let Some(name) = names.get_mut(&child) {
                    name.get_or_insert(Base::Child { parent, index });
                }
            }
        }
        bases.push(base);
        buffer.extend_from_slice(&block);
        *start = buffer.len();
        true
    })
    .await
}

/// What a sink has of the bases of one batch.
#[derive(Default)]
pub(super) struct Prefix {
    /// The tag of the proof, and then the blocks.
    buffer: Vec<u8>,
    /// The bases that it came to, whether or not they were there.
    pub(super) nodes: Vec<Node>,
}

impl Prefix {
    /// The joined bases of `batch`, if the sink holds them all and the source has proved that it
    /// knows them. `first` finds a base that is no child.
    ///
    /// Every way of failing is the same `None`, so the source learns nothing of what it names.
    pub(super) async fn resolve(
        &mut self,
        dag: &mut Dag,
        batch: &Batch,
        first: impl Fn(Base) -> Option<Node>,
    ) -> Result<Option<&[u8]>, Error> {
        let Self { buffer, nodes } = self;
        let full = Batch::TAG.len() + batch.prefix_size;
        nodes.clear();
        begin(buffer);
        let parents = batch.bases.iter().filter_map(|base| match base {
            Base::Child { parent, .. } => Some((*parent as usize, Vec::new())),
            _ => None,
        });
        let mut children_of: HashMap<usize, Vec<Node>> = parents.collect();

        let mut done = 0;
        while done < batch.bases.len() {
            // All whose parents have been read are read together.
            nodes.extend(batch.bases[done..].iter().map_while(|&base| match base {
                Base::Child { parent, index } => {
                    children_of[&(parent as usize)].get(index as usize).copied()
                }
                _ => first(base),
            }));
            let level = done..nodes.len();
            read(dag, &nodes[level.clone()], |dag, block| {
                let Some(block) = block.filter(|block| buffer.len() + block.len() <= full) else {
                    return false;
                };
                if let Some(list) = children_of.get_mut(&done) {
                    *list = children(dag, nodes[done], &block);
                }
                buffer.extend_from_slice(&block);
                done += 1;
                true
            })
            .await?;
            if level.is_empty() || done < level.end {
                // The declared size bounds those that were read, and nothing bounds the rest.
                nodes.truncate(done + 1);
                return Ok(None);
            }
        }
        let proved = batch.bases.is_empty()
            || buffer.len() == full && dag.graph.hash().verifies(&batch.proof, buffer);
        Ok(proved.then(|| &buffer[Batch::TAG.len()..]))
    }

    pub(super) fn weight(&self) -> usize {
        self.buffer.capacity()
    }
}

fn begin(buffer: &mut Vec<u8>) {
    buffer.clear();
    buffer.extend_from_slice(Batch::TAG);
}

/// Shows `visit` the block of each node, unverified, for as long as it accepts them.
async fn read(
    dag: &mut Dag,
    mut nodes: &[Node],
    mut visit: impl FnMut(&mut Dag, Option<Bytes>) -> bool,
) -> Result<(), Error> {
    while !nodes.is_empty() {
        let keys = dag.keys(&nodes[..nodes.len().min(1024)]);
        let blocks = dag.port.ask(Get { keys, budget: dag.limits.window / 8 }).await?;
        nodes = &nodes[blocks.len()..];
        if !blocks.into_iter().all(|block| visit(dag, block)) {
            break;
        }
    }
    Ok(())
}

/// None, if the block does not parse.
fn children(dag: &mut Dag, node: Node, block: &Bytes) -> Vec<Node> {
    let mut children = Vec::new();
    dag.expand_batch(&[node], alloc::vec![Some(block.clone())], |_, _, block| {
        children.extend(block.and_then(|block| block.children.ok()).unwrap_or_default());
    });
    children
}
