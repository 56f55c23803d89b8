//! Looking out for the names that other processes move, while any session waits for that.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use super::backend::Distance;
use super::fault::{Fault, Result};
use super::shared::Shared;
use crate::host::lock;
use crate::store::Bell;

impl Shared {
    /// The bell, with a thread that looks at the head for as long as anybody holds it.
    pub(super) fn bell(self: &Arc<Self>) -> Result<Option<Bell>> {
        let pause = Duration::from_millis(match self.backend.reach() {
            Distance::Local => 10,
            Distance::Remote => 2000,
            Distance::Public => return Ok(None),
        });
        let mut is_watched = lock(&self.is_watched);
        if !*is_watched {
            self.catalog.refresh()?;
            let shared = Arc::downgrade(self);
            let thread = thread::Builder::new().name("dagsync-lookout".into());
            thread.spawn(move || look_out(&shared, pause)).map_err(|_| Fault::Thread)?;
            // Watchers come in crowds, so what one has read is kept for the next.
            self.running.fetch_add(1, SeqCst);
            *is_watched = true;
        }
        Ok(Some(self.catalog.bell.clone()))
    }
}

/// The catalog rings for any move that it comes to see. A fresh view also closes replaced files.
fn look_out(shared: &Weak<Shared>, pause: Duration) {
    let mut was_readable = true;
    loop {
        thread::sleep(pause);
        let Some(shared) = shared.upgrade() else { return };
        let mut is_watched = lock(&shared.is_watched);
        if !shared.catalog.bell.is_shared() {
            *is_watched = false;
            shared.running.fetch_sub(1, SeqCst);
            return shared.rest();
        }
        drop(is_watched);
        // Watchers are to find out for themselves that the store is gone.
        let is_readable = shared.catalog.refresh().is_ok();
        if std::mem::replace(&mut was_readable, is_readable) != is_readable {
            shared.catalog.bell.ring();
        }
    }
}

#[cfg(all(test, feature = "disk"))]
mod tests {
    use std::sync::mpsc::{self, Sender};
    use std::task::{Wake, Waker};

    use super::*;
    use crate::disk::DiskStore;
    use crate::{Block, Codec, HashFn, Selection, Store, Swap};

    struct Knock(Sender<()>);

    impl Wake for Knock {
        fn wake(self: Arc<Self>) {
            _ = self.0.send(());
        }
    }

    #[test]
    fn the_bell_rings_for_moves_here_and_elsewhere_and_for_nothing_else() {
        let dir = tempfile::tempdir().unwrap();
        let open = || DiskStore::open_or_create(dir.path(), HashFn::SHA2_256).unwrap();
        let (store, (knock, knocks)) = (open(), mpsc::channel());
        let listener = store.bell().unwrap().unwrap().listen(1).unwrap();
        let waker = Waker::from(Arc::new(Knock(knock)));
        assert!(listener.poll_ring(&waker).is_ready());
        for (mover, name) in [(store.session(), "here"), (open(), "elsewhere")] {
            let block = Block::new(HashFn::SHA2_256, Codec::RAW, name);
            mover.put(std::slice::from_ref(&block)).unwrap();
            mover.bind(&[]).unwrap();
            assert!(
                store.has(&[*block.key()]).unwrap()[0] && listener.poll_ring(&waker).is_pending()
            );
            let swap = Swap { name: name.parse().unwrap(), old: None, new: Some(*block.cid()) };
            mover.bind(&[swap]).unwrap();
            knocks.recv_timeout(Duration::from_secs(if name == "here" { 0 } else { 60 })).unwrap();
            assert!(listener.poll_ring(&waker).is_ready());
            let listed = store.names_in(&Selection::parse([name]).unwrap()).unwrap().unwrap();
            assert_eq!(listed[0].1, *block.cid());
        }
    }
}
