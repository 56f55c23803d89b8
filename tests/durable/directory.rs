//! What is particular to a directory: locks, owners, open files, full disks and killed writers.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::process::Command;

use dagsync::disk::DiskStore;
use dagsync::durable::{Durable, Fault, Gc};
use dagsync::{Block, Cid, Codec, HashFn, MemoryStore, Pull, Selection, Store};

use crate::common::dags::{chain, list, random_leaf};
use crate::common::{name, pair};
use crate::site::{Folder, Site};
use crate::workloads::{create, names, prose, pull, push, remove, tree, verify};

#[test]
fn a_store_is_created_private_and_never_among_other_files() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("data");
    assert!(matches!(DiskStore::open(&path), Err(Fault::NoStore(_))) && !path.exists());
    DiskStore::open_or_create(&path, HashFn::BLAKE3).unwrap();
    assert_eq!(path.metadata().unwrap().mode() & 0o777, 0o700);
    let open = |path| DiskStore::open_or_create(path, HashFn::SHA2_256);
    assert_eq!(open(&*path).unwrap().hash_fn(), HashFn::BLAKE3);

    assert!(matches!(open(dir.path()), Err(Fault::NotEmpty(_))));
    fs::rename(&path, dir.path().join("mine")).unwrap();
    assert!(matches!(open(dir.path()), Err(Fault::NotEmpty(_))));
}

#[test]
fn new_files_take_their_owner_group_and_mode_from_the_directory() {
    let site = Folder::default();
    // Only root can give a directory away. For others this checks the mode alone.
    _ = std::os::unix::fs::chown(site.path(), Some(4321), Some(8765));
    fs::set_permissions(site.path(), PermissionsExt::from_mode(0o2770)).unwrap();
    push(&tree(3, 0).0, &site.store());
    site.store().gc(&Gc::now()).unwrap();
    let describe = |path: &str| {
        site.path().join(path).metadata().map(|it| (it.uid(), it.gid(), it.mode() & 0o7777))
    };
    let (owner, group, mode) = describe("").unwrap();
    site.paths()
        .iter()
        .for_each(|path| assert_eq!(describe(path).unwrap(), (owner, group, 0o660), "{path}"));
    ["data", "incoming", "pins"]
        .iter()
        .for_each(|it| assert_eq!(describe(it).unwrap(), (owner, group, mode)));
}

#[cfg(target_os = "linux")]
fn open_files_under(dir: &Path) -> usize {
    let targets =
        fs::read_dir("/proc/self/fd").unwrap().filter_map(|fd| fs::read_link(fd.ok()?.path()).ok());
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    targets.filter(|target| target.starts_with(dir)).count()
        + maps.matches(dir.to_str().unwrap()).count()
}

#[test]
#[cfg(target_os = "linux")]
fn many_commits_leave_few_indexes_and_an_idle_store_has_no_file_open() {
    let (site, source) = (Folder::default(), tree(15, 0).0);
    let store = site.store();
    for i in 0..200 {
        chain(&source, &name("main"), &i.to_string(), 1);
        push(&source, &store);
        assert!(site.paths().iter().filter(|path| path.ends_with(".idx")).count() <= 8);
    }
    pull(&store, &MemoryStore::new());
    assert_eq!(open_files_under(site.path()), 0);
    let _lease = store.begin(HashFn::SHA2_256).unwrap();
    pull(&store, &MemoryStore::new());
    assert!(open_files_under(site.path()) <= 56);
}

#[test]
#[cfg(target_os = "linux")]
fn a_history_reads_back_in_any_order_and_in_few_reads_from_its_tip() {
    let reads = || {
        let counts = fs::read_to_string("/proc/thread-self/io").unwrap();
        counts
            .lines()
            .find_map(|line| line.strip_prefix("syscr: "))
            .unwrap()
            .parse::<usize>()
            .unwrap()
    };
    for level in [None, Some(3)] {
        let (site, source) = (Folder::default(), MemoryStore::new());
        let (store, mut revisions) = (site.store(), chain(&source, &name("main"), "main", 30_000));
        store.set_compression(level).unwrap();
        pair::pull(Pull::all(), &source, &store).client.report();
        let read_all = |order: &[Cid]| {
            let _lease = store.begin(HashFn::SHA2_256).unwrap();
            order
                .iter()
                .for_each(|cid| assert_eq!(store.read_block(cid).unwrap(), source.block(cid)));
        };
        revisions.reverse();
        let before = reads();
        read_all(&revisions);
        assert!(reads() - before < 600, "{}", reads() - before);
        fastrand::Rng::with_seed(1).shuffle(&mut revisions);
        read_all(&revisions);
    }
}

#[test]
fn what_a_dead_writer_leaves_is_adopted_as_far_as_it_is_sound() {
    let (site, mut rng) = (Folder::default(), fastrand::Rng::with_seed(1));
    let (store, writer) = (site.store(), site.store());
    let blocks: Vec<_> = (0..10)
        .map(|_| Block::new(HashFn::SHA2_256, Codec::RAW, prose(&mut rng, 200_000)))
        .collect();
    writer.put(&blocks).unwrap();
    writer
        .receipt(&[name("main")], &Vec::from_iter(blocks.iter().map(|block| *block.key())))
        .unwrap();
    assert!(store.orphans().unwrap().is_empty(), "a live writer's segment is its own");
    create(&store, "other");
    drop(writer);

    site.alter(&site.files(".zst")[0], |bytes| bytes.truncate(bytes.len() / 4 * 3));
    assert_eq!(
        [store.orphans().unwrap().len(), store.received(&Selection::all()).unwrap().len()],
        [7; 2]
    );
    assert!(verify(&store).is_ok() && site.files("incoming").is_empty());
}

#[test]
fn a_copy_of_the_head_that_has_missed_a_write_loses_no_name() {
    for copy in ["head", "spare"] {
        let site = Folder::default();
        create(&site.store(), "first");
        let stale = site.load(copy);
        create(&site.store(), "second");
        site.save(copy, stale);
        create(&site.store(), "third");
        assert!(names(&site.store()).len() == 3 && site.load("head") == site.load("spare"));
    }
}

#[test]
fn one_failed_write_stays_in_its_handle() {
    let site = Folder::default();
    let store = site.store();
    let (unlucky, lucky) = (store.writer(), store.writer());
    let _leases = [&unlucky, &lucky].map(|handle| handle.begin(HashFn::SHA2_256).unwrap());
    let incoming = site.path().join("incoming");
    fs::remove_dir(&incoming).and_then(|()| fs::write(&incoming, "in the way")).unwrap();
    assert!(unlucky.put(&[crate::workloads::block("lost")]).is_err());
    fs::remove_file(&incoming).unwrap();
    assert!(unlucky.bind(&[]).is_err());
    create(&lucky, "main");
}

fn run(program: &str, args: &[&str], dir: &Path) -> std::process::Output {
    Command::new(program).args(args).current_dir(dir).output().unwrap()
}

#[test]
#[ignore = "needs strace"]
fn bytes_whose_sync_failed_are_sent_again() {
    let (world, (origin, _)) = (Folder::default(), tree(6, 0));
    push(&origin, &DiskStore::open_or_create(world.path().join("a"), HashFn::SHA2_256).unwrap());
    let sink = DiskStore::open_or_create(world.path().join("b"), HashFn::SHA2_256).unwrap();
    // The first sync is that of the index.
    let fault = [
        "-f",
        "-o",
        "/dev/null",
        "-e",
        "trace=fdatasync",
        "-e",
        "inject=fdatasync:error=EIO:when=2",
    ];
    let pull = [env!("CARGO_BIN_EXE_dagsync"), "--store", "b", "pull", "a"];
    let failed = run("strace", &[&fault[..], &pull].concat(), world.path());
    assert!(String::from_utf8_lossy(&failed.stderr).contains("cannot sync"), "{failed:?}");
    assert_eq!(
        pair::pull(Pull::all(), &origin, &sink).client.report().progress.blocks as usize,
        origin.len()
    );
}

#[test]
#[ignore = "needs the right to mount"]
fn on_a_full_disk_gc_deletes_what_is_wholly_dead_and_then_copies_as_room_allows() {
    struct Mounted(Folder);
    impl Drop for Mounted {
        fn drop(&mut self) {
            run("umount", &["-l", self.0.path().to_str().unwrap()], Path::new("/"));
        }
    }
    let Mounted(disk) = &Mounted(Folder::default());
    let mount = ["-t", "tmpfs", "-o", "size=40m", "none", disk.path().to_str().unwrap()];
    assert!(run("mount", &mount, Path::new("/")).status.success());
    let store = DiskStore::open_or_create(disk.path().join("store"), HashFn::SHA2_256).unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    // One segment is to be wholly dead, and each of the others by half.
    for i in 0..8 {
        let origin = MemoryStore::new();
        for kind in &["dead", "live"][..if i == 0 { 1 } else { 2 }] {
            let leaves: Vec<_> = (0..if i == 0 { 30 } else { 20 })
                .map(|_| random_leaf(&origin, &mut rng, 100_000))
                .collect();
            origin.set(&name(&format!("{kind}/{i}")), list(&origin, &leaves));
        }
        push(&origin, &store);
    }
    assert!(fs::write(disk.path().join("filler"), vec![1; 40 << 20]).is_err());

    (0..8).for_each(|i| remove(&store, &format!("dead/{i}")));
    let collected = store.gc(&Gc::now()).unwrap();
    assert!(collected.freed_bytes > 16_900_000 && collected.stranded_bytes == 0, "{collected:?}");
    assert!(
        names(&store).len() == 7 && verify(&store).is_ok() && store.suspects().unwrap().is_empty()
    );
}

#[test]
fn a_copy_made_with_hard_links_is_a_store_of_its_own() {
    for fixture in ["format-2", "directory-1"] {
        let (site, copy) = (Folder::fixture(fixture), Folder::default());
        for path in site.paths() {
            fs::create_dir_all(copy.path().join(&path).parent().unwrap()).unwrap();
            fs::hard_link(site.path().join(&path), copy.path().join(&path)).unwrap();
        }
        let before = site.contents();
        create(&copy.store(), "new");
        remove(&copy.store(), "main");
        copy.store().gc(&Gc::now()).unwrap();
        assert!(site.contents() == before && verify(&site.store()).is_ok(), "{fixture}");
        assert!(verify(&copy.store()).is_ok());
    }
}
