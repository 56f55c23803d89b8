//! Work on one store, as machines that any driver can run.
//!
//! [`import`] reads a stream and [`export`] writes one. The rest need only the store, so run them
//! with [`blocking::local`](crate::blocking::local) or over an empty stream.

mod commit;
mod diff;
mod export;
mod holes;
mod import;
mod log;
mod merge;
mod names;
mod verify;

pub use commit::{commit, commit_merge, commit_on};
pub use diff::{Diff, Difference, Edit, diff};
pub use export::{Export, export};
pub use holes::{Keep, Truncated, kept, missing, truncate};
pub use import::{Import, Imported, import};
pub use log::log;
pub use merge::{Merge, Merged, merge, merge_bases, revert};
pub use names::{bind, bind_partial, remove, resolve};
pub use verify::{Reachable, Verified, reachable, reachable_with, verify};

pub use crate::dag::Commit;
pub use crate::tree::{Clash, ClashKind, OnConflict};

use alloc::{collections::BTreeMap, vec::Vec};

use cid::Cid;

use crate::dag::{Closure, Dag};
use crate::error::Error;
use crate::format::{Name, Selection, Target};

/// Lets `closure` stop at what lies under `preferred` or the last of the store's `names`.
async fn anchor(
    closure: &mut Closure,
    dag: &mut Dag,
    preferred: impl Iterator<Item = Cid>,
    names: &BTreeMap<Name, Cid>,
) -> Result<(), Error> {
    let roots: Vec<_> = preferred.chain(names.values().rev().take(256).copied()).collect();
    let roots = dag.graph.known(&roots);
    closure.anchor(dag, &roots, &[]).await
}

/// What `targets` point at, all at one moment.
async fn look_up<const N: usize>(dag: &mut Dag, targets: [Target; N]) -> Result<[Cid; N], Error> {
    let starts = targets.iter().flat_map(Target::starts);
    let named = Selection::from_iter(starts.filter_map(|start| Some(start.name()?.clone().into())));
    let names = match named.patterns() {
        [] => BTreeMap::new(),
        _ => dag.port.names_in(&named).await?,
    };
    let mut cids = [Cid::default(); N];
    for (cid, target) in cids.iter_mut().zip(targets) {
        *cid = dag.look_up(&target, &names).await?;
    }
    Ok(cids)
}
