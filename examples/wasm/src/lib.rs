//! The core in WebAssembly. Each instance has a store and a session, and `sync.mjs` moves its bytes.

use std::cell::RefCell;

use dagsync::{Codec, MemoryStore, Name, Policy, Pull, Revision, Session};

#[derive(Default)]
struct Instance {
    store: MemoryStore,
    session: Option<Session>,
    /// Every argument and result that is not a number passes through here.
    buffer: Vec<u8>,
}

thread_local!(static INSTANCE: RefCell<Instance> = RefCell::default());

fn main_name() -> Name {
    "main".parse().expect("the name is valid")
}

/// Resizes the buffer, and returns its address.
#[unsafe(no_mangle)]
extern "C" fn buffer(len: usize) -> *mut u8 {
    INSTANCE.with_borrow_mut(|this| {
        this.buffer.resize(len, 0);
        this.buffer.as_mut_ptr()
    })
}

/// Commits the buffer as the next revision.
#[unsafe(no_mangle)]
extern "C" fn commit() {
    INSTANCE.with_borrow(|this| {
        this.store.commit(&main_name(), this.store.add(Codec::RAW, this.buffer.clone()));
    });
}

/// Fills the buffer with the content of the latest revision, and returns its length.
#[unsafe(no_mangle)]
extern "C" fn latest() -> usize {
    INSTANCE.with_borrow_mut(|Instance { store, buffer, .. }| {
        let revision = |cid| Revision::decode(&cid, &store.block(&cid)?);
        let content =
            store.target(&main_name()).and_then(revision).and_then(|r| store.block(&r.root));
        *buffer = content.unwrap_or_default().into();
        buffer.len()
    })
}

/// Starts a session.
#[unsafe(no_mangle)]
extern "C" fn start(serve: bool) {
    let session =
        if serve { Session::serve(Policy::default()) } else { Session::pull(Pull::all()) };
    INSTANCE.with_borrow_mut(|this| this.session = Some(session));
}

/// Feeds the buffer to the session, refills it with some output, and returns its length.
#[unsafe(no_mangle)]
extern "C" fn step() -> usize {
    INSTANCE.with_borrow_mut(|Instance { store, session, buffer }| {
        let Some(session) = session else { return 0 };
        session.feed(std::mem::take(buffer));
        while let Some(request) = session.next_request() {
            session.answer(request.serve(store));
        }
        *buffer = session.output().pop().unwrap_or_default().into();
        buffer.len()
    })
}

/// The number of blocks that the session moved, or -1 unless it has succeeded.
#[unsafe(no_mangle)]
extern "C" fn moved() -> i32 {
    INSTANCE.with_borrow_mut(|this| match this.session.as_mut().and_then(Session::outcome) {
        Some(Ok(report)) if report.is_ok() => report.progress.blocks as i32,
        _ => -1,
    })
}
