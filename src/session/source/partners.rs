//! Which have stands in for the past of a wanted root that has none, as a source of bases.

use alloc::{collections::BTreeMap, vec::Vec};

use cid::Cid;
use hashbrown::{HashMap, HashSet};

use crate::dag::{Dag, Node};
use crate::error::Error;
use crate::format::{Name, Path};

/// The paths that are followed into earlier revisions, and into how many.
const MAX_PATHS: usize = 16;
const MAX_REVISIONS: usize = 64;

/// Pairs `roots` with roots in `acked`, and only with those that `advertised` reaches.
pub(super) async fn find(
    dag: &mut Dag,
    advertised: &BTreeMap<Name, Cid>,
    acked: &[Node],
    roots: &[Node],
    paths: &[(Cid, Path, Node)],
) -> Result<HashMap<Node, Node>, Error> {
    let mut partners = HashMap::new();
    let Some(&first) = roots.first().filter(|_| !acked.is_empty()) else { return Ok(partners) };
    let acked: HashSet<_> = acked.iter().copied().collect();
    for (root, path, target) in paths.iter().take(MAX_PATHS) {
        partners.extend(earlier(dag, *root, path, &acked).await?.map(|have| (*target, have)));
    }

    // Names such as dates and versions sort beside those that they resemble.
    let targets =
        advertised.iter().filter_map(|(name, cid)| Some((name.as_str(), dag.graph.find(cid)?)));
    let mut targets: Vec<_> = targets.collect();
    targets.sort_unstable_by_key(|&(name, _)| name);
    for pair in
        targets.windows(2).filter(|pair| acked.contains(&pair[0].1) && !acked.contains(&pair[1].1))
    {
        partners.entry(pair[1].1).or_insert(pair[0].1);
    }
    // Every other root has the one before it in the pack.
    let place = targets.iter().position(|&(_, target)| target == first).unwrap_or(0);
    let nearest = targets[..place]
        .iter()
        .rev()
        .chain(&targets[place..])
        .find(|(_, target)| acked.contains(target));
    nearest.into_iter().for_each(|&(_, have)| _ = partners.entry(first).or_insert(have));
    Ok(partners)
}

/// What `path` led to in the latest revision before `root` in which that is one of `acked`.
async fn earlier(
    dag: &mut Dag,
    mut root: Cid,
    path: &Path,
    acked: &HashSet<Node>,
) -> Result<Option<Node>, Error> {
    for _ in 0..MAX_REVISIONS {
        let (node, mut prev) = (dag.graph.node(&root)?, None);
        dag.read(&[node], |dag, node, block| {
            prev = block.and_then(|block| dag.graph.prev(node, &block)?)
        })
        .await?;
        let Some(prev) = prev else { break };
        root = dag.graph.cid(prev);
        let found = match dag.resolve(root, path).await {
            Ok(found) => dag.graph.node(&found.target)?,
            Err(error @ (Error::Store(_) | Error::Cancelled)) => return Err(error),
            Err(_) => break,
        };
        if acked.contains(&found) {
            return Ok(Some(found));
        }
    }
    Ok(None)
}
