//! A diff and a merge read in proportion to the change.

use dagsync::job::OnConflict;

use crate::common::probe::Probe;
use crate::common::trees::{diff, merge_trees, overlay, root, tree};

/// Changes ten files on each side. Returns the blocks that a diff reads, and that a merge does.
fn reads(files: usize, path: impl Fn(usize) -> String) -> [usize; 2] {
    let store = Probe::default();
    let (memory, paths) = (&store.inner, Vec::from_iter((0..files).map(path)));
    let base = overlay(memory, tree(memory, "base", &paths), tree(memory, "first", &paths[..1]));
    let [ours, theirs] = [1, 2].map(|side| {
        let edited = Vec::from_iter(paths.iter().skip(side).step_by(files / 10).cloned());
        overlay(memory, base, tree(memory, "edited", &edited))
    });

    assert_eq!(diff(&store, base, ours).unwrap().len(), 10);
    let diff_reads = store.work().reads;
    let merged = merge_trees(memory, &store, [base, ours, theirs].map(Some), OnConflict::Refuse);
    let work = store.work();
    assert_eq!(
        diff(&store, base, root(memory, merged.unwrap().change.new.unwrap())).unwrap().len(),
        20
    );
    assert!(work.checks < 20_000, "{work:?}");
    [diff_reads, work.reads]
}

#[test]
fn ten_files_among_many_directories_cost_their_paths() {
    let [diff, merge] =
        reads(50_000, |i| format!("{:02}/{:02}/{:02}", i / 1600, i / 40 % 40, i % 40));
    assert!(diff <= 2 * 21 && merge < 200, "{diff} and {merge}");
}

#[test]
fn ten_files_in_a_sharded_directory_cost_their_shards() {
    let [diff, merge] = reads(50_000, |i| format!("{i:06}"));
    assert!(diff <= 2 * 21 && merge < 200, "{diff} and {merge}");
}
