//! The heap that a large file takes. This is a program of its own, so that nothing else counts.

use std::alloc::{GlobalAlloc, Layout, System};
use std::fs::File;
use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use dagsync::disk::DiskStore;
use dagsync::files::{self, Restore, Snapshot};
use dagsync::{HashFn, Name};

struct Counting;

static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        PEAK.fetch_max(LIVE.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: the caller keeps the contract of `alloc`.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller keeps the contract of `dealloc`.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[test]
#[ignore = "needs 8 GiB of disk"]
fn four_gibibytes_take_under_128_mebibytes_on_32_cores() {
    rayon::ThreadPoolBuilder::new().num_threads(32).build_global().unwrap();
    let temp = tempfile::tempdir().unwrap();
    let [source, store, copy] = ["source", "store", "copy"].map(|name| temp.path().join(name));
    std::fs::create_dir(&source).unwrap();
    let mut file = File::create(source.join("large")).unwrap();
    let (mut rng, mut buffer) = (fastrand::Rng::with_seed(0), vec![0; 1 << 20]);
    for _ in 0..4096 {
        rng.fill(&mut buffer);
        file.write_all(&buffer).unwrap();
    }
    drop(file);

    let store = DiskStore::open_or_create(store, HashFn::default()).unwrap();
    let name: Name = "main".parse().unwrap();
    let read = files::snapshot(&store, &Snapshot::new(&source, name.clone())).unwrap().read;
    let snapshot = PEAK.swap(0, Relaxed) >> 20;
    std::fs::remove_dir_all(source).unwrap();
    let written = files::restore(&store, &Restore::new(name, copy)).unwrap().written;
    let restore = PEAK.load(Relaxed) >> 20;

    println!("the snapshot peaked at {snapshot} MiB, and the restore at {restore} MiB");
    assert_eq!([read.bytes, written.bytes], [4 << 30; 2]);
    assert!(snapshot < 128 && restore < 128);
}
