//! Real sessions against the store, as a sink and as a source.

use super::subject::{Checked, Subject, ensure, name};
use crate::format::{Codec, Formats, Selection};
use crate::future::Serve;
use crate::{Config, MemoryStore, Policy, Pull, Push, Session};

pub(super) async fn check(subject: &Subject<'_, impl Serve>) -> Checked {
    let [origin, copy] = [(); 2].map(|()| MemoryStore::with_hash(subject.hash));
    let (name, select) = (name("sync"), "sync".parse::<Selection>().expect("the name is valid"));
    let config =
        Config { formats: Formats::default().with_hash(subject.hash), ..Config::default() };
    for revisions in [20, 1] {
        for _ in 0..revisions {
            origin.commit(&name, origin.add(Codec::RAW, format!("file {}", origin.len())));
        }
        let push = Session::push(Push::names(select.clone()).config(config.clone()));
        let pull = Session::pull(Pull::names(select.clone()).config(config.clone()));
        for (what, client, local) in
            [("a push to it", push, &origin), ("a pull from it", pull, &copy)]
        {
            let server = Session::serve(Policy::default().push(true).config(config.clone()));
            let blocks = converse(client, local, server, subject.store)
                .await
                .map_err(|error| format!("{what} failed: {error}"))?;
            ensure!(blocks == 2 * revisions, "{what} moved {blocks} blocks of {}", 2 * revisions);
        }
        ensure!(copy.target(&name) == origin.target(&name), "the name did not arrive");
    }
    Ok(())
}

/// Runs both ends, and returns the number of blocks moved.
async fn converse(
    mut client: Session,
    local: &MemoryStore,
    mut server: Session,
    store: &impl Serve,
) -> Checked<u64> {
    loop {
        while let Some(request) = client.next_request() {
            client.answer(request.serve(local));
        }
        while let Some(bytes) = client.output().pop() {
            server.feed(bytes);
        }
        while let Some(request) = server.next_request() {
            server.answer(store.serve(request).await);
        }
        while let Some(bytes) = server.output().pop() {
            client.feed(bytes);
        }
        // The server's error comes first, since the client learns only that there was one.
        match (server.outcome(), client.outcome()) {
            (Some(Err(error)), _) | (Some(_), Some(Err(error))) => return Err(error.to_string()),
            (Some(_), Some(Ok(report))) => return Ok(report.progress.blocks),
            (Some(_), None) => client.feed_eof(),
            (None, Some(_)) => server.feed_eof(),
            (None, None) => {}
        }
    }
}
