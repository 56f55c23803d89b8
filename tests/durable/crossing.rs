//! Sessions and collections that overlap.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, OnceLock};
use std::thread;

use dagsync::durable::{Durable, Fault, Gc};
use dagsync::files::{self, Snapshot};
use dagsync::format::LinksFn;
use dagsync::{Codec, HashFn, MemoryStore, Pull, Push, Store};
use fastrand::Rng;

use crate::common::dags::{leaf, list};
use crate::common::{name, pair};
use crate::site::{Site, cause, rounds};
use crate::workloads::{block, create, names, noise, pull, push, remove, swap, tree, verify};

on_every_backend!(
    a_push_that_reuses_deleted_data_meets_a_gc_at_each_step,
    a_snapshot_that_reuses_deleted_data_meets_a_gc_at_each_step,
    gc_takes_in_a_name_that_is_bound_to_its_garbage_while_it_marks,
    a_reader_keeps_its_blocks_across_a_gc,
    gc_succeeds_beside_pullers_a_pusher_and_an_idle_client,
);

/// A store that lets something happen before its `nth` call.
struct Interrupted<'a> {
    store: Box<dyn Durable>,
    calls_left: AtomicUsize,
    event: &'a (dyn Fn() + Sync),
}

impl dagsync::store::Wrapper for Interrupted<'_> {
    type Inner = dyn Durable;

    fn inner(&self) -> &Self::Inner {
        if self.calls_left.fetch_sub(1, SeqCst) == 0 {
            (self.event)();
        }
        &*self.store
    }
}

/// Runs `work` on copies of `site`, with a collection before each of its calls in turn.
fn with_gc_at_each_step<S: Site>(
    site: &S,
    work: impl Fn(&(dyn Store + Sync)) -> Result<(), String>,
) {
    for options in [Gc::now(), Gc::default()] {
        for nth in 0.. {
            let (copy, has_run) = (S::holding(&site.contents()), AtomicBool::new(false));
            let event = &|| has_run.store(copy.store().gc(&options).is_ok(), SeqCst);
            let store = Interrupted { store: copy.store(), calls_left: nth.into(), event };
            let outcome = work(&store);
            if store.calls_left.load(SeqCst) <= nth {
                assert!(nth > 5);
                break;
            }
            assert!(has_run.load(SeqCst) && verify(&copy.store()).is_ok(), "step {nth}");
            // A bucket cannot keep what has no grace left, and then the session binds nothing.
            if let Err(error) = outcome {
                assert!(!S::PINS && options.grace.is_zero(), "step {nth}: {error}");
                assert!(
                    error.contains("removed data") && names(&copy.store()) == names(&site.store()),
                    "{error}"
                );
                work(&copy.store()).unwrap();
            }
            drop(store);
            copy.store().gc(&Gc::now()).unwrap();
            assert!(verify(&copy.store()).is_ok() && names(&copy.store()).len() == 2, "step {nth}");
        }
    }
}

fn a_push_that_reuses_deleted_data_meets_a_gc_at_each_step<S: Site>() {
    let (site, (origin, mut tree)) = (S::default(), tree(5, 0));
    let store = site.store();
    // The survivor shares a segment with the deleted data, so that gc rewrites it.
    origin.set(&name("survivor"), tree.level(0)[0]);
    push(&origin, &store);
    remove(&store, "main");
    let source = origin.fork();
    source.commit(&name("main"), tree.edit(&source, 7, leaf(&source, "new")));
    with_gc_at_each_step(&site, |store| {
        pair::push(Push::all(), &source, store)
            .server
            .outcome
            .map(drop)
            .map_err(|it| it.to_string())
    });
}

fn a_snapshot_that_reuses_deleted_data_meets_a_gc_at_each_step<S: Site>() {
    let (site, dir, mut rng) = (S::default(), tempfile::tempdir().unwrap(), Rng::with_seed(1));
    for file in 0..20 {
        std::fs::write(dir.path().join(file.to_string()), noise(&mut rng, 5000)).unwrap();
    }
    let snapshot = |store: &(dyn Store + Sync), to| {
        files::snapshot(&store, &Snapshot::new(dir.path(), name(to)))
    };
    let store = site.store();
    snapshot(&store, "old").unwrap();
    create(&store, "survivor");
    remove(&store, "old");
    std::fs::write(dir.path().join("new"), "new").unwrap();
    with_gc_at_each_step(&site, |store| {
        snapshot(store, "new").map(drop).map_err(|it| it.to_string())
    });
}

fn gc_takes_in_a_name_that_is_bound_to_its_garbage_while_it_marks<S: Site>() {
    thread_local!(static MEANWHILE: Cell<Option<Box<dyn FnOnce()>>> = const { Cell::new(None) });
    const TRIPWIRE: LinksFn = |_, _| {
        MEANWHILE.take().into_iter().for_each(|event| event());
        Ok(())
    };
    let (site, (origin, _), codec) = (S::default(), tree(4, 0), Codec::new(0x30_0002, TRIPWIRE));
    let (store, tripwire) =
        (site.store(), dagsync::Block::new(HashFn::SHA2_256, codec, "tripwire"));
    push(&origin, &store);
    remove(&store, "main");
    store.put(std::slice::from_ref(&tripwire)).unwrap();
    store.bind(&[swap("tripwire", None, Some(*tripwire.cid()))]).unwrap();

    let (writer, tip) = (site.store(), origin.target(&name("main")));
    MEANWHILE.set(Some(Box::new(move || {
        // These commits also merge away the indexes that the collection has seen.
        (0..12).for_each(|i| _ = create(&writer, &format!("late {i}")));
        writer.bind(&[swap("back", None, tip)]).unwrap();
    })));
    let mut options = Gc::now();
    options.config.formats = options.config.formats.with_codec(codec);
    store.gc(&options).unwrap();
    assert!(MEANWHILE.take().is_none());
    remove(&store, "tripwire");
    assert!(verify(&site.store()).is_ok() && names(&store).len() == 13);
    assert_eq!(store.gc(&Gc::now()).unwrap().kept_blocks, origin.len() as u64 + 12);
}

fn a_reader_keeps_its_blocks_across_a_gc<S: Site>() {
    let (site, dead) = (S::default(), block("garbage".repeat(100)));
    let (idle, busy) = (site.store(), site.store());
    idle.put(std::slice::from_ref(&dead)).unwrap();
    let kept = create(&idle, "kept");
    let lease = busy.begin(HashFn::SHA2_256).unwrap();
    assert_eq!(busy.has(&[*kept.hash(), *dead.key()]).unwrap(), [true; 2]);

    let collected = site.store().gc(&Gc::now()).unwrap();
    assert_eq!((collected.removed_blocks, collected.deferred_bytes > 0), (1, S::PINS));
    match busy.read_block(dead.cid()) {
        Ok(block) => assert!(S::PINS && block.as_ref() == Some(dead.data())),
        Err(error) => assert!(!S::PINS && matches!(cause(error), Fault::Collected(_))),
    }
    for store in [&idle, &busy] {
        assert_eq!(store.read_block(&kept).unwrap().unwrap(), "kept");
    }
    drop(lease);
    assert_eq!(site.files(".car").len(), 1, "the last session to end deletes what it held back");
}

fn gc_succeeds_beside_pullers_a_pusher_and_an_idle_client<S: Site>() {
    let (site, (origin, tree), stop) = (S::default(), tree(6, 0), OnceLock::new());
    let (server, tree, sessions) = (site.store(), Mutex::new(tree), AtomicUsize::new(0));
    push(&origin, &server);
    let idle = server.writer();
    let lease = idle.begin(HashFn::SHA2_256).unwrap();
    let pulls = || {
        let sync =
            pair::pull(Pull::names("main".parse().unwrap()), &server.writer(), &MemoryStore::new());
        assert!(sync.client.report().is_ok() && sync.server.report().is_ok());
    };
    let pushes = || {
        let round = sessions.load(SeqCst);
        let root =
            tree.lock().unwrap().edit(&origin, round % 200, leaf(&origin, format!("edit {round}")));
        origin.commit(&name("main"), root);
        // Garbage in the same segment has gc move what the pullers read.
        origin.set(&name("junk"), list(&origin, &[leaf(&origin, format!("{round:>4000}"))]));
        push(&origin, &server.writer());
        remove(&server.writer(), "junk");
    };
    let outcomes: Vec<_> = thread::scope(|scope| {
        let loops = [&pulls as &(dyn Fn() + Sync), &pulls, &pulls, &pushes].map(|session| {
            let (stop, sessions) = (&stop, &sessions);
            scope.spawn(move || {
                while stop.get().is_none() {
                    session();
                    sessions.fetch_add(1, SeqCst);
                }
            })
        });
        let collect = |_| {
            let before = sessions.load(SeqCst);
            while sessions.load(SeqCst) < before + 4 && !loops.iter().any(|it| it.is_finished()) {
                thread::yield_now();
            }
            site.store().gc(&Gc::now())
        };
        let outcomes = (0..rounds(20)).map(collect).collect();
        stop.set(()).unwrap();
        outcomes
    });
    assert!(outcomes.into_iter().map(|outcome| outcome.unwrap().removed_blocks).sum::<u64>() > 0);
    drop(lease);
    let copy = MemoryStore::new();
    pull(&site.store(), &copy);
    assert!(
        verify(&site.store()).is_ok() && copy.target(&name("main")) == origin.target(&name("main"))
    );
}
