//! The disk store under the async driver.

use std::fs::{File, TryLockError};
use std::ops::ControlFlow::Continue;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use dagsync::disk::DiskStore;
use dagsync::durable::{Durable, Gc};
use dagsync::future::Unblock;
use dagsync::{MemoryStore, Progress, Store, blocking, future, job, testing};
use tokio::sync::Notify;

use crate::support::{client, pipe, pull, server, tree};

fn open(path: &Path) -> DiskStore {
    DiskStore::open_or_create(path, Default::default()).unwrap()
}

#[tokio::test]
async fn the_disk_store_keeps_the_contract_under_the_async_driver() {
    let dir = tempfile::tempdir().unwrap();
    testing::check_async(&open(dir.path())).await.unwrap();
}

#[tokio::test]
async fn spawned_sessions_sync_one_disk_store_into_another() {
    let (origin, dir) = (tree(20, 3, |_| 4000), tempfile::tempdir().unwrap());
    let [first, second] = ["first", "second"].map(|name| open(&dir.path().join(name)));
    pull(&origin, &first).await;
    let into = second.clone();
    tokio::spawn(async move { pull(&first, &into).await }).await.unwrap();
    assert_eq!(second.names().unwrap(), origin.names().unwrap());
    assert!(future::local(job::verify(Default::default()), &second).await.unwrap().is_ok());
}

/// The runtime has one thread, so a session that waited on it would never let the lock go.
#[tokio::test]
async fn waiting_for_the_disk_store_does_not_block_the_executor() {
    let (origin, dir) = (tree(4, 2, |_| 4000), tempfile::tempdir().unwrap());
    let store = open(dir.path());
    let gc = File::open(gc_lock(dir.path())).unwrap();
    gc.lock().unwrap();
    let meanwhile = async {
        pull(&origin, &MemoryStore::new()).await;
        tokio::time::sleep(Duration::from_millis(50)).await;
        assert_eq!(store.names().unwrap(), []);
        drop(gc);
    };
    tokio::join!(pull(&origin, &store), meanwhile);
    assert_eq!(store.names().unwrap(), origin.names().unwrap());
}

/// What sessions share, and gc takes alone.
fn gc_lock(store: &Path) -> PathBuf {
    store.join("data")
}

/// Drops a pull once it has 12 MB, which is more than it leaves in flight, and waits for its lease.
async fn pull_and_drop(origin: &MemoryStore, store: DiskStore) -> DiskStore {
    let store = Unblock::new(store);
    let ((near, far), mut session, enough) = (pipe::wide(), client(), Notify::new());
    let watch = |progress: &Progress| {
        if progress.bytes > 12_000_000 {
            enough.notify_one();
        }
        Continue(())
    };
    tokio::select! {
        outcome = future::run_with(&mut session, near, &store, watch) => panic!("{outcome:?}"),
        outcome = future::run(server(), far, origin) => panic!("{outcome:?}"),
        () = enough.notified() => {}
    }
    let gc = File::open(gc_lock(store.0.path())).unwrap();
    assert!(matches!(gc.try_lock(), Err(TryLockError::WouldBlock)));
    drop(session);
    gc.lock().unwrap();
    // A pool thread lets go of the lease just before it lets go of the store.
    while Arc::strong_count(&store.0) > 1 {
        std::thread::yield_now();
    }
    Arc::into_inner(store.0).unwrap()
}

#[tokio::test]
async fn a_dropped_pull_resumes_on_the_same_handle_or_a_new_one() {
    let origin = tree(20, 2, |_| 100_000);
    for reopen in [false, true] {
        let dir = tempfile::tempdir().unwrap();
        let mut store = pull_and_drop(&origin, open(dir.path())).await;
        assert_eq!(store.names().unwrap(), []);
        if reopen {
            drop(store);
            store = open(dir.path());
        }
        let moved = pull(&origin, &store).await.progress.bytes;
        assert!(moved < 37_000_000, "the second pull moved {moved} bytes");
        assert_eq!(store.names().unwrap(), origin.names().unwrap());
        assert!(blocking::local(job::verify(Default::default()), &store).unwrap().is_ok());
    }
}

#[tokio::test]
async fn gc_runs_after_a_dropped_pull_and_a_later_pull_is_complete() {
    let (origin, dir) = (tree(20, 2, |_| 100_000), tempfile::tempdir().unwrap());
    let store = pull_and_drop(&origin, open(dir.path())).await;
    let collected = store.gc(&Gc::now()).unwrap();
    assert!(collected.removed_blocks > 0 && collected.kept_blocks == 0, "{collected:?}");
    assert_eq!(pull(&origin, &store).await.progress.blocks as usize, origin.len());
    assert!(blocking::local(job::verify(Default::default()), &store).unwrap().is_ok());
}
