//! What a diff lists, and what a merge makes.

use dagsync::format::unixfs::{Data, Kind};
use dagsync::job::{self, ClashKind, Merge, OnConflict};
use dagsync::{Cid, Conflict, MemoryStore, Status, blocking};
use fastrand::Rng;

use crate::common::dags::{leaf, revision};
use crate::common::name;
use crate::common::trees::{diff, directory, merge_of, merge_trees, node, root};
use crate::files::{Files, Item, file, scratch, snapshot};

/// The merged tree, and the paths that clashed.
fn merge(
    store: &MemoryStore,
    trees: [Cid; 3],
    policy: OnConflict,
) -> (Option<Cid>, Vec<(String, ClashKind)>) {
    let merged = merge_trees(store, store, trees.map(Some), policy).unwrap();
    let clash = |clash: job::Clash| (String::from_utf8(clash.path).unwrap(), clash.kind);
    let tip = merged.change.status.is_ok().then(|| store.target(&name("ours")).unwrap());
    (tip.map(|tip| root(store, tip)), merged.clashes.into_iter().map(clash).collect())
}

#[test]
fn a_diff_lists_files_and_empty_directories() {
    let store = MemoryStore::new();
    let old = Files::parse("same/x=1 edit=1 mode=1 gone/a=1 gone/b/ swap=1 link@a emptied/x=1")
        .tree(&store);
    let new = Files::parse("same/x=1 edit=2 mode*=1 new/ swap/in=1 link@b emptied/").tree(&store);
    let expected =
        "M edit, D emptied/x, D gone/a, D gone/b/, M link, M mode, A new/, D swap, A swap/in";
    assert_eq!(diff(&store, old, new).unwrap().join(", "), expected);
    assert_eq!(diff(&store, old, old).unwrap(), [""; 0]);
}

#[test]
fn each_choice_settles_each_kind_of_clash() {
    use ClashKind::*;
    let cases = [
        ["n.txt=0", "n.txt=1", "n.txt=2", "n.txt=1 n.theirs.txt=2"],
        ["", "n=1 n.theirs=taken", "n=2 n.theirs=taken", "n=1 n.theirs=taken n.theirs-2=2"],
        ["d/n=0", "", "d/n=2", "d/n=2"],
        ["n=0", "n*=0", "", "n*=0"],
        ["n/x=0", "n=1", "n/x=2", "n=1 n.theirs/x=2"],
        ["n=0", "n*=0", "n@to", "n*=0 n.theirs@to"],
    ];
    let clashes = [
        ("n.txt", BothChanged),
        ("n", BothChanged),
        ("d/n", WeDeleted),
        ("n", TheyDeleted),
        ("n", FileAndDirectory),
        ("n", BothChanged),
    ];
    for (case, (path, kind)) in cases.into_iter().zip(clashes) {
        let store = MemoryStore::new();
        let [base, ours, theirs, both] =
            case.map(|text| Files::parse(&format!("{text} other=0")).tree(&store));
        let choices = [OnConflict::Refuse, OnConflict::Ours, OnConflict::Theirs, OnConflict::Both];
        for (choice, tree) in choices.into_iter().zip([None, Some(ours), Some(theirs), Some(both)])
        {
            assert_eq!(
                merge(&store, [base, ours, theirs], choice),
                (tree, vec![(path.into(), kind)]),
                "{case:?} {choice:?}"
            );
        }
    }
}

#[test]
fn a_copy_of_a_long_name_still_fits_a_filesystem() {
    let (store, long) = (MemoryStore::new(), "é".repeat(125));
    let trees = [0, 1, 2].map(|n| Files::parse(&format!("{long}.txt={n}")).tree(&store));
    let merged = merge(&store, trees, OnConflict::Both).0.unwrap();
    assert_eq!(Files::restored(&store, merged).0[&("é".repeat(122) + ".theirs.txt")], file(2));
}

#[test]
fn a_merge_is_the_snapshot_of_the_naive_merge() {
    let (mut rng, mut clean) = (Rng::with_seed(1), 0);
    for round in 0..300 {
        let store = MemoryStore::new();
        let base = Files::default().edited(&mut rng, 12);
        let [ours, theirs] = [(); 2].map(|()| base.edited(&mut rng, 1 + round % 4));
        let trees = [&base, &ours, &theirs].map(|files| files.tree(&store));
        let expected = Files::merge([&base, &ours, &theirs]);
        let (merged, _) = merge(&store, trees, OnConflict::Refuse);
        assert_eq!(
            merged,
            expected.as_ref().map(|files| files.tree(&store)),
            "{base:?}\n{ours:?}\n{theirs:?}"
        );
        clean += usize::from(merged.is_some());

        let both = merge(&store, trees, OnConflict::Both).0.unwrap();
        assert_eq!(Files::restored(&store, both).tree(&store), both, "round {round}");
    }
    assert!((150..280).contains(&clean), "{clean}");
}

#[test]
fn a_merged_directory_is_sharded_exactly_when_its_snapshot_is() {
    // Each entry counts for 256 bytes, so 1,024 of them just fit in one block.
    let entries = |numbers: &mut dyn Iterator<Item = usize>| {
        Files(numbers.map(|n| (format!("{n:0220}"), file(n % 7))).collect())
    };
    let cases = [
        [0..1022, 0..1023, 0..1024],
        [10..1033, 9..1033, 10..1034],
        [0..1026, 1..1026, 0..1025],
        [0..1027, 1..1027, 0..1026],
        [0..3000, 0..3010, 5..3000],
        [0..3000, 0..1500, 1400..3000],
        [0..3000, 0..1500, 1500..3000],
    ];
    for [base, ours, theirs] in cases {
        let (store, dir) = (MemoryStore::new(), scratch());
        let kept = |n: &usize| {
            if base.contains(n) {
                ours.contains(n) && theirs.contains(n)
            } else {
                ours.contains(n) || theirs.contains(n)
            }
        };
        let mut old = Files::default();
        let mut tree = |files: Files| {
            files.write(dir.path(), &old);
            old = files;
            snapshot(&store, dir.path())
        };
        let trees = [&base, &ours, &theirs].map(|numbers| tree(entries(&mut numbers.clone())));
        let expected = tree(entries(&mut (0..4000).filter(kept)));
        assert_eq!(
            merge(&store, trees, OnConflict::Refuse).0,
            Some(expected),
            "{base:?} {ours:?} {theirs:?}"
        );
    }
}

#[test]
fn a_mode_from_one_side_joins_large_content_from_the_other() {
    let store = MemoryStore::new();
    let tree = |byte: &str, executable| {
        let content = byte.repeat(3 << 20);
        Files([("f".into(), Item::File { content, executable })].into()).tree(&store)
    };
    let trees = [tree("a", false), tree("a", true), tree("b", false)];
    assert_eq!(merge(&store, trees, OnConflict::Refuse).0, Some(tree("b", true)));
}

#[test]
fn a_new_time_alone_clashes_with_nothing() {
    let store = MemoryStore::new();
    let tree = |entry: Option<(&str, i64)>, time| {
        let file = entry.map(|(content, time)| {
            let (data, mtime) = (Some(content.as_bytes()), Some((time, 0)));
            (
                "f",
                node(
                    &store,
                    Data { data, mtime, ..Data::new(Kind::File) },
                    &Vec::<(&str, _)>::new(),
                ),
            )
        });
        node(
            &store,
            Data { mtime: Some((time, 0)), ..Data::new(Kind::Directory) },
            &Vec::from_iter(file),
        )
    };
    let (base, touched) = (tree(Some(("old", 1)), 1), tree(Some(("old", 5)), 5));
    for (theirs, expected) in [
        (tree(Some(("new", 3)), 3), "new"),
        (tree(Some(("old", 3)), 3), "old"),
        (tree(None, 3), ""),
    ] {
        let merged = merge(&store, [base, touched, theirs], OnConflict::Refuse).0.unwrap();
        assert_eq!(
            Files::restored(&store, merged).0.remove("f"),
            Some(file(expected)).filter(|_| !expected.is_empty())
        );
    }
}

#[test]
fn several_bases_are_merged_first() {
    let store = MemoryStore::new();
    let commit = |text: &str, parents: &[Cid]| {
        merge_of(&store, Files::parse(text).tree(&store), parents, None)
    };
    let join = |ours, theirs| {
        store.set(&name("main"), ours);
        blocking::local(job::merge(Merge::new(name("main"), theirs)), &store).unwrap().change
    };
    let base = commit("a=0 b=0", &[]);
    let (left, right) = (commit("a=1 b=0", &[base]), commit("a=0 b=1", &[base]));
    // Against either base alone, one of the two files would clash.
    let merged = join(commit("a=2 b=1", &[left, right]), commit("a=1 b=2", &[right, left]));
    assert_eq!(root(&store, merged.new.unwrap()), Files::parse("a=2 b=2").tree(&store));

    // Each side has settled a clash in its own favour, and neither may win unseen.
    let right = commit("a=9 b=0", &[base]);
    let merged = join(commit("a=1 b=0", &[left, right]), commit("a=9 b=0", &[right, left]));
    assert_eq!(merged.status, Status::Conflict(Conflict::Diverged));
}

#[test]
fn a_mode_that_each_side_settled_for_itself_clashes_again() {
    let (store, main) = (MemoryStore::new(), name("main"));
    let commit = |mode, parents: &[Cid]| {
        let data = Data { mode: Some(mode), ..Data::new(Kind::Directory) };
        merge_of(&store, node(&store, data, &Vec::<(&str, _)>::new()), parents, None)
    };
    let base = commit(0o775, &[]);
    let (left, right) = (commit(0o700, &[base]), commit(0o750, &[base]));
    store.set(&main, commit(0o700, &[left, right]));
    let merge = job::merge(Merge::new(main, commit(0o750, &[right, left])));
    let clashes = blocking::local(merge, &store).unwrap().clashes;
    assert!(matches!(clashes[..], [job::Clash { kind: ClashKind::DirectoryMode, .. }]));
}

#[test]
fn a_merge_makes_no_revision_where_one_side_holds_the_other() {
    let (store, main) = (MemoryStore::new(), name("main"));
    let tree = directory(&store, &[("a", leaf(&store, "a"))]);
    let first = revision(&store, tree, None);
    let second = revision(&store, tree, Some(first));
    for (ours, theirs, status, now) in [
        (first, second, Status::FastForward, second),
        (second, first, Status::Unchanged, second),
        (second, tree, Status::Conflict(Conflict::Unordered), second),
    ] {
        store.set(&main, ours);
        let merged = blocking::local(job::merge(Merge::new(main.clone(), theirs)), &store).unwrap();
        assert_eq!(
            (merged.change.status, merged.committed, store.target(&main)),
            (status, false, Some(now))
        );
    }
}
